// The library's threads take no more of the machine than they may and need.
#include "ir/base/memory.h"
#include "runtime/system/cores.h"
#include "runtime/system/pool.h"
#include "tests/embedding/model.h"
#include "tests/embedding/process.h"
#include "tests/support/files.h"

#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

static int default_threads(void) {
  plan_t *plan = model_lower(false, 0);
  int threads = plan_get_stats(plan).threads;
  plan_free(plan);
  return threads;
}

TEST(threads_default_to_the_affinity_mask) {
  unsetenv("GRADPLAN_THREADS");
  ck_assert_int_eq(default_threads(), cores_allowed());
  use_one_core();
  ck_assert_int_eq(default_threads(), 1);
  setenv("GRADPLAN_THREADS", "3", 1);
  ck_assert_int_eq(default_threads(), 3);
}

// ---- Quotas, in files laid out like the kernel's ----

#define V1 "cgroup cgroup rw,cpu,cpuacct"
#define V2 "cgroup2 cgroup2 rw,nsdelegate"

static const struct {
  const char *groups, *root, *type;
  int cores;
  const char *files[8]; // a path under the mount, and its text
} quotas[] = {
    {"0::/\n", "/", V2, 2, {"cpu.max", "200000 100000\n"}},
    {"0::/\n", "/", V2, 2, {"cpu.max", "150000 100000\n"}},
    {"0::/\n", "/", V2, 1, {"cpu.max", "1000 100000\n"}},
    {"0::/\n", "/", V2, INT_MAX, {"cpu.max", "max 100000\n"}},
    {"0::/\n", "/", V2, INT_MAX, {"cpu.max", "200000\n"}},
    {"0::/a/b\n", "/", V2, 3, {"a/cpu.max", "150000 50000\n", "a/b/cpu.max", "800000 100000\n"}},
    {"0::/a/b\n", "/", V2, 4, {"a/cpu.max", "max 100000\n", "a/b/cpu.max", "400000 100000\n"}},
    {"0::/b\n", "/", V2, INT_MAX, {"a/cpu.max", "100000 100000\n"}},
    {"5:cpuset:/a\n4:cpu,cpuacct:/b\n0::/a\n",
     "/",
     V1,
     5,
     {"b/cpu.cfs_quota_us", "500000\n", "b/cpu.cfs_period_us", "100000\n", "a/cpu.cfs_quota_us",
      "100000\n", "a/cpu.cfs_period_us", "100000\n"}},
    {"4:cpu:/\n", "/", V1, INT_MAX, {"cpu.cfs_quota_us", "-1\n", "cpu.cfs_period_us", "100000\n"}},
    // A container sees its own group at the mount point.
    {"4:cpu:/docker/7\n",
     "/docker/7",
     V1,
     6,
     {"cpu.cfs_quota_us", "6\n", "cpu.cfs_period_us", "1\n"}},
    {"4:cpu:/docker/77\n",
     "/docker/7",
     V1,
     INT_MAX,
     {"cpu.cfs_quota_us", "6\n", "cpu.cfs_period_us", "1\n"}},
    {"4:cpu:/\n",
     "/",
     "cgroup cgroup rw,cpuset",
     INT_MAX,
     {"cpu.cfs_quota_us", "6\n", "cpu.cfs_period_us", "1\n"}},
};

TEST_ROWS(the_tightest_cgroup_quota_counts, sizeof quotas / sizeof *quotas) {
  ck_assert_int_eq(cores_in_quota(test_temp_path("")), INT_MAX);
  const char *folders[] = {"the mount", "the mount/a", "the mount/a/b", "the mount/b"};
  for (int i = 0; i < 4; i++) mkdir(test_temp_path(folders[i]), 0700);
  for (int i = 0; i < 8 && quotas[row].files[i]; i += 2)
    test_write_text(test_printf("the mount/%s", quotas[row].files[i]), quotas[row].files[i + 1]);
  test_write_text("cgroup", quotas[row].groups);
  test_write_text("mountinfo",
                  test_printf("22 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw\n"
                              "31 22 0:27 %s %s rw,nosuid shared:9 - %s\n",
                              quotas[row].root, test_temp_path("the\\040mount"), quotas[row].type));
  ck_assert_int_eq(cores_in_quota(test_temp_path("")), quotas[row].cores);
}

// ---- Workers ----

static char *switches_of(int id) {
  char *voluntary = test_printf("%s", thread_status(id, "voluntary_ctxt_switches"));
  return test_printf("%s %s", voluntary, thread_status(id, "nonvoluntary_ctxt_switches"));
}

// For one that spun for ever, or woke to poll, this would never return.
static const char *switches_once_asleep(int id) {
  const char *before;
  do {
    before = switches_of(id);
    usleep(100000);
  } while (*thread_status(id, "State") != 'S' || strcmp(switches_of(id), before) != 0);
  return before;
}

