// Products and lookups with block-quantized weights, against the interpreter, which decomposes
// them.
#include "tests/codegen/sizes.h"

#include "ir/blocks/formats.h"

#include <string.h>

static plan_error err;

static const plan_block_format formats[] = {PLAN_Q4_0, PLAN_Q4_1, PLAN_Q5_0,  PLAN_Q5_1,
                                            PLAN_Q8_0, PLAN_Q2_K, PLAN_Q3_K,  PLAN_Q4_K,
                                            PLAN_Q5_K, PLAN_Q6_K, PLAN_IQ4_NL};
// After those come the groups of 2, 4 and 8 bits.
enum { FORMATS = sizeof formats / sizeof *formats, KINDS = FORMATS + 3 };

static uint8_t *random_bytes(int64_t count) {
  uint8_t *bytes = test_alloc((size_t)count);
  for (int64_t i = 0; i < count; i++) bytes[i] = (uint8_t)test_random_bits();
  return bytes;
}

// Any bits, but that the scales and offsets, of either sign, keep the values under about 1.
static uint8_t *random_blocks(plan_block_format format, int64_t count) {
  block_format f = block_format_numbered(format);
  uint8_t *bytes = random_bytes(count * f.bytes);
  for (uint8_t *block = bytes; block < bytes + count * f.bytes; block += f.bytes)
    for (int i = 0; i <= (f.offset_at > 0); i++) {
      uint8_t *high = block + (i ? f.offset_at : f.scale_at) + 1;
      *high = (*high & 0x87) | (f.factor.place ? 0x08 : 0x18);
    }
  return bytes;
}

static plan_value weight_of(plan_shape shape, const void *bytes, const char *name) {
  return plan_buffer(test_graph(), name, PLAN_U8, shape, plan_init_data(bytes));
}

// f32[rows, blocks of some length].
static plan_value random_weight(int kind, int64_t rows, int64_t blocks) {
  if (kind < FORMATS) {
    plan_shape shape = PLAN_SHAPE(rows, blocks * plan_block_format_info(formats[kind]).bytes);
    const uint8_t *bytes = random_blocks(formats[kind], rows * blocks);
    return plan_dequantize(PICK(0, 1, 1) ? weight_of(shape, bytes, test_printf("w%d", kind))
                                         : test_input_bytes(PLAN_U8, shape, bytes),
                           formats[kind]);
  }
  int64_t bits = 2 << (kind - FORMATS), bytes = PICK(16, 32, 32, 128) * bits / 8;
  plan_shape groups = PLAN_SHAPE(rows, blocks);
  plan_value codes =
      weight_of(PLAN_SHAPE(rows, blocks, bytes), random_bytes(rows * blocks * bytes), "codes");
  plan_value zeros = PICK(0, 1) ? test_random(PLAN_U8, groups, 0, 1 << bits) : PLAN_NONE;
  return plan_dequantize_groups(codes, test_random(PLAN_F32, groups, -0.01, 0.01), zeros, bits);
}

static plan_value project(plan_value x, plan_value weight) {
  return plan_matmul(x, plan_transpose(weight, 0, 1));
}

static void assert_as_interpreted(const plan_value *values, size_t count, double tolerance) {
  test_tensor expected[4], actual[4];
  test_interpret_all(values, count, expected);
  test_eval_all(values, count, actual);
  for (size_t i = 0; i < count; i++) ASSERT_CLOSE(actual[i], expected[i], tolerance);
}

// The kinds and the machines have no common factor, so more seeds meet every pair.
TEST_ROWS_COMPILED(products_and_gradients, test_setting("GRADPLAN_SEEDS", 2 * KINDS)) {
  start_row(row);
  int64_t m = row / KINDS % 2 ? 4 + any_size(150) : PICK(1, 1, 2, 3), n = 1 + any_size(200);
  plan_value w = random_weight(row % KINDS, n, any_size(7));
  plan_value x = test_random(PLAN_F32, PLAN_SHAPE(m, plan_value_shape(w).dims[1]), -1, 1);
  plan_value bias = test_random(PLAN_F32, PLAN_SHAPE(n), -1, 1);
  plan_value values[3] = {plan_relu(plan_add(project(plan_round_to_int8(x), w), bias))};
  plan_value y = project(x, w), dy = test_random(PLAN_F32, PLAN_SHAPE(m, n), -1, 1);
  if (row % 3) plan_grad(plan_sum(plan_mul(y, dy)), &x, 1, &y);
  values[1] = y;
  assert_as_interpreted(values, 2, 1e-4);
}

