// The losses over classes, and those of single elements.
#include "frontend/nn/loss.h"

#include "ir/along.h"

#include <math.h>

plan_value loss_reduce(const op_call *call, ir_node *losses, plan_reduction reduction,
                       ir_node *count) {
  op_require_range(call->graph, "reduction", reduction, PLAN_REDUCE_MEAN, PLAN_REDUCE_BATCH_MEAN);
  ir_node *result = losses;
  if (reduction != PLAN_REDUCE_NONE) {
    ir_axes all = axes_all(ir_rank(losses));
    bool plain_mean = reduction == PLAN_REDUCE_MEAN && !count;
    result = ir_squeeze(ir_over(plain_mean ? OP_MEAN : OP_SUM, losses, all), all);
  }
  if (reduction == PLAN_REDUCE_MEAN && count) result = ir_div(result, count);
  if (reduction == PLAN_REDUCE_BATCH_MEAN)
    result = ir_with(OP_DIV, result, (double)ir_dim(losses, 0));
  return op_end(call, ir_cast(result, ir_dtype(call->args[0])));
}

// ---- Over classes ----

plan_class_loss_options plan_class_loss_options_default(void) {
  return (plan_class_loss_options){.has_ignore_index = true, .ignore_index = -100};
}

typedef struct class_loss {
  plan_class_loss_options options;
  const char *label_name; // in the error of a run
  int axis;               // of the classes
  ir_node *weights;       // [classes], or NULL
  ir_node *scores;        // log-probabilities times the weights
} class_loss;

static ir_node *minus_sum_over_classes(const class_loss *job, ir_node *x) {
  return ir_neg(ir_squeeze(ir_over(OP_SUM, x, axes_one(job->axis)), axes_one(job->axis)));
}

static plan_value against_probabilities(const op_call *call, const class_loss *job) {
  ir_node *target = call->args[1];
  double smoothing = job->options.label_smoothing;
  op_require_type("class probabilities", target, call->args[0], *ir_shape(call->args[0]));
  target = ir_widen(target);
  if (smoothing > 0)
    target = ir_with(OP_ADD, ir_scale(target, 1 - smoothing),
                     smoothing / (double)ir_dim(target, job->axis));
  ir_node *losses = minus_sum_over_classes(job, ir_mul(job->scores, target));
  return loss_reduce(call, losses, job->options.reduction, NULL);
}

// The label's score is picked by a comparison and a sum. Unlike a gather, that fuses with the
// softmax into one pass over a row, and its gradient needs no scatter. Scores that are fed have
// nothing to fuse with, and the others need not be read.
static ir_node *own_scores(const class_loss *job, ir_node *labels) {
  ir_node *scores = job->scores, *label = ir_unsqueeze(labels, job->axis);
  if (scores->op == OP_INPUT) return ir_gather(scores, job->axis, label);
  ir_node *class = ir_iota(scores->graph, ir_dtype(labels), ir_shape(scores), job->axis);
  return ir_mask(ir_binary(OP_EQ, class, label), scores);
}

static plan_value against_labels(const op_call *call, const class_loss *job) {
  ir_node *labels = call->args[1], *scores = job->scores;
  int64_t classes = ir_dim(scores, job->axis);
  plan_shape expected = *ir_shape(scores);
  shape_remove(&expected, job->axis);
  if (!dtype_is_integer(ir_dtype(labels)) || !shape_equal(ir_shape(labels), &expected))
    ir_fail(call->graph, dtype_is_integer(ir_dtype(labels)) ? PLAN_BAD_SHAPE : PLAN_BAD_DTYPE,
            "got labels %s for input %s, expected integers of shape %s", TYPE_TEXT(labels),
            SHAPE_TEXT(scores), shape_text(&expected).text);

  labels = ir_cast(labels, PLAN_I64);
  ir_node *counts = NULL; // which labels count, if not all
  if (job->options.has_ignore_index) {
    counts = ir_binary(OP_NE, labels, op_integer_like(labels, job->options.ignore_index));
    labels = ir_mask(counts, labels);
  }
  plan_dtype narrow = classes <= INT32_MAX ? PLAN_I32 : PLAN_I64;
  labels = ir_cast(ir_check(labels, classes, job->label_name), narrow);
  ir_node *losses = minus_sum_over_classes(job, own_scores(job, labels));

  double smoothing = job->options.label_smoothing;
  if (smoothing > 0) {
    ir_node *spread = ir_scale(minus_sum_over_classes(job, scores), smoothing / (double)classes);
    losses = ir_add(ir_scale(losses, 1 - smoothing), spread);
  }
  if (!counts && !job->weights) return loss_reduce(call, losses, job->options.reduction, NULL);

  ir_node *weights = job->weights ? op_take(job->weights, 0, labels) : ir_like(losses, 1);
  if (counts) {
    losses = ir_mask(counts, losses);
    weights = ir_mask(counts, weights);
  }
  ir_axes all = axes_all(ir_rank(weights));
  ir_node *total = ir_squeeze(ir_over(OP_SUM, weights, all), all);
  return loss_reduce(call, losses, job->options.reduction, total);
}

