// Custom ops, and the two checks that help to write them.
#include "tests/frontend/transforms/shorthand.h"

#include <stdio.h>

typedef struct scalar_function {
  double (*apply)(double x);
  double offset, drift; // the offset grows by `drift` with every call
} scalar_function;

static bool map_elements(void *context, const plan_feed *args, const plan_fetch *results,
                         plan_error *err) {
  scalar_function *f = context;
  const double *x = args[0].data;
  double *y = results[0].data;
  for (int64_t i = 0; i < plan_shape_count(args[0].shape); i++) {
    y[i] = f->apply(x[i]) + f->offset;
    if (!isnan(y[i])) continue;
    snprintf(err->message, sizeof err->message, "element %d is out of the domain", (int)i);
    return false;
  }
  if (f->drift != 0) f->offset += f->drift;
  return true;
}

static plan_value custom(const char *name, scalar_function *f, plan_recorder *backward,
                         plan_value x) {
  plan_tensor_info result = {.dtype = PLAN_F64, .shape = plan_value_shape(x)};
  plan_custom_op op = {name, map_elements, f, 1, 1, &result, function(backward, 3, 1)};
  plan_value y;
  plan_custom(test_graph(), &op, &x, &y);
  return y;
}

static scalar_function cube_root = {cbrt}, logarithm = {log};

// in: x, y, dy.
RECORDER(cube_root_backward) { out[0] = plan_div(in[2], plan_mul(number(3), plan_square(in[1]))); }
RECORDER(wrong_backward) { out[0] = plan_div(in[2], plan_square(in[1])); }
RECORDER(custom_cube_root) { out[0] = custom("cbrt", &cube_root, cube_root_backward, in[0]); }

TEST_BACKENDS(a_custom_op_takes_every_transform) {
  plan_value x = test_random(PLAN_F64, PLAN_SHAPE(3, 2), 1, 2), y, mapped, twice;
  custom_cube_root(NULL, &x, &y);
  plan_vmap(function(custom_cube_root, 1, 1), &x, &mapped);
  plan_scan(test_graph(), function(custom_cube_root, 1, 1), &x, 1, 2, NULL, &twice);
  plan_value third = plan_pow(x, number(1.0 / 3)), ninth = plan_pow(x, number(1.0 / 9));
  ASSERT_PAIRS(y, third, jvp_of(mapped, x, x), jvp_of(third, x, x), plan_hessian(plan_sum(y), x),
               plan_hessian(plan_sum(third), x), grad_of(plan_sum(twice), x),
               grad_of(plan_sum(ninth), x));
}

static bool split_sign(void *context, const plan_feed *args, const plan_fetch *results,
                       plan_error *err) {
  (void)context, (void)err;
  float product = *(const float *)args[0].data * (float)*(const int32_t *)args[1].data;
  *(bool *)results[0].data = product < 0;
  *(float *)results[1].data = fabsf(product);
  return true;
}

TEST_BACKENDS(a_custom_op_has_several_args_and_results) {
  plan_tensor_info types[] = {{.dtype = PLAN_BOOL}, {.dtype = PLAN_F32}};
  plan_value args[] = {INPUT(PLAN_F32, PLAN_SCALAR, 1.5), INPUT(PLAN_I32, PLAN_SCALAR, -2)},
             results[2];
  plan_custom(test_graph(), &(plan_custom_op){"split_sign", split_sign, NULL, 2, 2, types}, args,
              results);
  test_tensor tensors[2];
  test_eval_all(results, 2, tensors);
  ASSERT_VALUES(tensors[0], 1);
  ASSERT_VALUES(tensors[1], 3);
}

TEST_BACKENDS(a_custom_op_can_fail_the_run) {
  ASSERT_FAILS(custom("log", &logarithm, NULL, INPUT(PLAN_F64, PLAN_SHAPE(2), 1, -1)),
               PLAN_CALLBACK_FAILED, "custom op \"log\" failed: element 1 is out of the domain");
}

TEST(a_custom_op_is_checked) {
  plan_value x = random_f64(PLAN_SCALAR);
  ASSERT_FAILS(grad_of(custom("log", &logarithm, NULL, x), x), PLAN_UNSUPPORTED,
               "\"log\" has no `backward`");
  test_reset();
  ASSERT_FAILS(custom("", &logarithm, cube_root_backward, number(1)), PLAN_BAD_NAME, "name");
  test_reset();
  plan_tensor_info negative = {.shape = PLAN_SHAPE(-1)};
  plan_custom(test_graph(), &(plan_custom_op){"odd", split_sign, NULL, 0, 1, &negative}, NULL, &x);
  ASSERT_FAILS(x, PLAN_BAD_SHAPE, "negative size");
}

// ---- plan_check_grad ----

static plan_status check_grad(plan_value y, plan_value x, plan_mismatch *out_mismatch,
                              plan_error *err) {
  size_t count;
  const plan_feed *feeds = test_feeds(&count);
  return plan_check_grad(y, &x, 1, NULL, feeds, count, &(plan_check_options){test_options()},
                         out_mismatch, err);
}

