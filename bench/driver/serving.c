#include "serving.h"

#include "requests.h"
#include "results.h"
#include "tensors.h"
#include "util.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PEER "onnxruntime"
enum {
  SMALL_REQUESTS = 14,
  CHECKED_REQUESTS = 5, // evenly spread, and ending with the last
  SETTLED_SIZES = 10    // a size counts as new once this many have been seen
};

// The files of one workload, as JSON strings.
typedef struct stage {
  const field *field;
  const workload *workload;
  int requests;
  json_t *model, *data, *expected, *actual;
} stage;

static json_t *ask_new_process(const field *f, const bench_backend *backend, json_t *request) {
  process p = {backend, f->processes[0].verbose};
  json_t *reply = process_ask(&p, request);
  if (!process_end(&p) && !json_object_get(reply, "error"))
    json_object_set_new(reply, "error", json_string("its process ended with an error"));
  return reply;
}

static bool went_wrong(const json_t *reply) {
  return json_object_get(reply, "error") || json_object_get(reply, "skip");
}

// ---- Setting the stage. These give NULL, or the reply that every contestant is to have. ----

static json_t *find_model(stage *s) {
  const char *folder = getenv("GRADPLAN_BENCH_MODELS");
  if (!folder || !*folder) folder = s->field->scratch;
  s->model = text_of("%s/%s.onnx", folder, s->workload->model);
  if (access(json_string_value(s->model), R_OK) == 0) return NULL;
  json_t *reply = ask_new_process(
      s->field, backend_find(PEER),
      json_pack("{ss ss sO}", "do", "fetch", "name", s->workload->model, "path", s->model));
  json_t *problem = went_wrong(reply)
                        ? json_pack("{so}", "skip",
                                    text_of("cannot get the model %s: %s", s->workload->model,
                                            text_at(reply, "error")))
                        : NULL;
  json_decref(reply);
  return problem;
}

static json_t *write_requests(const stage *s) {
  plan_error err;
  if (requests_write(s->workload, s->requests, json_string_value(s->model),
                     json_string_value(s->data), &err))
    return NULL;
  return json_pack("{so}", err.code == PLAN_UNAVAILABLE ? "skip" : "error",
                   text_of("%s", err.message));
}

static json_t *serve(const stage *s, const bench_backend *backend, bool is_reference) {
  json_t *checked = json_array();
  for (int i = 1; i <= CHECKED_REQUESTS; i++)
    json_array_append_new(checked, json_integer(i * s->requests / CHECKED_REQUESTS - 1));
  return ask_new_process(
      s->field, backend,
      json_pack("{ss sO sO sO si so sb si si sf}", "do", "serve", "model", s->model, "data",
                s->data, "path", is_reference ? s->expected : s->actual, "requests", s->requests,
                "checked", checked, "only_checked", is_reference && !s->workload->decodes, "passes",
                is_reference ? 1 : 2, "threads", s->field->options.threads, "started", now()));
}

static json_t *write_expected(const stage *s) {
  json_t *reply = serve(s, REFERENCE_BACKEND, true), *problem = NULL;
  if (went_wrong(reply))
    problem =
        json_pack("{so}", "error", text_of("the interpreter failed: %s", text_at(reply, "error")));
  json_decref(reply);
  return problem;
}

// ---- Trials: for each contestant, the list of its processes' replies ----

static json_t *checked_trial(const stage *s, const bench_backend *backend) {
  json_t *reply = serve(s, backend, false);
  if (went_wrong(reply) || s->field->options.unchecked) return reply;
  double error;
  json_t *problem =
      tensors_compare(json_string_value(s->expected), json_string_value(s->actual), 0, &error);
  set_number(reply, "max_rel_error", error);
  if (problem) json_object_set_new(reply, "error", problem);
  return reply;
}

static bool competes(const field *f, const bench_backend *backend) {
  if (backend == REFERENCE_BACKEND) return f->interpreter_competes;
  return !backend->is_peer || strcmp(backend->name, PEER) == 0;
}

static const json_t *last_of(const json_t *list) {
  return json_array_get(list, json_array_size(list) - 1);
}

// Each round starts with another contestant.
static void hold_rounds(const stage *s, json_t *problem, json_t *trials) {
  const field *f = s->field;
  for (int round = 0; round < (f->options.untimed ? 1 : f->options.rounds); round++) {
    for (size_t i = 0; i < f->count; i++) {
      const bench_backend *backend = f->processes[((size_t)round + i) % f->count].backend;
      if (!competes(f, backend)) continue;
      if (round == 0) json_object_set_new(trials, backend->name, json_array());
      json_t *replies = json_object_get(trials, backend->name);
      if (!went_wrong(last_of(replies)))
        json_array_append_new(replies, problem ? json_incref(problem) : checked_trial(s, backend));
    }
  }
}

