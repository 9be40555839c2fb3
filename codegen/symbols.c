#include "codegen/symbols.h"

#include "codegen/elf_object.h"
#include "ir/base/text.h"
#include "runtime/fork.h"
#include "runtime/plan.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

// ---- Names ----

#define PREFIX "gradplan_kernel_"
#define LETTERS_AND_DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

// A report's "#3 conv + relu: f32[8,16]" gives "_conv_relu_f32_8x16", which gdb needs no quotes
// for.
static void print_as_identifier(text *out, const char *report) {
  const char *shape = strrchr(report, '[');
  for (const char *at = report + strcspn(report, " "); *at;) {
    int length = (int)strspn(at, LETTERS_AND_DIGITS);
    if (length) text_printf(out, "%c%.*s", shape && at > shape + 1 ? 'x' : '_', length, at);
    at += length ? length : 1;
  }
}

const char **symbols_name_kernels(arena *a, const plan_t *plan, int count) {
  const char **reports = ARENA_NEW(a, const char *, count), **names = reports;
  for (int64_t i = plan ? plan->image->steps.count : 0; i-- > 0;) {
    const image_step *step = &plan->steps[i];
    if (step->kind == RUN_KERNEL && step->report >= 0)
      reports[step->code] = plan->strings + plan->reports[step->report].name;
  }
  for (int i = 0; i < count; i++) {
    text name = {a};
    text_printf(&name, PREFIX "%d", i);
    if (reports[i]) print_as_identifier(&name, reports[i]);
    names[i] = text_string(&name);
  }
  return names;
}

int symbols_kernel_number(const char *name) { return (int)strtol(name + strlen(PREFIX), NULL, 10); }

// ---- gdb ----

// gdb's JIT interface: it keeps a breakpoint on a function, and there reads a list of objects.
// It finds both by their names, in each library that has them. These are our own, because LLVM's
// list can be destroyed at exit before a plan is, and is locked by a mutex that we can't reach.
typedef struct gdb_entry {
  struct gdb_entry *next, *previous;
  const void *object;
  uint64_t size;
} gdb_entry;

enum { GDB_ADDED = 1, GDB_REMOVED = 2 };

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the names are gdb's
__attribute__((used)) static volatile struct {
  uint32_t version, action;
  gdb_entry *changed, *first;
} __jit_debug_descriptor = {1};

__attribute__((used, noinline)) static void __jit_debug_register_code(void) {
  __asm__ volatile("" ::: "memory");
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

static fork_mutex gdb_lock;

static void tell_gdb(gdb_entry *entry, uint32_t action) {
  fork_hold_off(); // a child must not find the list half changed
  fork_mutex_lock(&gdb_lock);
  bool adds = action == GDB_ADDED;
  if (adds) entry->next = __jit_debug_descriptor.first;
  if (entry->next) entry->next->previous = adds ? entry : entry->previous;
  if (entry->previous)
    entry->previous->next = entry->next;
  else
    __jit_debug_descriptor.first = adds ? entry : entry->next;
  __jit_debug_descriptor.changed = entry;
  __jit_debug_descriptor.action = action;
  __jit_debug_register_code();
  fork_mutex_unlock(&gdb_lock);
  fork_allow();
}

static void withdraw_from_gdb(void *entry) { tell_gdb(entry, GDB_REMOVED); }

// ---- perf ----

// perf looks for the names of a process's anonymous code in this file, and nowhere else. It lies in
// a shared folder, so it must be a plain file of the user's own. Profiling is no cause to fail.
static void append_to_perf_map(arena *a, void *object, uint64_t text_address) {
  text lines = {a};
  for (elf_function f = {0}; elf_next_function(object, &f);)
    text_printf(&lines, "%llx %llx %s\n", (unsigned long long)(text_address + f.offset),
                (unsigned long long)f.size, f.name);
  int descriptor = open(arena_printf(a, "/tmp/perf-%ld.map", (long)getpid()),
                        O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0600);
  if (descriptor < 0) return;
  struct stat status;
  if (fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode) && status.st_uid == geteuid() &&
      status.st_nlink == 1) {
    ssize_t written = write(descriptor, lines.data, lines.length);
    (void)written;
  }
  close(descriptor);
}

void symbols_announce(arena *a, void *object, size_t size, uint64_t text_address) {
  elf_section(object, ".text")->sh_addr = text_address;
  gdb_entry *entry = arena_copy(a, &(gdb_entry){.object = object, .size = size}, sizeof *entry);
  tell_gdb(entry, GDB_ADDED);
  arena_defer(a, withdraw_from_gdb, entry);
  const char *wanted = secure_getenv("GRADPLAN_PERF_MAP");
  if (wanted && strcmp(wanted, "1") == 0) append_to_perf_map(a, object, text_address);
}
