// One case on one of Gradplan's backends: its plan, state and buffers, ready to run.
#include "job.h"

#include "util.h"

#include <stdlib.h>
#include <string.h>

enum { WEIGHT_SEED = 1 };

// Takes `data`, and returns it where the plan runs. A failure is left in the job.
static void *place(job *j, void *data, size_t bytes) {
  if (!j->on_gpu) return data;
  void *on_gpu = plan_device_alloc(0, bytes, &j->error);
  if (on_gpu) plan_device_copy(0, on_gpu, data, bytes, &j->error);
  free(data);
  return on_gpu;
}

static void release(const job *j, const void *data) {
  if (j->on_gpu)
    plan_device_free(0, (void *)data);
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
  return j->runner && j->error.code == PLAN_OK;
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
    if (plan_runner_start(j->runner, j->feeds, j->recorded.input_count, j->fetches, j->fetch_count,
                          &j->error) != PLAN_OK)
      return false;
  return plan_runner_wait(j->runner, &j->error) == PLAN_OK;
}

bool job_list_data(job *j, tensor_list *out_list) {
  return tensors_add_data(out_list, j->feeds, j->recorded.input_count, j->recorded.graph, j->state,
                          &j->error);
}

static bool run_and_list(job *j, const char *role, tensor_list *out_list) {
  if (!job_run(j, 1)) return false;
  for (size_t i = 0; i < j->fetch_count; i++) {
    plan_tensor_info info = plan_output_info(j->plan, i);
    size_t bytes = tensor_bytes(info.dtype, info.shape);
    void *copy = tensors_add(out_list, role, info);
    if (!j->on_gpu)
      memcpy(copy, j->fetches[i].data, bytes);
    else if (plan_device_copy(0, copy, j->fetches[i].data, bytes, &j->error) != PLAN_OK)
      return false;
  }
  return true;
}

bool job_list_results(job *j, tensor_list *out_list) {
  if (!run_and_list(j, "output", out_list)) return false;
  if (j->recorded.row->mode != STEP) return true;
  for (size_t i = 0; i < plan_state_count(j->state); i++) {
    plan_tensor_info info = plan_state_info(j->state, i);
    if (!plan_params_of(plan_find_variable(j->recorded.graph, info.name), NULL, 0)) continue;
    short_name moment = named(OPTIMIZER_PREFIX "%s" MOMENT_SUFFIX, info.name);
    if (plan_state_read(j->state, moment.text, info.dtype, info.shape,
                        tensors_add(out_list, "moment", info), &j->error) != PLAN_OK)
      return false;
  }
  return run_and_list(j, "second output", out_list);
}
