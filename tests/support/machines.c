// Makes plans for machines other than this one, to run here. The linker sends the library's calls
// of ir_target_host to this file.
#include "tests/support/machines.h"

#include "ir/target.h"
#include "tests/support/support.h"

#include <stdlib.h>

static const struct {
  int cores, registers, f32_lanes, l1_kb, l2_kb, l3_kb;
  ir_byte_dot byte_dot;
  bool sizes_vary, only_llvm;
} machines[TEST_MACHINES - 1] = {
    {1, 16, 4, 32, 256, 8192, BYTE_DOT_NONE}, // a virtual machine without AVX2
    {6, 16, 8, 48, 1280, 24576, BYTE_DOT_PAIRS, .only_llvm = true}, // a laptop, as an export has it
    {64, 32, 16, 48, 2048, 32768, BYTE_DOT_UNSIGNED},               // a server with AVX-512
    {16, 32, 4, 64, 1024, 32768, BYTE_DOT_SIGNED},                  // and one with NEON
    {3, 16, 8, 4, 32, 64, BYTE_DOT_UNSIGNED}, // caches so small that small tensors take many blocks
    {7, 32, 16, 8, 64, 128, BYTE_DOT_PAIRS},
    {2, 32, 16, 32, 1024, 32768, BYTE_DOT_UNSIGNED, true}, // kernels as a tracer has them
    {5, 16, 8, 4, 32, 64, BYTE_DOT_PAIRS, true},
};

static int chosen = -1;

void test_use_only_llvm(bool only) { setenv("GRADPLAN_COMPILER", only ? "llvm" : "direct", true); }

void test_plan_for_machine(int64_t number) {
  chosen = (int)(number % TEST_MACHINES);
  test_use_only_llvm(chosen > 0 && machines[chosen - 1].only_llvm);
}

ir_target real_target(int cores, int f32_lanes) __asm__("__real_ir_target_host");
ir_target chosen_target(int cores, int f32_lanes) __asm__("__wrap_ir_target_host");

ir_target chosen_target(int cores, int f32_lanes) {
  ir_target target = real_target(cores, f32_lanes);
  int64_t i = (chosen >= 0 ? chosen : test_setting("TEST_MACHINE", 0) % TEST_MACHINES) - 1;
  if (i < 0) return target;
  target.cores = machines[i].cores;
  target.registers = machines[i].registers;
  target.converts_f16 &= machines[i].f32_lanes > 4 || machines[i].registers > 16;
  target.vector_bytes = 4 * (f32_lanes ? f32_lanes : machines[i].f32_lanes);
  target.l1_bytes = (int64_t)machines[i].l1_kb << 10;
  target.l2_bytes = (int64_t)machines[i].l2_kb << 10;
  target.l3_bytes = (int64_t)machines[i].l3_kb << 10;
  target.byte_dot = machines[i].byte_dot;
  target.sizes_vary = machines[i].sizes_vary;
  return target;
}
