// More on the machines that plans are made for: see test_plan_for_machine in support.h.
#ifndef TESTS_SUPPORT_MACHINES_H
#define TESTS_SUPPORT_MACHINES_H

#include <stdbool.h>

// Those that codegen/x86/ compiles for: one with tiny caches, and the same as a tracer has it.
enum { TEST_SMALL_AVX2 = 5, TEST_SMALL_AVX2_ANY_SIZE = 8 };

// From now on, whether LLVM also compiles the kernels that codegen/x86/ would.
void test_use_only_llvm(bool only);

#endif
