// Nothing grows faster than its work: four times the slices, updates or levels cost about four
// times the arithmetic, traffic and memory.
#include "tests/passes/plans.h"

#define RECORDER(name)                                                                             \
  static void name(__attribute__((unused)) void *context, const plan_value *in, plan_value *out)

// Too wide for a loop to be one kernel.
enum { WIDTH = 600 };

static plan_value reals(plan_shape shape) { return test_random(PLAN_F64, shape, -1, 1); }
static plan_value whole(int64_t value) {
  return plan_full(test_graph(), PLAN_I64, PLAN_SCALAR, (double)value);
}

// The bytes that a run's steps move, from their calls; copies of carried values have no step, but
// would show in the arena.
static double traffic_of(plan_value y) {
  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(entry, "y", y);
  plan_options options = test_options();
  plan_error err;
  plan_t *plan = plan_lower(entry, &options, &err);
  plan_state *state = plan_state_new_for_plan(plan, 1, &err);
  plan_runner *runner = plan_runner_new(plan, state, &err);
  plan_runner_set_profiling(runner, true);
  size_t count;
  const plan_feed *feeds = test_feeds(&count);
  plan_shape shape = plan_value_shape(y);
  plan_fetch fetch = {"y", PLAN_F64, shape,
                      test_alloc((size_t)plan_shape_count(shape) * sizeof(double))};
  ASSERT_OK(plan_runner_run(runner, feeds, count, &fetch, 1, &err), err);
  count = plan_runner_profile(runner, NULL, 0);
  plan_kernel_time *times = test_alloc(count * sizeof *times);
  plan_runner_profile(runner, times, count);
  double bytes = 0;
  for (size_t i = 0; i < count; i++) bytes += (double)times[i].bytes * (double)times[i].calls;
  plan_runner_free(runner);
  plan_state_free(state);
  plan_free(plan);
  return bytes;
}

// ---- Each gives a function of size n of *out_x ----

static plan_value total_of(plan_value total, plan_value x) {
  x = plan_sum(plan_mul(x, plan_flip(x, PLAN_AXES(-1))));
  return total.handle ? plan_add(total, x) : x;
}

static plan_value rows(int n, plan_value *out_x) {
  plan_value x = *out_x = reals(PLAN_SHAPE(n, WIDTH)), total = PLAN_NONE;
  for (int i = 0; i < n; i++) total = total_of(total, plan_select(x, 0, i));
  return total;
}

static plan_value overlapping_windows(int n, plan_value *out_x) {
  plan_value x = *out_x = reals(PLAN_SHAPE(n + 3, WIDTH)), total = PLAN_NONE;
  for (int i = 0; i < n; i++) total = total_of(total, plan_slice(x, 0, i, i + 3, 1 + i % 2));
  return total;
}

static plan_value cells(int n, plan_value *out_x) {
  plan_value x = *out_x = reals(PLAN_SHAPE(2, n, WIDTH)), total = PLAN_NONE;
  for (int i = 0; i < 2 * n; i++)
    total = total_of(total, plan_select(plan_select(x, 0, i % 2), 0, i / 2));
  return total;
}

static plan_value rows_at_run_time(int n, plan_value *out_x) {
  plan_value x = *out_x = reals(PLAN_SHAPE(n, WIDTH)), total = PLAN_NONE;
  for (int i = 0; i < n; i++)
    total = total_of(total, plan_slice_at(x, 0, test_random(PLAN_I64, PLAN_SCALAR, 0, n), 1));
  return total;
}

RECORDER(fill_row) {
  out[0] = plan_add(in[0], number(1));
  plan_value row = plan_flip(plan_slice_at(in[1], 0, in[0], 1), PLAN_AXES(1));
  out[1] = plan_update_at(in[1], 0, out[0], plan_sin(row));
}

static plan_value chain_of_updates(int n, plan_value *out_x) {
  plan_value state[] = {INPUT(PLAN_I64, PLAN_SCALAR, 0), *out_x = reals(PLAN_SHAPE(n + 1, WIDTH))};
  for (int i = 0; i < n; i++) fill_row(NULL, (plan_value[]){state[0], state[1]}, state);
  return state[1];
}

static plan_value filled_by(plan_recorder *step, int n, int turns, plan_value *out_x) {
  plan_value args[] = {whole(0), *out_x = reals(PLAN_SHAPE(n + 1, WIDTH))}, results[2];
  plan_scan(test_graph(), plan_function_of(step, NULL, 2, 2), args, 2, turns, NULL, results);
  return results[1];
}

static plan_value scan_of_updates(int n, plan_value *out_x) {
  return filled_by(fill_row, n, n, out_x);
}

RECORDER(leave) { out[0] = plan_neg(in[0]); }

// The context counts the levels that are left, and is negative for remats.
RECORDER(nest) {
  int levels = *(int *)context, inner = levels - (levels > 0) + (levels < 0);
  plan_value x = plan_mul(plan_sin(in[0]), number(1.5)), y = x;
  plan_function next = plan_function_of(nest, &inner, 1, 1),
                other = plan_function_of(leave, NULL, 1, 1);
  // Each side holds the next level in turn, and the run stops two levels from the last.
  plan_value goes_on = INPUT(PLAN_BOOL, PLAN_SCALAR, (levels != 2) == (levels % 2 != 0));
  if (levels > 0) plan_cond(goes_on, levels % 2 ? next : other, levels % 2 ? other : next, &x, &y);
  if (levels < 0) plan_remat(next, &x, &y);
  out[0] = plan_add(plan_mul(plan_sin(y), x), y);
}

