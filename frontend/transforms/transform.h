// What the public transforms share: checking the caller's lists, and running under the guards.
#ifndef FRONTEND_TRANSFORMS_TRANSFORM_H
#define FRONTEND_TRANSFORMS_TRANSFORM_H

#include "frontend/record.h"
#include "passes/transforms/body.h"

#include <gradplan/control.h>

// Keeps sums of list lengths far from overflowing an int.
#define TRANSFORM_MAX_LIST (1 << 24)

// One public call.
typedef struct transform {
  const char *name; // starts its messages
  ir_graph *graph;
  arena scratch;
  ir_nodes results;
} transform;

// The graph of the first of `values` that has one, or else the absent graph.
ir_graph *transform_graph_of(const plan_value *values, size_t count);

// Runs `work` under the guards of the graph's arena and the scratch arena, unless the graph has
// failed. Returns whether the graph is still sound. Never call the user's code from `work`.
bool transform_guard(transform *t, void (*work)(transform *t, void *context), void *context);
// transform_nodes, under the guards.
ir_nodes transform_list(transform *t, const char *what, const plan_value *values, size_t count);
// Gives the caller the results, or poison, frees the scratch arena and returns the graph's status.
plan_status transform_finish(transform *t, plan_value *out_results, size_t count);

// ---- These need the guards ----

_Noreturn void transform_fail(transform *t, plan_status code, const char *format, ...)
    PRINTF_LIKE(3);
// The nodes of the caller's list `what`, which must all be of the transform's graph.
ir_nodes transform_nodes(transform *t, const char *what, const plan_value *values, size_t count);
// Item `index` of the list `what` with the dtype and shape of `like`. A weak scalar adapts.
ir_node *transform_match(transform *t, const char *what, int index, ir_node *x,
                         const ir_node *like);
// The one-element bool `x` as a scalar.
ir_node *transform_condition(transform *t, const char *what, ir_node *x);

#endif
