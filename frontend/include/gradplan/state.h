// State: the tensors of a model's variables, kept by the caller between runs.
//
// A state matches a plan by name, dtype and shape, so one state serves a model recorded at any
// batch size. It has many readers or one writer; a call that would break that fails with PLAN_BUSY.
#ifndef GRADPLAN_STATE_H
#define GRADPLAN_STATE_H

#include <gradplan/plan.h>

PLAN_BEGIN_DECLS

// A state with every variable of the graph, or of the plan. Initial values depend on `seed` and on
// each variable's name alone. `g` may be NULL, for an empty state. Returns NULL on failure.
PLAN_API plan_state *plan_state_new(const plan_graph *g, uint64_t seed, plan_error *err);
PLAN_API plan_state *plan_state_new_for_plan(const plan_t *plan, uint64_t seed, plan_error *err);
// An independent copy, with the same seed and parent.
PLAN_API plan_state *plan_state_copy(const plan_state *state, plan_error *err);
// An empty state that reads the names it lacks from `parent`, which must outlive it. Runs never
// write to a parent: extend the child with the plan, which gives it the variables that the plan
// assigns.
PLAN_API plan_state *plan_state_new_child(plan_state *parent, uint64_t seed, plan_error *err);
// Accepts NULL.
PLAN_API void plan_state_free(plan_state *state);

// Adds the variables that the state and its parents lack. With a plan, a variable that the plan
// assigns and only a parent has is copied into the state. On failure nothing is added.
PLAN_API plan_status plan_state_extend(plan_state *state, const plan_graph *g, plan_error *err);
PLAN_API plan_status plan_state_extend_for_plan(plan_state *state, const plan_t *plan,
                                                plan_error *err);

// The state's own tensors, in the order that they were added. Past the end, the name is NULL.
PLAN_API size_t plan_state_count(const plan_state *state);
PLAN_API plan_tensor_info plan_state_info(const plan_state *state, size_t index);

// Copy one tensor out of or into the state, row-major. The dtype and shape must be the tensor's.
// Reading also finds a parent's tensors.
PLAN_API plan_status plan_state_read(const plan_state *state, const char *name, plan_dtype dtype,
                                     plan_shape shape, void *out_data, plan_error *err);
PLAN_API plan_status plan_state_write(plan_state *state, const char *name, plan_dtype dtype,
                                      plan_shape shape, const void *data, plan_error *err);

PLAN_END_DECLS

#endif
