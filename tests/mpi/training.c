// Data-parallel entries, against the interpreter in one process on the whole batch.
#include "ir/base/map.h"
#include "tests/mpi/ranks.h"

enum { STEPS = 4, MOST_PARAMS = 16 };

// ---- Ways to train ----

static plan_value number(double value) { return plan_scalar(test_graph(), value); }

static void with_momentum(const model *m) {
  plan_sgd_options options = plan_sgd_options_default();
  options.momentum = 0.9;
  plan_sgd(m->entry, m->loss, number(0.1), &options);
}

// A bias before a norm has a gradient of rounding errors, which a small epsilon would magnify.
static void with_adam_clipped_and_accumulated(const model *m) {
  plan_adam_options options = plan_adam_options_default();
  options.epsilon = 1e-2;
  options.common.accumulate = 2;
  options.common.clip_value = 0.1;
  options.common.clip_norm = 0.3;
  plan_adam(m->entry, m->loss, number(0.02), &options);
}

static void with_ready_gradients_and_a_fed_rate(const model *m) {
  plan_value params[MOST_PARAMS], grads[MOST_PARAMS];
  plan_sgd_options options = plan_sgd_options_default();
  options.common.param_count = plan_params_of(m->loss, params, MOST_PARAMS);
  options.common.params = params;
  options.common.grads = grads;
  plan_grad(m->loss, params, options.common.param_count, grads);
  plan_clip_by_norm(grads, options.common.param_count, 0.2);
  plan_sgd(m->entry, PLAN_NONE, plan_input(test_graph(), "rate", PLAN_F32, PLAN_SCALAR), &options);
}

// A second derivative through the norms. Times the batch, dx is the same however that is cut.
static void with_a_gradient_penalty(const model *m) {
  plan_value dx;
  plan_grad(m->loss, &m->x, 1, &dx);
  plan_value penalty = plan_mean(plan_square(plan_mul(dx, number((double)m->batch))));
  plan_sgd(m->entry, plan_add(m->loss, penalty), number(0.1), NULL);
}

static const struct {
  void (*train)(const model *m);
  plan_data_parallel_options options;
} ways[] = {{with_momentum, {.sync_batch_norm = true}},
            {with_adam_clipped_and_accumulated, {.bucket_bytes = 1}},
            {with_ready_gradients_and_a_fed_rate, {.bucket_bytes = 1000}},
            {with_a_gradient_penalty, {.sync_batch_norm = true}}};

static plan_t *interpreted(const plan_entry *entry) {
  plan_options options = plan_options_default();
  options.backend = PLAN_INTERP;
  return ranks_lower_with(entry, options);
}

TEST_ROWS_BACKENDS(ranks_match_one_process, COUNT_OF(ways)) {
  plan_group *group = ranks_begin();
  bool norms = ways[row].options.sync_batch_norm;
  model whole = model_record(WHOLE_BATCH, norms), shard = model_record(WHOLE_BATCH / ranks, norms);
  if (row % 2) plan_data_parallel(shard.entry, group, &ways[row].options);
  ways[row].train(&whole);
  ways[row].train(&shard);
  if (row % 2 == 0) plan_data_parallel(shard.entry, group, &ways[row].options);
  plan_t *alone = interpreted(whole.entry), *together = ranks_lower(shard.entry);
  plan_state *expected = ranks_state(0), *actual = ranks_state((uint64_t)rank);
  for (int step = 0; step < STEPS; step++) {
    ASSERT_OK(model_step(&whole, alone, expected, step), err);
    ASSERT_OK(model_step(&shard, together, actual, step), err);
    ck_assert(same_on_all_ranks(state_bits(actual)));
  }
  assert_states_close(actual, expected);
}

// ---- Buffers and random numbers ----

static plan_entry *parallel_entry(plan_group *group, plan_value y, const char *local_prefix) {
  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(entry, "y", y);
  plan_data_parallel(entry, group, &(plan_data_parallel_options){.local_prefix = local_prefix});
  return entry;
}

TEST_BACKENDS(unsynchronized_norms_track_the_mean_of_the_ranks_statistics) {
  plan_group *group = ranks_begin();
  plan_value x = INPUT(PLAN_F32, PLAN_SHAPE(2, 1), 10 * rank, 12 * rank + 2);
  plan_entry *entry = parallel_entry(group, plan_batch_norm(x, "norm", true, NULL), NULL);
  plan_state *state = ranks_state(1);
  test_tensor y;
  ASSERT_OK(test_run(ranks_lower(entry), state, &y, &err), err);
  ASSERT_VALUES(y, -1, 1);
  double mean = 0, variance = 0;
  for (int r = 0; r < ranks; r++) {
    mean += (11.0 * r + 1) / ranks;
    variance += 2.0 * (r + 1) * (r + 1) / ranks;
  }
  ASSERT_VALUES(state_tensor_named(state, "norm.running_mean"), 0.1 * mean);
  ASSERT_VALUES(state_tensor_named(state, "norm.running_var"), 0.9 + 0.1 * variance);
  ASSERT_VALUES(state_tensor_named(state, "norm.num_batches_tracked"), 1);
  ck_assert(same_on_all_ranks(state_bits(state)));
}

static void drop_out(void *context, const plan_value *args, plan_value *out_results) {
  (void)context;
  out_results[0] = plan_dropout(args[0], "inner", 0.5);
}

