// Each integer dtype against C's own arithmetic in that type, and bitcast.
#include "tests/numerics/shorthand.h"

#include <string.h>

enum { COUNT = 67 }; // leaves a remainder at every vector width

static void assert_bits(test_tensor actual, const void *expected, size_t bytes, const char *what) {
  ck_assert_msg((size_t)actual.count * plan_dtype_size(actual.dtype) == bytes &&
                    memcmp(actual.data, expected, bytes) == 0,
                "%s is wrong in %s", what, plan_dtype_name(actual.dtype));
}

// Any bits, or often a small number of either sign, but neither 0 nor -1.
static uint64_t any_operand(void) {
  uint64_t bits = test_integer(0, 2) ? test_random_bits() : (uint64_t)test_integer(-9, 9);
  return (bits & ~(uint64_t)3) | 2;
}

#define INTEGER_CASE(dtype, type, unsigned_type)                                                   \
  TEST_BACKENDS(type##_is_as_in_c) {                                                               \
    type a[COUNT], b[COUNT], quotient[COUNT], rest[COUNT], larger[COUNT], shifted[COUNT],          \
        inverse[COUNT], least;                                                                     \
    uint8_t less[COUNT];                                                                           \
    float real[COUNT];                                                                             \
    int64_t wide[COUNT];                                                                           \
    for (int i = 0; i < COUNT; i++) {                                                              \
      a[i] = (type)any_operand();                                                                  \
      b[i] = (type)any_operand();                                                                  \
      quotient[i] = (type)(a[i] / b[i]);                                                           \
      rest[i] = (type)(a[i] % b[i]);                                                               \
      larger[i] = a[i] < b[i] ? b[i] : a[i];                                                       \
      shifted[i] = (type)((unsigned_type)a[i] >> 3);                                               \
      inverse[i] = (type)~a[i];                                                                    \
      least = i == 0 || a[i] < least ? a[i] : least;                                               \
      less[i] = a[i] < b[i];                                                                       \
      real[i] = (float)a[i];                                                                       \
      wide[i] = (int64_t)a[i];                                                                     \
    }                                                                                              \
    plan_value x = test_input_bytes(dtype, PLAN_SHAPE(COUNT), a);                                  \
    plan_value y = test_input_bytes(dtype, PLAN_SHAPE(COUNT), b);                                  \
    plan_value values[] = {plan_div(x, y),        plan_fmod(x, y),                                 \
                           plan_maximum(x, y),    plan_shift_right(x, number(3)),                  \
                           plan_not(x),           plan_min_over(x, PLAN_ALL_AXES, false),          \
                           plan_lt(x, y),         plan_cast(x, PLAN_F32),                          \
                           plan_cast(x, PLAN_I64)};                                                \
    test_tensor results[COUNT_OF(values)];                                                         \
    test_eval_all(values, COUNT_OF(values), results);                                              \
    assert_bits(results[0], quotient, sizeof a, "div");                                            \
    assert_bits(results[1], rest, sizeof a, "fmod");                                               \
    assert_bits(results[2], larger, sizeof a, "maximum");                                          \
    assert_bits(results[3], shifted, sizeof a, "shift_right");                                     \
    assert_bits(results[4], inverse, sizeof a, "not");                                             \
    assert_bits(results[5], &least, sizeof least, "min_over");                                     \
    assert_bits(results[6], less, sizeof less, "lt");                                              \
    assert_bits(results[7], real, sizeof real, "the cast to f32");                                 \
    assert_bits(results[8], wide, sizeof wide, "the cast to i64");                                 \
  }

INTEGER_CASE(PLAN_I8, int8_t, uint8_t)
INTEGER_CASE(PLAN_I16, int16_t, uint16_t)
INTEGER_CASE(PLAN_I32, int32_t, uint32_t)
INTEGER_CASE(PLAN_I64, int64_t, uint64_t)
INTEGER_CASE(PLAN_U8, uint8_t, uint8_t)
INTEGER_CASE(PLAN_U16, uint16_t, uint16_t)
INTEGER_CASE(PLAN_U32, uint32_t, uint32_t)
INTEGER_CASE(PLAN_U64, uint64_t, uint64_t)

TEST_BACKENDS(floats_saturate) {
  plan_value x = F32(-1e30, -200.5, 200.5, 3e9, 0x1.8p63, 1e30, NAN);
  ASSERT_VALUES(test_eval(plan_cast(x, PLAN_I8)), -128, -128, 127, 127, 127, 127, 0);
  ASSERT_VALUES(test_eval(plan_cast(x, PLAN_I16)), -32768, -200, 200, 32767, 32767, 32767, 0);
  ASSERT_VALUES(test_eval(plan_cast(x, PLAN_U16)), 0, 0, 200, 65535, 65535, 65535, 0);
  ASSERT_VALUES(test_eval(plan_cast(x, PLAN_U32)), 0, 0, 200, 3e9, UINT32_MAX, UINT32_MAX, 0);
  uint64_t expected[] = {0, 0, 200, 3000000000, (uint64_t)3 << 62, UINT64_MAX, 0};
  assert_bits(test_eval(plan_cast(x, PLAN_U64)), expected, sizeof expected, "the cast");
}

