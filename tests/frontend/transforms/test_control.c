// Scan, cond and while: their values, derivatives, effects and errors.
#include "tests/frontend/transforms/shorthand.h"

static plan_value zeros(plan_shape shape) { return plan_full(test_graph(), PLAN_F64, shape, 0); }

static plan_value repeat(plan_recorder *step, void *context, plan_value start, int64_t turns) {
  plan_value last;
  plan_scan(test_graph(), plan_function_of(step, context, 1, 1), &start, 1, turns, NULL, &last);
  return last;
}

// ---- Scan ----

RECORDER(running_sum) { out[0] = out[1] = plan_add(in[0], in[1]); }

TEST_BACKENDS(scan_runs_either_way) {
  plan_value args[] = {INPUT(PLAN_I32, PLAN_SCALAR, 10), INPUT(PLAN_I32, PLAN_SHAPE(3), 1, 2, 4)},
             results[4];
  plan_scan(test_graph(), function(running_sum, 2, 2), args, 1, 3, NULL, results);
  plan_scan(test_graph(), function(running_sum, 2, 2), args, 1, 3,
            &(plan_scan_options){.reverse = true}, results + 2);
  test_tensor tensors[4];
  test_eval_all(results, 4, tensors);
  ASSERT_VALUES(tensors[0], 17);
  ASSERT_VALUES(tensors[1], 11, 13, 17);
  ASSERT_VALUES(tensors[3], 17, 16, 14);
}

RECORDER(bad_lookup) {
  out[0] =
      plan_add(in[0], plan_gather(random_f64(PLAN_SHAPE(2)), 0, INPUT(PLAN_I64, PLAN_SHAPE(1), 5)));
}

TEST_BACKENDS(a_scan_of_no_turns_runs_nothing) {
  plan_value x = random_f64(PLAN_SHAPE(1)), y = repeat(bad_lookup, NULL, x, 0);
  ASSERT_PAIRS(y, x, grad_of(plan_sum(plan_square(y)), x), plan_add(x, x));
  ASSERT_FAILS(repeat(bad_lookup, NULL, x, 1), PLAN_OUT_OF_RANGE, "5");
}

RECORDER(cell) {
  out[0] = out[1] = plan_tanh(plan_add(plan_linear(in[0], "cell", 3, NULL), in[1]));
}

TEST_ROWS_BACKENDS(a_scan_and_its_gradient_match_the_unrolled_loop, 2) {
  plan_value start = random_f64(PLAN_SHAPE(2, 3)), xs = random_f64(PLAN_SHAPE(5, 2, 3));
  plan_value scanned[2], step[2] = {start}, states[5], grads[2][3];
  plan_scan(test_graph(), function(cell, 2, 2), VALUES(start, xs), 1, 5,
            &(plan_scan_options){.remat = row}, scanned);
  for (int i = 0; i < 5; i++) {
    cell(NULL, VALUES(step[0], plan_select(xs, 0, i)), step);
    states[i] = step[1];
  }
  plan_value unrolled = plan_stack(states, 5, 0);
  plan_value wrt[] = {start, xs, plan_find_variable(test_graph(), "cell.weight")};
  plan_grad(plan_add(plan_sum(scanned[1]), dot(scanned[0], start)), wrt, 3, grads[0]);
  plan_grad(plan_add(plan_sum(unrolled), dot(step[0], start)), wrt, 3, grads[1]);
  ASSERT_PAIRS(scanned[1], unrolled, grads[0][0], grads[1][0], grads[0][1], grads[1][1],
               grads[0][2], grads[1][2]);
}

// Only the last of three carried values is used, and it takes two turns to hear from the first.
RECORDER(shift) {
  out[0] = in[0];
  out[1] = plan_square(in[0]);
  out[2] = plan_add(in[2], in[1]);
  out[3] = plan_sqrt(plan_sub(in[0], in[0])); // has an infinite slope, and no use
}

