// What the targets' sorts share. They sort *items*: a key with its position. No two are equal, so
// any way of sorting them is stable.
#ifndef CODEGEN_COMMON_SORTING_H
#define CODEGEN_COMMON_SORTING_H

#include "codegen/common/launch.h"

#define SORT_POSITION_BITS 32

// If the two fit in one integer, that is `key`, with the position in its low bits, and `position`
// is NULL.
typedef struct sort_item {
  kir_value *key, *position;
} sort_item;

// The item of the step's argsort that is at `at` in its operand, and the position in an item.
sort_item sort_item_at(evaluation *e, const kir_index *at);
kir_value *sort_position(kir_function *k, sort_item item);
// Whether that argsort's items are two integers.
bool sort_needs_pairs(const ir_node *argsort);
// An i64 item that comes after all others.
sort_item sort_last_item(kir_function *k, bool is_pair);

kir_value *sort_is_before(kir_function *k, sort_item a, sort_item b);
sort_item sort_select(kir_function *k, kir_value *condition, sort_item a, sort_item b);

// ---- Items in memory ----

typedef struct sort_array {
  const kir_memory *keys, *positions;
} sort_array;

sort_item sort_load(kir_function *k, sort_array array, kir_index at, kir_value *valid);
void sort_store(kir_function *k, sort_array array, kir_index at, sort_item item);
// The same in a loop nest's body.
void sort_describe_store(recipe *b, sort_array array, kir_index at, sort_item item);

// [lines, length] items between two launches. A line is sorted runs of `run`, but for a last one
// that may be shorter.
typedef struct sort_list {
  plan_dtype dtype;
  bool has_pairs;
  int64_t lines, length, run;
  int keys, positions; // buffers
} sort_list;

// Gives the list buffers of its own.
sort_list sort_list_new(generator *g, sort_list shape);
sort_array sort_array_of(kir_function *k, const sort_list *list, bool written);
// The shape that is left if each `ways` runs are merged, and cut short after `keep` items.
sort_list sort_list_merged(sort_list list, int64_t ways, int64_t keep);

static inline int64_t sort_power_of_two(int64_t at_least) {
  return at_least <= 1 ? 1 : (int64_t)2 << (63 - __builtin_clzll((uint64_t)at_least - 1));
}

#endif
