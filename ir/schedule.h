// The schedule: which steps compute a graph, in what order, and where each value is kept.
//
// A node is either a root, computed once by the step that it is a member of, or is inlined:
// computed again wherever a root needs it. A root is stored only if another step reads it.
#ifndef IR_SCHEDULE_H
#define IR_SCHEDULE_H

#include "ir/base/digest.h"
#include "ir/graph.h"
#include "ir/image.h"

typedef VEC(int) sched_ids;

typedef enum sched_kind {
  STEP_KERNEL,     // generated code for a group of nodes
  STEP_INTERP,     // one node, interpreted
  STEP_BLAS,       // one matmul, by OpenBLAS
  STEP_HOST,       // one function of the host program's
  STEP_CONTROL,    // a scan, while or cond, with a block for each body
  STEP_COLLECTIVE, // one of the three things that ranks do together
  STEP_ALIAS,      // nothing to do: the node is its operand's memory
  STEP_COPY        // delivers an output or an assignment that could not be computed in its place
} sched_kind;

// A kernel runs over its domain, whose `reduced` axes make up a row.
typedef enum sched_level {
  LEVEL_ELEMENT, // one value an element of the domain
  LEVEL_REDUCE,  // a reduction of each row
  LEVEL_ROW      // one value a row, computed from reductions
} sched_level;

typedef struct sched_value {
  bool root;
  bool invariant; // the same in every run until the weights change, or in every turn of a loop
  bool row_major; // something outside the kernels sees its memory
  int minor;      // the axis that is moved innermost in memory, or -1 for row-major
  int buffer;     // -1 if it is not stored
  struct sched_step *step; // NULL for inlined nodes, sources and constants
  sched_level level;
  int pass; // over the row: the one that computes it, or for LEVEL_ROW, the first that can use it
} sched_value;

typedef struct sched_read {
  const ir_node *node;
  bool aligned; // each element is read only where the same element of a member is computed
} sched_read;

// One call that the executor makes. A kernel step may take several, such as a pack and a product.
typedef struct sched_launch {
  image_step_kind kind;
  bool prepare;
  int code; // the kernel's number
  int64_t tasks;
  sched_ids buffers;
  int threads, shared_bytes;    // of a CUDA kernel's block. Its tasks are the blocks
  bool undoes;                  // see image_step
  const image_product *product; // for RUN_PRODUCT; its `tf32` is taken from the plan's options
  digest content;               // of its kernel
  const image_layout *layout;   // of its result, if it only rearranges a whole variable
} sched_launch;

typedef enum sched_action {
  ACTION_START, // begins a collective on a bucket, in place
  ACTION_WAIT,  // until all that were begun have ended
  ACTION_AGREE  // fails unless every rank has come this far. Nothing after it can fail
} sched_action;

typedef struct sched_collective {
  sched_action action;
  ir_op op;     // ALL_SUM, ALL_MAX, ALL_MIN or BROADCAST
  int32_t root; // of a broadcast
  int buffer;   // the bucket, which holds each member's value; to agree, the status words
  ir_type type; // the bucket's: a vector, of a length that the number of ranks divides
} sched_collective;

typedef struct sched_step {
  sched_kind kind;
  int index;
  bool prepare, can_fail;
  bool undoable;    // it writes a part of a variable before a step that can fail, so it saves that
                    // first
  ir_nodes members; // roots, in order; a control or host node comes before its results
  ir_nodes covered; // members and the nodes inlined into them
  VEC(sched_read) reads;
  const char *not_fused; // why it did not join the step that feeds it, or NULL
  const char *algorithm; // what its generator chose, if that rounds differently; or NULL
  int variant;           // of its tiling, which cannot change its bits. 0 is the cost model's
  int line;              // these two are set when it is described
  const char *pattern;

  const ir_node *anchor; // a contraction, a concat or a serial op, or NULL
  plan_shape domain;
  ir_axes reduced;
  bool whole_rows; // a task finishes its rows, so later passes over them can use the reductions
  int passes;

  const struct small_kernel *small; // if the anchor is a fused node
  struct sched_block *bodies[2];
  sched_collective *collective;
  VEC(sched_launch) launches;
} sched_step;

typedef struct sched_block {
  int index;
  const ir_graph *graph;
  sched_value *values; // by node id
  VEC(sched_step *) steps;
  sched_ids args, outputs; // a body's ports
} sched_block;

typedef struct sched_buffer {
  image_buffer place;
  const ir_node *node; // the source, constant or sink that it belongs to, if any
  bool assigned;       // a variable that the entry writes
  int whole;           // if not 0, it is a part of that buffer, at `place.offset` until placed
} sched_buffer;

// Those of the entry's prepare launches that pass buffers to each other. What they make for the
// runs lies together, and is kept and made again as a whole.
typedef struct sched_preparation {
  VEC(struct sched_part {
    const sched_step *step;
    const sched_launch *launch;
  })
  parts;
  sched_ids variables, made; // buffers
  int64_t offset, bytes;
} sched_preparation;

typedef struct schedule {
  arena *arena;
  VEC(sched_block *) blocks; // the entry, then the bodies
  VEC(sched_buffer) buffers;
  VEC(sched_preparation) preparations;
  ir_nodes checks; // those that kernels make, by number
  int status;      // the buffer that they report to
  int64_t arena_bytes, prepared_bytes, scratch_bytes;
} schedule;

static inline sched_value *sched_value_of(const sched_block *block, const ir_node *node) {
  return &block->values[node->id];
}

// Whether a node's tensor exists before the block's first step.
static inline bool sched_is_given(const ir_node *node) {
  return ir_class_of(node) == CLASS_SOURCE || node->op == OP_CONSTANT;
}

// Adds a buffer and returns its number.
int sched_add_buffer(schedule *s, image_space space, int64_t bytes, const ir_node *node);
void sched_grow_buffer(schedule *s, int buffer, int64_t more_bytes);
// The number by which kernels report that a check has failed.
int sched_number_of_check(schedule *s, const ir_node *check);
// Where prepare steps of this block keep what later steps read.
image_space sched_prepared_space(const sched_block *block);
// The distance between neighbours along each axis of a stored value, in elements.
void sched_strides(const plan_shape *shape, int minor, int64_t out_strides[PLAN_MAX_RANK]);
// A matmul's operand as OpenBLAS takes it: without its transposition, if it has one.
const ir_node *sched_blas_operand(const ir_node *matmul, int index);

#endif
