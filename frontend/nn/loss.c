// The losses. Each works in f32 at least, and gives the dtype of its input.
#include "frontend/ops/call.h"

#include <gradplan/loss.h>
#include <math.h>

// `count` is what a mean divides by, or NULL for the number of losses.
static plan_value reduce_losses(const op_call *call, ir_node *losses, plan_reduction reduction,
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
  target = op_widen(target);
  if (smoothing > 0)
    target = ir_with(OP_ADD, ir_scale(target, 1 - smoothing),
                     smoothing / (double)ir_dim(target, job->axis));
  ir_node *losses = minus_sum_over_classes(job, ir_mul(job->scores, target));
  return reduce_losses(call, losses, job->options.reduction, NULL);
}

// The label's score is picked by a comparison and a sum. Unlike a gather, that fuses with the
// softmax into one pass over a row, and its gradient needs no scatter.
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
  ir_node *class = ir_iota(call->graph, narrow, ir_shape(scores), job->axis);
  ir_node *is_label = ir_binary(OP_EQ, class, ir_unsqueeze(labels, job->axis));
  ir_node *losses = minus_sum_over_classes(job, ir_mask(is_label, scores));

  double smoothing = job->options.label_smoothing;
  if (smoothing > 0) {
    ir_node *spread = ir_scale(minus_sum_over_classes(job, scores), smoothing / (double)classes);
    losses = ir_add(ir_scale(losses, 1 - smoothing), spread);
  }
  if (!counts && !job->weights) return reduce_losses(call, losses, job->options.reduction, NULL);

  ir_node *weights = job->weights ? op_take(job->weights, 0, labels) : ir_like(losses, 1);
  if (counts) {
    losses = ir_mask(counts, losses);
    weights = ir_mask(counts, weights);
  }
  ir_axes all = axes_all(ir_rank(weights));
  ir_node *total = ir_squeeze(ir_over(OP_SUM, weights, all), all);
  return reduce_losses(call, losses, job->options.reduction, total);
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

  job.scores = op_widen(x);
  if (from_logits) job.scores = ir_over(OP_LOG_SOFTMAX, job.scores, axes_one(job.axis));
  if (job.weights) {
    op_require_type("class_weights", job.weights, x, PLAN_SHAPE(ir_dim(x, job.axis)));
    job.weights = op_widen(job.weights);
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
static element_loss begin_loss(const char *op, plan_value x, plan_value target,
                               const plan_loss_options *options) {
  element_loss job = {OP_BEGIN(op, x, target), options ? *options : plan_loss_options_default()};
  RECORD_CHECK_OPTIONS(job.call.graph, &job.options);
  ir_node *input = job.call.args[0];
  op_require_float("input", input);
  ir_node *wanted = ir_adapt(op, job.call.args[1], ir_dtype(input));
  op_require_type("target", wanted, input, ir_rank(wanted) ? *ir_shape(input) : PLAN_SCALAR);
  job.x = op_widen(input);
  job.target = ir_cast(job.call.args[1], ir_dtype(job.x));
  return job;
}

// Optional factors that broadcast to the input, or NULL.
static ir_node *factors(const element_loss *job, const char *role, plan_value value) {
  const ir_node *input = job->call.args[0];
  ir_node *node = op_optional(&job->call, role, value);
  if (!node) return NULL;
  op_require_broadcast(role, ir_adapt(role, node, ir_dtype(input)), ir_dtype(input),
                       ir_shape(input));
  return ir_cast(node, ir_dtype(job->x));
}

static plan_value end_loss(const element_loss *job, ir_node *losses) {
  if (value_is_given(job->options.positive_weights))
    ir_fail(job->call.graph, PLAN_INVALID_ARGUMENT, "positive_weights is for binary cross-entropy");
  ir_node *weights = factors(job, "weights", job->options.weights);
  if (weights) losses = ir_mul(losses, weights);
  return reduce_losses(&job->call, losses, job->options.reduction, NULL);
}

plan_value plan_mse_loss(plan_value x, plan_value target, const plan_loss_options *options) {
  element_loss job = begin_loss("mse_loss", x, target, options);
  return end_loss(&job, ir_square(ir_sub(job.x, job.target)));
}

plan_value plan_l1_loss(plan_value x, plan_value target, const plan_loss_options *options) {
  element_loss job = begin_loss("l1_loss", x, target, options);
  return end_loss(&job, ir_unary(OP_ABS, ir_sub(job.x, job.target)));
}

plan_value plan_huber_loss(plan_value x, plan_value target, double delta,
                           const plan_loss_options *options) {
  element_loss job = begin_loss("huber_loss", x, target, options);
  if (!(delta > 0)) ir_fail(job.call.graph, PLAN_INVALID_ARGUMENT, "delta must be above 0");
  ir_node *error = ir_sub(job.x, job.target), *size = ir_unary(OP_ABS, error);
  ir_node *near = ir_scale(ir_square(error), 0.5);
  ir_node *far = ir_scale(ir_with(OP_SUB, size, delta / 2), delta);
  return end_loss(&job, ir_select(ir_with(OP_LT, size, delta), near, far));
}

// -t p log(sigmoid(x)) - (1 - t) log(1 - sigmoid(x)) = t p softplus(-x) + (1 - t) softplus(x).
plan_value plan_binary_cross_entropy_with_logits(plan_value logits, plan_value target,
                                                 const plan_loss_options *options) {
  element_loss job = begin_loss("binary_cross_entropy_with_logits", logits, target, options);
  ir_node *positive = factors(&job, "positive_weights", job.options.positive_weights);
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
