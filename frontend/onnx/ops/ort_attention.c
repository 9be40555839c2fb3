// ONNX Runtime's own attention ops. Each brings its inputs to the form below, and they end alike.
#include "frontend/onnx/ops/attention.h"

#include <math.h>

typedef struct heads {
  ir_node *q, *k, *v; // [batch, heads, time, features]
  ir_node *bias;      // added to the scores; may be NULL
  bool causal;        // query i sees the keys up to i
} heads;

static ir_node *plus(ir_node *x, ir_node *term) {
  return x && term ? ir_add(x, term) : x ? x : term;
}

// Each query's or each key's number, as [queries, keys].
static ir_node *numbers(const heads *h, int axis) {
  return ir_iota(h->q->graph, PLAN_I64, &(plan_shape){2, {ir_dim(h->q, 2), ir_dim(h->k, 2)}}, axis);
}

static ir_node *for_each_sample(ir_node *counts) {
  return onnx_along(ir_cast(counts, PLAN_I64), 0, 4);
}

static ir_node *attend(const onnx_node *n, const heads *h) {
  double scale = onnx_float(n, "scale", 0), cap = onnx_float(n, "softcap", 0);
  if (scale == 0) scale = 1 / sqrt((double)ir_dim(h->q, 3));
  if (cap <= 0) {
    plan_attention_options how = {.mask = value_of(h->bias), .causal = h->causal, .scale = scale};
    return onnx_join_heads(
        node_of(plan_attention(value_of(h->q), value_of(h->k), value_of(h->v), &how)));
  }
  ir_node *scores = ir_matmul(h->q, ir_transpose(onnx_for_each_head(n, h->k, ir_dim(h->q, 1))));
  scores = plus(ir_scale(ir_unary(OP_TANH, ir_scale(scores, scale / cap)), cap), h->bias);
  ir_node *weights = node_of(plan_softmax(value_of(scores), -1));
  return onnx_join_heads(ir_matmul(weights, onnx_for_each_head(n, h->v, ir_dim(h->q, 1))));
}

// ---- Attention and MultiHeadAttention ----

// A mask is a flag for each key, or for each pair; or each sample's end, and then perhaps its
// start.
static ir_node *visible_keys(const onnx_node *n, const heads *h, int index) {
  ir_node *mask = onnx_ranked(n, index, 1, 4);
  int64_t batch = ir_dim(h->q, 0);
  if (ir_rank(mask) == 4 || (ir_rank(mask) == 1 && ir_count(mask) == 3 * batch + 2))
    onnx_unsupported(n, "with a mask in a form for GPUs");
  if (ir_rank(mask) == 2) mask = ir_unsqueeze(mask, 1);
  if (ir_rank(mask) == 3) return ir_with(OP_LT, ir_neg(ir_unsqueeze(mask, 1)), 0);
  ONNX_REQUIRE(n, ir_count(mask) == batch || ir_count(mask) == 2 * batch,
               "got %lld ends in its mask for %lld samples", (long long)ir_count(mask),
               (long long)batch);
  ir_node *key = ir_iota(n->graph, PLAN_I64, &(plan_shape){1, {ir_dim(h->k, 2)}}, 0);
  ir_node *visible = ir_binary(OP_LT, key, for_each_sample(ir_slice(mask, 0, 0, batch, 1)));
  if (ir_count(mask) == batch) return visible;
  ir_node *start = for_each_sample(ir_slice(mask, 0, batch, batch, 1));
  return ir_binary(OP_AND, visible, ir_binary(OP_LE, start, key));
}

// `past` of the keys came before the first query.
static ir_node *attend_masked(const onnx_node *n, heads h, int mask, int64_t past) {
  plan_dtype dtype = ir_dtype(h.q);
  if (onnx_optional(n, mask)) {
    ir_node *zero = ir_fill(n->graph, dtype, &(plan_shape){0}, (ir_scalar){0});
    ir_node *filter = ir_like(zero, onnx_float(n, "mask_filter_value", -10000));
    h.bias = plus(h.bias, ir_select(visible_keys(n, &h, mask), zero, filter));
  }
  bool causal = onnx_int(n, "unidirectional", 0) && ir_dim(h.q, 2) > 1;
  h.causal = causal && !past;
  if (causal && past) {
    ir_node *ahead = ir_sub(numbers(&h, 1), numbers(&h, 0));
    h.bias = onnx_hide(h.bias, ir_with(OP_LE, ahead, (double)past), dtype);
  }
  return attend(n, &h);
}

static ir_node *after(ir_node *past, ir_node *x) {
  return past ? ir_concat((ir_node *[]){past, x}, 2, 2) : x;
}

static ir_node *part_of(ir_node *x, int axis, int part) {
  return node_of(plan_select(value_of(x), axis, part));
}

