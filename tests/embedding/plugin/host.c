// usage: plugin_host PLUGIN [LIBLLVM]
// A program that links neither Gradplan nor LLVM. It loads a plug-in, uses it and unloads it
// several times. With LIBLLVM, it meanwhile compiles code of its own with that version of LLVM.
#include "tests/embedding/process.h"

#include <dlfcn.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define REQUIRE(holds) require(holds, #holds)

static void require(bool holds, const char *what) {
  if (holds) return;
  const char *cause = dlerror();
  fprintf(stderr, "failed: %s %s\n", what, cause ? cause : "");
  exit(EXIT_FAILURE);
}

// ---- The host's own LLVM, which has no headers here ----

static void *llvm;

static void *llvm_symbol(const char *name) {
  void *function = dlsym(llvm, name);
  require(function, name);
  return function;
}

#define CALL(result, name, parameters) ((result(*) parameters)llvm_symbol(name))
#ifdef __x86_64__
#define NATIVE "X86"
#else
#define NATIVE "AArch64"
#endif

static void use_own_llvm(void) {
  static const char source[] =
      "define i32 @twice(i32 %x) {\n %y = add i32 %x, %x\n ret i32 %y\n}\n";
  CALL(void, "LLVMInitialize" NATIVE "TargetInfo", (void))();
  CALL(void, "LLVMInitialize" NATIVE "Target", (void))();
  CALL(void, "LLVMInitialize" NATIVE "TargetMC", (void))();
  CALL(void, "LLVMInitialize" NATIVE "AsmPrinter", (void))();
  void *context = CALL(void *, "LLVMContextCreate", (void))(), *module, *engine;
  void *buffer = CALL(void *, "LLVMCreateMemoryBufferWithMemoryRangeCopy",
                      (const char *, size_t, const char *))(source, sizeof source - 1, "");
  char *message;
  REQUIRE(!CALL(int, "LLVMParseIRInContext",
                (void *, void *, void **, char **))(context, buffer, &module, &message));
  REQUIRE(!CALL(int, "LLVMCreateJITCompilerForModule",
                (void **, void *, unsigned, char **))(&engine, module, 2, &message));
  void *twice = CALL(void *, "LLVMGetFunctionAddress", (void *, const char *))(engine, "twice");
  REQUIRE(((int (*)(int))twice)(21) == 42);
  CALL(void, "LLVMDisposeExecutionEngine", (void *))(engine);
  CALL(void, "LLVMContextDispose", (void *))(context);
}

// ---- The plug-in ----

static float load_train_and_unload(const char *path, bool forget) {
  void *plugin = dlopen(path, RTLD_NOW);
  REQUIRE(plugin);
  float (*train)(bool) = (float (*)(bool))dlsym(plugin, "plugin_train");
  REQUIRE(train);
  float loss = train(forget);
  if (llvm) use_own_llvm();
  REQUIRE(dlclose(plugin) == 0);

  REQUIRE(!dlopen(path, RTLD_NOW | RTLD_NOLOAD));
  REQUIRE(count_lines("/proc/self/maps", "/libgradplan") == 0);
  REQUIRE(wait_for_workers(0));
  pid_t child = fork(); // no handler may be left pointing into the library
  if (child == 0) _exit(0);
  int status;
  REQUIRE(waitpid(child, &status, 0) == child && status == 0);
  return loss;
}

int main(int argc, char **argv) {
  REQUIRE(argc > 1);
  if (argc > 2) {
    llvm = dlopen(argv[2], RTLD_NOW | RTLD_GLOBAL); // in front of the plug-in's, if symbols clash
    if (!llvm) printf("skipped: %s\n", dlerror());
    if (!llvm) return 77;
    use_own_llvm();
  }
  float loss = load_train_and_unload(argv[1], false);
  REQUIRE(loss > 0 && loss < logf(10));
  int descriptors = count_entries("/proc/self/fd");
  for (int round = 0; round < 2; round++) REQUIRE(load_train_and_unload(argv[1], false) == loss);
  if (!TEST_SANITIZED) REQUIRE(load_train_and_unload(argv[1], true) == loss); // that one leaks
  REQUIRE(count_entries("/proc/self/fd") == descriptors);
  return EXIT_SUCCESS;
}
