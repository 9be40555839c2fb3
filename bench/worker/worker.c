// The process that runs cases on one of Gradplan's backends.
#include "worker.h"

#include "finetune.h"
#include "generate.h"
#include "gpu.h"
#include "job.h"
#include "serve.h"
#include "util.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define PROFILE_SECONDS 0.3
enum { RECORDING_TRIALS = 25 }; // the fastest counts
enum { MANY_CORES = 16 };       // as in peers/torch_steps.py

typedef struct worker {
  const bench_backend *backend;
  bool timed; // the cases will be, and not only checked
  job job;
  int64_t timed_runs;
  uint64_t timed_allocations;
} worker;

static json_t *failure(json_t *why) { return json_pack("{so}", "error", why); }
static json_t *job_failure(const job *j) { return failure(text_of("%s", j->error.message)); }

static plan_options options_of(const worker *w) {
  plan_options options = plan_options_default();
  options.backend = w->backend->backend;
  options.use_blas = w->backend->use_blas;
  options.no_cache = true;
  return options;
}

// Compiling anything loads the back end's libraries, which no case should pay for.
static bool start_backend(const worker *w, plan_error *err) {
  plan_graph *g = plan_graph_new();
  plan_entry *entry = plan_entry_new(g);
  plan_value x = plan_input(g, "x", PLAN_F32, PLAN_SHAPE(7, 7));
  plan_output(entry, "y", plan_matmul(x, x));
  plan_options options = options_of(w);
  plan_t *plan = plan_lower(entry, &options, err);
  bool is_absent = !plan && err->code == PLAN_UNAVAILABLE; // the cases show any other error
  plan_free(plan);
  plan_graph_free(g);
  return !is_absent;
}

static json_t *hello(worker *w, const json_t *request) {
  plan_error err;
  if (!start_backend(w, &err)) return failure(text_of("%s", err.message));
  w->timed = json_is_true(json_object_get(request, "timed"));
  json_t *reply = json_pack("{s{ss}}", "versions", "gradplan", plan_version());
  if (w->backend->backend == PLAN_CUDA)
    json_object_set_new(reply, "system", gpu_describe(w->timed));
  return reply;
}

// ---- Preparing ----

// The nodes that a case's value is computed from.
static double forward_nodes(const recording *r) {
  plan_entry *forward = plan_entry_new(r->graph);
  plan_output(forward, "y", r->y);
  plan_options options = plan_options_default();
  options.backend = PLAN_INTERP;
  plan_t *plan = plan_lower(forward, &options, NULL);
  double nodes = plan ? (double)plan_get_stats(plan).nodes : NAN;
  plan_free(plan);
  return nodes;
}

static void add_recording_times(json_t *fields, const recording *first) {
  double record = INFINITY, differentiate = INFINITY, nodes = forward_nodes(first);
  for (int i = 0; i < RECORDING_TRIALS; i++) {
    recording r;
    recording_start(&r, first->row, first->small);
    record = fmin(record, r.record_seconds);
    differentiate = fmin(differentiate, r.differentiate_seconds);
    plan_graph_free(r.graph);
  }
  set_number(fields, "forward_nodes", nodes);
  set_number(fields, "record_ns_per_node", record / nodes * 1e9);
  if (first->row->mode != FORWARD)
    set_number(fields, "differentiate_ns_per_node", differentiate / nodes * 1e9);
}

// The first plan_lower fills the run's own cache, and the second finds it there.
static void add_cached_time(json_t *fields, const job *j, plan_options options) {
  options.no_cache = false;
  plan_free(plan_lower(j->recorded.entry, &options, NULL));
  double start = now();
  plan_t *plan = plan_lower(j->recorded.entry, &options, NULL);
  if (plan_get_stats(plan).from_cache) set_number(fields, "cached_ms", (now() - start) * 1e3);
  plan_free(plan);
}

static void add_prediction(json_t *fields, const job *j, plan_options options) {
  static const char label[] = "predicted speed-up";
  options.cores = MANY_CORES;
  char *report = plan_stage_text(j->recorded.entry, PLAN_STAGE_TASKS, &options, NULL);
  const char *found = report ? strstr(report, label) : NULL;
  if (found) set_number(fields, "predicted_on_16_cores", strtod(found + strlen(label), NULL));
  plan_text_free(report);
}

static json_t *describe_job(const worker *w, const plan_options *options) {
  const job *j = &w->job;
  json_t *shapes = json_object();
  for (size_t i = 0; i < j->recorded.input_count; i++)
    json_object_set_new(shapes, j->feeds[i].name, shape_to_json(j->feeds[i].shape));
  plan_stats stats = plan_get_stats(j->plan);
  json_t *fields = json_pack(
      "{so ss sf sI sI sI sI sI}", "shapes", shapes, "dtype", plan_dtype_name(j->fetches[0].dtype),
      "compile_ms", j->compile_seconds * 1e3, "flops", (json_int_t)stats.flops, "bytes",
      (json_int_t)stats.io_bytes, "peak_bytes", (json_int_t)stats.arena_bytes, "groups",
      (json_int_t)stats.groups, "kernels", (json_int_t)stats.kernels);
  if (w->timed && stats.backend != PLAN_INTERP) add_cached_time(fields, j, *options);
  if (w->timed && w->backend == backend_find("cpu")) add_prediction(fields, j, *options);
  if (j->recorded.row->time_recording) add_recording_times(fields, &j->recorded);
  return fields;
}

