#include "runtime/system/pool.h"

#include "ir/base/error.h"
#include "ir/base/float_mode.h"
#include "ir/base/memory.h"
#include "ir/base/reserved.h"
#include "runtime/system/cores.h"

#include <gradplan/host.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

// How long an idle worker spins. Longer bridges the gaps between runs; shorter frees the core.
#define SPIN_NANOSECONDS 200000
// Spins between looks at the clock, and between offers of the core to another thread.
#define SPINS_A_ROUND 256
// A thread's share of a job comes in this many chunks. More balance better; fewer cost less.
#define CHUNKS_A_SHARE 16

// Each thread starts on its own share of the tasks, so that it meets the same data from job to job,
// and then takes chunks that others have not reached. Nobody waits for a worker that is asleep.
typedef struct share {
  // The chunks left, plus CLAIM_THREADS times the job's thread count: a worker that is late for one
  // job must not claim a chunk of the next if that has no place for it.
  _Alignas(MEM_ALIGNMENT) _Atomic int unclaimed;
} share;

#define CLAIM_THREADS 256

static struct {
  pthread_mutex_t lifecycle, sleep_lock;
  pthread_cond_t wake;
  int references, workers;
  pthread_t handles[POOL_MAX_THREADS];
  _Atomic bool taken, stopping;
  _Atomic int sleepers;
  plan_thread_pool host;    // stands in for the workers if it has a function. `taken` guards it.
  _Atomic int host_threads; // its size, for those that have not taken the pool

  // The job. A worker reads these four only while it holds a chunk, so they cannot change.
  _Alignas(MEM_ALIGNMENT) pool_work *work;
  void *context;
  int64_t tasks;
  bool backwards; // every other job is, so that it starts on what the last one left in the caches
  _Atomic int threads;
  _Atomic unsigned generation;
  _Atomic bool resting;
  _Alignas(MEM_ALIGNMENT) _Atomic int unfinished;
  share shares[POOL_MAX_THREADS];
} pool = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};

int pool_default_threads(void) {
  const char *setting = getenv("GRADPLAN_THREADS");
  long threads = setting ? strtol(setting, NULL, 10) : 0;
  if (threads < 1) threads = atomic_load(&pool.host_threads);
  if (threads < 1) threads = cores_allowed();
  return (int)min_i64(threads, POOL_MAX_THREADS);
}

static void pause_briefly(void) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

// Where part `i` of `parts` equal ones begins.
static int64_t part_start(int64_t total, int64_t parts, int64_t i) { return total * i / parts; }

static int chunks_in(int64_t tasks) { return (int)min_i64(tasks, CHUNKS_A_SHARE); }

static int64_t share_start(int owner) {
  return part_start(pool.tasks, atomic_load_explicit(&pool.threads, memory_order_relaxed), owner);
}

static void drain(int owner, int thread) {
  _Atomic int *unclaimed = &pool.shares[owner].unclaimed;
  int done = 0;
  for (int seen = atomic_load(unclaimed); seen % CLAIM_THREADS && thread < seen / CLAIM_THREADS;) {
    if (!atomic_compare_exchange_weak(unclaimed, &seen, seen - 1)) continue;
    int64_t first = share_start(owner), tasks = share_start(owner + 1) - first;
    int chunks = chunks_in(tasks), left = seen % CLAIM_THREADS;
    int chunk = pool.backwards ? left - 1 : chunks - left;
    pool.work(pool.context, thread, first + part_start(tasks, chunks, chunk),
              first + part_start(tasks, chunks, chunk + 1));
    done++;
    seen = atomic_load(unclaimed);
  }
  if (done) atomic_fetch_sub(&pool.unfinished, done);
}

static void help(int thread) {
  int threads = atomic_load(&pool.threads);
  for (int i = 0; thread < threads && i < threads; i++) drain((thread + i) % threads, thread);
}

static void help_on_host_thread(void *unused, int32_t thread) {
  (void)unused;
  float_mode host_mode = float_mode_enter();
  help(thread);
  float_mode_leave(host_mode);
}

static int64_t now_nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static void wait_for_job(unsigned seen) {
  for (int64_t start = now_nanoseconds(); !atomic_load(&pool.resting);) {
    for (int i = 0; i < SPINS_A_ROUND; i++, pause_briefly())
      if (atomic_load(&pool.generation) != seen) return;
    if (now_nanoseconds() - start > SPIN_NANOSECONDS) break;
    sched_yield();
  }
  pthread_mutex_lock(&pool.sleep_lock);
  atomic_fetch_add(&pool.sleepers, 1);
  while (atomic_load(&pool.generation) == seen) pthread_cond_wait(&pool.wake, &pool.sleep_lock);
  atomic_fetch_sub(&pool.sleepers, 1);
  pthread_mutex_unlock(&pool.sleep_lock);
}

static void *worker_main(void *own_share) {
  int thread = (int)((share *)own_share - pool.shares);
  pthread_setname_np(pthread_self(), "gradplan");
  float_mode_enter();
  for (;;) {
    unsigned seen = atomic_load(&pool.generation);
    if (atomic_load(&pool.stopping)) return NULL;
    help(thread);
    wait_for_job(seen);
  }
}

