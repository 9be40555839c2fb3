// Reverse mode raises patterns before differentiating them, unless that would skip a wanted value.
#include "frontend/record.h"
#include "tests/support/support.h"

static bool was_recorded(ir_op op) {
  VEC_EACH (node, test_graph()->ir.nodes)
    if ((*node)->op == op) return true;
  return false;
}

typedef struct written_out {
  plan_value x, w, columns, loss;
} written_out;

static written_out convolution(void) {
  written_out c = {test_random(PLAN_F64, PLAN_SHAPE(2, 3, 5, 5), -1, 1),
                   test_random(PLAN_F64, PLAN_SHAPE(4, 3, 2, 2), -1, 1)};
  c.columns = plan_unfold(c.x, PLAN_SHAPE(2, 2), NULL);
  plan_value y = plan_matmul(plan_reshape(c.w, PLAN_SHAPE(4, 12)), c.columns);
  c.loss = plan_sum(plan_sin(plan_reshape(y, PLAN_SHAPE(2, 4, 4, 4))));
  return c;
}

TEST_BACKENDS(a_convolution_in_primitives_gets_a_convolutions_gradients) {
  written_out c = convolution();
  plan_value wrt[] = {c.x, c.w}, grads[4];
  plan_grad(c.loss, wrt, 2, grads);
  ck_assert(was_recorded(OP_CONV_INPUT) && was_recorded(OP_CONV_WEIGHT) && !was_recorded(OP_FOLD));
  plan_grad(plan_sum(plan_sin(plan_conv_with(c.x, c.w, PLAN_NONE, NULL))), wrt, 2, grads + 2);
  test_tensor results[4];
  test_eval_all(grads, 4, results);
  ASSERT_CLOSE(results[0], results[2], 1e-12);
  ASSERT_CLOSE(results[1], results[3], 1e-12);
}

TEST_BACKENDS(a_value_inside_a_pattern_still_gets_its_gradient) {
  written_out c = convolution();
  plan_value grads[2];
  plan_grad(c.loss, (plan_value[]){c.x, c.columns}, 2, grads);
  ck_assert(!was_recorded(OP_CONV_INPUT));
  ASSERT_CLOSE(test_eval(plan_fold(grads[1], PLAN_SHAPE(5, 5), PLAN_SHAPE(2, 2), NULL)),
               test_eval(grads[0]), 1e-12);
}

TEST(a_second_derivative_by_a_value_inside_a_pattern_is_never_silently_short) {
  plan_error err;
  for (int listed = 0; listed < 2; listed++) {
    written_out c = convolution();
    plan_value first[2], again;
    plan_grad(c.loss, (plan_value[]){c.w, c.columns}, 1 + (size_t)listed, first);
    ck_assert_int_eq(plan_grad(plan_square(c.loss), &c.columns, 1, &again), PLAN_OK);
    plan_grad(plan_sum(plan_square(first[0])), &c.columns, 1, &again);
    if (listed) {
      ASSERT_OK(plan_graph_status(test_graph(), &err), err);
      ck_assert(test_at(test_eval(again), 0) != 0);
    } else {
      ASSERT_FAILS(again, PLAN_UNSUPPORTED, "inside a pattern");
    }
    test_reset();
  }
}
