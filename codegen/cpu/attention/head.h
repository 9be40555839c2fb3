// A task of the attention kernel: one head, whose queries it goes through a block at a time.
#ifndef CODEGEN_CPU_ATTENTION_HEAD_H
#define CODEGEN_CPU_ATTENTION_HEAD_H

#include "codegen/cpu/scores.h"

// An array in the task's scratch.
typedef struct head_matrix {
  const kir_memory *memory;
  int64_t strides[2];
} head_matrix;

typedef struct head {
  attention_unit unit;
  kir_function *k;
  const ir_node *node;
  ir_attention of;
  int tile_rows, width; // of a register tile. The width is two vectors
  int64_t block;        // of queries: whole tiles
  span all_keys;        // `most` is what scratch has room for
  span queries;         // the current block
  // The keys that it has scores for. The first is a multiple of the width.
  kir_index first_key, end_key;
  const kir_memory *tile_ends; // under a mask: that end for each tile of its rows, never falling
  head_matrix weights, weight_grads; // P and dP, which becomes dS; [block, all keys]
  const kir_memory *factors;         // by row: what normalizes P. Forward, that is left undone
  int64_t shares;                    // the tasks that a head has
  int key_grads; // backward, if those are several: their buffer, [heads, shares, dK and dV]
} head;

static inline kir_index head_element(const head *h, const head_matrix *m, kir_index row,
                                     kir_index column) {
  return kir_dot(h->k, (kir_index[]){row, column}, m->strides, 2);
}

// `count` columns, from `column` on.
static inline kir_index head_columns(const head *h, kir_index column, int count) {
  return kir_add_scaled(h->k, column, kir_lanes(h->k, count), 1);
}

// Opens a loop from `first` to before `end`, and gives the position.
static inline kir_index head_loop(const head *h, kir_index first, kir_index end, int64_t step) {
  kir_index count = kir_plus(kir_add_scaled(h->k, end, first, -1), step - 1);
  return kir_add_scaled(h->k, first, kir_loop(h->k, kir_div(h->k, count, step)), step);
}

// ---- products.c ----

// With room for whole tiles. What lies past its size is arbitrary, as are its results.
head_matrix head_matrix_new(const head *h, int64_t rows, int64_t columns);

// A product over the block's queries and keys, and the features. It skips what a tile of queries
// does not see.
typedef enum head_keys_as {
  KEYS_AS_COLUMNS, // out[queries, keys] = left[queries, features] right[features, keys]
  KEYS_AS_TERMS,   // out[queries, features] = left[queries, keys] right[keys, features]
  KEYS_AS_ROWS     // out[keys, features] += left[keys, queries] right[queries, features]
} head_keys_as;

// `out` and `right` have contiguous rows.
typedef struct head_product {
  head_keys_as keys;
  head_matrix out, left, right;
  int64_t features;
} head_product;

void head_multiply(const head *h, const head_product *p);

// ---- softmax.c ----

// Turns the block's products into P, and backward, dP into dS.
void head_softmax(const head *block);

// ---- sight.c ----

// The end of the keys that the tile with this row has scores for.
kir_index head_end_of_tile(const head *h, kir_index row);
// The end of the keys that a row of the block can see, whatever its bias.
kir_index head_end_of_sight(const head *h, kir_index row);
// Which of `columns` are before `end`.
kir_value *head_before(const head *h, kir_index columns, kir_index end);
// The bias or dropout's mask in a row of the block; past its last row, in that one.
kir_value *head_read(const head *h, const ir_node *node, kir_index row, kir_index columns,
                     kir_value *mask);

// Whether blocks may skip the keys that the bias hides, given the head's staged keys and values,
// both as [keys, features]. NULL if none can.
kir_value *head_may_skip(const head *h, const head_matrix *keys, const head_matrix *values);
// Sets the current block's keys.
void head_find_keys(head *h, kir_value *may_skip);

#endif
