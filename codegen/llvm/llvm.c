// A fatal error inside LLVM ends the process, so it is given no cause: every module is verified,
// and its other errors are caught by handlers of our own.
#include "codegen/llvm/llvm.h"

#include "codegen/llvm/translate.h"
#include "runtime/pool.h"

#include <llvm-c/Analysis.h>
#include <llvm-c/LLJIT.h>
#include <llvm-c/Target.h>
#include <llvm-c/Transforms/PassBuilder.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

// The builder has already shared and hoisted what it can. This leaves variables to put in registers
// and address sums to share; a longer pipeline makes no faster code, and doubles the compile time.
#define PIPELINE "function(mem2reg,early-cse)"

// A thread takes at least this many kernel IR values to compile. Fewer don't repay its set-up.
#define MIN_VALUES_A_THREAD 150

// ---- The host ----

static struct {
  char *triple, *cpu, *features;
  LLVMTargetRef target;
} host;

static void find_host(void) {
  if (LLVMInitializeNativeTarget() || LLVMInitializeNativeAsmPrinter()) return;
  char *message = NULL;
  host.triple = LLVMGetDefaultTargetTriple();
  host.cpu = LLVMGetHostCPUName();
  host.features = LLVMGetHostCPUFeatures();
  if (LLVMGetTargetFromTriple(host.triple, &host.target, &message)) LLVMDisposeMessage(message);
}

bool llvm_available(plan_error *err) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, find_host);
#ifdef __x86_64__
  if (!__builtin_cpu_supports("sse4.1")) { // rounding would call libm
    error_set(err, PLAN_UNAVAILABLE, "the CPU back end needs SSE4.1, which this CPU lacks");
    return false;
  }
#endif
  if (!host.target)
    error_set(err, PLAN_UNAVAILABLE, "this LLVM has no code generator for this machine");
  return host.target;
}

// ---- Compiling: each thread makes one object, of its share of the kernels ----

typedef struct unit {
  LLVMValueRef *values;
  LLVMMemoryBufferRef output;
  plan_error error;
} unit;

typedef enum product { PRODUCT_OBJECT, PRODUCT_ASSEMBLY, PRODUCT_IR } product;

typedef struct compilation {
  const codegen_kernels *kernels;
  product product;
  unit *units;
  int unit_count;
  int *unit_of; // by kernel
} compilation;

static void kernel_name(char out_name[32], int number) {
  snprintf(out_name, 32, "gradplan_kernel_%d", number);
}

static bool failed(plan_error *out_error, LLVMErrorRef error) {
  if (!error) return false;
  char *message = LLVMGetErrorMessage(error);
  if (out_error && !out_error->code) error_set(out_error, PLAN_INTERNAL_ERROR, "LLVM: %s", message);
  LLVMDisposeErrorMessage(message);
  return true;
}

static void take_message(unit *u, bool is_error, char *message) {
  if (is_error && !u->error.code) error_set(&u->error, PLAN_INTERNAL_ERROR, "LLVM: %s", message);
  LLVMDisposeMessage(message);
}

static void on_diagnostic(LLVMDiagnosticInfoRef info, void *u) {
  take_message(u, LLVMGetDiagInfoSeverity(info) == LLVMDSError, LLVMGetDiagInfoDescription(info));
}

static void finish_module(unit *u, LLVMModuleRef module, LLVMTargetMachineRef machine,
                          product wanted) {
  char *message = NULL;
  bool invalid = LLVMVerifyModule(module, LLVMReturnStatusAction, &message);
  take_message(u, invalid, message);
  if (invalid) return;
  LLVMPassBuilderOptionsRef options = LLVMCreatePassBuilderOptions();
  failed(&u->error, LLVMRunPasses(module, PIPELINE, machine, options));
  LLVMDisposePassBuilderOptions(options);
  if (wanted == PRODUCT_IR) {
    message = LLVMPrintModuleToString(module);
    u->output = LLVMCreateMemoryBufferWithMemoryRangeCopy(message, strlen(message), "");
    LLVMDisposeMessage(message);
  } else if (LLVMTargetMachineEmitToMemoryBuffer(
                 machine, module, wanted == PRODUCT_OBJECT ? LLVMObjectFile : LLVMAssemblyFile,
                 &message, &u->output)) {
    take_message(u, true, message);
  }
}

