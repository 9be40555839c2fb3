#include "runtime/system/pool.h"

#include "ir/base/error.h"
#include "ir/base/float_mode.h"
#include "ir/base/memory.h"
#include "ir/base/reserved.h"
#include "runtime/system/cores.h"

#include <gradplan/host.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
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
// Runs beyond this many at once have their callers alone.
#define MAX_TEAMS 64

// Each thread starts on its own share of the tasks, so that it meets the same data from job to job,
// and then takes chunks that others have not reached. Nobody waits for a worker that is asleep.
//
// A share is one word, which is also what its worker waits on. From the top: the job's number, its
// team, the thread's place in it, and the chunks left. So one who is late for a job can claim
// nothing of the next. A worker whose word is 0 sleeps.
typedef _Atomic uint64_t share;
enum { PLACE_SHIFT = 8, TEAM_SHIFT = 16, JOB_SHIFT = 24, FIELD = 255 };

typedef struct worker {
  _Alignas(MEM_ALIGNMENT) share share;
  _Atomic bool asleep;
  sem_t alarm;
  pthread_t handle;
} worker;

struct pool_team {
  // The job. A worker reads these four only while it holds a chunk, so they cannot change.
  _Alignas(MEM_ALIGNMENT) pool_work *work;
  void *context;
  int64_t tasks;
  bool backwards; // every other job is, so that it starts on what the last one left in the caches
  _Atomic int threads;
  _Atomic uint8_t members[POOL_MAX_THREADS]; // the worker at each place but the first

  _Alignas(MEM_ALIGNMENT) _Atomic int unfinished;
  _Alignas(MEM_ALIGNMENT) share callers_share;
  _Alignas(MEM_ALIGNMENT) uint64_t job; // the top of its shares
  int wanted, size;                     // in threads. A free team wants none
  unsigned changes_seen;
};

static struct {
  pthread_mutex_t lock; // of all up to `changes`, which counts teams and workers that come and go
  int references, started, wanted, cores;
  bool is_closed, is_hired[POOL_MAX_THREADS];
  plan_thread_pool host; // stands in for the workers, for one team at a time, if it has a function
  _Atomic unsigned changes;
  _Alignas(MEM_ALIGNMENT) _Atomic bool stopping;
  _Atomic int host_threads;
} pool = {PTHREAD_MUTEX_INITIALIZER};
static worker workers[POOL_MAX_THREADS];
static pool_team teams[MAX_TEAMS];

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

// ---- A job ----

// Where part `i` of `parts` equal ones begins.
static int64_t part_start(int64_t total, int64_t parts, int64_t i) { return total * i / parts; }

static int threads_of(const pool_team *team) {
  return atomic_load_explicit(&team->threads, memory_order_relaxed);
}

static int64_t share_start(const pool_team *team, int place) {
  return part_start(team->tasks, threads_of(team), place);
}

static int chunks_of(const pool_team *team, int place) {
  return (int)min_i64(share_start(team, place + 1) - share_start(team, place), CHUNKS_A_SHARE);
}

static worker *member(const pool_team *team, int place) {
  return &workers[atomic_load_explicit(&team->members[place], memory_order_relaxed)];
}

// Does what is left of the share at `place`, as the thread that `own` names. Returns the chunks
// done.
static int drain(pool_team *team, int place, uint64_t own) {
  share *s = place ? &member(team, place)->share : &team->callers_share;
  int done = 0;
  for (uint64_t seen = atomic_load(s); (seen & FIELD) && seen >> TEAM_SHIFT == own >> TEAM_SHIFT;) {
    if (!atomic_compare_exchange_weak(s, &seen, seen - 1)) continue;
    int owner = (int)(seen >> PLACE_SHIFT & FIELD), left = (int)(seen & FIELD);
    int64_t first = share_start(team, owner), tasks = share_start(team, owner + 1) - first;
    int chunks = chunks_of(team, owner), chunk = team->backwards ? left - 1 : chunks - left;
    team->work(team->context, (int)(own >> PLACE_SHIFT & FIELD),
               first + part_start(tasks, chunks, chunk),
               first + part_start(tasks, chunks, chunk + 1));
    done++;
    seen = atomic_load(s);
  }
  return done;
}

// Its own share, then those 1, 2, 4, ... places on: to look at all would take longer than a task.
static void help(uint64_t own) {
  pool_team *team = &teams[own >> TEAM_SHIFT & FIELD];
  int place = (int)(own >> PLACE_SHIFT & FIELD), threads = threads_of(team);
  int done = drain(team, place, own);
  for (int on = 1; on < threads; on *= 2) done += drain(team, (place + on) % threads, own);
  if (done) atomic_fetch_sub(&team->unfinished, done);
}