TEST(idle_workers_sleep_take_no_signals_and_end_with_the_last_plan) {
  plan_t *step = model_lower(true, 4);
  ck_assert_float_finite(model_train(step));
  ck_assert(wait_for_workers(3));
  int ids[3];
  list_workers(ids, 3);
  for (int i = 0; i < 3; i++) {
    switches_once_asleep(ids[i]);
    uint64_t blocked = strtoull(thread_status(ids[i], "SigBlk"), NULL, 16);
    ck_assert(blocked >> (SIGINT - 1) & blocked >> (SIGCHLD - 1) & blocked >> (SIGALRM - 1) & 1);
  }
  plan_free(step);
  ck_assert(wait_for_workers(0));
}

static _Atomic int64_t tasks_done;

// The first worker to come stalls, as if it had lost its core, until others have done all the rest.
static void stall_one_worker(void *stalled, int thread, int64_t begin, int64_t end) {
  bool stalls = thread > 0 && !atomic_exchange((_Atomic bool *)stalled, true);
  while (!*(_Atomic bool *)stalled || (stalls && tasks_done < 1024 - (end - begin))) usleep(100);
  if (stalls) ck_assert_int_le(end - begin, 1024 / 4 / 4);
  tasks_done += end - begin;
}

TEST(others_take_over_the_share_of_a_worker_that_has_lost_its_core) {
  _Atomic bool stalled = false;
  pool_run_once(4, stall_one_worker, (void *)&stalled, 1024);
  ck_assert_int_eq(tasks_done, 1024);
}

typedef struct meeting {
  int expected;
  _Atomic int present;
} meeting;

// Ends only if each task has a thread of its own.
static void meet(void *context, int thread, int64_t begin, int64_t end) {
  meeting *m = context;
  ck_assert(thread < m->expected && end == begin + 1);
  for (m->present++; m->present < m->expected;) usleep(100);
}

static void count_threads(void *most, int thread, int64_t begin, int64_t end) {
  usleep(100 * (unsigned)(end - begin));
  for (int seen = *(_Atomic int *)most; seen <= thread;)
    if (atomic_compare_exchange_weak((_Atomic int *)most, &seen, thread + 1)) break;
}

TEST(runs_that_overlap_share_the_workers) {
  int cores = 2 * (int)max_i64(min_i64(cores_of_process(), POOL_MAX_THREADS) / 2, 4);
  pool_retain();
  pool_team *first = pool_enter(cores), *second = pool_enter(cores);
  _Atomic int most = 0;
  pool_run(first, count_threads, (void *)&most, 1024);
  ck_assert_int_le(most, cores / 2);
  pool_run(second, meet, &(meeting){cores / 2}, cores / 2);
  pool_leave(first);
  pool_run(second, meet, &(meeting){cores}, cores);
  pool_leave(second);
  ck_assert(wait_for_workers(cores - 1));
  pool_release();
}

TEST(a_job_wakes_no_more_workers_than_it_has_tasks) {
  pool_retain();
  pool_team *team = pool_enter(8);
  ck_assert(wait_for_workers(7));
  int ids[7], woken = 0;
  const char *before[7];
  list_workers(ids, 7);
  for (int i = 0; i < 7; i++) before[i] = switches_once_asleep(ids[i]);
  pool_run(team, meet, &(meeting){3}, 3);
  for (int i = 0; i < 7; i++) woken += strcmp(switches_of(ids[i]), before[i]) != 0;
  ck_assert_int_le(woken, 2);
  pool_leave(team);
  pool_release();
}

static void count_each(void *counts, int thread, int64_t begin, int64_t end) {
  int *busy = (int *)counts + thread, *done = (int *)counts + 8;
  if (++*busy != 1) ck_abort_msg("two threads are at place %d", thread);
  while (begin < end) done[begin++]++;
  --*busy;
}

static void *run_many_jobs(void *seed) {
  for (int round = 0; round < 300; round++) {
    pool_team *team = pool_enter(2 + (round + *(int *)seed) % 7);
    for (int tasks = 1; tasks < 40; tasks += 1 + round % 5) {
      int counts[8 + 40] = {0};
      pool_run(team, count_each, counts, tasks);
      for (int i = 0; i < 40; i++)
        if (counts[8 + i] != (i < tasks)) ck_abort_msg("task %d ran %d times", i, counts[8 + i]);
      if (tasks % 11 == 0) pool_rest(team);
    }
    pool_leave(team);
  }
  return NULL;
}

TEST(each_task_runs_once_while_workers_move_between_teams) {
  int seeds[] = {0, 2, 5};
  pthread_t callers[COUNT_OF(seeds)];
  pool_retain();
  for (int i = 0; i < COUNT_OF(seeds); i++)
    ck_assert_int_eq(pthread_create(&callers[i], NULL, run_many_jobs, &seeds[i]), 0);
  for (int i = 0; i < COUNT_OF(seeds); i++) pthread_join(callers[i], NULL);
  pool_release();
}
