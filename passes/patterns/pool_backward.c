// The backward pass of normalize + activation + max pool. The pool's gradient is zero but at each
// window's winner, so what follows it can work on the winners alone: a quarter of the data for 2x2.
#include "ir/decompose.h"
#include "passes/patterns/families.h"

// `test` of the pool's result, if it compares the pool's operand with a number; otherwise NULL.
static ir_node *test_winners(const ir_node *test, const ir_node *winner) {
  ir_node *x = winner->inputs[0];
  if (!op_is_comparison(test->op)) return NULL;
  for (int i = 0; i < 2; i++) {
    double number;
    if (test->inputs[i] != x || !ir_is_uniform(test->inputs[1 - i], &number)) continue;
    ir_node *operands[2];
    operands[i] =
        ir_apply(OP_MAX_POOL, x, NULL, &(ir_attrs){.window = winner->attrs->window}, NULL);
    operands[1 - i] = ir_like(operands[i], number);
    return ir_binary(test->op, operands[0], operands[1]);
  }
  return NULL;
}

// select(test(x), unpool(dy, winner(x)), 0) = unpool(select(test(max_pool(x)), dy, 0), winner(x))
ir_node *fuse_mask_into_pool(ir_node *node) {
  for (int i = 1; i <= 2; i++) {
    const ir_node *unpool = node->inputs[i];
    if (unpool->op != OP_UNPOOL || !ir_is_number(node->inputs[3 - i], 0)) continue;
    ir_node *dy = unpool->inputs[0], *winner = unpool->inputs[1];
    ir_node *test = winner->op == OP_POOL_WINNER ? test_winners(node->inputs[0], winner) : NULL;
    if (!test) continue;
    ir_node *masked = i == 1 ? ir_mask(test, dy) : ir_select(test, ir_like(dy, 0), dy);
    return ir_apply(OP_UNPOOL, masked, winner, unpool->attrs, ir_shape(node));
  }
  return NULL;
}

// x at each window's winner. The pool's own kernel can keep it.
static ir_node *at_winners(ir_node *x, ir_node *winner, const ir_window *window) {
  ir_node *taps = ir_unfold(x, window, 0);
  ir_node *picked =
      ir_over(OP_SUM, ir_mask(ir_winning_taps(winner, window), taps), ir_tap_axes(taps, window));
  return ir_reshape(picked, ir_shape(winner));
}

// The other elements count for 0 times their value, which is 0 if they are finite. A normalized
// tensor is finite everywhere in a row or nowhere.
static bool is_normalized(const ir_node *x) {
  return x->op == OP_MUL && x->origin &&
         (x->origin->op == OP_NORMALIZE || x->origin->op == OP_NORMALIZE_GRAD);
}

// sum(unpool(dy, winner) * x) = sum(dy * at_winners(x)), over axes that take in whole windows.
ir_node *fuse_sum_into_pool(ir_node *node) {
  ir_node *unpool = node->inputs[0], *x = NULL;
  if (unpool->op == OP_MUL) {
    int which = unpool->inputs[1]->op == OP_UNPOOL;
    x = unpool->inputs[1 - which];
    unpool = unpool->inputs[which];
  }
  const ir_window *window = &unpool->attrs->window;
  if (unpool->op != OP_UNPOOL || (x && !is_normalized(x)) || window_is_padded(window) ||
      (ir_tap_axes(unpool, window) & ~node->attrs->axes))
    return NULL;
  ir_node *dy = unpool->inputs[0];
  return ir_over(OP_SUM, x ? ir_mul(dy, at_winners(x, unpool->inputs[1], window)) : dy,
                 node->attrs->axes);
}
