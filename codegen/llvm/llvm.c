// Compiling kernels to objects. A fatal error inside LLVM ends the process, so it is given no
// cause: every module is verified, and its other errors are caught by handlers of our own.
#include "codegen/llvm/llvm.h"

#include "codegen/llvm/targets.h"
#include "codegen/llvm/translate.h"
#include "codegen/maths/maths.h"
#include "codegen/symbols.h"
#include "runtime/plan.h"
#include "runtime/system/fork.h"
#include "runtime/system/pool.h"

#include <llvm-c/Analysis.h>
#include <llvm-c/DebugInfo.h>
#include <llvm-c/Target.h>
#include <llvm-c/Transforms/PassBuilder.h>
#include <string.h>

// The builder has already shared and hoisted what it can. This leaves variables to put in registers
// and address sums to share; a longer pipeline makes no faster code, and doubles the compile time.
#define PIPELINE "function(mem2reg,early-cse)"

// A thread takes at least this many kernel IR values to compile. Fewer don't repay its set-up.
#define MIN_VALUES_A_THREAD 150

// Each thread makes one object, of its share of the kernels.
typedef struct unit {
  LLVMValueRef *values;
  LLVMMemoryBufferRef output;
  plan_error error;
} unit;

typedef enum product { PRODUCT_OBJECT, PRODUCT_ASSEMBLY, PRODUCT_IR } product;

typedef struct compilation {
  const codegen_kernels *kernels;
  const char **names;
  const kir_function *far_angles; // each unit that calls it has a copy
  llvm_target target;
  product product;
  unit *units;
  int unit_count;
  int *unit_of; // by kernel

  // An export is one unit.
  const char *symbol, *bundle_section;
  LLVMValueRef *fields; // of its plan_exported
} compilation;

// ---- What a module has besides its kernels ----

// A compile unit, though empty, makes LLVM describe each frame in .debug_frame, for a debugger's
// backtraces. An .eh_frame would be registered with the unwinder, and slow the host's exceptions.
static void describe_frames(LLVMModuleRef module) {
  static const char flag[] = "Debug Info Version", name[] = "gradplan";
  LLVMValueRef version = LLVMConstInt(LLVMInt32TypeInContext(LLVMGetModuleContext(module)),
                                      LLVMDebugMetadataVersion(), false);
  LLVMAddModuleFlag(module, LLVMModuleFlagBehaviorWarning, flag, strlen(flag),
                    LLVMValueAsMetadata(version));
  LLVMDIBuilderRef builder = LLVMCreateDIBuilder(module);
  LLVMDIBuilderCreateCompileUnit(builder, LLVMDWARFSourceLanguageC,
                                 LLVMDIBuilderCreateFile(builder, name, strlen(name), "", 0), "", 0,
                                 true, "", 0, 0, "", 0, LLVMDWARFEmissionLineTablesOnly, 0, false,
                                 false, "", 0, "", 0);
  LLVMDIBuilderFinalize(builder);
  LLVMDisposeDIBuilder(builder);
}

// Its symbol is local, so that many exports link into one program, and it unwinds like C.
static void adapt_for_export(LLVMValueRef kernel, const char *tuning) {
  enum { FROM_ANY_INSTRUCTION = 2 };
  LLVMContextRef context = LLVMGetTypeContext(LLVMTypeOf(kernel));
  LLVMSetLinkage(kernel, LLVMInternalLinkage);
  LLVMAddTargetDependentFunctionAttr(kernel, "tune-cpu", tuning);
  unsigned unwinds = LLVMGetEnumAttributeKindForName("uwtable", strlen("uwtable"));
  LLVMAddAttributeAtIndex(kernel, (LLVMAttributeIndex)LLVMAttributeFunctionIndex,
                          LLVMCreateEnumAttribute(context, unwinds, FROM_ANY_INSTRUCTION));
}

static LLVMValueRef add_constant(LLVMModuleRef module, const char *name, LLVMValueRef value) {
  LLVMValueRef global = LLVMAddGlobal(module, LLVMTypeOf(value), name);
  LLVMSetInitializer(global, value);
  LLVMSetGlobalConstant(global, true);
  return global;
}

