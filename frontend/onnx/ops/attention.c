// Attention and rotary embeddings. Both take [batch, heads, time, features], or
// [batch, time, heads * features] with an attribute that counts the heads.
#include "frontend/onnx/ops/attention.h"

#include <math.h>

ir_node *onnx_split_heads(const onnx_node *n, ir_node *x, int64_t heads) {
  if (ir_rank(x) == 4) return x;
  ONNX_REQUIRE(n, heads > 0, "an input of 3 axes needs a positive number of heads");
  x = onnx_reshape(x, PLAN_SHAPE(ir_dim(x, 0), ir_dim(x, 1), heads, ir_dim(x, 2) / heads));
  return ir_swap_axes(x, 1, 2);
}

ir_node *onnx_join_heads(ir_node *y) {
  plan_shape joined = PLAN_SHAPE(ir_dim(y, 0), ir_dim(y, 2), ir_dim(y, 1) * ir_dim(y, 3));
  return ir_reshape(ir_swap_axes(y, 1, 2), &joined);
}

static ir_node *split_heads(const onnx_node *n, int index, const char *attribute) {
  return onnx_split_heads(n, onnx_ranked(n, index, 3, 4), onnx_int(n, attribute, 0));
}

// Back to the layout of the first input.
static ir_node *join_heads(const onnx_node *n, ir_node *y) {
  return ir_rank(onnx_input(n, 0)) == 4 ? y : onnx_join_heads(y);
}

// ---- Attention ----

enum { QUERY, KEY, VALUE, MASK, PAST_KEY, PAST_VALUE, KEY_COUNTS };

static ir_node *with_past(const onnx_node *n, int index, int past_index) {
  ir_node *parts[] = {onnx_optional(n, past_index), split_heads(n, index, "kv_num_heads")};
  return parts[0] ? ir_concat(parts, 2, 2) : parts[1];
}

ir_node *onnx_hide(ir_node *bias, ir_node *visible, plan_dtype dtype) {
  ir_node *zero = ir_fill(visible->graph, dtype, &(plan_shape){0}, (ir_scalar){0});
  return ir_select(visible, bias ? bias : zero, ir_like(zero, -INFINITY));
}

// Each query's place among the keys: after the past, or at the end of its sample's real keys.
static ir_node *query_positions(const onnx_node *n, const plan_shape *scores) {
  ir_node *query = ir_iota(n->graph, PLAN_I64, scores, 0);
  ir_node *past = onnx_optional(n, PAST_KEY), *counts = onnx_optional(n, KEY_COUNTS);
  if (past) return ir_with(OP_ADD, query, (double)ir_dim(past, 2));
  if (!counts) return query;
  return ir_add(query, ir_with(OP_SUB, onnx_along(counts, 0, 4), (double)scores->dims[0]));
}

// What the masks add to the scores, or NULL.
static ir_node *score_bias(const onnx_node *n, const ir_node *q, const ir_node *k, bool causal) {
  plan_shape scores = PLAN_SHAPE(ir_dim(q, 2), ir_dim(k, 2));
  plan_dtype dtype = ir_dtype(q);
  ir_node *bias = onnx_optional(n, MASK), *counts = onnx_optional(n, KEY_COUNTS);
  if (bias)
    bias = ir_dtype(bias) == PLAN_BOOL ? onnx_hide(NULL, bias, dtype) : ir_cast(bias, dtype);
  // From opset 24 on, a short mask hides the keys that it doesn't reach.
  if (bias && n->scope->opset >= 24 && ir_rank(bias) > 0 && ir_dim(bias, -1) < scores.dims[1])
    bias = ir_pad(bias, ir_rank(bias) - 1, 0, scores.dims[1] - ir_dim(bias, -1), -INFINITY);
  ir_node *key = ir_iota(n->graph, PLAN_I64, &scores, 1);
  ir_node *ahead = ir_sub(key, query_positions(n, &scores));
  int64_t most_ahead = causal ? 0 : onnx_int(n, "right_window_size", -1);
  int64_t most_behind = onnx_int(n, "left_window_size", -1);
  if (most_ahead >= 0) bias = onnx_hide(bias, ir_with(OP_LE, ahead, (double)most_ahead), dtype);
  if (most_behind >= 0)
    bias = onnx_hide(bias, ir_with(OP_LE, ir_neg(ahead), (double)most_behind), dtype);
  return counts ? onnx_hide(bias, ir_binary(OP_LT, key, onnx_along(counts, 0, 4)), dtype) : bias;
}

// A query that may see no key gives zeros, even if it holds a NaN.
static ir_node *zero_blind_rows(ir_node *rows, ir_node *bias) {
  if (!bias || ir_rank(bias) == 0) return rows;
  ir_node *peak = ir_over(OP_AMAX, bias, axes_one(ir_rank(bias) - 1));
  return ir_mask(ir_with(OP_NE, peak, -INFINITY), rows);
}

ir_node *onnx_for_each_head(const onnx_node *n, ir_node *x, int64_t heads) {
  int64_t batch = ir_dim(x, 0), groups = ir_dim(x, 1), time = ir_dim(x, 2), width = ir_dim(x, 3);
  ONNX_REQUIRE(n, groups > 0 && heads % groups == 0, "got %lld heads of queries for %lld of keys",
               (long long)heads, (long long)groups);
  x = onnx_expand(ir_unsqueeze(x, 2), PLAN_SHAPE(batch, groups, heads / groups, time, width));
  return onnx_reshape(x, PLAN_SHAPE(batch, heads, time, width));
}

