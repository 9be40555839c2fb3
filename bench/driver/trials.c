#include "trials.h"

#include "results.h"
#include "util.h"

#include <math.h>
#include <stdlib.h>
#include <unistd.h>

json_t *trial_ask(const field *f, const bench_backend *backend, json_t *request) {
  process p = {backend, f->processes[0].verbose};
  json_t *reply = process_ask(&p, request);
  if (!process_end(&p) && !json_object_get(reply, "error"))
    json_object_set_new(reply, "error", json_string("its process ended with an error"));
  return reply;
}

bool trial_went_wrong(const json_t *reply) {
  return json_object_get(reply, "error") || json_object_get(reply, "skip");
}

json_t *trials_find_model(const field *f, const char *name, const char *ending, const char *peer,
                          json_t **out_path) {
  *out_path = text_of("%s/%s.%s", getenv("GRADPLAN_BENCH_MODELS"), name, ending);
  if (access(json_string_value(*out_path), R_OK) == 0) return NULL;
  json_t *reply =
      trial_ask(f, backend_find(peer),
                json_pack("{ss ss sO}", "do", "fetch", "name", name, "path", *out_path));
  json_t *problem = NULL;
  if (trial_went_wrong(reply))
    problem = json_pack("{so}", "skip",
                        text_of("cannot get the model %s: %s", name, text_at(reply, "error")));
  json_decref(reply);
  return problem;
}

static bool competes(const field *f, const trial_rules *rules, const bench_backend *backend) {
  if (backend == REFERENCE_BACKEND) return f->interpreter_competes && rules->interpreted;
  return !backend->is_peer || backend_is_in(backend, rules->peers);
}

static const json_t *last_of(const json_t *list) {
  return json_array_get(list, json_array_size(list) - 1);
}

json_t *trials_hold(const field *f, const trial_rules *rules, json_t *problem) {
  json_t *trials = json_object();
  for (int round = 0; round < (f->options.untimed ? 1 : f->options.rounds); round++) {
    for (size_t i = 0; i < f->count; i++) {
      const bench_backend *backend = f->processes[((size_t)round + i) % f->count].backend;
      if (!competes(f, rules, backend)) continue;
      if (round == 0) json_object_set_new(trials, backend->name, json_array());
      json_t *replies = json_object_get(trials, backend->name);
      if (!trial_went_wrong(last_of(replies)))
        json_array_append_new(replies, problem ? json_incref(problem)
                                               : rules->hold(rules->context, backend));
    }
  }
  return trials;
}

void trials_set_samples(json_t *result, const json_t *replies, const char *key) {
  json_t *samples = json_array(), *reply, *seconds;
  size_t i, j;
  json_array_foreach(replies, i, reply) {
    json_array_foreach(json_object_get(reply, key), j, seconds) {
      json_array_append_new(samples, json_real(1e6 * json_number_value(seconds)));
    }
  }
  json_object_set_new(result, "samples_us", samples);
  result_summarize(result);
}

double trials_most(const json_t *replies, const char *key) {
  double most = 0;
  for (size_t i = 0; i < json_array_size(replies); i++)
    most = fmax(most, number_at(json_array_get(replies, i), key));
  return most;
}

static json_t *result_of(const field *f, const bench_case *row, const char *backend,
                         const json_t *replies, trial_figures *add_figures) {
  const json_t *last = last_of(replies);
  json_t *error = json_object_get(last, "error"), *skip = json_object_get(last, "skip");
  const char *status = error ? "failed" : skip ? "skipped" : "ok";
  json_t *result = json_pack("{ss ss ss sO* sO* sb}", "name", row->name, "backend", backend,
                             "status", status, "reason", error ? error : skip, "max_rel_error",
                             json_object_get(last, "max_rel_error"), "headline", !row->minor);
  if (row->target > 0) set_number(result, "target", row->target);
  if (row->mean_target > 0) set_number(result, "mean_target", row->mean_target);
  if (!trial_went_wrong(last) && !f->options.untimed) add_figures(result, row, replies);
  return result;
}

json_t *trials_results(const field *f, const bench_case *row, trial_figures *add_figures) {
  json_t *results = json_array(), *replies;
  const char *backend;
  json_object_foreach(f->trials, backend, replies) {
    json_array_append_new(results, result_of(f, row, backend, replies, add_figures));
  }
  return results;
}
