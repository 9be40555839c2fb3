// A stand-in for NVRTC, which compiles a CUDA unit as C for the host. Only what no macro of shim.h
// can express is rewritten, and every line keeps its number.
//
// tcc takes milliseconds over a unit, and is the default. STANDIN_OPTIMIZE=1 chooses the build's
// own compiler, whose code is several times faster and also traps on undefined arithmetic.
// STANDIN_O0=1 keeps just the traps, since it takes minutes to optimize a long unrolled kernel.
// With STANDIN_PTX=1, the real NVRTC compiles the unit first, and its PTX is what runs.
// STANDIN_BARRIERS=1 looks for races in shared memory without that.
#include "tests/cuda/standin/machine.h"
#include "tests/cuda/standin/ptx.h"

#include <ctype.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <nvrtc.h>
#include <spawn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

struct _nvrtcProgram { // NOLINT(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
  char *source, *log, *binary;
  size_t binary_bytes;
};

static const int architectures[] = {75, 80, 86, 87, 89, 90, 100, 120};
#define ARCHITECTURES ((int)(sizeof architectures / sizeof *architectures))

// ---- From CUDA C++ to C ----

static bool starts(const char *text, const char *prefix) {
  return !strncmp(text, prefix, strlen(prefix));
}

static bool is_set(const char *variable) {
  const char *value = getenv(variable);
  return value && *value == '1';
}

static const char *name_before(const char *end) {
  while (isalnum((unsigned char)end[-1]) || end[-1] == '_') end--;
  return end;
}

// `extern __shared__ __align__(16) T name[];` becomes a pointer. Returns where it ends.
static const char *write_shared(FILE *out, const char *rest) {
  const char *brackets = rest + strcspn(rest, "[;"), *name = name_before(brackets);
  fprintf(out, "%.*s*const %.*s = shim->shared", (int)(name - rest), rest, (int)(brackets - name),
          name);
  return starts(brackets, "[]") ? brackets + 2 : brackets;
}

static void write_body(FILE *out, const char *source) {
  static const char linkage[] = "extern \"C\"", shared[] = "extern __shared__";
  for (const char *found; (found = strstr(source, "extern "));) {
    fwrite(source, 1, (size_t)(found - source), out);
    if (starts(found, linkage))
      source = found + strlen(linkage);
    else if (starts(found, shared))
      source = write_shared(out, found + strlen(shared));
    else
      source = found + fprintf(out, "extern ");
  }
  fputs(source, out);
}

// Shows the driver each `((T *)(shared + N))[i]`, which may stand behind `*(WIDE *)&`. One that
// starts its line is written.
static char *with_touches(const char *source) {
  char *text = NULL;
  size_t size = 0;
  FILE *out = open_memstream(&text, &size);
  if (!out) abort();
  for (const char *found; (found = strstr(source, " *)(shared + "));) {
    const char *start = name_before(found), *end = found + strcspn(found, "]\n");
    bool is_element = starts(start - 2, "((") && *end == ']';
    if (is_element) start -= 2;
    if (is_element && start[-1] == '&')
      while (!starts(start, "*(")) start--;
    const char *before = start - 1;
    while (*before == ' ') before--;
    if (is_element)
      fprintf(out, "%.*sSHIM_TOUCH(%.*s], %d)", (int)(start - source), source, (int)(end - start),
              start, *before == '\n');
    else
      fprintf(out, "%.*s", (int)(end + 1 - source), source);
    source = end + 1;
  }
  fputs(source, out);
  fclose(out);
  return text;
}

// A function that calls the kernel declared at `at`, and its row in `table`.
static void write_caller(FILE *out, FILE *table, const char *at) {
  const char *open = strchr(at, '(');
  long most_threads = SHIM_MAX_THREADS;
  if (open && starts(name_before(open), "__launch_bounds__")) {
    most_threads = strtol(open + 1, NULL, 10);
    open = strchr(open + 1, '(');
  }
  if (!open) return;
  const char *name = name_before(open);
  int length = (int)(open - name), count = 0;
  fprintf(out, "static void shim_call_%.*s(void **a) { %.*s(", length, name, length, name);
  fprintf(table, "{\"%.*s\", shim_call_%.*s, \"", length, name, length, name);
  for (const char *c = open; (*c == '(' && c[1] != ')') || *c == ','; count++) {
    size_t size = strcspn(++c, ",)");
    bool is_const = memmem(c, size, "const ", strlen("const "));
    fputc(!memmem(c, size, "__restrict__", strlen("__restrict__")) ? '-'
          : is_const                                               ? 'r'
                                                                   : 'w',
          table);
    fprintf(out, "%sa[%d]", count ? ", " : "", count);
    if (!memchr(c, '*', size)) fputs("\n#error a kernel takes only pointers\n", out);
    c += size;
  }
  fputs("); }\n", out);
  if (count > SHIM_MAX_PARAMETERS) fputs("#error a kernel's parameters exceed 4 KiB\n", out);
  fprintf(table, "\", %ld},\n", most_threads);
}

