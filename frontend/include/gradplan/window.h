// Ops over the spatial axes of x[batch, channels, length...]: convolution, pooling and resizing.
// There may be one, two or three such axes. The layers that own their weights are in nn.h.
//
// A size, stride, padding or dilation is a list with one number for each spatial axis, or one for
// all of them: PLAN_SHAPE(2, 1) or PLAN_SHAPE(2). An empty list takes the default, so zeroed
// options are the default ones. An axis of the result has (length + padding + padding_after -
// dilation * (size - 1) - 1) / stride + 1 positions. Ownership and recording errors are as in
// ops.h.
#ifndef GRADPLAN_WINDOW_H
#define GRADPLAN_WINDOW_H

#include <gradplan/graph.h>

PLAN_BEGIN_DECLS

// ---- Convolution ----

typedef struct plan_conv_options {
  plan_shape stride;            // 1
  plan_shape padding;           // 0
  plan_shape padding_after;     // the same as `padding`
  plan_shape dilation;          // 1
  plan_shape output_padding;    // 0; lengthens the result of a transposed convolution
  int64_t groups;               // 0 stands for 1
  bool no_bias;                 // for the layers
  const plan_init *weight_init; // for the layers; NULL takes PyTorch's
  uint64_t reserved[8];
} plan_conv_options;

PLAN_API plan_conv_options plan_conv_options_default(void);

// x[n, c, length...] with weight[o, c / groups, size...] gives [n, o, positions...]. bias[o] may be
// PLAN_NONE. Besides floats, x and weight may be u8 or i8 in any mix. The result and the bias are
// then i32, and the sums are exact.
PLAN_API plan_value plan_conv_with(plan_value x, plan_value weight, plan_value bias,
                                   const plan_conv_options *options);
// x[n, c, positions...] with weight[c, o / groups, size...] gives [n, o, length...], where length
// is (positions - 1) * stride + dilation * (size - 1) + 1 - padding - padding_after +
// output_padding.
PLAN_API plan_value plan_conv_transpose_with(plan_value x, plan_value weight, plan_value bias,
                                             const plan_conv_options *options);

// ---- Pooling ----

typedef struct plan_pool_options {
  plan_shape stride;        // the window's size
  plan_shape padding;       // 0
  plan_shape padding_after; // the same as `padding`
  plan_shape dilation;      // 1
  bool ceil_mode;           // keeps a last, partial window, unless it would start in the padding
  bool exclude_padding;     // an average counts only x's elements (count_include_pad = False)
  uint64_t reserved[8];
} plan_pool_options;

PLAN_API plan_pool_options plan_pool_options_default(void);

// [n, c, length...] to [n, c, positions...]. Max pooling takes integers too; it passes NaN on, and
// gives the whole gradient to a window's first winner.
PLAN_API plan_value plan_max_pool(plan_value x, plan_shape size, const plan_pool_options *options);
PLAN_API plan_value plan_avg_pool(plan_value x, plan_shape size, const plan_pool_options *options);
// [n, c, length...] to [n, c, positions...], with windows chosen to give that many positions.
PLAN_API plan_value plan_adaptive_max_pool(plan_value x, plan_shape positions);
PLAN_API plan_value plan_adaptive_avg_pool(plan_value x, plan_shape positions);

// ---- Windows as tensors ----

typedef struct plan_window_options {
  plan_shape stride;        // 1
  plan_shape padding;       // 0; the padding reads as zeros
  plan_shape padding_after; // the same as `padding`
  plan_shape dilation;      // 1
  uint64_t reserved[8];
} plan_window_options;

PLAN_API plan_window_options plan_window_options_default(void);

// Every window over the last axes of x, one for each number in `size`, as a view:
// [..., length...] to [..., positions..., size...]. x may have any leading axes, or none.
PLAN_API plan_value plan_windows(plan_value x, plan_shape size, const plan_window_options *options);
// im2col: [n, c, length...] to [n, c * taps, positions], with the taps and the positions flattened.
PLAN_API plan_value plan_unfold(plan_value x, plan_shape size, const plan_window_options *options);
// Its transpose: [n, c * taps, positions] to [n, c, lengths...], summing where windows overlap.
// `lengths` has one number for each spatial axis.
PLAN_API plan_value plan_fold(plan_value x, plan_shape lengths, plan_shape size,
                              const plan_window_options *options);

// ---- Resizing ----

typedef enum plan_resize_mode {
  PLAN_RESIZE_NEAREST = 0,       // takes element floor(i * old / new); any dtype
  PLAN_RESIZE_LINEAR = 1,        // linear, bilinear or trilinear, between the centres of pixels
  PLAN_RESIZE_LINEAR_CORNERS = 2 // the same with align_corners = True
} plan_resize_mode;

// [n, c, length...] to [n, c, lengths...], as by torch.nn.functional.interpolate.
PLAN_API plan_value plan_resize(plan_value x, plan_shape lengths, plan_resize_mode mode);

PLAN_END_DECLS

#endif
