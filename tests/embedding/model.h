// A small classifier, whose products are large enough to be spread over threads. It uses only the
// public API and asserts nothing, so that any thread, child process or plug-in can call it.
#ifndef TESTS_EMBEDDING_MODEL_H
#define TESTS_EMBEDDING_MODEL_H

#include <gradplan.h>

enum { MODEL_BATCH = 64, MODEL_INPUTS = 96, MODEL_HIDDEN = 192, MODEL_CLASSES = 10 };

// An entry whose output is "loss". In training it takes a step of Adam too.
plan_entry *model_record(plan_graph *g, bool training);
// The same, lowered for the CPU. NULL on failure.
plan_t *model_lower(bool training, int threads);

typedef struct model_batch {
  plan_feed feeds[2];
} model_batch;

// Always the same examples.
model_batch model_data(void);

// The loss of one run, or NaN on failure.
float model_run(const plan_t *plan, plan_state *state);
// The last loss of three training steps from a new state, or NaN.
float model_train(const plan_t *step);
// The same, from recording to freeing the plan.
float model_lower_and_train(int threads);

#endif