TEST_BACKENDS(the_gradient_checker_finds_a_wrong_derivative) {
  plan_value x = plan_param(test_graph(), "x", PLAN_F64, PLAN_SHAPE(1, 2),
                            plan_init_of(PLAN_INIT_CONSTANT, 8, 0));
  ASSERT_GRADIENTS(custom("cbrt", &cube_root, cube_root_backward, x), x);
  plan_mismatch mismatch;
  plan_error err;
  ASSERT_OK(check_grad(custom("cbrt", &cube_root, wrong_backward, x), x, &mismatch, &err), err);
  ck_assert(mismatch.found);
  ck_assert_double_eq_tol(mismatch.actual, 0.25, 1e-12);
  ck_assert_double_eq_tol(mismatch.expected, 0.25 / 3, 1e-8);
  ASSERT_CONTAINS(mismatch.message,
                  "the gradient of \"x\", at [0,0]: 0.25 as recorded, but 0.08333");
}

TEST_BACKENDS(the_gradient_checker_takes_f32_and_dropout) {
  plan_value x = test_random(PLAN_F32, PLAN_SHAPE(10, 7), -1, 1);
  plan_value y = plan_softmax(plan_linear(plan_dropout(x, "drop", 0.5), "head", 3, NULL), 1);
  ASSERT_GRADIENTS(y, x, plan_find_variable(test_graph(), "head.weight"));
}

TEST(the_gradient_checker_says_what_it_cannot_check) {
  plan_value x = random_f64(PLAN_SHAPE(2)), y = plan_sin(x), half = INPUT(PLAN_F16, PLAN_SCALAR, 1);
  plan_mismatch mismatch;
  plan_error err;
  check_grad(y, y, &mismatch, &err);
  ASSERT_ERROR(err, PLAN_INVALID_ARGUMENT, "check_grad: wrt[0] is not an input or a variable");
  check_grad(half, half, &mismatch, &err);
  ASSERT_ERROR(err, PLAN_BAD_DTYPE, "expected f64 or f32");
  ck_assert_int_eq(plan_check_grad(y, &x, 1, NULL, NULL, 0, &(plan_check_options){test_options()},
                                   &mismatch, &err),
                   PLAN_BAD_NAME);
  ck_assert_int_eq(check_grad(y, x, NULL, &err), PLAN_INVALID_ARGUMENT);
  ck_assert_int_eq(check_grad(PLAN_NONE, x, &mismatch, &err), PLAN_INVALID_ARGUMENT);
}

// ---- plan_compare ----

static plan_mismatch compare(const plan_entry *entry, const plan_state *state) {
  size_t count;
  const plan_feed *feeds = test_feeds(&count);
  plan_mismatch mismatch;
  plan_error err;
  ASSERT_OK(plan_compare(entry, state, feeds, count, &(plan_check_options){test_options()},
                         &mismatch, &err),
            err);
  return mismatch;
}

TEST_BACKENDS(compare_passes_a_training_step_and_leaves_its_state) {
  plan_value x = test_random(PLAN_F32, PLAN_SHAPE(8, 5), -1, 1);
  plan_value loss =
      plan_mean(plan_gelu(plan_batch_norm(plan_linear(x, "fc", 4, NULL), "bn", true, NULL)));
  plan_entry *step = plan_entry_new(test_graph());
  plan_output(step, "loss", loss);
  plan_sgd(step, loss, number(0.1), NULL);
  plan_error err;
  plan_state *state = plan_state_new(test_graph(), 1, &err);
  plan_mismatch mismatch = compare(step, state);
  ck_assert_msg(!mismatch.found, "%s", mismatch.message);
  int64_t steps;
  ASSERT_OK(plan_state_read(state, "optimizer.step", PLAN_I64, PLAN_SCALAR, &steps, &err), err);
  ck_assert_int_eq(steps, 0);
  plan_state_free(state);
}

// An op that gives another result on each call stands in for a miscompiled kernel.
TEST_BACKENDS(compare_names_the_first_value_that_differs) {
  scalar_function unsteady = {fabs, 0, 1};
  plan_value x = plan_sin(random_f64(PLAN_SHAPE(2)));
  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(entry, "fine", x);
  plan_assign(entry, plan_buffer(test_graph(), "kept", PLAN_F64, PLAN_SHAPE(2), (plan_init){0}),
              plan_exp(custom("unsteady", &unsteady, NULL, x)));
  plan_mismatch mismatch = compare(entry, NULL);
  ck_assert(mismatch.found);
  ck_assert_double_eq_tol(mismatch.actual - mismatch.expected, 1, 1e-9);
  ASSERT_CONTAINS(mismatch.message, "%3 (host \"unsteady\", f64[2]), at [0]");
  char *graph = plan_stage_text(entry, PLAN_STAGE_GRAPH, &(plan_options){PLAN_INTERP}, NULL);
  ASSERT_CONTAINS(graph, "%3 = result");
  plan_text_free(graph);
}
