// Making a fused node. Its body is the program of one position of a batch: a copy of some nodes in
// which the batch's axes, or those outer factors of axes, are left out. That undoes a vmap, whoever
// did it.
#ifndef PASSES_SMALL_PROGRAM_H
#define PASSES_SMALL_PROGRAM_H

#include "passes/pipeline.h"
#include "passes/small/axes.h"

#define MOST_BATCH_AXES IR_MAX_WINDOW

typedef struct program_batch {
  plan_shape shape;
  int classes[MOST_BATCH_AXES];
  // A sum over one of its axes may be put off until after the kernel. These flag, by number, the
  // values that hold each position's term of such a sum, and those that start one. Or they are
  // NULL.
  int summed_axis;
  const bool *summed, *starts_sum;
  // The while loops that select, for each carried value, the old one where their test is false.
  const bool *selects;
} program_batch;

typedef struct program {
  const ir_graph *body;
  plan_shape batch;
  ir_nodes operands;  // of the graph that it is cut from, or literals of any
  const bool *summed; // by result: it has a first axis that is still to be summed over
} program;

// Whether a view is left to its users, where it costs nothing. A slice of an update is not: each
// link of a chain of updates would have to be kept.
static inline bool program_sees_through(const ir_node *node) {
  return small_is_strided(node) &&
         !(node->op == OP_SLICE && op_is_partial_update(node->inputs[0]->op));
}

// Adds an axis. The one that suits vectors best is kept last.
void program_add_axis(program_batch *batch, const tree *t, int class, int64_t size,
                      const pass_options *options);

// For a control node that is the root of its tree, with all of its results.
program program_of_control(const tree *t, const small_value *control, const program_batch *batch,
                           const pass_options *options);
// For some nodes of a graph, in order. The `results` are among them.
program program_of_nodes(const tree *t, const small_body *graph, ir_nodes nodes, ir_nodes results,
                         const program_batch *batch, const pass_options *options);

// Records the node, and returns its results. `copies` has the operands in `g`, by their old ids.
ir_nodes program_record(ir_graph *g, const program *p, ir_node *const *copies);

#endif