static void announce(void) {
  atomic_fetch_add(&pool.generation, 1);
  if (atomic_load(&pool.sleepers) == 0) return;
  pthread_mutex_lock(&pool.sleep_lock);
  pthread_cond_broadcast(&pool.wake);
  pthread_mutex_unlock(&pool.sleep_lock);
}

void pool_run(pool_work *work, void *context, int64_t tasks) {
  int threads = atomic_load(&pool.threads), chunks[POOL_MAX_THREADS], total = 0;
  pool.work = work;
  pool.context = context;
  pool.tasks = tasks;
  pool.backwards = !pool.backwards;
  for (int i = 0; i < threads; i++)
    total += chunks[i] = chunks_in(share_start(i + 1) - share_start(i));
  atomic_store_explicit(&pool.resting, false, memory_order_relaxed);
  atomic_store_explicit(&pool.unfinished, total, memory_order_relaxed);
  for (int i = 0; i < threads; i++)
    atomic_store_explicit(&pool.shares[i].unclaimed, threads * CLAIM_THREADS + chunks[i],
                          memory_order_release);
  if (pool.host.run)
    pool.host.run(pool.host.context, help_on_host_thread, NULL, threads);
  else
    announce();
  help(0);
  for (unsigned spins = 1; atomic_load(&pool.unfinished) > 0; spins++, pause_briefly()) {
    if (spins % SPINS_A_ROUND == 0) sched_yield();
  }
}

void pool_rest(void) { atomic_store(&pool.resting, true); }

// ---- Starting and stopping ----

// A forked child has none of the parent's threads, and their locks may have been held.
static void forget_workers(void) {
  pool.lifecycle = pool.sleep_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  pool.wake = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
  pool.workers = 0;
  pool.sleepers = 0;
  pool.taken = pool.stopping = false;
  for (int i = 0; i < POOL_MAX_THREADS; i++) pool.shares[i].unclaimed = 0;
}

__attribute__((constructor)) static void watch_for_fork(void) {
  pthread_atfork(NULL, NULL, forget_workers);
}

// Starts as many as it can. Workers block all signals, which are the host's business.
static void start_workers(int wanted) {
  sigset_t all, previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  while (pool.workers < wanted && pthread_create(&pool.handles[pool.workers], NULL, worker_main,
                                                 &pool.shares[pool.workers + 1]) == 0)
    pool.workers++;
  pthread_sigmask(SIG_SETMASK, &previous, NULL);
}

// The caller holds `lifecycle`, and no job is running.
static void stop_workers(void) {
  if (pool.workers == 0) return;
  atomic_store(&pool.stopping, true);
  announce();
  while (pool.workers > 0) pthread_join(pool.handles[--pool.workers], NULL);
  atomic_store(&pool.stopping, false);
}

int pool_enter(int threads) {
  if (threads < 2 || atomic_exchange(&pool.taken, true)) return 1;
  if (!pool.host.run && pool.workers < threads - 1) start_workers(threads - 1);
  threads = (int)min_i64(threads, pool.host.run ? pool.host.threads : pool.workers + 1);
  atomic_store(&pool.threads, threads);
  pool.backwards = true;
  if (threads == 1) pool_leave();
  return threads;
}

void pool_leave(void) { atomic_store(&pool.taken, false); }

void pool_retain(void) {
  pthread_mutex_lock(&pool.lifecycle);
  pool.references++;
  pthread_mutex_unlock(&pool.lifecycle);
}

void pool_release(void) {
  pthread_mutex_lock(&pool.lifecycle);
  if (--pool.references == 0) stop_workers();
  pthread_mutex_unlock(&pool.lifecycle);
}

// Ends the workers and returns true, with the pool taken; or returns false if it is in use.
static bool take_and_stop(void) {
  if (atomic_exchange(&pool.taken, true)) return false;
  pthread_mutex_lock(&pool.lifecycle);
  stop_workers();
  pthread_mutex_unlock(&pool.lifecycle);
  return true;
}

// A host may unload the library without freeing every plan. No thread may outlive its code.
__attribute__((destructor)) static void stop_for_good(void) { take_and_stop(); }

plan_status plan_set_thread_pool(const plan_thread_pool *host, plan_error *err) {
  if (host && USES_RESERVED(host))
    return error_set(err, PLAN_INVALID_ARGUMENT, "thread pool: " RESERVED_MESSAGE("it"));
  if (host && !host->run)
    return error_set(err, PLAN_INVALID_ARGUMENT, "thread pool: `run` is NULL");
  if (host && host->threads < 1)
    return error_set(err, PLAN_INVALID_ARGUMENT, "thread pool: got %d threads, expected 1 or more",
                     host->threads);
  if (!take_and_stop())
    return error_set(err, PLAN_BUSY, "thread pool: a run or a compilation is using the threads");
  pool.host = host ? *host : (plan_thread_pool){0};
  atomic_store(&pool.host_threads, pool.host.threads);
  pool_leave();
  return PLAN_OK;
}