static void compile_unit(const compilation *c, int number) {
  unit *u = &c->units[number];
  LLVMContextRef context = LLVMContextCreate();
  LLVMContextSetDiagnosticHandler(context, on_diagnostic, u);
  LLVMTargetMachineRef machine =
      LLVMCreateTargetMachine(host.target, host.triple, host.cpu, host.features,
                              LLVMCodeGenLevelDefault, LLVMRelocPIC, LLVMCodeModelSmall);
  LLVMModuleRef module = LLVMModuleCreateWithNameInContext("gradplan", context);
  LLVMTargetDataRef layout = LLVMCreateTargetDataLayout(machine);
  LLVMSetTarget(module, host.triple);
  LLVMSetModuleDataLayout(module, layout);
  for (int i = 0; i < c->kernels->functions.count; i++) {
    char name[32];
    kernel_name(name, i);
    if (c->unit_of[i] == number)
      llvm_translate(module, c->kernels->functions.items[i], name, u->values);
  }
  finish_module(u, module, machine, c->product);
  LLVMDisposeTargetData(layout);
  LLVMDisposeModule(module);
  LLVMDisposeTargetMachine(machine);
  LLVMContextDispose(context);
}

static void compile_units(void *context, int thread, int64_t begin, int64_t end) {
  (void)thread;
  for (int64_t i = begin; i < end; i++) compile_unit(context, (int)i);
}

static void drop_outputs(void *context) {
  const compilation *c = context;
  for (int i = 0; i < c->unit_count; i++)
    if (c->units[i].output) LLVMDisposeMemoryBuffer(c->units[i].output);
}

// Each kernel goes to the unit that has the least so far.
static compilation *plan_units(arena *a, const codegen_kernels *kernels, int threads) {
  int64_t total = 0, largest = 0;
  VEC_EACH (k, kernels->functions) {
    total += (*k)->value_count;
    largest = max_i64(largest, (*k)->value_count);
  }
  int count = (int)max_i64(
      min_i64(min_i64(threads, kernels->functions.count), total / MIN_VALUES_A_THREAD), 1);
  compilation *c = ARENA_NEW(a, compilation, 1);
  *c = (compilation){kernels, PRODUCT_OBJECT, ARENA_NEW(a, unit, count), count,
                     ARENA_NEW(a, int, kernels->functions.count)};
  for (int i = 0; i < count; i++) c->units[i].values = ARENA_NEW(a, LLVMValueRef, largest);
  int64_t *loads = ARENA_NEW(a, int64_t, count);
  for (int i = 0; i < kernels->functions.count; i++) {
    for (int u = 1; u < count; u++)
      if (loads[u] < loads[c->unit_of[i]]) c->unit_of[i] = u;
    loads[c->unit_of[i]] += kernels->functions.items[i]->value_count;
  }
  arena_defer(a, drop_outputs, c);
  return c;
}

static void compile(arena *a, compilation *c) {
  pool_retain();
  if (pool_enter(c->unit_count) > 1) {
    pool_run(compile_units, c, c->unit_count);
    pool_leave();
  } else {
    compile_units(c, 0, 0, c->unit_count);
  }
  pool_release();
  for (int i = 0; i < c->unit_count; i++)
    if (c->units[i].error.code) arena_fail_with(a, &c->units[i].error);
}

void llvm_print(text *out, const codegen_kernels *kernels, bool assembly) {
  compilation *c = plan_units(out->arena, kernels, 1);
  c->product = assembly ? PRODUCT_ASSEMBLY : PRODUCT_IR;
  compile(out->arena, c);
  LLVMMemoryBufferRef output = c->units[0].output;
  text_printf(out, "%.*s", (int)LLVMGetBufferSize(output), LLVMGetBufferStart(output));
}

// ---- Linking ----

static void keep_error(void *context, LLVMErrorRef error) { failed(context, error); }

static void drop_jit(void *jit) { failed(NULL, LLVMOrcDisposeLLJIT(jit)); }

image_kernel **llvm_compile(arena *a, const codegen_kernels *kernels, int threads, arena *keep) {
  compilation *c = plan_units(a, kernels, threads);
  compile(a, c);

  plan_error *error = ARENA_NEW(keep, plan_error, 1); // the JIT reports to it as long as it lives
  LLVMOrcLLJITRef jit = NULL;
  if (failed(error, LLVMOrcCreateLLJIT(&jit, NULL))) arena_fail_with(keep, error);
  arena_defer(keep, drop_jit, jit);
  LLVMOrcExecutionSessionSetErrorReporter(LLVMOrcLLJITGetExecutionSession(jit), keep_error, error);
  for (int i = 0; i < c->unit_count; i++) {
    failed(error,
           LLVMOrcLLJITAddObjectFile(jit, LLVMOrcLLJITGetMainJITDylib(jit), c->units[i].output));
    c->units[i].output = NULL; // the JIT has taken it
  }

  image_kernel **functions = ARENA_NEW(keep, image_kernel *, kernels->functions.count);
  for (int i = 0; i < kernels->functions.count; i++) {
    char name[32];
    LLVMOrcExecutorAddress address = 0;
    kernel_name(name, i);
    if (failed(error, LLVMOrcLLJITLookup(jit, &address, name))) arena_fail_with(keep, error);
    memcpy((void *)&functions[i], &address, sizeof address);
  }
  return functions;
}
