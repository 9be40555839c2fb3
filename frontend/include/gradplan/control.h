// Loops, branches and mapping inside a graph, and C functions as nodes.
//
// The calls here return the graph's status. On failure their results are poisoned, so recording
// still needs no error check.
#ifndef GRADPLAN_CONTROL_H
#define GRADPLAN_CONTROL_H

#include <gradplan/plan.h>

PLAN_BEGIN_DECLS

// ---- Functions that record ----

// Records a computation on placeholder `args`, and sets each of `out_results`. It is called once,
// before the call that receives it returns, unless the graph has already failed. It may record
// anything: layers, gradients, more control flow. It may use any value recorded earlier, but its
// own values leave it only as results (variables and inputs that it makes belong to the graph).
typedef void plan_recorder(void *context, const plan_value *args, plan_value *out_results);

typedef struct plan_function {
  plan_recorder *record;
  void *context;
  size_t arg_count, result_count;
  uint64_t reserved[4];
} plan_function;

PLAN_API plan_function plan_function_of(plan_recorder *record, void *context, size_t arg_count,
                                        size_t result_count);

// ---- Control flow ----
//
// A call that is given neither a graph nor a condition needs at least one arg.
//
// Layers' effects chain through all of these: dropout in a loop draws a new mask each turn, and a
// batch norm in a branch updates its statistics only when the branch is taken.

typedef struct plan_scan_options {
  bool reverse; // visits the slices last to first; the stacks keep their order
  // The gradient stores the carried values of each turn and, unless this is set, the results of
  // matrix products and convolutions. It recomputes the rest.
  bool remat;
  uint64_t reserved[8];
} plan_scan_options;

PLAN_API plan_scan_options plan_scan_options_default(void);

// Runs `step` for `turns` turns, compiled once. The first `carried` of `args` are initial values;
// the others have a first axis of size `turns`, and `step` sees one slice of each a turn. The first
// `carried` results of `step` are the next carried values, with the same dtypes and shapes; the
// others are stacked along a new first axis. `out_results` gets the last carried values and then
// the stacks. `options` may be NULL.
PLAN_API plan_status plan_scan(plan_graph *g, plan_function step, const plan_value *args,
                               size_t carried, int64_t turns, const plan_scan_options *options,
                               plan_value *out_results);

// The results of `if_true` or of `if_false` on `args`, by the one-element bool `condition`. Only
// that branch runs. Both take the same args, and give results of the same dtypes and shapes.
PLAN_API plan_status plan_cond(plan_value condition, plan_function if_true, plan_function if_false,
                               const plan_value *args, plan_value *out_results);

// Replaces `args` with the results of `step` for as long as `test` of them, a one-element bool, is
// true. `test` may have no effects. A while loop has a forward derivative (plan_jvp) and no reverse
// one, which fails with PLAN_UNSUPPORTED.
PLAN_API plan_status plan_while(plan_function test, plan_function step, const plan_value *args,
                                plan_value *out_results);

// The same, with a reverse derivative, which stores the values of up to `most_turns` turns and
// takes time for those that are made. A run in which `test` is still true after that many turns
// fails with PLAN_ASSERTION_FAILED. INT64_MAX is no bound: the derivative then stores 16 to 1,024
// turns at a time, as fit 16 MiB, and runs the loop again from its start for each such piece.
PLAN_API plan_status plan_bounded_while(plan_function test, plan_function step,
                                        const plan_value *args, int64_t most_turns,
                                        plan_value *out_results);

// Applies `f` to each slice of `args` along their first axes, which have one size, and stacks the
// results: what a scan that carries nothing would give, computed as whole-batch ops. Values that
// `f` reaches through its context are shared by the slices, so plan_grad of such a value inside `f`
// gives per-example gradients. An `f` with effects, such as dropout, does run as a scan.
PLAN_API plan_status plan_vmap(plan_function f, const plan_value *args, plan_value *out_results);

// ---- Custom ops ----

// Computes a custom op during a run, from row-major host buffers that don't overlap, and sets every
// element of the results. It must depend on its args alone: it may be called more than once, or not
// at all, and from every thread that runs the plan. To fail the run with PLAN_CALLBACK_FAILED, it
// returns false, and may write the reason to err->message.
typedef bool plan_custom_kernel(void *context, const plan_feed *args, const plan_fetch *results,
                                plan_error *err);

#define PLAN_MAX_CUSTOM_TENSORS 32 // args and results of one custom op, together

typedef struct plan_custom_op {
  const char *name; // for plan_describe and messages; copied
  plan_custom_kernel *run;
  void *context; // must outlive the graph and every plan made from it
  size_t arg_count, result_count;
  const plan_tensor_info *results; // the dtype and shape of each; names are ignored
  // Records the derivative, as `backward` does for plan_custom_vjp; it may use custom ops itself.
  // If it is left zeroed, differentiating the op fails with PLAN_UNSUPPORTED.
  plan_function backward;
  uint64_t reserved[8];
} plan_custom_op;

// Records `op` of `args` as one node. Under plan_vmap it is called once a slice.
PLAN_API plan_status plan_custom(plan_graph *g, const plan_custom_op *op, const plan_value *args,
                                 plan_value *out_results);

PLAN_END_DECLS

#endif
