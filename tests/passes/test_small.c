// Small loops, batches of them, and stretches of tiny ops are single kernels.
#include "tests/passes/plans.h"

#define RECORDER(name)                                                                             \
  static void name(__attribute__((unused)) void *context, const plan_value *in, plan_value *out)

static plan_value reals(plan_shape shape) { return test_random(PLAN_F64, shape, -1, 1); }
static plan_value item(plan_value x, int64_t index) { return plan_select(x, -1, index); }
static plan_value whole(int64_t value) {
  return plan_full(test_graph(), PLAN_I64, PLAN_SCALAR, (double)value);
}

static int count_of(const char *text, const char *part) {
  int count = 0;
  for (; (text = strstr(text, part)); text++) count++;
  return count;
}

static char *kernels_of(plan_value y) {
  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(entry, "y", y);
  plan_options options = test_options();
  char *text = plan_stage_text(entry, PLAN_STAGE_KERNEL, &options, NULL),
       *copy = test_printf("%s", text);
  plan_text_free(text);
  return copy;
}

// ---- An ODE ----

// With the stiffness from outside, and with any leading axes.
RECORDER(swing) {
  plan_value angle = item(in[0], 0), rate = item(in[0], 1), stiffness = *(plan_value *)context;
  plan_value slope[] = {rate, plan_neg(plan_mul(stiffness, plan_sin(angle)))};
  out[0] = plan_add(in[0], plan_mul(number(0.1), plan_stack(slope, 2, -1)));
}

RECORDER(swings) {
  plan_scan(test_graph(), plan_function_of(swing, context, 1, 1), in, 1, 30, NULL, out);
}

TEST_COMPILED(a_scan_is_one_kernel_and_its_gradient_another) {
  plan_value stiffness = reals(PLAN_SCALAR), x = reals(PLAN_SHAPE(2)), y;
  swings(&stiffness, &x, &y);
  ck_assert_int_eq(COMPILE(y).stats.kernels, 1);
  compiled c = COMPILE(gradient(y, stiffness));
  ck_assert_int_eq(count_of(c.description, "scan of 30 turns"), 2);
  ASSERT_LACKS(c.description, "scan %");
}

// Around each width of vector; mapped, and written with a leading axis as JAX's arrive.
static const int64_t batch_sizes[] = {3, 8, 9, 31, 1000};

TEST_ROWS_COMPILED(a_batch_is_found_with_its_sums, 2 * sizeof batch_sizes / sizeof *batch_sizes) {
  int64_t size = batch_sizes[row / 2];
  plan_value stiffness = reals(PLAN_SCALAR), x = reals(PLAN_SHAPE(size, 2)), y;
  if (row % 2)
    plan_vmap(plan_function_of(swings, &stiffness, 1, 1), &x, &y);
  else
    swings(&stiffness, &x, &y);
  compiled c = COMPILE(y, gradient(y, stiffness));
  ASSERT_LACKS(c.description, "scan %");
  if (size > 9)
    ck_assert_int_eq(count_of(c.description, test_printf("a batch of %lld:", (long long)size)), 2);
}

RECORDER(pull_together) {
  out[0] = plan_sin(plan_add(in[0], plan_mean_over(in[0], PLAN_AXES(0), true)));
}

RECORDER(pass_along) { out[0] = plan_sin(plan_add(in[0], plan_roll(in[0], 0, 1))); }

RECORDER(square_the_total) {
  out[0] = plan_sin(in[0]);
  out[1] = plan_add(in[1], plan_square(plan_sum(in[0])));
}

TEST_ROWS_COMPILED(members_that_meet_are_no_batch, 3) {
  plan_recorder *steps[] = {pull_together, pass_along, square_the_total};
  plan_value args[] = {reals(PLAN_SHAPE(24)), reals(PLAN_SCALAR)}, y[2];
  size_t count = row == 2 ? 2 : 1;
  plan_scan(test_graph(), plan_function_of(steps[row], NULL, count, count), args, count, 5, NULL,
            y);
  ASSERT_LACKS(COMPILE(y[count - 1]).description, "a batch");
}

// A total that starts above zero, and gains a term that is no sum over the batch.
RECORDER(add_up) {
  out[0] = plan_sin(in[0]);
  out[1] = plan_add(plan_mul(in[1], number(0.5)), plan_add(plan_sum(out[0]), in[2]));
}

