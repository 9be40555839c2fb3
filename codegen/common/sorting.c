#include "codegen/common/sorting.h"

#define LAST_POSITION (((int64_t)1 << SORT_POSITION_BITS) - 1)

bool sort_needs_pairs(const ir_node *argsort) {
  const ir_node *keys = argsort->inputs[0];
  return ir_dtype(keys) == PLAN_I64 || ir_dim(keys, argsort->attrs->axis) > LAST_POSITION;
}

sort_item sort_item_at(evaluation *e, const kir_index *at) {
  kir_function *k = e->recipe->k;
  const ir_node *node = e->step->anchor;
  kir_value *key = kir_convert(k, evaluate(e, node->inputs[0], at, NULL), PLAN_I64);
  kir_value *position = kir_index_value(k, at[node->attrs->axis], PLAN_I64);
  if (sort_needs_pairs(node)) return (sort_item){key, position};
  key = kir_binary(k, OP_SHL, key, kir_int(k, PLAN_I64, SORT_POSITION_BITS));
  return (sort_item){kir_binary(k, OP_OR, key, position)};
}

kir_value *sort_position(kir_function *k, sort_item item) {
  return item.position ? item.position
                       : kir_binary(k, OP_AND, item.key, kir_int(k, PLAN_I64, LAST_POSITION));
}

sort_item sort_last_item(kir_function *k, bool is_pair) {
  kir_value *most = kir_int(k, PLAN_I64, INT64_MAX);
  return (sort_item){most, is_pair ? most : NULL};
}

kir_value *sort_is_before(kir_function *k, sort_item a, sort_item b) {
  kir_value *is_less = kir_binary(k, OP_LT, a.key, b.key);
  if (!a.position) return is_less;
  kir_value *wins_tie =
      kir_both(k, kir_binary(k, OP_EQ, a.key, b.key), kir_binary(k, OP_LT, a.position, b.position));
  return kir_binary(k, OP_OR, is_less, wins_tie);
}

sort_item sort_select(kir_function *k, kir_value *condition, sort_item a, sort_item b) {
  kir_value *key = kir_select(k, condition, a.key, b.key);
  return (sort_item){key, a.position ? kir_select(k, condition, a.position, b.position) : NULL};
}

// ---- Items in memory ----

sort_item sort_load(kir_function *k, sort_array array, kir_index at, kir_value *valid) {
  kir_value *key = kir_load(k, array.keys, at, valid);
  return (sort_item){key, array.positions ? kir_load(k, array.positions, at, valid) : NULL};
}

void sort_store(kir_function *k, sort_array array, kir_index at, sort_item item) {
  kir_store(k, array.keys, at, item.key);
  if (array.positions) kir_store(k, array.positions, at, item.position);
}

void sort_describe_store(recipe *b, sort_array array, kir_index at, sort_item item) {
  recipe_store(b, 0, array.keys, at, item.key);
  if (array.positions) recipe_store(b, 0, array.positions, at, item.position);
}

sort_list sort_list_new(generator *g, sort_list shape) {
  shape.keys = launch_workspace(g, shape.dtype, shape.lines * shape.length, false);
  if (shape.has_pairs)
    shape.positions = launch_workspace(g, PLAN_I64, shape.lines * shape.length, false);
  return shape;
}

sort_array sort_array_of(kir_function *k, const sort_list *list, bool written) {
  const kir_memory *keys = kir_buffer(k, list->keys, list->dtype, written);
  return (sort_array){keys,
                      list->has_pairs ? kir_buffer(k, list->positions, PLAN_I64, written) : NULL};
}

sort_list sort_list_merged(sort_list list, int64_t ways, int64_t keep) {
  int64_t group = list.run * ways;
  list.run = min_i64(group, keep);
  list.length = list.length / group * list.run + min_i64(list.length % group, list.run);
  return list;
}
