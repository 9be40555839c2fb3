// plan_mpi_world where Slurm has set its variables, but offers MPI nothing to connect by.
#include "tests/mpi/ranks.h"

#include <stdlib.h>

static const struct {
  const char *step, *step_tasks, *job_tasks, *pmi_rank;
  bool is_alone;
} launches[] = {
    {"0", NULL, NULL, NULL, true}, {"0", "1", "4", NULL, true},
    {"3", "1", "1", "0", true},    {"4294967290", NULL, "4", NULL, true}, // salloc's shell
    {"0", "2", "2", NULL, false},  {"0", NULL, "2", NULL, false},
};

static void set(const char *name, const char *value) {
  ck_assert_int_eq(value ? setenv(name, value, 1) : unsetenv(name), 0);
}

TEST_ROWS(one_task_is_alone_and_several_are_refused, sizeof launches / sizeof *launches) {
  set("SLURM_JOBID", "7");
  set("SLURM_STEP_ID", launches[row].step);
  set("SLURM_STEP_NUM_TASKS", launches[row].step_tasks);
  set("SLURM_NTASKS", launches[row].job_tasks);
  set("PMI_RANK", launches[row].pmi_rank);
  plan_group *group = plan_mpi_world(&err);
  if (launches[row].is_alone)
    ck_assert(group && plan_group_size(group) == 1);
  else
    ASSERT_ERROR(err, PLAN_UNAVAILABLE, "srun --mpi=pmix");
  int started = 1;
  MPI_Initialized(&started);
  ck_assert(!started);
  plan_group_free(group);
}

TEST(the_timeout_comes_from_the_environment_or_a_call) {
  set("GRADPLAN_GROUP_TIMEOUT", NULL);
  ck_assert(plan_group_timeout(NULL) == 1800);
  set("GRADPLAN_GROUP_TIMEOUT", "5m");
  ck_assert_ptr_null(plan_mpi_world(&err));
  ASSERT_ERROR(err, PLAN_INVALID_ARGUMENT, "GRADPLAN_GROUP_TIMEOUT must be whole seconds");
  set("GRADPLAN_GROUP_TIMEOUT", "0");
  plan_group *group = plan_mpi_world(&err);
  ck_assert(plan_group_timeout(group) == INFINITY);
  ASSERT_OK(plan_group_set_timeout(group, 2.5, &err), err);
  ck_assert_int_eq(plan_group_set_timeout(group, NAN, &err), PLAN_INVALID_ARGUMENT);
  ck_assert(plan_group_timeout(group) == 2.5);
  plan_group_free(group);
}