static plan_value over_classes(op_call call, const plan_class_loss_options *options,
                               const char *label_name, bool from_logits) {
  ir_node *x = call.args[0];
  class_loss job = {options ? *options : plan_class_loss_options_default(), label_name,
                    .axis = ir_rank(x) > 1};
  RECORD_CHECK_OPTIONS(call.graph, &job.options);
  job.weights = op_optional(&call, "class_weights", job.options.class_weights);
  if (!op_require_float("input", x) ||
      !OP_REQUIRE(call.graph, ir_rank(x) > 0 && ir_dim(x, job.axis) > 0, PLAN_BAD_SHAPE,
                  "got input %s, expected [batch, classes, ...] or [classes]", SHAPE_TEXT(x)) ||
      !op_require_range(call.graph, "label_smoothing", job.options.label_smoothing, 0, 1) ||
      !OP_REQUIRE(call.graph, job.options.has_ignore_index || !job.options.ignore_index,
                  PLAN_INVALID_ARGUMENT, "ignore_index is set, but has_ignore_index is not"))
    return op_end(&call, NULL);

  job.scores = ir_widen(x);
  if (from_logits) job.scores = ir_over(OP_LOG_SOFTMAX, job.scores, axes_one(job.axis));
  if (job.weights) {
    op_require_type("class_weights", job.weights, x, PLAN_SHAPE(ir_dim(x, job.axis)));
    job.weights = ir_widen(job.weights);
    job.scores = ir_mul(job.scores, op_along(job.weights, job.axis, ir_rank(x)));
  }
  bool soft = dtype_is_float(ir_dtype(call.args[1])) && ir_rank(call.args[1]) == ir_rank(x);
  return soft ? against_probabilities(&call, &job) : against_labels(&call, &job);
}

plan_value plan_cross_entropy(plan_value logits, plan_value target,
                              const plan_class_loss_options *options) {
  return over_classes(OP_BEGIN("cross_entropy", logits, target), options,
                      "cross_entropy: class label", true);
}

plan_value plan_nll_loss(plan_value log_probabilities, plan_value target,
                         const plan_class_loss_options *options) {
  return over_classes(OP_BEGIN("nll_loss", log_probabilities, target), options,
                      "nll_loss: class label", false);
}

// ---- Element by element ----

plan_loss_options plan_loss_options_default(void) { return (plan_loss_options){0}; }

typedef struct element_loss {
  op_call call;
  plan_loss_options options;
  ir_node *x, *target;
} element_loss;

// A target that only broadcasts is refused: [n] against [n, 1] would silently compare all pairs.
ir_node *loss_target(const op_call *call, const char *role, ir_node *x, plan_shape shape) {
  ir_node *input = call->args[0], *wanted = ir_adapt(call->op, x, ir_dtype(input));
  op_require_type(role, wanted, input, ir_rank(wanted) ? shape : PLAN_SCALAR);
  return ir_cast(x, dtype_is_half(ir_dtype(input)) ? PLAN_F32 : ir_dtype(input));
}

static element_loss begin_loss(const char *op, plan_value x, plan_value target,
                               const plan_loss_options *options) {
  element_loss job = {OP_BEGIN(op, x, target), options ? *options : plan_loss_options_default()};
  ir_node *input = job.call.args[0];
  op_require_float("input", input);
  job.x = ir_widen(input);
  job.target = loss_target(&job.call, "target", job.call.args[1], *ir_shape(input));
  return job;
}

// Optional factors that broadcast to the losses, or NULL.
static ir_node *factors(const op_call *call, const char *role, plan_value value,
                        const ir_node *losses) {
  plan_dtype dtype = ir_dtype(call->args[0]);
  ir_node *node = op_optional(call, role, value);
  if (!node) return NULL;
  op_require_broadcast(role, ir_adapt(role, node, dtype), dtype, ir_shape(losses));
  return ir_cast(node, ir_dtype(losses));
}

plan_value loss_end(const op_call *call, ir_node *losses, const plan_loss_options *options) {
  plan_loss_options chosen = options ? *options : plan_loss_options_default();
  RECORD_CHECK_OPTIONS(call->graph, &chosen);
  if (value_is_given(chosen.positive_weights))
    ir_fail(call->graph, PLAN_INVALID_ARGUMENT,
            "positive_weights is for binary cross-entropy with logits");
  ir_node *weights = factors(call, "weights", chosen.weights, losses);
  return loss_reduce(call, weights ? ir_mul(losses, weights) : losses, chosen.reduction, NULL);
}

static plan_value end_loss(const element_loss *job, ir_node *losses) {
  return loss_end(&job->call, losses, &job->options);
}

