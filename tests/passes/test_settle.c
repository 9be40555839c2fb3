// Control whose course constants decide becomes plain code.
#include "tests/passes/plans.h"

#define RECORDER(name)                                                                             \
  static void name(__attribute__((unused)) void *context, const plan_value *in, plan_value *out)

static plan_value reals(plan_shape shape) { return test_random(PLAN_F64, shape, -1, 1); }
static plan_value whole(int64_t value) {
  return plan_full(test_graph(), PLAN_I64, PLAN_SCALAR, (double)value);
}

RECORDER(sine) { out[0] = plan_sin(in[0]); }
RECORDER(cosine) { out[0] = plan_cos(in[0]); }

TEST_ROWS_COMPILED(a_cond_of_a_constant_is_its_branch, 2) {
  plan_value x = reals(PLAN_SHAPE(3)), y;
  plan_cond(plan_lt(whole(row), whole(1)), plan_function_of(sine, NULL, 1, 1),
            plan_function_of(cosine, NULL, 1, 1), &x, &y);
  const char *graph = COMPILE(y).graph;
  ASSERT_LACKS(graph, "= cond");
  ASSERT_CONTAINS(graph, row ? "= cos" : "= sin");
}

// ---- A Runge-Kutta solver, with a loop over its stages ----

enum { STAGES = 5 };
enum { FROM_ZERO, FROM_EITHER, FROM_THE_END, FROM_A_RUNS_NUMBER, STARTS };

typedef struct solver {
  int start;
  plan_value tableau, end, y;
} solver;

RECORDER(has_stage) { out[0] = plan_lt(in[0], ((solver *)context)->end); }

// (stage, slopes) to the next.
RECORDER(take_stage) {
  const solver *s = context;
  plan_value y = plan_add(s->y, plan_matmul(plan_slice_at(s->tableau, 0, in[0], 1), in[1]));
  out[0] = plan_add(in[0], whole(1));
  out[1] = plan_update_at(in[1], 0, in[0], plan_sin(y));
}

// (y, whether to skip the first stage) to y.
RECORDER(take_step) {
  solver *s = context;
  s->y = in[0];
  plan_value ends[2],
      starts[] = {s->start == FROM_EITHER          ? plan_where(in[1], whole(1), whole(0))
                  : s->start == FROM_A_RUNS_NUMBER ? plan_cast(in[1], PLAN_I64)
                                                   : whole(s->start == FROM_THE_END ? STAGES : 0),
                  plan_full(test_graph(), PLAN_F64, PLAN_SHAPE(STAGES, 2), 0)};
  plan_while(plan_function_of(has_stage, s, 2, 1), plan_function_of(take_stage, s, 2, 2), starts,
             ends);
  out[0] = plan_add(plan_cos(in[0]), plan_mean_over(ends[1], PLAN_AXES(0), true));
}

static compiled solve(int start, int64_t end) {
  solver s = {start, reals(PLAN_SHAPE(STAGES, STAGES)), whole(end)};
  plan_value args[] = {reals(PLAN_SHAPE(1, 2)), plan_lt(reals(PLAN_SHAPE(12)), number(0))}, y;
  plan_scan(test_graph(), plan_function_of(take_step, &s, 2, 1), args, 1, 12, NULL, &y);
  return COMPILE(y);
}

TEST_ROWS_COMPILED(a_loop_over_a_table_is_unrolled_if_its_turns_are_known, STARTS) {
  const char *graph = solve(row, STAGES).graph;
  ck_assert_int_eq(strstr(graph, "= while") != NULL, row == FROM_A_RUNS_NUMBER);
  ck_assert_int_eq(strstr(graph, "= cond") != NULL, row == FROM_EITHER);
}

TEST_COMPILED(an_unrolled_loop_still_checks_its_indices) {
  solver s = {FROM_ZERO, reals(PLAN_SHAPE(STAGES, STAGES)), whole(STAGES + 1)};
  plan_value args[] = {reals(PLAN_SHAPE(1, 2)), plan_lt(reals(PLAN_SHAPE(3)), number(0))}, y;
  plan_scan(test_graph(), plan_function_of(take_step, &s, 2, 1), args, 1, 3, NULL, &y);
  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(entry, "y", y);
  plan_error err;
  plan_t *plan = plan_lower(entry, &(plan_options){.backend = test_compiled_backend()}, &err);
  ck_assert_msg(plan, "%s", err.message);
  test_tensor result;
  ck_assert(test_run(plan, NULL, &result, &err) != PLAN_OK);
  ASSERT_CONTAINS(err.message, "slice_at");
  plan_free(plan);
}
