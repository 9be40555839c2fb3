#include "codegen/llvm/targets.h"

#include "codegen/llvm/llvm.h"
#include "runtime/system/fork.h"

#include <llvm-c/Core.h>
#include <pthread.h>
#include <stdio.h>
#if __has_include(<llvm/Config/Targets.h>) // newer versions keep LLVM_HAS_*_TARGET there
#include <llvm/Config/Targets.h>
#endif

bool llvm_failed(plan_error *out_error, LLVMErrorRef error) {
  if (!error) return false;
  char *message = LLVMGetErrorMessage(error);
  if (out_error && !out_error->code) error_set(out_error, PLAN_INTERNAL_ERROR, "LLVM: %s", message);
  LLVMDisposeErrorMessage(message);
  return true;
}

// NULL if this LLVM has none.
static LLVMTargetRef find_generator(const char *triple) {
  LLVMTargetRef generator = NULL;
  char *message = NULL;
  if (LLVMGetTargetFromTriple(triple, &generator, &message)) LLVMDisposeMessage(message);
  return generator;
}

static void once_without_fork(pthread_once_t *once, void (*work)(void)) {
  fork_hold_off();
  pthread_once(once, work);
  fork_allow();
}

// ---- The families that exports can be for ----

#if LLVM_HAS_X86_TARGET
#define WITH_X86(part) LLVMInitializeX86##part()
#else
#define WITH_X86(part) (void)0
#endif
#if LLVM_HAS_AARCH64_TARGET
#define WITH_AARCH64(part) LLVMInitializeAArch64##part()
#else
#define WITH_AARCH64(part) (void)0
#endif
#define INITIALIZE_FAMILIES(part) (WITH_X86(part), WITH_AARCH64(part))

static void start_families(void) {
  INITIALIZE_FAMILIES(Target);
  INITIALIZE_FAMILIES(TargetMC);
  INITIALIZE_FAMILIES(AsmPrinter);
}

static const struct {
  const char *triple, *first_cpu;
} families[] = {[FAMILY_X86_64] = {"x86_64-unknown-linux-gnu", "x86-64"},
                [FAMILY_AARCH64] = {"aarch64-unknown-linux-gnu", "generic"}};

// ---- This machine ----

// The strings are kept in place, so that unloading the library leaves nothing behind.
static struct {
  char triple[128], cpu[64], features[8192];
  LLVMTargetRef generator;
} host;

static void keep(char *out, size_t capacity, char *message) {
  snprintf(out, capacity, "%s", message);
  LLVMDisposeMessage(message);
}

static void find_host(void) {
  INITIALIZE_FAMILIES(TargetInfo); // LLVM's list of targets must not grow once threads read it
  if (LLVMInitializeNativeTarget() || LLVMInitializeNativeAsmPrinter()) return;
  WITH_X86(Disassembler);
  keep(host.triple, sizeof host.triple, LLVMGetDefaultTargetTriple());
  keep(host.cpu, sizeof host.cpu, LLVMGetHostCPUName());
  keep(host.features, sizeof host.features, LLVMGetHostCPUFeatures());
  host.generator = find_generator(host.triple);
}

bool llvm_available(plan_error *err) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  once_without_fork(&once, find_host);
#ifdef __x86_64__
  if (!__builtin_cpu_supports("sse4.1")) { // rounding would call libm
    error_set(err, PLAN_UNAVAILABLE, "the CPU back end needs SSE4.1, which this CPU lacks");
    return false;
  }
#endif
  if (!host.generator)
    error_set(err, PLAN_UNAVAILABLE, "this LLVM has no code generator for this machine");
  return host.generator;
}

const char *llvm_identity(arena *a) {
  unsigned major, minor, patch;
  LLVMGetVersion(&major, &minor, &patch);
  return arena_printf(a, "LLVM %u.%u.%u %s %s %s", major, minor, patch, host.triple, host.cpu,
                      host.features);
}

static int avx_bytes(cpu_features features) {
  return features & CPU_AVX512F ? 64 : features & CPU_FMA ? 32 : 0;
}

llvm_target llvm_target_for(arena *a, const machine *m) {
  plan_error err;
  if (!llvm_available(&err)) arena_fail_with(a, &err);
  if (!m)
    return (llvm_target){host.generator,     host.triple, host.cpu,
                         host.features,      NULL,        avx_bytes(cpu_features_here()),
                         cpu_features_here()};

  static pthread_once_t once = PTHREAD_ONCE_INIT;
  once_without_fork(&once, start_families);
  const char *triple = families[m->family].triple;
  text features = {a};
  text_printf(&features, "%s", m->features ? "+" : "");
  cpu_features_print(&features, m->features, ",+");
  llvm_target target = {find_generator(triple),
                        triple,
                        families[m->family].first_cpu,
                        text_string(&features),
                        m->tuning ? m->tuning : host.cpu,
                        avx_bytes(m->features),
                        m->features};
  if (!target.generator)
    arena_fail(a, PLAN_UNAVAILABLE, "export: this LLVM has no code generator for %s", triple);
  return target;
}
