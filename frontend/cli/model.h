// A model named on the command line, and running it. The request's arena owns all of it.
#ifndef FRONTEND_CLI_MODEL_H
#define FRONTEND_CLI_MODEL_H

#include "frontend/cli/cli.h"
#include "ir/type.h"

typedef VEC(plan_feed) feed_list;

typedef struct model {
  const plan_onnx_model *onnx; // NULL for the text form
  plan_graph *graph;
  plan_entry *entry;
  feed_list given;       // by --input
  size_t first_gradient; // the outputs from here on came from --grad
} model;

// With a new graph, and nothing in it.
model model_new(request *r);
// With its inputs read. An ONNX model has no entry yet.
model model_open(request *r);
// Records an ONNX model, and adds the gradients if they were asked for.
void model_record(request *r, model *m);
// Both of those.
model model_load(request *r);
// Fails for an input of the plan that was not given.
_Noreturn void model_lacks_input(request *r, const char *name, const ir_type *type);
plan_options model_options(request *r);
// One state for `count` models, from --seed and --state.
plan_state *model_state(request *r, const model *models, int count);
// If --save-state asks for it.
void model_save_state(request *r, const plan_state *state);

// A model compiled and bound to a state of its own, with a buffer for each input and output.
typedef struct session {
  plan_t *plan;
  plan_state *state;
  plan_runner *runner;
  double compile_seconds;
  feed_list feeds;
  VEC(plan_fetch) fetches;
} session;

// An input that was not given is an error, or with `invent` is seeded random data: floats in
// [-1, 1), and integers that are 0 or 1, which nearly any table has rows for.
session session_new(request *r, const model *m, plan_options options, bool invent);
void session_add_fetches(request *r, session *s, const plan_t *plan);
void session_run(request *r, const session *s);

// Of an output from the reference's, with the default tolerance.
plan_difference session_difference(request *r, const session *s, const session *reference,
                                   int output, double least_scale);

double seconds_now(void);

#endif
