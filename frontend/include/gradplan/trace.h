// Tracing by shape: record an entry once, as a function, and run it on inputs of any shape.
//
// A tracer keeps one plan for each signature (the inputs' dtypes and shapes) that it has met, up to
// a bound. All of them run on the state that the caller passes, so the short last batch of an epoch
// trains the same weights. Any number of threads may use one tracer at once.
#ifndef GRADPLAN_TRACE_H
#define GRADPLAN_TRACE_H

#include <gradplan/plan.h>

PLAN_BEGIN_DECLS

typedef struct plan_tracer plan_tracer;

// Records the outputs and assignments of `entry`, in the new graph `g`, from `inputs`: one for each
// of the tracer's names, in their order. The graph is freed afterwards. A tracer calls it on one
// thread at a time, and it must not use that tracer.
typedef void plan_entry_recorder(void *context, plan_graph *g, plan_entry *entry,
                                 const plan_value *inputs);

typedef struct plan_tracer_options {
  plan_options plan; // for plan_lower
  size_t capacity;   // the most plans to keep; 0 stands for 16. The least recently used goes first.
  uint64_t reserved[8];
} plan_tracer_options;

PLAN_API plan_tracer_options plan_tracer_options_default(void);

// A tracer with `count` inputs, whose names are copied. `context` must outlive it, and `options`
// may be NULL. Returns NULL on failure.
PLAN_API plan_tracer *plan_tracer_new(plan_entry_recorder *record, void *context,
                                      const char *const *input_names, size_t count,
                                      const plan_tracer_options *options, plan_error *err);
// Frees a tracer with its plans, once no call is using it. Accepts NULL.
PLAN_API void plan_tracer_free(plan_tracer *tracer);

// plan_run with the plan for these feeds, one for each input in any order, which is recorded and
// compiled if need be. Variables that `state` lacks are added to it first, even if the run then
// fails, so it can start as plan_state_new(NULL, seed, err).
PLAN_API plan_status plan_tracer_run(plan_tracer *tracer, plan_state *state, const plan_feed *feeds,
                                     size_t feed_count, const plan_fetch *fetches,
                                     size_t fetch_count, plan_error *err);

// The dtype and shape that the output `name` has for feeds like these, whose data is not read. It
// compiles their plan if need be. out_info->name is `name`.
PLAN_API plan_status plan_tracer_output_info(plan_tracer *tracer, const plan_feed *feeds,
                                             size_t feed_count, const char *name,
                                             plan_tensor_info *out_info, plan_error *err);

PLAN_END_DECLS

#endif
