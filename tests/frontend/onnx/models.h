// Writes small ONNX models for the tests. Lists of names are separated by spaces, and "-" is an
// input that is left out. Everything lives until the test ends or calls test_reset.
#ifndef TESTS_FRONTEND_ONNX_MODELS_H
#define TESTS_FRONTEND_ONNX_MODELS_H

#include "ir/base/memory.h"
#include "tests/support/support.h"

#include <onnx.pb-c.h>

typedef Onnx__GraphProto graph_proto;
typedef Onnx__NodeProto node_proto;

// ONNX's type numbers.
enum {
  ONNX_F32 = 1,
  ONNX_I8 = 3,
  ONNX_I64 = 7,
  ONNX_STRING = 8,
  ONNX_BOOL = 9,
  ONNX_F16 = 10,
  ONNX_BF16 = 16
};

graph_proto *new_graph(const char *outputs);
// `shape` is like "batch 3", with ? for a dimension without a size or a name.
void add_input(graph_proto *g, const char *name, int type, const char *shape);
Onnx__TensorProto *add_tensor(graph_proto *g, const char *name, int type, plan_shape shape,
                              const double *values, size_t count);
#define ADD_TENSOR(g, name, type, shape, ...)                                                      \
  add_tensor(g, name, type, shape, TEST_LIST(__VA_ARGS__))
node_proto *add_node(graph_proto *g, const char *op, const char *inputs, const char *outputs);

Onnx__AttributeProto *set_int(node_proto *node, const char *name, int64_t value);
Onnx__AttributeProto *set_float(node_proto *node, const char *name, float value);
void set_ints(node_proto *node, const char *name, plan_shape values);
void set_string(node_proto *node, const char *name, const char *value);
void set_graph(node_proto *node, const char *name, graph_proto *value);
// Moves a tensor's data to `location`, which the caller writes.
void set_external(Onnx__TensorProto *tensor, const char *location, const char *offset);

Onnx__ModelProto *new_model(graph_proto *g, int opset);
// Makes the nodes of `body` a function of the model, in the domain "local".
Onnx__FunctionProto *add_function(Onnx__ModelProto *model, const char *name, const char *inputs,
                                  const char *outputs, const graph_proto *body);

// y = x[x > 0]^2, for x of shape [n], as PyTorch exports it.
Onnx__ModelProto *positive_squares(void);

// Both return the path of the file, in the test's folder.
const char *write_file(const char *name, const void *data, size_t size);
const char *write_model(const char *name, const Onnx__ModelProto *model);

// Imports into the test's graph, and returns the output "y".
plan_value import_y(const Onnx__ModelProto *model, const plan_onnx_options *options);
// The error of an import, into a graph of its own, that must fail.
plan_error import_error(const char *path, const plan_onnx_options *options);
#define ASSERT_REFUSED(model, options, code, part)                                                 \
  do {                                                                                             \
    plan_error refusal = import_error(write_model("model.onnx", model), options);                  \
    ASSERT_ERROR(refusal, code, part);                                                             \
  } while (0)

// Runs `y`, of any imported graph, on these feeds and a new state.
test_tensor run_with(plan_value y, const plan_feed *feeds, size_t feed_count);

// These are the caller's to free. The tracer has the test's backend.
plan_onnx_model *open_model(const Onnx__ModelProto *model);
plan_tracer *tracer_of(const Onnx__ModelProto *model, const plan_onnx_options *options);
// The output "y", on the tracer's own state.
test_tensor call_y(plan_tracer *tracer, const plan_feed *feeds, size_t feed_count);

#endif