static json_t *prepare(worker *w, const json_t *request) {
  const bench_case *row = case_find(text_at(request, "case"));
  if (!row || !row->record) return failure(text_of("unknown case '%s'", text_at(request, "case")));
  plan_options options = options_of(w);
  options.threads = (int32_t)json_integer_value(json_object_get(request, "threads"));

  job_clear(&w->job);
  w->timed_runs = 0;
  w->timed_allocations = 0;
  if (job_prepare(&w->job, row, json_is_true(json_object_get(request, "small")), &options))
    return describe_job(w, &options);
  if (w->job.error.code != PLAN_UNAVAILABLE) return job_failure(&w->job);
  return json_pack("{so}", "skip", text_of("%s", w->job.error.message));
}

// ---- Tensors ----

static json_t *write_tensors(job *j, const char *path, bool gather(job *, tensor_list *)) {
  tensor_list list = {0};
  bool done = gather(j, &list) && tensors_save(&list, path, &j->error);
  tensors_clear(&list);
  return done ? json_pack("{ss}", "path", path) : job_failure(j);
}

static json_t *data(worker *w, const json_t *request) {
  return write_tensors(&w->job, text_at(request, "path"), job_list_data);
}

static json_t *check(worker *w, const json_t *request) {
  return write_tensors(&w->job, text_at(request, "path"), job_list_results);
}

// ---- Timing ----

static json_t *time_runs(worker *w, const json_t *request) {
  int64_t runs = json_integer_value(json_object_get(request, "runs"));
  int64_t samples = json_integer_value(json_object_get(request, "samples"));
  json_t *seconds = json_array();
  uint64_t allocations = plan_allocation_count();
  for (int64_t i = 0; i < samples; i++) {
    double start = now();
    if (!job_run(&w->job, runs)) {
      json_decref(seconds);
      return job_failure(&w->job);
    }
    json_array_append_new(seconds, json_real(now() - start));
  }
  w->timed_allocations += plan_allocation_count() - allocations;
  w->timed_runs += runs * samples;
  return json_pack("{so}", "seconds", seconds);
}

// Each kernel's share of one run.
static json_t *profile_kernels(job *j) {
  job_run(j, 1);
  plan_runner_set_profiling(j->runner, true);
  double start = now(), runs = 0;
  while (now() - start < PROFILE_SECONDS && job_run(j, 1)) runs++;

  size_t count = plan_runner_profile(j->runner, NULL, 0);
  plan_kernel_time *times = allocate(count, sizeof *times);
  plan_runner_profile(j->runner, times, count);
  json_t *kernels = json_array();
  for (const plan_kernel_time *t = times; t < times + count; t++) {
    json_t *kernel = json_pack("{so}", "name", text_of("%s", t->name));
    set_number(kernel, "us", t->seconds / runs * 1e6);
    set_number(kernel, "calls", (double)t->calls / runs);
    set_number(kernel, "gflops", (double)t->flops * (double)t->calls / t->seconds * 1e-9);
    set_number(kernel, "gb_per_s", (double)t->bytes * (double)t->calls / t->seconds * 1e-9);
    json_array_append_new(kernels, kernel);
  }
  free(times);
  return kernels;
}

static json_t *finish(worker *w, const json_t *request) {
  json_t *fields = json_object();
  set_number(fields, "allocations", (double)w->timed_allocations / (double)w->timed_runs);
  if (json_is_true(json_object_get(request, "profile"))) {
    json_object_set_new(fields, "plan", text_of("%s", plan_describe(w->job.plan)));
    json_object_set_new(fields, "profile", profile_kernels(&w->job));
  }
  job_clear(&w->job);
  return fields;
}

static json_t *serve_model(worker *w, const json_t *request) {
  return serve(request, options_of(w));
}

// ---- Answering ----

static json_t *generate_text(worker *w, const json_t *request) {
  return generate(request, options_of(w));
}

static json_t *train_adapter(worker *w, const json_t *request) {
  return finetune(request, options_of(w));
}

static json_t *answer(worker *w, const json_t *request) {
  static const struct {
    const char *name;
    json_t *(*handle)(worker *, const json_t *);
    bool needs_job;
  } handlers[] = {{"hello", hello},       {"prepare", prepare},        {"data", data, true},
                  {"check", check, true}, {"time", time_runs, true},   {"finish", finish, true},
                  {"serve", serve_model}, {"generate", generate_text}, {"finetune", train_adapter}};

  for (size_t i = 0; i < COUNT_OF(handlers); i++) {
    if (strcmp(handlers[i].name, text_at(request, "do")) != 0) continue;
    if (handlers[i].needs_job && !w->job.runner) return failure(text_of("no case is prepared"));
    return handlers[i].handle(w, request);
  }
  return failure(text_of("unknown request '%s'", text_at(request, "do")));
}

int worker_serve(const bench_backend *backend) {
  worker w = {.backend = backend};
  char *line = NULL;
  size_t capacity = 0;
  while (getline(&line, &capacity, stdin) > 0) {
    json_t *request = json_loads(line, 0, NULL);
    if (backend->one_thread) json_object_set_new(request, "threads", json_integer(1));
    json_t *reply = answer(&w, request);
    json_dumpf(reply, stdout, JSON_COMPACT);
    putchar('\n');
    fflush(stdout);
    json_decref(request);
    json_decref(reply);
  }
  free(line);
  job_clear(&w.job);
  return EXIT_DONE;
}
