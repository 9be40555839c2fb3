// What the suites of whole models share. Each sample is a *trial* in a new process, and several
// rows take their figures from the same trials.
#ifndef BENCH_DRIVER_TRIALS_H
#define BENCH_DRIVER_TRIALS_H

#include "contest.h"

// Takes the request.
json_t *trial_ask(const field *f, const bench_backend *backend, json_t *request);
// Whether a reply is an error or a skip.
bool trial_went_wrong(const json_t *reply);

// Gives the path of NAME.ENDING among the models. If it is not there, `peer`'s Python fetches it.
// Returns NULL, or the reply that every contestant is to have.
json_t *trials_find_model(const field *f, const char *name, const char *ending, const char *peer,
                          json_t **out_path);

typedef struct trial_rules {
  const char *peers; // the family that competes
  bool interpreted;  // whether the interpreter may
  json_t *(*hold)(void *context, const bench_backend *backend);
  void *context;
} trial_rules;

// For each contestant, the list of its replies, or just `problem` if that is set. Each round starts
// with another contestant.
json_t *trials_hold(const field *f, const trial_rules *rules, json_t *problem);

// Adds the figures of a row to a result, from the replies of a contestant that did all that it
// should.
typedef void trial_figures(json_t *result, const bench_case *row, const json_t *replies);
// Makes a result's samples of the seconds that each reply lists under `key`.
void trials_set_samples(json_t *result, const json_t *replies, const char *key);
double trials_most(const json_t *replies, const char *key);
// As contest_hold, from f->trials.
json_t *trials_results(const field *f, const bench_case *row, trial_figures *add_figures);

#endif
