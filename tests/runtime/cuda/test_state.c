// One state among the host and two devices, on the stand-in driver.
#include "tests/runtime/cuda/trainer.h"

#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

// A state that is trained on the device, beside one that is trained by the interpreter.
typedef struct twins {
  trainer *trainer;
  plan_t *step, *measure, *reference_step, *reference_measure;
  plan_state *state, *expected;
} twins;

static void train(const twins *w, const plan_t *step) {
  ASSERT_LOSS(loss_of(w->trainer, step, w->state),
              loss_of(w->trainer, w->reference_step, w->expected));
}

static void assert_measures(const twins *w, const plan_t *measure, plan_state *state) {
  ASSERT_LOSS(loss_of(w->trainer, measure, state),
              loss_of(w->trainer, w->reference_measure, w->expected));
}

// After one step, so that the newest values are on the device alone.
static twins twins_new(void) {
  trainer *t = trainer_new();
  twins w = {t,
             lower_on(t->step, PLAN_CUDA, 0),
             lower_on(t->measure, PLAN_CUDA, 0),
             lower_on(t->step, PLAN_INTERP, 0),
             lower_on(t->measure, PLAN_INTERP, 0),
             fresh_state(),
             fresh_state()};
  train(&w, w.step);
  return w;
}

static void twins_free(const twins *w) {
  plan_free(w->step), plan_free(w->measure), plan_free(w->reference_step),
      plan_free(w->reference_measure);
  plan_state_free(w->state), plan_state_free(w->expected);
  ck_assert_uint_eq(standin()->live_bytes, 0);
}

TEST(the_host_and_two_devices_take_turns) {
  standin()->devices = 2;
  twins w = twins_new();
  plan_t *second = lower_on(w.trainer->step, PLAN_CUDA, 1);
  const plan_t *turns[] = {w.reference_step, w.step,           second, w.step,
                           second,           w.reference_step, second};
  ck_assert_int_gt(plan_get_stats(w.measure).prepared_bytes, 0);
  for (size_t i = 0; i < sizeof turns / sizeof *turns; i++) {
    train(&w, turns[i]);
    if (i % 2) assert_measures(&w, w.measure, w.state);
  }
  ck_assert(states_match(w.state, w.expected));
  plan_free(second), twins_free(&w);
}

TEST(a_read_moves_one_tensor_once_and_a_write_moves_it_back) {
  twins w = twins_new();
  assert_measures(&w, w.measure, w.state);
  float weight[CLASSES * FEATURES];
  plan_shape shape = PLAN_SHAPE(CLASSES, FEATURES);
  plan_error err;
  standin_controls before = *standin();
  for (int i = 0; i < 2; i++)
    ASSERT_OK(plan_state_read(w.state, "head.weight", PLAN_F32, shape, weight, &err), err);
  ck_assert_int_eq(standin()->bytes_to_host - before.bytes_to_host, sizeof weight);

  train(&w, w.step);
  weight[0] = 3;
  ASSERT_OK(plan_state_write(w.state, "head.weight", PLAN_F32, shape, weight, &err), err);
  ASSERT_OK(plan_state_write(w.expected, "head.weight", PLAN_F32, shape, weight, &err), err);
  before = *standin();
  assert_measures(&w, w.measure, w.state);
  ck_assert_int_eq(standin()->bytes_to_device - before.bytes_to_device,
                   sizeof weight + sizeof w.trainer->x + sizeof w.trainer->labels);
  ck_assert_int_eq(standin()->captures, before.captures);
  twins_free(&w);
}

TEST(a_copy_has_the_devices_values) {
  twins w = twins_new();
  plan_state *copy = plan_state_copy(w.state, NULL);
  loss_of(w.trainer, w.step, w.state);
  ck_assert(states_match(copy, w.expected));
  plan_state_free(copy), twins_free(&w);
}

TEST(a_checkpoint_is_saved_from_the_device_and_loaded_onto_it) {
  twins w = twins_new();
  const char *path = test_temp_path("state.safetensors");
  plan_error err;
  ASSERT_OK(plan_state_save(w.state, path, NULL, &err), err);
  loss_of(w.trainer, w.step, w.state);
  ASSERT_OK(plan_state_load(w.state, path, NULL, &err), err);
  assert_measures(&w, w.measure, w.state);
  ck_assert(states_match(w.state, w.expected));
  twins_free(&w);
}

TEST(a_child_shares_its_parents_device_memory_until_it_trains) {
  twins w = twins_new();
  assert_measures(&w, w.measure, w.state);
  size_t bytes = standin()->live_bytes;
  plan_state *child = plan_state_new_child(w.state, 1, NULL),
             *earlier = plan_state_copy(w.expected, NULL);
  assert_measures(&w, w.measure, child);
  ck_assert_uint_eq(standin()->live_bytes, bytes);

  plan_error err;
  ASSERT_OK(plan_state_extend_for_plan(child, w.step, &err), err);
  ASSERT_LOSS(loss_of(w.trainer, w.step, child), loss_of(w.trainer, w.reference_step, w.expected));
  ck_assert(states_match(child, w.expected));
  ck_assert(states_match(w.state, earlier));
  plan_state_free(child), plan_state_free(earlier), twins_free(&w);
}

typedef struct reader {
  pthread_t thread;
  const twins *twins;
  const plan_t *plan;
  float loss;
} reader;

static void *read_loss(void *context) {
  reader *r = context;
  if (try_run(r->twins->trainer, r->plan, r->twins->state, &r->loss, NULL) != PLAN_OK)
    r->loss = NAN;
  return NULL;
}

TEST(readers_on_every_side_may_find_the_state_out_of_date_at_once) {
  standin()->devices = 2;
  twins w = twins_new();
  plan_t *second = lower_on(w.trainer->measure, PLAN_CUDA, 1);
  const plan_t *plans[] = {w.measure, second, w.reference_measure};
  for (int round = 0; round < 10; round++) {
    reader readers[6];
    for (int i = 0; i < 6; i++) {
      readers[i] = (reader){.twins = &w, .plan = plans[i % 3]};
      pthread_create(&readers[i].thread, NULL, read_loss, &readers[i]);
    }
    for (int i = 0; i < 6; i++) pthread_join(readers[i].thread, NULL);
    for (int i = 0; i < 6; i++)
      ASSERT_LOSS(readers[i].loss, loss_of(w.trainer, w.reference_measure, w.expected));
    train(&w, w.step);
  }
  plan_free(second), twins_free(&w);
}

static bool refuses_cuda_and_goes_on(const twins *w) {
  float loss;
  int64_t calls = standin()->calls;
  bool as_promised =
      try_run(w->trainer, w->step, w->state, &loss, NULL) == PLAN_UNAVAILABLE &&
      try_run(w->trainer, w->reference_step, w->state, &loss, NULL) == PLAN_UNAVAILABLE &&
      try_run(w->trainer, w->reference_step, w->expected, &loss, NULL) == PLAN_OK &&
      !plan_backend_available(PLAN_CUDA, NULL);
  size_t bytes = standin()->live_bytes;
  plan_free(w->step), plan_state_free(w->state);
  return as_promised && standin()->calls == calls && standin()->live_bytes == bytes;
}

TEST(a_child_process_never_calls_the_driver) {
  twins w = twins_new();
  pid_t child = fork();
  if (child == 0) _exit(!refuses_cuda_and_goes_on(&w));
  int status = -1;
  waitpid(child, &status, 0);
  ck_assert_int_eq(status, 0);
  train(&w, w.step);
  twins_free(&w);
}
