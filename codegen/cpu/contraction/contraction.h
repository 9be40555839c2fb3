// One generator serves matmul and the three directions of convolution
// (codegen/common/contraction.h).
//
// A tile of `out` is kept in registers: a few rows, each of a few vectors. Each step loads vectors
// of `right` and broadcasts elements of `left`, so only `right` has to be laid out for the tile.
#ifndef CODEGEN_CPU_CONTRACTION_CONTRACTION_H
#define CODEGEN_CPU_CONTRACTION_CONTRACTION_H

#include "codegen/common/contraction.h"
#include "codegen/cpu/contraction/finish.h"
#include "codegen/cpu/generator.h"

// A core starts two multiply-adds and two loads a cycle, and a multiply-add takes four.
#define FMAS_A_CYCLE 2.0
#define LOADS_A_CYCLE 2.0
#define FMA_LATENCY 4.0
// Cycles to copy an element: in order, and through a transposing tile.
#define COPY_CYCLES 0.15
#define TRANSPOSE_CYCLES 0.5
// A panel that comes from memory is read in this many places at once, which keeps more lines on
// their way than one stream does, prefetched or not.
#define PANEL_STREAMS 4

// What the tiles load of a side, once it is in panels.
static inline plan_dtype contraction_panel_dtype(const contraction *c, con_side side) {
  return side == RIGHT && c->sides[side].is_weight ? c->sides[side].stored : c->dtype;
}

// ---- plan*.c: tiles, blocks, and where the operands go ----

contraction contraction_plan(generator *g);
// Changes that plan into the step's variant, which gives the same bits.
void contraction_vary(generator *g, contraction *c);
// Sets the lanes, the rows, the axes' tiles and their cycles. A width that is already set is kept.
void contraction_choose_tile(contraction *c, const ir_target *target);

// The tasks' blocks, and the blocks of the sum that each goes through.
tiling contraction_task_tiling(const contraction *c);
tiling contraction_sum_tiling(const contraction *c);
static inline int64_t contraction_task_block(const con_axis *axis) {
  return axis->fitted ? axis->fitted : axis->block;
}
// Only a matmul sweeps, and this is its axis of rows.
static inline int contraction_swept_axis(const contraction *c) { return c->vector - 1; }
int64_t contraction_count_tasks(const contraction *c);
// How many coordinates along `dim` of a side one block touches.
int64_t contraction_box_size(const contraction *c, con_side side, int dim);

// ---- box.c: a side's block in scratch ----

// An array in memory, indexed by the contraction's axes.
typedef struct con_place {
  const kir_memory *memory;
  kir_index base;
  int64_t strides[TILING_MAX_AXES];
  int64_t panel_stride; // if set, `panel_axis` moves this far from one panel to the next
  int panel_axis;
  int64_t panel_width; // if it is not that of a tile
} con_place;

static inline int64_t contraction_panel_width(const contraction *c, const con_place *place) {
  return place->panel_width ? place->panel_width : c->axes[place->panel_axis].tile;
}

kir_index contraction_address(kir_function *k, const contraction *c, const con_place *place,
                              const kir_index *at);
// From a tile's first row to row `r`, if its second row axis has `inner` positions.
static inline int64_t contraction_row_offset(const contraction *c, const con_place *place,
                                             int64_t inner, int r) {
  return (c->rows[0] < 0 ? 0 : r / inner * place->strides[c->rows[0]]) +
         (c->rows[1] < 0 ? 0 : r % inner * place->strides[c->rows[1]]);
}
// Of panels that are one vector wide: from that of `column` to that of its tile's vector `v`. A
// vector past the last panel reads an earlier one, and nobody looks at its results.
kir_index contraction_side_panel(kir_function *k, const contraction *c, const con_place *place,
                                 kir_index column, int v);
// The place of an array that is indexed by a side's coordinates, with element 0 at `base`.
con_place contraction_place(const contraction *c, con_side side, const kir_memory *memory,
                            kir_index base, const int64_t *strides);

// A stride of at least `count` elements, whose multiples spread over the cache's sets.
int64_t contraction_spread_stride(plan_dtype dtype, int64_t count);

// The scratch array of a side's block, and the coordinates of the side that it covers.
typedef struct con_box {
  con_place place;
  kir_index corner[PLAN_MAX_RANK];
  int64_t strides[PLAN_MAX_RANK], size;
  span inside[PLAN_MAX_RANK]; // the part that is in range
} con_box;

con_box *contraction_box(kir_function *k, const contraction *c, con_side side, const span *spans);
kir_index contraction_box_offset(kir_function *k, const con_box *box, const kir_index *at,
                                 int rank);
// Copies the block of an operand that `spans` touch into a box, with its padding as zeros.
con_place contraction_stage(generator *g, kir_function *k, const contraction *c, con_side side,
                            const span *spans);

void contraction_fill_zeros(kir_function *k, const kir_memory *memory, int64_t count);

// ---- ahead.c: what the tiles prefetch for the nests that follow them ----

