// Indices, integers and bools in the integer registers.
#include "codegen/x86/selector.h"

#include <limits.h>

static bool is_small_number(const selector *s, x86_value x, int64_t *out_number) {
  return x86_is_uniform(s, x, 8, out_number) && x86_fits_32_bits(*out_number);
}

static bool is_power_of_two(int64_t x) { return x > 0 && !(x & (x - 1)); }

x86_op x86_extension(plan_dtype dtype) {
  bool is_signed = dtype_is_signed(dtype);
  switch (dtype_bits(dtype)) {
  case 8: return is_signed ? X86_FROM_I8 : X86_FROM_U8;
  case 16: return is_signed ? X86_FROM_I16 : X86_FROM_U16;
  case 32: return is_signed ? X86_FROM_I32 : X86_FROM_U32;
  default: return X86_MOV;
  }
}

x86_value x86_extend(selector *s, x86_value x, plan_dtype dtype) {
  int64_t number;
  if (dtype_bits(dtype) == 64) return x;
  if (x86_is_uniform(s, x, 8, &number)) return x86_number(s, dtype_wrap(dtype, number));
  return x86_on_integers(s, x86_extension(dtype), 0, x, 0);
}

// ---- Indices ----

// It starts at 0. The loop's end gives it its step.
static x86_value counter_of(selector *s, x86_scope *loop, int64_t scale) {
  x86_region *region = loop->region;
  VEC_EACH (counter, loop->counters)
    if (counter->scale == scale) return region->carried.items[counter->carried].current;
  VEC_PUSH(s->code->arena, loop->counters, (x86_counter){scale, region->carried.count});
  x86_carried fresh = {x86_number(s, 0)};
  fresh.current = x86_new_value(s->code, 8, loop->depth);
  fresh.result = x86_new_value(s->code, 8, loop->depth - 1);
  VEC_PUSH(s->code->arena, region->carried, fresh);
  return fresh.current;
}

x86_value x86_times(selector *s, x86_value x, int64_t scale) {
  int64_t number;
  if (scale == 1) return x;
  if (x86_is_uniform(s, x, 8, &number))
    return x86_number(s, (int64_t)((uint64_t)number * (uint64_t)scale));
  if (scale == -1) return x86_on_integers(s, X86_SUB, x86_number(s, 0), x, 0);
  if (!x86_fits_32_bits(scale)) return x86_on_integers(s, X86_IMUL, x, x86_number(s, scale), 0);
  for (x86_scope *scope = s->scope; scope && scale; scope = scope->outer)
    if (scope->turn == x) return counter_of(s, scope, scale);
  return is_power_of_two(scale)
             ? x86_on_integers(s, X86_SHL_NUMBER, 0, x, __builtin_ctzll((uint64_t)scale))
             : x86_on_integers(s, X86_IMUL_NUMBER, 0, x, scale);
}

x86_value x86_add_scaled(selector *s, x86_value a, x86_value x, int64_t scale) {
  if (!a) return x86_times(s, x, scale);
  if (scale == -1) return x86_on_integers(s, X86_SUB, a, x, 0);
  x86_address sum = is_power_of_two(scale) && scale <= 8
                        ? (x86_address){a, x, __builtin_ctzll((uint64_t)scale)}
                        : (x86_address){a, x86_times(s, x, scale)};
  return x86_emit_at(s, (x86_instruction){X86_LEA}, sum);
}

x86_value x86_plus(selector *s, x86_value x, int64_t constant) {
  if (!x) return x86_number(s, constant);
  return constant ? x86_emit_at(s, (x86_instruction){X86_LEA}, (x86_address){x, .offset = constant})
                  : x;
}

// Outer loops' terms come first, so that the start of the sum leaves the inner loops.
x86_value x86_add_terms(selector *s, x86_value start, const kir_index *index, int64_t scale,
                        int least, int most) {
  for (int depth = least; depth <= most && depth <= s->scope->depth; depth++) {
    for (const struct kir_term *term = index->terms; term < index->terms + index->count; term++) {
      x86_value atom = s->values[term->atom->id].at[0];
      if (term->atom->lanes == 1 && s->code->values.items[atom].depth == depth)
        start = x86_add_scaled(s, start, atom, term->scale * scale);
    }
  }
  return start;
}

