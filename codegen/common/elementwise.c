#include "codegen/common/elementwise.h"

#include "codegen/maths/maths.h"

#include <math.h>

static bool may_be_nan(const kir_value *x) {
  if (x->op == KIR_SPLAT) x = x->args[0];
  return x->op != KIR_CONST || isnan(x->constant.real);
}

// The select keeps a NaN in `a`; one in `b` takes a second.
static kir_value *extreme(kir_function *k, ir_op op, kir_value *a, kir_value *b) {
  if (a->dtype == PLAN_BOOL) return kir_binary(k, op == OP_MAX ? OP_OR : OP_AND, a, b);
  if (!dtype_is_float(a->dtype)) return kir_binary(k, op, a, b);
  kir_value *b_wins = op == OP_MAX ? kir_binary(k, OP_LT, a, b) : kir_binary(k, OP_LT, b, a);
  kir_value *winner = kir_select(k, b_wins, b, a);
  return may_be_nan(b) ? kir_select(k, kir_binary(k, OP_NE, b, b), b, winner) : winner;
}

// The machine would trap on 0, and on -1 with the lowest dividend, so it divides those by 1.
static kir_value *divide_integers(kir_function *k, ir_op op, kir_value *a, kir_value *b) {
  kir_value *zero = kir_int(k, a->dtype, 0), *by_zero = kir_binary(k, OP_EQ, b, zero);
  kir_value *by_minus_one =
      dtype_is_unsigned(a->dtype) ? by_zero : kir_binary(k, OP_EQ, b, kir_int(k, a->dtype, -1));
  kir_value *divisor =
      kir_select(k, kir_binary(k, OP_OR, by_zero, by_minus_one), kir_int(k, a->dtype, 1), b);
  kir_value *result = kir_binary(k, op, a, divisor);
  if (op == OP_FMOD) return kir_select(k, by_zero, a, result);
  return kir_select(k, by_zero, zero, kir_select(k, by_minus_one, kir_unary(k, OP_NEG, a), result));
}

static kir_value *float_to_integer(kir_function *k, kir_value *x, plan_dtype dtype) {
  double least = (double)dtype_min(dtype), beyond = (double)dtype_max(dtype) + 1;
  kir_value *result = kir_convert(k, x, dtype);
  result = kir_select(k, kir_binary(k, OP_LE, x, kir_real(k, x->dtype, least)),
                      kir_int(k, dtype, dtype_min(dtype)), result);
  result = kir_select(k, kir_binary(k, OP_LE, kir_real(k, x->dtype, beyond), x),
                      kir_int(k, dtype, (int64_t)dtype_max(dtype)), result);
  return kir_select(k, kir_binary(k, OP_NE, x, x), kir_int(k, dtype, 0), result);
}

static kir_value *cast(kir_function *k, kir_value *x, plan_dtype dtype) {
  if (x->dtype == dtype) return x;
  if (dtype_is_half(x->dtype))
    x = kir_converts(k, x->dtype) ? kir_convert(k, x, PLAN_F32) : maths_widen_half(k, x);
  if (dtype_is_half(dtype)) x = kir_convert(k, x, PLAN_F32);
  if (!kir_converts(k, dtype)) return maths_narrow_to_half(k, x, dtype);
  return dtype_is_float(x->dtype) && dtype_is_integer(dtype) ? float_to_integer(k, x, dtype)
                                                             : kir_convert(k, x, dtype);
}

static kir_value *call_maths(kir_function *k, ir_op op, kir_value *x, kir_value *y) {
  if (!y) return maths_function(k, op, x, NULL);
  int lanes = (int)max_i64(x->lanes, y->lanes);
  x = kir_splat(k, x, lanes);
  return maths_function(k, op, x, kir_splat(k, y, lanes));
}

// A CPU selects one float by a branch, which a mask from memory would often mislead.
static kir_value *select_by_bits(kir_function *k, kir_value *const *args) {
  plan_dtype bits = args[1]->dtype == PLAN_F64 ? PLAN_I64 : PLAN_I32;
  kir_value *a = kir_bitcast(k, args[1], bits), *b = kir_bitcast(k, args[2], bits);
  kir_value *change = kir_binary(k, OP_AND, kir_binary(k, OP_XOR, a, b),
                                 kir_unary(k, OP_NEG, kir_convert(k, args[0], bits)));
  return kir_bitcast(k, kir_binary(k, OP_XOR, b, change), args[1]->dtype);
}

kir_value *elementwise_emit(kir_function *k, ir_op op, plan_dtype dtype, kir_value *const *args) {
  kir_value *a = args[0], *b = args[1];
  if (op == OP_CAST) return cast(k, a, dtype);
  if (op == OP_BITCAST) return kir_bitcast(k, a, dtype);
  if (op == OP_SELECT && args[2] && a->op == KIR_LOAD &&
      a->lanes * b->lanes * args[2]->lanes == 1 && (dtype == PLAN_F32 || dtype == PLAN_F64) &&
      !k->target->has_thread_blocks)
    return select_by_bits(k, args);
  if (op == OP_MAX || op == OP_MIN) return extreme(k, op, a, b);
  if ((op == OP_DIV || op == OP_FMOD) && dtype_is_integer(dtype))
    return divide_integers(k, op, a, b);
  if (op == OP_FMOD || ir_ops[op].approximate) return call_maths(k, op, a, b);
  if (op == OP_SHL || op == OP_SHR)
    b = kir_binary(k, OP_AND, b, kir_int(k, dtype, dtype_bits(dtype) - 1));
  return kir_apply(k, op, a, b, args[2]);
}

kir_value *elementwise_identity(kir_function *k, ir_op combiner, plan_dtype dtype) {
  if (combiner == OP_ADD || combiner == OP_MUL) return kir_real(k, dtype, combiner == OP_MUL);
  return kir_real(k, dtype, combiner == OP_MIN ? INFINITY : dtype == PLAN_BOOL ? 0 : -INFINITY);
}

// Lanes `first` to `first + lanes - 1` of x, with `filler` past its end.
static kir_value *run_of_lanes(kir_function *k, kir_value *x, int first, int lanes,
                               kir_value *filler) {
  int picks[KIR_MAX_LANES];
  for (int i = 0; i < lanes; i++) picks[i] = (int)min_i64(first + i, x->lanes);
  return kir_shuffle(k, x, kir_splat(k, filler, x->lanes), picks, lanes);
}

kir_value *elementwise_pad(kir_function *k, kir_value *x, int lanes, kir_value *filler) {
  return x->lanes == lanes ? x : run_of_lanes(k, x, 0, lanes, filler);
}

kir_value *elementwise_across(kir_function *k, ir_op combiner, kir_value *x) {
  kir_value *identity = elementwise_identity(k, combiner, x->dtype);
  for (int half = KIR_MAX_LANES / 2; half >= 1; half /= 2) {
    if (x->lanes <= half) continue;
    kir_value *halves[3] = {run_of_lanes(k, x, 0, half, identity),
                            run_of_lanes(k, x, half, half, identity)};
    x = elementwise_emit(k, combiner, x->dtype, halves);
  }
  return x;
}