TEST_BACKENDS(a_gradient_follows_what_later_turns_need_and_no_more) {
  plan_value x = INPUT(PLAN_F64, PLAN_SCALAR, 3), zero = zeros(PLAN_SCALAR), results[4];
  plan_scan(test_graph(), function(shift, 4, 4), VALUES(x, zero, zero, zero), 4, 4, NULL, results);
  test_tensor tensors[3];
  test_eval_all(VALUES(results[2], grad_of(results[2], x), jvp_of(results[2], x, number(1))), 3,
                tensors);
  ASSERT_VALUES(tensors[0], 27);
  ASSERT_VALUES(tensors[1], 18);
  ASSERT_VALUES(tensors[2], 18);
}

RECORDER(compound) { out[0] = plan_mul(in[0], *(const plan_value *)context); }

TEST_BACKENDS(a_long_scan_compiles_to_the_kernels_of_a_short_one) {
  plan_value rate = INPUT(PLAN_F64, PLAN_SCALAR, 1.0001), one = INPUT(PLAN_F64, PLAN_SCALAR, 1);
  plan_value slope = grad_of(repeat(compound, &rate, one, 10000), rate);
  plan_t *longer = lower_value(slope),
         *shorter = lower_value(grad_of(repeat(compound, &rate, one, 10), rate));
  ck_assert_int_eq(plan_get_stats(longer).kernels, plan_get_stats(shorter).kernels);
  ck_assert_int_eq(plan_get_stats(longer).nodes, plan_get_stats(shorter).nodes);
  plan_free(longer);
  plan_free(shorter);
  ASSERT_NEAR(test_eval(slope), 1e-10, 10000 * pow(1.0001, 9999));
}

RECORDER(add_context) { out[0] = plan_add(in[0], *(const plan_value *)context); }

// In bf16, 256 + 1 is 256.
TEST_BACKENDS(a_narrow_gradient_is_summed_over_the_turns_in_f32) {
  plan_value x = INPUT(PLAN_BF16, PLAN_SCALAR, 0), bias = INPUT(PLAN_BF16, PLAN_SCALAR, 1);
  ASSERT_VALUES(test_eval(grad_of(repeat(add_context, &bias, x, 1024), bias)), 1024);
}

RECORDER(descend) {
  plan_value loss = plan_square(plan_sub(in[0], *(const plan_value *)context));
  out[0] = plan_sub(in[0], plan_mul(number(0.25), grad_of(loss, in[0])));
}

// Each turn halves the distance to the target.
TEST_BACKENDS(a_gradient_passes_through_a_loop_of_gradient_steps) {
  plan_value target = INPUT(PLAN_F64, PLAN_SCALAR, 8);
  ASSERT_VALUES(test_eval(grad_of(repeat(descend, &target, zeros(PLAN_SCALAR), 3), target)), 0.875);
}

// ---- Cond ----

RECORDER(same) { out[0] = in[0]; }
RECORDER(root) { out[0] = plan_sqrt(*(const plan_value *)context); }
RECORDER(minus_one) { out[0] = number(-1); }

RECORDER(safe_root) {
  plan_value x = in[0];
  plan_cond(plan_gt(x, number(0)), plan_function_of(root, &x, 0, 1), function(minus_one, 0, 1),
            NULL, out);
}

TEST_BACKENDS(the_branch_not_taken_gives_no_nan) {
  plan_value xs = INPUT(PLAN_F32, PLAN_SHAPE(3), 4, 0, -1), mapped, scanned;
  plan_vmap(function(safe_root, 1, 1), &xs, &mapped);
  plan_scan(test_graph(), function(safe_root, 1, 1), &xs, 0, 3, NULL, &scanned);
  test_tensor results[4];
  test_eval_all(
      VALUES(mapped, scanned, grad_of(plan_sum(mapped), xs), grad_of(plan_sum(scanned), xs)), 4,
      results);
  for (int i = 0; i < 2; i++) {
    ASSERT_VALUES(results[i], 2, -1, -1);
    ASSERT_VALUES(results[2 + i], 0.25, 0, 0);
  }
}

RECORDER(lookup_if) {
  plan_cond(in[0], function(bad_lookup, 1, 1), function(same, 1, 1), in + 1, out);
}

