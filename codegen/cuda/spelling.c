// How CUDA spells the kernel IR's types, constants and arithmetic, one lane at a time.
#include "codegen/cuda/print.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

// ---- Types ----

// Half floats are their bits, and a bool is a byte. The prelude defines the other integers.
const char *cuda_stored_type(plan_dtype dtype) {
  if (dtype_kind_of(dtype) == KIND_FLOAT) return dtype == PLAN_F32 ? "float" : "double";
  if (dtype == PLAN_I32) return "int";
  return plan_dtype_name(dtype_is_signed(dtype) ? dtype : dtype_unsigned(dtype));
}

// 64-bit arithmetic takes two registers and several instructions, so an i64 is an int if it fits.
static bool is_narrowed(const kir_value *v) {
  return v->dtype == PLAN_I64 && v->least > INT32_MIN && v->most < INT32_MAX;
}

const char *cuda_type_of(const kir_value *v) {
  return v->dtype == PLAN_BOOL ? "bool" : is_narrowed(v) ? "int" : cuda_stored_type(v->dtype);
}

// ---- Constants ----

static const char *integer_literal(arena *a, int64_t value) {
  if (value == INT64_MIN) return "(-9223372036854775807LL - 1)";
  if (value == INT32_MIN) return "(-2147483647 - 1)";
  const char *suffix = llabs(value) > INT32_MAX ? "LL" : "";
  return arena_printf(a, value < 0 ? "(%lld%s)" : "%lld%s", (long long)value, suffix);
}

// Narrower integers are promoted to int, and so compare rightly with any literal.
static const char *typed_literal(arena *a, plan_dtype dtype, int64_t value) {
  if (!dtype_is_unsigned(dtype) || dtype_bits(dtype) < 32) return integer_literal(a, value);
  return arena_printf(a, "%lluU%s", (unsigned long long)value, dtype == PLAN_U64 ? "LL" : "");
}

// A fraction is a whole number times a power of two, which no compiler or locale can misread.
static const char *real_literal(arena *a, plan_dtype dtype, double value) {
  const char *suffix = dtype == PLAN_F32 ? "f" : "";
  if (!isfinite(value)) {
    const char *bits = isnan(value) ? "0x7fc00000" : value > 0 ? "0x7f800000" : "(int)0xff800000";
    return arena_printf(a, "%s__int_as_float(%s)", dtype == PLAN_F32 ? "" : "(double)", bits);
  }
  if (signbit(value)) return arena_printf(a, "(-%s)", real_literal(a, dtype, -value));
  if (value == floor(value) && value <= INT32_MAX)
    return arena_printf(a, "%d.0%s", (int)value, suffix);
  int exponent;
  uint64_t digits = (uint64_t)ldexp(frexp(value, &exponent), 53);
  int zeros = __builtin_ctzll(digits);
  return arena_printf(a, "0x%llxp%d%s", (unsigned long long)(digits >> zeros),
                      exponent - 53 + zeros, suffix);
}

// ---- Operands and indices ----

const char *cuda_operand(const cuda_printer *p, const kir_value *v, int lane) {
  if (v->lanes == 1) lane = 0;
  switch (v->op) {
  case KIR_CONST:
    return dtype_is_float(v->dtype) ? real_literal(p->arena, v->dtype, v->constant.real)
                                    : typed_literal(p->arena, v->dtype, v->constant.integer);
  case KIR_LANE: return integer_literal(p->arena, lane);
  case KIR_SPLAT: return cuda_operand(p, v->args[0], 0);
  case KIR_SHUFFLE: {
    int pick = v->picks[lane], lanes = v->args[0]->lanes;
    return cuda_operand(p, v->args[pick >= lanes], pick % lanes);
  }
  default: return arena_printf(p->arena, v->lanes > 1 ? "v%d_%d" : "v%d", p->numbers[v->id], lane);
  }
}

// Whether an int holds every partial sum.
static bool index_is_narrow(const kir_index *index) {
  double reach = fabs((double)index->constant);
  for (const struct kir_term *term = index->terms; term < index->terms + index->count; term++)
    reach += fabs((double)term->scale) *
             fmax(1, fmax(fabs((double)term->atom->least), fabs((double)term->atom->most)));
  return reach < INT32_MAX;
}

const char *cuda_index(const cuda_printer *p, const kir_index *index, int lane) {
  text sum = {p->arena};
  int64_t constant = index->constant;
  bool is_narrow = index_is_narrow(index);
  for (const struct kir_term *term = index->terms; term < index->terms + index->count; term++) {
    if (term->atom->op == KIR_LANE) {
      constant += term->scale * lane;
      continue;
    }
    const char *sign = term->scale < 0 ? sum.length ? " - " : "-" : sum.length ? " + " : "";
    text_printf(&sum, "%s%s%s", sign, !is_narrow && is_narrowed(term->atom) ? "(i64)" : "",
                cuda_operand(p, term->atom, lane));
    if (llabs(term->scale) != 1) text_printf(&sum, " * %lld", llabs(term->scale));
  }
  if (!sum.length) return integer_literal(p->arena, constant);
  if (constant) text_printf(&sum, " %c %lld", constant < 0 ? '-' : '+', llabs(constant));
  return text_string(&sum);
}

// ---- Arithmetic ----

