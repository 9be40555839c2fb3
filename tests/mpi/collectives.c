// The collectives as ops: their values, their derivatives, and how they overlap other steps.
#include "ir/base/map.h"
#include "runtime/collectives/group.h"
#include "runtime/plan.h"
#include "tests/mpi/ranks.h"

#include <string.h>

static plan_value number(double value) { return plan_scalar(test_graph(), value); }

// 0 + 1 + ... over the ranks.
static double rank_sum(void) { return ranks * (ranks - 1) / 2.0; }

// ---- Values ----

TEST_BACKENDS(reductions_and_broadcasts_of_every_dtype) {
  plan_group *group = ranks_begin();
  static const plan_dtype dtypes[] = {PLAN_F32, PLAN_F64, PLAN_F16, PLAN_BF16,
                                      PLAN_I32, PLAN_I64, PLAN_U8};
  plan_value ys[COUNT_OF(dtypes)][4];
  for (int i = 0; i < COUNT_OF(dtypes); i++) {
    plan_value x = INPUT(dtypes[i], PLAN_SHAPE(2), rank, 9 - 2 * rank);
    ys[i][0] = plan_all_reduce(x, PLAN_ALL_SUM);
    ys[i][1] = plan_all_reduce(x, PLAN_ALL_MAX);
    ys[i][2] = plan_all_reduce(x, PLAN_ALL_MIN);
    ys[i][3] = plan_broadcast(x, i % ranks);
  }
  test_tensor got[COUNT_OF(dtypes)][4];
  ranks_eval(group, ys[0], 4 * (size_t)COUNT_OF(dtypes), got[0]);
  for (int i = 0; i < COUNT_OF(dtypes); i++) {
    ASSERT_VALUES(got[i][0], rank_sum(), 9 * ranks - 2 * rank_sum());
    ASSERT_VALUES(got[i][1], ranks - 1, 9);
    ASSERT_VALUES(got[i][2], 0, 11 - 2 * ranks);
    ASSERT_VALUES(got[i][3], i % ranks, 9 - 2 * (i % ranks));
  }
}

// Rank 0 has the dtype's least and greatest values, and every other rank has ones.
TEST_BACKENDS(integers_keep_their_signs_and_their_sums_wrap) {
  plan_group *group = ranks_begin();
  VEC(plan_value) ys = {test_alloc(4 * sizeof(plan_value) * DTYPE_COUNT)};
  for (plan_dtype t = 0; t < DTYPE_COUNT; t++) {
    if (!dtype_is_integer(t)) continue;
    int64_t data[2];
    put_integer(t, data, 0, rank ? 1 : dtype_min(t));
    put_integer(t, data, 1, rank ? 1 : (int64_t)dtype_max(t));
    plan_value x = test_input_bytes(t, PLAN_SHAPE(2), data);
    ys.items[ys.count++] = plan_all_reduce(x, PLAN_ALL_SUM);
    ys.items[ys.count++] = plan_all_reduce(x, PLAN_ALL_MAX);
    ys.items[ys.count++] = plan_all_reduce(x, PLAN_ALL_MIN);
    ys.items[ys.count++] = plan_broadcast(x, 0);
  }
  test_tensor got[4 * DTYPE_COUNT];
  ranks_eval(group, ys.items, (size_t)ys.count, got);
  for (int i = 0; i < ys.count; i++) {
    plan_dtype t = got[i].dtype;
    int64_t least = dtype_min(t), most = (int64_t)dtype_max(t);
    const int64_t expected[][2] = {
        {least + ranks - 1, least + ranks - 2}, {1, most}, {least, 1}, {least, most}};
    for (int j = 0; j < 2; j++)
      ck_assert_int_eq(get_integer(t, got[i].data, j), expected[i % 4][j]);
  }
}