static void help_on_host_thread(void *team, int32_t place) {
  float_mode host_mode = float_mode_enter();
  help(((pool_team *)team)->job | (uint64_t)place << PLACE_SHIFT);
  float_mode_leave(host_mode);
}

static void wake(worker *w) {
  if (atomic_load(&w->asleep) && atomic_exchange(&w->asleep, false)) sem_post(&w->alarm);
}

// Only as many workers hear of it as there are tasks for.
static void announce(pool_team *team) {
  int threads = threads_of(team), total = 0;
  for (int place = 0; place < threads; place++) total += chunks_of(team, place);
  atomic_store_explicit(&team->unfinished, total, memory_order_relaxed);
  team->job = ((team->job >> JOB_SHIFT) + 1) << JOB_SHIFT | (uint64_t)(team - teams) << TEAM_SHIFT;
  for (int place = 0; place < threads; place++)
    atomic_store_explicit(place ? &member(team, place)->share : &team->callers_share,
                          team->job | (uint64_t)(place << PLACE_SHIFT | chunks_of(team, place)),
                          memory_order_release);
  atomic_fetch_add(&team->unfinished, 0); // a fence: a worker sees its share, or is seen asleep
  for (int place = 1; place < threads; place++) wake(member(team, place));
}

// The caller alone looks at every share, in case their workers are all late.
static void finish(pool_team *team) {
  for (unsigned spins = 1; atomic_load(&team->unfinished) > 0; spins++, pause_briefly()) {
    if (spins % SPINS_A_ROUND) continue;
    for (int place = 1; spins == SPINS_A_ROUND && place < threads_of(team); place++)
      atomic_fetch_sub(&team->unfinished, drain(team, place, team->job));
    sched_yield();
  }
}

// ---- Workers ----

static int64_t now_nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static bool has_news(const worker *w, uint64_t own) {
  return atomic_load(&w->share) >> PLACE_SHIFT != own >> PLACE_SHIFT || atomic_load(&pool.stopping);
}

static void wait_for_news(worker *w, uint64_t own) {
  for (int64_t start = now_nanoseconds(); own && now_nanoseconds() - start < SPIN_NANOSECONDS;) {
    for (int i = 0; i < SPINS_A_ROUND; i++, pause_briefly())
      if (has_news(w, own)) return;
    sched_yield();
  }
  atomic_store(&w->asleep, true);
  if (has_news(w, own) && atomic_exchange(&w->asleep, false)) return;
  while (sem_wait(&w->alarm) != 0) continue; // a debugger interrupts it
}

static void *worker_main(void *self) {
  worker *w = self;
  pthread_setname_np(pthread_self(), "gradplan");
  float_mode_enter();
  while (!atomic_load(&pool.stopping)) {
    uint64_t own = atomic_load(&w->share);
    if (own) help(own);
    wait_for_news(w, own);
  }
  return NULL;
}

// Workers block all signals, which are the host's business.
static bool start_worker(void) {
  worker *w = &workers[pool.started];
  w->share = 0;
  w->asleep = false;
  sem_init(&w->alarm, 0, 0);
  sigset_t all, previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  bool runs = pthread_create(&w->handle, NULL, worker_main, w) == 0;
  pthread_sigmask(SIG_SETMASK, &previous, NULL);
  pool.started += runs;
  return runs;
}

// The caller holds the lock. Does nothing, and returns false, if a team is at work.
static bool stop_workers(void) {
  if (pool.wanted) return false;
  atomic_store(&pool.stopping, true);
  for (int i = 0; i < pool.started; i++) wake(&workers[i]);
  while (pool.started > 0) pthread_join(workers[--pool.started].handle, NULL);
  atomic_store(&pool.stopping, false);
  pool.cores = 0;
  return true;
}

// A forked child has none of the parent's threads, and their lock may have been held.
static void forget_workers(void) {
  pool.lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  pool.started = pool.wanted = 0;
  pool.stopping = false;
  for (int i = 0; i < POOL_MAX_THREADS; i++) pool.is_hired[i] = false;
  for (pool_team *team = teams; team < teams + MAX_TEAMS; team++) {
    if (!team->wanted) continue;
    team->wanted = 0;
    team->size = 1;
  }
}

__attribute__((constructor)) static void watch_for_fork(void) {
  pthread_atfork(NULL, NULL, forget_workers);
}

// A host may unload the library without freeing every plan. No thread may outlive its code.
__attribute__((destructor)) static void stop_for_good(void) {
  pthread_mutex_lock(&pool.lock);
  pool.is_closed = stop_workers();
  pthread_mutex_unlock(&pool.lock);
}

// ---- Teams ----