x86_value x86_scalar_index(selector *s, const kir_index *index) {
  return x86_plus(s, x86_add_terms(s, 0, index, 1, 0, INT_MAX), index->constant);
}

// For x < 2^63 and 2^(b - 1) < d < 2^b, x / d is x * ceil(2^(63 + b) / d) / 2^(63 + b).
x86_value x86_divide_index(selector *s, const kir_value *v) {
  x86_value x = x86_scalar_index(s, v->index), quotient = x;
  int64_t divisor = v->constant.integer;
  int bits = 64 - __builtin_clzll((uint64_t)divisor);
  if (!is_power_of_two(divisor)) {
    uint64_t inverse = 0, rest = 1;
    for (int i = 0; i < 63 + bits; i++) { // long division
      rest *= 2;
      inverse = 2 * inverse + (rest >= (uint64_t)divisor);
      rest -= inverse & 1 ? (uint64_t)divisor : 0;
    }
    x86_value factor = x86_number(s, (int64_t)(inverse + 1));
    quotient = x86_emit(s, (x86_instruction){X86_HIGH_PRODUCT, .in = {0, x, 0, factor}});
  } else if (v->op == KIR_REM && x86_fits_32_bits(divisor)) {
    return x86_on_integers(s, X86_AND_NUMBER, 0, x, divisor - 1);
  }
  quotient = x86_on_integers(s, X86_SHR_NUMBER, 0, quotient, bits - 1);
  return v->op == KIR_QUOT ? quotient : x86_add_scaled(s, x, quotient, -divisor);
}

// ---- Conditions ----

x86_instruction x86_comparison(selector *s, x86_value a, x86_value b) {
  int64_t number;
  return is_small_number(s, b, &number)
             ? (x86_instruction){X86_CMP_NUMBER, 0, {0, 0, a}, (int32_t)number, .reads = 8}
             : (x86_instruction){X86_CMP, 0, {a, 0, b}, .reads = 8};
}

// Bits of which some are set if a lane of the mask is.
static x86_value signs_of(selector *s, const x86_parts *mask) {
  x86_value whole = 0, rest = 0;
  for (int i = 0; i < x86_part_count(mask); i++) {
    int slots = x86_lanes_in_part(mask, i) * mask->width / 4;
    x86_value part = mask->at[i];
    if (4 * slots == X86_VECTOR_BYTES) {
      whole = whole ? x86_on_vectors(s, X86_VOR, X86_VECTOR_BYTES, whole, part, 0) : part;
      continue;
    }
    rest = x86_on_vectors(s, X86_VMOVMSKPS, x86_part_bytes(mask, i), 0, part, 0);
    rest = x86_on_integers(s, X86_AND_NUMBER, 0, rest, mask->lanes == 1 ? 1 : (1 << slots) - 1);
  }
  if (whole) whole = x86_on_vectors(s, X86_VMOVMSKPS, X86_VECTOR_BYTES, 0, whole, 0);
  return whole && rest ? x86_on_integers(s, X86_OR, whole, rest, 0) : whole ? whole : rest;
}

x86_value x86_scalar(selector *s, const kir_value *v) {
  const x86_parts *x = &s->values[v->id];
  return x->width ? signs_of(s, x) : x->at[0];
}

static x86_condition condition_of(ir_op op, plan_dtype dtype) {
  if (op == OP_EQ || op == OP_NE) return op == OP_EQ ? X86_EQUAL : X86_UNEQUAL;
  if (dtype == PLAN_U64) return op == OP_LT ? X86_BELOW : X86_BELOW_OR_EQUAL;
  return op == OP_LT ? X86_LESS : X86_LESS_OR_EQUAL;
}

x86_instruction x86_test(selector *s, const kir_value *v, x86_condition *out_holds) {
  if (v->op == KIR_ALU && op_is_comparison(v->alu) && !dtype_is_float(v->args[0]->dtype)) {
    *out_holds = condition_of(v->alu, v->args[0]->dtype);
    x86_value a = x86_scalar(s, v->args[0]);
    return x86_comparison(s, a, x86_scalar(s, v->args[1]));
  }
  *out_holds = X86_UNEQUAL;
  x86_value bits = x86_scalar(s, v->op == KIR_ANY ? v->args[0] : v);
  return x86_comparison(s, bits, x86_number(s, 0));
}