TEST_BACKENDS(short_integers_are_summed_in_i64) {
  ASSERT_VALUES(test_eval(plan_sum(INPUT(PLAN_I8, PLAN_SHAPE(3), -128, -128, -128))), -384);
  ASSERT_VALUES(test_eval(plan_cumsum(INPUT(PLAN_U16, PLAN_SHAPE(2), 65535, 2), 0)), 65535, 65537);
}

TEST_BACKENDS(any_integer_dtype_indexes) {
  plan_value x = F32(10, 11, 12);
  ASSERT_VALUES(test_eval(plan_gather(x, 0, INPUT(PLAN_U64, PLAN_SHAPE(2), 2, 0))), 12, 10);
  ASSERT_FAILS(plan_gather(x, 0, INPUT(PLAN_I8, PLAN_SHAPE(1), -1)), PLAN_OUT_OF_RANGE, "index -1");
  ASSERT_FAILS(plan_gather(x, 0, INPUT(PLAN_U32, PLAN_SHAPE(1), 4e9)), PLAN_OUT_OF_RANGE,
               "index 4000000000");
}

TEST(the_text_form_keeps_every_integer) {
  const uint64_t large[] = {UINT64_MAX, (uint64_t)1 << 63};
  plan_graph *g = plan_graph_new();
  plan_entry *entry = plan_entry_new(g);
  plan_output(entry, "a", plan_constant(g, PLAN_U64, PLAN_SHAPE(2), large));
  plan_output(entry, "b", plan_full(g, PLAN_U64, PLAN_SCALAR, INFINITY));
  plan_output(entry, "c", plan_constant(g, PLAN_I16, PLAN_SHAPE(2), (int16_t[]){-32768, 7}));
  plan_error err;
  ASSERT_OK(plan_entry_save(entry, test_temp_path("g.plan"), &err), err);
  plan_graph_free(g);
  plan_options options = test_options();
  plan_t *plan =
      plan_lower(plan_entry_load(test_graph(), test_temp_path("g.plan"), &err), &options, &err);
  test_tensor results[3];
  ASSERT_OK(test_run(plan, NULL, results, &err), err);
  assert_bits(results[0], large, sizeof large, "the constant");
  assert_bits(results[1], large, sizeof *large, "the fill");
  ASSERT_VALUES(results[2], -32768, 7);
  plan_free(plan);
}

// ---- Bitcast ----

TEST_BACKENDS(bitcast_splits_and_joins_lowest_first) {
  plan_value bytes = plan_bitcast(F32(1, -2), PLAN_U8);
  ASSERT_SHAPE(plan_value_shape(bytes), PLAN_SHAPE(2, 4));
  ASSERT_VALUES(test_eval(bytes), 0, 0, 0x80, 0x3f, 0, 0, 0, 0xc0);
  ASSERT_VALUES(test_eval(plan_bitcast(bytes, PLAN_F32)), 1, -2);
  ASSERT_VALUES(test_eval(plan_bitcast(INPUT(PLAN_I8, PLAN_SHAPE(2), -128, 62), PLAN_F16)), 1.625);
}

// Whether the bits are fed, or are a constant that passes fold.
TEST_ROWS_BACKENDS(bitcast_keeps_the_payload_of_a_nan, 2) {
  const uint32_t bits[] = {0x7f800001, 0xffc12345, 0x7c01fc01};
  plan_value x = row ? plan_constant(test_graph(), PLAN_U32, PLAN_SHAPE(3), bits)
                     : test_input_bytes(PLAN_U32, PLAN_SHAPE(3), bits);
  for (int i = 0; i < 3; i++) {
    plan_value real = plan_select(plan_bitcast(x, i < 2 ? PLAN_F32 : PLAN_F16), 0, i);
    assert_bits(test_eval(plan_bitcast(real, PLAN_U32)), &bits[i], sizeof *bits, "the way back");
  }
}

TEST(bitcast_passes_no_gradient) {
  plan_value x = INPUT(PLAN_F16, PLAN_SHAPE(2), 1, 2), dx;
  plan_grad(plan_sum(plan_bitcast(x, PLAN_BF16)), &x, 1, &dx);
  ASSERT_VALUES(test_eval(dx), 0, 0);
}

TEST(bitcast_names_what_does_not_fit) {
  ASSERT_FAILS(plan_bitcast(F32(1, 2, 3), PLAN_F64), PLAN_BAD_SHAPE, "a last axis of 2");
  test_reset();
  ASSERT_FAILS(plan_bitcast(F32(1), PLAN_BOOL), PLAN_BAD_DTYPE, "expected floats or integers");
}
