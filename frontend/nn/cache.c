// Attention over a KV cache. A while loop visits the keys a block at a time, up to the last one
// written, and keeps the softmax exact by rescaling whenever a block raises a row's peak.
#include "frontend/nn/attention.h"
#include "frontend/transforms/transform.h"

#include <gradplan/control.h>
#include <math.h>

// Keys a turn. Longer blocks spread the cost of a turn, and waste more work past the last key.
#define KEY_BLOCK 64
// At each turn a GPU waits for the host, as long as it takes to read this many keys' elements or
// scores. Up to that size, it takes the whole cache as one block.
#define MAX_ELEMENTS_AT_ONCE (1 << 24)

// What the loop carries: where the next block starts and, for each query, the highest score so far
// and the sums of exp(score - peak) and of that times the values.
enum { NEXT_KEY, PEAK, TOTAL, WEIGHTED, CARRIED_COUNT };

typedef struct cache_walk {
  attention a;       // over the whole cache
  ir_node *position; // of the first query, i64
  int64_t block;
} cache_walk;

static void keys_remain(void *context, const plan_value *args, plan_value *out_results) {
  const cache_walk *walk = context;
  ir_node *end = ir_with(OP_ADD, walk->position, (double)ir_dim(walk->a.q, -2));
  out_results[0] = value_of(ir_binary(OP_LT, node_of(args[NEXT_KEY]), end));
}

// `axis` counts from the end.
static ir_node *block_of(const cache_walk *walk, ir_node *x, int axis, ir_node *start) {
  if (ir_failed(x->graph)) return x;
  ir_attrs attrs = {.axis = ir_rank(x) + axis};
  plan_shape shape = *ir_shape(x);
  shape.dims[attrs.axis] = walk->block;
  return op_widen(ir_apply(OP_SLICE_AT, x, start, &attrs, &shape));
}

// The last block is moved back to fit in the cache, so keys before `next_key` are masked too.
static ir_node *block_scores(const cache_walk *walk, ir_node *start, ir_node *next_key) {
  const attention *a = &walk->a;
  ir_node *keys = ir_transpose(block_of(walk, a->k, -2, start));
  ir_node *scores = ir_scale(ir_matmul(op_widen(a->q), keys), a->scale);
  if (a->bias) scores = ir_add(scores, block_of(walk, a->bias, -1, start));
  plan_shape grid = PLAN_SHAPE(ir_dim(a->q, -2), walk->block);
  ir_node *query = ir_add(ir_iota(start->graph, PLAN_I64, &grid, 0), walk->position);
  ir_node *key = ir_add(ir_iota(start->graph, PLAN_I64, &grid, 1), start);
  ir_node *is_new = ir_binary(OP_LE, next_key, key);
  ir_node *visible = ir_binary(OP_AND, is_new, ir_binary(OP_LE, key, query));
  return ir_select(visible, scores, ir_like(scores, -INFINITY));
}

// What an earlier sequence left past the last key may be a NaN, which a weight of 0 would not hide.
static ir_node *block_values(const cache_walk *walk, ir_node *start) {
  plan_shape column = PLAN_SHAPE(walk->block, 1);
  ir_node *key = ir_add(ir_iota(start->graph, PLAN_I64, &column, 0), start);
  ir_node *end = ir_with(OP_ADD, walk->position, (double)ir_dim(walk->a.q, -2));
  return ir_mask(ir_binary(OP_LT, key, end), block_of(walk, walk->a.v, -2, start));
}

static void attend_to_block(void *context, const plan_value *args, plan_value *out_results) {
  const cache_walk *walk = context;
  ir_node *next_key = node_of(args[NEXT_KEY]), *old_peak = node_of(args[PEAK]);
  ir_node *start = ir_with(OP_MIN, next_key, (double)(ir_dim(walk->a.k, -2) - walk->block));
  ir_node *scores = block_scores(walk, start, next_key);
  ir_axes keys = axes_one(ir_rank(scores) - 1);
  ir_node *peak = ir_binary(OP_MAX, old_peak, ir_over(OP_AMAX, scores, keys));
  ir_node *shift = ir_mask(ir_with(OP_NE, peak, -INFINITY), peak); // 0 while all are masked
  ir_node *weights = ir_unary(OP_EXP, ir_sub(scores, shift));
  ir_node *rescale = ir_unary(OP_EXP, ir_sub(old_peak, shift));
  ir_node *total = ir_over(OP_SUM, weights, keys);
  ir_node *weighted = ir_matmul(weights, block_values(walk, start));
  out_results[NEXT_KEY] = value_of(ir_with(OP_ADD, next_key, (double)walk->block));
  out_results[PEAK] = value_of(peak);
  out_results[TOTAL] = value_of(ir_add(total, ir_mul(node_of(args[TOTAL]), rescale)));
  out_results[WEIGHTED] = value_of(ir_add(weighted, ir_mul(node_of(args[WEIGHTED]), rescale)));
}

