// One case on one of Gradplan's backends: its plan, state and buffers, ready to run.
#include "job.h"

#include "gpu.h"
#include "util.h"

#include <stdlib.h>
#include <string.h>

enum { WEIGHT_SEED = 1 };

// Takes `data`, and returns it where the plan runs.
static void *place(const job *j, void *data, size_t bytes) {
  if (!j->on_gpu) return data;
  void *on_gpu = gpu_upload(data, bytes);
  free(data);
  return on_gpu;
}

static void release(const job *j, const void *data) {
  if (j->on_gpu)
    gpu_free(data);
  else
    free((void *)data);
}

static void make_buffers(job *j) {
  for (size_t i = 0; i < j->recorded.input_count; i++) {
    const case_input *in = &j->recorded.inputs[i];
    plan_dtype dtype = plan_value_dtype(in->value);
    plan_shape shape = plan_value_shape(in->value);
    void *data = allocate(tensor_bytes(dtype, shape), 1);
    recording_fill_input(in, data);
    j->feeds[i] = plan_feed_of(in->name, dtype, shape, place(j, data, tensor_bytes(dtype, shape)));
    j->feeds[i].on_device = j->on_gpu;
  }
  j->fetch_count = plan_output_count(j->plan);
  j->fetches = allocate(j->fetch_count, sizeof *j->fetches);
  for (size_t i = 0; i < j->fetch_count; i++) {
    plan_tensor_info out = plan_output_info(j->plan, i);
    size_t bytes = tensor_bytes(out.dtype, out.shape);
    void *data = memset(allocate(bytes, 1), 0xFF, bytes); // NaN, so an unwritten element shows
    j->fetches[i] = plan_fetch_of(out.name, out.dtype, out.shape, place(j, data, bytes));
    j->fetches[i].on_device = j->on_gpu;
  }
}

bool job_prepare(job *j, const bench_case *row, bool small, const plan_options *options) {
  j->on_gpu = options->backend == PLAN_CUDA;
  recording_start(&j->recorded, row, small);
  double start = now();
  j->plan = plan_lower(j->recorded.entry, options, &j->error);
  j->compile_seconds = now() - start;

  if (j->plan) j->state = plan_state_new(j->recorded.graph, WEIGHT_SEED, &j->error);
  if (j->state) j->runner = plan_runner_new(j->plan, j->state, &j->error);
  if (j->runner) make_buffers(j);
  return j->runner != NULL;
}

void job_clear(job *j) {
  for (size_t i = 0; i < j->recorded.input_count; i++) release(j, j->feeds[i].data);
  for (size_t i = 0; i < j->fetch_count; i++) release(j, j->fetches[i].data);
  free(j->fetches);
  if (j->runner) plan_runner_free(j->runner);
  plan_state_free(j->state);
  plan_free(j->plan);
  plan_graph_free(j->recorded.graph);
  *j = (job){0};
}

bool job_run(job *j, int64_t times) {
  for (int64_t i = 0; i < times; i++)
    if (plan_runner_run(j->runner, j->feeds, j->recorded.input_count, j->fetches, j->fetch_count,
                        &j->error) != PLAN_OK)
      return false;
  return true;
}

// Writes the state's tensor `stored_name` to the file, as `info`.
static bool write_variable(job *j, tensor_file *file, const char *role, plan_tensor_info info,
                           const char *stored_name) {
  void *data = allocate(tensor_bytes(info.dtype, info.shape), 1);
  plan_status status =
      plan_state_read(j->state, stored_name, info.dtype, info.shape, data, &j->error);
  if (status == PLAN_OK) tensor_file_add(file, role, info, data);
  free(data);
  return status == PLAN_OK;
}

static bool is_param(const job *j, const char *name) {
  return plan_params_of(plan_find_variable(j->recorded.graph, name), NULL, 0) > 0;
}

bool job_write_data(job *j, tensor_file *file) {
  for (size_t i = 0; i < j->recorded.input_count; i++) {
    const plan_feed *feed = &j->feeds[i];
    tensor_file_add(file, "input", (plan_tensor_info){feed->name, feed->dtype, feed->shape},
                    feed->data);
  }
  for (size_t i = 0; i < plan_state_count(j->state); i++) {
    plan_tensor_info info = plan_state_info(j->state, i);
    if (strncmp(info.name, OPTIMIZER_PREFIX, strlen(OPTIMIZER_PREFIX)) == 0) continue;
    if (!write_variable(j, file, is_param(j, info.name) ? "param" : "buffer", info, info.name))
      return false;
  }
  return true;
}

static bool run_and_write(job *j, tensor_file *file, const char *role) {
  if (!job_run(j, 1)) return false;
  for (size_t i = 0; i < j->fetch_count; i++) {
    plan_tensor_info info = plan_output_info(j->plan, i);
    size_t bytes = tensor_bytes(info.dtype, info.shape);
    void *copy = j->on_gpu ? allocate(bytes, 1) : NULL;
    if (copy) gpu_download(copy, j->fetches[i].data, bytes);
    tensor_file_add(file, role, info, copy ? copy : j->fetches[i].data);
    free(copy);
  }
  return true;
}

bool job_write_results(job *j, tensor_file *file) {
  if (!run_and_write(j, file, "output")) return false;
  if (j->recorded.row->mode != STEP) return true;
  for (size_t i = 0; i < plan_state_count(j->state); i++) {
    plan_tensor_info info = plan_state_info(j->state, i);
    short_name moment = named(OPTIMIZER_PREFIX "%s" MOMENT_SUFFIX, info.name);
    if (is_param(j, info.name) && !write_variable(j, file, "moment", info, moment.text))
      return false;
  }
  return run_and_write(j, file, "second output");
}
