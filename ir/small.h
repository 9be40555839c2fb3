// The program of an OP_FUSED node, as the passes describe it to the code generators: a tree of
// bodies, and how each value is kept.
#ifndef IR_SMALL_H
#define IR_SMALL_H

#include "ir/graph.h"

// A tensor of up to this many elements is an array of registers. A larger one stays in memory, and
// can only be viewed, read in part or written in part.
#define SMALL_MOST_HELD 512
// Up to this many elements, an index that a run supplies picks among registers.
#define SMALL_MOST_SELECTED 16
// An elementwise op of this cost is a polynomial, which is worth packing any vector for.
#define SMALL_COSTLY 16

typedef struct small_value {
  const ir_node *node; // NULL for the `operands` and `results` below
  const ir_type *type;
  struct small_body *body; // that it is in
  int number;              // in its tree

  // Of a control node: what it takes and gives, apart from the nodes that those are outside it.
  struct small_value *operands, *results;
  struct small_body *bodies[2];

  bool literal;   // it is computed from literals alone
  bool varies;    // from one of the batch's lanes to the next
  bool invariant; // it is the same in every turn of its loop
  bool in_memory; // it is large, or is indexed at run time
  int packed;     // the axis along which its elements are the lanes of vectors, or -1
  int last_use;   // the id of the last node that reads its memory
  int origin;     // of a cond's result: the operand that it is an update of, or -1
} small_value;

typedef struct small_body {
  const ir_graph *graph;
  small_value *values; // by node id
  ir_nodes args, outputs;
} small_body;

typedef struct small_kernel {
  const small_body *body;
  plan_shape batch; // the program runs at each position; the last axis is the lanes, or the threads
  int lanes;        // positions that are done at once
  int width;        // the most lanes of a packed value
  bool checks;      // it can fail
  // Estimates, in instructions: of the code, and of one pass through it. A while loop has a guess.
  double code, time;
  int64_t flops;
} small_kernel;

static inline small_value *small_value_of(const small_body *body, const ir_node *node) {
  return &body->values[node->id];
}
static inline small_value *small_input(const small_value *v, int index) {
  return small_value_of(v->body, v->node->inputs[index]);
}

// Whether the node is other strides over its operand's memory.
static inline bool small_is_strided(const ir_node *node) {
  return node->op == OP_RESHAPE || node->op == OP_PERMUTE || node->op == OP_EXPAND ||
         node->op == OP_SLICE;
}

// The batch of a fused node, and the type that one of its body's args or outputs has outside it.
plan_shape small_batch_of(const ir_node *fused);
ir_type small_port_type(const plan_shape *batch, const ir_node *port);
// The axis of such a port that runs along batch axis `number`, or -1.
int small_port_axis(const ir_node *port, int number);

#endif
