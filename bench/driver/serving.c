#include "serving.h"

#include "requests.h"
#include "results.h"
#include "tensors.h"
#include "trials.h"
#include "util.h"

#include <math.h>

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

// ---- Setting the stage. These give NULL, or the reply that every contestant is to have. ----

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
  return trial_ask(s->field, backend,
                   json_pack("{ss sO sO sO si so sb si si sf}", "do", "serve", "model", s->model,
                             "data", s->data, "path", is_reference ? s->expected : s->actual,
                             "requests", s->requests, "checked", checked, "only_checked",
                             is_reference && !s->workload->decodes, "passes", is_reference ? 1 : 2,
                             "threads", s->field->options.threads, "started", now()));
}

static json_t *write_expected(const stage *s) {
  const bench_backend *judge = s->workload->tolerance > 0 ? backend_find(PEER) : REFERENCE_BACKEND;
  json_t *reply = serve(s, judge, true), *problem = NULL;
  if (json_object_get(reply, "error"))
    problem =
        json_pack("{so}", "error",
                  text_of("the reference, %s, failed: %s", judge->name, text_at(reply, "error")));
  else if (trial_went_wrong(reply))
    problem = json_incref(reply);
  json_decref(reply);
  return problem;
}

// ---- Trials: for each contestant, the list of its processes' replies ----

static json_t *checked_trial(void *context, const bench_backend *backend) {
  const stage *s = context;
  json_t *reply = serve(s, backend, false);
  if (trial_went_wrong(reply) || s->field->options.unchecked) return reply;
  double error;
  json_t *problem = tensors_compare(json_string_value(s->expected), json_string_value(s->actual), 0,
                                    s->workload->tolerance, &error);
  set_number(reply, "max_rel_error", error);
  if (problem) json_object_set_new(reply, "error", problem);
  return reply;
}

static json_t *hold_trials(const field *f, const workload *w) {
  stage s = {f,
             w,
             f->options.small ? SMALL_REQUESTS : w->requests,
             .data = text_of("%s/data", f->scratch),
             text_of("%s/expected", f->scratch),
             text_of("%s/actual", f->scratch)};
  json_t *problem = trials_find_model(f, w->model, "onnx", PEER, &s.model);
  if (!problem) problem = write_requests(&s);
  if (!problem && !f->options.unchecked) problem = write_expected(&s);
  json_t *trials = trials_hold(f, &(trial_rules){PEER, true, checked_trial, &s}, problem);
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
  set_number(result, "python_bytes", number_at(json_array_get(replies, 0), "python"));
  if (!row->again) add_new_size_costs(result, row->served, replies);
}

json_t *serving_hold(field *f, const bench_case *row) {
  if (f->served != row->served) {
    json_decref(f->trials);
    f->trials = hold_trials(f, row->served);
    f->served = row->served;
  }
  return trials_results(f, row, add_figures);
}