// The steps one by one, for a node that caps its scores or gives them as an output.
static ir_node *spelled_out(onnx_node *n, ir_node *q, ir_node *k, ir_node *v, double scale) {
  enum { PRODUCT, CAPPED, BIASED, WEIGHTS, STAGE_COUNT };
  ir_node *stage[STAGE_COUNT], *bias = score_bias(n, q, k, onnx_int(n, "is_causal", 0));
  double cap = onnx_float(n, "softcap", 0);
  stage[PRODUCT] =
      ir_scale(ir_matmul(q, ir_transpose(onnx_for_each_head(n, k, ir_dim(q, 1)))), scale);
  stage[CAPPED] = stage[PRODUCT];
  if (cap > 0)
    stage[CAPPED] = ir_scale(ir_unary(OP_TANH, ir_with(OP_DIV, stage[PRODUCT], cap)), cap);
  stage[BIASED] = bias ? ir_add(stage[CAPPED], bias) : stage[CAPPED];
  ir_attrs rows = {.axes = axes_one(3), .masked_zero = true};
  stage[WEIGHTS] = zero_blind_rows(ir_apply(OP_SOFTMAX, stage[BIASED], NULL, &rows, NULL), bias);
  onnx_set_output(n, 3, stage[onnx_int(n, "qk_matmul_output_mode", 0)]);
  return ir_matmul(stage[WEIGHTS], onnx_for_each_head(n, v, ir_dim(q, 1)));
}

static ir_node *attention(onnx_node *n) {
  ir_node *q = split_heads(n, QUERY, "q_num_heads");
  ir_node *k = with_past(n, KEY, PAST_KEY), *v = with_past(n, VALUE, PAST_VALUE);
  onnx_set_output(n, 1, k);
  onnx_set_output(n, 2, v);
  v = ir_cast(v, ir_dtype(q));
  double scale = ONNX_ATTRIBUTE(n, "scale", FLOAT) ? onnx_float(n, "scale", 0)
                                                   : 1 / sqrt((double)ir_dim(q, 3));
  if (n->output_count > 3 || onnx_float(n, "softcap", 0) > 0 || scale == 0)
    return join_heads(n, spelled_out(n, q, k, v, scale));
  // Past keys and counts of keys shift the diagonal, which only a mask can say.
  bool causal = onnx_int(n, "is_causal", 0);
  bool shifted = onnx_optional(n, PAST_KEY) || onnx_optional(n, KEY_COUNTS);
  ir_node *bias = score_bias(n, q, k, causal && shifted);
  plan_attention_options options = {
      .mask = value_of(bias), .causal = causal && !shifted, .scale = scale};
  ir_node *y = node_of(plan_attention(value_of(q), value_of(k), value_of(v), &options));
  return join_heads(n, zero_blind_rows(y, bias));
}

// ---- Rotary embeddings ----

// The cosines or sines, as [batch, time, pairs].
static ir_node *angles(const onnx_node *n, int index) {
  ir_node *positions = onnx_optional(n, 3);
  ir_node *table = onnx_ranked(n, index, positions ? 2 : 3, positions ? 2 : 3);
  return positions ? node_of(plan_index_select(value_of(table), 0, value_of(positions))) : table;
}

ir_node *onnx_rotate(const onnx_node *n, ir_node *x, int64_t turned, bool interleaved,
                     ir_node *cosine, ir_node *sine) {
  int64_t width = ir_dim(x, 3);
  ONNX_REQUIRE(n, turned > 0 && turned <= width && turned % 2 == 0,
               "cannot turn %lld of %lld features", (long long)turned, (long long)width);
  cosine = ir_unsqueeze(cosine, 1);
  sine = ir_unsqueeze(sine, 1);
  int64_t pairs = turned / 2, step = interleaved ? 2 : 1;
  ir_node *a = ir_slice(x, 3, 0, pairs, step),
          *b = ir_slice(x, 3, interleaved ? 1 : pairs, pairs, step);
  ir_node *halves[] = {ir_sub(ir_mul(a, cosine), ir_mul(b, sine)),
                       ir_add(ir_mul(a, sine), ir_mul(b, cosine))};
  ir_node *y = onnx_stack(n, (ir_nodes){halves, 2}, interleaved ? -1 : -2);
  y = onnx_reshape(y, PLAN_SHAPE(ir_dim(x, 0), ir_dim(x, 1), ir_dim(x, 2), turned));
  if (turned < width)
    y = ir_concat((ir_node *[]){y, ir_slice(x, 3, turned, width - turned, 1)}, 2, 3);
  return y;
}

static ir_node *rotary_embedding(onnx_node *n) {
  ir_node *x = split_heads(n, 0, "num_heads"), *cosine = angles(n, 1), *sine = angles(n, 2);
  int64_t turned = onnx_int(n, "rotary_embedding_dim", 0);
  bool interleaved = onnx_int(n, "interleaved", 0);
  return join_heads(n,
                    onnx_rotate(n, x, turned ? turned : ir_dim(x, 3), interleaved, cosine, sine));
}

const onnx_op onnx_attention_ops[] = {
    {"Attention", "xxx|kxxk",
     "is_causal=0|1 kv_num_heads q_num_heads qk_matmul_output_mode=0|1|2|3 scale softcap "
     "softmax_precision left_window_size right_window_size",
     attention},
    {"RotaryEmbedding", "xkk|k", "interleaved=0|1 num_heads rotary_embedding_dim",
     rotary_embedding},
    {0},
};
