// The state of one ONNX import, and its stages:
//
//   file.c    reads the file, and tensor.c the tensors in it
//   survey.c  notes what is unsupported, and how each initializer is used
//   import.c  records the initializers and inputs, and makes the entry
//   walk.c    converts each node with its row of the op table (ops/)
//   fold.c    computes the values that decide shapes
//
// All of it runs under the guard of the importer's own arena, which is freed at the end.
#ifndef FRONTEND_ONNX_IMPORTER_H
#define FRONTEND_ONNX_IMPORTER_H

#include "frontend/record.h"

#include <gradplan/onnx.h>
#include <onnx.pb-c.h>

#define ONNX_LAST_OPSET 25

// What an ONNX name stands for. Sequences exist only while importing.
typedef struct onnx_value {
  ir_node *tensor; // NULL for a sequence
  ir_nodes items;
} onnx_value;

// The names of one graph, subgraph or call of a function.
typedef struct onnx_scope {
  map values;
  const struct onnx_scope *parent; // a subgraph sees its parent's names; a function sees none
  const struct onnx_node *call;    // inside a function: the node whose attributes it refers to
  const Onnx__FunctionProto *function;
  int opset, depth;
} onnx_scope;

// The ways that a model uses a name, which decide what kind of node an initializer becomes.
typedef enum onnx_use {
  USE_OPERAND = 1,
  USE_WEIGHT = 2,
  USE_STATISTIC = 4,
  USE_SETTING = 8
} onnx_use;

// When a tensor's value can be had.
typedef enum onnx_time {
  KNOWN_NOW,     // from the file alone
  KNOWN_IF_HELD, // by holding inputs, or tiny variables, at the values that they were given
  KNOWN_IN_A_RUN
} onnx_time;

typedef struct onnx_fact {
  onnx_time time;
  const void *data; // once computed
  ir_node *meaning; // a composite's decomposition
} onnx_fact;

typedef struct onnx_importer {
  arena arena;
  plan_graph *graph;
  plan_entry *entry;
  const char *path;
  const plan_onnx_options *options;
  const Onnx__ModelProto *model;
  map functions;                 // name to Onnx__FunctionProto
  map uses;                      // name to a set of onnx_use
  map external_files;            // location to file_view
  VEC(const char *) unsupported; // each thing once
  VEC(onnx_fact) facts;          // by node id
  int first_node;                // the id of the first node of this import
  int64_t steps, folded_bytes;   // work done, against the limits
  bool error_has_place;          // the message already says which node failed
} onnx_importer;

// On failure, NULL, and `g` has failed.
plan_entry *onnx_import(plan_graph *g, const char *path, const plan_onnx_options *options);

// protobuf-c leaves a string that the file omits NULL.
static inline const char *onnx_text(const char *field) { return field ? field : ""; }

// ---- file.c ----

const Onnx__ModelProto *onnx_read_model(arena *a, const char *path);
// `size` bytes of the file `location`, which must lie in the model's folder.
const void *onnx_read_external(onnx_importer *im, const char *location, int64_t offset,
                               int64_t size);

// ---- tensor.c ----

typedef struct onnx_tensor {
  ir_type type;
  const void *data;
} onnx_tensor;

// False if Gradplan has no dtype for ONNX's type number `code`.
bool onnx_find_dtype(int64_t code, plan_dtype *out_dtype);
// Like "dtype int8".
const char *onnx_dtype_text(arena *a, int64_t code);
plan_dtype onnx_dtype(onnx_importer *im, int64_t code);
onnx_tensor onnx_read_tensor(onnx_importer *im, const Onnx__TensorProto *proto);
// A constant node, or a fill if the tensor has one element.
ir_node *onnx_literal(ir_graph *g, const onnx_tensor *tensor);

// ---- survey.c ----

void onnx_survey(onnx_importer *im);
void onnx_note_unsupported(onnx_importer *im, const char *what);
// The version of the standard ops among a model's or a function's imports, or 0.
int onnx_opset(Onnx__OperatorSetIdProto *const *imports, size_t count);
const struct onnx_op *onnx_find_op(const Onnx__NodeProto *node);
const Onnx__FunctionProto *onnx_find_function(onnx_importer *im, const Onnx__NodeProto *node);
// Whether the op's row allows this attribute. If not, notes it.
bool onnx_check_attribute(onnx_importer *im, const struct onnx_op *op,
                          const Onnx__AttributeProto *attribute);
// What follows the attribute's name and = in the op's row, or NULL if the row lacks it.
const char *onnx_allowed_values(const struct onnx_op *op, const char *name);
// The letter of the op's signature for input `index`, or 0 if it takes no such input.
char onnx_role(const struct onnx_op *op, int index);

// ---- walk.c ----

// What a node gives if it, or one before it, is unsupported.
extern const onnx_value onnx_unknown;

const onnx_value *onnx_tensor_value(onnx_importer *im, ir_node *tensor);
void onnx_define(onnx_importer *im, onnx_scope *scope, const char *name, const onnx_value *value);
const onnx_value *onnx_look_up(onnx_importer *im, const onnx_scope *scope, const char *name);
void onnx_convert_nodes(onnx_importer *im, onnx_scope *scope, Onnx__NodeProto *const *nodes,
                        size_t count);
// Fails with the error of the graph being recorded, if it has one.
void onnx_check_graph(onnx_importer *im);

// ---- fold.c ----

// The input of this name in the options, or NULL.
const plan_feed *onnx_given_input(const onnx_importer *im, const char *name);
onnx_time onnx_time_of(onnx_importer *im, const ir_node *x);
// The elements of a tensor that decides a shape. Inputs that it is computed from become constants.
const void *onnx_evaluate(onnx_importer *im, ir_node *x);
// x as a literal, if it is small and the file alone decides it; otherwise x.
ir_node *onnx_fold(onnx_importer *im, ir_node *x);

#endif
