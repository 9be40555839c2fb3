// Scaled dot-product attention.
#include "frontend/nn/attention.h"

#include "frontend/ops/random.h"
#include "ir/attention.h"

#include <math.h>

plan_attention_options plan_attention_options_default(void) { return (plan_attention_options){0}; }

// Whether several of q's heads share each head of x.
static bool is_grouped(const ir_node *x, int64_t query_heads) {
  int64_t heads = ir_dim(x, -3);
  return heads > 1 && query_heads > heads && query_heads % heads == 0;
}

bool attention_check(const ir_node *q, const ir_node *k, const ir_node *v, plan_shape *out_batch) {
  bool fits = ir_rank(q) >= 2 && ir_rank(k) >= 2 && ir_rank(v) >= 2 &&
              ir_dim(q, -1) == ir_dim(k, -1) && ir_dim(k, -2) == ir_dim(v, -2);
  *out_batch = PLAN_SCALAR;
  const ir_node *operands[] = {q, k, v};
  for (int i = 0; fits && i < 3; i++) {
    plan_shape batch = plan_shape_of(ir_rank(operands[i]) - 2, ir_shape(operands[i])->dims);
    if (is_grouped(operands[i], ir_dim(q, -3))) batch.dims[batch.rank - 1] = 1;
    fits = shape_broadcast(out_batch, &batch, out_batch);
  }
  bool one_dtype = ir_dtype(q) == ir_dtype(k) && ir_dtype(q) == ir_dtype(v);
  return op_require_float("query", q) &&
         OP_REQUIRE(q->graph, fits && one_dtype, fits ? PLAN_BAD_DTYPE : PLAN_BAD_SHAPE,
                    "got q %s, k %s and v %s, expected [..., queries, d], [..., keys, d] and "
                    "[..., keys, e] of one dtype",
                    TYPE_TEXT(q), TYPE_TEXT(k), TYPE_TEXT(v));
}

static plan_shape matrices(plan_shape batch, int64_t rows, int64_t columns) {
  shape_append(&batch, rows);
  shape_append(&batch, columns);
  return batch;
}

static ir_node *to_batch(ir_node *x, plan_shape batch) {
  int64_t heads = batch.rank ? batch.dims[batch.rank - 1] : 1;
  if (is_grouped(x, heads)) x = ir_repeat_heads(x, heads / ir_dim(x, -3));
  plan_shape shape = matrices(batch, ir_dim(x, -2), ir_dim(x, -1));
  return ir_expand(x, &shape);
}

// The leading axes for k and v: the batch, with the fewest heads that both can be repeated to.
static plan_shape shared_batch(const ir_node *k, const ir_node *v, plan_shape batch) {
  int64_t fewer = min_i64(ir_dim(k, -3), ir_dim(v, -3)),
          more = max_i64(ir_dim(k, -3), ir_dim(v, -3));
  if (batch.rank && batch.dims[batch.rank - 1] && more % fewer == 0)
    batch.dims[batch.rank - 1] = more;
  return batch;
}

static ir_node *bias_of(ir_node *mask, plan_dtype dtype, plan_shape scores) {
  bool is_bool = ir_dtype(mask) == PLAN_BOOL;
  mask = ir_adapt("mask", mask, dtype);
  op_require_broadcast("mask", mask, is_bool ? PLAN_BOOL : dtype, &scores);
  if (is_bool) {
    ir_node *open = ir_fill(mask->graph, dtype, ir_shape(mask), (ir_scalar){0});
    mask = ir_select(mask, open, ir_like(open, -INFINITY));
  }
  return ir_expand(mask, &scores);
}

attention attention_of(const op_call *call, ir_node *q, ir_node *k, ir_node *v,
                       const plan_attention_options *options) {
  plan_attention_options chosen = options ? *options : plan_attention_options_default();
  RECORD_CHECK_OPTIONS(call->graph, &chosen);
  ir_node *mask = op_optional(call, "the mask", chosen.mask), *poison = &call->graph->poison;
  plan_shape batch;
  attention a = {.scale = chosen.scale, .dropout = chosen.dropout, .causal = chosen.causal};
  if (op_require_range(call->graph, "dropout", a.dropout, 0, 1) && a.dropout > 0)
    a.key = op_operand(call, "dropout_key", chosen.dropout_key);
  if (!attention_check(q, k, v, &batch)) return (attention){poison, poison, poison};
  if (a.scale == 0) a.scale = 1 / sqrt((double)max_i64(ir_dim(q, -1), 1));
  a.q = to_batch(q, batch);
  a.k = to_batch(k, shared_batch(k, v, batch));
  a.v = to_batch(v, shared_batch(k, v, batch));
  if (mask) a.bias = bias_of(mask, ir_dtype(q), matrices(batch, ir_dim(q, -2), ir_dim(k, -2)));
  return a;
}

static ir_node *record(const attention *a, const ir_attention *operands) {
  ir_attrs attrs = {.causal = a->causal, .masked_zero = a->bias != NULL};
  return ir_record_attention(operands, &attrs, a->scale);
}

static ir_node *record_with_dropout(const attention *a) {
  ir_attention x = {NULL, a->q, a->k, a->v, a->bias, a->position};
  if (!a->key) return record(a, &x);
  int64_t group = max_i64(ir_dim(a->q, -3) / max_i64(ir_dim(a->k, -3), 1), 1);
  plan_shape scores = *ir_shape(a->q);
  scores.dims[scores.rank - 1] = ir_dim(a->k, -2);
  x.q = ir_widen(a->q);
  x.k = ir_repeat_heads(ir_widen(a->k), group);
  x.v = ir_repeat_heads(ir_widen(a->v), group);
  if (a->bias) x.bias = ir_widen(a->bias);
  x.kept = random_matrix_mask(a->key, &scores, 1 - a->dropout);
  return ir_cast(ir_scale(record(a, &x), random_dropout_gain(a->dropout)), ir_dtype(a->q));
}

// Narrowing a cache would copy all of it for each token.
ir_node *attention_record(const attention *a) {
  ir_node *operands[] = {a->q, a->k, a->v, a->bias};
  if (!a->position) op_narrow_factors(operands, COUNT_OF(operands));
  attention narrow = *a;
  narrow.q = operands[0];
  narrow.k = operands[1];
  narrow.v = operands[2];
  narrow.bias = operands[3];
  return op_product(record_with_dropout(&narrow), a->q);
}

plan_value plan_attention(plan_value q, plan_value k, plan_value v,
                          const plan_attention_options *options) {
  op_call call = OP_BEGIN("attention", q, k, v);
  attention a = attention_of(&call, call.args[0], call.args[1], call.args[2], options);
  return op_end(&call, attention_record(&a));
}