TEST_BACKENDS(edges) {
  plan_group *group = ranks_begin();
  plan_graph *g = test_graph();
  plan_value x = INPUT(PLAN_F32, PLAN_SHAPE(3), rank == 0 ? NAN : 1, rank == 1 ? NAN : 1, -rank);
  plan_value twice =
      plan_add(plan_cast(plan_rank(g), PLAN_F32), INPUT(PLAN_F32, PLAN_SCALAR, rank));
  plan_value sum = plan_all_reduce(twice, PLAN_ALL_SUM);
  plan_value ys[] = {plan_all_reduce(x, PLAN_ALL_MAX),
                     plan_all_reduce(x, PLAN_ALL_MIN),
                     plan_all_reduce(plan_eq(plan_rank(g), number(1)), PLAN_ALL_MAX),
                     plan_all_reduce(plan_full(g, PLAN_I32, PLAN_SHAPE(1), 1), PLAN_ALL_SUM),
                     plan_all_reduce(INPUT(PLAN_I64, PLAN_SCALAR, -rank), PLAN_ALL_MIN),
                     plan_all_reduce(plan_reshape(sum, PLAN_SHAPE(1)), PLAN_ALL_SUM),
                     plan_add(twice, plan_all_reduce(twice, PLAN_ALL_MEAN)),
                     plan_all_reduce(test_random(PLAN_F32, PLAN_SHAPE(0, 2), 0, 1), PLAN_ALL_SUM)};
  test_tensor got[COUNT_OF(ys)];
  ranks_eval(group, ys, COUNT_OF(ys), got);
  ASSERT_VALUES(got[0], NAN, NAN, 0);
  ASSERT_VALUES(got[1], NAN, NAN, 1 - ranks);
  ASSERT_VALUES(got[2], 1);
  ASSERT_VALUES(got[3], ranks);
  ASSERT_VALUES(got[4], 1 - ranks);
  ASSERT_VALUES(got[5], 2 * rank_sum() * ranks);
  ASSERT_VALUES(got[6], 2 * rank + ranks - 1);
  ASSERT_SHAPE(got[7].shape, PLAN_SHAPE(0, 2));
}

// More than one piece, and sums whose bits depend on their order.
TEST(a_large_sum_has_the_bits_of_a_sum_in_rank_order) {
  plan_group *group = ranks_begin();
  int64_t count = group_scratch_bytes(ranks) / 4 + 1001;
  float *own = test_alloc((size_t)count * 4), *expected = test_alloc((size_t)count * 4);
  for (int r = 0; r < ranks; r++) {
    for (int64_t i = 0; i < count; i++) {
      float value = 1 / (float)(1 + (i + r * 7919L) % 1013);
      expected[i] += value;
      if (r == rank) own[i] = value;
    }
  }
  plan_value x = test_input_bytes(PLAN_F32, PLAN_SHAPE(count), own);
  test_tensor got[2];
  ranks_eval(group, (plan_value[]){plan_all_reduce(x, PLAN_ALL_SUM), plan_broadcast(x, 1)}, 2, got);
  ck_assert(hash_bytes(0, got[0].data, (size_t)count * 4) ==
            hash_bytes(0, expected, (size_t)count * 4));
  ck_assert(same_on_all_ranks(hash_bytes(0, got[1].data, (size_t)count * 4)));
}

TEST(more_buckets_than_the_queue_holds) {
  plan_group *group = ranks_begin();
  plan_value x = INPUT(PLAN_F32, PLAN_SCALAR, rank), parts[3 * GROUP_QUEUE];
  for (int i = 0; i < COUNT_OF(parts); i++)
    parts[i] = plan_all_reduce(plan_mul(x, number(i)), PLAN_ALL_SUM);
  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(entry, "y", plan_stack(parts, COUNT_OF(parts), 0));
  plan_data_parallel(entry, group, &(plan_data_parallel_options){.bucket_bytes = 1});
  test_tensor y;
  ASSERT_OK(test_run(ranks_lower(entry), NULL, &y, &err), err);
  for (int i = 0; i < COUNT_OF(parts); i++) ck_assert(test_at(y, i) == i * rank_sum());
}

// ---- Transforms ----