// $0 to $2 are the operands, $T is the result's type, $U is the unsigned type that an integer wraps
// in, $W is the unsigned type of its own width, and $F ends the name of a function on f32.
static const char *fill_in(const cuda_printer *p, const char *form, const kir_value *v, int lane) {
  text out = {p->arena};
  for (const char *mark; (mark = strchr(form, '$')); form = mark + 2) {
    const char *part = mark[1] == 'T'   ? cuda_type_of(v)
                       : mark[1] == 'U' ? (dtype_bits(v->dtype) == 64 ? "u64" : "u32")
                       : mark[1] == 'W' ? plan_dtype_name(dtype_unsigned(v->dtype))
                       : mark[1] == 'F' ? (v->dtype == PLAN_F32 ? "f" : "")
                                        : cuda_operand(p, v->args[mark[1] - '0'], lane);
    text_printf(&out, "%.*s%s", (int)(mark - form), form, part);
  }
  text_printf(&out, "%s", form);
  return text_string(&out);
}

// For floats, and if it differs, for integers.
static const char *const forms[OP_COUNT][2] = {
    [OP_NEG] = {"-$0", "($T)(0 - ($U)$0)"},
    [OP_ABS] = {"fabs$F($0)", "($T)($0 > 0 ? ($U)$0 : 0 - ($U)$0)"},
    [OP_FLOOR] = {"floor$F($0)"},
    [OP_ROUND] = {"rint$F($0)"},
    [OP_SQRT] = {"sqrt$F($0)"},
    [OP_FMA] = {"fma$F($0, $1, $2)"},
    [OP_CAST] = {"($T)$0"},
    [OP_ADD] = {"$0 + $1", "($T)(($U)$0 + ($U)$1)"},
    [OP_SUB] = {"$0 - $1", "($T)(($U)$0 - ($U)$1)"},
    [OP_MUL] = {"$0 * $1", "($T)(($U)$0 * ($U)$1)"},
    [OP_DIV] = {"$0 / $1"},
    [OP_FMOD] = {"$0 % $1"},
    [OP_MAX] = {"$0 < $1 ? $1 : $0"},
    [OP_MIN] = {"$1 < $0 ? $1 : $0"},
    [OP_AND] = {"$0 & $1"},
    [OP_OR] = {"$0 | $1"},
    [OP_XOR] = {"$0 ^ $1"},
    [OP_SHL] = {"($T)(($U)$0 << $1)"},
    [OP_SHR] = {"($T)(($W)$0 >> $1)"},
    [OP_EQ] = {"$0 == $1"},
    [OP_NE] = {"$0 != $1"},
    [OP_LT] = {"$0 < $1"},
    [OP_LE] = {"$0 <= $1"},
    [OP_SELECT] = {"$0 ? $1 : $2"},
};

static const char *bitcast_form(plan_dtype from, plan_dtype to) {
  return from == PLAN_F32   ? "($T)__float_as_int($0)"
         : from == PLAN_F64 ? "($T)__double_as_longlong($0)"
         : to == PLAN_F32   ? "__int_as_float((int)$0)"
         : to == PLAN_F64   ? "__longlong_as_double((i64)$0)"
                            : "($T)$0";
}

// Shuffles take nothing smaller than an int.
static const char *exchange(const cuda_printer *p, const kir_value *v, int lane) {
  const char *x = fill_in(p, plan_dtype_size(v->dtype) < 4 ? "(int)$0" : "($T)$0", v, lane);
  return v->args[1] ? arena_printf(p->arena, "__shfl_sync(0xffffffffu, %s, %s)", x,
                                   cuda_operand(p, v->args[1], lane))
                    : arena_printf(p->arena, "__shfl_xor_sync(0xffffffffu, %s, %d)", x,
                                   (int)v->constant.integer);
}

static const char *any_lane(const cuda_printer *p, const kir_value *mask) {
  text out = {p->arena};
  for (int i = 0; i < mask->lanes; i++)
    text_printf(&out, "%s%s", i ? " | " : "", cuda_operand(p, mask, i));
  return text_string(&out);
}

const char *cuda_expression(const cuda_printer *p, const kir_value *v, int lane) {
  switch (v->op) {
  case KIR_THREAD: return "threadIdx.x";
  case KIR_INDEX: return cuda_index(p, v->index, lane);
  case KIR_QUOT:
  case KIR_REM:
    return arena_printf(p->arena, "(%s)(%s) %c %lld", index_is_narrow(v->index) ? "u32" : "u64",
                        cuda_index(p, v->index, lane), v->op == KIR_QUOT ? '/' : '%',
                        (long long)v->constant.integer);
  case KIR_BITCAST: return fill_in(p, bitcast_form(v->args[0]->dtype, v->dtype), v, lane);
  case KIR_DOT:
    return fill_in(p,
                   v->constant.integer == KIR_BYTES_U8 ? "u8_dot_bytes($0, $1, $2)"
                                                       : "i8_dot_bytes($0, $1, $2)",
                   v, lane);
  case KIR_ANY: return any_lane(p, v->args[0]);
  case KIR_EXCHANGE: return exchange(p, v, lane);
  case KIR_MATRICES: return "0";
  case KIR_MULTIPLY: return cuda_operand(p, v->args[2], lane);
  case KIR_GET: return cuda_operand(p, v->args[0], lane);
  case KIR_ALU: {
    if (v->alu == OP_CAST && dtype_is_half(v->dtype))
      return fill_in(p, v->dtype == PLAN_F16 ? "to_f16($0)" : "to_bf16($0)", v, lane);
    if (v->alu == OP_CAST && v->args[0]->dtype == PLAN_BF16)
      return fill_in(p, "__uint_as_float((u32)$0 << 16)", v, lane);
    if (v->alu == OP_CAST && v->args[0]->dtype == PLAN_F16)
      return fill_in(p, "from_f16($0)", v, lane);
    const char *const *form = forms[v->alu];
    return fill_in(p, form[1] && !dtype_is_float(v->dtype) ? form[1] : form[0], v, lane);
  }
  default: arena_fail(p->arena, PLAN_INTERNAL_ERROR, "a CUDA kernel holds op %d", (int)v->op);
  }
}
