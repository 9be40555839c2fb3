// Long runs: memory levels off, and too many threads still get there.
#include "tests/embedding/model.h"
#include "tests/embedding/process.h"
#include "tests/support/support.h"

#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define CYCLES 2500
#define WARM_UP_CYCLES 1000

typedef struct holdings {
  int64_t heap_bytes, resident_bytes;
  int mappings, descriptors;
} holdings;

static holdings measure(void) {
  struct mallinfo2 heap = mallinfo2();
  return (holdings){(int64_t)(heap.uordblks + heap.hblkhd),
                    1024 * strtoll(thread_status(getpid(), "RssAnon"), NULL, 10),
                    count_lines("/proc/self/maps", ""), count_entries("/proc/self/fd")};
}

// Each cycle has its own constant, so that it is a new program.
static void lower_run_and_free(int cycle) {
  plan_value x = INPUT(PLAN_F32, PLAN_SHAPE(2), 1, 2);
  plan_value w =
      plan_param(test_graph(), "w", PLAN_F32, PLAN_SCALAR, plan_init_of(PLAN_INIT_CONSTANT, 2, 0));
  plan_value y = plan_add(plan_mul(x, w), plan_scalar(test_graph(), cycle));
  plan_options options = plan_options_default();
  test_tensor sum;
  plan_error err;
  y = plan_sum(y);
  if (test_try_eval(&y, 1, &options, &sum, &err) != PLAN_OK) ck_abort_msg("%s", err.message);
  if (test_at(sum, 0) != 6 + 2 * cycle) ck_abort_msg("cycle %d gave %g", cycle, test_at(sum, 0));
  test_reset();
  if (cycle % 100 == 0 && !isfinite(model_lower_and_train(3))) ck_abort_msg("training failed");
}

TEST(memory_levels_off) {
  for (int cycle = 0; cycle < WARM_UP_CYCLES; cycle++) lower_run_and_free(cycle);
  holdings before = measure();
  for (int cycle = WARM_UP_CYCLES; cycle < CYCLES; cycle++) lower_run_and_free(cycle);
  holdings after = measure();
  printf("heap %+lld B, resident %+lld B, mappings %+d\n",
         (long long)(after.heap_bytes - before.heap_bytes),
         (long long)(after.resident_bytes - before.resident_bytes),
         after.mappings - before.mappings);
  // malloc's smallest block, lost once a cycle, would come to twice this.
  ck_assert_int_lt(after.heap_bytes - before.heap_bytes, 16 * (CYCLES - WARM_UP_CYCLES));
  ck_assert_int_lt(after.resident_bytes - before.resident_bytes, 1024 * (CYCLES - WARM_UP_CYCLES));
  ck_assert_int_lt(after.mappings - before.mappings, 16);
  ck_assert_int_eq(after.descriptors, before.descriptors);
}

static float loss_after_training(int threads) {
  plan_t *step = model_lower(true, threads);
  plan_state *state = plan_state_new_for_plan(step, 1, NULL);
  float loss = NAN;
  for (int i = 0; i < 1000; i++) loss = model_run(step, state);
  plan_state_free(state);
  plan_free(step);
  return loss;
}

// Here a thread is nearly always preempted while it holds a task, or before it has seen the job.
TEST(sixteen_threads_on_one_core_train_to_the_same_bits) {
  use_one_core();
  float alone = loss_after_training(1);
  ck_assert_float_lt(alone, 1);
  ck_assert_float_eq(loss_after_training(16), alone);
}
