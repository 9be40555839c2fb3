// What plan_check_grad and plan_compare share: running plans on copies of a state, and judging
// numbers. Everything here needs the guard of the checker's arena, which owns what it makes.
#ifndef FRONTEND_TRANSFORMS_CHECKER_H
#define FRONTEND_TRANSFORMS_CHECKER_H

#include "frontend/record.h"

#include <gradplan/check.h>

typedef struct checker {
  arena arena;
  plan_graph *graph;
  plan_check_options options;
  const plan_state *state;
  const plan_feed *feeds;
  size_t feed_count;
  plan_mismatch mismatch;
} checker;

// Runs `work(context)`, delivers what it found and frees the arena. `name` starts messages.
plan_status checker_finish(checker *c, const char *name, void (*work)(void *context), void *context,
                           plan_mismatch *out_mismatch, plan_error *err);

// Fails with `err` unless `status` is PLAN_OK.
void checker_require(checker *c, plan_status status, const plan_error *err);
const plan_t *checker_lower(checker *c, const plan_entry *entry, const plan_options *options);
// A copy of the caller's state that can run `plan`. Free it, or hand it to checker_keep, before
// anything can fail.
plan_state *checker_state(checker *c, const plan_t *plan);
plan_state *checker_keep(checker *c, plan_state *state);
// A buffer for a tensor, and one for each output of a plan.
plan_fetch checker_buffer(checker *c, plan_tensor_info info);
const plan_fetch *checker_fetches(checker *c, const plan_t *plan);

// difference.c: an element, and plan_compare_tensors for valid arguments. They need no checker.
double checker_load(const plan_fetch *tensor, int64_t index);
plan_difference checker_difference(const plan_fetch *actual, const plan_fetch *expected,
                                   double tolerance, double least_scale);
// Notes a mismatch. `what` names the tensor; the sources say where each number came from.
void checker_report(checker *c, const char *what, const plan_shape *shape, plan_mismatch found,
                    const char *actual_source, const char *expected_source);

#endif
