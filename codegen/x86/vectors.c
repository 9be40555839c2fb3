// Arithmetic in the vector registers: floats, and vectors of integers and bools.
#include "codegen/x86/selector.h"

// One register's worth of a value.
typedef struct part {
  selector *s;
  plan_dtype dtype; // of the operands
  int lanes;        // of the whole value
  int width, bytes;
} part;

static x86_value apply(part p, x86_op op, x86_value a, x86_value b) {
  return x86_on_vectors(p.s, op, p.bytes, a, b, 0);
}

static x86_value uniform(part p, int64_t bits) { return x86_uniform(p.s, p.width, bits); }
static x86_value sign_bit(part p) { return uniform(p, p.width == 8 ? INT64_MIN : INT32_MIN); }
static x86_value invert(part p, x86_value x) { return apply(p, X86_VXOR, x, uniform(p, -1)); }

static bool is_zero(part p, x86_value x) {
  int64_t bits;
  return x86_is_uniform(p.s, x, p.width, &bits) && bits == 0;
}

static x86_value choose(part p, x86_value mask, x86_value then, x86_value otherwise) {
  if (is_zero(p, otherwise)) return apply(p, X86_VAND, mask, then);
  if (is_zero(p, then)) return apply(p, X86_VANDN, mask, otherwise);
  return x86_emit(
      p.s, (x86_instruction){X86_VBLENDVPS, p.bytes, {0, otherwise, then, mask}, .reads = p.bytes});
}

// ---- Floats ----

static x86_value on_floats(part p, x86_op op, x86_value a, x86_value b, int immediate) {
  return x86_emit(p.s, (x86_instruction){x86_for_floats(op, p.lanes, p.width),
                                         p.bytes,
                                         {0, a, b},
                                         immediate,
                                         .reads = p.lanes == 1 ? p.width : p.bytes});
}

// Multiplying by the inverse of a power of two is exact, if both are normal.
static x86_value divide_floats(part p, x86_value a, x86_value b) {
  int fraction = p.width == 8 ? 52 : 23;
  int64_t bits, twice_bias = p.width == 8 ? 2046 : 254;
  if (!x86_is_uniform(p.s, b, p.width, &bits) || bits & (((int64_t)1 << fraction) - 1) ||
      bits >> fraction < 1 || bits >> fraction >= twice_bias)
    return on_floats(p, X86_VDIV, a, b, 0);
  return on_floats(p, X86_VMUL, a, uniform(p, (twice_bias << fraction) - bits), 0);
}

static x86_value float_op(part p, ir_op op, x86_value a, x86_value b) {
  enum { EQUAL = 0, LESS = 1, LESS_OR_EQUAL = 2, UNEQUAL = 4, TO_EVEN = 8, DOWN = 9 };
  x86_op round = p.width == 8 ? X86_VROUNDPD : X86_VROUNDPS;
  switch (op) {
  case OP_NEG: return apply(p, X86_VXOR, a, sign_bit(p));
  case OP_ABS: return apply(p, X86_VAND, a, uniform(p, p.width == 8 ? INT64_MAX : INT32_MAX));
  case OP_FLOOR: return x86_on_vectors(p.s, round, p.bytes, 0, a, DOWN);
  case OP_ROUND: return x86_on_vectors(p.s, round, p.bytes, 0, a, TO_EVEN);
  case OP_SQRT: return on_floats(p, X86_VSQRT, p.lanes == 1 ? a : 0, a, 0);
  case OP_ADD: return on_floats(p, X86_VADD, a, b, 0);
  case OP_SUB: return on_floats(p, X86_VSUB, a, b, 0);
  case OP_MUL: return on_floats(p, X86_VMUL, a, b, 0);
  case OP_DIV: return divide_floats(p, a, b);
  case OP_MIN: return on_floats(p, X86_VMIN, a, b, 0); // a < b ? a : b
  case OP_MAX: return on_floats(p, X86_VMAX, a, b, 0); // a > b ? a : b
  case OP_EQ: return on_floats(p, X86_VCMP | X86_COMMUTES, a, b, EQUAL);
  case OP_NE: return on_floats(p, X86_VCMP | X86_COMMUTES, a, b, UNEQUAL);
  default: return on_floats(p, X86_VCMP, a, b, op == OP_LT ? LESS : LESS_OR_EQUAL);
  }
}

// ---- Integers ----

static x86_value shift_by(part p, ir_op op, x86_value x, int count) {
  x86_op left = p.width == 8 ? X86_VPSLLQ : X86_VPSLLD;
  x86_op right = p.width == 8 ? X86_VPSRLQ : X86_VPSRLD;
  return count ? x86_on_vectors(p.s, op == OP_SHL ? left : right, p.bytes, 0, x, count) : x;
}

