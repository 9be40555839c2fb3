// Quantized tensors, which stand for (q - zero point) * scale.
//
// A file may spell an integer op as a float one between DequantizeLinear and QuantizeLinear. So a
// dequantized tensor is recorded in one form, which products and QuantizeLinear know again. They
// work on its integers, and its floats are left for lowering to drop.
#ifndef FRONTEND_ONNX_QUANTIZED_H
#define FRONTEND_ONNX_QUANTIZED_H

#include "frontend/onnx/node.h"

// The zero point is an i32, or NULL for 0. It and the scale broadcast to q.
typedef struct onnx_quantized {
  ir_node *q, *scale, *zero;
} onnx_quantized;

// Input `index` as a scale or a zero point of x: one number, or one for each index or block along
// `axis`. NULL if it is left out.
ir_node *onnx_scale_input(const onnx_node *n, int index, const ir_node *x, int64_t axis);
ir_node *onnx_zero_input(const onnx_node *n, int index, const ir_node *x, int64_t axis);
// Inputs `index` to `index` + 2: a tensor, its scale and its zero point.
onnx_quantized onnx_quantized_input(const onnx_node *n, int index, int64_t axis);

// As f32.
ir_node *onnx_dequantize(onnx_quantized x);
// If x only picks elements of a dequantized tensor, those bytes dequantized; otherwise x.
ir_node *onnx_dequantize_late(ir_node *x);
// round(x / scale) + zero, saturated to `dtype`.
ir_node *onnx_quantize(const onnx_node *n, ir_node *x, ir_node *scale, ir_node *zero,
                       plan_dtype dtype);
// That with inputs `index` and `index` + 1. Without a zero point, the dtype is `otherwise`.
ir_node *onnx_quantize_by(const onnx_node *n, ir_node *x, int index, int64_t axis,
                          plan_dtype otherwise);
// To u8, over the range of x.
onnx_quantized onnx_quantize_dynamically(ir_node *x);

// The product of two tensors of bytes, as i32 sums: that of MatMul if `conv` is NULL, and otherwise
// that convolution. It has a scale if they do.
onnx_quantized onnx_integer_product(onnx_quantized a, onnx_quantized b, const ir_attrs *conv);
// The same as floats, if a and b have been dequantized and can be multiplied so; otherwise NULL.
ir_node *onnx_dequantized_product(ir_node *a, ir_node *b, const ir_attrs *conv);

#endif
