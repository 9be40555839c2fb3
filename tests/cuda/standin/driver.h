// What the files of the stand-in driver share.
#ifndef TESTS_CUDA_STANDIN_DRIVER_H
#define TESTS_CUDA_STANDIN_DRIVER_H

#include "tests/cuda/standin/machine.h"
#include "tests/cuda/standin/standin.h"

#pragma GCC visibility push(hidden)

// ---- Calls (context.c) ----

typedef enum call_traits {
  CALL_INITIALIZED = 1, // needs cuInit
  CALL_CONTEXT = 2,     // needs a current context
  CALL_FALLIBLE = 4,    // counts towards `fail_call`, and reports a dead context
  CALL_UNSAFE = 8,      // may not be made during a capture
  CALL_USUAL = CALL_CONTEXT | CALL_FALLIBLE
} call_traits;

#define TRY(call)                                                                                  \
  do {                                                                                             \
    CUresult tried = (call);                                                                       \
    if (tried != CUDA_SUCCESS) return tried;                                                       \
  } while (0)
#define REQUIRE(condition, status, ...)                                                            \
  do {                                                                                             \
    if (!(condition)) return standin_complain(CUDA_ERROR_##status, __VA_ARGS__);                   \
  } while (0)
// Opens every entry point: holds the driver's one lock until it returns, and checks the traits.
#define ENTER(traits)                                                                              \
  __attribute__((cleanup(call_end), unused)) char entered = call_begin(__func__);                  \
  TRY(call_admit(traits))

char call_begin(const char *name);
void call_end(const char *entered);
CUresult call_admit(call_traits traits);

struct CUctx_st {
  int device, retained;
  CUresult fault; // what a kernel died of
  size_t used_bytes;
  CUstream legacy_stream;
};

CUcontext context_current(void);
int device_shared_limit(void); // for a block that opts in

// Every handle points to one of these. They are never freed, so that a stale handle is recognized.
typedef enum object_kind {
  OBJECT_DEAD,
  OBJECT_MODULE,
  OBJECT_STREAM,
  OBJECT_EVENT,
  OBJECT_GRAPH,
  OBJECT_GRAPH_EXEC
} object_kind;

typedef struct object {
  object_kind kind;
  CUcontext context;
  struct object *next;
} object;

void *object_new(object_kind kind, size_t bytes);
CUresult object_check(const void *handle, object_kind kind);
CUresult object_destroy(void *handle, object_kind kind);
object *object_first(void);
// realloc, which ends the process if it fails.
void *driver_resize(void *block, size_t bytes);

// ---- Memory (memory.c) ----

// Zeroed pages between two that fault.
char *guarded_map(size_t bytes);
// Whether a write has strayed just outside the allocation that holds this address.
CUresult memory_check_margins(CUdeviceptr address);
// For copies: like standin_reach, but any device's memory will do.
void *memory_reach_any(CUdeviceptr address, size_t bytes);
bool memory_is_device(CUdeviceptr address);

// ---- Streams (stream.c) and capture (graph.c) ----

typedef struct lane lane;

// A point in a lane: after its first `count` pieces of work.
typedef struct mark {
  lane *lane;
  size_t count;
} mark;

// Work in order: what a stream has queued, or what one stream gave to a graph.
struct lane {
  struct piece {
    standin_work *work; // or NULL, to wait for `awaited`
    void *data;
    mark awaited;
  } *pieces;
  size_t count, done, capacity;
  CUcontext context;
  CUgraph graph; // that it belongs to, if any
  lane *next;    // in that graph
};

struct CUstream_st {
  object object;
  bool blocking; // takes turns with the legacy stream
  lane queue;
  lane *capture; // where its work goes instead, during a capture
};

struct CUgraph_st {
  object object;
  lane *lanes, *origin;
  CUstreamCaptureMode mode;
  const void *thread; // that began the capture
  bool capturing, invalid;
};

void lane_wait(lane *waiter, mark awaited);
// Runs the work up to the mark and what that waits for, and nothing else.
void lane_run(mark until);
CUcontext lane_running_context(void);
// Checks the handle, and turns NULL into the current context's legacy stream.
CUresult stream_resolve(CUstream *stream);
// These run the work of a stream, and of a whole context.
CUresult stream_finish(CUstream stream);
void stream_finish_all(CUcontext context);

void capture_join(CUstream stream, CUgraph graph);
// Spoils a capture, for a call that it does not allow.
CUresult capture_refuse(CUgraph graph, CUresult status, const char *why);
CUresult capture_check_unsafe_call(void);

// ---- Races in shared memory (races.c) ----

#define SHARED_REGION ((size_t)256 << 10)
#define MAX_BARRIERS 64 // that are told apart in one kernel

typedef struct barrier_use {
  int line; // or 0, after the last
  bool is_needed;
} barrier_use;

typedef struct barrier_uses {
  barrier_use lines[MAX_BARRIERS];
} barrier_uses;

void races_start_block(void);
void races_pass_barrier(barrier_uses *of_kernel, int line);
// Whether this access races with an earlier one.
bool races_touch(size_t offset, size_t bytes, uint32_t thread, bool writes);
// Adds a kernel's barriers to the counts, and names those that are idle.
void races_report(const barrier_uses *of_kernel, const char *name);

// ---- Running a kernel (grid.c) ----

typedef struct grid {
  const shim_kernel *kernel;
  shim_index blocks, threads;
  size_t shared_bytes;
  void **arguments;
  barrier_uses *barriers;
} grid;

extern shim_machine grid_machine;
CUresult grid_run(const grid *launch);

// tensor_cores.c: does one of the meetings that take fragments.
void tensor_cores_run(shim_meeting meeting, shim_fragments *const lanes[SHIM_WARP]);

// ---- Fibers (fiber.c) ----

#define FIBER_STACK_BYTES ((size_t)1 << 20)

typedef struct fiber {
  void *saved;
} fiber;

// `start` must never return.
fiber fiber_make(char *stack, void (*start)(void));
void fiber_switch(fiber *from, fiber to);

#pragma GCC visibility pop

#endif
