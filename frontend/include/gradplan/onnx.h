// Importing ONNX models. docs/onnx.md lists the supported ops and the limits.
#ifndef GRADPLAN_ONNX_H
#define GRADPLAN_ONNX_H

#include <gradplan/plan.h>

PLAN_BEGIN_DECLS

// The size of a symbolic dimension, such as "batch".
typedef struct plan_onnx_dim {
  const char *name;
  int64_t size;
  uint64_t reserved[2];
} plan_onnx_dim;

PLAN_API plan_onnx_dim plan_onnx_dim_of(const char *name, int64_t size);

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
  uint64_t reserved[8];
} plan_onnx_options;

PLAN_API plan_onnx_options plan_onnx_options_default(void);

// Records the model in the file `path` into `g`, and returns an entry, owned by `g`, with the
// model's inputs and outputs under their own names. The outputs are ordinary values, to which a
// loss can be added. Weights become params and running statistics buffers, which a new state fills
// with the file's values. `options` may be NULL.
//
// On failure, NULL, and `g` has failed too: with PLAN_UNSUPPORTED and one message that lists
// everything in the model that Gradplan lacks, PLAN_BAD_FORMAT for a damaged or inconsistent file,
// or PLAN_UNAVAILABLE if the library was built without protobuf-c.
PLAN_API plan_entry *plan_onnx_import(plan_graph *g, const char *path,
                                      const plan_onnx_options *options, plan_error *err);

PLAN_END_DECLS

#endif
