// The GPU sees every contraction (codegen/common/contraction.h) as a batch of matrix products,
// whose rows, columns and terms are each a few of its axes, flattened. No such matrix is ever
// stored: an element is found from its row and column as it is read. There are three ways to do the
// products:
//
//   gemm_library.c   large plain ones, by cuBLAS
//   gemm_thin.c      those that use an operand only once, straight from global memory
//   gemm_tiles.c     the rest, in tiles of shared memory and registers
#ifndef CODEGEN_CUDA_GEMM_H
#define CODEGEN_CUDA_GEMM_H

#include "codegen/common/contraction.h"
#include "codegen/cuda/tile.h"

// Some of the axes, outermost first, numbered as one.
typedef struct gemm_group {
  int axes[CON_MAX_AXES], count;
  int64_t size;
} gemm_group;

typedef struct gemm {
  generator *generator;
  contraction form;
  plan_dtype narrowest; // that holds every value of both operands
  tile_method method;   // operands are read as its factors
  gemm_group batch, terms;
  gemm_group own[2]; // the axes of the results that only `left` moves along, or only `right`
  // How far the first step along an axis moves through a side's memory.
  int64_t strides[SIDES][CON_MAX_AXES];
  // If an operand is a strided view of a buffer from its start, perhaps widened: that buffer and
  // its dtype. Otherwise the buffer is -1.
  struct gemm_source {
    int buffer;
    plan_dtype dtype;
  } sources[2];
  ir_axes varying[2]; // the dimensions of each operand that it is not broadcast along
  int packed;         // the buffer of a copy of `right`, at those strides; or -1
} gemm;

// gemm_describe.c
gemm gemm_describe(generator *g);

// ---- gemm_axes.c ----

void gemm_append(gemm_group *to, const gemm_group *more);
// Orders a group as a side's memory is.
void gemm_sort(const gemm *m, gemm_group *group, con_side side);
// The stride of a group's innermost axis, or INT64_MAX if that doesn't walk the side's memory.
int64_t gemm_pace(const gemm *m, const gemm_group *group, con_side side);
// How many of a group's positions one access to a side can take.
int gemm_lanes(const gemm *m, const gemm_group *group, con_side side);
// For an axis of the taps of a strided convolution's gradient, the axis of its phases, if some of
// them lack the last tap. Otherwise -1.
int gemm_ragged_phases(const gemm *m, int axis);

// A position: an index for each axis, and whether there is such a position (NULL if certainly).
typedef struct gemm_position {
  kir_index at[CON_MAX_AXES];
  kir_value *exists;
  int vector, lanes; // if `lanes` is above 1, it stands for that many along axis `vector`
} gemm_position;

// Sets the group's axes to its position `number`, which may be past its end.
void gemm_locate(kir_function *k, const gemm *m, const gemm_group *group, kir_index number,
                 gemm_position *p);
// Widens a position to `lanes` along a group.
void gemm_widen(const gemm_group *group, int lanes, gemm_position *p);
// The inverse of gemm_locate, with all the position's lanes.
kir_index gemm_number(kir_function *k, const gemm *m, const gemm_group *group,
                      const gemm_position *p);
// Gives a side's coordinates, with all the lanes. Returns whether they are in range.
kir_value *gemm_coordinates(kir_function *k, const gemm *m, con_side side, const gemm_position *p,
                            kir_index out[PLAN_MAX_RANK]);
// Starts to read an operand, which is 0 out of range.
operand_read gemm_read(kir_function *k, const gemm *m, con_side side, const gemm_position *p);

// Adds a launch that copies a convolution's weights into the order of the results, if that pays.
void gemm_pack_weights(gemm *m);

// ---- gemm_epilogue.c: what becomes of a finished sum ----

typedef struct gemm_epilogue {
  const gemm *gemm;
  recipe recipe;
  kir_value *anchor; // stands for the sum in the recipe
  kir_value **sums;  // by effect: the variable of a side sum
} gemm_epilogue;

// The step's members, with `parts` results for each side sum in `partials`, if there are any.
gemm_epilogue gemm_members(kir_function *k, const gemm *m, const int *partials, int64_t parts);
// Only a store to `buffer`, for cuda_rows_epilogue.
gemm_epilogue gemm_plain_store(kir_function *k, const gemm *m, int buffer);

// Starts a thread's side sums, each of `lanes`.
void gemm_start_sums(gemm_epilogue *e, int lanes);
// A result is delivered in two steps, so that a thread can have the loads for several in flight.
typedef struct gemm_delivery {
  const gemm_epilogue *epilogue;
  instance instance;
  kir_value *inside;
} gemm_delivery;

// How many are worth starting together: a power of two up to GEMM_MAX_DELIVERIES.
#define GEMM_MAX_DELIVERIES 4
int gemm_count_deliveries(const gemm_epilogue *e);
gemm_delivery gemm_start_delivery(const gemm_epilogue *e, const gemm_position *p, kir_value *sum);
void gemm_finish_delivery(gemm_delivery d);
// Stores `totals`, by effect, as part number `part` of the side sums that `p` belongs to.
void gemm_deliver_sums(const gemm_epilogue *e, const gemm_position *p, kir_index part,
                       kir_value **totals);

// ---- The three ways ----

// Returns false, and does nothing, unless cuBLAS can do the product and is likely to be faster.
bool gemm_by_library(const gemm *m);
void gemm_by_threads(gemm *m);
void gemm_by_tiles(gemm *m);

// A sum that is split among blocks leaves `parts` shares of each result in a buffer. They are added
// in a fixed order, so every run gives the same bits.
typedef struct gemm_shares {
  gemm_group results;
  int64_t parts;
  int buffer;
} gemm_shares;

// gemm_thin.c. With one part there is no buffer.
gemm_shares gemm_shares_new(const gemm *m, const gemm_group *results, int64_t parts);
void gemm_store_share(kir_function *k, const gemm *m, const gemm_shares *shares, kir_index part,
                      const gemm_position *p, kir_value *x);
// The launch that adds them and does the step's members.
void gemm_add_shares(const gemm *m, const gemm_shares *shares);

// ---- gemm_plan.c: the size of the tiles ----

// The most pieces of an operand that a thread loads in a turn.
#define GEMM_MAX_PIECES 32

// How an operand's tile gets to shared memory, where it lies as it does in global memory.
typedef struct gemm_operand {
  con_side side;
  tile_deal deal;
  bool terms_are_rows;
  int lanes; // of one load
} gemm_operand;

typedef struct gemm_plan {
  gemm_operand rows, columns;
  int stages;    // turns that shared memory holds
  int64_t depth; // terms in a turn
  int64_t parts; // blocks that share a sum
  int64_t turns; // of each
} gemm_plan;

static inline int64_t gemm_span(const gemm_operand *x) { return tile_span(x->deal); }

gemm_plan gemm_plan_tiles(const gemm *m);
// The shapes in shared memory of one turn of an operand, and of the results.
tile_matrix gemm_operand_matrix(const gemm *m, const gemm_plan *p, const gemm_operand *x);
tile_matrix gemm_results_matrix(const gemm_plan *p);
// All that a block needs there.
int64_t gemm_shared_bytes(const gemm *m, const gemm_plan *p);

#endif