// A plan_exported. One byte stands for the bundle, which LLVM would copy many times.
static void define_export(const compilation *c, LLVMModuleRef module) {
  LLVMContextRef context = LLVMGetModuleContext(module);
  c->fields[0] = add_constant(module, "", LLVMConstInt(LLVMInt8TypeInContext(context), 1, false));
  LLVMSetLinkage(c->fields[0], LLVMPrivateLinkage);
  LLVMSetSection(c->fields[0], c->bundle_section);
  LLVMSetAlignment(c->fields[0], MEM_ALIGNMENT);
  unsigned count = 1 + (unsigned)c->kernels->functions.count;
  add_constant(module, c->symbol, LLVMConstStructInContext(context, c->fields, count, false));
}

// ---- Compiling ----

static void take_message(unit *u, bool is_error, char *message) {
  if (is_error && !u->error.code) error_set(&u->error, PLAN_INTERNAL_ERROR, "LLVM: %s", message);
  LLVMDisposeMessage(message);
}

static void on_diagnostic(LLVMDiagnosticInfoRef info, void *u) {
  take_message(u, LLVMGetDiagInfoSeverity(info) == LLVMDSError, LLVMGetDiagInfoDescription(info));
}

static void finish_module(unit *u, LLVMModuleRef module, LLVMTargetMachineRef generator,
                          product wanted) {
  char *message = NULL;
  bool invalid = LLVMVerifyModule(module, LLVMReturnStatusAction, &message);
  take_message(u, invalid, message);
  if (invalid) return;
  LLVMPassBuilderOptionsRef options = LLVMCreatePassBuilderOptions();
  llvm_failed(&u->error, LLVMRunPasses(module, PIPELINE, generator, options));
  LLVMDisposePassBuilderOptions(options);
  if (wanted == PRODUCT_IR) {
    message = LLVMPrintModuleToString(module);
    u->output = LLVMCreateMemoryBufferWithMemoryRangeCopy(message, strlen(message), "");
    LLVMDisposeMessage(message);
  } else if (LLVMTargetMachineEmitToMemoryBuffer(
                 generator, module, wanted == PRODUCT_OBJECT ? LLVMObjectFile : LLVMAssemblyFile,
                 &message, &u->output)) {
    take_message(u, true, message);
  }
}

static void compile_unit(const compilation *c, int number) {
  unit *u = &c->units[number];
  const llvm_target *target = &c->target;
  LLVMContextRef context = LLVMContextCreate();
  LLVMContextSetDiagnosticHandler(context, on_diagnostic, u);
  LLVMTargetMachineRef generator =
      LLVMCreateTargetMachine(target->generator, target->triple, target->cpu, target->features,
                              LLVMCodeGenLevelDefault, LLVMRelocPIC, LLVMCodeModelSmall);
  LLVMModuleRef module = LLVMModuleCreateWithNameInContext("gradplan", context);
  LLVMTargetDataRef layout = LLVMCreateTargetDataLayout(generator);
  LLVMSetTarget(module, target->triple);
  LLVMSetModuleDataLayout(module, layout);
  for (int i = 0; i < c->kernels->functions.count; i++) {
    if (c->unit_of[i] != number) continue;
    LLVMValueRef kernel =
        llvm_translate(module, target, c->kernels->functions.items[i], c->names[i], u->values);
    if (c->symbol) adapt_for_export(c->fields[1 + i] = kernel, target->tuning);
  }
  LLVMValueRef routine = llvm_translate_far_angles(module, target, c->far_angles, u->values);
  if (routine && c->symbol) adapt_for_export(routine, target->tuning);
  if (c->symbol)
    define_export(c, module);
  else if (c->product == PRODUCT_OBJECT)
    describe_frames(module);
  finish_module(u, module, generator, c->product);
  LLVMDisposeTargetData(layout);
  LLVMDisposeModule(module);
  LLVMDisposeTargetMachine(generator);
  LLVMContextDispose(context);
}

static void compile_units(void *context, int thread, int64_t begin, int64_t end) {
  (void)thread;
  fork_hold_off();
  for (int64_t i = begin; i < end; i++) compile_unit(context, (int)i);
  fork_allow();
}

