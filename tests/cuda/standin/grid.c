// Runs a kernel's grid: one block at a time, with a fiber for each thread.
//
// Each thread runs as far ahead of its warp as it can, and each warp of its block, in an order that
// changes at every turn. So a read that no barrier orders after its write comes too early, and gets
// garbage.
#include "tests/cuda/standin/driver.h"

#include <fenv.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SHARED_ALIGNMENT 16
#define SHARED_MARGIN 256
#define GARBAGE 0xff
#define MAX_COPIES 256 // that a thread has under way

typedef struct copy {
  void *to;
  const void *from;
  int bytes, given, group;
} copy;

typedef enum thread_state { READY, MEETING, AT_BARRIER, EXITED } thread_state;

typedef struct thread {
  thread_state state;
  shim_index index;
  char *stack; // once it has started
  fiber fiber;
  int line; // where it waits
  shim_meeting meeting;
  unsigned mask, source;
  unsigned long long given, received;
  int copy_count, groups;
} thread;

// The driver's lock is held, so one grid runs at a time.
static const grid *running;
static thread threads[SHIM_MAX_THREADS], *current;
static copy copies[SHIM_MAX_THREADS][MAX_COPIES];
static fiber scheduler;
static char *stacks[SHIM_MAX_THREADS], *shared_region;
static int idle_stacks;
static uint64_t random_state;
static _Thread_local sigjmp_buf *escape;
static CUresult failure;
static char failure_text[160];

__attribute__((format(printf, 2, 3))) static _Noreturn void fail(CUresult status,
                                                                 const char *format, ...) {
  va_list args;
  va_start(args, format);
  vsnprintf(failure_text, sizeof failure_text, format, args);
  va_end(args);
  failure = status;
  siglongjmp(*escape, 1);
}

// ---- Orders ----

// A walk over 0 to count - 1.
typedef struct walk {
  uint64_t at, stride, count;
} walk;

static uint64_t random_below(uint64_t bound) {
  random_state = random_state * 6364136223846793005U + 1442695040888963407U;
  return (random_state >> 32) * bound >> 32;
}

static uint64_t common_divisor(uint64_t a, uint64_t b) { return b ? common_divisor(b, a % b) : a; }

static walk walk_over(uint64_t count) {
  if (standin()->order == STANDIN_FORWARD) return (walk){count - 1, 1, count};
  if (standin()->order == STANDIN_REVERSE) return (walk){0, count - 1, count};
  walk w = {random_below(count), random_below(count), count};
  if (count == SHIM_WARP)
    w.stride |= 1;
  else
    while (common_divisor(w.stride, count) != 1) w.stride++;
  return w;
}

static uint64_t walk_next(walk *w) {
  w->at += w->stride;
  if (w->at >= w->count) w->at -= w->count;
  return w->at;
}

static shim_index index_in(shim_index shape, uint64_t flat) {
  return (shim_index){flat % shape.x, flat / shape.x % shape.y, flat / shape.x / shape.y};
}

// ---- What a thread calls ----

static void pause_thread(thread_state state, int line) {
  current->state = state;
  current->line = line;
  fiber_switch(&current->fiber, scheduler);
}

static void thread_main(void) {
  running->kernel->call(running->arguments);
  pause_thread(EXITED, 0);
}

static void barrier(int line) { pause_thread(AT_BARRIER, line); }

static unsigned long long meet(shim_meeting meeting, unsigned mask, unsigned long long value,
                               unsigned source, int line) {
  if (!(mask >> grid_machine.lane & 1))
    fail(CUDA_ERROR_LAUNCH_FAILED, "line %d: the mask %#x leaves out its own lane", line, mask);
  current->meeting = meeting;
  current->mask = mask;
  current->source = source % SHIM_WARP;
  current->given = value;
  pause_thread(MEETING, line);
  return current->received;
}

static void misaligned(unsigned long bytes) {
  fail(CUDA_ERROR_MISALIGNED_ADDRESS, "a misaligned access of %lu bytes", bytes);
}

static void race(int in_shared_memory) {
  fail(CUDA_ERROR_LAUNCH_FAILED, "a race in %s memory", in_shared_memory ? "shared" : "global");
}

static void *touch(const void *at, unsigned long bytes, int writes) {
  size_t offset = (size_t)((const char *)at - shared_region);
  if (races_touch(offset, bytes, (uint32_t)(current - threads), writes)) race(true);
  return (void *)at;
}

