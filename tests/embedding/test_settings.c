// The host's floating-point mode, flags, locale and signals are left as found, and change nothing.
#include "frontend/cli/cases.h"
#include "tests/embedding/model.h"
#include "tests/support/files.h"

#include <fenv.h>
#include <locale.h>
#include <signal.h>
#include <string.h>

#ifdef __x86_64__
#include <xmmintrin.h>
#define FLUSH_SUBNORMALS 0x8040
#endif

static plan_error err;

typedef struct settings {
  int rounding, flags, traps;
  unsigned vector_mode;
  char locale[1024];
  locale_t thread_locale;
  void (*handlers[NSIG])(int);
  int blocked[NSIG];
  void *signal_stack;
} settings;

static const settings *current_settings(void) {
  settings *s = test_alloc(sizeof *s);
  s->rounding = fegetround();
  s->flags = fetestexcept(FE_ALL_EXCEPT);
  s->traps = fegetexcept();
#ifdef __x86_64__
  s->vector_mode = _mm_getcsr();
#endif
  strncpy(s->locale, setlocale(LC_ALL, NULL), sizeof s->locale - 1);
  s->thread_locale = uselocale((locale_t)0);
  sigset_t mask;
  pthread_sigmask(SIG_SETMASK, NULL, &mask);
  for (int i = 1; i < NSIG; i++) {
    struct sigaction action;
    if (sigaction(i, NULL, &action) == 0) s->handlers[i] = action.sa_handler;
    s->blocked[i] = sigismember(&mask, i);
  }
  stack_t stack;
  sigaltstack(NULL, &stack);
  s->signal_stack = stack.ss_sp;
  return s;
}

static void assert_unchanged(const settings *before) {
  const settings *now = current_settings();
  ck_assert_int_eq(now->rounding, before->rounding);
  ck_assert_int_eq(now->flags, before->flags);
  ck_assert_int_eq(now->traps, before->traps);
  ck_assert_uint_eq(now->vector_mode, before->vector_mode);
  ck_assert_str_eq(now->locale, before->locale);
  ck_assert_ptr_eq(now->thread_locale, before->thread_locale);
  ck_assert_mem_eq(now->handlers, before->handlers, sizeof now->handlers);
  ck_assert_mem_eq(now->blocked, before->blocked, sizeof now->blocked);
  ck_assert_ptr_eq(now->signal_stack, before->signal_stack);
}

// All that a game or a debugging build might set. No flag is up, so any that we raise will show.
static void set_unusual_float_mode(void) {
  feclearexcept(FE_ALL_EXCEPT);
  fesetround(FE_UPWARD);
  feenableexcept(FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW);
#ifdef __x86_64__
  _mm_setcsr(_mm_getcsr() | FLUSH_SUBNORMALS);
#endif
}

// Goes through the text form, initial values, training on threads and a checkpoint, and returns the
// bytes that it wrote.
static const char *train_through_files(size_t *out_size) {
  const char *text = test_temp_path("model"), *checkpoint = test_temp_path("w.npz");
  plan_graph *recorded = plan_graph_new(), *loaded = plan_graph_new();
  ASSERT_OK(plan_entry_save(model_record(recorded, true), text, &err), err);
  plan_options options = test_options();
  options.threads = 3;
  plan_t *step = plan_lower(plan_entry_load(loaded, text, &err), &options, &err);
  plan_state *state = plan_state_new(loaded, 1, &err);
  for (int i = 0; i < 2; i++)
    ASSERT_OK(plan_run(step, state, model_data().feeds, 2, NULL, 0, &err), err);
  ASSERT_OK(plan_state_save(state, checkpoint, NULL, &err), err);
  ASSERT_OK(plan_state_load(state, checkpoint, NULL, &err), err);
  plan_state_free(state);
  plan_free(step);
  plan_graph_free(recorded);
  plan_graph_free(loaded);
  return test_read_file(checkpoint, out_size);
}

static void ignore(int number) { (void)number; }

TEST_BACKENDS(training_keeps_the_settings_and_its_bits) {
  if (!GRADPLAN_HAS_ZLIB) test_skip("this build cannot write a .npz file");
  test_use_decimal_comma();
  signal(SIGUSR1, ignore);
  set_unusual_float_mode();
  const settings *before = current_settings();
  size_t size, expected_size;
  const char *weights = train_through_files(&size);
  assert_unchanged(before);

  fesetenv(FE_DFL_ENV);
  setlocale(LC_ALL, "C");
  const char *expected = train_through_files(&expected_size);
  ck_assert(size == expected_size && memcmp(weights, expected, size) == 0);
}

TEST(recording_any_op_keeps_the_float_mode) {
  set_unusual_float_mode();
  volatile double third = 1;
  third /= 3; // raises the one flag that the cases raise with arithmetic of their own
  const settings *before = current_settings();
  plan_full(test_graph(), PLAN_F32, PLAN_SCALAR, 1e300);
  for (int i = 0; i < case_count(); i++) {
    plan_graph *g = plan_graph_new();
    case_record(i, g, PLAN_F32);
    ASSERT_OK(plan_graph_status(g, &err), err);
    plan_graph_free(g);
  }
  assert_unchanged(before);
}

TEST_BACKENDS(a_run_keeps_subnormals_and_takes_no_trap) {
  plan_value x = INPUT(PLAN_F32, PLAN_SHAPE(4), 0x1p-130, 0, 0x1p100, 1);
  plan_value y = INPUT(PLAN_F32, PLAN_SHAPE(4), 2, 0, 0x1p-100, 0);
  set_unusual_float_mode();
  const settings *before = current_settings();
  test_tensor quotient = test_eval(plan_div(x, y));
  assert_unchanged(before);
  fesetenv(FE_DFL_ENV);
  ASSERT_NEAR(quotient, 0, 0x1p-131, NAN, INFINITY, INFINITY);
}
