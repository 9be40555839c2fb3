// The notation that this folder's files are written in, so that their formulas read as
// formulas. Their coefficients come from fit.py, and are listed lowest power first.
#ifndef CODEGEN_MATHS_NOTATION_H
#define CODEGEN_MATHS_NOTATION_H

#include "codegen/kir/kir.h"

#include <math.h>

// A value, with the function that it belongs to.
typedef struct term {
  kir_function *k;
  kir_value *value;
} term;

#define MATHS_DECLARATION(id, name, arity, ...)                                                    \
  term maths_##name(MATHS_OPERANDS(arity, term, term));
IR_MATHS(MATHS_DECLARATION)
term maths_fmod(term x, term y);
// e^(high + low), where `low` is NULL or too small to change the exponent.
term maths_exp_of_sum(term high, const term *low);

// A number of twice the precision: the sum of two.
typedef struct pair {
  term high, low;
} pair;

pair maths_exact_product(term a, term b);

// ---- Types and constants ----

static inline plan_dtype dtype_of(term x) { return x.value->dtype; }
static inline bool is_f64(term x) { return dtype_of(x) == PLAN_F64; }
static inline int fraction_bits(term x) { return is_f64(x) ? 52 : 23; }
static inline int exponent_bias(term x) { return is_f64(x) ? 1023 : 127; }
static inline bool has_fma(term x) { return x.k->target->has_fma; }

// Constants with the dtype of x.
static inline term like(term x, double c) { return (term){x.k, kir_real(x.k, dtype_of(x), c)}; }
static inline term whole(term x, int64_t c) { return (term){x.k, kir_int(x.k, dtype_of(x), c)}; }
static inline term pick(term x, double f32, double f64) { return like(x, is_f64(x) ? f64 : f32); }

// Adding this to a float rounds it to a whole n, and leaves n + offset in the sum's low bits.
static inline term whole_shifter(term x, int offset) {
  return like(x, ldexp(1.5, fraction_bits(x)) + offset);
}

static inline term convert(term x, plan_dtype dtype) {
  return (term){x.k, kir_convert(x.k, x.value, dtype)};
}
static inline term bits_of(term x) {
  return (term){x.k, kir_bitcast(x.k, x.value, is_f64(x) ? PLAN_I64 : PLAN_I32)};
}
static inline term float_of(term n) {
  return (term){n.k, kir_bitcast(n.k, n.value, dtype_of(n) == PLAN_I64 ? PLAN_F64 : PLAN_F32)};
}

// ---- Arithmetic ----

static inline term unary(ir_op op, term x) { return (term){x.k, kir_unary(x.k, op, x.value)}; }
static inline term binary(ir_op op, term a, term b) {
  return (term){a.k, kir_binary(a.k, op, a.value, b.value)};
}

static inline term negate(term x) { return unary(OP_NEG, x); }
static inline term absolute(term x) { return unary(OP_ABS, x); }
static inline term round_down(term x) { return unary(OP_FLOOR, x); }
static inline term add(term a, term b) { return binary(OP_ADD, a, b); }
static inline term sub(term a, term b) { return binary(OP_SUB, a, b); }
static inline term mul(term a, term b) { return binary(OP_MUL, a, b); }
static inline term divide(term a, term b) { return binary(OP_DIV, a, b); }
static inline term mul_add(term a, term b, term c) {
  return (term){a.k, kir_apply(a.k, OP_FMA, a.value, b.value, c.value)};
}

term maths_polynomial(term x, const double *coefficients, int count);
// Of the table NAME_f32 or NAME_f64.
#define POLYNOMIAL(x, name)                                                                        \
  (is_f64(x) ? maths_polynomial(x, name##_f64, COUNT_OF(name##_f64))                               \
             : maths_polynomial(x, name##_f32, COUNT_OF(name##_f32)))

// ---- Bits. Right shifts bring zeros in. ----

static inline term bit_and(term a, term b) { return binary(OP_AND, a, b); }
static inline term bit_or(term a, term b) { return binary(OP_OR, a, b); }
static inline term bit_xor(term a, term b) { return binary(OP_XOR, a, b); }
static inline term shift_left(term n, int by) { return binary(OP_SHL, n, whole(n, by)); }
static inline term shift_right(term n, int by) { return binary(OP_SHR, n, whole(n, by)); }
static inline term low_bits(term n, int count) {
  return bit_and(n, whole(n, ((int64_t)1 << count) - 1));
}

// x, negated if the sign bit of `other` is set.
static inline term times_sign_of(term x, term other) {
  term sign = whole(bits_of(x), is_f64(x) ? INT64_MIN : INT32_MIN);
  return float_of(bit_xor(bits_of(x), bit_and(bits_of(other), sign)));
}

// ---- Conditions ----

static inline term equal(term a, term b) { return binary(OP_EQ, a, b); }
static inline term less(term a, term b) { return binary(OP_LT, a, b); }
static inline term less_equal(term a, term b) { return binary(OP_LE, a, b); }
static inline term both(term a, term b) { return binary(OP_AND, a, b); }
static inline term invert(term a) { return binary(OP_XOR, a, whole(a, 1)); }
static inline term choose(term condition, term a, term b) {
  return (term){a.k, kir_select(a.k, condition.value, a.value, b.value)};
}
// Both keep a NaN in x.
static inline term at_most(term x, term bound) { return choose(less(bound, x), bound, x); }
static inline term at_least(term x, term bound) { return choose(less(x, bound), bound, x); }

// ---- Rare branches. Every lane takes one, so it must leave the ordinary lanes as they are. ----

static inline void if_any(term condition) {
  kir_if(condition.k, kir_any(condition.k, condition.value));
}
static inline term variable_of(term x) { return (term){x.k, kir_var(x.k, x.value)}; }
static inline term current(term variable) {
  return (term){variable.k, kir_get(variable.k, variable.value)};
}
static inline void assign(term variable, term x) { kir_set(x.k, variable.value, x.value); }

#endif
