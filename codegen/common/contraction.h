// Matmul and the three directions of convolution in one form, for every target: loops over a few
// axes, summing products of two operands whose coordinates are linear in the axes.
//
//   out[...] = sum of left[...] * right[...]
#ifndef CODEGEN_COMMON_CONTRACTION_H
#define CODEGEN_COMMON_CONTRACTION_H

#include "codegen/common/evaluate.h"

#define CON_MAX_AXES 16

typedef enum con_side { LEFT, RIGHT, OUT, SIDES } con_side;

typedef struct con_axis {
  int64_t extent;
  // A step along the axis moves coordinate `dim` of a side by `step`, which is 0 if the side
  // doesn't depend on it. An axis that `out` doesn't depend on is summed over.
  struct con_move {
    int dim;
    int64_t step;
  } moves[SIDES];
  bool is_tap; // of a window: cut into blocks only as a last resort

  int64_t tile;  // on the CPU, positions in a register tile
  int64_t block; // and in a block, which a task keeps in its caches
  // On the CPU, its code is to serve any extent. It is then planned as if it had `stand_in`
  // positions, and tasks take `fitted` of the `real` ones, which is no more than a block.
  bool varies;
  int64_t stand_in, real, fitted;
} con_axis;

// Where a CPU's tiles read an operand.
typedef enum con_placement {
  CON_IN_PLACE,
  CON_BOXED,  // each task copies its block, with the padding
  CON_STAGED, // each task copies its block into panels, a tile wide
  CON_PACKED  // a launch copies all of it into panels
} con_placement;

typedef struct con_operand {
  const ir_node *node;
  // The coordinates at the axes' origin. Those out of range read as 0.
  int64_t offset[PLAN_MAX_RANK];

  bool is_strided; // stored, at fixed `strides`, rather than computed or found by division
  int64_t strides[PLAN_MAX_RANK];
  // The CPU's choices.
  con_placement placement;
  // A weight is packed once for all runs. As `right`, its panels are one vector wide and a tile
  // reads several side by side, so that plans with any tile can share them.
  bool is_weight;
  bool is_variable;  // a weight that, but for widening, is a strided view of a variable of its size
  plan_dtype stored; // the half float that it is widened from, or else its own dtype
  int minor;         // the coordinate that is contiguous in a box
  int buffer;        // that holds it packed
} con_operand;

typedef struct contraction {
  con_axis axes[CON_MAX_AXES]; // outermost first, and the summed ones last
  int count;
  con_operand sides[SIDES];
  plan_dtype dtype; // for i32, an operand's element is four bytes (OP_WORDS)
  bool swapped;     // `left` is the node's second operand

  int vector; // the axis along a tile's columns, which on the CPU is along the lanes

  // The CPU's choices.
  int form;      // which of contraction_forms
  int rows[2];   // the tile's other axes, or -1; only the second may end in a shorter tile
  int lanes;     // of one vector
  int64_t parts; // tasks that share the sum of each result
  // If set, a task sweeps down this many blocks of rows, and stages its columns of `right` once.
  int64_t sweep;
  int winograd; // the side of a tile in that form, or 0
  bool parallel, prefetches;
  bool streams;     // `right` is large and each panel is read once, so memory sets the pace
  bool sorts_terms; // of bytes, into the buffer `term_lists` (cpu/contraction/sorted_terms.c)
  int term_lists;
  double cycles; // an estimate
} contraction;

static inline bool con_moves(const con_axis *axis, con_side side) {
  return axis->moves[side].step != 0;
}
static inline bool con_is_summed(const con_axis *axis) { return !con_moves(axis, OUT); }

// Gives the ways in which the node can be laid on tiles, one or two, and returns how many.
int contraction_forms(const ir_node *node, contraction out_forms[2]);

// sum + first * second, for the node's operands in its own order.
kir_value *contraction_multiply_add(kir_function *k, kir_value *first, kir_value *second,
                                    kir_value *sum);

// A side's coordinates at a position of the axes. `out` has room for PLAN_MAX_RANK.
void contraction_coordinates(kir_function *k, const contraction *c, con_side side,
                             const kir_index *at, kir_index *out);
// Whether any position has coordinate `dim` of a side out of range.
bool contraction_overhangs(const contraction *c, con_side side, int dim);

#endif
