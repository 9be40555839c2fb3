// Connectionist temporal classification (Graves et al., 2006), as one scan over time.
//
// A path goes through *states*: the labels, with a blank before, between and after them. alpha[s]
// is the log-probability of all paths that are in state s. Each step may stay, move on, or skip a
// blank between two labels that differ. The scan's derivative is the usual backward pass.
#include "frontend/nn/loss.h"

#include <gradplan/control.h>
#include <gradplan/movement.h>
#include <math.h>

// Stands for log(0), whose differences and derivatives would be NaN.
#define IMPOSSIBLE (-1e30)

plan_ctc_options plan_ctc_options_default(void) { return (plan_ctc_options){0}; }

static ir_node *or_impossible(ir_node *condition, ir_node *x) {
  return ir_select(condition, x, ir_like(x, IMPOSSIBLE));
}

// Each state's element of x[batch, states] from `by` states earlier.
static ir_node *earlier(ir_node *x, int64_t by, double first) {
  return ir_slice(ir_pad(x, 1, by, 0, first), 1, 0, ir_dim(x, 1), 1);
}

// (alpha, the states' log-probabilities now, whether the sequence goes on) to the next alpha.
static void advance(void *may_skip, const plan_value *args, plan_value *out_results) {
  ir_node *alpha = node_of(args[0]), *ways[3] = {alpha, earlier(alpha, 1, IMPOSSIBLE)};
  ways[2] = or_impossible(may_skip, earlier(alpha, 2, IMPOSSIBLE));
  ir_node *peak = ir_binary(OP_MAX, ir_binary(OP_MAX, ways[0], ways[1]), ways[2]), *total = NULL;
  peak = ir_unary(OP_STOP_GRADIENT, peak);
  for (int i = 0; i < 3; i++) {
    ir_node *share = ir_unary(OP_EXP, ir_sub(ways[i], peak));
    total = total ? ir_add(total, share) : share;
  }
  ir_node *next = ir_add(ir_add(peak, ir_unary(OP_LOG, total)), node_of(args[1]));
  out_results[0] = value_of(ir_select(node_of(args[2]), ir_with(OP_MAX, next, IMPOSSIBLE), alpha));
}

// i64 [batch, 1], checked against the length of axis 1 of x.
static ir_node *lengths_of(const op_call *call, const char *role, plan_value given,
                           const ir_node *x) {
  plan_shape shape = PLAN_SHAPE(ir_dim(x, 0));
  ir_node *lengths = op_optional(call, role, given);
  if (!lengths) lengths = ir_fill(x->graph, PLAN_I64, &shape, (ir_scalar){.integer = ir_dim(x, 1)});
  op_require_type(role, lengths, lengths, shape);
  lengths = ir_check(lengths, ir_dim(x, 1) + 1, "ctc_loss: length");
  return ir_unsqueeze(ir_cast(lengths, PLAN_I64), 1);
}

// The class of each state: [batch, 2 * length + 1]. Past a sequence's labels they are blanks.
static ir_node *states_of(ir_node *labels, ir_node *counts, int64_t blank, int64_t classes) {
  ir_node *counted =
      ir_binary(OP_LT, ir_iota(labels->graph, PLAN_I64, ir_shape(labels), 1), counts);
  labels = ir_cast(labels, PLAN_I64);
  labels = ir_check(ir_select(counted, labels, op_integer_like(labels, blank)), classes,
                    "ctc_loss: label");
  plan_shape shape = PLAN_SHAPE(ir_dim(labels, 0), 2 * ir_dim(labels, 1));
  ir_node *pairs = ir_pad(ir_unsqueeze(labels, 2), 2, 1, 0, (double)blank);
  return ir_pad(ir_reshape(pairs, &shape), 1, 0, 1, (double)blank);
}

// alpha after each sequence's last step. Before its first, all paths are in the first blank.
static ir_node *final_alpha(ir_node *x, ir_node *states, ir_node *lengths) {
  ir_graph *g = x->graph;
  plan_shape each = PLAN_SHAPE(ir_dim(x, 0), ir_dim(x, 1), ir_dim(states, 1));
  plan_shape steps = PLAN_SHAPE(ir_dim(x, 1), ir_dim(x, 0), 1);
  ir_node *goes_on = ir_binary(OP_LT, ir_iota(g, PLAN_I64, &steps, 0), lengths);
  plan_value emitted =
      plan_gather(value_of(x), 2, value_of(ir_expand(ir_unsqueeze(states, 1), &each)));
  ir_node *is_first = ir_with(OP_EQ, ir_iota(g, PLAN_I64, ir_shape(states), 1), 0);
  ir_node *start =
      or_impossible(is_first, ir_fill(g, ir_dtype(x), ir_shape(states), (ir_scalar){0}));
  ir_node *may_skip = ir_binary(OP_NE, states, earlier(states, 2, -1));
  plan_value args[] = {value_of(start), value_of(ir_swap_axes(node_of(emitted), 0, 1)),
                       value_of(goes_on)},
             alpha;
  plan_scan(plan_value_graph(args[0]), plan_function_of(advance, may_skip, 3, 1), args, 1,
            ir_dim(x, 1), NULL, &alpha);
  return node_of(alpha);
}

plan_value plan_ctc_loss(plan_value log_probabilities, plan_value labels,
                         const plan_ctc_options *options) {
  op_call call = OP_BEGIN("ctc_loss", log_probabilities, labels);
  plan_ctc_options chosen = options ? *options : plan_ctc_options_default();
  RECORD_CHECK_OPTIONS(call.graph, &chosen);
  ir_node *x = ir_widen(call.args[0]), *wanted = call.args[1];
  bool fits = ir_rank(x) == 3 && ir_rank(wanted) == 2 && ir_dim(wanted, 0) == ir_dim(x, 0);
  if (!op_require_float("input", x) ||
      !OP_REQUIRE(call.graph, fits && dtype_is_integer(ir_dtype(wanted)),
                  fits ? PLAN_BAD_DTYPE : PLAN_BAD_SHAPE,
                  "got input %s and labels %s, expected [batch, time, classes] and integers "
                  "[batch, length]",
                  SHAPE_TEXT(x), TYPE_TEXT(wanted)) ||
      !op_require_range(call.graph, "blank", (double)chosen.blank, 0, (double)ir_dim(x, 2) - 1))
    return op_end(&call, NULL);

  ir_node *counts = lengths_of(&call, "label_lengths", chosen.label_lengths, wanted);
  ir_node *states = states_of(wanted, counts, chosen.blank, ir_dim(x, 2));
  ir_node *alpha =
      final_alpha(x, states, lengths_of(&call, "input_lengths", chosen.input_lengths, x));

  // A path ends in the last label, or in the blank after it.
  ir_node *label =
      ir_with(OP_DIV, ir_with(OP_ADD, ir_iota(call.graph, PLAN_I64, ir_shape(alpha), 1), 1), 2);
  ir_node *losses = ir_neg(
      ir_over(OP_LOGSUMEXP, or_impossible(ir_binary(OP_EQ, label, counts), alpha), axes_one(1)));
  ir_node *is_impossible = ir_with(OP_LT, ir_neg(losses), IMPOSSIBLE / 2);
  losses = ir_select(is_impossible, ir_like(losses, chosen.zero_infinity ? 0 : INFINITY), losses);
  if (chosen.reduction == PLAN_REDUCE_MEAN)
    losses = ir_div(losses, ir_cast(ir_with(OP_MAX, counts, 1), ir_dtype(losses)));
  return loss_reduce(&call, ir_squeeze(losses, axes_one(1)), chosen.reduction, NULL);
}