// Hires or frees workers, under the lock. Teams that want more than the cores between them get
// those in proportion. One that must wait for another's workers finds them at a later job.
static void resize(pool_team *team) {
  if (pool.wanted > team->wanted && !pool.cores) pool.cores = cores_of_process();
  int room = (int)min_i64(max_i64(pool.cores, team->wanted), POOL_MAX_THREADS);
  int64_t fair = max_i64(team->wanted * room / max_i64(pool.wanted, room), 1);
  if (team->size > fair) atomic_fetch_add(&pool.changes, 1);
  while (team->size > fair) pool.is_hired[member(team, --team->size) - workers] = false;
  for (int i = 0; team->size < fair && i < room - 1; i++) {
    if (i >= pool.started && !pool.host.run && !start_worker()) break;
    if (pool.is_hired[i]) continue;
    pool.is_hired[i] = true;
    atomic_store_explicit(&team->members[team->size++], (uint8_t)i, memory_order_relaxed);
  }
  team->changes_seen = atomic_load(&pool.changes);
}

pool_team *pool_enter(int threads) {
  if (threads < 2) return NULL;
  pthread_mutex_lock(&pool.lock);
  if (pool.host.run) threads = pool.wanted ? 1 : (int)min_i64(threads, pool.host.threads);
  pool_team *team = NULL;
  for (int i = 0; !team && threads > 1 && !pool.is_closed && i < MAX_TEAMS; i++)
    if (!teams[i].wanted) team = &teams[i];
  if (team) {
    pool.wanted += team->wanted = threads;
    team->size = 1;
    team->backwards = true;
    atomic_fetch_add(&pool.changes, 1);
    resize(team);
  }
  pthread_mutex_unlock(&pool.lock);
  return team;
}

void pool_leave(pool_team *team) {
  if (!team) return;
  pthread_mutex_lock(&pool.lock);
  while (team->size > 1) pool.is_hired[member(team, --team->size) - workers] = false;
  pool.wanted -= team->wanted;
  team->wanted = 0;
  atomic_fetch_add(&pool.changes, 1);
  pthread_mutex_unlock(&pool.lock);
}

void pool_run(pool_team *team, pool_work *work, void *context, int64_t tasks) {
  if (team && team->changes_seen != atomic_load_explicit(&pool.changes, memory_order_relaxed)) {
    pthread_mutex_lock(&pool.lock);
    resize(team);
    pthread_mutex_unlock(&pool.lock);
  }
  if (!team || team->size < 2 || tasks < 2) {
    work(context, 0, 0, tasks);
    return;
  }
  team->work = work;
  team->context = context;
  team->tasks = tasks;
  team->backwards = !team->backwards;
  atomic_store_explicit(&team->threads, (int)min_i64(team->size, tasks), memory_order_relaxed);
  announce(team);
  if (pool.host.run) pool.host.run(pool.host.context, help_on_host_thread, team, threads_of(team));
  help(team->job);
  finish(team);
}

void pool_rest(pool_team *team) {
  for (int place = 1; team && place < team->size; place++)
    atomic_store(&member(team, place)->share, 0);
}

void pool_run_once(int threads, pool_work *work, void *context, int64_t tasks) {
  pool_retain();
  pool_team *team = pool_enter((int)min_i64(threads, tasks));
  pool_run(team, work, context, tasks);
  pool_leave(team);
  pool_release();
}

void pool_retain(void) {
  pthread_mutex_lock(&pool.lock);
  pool.references++;
  pthread_mutex_unlock(&pool.lock);
}

void pool_release(void) {
  pthread_mutex_lock(&pool.lock);
  if (--pool.references == 0) stop_workers();
  pthread_mutex_unlock(&pool.lock);
}

plan_status plan_set_thread_pool(const plan_thread_pool *host, plan_error *err) {
  if (host && USES_RESERVED(host))
    return error_set(err, PLAN_INVALID_ARGUMENT, "thread pool: " RESERVED_MESSAGE("it"));
  if (host && !host->run)
    return error_set(err, PLAN_INVALID_ARGUMENT, "thread pool: `run` is NULL");
  if (host && host->threads < 1)
    return error_set(err, PLAN_INVALID_ARGUMENT, "thread pool: got %d threads, expected 1 or more",
                     host->threads);
  pthread_mutex_lock(&pool.lock);
  bool is_idle = stop_workers();
  if (is_idle) {
    pool.host = host ? *host : (plan_thread_pool){0};
    atomic_store(&pool.host_threads, pool.host.threads);
  }
  pthread_mutex_unlock(&pool.lock);
  return is_idle ? PLAN_OK
                 : error_set(err, PLAN_BUSY,
                             "thread pool: a run or a compilation is using the threads");
}
