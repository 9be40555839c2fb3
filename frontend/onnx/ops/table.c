#include "frontend/onnx/ops/table.h"

#include <string.h>

const onnx_op *const onnx_families[] = {
    onnx_attention_ops, onnx_axes_ops,
    onnx_classical_ops, onnx_control_ops,
    onnx_detection_ops, onnx_elementwise_ops,
    onnx_index_ops,     onnx_layer_ops,
    onnx_matrix_ops,    onnx_ort_attention_ops,
    onnx_ort_layer_ops, onnx_ort_quantize_ops,
    onnx_packed_ops,    onnx_quantize_ops,
    onnx_random_ops,    onnx_recurrent_ops,
    onnx_reduce_ops,    onnx_resize_ops,
    onnx_sample_ops,    onnx_sequence_ops,
    onnx_shape_ops,     onnx_signal_ops,
    onnx_stateful_ops,  onnx_unique_ops,
    onnx_window_ops,    NULL,
};

const onnx_op *onnx_find_op(const char *name) {
  for (int i = 0; onnx_families[i]; i++)
    for (const onnx_op *op = onnx_families[i]; op->name; op++)
      if (*op->name == *name && strcmp(op->name, name) == 0) return op;
  return NULL;
}