// A copy spoils its place at once, and arrives as late as it may.
static void start_copy(void *to, const void *from, int bytes, int given) {
  if ((uintptr_t)to % bytes || (given && (uintptr_t)from % bytes)) misaligned(bytes);
  if (current->copy_count == MAX_COPIES) fail(CUDA_ERROR_LAUNCH_FAILED, "too many copies at once");
  memset(touch(to, bytes, true), GARBAGE, bytes);
  copies[current - threads][current->copy_count++] =
      (copy){to, from, bytes, given, current->groups};
}

static void commit_copies(void) { current->groups++; }

static void await_copies(int pending) {
  copy *own = copies[current - threads], *next = own, *end = own + current->copy_count;
  for (; next < end && next->group < current->groups - pending; next++) {
    memset(touch(next->to, next->bytes, true), 0, next->bytes);
    if (next->given) memcpy(next->to, next->from, next->given);
  }
  current->copy_count = (int)(end - next);
  memmove(own, next, current->copy_count * sizeof *own);
}

shim_machine grid_machine = {.barrier = barrier,
                             .meet = meet,
                             .start_copy = start_copy,
                             .commit_copies = commit_copies,
                             .await_copies = await_copies,
                             .misaligned = misaligned,
                             .touch = touch,
                             .race = race};

// ---- Warps ----

static void release_stack(thread *t) {
  if (t->stack) stacks[idle_stacks++] = t->stack;
  t->stack = NULL;
}

static void resume(thread *t, unsigned lane_number) {
  if (!t->stack) {
    t->stack = idle_stacks ? stacks[--idle_stacks] : guarded_map(FIBER_STACK_BYTES);
    if (!t->stack) abort();
    t->copy_count = t->groups = 0;
    t->fiber = fiber_make(t->stack, thread_main);
  }
  current = t;
  grid_machine.thread = t->index;
  grid_machine.lane = lane_number;
  grid_machine.stack = t->stack;
  grid_machine.stack_end = t->stack + FIBER_STACK_BYTES;
  fiber_switch(&scheduler, t->fiber);
  if (t->state == EXITED) release_stack(t);
}

static void work_together(thread *warp, const thread *host) {
  shim_fragments *lanes[SHIM_WARP];
  for (int i = 0; i < SHIM_WARP; i++) {
    if (warp[i].state == EXITED || warp[i].line != host->line)
      fail(CUDA_ERROR_LAUNCH_FAILED, "line %d: not every lane of the warp comes", host->line);
    lanes[i] = (shim_fragments *)(uintptr_t)warp[i].given; // NOLINT(performance-no-int-to-ptr)
    if (host->meeting > SHIM_TRANSPOSES) continue;
    if ((uintptr_t)lanes[i]->row % 16) misaligned(16);
    current = &warp[i];
    touch(lanes[i]->row, 16, false);
  }
  tensor_cores_run(host->meeting, lanes);
}

// Ends the meeting that `host` waits in, if every lane of its mask has come or exited.
static bool try_meeting(thread *warp, const thread *host) {
  unsigned present = 0, votes = 0;
  for (int i = 0; i < SHIM_WARP; i++) {
    const thread *t = &warp[i];
    if (!(host->mask >> i & 1) || t->state == EXITED) continue;
    if (t->state != MEETING || t->mask != host->mask || t->meeting != host->meeting) return false;
    present |= 1U << i;
    votes |= (unsigned)(t->given != 0) << i;
  }
  if (host->meeting >= SHIM_MATRICES) work_together(warp, host);
  for (int i = 0; i < SHIM_WARP; i++) {
    thread *t = &warp[i];
    if (!(present >> i & 1)) continue;
    t->state = READY;
    t->received = t->meeting == SHIM_BALLOT  ? votes
                  : present >> t->source & 1 ? warp[t->source].given
                                             : ~0ULL;
  }
  return true;
}

// Runs a warp until each thread has exited or reached a barrier.
static void run_warp(thread *warp) {
  for (bool moved = true; moved;) {
    walk lanes = walk_over(SHIM_WARP);
    for (int i = 0; i < SHIM_WARP; i++) {
      unsigned next = (unsigned)walk_next(&lanes);
      if (warp[next].state == READY) resume(&warp[next], next);
    }
    const thread *stuck = NULL;
    moved = false;
    for (const thread *t = warp; t < warp + SHIM_WARP; t++) {
      if (t->state != MEETING) continue;
      if (try_meeting(warp, t))
        moved = true;
      else
        stuck = t;
    }
    if (stuck && !moved)
      fail(CUDA_ERROR_LAUNCH_FAILED, "line %d: not every lane of the mask %#x comes", stuck->line,
           stuck->mask);
  }
}

