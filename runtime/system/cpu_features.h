// The optional instructions that exported kernels may use, and which of them this machine has.
#ifndef RUNTIME_SYSTEM_CPU_FEATURES_H
#define RUNTIME_SYSTEM_CPU_FEATURES_H

#include "ir/base/text.h"

// All are x86-64's, but for AArch64's dot products. Exports hold these bits.
enum cpu_feature {
  CPU_SSE4_1 = 1 << 0,
  CPU_SSE4_2 = 1 << 1,
  CPU_AVX = 1 << 2,
  CPU_AVX2 = 1 << 3,
  CPU_FMA = 1 << 4,
  CPU_F16C = 1 << 5,
  CPU_BMI2 = 1 << 6,
  CPU_AVX512F = 1 << 7,
  CPU_AVX512VL = 1 << 8,
  CPU_AVX512BW = 1 << 9,
  CPU_AVX512DQ = 1 << 10,
  CPU_AVX512VNNI = 1 << 11,
  CPU_AVXVNNI = 1 << 12,
  CPU_DOTPROD = 1 << 13
};
typedef uint64_t cpu_features;

// Those that the CPU has and the operating system has turned on.
cpu_features cpu_features_here(void);
// Prints each one's name, as LLVM spells it, with `between` between them.
void cpu_features_print(text *out, cpu_features features, const char *between);

#endif
