// A while loop with a bound on its turns has derivatives of every order, in both modes.
#include "tests/frontend/transforms/shorthand.h"

// Both take (turns left, x). The context is a matrix.
RECORDER(has_turns) { out[0] = plan_gt(in[0], number(0)); }

RECORDER(turn) {
  out[0] = plan_sub(in[0], number(1));
  out[1] = plan_sin(plan_matmul(*(plan_value *)context, in[1]));
}

enum { BOUND = 5 };

RECORDER(bounded) {
  plan_value results[2];
  plan_bounded_while(function(has_turns, 2, 1), plan_function_of(turn, context, 2, 2), in, BOUND,
                     results);
  out[0] = results[1];
}

static plan_value unrolled(plan_value a, plan_value x, int turns) {
  for (int i = 0; i < turns; i++) x = plan_sin(plan_matmul(a, x));
  return x;
}

static const int turn_counts[] = {0, 2, BOUND};

// The last row is too large for one kernel.
TEST_ROWS_BACKENDS(derivatives_are_those_of_the_turns_taken, 4) {
  int turns = turn_counts[row % 3] + row / 3, width = row < 3 ? 3 : 30;
  plan_value a = random_f64(PLAN_SHAPE(width, width)), x = random_f64(PLAN_SHAPE(width)), y;
  bounded(&a, VALUES(INPUT(PLAN_I32, PLAN_SCALAR, turns), x), &y);
  plan_value f = dot(y, y), g = plan_sum(plan_square(unrolled(a, x, turns))), v = random_like(x);
  plan_value df = grad_of(f, x), dg = grad_of(g, x);
  ASSERT_PAIRS(f, g, df, dg, grad_of(f, a), grad_of(g, a));
  ASSERT_PAIRS(grad_of(dot(df, v), a), grad_of(dot(dg, v), a), jvp_of(df, x, v), jvp_of(dg, x, v));
}

TEST_BACKENDS(each_member_of_a_batch_has_its_own_turns) {
  plan_value a = random_f64(PLAN_SHAPE(2, 2)), x = random_f64(PLAN_SHAPE(9, 2)), y;
  plan_value turns = INPUT(PLAN_I32, PLAN_SHAPE(9), 0, 5, 1, 4, 2, 3, 3, 0, 5);
  plan_vmap(plan_function_of(bounded, &a, 2, 1), VALUES(turns, x), &y);
  ASSERT_GRADIENTS(dot(y, y), a, x);
}

TEST_ROWS_BACKENDS(a_turn_past_the_bound_fails_the_run, 2) {
  plan_value a = random_f64(PLAN_SHAPE(2, 2)), x = random_f64(PLAN_SHAPE(2)), y;
  bounded(&a, VALUES(INPUT(PLAN_I32, PLAN_SCALAR, BOUND + 1), x), &y);
  ASSERT_FAILS(row ? grad_of(plan_sum(y), a) : y, PLAN_ASSERTION_FAILED,
               "bounded_while: the test still holds after 5 turns");
}

// A slow turn, so that the first of many still count.
RECORDER(drift) {
  out[0] = plan_sub(in[0], number(1));
  out[1] =
      plan_add(in[1], plan_mul(plan_sin(plan_mul(*(plan_value *)context, in[1])), number(1e-3)));
}

static plan_value drifted(plan_value a, plan_value x, int turns, int64_t bound) {
  plan_value results[2];
  plan_bounded_while(function(has_turns, 2, 1), plan_function_of(drift, &a, 2, 2),
                     VALUES(INPUT(PLAN_I32, PLAN_SCALAR, turns), x), bound, results);
  return dot(results[1], results[1]);
}

// A ring holds 1,024 of these turns.
TEST_ROWS_BACKENDS(without_a_bound_the_derivatives_are_the_same, 3) {
  int turns = (int[]){0, 3, 1030}[row];
  plan_value a = random_f64(PLAN_SHAPE(3)), x = random_f64(PLAN_SHAPE(3)), v = random_like(x);
  plan_value f = drifted(a, x, turns, INT64_MAX), g = drifted(a, x, turns, turns + 1);
  plan_value df = grad_of(f, x), dg = grad_of(g, x);
  ASSERT_PAIRS(f, g, df, dg, grad_of(f, a), grad_of(g, a));
  if (row == 1)
    ASSERT_PAIRS(grad_of(dot(df, v), a), grad_of(dot(dg, v), a), jvp_of(df, x, v),
                 jvp_of(dg, x, v));
}

TEST(the_bound_is_positive) {
  plan_value a = random_f64(PLAN_SHAPE(2, 2)), results[2];
  plan_bounded_while(function(has_turns, 2, 1), plan_function_of(turn, &a, 2, 2),
                     VALUES(number(1), a), 0, results);
  ASSERT_FAILS(results[1], PLAN_INVALID_ARGUMENT, "got a bound of 0 turns, expected 1 or more");
}
