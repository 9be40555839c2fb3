// Whatever goes wrong on one rank, all get the error, no state changes, and the next run works.
#include "runtime/state/state.h"
#include "tests/mpi/ranks.h"

#include <stdio.h>
#include <stdlib.h>

static plan_value number(double value) { return plan_scalar(test_graph(), value); }

// Passes on a number, unless it is negative.
static bool refuse_negative(void *context, const plan_feed *args, const plan_fetch *results,
                            plan_error *error) {
  (void)context;
  float x = *(float *)results[0].data = *(const float *)args[0].data;
  snprintf(error->message, sizeof error->message, "a negative number");
  return x >= 0;
}

typedef enum fault {
  BAD_FEED,
  BUSY_STATE,
  NO_STATE,
  BAD_FIRST_INDEX, // before any collective
  BAD_LAST_INDEX,  // after the last
  HOST_OP_FAILS,   // while one is under way
  NO_FAULT
} fault;

typedef struct trial {
  plan_t *plan;
  plan_state *state;
} trial;

// Each rank's state starts differently, so a first run has rank 0's values to take back too.
static trial trial_new(plan_group *group) {
  plan_graph *g = test_graph();
  plan_value w =
      plan_param(g, "w", PLAN_F32, PLAN_SHAPE(4, 3), plan_init_of(PLAN_INIT_NORMAL, 0, 1));
  plan_value loss =
      plan_sum(plan_square(plan_embedding_with(plan_input(g, "first", PLAN_I64, PLAN_SCALAR), w)));
  plan_entry *entry = plan_entry_new(g);
  // This is written in place before the failures, and so has to be undone.
  plan_value log = plan_buffer(g, "log", PLAN_F32, PLAN_SHAPE(16, 3), (plan_init){0});
  plan_assign(entry, log, plan_update_at(log, 0, number(5), w));
  plan_value total = plan_all_reduce(loss, PLAN_ALL_SUM),
             x = plan_input(g, "x", PLAN_F32, PLAN_SCALAR);
  plan_custom_op op = {
      "refuse", refuse_negative, NULL, 1, 1, &(plan_tensor_info){.dtype = PLAN_F32}};
  plan_custom(g, &op, (plan_value[]){x}, &x);
  plan_output(entry, "x", x);
  plan_value last = plan_add(plan_input(g, "last", PLAN_I64, PLAN_SCALAR),
                             plan_cast(plan_lt(total, number(0)), PLAN_I64));
  plan_adam(entry, loss, number(0.1), NULL);
  plan_output(entry, "row", plan_embedding_with(last, w));
  plan_data_parallel(entry, group, &(plan_data_parallel_options){.bucket_bytes = 1});
  return (trial){ranks_lower(entry), ranks_state((uint64_t)rank)};
}

static plan_status trial_run(const trial *t, fault f, plan_error *error) {
  int64_t first = f == BAD_FIRST_INDEX ? -7 : rank % 4, last = f == BAD_LAST_INDEX ? 9 : 0;
  float x = f == HOST_OP_FAILS ? -1 : 1;
  plan_feed feeds[] = {plan_feed_of("first", PLAN_I64, PLAN_SCALAR, &first),
                       plan_feed_of("last", PLAN_I64, PLAN_SCALAR, &last),
                       plan_feed_of("x", f == BAD_FEED ? PLAN_I32 : PLAN_F32, PLAN_SCALAR, &x)};
  if (f == BUSY_STATE) state_lock(t->state, false, NULL);
  plan_status status = plan_run(t->plan, f == NO_STATE ? NULL : t->state, feeds, 3, NULL, 0, error);
  if (f == BUSY_STATE) state_unlock(t->state, false);
  return status;
}