TEST_COMPILED(what_is_added_to_a_sum_over_the_batch_counts_once) {
  plan_value args[] = {reals(PLAN_SHAPE(700)), reals(PLAN_SCALAR), reals(PLAN_SHAPE(6))}, y[2];
  plan_scan(test_graph(), plan_function_of(add_up, NULL, 3, 2), args, 2, 6, NULL, y);
  ASSERT_CONTAINS(COMPILE(y[0], y[1]).description, "a batch of 700");
}

RECORDER(propagate) {
  plan_value a = *(plan_value *)context;
  out[0] = plan_tanh(plan_matmul(plan_matmul(a, in[0]), plan_transpose(a, 0, 1)));
}

RECORDER(propagations) {
  plan_scan(test_graph(), plan_function_of(propagate, context, 1, 1), in, 1, 4, NULL, out);
}

TEST_COMPILED(a_batch_is_found_in_the_rows_of_products) {
  plan_value a = reals(PLAN_SHAPE(3, 3)), p = reals(PLAN_SHAPE(67, 3, 3)), y;
  plan_vmap(plan_function_of(propagations, &a, 1, 1), &p, &y);
  compiled c = COMPILE(y, gradient(y, a));
  ck_assert_int_eq(count_of(c.description, "turns, a batch of 67"), 2);
}

TEST_CPU(small_products_stay_in_vectors) {
  plan_value a = reals(PLAN_SHAPE(8, 8)), p = reals(PLAN_SHAPE(8, 8)), y;
  propagations(&a, &p, &y);
  ck_assert_int_eq(COMPILE(y).stats.kernels, 1);
  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(entry, "y", y);
  char *text =
      plan_stage_text(entry, PLAN_STAGE_KERNEL, &(plan_options){PLAN_CPU, .vector_width = 8}, NULL);
  ck_assert_int_eq(count_of(text, ":f64 = fma"), 0);
  ck_assert_int_gt(count_of(text, ":f64x4 = fma"), 0);
  plan_text_free(text);
}

RECORDER(swing_in_scalars) {
  out[0] = plan_add(in[0], plan_mul(number(0.1), in[1]));
  out[1] = plan_add(
      in[1], plan_mul(number(0.1), plan_neg(plan_mul(*(plan_value *)context, plan_sin(in[0])))));
}

static int count_arithmetic(const char *kernels) {
  return count_of(kernels, "= add") + count_of(kernels, "= mul") + count_of(kernels, "= fma");
}

TEST_COMPILED(small_vectors_take_the_arithmetic_of_scalars) {
  plan_value stiffness = reals(PLAN_SCALAR), x = reals(PLAN_SHAPE(2)), y, ends[2], slopes[2];
  swings(&stiffness, &x, &y);
  plan_scan(test_graph(), plan_function_of(swing_in_scalars, &stiffness, 2, 2),
            (plan_value[]){item(x, 0), item(x, 1)}, 2, 30, NULL, ends);
  plan_grad(item(y, 0), &stiffness, 1, &slopes[0]);
  plan_grad(ends[0], &stiffness, 1, &slopes[1]);
  ck_assert_int_le(count_arithmetic(kernels_of(slopes[0])),
                   count_arithmetic(kernels_of(slopes[1])));
}

TEST_CPU(exact_loops_have_the_interpreters_bits) {
  plan_value stiffness = reals(PLAN_SCALAR), x = reals(PLAN_SHAPE(9, 2)), y;
  swings(&stiffness, &x, &y);
  plan_value dx = gradient(y, stiffness);
  test_tensor results[2];
  plan_error err;
  for (int i = 0; i < 2; i++)
    ASSERT_OK(test_try_eval(&dx, 1, &(plan_options){i ? PLAN_CPU : PLAN_INTERP, PLAN_EXACT},
                            &results[i], &err),
              err);
  ck_assert_mem_eq(results[0].data, results[1].data, sizeof(double));
}

// ---- While loops. Each member walks a table from its own place to the end. ----

enum { STOPS = 40 };

RECORDER(is_on_the_way) { out[0] = plan_ne(in[0], number(STOPS)); }

RECORDER(walk) {
  out[0] = plan_add(in[0], number(1));
  out[1] = plan_add(in[1], plan_squeeze(plan_slice_at(*(plan_value *)context, 0, in[0], 1), 0));
}

