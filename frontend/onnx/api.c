// The public functions of the ONNX importer, which exist with or without protobuf-c.
#include "frontend/record.h"

#include <gradplan/onnx.h>

#if GRADPLAN_HAS_ONNX
#include "frontend/onnx/importer.h"
#endif

plan_onnx_dim plan_onnx_dim_of(const char *name, int64_t size) {
  return (plan_onnx_dim){.name = name, .size = size};
}

plan_onnx_options plan_onnx_options_default(void) { return (plan_onnx_options){0}; }

static bool options_are_complete(const plan_onnx_options *options) {
  for (size_t i = 0; i < options->dim_count; i++)
    if (!options->dims || !options->dims[i].name) return false;
  for (size_t i = 0; i < options->input_count; i++)
    if (!options->inputs || !options->inputs[i].name) return false;
  return true;
}

plan_entry *plan_onnx_import(plan_graph *g, const char *path, const plan_onnx_options *options,
                             plan_error *err) {
  plan_onnx_options chosen = options ? *options : plan_onnx_options_default();
  plan_entry *entry = NULL;
  RECORD_CHECK_OPTIONS(graph_of(g), &chosen);
  if (!path || !options_are_complete(&chosen))
    ir_fail(graph_of(g), PLAN_INVALID_ARGUMENT,
            "onnx: the path, a list in the options or a name in one is NULL");
#if GRADPLAN_HAS_ONNX
  if (!ir_failed(graph_of(g))) entry = onnx_import(g, path, &chosen);
#else
  ir_fail(graph_of(g), PLAN_UNAVAILABLE,
          "onnx: this build has no ONNX importer, which needs protobuf-c and onnx.proto");
#endif
  if (entry) return entry;
  plan_graph_status(g, err);
  return NULL;
}
