// What a run writes: a checkpoint on the way, which is a safetensors file of the adapter and its
// optimizer, and at the end the adapter, as a GGUF file of version 3.
#include "frontend/llm/tune/tune.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

// Where the adapter is written, until it is whole.
static const char *partial_path(tuning *t) {
  return llm_printf(&t->arena, "%s.%d.partial", t->out_path, getpid());
}

static bool can_write_adapter(tuning *t) {
  const char *partial = partial_path(t);
  FILE *file = fopen(partial, "wbe");
  return file && fclose(file) == 0 && remove(partial) == 0;
}

// Only an adapter or an empty file may be replaced: any other could be a part of the model.
void tune_check_out_path(tuning *t) {
  struct stat out, data;
  bool exists = stat(t->out_path, &out) == 0;
  if (exists && stat(t->data_path, &data) == 0 && out.st_dev == data.st_dev &&
      out.st_ino == data.st_ino)
    llm_throw(&t->arena, PLAN_INVALID_ARGUMENT, "the adapter would replace the data, %s",
              t->data_path);
  if (exists && !S_ISREG(out.st_mode))
    llm_throw(&t->arena, PLAN_IO_ERROR, "cannot write %s: it is not a file", t->out_path);
  if ((exists && access(t->out_path, W_OK) != 0) || !can_write_adapter(t))
    llm_throw(&t->arena, PLAN_IO_ERROR, "cannot write %s: %s", t->out_path, strerror(errno));
  if (!exists || out.st_size == 0) return;
  plan_file *file = plan_file_open(t->out_path, NULL);
  bool is_adapter = plan_file_metadata(file, "adapter.type");
  plan_file_close(file);
  if (!is_adapter)
    llm_throw(
        &t->arena, PLAN_INVALID_ARGUMENT,
        "the adapter would replace %s, which is no adapter: choose another name, or delete it",
        t->out_path);
}

// ---- Checkpoints ----

#define VERSION_KEY "gradplan.finetune"

static uint64_t bits_of(double number) {
  uint64_t bits;
  memcpy(&bits, &number, sizeof bits);
  return bits;
}

static uint64_t with_tensor(tuning *t, uint64_t hash, plan_tensor_info tensor) {
  size_t bytes = (size_t)plan_shape_count(tensor.shape) * plan_dtype_size(tensor.dtype);
  uint8_t *values = llm_alloc(&t->arena, bytes, 1);
  llm_check(&t->arena, plan_state_read(t->model.state, tensor.name, tensor.dtype, tensor.shape,
                                       values, &t->arena.error));
  for (size_t i = 0; i < bytes; i++) hash = llm_random(hash, values[i]);
  llm_release(&t->arena, values);
  return hash;
}

// Of all that decides the result. A model is told by its weights' formats and sizes, its last norm,
// and the adapter that it was opened with.
static uint64_t fingerprint(tuning *t) {
  const plan_finetune_options *o = &t->options;
  const double settings[] = {o->rate,
                             o->held_out,
                             t->model.adapter.alpha,
                             t->model.options.float_activations,
                             (double)o->batch,
                             (double)t->progress.length,
                             (double)t->progress.steps};
  uint64_t hash = o->seed;
  for (size_t i = 0; i < LLM_COUNT(settings); i++) hash = llm_random(hash, bits_of(settings[i]));
  hash = llm_random(hash, (uint64_t)t->model.adapter.ranks[0][LLM_QUERY]);
  for (size_t i = 0; i < t->data.count; i++)
    hash = llm_random(hash, 2 * (uint64_t)t->data.ids[i] + t->data.answers[i]);
  for (size_t i = 0; i < t->model.weight_count; i++)
    hash = llm_random(hash ^ t->model.weights[i].format,
                      (uint64_t)plan_shape_count(t->model.weights[i].shape));
  for (size_t i = 0; i < plan_state_count(t->model.state); i++) {
    plan_tensor_info tensor = plan_state_info(t->model.state, i);
    if (strcmp(tensor.name, "output_norm.weight") == 0 || strstr(tensor.name, ".lora_"))
      hash = with_tensor(t, hash, tensor);
  }
  return hash;
}

// Numbers are kept as whole ones, which no locale reads otherwise.
static uint64_t number_under(const plan_file *file, const char *key) {
  const char *text = plan_file_metadata(file, key);
  return text ? strtoull(text, NULL, 10) : UINT64_MAX;
}

bool tune_find_checkpoint(tuning *t) {
  t->fingerprint = fingerprint(t);
  if (access(t->checkpoint_path, F_OK) != 0) return false;
  plan_error err;
  plan_file *file = plan_file_open(t->checkpoint_path, &err);
  if (!file) llm_throw(&t->arena, err.code, "%s. Delete it to start afresh", err.message);
  uint64_t step = number_under(file, "step"), loss = number_under(file, "first_held_out_loss_bits");
  bool fits = number_under(file, VERSION_KEY) == 1 && step <= (uint64_t)t->progress.steps &&
              number_under(file, "fingerprint") == t->fingerprint;
  plan_file_close(file);
  if (!fits)
    llm_throw(&t->arena, PLAN_BAD_FORMAT,
              "%s is from a run with another model, data or options. Repeat those to resume it, or "
              "delete it to start afresh",
              t->checkpoint_path);
  t->progress.step = (int64_t)step;
  memcpy(&t->progress.first_held_out_loss, &loss, sizeof loss);
  return true;
}

