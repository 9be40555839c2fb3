// Running and importing ONNX models. docs/onnx.md lists the supported ops and the limits.
#ifndef GRADPLAN_ONNX_H
#define GRADPLAN_ONNX_H

#include <gradplan/trace.h>

PLAN_BEGIN_DECLS

// The size of a symbolic dimension, such as "batch".
typedef struct plan_onnx_dim {
  const char *name;
  int64_t size;
  uint64_t reserved[2];
} plan_onnx_dim;

PLAN_API plan_onnx_dim plan_onnx_dim_of(const char *name, int64_t size);

// A value of the graph, under the name of the model's tensor that it stands in for.
typedef struct plan_onnx_value {
  const char *name;
  plan_value value;
  uint64_t reserved[2];
} plan_onnx_value;

PLAN_API plan_onnx_value plan_onnx_value_of(const char *name, plan_value value);

typedef struct plan_onnx_options {
  // Shapes are static, so each symbolic dimension of an input needs a size from one of these two
  // lists. A name that the model lacks is an error.
  const plan_onnx_dim *dims;
  size_t dim_count;
  // Examples of some of the inputs, whose dtypes and shapes must fit the model's. `data` may be
  // NULL, unless the input decides a shape (as the second input of a Reshape does). Such an input
  // is replaced by a constant with that data: the plan then has no input of that name.
  const plan_feed *inputs;
  size_t input_count;
  // Put before the name of each variable, so that two models can share a graph. May be NULL.
  const char *prefix;
  // Values of the graph in place of inputs, initializers or any other tensors of the model.
  const plan_onnx_value *values;
  size_t value_count;
  // Any tensors of the model, as the outputs in place of its own. Only the part that computes them
  // is imported, and it may start at any tensor: name that in `values` or in `inputs`.
  const char *const *outputs;
  size_t output_count;
  uint64_t reserved[4];
} plan_onnx_options;

PLAN_API plan_onnx_options plan_onnx_options_default(void);

// Records the model in the file `path` into `g`, and returns an entry, owned by `g`, with the
// model's inputs and outputs under their own names. The outputs are ordinary values, to which a
// loss can be added. Weights become params and running statistics buffers, which a new state fills
// with the file's values. `options` may be NULL.
//
// On failure, NULL, and `g` has failed too: with PLAN_UNSUPPORTED and one message that lists
// everything in the model that Gradplan lacks and every node whose size depends on data,
// PLAN_BAD_FORMAT for a damaged or inconsistent file, or PLAN_UNAVAILABLE if the library was built
// without protobuf-c.
PLAN_API plan_entry *plan_onnx_import(plan_graph *g, const char *path,
                                      const plan_onnx_options *options, plan_error *err);

// ---- A model that is opened once ----

typedef struct plan_onnx_model plan_onnx_model;

// Parses a file, or returns NULL. Its weights stay in the file, which is mapped: it must not be
// changed in place while a graph, plan, state or tracer made from it lives. Any number of threads
// may use the model.
PLAN_API plan_onnx_model *plan_onnx_open(const char *path, plan_error *err);
// What was made from the model stays valid. Accepts NULL.
PLAN_API void plan_onnx_close(plan_onnx_model *model);

// An input or an output as the file declares it. The model owns the strings.
typedef struct plan_onnx_port {
  const char *name;
  plan_dtype dtype; // not a dtype (its plan_dtype_size is 0) if it is undeclared or unsupported
  plan_shape shape; // -1 for a size, or the rank, that is left open
  const char *dim_names[PLAN_MAX_RANK]; // of the symbolic dimensions; NULL for the others
  // For a classifier's list of maps (ZipMap), which is a matrix here: the key of each column.
  const int64_t *keys;
  uint64_t reserved[3];
} plan_onnx_port;

// The inputs that have no default, and the outputs. Past the end, the name is NULL.
PLAN_API plan_onnx_port plan_onnx_input(const plan_onnx_model *model, size_t index);
PLAN_API plan_onnx_port plan_onnx_output(const plan_onnx_model *model, size_t index);

// plan_onnx_import, without reading the file or copying a weight. In a tracer's recorder, a size
// that depends on data cuts the model into stages.
PLAN_API plan_entry *plan_onnx_record(plan_graph *g, const plan_onnx_model *model,
                                      const plan_onnx_options *options, plan_error *err);

// A tracer that runs the model on feeds of any sizes that it declares, in stages if need be. Both
// options may be NULL. Of the first, `prefix` and `outputs` are copied, and the rest must be unset:
// the feeds say it. Returns NULL on failure, as for a model with an op that Gradplan lacks.
PLAN_API plan_tracer *plan_onnx_tracer(plan_onnx_model *model, const plan_onnx_options *options,
                                       const plan_tracer_options *tracer_options, plan_error *err);

// A state with all of the model's variables, to load a checkpoint into before a tracer's first run.
// `prefix` may be NULL. Returns NULL on failure.
PLAN_API plan_state *plan_onnx_state_new(const plan_onnx_model *model, const char *prefix,
                                         plan_error *err);

PLAN_END_DECLS

#endif
