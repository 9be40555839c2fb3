// The main function of every test program, and what lives as long as one test.
#include "tests/support/support.h"

#include "ir/base/arena.h"

#include <errno.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

// Only there to end a test that hangs: a sanitized build on a busy machine must fit.
#define TIMEOUT_SECONDS 600
// The exit status that CTest reads as "skipped".
#define EXIT_SKIPPED 77

static Suite *suite;
static plan_backend backend = PLAN_INTERP;
static arena memory;
static char temp_folder[4096];
static jmp_buf skipping;
static bool *some_skipped; // shared with the processes of the tests

// ---- Backends ----

static const plan_backend backends[] = {PLAN_INTERP, PLAN_CPU, PLAN_CUDA};

static bool cuda_only(void) { return test_setting("TEST_CUDA", 0); }
static int backend_count(void) { return cuda_only() ? 1 : COUNT_OF(backends); }

plan_backend test_compiled_backend(void) { return cuda_only() ? PLAN_CUDA : PLAN_CPU; }

plan_options test_options(void) {
  plan_options options = plan_options_default();
  options.backend = backend;
  return options;
}

int64_t test_setting(const char *name, int64_t otherwise) {
  const char *text = getenv(name);
  return text && *text ? strtoll(text, NULL, 10) : otherwise;
}

// ---- Memory and files ----

void *test_alloc(size_t bytes) {
  void *block = arena_try_alloc(&memory, bytes + MEM_ALIGNMENT);
  if (!block) ck_abort_msg("%s", memory.error.message);
  return (char *)block + (-(uintptr_t)block % MEM_ALIGNMENT);
}

char *test_printf(const char *format, ...) {
  va_list args;
  va_start(args, format);
  size_t size = (size_t)vsnprintf(NULL, 0, format, args) + 1;
  va_end(args);
  char *text = test_alloc(size);
  va_start(args, format);
  vsnprintf(text, size, format, args);
  va_end(args);
  return text;
}

void test_reset(void) {
  test_forget_graph();
  arena_free(&memory);
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *place) {
  (void)info, (void)kind, (void)place;
  return remove(path);
}

const char *test_temp_path(const char *name) {
  if (!*temp_folder) {
    const char *root = getenv("TMPDIR");
    snprintf(temp_folder, sizeof temp_folder, "%s/gradplan-XXXXXX", root && *root ? root : "/tmp");
    if (!mkdtemp(temp_folder)) ck_abort_msg("cannot make the folder %s", temp_folder);
  }
  return test_printf("%s/%s", temp_folder, name);
}

// ---- Running ----

static Suite *program_suite(void) {
  if (!suite) suite = suite_create(program_invocation_short_name);
  return suite;
}

// A sample (tests/sampling.cmake) takes one of each `every` turns. Which one rotates, since a
// turn's remainder often picks its backend or dtype.
static void add_turns(TCase *group, const TTest *test, int turns) {
  static int rotation;
  int every = test_setting("TEST_ALL", 0) ? 1 : (int)test_setting("TEST_EVERY", 1);
  if (turns <= every) every = 1;
  for (int first = 0; first < turns; first += every) {
    int turn = first + rotation++ % every;
    if (turn < turns) tcase_add_loop_test(group, test, turn, turn + 1);
  }
}

void test_register(const TTest *test, int rows, test_kind kind) {
  if (kind == TEST_ONCE && cuda_only()) return;
  TCase *group = tcase_create(test->name);
  tcase_set_timeout(group, TIMEOUT_SECONDS);
  add_turns(group, test, kind == TEST_EACH_BACKEND ? rows * backend_count() : rows);
  suite_add_tcase(program_suite(), group);
}

void test_skip(const char *reason) {
  fprintf(stderr, "SKIPPED %s: %s\n", tcase_name(), reason);
  *some_skipped = true;
  longjmp(skipping, 1);
}

// Backends are looked for in the test's process: a driver may not survive a fork.
void test_play(void (*body)(int row), int turn, test_kind kind) {
  int turns = kind == TEST_EACH_BACKEND ? backend_count() : 1;
  backend = turns > 1 ? backends[turn % turns] : test_compiled_backend();
  if (kind == TEST_ONCE) backend = PLAN_INTERP;
  plan_error err;
  if (!plan_backend_available(backend, &err)) {
    if (cuda_only()) ck_abort_msg("%s", err.message);
    return;
  }
  test_seed(0);
  volatile int row = turn / turns;
  if (!setjmp(skipping)) body(row);
  test_reset();
  if (*temp_folder) nftw(temp_folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
  *temp_folder = '\0';
}

int main(void) {
  setenv("GRADPLAN_CACHE", "off", true); // a test that wants a cache names its own
  some_skipped =
      mmap(NULL, sizeof(bool), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (some_skipped == MAP_FAILED) return EXIT_FAILURE;
  SRunner *runner = srunner_create(program_suite());
  srunner_run_all(runner, CK_ENV);
  bool passed = srunner_ntests_run(runner) > 0 && srunner_ntests_failed(runner) == 0;
  srunner_free(runner);
  if (!passed) return EXIT_FAILURE;
  return *some_skipped ? EXIT_SKIPPED : EXIT_SUCCESS;
}