static x86_value multiply(part p, x86_value a, x86_value b) {
  int64_t bits;
  bool is_known = x86_is_uniform(p.s, b, p.width, &bits);
  if (is_known && bits > 0 && !(bits & (bits - 1)))
    return shift_by(p, OP_SHL, a, __builtin_ctzll((uint64_t)bits));
  if (p.width == 4) return apply(p, X86_VPMULLD, a, b);
  x86_value middle = apply(p, X86_VPMULUDQ, shift_by(p, OP_SHR, a, 32), b);
  if (!is_known || bits >> 32)
    middle = apply(p, X86_VPADDQ, middle, apply(p, X86_VPMULUDQ, a, shift_by(p, OP_SHR, b, 32)));
  middle = shift_by(p, OP_SHL, middle, 32);
  return apply(p, X86_VPADDQ, middle, apply(p, X86_VPMULUDQ, a, b));
}

// The machine compares only with signs, and true is -1.
static x86_value less(part p, x86_value a, x86_value b) {
  x86_op greater = p.width == 8 ? X86_VPCMPGTQ : X86_VPCMPGTD;
  if (p.dtype == PLAN_BOOL) return apply(p, greater, a, b);
  if (p.dtype == PLAN_U32 || p.dtype == PLAN_U64) {
    a = apply(p, X86_VXOR, a, sign_bit(p));
    b = apply(p, X86_VXOR, b, sign_bit(p));
  }
  return apply(p, greater, b, a);
}

// Beside a constant that is far from the dtype's ends, it takes no inverting.
static x86_value less_or_equal(part p, x86_value a, x86_value b) {
  int64_t bits;
  bool is_signed = p.dtype == PLAN_I32 || p.dtype == PLAN_I64;
  if (is_signed && x86_is_uniform(p.s, a, p.width, &bits) && bits >= 0 && bits < INT32_MAX)
    return less(p, uniform(p, bits - 1), b);
  if (is_signed && x86_is_uniform(p.s, b, p.width, &bits) && bits >= 0 && bits < INT32_MAX)
    return less(p, a, uniform(p, bits + 1));
  return invert(p, less(p, b, a));
}

static x86_value extreme(part p, ir_op op, x86_value a, x86_value b) {
  if (p.width == 8) return choose(p, op == OP_MIN ? less(p, a, b) : less(p, b, a), a, b);
  if (dtype_is_signed(p.dtype)) return apply(p, op == OP_MIN ? X86_VPMINSD : X86_VPMAXSD, a, b);
  return apply(p, op == OP_MIN ? X86_VPMINUD : X86_VPMAXUD, a, b);
}

static x86_value integer_op(part p, ir_op op, x86_value a, x86_value b) {
  bool is_wide = p.width == 8;
  int64_t count;
  switch (op) {
  case OP_NEG: return integer_op(p, OP_SUB, uniform(p, 0), a);
  case OP_ABS:
    return dtype_is_signed(p.dtype) ? extreme(p, OP_MAX, a, integer_op(p, OP_NEG, a, 0)) : a;
  case OP_ADD: return apply(p, is_wide ? X86_VPADDQ : X86_VPADDD, a, b);
  case OP_SUB: return apply(p, is_wide ? X86_VPSUBQ : X86_VPSUBD, a, b);
  case OP_MUL: return multiply(p, a, b);
  case OP_MIN:
  case OP_MAX: return extreme(p, op, a, b);
  case OP_AND: return apply(p, p.dtype == PLAN_BOOL ? X86_VAND : X86_VPAND, a, b);
  case OP_OR: return apply(p, p.dtype == PLAN_BOOL ? X86_VOR : X86_VPOR, a, b);
  case OP_XOR: return apply(p, p.dtype == PLAN_BOOL ? X86_VXOR : X86_VPXOR, a, b);
  case OP_SHL:
  case OP_SHR:
    if (x86_is_uniform(p.s, b, p.width, &count)) return shift_by(p, op, a, (int)(count & 63));
    return apply(p, (op == OP_SHL ? X86_VPSLLV : X86_VPSRLV) | (is_wide ? X86_W : 0), a, b);
  case OP_EQ: return apply(p, is_wide ? X86_VPCMPEQQ : X86_VPCMPEQD, a, b);
  case OP_NE: return invert(p, integer_op(p, OP_EQ, a, b));
  case OP_LT: return less(p, a, b);
  default: return less_or_equal(p, a, b);
  }
}

// ---- Whole values ----

static part part_of(selector *s, plan_dtype dtype, const x86_parts *x, int number) {
  return (part){s, dtype, x->lanes, x->width, x86_part_bytes(x, number)};
}

static x86_parts on_parts(selector *s, ir_op op, plan_dtype dtype, x86_parts a,
                          const x86_parts *b) {
  for (int i = 0; i < x86_part_count(&a); i++)
    a.at[i] = (dtype_is_float(dtype) ? float_op : integer_op)(part_of(s, dtype, &a, i), op, a.at[i],
                                                              b ? b->at[i] : 0);
  return a;
}

static bool is_op(const kir_value *v, ir_op op) { return v->op == KIR_ALU && v->alu == op; }