void tune_load_checkpoint(tuning *t) {
  llm_check(&t->arena, plan_state_load(t->state, t->checkpoint_path, NULL, &t->arena.error));
}

void tune_save_checkpoint(tuning *t) {
  llm_arena *a = &t->arena;
  const char *metadata[] = {VERSION_KEY,
                            "1",
                            "fingerprint",
                            llm_printf(a, "%" PRIu64, t->fingerprint),
                            "step",
                            llm_printf(a, "%" PRId64, t->progress.step),
                            "first_held_out_loss_bits",
                            llm_printf(a, "%" PRIu64, bits_of(t->progress.first_held_out_loss))};
  plan_save_options options = {.metadata = metadata, .metadata_count = LLM_COUNT(metadata) / 2};
  llm_check(a, plan_state_save(t->state, t->checkpoint_path, &options, &a->error));
  t->saved_step = t->progress.step;
}

// ---- The adapter ----

enum { GGUF_TENSOR_F32 = 0, GGUF_FLOAT = 6, GGUF_STRING = 8, GGUF_ALIGNMENT = 32 };

// GGUF is little-endian, as is every machine that Gradplan runs on.
#define PUT(a, text, type, value) llm_append(a, text, (const char *)&(type){value}, sizeof(type))

static void put_string(llm_arena *a, llm_text *out, const char *string) {
  PUT(a, out, uint64_t, strlen(string));
  llm_append(a, out, string, strlen(string));
}

static void pad(llm_arena *a, llm_text *out) {
  while (out->count % GGUF_ALIGNMENT) llm_append(a, out, "", 1);
}

static llm_text adapter_bytes(tuning *t) {
  llm_arena *a = &t->arena;
  llm_text out = {0}, infos = {0}, data = {0};
  uint64_t count = 0;
  for (size_t i = 0; i < plan_state_count(t->state); i++) {
    plan_tensor_info tensor = plan_state_info(t->state, i);
    if (strncmp(tensor.name, "blk.", 4) != 0) continue; // the optimizer's
    put_string(a, &infos, tensor.name);
    PUT(a, &infos, uint32_t, 2);
    for (int axis = 1; axis >= 0; axis--) PUT(a, &infos, int64_t, tensor.shape.dims[axis]);
    PUT(a, &infos, uint32_t, GGUF_TENSOR_F32);
    PUT(a, &infos, uint64_t, data.count);
    size_t bytes = (size_t)plan_shape_count(tensor.shape) * sizeof(float);
    LLM_RESERVE(a, data, data.count + bytes);
    llm_check(a, plan_state_read(t->state, tensor.name, PLAN_F32, tensor.shape,
                                 data.items + data.count, &a->error));
    data.count += bytes;
    pad(a, &data);
    count++;
  }
  const char *strings[][2] = {{"general.architecture", t->model.config.architecture},
                              {"general.type", "adapter"},
                              {"adapter.type", "lora"}};
  llm_append(a, &out, "GGUF\3\0\0\0", 8);
  PUT(a, &out, uint64_t, count);
  PUT(a, &out, uint64_t, LLM_COUNT(strings) + 1);
  for (size_t i = 0; i < LLM_COUNT(strings); i++) {
    put_string(a, &out, strings[i][0]);
    PUT(a, &out, uint32_t, GGUF_STRING);
    put_string(a, &out, strings[i][1]);
  }
  put_string(a, &out, "adapter.lora.alpha");
  PUT(a, &out, uint32_t, GGUF_FLOAT);
  PUT(a, &out, float, (float)t->model.adapter.alpha);
  llm_append(a, &out, infos.items, infos.count);
  pad(a, &out);
  llm_append(a, &out, data.items, data.count);
  return out;
}

// Through a file beside it, so that a crash or a full disk leaves an older adapter whole.
void tune_save_adapter(tuning *t) {
  llm_text bytes = adapter_bytes(t);
  const char *partial = partial_path(t);
  FILE *file = fopen(partial, "wbe");
  bool written = file && fwrite(bytes.items, 1, bytes.count, file) == bytes.count &&
                 fflush(file) == 0 && fsync(fileno(file)) == 0;
  if (file) written &= fclose(file) == 0;
  if (written && rename(partial, t->out_path) == 0) {
    remove(t->checkpoint_path);
    return;
  }
  const char *why = llm_printf(&t->arena, "%s", strerror(errno));
  remove(partial);
  llm_throw(&t->arena, PLAN_IO_ERROR, "cannot write %s: %s", t->out_path, why);
}
