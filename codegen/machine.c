#include "codegen/machine.h"

#include "runtime/system/pool.h"

#include <gradplan/plan.h>
#include <string.h>

// A named CPU's work is cut for this many. Fewer cores pay a little for the tasks that they share.
#define USUAL_CORES 8

enum {
  V2 = CPU_SSE4_1 | CPU_SSE4_2,
  V3 = V2 | CPU_AVX | CPU_AVX2 | CPU_FMA | CPU_F16C | CPU_BMI2,
  V4 = V3 | CPU_AVX512F | CPU_AVX512VL | CPU_AVX512BW | CPU_AVX512DQ
};

static const struct known_cpu {
  const char *name;
  machine_family family;
  cpu_features features;
  int l1_kb, l2_kb, l3_mb; // a core's own two caches, and the last that it reaches
  bool is_generic;
} known_cpus[] = {
    {"x86-64-v2", FAMILY_X86_64, V2, 32, 256, 8, true},
    {"x86-64-v3", FAMILY_X86_64, V3, 32, 512, 16, true},
    {"x86-64-v4", FAMILY_X86_64, V4, 32, 1024, 32, true},
    {"sandybridge", FAMILY_X86_64, V2 | CPU_AVX, 32, 256, 8},
    {"haswell", FAMILY_X86_64, V3, 32, 256, 8},
    {"skylake", FAMILY_X86_64, V3, 32, 256, 8},
    {"alderlake", FAMILY_X86_64, V3 | CPU_AVXVNNI, 48, 1280, 24},
    {"skylake-avx512", FAMILY_X86_64, V4, 32, 1024, 32},
    {"icelake-server", FAMILY_X86_64, V4 | CPU_AVX512VNNI, 48, 1280, 32},
    {"sapphirerapids", FAMILY_X86_64, V4 | CPU_AVX512VNNI, 48, 2048, 32},
    {"znver2", FAMILY_X86_64, V3, 32, 512, 16},
    {"znver3", FAMILY_X86_64, V3, 32, 512, 32},
    {"znver4", FAMILY_X86_64, V4 | CPU_AVX512VNNI, 32, 1024, 32},
    {"aarch64", FAMILY_AARCH64, 0, 32, 512, 4, true},
    {"cortex-a53", FAMILY_AARCH64, 0, 32, 128, 1},
    {"cortex-a72", FAMILY_AARCH64, 0, 32, 256, 1},
    {"cortex-a76", FAMILY_AARCH64, CPU_DOTPROD, 64, 512, 2},
    {"cortex-a78", FAMILY_AARCH64, CPU_DOTPROD, 64, 256, 4},
    {"neoverse-n1", FAMILY_AARCH64, CPU_DOTPROD, 64, 1024, 32},
    {"neoverse-v1", FAMILY_AARCH64, CPU_DOTPROD, 64, 1024, 32},
    {"neoverse-v2", FAMILY_AARCH64, CPU_DOTPROD, 64, 1024, 32},
};

static ir_byte_dot byte_dot_of(const struct known_cpu *cpu) {
  if (cpu->family == FAMILY_AARCH64)
    return cpu->features & CPU_DOTPROD ? BYTE_DOT_SIGNED : BYTE_DOT_NONE;
  return cpu->features & (CPU_AVX512VNNI | CPU_AVXVNNI) ? BYTE_DOT_UNSIGNED : BYTE_DOT_PAIRS;
}

static machine machine_of(const struct known_cpu *cpu, int f32_lanes) {
  bool is_arm = cpu->family == FAMILY_AARCH64, has_avx512 = cpu->features & CPU_AVX512F;
  if (!f32_lanes) f32_lanes = has_avx512 ? 16 : cpu->features & CPU_AVX2 ? 8 : 4;
  return (machine){cpu->name,
                   cpu->family,
                   cpu->is_generic ? "generic" : cpu->name,
                   cpu->features,
                   {.vector_bytes = 4 * f32_lanes,
                    .registers = is_arm || has_avx512 ? 32 : 16,
                    .has_fma = is_arm || cpu->features & CPU_FMA,
                    .converts_f16 = is_arm || cpu->features & CPU_F16C,
                    .byte_dot = byte_dot_of(cpu),
                    .l1_bytes = (int64_t)cpu->l1_kb << 10,
                    .l2_bytes = (int64_t)cpu->l2_kb << 10,
                    .l3_bytes = (int64_t)cpu->l3_mb << 20,
                    .cores = USUAL_CORES}};
}

static machine find_by_name(arena *a, const char *name, int f32_lanes) {
  text names = {a};
  for (int i = 0; i < COUNT_OF(known_cpus); i++) {
    if (strcmp(known_cpus[i].name, name) == 0) return machine_of(&known_cpus[i], f32_lanes);
    text_printf(&names, ", %s", known_cpus[i].name);
  }
  arena_fail(a, PLAN_INVALID_ARGUMENT, "export: got the CPU \"%.40s\", expected one of: native%s",
             name, text_string(&names));
}

static machine this_machine(arena *a, int f32_lanes) {
  machine here = {"the exporting machine", FAMILY_X86_64, NULL, cpu_features_here(),
                  ir_target_host(plan_default_cores(), f32_lanes)};
#if defined(__aarch64__)
  here.family = FAMILY_AARCH64;
#endif
  if (here.family == FAMILY_X86_64 && !(here.features & CPU_SSE4_1))
    arena_fail(a, PLAN_UNSUPPORTED, "export: this machine is not AArch64, or x86-64 with SSE4.1");
  return here;
}

machine machine_find(arena *a, const char *name, int cores, int f32_lanes) {
  if (cores < 0 || cores > POOL_MAX_THREADS)
    arena_fail(a, PLAN_INVALID_ARGUMENT, "export: got %d cores, expected 0 to %d", cores,
               POOL_MAX_THREADS);
  machine found = name && strcmp(name, "native") != 0 ? find_by_name(a, name, f32_lanes)
                                                      : this_machine(a, f32_lanes);
  if (cores) found.target.cores = cores;
  return found;
}
