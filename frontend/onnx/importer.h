// The state of one import of an opened model (model.h) into a graph, and its stages:
//
//   import.c  picks the part to import, records its initializers, and makes the entry
//   inputs.c  records the inputs, with static shapes
//   walk.c    converts each node with its row of the op table (ops/)
//   fold.c    computes the values that decide shapes
//   sizes.c   cuts, holds or refuses where those depend on data
//   refusal.c says what is in the way
//
// All of it runs under the guard of the importer's own arena, which is freed at the end.
#ifndef FRONTEND_ONNX_IMPORTER_H
#define FRONTEND_ONNX_IMPORTER_H

#include "frontend/onnx/model.h"

typedef struct onnx_ints {
  const int64_t *items; // NULL for a setting that is absent
  int64_t count;
} onnx_ints;

// What an ONNX name stands for. All but plain tensors exist only while importing, and an optional
// is just what it holds.
typedef struct onnx_value {
  ir_node *tensor; // NULL for a sequence, or a tensor of more than PLAN_MAX_RANK axes
  ir_nodes items;
  onnx_ints many_axes; // the shape of the latter, whose elements are those of its one item
} onnx_value;

// The names of one graph, subgraph or call of a function.
typedef struct onnx_scope {
  const onnx_body *body;
  int at; // the step that is being converted
  map values;
  const struct onnx_scope *parent; // a subgraph sees its parent's names; a function sees none
  const struct onnx_node *owner;   // the node that it is a subgraph or the function of
  const struct onnx_node *call;    // inside a function: the node whose attributes it refers to
  const Onnx__FunctionProto *function;
  int opset, depth;
} onnx_scope;

// When a tensor's value can be had. Under a tracer nothing is held.
typedef enum onnx_time {
  KNOWN_NOW,      // from the file alone
  KNOWN_IF_HELD,  // by holding inputs at their given values, and variables at the file's
  KNOWN_IF_GIVEN, // likewise, had the inputs been given
  KNOWN_IN_A_RUN,
  KNOWN_IN_A_TURN // of a loop that runs as one
} onnx_time;

typedef struct onnx_fact {
  onnx_time time;
  const void *data;       // once computed
  ir_node *meaning;       // a composite's decomposition
  const ir_node *wanting; // an input that it is computed from, and that has no data
  bool has_variable, is_guarded;
} onnx_fact;

// What the options give for a tensor of the model.
typedef struct onnx_given {
  plan_feed feed;
  ir_node *value; // or NULL, to make an input
} onnx_given;

// What each output of the model asserts.
typedef struct onnx_guard {
  ir_node *holds;
  const char *message;
} onnx_guard;

// What rules the import out. Each list has a thing once.
typedef struct onnx_objections {
  onnx_lacks unsupported;
  onnx_names obstacles; // the nodes with a size that depends on data
  const char *wanting;  // an input whose value would get past one of those
  bool needs_stages;    // the values of such settings would not get past them all
} onnx_objections;

typedef struct onnx_importer {
  arena arena;
  const plan_onnx_model *model;
  const plan_onnx_options *options;
  plan_graph *graph;
  plan_entry *entry;
  int first_node;       // the id of the first node of this import
  map given;            // name to onnx_given
  map needed;           // the names in the part to import; empty for the whole
  VEC(onnx_fact) facts; // by node id
  VEC(onnx_guard) guards;
  onnx_objections objections;
  int64_t steps, folded_bytes; // work done, against the limits
  int guesses;                 // how many subgraphs are being recorded that a run may not enter
  bool error_is_final;         // no other way of recording a subgraph would avoid it
  bool error_has_place;        // the message already says which node failed
} onnx_importer;

// ---- import.c ----

// On failure, NULL, and `g` has failed.
plan_entry *onnx_import(plan_graph *g, const plan_onnx_model *model,
                        const plan_onnx_options *options);
// Only the model's variables.
void onnx_import_variables(plan_graph *g, const plan_onnx_model *model, const char *prefix);
// Fails `g` for what rules the import out at any sizes.
void onnx_check_import(plan_graph *g, const plan_onnx_model *model,
                       const plan_onnx_options *options);

static inline bool onnx_is_needed(const onnx_importer *im, const char *name) {
  return !im->needed.count || map_get_name(&im->needed, name);
}

// ---- inputs.c ----

// Fills im->given.
void onnx_read_given(onnx_importer *im);
void onnx_record_inputs(onnx_importer *im, onnx_scope *scope);

// ---- walk.c ----

// What a node gives if it, or one before it, cannot be converted; and the same for a tensor whose
// value would have been known at import.
extern const onnx_value onnx_unknown, onnx_unknown_size;
// An optional that holds nothing.
extern const onnx_value onnx_nothing;

const onnx_value *onnx_tensor_value(onnx_importer *im, ir_node *tensor);
// The unknown value of something that Gradplan lacks, which this notes.
const onnx_value *onnx_lacking(onnx_importer *im, const char *what, const char *place);
void onnx_define(onnx_importer *im, onnx_scope *scope, const char *name, const onnx_value *value);
// NULL if the name is not defined, or not yet.
const onnx_value *onnx_find_value(const onnx_scope *scope, const char *name);
const onnx_value *onnx_look_up(onnx_importer *im, const onnx_scope *scope, const char *name);
void onnx_convert_body(onnx_importer *im, onnx_scope *scope);
// Fails with the error of the graph being recorded, if it has one.
void onnx_check_graph(onnx_importer *im);

// ---- refusal.c ----

// Fails the graph of an onnx_importer with its objections, under the guard of the graph's arena.
void onnx_refuse(void *importer);

// ---- fold.c ----

// The pointer lasts until the next call.
onnx_fact *onnx_fact_of(onnx_importer *im, const ir_node *x);
static inline onnx_time onnx_time_of(onnx_importer *im, const ir_node *x) {
  return onnx_fact_of(im, x)->time;
}
bool onnx_can_evaluate(onnx_importer *im, const ir_node *x);

#endif
