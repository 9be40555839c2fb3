// A nest that is being emitted, as nest.c, nest_walk.c and nest_cache.c share it.
#ifndef CODEGEN_CPU_NEST_EMITTER_H
#define CODEGEN_CPU_NEST_EMITTER_H

#include "codegen/common/nest.h"

typedef struct emitter {
  const nest *nest;
  kir_function *k;
  kir_index at[RECIPE_MAX_AXES]; // by the body's axis
  int lanes;                     // of the position being emitted
  kir_value *mask;               // those of them that are inside the loop, or NULL for all
  int pass;
  bool in_interior;
  // By effect.
  kir_value **totals;  // a reduction's variable; in an unrolled row, its value so far
  kir_value **results; // a reduction's result
  kir_memory **kept;
  kir_memory **copies; // of crowded loads, by their place in the recipe
} emitter;

typedef void action(emitter *e);

// Runs `inside` within loops `loop` to `end - 1`.
void nest_walk(emitter *e, int loop, int end, action *inside);
// Opens a loop in steps of `lanes`. The last moves back to fit, and so repeats some positions.
kir_index nest_loop_with_overlap(kir_function *k, const span *s, int lanes);
// Comes before a position's effects.
void nest_help_cache(emitter *e, instance *in);

static inline bool vector_is_in_row(const nest *n) { return n->vector >= n->row_start; }

// Where the current position's kept value is in its row of scratch, and how long that row is.
static inline kir_index place_in_row(const emitter *e, int64_t *out_length) {
  const nest *n = e->nest;
  bool across_rows = n->vector >= 0 && !vector_is_in_row(n);
  kir_index place = kir_lanes(e->k, across_rows ? e->lanes : 1);
  *out_length = across_rows ? n->lanes : 1;
  for (int i = n->count - 1; i >= n->row_start; i--) {
    place = kir_add_scaled(e->k, place, e->at[n->loops[i].axis], *out_length);
    *out_length *= n->loops[i].span.most;
  }
  return place;
}

static inline void store(emitter *e, const kir_memory *memory, kir_index index, kir_value *x) {
  kir_store_masked(e->k, memory, index, x, kir_index_lanes(&index) > 1 ? e->mask : NULL);
}

#endif
