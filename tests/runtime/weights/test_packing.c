// Plans share packed weights, which replace the plain ones where nothing else needs those.
#include "tests/runtime/weights/layers.h"
#include "tests/support/failing.h"

#include <pthread.h>
#include <string.h>

static plan_error err;

// Panels are padded to whole vectors, and spread over the cache's sets.
#define ASSERT_PACKED(bytes, weights)                                                              \
  ck_assert_msg((bytes) >= (weights) && (bytes) < (weights) * 11 / 10, "%lld bytes for %lld",      \
                (long long)(bytes), (long long)(weights))

TEST_CPU_ROWS(plans_of_every_size_share_one_packed_copy, TEST_MACHINES) {
  static const int64_t sizes[] = {1, 2, 3, 7, 24, 65, MOST_ROWS};
  enum { SIZES = sizeof sizes / sizeof *sizes };
  test_plan_for_machine(row);
  // The second machine has no instruction for f16.
  layers model = {.dtype = (plan_dtype[]){PLAN_F32, PLAN_BF16, PLAN_F16}[row % 3]};
  plan_state *state = plan_state_new(NULL, 1, &err);
  plan_t *plans[SIZES];
  for (int i = 0; i < SIZES; i++) {
    model.rows = sizes[(i + row) % SIZES];
    plans[i] = layers_lower(model, PLAN_CPU);
    ASSERT_OK(plan_state_extend_for_plan(state, plans[i], &err), err);
    layers_check(model, plans[i], state);
  }
  plan_state_stats stats = stats_of(state);
  ASSERT_PACKED(stats.bytes_ever_packed, 2 * WEIGHT_COUNT * (int64_t)plan_dtype_size(model.dtype));
  ck_assert_int_eq(stats.packed_bytes, stats.bytes_ever_packed);
  ck_assert_int_eq(stats.own_bytes + stats.borrowed_bytes, 0);
  for (int i = 0; i < SIZES; i++) plan_free(plans[i]);
  plan_state_free(state);
}

TEST_CPU(the_library_holds_each_weight_once_and_a_further_plan_adds_little) {
  count_bytes();
  plan_t *plan = layers_lower((layers){8}, PLAN_CPU);
  int64_t before = held_bytes();
  plan_state *state = plan_state_new_for_plan(plan, 1, &err);
  ASSERT_OK(layers_try(plan, NULL, state, NULL, &err), err);
  ck_assert_int_lt(held_bytes() - before, 2 * WEIGHT_BYTES * 5 / 4);

  // Its packed weights outlast the plan, since they are the state's only copy.
  int64_t packed = stats_of(state).bytes_ever_packed;
  plan_free(plan);
  plan = layers_lower((layers){5}, PLAN_CPU);
  before = held_bytes();
  ASSERT_OK(layers_try(plan, NULL, state, NULL, &err), err);
  ck_assert_int_lt(held_bytes() - before, WEIGHT_BYTES / 4);
  ck_assert_int_eq(stats_of(state).bytes_ever_packed, packed);
  plan_free(plan);
  plan_state_free(state);
}

TEST_CPU(a_changed_weight_is_packed_again_alone_and_once) {
  layers models[] = {{1}, {30}};
  plan_t *plans[] = {layers_lower(models[0], PLAN_CPU), layers_lower(models[1], PLAN_CPU)};
  plan_state *state = plan_state_new_for_plan(plans[0], 1, &err);
  plan_state *child = plan_state_new_child(state, 1, &err);
  layers_run(plans[0], state);
  for (int turn = 0; turn < 2; turn++) {
    int64_t before = stats_of(state).bytes_ever_packed;
    float *values = layers_random_weight();
    ASSERT_OK(plan_state_write(state, "second", PLAN_F32, WEIGHT_SHAPE, values, &err), err);
    layers_check(models[0], plans[0], state);
    layers_check(models[1], plans[1], child);
    ASSERT_PACKED(stats_of(state).bytes_ever_packed - before, WEIGHT_BYTES);
    ck_assert_int_eq(stats_of(child).bytes_ever_packed, 0);
    layers_assert_weight(state, "second", values);
  }
  plan_state_free(child);
  plan_state_free(state);
  for (int i = 0; i < 2; i++) plan_free(plans[i]);
}