// The instruction negates the product, or the term, for nothing.
static x86_parts multiply_add(selector *s, const kir_value *v) {
  enum { FOR_SCALARS = 1, NEGATED_TERM = 2, NEGATED_PRODUCT = 4 };
  const x86_parts *x[3];
  x86_op op =
      X86_VFMADD231 | (v->lanes == 1 ? FOR_SCALARS : 0) | (v->dtype == PLAN_F64 ? X86_W : 0);
  for (int i = 0; i < 3; i++) {
    bool is_negated = is_op(v->args[i], OP_NEG) && v->args[i]->block == v->block;
    x[i] = &s->values[(is_negated ? v->args[i]->args[0] : v->args[i])->id];
    if (is_negated) op ^= i == 2 ? NEGATED_TERM : NEGATED_PRODUCT;
  }
  x86_parts sum = *x[2];
  for (int i = 0; i < x86_part_count(&sum); i++) {
    int bytes = x86_part_bytes(&sum, i);
    sum.at[i] = x86_emit(s, (x86_instruction){op,
                                              bytes,
                                              {sum.at[i], x[0]->at[i], x[1]->at[i]},
                                              .reads = v->lanes == 1 ? sum.width : bytes});
  }
  return sum;
}

static x86_parts select_between(selector *s, const kir_value *v) {
  const kir_value *test = v->args[0], *a = v->args[1], *b = v->args[2];
  x86_parts then = x86_vectors(s, a, 4), otherwise = x86_vectors(s, b, 4);
  if (is_op(test, OP_LT) && dtype_is_float(v->dtype)) {
    if (test->args[0] == a && test->args[1] == b)
      return on_parts(s, OP_MIN, v->dtype, then, &otherwise);
    if (test->args[0] == b && test->args[1] == a)
      return on_parts(s, OP_MAX, v->dtype, then, &otherwise);
  }
  x86_parts mask = x86_vectors(s, test, then.width);
  for (int i = 0; i < x86_part_count(&then); i++)
    then.at[i] = choose(part_of(s, v->dtype, &then, i), mask.at[i], then.at[i], otherwise.at[i]);
  return then;
}

x86_parts x86_select_vector(selector *s, const kir_value *v) {
  if (v->alu == OP_FMA) return multiply_add(s, v);
  if (v->alu == OP_SELECT) return select_between(s, v);
  const kir_value *a = v->args[0], *b = v->args[1];
  ir_op op = v->alu;
  if (op == OP_ADD && is_op(b, OP_NEG) && b->block == v->block) {
    op = OP_SUB;
    b = b->args[0];
  }
  int width = s->values[(b && a->op == KIR_SPLAT ? b : a)->id].width;
  x86_parts left = x86_vectors(s, a, width), right = b ? x86_vectors(s, b, width) : left;
  return on_parts(s, op, a->dtype, left, &right);
}

// ---- Indices ----

static x86_parts vector_term(selector *s, const struct kir_term *term, int width) {
  x86_parts x = {term->atom->lanes, width};
  if (term->atom->op == KIR_LANE) {
    for (int i = 0; i < x86_part_count(&x); i++)
      x.at[i] = x86_ramp(s, width, term->scale * i * (X86_VECTOR_BYTES / width), term->scale);
    return x;
  }
  x = s->values[term->atom->id];
  if (width == 4) x = x86_narrow(s, &x, 0);
  x86_parts scale = x86_in_all_parts(x86_uniform(s, width, term->scale), x.lanes, width);
  return on_parts(s, OP_MUL, PLAN_I64, x, &scale);
}

x86_parts x86_vector_index(selector *s, const kir_index *index, int width) {
  x86_value start = x86_scalar_index(s, index);
  x86_parts sum = {0};
  if (start != x86_number(s, 0)) sum = x86_splat(s, start, kir_index_lanes(index), width);
  for (const struct kir_term *term = index->terms; term < index->terms + index->count; term++) {
    if (term->atom->lanes == 1) continue;
    x86_parts x = vector_term(s, term, width);
    sum = sum.lanes ? on_parts(s, OP_ADD, PLAN_I64, sum, &x) : x;
  }
  return sum;
}

// For x < 2^31 and d <= 2^b, x / d is x * ceil(2^(31 + b) / d) / 2^(31 + b).
x86_parts x86_divide_vector_index(selector *s, const kir_value *v) {
  x86_parts x = x86_vector_index(s, v->index, 8);
  int64_t divisor = v->constant.integer;
  int bits = divisor == 1 ? 0 : 64 - __builtin_clzll((uint64_t)divisor - 1);
  int64_t inverse = ceil_div((int64_t)1 << (31 + bits), divisor);
  for (int i = 0; i < x86_part_count(&x); i++) {
    part p = part_of(s, PLAN_I64, &x, i);
    x86_value quotient =
        shift_by(p, OP_SHR, apply(p, X86_VPMULUDQ, x.at[i], uniform(p, inverse)), 31 + bits);
    x.at[i] = v->op == KIR_QUOT ? quotient
                                : apply(p, X86_VPSUBQ, x.at[i],
                                        apply(p, X86_VPMULUDQ, quotient, uniform(p, divisor)));
  }
  return x;
}
