#include "tests/runtime/weights/layers.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

static plan_value weight(plan_graph *g, const layers *model, const char *name) {
  plan_init init =
      model->initial ? plan_init_data(model->initial) : plan_init_of(PLAN_INIT_NORMAL, 0, 0.1);
  return plan_cast(plan_param(g, name, model->dtype, WEIGHT_SHAPE, init), PLAN_F32);
}

plan_t *layers_lower(layers model, plan_backend backend) {
  plan_graph *g = plan_graph_new();
  plan_value x = plan_input(g, "x", PLAN_F32, PLAN_SHAPE(model.rows, WIDTH));
  plan_value h = plan_relu(plan_matmul(x, weight(g, &model, "first")));
  plan_value y = plan_linear_with(h, weight(g, &model, "second"), PLAN_NONE);
  plan_entry *entry = plan_entry_new(g);
  plan_output(entry, "y", y);
  plan_value params[] = {plan_find_variable(g, "first"), plan_find_variable(g, "second")}, grads[2];
  if (model.trains) plan_grad(plan_mean(plan_square(y)), params, 2, grads);
  for (int i = 0; model.trains && i < 2; i++)
    plan_assign(entry, params[i], plan_sub(params[i], grads[i]));
  // A sanitizer cannot see how OpenBLAS's threads wait, and PLAN_EXACT has none.
  plan_options options = {backend, backend == PLAN_INTERP ? PLAN_EXACT : PLAN_FAST, .threads = 1};
  plan_error err;
  plan_t *plan = plan_lower(entry, &options, &err);
  ck_assert_msg(plan, "%s", err.message);
  plan_graph_free(g);
  return plan;
}

static float examples[MOST_ROWS * WIDTH];

__attribute__((constructor)) static void make_examples(void) {
  for (int i = 0; i < MOST_ROWS * WIDTH; i++) examples[i] = (float)(i * 37 % 101 - 50) / 50;
}

plan_status layers_try(const plan_t *plan, plan_runner *runner, plan_state *state, float *out_y,
                       plan_error *err) {
  plan_shape shape = plan_input_info(plan, 0).shape;
  plan_feed x = plan_feed_of("x", PLAN_F32, shape, examples);
  plan_fetch y = plan_fetch_of("y", PLAN_F32, shape, out_y);
  return runner ? plan_runner_run(runner, &x, 1, &y, out_y != NULL, err)
                : plan_run(plan, state, &x, 1, &y, out_y != NULL, err);
}

test_tensor layers_run(const plan_t *plan, plan_state *state) {
  plan_shape shape = plan_output_info(plan, 0).shape;
  test_tensor y = {PLAN_F32, shape, plan_shape_count(shape)};
  y.data = test_alloc((size_t)y.count * sizeof(float));
  plan_error err;
  ASSERT_OK(layers_try(plan, NULL, state, y.data, &err), err);
  return y;
}

void layers_check(layers model, const plan_t *plan, plan_state *state) {
  plan_t *reference = layers_lower(model, PLAN_INTERP);
  plan_state *copy = plan_state_copy(state, NULL);
  ASSERT_CLOSE(layers_run(plan, state), layers_run(reference, copy), 1e-4);
  plan_state_free(copy);
  plan_free(reference);
}

float *layers_random_weight(void) {
  float *values = test_alloc(WEIGHT_BYTES);
  for (int64_t i = 0; i < WEIGHT_COUNT; i++) values[i] = (float)test_uniform(-0.1, 0.1);
  return values;
}

void layers_assert_weight(const plan_state *state, const char *name, const float *expected) {
  void *found = test_alloc(WEIGHT_BYTES);
  plan_error err;
  ASSERT_OK(plan_state_read(state, name, PLAN_F32, WEIGHT_SHAPE, found, &err), err);
  ck_assert_msg(memcmp(found, (const void *)expected, WEIGHT_BYTES) == 0, "%s differs", name);
}

plan_state_stats stats_of(const plan_state *state) {
  plan_state_stats stats;
  plan_error err;
  ASSERT_OK(plan_state_get_stats(state, &stats, &err), err);
  return stats;
}

static _Atomic int64_t held;

static void *allocate(void *unused, size_t bytes, size_t alignment) {
  (void)unused;
  held += (int64_t)bytes;
  return aligned_alloc(alignment, bytes);
}

static void release(void *unused, void *memory, size_t bytes) {
  (void)unused;
  held -= (int64_t)bytes;
  free(memory);
}

void count_bytes(void) {
  static const plan_allocator counter = {allocate, release};
  plan_set_allocator(&counter, NULL);
}

int64_t held_bytes(void) { return held; }