RECORDER(walks) {
  plan_value ends[2];
  plan_while(plan_function_of(is_on_the_way, NULL, 2, 1), plan_function_of(walk, context, 2, 2),
             (plan_value[]){in[0], plan_full(test_graph(), PLAN_F64, PLAN_SCALAR, 0)}, ends);
  out[0] = ends[1];
}

TEST_ROWS_COMPILED(a_scan_of_few_turns_may_have_a_check, 3) {
  plan_value table = reals(PLAN_SHAPE(STOPS)), ends[2];
  plan_value starts[] = {INPUT(PLAN_I64, PLAN_SCALAR, 5), reals(PLAN_SCALAR)};
  plan_scan(test_graph(), plan_function_of(walk, &table, 2, 2), starts, 2, row, NULL, ends);
  COMPILE(ends[0], ends[1]);
}

// A member that has finished is at an index that is out of range.
TEST_COMPILED(a_mapped_while_uses_lanes_and_finished_ones_fail_no_check) {
  plan_value table = reals(PLAN_SHAPE(STOPS)), y;
  plan_value starts = test_random(PLAN_I64, PLAN_SHAPE(37), 0, STOPS + 1);
  plan_vmap(plan_function_of(walks, &table, 1, 1), &starts, &y);
  ASSERT_CONTAINS(COMPILE(y).description, "while, a batch of 37");
}

// As JAX writes it: the loop goes on while any member does, and selects the old values for the
// rest.
RECORDER(any_is_short) { out[0] = plan_max_over(plan_lt(in[0], number(50)), PLAN_AXES(0), false); }

RECORDER(grow_the_short) {
  plan_value is_short = plan_lt(in[0], number(50)),
             turned = plan_sin(plan_add(in[1], plan_unsqueeze(plan_cast(in[0], PLAN_F64), 1)));
  out[0] = plan_where(is_short, plan_mul(in[0], number(2)), in[0]);
  out[1] = context ? turned : plan_where(plan_unsqueeze(is_short, 1), turned, in[1]);
}

TEST_ROWS_COMPILED(a_batched_while_is_split_only_if_it_keeps_finished_members, 2) {
  plan_value args[] = {test_random(PLAN_I32, PLAN_SHAPE(100), 1, 99), reals(PLAN_SHAPE(100, 2))},
             y[2];
  plan_while(plan_function_of(any_is_short, NULL, 2, 1),
             plan_function_of(grow_the_short, row ? args : NULL, 2, 2), args, y);
  ck_assert_int_eq(count_of(COMPILE(y[0], y[1]).description, "a batch of 100") +
                       count_of(COMPILE(y[0], y[1]).description, "a batch of 200"),
                   !row);
}

RECORDER(has_turns) { out[0] = plan_gt(in[0], number(0)); }

RECORDER(settle) {
  out[0] = plan_sub(in[0], number(1));
  out[1] = plan_tanh(plan_matmul(in[1], *(plan_value *)context));
}

RECORDER(settles) {
  plan_while(plan_function_of(has_turns, NULL, 2, 1), plan_function_of(settle, context, 2, 2), in,
             out);
}

TEST_COMPILED(a_mapped_while_of_large_products_turns_on_the_whole_batch) {
  plan_value w = reals(PLAN_SHAPE(30, 30)), mapped[2], looped[2];
  plan_value args[] = {INPUT(PLAN_I32, PLAN_SHAPE(5), 3, 0, 1, 4, 2), reals(PLAN_SHAPE(5, 30))};
  plan_vmap(plan_function_of(settles, &w, 2, 2), args, mapped);
  plan_scan(test_graph(), plan_function_of(settles, &w, 2, 2), args, 0, 5, NULL, looped);
  ASSERT_LACKS(COMPILE(mapped[1]).description, "scan");
  test_tensor t[4];
  test_eval_all((plan_value[]){mapped[0], looped[0], mapped[1], looped[1]}, 4, t);
  for (int i = 0; i < 4; i += 2) ASSERT_CLOSE(t[i], t[i + 1], 1e-12);
}

