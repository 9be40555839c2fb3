// Stretches of a graph that are computed a block of rows at a time.
#include "tests/passes/plans.h"

enum { WIDTH = 8, CLASSES = 503 };

static plan_error err;

static plan_t *lower_within(const plan_value *values, size_t count, int64_t limit) {
  plan_entry *entry = plan_entry_new(test_graph());
  for (size_t i = 0; i < count; i++) plan_output(entry, test_printf("y%zu", i), values[i]);
  plan_options options = plan_options_default();
  options.backend = PLAN_CPU;
  options.memory_limit = (uint64_t)limit;
  options.cores = 2;
  return plan_lower(entry, &options, &err);
}

// A limit that takes away half of the arena is met, with the interpreter's results.
static void assert_fits_in_half(const plan_value *values, size_t count) {
  plan_t *whole = lower_within(values, count, 0);
  ck_assert_msg(whole, "%s", err.message);
  plan_stats stats = plan_get_stats(whole);
  plan_t *lean = lower_within(values, count, stats.memory_bytes - stats.arena_bytes / 2);
  ck_assert_msg(lean, "%s", err.message);
  ck_assert_int_lt(plan_get_stats(lean).flops, stats.flops + stats.flops / 2);
  test_tensor found[MAX_PLAN_OUTPUTS], expected[MAX_PLAN_OUTPUTS];
  ASSERT_OK(test_run(lean, NULL, found, &err), err);
  test_interpret_all(values, count, expected);
  for (size_t i = 0; i < count; i++)
    ASSERT_CLOSE(found[i], expected[i], found[i].dtype == PLAN_F64 ? 1e-10 : 1e-3);
  plan_free(whole);
  plan_free(lean);
}

typedef enum head_kind { IGNORING, SMOOTHED, SOFT, GATHERED, TIED, HEAD_KINDS } head_kind;

static plan_value head_loss(head_kind kind, plan_value logits) {
  plan_shape shape = plan_value_shape(logits);
  int64_t rows = shape.dims[0] * shape.dims[1];
  if (kind == GATHERED) { // as JAX programs write it
    shape.dims[2] = 1;
    plan_value labels = test_random(PLAN_I32, shape, 0, CLASSES);
    return plan_neg(plan_sum(plan_gather(plan_log_softmax(logits, 2), 2, labels)));
  }
  plan_class_loss_options options = plan_class_loss_options_default();
  options.ignore_index = 1;
  options.label_smoothing = kind == SMOOTHED ? 0.1 : 0;
  if (kind == SMOOTHED)
    options.class_weights = test_random(plan_value_dtype(logits), PLAN_SHAPE(CLASSES), 1, 2);
  plan_value target = kind == SOFT ? test_random(PLAN_F32, PLAN_SHAPE(rows, CLASSES), 0, 0.004)
                                   : test_random(PLAN_I64, PLAN_SHAPE(rows), 0, 8);
  plan_value loss =
      plan_cross_entropy(plan_reshape(logits, PLAN_SHAPE(rows, CLASSES)), target, &options);
  return plan_mul(loss, number((double)rows)); // so that the tolerance is a relative one
}

TEST_ROWS(a_head_never_holds_all_its_logits, HEAD_KINDS *plan_backend_available(PLAN_CPU, NULL)) {
  plan_dtype dtype = row == SMOOTHED ? PLAN_F64 : PLAN_F32;
  plan_shape tokens = row % 2 ? PLAN_SHAPE(3, 67) : PLAN_SHAPE(4, 64);
  plan_value weight = test_random(dtype, PLAN_SHAPE(CLASSES, WIDTH), -1, 1),
             bias = test_random(dtype, PLAN_SHAPE(CLASSES), -1, 1),
             table = row == TIED ? weight : test_random(dtype, PLAN_SHAPE(CLASSES, WIDTH), -1, 1);
  plan_value x = plan_tanh(plan_embedding_with(test_random(PLAN_I64, tokens, 0, CLASSES), table));
  plan_value values[4] = {head_loss(row, plan_linear_with(x, weight, bias))};
  plan_grad(values[0], (plan_value[]){weight, bias, x}, 3, values + 1);
  assert_fits_in_half(values, 4);
}