// Two plans that prepare different things from one weight must not be taken for each other.
TEST_COMPILED(what_differs_is_not_shared_and_goes_with_its_plan) {
  plan_value x = INPUT(PLAN_F32, PLAN_SHAPE(1), 1);
  plan_value w = plan_param(test_graph(), "w", PLAN_F32, PLAN_SHAPE(3), (plan_init){.a = 1});
  plan_value v = plan_param(test_graph(), "v", PLAN_F32, PLAN_SHAPE(3), (plan_init){.a = 2});
  plan_value c[2];
  for (int i = 0; i < 2; i++)
    c[i] = plan_constant(test_graph(), PLAN_F32, PLAN_SHAPE(3), (float[]){1, 2, (float)(3 + i)});
  const plan_value sums[] = {plan_mul(w, c[0]), plan_mul(w, c[1]), plan_add(w, c[0]),
                             plan_mul(v, c[0]), plan_mul(w, v),    plan_mul(w, c[0])};
  const double expected[] = {6, 7, 9, 12, 6, 6};
  plan_state *state = plan_state_new(test_graph(), 1, &err);
  plan_options options = test_options();
  options.threads = 1;
  plan_t *plans[6];
  for (int i = 0; i < 6; i++) {
    plan_entry *entry = plan_entry_new(test_graph());
    plan_output(entry, "y", plan_mul(x, plan_sum(sums[i])));
    plans[i] = plan_lower(entry, &options, &err);
    test_tensor y;
    ASSERT_OK(test_run(plans[i], state, &y, &err), err);
    ASSERT_VALUES(y, expected[i]);
  }
  int64_t each = plan_get_stats(plans[0]).prepared_bytes;
  ck_assert_int_gt(each, 0);
  ck_assert_int_eq(stats_of(state).packed_bytes, 5 * each);
  for (int i = 0; i < 5; i++) plan_free(plans[i]);
  plan_runner_free(plan_runner_new(plans[5], state, &err));
  ck_assert_int_eq(stats_of(state).packed_bytes, each);
  plan_free(plans[5]);
  plan_state_free(state);
}

// The second constant has the first one's size, and once that has gone, perhaps its address.
TEST_CPU(plans_share_what_they_pack_from_one_large_constant) {
  float *values[] = {layers_random_weight(), layers_random_weight()};
  count_bytes();
  for (int turn = 0; turn < 2; turn++) {
    plan_t *sized[3];
    for (int i = 0; i < 3; i++) {
      plan_graph *g = plan_graph_new();
      plan_value x = plan_input(g, "x", PLAN_F32, PLAN_SHAPE(i < 2 ? 3 : 1, WIDTH));
      plan_value w = plan_constant(g, PLAN_F32, WEIGHT_SHAPE, values[turn]);
      plan_entry *entry = plan_entry_new(g);
      plan_output(entry, "y", plan_slice(plan_matmul(x, w), 1, 0, WIDTH, 1));
      sized[i] = plan_lower(entry,
                            &(plan_options){i ? PLAN_CPU : PLAN_INTERP, i ? PLAN_FAST : PLAN_EXACT,
                                            1, .no_cache = true},
                            &err);
      plan_graph_free(g);
    }
    ASSERT_CLOSE(layers_run(sized[1], NULL), layers_run(sized[0], NULL), 1e-5);
    int64_t before = held_bytes();
    ASSERT_OK(layers_try(sized[2], NULL, NULL, NULL, &err), err);
    ck_assert_int_lt(held_bytes() - before, WEIGHT_BYTES / 4);
    for (int i = 0; i < 3; i++) plan_free(sized[i]);
    ck_assert_int_lt(held_bytes(), WEIGHT_BYTES / 4);
  }
}