// Sums in 16 bits are at their limits when every code is.
TEST_ROWS_COMPILED(the_largest_codes_do_not_overflow, 4) {
  plan_block_format format = (plan_block_format[]){PLAN_Q4_0, PLAN_Q5_0, PLAN_Q6_K, PLAN_Q8_0}[row];
  test_plan_for_machine(2);
  block_format f = block_format_numbered(format);
  uint8_t *bytes = test_alloc(2 * (size_t)f.bytes);
  for (int i = 0; i < 2; i++) {
    memset(bytes + i * f.bytes, i ? 0x80 : 0xff, (size_t)f.bytes);
    memcpy(bytes + i * f.bytes + f.scale_at, &(uint16_t){0x3c00}, 2);
  }
  plan_value w = plan_dequantize(weight_of(PLAN_SHAPE(2, f.bytes), bytes, "w"), format);
  plan_value x = plan_expand(INPUT(PLAN_F32, PLAN_SHAPE(2, 1), 127, -127), PLAN_SHAPE(2, f.values));
  assert_as_interpreted((plan_value[]){project(plan_round_to_int8(x), w)}, 1, 1e-6);
}

TEST_COMPILED(formats_of_one_size_get_their_own_kernels) {
  plan_value x = plan_round_to_int8(test_random(PLAN_F32, PLAN_SHAPE(2, 64), -1, 1)), y[2];
  for (int i = 0; i < 2; i++) {
    plan_block_format format = i ? PLAN_IQ4_NL : PLAN_Q4_0;
    plan_value bytes = weight_of(PLAN_SHAPE(8, 36), random_blocks(format, 16), i ? "a" : "b");
    y[i] = project(x, plan_dequantize(bytes, format));
  }
  assert_as_interpreted(y, 2, 1e-4);
}

TEST_BACKENDS(what_is_not_finite_spoils_its_own_row) {
  double values[3 * 32] = {NAN, [32] = INFINITY, [64] = 1e-44};
  plan_value x = test_input(PLAN_F32, PLAN_SHAPE(3, 32), values, 96);
  plan_value bytes = weight_of(PLAN_SHAPE(2, 18), random_blocks(PLAN_Q4_0, 2), "w");
  ASSERT_VALUES(test_eval(project(plan_round_to_int8(x), plan_dequantize(bytes, PLAN_Q4_0))), NAN,
                NAN, NAN, NAN, 0, 0);
}

// ---- One narrow copy ----

enum { ROWS = 1003, WIDTH = 256 };

static void head(void *weight, const plan_value *args, plan_value *out) {
  *out = plan_tanh(project(args[0], *(plan_value *)weight));
}

// An embedding that is tied to a head, the gradient of that, and the same product from the left.
static plan_entry *tied_model(plan_value w) {
  plan_value x = plan_index_select(w, 0, INPUT(PLAN_I32, PLAN_SHAPE(3), ROWS - 1, 0, 21)), y, dx;
  plan_remat(plan_function_of(head, &w, 1, 1), &x, &y);
  plan_grad(plan_sum(plan_square(y)), &x, 1, &dx);
  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(entry, "x", x);
  plan_output(entry, "dx", dx);
  plan_output(entry, "y", plan_matmul(w, plan_transpose(plan_round_to_int8(x), 0, 1)));
  return entry;
}

static plan_t *lower(const plan_entry *entry, plan_backend backend) {
  plan_options options = test_options();
  options.backend = backend;
  plan_t *plan = plan_lower(entry, &options, &err);
  ck_assert_msg(plan, "%s", err.message);
  return plan;
}

