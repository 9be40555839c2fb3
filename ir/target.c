#include "ir/target.h"

#include "ir/base/memory.h"

#include <unistd.h>

// For systems that don't say.
#define USUAL_L1_BYTES (32 << 10)
#define USUAL_L2_BYTES (512 << 10)
// Systems report the sum of a package's last caches, of which one core reaches about this much.
#define MOST_L3_BYTES (32 << 20)

static int64_t setting_or(int name, int64_t fallback) {
  long value = sysconf(name);
  return value > 0 ? value : fallback;
}

ir_target ir_target_host(int f32_lanes) {
  ir_target target = {.vector_bytes = 16,
                      .registers = 32,
                      .has_fma = true,
                      .l1_bytes = USUAL_L1_BYTES,
                      .l2_bytes = USUAL_L2_BYTES,
                      .l3_bytes = MOST_L3_BYTES,
                      .cores = (int)setting_or(_SC_NPROCESSORS_CONF, 1)};
#ifdef _SC_LEVEL2_CACHE_SIZE
  target.l1_bytes = setting_or(_SC_LEVEL1_DCACHE_SIZE, USUAL_L1_BYTES);
  target.l2_bytes = setting_or(_SC_LEVEL2_CACHE_SIZE, USUAL_L2_BYTES);
  target.l3_bytes = min_i64(setting_or(_SC_LEVEL3_CACHE_SIZE, MOST_L3_BYTES), MOST_L3_BYTES);
#endif
#ifdef __x86_64__
  bool has_avx512 = __builtin_cpu_supports("avx512f");
  target.vector_bytes = has_avx512 ? 64 : __builtin_cpu_supports("avx2") ? 32 : 16;
  target.registers = has_avx512 ? 32 : 16;
  target.has_fma = __builtin_cpu_supports("fma");
#endif
  if (f32_lanes) target.vector_bytes = 4 * f32_lanes;
  return target;
}
