// Fourier transforms, their windows, and mel filters. A signal's last axis holds one real number,
// or the two parts of a complex one.
#include "frontend/onnx/node.h"

#include <float.h>
#include <math.h>

// ---- Transforms ----

static ir_node *checked_signal(const onnx_node *n, ir_node *x) {
  ONNX_REQUIRE(n, ir_dim(x, -1) == 1 || ir_dim(x, -1) == 2,
               "the signal has shape %s, expected a last axis of 1 or 2",
               shape_text(ir_shape(x)).text);
  return x;
}

// Cut short, or filled up with zeros.
static plan_value with_length(ir_node *x, int axis, int64_t length) {
  return plan_pad(value_of(x), axis, 0, length - ir_dim(x, axis), 0);
}

static plan_value as_complex(ir_node *x) { return with_length(x, ir_rank(x) - 1, 2); }

static ir_node *spectrum(ir_node *x, int axis, bool onesided) {
  if (onesided && ir_dim(x, -1) == 1)
    return node_of(plan_rfft(plan_squeeze(value_of(x), -1), PLAN_AXES(axis), PLAN_FFT_BACKWARD));
  ir_node *y = node_of(plan_fft(as_complex(x), PLAN_AXES(axis), PLAN_FFT_BACKWARD));
  return onesided ? ir_slice(y, axis, 0, ir_dim(y, axis) / 2 + 1, 1) : y;
}

// Of a real signal, the frequency that is its own mirror image is real too. Rounding would leave it
// an imaginary part, whose sign flips its phase.
static ir_node *with_real_middle(ir_node *y, int axis, int64_t length) {
  if (length % 2) return y;
  ir_node *frequency = ir_iota(y->graph, PLAN_I64, ir_shape(y), axis);
  ir_node *part = ir_iota(y->graph, PLAN_I64, ir_shape(y), ir_rank(y) - 1);
  return ir_mask(ir_binary(OP_OR, ir_with(OP_NE, ir_scale(frequency, 2), (double)length),
                           ir_with(OP_EQ, part, 0)),
                 y);
}

static ir_node *dft(onnx_node *n) {
  ir_node *x = checked_signal(n, onnx_ranked(n, 0, 2, PLAN_MAX_RANK));
  int64_t given = n->scope->opset < 20 ? onnx_int(n, "axis", 1) : onnx_int_input(n, 2, -2);
  int axis = onnx_axis(n, given, ir_rank(x));
  ONNX_REQUIRE(n, axis < ir_rank(x) - 1, "the last axis holds parts, and is no signal");
  bool inverse = onnx_int(n, "inverse", 0), onesided = onnx_int(n, "onesided", 0);
  int64_t points = ir_dim(x, axis);
  int64_t length = onnx_int_input(n, 1, inverse && onesided ? 2 * (points - 1) : points);
  ONNX_REQUIRE(n, length > 0, "got a length of %lld", (long long)length);
  plan_shape axes = PLAN_AXES(axis);
  if (inverse && onesided)
    return node_of(plan_unsqueeze(plan_irfft(as_complex(x), axes, length, PLAN_FFT_BACKWARD), -1));
  x = node_of(with_length(x, axis, length));
  ir_node *y = inverse ? node_of(plan_ifft(as_complex(x), axes, PLAN_FFT_BACKWARD))
                       : spectrum(x, axis, onesided);
  onnx_check_graph(n->importer);
  return ir_dim(x, -1) == 1 ? with_real_middle(y, axis, length) : y;
}

// Exporters write a phase as atan(imaginary / real), turned by pi in the imaginary part's
// direction. For an exact 0, as in a real signal's first bin, that is -pi where the model had pi,
// or else NaN. ONNX Runtime's rounding hides this. Here the least normal number is added to every
// imaginary part.
static ir_node *just_above_the_real_axis(ir_node *y) {
  ir_node *part = ir_iota(y->graph, ir_dtype(y), &(plan_shape){1, {2}}, 0);
  return ir_add(y, ir_scale(part, ir_dtype(y) == PLAN_F64 ? DBL_MIN : FLT_MIN));
}

// [batch, samples, parts] to [batch, frames, frequencies, 2]. PyTorch leaves out a real one's
// parts.
static ir_node *stft(onnx_node *n) {
  ir_node *x = onnx_ranked(n, 0, 2, 3), *window = onnx_optional(n, 2);
  x = checked_signal(n, ir_rank(x) == 2 ? ir_unsqueeze(x, 2) : x);
  int64_t step = onnx_int_input(n, 1, 0);
  int64_t length = onnx_int_input(n, 3, window ? ir_count(window) : ir_dim(x, 1));
  ONNX_REQUIRE(n, !window || ir_count(window) == length,
               "the window has %lld elements, but a frame %lld", (long long)ir_count(window),
               (long long)length);
  plan_window_options options = {.stride = PLAN_SHAPE(step)};
  ir_node *frames = node_of(plan_windows(value_of(ir_transpose(x)), PLAN_SHAPE(length), &options));
  if (window) frames = ir_mul(frames, onnx_along(window, 0, 1));
  onnx_check_graph(n->importer);
  return just_above_the_real_axis(
      spectrum(ir_move_axis(frames, 1, 3), 2, onnx_int(n, "onesided", 1)));
}

