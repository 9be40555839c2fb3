// An ONNX file that has been opened: all that does not depend on the sizes of its inputs. It is
// made once, and then only read, by any number of imports at a time.
//
//   file.c    parses the file, once skim.c has lifted its large tensors out
//   order.c   puts each graph's nodes in an order that can be converted
//   survey.c  notes what is unsupported, and how each name is used
//   tensor.c  gives each tensor a blob, which all imports share
//   model.c   does those in turn, under the guard of the model's arena
#ifndef FRONTEND_ONNX_MODEL_H
#define FRONTEND_ONNX_MODEL_H

#include "frontend/record.h"
#include "runtime/files/file_io.h"

#include <gradplan/onnx.h>
#include <onnx.pb-c.h>

#define ONNX_LAST_OPSET 29

typedef VEC(const char *) onnx_names;

// Something that Gradplan lacks, and the names of the nodes or tensors that have it.
typedef struct onnx_lack {
  const char *what;
  onnx_names places;
} onnx_lack;

typedef VEC(onnx_lack) onnx_lacks;

// The ways that a model uses a name, which decide what kind of node an initializer becomes.
typedef enum onnx_use {
  USE_OPERAND = 1,
  USE_WEIGHT = 2,
  USE_STATISTIC = 4,
  USE_SETTING = 8
} onnx_use;

typedef struct onnx_step {
  const Onnx__NodeProto *proto;
  const struct onnx_op *op; // NULL for a call of a function, or an op that Gradplan lacks
  onnx_names reads;         // its inputs, and the names that its subgraphs take from outside
} onnx_step;

// The nodes of a graph, a subgraph or a function.
typedef struct onnx_body {
  VEC(onnx_step) steps; // each after those that it reads from
  onnx_names results;
  map defined;  // its inputs, initializers and nodes' outputs
  map defaults; // of a function's attributes: name to Onnx__AttributeProto
} onnx_body;

typedef struct onnx_port {
  plan_onnx_port declared;
  const char *lacks; // what is unsupported about it, or NULL
  bool is_optional;  // an input that holds nothing unless it is given
} onnx_port;

typedef VEC(const onnx_port *) onnx_ports;

struct plan_onnx_model {
  arena arena;
  _Atomic int64_t references;
  file_view file;
  bool copies; // keeps nothing of the files mapped
  bool draws;  // it may draw random numbers, and so write to a state
  const Onnx__ModelProto *proto;
  const onnx_body *body;
  int opset;
  map bodies, tensors; // by the address of a proto
  map functions;       // name to Onnx__FunctionProto
  map uses;            // name to a set of onnx_use
  map external_files;  // location to file_view
  map inputs;          // name to onnx_port, with those that have a default
  onnx_ports required_inputs, outputs;
  onnx_lacks unsupported; // each thing once
  int general_count;      // the first of those, which rule out any part of the model too
};

// protobuf-c leaves a string that the file omits NULL.
static inline const char *onnx_text(const char *field) { return field ? field : ""; }

// ---- model.c ----

plan_onnx_model *onnx_open(const char *path, bool copies, plan_error *err);
void onnx_close(plan_onnx_model *model);
plan_onnx_port onnx_port_at(const plan_onnx_model *model, bool is_input, size_t index);

// ---- file.c ----

// Sets model->proto, from model->file.
void onnx_parse(plan_onnx_model *model);
// The next string or message in field `number`, which onnx.proto 1.12 lacks. `*next` starts at 0.
// The data is NULL if there is no more.
ProtobufCBinaryData onnx_newer_field(const ProtobufCMessage *message, uint32_t number,
                                     unsigned *next);
Onnx__AttributeProto *onnx_parse_attribute(plan_onnx_model *model, ProtobufCBinaryData bytes);
// The mapped file `location`, which must lie in the model's folder.
const file_view *onnx_external_file(plan_onnx_model *model, const char *location);
// Fails `err` for a reason that concerns the model at `path`, whose name it puts first.
void onnx_blame_file(plan_error *err, const char *path, const plan_error *reason);
// The end of a long path says more than its start, and leaves room for the reason.
const char *onnx_short_path(const char *path);

// ---- skim.c ----

// The data_location of a tensor whose raw_data is an onnx_span of the model's own file.
#define ONNX_LIFTED 127

typedef struct onnx_span {
  uint64_t offset, size;
} onnx_span;

// Writes the model in `file` with its large tensors lifted, unless `out` is NULL. Returns the size.
size_t onnx_skim(const file_view *file, unsigned char *out);

// ---- order.c ----

// Makes the body of the model's graph, and of each subgraph and function.
void onnx_order(plan_onnx_model *model);
// By its Onnx__GraphProto or Onnx__FunctionProto.
onnx_body *onnx_body_of(const plan_onnx_model *model, const void *proto);

// ---- tensor.c ----

typedef enum onnx_kind { ONNX_CONSTANT, ONNX_PARAM, ONNX_BUFFER } onnx_kind;

typedef struct onnx_tensor {
  ir_type type;
  mem_blob *values; // a constant's are aligned
  onnx_kind kind;
  const char *lacks; // what is unsupported about it, or NULL. It then has nothing else.
} onnx_tensor;

// False if Gradplan has no dtype for ONNX's type number `code`.
bool onnx_find_dtype(int64_t code, plan_dtype *out_dtype);
// Like "dtype string".
const char *onnx_dtype_text(arena *a, int64_t code);
// Reads a tensor, for onnx_tensor_of. `uses` is 0 for one that is a constant however it is used.
const onnx_tensor *onnx_store_tensor(plan_onnx_model *model, const Onnx__TensorProto *proto,
                                     int uses);
const onnx_tensor *onnx_tensor_of(const plan_onnx_model *model, const Onnx__TensorProto *proto);
// A constant node, or a fill if there is one element. The first copies, and the second shares.
ir_node *onnx_literal(ir_graph *g, const ir_type *type, const void *data);
ir_node *onnx_stored_literal(ir_graph *g, const onnx_tensor *tensor);

// ---- survey.c ----

// Fills in the model's functions, uses, tensors and ports, and the op of each step.
void onnx_survey(plan_onnx_model *model);
int onnx_uses(const plan_onnx_model *model, const char *name);
// Adds `what` to the list, unless it is there.
void onnx_note(arena *a, onnx_names *notes, const char *what);
// The same for something that is unsupported at `place`, which may be NULL.
void onnx_note_lack(arena *a, onnx_lacks *lacks, const char *what, const char *place);
// A node's name, or else its first output's.
const char *onnx_place(const Onnx__NodeProto *node);
// The version of the standard ops among a model's or a function's imports, or 0.
int onnx_opset(Onnx__OperatorSetIdProto *const *imports, size_t count);
// Like "Conv", "com.example.FusedConv", or with an overload, "local.Block:wide".
const char *onnx_op_name(arena *a, const Onnx__NodeProto *node);
// Whether the row of the step's op allows this attribute. If not, notes it.
bool onnx_check_attribute(arena *a, onnx_lacks *lacks, const onnx_step *step,
                          const Onnx__AttributeProto *attribute);
// What follows the attribute's name and = in the op's row, or NULL if the row lacks it.
const char *onnx_allowed_values(const struct onnx_op *op, const char *name);
// The letter of the op's signature for input `index`, or 0 if it takes no such input.
char onnx_role(const struct onnx_op *op, int index);

#endif
