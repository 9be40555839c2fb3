// A model that runs at any size: a function that records an entry, or an ONNX file (onnx.h).
//
// A tracer compiles a plan for each signature (the inputs' dtypes and shapes) that it meets, so
// nothing is padded, and keeps them up to a bound. All of them run on one state, so the short last
// batch of an epoch trains the same weights. Any number of threads may use one tracer at once.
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
  // Bounds on the plans that are kept. The least recently used goes first, and the newest stays.
  size_t capacity;   // how many; 0 is no limit
  size_t byte_limit; // their own memory, which holds no weights and no arena; 0 stands for 32 MiB
  uint64_t reserved[7];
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
// fails, so it can start as plan_state_new(NULL, seed, err). NULL stands for the tracer's own
// state, whose seed is 0.
PLAN_API plan_status plan_tracer_run(plan_tracer *tracer, plan_state *state, const plan_feed *feeds,
                                     size_t feed_count, const plan_fetch *fetches,
                                     size_t fetch_count, plan_error *err);
// The same for a caller who doesn't know the outputs' shapes. Only the name of each fetch is read.
// It gets the output's dtype and shape, and new memory for its data, which is NULL on failure.
PLAN_API plan_status plan_tracer_call(plan_tracer *tracer, plan_state *state,
                                      const plan_feed *feeds, size_t feed_count,
                                      plan_fetch *fetches, size_t fetch_count, plan_error *err);
// Frees the data of such fetches, at any time, and sets it to NULL.
PLAN_API void plan_tracer_release(plan_fetch *fetches, size_t count);

// The dtype and shape that the output `name` has for feeds like these. It compiles their plan if
// need be. Their data is read only if the model has cuts: the stages up to the last are then run,
// on the tracer's own state. out_info->name is `name`.
PLAN_API plan_status plan_tracer_output_info(plan_tracer *tracer, const plan_feed *feeds,
                                             size_t feed_count, const char *name,
                                             plan_tensor_info *out_info, plan_error *err);

// For a recorder whose shapes depend on data: writes the elements that `x` has in the call that is
// being recorded. That cuts the model into stages. One computes x, and what is recorded from here
// on serves the calls in which x has this same value, so ask for a size, not for what it counts.
//
// `kept` lists the values that the recorder will go on with. What the stage computes of them is
// handed on; a value that is not listed is computed again. Gradients pass through a cut, and the
// effects of x and of `kept`, such as a dropout's, are made when the call ends. A cut cannot lie
// inside a scan, cond or while. Given the same shapes and values, a recorder must record the same.
// Returns the graph's status.
PLAN_API plan_status plan_tracer_cut(plan_value x, const plan_value *kept, size_t kept_count,
                                     void *out_data);

typedef struct plan_tracer_stats {
  int64_t plans, bytes;         // kept now, as the options count them
  int64_t recordings, compiles; // since the tracer was made
  uint64_t reserved[4];
} plan_tracer_stats;

PLAN_API plan_tracer_stats plan_tracer_get_stats(plan_tracer *tracer);

PLAN_END_DECLS

#endif