x86_value x86_choose(selector *s, x86_instruction test, x86_condition holds, x86_value then,
                     x86_value otherwise) {
  x86_emit(s, test);
  return x86_on_integers(s, X86_CMOV + (int)holds, otherwise, then, 0);
}

// ---- Arithmetic ----

// Shifts are masked, and are faster if their count is then still a number.
static x86_value and_bits(selector *s, x86_value a, x86_value b) {
  int64_t x, y;
  if (x86_is_uniform(s, a, 8, &x) && x86_is_uniform(s, b, 8, &y)) return x86_number(s, x & y);
  return x86_on_integers(s, X86_AND, a, b, 0);
}

static x86_value shift(selector *s, const kir_value *v, x86_value a, x86_value b) {
  bool is_left = v->alu == OP_SHL;
  int64_t count;
  if (!is_left) a = x86_extend(s, a, dtype_unsigned(v->dtype));
  if (is_small_number(s, b, &count))
    return x86_on_integers(s, is_left ? X86_SHL_NUMBER : X86_SHR_NUMBER, 0, a, count & 63);
  return x86_emit(s, (x86_instruction){is_left ? X86_SHLX : X86_SHRX, 0, {0, b, a}, .reads = 8});
}

// Those whose result may leave the dtype's range.
static x86_value wrapping(selector *s, const kir_value *v, x86_value a, x86_value b) {
  x86_value zero = x86_number(s, 0);
  int64_t number;
  bool is_by_number = b && is_small_number(s, b, &number);
  switch (v->alu) {
  case OP_NEG: return x86_add_scaled(s, zero, a, -1);
  case OP_ABS: {
    x86_value negated = dtype_is_signed(v->dtype) ? x86_add_scaled(s, zero, a, -1) : a;
    return x86_choose(s, x86_comparison(s, a, zero), X86_LESS, negated, a);
  }
  case OP_ADD: return is_by_number ? x86_plus(s, a, number) : x86_add_scaled(s, a, b, 1);
  case OP_SUB: return is_by_number ? x86_plus(s, a, -number) : x86_add_scaled(s, a, b, -1);
  case OP_MUL:
    return is_by_number ? x86_times(s, a, number) : x86_on_integers(s, X86_IMUL, a, b, 0);
  case OP_SHL:
  case OP_SHR: return shift(s, v, a, b);
  default: return a; // a cast
  }
}

x86_value x86_select_scalar(selector *s, const kir_value *v) {
  x86_condition holds;
  if (v->op == KIR_ANY || op_is_comparison(v->alu)) {
    x86_instruction test = x86_test(s, v, &holds);
    x86_value one = x86_number(s, 1);
    return x86_choose(s, test, holds, one, x86_number(s, 0));
  }
  x86_value a = x86_scalar(s, v->args[0]), b = v->args[1] ? x86_scalar(s, v->args[1]) : 0;
  switch (v->alu) {
  case OP_SELECT: {
    x86_value otherwise = x86_scalar(s, v->args[2]);
    x86_instruction test = x86_test(s, v->args[0], &holds);
    return x86_choose(s, test, holds, b, otherwise);
  }
  case OP_MIN:
  case OP_MAX:
    if (a == b) return a;
    return x86_choose(s, x86_comparison(s, a, b),
                      (x86_condition)(condition_of(OP_LT, v->dtype) ^ (v->alu == OP_MIN)), b, a);
  case OP_AND: return and_bits(s, a, b);
  case OP_OR: return x86_on_integers(s, X86_OR, a, b, 0);
  case OP_XOR: return x86_on_integers(s, X86_XOR, a, b, 0);
  case OP_DIV:
  case OP_FMOD: {
    x86_op op = v->dtype == PLAN_U64 ? X86_UNSIGNED_QUOTIENT : X86_QUOTIENT;
    return x86_emit(s, (x86_instruction){op + (v->alu == OP_FMOD), .in = {0, a, 0, b}});
  }
  default: return x86_extend(s, wrapping(s, v, a, b), v->dtype);
  }
}