TEST_ROWS_COMPILED(a_weight_exists_once_and_narrow, 3) {
  start_row(row);
  plan_block_format format = (plan_block_format[]){PLAN_Q4_0, PLAN_Q6_K, PLAN_Q4_K}[row];
  plan_block_info info = plan_block_format_info(format);
  plan_shape shape = PLAN_SHAPE(ROWS, WIDTH / info.values * info.bytes);
  int64_t size = plan_shape_count(shape);
  uint8_t *bytes = random_blocks(format, size / info.bytes), *read = test_alloc((size_t)size);
  plan_value blocks =
      plan_buffer(test_graph(), "w", PLAN_U8, shape, plan_init_of(PLAN_INIT_CONSTANT, 0, 0));
  plan_entry *entry = tied_model(plan_dequantize(blocks, format));

  test_tensor results[2][3];
  for (int compiled = 0; compiled < 2; compiled++) {
    plan_t *plan = lower(entry, compiled ? test_compiled_backend() : PLAN_INTERP);
    plan_state *state = plan_state_new_for_plan(plan, 1, &err);
    ASSERT_OK(plan_state_write(state, "w", PLAN_U8, shape, bytes, &err), err);
    ASSERT_OK(test_run(plan, state, results[compiled], &err), err);
    plan_state_stats stats;
    ASSERT_OK(plan_state_get_stats(state, &stats, &err), err);
    ck_assert_int_lt(stats.own_bytes + stats.packed_bytes, size * 21 / 20);
    ASSERT_OK(plan_state_read(state, "w", PLAN_U8, shape, read, &err), err);
    ck_assert(memcmp(read, bytes, (size_t)size) == 0);
    if (compiled) ck_assert_int_lt(plan_get_stats(plan).arena_bytes, 2 * size);
    plan_state_free(state);
    plan_free(plan);
  }
  for (int i = 0; i < 3; i++) ASSERT_CLOSE(results[1][i], results[0][i], i ? 2e-3 : 0);
}

// Its product with a constant is prepared. Only in the second row do runs read its panels too.
TEST_ROWS_COMPILED(a_weight_outlasts_what_is_prepared_from_it, 2) {
  plan_shape shape = PLAN_SHAPE(ROWS, WIDTH / 32 * 18), rows = PLAN_SHAPE(40, WIDTH);
  size_t size = (size_t)plan_shape_count(shape);
  uint8_t *bytes = random_blocks(PLAN_Q4_0, (int64_t)size / 18), *read = test_alloc(size);
  plan_value w = plan_dequantize(
      plan_buffer(test_graph(), "w", PLAN_U8, shape, plan_init_of(PLAN_INIT_CONSTANT, 0, 0)),
      PLAN_Q4_0);
  plan_value fixed = project(plan_full(test_graph(), PLAN_F32, rows, 0.5), w);
  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(entry, "y", plan_add(fixed, test_random(PLAN_F32, PLAN_SHAPE(ROWS), -1, 1)));
  if (row) plan_output(entry, "z", project(test_random(PLAN_F32, rows, -1, 1), w));

  plan_t *plan = lower(entry, test_compiled_backend());
  plan_state *state = plan_state_new_for_plan(plan, 1, &err);
  test_tensor results[2];
  ASSERT_OK(plan_state_write(state, "w", PLAN_U8, shape, bytes, &err), err);
  ASSERT_OK(test_run(plan, state, results, &err), err);
  ASSERT_OK(plan_state_read(state, "w", PLAN_U8, shape, read, &err), err);
  ck_assert(memcmp(read, bytes, size) == 0);
  plan_state_free(state);
  plan_free(plan);
}

// ---- Bad input ----

TEST(bad_operands_are_named) {
  ck_assert_ptr_null(plan_block_format_info((plan_block_format)9).name);
  ASSERT_FAILS(plan_dequantize(test_random(PLAN_U8, PLAN_SHAPE(18), 0, 9), (plan_block_format)9),
               PLAN_UNSUPPORTED, "9 is no block format");
  test_reset();
  ASSERT_FAILS(plan_dequantize(test_random(PLAN_U8, PLAN_SHAPE(18, 20), 0, 9), PLAN_Q4_0),
               PLAN_BAD_SHAPE, "whole Q4_0 blocks, of 18 bytes");
  test_reset();
  ASSERT_FAILS(plan_dequantize(test_random(PLAN_I8, PLAN_SHAPE(18), 0, 9), PLAN_Q4_0),
               PLAN_BAD_DTYPE, "expected u8");
  test_reset();
  ASSERT_FAILS(plan_round_to_int8(INPUT(PLAN_F32, PLAN_SCALAR, 1)), PLAN_BAD_SHAPE, "scalar");
  for (int bits = 3; bits <= 4; bits++) {
    test_reset();
    ASSERT_FAILS(plan_dequantize_groups(test_random(PLAN_U8, PLAN_SHAPE(2, 1, 12), 0, 9),
                                        INPUT(PLAN_F32, PLAN_SHAPE(2, 1), 1, 2), PLAN_NONE, bits),
                 bits == 3 ? PLAN_UNSUPPORTED : PLAN_BAD_SHAPE, bits == 3 ? "3 bits" : "16, 32");
  }
}