// Self-attention with its three projections in one weight.
static ir_node *projected_attention(onnx_node *n) {
  enum { INPUT, WEIGHT, BIAS, MASK, PAST, SCORE_BIAS };
  ir_node *all = onnx_matmul(onnx_ranked(n, INPUT, 3, 3), onnx_ranked(n, WEIGHT, 2, 2));
  int64_t third = ir_dim(onnx_input(n, WEIGHT), 1) / 3, count = onnx_int(n, "num_heads", 0);
  onnx_ints widths = onnx_int_list(n, "qkv_hidden_sizes", -1);
  const int64_t thirds[] = {third, third, third};
  if (!widths.count) widths = (onnx_ints){thirds, 3};
  ONNX_REQUIRE(n, widths.count == 3, "got %lld qkv_hidden_sizes, expected 3",
               (long long)widths.count);
  ir_nodes parts = onnx_split(n, plus(all, onnx_optional(n, BIAS)), 2, widths);
  heads h = {onnx_split_heads(n, parts.items[0], count), onnx_split_heads(n, parts.items[1], count),
             onnx_split_heads(n, parts.items[2], count), onnx_optional(n, SCORE_BIAS)};
  ir_node *past = onnx_optional(n, PAST) ? onnx_ranked(n, PAST, 5, 5) : NULL;
  if (past) {
    h.k = after(part_of(past, 0, 0), h.k);
    h.v = after(part_of(past, 0, 1), h.v);
  }
  if (n->output_count > 1)
    onnx_set_output(n, 1, onnx_stack(n, (ir_nodes){(ir_node *[]){h.k, h.v}, 2}, 0));
  return attend_masked(n, h, MASK, past ? ir_dim(past, 3) : 0);
}

static ir_node *multi_head_attention(onnx_node *n) {
  enum { QUERY, KEY, VALUE, BIAS, MASK, SCORE_BIAS, PAST_KEY, PAST_VALUE, PAST_LENGTH };
  if (onnx_optional(n, PAST_LENGTH)) onnx_unsupported(n, "whose past and present share a buffer");
  if (n->output_count > 3) onnx_unsupported(n, "that gives its scores");
  ir_node *parts[3], *bias = onnx_optional(n, BIAS), *past = onnx_optional(n, PAST_KEY);
  int64_t biased = 0;
  for (int i = QUERY, from = QUERY; i <= VALUE; i++) {
    if (ir_rank(onnx_input(n, from)) != 5) from = i;
    ir_node *x = onnx_ranked(n, from, 3, 5);
    // This one and the rest, as [batch, time, heads, 3 or 2, features].
    if (ir_rank(x) == 5) x = onnx_join_heads(ir_swap_axes(part_of(x, 3, i - from), 1, 2));
    if (bias && ir_rank(x) == 3) { // keys and values of 4 axes have had theirs
      x = ir_add(x, ir_slice(bias, 0, biased, ir_dim(x, 2), 1));
      biased += ir_dim(x, 2);
    }
    parts[i] = onnx_split_heads(n, x, onnx_int(n, "num_heads", 0));
  }
  heads h = {parts[QUERY], after(past, parts[KEY]),
             after(onnx_optional(n, PAST_VALUE), parts[VALUE]), onnx_optional(n, SCORE_BIAS)};
  onnx_set_output(n, 1, h.k);
  onnx_set_output(n, 2, h.v);
  return attend_masked(n, h, MASK, ir_dim(h.k, 2) - ir_dim(parts[KEY], 2));
}

// T5's bias for the scores. Each short distance has a bucket, and longer ones share them by their
// logarithms. The table is [heads, buckets], though its shape says the opposite.
static ir_node *relative_position_bias(onnx_node *n) {
  ir_node *table = onnx_ranked(n, 0, 2, 2);
  plan_shape pairs = PLAN_SHAPE(onnx_int_input(n, 1, 0), onnx_int_input(n, 2, 0));
  bool both_ways = onnx_int(n, "is_bidirectional", 0);
  double buckets = floor((double)ir_dim(table, 0) / (1 + both_ways)), exact = floor(buckets / 2);
  ir_node *behind =
      ir_sub(ir_iota(n->graph, PLAN_F32, &pairs, 0), ir_iota(n->graph, PLAN_F32, &pairs, 1));
  ir_node *distance = both_ways ? ir_unary(OP_ABS, behind) : ir_with(OP_MAX, behind, 0);
  ir_node *share = ir_with(OP_DIV, ir_unary(OP_LOG, ir_with(OP_DIV, distance, exact)),
                           log((double)onnx_int(n, "max_distance", 0) / exact));
  ir_node *far = ir_with(OP_ADD, ir_unary(OP_FLOOR, ir_scale(share, buckets - exact)), exact);
  ir_node *bucket =
      ir_select(ir_with(OP_LT, distance, exact), distance, ir_with(OP_MIN, far, buckets - 1));
  if (both_ways)
    bucket = ir_select(ir_with(OP_LT, behind, 0), ir_with(OP_ADD, bucket, buckets), bucket);
  table = onnx_reshape(table, PLAN_SHAPE(1, ir_dim(table, 1), ir_dim(table, 0)));
  return node_of(plan_index_select(value_of(table), 2, value_of(ir_cast(bucket, PLAN_I64))));
}

