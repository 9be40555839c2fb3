// The op table, a family a file. Each family ends with an empty row, and the list with NULL.
#ifndef FRONTEND_ONNX_OPS_TABLE_H
#define FRONTEND_ONNX_OPS_TABLE_H

#include "ir/graph.h"

#include <gradplan/graph.h>

struct onnx_node;

typedef struct onnx_op {
  // With its domain, unless that is the standard one: "com.microsoft.Gelu".
  const char *name;
  // A letter an input: x an operand, w a weight, s a running statistic, k a setting that training
  // must leave alone, d one that decides a shape, and c a condition that may. Of t only the dtype
  // counts, and of z only the size. Those after a | are optional, and a * repeats the last letter.
  const char *signature;
  // The attributes that it understands, between spaces. "mode=a|b" allows only those values, and
  // the first is the default.
  const char *attributes;
  // Returns the first output, or NULL after setting them all.
  ir_node *(*convert)(struct onnx_node *n);
  // These tell apart the rows that share a converter.
  int variant;
  plan_value (*unary)(plan_value x);
  plan_value (*binary)(plan_value a, plan_value b);
} onnx_op;

extern const onnx_op onnx_attention_ops[];
extern const onnx_op onnx_axes_ops[];
extern const onnx_op onnx_classical_ops[];
extern const onnx_op onnx_control_ops[];
extern const onnx_op onnx_detection_ops[];
extern const onnx_op onnx_elementwise_ops[];
extern const onnx_op onnx_index_ops[];
extern const onnx_op onnx_layer_ops[];
extern const onnx_op onnx_matrix_ops[];
extern const onnx_op onnx_ort_quantize_ops[];
extern const onnx_op onnx_packed_ops[];
extern const onnx_op onnx_ort_attention_ops[];
extern const onnx_op onnx_ort_layer_ops[];
extern const onnx_op onnx_quantize_ops[];
extern const onnx_op onnx_random_ops[];
extern const onnx_op onnx_recurrent_ops[];
extern const onnx_op onnx_reduce_ops[];
extern const onnx_op onnx_resize_ops[];
extern const onnx_op onnx_sample_ops[];
extern const onnx_op onnx_sequence_ops[];
extern const onnx_op onnx_shape_ops[];
extern const onnx_op onnx_signal_ops[];
extern const onnx_op onnx_stateful_ops[];
extern const onnx_op onnx_unique_ops[];
extern const onnx_op onnx_window_ops[];

extern const onnx_op *const onnx_families[];

// NULL if the table has no row of that name.
const onnx_op *onnx_find_op(const char *name);

#endif
