// The library's threads take no more of the machine than they may and need.
#include "runtime/system/cores.h"
#include "runtime/system/pool.h"
#include "tests/embedding/model.h"
#include "tests/embedding/process.h"
#include "tests/support/files.h"

#include <limits.h>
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

TEST(idle_workers_sleep_take_no_signals_and_end_with_the_last_plan) {
  plan_t *step = model_lower(true, 4);
  ck_assert_float_finite(model_train(step));
  ck_assert(wait_for_workers(3));
  int ids[3];
  list_workers(ids, 3);
  for (int i = 0; i < 3; i++) {
    // One that spun for ever, or woke to poll, would never pass.
    const char *before;
    do {
      before = switches_of(ids[i]);
      usleep(100000);
    } while (*thread_status(ids[i], "State") != 'S' || strcmp(switches_of(ids[i]), before) != 0);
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
  pool_retain();
  ck_assert_int_eq(pool_enter(4), 4);
  pool_run(stall_one_worker, (void *)&stalled, 1024);
  pool_leave();
  pool_release();
  ck_assert_int_eq(tasks_done, 1024);
}