// ---- Rotary embeddings ----

// The tables of cosines and of sines are inputs `tables` and the next.
static ir_node *rotate(const onnx_node *n, ir_node *x, ir_node *positions, int tables,
                       int64_t turned, bool interleaved) {
  ir_node *rows[2];
  for (int i = 0; i < 2; i++) {
    ir_node *table = ir_slice(onnx_ranked(n, tables + i, 2, 2), 1, 0, turned / 2, 1);
    rows[i] = node_of(plan_index_select(value_of(table), 0, value_of(positions)));
  }
  return onnx_rotate(n, x, turned, interleaved, rows[0], rows[1]);
}

// [samples, time], counting on from each sample's `first`.
static ir_node *positions_from(ir_node *first, int64_t time) {
  ir_node *steps = ir_iota(first->graph, PLAN_I64, &(plan_shape){2, {1, time}}, 1);
  return ir_add(onnx_along(ir_cast(first, PLAN_I64), 0, 2), steps);
}

static ir_node *rotary_embedding(onnx_node *n) {
  if (onnx_float(n, "scale", 1) != 1) onnx_unsupported(n, "with a scale");
  ir_node *given = onnx_ranked(n, 0, 3, 4), *positions = onnx_ranked(n, 1, 0, 2);
  int64_t turned = onnx_int(n, "rotary_embedding_dim", 0), count = onnx_int(n, "num_heads", 0);
  if (!turned) turned = 2 * ir_dim(onnx_ranked(n, 2, 2, 2), 1);
  if (!count && turned > 0) count = ir_dim(given, 2) / turned;
  ir_node *x = onnx_split_heads(n, given, count);
  if (ir_rank(positions) < 2) positions = positions_from(positions, ir_dim(x, 2));
  ir_node *y = rotate(n, x, positions, 2, turned, onnx_int(n, "interleaved", 0));
  return ir_rank(given) == 4 ? y : onnx_join_heads(y);
}

// ---- GroupQueryAttention ----

enum {
  GROUPED_PAST = 3, // keys, then values
  GROUPED_LAST_KEYS = 5,
  GROUPED_TOTAL = 6,
  GROUPED_TABLES = 7, // cosines, then sines
  GROUPED_POSITIONS = 9,
  GROUPED_BIAS = 10,
  GROUPED_SINKS = 11
};

// Queries, keys and values may lie side by side in the first input.
static heads grouped_heads(const onnx_node *n) {
  int64_t queries = onnx_int(n, "num_heads", 0), groups = onnx_int(n, "kv_num_heads", 0);
  ir_node *q = onnx_ranked(n, 0, 3, 3);
  if (onnx_optional(n, 1))
    return (heads){onnx_split_heads(n, q, queries),
                   onnx_split_heads(n, onnx_ranked(n, 1, 3, 3), groups),
                   onnx_split_heads(n, onnx_ranked(n, 2, 3, 3), groups)};
  ONNX_REQUIRE(n, groups > 0 && groups <= queries && queries <= ir_dim(q, 2),
               "got %lld heads of queries for %lld of keys", (long long)queries, (long long)groups);
  ir_node *all = onnx_split_heads(n, q, queries + 2 * groups);
  return (heads){ir_slice(all, 1, 0, queries, 1), ir_slice(all, 1, queries, groups, 1),
                 ir_slice(all, 1, queries + groups, groups, 1)};
}

// Each sample's first `kept` steps of the past, then x, and zeros up to `length`.
static ir_node *present(const onnx_node *n, int past_index, ir_node *x, ir_node *kept,
                        int64_t length) {
  if (length == ir_dim(x, 2)) return x;
  ir_node *past = onnx_ranked(n, past_index, 4, 4);
  past = ir_mask(ir_binary(OP_LT, ir_iota(n->graph, PLAN_I64, ir_shape(past), 2), kept), past);
  past = ir_pad(past, 2, 0, length - ir_dim(past, 2), 0);
  ir_node *place = ir_add(ir_iota(n->graph, PLAN_I64, ir_shape(x), 2), kept);
  return node_of(plan_scatter(value_of(past), 2, value_of(place), value_of(x)));
}

