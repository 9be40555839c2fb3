// The elementwise ops. In each loop, A, B and C are the operands' elements.
#include "runtime/interp/loops.h"
#include "runtime/interp/special.h"

#include <math.h>
#include <string.h>

typedef struct operands {
  const void *a, *b, *c;
  void *out;
  int64_t count;
} operands;

#define EACH(put, dtype, value)                                                                    \
  for (int64_t i = 0; i < t.count; i++) put(dtype, t.out, i, value)
#define TEST(holds) EACH(put_integer, PLAN_BOOL, holds)

// ---- Floats ----

#define A get_real(dtype, t.a, i)
#define B get_real(dtype, t.b, i)
#define C get_real(dtype, t.c, i)
#define MAP(value) EACH(put_real, dtype, value)

#define MATHS_CASE(id, name, arity, ...)                                                           \
  case OP_##id: MAP(name(MATHS_OPERANDS(arity, A, B))); break;

GENERIC bool map_reals(plan_dtype dtype, ir_op op, operands t) {
  switch (op) {
    IR_MATHS(MATHS_CASE)
  case OP_NEG: MAP(-A); break;
  case OP_ABS: MAP(fabs(A)); break;
  case OP_FLOOR: MAP(floor(A)); break;
  case OP_ROUND: MAP(rint(A)); break;
  case OP_SQRT: MAP(sqrt(A)); break;
  case OP_ADD: MAP(A + B); break;
  case OP_SUB: MAP(A - B); break;
  case OP_MUL: MAP(A * B); break;
  case OP_DIV: MAP(A / B); break;
  case OP_FMOD: MAP(fmod(A, B)); break;
  case OP_MAX: MAP(real_max(A, B)); break;
  case OP_MIN: MAP(real_min(A, B)); break;
  case OP_FMA: MAP(dtype == PLAN_F64 ? fma(A, B, C) : fmaf((float)A, (float)B, (float)C)); break;
  case OP_EQ: TEST(A == B); break;
  case OP_NE: TEST(A != B); break;
  case OP_LT: TEST(A < B); break;
  case OP_LE: TEST(A <= B); break;
  default: return false;
  }
  return true;
}

#undef A
#undef B
#undef C
#undef MAP

// ---- Integers and bool ----

static int64_t quotient(plan_dtype dtype, int64_t a, int64_t b) {
  if (b == 0) return 0;
  if (!dtype_is_signed(dtype)) return (int64_t)((uint64_t)a / (uint64_t)b);
  return b == -1 ? wrapping_sub(0, a) : a / b;
}

#define A get_integer(dtype, t.a, i)
#define B get_integer(dtype, t.b, i)
#define MAP(value) EACH(put_integer, dtype, value)

GENERIC bool map_integers(plan_dtype dtype, ir_op op, operands t) {
  int width = dtype_bits(dtype);
  uint64_t own_bits = UINT64_MAX >> ((64 - width) & 63);
  switch (op) {
  case OP_NEG: MAP(wrapping_sub(0, A)); break;
  case OP_ABS: MAP(is_less(dtype, A, 0) ? wrapping_sub(0, A) : A); break;
  case OP_ADD: MAP(wrapping_add(A, B)); break;
  case OP_SUB: MAP(wrapping_sub(A, B)); break;
  case OP_MUL: MAP(wrapping_mul(A, B)); break;
  case OP_DIV: MAP(quotient(dtype, A, B)); break;
  case OP_FMOD: MAP(wrapping_sub(A, wrapping_mul(quotient(dtype, A, B), B))); break;
  case OP_MAX: MAP(integer_max(dtype, A, B)); break;
  case OP_MIN: MAP(integer_min(dtype, A, B)); break;
  case OP_AND: MAP(A & B); break;
  case OP_OR: MAP(A | B); break;
  case OP_XOR: MAP(A ^ B); break;
  case OP_SHL: MAP((int64_t)((uint64_t)A << (B & (width - 1)))); break;
  case OP_SHR: MAP((int64_t)(((uint64_t)A & own_bits) >> (B & (width - 1)))); break;
  case OP_EQ: TEST(A == B); break;
  case OP_NE: TEST(A != B); break;
  case OP_LT: TEST(is_less(dtype, A, B)); break;
  case OP_LE: TEST(!is_less(dtype, B, A)); break;
  default: return false;
  }
  return true;
}

// ---- Any dtype ----

GENERIC void map_numbers(plan_dtype dtype, ir_op op, operands t, bool *out_known) {
  *out_known = dtype_is_float(dtype) ? map_reals(dtype, op, t) : map_integers(dtype, op, t);
}

// Picks the tensor rather than the element, which needs no branch.
GENERIC void select_each(plan_dtype dtype, operands t) {
  const void *const sides[] = {t.c, t.b};
  for (int64_t i = 0; i < t.count; i++)
    move(dtype, sides[get_integer(PLAN_BOOL, t.a, i)], i, t.out, i);
}

// By way of double, a large integer would be rounded twice.
GENERIC double integer_to_real(plan_dtype to, plan_dtype from, int64_t x) {
  if (to == PLAN_F64) return ir_scalar_real(from, (ir_scalar){.integer = x});
  return dtype_is_signed(from) ? (float)x : (float)(uint64_t)x;
}

GENERIC void cast_between(plan_dtype to, plan_dtype from, operands t) {
  if (dtype_is_float(from) && dtype_is_float(to))
    EACH(put_real, to, get_real(from, t.a, i));
  else if (dtype_is_float(from))
    EACH(put_integer, to, ir_scalar_of(to, get_real(from, t.a, i)).integer);
  else if (dtype_is_float(to))
    EACH(put_real, to, integer_to_real(to, from, get_integer(from, t.a, i)));
  else
    EACH(put_integer, to, get_integer(from, t.a, i));
}

GENERIC void cast_from(plan_dtype from, plan_dtype to, operands t) {
  WITH_DTYPE(to, cast_between, from, t);
}

bool interp_elementwise(const ir_node *node, void *const *inputs, void *out) {
  int last = node->input_count - 1; // it stands in for the operands that the op lacks
  operands t = {inputs[0], inputs[last > 0], inputs[last], out, ir_count(node)};
  plan_dtype dtype = ir_dtype(node->inputs[last]);
  bool known = true;
  if (node->op == OP_CAST)
    WITH_DTYPE(dtype, cast_from, ir_dtype(node), t);
  else if (node->op == OP_BITCAST)
    memcpy(out, inputs[0], (size_t)ir_bytes(node));
  else if (node->op == OP_SELECT)
    WITH_DTYPE(dtype, select_each, t);
  else
    WITH_DTYPE(dtype, map_numbers, node->op, t, &known);
  return known;
}
