#include "codegen/common/attention.h"

#include "codegen/common/operand.h"
#include "ir/build.h"

#include <math.h>
#include <string.h>

// ---- Units ----

static plan_shape batch_of(const attention_unit *u) {
  plan_shape batch = plan_shape_of(ir_rank(u->node) - 2, ir_shape(u->node)->dims);
  if (batch.rank) batch.dims[batch.rank - 1] /= u->heads;
  return batch;
}

attention_unit attention_units(generator *g) {
  attention_unit u = {g, g->step->anchor, ir_attention_of(g->step->anchor)};
  u.heads = ir_has_few_queries(&u.of) ? u.of.group : 1;
  u.rows = u.heads * u.of.queries;
  plan_shape batch = batch_of(&u);
  u.count = shape_count(&batch);
  return u;
}

static kir_index read_position(const attention_unit *u) {
  kir_function *k = u->k;
  kir_index at[PLAN_MAX_RANK];
  recipe b = {k, kir_template(k)};
  evaluation e = launch_evaluation(u->generator, &b);
  attention_at_key(u, kir_fixed(0), kir_fixed(0), at);
  kir_value *x = evaluate(&e, u->of.position, at, NULL);
  kir_end(k);
  instance in = instance_new(&b, at);
  return evaluate_clamped(k, instance_value(&in, x), u->of.keys - u->of.queries);
}

void attention_enter(attention_unit *u, kir_function *k, kir_index number) {
  plan_shape batch = batch_of(u);
  u->k = k;
  u->number = number;
  kir_unflatten(k, number, &batch, u->batch);
  u->position = u->of.position ? read_position(u) : kir_fixed(0);
  u->end = u->of.position ? kir_plus(u->position, u->of.queries) : kir_fixed(u->of.keys);
}

static void locate(const attention_unit *u, kir_index row, kir_index column, kir_index *out_at) {
  memcpy(out_at, u->batch, sizeof u->batch);
  out_at[ir_rank(u->node) - 2] = row;
  out_at[ir_rank(u->node) - 1] = column;
}

static kir_index query_of(const attention_unit *u, kir_index row) {
  return u->heads == 1 ? row : kir_mod(u->k, row, u->of.queries);
}

void attention_at_row(const attention_unit *u, kir_index row, kir_index column, kir_index *out_at) {
  int head = ir_rank(u->node) - 3;
  locate(u, query_of(u, row), column, out_at);
  if (u->heads > 1)
    out_at[head] = kir_add_scaled(u->k, kir_div(u->k, row, u->of.queries), out_at[head], u->heads);
}

void attention_at_key(const attention_unit *u, kir_index key, kir_index column, kir_index *out_at) {
  int head = ir_rank(u->node) - 3;
  locate(u, key, column, out_at);
  if (u->of.group > u->heads) out_at[head] = kir_div(u->k, out_at[head], u->of.group);
}

kir_index attention_last_key(const attention_unit *u, kir_index row) {
  return kir_add_scaled(u->k, u->position, query_of(u, row), 1);
}

// ---- Precision ----

// Views, dropout's gain, and the sums of gradients may come between.
static bool is_rounded_to(const sched_block *block, const ir_node *result, plan_dtype dtype) {
  const ir_nodes *nodes = &block->graph->nodes;
  bool *carries = ARENA_NEW(block->graph->arena, bool, nodes->count);
  carries[result->id] = true;
  for (int id = result->id + 1; id < nodes->count; id++) {
    const ir_node *node = nodes->items[id];
    if (node->op == OP_CAST && ir_dtype(node) == dtype) continue;
    for (int i = 0; i < node->input_count; i++) carries[id] |= carries[node->inputs[i]->id];
    if (carries[id] && ir_class_of(node) != CLASS_VIEW && node->op != OP_MUL &&
        node->op != OP_ADD && node->op != OP_FMA && node->op != OP_SUM)
      return false;
  }
  return true;
}

static const ir_node *before_gain(const ir_node *dy) {
  const ir_node *x = dy;
  double gain;
  while (x->op == OP_RESHAPE || x->op == OP_PERMUTE) x = x->inputs[0];
  return x->op == OP_MUL && ir_is_uniform(x->inputs[1], &gain) ? x->inputs[0] : dy;
}

plan_dtype attention_precision(const attention_unit *u) {
  plan_dtype dtype = operand_narrowest(u->of.q);
  bool is_narrow = dtype_is_half(dtype) && operand_narrowest(u->of.k) == dtype &&
                   operand_narrowest(u->of.v) == dtype &&
                   (!u->of.dy || operand_narrowest(before_gain(u->of.dy)) == dtype) &&
                   is_rounded_to(u->generator->block, u->node, dtype);
  return is_narrow ? dtype : ir_dtype(u->node);
}

