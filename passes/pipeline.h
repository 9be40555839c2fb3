// The passes, from an entry's closed graph to a schedule. They run under the graph's arena guard.
#ifndef PASSES_PIPELINE_H
#define PASSES_PIPELINE_H

#include "ir/schedule.h"
#include "ir/target.h"

// What the graph is being made ready for.
typedef enum pass_goal {
  GOAL_INTERP, // the interpreter: only what it takes to leave ops that it knows
  GOAL_EXACT,  // the same graph, with movement and correctly rounded ops fused
  GOAL_FAST,   // everything, for the code generators
  GOAL_EXPORT  // calls inlined, patterns raised and half floats widened; composites stay
} pass_goal;

// Passes do no tensor arithmetic. They are handed the interpreter's.
typedef struct pass_evaluator {
  bool (*supports)(ir_op op);
  plan_status (*eval)(const ir_node *node, void *const *inputs, void *out, bool blas,
                      plan_error *err);
  ir_scalar (*load)(plan_dtype dtype, const void *data, int64_t index);
} pass_evaluator;

#define PASSES_MOST_EFFORT 6

typedef struct pass_options {
  pass_goal goal;
  pass_evaluator evaluator;
  bool use_blas, no_memory_reuse;
  bool every_step_can_fail;
  int rank, ranks;      // of the entry's group. No ranks are the same as one
  int64_t bucket_bytes; // see plan_data_parallel_options
  const ir_target *target;
  int effort; // how much is computed again to save memory, from 0 to PASSES_MOST_EFFORT
} pass_options;

// Graph to graph.
ir_graph *passes_optimize(const ir_graph *g, const pass_options *options);
// Graph to schedule: fusion, layout and buffers. Kernel steps have no launches yet. If values are
// computed again, the schedule has a graph of its own.
schedule *passes_schedule(const ir_graph *g, const pass_options *options);
// Once they have: gives each buffer of the arena its offset.
void passes_place_memory(schedule *s, const pass_options *options);

#endif
