// The graph: an append-only list of nodes in topological order, with static shapes.
//
// Making a node never returns NULL. On a graph that a user is recording, a failure is kept in the
// arena's error and yields the graph's poison node, an f32 scalar that makes every later node
// poison too. On a graph that a pass is building, a failure jumps to the arena's guard.
#ifndef IR_GRAPH_H
#define IR_GRAPH_H

#include "ir/attrs.h"
#include "ir/base/map.h"
#include "ir/op.h"

typedef struct ir_node {
  ir_op op;
  int id; // its place in the graph; operands have smaller ones
  struct ir_graph *graph;
  struct ir_node **inputs;
  int input_count;
  int result_count;             // control nodes only
  const ir_type *type;          // for a control node, one a result
  const ir_attrs *attrs;        // never NULL in a graph
  ir_scalar value;              // the number that the op table calls `value`
  bool weak;                    // an f64 scalar that takes the dtype of the tensor that it meets
  const struct ir_node *origin; // the composite that it was decomposed from, or NULL
} ir_node;

typedef VEC(ir_node *) ir_nodes;

// A pattern that a gradient went around: `match` was raised to `raised`, in the nodes from `first`
// on, and its part of the gradient was recorded in those up to `end`.
typedef struct ir_detour {
  ir_node *match, *raised;
  int first, end;
} ir_detour;

typedef struct ir_graph {
  arena *arena; // shared with its bodies
  ir_nodes nodes;
  ir_node poison;
  bool in_pass;          // equal nodes are made once, and failures jump
  map known;             // the nodes made so far, if in_pass
  const ir_node *origin; // given to new nodes
  VEC(ir_detour) detours;
} ir_graph;

void ir_graph_init(ir_graph *g, arena *a);
// A graph for a pass to fill, or a body. Needs a guard.
ir_graph *ir_graph_new(arena *a, bool in_pass);

// A graph that has always failed. Its poison stands for an absent value.
ir_graph *ir_absent_graph(void);

static inline bool ir_failed(const ir_graph *g) { return g->arena->error.code != PLAN_OK; }
// Fails the graph, unless it already has, and returns its poison.
ir_node *ir_fail(ir_graph *g, plan_status code, const char *format, ...) PRINTF_LIKE(3);
// The graph that the nodes share. If they share none, it has failed with a message about `what`.
ir_graph *ir_common_graph(const char *what, ir_node *const *nodes, int count);

// Checks the sketch of a node, infers its type, and appends a copy. The sketch needs op, inputs and
// input_count; attrs and value if the op uses them; and a type if that cannot be inferred.
ir_node *ir_record(ir_graph *g, const ir_node *sketch);
// `node`, of any graph, with other operands of the same types.
ir_node *ir_clone(ir_graph *g, const ir_node *node, ir_node *const *inputs);

void ir_note_detour(ir_graph *g, ir_detour detour);

// For sketches: ir_record(g, &(ir_node){OP_ADD, IR_INPUTS(a, b)}).
#define IR_INPUTS(...)                                                                             \
  .inputs = (ir_node *[]){__VA_ARGS__},                                                            \
  .input_count = (int)(sizeof((ir_node *[]){__VA_ARGS__}) / sizeof(ir_node *))

static inline ir_class ir_class_of(const ir_node *x) { return ir_ops[x->op].class; }
static inline plan_dtype ir_dtype(const ir_node *x) { return x->type->dtype; }
static inline const plan_shape *ir_shape(const ir_node *x) { return &x->type->shape; }
static inline int ir_rank(const ir_node *x) { return x->type->shape.rank; }
static inline int64_t ir_count(const ir_node *x) { return shape_count(ir_shape(x)); }
static inline int64_t ir_bytes(const ir_node *x) { return ir_type_bytes(x->type); }
// Negative axes count from the end. An axis that x lacks has size 1.
static inline int64_t ir_dim(const ir_node *x, int64_t axis) {
  if (axis < 0) axis += ir_rank(x);
  return axis >= 0 && axis < ir_rank(x) ? ir_shape(x)->dims[axis] : 1;
}

// The graph's nodes with this op, in order: a body's args or outputs, for example.
ir_nodes ir_find_all(arena *a, const ir_graph *g, ir_op op);
// Extends the marks in `live`, indexed by id, to all that the marked nodes are computed from.
void ir_mark_operands(const ir_graph *g, bool *live);
// Marks a closed graph's sources, its sinks, and what those are computed from.
bool *ir_find_live(arena *a, const ir_graph *g);

#endif
