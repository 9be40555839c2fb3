// The attention kernels, forward and backward, against the interpreter's decomposition.
#include "tests/codegen/sizes.h"
#include "tests/passes/plans.h"

TEST_ROWS_COMPILED(attention_and_its_gradients, test_setting("GRADPLAN_SEEDS", 10)) {
  start_row(row);
  plan_dtype dtype = (plan_dtype)PICK(PLAN_F32, PLAN_F32, PLAN_F64);
  int64_t heads = any_size(6), queries = test_integer(8, 200),
          keys = PICK(queries, 1 + any_size(260));
  int64_t depth = 1 + any_size(70), width = PICK(depth, depth, 1 + any_size(70));
  plan_value wrt[] = {test_random(dtype, PLAN_SHAPE(queries, heads, depth), -2, 2),
                      test_random(dtype, PLAN_SHAPE(heads, keys, depth), -2, 2),
                      test_random(dtype, PLAN_SHAPE(heads, keys, width), -1, 1)};
  plan_attention_options options = {.causal = PICK(0, 1)};
  if (PICK(0, 1)) // some queries may look nowhere
    options.mask = plan_and(test_random(PLAN_BOOL, PLAN_SHAPE(queries, keys), 0, 2),
                            test_random(PLAN_BOOL, PLAN_SHAPE(queries, 1), 0, 2));
  plan_value values[4] = {plan_attention(plan_transpose(wrt[0], 0, 1), wrt[1], wrt[2], &options)};
  plan_grad(plan_sum(plan_mul(values[0], test_random(dtype, plan_value_shape(values[0]), -1, 1))),
            wrt, 3, values + 1);
  ASSERT_CONTAINS(compile_all(values, 4).graph, "= attention %");
}

TEST_COMPILED(the_scores_are_never_stored) {
  plan_shape shape = PLAN_SHAPE(2, 600, 8);
  plan_value q = floats(shape), y = plan_attention(q, floats(shape), floats(shape), NULL);
  ck_assert_int_lt(COMPILE(y, gradient(y, q)).stats.arena_bytes, 600 * 600);
}

TEST_COMPILED(attention_in_primitives_is_raised_and_its_bias_gets_a_gradient) {
  plan_shape shape = PLAN_SHAPE(2, 3, 40, 8);
  plan_value q = floats(shape), k = floats(shape), bias = floats(PLAN_SHAPE(3, 1, 40));
  plan_value scores = plan_add(bias, plan_div(plan_matmul(q, plan_transpose(k, 2, 3)), number(3)));
  plan_value y = plan_matmul(plan_softmax(scores, -1), floats(shape));
  ASSERT_GROUPS(COMPILE(y), 1);
  COMPILE(gradient(y, bias), gradient(y, k));
}