TEST_BACKENDS(one_ranks_failure_is_every_ranks) {
  static const struct {
    plan_status code;
    const char *cause;
  } expected[] = {{PLAN_BAD_DTYPE, "input \"x\""},
                  {PLAN_BUSY, "busy"},
                  {PLAN_INVALID_ARGUMENT, "the state is NULL"},
                  {PLAN_OUT_OF_RANGE, "-7 is out of range"},
                  {PLAN_OUT_OF_RANGE, "9 is out of range"},
                  {PLAN_CALLBACK_FAILED, "a negative number"}};
  trial t = trial_new(ranks_begin());
  for (int culprit = 0; culprit < ranks; culprit++) {
    uint64_t before = state_bits(t.state);
    for (fault f = 0; f < NO_FAULT; f++) {
      ck_assert_int_eq(trial_run(&t, rank == culprit ? f : NO_FAULT, &err), expected[f].code);
      ASSERT_ERROR(err, expected[f].code, expected[f].cause);
      ASSERT_CONTAINS(err.message, test_printf("rank %d: ", culprit));
      ck_assert(state_bits(t.state) == before);
    }
    ck_assert_int_eq(trial_run(&t, rank % 2 ? BAD_LAST_INDEX : HOST_OP_FAILS, NULL),
                     PLAN_CALLBACK_FAILED);
    ASSERT_OK(trial_run(&t, NO_FAULT, &err), err);
    ck_assert(state_bits(t.state) != before && same_on_all_ranks(state_bits(t.state)));
  }
}

static void *allocate_but_one(void *left, size_t bytes, size_t alignment) {
  return (*(long *)left)-- == 0 ? NULL : aligned_alloc(alignment, bytes);
}

static void release(void *left, void *memory, size_t bytes) {
  (void)left, (void)bytes;
  free(memory);
}

static long countdown;
static const plan_allocator allocator = {allocate_but_one, release, &countdown};

TEST(one_rank_has_no_memory_for_a_group) {
  ranks_begin();
  countdown = 1;
  if (rank == 1) plan_set_allocator(&allocator, NULL);
  plan_group *group = plan_mpi_world(&err);
  plan_set_allocator(NULL, NULL);
  ck_assert(!group);
  ASSERT_ERROR(err, PLAN_OUT_OF_MEMORY, "memory");
}

// Each allocation of a first run fails in turn: its runner's, and those for rank 0's values.
TEST_BACKENDS(one_rank_runs_out_of_memory) {
  trial t = trial_new(ranks_begin());
  uint64_t before = state_bits(t.state);
  for (long failing = 0;; failing++) {
    countdown = failing;
    if (rank == 1) plan_set_allocator(&allocator, NULL);
    plan_status status = trial_run(&t, NO_FAULT, &err);
    plan_set_allocator(NULL, NULL);
    ck_assert(same_on_all_ranks(status));
    if (status == PLAN_OK && failing > 0) break;
    ASSERT_ERROR(err, PLAN_OUT_OF_MEMORY, "rank 1: ");
    ck_assert(state_bits(t.state) == before);
  }
  ck_assert(same_on_all_ranks(state_bits(t.state)));
  uint64_t allocations = plan_allocation_count();
  ASSERT_OK(trial_run(&t, NO_FAULT, &err), err);
  ck_assert_uint_eq(plan_allocation_count(), allocations);
}

TEST_ROWS_BACKENDS(plans_that_differ, 4) {
  plan_group *group = ranks_begin();
  bool odd = rank == ranks - 1;
  plan_value x = test_random(PLAN_F32, PLAN_SHAPE(odd && row == 0 ? 3 : 2), 0, 1);
  x = plan_mul(x, number(odd && row == 1 ? 3 : 2));
  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(entry, "y", odd && row == 2 ? x : plan_all_reduce(x, PLAN_ALL_SUM));
  plan_entry_set_group(entry, group);
  plan_options options = ranks_options();
  if (odd && row == 3) options.numerics = PLAN_EXACT;
  test_run(ranks_lower_with(entry, options), NULL, &(test_tensor){0}, &err);
  ASSERT_ERROR(err, PLAN_INVALID_ARGUMENT,
               test_printf("the plans of ranks 0 and %d differ", ranks - 1));
}