// ---- In a recipe ----

kir_value *attention_math(kir_function *k, ir_op op, kir_value *a, kir_value *b) {
  return recipe_math(k, op, op_is_comparison(op) ? PLAN_BOOL : a->dtype,
                     (kir_value *[]){a, b, NULL});
}

kir_value *attention_biased(kir_function *k, const ir_node *node, kir_value *sum, kir_value *bias) {
  if (!node->attrs->drops) return sum;
  return kir_select(k, kir_binary(k, OP_EQ, bias, kir_real(k, sum->dtype, -INFINITY)), bias, sum);
}

kir_value *attention_weight(kir_function *k, kir_value *x, kir_value *peak) {
  kir_value *is_empty = attention_math(k, OP_EQ, peak, kir_real(k, x->dtype, -INFINITY));
  kir_value *shift = kir_select(k, is_empty, kir_real(k, x->dtype, 0), peak);
  return attention_math(k, OP_EXP, attention_math(k, OP_SUB, x, shift), NULL);
}

kir_value *attention_factor(kir_function *k, const ir_node *node, kir_value *total) {
  kir_value *zero = kir_real(k, total->dtype, 0);
  kir_value *factor = attention_math(k, OP_DIV, kir_real(k, total->dtype, 1), total);
  if (!node->attrs->masked_zero) return factor;
  return kir_select(k, attention_math(k, OP_EQ, total, zero), zero, factor);
}

// ---- Parts. Their buffers are [part, the result's rows, columns]. ----

static int64_t columns_of(const attention_parts *parts, attention_partial what) {
  return what == PARTIAL_SUMS ? ir_dim(parts->unit->node, -1) : 1;
}

plan_shape attention_join_shape(const attention_parts *parts) {
  const attention_unit *u = parts->unit;
  return PLAN_SHAPE(parts->count, u->count * u->rows, columns_of(parts, PARTIAL_SUMS));
}

attention_parts attention_parts_new(const attention_unit *u, int64_t count) {
  attention_parts parts = {u, count};
  for (attention_partial what = 0; count > 1 && what < PARTIALS; what++)
    parts.buffers[what] =
        launch_workspace(u->generator, ir_dtype(u->node),
                         count * u->count * u->rows * columns_of(&parts, what), false);
  return parts;
}

static attention_place place_of(kir_function *k, const attention_parts *parts,
                                attention_partial what, const kir_index *at, bool written) {
  int64_t columns = columns_of(parts, what), rows = parts->unit->count * parts->unit->rows;
  return (attention_place){
      kir_buffer(k, parts->buffers[what], ir_dtype(parts->unit->node), written),
      kir_dot(k, at, (int64_t[]){rows * columns, columns, what == PARTIAL_SUMS}, 3)};
}

attention_place attention_partial_at(const attention_parts *parts, attention_partial what,
                                     kir_index part, kir_index row, kir_index column) {
  const attention_unit *u = parts->unit;
  kir_index at[] = {part, kir_add_scaled(u->k, row, u->number, u->rows), column};
  return place_of(u->k, parts, what, at, true);
}

void describe_attention_join(recipe *b, const kir_index *at, void *context) {
  const attention_parts *parts = context;
  const ir_node *node = parts->unit->node;
  kir_function *k = b->k;
  kir_value *x[PARTIALS];
  for (attention_partial what = 0; what < PARTIALS; what++) {
    attention_place from = place_of(k, parts, what, at, false);
    x[what] = kir_load(k, from.memory, from.index, NULL);
  }
  kir_value *weight =
      attention_weight(k, x[PARTIAL_PEAK], recipe_reduce(b, 0, OP_MAX, x[PARTIAL_PEAK]));
  kir_value *total =
      recipe_reduce(b, 1, OP_ADD, attention_math(k, OP_MUL, weight, x[PARTIAL_TOTAL]));
  kir_value *sum = recipe_reduce(b, 1, OP_ADD, attention_math(k, OP_MUL, weight, x[PARTIAL_SUMS]));
  evaluation e = launch_evaluation(parts->unit->generator, b);
  recipe_store(b, RECIPE_AFTER_ROW, evaluate_memory(&e, node),
               kir_add_scaled(k, at[2], at[1], ir_dim(node, -1)),
               attention_math(k, OP_MUL, sum, attention_factor(k, node, total)));
}
