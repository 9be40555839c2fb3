// Opening a model, from a GGUF file or a Hugging Face folder.
#include "frontend/llm/pass.h"
#include "frontend/llm/support.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

plan_llm_options plan_llm_options_default(void) {
  return (plan_llm_options){plan_options_default()};
}

static plan_status open_gguf(plan_llm *model, const char *path, plan_error *err) {
  plan_file *file = plan_file_open(path, err);
  if (!file) return err->code;
  bool tied = !plan_file_find(file, "output.weight").name;
  plan_status status = llm_config_of_gguf(file, &model->config, err);
  if (status == PLAN_OK) status = llm_load_weights(model, file, path, false, tied, err);
  plan_file_close(file);
  return status;
}

static bool holds(const char *folder, const char *name, char out_path[PATH_MAX]) {
  struct stat status;
  return snprintf(out_path, PATH_MAX, "%s/%s", folder, name) < PATH_MAX &&
         stat(out_path, &status) == 0 && S_ISREG(status.st_mode);
}

static plan_status open_folder(plan_llm *model, const char *folder, plan_error *err) {
  char path[PATH_MAX];
  bool tied;
  if (!holds(folder, "config.json", path))
    return llm_fail(err, PLAN_IO_ERROR, "the folder has no config.json");
  plan_status status = llm_config_of_json(path, &model->config, &tied, err);
  if (status != PLAN_OK) return status;
  if (!holds(folder, "model.safetensors", path) &&
      !holds(folder, "model.safetensors.index.json", path))
    return llm_fail(err, PLAN_IO_ERROR, "the folder has no model.safetensors, whole or in shards");
  plan_file *file = plan_file_open(path, err);
  status = file ? llm_load_weights(model, file, path, true, tied, err) : err->code;
  plan_file_close(file);
  return status;
}

plan_llm *plan_llm_open(const char *path, const plan_llm_options *options, plan_error *err) {
  if (!path || (options && LLM_RESERVED_IS_SET(*options))) {
    llm_fail(err, PLAN_INVALID_ARGUMENT, "the path is NULL, or the options' reserved space is set");
    return NULL;
  }
  plan_llm *model = calloc(1, sizeof *model);
  if (!model) {
    llm_fail(err, PLAN_OUT_OF_MEMORY, "out of memory");
    return NULL;
  }
  model->options = options ? *options : plan_llm_options_default();
  const char *adapter = model->options.adapter;
  model->options.adapter = NULL;

  plan_error cause;
  struct stat kind;
  bool is_folder = stat(path, &kind) == 0 && S_ISDIR(kind.st_mode);
  model->state = plan_state_new(NULL, 0, &cause);
  plan_status status =
      model->state ? (is_folder ? open_folder : open_gguf)(model, path, &cause) : cause.code;
  if (status == PLAN_OK && adapter) {
    path = adapter;
    status = llm_load_adapter(model, adapter, &cause);
  }
  if (status == PLAN_OK) return model;
  if (strncmp(cause.message, path, strlen(path)) == 0 || strncmp(cause.message, "...", 3) == 0)
    llm_fail(err, status, "%s", cause.message);
  else
    llm_fail(err, status, "%.200s: %s", path, cause.message);
  plan_llm_free(model);
  return NULL;
}

void plan_llm_free(plan_llm *model) {
  if (!model) return;
  llm_forget_plans(&model->compiled);
  plan_state_free(model->state);
  free(model->weights);
  free(model);
}

plan_llm_info plan_llm_get_info(const plan_llm *model) {
  if (!model) return (plan_llm_info){0};
  const llm_config *c = &model->config;
  int64_t bytes = 2 * c->layers * c->kv_heads * c->head_width *
                  (int64_t)plan_dtype_size(llm_cache_dtype(model));
  return (plan_llm_info){c->architecture, c->vocabulary, c->context, bytes, model->compile_seconds};
}

plan_state *plan_llm_state(plan_llm *model) { return model ? model->state : NULL; }