// A sink is one more key, with a score of its own and a value of zero.
static void add_sinks(const onnx_node *n, heads *h) {
  ir_node *sinks = onnx_optional(n, GROUPED_SINKS);
  if (!sinks && onnx_int(n, "smooth_softmax", 0) != 1) return;
  int64_t keys = ir_dim(h->k, 2);
  h->k = ir_pad(h->k, 2, 0, 1, 0);
  h->v = ir_pad(h->v, 2, 0, 1, 0);
  h->bias = ir_pad(h->bias, 3, 0, 1, 0);
  if (sinks)
    h->bias =
        ir_select(ir_with(OP_LT, numbers(h, 1), (double)keys), h->bias, onnx_along(sinks, 1, 4));
}

// Samples are padded on the right, and each has its own count of keys. The past may be a buffer
// that is longer than any.
static ir_node *grouped_attention(onnx_node *n) {
  if (n->output_count > 3) onnx_unsupported(n, "that gives its scores");
  for (int i = GROUPED_SINKS + 1; i < n->input_count; i++)
    if (onnx_optional(n, i)) onnx_unsupported(n, "with inputs after head_sink");
  int64_t total = onnx_int_input(n, GROUPED_TOTAL, 0);
  heads h = grouped_heads(n);
  int64_t time = ir_dim(h.q, 2);
  ir_node *past = onnx_optional(n, GROUPED_PAST) ? onnx_ranked(n, GROUPED_PAST, 4, 4) : NULL;
  int64_t room = past ? ir_dim(past, 2) : 0, length = max_i64(total, room);
  ONNX_REQUIRE(n, total >= time && total <= room + time,
               "a past of %lld and %lld new steps cannot make a total of %lld", (long long)room,
               (long long)time, (long long)total);
  ir_node *last = for_each_sample(onnx_input(n, GROUPED_LAST_KEYS));
  ir_node *kept = total == time ? ir_like(last, 0) : ir_with(OP_SUB, last, (double)time - 1);
  if (onnx_int(n, "do_rotary", 0)) {
    ir_node *positions = onnx_optional(n, GROUPED_POSITIONS);
    if (!positions) positions = positions_from(kept, time);
    int64_t turned = 2 * ir_dim(onnx_ranked(n, GROUPED_TABLES, 2, 2), 1);
    bool interleaved = onnx_int(n, "rotary_interleaved", 0);
    h.q = rotate(n, h.q, positions, GROUPED_TABLES, turned, interleaved);
    h.k = rotate(n, h.k, positions, GROUPED_TABLES, turned, interleaved);
  }
  ir_node *k = present(n, GROUPED_PAST, h.k, kept, length),
          *v = present(n, GROUPED_PAST + 1, h.v, kept, length);
  onnx_set_output(n, 1, k);
  onnx_set_output(n, 2, v);
  h.k = ir_slice(k, 2, 0, total, 1);
  h.v = ir_slice(v, 2, 0, total, 1);

  ir_node *key = numbers(&h, 1), *ahead = ir_sub(key, ir_add(numbers(&h, 0), kept));
  ir_node *visible = ir_binary(OP_LE, key, last);
  int64_t window = onnx_int(n, "local_window_size", -1);
  if (onnx_int(n, "causal", 1)) visible = ir_binary(OP_AND, visible, ir_with(OP_LE, ahead, 0));
  if (window >= 0)
    visible = ir_binary(OP_AND, visible, ir_with(OP_LT, ir_neg(ahead), (double)window));
  h.bias = onnx_hide(onnx_optional(n, GROUPED_BIAS), visible, ir_dtype(h.q));
  add_sinks(n, &h);
  return attend(n, &h);
}

#define MASKED_ATTRIBUTES "mask_filter_value num_heads scale unidirectional"

const onnx_op onnx_ort_attention_ops[] = {
    {"com.microsoft.Attention", "xw|wkxxk",
     MASKED_ATTRIBUTES " do_rotary=0 past_present_share_buffer=0 qkv_hidden_sizes",
     projected_attention},
    {"com.microsoft.GroupQueryAttention", "x|xxxxkdkkkxwk*",
     "causal=1|0 do_rotary kv_num_heads local_window_size num_heads qk_output=0 rotary_interleaved "
     "scale smooth_softmax softcap",
     grouped_attention},
    {"com.microsoft.MultiHeadAttention", "x|xxwkxxxkk", MASKED_ATTRIBUTES, multi_head_attention},
    {"com.microsoft.RelativePositionBias", "wdd", "is_bidirectional max_distance",
     relative_position_bias},
    {"com.microsoft.RotaryEmbedding", "xkkk",
     "interleaved is_packed_batching=0 num_heads rotary_embedding_dim scale", rotary_embedding},
    {0},
};
