// The two halves of the script `resume`, which starts each on its own number of ranks.
#include "tests/mpi/ranks.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>

enum { SAVED_STEPS = 3, ALL_STEPS = 6 };

static model record_step(plan_group *group) {
  model m = model_record(WHOLE_BATCH / plan_group_size(group), true);
  plan_sgd_options options = plan_sgd_options_default();
  options.momentum = 0.9;
  plan_sgd(m.entry, m.loss, plan_scalar(test_graph(), 0.1), &options);
  plan_data_parallel(m.entry, group, &(plan_data_parallel_options){.sync_batch_norm = true});
  return m;
}

static void die(int signal_number) {
  (void)signal_number;
  raise(SIGKILL);
}

static void die_while_writing(void) {
  signal(SIGXFSZ, die);
  setrlimit(RLIMIT_FSIZE, &(struct rlimit){3000, 3000});
}

TEST(train_until_killed) {
  model m = record_step(ranks_begin());
  plan_t *plan = ranks_lower(m.entry);
  plan_state *state = ranks_state(1);
  for (int step = 0; step < ALL_STEPS; step++) {
    ASSERT_OK(model_step(&m, plan, state, step), err);
    if (rank != 0) continue;
    if (step == SAVED_STEPS) die_while_writing();
    ASSERT_OK(plan_state_save(state, getenv("CHECKPOINT"), NULL, &err), err);
  }
}

TEST(resume_on_other_ranks) {
  model shard = record_step(ranks_begin()), whole = record_step(NULL);
  plan_t *together = ranks_lower(shard.entry), *alone = ranks_lower(whole.entry);
  plan_state *actual = ranks_state(2), *expected = ranks_state(1);
  if (rank == 0) {
    ASSERT_OK(plan_state_load(actual, getenv("CHECKPOINT"), NULL, &err), err);
    ASSERT_VALUES(state_tensor_named(actual, "optimizer.step"), SAVED_STEPS);
  }
  for (int step = 0; step < ALL_STEPS; step++) {
    ASSERT_OK(model_step(&whole, alone, expected, step), err);
    if (step >= SAVED_STEPS) ASSERT_OK(model_step(&shard, together, actual, step), err);
  }
  ck_assert(same_on_all_ranks(state_bits(actual)));
  assert_states_close(actual, expected);
}
