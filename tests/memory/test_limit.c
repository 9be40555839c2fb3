// The memory limit refuses a plan before it allocates, and a plan that it lets by keeps within it.
#include "tests/support/failing.h"

#include <stdlib.h>

// Room for the compiler's own lists, and for a runner's.
#define BOOKKEEPING_BYTES (2 << 20)
#define SIDE 1024

// A square of `side` rows, made from a line that is an input or a constant.
static plan_value square(plan_graph *g, plan_value line, int64_t side) {
  plan_value steps = plan_iota(g, PLAN_F32, side);
  return plan_sin(plan_mul(plan_reshape(line, PLAN_SHAPE(side, 1)), steps));
}

static plan_value line_in(plan_graph *g, int64_t side) {
  return plan_input(g, "x", PLAN_F32, PLAN_SHAPE(side));
}

static plan_value intermediate(plan_graph *g, int64_t side) {
  return plan_sum(plan_sin(plan_cumsum(square(g, line_in(g, side), side), 0)));
}

static plan_value folded_constant(plan_graph *g, int64_t side) {
  plan_value table = plan_cumsum(square(g, plan_full(g, PLAN_F32, PLAN_SHAPE(side), 2), side), 0);
  return plan_sum(plan_sin(plan_mul(table, line_in(g, side))));
}

static plan_value variable(plan_graph *g, int64_t side) {
  return plan_linear(plan_reshape(line_in(g, side), PLAN_SHAPE(1, side)), "fc", side, NULL);
}

static plan_value output(plan_graph *g, int64_t side) { return square(g, line_in(g, side), side); }

static const struct {
  plan_value (*record)(plan_graph *g, int64_t side);
  const char *blamed; // on the CPU
} hogs[] = {{intermediate, "B of intermediate values"},
            {folded_constant, "B of packed weights and folded constants"},
            {variable, "B of variables"},
            {output, "B of outputs"}};

typedef struct trial {
  int row;
  int64_t side;
  uint64_t limit;
  plan_stats stats;
} trial;

static plan_status lower_and_run(void *context, plan_error *err) {
  static const float zeros[SIDE];
  trial *t = context;
  plan_options options = test_options();
  options.memory_limit = t->limit;
  plan_graph *g = plan_graph_new();
  plan_entry *entry = plan_entry_new(g);
  plan_output(entry, "y", hogs[t->row].record(g, t->side));
  plan_t *plan = plan_lower(entry, &options, err);
  plan_graph_free(g);
  if (!plan) return err->code;
  t->stats = plan_get_stats(plan);
  plan_state *state = plan_state_new_for_plan(plan, 1, err);
  plan_feed x = plan_feed_of("x", PLAN_F32, PLAN_SHAPE(SIDE), zeros);
  plan_status status = plan_run(plan, state, &x, 1, NULL, 0, err);
  plan_state_free(state);
  plan_free(plan);
  return status;
}

TEST_ROWS_BACKENDS(terabytes_are_refused_with_next_to_nothing_allocated, 4) {
  plan_error err = {PLAN_OK};
  size_t peak = test_peak_bytes(lower_and_run, &(trial){row, 1 << 20, 1 << 30}, &err);
  ASSERT_ERROR(err, PLAN_OUT_OF_MEMORY, "the memory limit is 1073741824");
  if (test_options().backend == PLAN_CPU)
    ASSERT_CONTAINS(err.message, test_printf("T%s", hogs[row].blamed));
  ck_assert_uint_lt(peak, BOOKKEEPING_BYTES);
}

// With a cache, so that the later plans come from it.
TEST_ROWS_BACKENDS(the_limit_is_what_a_run_takes, 4) {
  setenv("GRADPLAN_CACHE", test_temp_path("cache"), 1);
  plan_error err = {PLAN_OK};
  trial t = {row, SIDE};
  int64_t peak = (int64_t)test_peak_bytes(lower_and_run, &t, &err);
  ASSERT_OK(err.code, err);
  ck_assert_int_ge(t.stats.memory_bytes, 4 * SIDE * SIDE);
  if (t.stats.backend != PLAN_CUDA)
    ck_assert(peak >= t.stats.memory_bytes && peak < t.stats.memory_bytes + BOOKKEEPING_BYTES);
  t.limit = (uint64_t)t.stats.memory_bytes;
  ASSERT_OK(lower_and_run(&t, &err), err);
  t.limit--;
  ck_assert_int_eq(lower_and_run(&t, &err), PLAN_OUT_OF_MEMORY);
}