TEST_BACKENDS(the_branch_not_taken_cannot_fail) {
  plan_value x = random_f64(PLAN_SHAPE(2, 1)), mapped;
  plan_vmap(function(lookup_if, 2, 1), VALUES(INPUT(PLAN_BOOL, PLAN_SHAPE(2), 0, 0), x), &mapped);
  ASSERT_PAIRS(mapped, x);
  plan_vmap(function(lookup_if, 2, 1), VALUES(INPUT(PLAN_BOOL, PLAN_SHAPE(2), 0, 1), x), &mapped);
  ASSERT_FAILS(mapped, PLAN_OUT_OF_RANGE, "5");
}

// ---- While ----

// Heron's method, with a count of its turns. The square is the context.
RECORDER(is_rough) {
  out[0] =
      plan_gt(plan_abs(plan_sub(plan_square(in[0]), *(const plan_value *)context)), number(1e-12));
}

RECORDER(refine) {
  out[0] = plan_mul(plan_add(in[0], plan_div(*(const plan_value *)context, in[0])), number(0.5));
  out[1] = plan_add(in[1], number(1));
}

RECORDER(heron) {
  plan_value square = in[0];
  plan_while(plan_function_of(is_rough, &square, 2, 1), plan_function_of(refine, &square, 2, 2),
             VALUES(number(1), zeros(PLAN_SCALAR)), out);
}

TEST_BACKENDS(while_has_forward_derivatives_and_maps) {
  plan_value squares = INPUT(PLAN_F64, PLAN_SHAPE(3), 1, 4, 100), results[2];
  plan_vmap(function(heron, 1, 2), &squares, results);
  plan_value slope = jvp_of(results[0], squares, number(1));
  test_tensor tensors[4];
  test_eval_all(VALUES(results[0], results[1], slope, jvp_of(slope, squares, number(1))), 4,
                tensors);
  ASSERT_NEAR(tensors[0], 1e-9, 1, 2, 10);
  ASSERT_VALUES(tensors[1], 0, 5, 8);
  ASSERT_NEAR(tensors[2], 1e-9, 0, 0.25, 0.05); // the first took no turn
  ASSERT_NEAR(tensors[3], 1e-9, 0, -0.03125, -0.00025);
}

RECORDER(below_three) { out[0] = plan_lt(in[1], number(3)); }
RECORDER(square_and_count) {
  out[0] = plan_square(in[0]);
  out[1] = plan_add(in[1], number(1));
}
RECORDER(eighth_power) {
  plan_while(function(below_three, 2, 1), function(square_and_count, 2, 2),
             VALUES(in[0], zeros(PLAN_SCALAR)), out);
}

TEST_BACKENDS(vmap_of_a_while_with_one_count_of_turns) {
  plan_value results[2];
  plan_vmap(function(eighth_power, 1, 2), VALUES(INPUT(PLAN_F64, PLAN_SHAPE(2), 2, -1)), results);
  ASSERT_VALUES(test_eval(plan_add(results[0], results[1])), 259, 4);
}

TEST(while_has_no_reverse_derivative_where_one_is_needed) {
  plan_value x = INPUT(PLAN_F64, PLAN_SCALAR, 4), results[2];
  heron(NULL, &x, results);
  ASSERT_VALUES(test_eval(grad_of(plan_mul(x, results[1]), x)), 5); // the count is a constant
  ASSERT_FAILS(grad_of(results[0], x), PLAN_UNSUPPORTED, "a while loop has no reverse derivative");
}

// ---- Effects ----

// Adds how often it has run before to x.
RECORDER(counting_layer) {
  plan_value count =
      plan_latest(plan_buffer(test_graph(), "count", PLAN_F64, PLAN_SCALAR, (plan_init){0}));
  out[0] = plan_effect(plan_add(in[0], count), count, plan_add(count, number(1)));
}

// Runs y twice on one state. Checks both values, and the count that is left.
static void check_counting(plan_value y, double first, double second, double count) {
  plan_error err;
  plan_t *plan = lower_value(y);
  plan_state *state = plan_state_new(test_graph(), 1, &err);
  test_tensor result;
  for (int run = 0; run < 2; run++) {
    ASSERT_OK(test_run(plan, state, &result, &err), err);
    ASSERT_VALUES(result, run ? second : first);
  }
  double left;
  ASSERT_OK(plan_state_read(state, "count", PLAN_F64, PLAN_SCALAR, &left, &err), err);
  ck_assert_double_eq(left, count);
  plan_state_free(state);
  plan_free(plan);
}

