// Our arithmetic needs rounding to nearest, subnormals kept and no traps, whatever the host has
// set; and the host gets its own mode and flags back.
#ifndef IR_BASE_FLOAT_MODE_H
#define IR_BASE_FLOAT_MODE_H

#if defined(__x86_64__)
#include <xmmintrin.h>

// fegetenv would cost more than a small plan's whole run. Nothing here computes on the x87 unit,
// but printf and strtod take their rounding from it.
typedef struct float_mode {
  unsigned sse;
  unsigned short x87;
} float_mode;

#define X87_ROUNDING 0xC00

static inline void float_mode_set_x87(unsigned short control) {
  __asm__ volatile("fldcw %0" : : "m"(control));
}

static inline float_mode float_mode_enter(void) {
  float_mode host = {_mm_getcsr()};
  __asm__ volatile("fnstcw %0" : "=m"(host.x87));
  if ((host.sse & ~_MM_EXCEPT_MASK) != _MM_MASK_MASK) _mm_setcsr(_MM_MASK_MASK);
  if (host.x87 & X87_ROUNDING) float_mode_set_x87(host.x87 & ~X87_ROUNDING);
  return host;
}

static inline void float_mode_leave(float_mode host) {
  if (_mm_getcsr() != host.sse) _mm_setcsr(host.sse);
  if (host.x87 & X87_ROUNDING) float_mode_set_x87(host.x87);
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
