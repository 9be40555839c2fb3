// The process's thread pool. Workers start at first need, spin for a short while after a job, then
// sleep; they are joined when the last plan is freed. A host may supply threads in their place.
#ifndef RUNTIME_SYSTEM_POOL_H
#define RUNTIME_SYSTEM_POOL_H

#include <stdbool.h>
#include <stdint.h>

#define POOL_MAX_THREADS 256

// GRADPLAN_THREADS, or else the size of the host's pool, or else the cores allowed.
int pool_default_threads(void);

// Whoever may use the pool holds a reference.
void pool_retain(void);
void pool_release(void);

// Takes the pool for a series of jobs on up to `threads` threads, the caller's included, and
// returns how many there are. If that is 1, as when the pool is busy, it was not taken.
int pool_enter(int threads);
void pool_leave(void);

// Does tasks `begin` to `end - 1`. `thread` is below the count that pool_enter gave.
typedef void pool_work(void *context, int thread, int64_t begin, int64_t end);

// For the thread that took the pool: does all the tasks, and returns when they are done.
void pool_run(pool_work *work, void *context, int64_t tasks);
// The same thread asks the workers to sleep now, rather than spin.
void pool_rest(void);

#endif
