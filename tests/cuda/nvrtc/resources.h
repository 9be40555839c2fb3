// Compiling with the real NVRTC, and reading from its report what each kernel takes. This folder's
// tests need no GPU, and use no stand-in.
#ifndef TESTS_CUDA_NVRTC_RESOURCES_H
#define TESTS_CUDA_NVRTC_RESOURCES_H

#include "tests/support/support.h"

// sm_80 and sm_90. A test's row picks one by its remainder.
#define ARCHITECTURES 2

// Local memory is where registers spill to, and where arrays go that cannot stay in them.
typedef struct resources {
  long threads, shared_bytes, registers, local_bytes, spilled_bytes;
} resources;

// NVRTC's report on this source. An error or a warning fails the test.
const char *compile_for(int architecture, const char *source);
// `kernel` is the source of one of its kernels.
resources resources_of(const char *kernel, const char *report);

// Every kernel of the entry can be launched, and if it `is_hot`, uses no local memory. Returns how
// many there are, which is 0 if cuBLAS and copies do all the work.
int assert_kernels_fit(const char *name, const plan_entry *entry, int row, bool is_hot);

#endif