TEST_BACKENDS(derivatives_are_those_of_the_sum_over_the_ranks) {
  plan_group *group = ranks_begin();
  int last = ranks - 1;
  plan_value x = INPUT(PLAN_F32, PLAN_SHAPE(2), rank, 5); // the second is a tie
  plan_value seed = INPUT(PLAN_F32, PLAN_SHAPE(2), rank + 1, rank + 1), results[5][2];
  for (int i = 0; i < 5; i++) {
    plan_value y = i < 4 ? plan_all_reduce(x, (plan_reducer)i) : plan_broadcast(x, last);
    plan_vjp(&y, &seed, 1, &x, 1, &results[i][0]);
    plan_jvp(&y, 1, &x, &seed, 1, &results[i][1]);
  }
  test_tensor got[5][2];
  ranks_eval(group, results[0], 10, got[0]);
  double total = rank_sum() + ranks, mean = total / ranks;
  for (int i = 0; i < 2; i++) {
    ASSERT_VALUES(got[PLAN_ALL_SUM][i], total, total);
    ASSERT_VALUES(got[PLAN_ALL_MEAN][i], mean, mean);
  }
  ASSERT_VALUES(got[PLAN_ALL_MAX][0], rank == last ? total : 0, mean);
  ASSERT_VALUES(got[PLAN_ALL_MAX][1], ranks, mean);
  ASSERT_VALUES(got[PLAN_ALL_MIN][0], rank == 0 ? total : 0, mean);
  ASSERT_VALUES(got[PLAN_ALL_MIN][1], 1, mean);
  ASSERT_VALUES(got[4][0], rank == last ? total : 0, rank == last ? total : 0);
  ASSERT_VALUES(got[4][1], ranks, ranks);
}

static void sum_over_ranks(void *context, const plan_value *args, plan_value *out_results) {
  (void)context;
  out_results[0] = plan_all_reduce(plan_neg(args[0]), PLAN_ALL_SUM);
}

static void is_small(void *context, const plan_value *args, plan_value *out_results) {
  (void)context;
  out_results[0] = plan_lt(plan_all_reduce(plan_abs(args[0]), PLAN_ALL_MAX), number(100));
}

TEST_BACKENDS(inside_vmap_and_loops) {
  plan_group *group = ranks_begin();
  plan_function f = plan_function_of(sum_over_ranks, NULL, 1, 1);
  plan_value stack = INPUT(PLAN_F32, PLAN_SHAPE(2, 1), rank, 1),
             x = INPUT(PLAN_F32, PLAN_SCALAR, rank), ys[3];
  plan_vmap(f, &stack, &ys[0]);
  plan_while(plan_function_of(is_small, NULL, 1, 1), f, &x, &ys[1]);
  plan_jvp(&ys[1], 1, &x, &x, 1, &ys[2]); // the loop is linear
  test_tensor got[3];
  ranks_eval(group, ys, 3, got);
  double expected = -rank_sum();
  while (fabs(expected) < 100) expected *= -ranks;
  ASSERT_VALUES(got[0], -rank_sum(), -ranks);
  ASSERT_VALUES(got[1], expected);
  ASSERT_VALUES(got[2], expected);
}

TEST(saved_as_text_and_run_alone_or_in_a_group) {
  plan_group *group = ranks_begin();
  plan_graph *g = plan_graph_new();
  plan_entry *entry = plan_entry_new(g);
  plan_value own = plan_add(plan_rank(g), plan_scalar(g, 3));
  plan_output(entry, "y", plan_add(plan_all_reduce(own, PLAN_ALL_SUM), plan_broadcast(own, 0)));
  ASSERT_OK(plan_entry_save(entry, test_temp_path("graph"), &err), err);
  plan_graph_free(g);
  entry = plan_entry_load(test_graph(), test_temp_path("graph"), &err);
  test_tensor y;
  ASSERT_OK(test_run(ranks_lower(entry), NULL, &y, &err), err);
  ASSERT_VALUES(y, 6);
  plan_entry_set_group(entry, group);
  ASSERT_OK(test_run(ranks_lower(entry), NULL, &y, &err), err);
  ASSERT_VALUES(y, rank_sum() + 3 * ranks + 3);
}

TEST(bad_arguments) {
  plan_group *group = ranks_begin();
  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(entry, "y", plan_broadcast(INPUT(PLAN_F32, PLAN_SCALAR, 1), ranks));
  plan_entry_set_group(entry, group);
  ck_assert(!plan_lower(entry, NULL, &err));
  ASSERT_ERROR(err, PLAN_INVALID_ARGUMENT, test_printf("got root %d", ranks));
  ASSERT_FAILS(plan_all_reduce(INPUT(PLAN_I32, PLAN_SCALAR, 1), PLAN_ALL_MEAN), PLAN_BAD_DTYPE,
               "all_reduce");
  test_reset();
  ASSERT_FAILS(plan_all_reduce(number(1), (plan_reducer)4), PLAN_INVALID_ARGUMENT, "reducer");
  test_reset();
  ASSERT_FAILS(plan_broadcast(number(1), -1), PLAN_INVALID_ARGUMENT, "got root -1");
  ck_assert(!plan_mpi_group(MPI_COMM_NULL, &err));
  ASSERT_ERROR(err, PLAN_INVALID_ARGUMENT, "MPI_COMM_NULL");
}

