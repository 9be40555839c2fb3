// Fourier transforms of floats, of any length from 1 to 2^30. f16 and bf16 are computed in f32.
// Ownership and recording errors are as in ops.h.
//
// A complex tensor has a last axis of 2, for the real and the imaginary part, as from PyTorch's
// view_as_real. `axes` doesn't count that axis, so -1 is the one before it. PLAN_ALL_AXES is all of
// the others. For another length, pad or slice the operand.
#ifndef GRADPLAN_FFT_H
#define GRADPLAN_FFT_H

#include <gradplan/graph.h>

PLAN_BEGIN_DECLS

// Which direction divides by the number of points, as `norm` says in NumPy.
typedef enum plan_fft_norm {
  PLAN_FFT_BACKWARD = 0, // the inverse
  PLAN_FFT_ORTHO = 1,    // both, by its square root
  PLAN_FFT_FORWARD = 2
} plan_fft_norm;

// Complex to complex: y[k] is the sum of x[j] exp(-2 pi i j k / n), or for the inverse, of +2 pi.
PLAN_API plan_value plan_fft(plan_value x, plan_shape axes, plan_fft_norm norm);
PLAN_API plan_value plan_ifft(plan_value x, plan_shape axes, plan_fft_norm norm);
// Real to complex. The last of `axes` keeps n / 2 + 1 of its n frequencies, which give the rest.
PLAN_API plan_value plan_rfft(plan_value x, plan_shape axes, plan_fft_norm norm);
// Its inverse, with `length` points along the last of `axes`. Frequencies past length / 2 are
// ignored, and those that are missing are zero.
PLAN_API plan_value plan_irfft(plan_value x, plan_shape axes, int64_t length, plan_fft_norm norm);

PLAN_END_DECLS

#endif
