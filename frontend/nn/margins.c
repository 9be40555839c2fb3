// The losses that ask for a margin: between signs, pairs, triplets or classes.
#include "frontend/nn/loss.h"

// max(0, x). As with PyTorch's clamp, the gradient passes at 0.
static ir_node *hinge(ir_node *x) { return ir_select(ir_with(OP_LT, x, 0), ir_like(x, 0), x); }

// Checks that the first `count` operands are floats of one type, with at least `rank` axes.
static bool require_alike(const op_call *call, int count, int rank) {
  const ir_node *first = call->args[0];
  op_require_float("input", first);
  for (int i = 1; i < count; i++)
    op_require_type("operand", call->args[i], first, *ir_shape(first));
  return OP_REQUIRE(call->graph, ir_rank(first) >= rank, PLAN_BAD_SHAPE,
                    "got input %s, expected [..., features]", SHAPE_TEXT(first));
}

static ir_node *over_last_axis(ir_op op, ir_node *x) {
  ir_axes last = axes_one(ir_rank(x) - 1);
  return ir_squeeze(ir_over(op, x, last), last);
}

plan_value plan_soft_margin_loss(plan_value x, plan_value sign, const plan_loss_options *options) {
  op_call call = OP_BEGIN("soft_margin_loss", x, sign);
  require_alike(&call, 1, 0);
  ir_node *signs = loss_target(&call, "sign", call.args[1], *ir_shape(call.args[0]));
  ir_node *agreement = ir_mul(ir_widen(call.args[0]), signs);
  return loss_end(&call, ir_unary(OP_SOFTPLUS, ir_neg(agreement)), options);
}

plan_value plan_hinge_embedding_loss(plan_value x, plan_value sign, double margin,
                                     const plan_loss_options *options) {
  op_call call = OP_BEGIN("hinge_embedding_loss", x, sign);
  require_alike(&call, 1, 0);
  ir_node *distance = ir_widen(call.args[0]);
  ir_node *signs = loss_target(&call, "sign", call.args[1], *ir_shape(distance));
  ir_node *apart = hinge(ir_with(OP_ADD, ir_neg(distance), margin));
  return loss_end(&call, ir_select(ir_with(OP_LT, signs, 0), apart, distance), options);
}

plan_value plan_margin_ranking_loss(plan_value a, plan_value b, plan_value sign, double margin,
                                    const plan_loss_options *options) {
  op_call call = OP_BEGIN("margin_ranking_loss", a, b, sign);
  require_alike(&call, 2, 0);
  ir_node *lag = ir_widen(call.args[1]);
  lag = ir_sub(lag, ir_widen(call.args[0]));
  ir_node *signs = loss_target(&call, "sign", call.args[2], *ir_shape(lag));
  return loss_end(&call, hinge(ir_with(OP_ADD, ir_mul(lag, signs), margin)), options);
}

plan_value plan_cosine_embedding_loss(plan_value a, plan_value b, plan_value sign, double margin,
                                      const plan_loss_options *options) {
  const double guard = 1e-12; // PyTorch's, against a vector of zeros
  op_call call = OP_BEGIN("cosine_embedding_loss", a, b, sign);
  if (!require_alike(&call, 2, 1)) return op_end(&call, NULL);
  ir_node *x[2], *squares[2];
  for (int i = 0; i < 2; i++) {
    x[i] = ir_widen(call.args[i]);
    squares[i] = ir_with(OP_ADD, over_last_axis(OP_SUM, ir_square(x[i])), guard);
  }
  ir_node *lengths = ir_unary(OP_SQRT, ir_mul(squares[0], squares[1]));
  ir_node *cosine = ir_div(over_last_axis(OP_SUM, ir_mul(x[0], x[1])), lengths);
  ir_node *is_apart =
      ir_with(OP_LT, loss_target(&call, "sign", call.args[2], *ir_shape(cosine)), 0);
  ir_node *apart = hinge(ir_with(OP_SUB, cosine, margin));
  return loss_end(&call, ir_select(is_apart, apart, ir_with(OP_ADD, ir_neg(cosine), 1)), options);
}

plan_value plan_triplet_margin_loss(plan_value anchor, plan_value positive, plan_value negative,
                                    double margin, const plan_loss_options *options) {
  const double guard = 1e-6;
  op_call call = OP_BEGIN("triplet_margin_loss", anchor, positive, negative);
  if (!require_alike(&call, 3, 1)) return op_end(&call, NULL);
  ir_node *centre = ir_widen(call.args[0]), *distances[2];
  for (int i = 0; i < 2; i++)
    distances[i] =
        over_last_axis(OP_NORM, ir_with(OP_ADD, ir_sub(centre, ir_widen(call.args[1 + i])), guard));
  return loss_end(&call, hinge(ir_with(OP_ADD, ir_sub(distances[0], distances[1]), margin)),
                  options);
}

plan_value plan_multi_margin_loss(plan_value x, plan_value labels, double margin,
                                  const plan_loss_options *options) {
  op_call call = OP_BEGIN("multi_margin_loss", x, labels);
  ir_node *scores = ir_widen(call.args[0]), *label = call.args[1];
  if (!op_require_float("input", scores) ||
      !OP_REQUIRE(call.graph,
                  ir_rank(scores) == 2 && ir_rank(label) == 1 &&
                      ir_dim(label, 0) == ir_dim(scores, 0),
                  PLAN_BAD_SHAPE, "got input %s and labels %s, expected [n, classes] and [n]",
                  SHAPE_TEXT(scores), SHAPE_TEXT(label)))
    return op_end(&call, NULL);
  label = ir_cast(ir_check(label, ir_dim(scores, 1), "multi_margin_loss: class label"), PLAN_I64);
  label = ir_unsqueeze(label, 1);
  ir_node *is_label = ir_binary(OP_EQ, ir_iota(call.graph, PLAN_I64, ir_shape(scores), 1), label);
  ir_node *own = ir_over(OP_SUM, ir_mask(is_label, scores), axes_one(1));
  ir_node *excess = ir_unary(OP_RELU, ir_with(OP_ADD, ir_sub(scores, own), margin));
  return loss_end(&call, over_last_axis(OP_MEAN, ir_select(is_label, ir_like(excess, 0), excess)),
                  options);
}