RECORDER(count_twice) { out[0] = repeat(counting_layer, NULL, in[0], 2); }

TEST_BACKENDS(effects_chain_before_inside_and_after_nested_loops) {
  plan_value y = zeros(PLAN_SCALAR);
  counting_layer(NULL, VALUES(y), &y);
  counting_layer(NULL, VALUES(repeat(count_twice, NULL, y, 3)), &y);
  check_counting(y, 28, 92, 16); // 0 + ... + 7, then 8 + ... + 15
}

RECORDER(count_if) {
  plan_cond(in[1], function(counting_layer, 1, 1), function(same, 1, 1), in, out);
}

TEST_BACKENDS(effects_happen_only_in_the_branch_taken) {
  plan_value y, taken = INPUT(PLAN_BOOL, PLAN_SHAPE(4), 1, 0, 0, 1);
  plan_scan(test_graph(), function(count_if, 2, 1), VALUES(zeros(PLAN_SCALAR), taken), 1, 4, NULL,
            &y);
  check_counting(y, 1, 5, 4);
}

RECORDER(below_five) { out[0] = plan_lt(in[0], number(5)); }

TEST_BACKENDS(effects_chain_through_while_and_vmap) {
  plan_value y;
  plan_while(function(below_five, 1, 1), function(counting_layer, 1, 1), VALUES(zeros(PLAN_SCALAR)),
             &y);
  check_counting(y, 6, 9, 6);
  plan_vmap(function(counting_layer, 1, 1), VALUES(zeros(PLAN_SHAPE(3))), &y);
  check_counting(plan_sum(y), 3, 12, 6);
}

RECORDER(pass_back) { out[0] = in[2]; }

// None of these gradients reads the layer's value, and none may count twice.
TEST_BACKENDS(an_entry_of_gradients_alone_has_each_effect_once) {
  plan_value x = INPUT(PLAN_F64, PLAN_SCALAR, 1), y;
  counting_layer(NULL, &x, &y);
  check_counting(grad_of(y, x), 1, 1, 2);
  check_counting(jvp_of(y, x, number(1)), 1, 1, 2);
  check_counting(grad_of(repeat(counting_layer, NULL, x, 3), x), 1, 1, 6);
  plan_remat(function(counting_layer, 1, 1), &x, &y);
  check_counting(grad_of(plan_square(y), x), 2, 4, 2);
  plan_custom_vjp(function(counting_layer, 1, 1), function(pass_back, 3, 1), &x, &y);
  check_counting(grad_of(plan_square(y), x), 2, 4, 2);
}

RECORDER(count_aside) {
  plan_value unused;
  counting_layer(NULL, in, &unused);
  out[0] = in[0];
}

TEST_BACKENDS(a_layer_whose_value_is_unused_has_no_effect) {
  check_counting(repeat(count_aside, NULL, zeros(PLAN_SCALAR), 3), 0, 0, 0);
}

RECORDER(drop) { out[0] = plan_dropout(in[0], "drop", 0.5); }

TEST_BACKENDS(dropout_draws_a_mask_each_turn_which_its_gradient_sees) {
  plan_value x = test_random(PLAN_F64, PLAN_SHAPE(3, 64), 1, 2), y;
  plan_scan(test_graph(), function(drop, 1, 1), &x, 0, 3, NULL, &y);
  plan_value gradient = grad_of(plan_sum(y), x);
  ASSERT_PAIRS(plan_mul(gradient, x), y);
  plan_value changes = plan_ne(gradient, plan_roll(gradient, 0, 1));
  ASSERT_VALUES(test_eval(plan_max_over(changes, PLAN_AXES(1), false)), 1, 1, 1);
}

// ---- Errors ----

RECORDER(lengthen) { out[0] = plan_pad(in[0], 0, 0, 1, 0); }
RECORDER(forget) {}
RECORDER(leak) { out[0] = *(plan_value *)context = plan_neg(in[0]); }

