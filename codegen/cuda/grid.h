// A loop nest as a grid of threads. A *team* of a block's threads shares each row, and a row may
// also be cut into *parts* that go to different blocks. Elementwise work is all one row.
#ifndef CODEGEN_CUDA_GRID_H
#define CODEGEN_CUDA_GRID_H

#include "codegen/cuda/generator.h"

// A body may ask for the number of its part as this axis.
#define GRID_PART_AXIS RECIPE_MAX_AXES
// For grid_plan: as many parts as suit the device.
#define GRID_ANY_PARTS 0

typedef struct grid {
  nest nest;            // its vector loop is the last of the row's loops, or of the others
  bool along_row;       // lanes and neighbouring threads run along a row, not across rows
  int64_t rows, length; // whichever the lanes run along counts whole vectors
  int leftover;         // elements after the last whole vector
  int team;
  int batch;     // positions that a thread works on at once
  int64_t turns; // batches in a thread's share of a part. If 1, its values stay in registers
  int64_t parts, blocks;
  int tile[2]; // if the nest transposes: the sides along its vector loop and its transposed one
} grid;

// Plans a nest over the whole of `shape`, and sets k->threads; elementwise work takes whatever they
// already are. The spec's serial axes must be its reduced ones.
grid *grid_plan(kir_function *k, const plan_shape *shape, nest_spec spec, int64_t parts);
void grid_emit(const grid *g, kir_index block);

// ---- grid_launch.c ----

// Makes the grid the whole of its function, and that a launch.
void grid_launch(generator *g, const grid *planned, bool prepare);

// Elementwise nests that don't depend on each other, and so can share launches. Start from
// `(grid_group){g}`, and launch what is left at the end.
typedef struct grid_group {
  generator *generator;
  kir_function *k;
  const grid *grids[16]; // more save launches, and make every block search longer for its own
  int count;
} grid_group;

void grid_group_add(grid_group *group, const plan_shape *shape, nest_spec spec);
void grid_group_launch(grid_group *group);

// ---- Between grid.c and transpose.c ----

// Whether an access is contiguous along the transposed loop, and scattered along the vector one.
bool grid_transposes(const nest *n, const kir_index *index);
void grid_emit_tiles(const grid *g, kir_index block);

// Sets the positions of loops `first` to `end - 1` in `at`, from their row-major number.
static inline void grid_unflatten(const nest *n, int first, int end, kir_index flat,
                                  kir_index *at) {
  kir_function *k = n->recipe.k;
  for (int i = end - 1; i >= first; i--) {
    const nest_loop *loop = &n->loops[i];
    at[loop->axis] = i == first ? flat : kir_mod(k, flat, loop->span.most);
    if (i > first) flat = kir_div(k, flat, loop->span.most);
  }
}

#endif
