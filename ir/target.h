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
} ir_target;

// This machine, with vectors of `f32_lanes`, or of its own width if that is 0.
ir_target ir_target_host(int f32_lanes);

#endif