// Tiles read panels side by side, whatever is left over of either, and widen them as they go.
TEST_CPU_ROWS(products_with_weights_match_the_interpreter, test_setting("WEIGHT_CASES", 36)) {
  test_seed((uint64_t)row);
  test_plan_for_machine(row);
  plan_dtype dtype = (plan_dtype[]){PLAN_F32, PLAN_F16, PLAN_BF16, PLAN_F64}[test_integer(0, 3)];
  plan_dtype wide = dtype == PLAN_F64 ? PLAN_F64 : PLAN_F32;
  int64_t kind = test_integer(0, 4), ins = test_integer(1, 400), outs = test_integer(1, 300);
  int64_t rows = test_integer(1, test_integer(0, 1) ? 4 : 70), groups = kind == 4 ? outs : 1;
  if (kind > 2) ins = ins / 8 + 1;
  plan_shape shape = kind == 0   ? PLAN_SHAPE(ins, outs)
                     : kind < 3  ? PLAN_SHAPE(outs, ins)
                     : kind == 3 ? PLAN_SHAPE(outs, ins, 3)
                                 : PLAN_SHAPE(outs, 1, 3);
  plan_value w =
      plan_param(test_graph(), "w", dtype, shape, plan_init_of(PLAN_INIT_NORMAL, 0, 0.1));
  w = plan_cast(w, wide);
  plan_value x = test_random(
      wide, kind < 3 ? PLAN_SHAPE(rows, ins) : PLAN_SHAPE(2, kind == 4 ? groups : ins, rows + 2),
      -1, 1);
  plan_value y = kind == 0   ? plan_matmul(x, w)
                 : kind == 1 ? plan_linear_with(x, w, PLAN_NONE)
                 : kind == 2
                     ? plan_matmul(w, plan_transpose(x, 0, 1))
                     : plan_conv_with(x, w, PLAN_NONE, &(plan_conv_options){.groups = groups});
  test_tensor found, expected;
  ASSERT_OK(test_try_eval(&y, 1, &(plan_options){.threads = 1}, &found, &err), err);
  ASSERT_OK(test_try_eval(&y, 1, &(plan_options){PLAN_INTERP, PLAN_EXACT}, &expected, &err), err);
  ASSERT_CLOSE(found, expected, 1e-5);
}

// ---- Reading a packed weight back ----

static plan_value random_use(int kind, plan_dtype dtype, plan_shape *out_shape) {
  int64_t ins = test_integer(150, 200), outs = test_integer(230, 300), groups = test_integer(1, 2);
  *out_shape = kind == 0   ? PLAN_SHAPE(ins, outs)
               : kind == 1 ? PLAN_SHAPE(outs, ins)
               : kind == 2 ? PLAN_SHAPE(2, ins, outs)
                           : PLAN_SHAPE(groups * outs, ins / 4, 2, 3);
  plan_value w = plan_param(test_graph(), "w", dtype, *out_shape, (plan_init){0});
  if (kind == 0) return plan_matmul(test_random(dtype, PLAN_SHAPE(3, 5, ins), -1, 1), w);
  if (kind == 1)
    return plan_linear_with(test_random(dtype, PLAN_SHAPE(9, ins), -1, 1), w, PLAN_NONE);
  if (kind == 2) return plan_matmul(test_random(dtype, PLAN_SHAPE(2, 4, ins), -1, 1), w);
  if (kind == 3)
    return plan_conv_with(test_random(dtype, PLAN_SHAPE(1, groups * (ins / 4), 4, 5), -1, 1), w,
                          PLAN_NONE, &(plan_conv_options){.groups = groups});
  return plan_conv_transpose_with(test_random(dtype, PLAN_SHAPE(1, groups * outs, 3, 3), -1, 1), w,
                                  PLAN_NONE, &(plan_conv_options){.groups = groups});
}

