#include "ir/target.h"

#include "ir/base/memory.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#ifdef __x86_64__
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

// For systems that don't say.
#define USUAL_L1_BYTES (32 << 10)
#define USUAL_L2_BYTES (512 << 10)
// Of a larger last cache, one core gets about this much.
#define MOST_L3_BYTES (32 << 20)

typedef struct word {
  char text[32];
} word;

// The first word of a file about cache number `index`, or "".
static word read_word(const char *folder, int index, const char *name) {
  char path[1024];
  word found = {""};
  snprintf(path, sizeof path, "%s/index%d/%s", folder, index, name);
  FILE *file = fopen(path, "re");
  if (!file) return found;
  if (fscanf(file, "%31s", found.text) != 1) found.text[0] = '\0';
  fclose(file);
  return found;
}

void ir_target_read_caches(ir_target *target, const char *folder) {
  target->l1_bytes = USUAL_L1_BYTES;
  target->l2_bytes = USUAL_L2_BYTES;
  target->l3_bytes = MOST_L3_BYTES;
  for (int i = 0;; i++) {
    char level = read_word(folder, i, "level").text[0];
    if (!level) return;
    int64_t bytes = 1024 * strtoll(read_word(folder, i, "size").text, NULL, 10); // as in "48K"
    if (bytes <= 0 || strcmp(read_word(folder, i, "type").text, "Instruction") == 0) continue;
    if (level == '1') target->l1_bytes = bytes;
    if (level == '2') target->l2_bytes = bytes;
    if (level == '3') target->l3_bytes = min_i64(bytes, MOST_L3_BYTES);
  }
}

static ir_target first_core;

// Always the first core's. sysconf asks the core that it runs on, and a hybrid CPU's cores differ.
static void read_first_core(void) {
  ir_target_read_caches(&first_core, "/sys/devices/system/cpu/cpu0/cache");
  first_core.converts_f16 = true;
#ifdef __x86_64__
  unsigned a, b, c, d; // not every compiler's __builtin_cpu_supports knows F16C
  first_core.converts_f16 =
      __builtin_cpu_supports("avx") && __get_cpuid(1, &a, &b, &c, &d) && c & bit_F16C;
  bool has_vnni = __builtin_cpu_supports("avx512f")
                      ? __builtin_cpu_supports("avx512vnni")
                      : __builtin_cpu_supports("avx2") && __get_cpuid_count(7, 1, &a, &b, &c, &d) &&
                            a & bit_AVXVNNI;
  first_core.byte_dot = has_vnni ? BYTE_DOT_UNSIGNED : BYTE_DOT_PAIRS;
#elif defined(__aarch64__)
  first_core.byte_dot = getauxval(AT_HWCAP) & HWCAP_ASIMDDP ? BYTE_DOT_SIGNED : BYTE_DOT_NONE;
#endif
}

ir_target ir_target_host(int cores, int f32_lanes) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, read_first_core);
  ir_target target = first_core;
  target.cores = cores;
  target.vector_bytes = 16;
  target.registers = 32;
  target.has_fma = true;
#ifdef __x86_64__
  bool has_avx512 = __builtin_cpu_supports("avx512f");
  target.vector_bytes = has_avx512 ? 64 : __builtin_cpu_supports("avx2") ? 32 : 16;
  target.registers = has_avx512 ? 32 : 16;
  target.has_fma = __builtin_cpu_supports("fma");
#endif
  if (f32_lanes) target.vector_bytes = 4 * f32_lanes;
  return target;
}

void ir_put_target(wire *w, const ir_target *t) {
  const int64_t fields[] = {t->vector_bytes,    t->registers,         t->has_fma,
                            t->l1_bytes,        t->l2_bytes,          t->l3_bytes,
                            t->cores,           t->sizes_vary,        t->converts_f16,
                            t->has_own_memory,  t->runs_past_failure, t->has_thread_blocks,
                            t->threads_a_core,  t->shared_bytes,      t->architecture,
                            t->assumes_finite,  t->byte_dot,          t->converts_bf16,
                            t->has_tensor_cores};
  wire_put_bytes(w, fields, sizeof fields);
}
