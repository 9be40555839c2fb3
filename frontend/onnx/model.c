#include "frontend/onnx/model.h"

#include <stdatomic.h>

typedef struct opening {
  plan_onnx_model *model;
  const char *path;
} opening;

static void read_model(void *context) {
  plan_onnx_model *model = ((opening *)context)->model;
  model->file = file_map(&model->arena, ((opening *)context)->path);
  onnx_parse(model);
  onnx_order(model);
  onnx_survey(model);
  if (model->file.mapping) mem_blob_evict(model->file.mapping);
}

plan_onnx_model *onnx_open(const char *path, bool copies, plan_error *err) {
  plan_onnx_model *model = mem_alloc_zero(sizeof *model);
  if (!model) {
    error_out_of_memory(err, sizeof *model);
    return NULL;
  }
  model->references = 1;
  model->copies = copies;
  if (arena_guard(&model->arena, read_model, &(opening){model, path})) return model;
  onnx_blame_file(err, path, &model->arena.error);
  onnx_close(model);
  return NULL;
}

void onnx_close(plan_onnx_model *model) {
  if (!model || atomic_fetch_sub(&model->references, 1) > 1) return;
  arena_free(&model->arena);
  mem_free(model);
}

plan_onnx_port onnx_port_at(const plan_onnx_model *model, bool is_input, size_t index) {
  onnx_ports ports = is_input ? model->required_inputs : model->outputs;
  return index < (size_t)ports.count ? ports.items[index]->declared : (plan_onnx_port){0};
}
