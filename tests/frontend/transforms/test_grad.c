// The public derivatives against closed forms, and their errors.
#include "tests/frontend/transforms/shorthand.h"

TEST_BACKENDS(derivatives_of_a_power_to_every_order) {
  plan_value x = INPUT(PLAN_F64, PLAN_SHAPE(3), -2, 0, 3), orders[5];
  orders[0] = plan_pow(x, number(3));
  for (int i = 1; i < 5; i++) orders[i] = grad_of(plan_sum(orders[i - 1]), x);
  test_tensor results[5];
  test_eval_all(orders, 5, results);
  ASSERT_VALUES(results[1], 12, 0, 27);
  ASSERT_VALUES(results[2], -12, 0, 18);
  ASSERT_VALUES(results[3], 6, 6, 6);
  ASSERT_VALUES(results[4], 0, 0, 0);
}

TEST_BACKENDS(the_hessian_of_a_product_is_right_at_zeros) {
  plan_value x = INPUT(PLAN_F64, PLAN_SHAPE(3), 0, 0, 5);
  ASSERT_VALUES(test_eval(plan_hessian(plan_product_over(x, PLAN_ALL_AXES, false), x)), 0, 5, 0, 5,
                0, 0, 0, 0, 0);
}

TEST_BACKENDS(wrt_may_be_any_float_value) {
  plan_value x = INPUT(PLAN_F32, PLAN_SHAPE(2), 1, 2), unused = INPUT(PLAN_F64, PLAN_SHAPE(1), 7);
  plan_value scale = number(3), inner = plan_mul(x, scale), grads[5];
  plan_grad(plan_sum(plan_square(inner)), VALUES(x, inner, scale, unused, x), 5, grads);
  test_tensor results[5];
  test_eval_all(grads, 5, results);
  ASSERT_VALUES(results[0], 18, 36);
  ASSERT_VALUES(results[1], 6, 12);
  ASSERT_VALUES(results[2], 30);
  ASSERT_VALUES(results[3], 0);
  ASSERT_VALUES(results[4], 18, 36);
}

TEST_BACKENDS(stop_gradient_holds_in_both_modes) {
  plan_value x = INPUT(PLAN_F32, PLAN_SHAPE(2), 2, 3), y = plan_mul(x, plan_stop_gradient(x));
  plan_value gradient = grad_of(plan_sum(y), x);
  ASSERT_PAIRS(gradient, x, jvp_of(y, x, number(1)), x, grad_of(plan_sum(gradient), x),
               plan_full(test_graph(), PLAN_F32, PLAN_SHAPE(2), 0));
}

TEST_BACKENDS(jacobians_of_a_linear_map_in_both_modes) {
  plan_value tall = random_f64(PLAN_SHAPE(5, 2)), x = random_f64(PLAN_SHAPE(2));
  plan_value wide = random_f64(PLAN_SHAPE(2, 6)), z = random_f64(PLAN_SHAPE(2, 3));
  ASSERT_PAIRS(plan_jacobian(plan_matmul(tall, x), x), tall,
               plan_jacobian(plan_matmul(wide, plan_flatten(z, 0, 1)), z),
               plan_reshape(wide, PLAN_SHAPE(2, 2, 3)));
}

TEST_BACKENDS(the_hessian_of_rosenbrocks_function) {
  plan_value point = INPUT(PLAN_F64, PLAN_SHAPE(2), -1.2, 1);
  plan_value x = plan_select(point, 0, 0), y = plan_select(point, 0, 1);
  plan_value valley = plan_mul(number(100), plan_square(plan_sub(y, plan_square(x))));
  plan_value height = plan_add(plan_square(plan_sub(number(1), x)), valley);
  ASSERT_VALUES(test_eval(plan_hessian(height, point)), 1330, 480, 480, 200);
}

TEST_BACKENDS(derivatives_cross_dtypes_and_empty_shapes) {
  plan_value x = INPUT(PLAN_F16, PLAN_SHAPE(2), 1, 2), empty = random_f64(PLAN_SHAPE(0));
  plan_value y = plan_square(plan_cast(x, PLAN_F64));
  plan_value values[] = {plan_jacobian(y, x), jvp_of(y, x, number(1)), plan_jacobian(y, empty)};
  test_tensor results[3];
  test_eval_all(values, 3, results);
  ck_assert(results[0].dtype == PLAN_F16 && results[1].dtype == PLAN_F64);
  ASSERT_VALUES(results[0], 2, 0, 0, 4);
  ASSERT_VALUES(results[1], 2, 4);
  ASSERT_SHAPE(results[2].shape, PLAN_SHAPE(2, 0));
}

RECORDER(example_gradient) {
  plan_value y =
      plan_max_pool(plan_conv(plan_unsqueeze(in[0], 0), "conv", 2, PLAN_SHAPE(2, 2), NULL),
                    PLAN_SHAPE(2, 2), NULL);
  out[0] = plan_sum(plan_square(y));
  out[1] = grad_of(out[0], plan_find_variable(test_graph(), "conv.weight"));
}

TEST_BACKENDS(per_example_gradients_of_a_layer_sum_to_the_batchs) {
  plan_value images = random_f64(PLAN_SHAPE(4, 3, 5, 5)), results[2];
  plan_vmap(function(example_gradient, 1, 2), &images, results);
  ASSERT_SHAPE(plan_value_shape(results[1]), PLAN_SHAPE(4, 2, 3, 2, 2));
  ASSERT_PAIRS(plan_sum_over(results[1], PLAN_AXES(0), false),
               grad_of(plan_sum(results[0]), plan_find_variable(test_graph(), "conv.weight")));
}

