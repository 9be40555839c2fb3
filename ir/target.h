// What the code generators know about the machine that they compile for.
#ifndef IR_TARGET_H
#define IR_TARGET_H

#include <stdbool.h>
#include <stdint.h>

typedef struct ir_target {
  int vector_bytes;           // 16, 32 or 64
  int registers;              // vector registers
  bool has_fma;               // without it, a fused multiply-add rounds twice
  int64_t l1_bytes, l2_bytes; // a core's own data caches
  int64_t l3_bytes;           // the last cache, which cores share
  // The machine's cores, not the plan's threads: how work is cut must not depend on those.
  int cores;

  // A GPU's cores are its multiprocessors, its vectors are its widest access, and its registers are
  // one thread's. These are 0 for a CPU.
  int architecture;     // 80 for sm_80
  int threads_a_core;   // the most that can be resident
  int64_t shared_bytes; // the most that one block can have
} ir_target;

// This machine, with vectors of `f32_lanes`, or of its own width if that is 0.
ir_target ir_target_host(int f32_lanes);

static inline bool target_is_gpu(const ir_target *target) { return target->architecture != 0; }
static inline int64_t target_resident_threads(const ir_target *target) {
  return (int64_t)target->cores * target->threads_a_core;
}

#endif
