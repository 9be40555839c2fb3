// Loads a LoRA adapter: a GGUF file with a pair of matrices for some of the model's projections.
#include "frontend/llm/model.h"
#include "frontend/llm/support.h"

#include <math.h>
#include <string.h>

static plan_status read_header(plan_llm *model, const plan_file *file, plan_error *err) {
  const char *type = plan_file_metadata(file, "adapter.type");
  const char *architecture = plan_file_metadata(file, "general.architecture");
  plan_metadata alpha = plan_file_values(file, "adapter.lora.alpha");
  if (!type || strcmp(type, "lora") != 0 || !architecture || !plan_file_count(file))
    return llm_fail(err, PLAN_BAD_FORMAT, "it is no LoRA adapter in llama.cpp's format");
  if (strcmp(architecture, model->config.architecture) != 0)
    return llm_fail(err, PLAN_BAD_FORMAT, "it is an adapter for %s, but the model is %s",
                    architecture, model->config.architecture);
  model->adapter.alpha = alpha.count && alpha.numbers ? alpha.numbers[0] : 0;
  if (isfinite(model->adapter.alpha)) return PLAN_OK;
  return llm_fail(err, PLAN_BAD_FORMAT, "its alpha is not finite");
}

// Makes the params of each projection that the file adapts. Loading then holds the file to them.
static void declare(plan_llm *model, const plan_file *file, plan_graph *g) {
  for (int64_t layer = 0; layer < model->config.layers; layer++) {
    for (llm_projection p = 0; p < LLM_PROJECTIONS; p++) {
      llm_name a = llm_projection_name(layer, p, ".weight.lora_a");
      llm_name b = llm_projection_name(layer, p, ".weight.lora_b");
      plan_shape found = plan_file_find(file, a.text).shape;
      plan_shape shape = llm_projection_shape(&model->config, p);
      if (found.rank != 2 || plan_shape_count(found) <= 0) continue;
      int64_t rank = model->adapter.ranks[layer][p] = found.dims[0];
      plan_param(g, a.text, PLAN_F32, PLAN_SHAPE(rank, shape.dims[1]), (plan_init){0});
      plan_param(g, b.text, PLAN_F32, PLAN_SHAPE(shape.dims[0], rank), (plan_init){0});
    }
  }
}

static plan_status check_all_used(const plan_file *file, plan_graph *g, plan_error *err) {
  for (size_t i = 0; i < plan_file_count(file); i++) {
    const char *name = plan_file_info(file, i).name;
    if (plan_value_is_none(plan_find_variable(g, name)))
      return llm_fail(err, PLAN_UNSUPPORTED, "\"%s\" adapts no projection of this model", name);
  }
  return plan_graph_status(g, err);
}

plan_status llm_load_adapter(plan_llm *model, const char *path, plan_error *err) {
  plan_file *file = plan_file_open(path, err);
  if (!file) return err->code;
  plan_graph *g = plan_graph_new();
  declare(model, file, g);
  plan_status status = read_header(model, file, err);
  if (status == PLAN_OK) status = check_all_used(file, g, err);
  if (status == PLAN_OK) status = plan_state_extend(model->state, g, err);
  plan_load_rule frozen[] = {plan_load_rule_of(PLAN_LOAD_SKIP, "*.weight", NULL),
                             plan_load_rule_of(PLAN_LOAD_SKIP, "*.bias", NULL)};
  if (status == PLAN_OK)
    status = plan_state_load(model->state, path, &(plan_load_options){frozen, 2}, err);
  plan_graph_free(g);
  plan_file_close(file);
  return status;
}
