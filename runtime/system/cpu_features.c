#include "runtime/system/cpu_features.h"

enum { EAX = 0, EBX = 1, ECX = 2 };
// Stands for the second part of leaf 7.
enum { LEAF_7_1 = 8 };
// The registers that the operating system must save, as bits of XCR0.
enum { SAVES_YMM = 0x06, SAVES_ZMM = 0xE6 };

// In the order of enum cpu_feature, with where CPUID reports each.
static const struct {
  const char *name;
  unsigned leaf, word, bit, saved;
} table[] = {
    {"sse4.1", 1, ECX, 19},
    {"sse4.2", 1, ECX, 20},
    {"avx", 1, ECX, 28, SAVES_YMM},
    {"avx2", 7, EBX, 5, SAVES_YMM},
    {"fma", 1, ECX, 12, SAVES_YMM},
    {"f16c", 1, ECX, 29, SAVES_YMM},
    {"bmi2", 7, EBX, 8},
    {"avx512f", 7, EBX, 16, SAVES_ZMM},
    {"avx512vl", 7, EBX, 31, SAVES_ZMM},
    {"avx512bw", 7, EBX, 30, SAVES_ZMM},
    {"avx512dq", 7, EBX, 17, SAVES_ZMM},
    {"avx512vnni", 7, ECX, 11, SAVES_ZMM},
    {"avxvnni", LEAF_7_1, EAX, 4, SAVES_YMM},
    {"dotprod"},
};

void cpu_features_print(text *out, cpu_features features, const char *between) {
  for (int i = 0, printed = 0; i < COUNT_OF(table); i++)
    if (features >> i & 1) text_printf(out, "%s%s", printed++ ? between : "", table[i].name);
}

#ifdef __x86_64__
#include <cpuid.h>

#define HAS_XGETBV (1U << 27) // in ECX of leaf 1

cpu_features cpu_features_here(void) {
  unsigned words[LEAF_7_1 + 1][4] = {{0}}, saved = 0;
  static const unsigned leaves[][2] = {{1, 0}, {7, 0}, {7, 1}};
  for (int i = 0; i < COUNT_OF(leaves); i++) {
    unsigned *w = words[leaves[i][0] + leaves[i][1]];
    __get_cpuid_count(leaves[i][0], leaves[i][1], &w[0], &w[1], &w[2], &w[3]);
  }
  if (words[1][ECX] & HAS_XGETBV) __asm__ volatile("xgetbv" : "=a"(saved) : "c"(0) : "edx");
  cpu_features found = 0;
  for (int i = 0; i < COUNT_OF(table); i++)
    if (words[table[i].leaf][table[i].word] >> table[i].bit & 1 && !(table[i].saved & ~saved))
      found |= (cpu_features)1 << i;
  return found;
}
#elif defined(__aarch64__)
#include <sys/auxv.h>

cpu_features cpu_features_here(void) {
  return getauxval(AT_HWCAP) & HWCAP_ASIMDDP ? CPU_DOTPROD : 0;
}
#else
cpu_features cpu_features_here(void) { return 0; }
#endif
