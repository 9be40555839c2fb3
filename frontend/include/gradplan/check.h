// Checking results: one tensor against another, a gradient against finite differences, and a
// compiled plan against the interpreter. Each returns PLAN_OK if the check could be made, whatever
// it found.
#ifndef GRADPLAN_CHECK_H
#define GRADPLAN_CHECK_H

#include <gradplan/plan.h>

PLAN_BEGIN_DECLS

// ---- Two tensors ----

// A NaN matches any NaN and an infinity itself. Each is infinitely far from all else.
typedef struct plan_difference {
  int64_t first;    // the first element that is off by more than the tolerance, row-major; or -1
  double error;     // the largest difference of an element, over `scale` unless that is 0
  double l2_error;  // the norm of the differences, over that of the expected tensor
  double scale;     // the largest finite magnitude that was expected, or `least_scale` if more
  double tolerance; // the most that `error` may be: 0 unless the dtype is a float
  uint64_t reserved[4];
} plan_difference;

// A `tolerance` of 0 follows the dtype: 1e-9 for f64, 1e-4 for f32 and 2e-2 for narrower floats.
// `least_scale` is for results that may be zero but for rounding.
PLAN_API plan_status plan_compare_tensors(plan_dtype dtype, plan_shape shape, const void *actual,
                                          const void *expected, double tolerance,
                                          double least_scale, plan_difference *out_difference,
                                          plan_error *err);

// ---- Gradients and plans ----
//
// Both calls compile plans, and run them on `feeds` and on copies of `state`, which they leave as
// it is. A NULL state stands for a new one with seed 0.

// Zero stands for the default in every field, and NULL for all of them.
typedef struct plan_check_options {
  plan_options plan; // for the plan under test
  // As for plan_compare_tensors, with a least scale of 1. Finite differences are coarser, so the
  // default of plan_check_grad is 1e-6 for f64 and 1e-2 for f32.
  double tolerance;
  // These two are for plan_check_grad. An element x moves by step * max(1, |x|) each way: 1e-6 for
  // f64 and 3e-3 for f32. Of each tensor, up to max_elements (256) evenly spread ones are checked.
  double step;
  int64_t max_elements;
  uint64_t reserved[8];
} plan_check_options;

PLAN_API plan_check_options plan_check_options_default(void);

// The first element that didn't match.
typedef struct plan_mismatch {
  bool found;    // if not, the rest is zero
  int64_t index; // row-major
  double expected, actual;
  char message[480]; // names the value and the element, and gives both numbers
  uint64_t reserved[4];
} plan_mismatch;

// Records the gradient of the float `y` and compares it with central differences, for each of
// `wrt`: inputs and variables, f64 or (much less sharply) f32. A `y` of several elements is summed
// with fixed, uneven weights. Differences are wrong within a step of a kink, such as relu's at 0.
PLAN_API plan_status plan_check_grad(plan_value y, const plan_value *wrt, size_t count,
                                     const plan_state *state, const plan_feed *feeds,
                                     size_t feed_count, const plan_check_options *options,
                                     plan_mismatch *out_mismatch, plan_error *err);

// Runs `entry` interpreted and as `options` says, and compares its outputs and the variables that
// it leaves. If one differs, it runs both again with every value in sight, and names the first that
// differs by its number in PLAN_STAGE_GRAPH. Keeping values changes how they fuse: if none differs
// then, it names the output or variable.
PLAN_API plan_status plan_compare(const plan_entry *entry, const plan_state *state,
                                  const plan_feed *feeds, size_t feed_count,
                                  const plan_check_options *options, plan_mismatch *out_mismatch,
                                  plan_error *err);

PLAN_END_DECLS

#endif