static plan_value nested_conds(int n, plan_value *out_x) {
  plan_value y;
  *out_x = reals(PLAN_SHAPE(WIDTH));
  nest(&n, out_x, &y);
  return y;
}

static plan_value nested_remats(int n, plan_value *out_x) { return nested_conds(-n, out_x); }

static plan_value (*const programs[])(int n, plan_value *out_x) = {
    rows,         overlapping_windows, cells, rows_at_run_time, chain_of_updates, scan_of_updates,
    nested_conds, nested_remats};

TEST_ROWS_COMPILED(gradients_are_linear, sizeof programs / sizeof *programs) {
  double costs[2][3];
  for (int i = 0; i < 2; i++) {
    test_reset();
    plan_value x, y = programs[row](i ? 36 : 9, &x), dx = gradient(y, x), tangent;
    plan_stats stats = COMPILE(dx).stats;
    costs[i][0] = (double)stats.flops;
    costs[i][1] = (double)(stats.arena_bytes + stats.io_bytes);
    costs[i][2] = traffic_of(dx);
    if (i || (programs[row] != nested_conds && programs[row] != nested_remats &&
              programs[row] != scan_of_updates))
      continue;
    // The interpreter shares the reverse rules of control nodes, but forward mode does not.
    plan_value direction = reals(plan_value_shape(x)), total = plan_sum(plan_sin(y));
    plan_jvp(&total, 1, &x, &direction, 1, &tangent);
    plan_grad(total, &x, 1, &dx);
    test_tensor both[2];
    test_interpret_all((plan_value[]){tangent, plan_sum(plan_mul(dx, direction))}, 2, both);
    ASSERT_CLOSE(both[0], both[1], 1e-10);
  }
  for (int i = 0; i < 3; i++)
    ck_assert_msg(costs[1][i] < 5.5 * costs[0][i], "cost %d goes from %g to %g", i, costs[0][i],
                  costs[1][i]);
}

TEST_COMPILED(half_floats_join_their_slices_too) {
  plan_value x = test_random(PLAN_F16, PLAN_SHAPE(70, WIDTH), -1, 1), parts[70];
  for (int i = 0; i < 70; i++) parts[i] = plan_select(x, 0, i * 3 % 70);
  ASSERT_LACKS(COMPILE(gradient(plan_stack(parts, 70, 1), x)).graph, "= pad");
}

// ---- Carried values are updated in place, through any nesting ----

RECORDER(skip_row) {
  out[0] = plan_add(in[0], number(1));
  out[1] = in[1];
}

RECORDER(fill_some_rows) {
  plan_cond(plan_ne(in[0], number(3)), plan_function_of(fill_row, NULL, 2, 2),
            plan_function_of(skip_row, NULL, 2, 2), in, out);
}

RECORDER(is_not_a_multiple) { out[0] = plan_ne(plan_remainder(in[0], number(4)), number(0)); }

RECORDER(fill_four_rows) {
  plan_value first[2];
  fill_row(NULL, in, first);
  plan_while(plan_function_of(is_not_a_multiple, NULL, 2, 1),
             plan_function_of(fill_some_rows, NULL, 2, 2), first, out);
}

RECORDER(fill_by_selecting) {
  fill_row(NULL, in, out);
  out[1] = plan_where(plan_ne(in[0], number(3)), out[1], in[1]);
}

TEST_ROWS_COMPILED(a_carried_table_has_one_buffer, 4) {
  enum { ROWS = 64 };
  plan_recorder *steps[] = {fill_row, fill_some_rows, fill_four_rows, fill_by_selecting};
  plan_value x, y = filled_by(steps[row], ROWS, row == 2 ? ROWS / 4 : ROWS, &x);
  int64_t table = (int64_t)sizeof(double) * ROWS * WIDTH;
  ck_assert_int_lt(COMPILE(y).stats.arena_bytes, table / 4);
  ck_assert_double_lt(traffic_of(y), 8.0 * (double)table);

  plan_value expected[] = {whole(0), x};
  for (int i = 0; i < ROWS; i++)
    (row > 0 && i == 3 ? skip_row : fill_row)(NULL, (plan_value[]){expected[0], expected[1]},
                                              expected);
  test_tensor both[2];
  test_interpret_all((plan_value[]){y, expected[1]}, 2, both);
  ASSERT_CLOSE(both[0], both[1], 0);
}

// The old table is still needed, by a stack and by a later sum.
RECORDER(fill_and_look_back) {
  fill_row(NULL, in, out);
  out[2] = in[1];
  out[3] = plan_sum(plan_mul(out[1], in[1]));
}

TEST_BACKENDS(an_update_leaves_what_is_still_needed) {
  enum { TURNS = 3 };
  plan_value state[4] = {whole(0), reals(PLAN_SHAPE(9, WIDTH))}, results[4], tables[TURNS],
             sums[TURNS];
  plan_scan(test_graph(), plan_function_of(fill_and_look_back, NULL, 2, 4), state, 2, TURNS, NULL,
            results);
  for (int i = 0; i < TURNS; i++) {
    fill_and_look_back(NULL, (plan_value[]){state[0], state[1]}, state);
    tables[i] = state[2];
    sums[i] = state[3];
  }
  test_tensor t[6];
  test_eval_all((plan_value[]){results[1], state[1], results[2], plan_stack(tables, TURNS, 0),
                               results[3], plan_stack(sums, TURNS, 0)},
                6, t);
  for (int i = 0; i < 6; i += 2) ASSERT_CLOSE(t[i], t[i + 1], 1e-12);
}
