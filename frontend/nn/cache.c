// Attention over a KV cache: two buffers that are updated in place, and attention with a position.
#include "frontend/nn/attention.h"

// Writes `tokens` into their cache, and returns the whole of it.
static ir_node *append(const op_call *call, const char *part, ir_node *tokens, ir_node *position,
                       int64_t capacity, bool in_f16) {
  plan_dtype dtype = ir_dtype(tokens);
  if (in_f16) tokens = ir_cast(tokens, PLAN_F16);
  ir_attrs attrs = {.axis = ir_rank(tokens) - 2};
  plan_shape shape = *ir_shape(tokens);
  shape.dims[attrs.axis] = capacity;
  ir_node *old = layer_buffer(call, part, ir_dtype(tokens), shape, 0);
  ir_node sketch = {OP_UPDATE_AT, IR_INPUTS(old, position, tokens), .attrs = &attrs};
  ir_node *cache = ir_record(call->graph, &sketch);
  return ir_cast(layer_update(cache, old, cache), dtype);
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
  bool in_f16 = options && options->f16_cache;
  ir_node *keys = append(call, "key_cache", qkv[1], position, capacity, in_f16);
  ir_node *values = append(call, "value_cache", qkv[2], position, capacity, in_f16);
  attention a = attention_of(call, qkv[0], keys, values, options);
  if (!OP_REQUIRE(g, !a.key, PLAN_INVALID_ARGUMENT, "a cache is for attention without dropout"))
    return &g->poison;
  plan_shape one_each = *ir_shape(a.k);
  one_each.dims[one_each.rank - 2] = one_each.dims[one_each.rank - 1] = 1;
  a.position = ir_expand(position, &one_each);
  a.causal = true;
  return attention_record(&a);
}

plan_value plan_cached_attention(plan_value q, plan_value k, plan_value v, const char *name,
                                 plan_value position, int64_t capacity,
                                 const plan_attention_options *options) {
  op_call call = OP_BEGIN("cached_attention", q, k, v, position);
  layer_name_call(&call, name);
  return op_end(&call, attention_cached(&call, call.args, call.args[3], capacity, options));
}
