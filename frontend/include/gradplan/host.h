// Living in a host program: its allocator, its thread pool, and new weights while it serves.
// docs/embedding.md has the promises.
#ifndef GRADPLAN_HOST_H
#define GRADPLAN_HOST_H

#include <gradplan/types.h>

PLAN_BEGIN_DECLS

// ---- The host's allocator ----

// Both functions may be called on many threads at once, and must not call Gradplan.
typedef struct plan_allocator {
  // Returns NULL on failure. `bytes` is a multiple of `alignment`, and never 0.
  void *(*allocate)(void *context, size_t bytes, size_t alignment);
  // Gets the `bytes` that `memory` was allocated with, and never NULL.
  void (*release)(void *context, void *memory, size_t bytes);
  void *context;
  uint64_t reserved[5];
} plan_allocator;

// From now on, the library's host memory comes from `allocator`, or with NULL from the C library.
// Each block goes back to the allocator that gave it, so the struct, which is not copied, must
// outlive every object that is made or used while it is set.
PLAN_API plan_status plan_set_allocator(const plan_allocator *allocator, plan_error *err);

// How many times the library has called its allocator in this process. The difference over a run
// shows whether the run allocated.
PLAN_API uint64_t plan_allocation_count(void);

// ---- The host's thread pool ----

typedef void plan_job(void *argument, int32_t index);

typedef struct plan_thread_pool {
  // Calls job(argument, i) once for each i below `count`, and returns when all of them have. Any
  // threads and any order will do, the caller's alone included: no job waits for another.
  void (*run)(void *context, plan_job *job, void *argument, int32_t count);
  void *context;
  int32_t threads; // the largest `count`, and what plan_options.threads = 0 then stands for
  uint64_t reserved[5];
} plan_thread_pool;

// Ends the library's own threads, and gives their work to `host`, which is copied; NULL undoes
// that. It fails with PLAN_BUSY while a call is using the threads.
PLAN_API plan_status plan_set_thread_pool(const plan_thread_pool *host, plan_error *err);

// ---- Switching weights ----

// A slot holds the state that requests should use now. Any threads may use it at once.
typedef struct plan_slot plan_slot;

// An empty slot, or NULL on failure.
PLAN_API plan_slot *plan_slot_new(plan_error *err);
// Frees a slot with its state, once all that was acquired has been released. Accepts NULL.
PLAN_API void plan_slot_free(plan_slot *slot);

// Makes `state` the current one, without waiting for requests. The slot then owns it, keeps it
// read-only, and frees it when it has been replaced and released. On failure it stays the caller's.
PLAN_API plan_status plan_slot_publish(plan_slot *slot, plan_state *state, plan_error *err);

// The current state, which lasts unchanged until it is released; NULL if there is none yet.
PLAN_API plan_state *plan_slot_acquire(plan_slot *slot);
// Ends one plan_slot_acquire. Free the state's runners and children first. Accepts NULL.
PLAN_API void plan_slot_release(plan_slot *slot, plan_state *state);

PLAN_END_DECLS

#endif
