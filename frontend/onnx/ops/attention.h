// What the standard attention ops share with ONNX Runtime's own.
#ifndef FRONTEND_ONNX_OPS_ATTENTION_H
#define FRONTEND_ONNX_OPS_ATTENTION_H

#include "frontend/onnx/node.h"

// [batch, time, heads * features] to [batch, heads, time, features], unless it has 4 axes already.
ir_node *onnx_split_heads(const onnx_node *n, ir_node *x, int64_t heads);
ir_node *onnx_join_heads(ir_node *y);
// Adds -inf to `bias`, which may be NULL, where `visible` is false.
ir_node *onnx_hide(ir_node *bias, ir_node *visible, plan_dtype dtype);
// Gives each head of the queries its group's keys or values.
ir_node *onnx_for_each_head(const onnx_node *n, ir_node *x, int64_t heads);
// Turns each pair of the first `turned` features of x[batch, heads, time, features], neighbours or
// half of that apart, by angles whose cosines and sines are [batch, time, pairs].
ir_node *onnx_rotate(const onnx_node *n, ir_node *x, int64_t turned, bool interleaved,
                     ir_node *cosine, ir_node *sine);

#endif