static void drop_outputs(void *context) {
  const compilation *c = context;
  for (int i = 0; i < c->unit_count; i++)
    if (c->units[i].output) LLVMDisposeMemoryBuffer(c->units[i].output);
}

// Each kernel goes to the unit that has the least so far.
static compilation *plan_units(arena *a, const codegen_kernels *kernels, const plan_t *plan,
                               const machine *m) {
  int threads = plan && !m ? plan->stats.threads : 1;
  const kir_function *far_angles = maths_far_angles(a, kernels->target);
  int64_t total = 0, largest = far_angles->value_count, wanted = 0;
  VEC_EACH (k, kernels->functions) {
    if (!*k) continue;
    wanted++;
    total += (*k)->value_count;
    largest = max_i64(largest, (*k)->value_count);
  }
  int count = (int)max_i64(min_i64(min_i64(threads, wanted), total / MIN_VALUES_A_THREAD), 1);
  compilation *c = ARENA_NEW(a, compilation, 1);
  *c = (compilation){kernels, .far_angles = far_angles, .product = PRODUCT_OBJECT,
                     .unit_count = count};
  c->names = symbols_name_kernels(a, plan, kernels->functions.count);
  c->target = llvm_target_for(a, m);
  c->units = ARENA_NEW(a, unit, count);
  c->unit_of = ARENA_NEW(a, int, kernels->functions.count);
  for (int i = 0; i < count; i++) c->units[i].values = ARENA_NEW(a, LLVMValueRef, largest);
  int64_t *loads = ARENA_NEW(a, int64_t, count);
  for (int i = 0; i < kernels->functions.count; i++) {
    if (!kernels->functions.items[i]) {
      c->unit_of[i] = -1;
      continue;
    }
    for (int u = 1; u < count; u++)
      if (loads[u] < loads[c->unit_of[i]]) c->unit_of[i] = u;
    loads[c->unit_of[i]] += kernels->functions.items[i]->value_count;
  }
  arena_defer(a, drop_outputs, c);
  return c;
}

static void compile(arena *a, compilation *c) {
  pool_run_once(c->unit_count, compile_units, c, c->unit_count);
  for (int i = 0; i < c->unit_count; i++)
    if (c->units[i].error.code) arena_fail_with(a, &c->units[i].error);
}

void llvm_print(text *out, const codegen_kernels *kernels, bool assembly) {
  compilation *c = plan_units(out->arena, kernels, NULL, NULL);
  c->product = assembly ? PRODUCT_ASSEMBLY : PRODUCT_IR;
  compile(out->arena, c);
  LLVMMemoryBufferRef output = c->units[0].output;
  text_printf(out, "%.*s", (int)LLVMGetBufferSize(output), LLVMGetBufferStart(output));
}

static codegen_binary binary_of(arena *a, const compilation *c, int number) {
  LLVMMemoryBufferRef output = c->units[number].output;
  codegen_binary binary = {.bytes = LLVMGetBufferStart(output), .size = LLVMGetBufferSize(output)};
  for (int i = 0; i < c->kernels->functions.count; i++)
    if (c->unit_of[i] == number) VEC_PUSH(a, binary.kernels, i);
  return binary;
}

codegen_binaries llvm_compile(arena *a, const codegen_kernels *kernels, const plan_t *plan) {
  compilation *c = plan_units(a, kernels, plan, NULL);
  compile(a, c);
  codegen_binaries binaries = {0};
  for (int i = 0; i < c->unit_count; i++) VEC_PUSH(a, binaries, binary_of(a, c, i));
  return binaries;
}

codegen_binary llvm_compile_export(arena *a, const codegen_kernels *kernels, const plan_t *plan,
                                   const machine *m, const char *symbol, const char **out_section) {
  compilation *c = plan_units(a, kernels, plan, m);
  c->symbol = symbol;
  // On x86-64, linkers put this section last, where gigabytes of it part no code from its data.
  c->bundle_section = *out_section = m->family == FAMILY_X86_64 ? ".lrodata" : ".rodata.gradplan";
  c->fields = ARENA_NEW(a, LLVMValueRef, 1 + kernels->functions.count);
  compile(a, c);
  return binary_of(a, c, 0);
}