static void write_unit(FILE *out, const char *source) {
  fputs("#include \"" STANDIN_SHIM "\"\n#line 1 \"unit.cu\"\n", out);
  char *touched = is_set("STANDIN_BARRIERS") ? with_touches(source) : NULL;
  write_body(out, touched ? touched : source);
  free(touched);
  fputs("\n", out);
  char *rows = NULL;
  size_t size = 0;
  FILE *table = open_memstream(&rows, &size);
  if (!table) abort();
  for (const char *at = source; (at = strstr(at, "__global__")); at++) write_caller(out, table, at);
  fclose(table);
  fprintf(out, "shim_kernel shim_kernels[] = {%s{0}};\n", rows);
  free(rows);
}

// ---- Running the compiler ----

// The whole file, after `gap` bytes and before a 0.
static char *read_all(int file, size_t gap, size_t *out_bytes) {
  if (file < 0) abort();
  *out_bytes = (size_t)lseek(file, 0, SEEK_END);
  char *bytes = calloc(gap + *out_bytes + 1, 1);
  if (!bytes || pread(file, bytes + gap, *out_bytes, 0) < 0) abort();
  return bytes;
}

static bool run_compiler(int input, const char *output, int log, bool quickly) {
  const char *level = is_set("STANDIN_O0") ? "-O0" : "-O1";
  // clang-format off
  const char *quick[] = {STANDIN_TCC, "-shared", "-Wl,-Bsymbolic", "-Werror", "-", "-o", output, NULL};
  const char *optimizing[] = {
      STANDIN_CC, "-shared", "-fPIC", level, "-pipe", "-march=native", "-ffp-contract=off",
      "-fno-math-errno", "-fno-strict-aliasing", "-Werror=implicit-function-declaration",
      "-fsanitize=alignment,signed-integer-overflow,shift-exponent",
      "-fsanitize-undefined-trap-on-error", "-xc", "-", "-o", output, "-lm", NULL};
  // clang-format on
  const char **command = quickly ? quick : optimizing;
  if (lseek(input, 0, SEEK_SET) || lseek(log, 0, SEEK_SET) || ftruncate(log, 0)) abort();

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, log, STDERR_FILENO);
  pid_t child = 0;
  int status = posix_spawn(&child, command[0], &actions, NULL, (char **)command, environ);
  posix_spawn_file_actions_destroy(&actions);
  return !status && waitpid(child, &status, 0) == child && !status;
}

static nvrtcResult compile(nvrtcProgram program, int architecture) {
  const char *folder = getenv("TMPDIR");
  char path[4096];
  snprintf(path, sizeof path, "%s/standin-XXXXXX", folder && *folder ? folder : "/tmp");
  int log = memfd_create("log", MFD_CLOEXEC);
  FILE *input = fdopen(memfd_create("unit", MFD_CLOEXEC), "w");
  if (!input || log < 0 || close(mkostemp(path, O_CLOEXEC))) abort();
  write_unit(input, program->source);
  fflush(input);
  bool quickly = *STANDIN_TCC && !is_set("STANDIN_OPTIMIZE");
  // tcc cannot make a call with hundreds of arguments.
  bool compiled = (quickly && run_compiler(fileno(input), path, log, true)) ||
                  run_compiler(fileno(input), path, log, false);
  fclose(input);

  size_t bytes = 0;
  program->log = read_all(log, 0, &bytes);
  close(log);
  if (compiled) {
    int output = open(path, O_RDONLY | O_CLOEXEC);
    program->binary = read_all(output, sizeof(shim_binary), &bytes);
    program->binary_bytes = sizeof(shim_binary) + bytes;
    memcpy(program->binary, &(shim_binary){SHIM_MAGIC, architecture, (long)bytes},
           sizeof(shim_binary));
    close(output);
  }
  unlink(path);
  return compiled ? NVRTC_SUCCESS : NVRTC_ERROR_COMPILATION;
}

// ---- By way of the real NVRTC ----

#define MAX_OPTIONS 16
#define REAL(name) ((__typeof__(name) *)dlsym(library, #name))