TEST(the_hosts_own_communicator) {
  ranks_begin();
  MPI_Comm half;
  MPI_Errhandler handler;
  MPI_Comm_split(MPI_COMM_WORLD, rank < 2, -rank, &half);
  plan_group *group = plan_mpi_group(half, &err);
  MPI_Comm_get_errhandler(half, &handler);
  ck_assert(handler == MPI_ERRORS_ARE_FATAL);
  MPI_Comm_free(&half); // the group has its own
  plan_value y = plan_broadcast(INPUT(PLAN_I32, PLAN_SCALAR, rank), 0);
  test_tensor got;
  ranks_eval(group, &y, 1, &got);
  plan_group_free(group);
  ASSERT_VALUES(got, rank < 2 ? 1 : ranks - 1);
}

// ---- Overlap ----

TEST(a_bucket_is_computed_in_place_and_starts_before_the_backward_pass_ends) {
  plan_group *group = ranks_begin();
  plan_value y = plan_input(test_graph(), "x", PLAN_F32, PLAN_SHAPE(8, 512));
  for (int i = 0; i < 3; i++) y = plan_tanh(plan_linear(y, test_printf("layer%d", i), 512, NULL));
  plan_entry *entry = plan_entry_new(test_graph());
  plan_adam(entry, plan_sum(y), number(0.1), NULL);
  plan_data_parallel(entry, group, NULL);
  plan_options options = ranks_options();
  options.backend = plan_backend_available(PLAN_CPU, NULL) ? PLAN_CPU : PLAN_INTERP;
  const plan_t *plan = ranks_lower_with(entry, options);

  const char *start = strstr(plan_describe(plan), "start all_sum");
  const char *wait = strstr(start, "wait for"), *product = strstr(start, "matmul");
  ck_assert(product && product < wait && !strstr(wait + 1, "wait for"));
  for (const image_step *step = plan->steps; step < plan->steps + plan->image->steps.count; step++)
    if (step->kind == RUN_COPY)
      ck_assert_int_le(plan->buffers[plan->lists[step->buffers.first]].bytes, 8);
}

enum { LOOKS = 300 };

typedef struct watch {
  const plan_group *group;
  int looks, queued[LOOKS];
} watch;

// The ranks go in step, with rank 0 one look ahead, so that their speed does not matter.
static bool look_at_the_queue(void *context, const plan_feed *args, const plan_fetch *results,
                              plan_error *error) {
  (void)error;
  watch *w = context;
  w->queued[w->looks] = w->group->queued;
  if (w->looks++ != (rank == 0 ? 0 : LOOKS - 1)) MPI_Barrier(MPI_COMM_WORLD);
  memcpy(results[0].data, args[0].data, sizeof(float));
  return true;
}

TEST(a_collective_moves_on_during_the_steps_before_its_wait) {
  plan_group *group = ranks_begin();
  watch w = {group};
  plan_custom_op op = {"look", look_at_the_queue, &w, 1, 1, &(plan_tensor_info){.dtype = PLAN_F32}};
  plan_value ys[] = {INPUT(PLAN_F32, PLAN_SCALAR, 1), PLAN_NONE};
  for (int i = 0; i < LOOKS; i++) {
    plan_custom(test_graph(), &op, (plan_value[]){ys[0]}, ys);
    if (i == 0) ys[1] = plan_all_reduce(plan_expand(ys[0], PLAN_SHAPE(1 << 18)), PLAN_ALL_SUM);
  }
  ranks_eval(group, ys, 2, (test_tensor[2]){0});
  if (rank == 0) ck_assert_int_eq(w.queued[1], 1);
  ck_assert_int_eq(w.queued[LOOKS - 1], 0);
}