// Any bits at all, NaNs with their payloads too.
TEST_CPU_ROWS(reading_saving_and_copying_give_the_same_bits, 20) {
  test_seed((uint64_t)row);
  test_plan_for_machine(row % 2 ? 0 : 2 + row % 5);
  plan_dtype dtype = (plan_dtype[]){PLAN_F32, PLAN_F16, PLAN_BF16, PLAN_F64}[row % 4];
  plan_shape shape;
  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(entry, "y", random_use(row % 5, dtype, &shape));
  size_t bytes = (size_t)plan_shape_count(shape) * plan_dtype_size(dtype);
  unsigned char *bits = test_alloc(bytes), *found = test_alloc(bytes);
  for (size_t i = 0; i < bytes; i++) bits[i] = (unsigned char)test_random_bits();

  plan_t *plan = plan_lower(entry, &(plan_options){.threads = 1}, &err);
  ck_assert_msg(plan, "%s", err.message);
  plan_state *states[3] = {plan_state_new(test_graph(), 1, &err),
                           plan_state_new(test_graph(), 1, &err)};
  ASSERT_OK(plan_state_write(states[0], "w", dtype, shape, bits, &err), err);
  plan_runner_free(plan_runner_new(plan, states[0], &err));
  ck_assert_int_eq(stats_of(states[0]).own_bytes, 0);
  ck_assert_int_lt(stats_of(states[0]).packed_bytes, bytes * 3 / 2);

  const char *path = test_temp_path("w.safetensors");
  ASSERT_OK(plan_state_save(states[0], path, NULL, &err), err);
  ASSERT_OK(plan_state_load(states[1], path, NULL, &err), err);
  states[2] = plan_state_copy(states[0], &err);
  ck_assert_int_eq(stats_of(states[0]).own_bytes, 0);
  for (int i = 0; i < 3; i++) {
    ASSERT_OK(plan_state_read(states[i], "w", dtype, shape, memset(found, 0, bytes), &err), err);
    ck_assert_msg(memcmp(found, bits, bytes) == 0, "state %d differs", i);
    plan_state_free(states[i]);
  }
  plan_free(plan);
}

TEST_CPU(a_state_that_has_served_can_train_and_its_runners_allocate_nothing) {
  layers serving = {4}, training = {16, .trains = true};
  plan_t *serve = layers_lower(serving, PLAN_CPU), *train = layers_lower(training, PLAN_CPU);
  plan_state *state = plan_state_new_for_plan(serve, 1, &err);
  plan_state *never_packed = plan_state_copy(state, &err);
  plan_runner *server = plan_runner_new(serve, state, &err);
  ck_assert_int_eq(stats_of(state).own_bytes, 0);
  plan_runner *trainer = plan_runner_new(train, state, &err);
  test_tensor y = {PLAN_F32, PLAN_SHAPE(4, WIDTH), (int64_t)4 * WIDTH, layers_random_weight()};
  uint64_t allocations = plan_allocation_count();
  for (int i = 0; i < 3; i++) {
    ASSERT_OK(layers_try(train, trainer, NULL, NULL, &err), err);
    ASSERT_OK(layers_try(serve, server, NULL, y.data, &err), err);
  }
  ck_assert_uint_eq(plan_allocation_count(), allocations);
  for (int i = 0; i < 3; i++) layers_run(train, never_packed);
  ASSERT_CLOSE(y, layers_run(serve, never_packed), 0);
  plan_runner_free(server);
  plan_runner_free(trainer);
  plan_state_free(state);
  plan_state_free(never_packed);
  plan_free(serve);
  plan_free(train);
}

// ---- Failures, and threads ----

static plan_t *plans[3];
static float *weight;

