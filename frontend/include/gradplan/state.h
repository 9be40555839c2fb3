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

// ---- One copy of the weights: see docs/weights.md ----

typedef struct plan_borrow_options {
  // Runs, writes and loads then change the caller's memory. Otherwise it is never written: a tensor
  // that is to change first becomes the state's own copy, which ends the loan.
  bool writable;
  // If set, it is called once when the loan has ended, on any thread. It must not call Gradplan.
  void (*release)(void *context);
  void *context;
  uint64_t reserved[5];
} plan_borrow_options;

PLAN_API plan_borrow_options plan_borrow_options_default(void);

// Makes the tensor `name` be the row-major host memory at `data`, with no copy, and adds it if the
// state has none of its own. The loan lasts until the state is freed, or the tensor borrowed or
// mapped again. Memory that runs write must overlap no feed, fetch or other tensor. `options` may
// be NULL. On failure nothing has changed, and `release` is not called.
PLAN_API plan_status plan_state_borrow(plan_state *state, const char *name, plan_dtype dtype,
                                       plan_shape shape, const void *data,
                                       const plan_borrow_options *options, plan_error *err);
// Says that the caller has changed a borrowed tensor, or with a NULL name any of them. Without
// this, runs may go on using what was packed from it, or sent to a GPU.
PLAN_API plan_status plan_state_changed(plan_state *state, const char *name, plan_error *err);

// Of the state's own tensors, without its parents'.
typedef struct plan_state_stats {
  int64_t own_bytes;         // plain values that it allocated
  int64_t borrowed_bytes;    // those that it refers to: the caller's, a file's, or initial values
  int64_t packed_bytes;      // what plans have prepared from them, each form counted once
  int64_t bytes_ever_packed; // the same, counted again whenever it was made again
  uint64_t reserved[8];
} plan_state_stats;

PLAN_API plan_status plan_state_get_stats(const plan_state *state, plan_state_stats *out_stats,
                                          plan_error *err);

PLAN_END_DECLS

#endif
