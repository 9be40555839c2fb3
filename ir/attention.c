#include "ir/attention.h"

#include "ir/build.h"

#include <math.h>

ir_node *ir_record_attention(const ir_attention *a, const ir_attrs *attrs, double scale) {
  ir_node *all[] = {a->dy, a->q, a->k, a->v, a->bias, a->kept, a->position}, *inputs[COUNT_OF(all)];
  ir_node sketch = {a->dy ? OP_ATTENTION_GRAD : OP_ATTENTION, .inputs = inputs, .attrs = attrs,
                    .value.real = scale};
  for (int i = 0; i < COUNT_OF(all); i++)
    if (all[i]) inputs[sketch.input_count++] = all[i];
  return ir_record(a->q->graph, &sketch);
}

// ---- Groups of heads ----

ir_node *ir_repeat_heads(ir_node *x, int64_t times) {
  int heads = ir_rank(x) - 3;
  if (heads < 0 || times == 1) return x;
  plan_shape copies = *ir_shape(x), repeated = *ir_shape(x);
  repeated.dims[heads] *= times;
  if (ir_dim(x, heads) == 1) return ir_expand(x, &repeated);
  shape_insert(&copies, heads + 1, times);
  return ir_reshape(ir_expand(ir_unsqueeze(x, heads + 1), &copies), &repeated);
}

ir_node *ir_ungroup_attention(const ir_node *node) {
  ir_attention a = ir_attention_of(node);
  a.k = ir_repeat_heads(a.k, a.group);
  a.v = ir_repeat_heads(a.v, a.group);
  if (a.position) a.position = ir_repeat_heads(a.position, a.group);
  return ir_record_attention(&a, node->attrs, node->value.real);
}

// x[batch..., l, m] times shared[shared..., m, n]. A group's heads are more rows of one product.
static ir_node *times_shared(const ir_attention *a, ir_node *x, ir_node *shared) {
  if (a->group == 1 || ir_failed(x->graph)) return ir_matmul(x, shared);
  int last = ir_rank(x) - 1;
  plan_shape rows = *ir_shape(x), result = *ir_shape(x);
  rows.dims[last - 2] /= a->group;
  rows.dims[last - 1] *= a->group;
  result.dims[last] = ir_dim(shared, -1);
  return ir_reshape(ir_matmul(ir_reshape(x, &rows), shared), &result);
}

// ---- The decompositions ----

// What lies past the last key may be a NaN, which a weight of 0 would not hide.
static void hide_unwritten(ir_attention *a) {
  ir_node *position = ir_with(OP_MAX, a->position, 0);
  a->position = ir_with(OP_MIN, position, (double)(a->keys - a->queries));
  plan_shape column = PLAN_SHAPE(a->keys, 1);
  ir_node *key = ir_iota(a->k->graph, PLAN_I64, &column, 0);
  ir_node *is_written = ir_binary(OP_LT, key, ir_with(OP_ADD, a->position, (double)a->queries));
  a->k = ir_mask(is_written, a->k);
  a->v = ir_mask(is_written, a->v);
}

static ir_node *weights_of(const ir_node *node, const ir_attention *a) {
  int last = ir_rank(node) - 1;
  ir_node *scores = ir_scale(times_shared(a, a->q, ir_transpose(a->k)), node->value.real);
  if (a->bias) scores = ir_add(scores, a->bias);
  if (a->bias && node->attrs->drops)
    scores = ir_select(ir_with(OP_EQ, a->bias, -INFINITY), a->bias, scores);
  if (node->attrs->causal) {
    plan_dtype dtype = a->position ? PLAN_I64 : PLAN_I32;
    ir_node *query = ir_iota(node->graph, dtype, ir_shape(scores), last - 1);
    ir_node *key = ir_iota(node->graph, dtype, ir_shape(scores), last);
    if (a->position) query = ir_add(query, ir_repeat_heads(a->position, a->group));
    ir_node *visible = ir_binary(OP_LE, key, query);
    scores = ir_select(visible, scores, ir_like(scores, -INFINITY));
  }
  ir_attrs rows = {.axes = axes_one(last), .masked_zero = node->attrs->masked_zero};
  return ir_apply(OP_SOFTMAX, scores, NULL, &rows, NULL);
}

static ir_node *dropped(const ir_attention *a, ir_node *x) {
  return a->kept ? ir_mul(x, ir_cast(a->kept, ir_dtype(x))) : x;
}

// With weights p and dp = kept * dy v', the scores' gradient is p * (dp - sum(p * dp)).
static ir_node *score_grads(const ir_attention *a, ir_node *p, ir_node *dy) {
  ir_node *dp = dropped(a, ir_matmul(dy, ir_transpose(a->v)));
  return ir_mul(p, ir_sub(dp, ir_over(OP_SUM, ir_mul(p, dp), axes_one(ir_rank(p) - 1))));
}

ir_node *ir_attention_bias_grad(const ir_node *node, ir_node *dy) {
  ir_attention a = ir_attention_of(node);
  return score_grads(&a, weights_of(node, &a), dy);
}

ir_node *ir_decompose_attention(const ir_node *node) {
  ir_attention a = ir_attention_of(node);
  if (a.position) hide_unwritten(&a);
  ir_node *p = weights_of(node, &a);
  if (!a.dy) return times_shared(&a, dropped(&a, p), a.v);
  ir_node *ds = ir_scale(score_grads(&a, p, a.dy), node->value.real), *parts[3];
  parts[0] = ir_matmul(ds, a.k);
  parts[1] = ir_matmul(ir_transpose(ds), a.q);
  parts[2] = ir_matmul(ir_transpose(dropped(&a, p)), a.dy);
  return ir_concat(parts, 3, ir_rank(node) - 2);
}
