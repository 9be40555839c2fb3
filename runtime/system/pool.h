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

// A caller, and the workers that it has for a series of jobs. NULL is the caller alone.
typedef struct pool_team pool_team;

// For up to `threads` threads, the caller's included. Teams that run at once share the workers.
pool_team *pool_enter(int threads);
void pool_leave(pool_team *team);

// Does tasks `begin` to `end - 1`. `thread` is below the count that the team asked for.
typedef void pool_work(void *context, int thread, int64_t begin, int64_t end);

// Does all the tasks, and returns when they are done.
void pool_run(pool_team *team, pool_work *work, void *context, int64_t tasks);
// Asks the workers to sleep now, rather than spin.
void pool_rest(pool_team *team);

// One job, with a reference and a team of its own.
void pool_run_once(int threads, pool_work *work, void *context, int64_t tasks);

#endif