static plan_status serve_save_load_and_train(void *path, plan_error *cause) {
  static float found[WEIGHT_COUNT];
  plan_state *state = plan_state_new_for_plan(plans[0], 1, cause);
  if (!state) return cause->code;
  ck_assert(!plan_state_write(state, "first", PLAN_F32, WEIGHT_SHAPE, weight, cause));
  bool done = !layers_try(plans[0], NULL, state, NULL, cause) &&
              !plan_state_save(state, path, NULL, cause) &&
              !plan_state_load(state, path, &(plan_load_options){.map = true}, cause) &&
              !layers_try(plans[1], NULL, state, NULL, cause) &&
              !layers_try(plans[2], NULL, state, NULL, cause);
  test_stop_failing();
  ck_assert(!plan_state_read(state, "first", PLAN_F32, WEIGHT_SHAPE, found, NULL));
  if ((memcmp((void *)found, (void *)weight, WEIGHT_BYTES) == 0) == done)
    ck_abort_msg("only a training step that succeeds changes the weight");
  plan_state_free(state);
  return done ? PLAN_OK : cause->code;
}

TEST_CPU(each_allocation_may_fail_and_no_value_is_lost) {
  weight = layers_random_weight();
  plans[0] = layers_lower((layers){1}, PLAN_CPU);
  plans[1] = layers_lower((layers){2}, PLAN_INTERP);
  plans[2] = layers_lower((layers){2, .trains = true}, PLAN_CPU);
  void *path = (void *)test_temp_path("state.safetensors");
  ASSERT_OK(serve_save_load_and_train(path, &err), err); // makes the plans' spare runners
  ck_assert_int_gt(test_fail_each_allocation(serve_save_load_and_train, path), 10);
  for (int i = 0; i < 3; i++) plan_free(plans[i]);
}

typedef struct reader {
  const plan_t *plan; // or NULL to read the weight
  plan_state *state;
  float *result;
  plan_status status;
} reader;

static void *use_state(void *context) {
  reader *r = context;
  r->status = r->plan ? layers_try(r->plan, NULL, r->state, r->result, NULL)
                      : plan_state_read(r->state, "first", PLAN_F32, WEIGHT_SHAPE, r->result, NULL);
  return NULL;
}

// The interpreter wants the plain form while the others are packing it, and letting it go.
TEST_CPU(readers_may_pack_unpack_and_read_at_once) {
  enum { READERS = 5 };
  plans[0] = layers_lower((layers){1}, PLAN_CPU);
  plans[1] = layers_lower((layers){9}, PLAN_CPU);
  plans[2] = layers_lower((layers){1}, PLAN_INTERP);
  plan_state *original = plan_state_new_for_plan(plans[0], 1, &err);
  reader expected[READERS] = {{plans[0]}, {plans[1]}, {NULL}, {plans[0]}, {plans[2]}},
         found[READERS];
  for (int i = 0; i < READERS; i++) {
    found[i] = (reader){expected[i].plan, .result = test_alloc(WEIGHT_BYTES)};
    expected[i] = (reader){expected[i].plan, original, test_alloc(WEIGHT_BYTES)};
    use_state(&expected[i]);
  }
  for (int turn = 0; turn < 50; turn++) {
    plan_state *state = plan_state_copy(original, &err);
    pthread_t threads[READERS];
    for (int i = 0; i < READERS; i++) {
      reader *r = &found[(i + turn) % READERS];
      r->state = state;
      pthread_create(&threads[i], NULL, use_state, r);
    }
    for (int i = 0; i < READERS; i++) pthread_join(threads[i], NULL);
    for (int i = 0; i < READERS; i++)
      if (found[i].status ||
          memcmp((void *)found[i].result, (void *)expected[i].result, WEIGHT_BYTES) != 0)
        ck_abort_msg("reader %d differs in turn %d", i, turn);
    ASSERT_PACKED(stats_of(state).bytes_ever_packed, 2 * WEIGHT_BYTES);
    plan_state_free(state);
  }
  plan_state_free(original);
  for (int i = 0; i < 3; i++) plan_free(plans[i]);
}
