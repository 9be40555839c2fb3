// Our arithmetic needs rounding to nearest, subnormals kept and no traps, whatever the host has
// set; and the host gets its own mode and flags back.
#ifndef RUNTIME_FLOAT_MODE_H
#define RUNTIME_FLOAT_MODE_H

#if defined(__x86_64__)
#include <xmmintrin.h>

// fegetenv also saves the x87 unit, which would cost more than a small plan's whole run.
typedef unsigned float_mode;

static inline float_mode float_mode_enter(void) {
  float_mode host = _mm_getcsr();
  if ((host & ~_MM_EXCEPT_MASK) != _MM_MASK_MASK) _mm_setcsr(_MM_MASK_MASK);
  return host;
}

static inline void float_mode_leave(float_mode host) {
  if (_mm_getcsr() != host) _mm_setcsr(host);
}

#else
#include <fenv.h>

typedef fenv_t float_mode;

static inline float_mode float_mode_enter(void) {
  float_mode host;
  fegetenv(&host);
  fesetenv(FE_DFL_ENV);
  return host;
}

static inline void float_mode_leave(float_mode host) { fesetenv(&host); }

#endif
#endif
