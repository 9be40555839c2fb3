// Contractions with a block-quantized matrix in panels (ir/blocks/panels.h). They have the tasks,
// the block of results and the epilogue of any other, and their own way to do the sum.
#ifndef CODEGEN_CPU_BLOCKS_BLOCKS_H
#define CODEGEN_CPU_BLOCKS_BLOCKS_H

#include "codegen/cpu/contraction/contraction.h"
#include "ir/blocks/panels.h"

enum { BLOCKS_ROW, BLOCKS_COLUMN, BLOCKS_TERM }; // the contraction's axes
// The most rows whose integer sums are in registers at once.
#define BLOCKS_MAX_TILE_ROWS 4
// With few rows, a task reads this many panels in turn, which keeps more loads in flight. With long
// blocks, prefetching does that, and one saves code.
#define BLOCKS_STREAMS 2

void generate_block_panels(generator *g); // pack.c

// ---- plan.c ----

contraction blocks_plan(generator *g);
// Does the whole sum of a task's block.
void blocks_emit_sum(generator *g, kir_function *k, const contraction *c, con_block *block);

// ---- reader.c: a block of each row of a panel, as vectors ----

typedef struct block_matrix {
  kir_function *k;
  block_format format;
  int lanes;
  int64_t panels, blocks; // and blocks in each row
  const kir_memory *words, *halves;
} block_matrix;

// The matrix of the step's anchor.
block_matrix block_matrix_of(generator *g, kir_function *k);
// Where a block starts, in words. A panel past the end is the last one, and so is a block.
kir_index block_start(const block_matrix *m, kir_index panel, kir_index block);
static inline int64_t block_words(const block_matrix *m) {
  return (int64_t)m->lanes * m->format.bytes / 4;
}

// The codes of values 4 * quad and the next three, a byte each, plus block_dot_zero.
kir_value *block_read_quad(const block_matrix *m, kir_index start, int quad);
// What the code of a value is multiplied by, and what is then added, which may be NULL.
kir_value *block_read_scale(const block_matrix *m, kir_index start, int value);
kir_value *block_read_offset(const block_matrix *m, kir_index start, int value);

// The same memory, as other elements.
const kir_memory *blocks_view(kir_function *k, const kir_memory *memory, plan_dtype dtype);
// That of one of the anchor's operands, which are row-major.
const kir_memory *blocks_operand(generator *g, kir_function *k, int operand, plan_dtype dtype);

// `count` vectors from element `at`, which is where the first starts.
static inline kir_index blocks_vector(const block_matrix *m, kir_index at, int64_t number) {
  return kir_add_scaled(m->k, kir_plus(at, number * m->lanes), kir_lanes(m->k, m->lanes), 1);
}

// ---- The two kinds of sum ----

void blocks_sum_integers(generator *g, kir_function *k, const contraction *c, con_block *block);
void blocks_sum_floats(generator *g, kir_function *k, const contraction *c, con_block *block);

#endif
