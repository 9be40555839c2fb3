// A one-thread runner makes no allocation and no system call, from its first run. The runs happen
// in a child process that the kernel kills at any call but exit.
#include "frontend/cli/cases.h"
#include "tests/embedding/model.h"
#include "tests/support/support.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <malloc.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
  CLEAN = 0,
  WRONG_STATUS = 1,
  ALLOCATED = 2,
  NO_SECCOMP = 3,
  CALLED_THE_SYSTEM = 128 + SIGSYS
};

static plan_error err;
static volatile bool sealed;

// These stand in front of the C library's functions, so that they see every library's calls.
#if !TEST_SANITIZED
// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-*)
void *__libc_malloc(size_t bytes);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *memory, size_t bytes);
void __libc_free(void *memory);

static void refuse_if_sealed(void) {
  if (sealed) _exit(ALLOCATED);
}

void *malloc(size_t bytes) { return refuse_if_sealed(), __libc_malloc(bytes); }
void *calloc(size_t count, size_t size) { return refuse_if_sealed(), __libc_calloc(count, size); }
void *realloc(void *memory, size_t bytes) {
  return refuse_if_sealed(), __libc_realloc(memory, bytes);
}
void free(void *memory) {
  if (memory) refuse_if_sealed();
  __libc_free(memory);
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-*)
#endif

static void seal(void) {
  struct sock_filter only_exit[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS)};
  struct sock_fprog program = {sizeof only_exit / sizeof *only_exit, only_exit};
  prctl(PR_SET_DUMPABLE, 0);
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
      prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program))
    _exit(NO_SECCOMP);
  sealed = true;
}

static void skip_if_sanitized(void) {
  if (TEST_SANITIZED) test_skip("a sanitizer allocates, and makes system calls");
}

// How `loop` ended in a sealed child.
static int run_sealed(bool (*loop)(void)) {
  pid_t child = fork();
  if (child == 0) {
    uint64_t allocations = plan_allocation_count();
    seal();
    _exit(!loop() ? WRONG_STATUS : plan_allocation_count() != allocations ? ALLOCATED : CLEAN);
  }
  int status;
  ck_assert_int_eq(waitpid(child, &status, 0), child);
  if (WIFSIGNALED(status)) return 128 + WTERMSIG(status);
  if (WEXITSTATUS(status) == NO_SECCOMP) test_skip("this kernel has no seccomp filters");
  return WEXITSTATUS(status);
}

static bool calls_the_system(void) { return getppid() > 0; }

static bool allocates(void) {
  void *volatile memory = malloc(1);
  free(memory);
  return true;
}

TEST(the_seal_catches_both) {
  skip_if_sanitized();
  ck_assert_int_eq(run_sealed(calls_the_system), CALLED_THE_SYSTEM);
  ck_assert_int_eq(run_sealed(allocates), ALLOCATED);
}

static plan_runner *runner, *learner;
static plan_state *state;
static plan_feed *feeds;
static size_t feed_count;

// Learning on line: the evaluating runner has to pack each step's new weights. The loop also sets a
// tensor, and goes on after a run that fails.
static bool learn_and_evaluate(void) {
  static const int64_t bad_labels[MODEL_BATCH] = {MODEL_CLASSES};
  static const float zeros[MODEL_CLASSES];
  model_batch good = model_data(), bad = good;
  bad.feeds[1].data = bad_labels;
  float losses[10];
  bool right =
      !plan_state_write(state, "head.bias", PLAN_F32, PLAN_SHAPE(MODEL_CLASSES), zeros, &err);
  for (int i = 0; i < 10; i++) {
    plan_fetch fetch = plan_fetch_of("loss", PLAN_F32, PLAN_SCALAR, &losses[i]);
    right &= plan_runner_run(runner, good.feeds, 2, &fetch, 1, &err) == PLAN_OK;
    right &= plan_runner_run(learner, good.feeds, 2, NULL, 0, &err) == PLAN_OK;
    right &= plan_runner_run(learner, bad.feeds, 2, NULL, 0, &err) == PLAN_OUT_OF_RANGE;
  }
  return right && losses[9] < losses[0];
}

TEST(a_control_loop_trains_and_evaluates) {
  skip_if_sanitized();
  plan_t *step = model_lower(true, 1), *evaluate = model_lower(false, 1);
  state = plan_state_new_for_plan(step, 1, &err);
  learner = plan_runner_new(step, state, &err);
  runner = plan_runner_new(evaluate, state, &err);
  ck_assert_int_eq(run_sealed(learn_and_evaluate), CLEAN);
  plan_runner_free(runner);
  plan_runner_free(learner);
  plan_state_free(state);
  plan_free(evaluate);
  plan_free(step);
}

#ifdef HAS_MPC_EXAMPLE
#include "mpc_step.h"

// A hanging pole gets a push, within the limit. A bad reading is refused.
static bool steer(void) {
  double x[] = {0, M_PI, 0, 0}, force = 0;
  plan_feed feed = plan_feed_of("state", PLAN_F64, PLAN_SHAPE(4), x);
  plan_fetch fetch = plan_fetch_of("force", PLAN_F64, PLAN_SCALAR, &force);
  bool right = true;
  for (int i = 0; i < 20; i++) right &= !plan_runner_run(runner, &feed, 1, &fetch, 1, &err);
  right &= fabs(force) > 0.1 && fabs(force) <= 20;
  x[0] = NAN;
  return right && plan_runner_run(runner, &feed, 1, &fetch, 1, &err) == PLAN_ASSERTION_FAILED;
}

TEST(so_does_the_exported_controller_of_the_examples) {
  skip_if_sanitized();
  plan_t *plan = plan_from_export(&mpc_step, NULL, 0, &(plan_options){.threads = 1}, &err);
  state = plan_state_new_for_plan(plan, 1, &err);
  runner = plan_runner_new(plan, state, &err);
  ck_assert_int_eq(run_sealed(steer), CLEAN);
  plan_runner_free(runner);
  plan_state_free(state);
  plan_free(plan);
}
#endif

static bool run_once(void) { return !plan_runner_run(runner, feeds, feed_count, NULL, 0, &err); }

// PLAN_EXACT interprets what it can't fuse with the same bits, so this covers those loops too.
TEST_ROWS(so_does_every_op_and_pattern, 2) {
  skip_if_sanitized();
  plan_options options = plan_options_default();
  options.threads = 1;
  options.numerics = row ? PLAN_EXACT : PLAN_FAST;
  for (int index = 0; index < case_count(); index++, test_reset()) {
    plan_t *plan = plan_lower(case_record(index, test_graph(), PLAN_F32), &options, &err);
    ck_assert_msg(plan, "%s", err.message);
    feed_count = plan_input_count(plan);
    feeds = test_alloc(feed_count * sizeof *feeds);
    for (size_t i = 0; i < feed_count; i++) {
      plan_tensor_info input = plan_input_info(plan, i);
      size_t bytes = (size_t)plan_shape_count(input.shape) * plan_dtype_size(input.dtype);
      feeds[i] = plan_feed_of(input.name, input.dtype, input.shape, test_alloc(bytes));
    }
    state = plan_state_new_for_plan(plan, 1, &err);
    runner = plan_runner_new(plan, state, &err);
    int outcome = run_sealed(run_once);
    ck_assert_msg(outcome == CLEAN, "%s ended with %d", case_name(index), outcome);
    plan_runner_free(runner);
    plan_state_free(state);
    plan_free(plan);
  }
}
