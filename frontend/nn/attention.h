// What plain, cached and multi-head attention share.
#ifndef FRONTEND_NN_ATTENTION_H
#define FRONTEND_NN_ATTENTION_H

#include "frontend/nn/layer.h"

#include <gradplan/nn.h>

// Operands that have been checked, and broadcast as the op wants them (ir/attention.h).
typedef struct attention {
  ir_node *q, *k, *v;
  ir_node *bias;     // the mask as numbers to add to the scores, with their shape; or NULL
  ir_node *position; // or NULL
  ir_node *key;      // of the dropout; NULL without any
  double scale, dropout;
  bool causal;
} attention;

// Checks that q, k and v fit each other, and gives the leading axes of the result.
bool attention_check(const ir_node *q, const ir_node *k, const ir_node *v, plan_shape *out_batch);
// `options` may be NULL. If the graph has failed, every operand is poison.
attention attention_of(const op_call *call, ir_node *q, ir_node *k, ir_node *v,
                       const plan_attention_options *options);
// As one node.
ir_node *attention_record(const attention *a);
// plan_cached_attention, with the buffers under the call's name (frontend/nn/cache.c).
ir_node *attention_cached(const op_call *call, ir_node *const qkv[3], ir_node *position,
                          int64_t capacity, const plan_attention_options *options);

#endif