TEST_BACKENDS(each_rank_draws_its_own_masks) {
  plan_group *group = ranks_begin();
  plan_value x = plan_full(test_graph(), PLAN_F32, PLAN_SHAPE(2, 64), 1), in_loop;
  plan_vmap(plan_function_of(drop_out, NULL, 1, 1), &x, &in_loop);
  plan_entry *entry = parallel_entry(group, plan_dropout(x, "outer", 0.5), NULL);
  plan_output(entry, "in_loop", in_loop);
  plan_t *plan = ranks_lower(entry);
  plan_state *state = ranks_state((uint64_t)rank);

  enum { MASKS = 4 };
  uint64_t *masks = test_alloc((size_t)ranks * MASKS * sizeof *masks), own[MASKS];
  for (int i = 0; i < MASKS; i += 2) {
    test_tensor ys[2];
    ASSERT_OK(test_run(plan, state, ys, &err), err);
    for (int j = 0; j < 2; j++) own[i + j] = hash_bytes(0, ys[j].data, 128 * sizeof(float));
    ck_assert(same_on_all_ranks(state_bits(state)));
  }
  MPI_Allgather(own, MASKS, MPI_UINT64_T, masks, MASKS, MPI_UINT64_T, MPI_COMM_WORLD);
  for (int i = 0; i < ranks * MASKS; i++)
    for (int j = 0; j < i; j++) ck_assert(masks[i] != masks[j]);
}

TEST(a_random_counter_stays_common_however_it_is_set) {
  plan_group *group = ranks_begin();
  plan_value key = plan_random_key(test_graph(), "noise");
  plan_value counter = plan_find_variable(test_graph(), "noise.counter");
  plan_value values[] = {number(7), plan_mul(counter, number(3)),
                         plan_add(counter, plan_rank(test_graph()))};
  plan_state *state = ranks_state(1);
  for (int i = 0; i < COUNT_OF(values); i++) {
    plan_entry *entry = parallel_entry(group, key, NULL);
    plan_assign(entry, counter, values[i]);
    ASSERT_OK(test_run(ranks_lower(entry), state, &(test_tensor){0}, &err), err);
    ck_assert(same_on_all_ranks(state_bits(state)));
  }
}

static plan_value scalar_buffer(const char *name, plan_dtype dtype, double first) {
  return plan_buffer(test_graph(), name, dtype, PLAN_SCALAR,
                     plan_init_of(PLAN_INIT_CONSTANT, first, 0));
}

TEST_BACKENDS(buffers_are_common_unless_they_are_local) {
  plan_group *group = ranks_begin();
  plan_value x = INPUT(PLAN_F32, PLAN_SCALAR, rank), own = scalar_buffer("own.sum", PLAN_F32, 0);
  plan_entry *entry = parallel_entry(group, x, "own.");
  plan_assign(entry, own, plan_add(own, x));
  plan_assign(entry, scalar_buffer("mean", PLAN_F32, 0), own);
  plan_assign(entry, scalar_buffer("most", PLAN_I32, 0), plan_cast(x, PLAN_I32));
  plan_t *plan = ranks_lower(entry);
  plan_state *state = ranks_state(1);
  for (int run = 0; run < 3; run++) ASSERT_OK(test_run(plan, state, &(test_tensor){0}, &err), err);
  ASSERT_VALUES(state_tensor_named(state, "own.sum"), 3 * rank);
  ASSERT_VALUES(state_tensor_named(state, "mean"), ranks - 1);
  ASSERT_VALUES(state_tensor_named(state, "most"), ranks - 1);
}

TEST_BACKENDS(a_run_starts_from_rank_0s_values_after_a_write_or_with_another_state) {
  plan_group *group = ranks_begin();
  plan_value count = scalar_buffer("count", PLAN_F32, 0);
  plan_entry *entry = parallel_entry(group, count, NULL);
  plan_assign(entry, count, plan_add(count, number(1)));
  plan_t *plan = ranks_lower(entry);
  plan_state *state = ranks_state(1), *other = ranks_state(1);
  test_tensor y;
  ASSERT_OK(test_run(plan, other, &y, &err), err);
  for (int writer = 0; writer < ranks; writer++) {
    if (rank == writer) plan_state_write(state, "count", PLAN_F32, PLAN_SCALAR, &(float){50}, &err);
    ASSERT_OK(test_run(plan, state, &y, &err), err);
    ASSERT_VALUES(y, 50 + writer);
  }
  ASSERT_OK(test_run(plan, rank == 0 ? state : other, &y, &err), err);
  ASSERT_VALUES(y, 50 + ranks);
}

TEST(a_param_that_would_differ_is_an_error) {
  plan_group *group = ranks_begin();
  plan_value w =
      plan_param(test_graph(), "w", PLAN_F32, PLAN_SCALAR, plan_init_of(PLAN_INIT_NORMAL, 0, 1));
  plan_value x = INPUT(PLAN_F32, PLAN_SCALAR, rank);
  plan_entry *entry = parallel_entry(group, x, NULL), *averaged = parallel_entry(group, x, NULL);
  plan_assign(entry, w, plan_sub(w, x));
  plan_assign(averaged, w, plan_sub(w, plan_all_reduce(x, PLAN_ALL_MEAN)));
  ranks_lower(averaged);
  ck_assert(!plan_lower(entry, NULL, &err));
  ASSERT_ERROR(err, PLAN_INVALID_ARGUMENT, "different values to the param \"w\"");
  ck_assert(!plan_lower(parallel_entry(group, w, "w"), NULL, &err));
  ASSERT_ERROR(err, PLAN_INVALID_ARGUMENT, "names the param \"w\"");
}