plan_value plan_mse_loss(plan_value x, plan_value target, const plan_loss_options *options) {
  element_loss job = begin_loss("mse_loss", x, target, options);
  return end_loss(&job, ir_square(ir_sub(job.x, job.target)));
}

plan_value plan_l1_loss(plan_value x, plan_value target, const plan_loss_options *options) {
  element_loss job = begin_loss("l1_loss", x, target, options);
  return end_loss(&job, ir_unary(OP_ABS, ir_sub(job.x, job.target)));
}

static ir_node *huber(const element_loss *job, double delta) {
  ir_node *error = ir_sub(job->x, job->target), *size = ir_unary(OP_ABS, error);
  ir_node *near = ir_scale(ir_square(error), 0.5);
  ir_node *far = ir_scale(ir_with(OP_SUB, size, delta / 2), delta);
  return ir_select(ir_with(OP_LT, size, delta), near, far);
}

plan_value plan_huber_loss(plan_value x, plan_value target, double delta,
                           const plan_loss_options *options) {
  element_loss job = begin_loss("huber_loss", x, target, options);
  if (!(delta > 0)) ir_fail(job.call.graph, PLAN_INVALID_ARGUMENT, "delta must be above 0");
  return end_loss(&job, huber(&job, delta));
}

plan_value plan_smooth_l1_loss(plan_value x, plan_value target, double beta,
                               const plan_loss_options *options) {
  element_loss job = begin_loss("smooth_l1_loss", x, target, options);
  op_require_range(job.call.graph, "beta", beta, 0, INFINITY);
  if (beta == 0) return end_loss(&job, ir_unary(OP_ABS, ir_sub(job.x, job.target)));
  return end_loss(&job, ir_with(OP_DIV, huber(&job, beta), beta));
}

// -t log(x) - (1 - t) log(1 - x), whose slope is (x - t) / (x (1 - x)). PyTorch bounds both the
// logarithms and that divisor, so the slope is given apart, on a term that is 0.
plan_value plan_binary_cross_entropy(plan_value x, plan_value target,
                                     const plan_loss_options *options) {
  const double least_log = -100, least_divisor = 1e-12;
  element_loss job = begin_loss("binary_cross_entropy", x, target, options);
  ir_node *p = ir_unary(OP_STOP_GRADIENT, job.x), *t = job.target;
  ir_node *if_true = ir_with(OP_MAX, ir_unary(OP_LOG, p), least_log);
  ir_node *if_false = ir_with(OP_MAX, ir_unary(OP_LOG1P, ir_neg(p)), least_log);
  ir_node *losses = ir_mul(ir_with(OP_SUB, t, 1), if_false);
  losses = ir_sub(losses, ir_mul(t, if_true));
  ir_node *divisor = ir_with(OP_MAX, ir_mul(job.x, ir_sub(ir_like(p, 1), job.x)), least_divisor);
  // With half of the slope's change by x, and all of that by t, second derivatives are right too.
  ir_node *fixed_divisor = ir_unary(OP_STOP_GRADIENT, divisor);
  ir_node *slope = ir_div(ir_sub(job.x, t), divisor);
  slope = ir_scale(ir_add(slope, ir_div(ir_sub(p, t), fixed_divisor)), 0.5);
  return end_loss(&job, ir_add(losses, ir_mul(ir_sub(job.x, p), slope)));
}

// -t p log(sigmoid(x)) - (1 - t) log(1 - sigmoid(x)) = t p softplus(-x) + (1 - t) softplus(x).
plan_value plan_binary_cross_entropy_with_logits(plan_value logits, plan_value target,
                                                 const plan_loss_options *options) {
  element_loss job = begin_loss("binary_cross_entropy_with_logits", logits, target, options);
  ir_node *positive = factors(&job.call, "positive_weights", job.options.positive_weights, job.x);
  job.options.positive_weights = PLAN_NONE;
  ir_node *if_true = ir_mul(job.target, ir_unary(OP_SOFTPLUS, ir_neg(job.x)));
  if (positive) if_true = ir_mul(if_true, positive);
  ir_node *absent = ir_sub(ir_like(job.target, 1), job.target);
  return end_loss(&job, ir_add(if_true, ir_mul(absent, ir_unary(OP_SOFTPLUS, job.x))));
}

// A target of 0 is kept from the logarithm, whose gradient there would be NaN.
plan_value plan_kl_div(plan_value log_probabilities, plan_value target,
                       const plan_loss_options *options) {
  element_loss job = begin_loss("kl_div", log_probabilities, target, options);
  ir_node *present = ir_with(OP_NE, job.target, 0);
  ir_node *log = ir_unary(OP_LOG, ir_select(present, job.target, ir_like(job.target, 1)));
  return end_loss(&job, ir_mul(job.target, ir_mask(present, ir_sub(log, job.x))));
}