// A box of an array, in cache lines. The tiles of `turns` blocks share it out.
typedef struct con_region {
  const kir_memory *memory;
  kir_index turn;
  int64_t turns;
  kir_index first;
  struct con_run {
    int64_t count, stride;
  } axes[PLAN_MAX_RANK + 1]; // innermost first
  int rank;
  int64_t piece[2], pieces; // the lines and runs that are fetched at once, and how often a block
} con_region;

typedef VEC(con_region) con_regions;

// Adds the boxes of large arrays that a nest would load or store.
void contraction_note_regions(kir_function *k, const nest_spec *spec, kir_index turn, int64_t turns,
                              con_regions *regions);
// Cuts the regions into pieces for a block's tiles, and returns how many each of those is to fetch.
int64_t contraction_plan_fetches(con_regions *regions, int64_t tiles, double tile_cycles);
// Prefetches a block's piece with this number, if there are so many.
void contraction_fetch(kir_function *k, const con_regions *regions, kir_index number);
// In box.c: the nest that reads an operand's block, to note its regions. False if it is all
// padding.
bool contraction_reading_nest(generator *g, kir_function *k, const contraction *c, con_side side,
                              const span *spans, nest_spec *out_spec);

// ---- operands.c: where the tiles find their operands ----

// Fills in a side's is_strided, strides, is_weight and stored.
void contraction_probe(generator *g, con_operand *operand);
// Adds a launch for each operand that is packed, and notes its buffer.
void contraction_pack(generator *g, contraction *c);
// Starts a launch that packs `count` elements of a side, in a task for each block of `t`. Gives the
// side its buffer.
kir_function *contraction_begin_packing(generator *g, con_operand *operand, plan_dtype dtype,
                                        int64_t count, const tiling *t, span *out_spans);
// Whether the operand is the same in every run, and so is packed ahead of time.
bool contraction_is_invariant(const generator *g, const con_operand *operand);
// Where the block that `spans` touch is. Emits its staging, if it needs that.
con_place contraction_find_operand(generator *g, kir_function *k, const contraction *c,
                                   con_side side, const span *spans);

// What a task multiplies at one time.
typedef struct con_block {
  span spans[TILING_MAX_AXES];
  con_place places[SIDES];
  // Whether an earlier block of the sum has left results to add to; NULL if none can have.
  kir_value *continues;
  kir_index turn; // which of the task's blocks of the sum it is
  int64_t turns;
  con_regions ahead;
  const con_finisher *finisher; // if set, it takes the results, and places[OUT] does not
} con_block;

// ---- task.c ----

typedef struct con_task {
  generator *generator;
  kir_function *k;
  const contraction *c;
  kir_index number, next; // the thread's next one is a guess
  kir_index turn, turns;  // of its sweep
  kir_index part;         // of the sum
} con_task;

// Starts the launch, and opens the loops up to a block of results. `out_numbers` gets that block's
// number along each axis.
con_task contraction_begin_task(generator *g, const contraction *c, con_block *out_block,
                                kir_index *out_numbers);
// Notes what to prefetch during a block of the sum, which is open.
void contraction_look_ahead(const con_task *t, const nest_spec *epilogue, con_block *block);
// Multiplies that block directly, and meanwhile prefetches for the epilogue.
void contraction_emit_sum(const con_task *t, const nest_spec *epilogue, con_block *block);
void contraction_end_task(const con_task *t);

// ---- sorted_terms.c: products of bytes with a weight, without a dot product instruction ----

// A tile's width in vectors. A narrower one has fewer terms with a large weight, but more loads.
#define SORTED_VECTORS 2

// Sets sorts_terms if that applies, and then the tile's width.
void contraction_try_sorting(contraction *c, const ir_target *target);
// Adds the launch that lists the terms, after the one that packs them.
void contraction_sort_terms(generator *g, contraction *c);

// What the tiles of a block know of `left`.
typedef struct con_terms {
  // Where a term is in a row: in a table of offsets, or without one, at a stride.
  const kir_memory *offsets;
  int64_t least, most, stride;
  con_place large_rows; // 1 for a row with a u8 past 127; without a memory, any may have one
} con_terms;

con_terms contraction_survey_terms(kir_function *k, const contraction *c, const con_block *block);

typedef struct con_sorted_tile {
  const con_place *places;
  const con_terms *terms;
  const kir_index *at;
  int64_t rows, inner;             // as in contraction_row_offset
  kir_index right[SORTED_VECTORS]; // of term 0
  kir_index row_tile;              // its number among those that share the panels
  int64_t row_tiles;
  kir_value *const *sums;
} con_sorted_tile;

void contraction_add_sorted_terms(kir_function *k, const contraction *c, const con_sorted_tile *t);

// ---- tiles.c ----

void contraction_emit_tiles(kir_function *k, const contraction *c, const con_block *block);

// Opens the loop over one part's share of the blocks of the sum, and moves `block` to each.
void contraction_open_sum(kir_function *k, const contraction *c, kir_index part, con_block *block);

#endif
