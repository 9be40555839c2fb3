// Loop nests on a CPU: runs a body over a box, choosing the order of the loops and which of them
// becomes the lanes of vectors. Every kernel is made of these, but for a contraction's own tiles.
#ifndef CODEGEN_CPU_NEST_H
#define CODEGEN_CPU_NEST_H

#include "codegen/recipe.h"

// A run of positions along an axis. Its length may be known only at run time, as for the last block
// of a tiling; what it can be decides how a loop's leftover lanes are done.
typedef struct span {
  kir_index origin, count;
  int64_t least, most;
  uint64_t remainders; // bit r: count % KIR_MAX_LANES can be r
} span;

span span_of(int64_t count);
// Notes one more count that the span can have. Start from `(span){.least = INT64_MAX}`.
void span_allow(span *s, int64_t count);

typedef struct nest_spec {
  int rank;
  span box[PLAN_MAX_RANK + 1];
  ir_axes reduced; // the axes of a row
  ir_axes serial;  // walked upwards, one position at a time
  // Describes the body at position `at` of the box. It may be called more than once.
  void (*describe)(recipe *b, const kir_index *at, void *context);
  void *context;
} nest_spec;

void nest_emit(kir_function *k, const nest_spec *spec);

// ---- Between nest_plan.c and nest.c ----

typedef struct nest_loop {
  span span; // from 0: the origin is already in the body
  int axis;  // the body's axis that it walks
  bool reduced, serial;
} nest_loop;

typedef struct nest {
  recipe recipe;
  nest_loop loops[RECIPE_MAX_AXES]; // outermost first: those that pick a row, then those inside it
  int count, row_start;
  int vector; // the loop that is done in lanes, or -1
  int lanes;
  int transposed;  // a loop whose accesses are read as vectors and transposed to fit, or -1
  bool repeatable; // doing a position twice does no harm
  bool unroll_rows;
  bool is_small; // two copies of a row are better than a loop over two
} nest;

void nest_plan(kir_function *k, const nest_spec *spec, nest *out_nest);

// Whether an access is contiguous along `transposed`, but not along `vector`.
bool nest_transposes(const nest *n, int vector, int transposed, const kir_index *index,
                     const kir_value *mask);

#endif