// A member that starts past the end would never stop, but for its check.
TEST_ROWS_COMPILED(a_failed_check_ends_the_loop_and_changes_nothing, 2) {
  plan_value table = reals(PLAN_SHAPE(STOPS)), y;
  plan_value starts = INPUT(PLAN_I64, PLAN_SHAPE(11), 3, 40, 0, 7, 41, 9, 39, 2, 2, 5, 1);
  if (row)
    plan_vmap(plan_function_of(walks, &table, 1, 1), &starts, &y);
  else
    walks(&table, (plan_value[]){item(starts, 4)}, &y);
  plan_value kept = plan_buffer(test_graph(), "kept", PLAN_F64, plan_value_shape(y),
                                plan_init_of(PLAN_INIT_CONSTANT, 7, 0));
  plan_entry *entry = plan_entry_new(test_graph());
  plan_assign(entry, kept, y);
  plan_options options = test_options();
  plan_error err;
  plan_t *plan = plan_lower(entry, &options, &err);
  ck_assert_msg(plan, "%s", err.message);
  ASSERT_LACKS(plan_describe(plan), "while %");
  plan_state *state = plan_state_new_for_plan(plan, 1, &err);
  ck_assert_int_ne(test_run(plan, state, NULL, &err), PLAN_OK);
  ASSERT_CONTAINS(err.message, "slice_at: start 41");
  double values[11];
  ASSERT_OK(plan_state_read(state, "kept", PLAN_F64, plan_value_shape(y), values, &err), err);
  for (int i = 0; i < (row ? 11 : 1); i++) ck_assert_double_eq(values[i], 7);
  plan_state_free(state);
  plan_free(plan);
}

// ---- Large carried values ----

// Each table gets a row, and they change places.
RECORDER(write_and_swap) {
  out[0] = plan_add(in[0], number(1));
  plan_value row = plan_sin(plan_slice_at(in[2], 0, out[0], 1));
  out[2] = plan_update_at(in[1], 0, in[0], row);
  out[1] = in[2];
}

TEST_COMPILED(carried_values_in_memory_can_change_places) {
  plan_value args[] = {whole(0), reals(PLAN_SHAPE(300, 3)), reals(PLAN_SHAPE(300, 3))}, y[3];
  plan_scan(test_graph(), plan_function_of(write_and_swap, NULL, 3, 3), args, 3, 7, NULL, y);
  ASSERT_CONTAINS(COMPILE(y[1], y[2]).description, "scan of 7 turns");
}

// ---- Stretches ----

static plan_value cross(plan_value a, plan_value b) {
  plan_value c[3];
  for (int i = 0; i < 3; i++)
    c[i] = plan_sub(plan_mul(item(a, (i + 1) % 3), item(b, (i + 2) % 3)),
                    plan_mul(item(a, (i + 2) % 3), item(b, (i + 1) % 3)));
  return plan_stack(c, 3, -1);
}

static plan_value links(plan_value x, int count) {
  plan_value turn = reals(PLAN_SHAPE(3, 3)), axis = reals(PLAN_SHAPE(3));
  for (int i = 0; i < count; i++) x = plan_tanh(plan_matmul(plan_add(x, cross(x, axis)), turn));
  return x;
}

TEST_ROWS_COMPILED(tiny_ops_fuse_with_any_batch, 3) {
  const plan_shape shapes[] = {PLAN_SHAPE(3), PLAN_SHAPE(50, 3), PLAN_SHAPE(5, 11, 3)};
  plan_value x = reals(shapes[row]);
  compiled c = COMPILE(gradient(links(x, 5), x));
  ck_assert_msg(c.stats.kernels <= 4, "%s", c.description);
  ASSERT_CONTAINS(c.description, row == 0   ? "small ops:"
                                 : row == 1 ? "a batch of 50"
                                            : "a batch of 55");
}

// Past the budget, the ordinary kernels of each link are the same few.
TEST_COMPILED(the_code_of_stretches_has_a_budget) {
  int shorter = count_arithmetic(kernels_of(links(reals(PLAN_SHAPE(3)), 600)));
  ck_assert_int_lt(count_arithmetic(kernels_of(links(reals(PLAN_SHAPE(3)), 1800))),
                   shorter * 3 / 2);
}

RECORDER(add_column_sums) {
  plan_value table = plan_full(test_graph(), PLAN_F64, PLAN_SHAPE(5, 40), 0.25);
  out[0] = plan_sin(plan_add(in[0], plan_sum_over(table, PLAN_AXES(0), false)));
}

TEST_COMPILED(a_batch_may_run_along_the_sums_of_a_literal) {
  plan_value x = reals(PLAN_SHAPE(40)), y;
  plan_scan(test_graph(), plan_function_of(add_column_sums, NULL, 1, 1), &x, 1, 30, NULL, &y);
  ASSERT_CONTAINS(COMPILE(y).description, "a batch of 40");
}
