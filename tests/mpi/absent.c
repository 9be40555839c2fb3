// Rank 1 is stuck elsewhere. Rank 0 must get an error, and be able to exit, which ends the job.
#include "tests/mpi/ranks.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static _Noreturn void give_up(void) {
  puts("rank 0 gave up");
  exit(EXIT_FAILURE);
}

TEST(a_rank_that_never_runs) {
  plan_group *group = plan_mpi_world(&err);
  ck_assert_msg(group, "%s", err.message);
  plan_entry *entry = plan_entry_new(test_graph());
  plan_value count = plan_buffer(test_graph(), "count", PLAN_F32, PLAN_SCALAR, (plan_init){0});
  plan_assign(entry, count,
              plan_add(count, plan_all_reduce(INPUT(PLAN_F32, PLAN_SCALAR, 1), PLAN_ALL_SUM)));
  plan_entry_set_group(entry, group);
  plan_t *plan = ranks_lower(entry);
  plan_state *state = ranks_state(0);
  ASSERT_OK(test_run(plan, state, NULL, &err), err);
  while (plan_group_rank(group) == 1) pause();

  ASSERT_OK(plan_group_set_timeout(group, 0.05, &err), err);
  for (int run = 0; run < 2; run++) {
    test_run(plan, state, NULL, &err);
    ASSERT_ERROR(err, PLAN_IO_ERROR, "timed out after waiting 50 ms");
  }
  ASSERT_VALUES(state_tensor_named(state, "count"), 2);
  plan_group_free(group);
  give_up();
}

TEST(a_rank_that_never_joins) {
  MPI_Init(NULL, NULL);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  while (rank == 1) pause();
  setenv("GRADPLAN_GROUP_TIMEOUT", "1", 1);
  ck_assert_ptr_null(plan_mpi_group(MPI_COMM_WORLD, &err));
  ASSERT_ERROR(err, PLAN_IO_ERROR, "timed out");
  give_up();
}