static void attend_in_blocks(void *context, const plan_value *args, plan_value *out_result) {
  (void)args;
  cache_walk *walk = context;
  const ir_node *q = walk->a.q;
  plan_graph *g = (plan_graph *)q->graph;
  plan_dtype dtype = dtype_is_half(ir_dtype(q)) ? PLAN_F32 : ir_dtype(q);
  plan_shape rows = *ir_shape(q), result = *ir_shape(q);
  rows.dims[rows.rank - 1] = 1;
  result.dims[result.rank - 1] = ir_dim(walk->a.v, -1);
  plan_value first[CARRIED_COUNT], last[CARRIED_COUNT];
  first[NEXT_KEY] = plan_full(g, PLAN_I64, PLAN_SCALAR, 0);
  first[PEAK] = plan_full(g, dtype, rows, -INFINITY);
  first[TOTAL] = plan_full(g, dtype, rows, 0);
  first[WEIGHTED] = plan_full(g, dtype, result, 0);
  if (walk->block == ir_dim(walk->a.k, -2))
    attend_to_block(walk, first, last);
  else
    plan_while(plan_function_of(keys_remain, walk, CARRIED_COUNT, 1),
               plan_function_of(attend_to_block, walk, CARRIED_COUNT, CARRIED_COUNT), first, last);
  ir_node *total = node_of(last[TOTAL]);
  ir_node *share = ir_mask(ir_with(OP_NE, total, 0), ir_reciprocal(total));
  *out_result = value_of(ir_cast(ir_mul(node_of(last[WEIGHTED]), share), ir_dtype(q)));
}

static ir_node *attend(attention a, ir_node *position) {
  int64_t capacity = ir_dim(a.k, -2);
  cache_walk blocks = {a, position, min_i64(KEY_BLOCK, capacity)}, whole = {a, position, capacity};
  int64_t queries = ir_count(a.q) / max_i64(ir_dim(a.q, -1), 1);
  plan_value result = value_of(&a.q->graph->poison);
  if (capacity <= KEY_BLOCK || ir_count(a.k) > MAX_ELEMENTS_AT_ONCE ||
      queries > MAX_ELEMENTS_AT_ONCE / capacity)
    attend_in_blocks(&blocks, NULL, &result);
  else
    transform_by_target((plan_graph *)a.q->graph, plan_function_of(attend_in_blocks, &blocks, 0, 1),
                        plan_function_of(attend_in_blocks, &whole, 0, 1), &result);
  return node_of(result);
}

// Writes `tokens` into their cache, and returns the whole of it.
static ir_node *append(const op_call *call, const char *part, ir_node *tokens, ir_node *position,
                       int64_t capacity) {
  ir_attrs attrs = {.axis = ir_rank(tokens) - 2};
  plan_shape shape = *ir_shape(tokens);
  shape.dims[attrs.axis] = capacity;
  ir_node *old = layer_buffer(call, part, ir_dtype(tokens), shape, 0);
  ir_node sketch = {OP_UPDATE_AT, IR_INPUTS(old, position, tokens), .attrs = &attrs};
  ir_node *cache = ir_record(call->graph, &sketch);
  return layer_update(cache, old, cache);
}

ir_node *attention_cached(const op_call *call, ir_node *const qkv[3], ir_node *position,
                          int64_t capacity, const plan_attention_options *options) {
  ir_graph *g = call->graph;
  int64_t tokens = ir_dim(qkv[0], -2);
  plan_shape batch;
  position = ir_adapt("position", position, PLAN_I64);
  if (!attention_check(qkv[0], qkv[1], qkv[2], &batch) ||
      !OP_REQUIRE(g, ir_dim(qkv[1], -2) == tokens, PLAN_BAD_SHAPE,
                  "got q %s and k %s, expected the same tokens in both", SHAPE_TEXT(qkv[0]),
                  SHAPE_TEXT(qkv[1])) ||
      !OP_REQUIRE(g, capacity >= max_i64(tokens, 1), PLAN_BAD_SHAPE,
                  "got a capacity of %lld, expected room for %lld tokens", (long long)capacity,
                  (long long)max_i64(tokens, 1)) ||
      !OP_REQUIRE(g, ir_rank(position) == 0, PLAN_BAD_SHAPE, "got position %s, expected a scalar",
                  TYPE_TEXT(position)))
    return &g->poison;

  position = ir_check(position, capacity - max_i64(tokens, 1) + 1, "cached_attention: position");
  position = ir_cast(position, PLAN_I64);
  ir_node *keys = append(call, "key_cache", qkv[1], position, capacity);
  ir_node *values = append(call, "value_cache", qkv[2], position, capacity);
  attention a = attention_of(call, qkv[0], keys, values, options);
  return ir_failed(g) ? &g->poison : attend(a, position);
}

plan_value plan_cached_attention(plan_value q, plan_value k, plan_value v, const char *name,
                                 plan_value position, int64_t capacity,
                                 const plan_attention_options *options) {
  op_call call = OP_BEGIN("cached_attention", q, k, v, position);
  layer_name_call(&call, name);
  return op_end(&call, attention_cached(&call, call.args, call.args[3], capacity, options));
}
