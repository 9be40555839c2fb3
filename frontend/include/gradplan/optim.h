// Optimizers and schedules. An optimizer records gradients and updates into an entry, so that each
// run of the entry is one training step. The rules and defaults are PyTorch's.
//
// `loss` is a one-element float. `rate`, the learning rate, is a float scalar: a plan_scalar, an
// input or a schedule. An optimizer keeps the i64 buffer NAME.step, and for each param buffers such
// as NAME.PARAM.exp_avg, which are f32 for an f16 or bf16 param unless the graph has them
// already. Each returns the graph's status, which plan_lower reports too. NULL stands for the
// default options; start other options from the default ones. Nothing that is passed in is kept.
#ifndef GRADPLAN_OPTIM_H
#define GRADPLAN_OPTIM_H

#include <gradplan/graph.h>

PLAN_BEGIN_DECLS

// ---- What every optimizer can do ----

typedef enum plan_averaging {
  PLAN_AVERAGE_NONE = 0,
  PLAN_AVERAGE_EQUAL = 1,      // the mean of the weights after each update
  PLAN_AVERAGE_EXPONENTIAL = 2 // average = average_decay * average + (1 - average_decay) * weights
} plan_averaging;

typedef struct plan_optimizer_options {
  // NULL stands for "optimizer". Optimizers with different jobs need different names.
  const char *name;
  // The params to train. NULL takes those that the loss is computed from, and whose names
  // start with `prefix` if that is given.
  const plan_value *params;
  size_t param_count;
  const char *prefix;
  // Ready gradients, one for each of `params`. The loss may then be PLAN_NONE.
  const plan_value *grads;
  // Above 1: sums gradients over this many runs, and updates with their mean in the last.
  int64_t accumulate;
  // Above 0: clips each element of the gradients, and then their joint L2 norm, before an update.
  double clip_value, clip_norm;
  // Keeps an average of each param in NAME.PARAM.average. See plan_swap_averages.
  plan_averaging averaging;
  double average_decay; // 0.999
  // Float scalars, which may follow a schedule as the rate does. One that is given stands for the
  // optimizer's own `momentum` or `beta1`, or for its `weight_decay`.
  plan_value scheduled_momentum, scheduled_decay;
  // A bool scalar. If it is given, a run in which it is false leaves all of the optimizer's
  // variables as they are.
  plan_value when;
  uint64_t reserved[5];
} plan_optimizer_options;

PLAN_API plan_optimizer_options plan_optimizer_options_default(void);

// The i64 number of updates that the optimizer `name` (or NULL) made before this run.
PLAN_API plan_value plan_optimizer_step(plan_graph *g, const char *name);
// Makes each run of `entry` exchange the params with the averages that the optimizer `name` keeps:
// run it once to evaluate or save the averages, and again to go on training.
PLAN_API plan_status plan_swap_averages(plan_entry *entry, const char *name);
// The option `accumulate` by itself, for gradients that several optimizers share. Replaces `grads`
// with their means over `runs` runs, and returns the bool for `when`: true in the last of those.
PLAN_API plan_value plan_accumulate(plan_entry *entry, const char *name, const plan_value *params,
                                    plan_value *grads, size_t count, int64_t runs);
// Replaces the `count` floats in `grads` with ones scaled to a joint L2 norm of at most `max_norm`.
// Returns the norm that they had, as an f32 scalar, or f64 if any of them is.
PLAN_API plan_value plan_clip_by_norm(plan_value *grads, size_t count, double max_norm);

// ---- The optimizers ----

typedef struct plan_sgd_options {
  plan_optimizer_options common;
  double momentum, dampening, weight_decay; // 0
  bool nesterov;
  uint64_t reserved[4];
} plan_sgd_options;

PLAN_API plan_sgd_options plan_sgd_options_default(void);
PLAN_API plan_status plan_sgd(plan_entry *entry, plan_value loss, plan_value rate,
                              const plan_sgd_options *options);

typedef struct plan_adam_options {
  plan_optimizer_options common;
  double beta1, beta2; // 0.9, 0.999
  double epsilon;      // 1e-8
  double weight_decay; // 0 for Adam, which adds it to the gradient; 0.01 for AdamW, which doesn't
  bool amsgrad;
  uint64_t reserved[4];
} plan_adam_options;

PLAN_API plan_adam_options plan_adam_options_default(void);
PLAN_API plan_status plan_adam(plan_entry *entry, plan_value loss, plan_value rate,
                               const plan_adam_options *options);
PLAN_API plan_adam_options plan_adamw_options_default(void);
PLAN_API plan_status plan_adamw(plan_entry *entry, plan_value loss, plan_value rate,
                                const plan_adam_options *options);

typedef struct plan_rmsprop_options {
  plan_optimizer_options common;
  double alpha;                  // 0.99
  double epsilon;                // 1e-8
  double momentum, weight_decay; // 0
  bool centered;
  uint64_t reserved[4];
} plan_rmsprop_options;

PLAN_API plan_rmsprop_options plan_rmsprop_options_default(void);
PLAN_API plan_status plan_rmsprop(plan_entry *entry, plan_value loss, plan_value rate,
                                  const plan_rmsprop_options *options);

typedef struct plan_adagrad_options {
  plan_optimizer_options common;
  double epsilon;                               // 1e-10
  double rate_decay, initial_sum, weight_decay; // 0
  uint64_t reserved[4];
} plan_adagrad_options;

