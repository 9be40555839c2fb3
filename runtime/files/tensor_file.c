// The public calls on tensor files. They check their arguments and choose the format.
#include "runtime/files/tensor_file.h"

#include "ir/base/reserved.h"
#include "runtime/files/gguf.h"
#include "runtime/files/load.h"
#include "runtime/files/numpy.h"
#include "runtime/files/safetensors.h"
#include "runtime/state/tensor.h"

#include <string.h>

// ---- Reading ----

struct plan_file {
  arena arena;
  file_view view;
  catalog contents;
};

void tensor_file_read(const file_view *file, catalog *out) {
  if (file_starts_with(file, NPY_MAGIC))
    npy_read(file, "arr_0", out);
  else if (file_starts_with(file, NPZ_MAGIC) || file_starts_with(file, NPZ_EMPTY_MAGIC))
    npz_read(file, out);
  else if (file_starts_with(file, GGUF_MAGIC))
    gguf_read(file, out);
  else
    safetensors_read(file, out);
}

static void open_file(void *context) {
  plan_file *file = context;
  file->view = file_map(&file->arena, file->view.path);
  tensor_file_read(&file->view, &file->contents);
}

plan_file *plan_file_open(const char *path, plan_error *err) {
  plan_file *file = mem_alloc_zero(sizeof *file);
  if (!file) {
    error_out_of_memory(err, sizeof *file);
    return NULL;
  }
  file->view.path = path;
  if (arena_guard(&file->arena, open_file, file)) return file;
  error_copy(err, &file->arena.error);
  plan_file_close(file);
  return NULL;
}

void plan_file_close(plan_file *file) {
  if (file) arena_free(&file->arena);
  mem_free(file);
}

static const stored_tensor *find(const plan_file *file, const char *name) {
  return file && name ? map_get_name(&file->contents.by_name, name) : NULL;
}

static plan_tensor_info info_of(const stored_tensor *tensor) {
  if (!tensor) return (plan_tensor_info){0};
  return (plan_tensor_info){tensor->name, tensor->dtype, tensor->shape};
}

size_t plan_file_count(const plan_file *file) {
  return file ? (size_t)file->contents.tensors.count : 0;
}

plan_tensor_info plan_file_info(const plan_file *file, size_t index) {
  return info_of(index < plan_file_count(file) ? file->contents.tensors.items[index] : NULL);
}

plan_tensor_info plan_file_find(const plan_file *file, const char *name) {
  return info_of(find(file, name));
}

bool plan_file_block_format(const plan_file *file, const char *name,
                            plan_block_format *out_format) {
  const stored_tensor *tensor = find(file, name);
  if (!tensor || !tensor->in_blocks) return false;
  if (out_format) *out_format = tensor->format;
  return true;
}

const char *plan_file_metadata(const plan_file *file, const char *key) {
  return file && key ? catalog_string(&file->contents, key) : NULL;
}

plan_metadata plan_file_values(const plan_file *file, const char *key) {
  const plan_metadata *values = file && key ? map_get_name(&file->contents.metadata, key) : NULL;
  return values ? *values : (plan_metadata){0};
}

const char *plan_file_key(const plan_file *file, size_t index) {
  return file && index < (size_t)file->contents.keys.count ? file->contents.keys.items[index]
                                                           : NULL;
}

plan_status plan_file_read(const plan_file *file, const char *name, plan_dtype dtype,
                           plan_shape shape, void *out_data, plan_error *err) {
  if (!file || !name || (!out_data && plan_shape_count(shape) != 0))
    return error_set(err, PLAN_INVALID_ARGUMENT, "read: the file, the name or the buffer is NULL");
  const stored_tensor *tensor = find(file, name);
  if (!tensor)
    return error_set(err, PLAN_BAD_NAME, "%s: it has no tensor \"%s\"", file->view.path, name);
  plan_error cause;
  if (stored_check(tensor, &(ir_type){dtype, shape}, &cause) != PLAN_OK)
    return error_set(err, cause.code, "%s: %s", file->view.path, cause.message);
  stored_copy(tensor, dtype, out_data);
  return PLAN_OK;
}

typedef struct loading {
  plan_file file;
  plan_state *state;
  plan_load_options options;
} loading;

static void load(void *context) {
  loading *job = context;
  open_file(&job->file);
  load_into_state(job->state, &job->file.view, &job->file.contents, &job->options);
}

