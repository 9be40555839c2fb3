// Ranks whose shares of the machine differ still make one plan.
#include "tests/mpi/ranks.h"

#include <dirent.h>
#include <sched.h>
#include <stdlib.h>

// MPI has threads of its own.
static void confine_process(const cpu_set_t *cores) {
  DIR *threads = opendir("/proc/self/task");
  ck_assert_ptr_nonnull(threads);
  for (const struct dirent *each; (each = readdir(threads));)
    sched_setaffinity((pid_t)strtol(each->d_name, NULL, 10), sizeof *cores, cores);
  closedir(threads);
}

TEST_COMPILED(one_rank_has_a_single_core) {
  cpu_set_t all, one;
  sched_getaffinity(0, sizeof all, &all);
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  ranks_begin();
  if (rank == 0) confine_process(&one);
  plan_group *group = ranks_begin();
  plan_value x = test_random(PLAN_F32, PLAN_SHAPE(1 << 20), 1, 1);
  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(entry, "y", plan_all_reduce(plan_sum(plan_sqrt(x)), PLAN_ALL_SUM));
  plan_entry_set_group(entry, group);
  plan_t *plan = ranks_lower(entry);
  confine_process(&all);
  test_tensor y;
  ASSERT_OK(test_run(plan, NULL, &y, &err), err);
  ASSERT_VALUES(y, ranks << 20);
}
