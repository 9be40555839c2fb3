// Each phase merges pairs of sorted blocks. It first orders each item of one block with its mirror
// image in the other, and then items that are half as far apart, down to neighbours.
#include "codegen/cpu/sort_network.h"

static kir_value *number(kir_function *k, int64_t value) { return kir_int(k, PLAN_U32, value); }
static kir_value *turn_of(kir_function *k, kir_index turn) {
  return kir_convert(k, kir_index_value(k, turn, PLAN_I64), PLAN_U32);
}

static kir_index whole_row(const sort_network *n, kir_index row) {
  return kir_add_scaled(n->k, kir_lanes(n->k, n->lanes), row, n->lanes);
}

static void put_in_order(kir_function *k, sort_item *low, sort_item *high) {
  sort_item a = *low, b = *high;
  if (a.position) {
    kir_value *swaps = sort_is_before(k, b, a);
    *low = sort_select(k, swaps, b, a);
    *high = sort_select(k, swaps, a, b);
  } else {
    low->key = kir_binary(k, OP_MIN, a.key, b.key);
    high->key = kir_binary(k, OP_MAX, a.key, b.key);
  }
}

// ---- Between rows ----

// Orders each row whose number lacks the bit `stride` with the row whose number differs in `bits`.
static void exchange_rows(const sort_network *n, kir_value *stride, kir_value *bits) {
  kir_function *k = n->k;
  kir_value *above = kir_binary(k, OP_SUB, number(k, 0), stride);
  kir_value *pair = turn_of(k, kir_loop(k, kir_fixed(n->rows / 2)));
  kir_value *first = kir_binary(k, OP_ADD, pair, kir_binary(k, OP_AND, pair, above));
  kir_value *second = kir_binary(k, OP_XOR, first, bits);
  kir_value *last = number(k, n->rows - 1); // gives them bounds
  kir_index lower = whole_row(n, kir_index_of(k, kir_binary(k, OP_AND, first, last)));
  kir_index upper = whole_row(n, kir_index_of(k, kir_binary(k, OP_AND, second, last)));
  sort_item low = sort_load(k, n->items, lower, NULL), high = sort_load(k, n->items, upper, NULL);
  put_in_order(k, &low, &high);
  sort_store(k, n->items, lower, low);
  sort_store(k, n->items, upper, high);
  kir_end(k);
}

// The steps of a phase from the stride 2^`top` down. With `mirrors`, they include its first.
static void merge_rows(const sort_network *n, kir_index top, bool mirrors) {
  kir_function *k = n->k;
  kir_index step = kir_loop(k, kir_plus(top, 1));
  kir_value *shift = turn_of(k, kir_add_scaled(k, top, step, -1));
  kir_value *stride = kir_binary(k, OP_SHL, number(k, 1), shift), *bits = stride;
  if (mirrors) {
    kir_value *mirror = kir_binary(k, OP_OR, stride, kir_binary(k, OP_SUB, stride, number(k, 1)));
    bits = kir_select(k, kir_binary(k, OP_EQ, turn_of(k, step), number(k, 0)), mirror, stride);
  }
  exchange_rows(n, stride, bits);
  kir_end(k);
}

// ---- Between lanes ----

// Lane i gets lane i XOR `bits`: of b if i has the bit `from_b`, and else of a.
static sort_item shuffle(const sort_network *n, sort_item a, sort_item b, int bits, int from_b) {
  int picks[KIR_MAX_LANES];
  for (int i = 0; i < n->lanes; i++) picks[i] = (i ^ bits) + (i & from_b ? n->lanes : 0);
  kir_value *key = kir_shuffle(n->k, a.key, b.key, picks, n->lanes);
  return (sort_item){key, a.position ? kir_shuffle(n->k, a.position, b.position, picks, n->lanes)
                                     : NULL};
}

static sort_item order_lanes(const sort_network *n, sort_item row, int stride) {
  for (; stride >= 1; stride /= 2) {
    sort_item partner = shuffle(n, row, row, stride, 0);
    put_in_order(n->k, &row, &partner);
    row = shuffle(n, row, partner, 0, stride);
  }
  return row;
}

// The steps that cross lanes, of the phase whose blocks are `block` lanes wide.
static void merge_lanes(const sort_network *n, int block) {
  kir_function *k = n->k;
  kir_index row = kir_loop(k, kir_fixed(n->rows / 2));
  kir_index upper = whole_row(n, row);
  kir_index lower = whole_row(n, kir_add_scaled(k, kir_fixed(n->rows - 1), row, -1));
  sort_item low = sort_load(k, n->items, upper, NULL), high = sort_load(k, n->items, lower, NULL);
  high = shuffle(n, high, high, 2 * block - 1, 0);
  put_in_order(k, &low, &high);
  sort_store(k, n->items, upper, order_lanes(n, shuffle(n, low, high, 0, block), block / 2));
  sort_store(k, n->items, lower,
             order_lanes(n, shuffle(n, low, high, 2 * block - 1, block), block / 2));
  kir_end(k);
}

void network_sort(const sort_network *n) {
  int phases = __builtin_ctzll((uint64_t)n->rows);
  merge_rows(n, kir_loop(n->k, kir_fixed(phases)), true);
  kir_end(n->k);
  for (int block = 1; !n->lanes_apart && block < n->lanes; block *= 2) {
    merge_lanes(n, block);
    merge_rows(n, kir_fixed(phases - 1), false);
  }
}

kir_index network_place(const sort_network *n, kir_index rank) {
  kir_index lane = kir_div(n->k, rank, n->rows);
  return kir_add_scaled(n->k, lane, kir_mod(n->k, rank, n->rows), n->lanes);
}
