// The GPU's attention kernels, forward and backward, against the interpreter's decomposition.
#include "tests/codegen/cuda/devices.h"

#include <string.h>

typedef struct heads {
  plan_dtype dtype;
  int64_t count, queries, keys, depth, width;
} heads;

// Returns whether the plan has the attention kernels.
static bool check_attention(heads h, const plan_attention_options *options) {
  plan_value wrt[] = {test_random(h.dtype, PLAN_SHAPE(h.queries, h.count, h.depth), -2, 2),
                      test_random(h.dtype, PLAN_SHAPE(h.count, h.keys, h.depth), -2, 2),
                      test_random(h.dtype, PLAN_SHAPE(h.count, h.keys, h.width), -1, 1)};
  plan_value values[4] = {plan_attention(plan_transpose(wrt[0], 0, 1), wrt[1], wrt[2], options)};
  plan_value dy = test_random(h.dtype, plan_value_shape(values[0]), -1, 1);
  plan_vjp(values, &dy, 1, wrt, 3, values + 1);
  assert_cuda_matches(values, 4, h.dtype == PLAN_F64 ? 1e-11 : 1e-4);

  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(entry, "y", values[0]);
  char *graph =
      plan_stage_text(entry, PLAN_STAGE_PASSES, &(plan_options){.backend = PLAN_CUDA}, NULL);
  bool is_fused = strstr(graph, "= attention %");
  plan_text_free(graph);
  return is_fused;
}

TEST_ROWS(ragged_sizes_and_masks, test_setting("GRADPLAN_SEEDS", 10)) {
  test_seed((uint64_t)row);
  use_multiprocessors(PICK(1, 1, 4, 108));
  heads h = {(plan_dtype)PICK(PLAN_F32, PLAN_F32, PLAN_F64)};
  h.count = any_size(3);
  h.queries = test_integer(8, 100);
  h.keys = PICK(0, 1) ? h.queries : 1 + any_size(140);
  h.depth = PICK(0, 1) ? 1 + any_size(40) : 4 * any_size(12);
  h.width = row % 4 ? h.depth : 1 + any_size(40);
  plan_attention_options options = {.causal = row % 2};
  if (row % 3 == 0) // some queries may look nowhere
    options.mask = plan_and(test_random(PLAN_BOOL, PLAN_SHAPE(h.queries, h.keys), 0, 2),
                            test_random(PLAN_BOOL, PLAN_SHAPE(h.queries, 1), 0, 2));
  options.dropout = row % 5 < 2 ? 0.3 : 0;
  options.dropout_key = INPUT(PLAN_I64, PLAN_SCALAR, row);
  ck_assert(check_attention(h, &options));
}

// sm_75 has the least shared memory.
TEST_ROWS(the_widest_heads_fit_and_wider_ones_are_decomposed, 4) {
  standin()->architecture = 75;
  plan_dtype dtype = row / 2 ? PLAN_F64 : PLAN_F32;
  int64_t depth = 1024 / (int64_t)plan_dtype_size(dtype) + row % 2;
  ck_assert(check_attention((heads){dtype, 1, 9, 10, depth, depth}, NULL) == (row % 2 == 0));
}

// The largest score comes last, long after tiles that were wholly masked or far smaller.
TEST(a_row_is_rescaled_as_its_peak_grows) {
  use_multiprocessors(1);
  double bias[200];
  for (int i = 0; i < 200; i++) bias[i] = i < 70 ? -INFINITY : i < 140 ? -1000 : i / 8.0;
  plan_attention_options options = {.mask = test_input(PLAN_F32, PLAN_SHAPE(200), bias, 200)};
  ck_assert(check_attention((heads){PLAN_F32, 1, 8, 200, 4, 4}, &options));
}

TEST(a_masked_row_of_a_plain_softmax_is_nan) {
  plan_shape shape = PLAN_SHAPE(8, 4);
  plan_value q = test_random(PLAN_F32, shape, -1, 1), k = test_random(PLAN_F32, shape, -1, 1);
  plan_value bias = INPUT(PLAN_F32, PLAN_SHAPE(8, 1), 0, -INFINITY, 0, NAN, 0, INFINITY, 0, 0);
  plan_value scores = plan_add(plan_matmul(q, plan_transpose(k, 0, 1)), bias);
  plan_value y = plan_matmul(plan_softmax(scores, -1), test_random(PLAN_F32, shape, -1, 1));
  assert_cuda_matches(&y, 1, 1e-5);
}

TEST(gradients_have_the_same_bits_in_any_order_of_threads) {
  plan_value x = test_random(PLAN_F32, PLAN_SHAPE(70, 8), -1, 1), dx;
  plan_value y = plan_attention(x, x, x, NULL);
  plan_vjp(&y, &y, 1, &x, 1, &dx);
  assert_order_does_not_matter(&dx, 1);
}