// Replaces the program's source with its PTX, as C.
static void pass_through_ptx(nvrtcProgram program, int count, const char *const *options) {

  void *library = dlopen(STANDIN_TOOLKIT "/libnvrtc.so", RTLD_NOW);
  // The first option is the architecture. A virtual one spares the assembler.
  char virtual[64];
  const char *own[MAX_OPTIONS] = {virtual};
  snprintf(virtual, sizeof virtual, "-arch=compute_%s", strchr(options[0], '_') + 1);
  if (count > MAX_OPTIONS) abort();
  for (int i = 1; i < count; i++) own[i] = options[i];
  nvrtcProgram real = NULL;
  size_t bytes = 0;
  if (!library || REAL(nvrtcCreateProgram)(&real, program->source, "unit.cu", 0, NULL, NULL) ||
      REAL(nvrtcCompileProgram)(real, count, own) || REAL(nvrtcGetPTXSize)(real, &bytes)) {
    fputs("stand-in: the real NVRTC is missing, or rejects a unit\n", stderr);
    abort();
  }
  char *ptx = malloc(bytes);
  if (!ptx || REAL(nvrtcGetPTX)(real, ptx) || REAL(nvrtcDestroyProgram)(&real)) abort();
  free(program->source);
  program->source = ptx_as_c(ptx);
  free(ptx);
}

// ---- The interface ----

nvrtcResult nvrtcVersion(int *major, int *minor) {
  *major = STANDIN_MAJOR;
  *minor = 99; // no real one's, so that a cache keeps the two apart
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetNumSupportedArchs(int *numArchs) {
  *numArchs = ARCHITECTURES;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetSupportedArchs(int *supportedArchs) {
  memcpy(supportedArchs, architectures, sizeof architectures);
  return NVRTC_SUCCESS;
}

const char *nvrtcGetErrorString(nvrtcResult result) {
  return result == NVRTC_ERROR_COMPILATION      ? "NVRTC_ERROR_COMPILATION"
         : result == NVRTC_ERROR_INVALID_OPTION ? "NVRTC_ERROR_INVALID_OPTION"
                                                : "NVRTC_ERROR";
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram *prog, const char *src, const char *name,
                               int numHeaders, const char *const *headers,
                               const char *const *includeNames) {
  (void)name, (void)headers, (void)includeNames;
  if (!src || numHeaders || strstr(src, "#include")) return NVRTC_ERROR_INVALID_INPUT;
  if (!(*prog = calloc(1, sizeof **prog)) || !((*prog)->source = strdup(src))) abort();
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram *prog) {
  if (!*prog) return NVRTC_ERROR_INVALID_PROGRAM;
  free((*prog)->source);
  free((*prog)->log);
  free((*prog)->binary);
  free(*prog);
  *prog = NULL;
  return NVRTC_SUCCESS;
}

// Only the architecture matters here: the real NVRTC judges the other options, in tests of its own.
nvrtcResult nvrtcCompileProgram(nvrtcProgram prog, int numOptions, const char *const *options) {
  long architecture = 0;
  for (int i = 0; i < numOptions; i++)
    if (starts(options[i], "--gpu-architecture="))
      architecture = strtol(options[i] + strcspn(options[i], "0123456789"), NULL, 10);
  if (is_set("STANDIN_PTX")) pass_through_ptx(prog, numOptions, options);
  for (int i = 0; i < ARCHITECTURES; i++)
    if (architectures[i] == architecture) return compile(prog, architectures[i]);
  prog->log = strdup("nvrtc: error: invalid value for --gpu-architecture");
  return NVRTC_ERROR_INVALID_OPTION;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram prog, size_t *logSizeRet) {
  *logSizeRet = (prog->log ? strlen(prog->log) : 0) + 1;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram prog, char *log) {
  const char *text = prog->log ? prog->log : "";
  memcpy(log, text, strlen(text) + 1);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram prog, size_t *cubinSizeRet) {
  *cubinSizeRet = prog->binary_bytes;
  return prog->binary ? NVRTC_SUCCESS : NVRTC_ERROR_INVALID_PROGRAM;
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram prog, char *cubin) {
  if (!prog->binary) return NVRTC_ERROR_INVALID_PROGRAM;
  memcpy(cubin, prog->binary, prog->binary_bytes);
  return NVRTC_SUCCESS;
}

static const char no_ptx[] = "// The stand-in for NVRTC makes no PTX.\n";

nvrtcResult nvrtcGetPTXSize(nvrtcProgram prog, size_t *ptxSizeRet) {
  (void)prog;
  *ptxSizeRet = sizeof no_ptx;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetPTX(nvrtcProgram prog, char *ptx) {
  (void)prog;
  memcpy(ptx, no_ptx, sizeof no_ptx);
  return NVRTC_SUCCESS;
}
