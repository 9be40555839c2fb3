// What the code generators know about the machine that they compile for.
#ifndef IR_TARGET_H
#define IR_TARGET_H

#include "ir/base/wire.h"

#include <stdbool.h>
#include <stdint.h>

// A machine's best instruction for adding four products of bytes to an i32 (see kir_dot_bytes).
typedef enum ir_byte_dot {
  BYTE_DOT_NONE,
  BYTE_DOT_PAIRS,    // pmaddubsw and pmaddwd, which add two products at a time
  BYTE_DOT_UNSIGNED, // VNNI: u8 by i8
  BYTE_DOT_SIGNED,   // NEON's sdot: i8 by i8
  BYTE_DOT_EITHER    // dp4a
} ir_byte_dot;

typedef struct ir_target {
  int vector_bytes;           // 16, 32 or 64
  int registers;              // vector registers
  bool has_fma;               // without it, a fused multiply-add rounds twice
  int64_t l1_bytes, l2_bytes; // a core's own data caches
  int64_t l3_bytes;           // the last cache, which cores share
  // What work is cut for. It is not the plan's threads, on which no result may depend.
  int cores;
  // The same graph will come at other sizes. Kernels then take one form for many sizes, at a little
  // cost in speed, so that those can share machine code (codegen/sharing.h).
  bool sizes_vary;
  bool assumes_finite; // see plan_options.assume_finite

  // Shared code asks for a capability, and never which back end it serves.
  ir_byte_dot byte_dot;
  bool converts_f16;      // an instruction goes between f16 and f32
  bool converts_bf16;     // and one between bf16 and f32
  bool has_tensor_cores;  // and the other instructions that go with kir_multiply_matrices
  bool has_own_memory;    // feeds and fetches are copied to it and from it
  bool runs_past_failure; // steps are queued, so those after a failed check still run
  // A task is a block of threads, and its scratch is memory that they share. Cores are then
  // multiprocessors, vectors the widest access, and registers one thread's.
  bool has_thread_blocks;
  int threads_a_core;   // the most that can be resident
  int64_t shared_bytes; // the most that one block can have

  int architecture; // for its own back end alone: 80 for sm_80
} ir_target;

// This machine, with vectors of `f32_lanes`, or of its own width if that is 0.
ir_target ir_target_host(int cores, int f32_lanes);
// Sets the sizes of the caches that `folder` describes, as /sys/devices/system/cpu/cpu0/cache does.
void ir_target_read_caches(ir_target *target, const char *folder);

// Every field, for a key. Needs the arena's guard.
void ir_put_target(wire *w, const ir_target *target);

static inline int64_t target_resident_threads(const ir_target *target) {
  return (int64_t)target->cores * target->threads_a_core;
}

#endif