PLAN_API plan_adagrad_options plan_adagrad_options_default(void);
PLAN_API plan_status plan_adagrad(plan_entry *entry, plan_value loss, plan_value rate,
                                  const plan_adagrad_options *options);

typedef struct plan_adadelta_options {
  plan_optimizer_options common;
  double rho;          // 0.9
  double epsilon;      // 1e-6
  double weight_decay; // 0
  uint64_t reserved[4];
} plan_adadelta_options;

PLAN_API plan_adadelta_options plan_adadelta_options_default(void);
PLAN_API plan_status plan_adadelta(plan_entry *entry, plan_value loss, plan_value rate,
                                   const plan_adadelta_options *options);

typedef struct plan_adamax_options {
  plan_optimizer_options common;
  double beta1, beta2; // 0.9, 0.999
  double epsilon;      // 1e-8
  double weight_decay; // 0
  uint64_t reserved[4];
} plan_adamax_options;

PLAN_API plan_adamax_options plan_adamax_options_default(void);
PLAN_API plan_status plan_adamax(plan_entry *entry, plan_value loss, plan_value rate,
                                 const plan_adamax_options *options);

// NAdam also keeps the f64 scalar NAME.mu_product.
typedef struct plan_nadam_options {
  plan_optimizer_options common;
  double beta1, beta2;   // 0.9, 0.999
  double epsilon;        // 1e-8
  double weight_decay;   // 0
  double momentum_decay; // 0.004
  bool decoupled;        // the weight decay is AdamW's
  uint64_t reserved[4];
} plan_nadam_options;

PLAN_API plan_nadam_options plan_nadam_options_default(void);
PLAN_API plan_status plan_nadam(plan_entry *entry, plan_value loss, plan_value rate,
                                const plan_nadam_options *options);

typedef struct plan_radam_options {
  plan_optimizer_options common;
  double beta1, beta2; // 0.9, 0.999
  double epsilon;      // 1e-8
  double weight_decay; // 0
  bool decoupled;      // the weight decay is AdamW's
  uint64_t reserved[4];
} plan_radam_options;

PLAN_API plan_radam_options plan_radam_options_default(void);
PLAN_API plan_status plan_radam(plan_entry *entry, plan_value loss, plan_value rate,
                                const plan_radam_options *options);

// What Muon multiplies the rate by, for a param [rows, columns].
typedef enum plan_muon_scaling PLAN_OPEN_ENUM {
  PLAN_MUON_ORIGINAL = 0,   // sqrt(max(1, rows / columns))
  PLAN_MUON_LIKE_ADAMW = 1, // 0.2 * sqrt(max(rows, columns))
  PLAN_MUON_SPECTRAL = 2    // sqrt(rows / columns)
} plan_muon_scaling;

// Muon trains matrices only. It steps by the momentum made nearly orthogonal, by `iterations` of
// x = a x + (b g + c g g) x with g = x x', rounded to bf16. Its weight decay is AdamW's.
typedef struct plan_muon_options {
  plan_optimizer_options common;
  double momentum;     // 0.95
  double weight_decay; // 0.1
  double epsilon;      // 1e-7
  double a, b, c;      // 3.4445, -4.775, 2.0315
  int64_t iterations;  // 5
  plan_muon_scaling scaling;
  bool nesterov; // true
  uint64_t reserved[4];
} plan_muon_options;

PLAN_API plan_muon_options plan_muon_options_default(void);
PLAN_API plan_status plan_muon(plan_entry *entry, plan_value loss, plan_value rate,
                               const plan_muon_options *options);

// Lion steps by the sign of a blend of momentum and gradient. Its weight decay is AdamW's.
typedef struct plan_lion_options {
  plan_optimizer_options common;
  double beta1, beta2; // 0.9, 0.99
  double weight_decay; // 0
  uint64_t reserved[4];
} plan_lion_options;

PLAN_API plan_lion_options plan_lion_options_default(void);
PLAN_API plan_status plan_lion(plan_entry *entry, plan_value loss, plan_value rate,
                               const plan_lion_options *options);

// ---- Schedules ----
//
// Each scales the float scalar `rate` by a function of the scalar `step`, which counts from 0 and
// usually is plan_optimizer_step. The result is an f64 scalar of the graph, so a new rate never
// means a new plan, and schedules nest. Lengths are in steps, and positive.

// Times min(1, (step + 1) / length).
PLAN_API plan_value plan_warmup_schedule(plan_value rate, plan_value step, int64_t length);
// Half a cosine from `rate` to `final_rate` at step `length`, where it stays.
PLAN_API plan_value plan_cosine_schedule(plan_value rate, plan_value step, int64_t length,
                                         double final_rate);
// Times `factor` after every `length` steps.
PLAN_API plan_value plan_step_schedule(plan_value rate, plan_value step, int64_t length,
                                       double factor);
// PyTorch's OneCycleLR: from rate / 25 up to `rate` over the first `rising` share of `length` steps
// (0.3 is usual), then down to rate / 250000, where it stays. It leaves the momentum alone.
PLAN_API plan_value plan_one_cycle_schedule(plan_value rate, plan_value step, int64_t length,
                                            double rising);

PLAN_END_DECLS

#endif
