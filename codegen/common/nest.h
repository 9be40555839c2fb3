// A loop nest: a recipe to run at every position of a box. What is here serves every target, and
// finds the loops. Each target then decides which become lanes, threads or tasks, and emits them.
#ifndef CODEGEN_COMMON_NEST_H
#define CODEGEN_COMMON_NEST_H

#include "codegen/common/recipe.h"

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
  bool skips_tests; // it is worth a second body, for positions that are far from any padding
  bool narrow; // the body keeps a CPU busy as it is, or runs too seldom for wider vectors to pay
} nest_spec;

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
  bool skips_tests;
  bool is_small; // two copies of a row are better than a loop over two
} nest;

typedef struct access {
  const kir_index *index;
  const kir_value *mask;
  int64_t size; // of an element; 0 for an index that is no address
  bool stores;
} access;

// What the body does at one position.
typedef struct survey {
  VEC(access) accesses;
  int cost, reductions;
  int64_t total_bytes; // of one lane of every reduction
  int64_t narrowest;   // float or integer element, in bytes, but at least 4
} survey;

// Describes the body, and sets the nest's loops. How they are vectorized is left to the target.
survey nest_find_loops(kir_function *k, const nest_spec *spec, nest *out_nest);

#define IRREGULAR INT64_MAX
// How far an index moves with a step of a loop, or IRREGULAR.
int64_t nest_stride(const nest *n, int loop, const kir_index *index);
void nest_move_loop(nest *n, int from, int to);

#endif
