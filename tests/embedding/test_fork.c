// A child of fork goes on using the library, whatever the parent's other threads were doing.
#include "runtime/system/fork.h"
#include "tests/embedding/model.h"
#include "tests/embedding/process.h"
#include "tests/support/support.h"

#include <signal.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

// Only there to end a child that hangs.
#define CHILD_SECONDS 300

static struct {
  plan_t *step, *serve;
  plan_slot *slot;
  float trained, served; // the losses to expect
  _Atomic bool finished;
} parent;

static void set_up(void) {
  parent.step = model_lower(true, 3);
  parent.serve = model_lower(false, 3);
  parent.slot = plan_slot_new(NULL);
  plan_state *weights = plan_state_new_for_plan(parent.serve, 1, NULL);
  parent.served = model_run(parent.serve, weights);
  parent.trained = model_train(parent.step);
  ck_assert_int_eq(plan_slot_publish(parent.slot, weights, NULL), PLAN_OK);
}

static void tear_down(void) {
  plan_slot_free(parent.slot);
  plan_free(parent.step);
  plan_free(parent.serve);
}

static bool trains(void) { return model_train(parent.step) == parent.trained; }

static bool serves_with(const plan_t *plan) {
  plan_state *weights = plan_slot_acquire(parent.slot);
  float loss = model_run(plan, weights);
  plan_slot_release(parent.slot, weights);
  return loss == parent.served;
}

static bool lowers(void) {
  plan_t *plan = model_lower(false, 2);
  bool right = serves_with(plan);
  plan_free(plan);
  return right;
}

// New weights have not been packed yet, so a fork may find a request doing that.
static bool publishes(void) {
  return plan_slot_publish(parent.slot, plan_state_new_for_plan(parent.serve, 1, NULL), NULL) ==
             0 &&
         serves_with(parent.serve);
}

// Returns the child's wait status.
static int in_child(bool (*work)(void)) {
  pid_t child = fork();
  if (child == 0) {
    signal(SIGALRM, SIG_DFL); // Check has a handler
    alarm(CHILD_SECONDS);
    _exit(work() ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

static bool does_everything(void) {
  bool right = serves_with(parent.serve) && trains() && wait_for_workers(2) && lowers();
  tear_down();
  return right;
}

static bool does_everything_and_forks(void) {
  return trains() && in_child(does_everything) == 0 && does_everything() && wait_for_workers(0);
}

TEST(a_child_and_its_child_use_the_parents_plans_and_start_their_own_workers) {
  set_up();
  ck_assert_int_eq(in_child(does_everything_and_forks), 0);
  ck_assert(does_everything());
}

static void fork_or_keep_busy(void *failures, int i) {
  bool (*const chores[])(void) = {lowers, trains, publishes};
  int64_t rounds = test_setting("FORKS", 15);
  while (i > 0 && !parent.finished) *(_Atomic int *)failures += !chores[i - 1]();
  for (int round = 0; i == 0 && round < rounds && !*(_Atomic int *)failures; round++)
    *(_Atomic int *)failures += in_child(does_everything) != 0;
  parent.finished = true;
}

TEST(a_fork_may_come_while_other_threads_lower_and_run) {
  if (TEST_SANITIZED) test_skip("a sanitizer's own allocator stays locked in the child");
  _Atomic int failures = 0;
  set_up();
  on_threads(4, fork_or_keep_busy, (void *)&failures);
  ck_assert_int_eq(failures, 0);
  tear_down();
}

static fork_mutex mutex;
static int guarded_count;

static void count_under_lock(void *unused, int i) {
  (void)unused, (void)i;
  for (int n = 0; n < 20000; n++) {
    fork_mutex_lock(&mutex);
    guarded_count++;
    fork_mutex_unlock(&mutex);
  }
}

static bool counts(void) {
  on_threads(4, count_under_lock, NULL);
  return guarded_count == 80000;
}

TEST(a_mutex_that_was_held_is_free_in_the_child) {
  fork_mutex_lock(&mutex);
  ck_assert_int_eq(in_child(counts), 0);
  fork_mutex_unlock(&mutex);
  ck_assert(counts());
}