TEST(scan_checks_its_step) {
  ASSERT_FAILS(repeat(lengthen, NULL, zeros(PLAN_SHAPE(2)), 3), PLAN_BAD_SHAPE,
               "scan: step's results[0] is f64[3], expected f64[2]");
  test_reset();
  ASSERT_FAILS(repeat(forget, NULL, number(1), 3), PLAN_INVALID_ARGUMENT,
               "`step` did not set result 0");
  test_reset();
  ASSERT_FAILS(repeat(NULL, NULL, number(1), 3), PLAN_INVALID_ARGUMENT, "no function");
  test_reset();
  ASSERT_FAILS(repeat(same, NULL, number(1), -1), PLAN_BAD_SHAPE, "-1 turns");
}

TEST(stacks_must_have_one_length) {
  plan_value results[2];
  plan_vmap(function(running_sum, 2, 2), VALUES(zeros(PLAN_SHAPE(2)), zeros(PLAN_SHAPE(3))),
            results);
  ASSERT_FAILS(results[1], PLAN_BAD_SHAPE,
               "vmap: args[1] is f64[3], expected a first axis of size 2");
}

TEST(a_value_cannot_leave_its_function_by_the_side) {
  plan_value inner = PLAN_NONE;
  repeat(leak, &inner, zeros(PLAN_SCALAR), 2);
  ASSERT_FAILS(inner, PLAN_INVALID_ARGUMENT, "recorded inside a body");
}

TEST(an_error_inside_a_function_is_kept) {
  ASSERT_FAILS(repeat(cell, NULL, PLAN_NONE, 2), PLAN_INVALID_ARGUMENT, "args[0] is absent");
  test_reset();
  ASSERT_FAILS(repeat(lengthen, NULL, zeros(PLAN_SCALAR), 2), PLAN_BAD_SHAPE, "pad");
}

TEST(cond_checks_its_condition_and_branches) {
  plan_value y;
  plan_cond(number(1), function(same, 1, 1), function(same, 1, 1), VALUES(number(1)), &y);
  ASSERT_FAILS(y, PLAN_BAD_DTYPE, "cond: the condition is f64[], expected a bool");
  test_reset();
  plan_cond(INPUT(PLAN_BOOL, PLAN_SCALAR, 1), function(same, 1, 1), function(lengthen, 1, 1),
            VALUES(zeros(PLAN_SHAPE(1))), &y);
  ASSERT_FAILS(y, PLAN_BAD_SHAPE, "if_false's results[0] is f64[2], expected f64[1]");
}

RECORDER(counting_test) {
  counting_layer(NULL, in, out);
  out[0] = plan_lt(out[0], number(0));
}

TEST(the_test_of_a_while_is_a_bool_without_effects) {
  plan_value y;
  plan_while(function(same, 1, 1), function(same, 1, 1), VALUES(number(1)), &y);
  ASSERT_FAILS(y, PLAN_BAD_DTYPE, "the result of `test` is f64[]");
  test_reset();
  plan_while(function(counting_test, 1, 1), function(same, 1, 1), VALUES(number(1)), &y);
  ASSERT_FAILS(y, PLAN_UNSUPPORTED, "`test` may have no effects, but sets \"count\"");
}

TEST(nothing_is_recorded_on_no_graph) {
  plan_value y;
  plan_function f = function(leak, 1, 1); // would write through NULL
  ck_assert_int_eq(plan_scan(NULL, f, NULL, 1, 1, NULL, &y), PLAN_INVALID_ARGUMENT);
  ck_assert_int_eq(plan_cond(PLAN_NONE, f, f, NULL, &y), PLAN_INVALID_ARGUMENT);
  ck_assert_int_eq(plan_while(f, f, NULL, &y), PLAN_INVALID_ARGUMENT);
  ck_assert_int_eq(plan_vmap(f, NULL, &y), PLAN_INVALID_ARGUMENT);
  ck_assert_int_eq(plan_remat(f, NULL, NULL), PLAN_INVALID_ARGUMENT);
  ck_assert_int_eq(plan_custom_vjp(f, f, NULL, &y), PLAN_INVALID_ARGUMENT);
  ck_assert_int_eq(plan_custom(NULL, NULL, NULL, &y), PLAN_INVALID_ARGUMENT);
}