// ---- Windows ----

static ir_node *as_asked(const onnx_node *n, ir_node *x) {
  return ir_cast(x, onnx_dtype_attribute(n, "output_datatype", PLAN_F32));
}

// a - b cos(t) + c cos(2 t), as t goes once round.
static ir_node *cosine_window(const onnx_node *n, double a, double b, double c) {
  plan_shape line = PLAN_SHAPE(onnx_int_input(n, 0, 0));
  double period = (double)line.dims[0] - !onnx_int(n, "periodic", 1);
  ir_node *step = ir_cast(ir_iota(n->graph, PLAN_I64, &line, 0), PLAN_F64);
  ir_node *t = ir_scale(step, 2 * M_PI / period);
  ir_node *wave =
      ir_sub(ir_scale(ir_unary(OP_COS, ir_scale(t, 2)), c), ir_scale(ir_unary(OP_COS, t), b));
  return as_asked(n, ir_with(OP_ADD, wave, a));
}

static ir_node *blackman(onnx_node *n) { return cosine_window(n, 0.42, 0.5, 0.08); }
static ir_node *hann(onnx_node *n) { return cosine_window(n, 0.5, 0.5, 0); }

static ir_node *hamming(onnx_node *n) {
  if (n->scope->opset < 29) return cosine_window(n, 25.0 / 46, 21.0 / 46, 0);
  return cosine_window(n, onnx_float(n, "alpha", 0.54F), onnx_float(n, "beta", 0.46F), 0);
}

// ---- Mel filters ----

// [frequencies, filters]: triangles whose corners are evenly spaced in log(1 + hertz / 700), and
// then rounded down to a frequency.
static ir_node *mel_weights(onnx_node *n) {
  enum { KNEE = 700 };
  int64_t filters = onnx_int_input(n, 0, 0), length = onnx_int_input(n, 1, 0);
  ONNX_REQUIRE(n, filters >= 0 && filters < INT32_MAX && length >= 0,
               "got %lld filters over a length of %lld", (long long)filters, (long long)length);
  ir_node *low = ir_unary(OP_LOG1P, ir_with(OP_DIV, onnx_scalar(n, NULL, 3, PLAN_F64), KNEE));
  ir_node *high = ir_unary(OP_LOG1P, ir_with(OP_DIV, onnx_scalar(n, NULL, 4, PLAN_F64), KNEE));
  plan_shape corners = PLAN_SHAPE(filters + 2), column = PLAN_SHAPE(length / 2 + 1, 1);
  ir_node *share = ir_cast(ir_iota(n->graph, PLAN_I64, &corners, 0), PLAN_F64);
  ir_node *mel =
      ir_add(low, ir_mul(share, ir_with(OP_DIV, ir_sub(high, low), (double)filters + 2)));
  ir_node *scaled = ir_scale(ir_unary(OP_EXPM1, mel), KNEE * ((double)length + 1));
  ir_node *corner = ir_unary(OP_FLOOR, ir_div(scaled, onnx_scalar(n, NULL, 2, PLAN_F64)));
  ir_node *at = ir_cast(ir_iota(n->graph, PLAN_I64, &column, 0), PLAN_F64);
  ir_node *peak = ir_slice(corner, 0, 1, filters, 1), *left = ir_slice(corner, 0, 0, filters, 1);
  ir_node *foot = ir_select(ir_binary(OP_LT, at, peak), left, ir_slice(corner, 0, 2, filters, 1));
  ir_node *width = ir_with(OP_MAX, ir_unary(OP_ABS, ir_sub(foot, peak)), 1);
  ir_node *fall = ir_div(ir_unary(OP_ABS, ir_sub(at, peak)), width);
  return as_asked(n, ir_with(OP_MAX, ir_sub(ir_like(fall, 1), fall), 0));
}

#define WINDOW_ATTRIBUTES "output_datatype periodic=1|0"

const onnx_op onnx_signal_ops[] = {
    {"BlackmanWindow", "d", WINDOW_ATTRIBUTES, blackman},
    {"DFT", "x|dd", "axis inverse=0|1 onesided=0|1", dft},
    {"HammingWindow", "d", "alpha beta " WINDOW_ATTRIBUTES, hamming},
    {"HannWindow", "d", WINDOW_ATTRIBUTES, hann},
    {"MelWeightMatrix", "ddkkk", "output_datatype", mel_weights},
    {"STFT", "xd|kd", "onesided=1|0", stft},
    {0},
};