// Rank 0 would send "b" while the last rank took it for "a".
TEST(ranks_that_keep_different_buffers_local) {
  plan_group *group = ranks_begin();
  plan_entry *entry = plan_entry_new(test_graph());
  plan_init normal = plan_init_of(PLAN_INIT_NORMAL, 0, 1);
  plan_output(entry, "a", plan_buffer(test_graph(), "a", PLAN_F32, PLAN_SCALAR, normal));
  plan_output(entry, "b", plan_buffer(test_graph(), "b", PLAN_F32, PLAN_SCALAR, normal));
  plan_data_parallel(entry, group,
                     &(plan_data_parallel_options){.local_prefix = rank == ranks - 1 ? "b" : "a"});
  ck_assert_int_eq(plan_run(ranks_lower(entry), ranks_state(1), NULL, 0, NULL, 0, &err),
                   PLAN_INVALID_ARGUMENT);
  ASSERT_CONTAINS(err.message, test_printf("the plans of ranks 0 and %d differ", ranks - 1));
}

static void sum_over_ranks(void *context, const plan_value *args, plan_value *out_results) {
  out_results[0] = context ? plan_all_reduce(args[0], PLAN_ALL_SUM) : args[0];
}

TEST_BACKENDS(ranks_that_take_different_branches) {
  plan_group *group = ranks_begin();
  plan_value x = INPUT(PLAN_F32, PLAN_SCALAR, rank), y;
  plan_cond(plan_lt(x, number(1)), plan_function_of(sum_over_ranks, group, 1, 1),
            plan_function_of(sum_over_ranks, NULL, 1, 1), &x, &y);
  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(entry, "y", y);
  plan_entry_set_group(entry, group);
  test_run(ranks_lower(entry), NULL, &(test_tensor){0}, &err);
  ASSERT_ERROR(err, PLAN_INVALID_ARGUMENT, "ranks 0 and 1 came to different collectives");
}

// As when its plan_lower fails, or its data runs out.
TEST_BACKENDS(a_rank_that_leaves) {
  trial t = trial_new(ranks_begin());
  ASSERT_OK(trial_run(&t, NO_FAULT, &err), err);
  if (rank == 1) ranks_leave_group();
  for (int run = 0; run < 2; run++) {
    trial_run(&t, NO_FAULT, &err);
    if (rank == 1)
      ASSERT_ERROR(err, PLAN_INVALID_ARGUMENT, "group has been freed");
    else
      ASSERT_ERROR(err, PLAN_IO_ERROR, "rank 1 has left the group");
  }
}

TEST(a_parents_variable_that_differs) {
  plan_group *group = ranks_begin();
  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(
      entry, "w",
      plan_param(test_graph(), "w", PLAN_F32, PLAN_SCALAR, plan_init_of(PLAN_INIT_NORMAL, 0, 1)));
  plan_data_parallel(entry, group, NULL);
  plan_t *plan = ranks_lower(entry);
  for (int differs = 0; differs < 2; differs++) {
    plan_state *child = plan_state_new_child(ranks_state(differs && rank == 1), 0, &err);
    plan_status status = plan_run(plan, child, NULL, 0, NULL, 0, &err);
    plan_state_free(child);
    ck_assert_int_eq(status, differs ? PLAN_INVALID_ARGUMENT : PLAN_OK);
  }
  ASSERT_CONTAINS(err.message, "rank 1: run: variable \"w\" differs from rank 0's");
}

// A first run keeps a rank's own values until it has succeeded with rank 0's.
TEST(the_memory_limit_counts_the_first_broadcast) {
  plan_group *group = ranks_begin();
  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(entry, "sum",
              plan_sum(plan_param(test_graph(), "w", PLAN_F32, PLAN_SHAPE(1000), (plan_init){0})));
  plan_data_parallel(entry, group, NULL);
  plan_options options = ranks_options();
  options.memory_limit = 6000;
  ck_assert_ptr_null(plan_lower(entry, &options, &err));
  ASSERT_ERROR(err, PLAN_OUT_OF_MEMORY, "4 kB of variables, 4 kB to receive rank 0's");
}
