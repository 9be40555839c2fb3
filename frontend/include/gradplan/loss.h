// Losses, of floats. Ownership and recording errors are as in ops.h. NULL stands for the default
// options, with which each loss is a scalar mean.
#ifndef GRADPLAN_LOSS_H
#define GRADPLAN_LOSS_H

#include <gradplan/graph.h>

PLAN_BEGIN_DECLS

typedef enum plan_reduction {
  PLAN_REDUCE_MEAN = 0,
  PLAN_REDUCE_SUM = 1,
  PLAN_REDUCE_NONE = 2,      // one loss for each label, or each element
  PLAN_REDUCE_BATCH_MEAN = 3 // the sum over the size of the first axis, as a KL divergence wants
} plan_reduction;

// ---- Over classes ----

typedef struct plan_class_loss_options {
  plan_reduction reduction; // a mean divides by the total weight of the labels that count
  plan_value class_weights; // [classes], or PLAN_NONE
  double label_smoothing;   // 0 to 1
  bool has_ignore_index;    // true
  int64_t ignore_index;     // -100; this label adds nothing to the loss or its gradient
  uint64_t reserved[8];
} plan_class_loss_options;

PLAN_API plan_class_loss_options plan_class_loss_options_default(void);

// logits[n, classes, ...] against integer labels[n, ...], or logits[classes] against one label. A
// label outside [0, classes) that isn't ignored fails the run with PLAN_OUT_OF_RANGE. `target` may
// instead hold each class's probability, with the dtype and shape of the logits.
PLAN_API plan_value plan_cross_entropy(plan_value logits, plan_value target,
                                       const plan_class_loss_options *options);
// The same from log-probabilities.
PLAN_API plan_value plan_nll_loss(plan_value log_probabilities, plan_value target,
                                  const plan_class_loss_options *options);

// ---- Element by element. `target` has the dtype and shape of `x`, or is a scalar. ----

typedef struct plan_loss_options {
  plan_reduction reduction;
  plan_value weights;          // scale each element's loss, broadcast to x; a mean still counts all
  plan_value positive_weights; // binary cross-entropy only: scale the loss of the positive class
  uint64_t reserved[8];
} plan_loss_options;

PLAN_API plan_loss_options plan_loss_options_default(void);

// (x - target)^2 and |x - target|.
PLAN_API plan_value plan_mse_loss(plan_value x, plan_value target,
                                  const plan_loss_options *options);
PLAN_API plan_value plan_l1_loss(plan_value x, plan_value target, const plan_loss_options *options);
// Quadratic up to an error of `delta`, which is positive, and linear beyond.
PLAN_API plan_value plan_huber_loss(plan_value x, plan_value target, double delta,
                                    const plan_loss_options *options);
// The Huber loss over `beta`, or for a beta of 0, the L1 loss.
PLAN_API plan_value plan_smooth_l1_loss(plan_value x, plan_value target, double beta,
                                        const plan_loss_options *options);
// Of probabilities. Each logarithm is at least -100, and the gradient stays finite at 0 and 1.
PLAN_API plan_value plan_binary_cross_entropy(plan_value x, plan_value target,
                                              const plan_loss_options *options);
// Of sigmoid(logits) against probabilities. It stays finite for any finite logit.
PLAN_API plan_value plan_binary_cross_entropy_with_logits(plan_value logits, plan_value target,
                                                          const plan_loss_options *options);
// target * (log(target) - log_probabilities), which is 0 where the target is.
PLAN_API plan_value plan_kl_div(plan_value log_probabilities, plan_value target,
                                const plan_loss_options *options);

// ---- Margins. `sign` is 1 or -1, with the dtype and shape of the losses, or is a scalar. ----

// log(1 + exp(-sign * x)).
PLAN_API plan_value plan_soft_margin_loss(plan_value x, plan_value sign,
                                          const plan_loss_options *options);
// x where the sign is 1, and max(0, margin - x) where it is -1.
PLAN_API plan_value plan_hinge_embedding_loss(plan_value x, plan_value sign, double margin,
                                              const plan_loss_options *options);
// max(0, margin - sign * (a - b)), for a and b of one shape.
PLAN_API plan_value plan_margin_ranking_loss(plan_value a, plan_value b, plan_value sign,
                                             double margin, const plan_loss_options *options);
// Of the cosine along the last axis of a and b: 1 - cosine where the sign is 1, and
// max(0, cosine - margin) where it is -1.
PLAN_API plan_value plan_cosine_embedding_loss(plan_value a, plan_value b, plan_value sign,
                                               double margin, const plan_loss_options *options);
// max(0, |anchor - positive| - |anchor - negative| + margin), with L2 norms along the last axis.
// As in PyTorch, each difference has 1e-6 added.
PLAN_API plan_value plan_triplet_margin_loss(plan_value anchor, plan_value positive,
                                             plan_value negative, double margin,
                                             const plan_loss_options *options);
// For x[n, classes] and integer labels[n]: the sum over the other classes c of
// max(0, margin - x[label] + x[c]), over the number of classes.
PLAN_API plan_value plan_multi_margin_loss(plan_value x, plan_value labels, double margin,
                                           const plan_loss_options *options);

// ---- Sequences ----

typedef struct plan_ctc_options {
  plan_reduction reduction; // a mean first divides each loss by its number of labels
  // Integer [batch]: how much of each sequence, and of its labels, counts. PLAN_NONE is all.
  plan_value input_lengths, label_lengths;
  int64_t blank;      // the class that stands for no label
  bool zero_infinity; // labels that the sequence is too short for cost 0, not infinity
  uint64_t reserved[8];
} plan_ctc_options;

PLAN_API plan_ctc_options plan_ctc_options_default(void);

// Connectionist temporal classification: -log of the probability that log_probabilities[batch,
// time, classes] spell the integer labels[batch, length], once repeats and blanks are removed. A
// label or a length that is out of range fails the run with PLAN_OUT_OF_RANGE.
PLAN_API plan_value plan_ctc_loss(plan_value log_probabilities, plan_value labels,
                                  const plan_ctc_options *options);

PLAN_END_DECLS

#endif
