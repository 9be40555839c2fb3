// The operands of an attention node, and what it means.
//
//   attention(q, k, v, [bias], [kept], [position]) = (kept * softmax(value * q k' + bias)) v
//
// The softmax takes `masked_zero`. With `causal`, query i sees the keys up to position + i. With
// `drops`, a bias of -inf hides even a score that is NaN or infinite.
//
// attention_grad(dy, q, k, v, [bias], [kept]) gives dq, dk and dv, as [batch..., l + s + s, d]. It
// needs e = d and groups of one.
#ifndef IR_ATTENTION_H
#define IR_ATTENTION_H

#include "ir/graph.h"

// A score as low as this, such as the lowest f32, has a weight of 0 beside an ordinary one.
#define IR_AS_GOOD_AS_HIDDEN (-1e30)

typedef struct ir_attention {
  ir_node *dy; // NULL going forward
  ir_node *q;  // [batch..., l, d]
  // [shared..., s, d] and [shared..., s, e]. The last of the batch's axes is the heads. Here there
  // may be fewer, each of which serves a group of neighbouring heads of q.
  ir_node *k, *v;
  ir_node *bias; // [batch..., l, s], or NULL
  // i64 [shared..., 1, 1], clamped to [0, s - l]; or NULL, for 0. It needs `causal`. Keys and
  // values from position + l on count for nothing, whatever they hold.
  ir_node *position;
  // Dropout's mask: bool [batch..., l, s], or NULL. It needs groups of one, and no position.
  ir_node *kept;
  int64_t queries, keys, group; // l, s, and the heads in a group
} ir_attention;

// The node has q, k and v at least.
static inline ir_attention ir_attention_of(const ir_node *node) {
  bool is_grad = node->op == OP_ATTENTION_GRAD;
  ir_node *const *next = node->inputs + is_grad + 3, *const *end = node->inputs + node->input_count;
  ir_attention a = {is_grad ? node->inputs[0] : NULL, next[-3], next[-2], next[-1]};
  if (next < end && dtype_is_float(ir_dtype(*next))) a.bias = *next++;
  if (next < end && ir_dtype(*next) == PLAN_BOOL) a.kept = *next++;
  if (next < end) a.position = *next;
  a.queries = ir_dim(a.q, -2);
  a.keys = ir_dim(a.k, -2);
  a.group = max_i64(ir_dim(a.q, -3) / max_i64(ir_dim(a.k, -3), 1), 1);
  return a;
}

// With so few, copying a head's keys and values would cost as much as using them.
static inline bool ir_has_few_queries(const ir_attention *a) { return a->queries < 8; }

// Records attention of a's operands, or its gradient if there is a `dy`.
ir_node *ir_record_attention(const ir_attention *a, const ir_attrs *attrs, double scale);

// x[..., heads, rows, columns] with each head `times` in a row, as a view.
ir_node *ir_repeat_heads(ir_node *x, int64_t times);

// What either op means.
ir_node *ir_decompose_attention(const ir_node *node);
// The same attention, with a head of k and v for each of q's.
ir_node *ir_ungroup_attention(const ir_node *node);
// The gradient of the bias, given the result's. The node has no position, and groups of one.
ir_node *ir_attention_bias_grad(const ir_node *node, ir_node *dy);

#endif
