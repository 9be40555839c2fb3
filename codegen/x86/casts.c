// From one dtype to another.
#include "codegen/x86/selector.h"

static x86_parts each_part(selector *s, x86_parts x, x86_op op, x86_value other, int immediate) {
  for (int i = 0; i < x86_part_count(&x); i++)
    x.at[i] = x86_on_vectors(s, op, x86_part_bytes(&x, i), other, x.at[i], immediate);
  return x;
}

// Extends the low bits of each lane, as `dtype` says.
static x86_parts extend_lanes(selector *s, x86_parts x, plan_dtype dtype) {
  int spare = 32 - dtype_bits(dtype);
  if (spare <= 0) return x;
  if (dtype_is_signed(dtype))
    return each_part(s, each_part(s, x, X86_VPSLLD, 0, spare), X86_VPSRAD, 0, spare);
  return each_part(s, x, X86_VAND, x86_uniform(s, 4, (int64_t)dtype_max(dtype)), 0);
}

static int64_t bits_of_one(plan_dtype dtype) {
  return dtype == PLAN_F32 ? 0x3f800000 : dtype == PLAN_F64 ? 0x3ff0000000000000 : 1;
}

// ---- Between floats and integers ----

static x86_value scalar_to_float(selector *s, x86_value x, int width) {
  return x86_emit(s, (x86_instruction){x86_for_floats(X86_VCVTSI2S, 1, width),
                                       X86_HALF_BYTES,
                                       {0, x86_uniform(s, 4, 0), x},
                                       .reads = 8});
}

static x86_value scalar_to_integer(selector *s, x86_value x, int width) {
  return x86_emit(
      s, (x86_instruction){
             x86_for_floats(X86_VCVTTS2SI, 1, width), X86_HALF_BYTES, {0, 0, x}, .reads = width});
}

// Gives the result's bits, in an integer register.
static x86_value convert_lane(selector *s, const x86_parts *x, int lane, plan_dtype from,
                              plan_dtype to) {
  if (dtype_is_float(from))
    return scalar_to_integer(s, x86_splat(s, x86_lane(s, x, lane, PLAN_I64), 1, x->width).at[0],
                             x->width);
  x86_parts real = {1, x86_width_of(to)};
  real.at[0] = scalar_to_float(s, x86_lane(s, x, lane, from), real.width);
  return x86_lane(s, &real, 0, PLAN_I64);
}

// AVX2 converts vectors only to and from i32.
static x86_parts lane_by_lane(selector *s, const x86_parts *x, plan_dtype from, plan_dtype to) {
  x86_parts result = {x->lanes, x86_width_of(to)};
  int in_half = X86_HALF_BYTES / result.width;
  for (int first = 0, number = 0; first < x->lanes; first += in_half, number++) {
    x86_value half = x86_uniform(s, 4, 0), *part = &result.at[number / 2];
    for (int i = 0; i < in_half && first + i < x->lanes; i++)
      half = x86_emit(s, (x86_instruction){result.width == 8 ? X86_VPINSRQ : X86_VPINSRD,
                                           X86_HALF_BYTES,
                                           {0, half, convert_lane(s, x, first + i, from, to)},
                                           i,
                                           .reads = result.width});
    *part = number % 2 ? x86_join_halves(s, *part, half) : half;
  }
  return result;
}

static x86_parts i32_to_floats(selector *s, const x86_parts *x, plan_dtype to) {
  return to == PLAN_F64 ? x86_widen(s, x, X86_VCVTDQ2PD) : each_part(s, *x, X86_VCVTDQ2PS, 0, 0);
}

// Each 16 bits convert exactly, so only their sum is rounded.
static x86_parts u32_to_floats(selector *s, const x86_parts *x, plan_dtype to) {
  x86_parts high = each_part(s, *x, X86_VPSRLD, 0, 16), low = extend_lanes(s, *x, PLAN_U16);
  high = i32_to_floats(s, &high, to);
  low = i32_to_floats(s, &low, to);
  x86_value scale = x86_uniform(s, low.width, to == PLAN_F64 ? 0x40f0000000000000 : 0x47800000);
  for (int i = 0; i < x86_part_count(&low); i++) {
    int bytes = x86_part_bytes(&low, i);
    low.at[i] = x86_emit(s, (x86_instruction){X86_VFMADD231 | (to == PLAN_F64 ? X86_W : 0),
                                              bytes,
                                              {low.at[i], high.at[i], scale},
                                              .reads = bytes});
  }
  return low;
}

static x86_parts to_floats(selector *s, const x86_parts *x, plan_dtype from, plan_dtype to) {
  int width = x86_width_of(to);
  if (x->lanes == 1) return (x86_parts){1, width, {scalar_to_float(s, x->at[0], width)}};
  if (x->width == 8) return lane_by_lane(s, x, from, to);
  return (from == PLAN_U32 ? u32_to_floats : i32_to_floats)(s, x, to);
}

static x86_parts to_integers(selector *s, const x86_parts *x, plan_dtype from, plan_dtype to) {
  if (x->lanes == 1)
    return x86_in_integer(x86_extend(s, scalar_to_integer(s, x->at[0], x->width), to));
  if (to == PLAN_U32 || to == PLAN_I64) return lane_by_lane(s, x, from, to);
  return extend_lanes(s,
                      from == PLAN_F64 ? x86_narrow(s, x, X86_VCVTTPD2DQ)
                                       : each_part(s, *x, X86_VCVTTPS2DQ, 0, 0),
                      to);
}

// ---- Any cast ----

static x86_parts between_integers(selector *s, const x86_parts *x, plan_dtype from, plan_dtype to) {
  if (x->width < x86_width_of(to))
    return x86_widen(s, x, dtype_is_signed(from) ? X86_VPMOVSXDQ : X86_VPMOVZXDQ);
  return extend_lanes(s, x->width > x86_width_of(to) ? x86_narrow(s, x, 0) : *x, to);
}

x86_parts x86_select_cast(selector *s, const kir_value *v) {
  plan_dtype from = v->args[0]->dtype, to = v->dtype;
  const x86_parts *x = &s->values[v->args[0]->id];
  int width = x86_width_of(to);
  if (v->lanes == 1 && !dtype_is_float(from) && !dtype_is_float(to))
    return x86_in_integer(x86_extend(s, x86_scalar(s, v->args[0]), to));
  if (from == PLAN_BOOL) {
    x86_parts mask = x86_vectors(s, v->args[0], width);
    return each_part(s, mask, X86_VAND, x86_uniform(s, width, bits_of_one(to)), 0);
  }
  if (from == to) return *x;
  if (!dtype_is_float(from))
    return (dtype_is_float(to) ? to_floats : between_integers)(s, x, from, to);
  if (!dtype_is_float(to)) return to_integers(s, x, from, to);
  return to == PLAN_F64 ? x86_widen(s, x, X86_VCVTPS2PD) : x86_narrow(s, x, X86_VCVTPD2PS);
}

x86_parts x86_select_bitcast(selector *s, const kir_value *v) {
  const x86_parts *x = &s->values[v->args[0]->id];
  int64_t bits;
  if (v->lanes > 1) return extend_lanes(s, *x, v->dtype);
  if (dtype_is_float(v->dtype)) return x86_splat(s, x->at[0], 1, x86_width_of(v->dtype));
  if (!x->width) return x86_in_integer(x86_extend(s, x->at[0], v->dtype));
  if (x86_is_uniform(s, x->at[0], x->width, &bits))
    return x86_in_integer(x86_number(s, dtype_wrap(v->dtype, bits)));
  return x86_in_integer(x86_lane(s, x, 0, v->dtype));
}