// ---- Custom derivatives and remat ----

RECORDER(scaled_round) { out[0] = plan_mul(plan_round(in[0]), *(const plan_value *)context); }
// in: x, other, y, dy. The other arg's cotangent is left as PLAN_NONE.
RECORDER(straight_through) { out[0] = in[3]; }

TEST_BACKENDS(a_custom_derivative_replaces_that_of_its_args_alone) {
  plan_value x = INPUT(PLAN_F64, PLAN_SHAPE(2), 0.8, 2.1), other = random_f64(PLAN_SHAPE(1));
  plan_value scale = INPUT(PLAN_F64, PLAN_SCALAR, 10), y, grads[3];
  plan_custom_vjp(plan_function_of(scaled_round, &scale, 2, 1), function(straight_through, 4, 2),
                  VALUES(x, other), &y);
  plan_grad(plan_sum(y), VALUES(x, other, scale), 3, grads);
  test_tensor results[5];
  test_eval_all(VALUES(y, grads[0], grads[1], grads[2], jvp_of(y, x, number(5))), 5, results);
  ASSERT_VALUES(results[0], 10, 20);
  ASSERT_VALUES(results[1], 1, 1);
  ASSERT_VALUES(results[2], 0);
  ASSERT_VALUES(results[3], 3);
  ASSERT_VALUES(results[4], 5, 5);
}

RECORDER(block) {
  out[0] = in[0];
  for (int i = 0; i < 6; i++)
    out[0] = plan_tanh(plan_linear(out[0], test_printf("%s.%d", (char *)context, i), 16, NULL));
}

static plan_value deep_gradient(plan_value x, bool remat) {
  plan_value y = x;
  for (int i = 0; i < 6; i++) {
    plan_function f = plan_function_of(block, test_printf("block%d", i), 1, 1);
    if (remat)
      plan_remat(f, VALUES(y), &y);
    else
      f.record(f.context, VALUES(y), &y);
  }
  return grad_of(plan_sum(plan_square(y)), x);
}

// 36 activations stay alive without it; with it, 6 between the blocks and the 6 of one block.
TEST_BACKENDS(remat_lowers_peak_memory) {
  plan_value x = random_f64(PLAN_SHAPE(512, 16));
  plan_value grads[] = {deep_gradient(x, false), deep_gradient(x, true)};
  plan_t *plain = lower_value(grads[0]), *lean = lower_value(grads[1]);
  ck_assert_int_lt(plan_get_stats(lean).arena_bytes, plan_get_stats(plain).arena_bytes / 2);
  plan_free(plain);
  plan_free(lean);
  ASSERT_PAIRS(grads[1], grads[0]);
}

// ---- Errors ----

TEST(grad_needs_one_float) {
  plan_value x = random_f64(PLAN_SHAPE(2));
  ASSERT_FAILS(grad_of(x, x), PLAN_BAD_SHAPE,
               "grad: y is f64[2], expected a float with one element");
  test_reset();
  x = INPUT(PLAN_I32, PLAN_SCALAR, 1);
  ASSERT_FAILS(grad_of(plan_cast(x, PLAN_F32), x), PLAN_BAD_DTYPE, "wrt[0] is i32[]");
}

TEST(seeds_must_have_the_type_of_their_values) {
  plan_value x = random_f64(PLAN_SHAPE(2)), dx;
  ASSERT_FAILS(jvp_of(x, x, random_f64(PLAN_SHAPE(3))), PLAN_BAD_SHAPE,
               "jvp: tangents[0] is f64[3], expected f64[2]");
  test_reset();
  x = random_f64(PLAN_SHAPE(2));
  ck_assert_int_eq(plan_vjp(&x, VALUES(INPUT(PLAN_F32, PLAN_SHAPE(2), 1, 2)), 1, &x, 1, &dx),
                   PLAN_BAD_DTYPE);
  ASSERT_FAILS(dx, PLAN_BAD_DTYPE, "vjp: cotangents[0] is f32[2], expected f64[2]");
}

TEST(values_must_be_present_and_of_one_graph) {
  plan_graph *other = plan_graph_new();
  plan_value stranger = plan_input(other, "x", PLAN_F64, PLAN_SCALAR), dx;
  ASSERT_FAILS(grad_of(number(1), stranger), PLAN_INVALID_ARGUMENT,
               "wrt[0] is a value from another graph");
  ck_assert_int_eq(plan_graph_status(other, NULL), PLAN_OK);
  ck_assert_int_eq(plan_grad(stranger, NULL, 1, &dx), PLAN_INVALID_ARGUMENT);
  plan_graph_free(other);
  test_reset();
  ASSERT_FAILS(grad_of(PLAN_NONE, number(1)), PLAN_INVALID_ARGUMENT, "y[0] is absent");
  ck_assert_int_eq(plan_grad(PLAN_NONE, NULL, 0, NULL), PLAN_INVALID_ARGUMENT);
  ck_assert_ptr_null(plan_value_graph(plan_hessian(PLAN_NONE, PLAN_NONE)));
}

TEST(a_jacobian_must_fit_a_shape) {
  plan_value x = random_f64(PLAN_SHAPE(1, 1, 1, 1, 2));
  ASSERT_FAILS(plan_jacobian(x, x), PLAN_BAD_SHAPE, "too many axes");
}

TEST(a_variable_read_with_latest_has_no_derivative) {
  plan_value w = plan_param(test_graph(), "w", PLAN_F32, PLAN_SCALAR, (plan_init){0});
  ASSERT_FAILS(grad_of(plan_latest(w), w), PLAN_UNSUPPORTED, "\"w\" is read with plan_latest");
}
