// The attention kernels, forward and backward, against the interpreter's decomposition.
#include "tests/passes/plans.h"

static const struct {
  int64_t heads, queries, keys, depth, width;
  bool causal, masked;
} cases[] = {
    {6, 128, 128, 32, 32, true, false}, {2, 49, 101, 17, 17, false, true},
    {3, 150, 61, 8, 8, true, true},     {1, 197, 197, 64, 64, false, false},
    {2, 20, 3, 5, 9, false, false},     {4, 50, 230, 16, 16, true, false},
};

TEST_ROWS(attention_and_its_gradients,
          plan_backend_available(PLAN_CPU, NULL) ? sizeof cases / sizeof *cases : 0) {
  plan_dtype dtype = row % 3 == 2 ? PLAN_F64 : PLAN_F32;
  int64_t heads = cases[row].heads, queries = cases[row].queries, keys = cases[row].keys;
  plan_value wrt[] = {test_random(dtype, PLAN_SHAPE(queries, heads, cases[row].depth), -2, 2),
                      test_random(dtype, PLAN_SHAPE(heads, keys, cases[row].depth), -2, 2),
                      test_random(dtype, PLAN_SHAPE(heads, keys, cases[row].width), -1, 1)};
  plan_attention_options options = {.causal = cases[row].causal};
  if (cases[row].masked) // some queries may look nowhere
    options.mask = plan_and(test_random(PLAN_BOOL, PLAN_SHAPE(queries, keys), 0, 2),
                            test_random(PLAN_BOOL, PLAN_SHAPE(queries, 1), 0, 2));
  plan_value values[4] = {plan_attention(plan_transpose(wrt[0], 0, 1), wrt[1], wrt[2], &options)};
  plan_grad(plan_sum(plan_mul(values[0], test_random(dtype, plan_value_shape(values[0]), -1, 1))),
            wrt, 3, values + 1);
  ASSERT_CONTAINS(compile_all(values, 4).graph, "= attention %");
}

TEST_CPU(the_scores_are_never_stored) {
  plan_shape shape = PLAN_SHAPE(2, 600, 8);
  plan_value q = floats(shape), y = plan_attention(q, floats(shape), floats(shape), NULL);
  ck_assert_int_lt(COMPILE(y, gradient(y, q)).stats.arena_bytes, 600 * 600);
}

TEST_CPU(attention_in_primitives_is_raised_and_its_bias_gets_a_gradient) {
  plan_shape shape = PLAN_SHAPE(2, 3, 40, 8);
  plan_value q = floats(shape), k = floats(shape), bias = floats(PLAN_SHAPE(3, 1, 40));
  plan_value scores = plan_add(bias, plan_div(plan_matmul(q, plan_transpose(k, 2, 3)), number(3)));
  plan_value y = plan_matmul(plan_softmax(scores, -1), floats(shape));
  ASSERT_GROUPS(COMPILE(y), 1);
  COMPILE(gradient(y, bias), gradient(y, k));
}
