// With sums over the k terms of a result,
//
//   sum (a - za) (b - zb)  =  sum a b  -  za sum b  -  zb (sum a - k za)
//
// which is exact even if it wraps on the way. Weights' sums are made once, and zb is mostly 0.
#include "ir/bytes.h"

#define TOP_BIT 128

static ir_node *with_top_bit_flipped(ir_node *q, plan_dtype dtype) {
  const ir_node *x = q->op == OP_BITCAST ? q->inputs[0] : q;
  double top = (double)dtype_wrap(ir_dtype(x), TOP_BIT);
  if (x != q && x->op == OP_XOR && ir_is_number(x->inputs[1], top)) return x->inputs[0];
  return ir_bitcast(ir_with(OP_XOR, q, (double)dtype_wrap(ir_dtype(q), TOP_BIT)), dtype);
}

ir_centred ir_centred_as(ir_centred x, plan_dtype dtype) {
  if (ir_dtype(x.q) == dtype) return x;
  double zero = 0, shift = dtype == PLAN_U8 ? TOP_BIT : -TOP_BIT;
  ir_node *q = with_top_bit_flipped(x.q, dtype);
  if (x.zero && !ir_is_uniform(x.zero, &zero))
    return (ir_centred){q, ir_with(OP_ADD, x.zero, shift)};
  return (ir_centred){
      q, ir_fill(q->graph, PLAN_I32, &(plan_shape){0}, ir_scalar_of(PLAN_I32, zero + shift))};
}

static bool has_zero_point(ir_centred x) { return x.zero && !ir_is_number(x.zero, 0); }

static ir_node *sum_over(ir_node *q, ir_axes axes) {
  return ir_over(OP_SUM, ir_cast(q, PLAN_I32), axes);
}

// A convolution pads with 0, but must with the zero point.
static ir_node *padded(ir_centred x, ir_window *w) {
  double zero = 0;
  if (!window_is_padded(w)) return x.q;
  ir_node *varying = ir_is_uniform(x.zero, &zero) ? NULL : ir_cast(x.zero, ir_dtype(x.q));
  ir_node *q = varying ? ir_binary(OP_XOR, x.q, varying) : x.q;
  for (int i = 0; i < w->rank; i++) {
    q = ir_pad(q, 2 + i, w->before[i], w->after[i], varying ? 0 : zero);
    w->before[i] = w->after[i] = 0;
  }
  return varying ? ir_binary(OP_XOR, q, varying) : q;
}

// From one for each filter, [o, 1, 1...], to one for each channel of the result, [1, o, 1...].
static ir_node *by_channel(ir_node *x, const ir_node *filters) {
  plan_shape shape = {0};
  for (int i = 0; i < ir_rank(filters); i++) shape_append(&shape, i == 1 ? ir_count(x) : 1);
  return ir_reshape(x, &shape);
}

// The sum of the input's elements that go into each of `y`.
static ir_node *window_sums(ir_byte_product *product, ir_node *x, const ir_node *filters,
                            const ir_attrs *conv, const ir_node *y) {
  plan_shape shape = *ir_shape(filters), spread = *ir_shape(y);
  shape.dims[0] = conv->groups;
  ir_node *sums =
      product(x, ir_fill(x->graph, ir_dtype(filters), &shape, (ir_scalar){.integer = 1}), conv);
  if (conv->groups == 1) return sums;
  spread.dims[1] /= conv->groups;
  shape_insert(&spread, 1, conv->groups);
  return ir_reshape(ir_expand(ir_unsqueeze(sums, 2), &spread), ir_shape(y));
}

ir_node *ir_centred_product(ir_byte_product *product, ir_centred a, ir_centred b,
                            const ir_attrs *conv) {
  ir_attrs attrs = conv ? *conv : ir_no_attrs;
  if (conv && has_zero_point(a)) a.q = padded(a, &attrs.window);
  ir_node *y = product(a.q, b.q, conv ? &attrs : NULL);
  if (ir_failed(y->graph)) return y;
  ir_axes terms = conv ? axes_all(ir_rank(b.q)) & ~axes_one(0) : axes_one(ir_rank(b.q) - 2);
  if (has_zero_point(a)) {
    ir_node *sums = sum_over(b.q, terms);
    y = ir_sub(y, ir_mul(a.zero, conv ? by_channel(sums, b.q) : sums));
  }
  if (!has_zero_point(b)) return y;
  ir_node *sums =
      conv ? window_sums(product, a.q, b.q, &attrs, y) : sum_over(a.q, axes_one(ir_rank(a.q) - 1));
  int64_t count = dtype_wrap(PLAN_I32, shape_count_over(ir_shape(b.q), terms));
  if (has_zero_point(a)) sums = ir_sub(sums, ir_scale(a.zero, (double)count));
  return ir_sub(y, ir_mul(conv ? by_channel(b.zero, b.q) : b.zero, sums));
}