// ---- Blocks ----

static void run_block(int count) {
  int warps = (count + SHIM_WARP - 1) / SHIM_WARP;
  for (int i = 0; i < warps * SHIM_WARP; i++) threads[i].state = i < count ? READY : EXITED;
  races_start_block();
  for (;;) {
    walk order = walk_over(warps);
    for (int i = 0; i < warps; i++) run_warp(threads + SHIM_WARP * walk_next(&order));
    for (int i = 1; i < count; i++)
      if (threads[i].line != threads[0].line)
        fail(CUDA_ERROR_LAUNCH_FAILED, "line %d: not every thread reaches the barrier",
             threads[0].line ? threads[0].line : threads[i].line);
    if (threads[0].state == EXITED) return;
    grid_machine.barriers++;
    races_pass_barrier(running->barriers, threads[0].line);
    for (int i = 0; i < count; i++) threads[i].state = READY;
  }
}

// Shared memory ends where its region does, so that an access past it faults.
static void run_blocks(const grid *g) {
  int count = (int)(g->threads.x * g->threads.y * g->threads.z);
  for (int i = 0; i < count; i++) threads[i].index = index_in(g->threads, i);
  size_t padded = (g->shared_bytes + SHARED_ALIGNMENT - 1) & -(size_t)SHARED_ALIGNMENT;
  unsigned char *shared = (unsigned char *)shared_region + SHARED_REGION - padded;
  grid_machine.launch++;
  grid_machine.shared = shared;
  grid_machine.threads = g->threads;
  grid_machine.blocks = g->blocks;

  memset(shared - SHARED_MARGIN, GARBAGE, SHARED_MARGIN + padded);
  walk order = walk_over((uint64_t)g->blocks.x * g->blocks.y * g->blocks.z);
  for (uint64_t i = 0; i < order.count; i++) {
    grid_machine.block = index_in(g->blocks, walk_next(&order));
    run_block(count);
    memset(shared, GARBAGE, g->shared_bytes);
  }
  for (const unsigned char *at = shared - SHARED_MARGIN; at < shared + padded; at++)
    if (*at != GARBAGE) fail(CUDA_ERROR_ILLEGAL_ADDRESS, "a write went outside shared memory");
}

// ---- Faults ----

static const int fault_signals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP};
#define FAULT_SIGNALS (sizeof fault_signals / sizeof *fault_signals)
static struct sigaction host_actions[FAULT_SIGNALS];

static void restore_host_actions(void) {
  for (size_t i = 0; i < FAULT_SIGNALS; i++) sigaction(fault_signals[i], &host_actions[i], NULL);
}

static void on_fault(int number) {
  if (escape && (number == SIGSEGV || number == SIGBUS))
    fail(CUDA_ERROR_ILLEGAL_ADDRESS, "an access out of bounds");
  if (escape && number == SIGFPE) fail(CUDA_ERROR_LAUNCH_FAILED, "an integer division overflowed");
  if (escape) fail(CUDA_ERROR_MISALIGNED_ADDRESS, "a misaligned access, or undefined arithmetic");
  restore_host_actions(); // it is another thread's fault, and happens again under them
}

CUresult grid_run(const grid *launch) {
  if (!shared_region && !(shared_region = guarded_map(SHARED_REGION))) abort();
  struct sigaction action = {.sa_handler = on_fault, .sa_flags = SA_NODEFER};
  for (size_t i = 0; i < FAULT_SIGNALS; i++) sigaction(fault_signals[i], &action, &host_actions[i]);
  fenv_t host_mode; // which a device knows nothing of
  fegetenv(&host_mode);
  fesetenv(FE_DFL_ENV);
  sigjmp_buf here;
  running = launch;
  failure = CUDA_SUCCESS;
  escape = &here;
  if (!sigsetjmp(here, 0)) run_blocks(launch);
  escape = NULL;
  fesetenv(&host_mode);
  restore_host_actions();
  if (!failure) return CUDA_SUCCESS;
  for (int i = 0; i < SHIM_MAX_THREADS; i++) release_stack(&threads[i]);
  return standin_complain(failure, "%s, block %u, thread %u: %s", launch->kernel->name,
                          grid_machine.block.x, grid_machine.thread.x, failure_text);
}
