// What the recording functions share: the graph and entry behind the public handles.
#ifndef FRONTEND_RECORD_H
#define FRONTEND_RECORD_H

#include "ir/base/reserved.h"
#include "ir/build.h"

#include <gradplan/distributed.h>
#include <gradplan/graph.h>

struct plan_graph {
  ir_graph ir; // first, so that a node's graph is a plan_graph
  arena arena;
  map variables;            // name to node
  map frozen;               // node to what reads it as a setting: see record_freeze
  struct tracer_call *call; // that it is being recorded for, or NULL
  bool inputs_are_examples; // so an import may hold a setting among them, but no data
  bool narrows;             // products of f32 are recorded in `narrow`: see plan_mixed_precision
  plan_dtype narrow;
  bool has_narrowed_to_f16;  // so gradients may underflow
  const char *whole_message; // of an error that may not fit a plan_error, or NULL
};

// A value that an imported model was given under a name.
typedef struct entry_input {
  const char *name;
  ir_node *value;
  bool is_held; // it decides a shape, and so has become a constant
} entry_input;

typedef struct entry_output {
  const char *name;
  ir_node *value;
} entry_output;

typedef struct entry_assignment {
  ir_node *variable, *value;
} entry_assignment;

struct plan_entry {
  plan_graph *graph;
  VEC(entry_input) inputs;
  VEC(entry_output) outputs;
  VEC(entry_assignment) assignments;
  map output_names, assigned_names;
  plan_group *group;                          // retained; NULL for a process on its own
  const plan_data_parallel_options *parallel; // NULL unless it is data-parallel, over that group
};

// Neither gives NULL: a NULL graph and an absent value read as ones that have failed.
static inline ir_graph *graph_of(plan_graph *g) { return g ? &g->ir : ir_absent_graph(); }
static inline ir_node *node_of(plan_value x) {
  return x.handle ? x.handle : &ir_absent_graph()->poison;
}
static inline plan_value value_of(ir_node *node) { return (plan_value){node}; }
static inline bool value_is_given(plan_value x) { return x.handle; }

// Fails the graph if the caller has set the reserved space of its options.
#define RECORD_CHECK_OPTIONS(g, options)                                                           \
  (USES_RESERVED(options)                                                                          \
       ? (void)ir_fail(g, PLAN_INVALID_ARGUMENT, RESERVED_MESSAGE("the options"))                  \
       : (void)0)

// Zeroed memory that lives as long as the graph. On failure, NULL, and the graph has failed.
void *record_alloc(ir_graph *g, size_t count, size_t item_size);

// plan_param or plan_buffer, with initial values that are retained and never copied. They may be a
// part of a mapped file, at any alignment.
plan_value record_variable(plan_graph *g, const char *name, bool trained, const ir_type *type,
                           mem_blob *values);

// Notes that `reader` has worked x's value into the graph, so that a derivative by x, which would
// miss that part, is refused. The second gives the reader, or NULL.
void record_freeze(ir_node *x, const char *reader);
const char *record_frozen_by(const ir_node *x);

void entry_add_input(plan_entry *entry, const char *name, ir_node *value);
// Marks, by id, all that the entry's outputs and assignments are computed from.
void entry_mark_live(const plan_entry *entry, bool *out_live);

// `axis` of a tensor with `rank` axes, counted from 0. If it is out of range, fails x's graph with
// a message that starts with `what`, and returns 0.
int record_axis(const char *what, const ir_node *x, int rank, int64_t axis);
// The same for a list of x's axes, where an empty list means all.
ir_axes record_axes(const char *what, const ir_node *x, plan_shape axes);

#endif