plan_status plan_state_load(plan_state *state, const char *path, const plan_load_options *options,
                            plan_error *err) {
  if (!state) return error_set(err, PLAN_INVALID_ARGUMENT, "load: the state is NULL");
  plan_status status = state_lock(state, true, err);
  if (status != PLAN_OK) return status;
  loading job = {{.view.path = path}, state, options ? *options : plan_load_options_default()};
  status = arena_run(&job.file.arena, load, &job, err);
  state_unlock(state, true);
  return status;
}

// ---- Writing ----

typedef struct saving {
  const char *path;
  const plan_save_options *options;
  const plan_feed *tensors; // or those of `state`
  size_t count;
  const plan_state *state;
  arena arena;
} saving;

plan_save_options plan_save_options_default(void) { return (plan_save_options){0}; }

static plan_feed tensor_to_save(const saving *job, size_t index) {
  if (!job->state) return job->tensors[index];
  const state_tensor *tensor = job->state->tensors.items[index];
  return (plan_feed){tensor->name, tensor->type.dtype, tensor->type.shape};
}

static tensor_list choose_tensors(saving *job, const char *prefix) {
  arena *a = &job->arena;
  tensor_list chosen = {0};
  map names = {0};
  for (size_t i = 0; i < job->count; i++) {
    plan_feed tensor = tensor_to_save(job, i);
    plan_error err;
    if (!tensor.name || !*tensor.name)
      arena_fail(a, PLAN_BAD_NAME, "save: the name of tensor %zu is NULL or empty", i);
    if (prefix && strncmp(tensor.name, prefix, strlen(prefix)) != 0) continue;
    if (map_get_name(&names, tensor.name))
      arena_fail(a, PLAN_BAD_NAME, "save: two tensors are named \"%s\"", tensor.name);
    if (ir_check_type(tensor.name, &(ir_type){tensor.dtype, tensor.shape}, &err) != PLAN_OK)
      arena_fail(a, err.code, "save: %s", err.message);
    if (job->state) tensor.data = tensor_hold_in(a, job->state->tensors.items[i]);
    if (!tensor.data && tensor_bytes(&tensor))
      arena_fail(a, PLAN_INVALID_ARGUMENT, "save: the data of \"%s\" is NULL", tensor.name);
    if (tensor.on_device)
      arena_fail(a, PLAN_INVALID_ARGUMENT, "save: \"%s\" is not in host memory", tensor.name);
    map_put_name(a, &names, tensor.name, job);
    VEC_PUSH(a, chosen, tensor);
  }
  if (prefix && *prefix && !chosen.count)
    arena_fail(a, PLAN_BAD_NAME, "save: no tensor's name starts with \"%s\"", prefix);
  return chosen;
}

static void save(void *context) {
  saving *job = context;
  plan_save_options options = job->options ? *job->options : plan_save_options_default();
  if (USES_RESERVED(&options))
    arena_fail(&job->arena, PLAN_INVALID_ARGUMENT, "save: " RESERVED_MESSAGE("the options"));
  if (options.metadata_count && !options.metadata)
    arena_fail(&job->arena, PLAN_INVALID_ARGUMENT, "save: the metadata is NULL");
  tensor_list tensors = choose_tensors(job, options.prefix);
  file_writer *out = file_create(&job->arena, job->path);
  bool is_npy = path_has_suffix(job->path, ".npy"), is_npz = path_has_suffix(job->path, ".npz");
  if ((is_npy || is_npz) && options.metadata_count)
    file_fail(&out->file, PLAN_UNSUPPORTED, "NumPy's files hold no metadata; use safetensors");
  if (is_npy)
    npy_write(out, tensors);
  else if (is_npz)
    npz_write(out, tensors);
  else
    safetensors_write(out, tensors, &options);
  file_commit(out);
}

plan_status plan_file_write(const char *path, const plan_feed *tensors, size_t count,
                            const plan_save_options *options, plan_error *err) {
  if (count && !tensors) return error_set(err, PLAN_INVALID_ARGUMENT, "save: the list is NULL");
  saving job = {path, options, tensors, count};
  return arena_run(&job.arena, save, &job, err);
}

plan_status plan_state_save(const plan_state *state, const char *path,
                            const plan_save_options *options, plan_error *err) {
  if (!state) return error_set(err, PLAN_INVALID_ARGUMENT, "save: the state is NULL");
  plan_status status = state_lock(state, false, err);
  if (status != PLAN_OK) return status;
  saving job = {path, options, .count = (size_t)state->tensors.count, .state = state};
  status = arena_run(&job.arena, save, &job, err);
  state_unlock(state, false);
  return status;
}