static json_t *hold_trials(const field *f, const workload *w) {
  stage s = {f,
             w,
             f->options.small ? SMALL_REQUESTS : w->requests,
             .data = text_of("%s/data", f->scratch),
             text_of("%s/expected", f->scratch),
             text_of("%s/actual", f->scratch)};
  json_t *problem = find_model(&s), *trials = json_object();
  if (!problem) problem = write_requests(&s);
  if (!problem && !f->options.unchecked) problem = write_expected(&s);
  hold_rounds(&s, problem, trials);
  json_t *owned[] = {problem, s.model, s.data, s.expected, s.actual};
  for (size_t i = 0; i < COUNT_OF(owned); i++) json_decref(owned[i]);
  return trials;
}

// ---- Results ----

static double item(const json_t *reply, const char *list, size_t index) {
  return json_number_value(json_array_get(json_object_get(reply, list), index));
}

static double total_us(const json_t *reply, bool again) {
  const char *pass = again ? "again" : "first";
  double seconds = again ? 0 : number_at(reply, "opening");
  for (size_t i = 0; i < json_array_size(json_object_get(reply, pass)); i++)
    seconds += item(reply, pass, i);
  return 1e6 * seconds;
}

static bool is_first_of_its_length(const workload *w, int number) {
  for (int earlier = 0; earlier < number; earlier++)
    if (request_length(w, earlier) == request_length(w, number)) return false;
  return true;
}

// What a length costs the first time over the second, and the growth of the process for each, on
// average over the new lengths of all trials.
static void add_new_size_costs(json_t *result, const workload *w, const json_t *replies) {
  double seconds = 0, bytes = 0, sizes = 0;
  size_t trial;
  json_t *reply;
  json_array_foreach(replies, trial, reply) {
    int seen = 0;
    for (size_t i = 0; i < json_array_size(json_object_get(reply, "first")); i++) {
      if (seen >= SETTLED_SIZES)
        bytes += item(reply, "resident", i) - item(reply, "resident", i - 1);
      if (!is_first_of_its_length(w, (int)i) || seen++ < SETTLED_SIZES) continue;
      seconds += item(reply, "first", i) - item(reply, "again", i);
      sizes++;
    }
  }
  set_number(result, "new_size_ms", 1e3 * seconds / sizes);
  set_number(result, "new_size_bytes", bytes / sizes);
}

static void add_figures(json_t *result, const bench_case *row, const json_t *replies) {
  json_t *samples = json_array(), *reply;
  double peak = 0;
  size_t i;
  json_array_foreach(replies, i, reply) {
    json_array_append_new(samples, json_real(total_us(reply, row->again)));
    peak = fmax(peak, number_at(reply, "peak"));
  }
  json_object_set_new(result, "samples_us", samples);
  result_summarize(result);
  set_number(result, "process_bytes", peak);
  set_number(result, "python_bytes", number_at(last_of(replies), "python"));
  if (!row->again) add_new_size_costs(result, row->served, replies);
}

static json_t *result_of(const field *f, const bench_case *row, const char *backend,
                         const json_t *replies) {
  const json_t *last = last_of(replies);
  json_t *error = json_object_get(last, "error"), *skip = json_object_get(last, "skip");
  const char *status = error ? "failed" : skip ? "skipped" : "ok";
  json_t *result = json_pack("{ss ss ss sO* sO* sb}", "name", row->name, "backend", backend,
                             "status", status, "reason", error ? error : skip, "max_rel_error",
                             json_object_get(last, "max_rel_error"), "headline", !row->minor);
  if (row->target > 0) set_number(result, "target", row->target);
  if (!went_wrong(last) && !f->options.untimed) add_figures(result, row, replies);
  return result;
}

json_t *serving_hold(field *f, const bench_case *row) {
  if (f->served != row->served) {
    json_decref(f->trials);
    f->trials = hold_trials(f, row->served);
    f->served = row->served;
  }
  json_t *results = json_array(), *replies;
  const char *backend;
  json_object_foreach(f->trials, backend, replies) {
    json_array_append_new(results, result_of(f, row, backend, replies));
  }
  return results;
}