TEST_CPU(large_logits_are_cut_without_being_asked) {
  enum { ROWS = 8192, WORDS = 8192 };
  plan_graph *g = test_graph();
  plan_value wrt[] = {plan_input(g, "x", PLAN_F32, PLAN_SHAPE(ROWS, 64)),
                      plan_input(g, "w", PLAN_F32, PLAN_SHAPE(WORDS, 64))};
  plan_value values[3] = {plan_cross_entropy(plan_linear_with(wrt[0], wrt[1], PLAN_NONE),
                                             plan_input(g, "y", PLAN_I64, PLAN_SHAPE(ROWS)), NULL)};
  plan_grad(values[0], wrt, 2, values + 1);
  plan_t *plan = lower_within(values, 3, 0);
  ck_assert_msg(plan, "%s", err.message);
  ck_assert_int_lt(plan_get_stats(plan).arena_bytes, ROWS * WORDS * sizeof(float) * 3 / 4);
  plan_free(plan);
}

// Second derivatives, as of a physics-informed network, and a maximum over all the rows.
TEST_CPU(a_whole_network_runs_in_blocks_of_samples) {
  plan_value x = floats(PLAN_SHAPE(1021, 2)), y = x, slope;
  plan_value weights[] = {floats(PLAN_SHAPE(2, 16)), floats(PLAN_SHAPE(16, 16))};
  for (int i = 0; i < 3; i++) y = plan_tanh(plan_matmul(y, weights[i > 0]));
  plan_grad(plan_sum(y), &x, 1, &slope);
  plan_value values[4] = {plan_sum(plan_mul(slope, slope)), plan_max_over(y, PLAN_AXES(0), false)};
  plan_grad(values[0], weights, 2, values + 2);
  assert_fits_in_half(values, 4);
}

TEST_CPU(attention_runs_in_blocks_of_the_batch) {
  enum { BATCH = 7, LENGTH = 24 };
  plan_value weight = test_random(PLAN_F32, PLAN_SHAPE(16, 16), -0.3, 0.3);
  plan_value y = floats(PLAN_SHAPE(BATCH, LENGTH, 16));
  for (int i = 0; i < 2; i++) {
    plan_value heads = plan_reshape(plan_matmul(y, weight), PLAN_SHAPE(BATCH, LENGTH, 2, 8));
    heads = plan_permute(heads, PLAN_AXES(0, 2, 1, 3));
    heads = plan_permute(plan_attention(heads, heads, heads, NULL), PLAN_AXES(0, 2, 1, 3));
    y = plan_add(y, plan_reshape(heads, PLAN_SHAPE(BATCH, LENGTH, 16)));
  }
  assert_fits_in_half((plan_value[]){gradient(y, weight)}, 1);
}

// Each row of the result needs all the rows of the product.
TEST_CPU(rows_that_meet_are_left_whole) {
  plan_value y = plan_matmul(floats(PLAN_SHAPE(256, WIDTH)), floats(PLAN_SHAPE(WIDTH, 256)));
  y = plan_sum_over(plan_mul(plan_log_softmax(y, 1), plan_log_softmax(y, 0)), PLAN_AXES(1), false);
  plan_t *whole = lower_within(&y, 1, 0);
  plan_stats stats = plan_get_stats(whole);
  plan_t *lean = lower_within(&y, 1, stats.memory_bytes - stats.arena_bytes / 2);
  test_tensor found, expected;
  ASSERT_OK(test_run(lean ? lean : whole, NULL, &found, &err), err);
  test_interpret_all(&y, 1, &expected);
  ASSERT_CLOSE(found, expected, 1e-3);
  plan_free(whole);
  plan_free(lean);
}

TEST_CPU(a_quantized_head_runs_in_blocks) {
  enum { BLOCKS = 2 };
  uint8_t(*blocks)[18] = test_alloc(sizeof(uint8_t[CLASSES * BLOCKS][18]));
  for (int i = 0; i < CLASSES * BLOCKS; i++) {
    blocks[i][1] = 0x24; // a scale of 1/64
    for (int j = 2; j < 18; j++) blocks[i][j] = (uint8_t)test_random_bits();
  }
  plan_value bytes = test_input_bytes(PLAN_U8, PLAN_SHAPE(CLASSES, BLOCKS * 18), blocks);
  plan_value x = floats(PLAN_SHAPE(3, 67, BLOCKS * 32));
  plan_value logits =
      plan_linear_with(plan_round_to_int8(x), plan_dequantize(bytes, PLAN_Q4_0), PLAN_NONE);
  plan_value values[2] = {head_loss(IGNORING, logits)};
  plan_grad(values[0], &x, 1, values + 1);
  assert_fits_in_half(values, 2);
}
