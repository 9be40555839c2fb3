// Turning the caller's recording functions into closed bodies.
//
// A function records into the graph itself, on placeholders. What it recorded is then copied into a
// draft, where the outer values that it used become more args, and its layers' effects become plain
// data flow. The functions of one control node share a closure, and so one list of captured values.
#ifndef FRONTEND_TRANSFORMS_CLOSURE_H
#define FRONTEND_TRANSFORMS_CLOSURE_H

#include "frontend/transforms/transform.h"

#include <gradplan/control.h>

// One call of a function.
typedef struct recording {
  const char *role;       // for messages: "step", "if_true"
  int first;              // the id of its first node
  ir_nodes args, results; // in the graph; a result that is PLAN_NONE is NULL
  ir_nodes outputs;       // the results, in the draft
  ir_nodes writes;        // by the closure's variables: the value that it leaves there, or NULL
} recording;

typedef struct closure {
  transform *transform;
  ir_graph *draft;
  bool hoist; // what is the same on every call is left outside, and captured
  ir_nodes captured, captured_args;
  ir_nodes variables, variable_args; // those read with plan_latest, and their values on entry
  map args_by_value;
} closure;

// Calls `f` on placeholders like `args`, outside any guard. False if the graph has failed.
bool closure_call(transform *t, const char *role, plan_function f, ir_nodes args,
                  recording *out_recording);

// ---- These need the guards ----

closure closure_new(transform *t, bool hoist);
// Fails unless the function set every result.
void closure_require_results(transform *t, const recording *r);
// Copies a recording into the draft, with `args` for its placeholders.
void closure_add(closure *c, recording *r, ir_nodes args);
// Fails if a recording that has been added writes a variable.
void closure_forbid_effects(const closure *c, const recording *r);

// The variables of a closure, as a control node sees them.
typedef struct closure_state {
  const bool *written;   // by variable
  ir_nodes latest, args; // of the written ones, in the graph and in the draft
  ir_nodes constants;    // the captured values, then the variables that are only read
  ir_nodes constant_args;
} closure_state;

// Reads the variables in the graph, once every recording has been added.
closure_state closure_read(closure *c, const recording *recordings, int count);
// What a recording leaves in each written variable.
ir_nodes closure_writes(const closure *c, const closure_state *state, const recording *r);
// `results`, with the effect of setting the written variables to `values`.
ir_nodes closure_commit(const closure *c, const closure_state *state, ir_nodes results,
                        ir_nodes values);

#endif
