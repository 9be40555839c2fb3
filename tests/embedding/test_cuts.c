// A plan's work is cut for the cores that the process may use, whatever the host reports and
// whichever thread asks. The linker sends the library's calls of sysconf to this file.
#include "ir/target.h"
#include "tests/embedding/process.h"
#include "tests/support/files.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static long reported_cpus, reported_cache_bytes;

long real_sysconf(int name) __asm__("__real_sysconf");
long host_sysconf(int name) __asm__("__wrap_sysconf");

long host_sysconf(int name) {
  if (reported_cpus && (name == _SC_NPROCESSORS_CONF || name == _SC_NPROCESSORS_ONLN))
    return reported_cpus;
  bool is_cache = name == _SC_LEVEL1_DCACHE_SIZE || name == _SC_LEVEL2_CACHE_SIZE ||
                  name == _SC_LEVEL3_CACHE_SIZE;
  return reported_cache_bytes && is_cache ? reported_cache_bytes : real_sysconf(name);
}

// The kernels of a convolution and a long sum.
static char *kernels_for(plan_options options) {
  plan_graph *g = plan_graph_new();
  plan_value x = plan_input(g, "x", PLAN_F32, PLAN_SHAPE(1, 64, 56, 56));
  plan_entry *entry = plan_entry_new(g);
  plan_output(entry, "y", plan_conv(x, "conv", 64, PLAN_SHAPE(3, 3), NULL));
  plan_output(entry, "sum", plan_sum(x));
  plan_error err;
  char *kernels = plan_stage_text(entry, PLAN_STAGE_KERNEL, &options, &err);
  ck_assert_msg(kernels, "%s", err.message);
  char *kept = test_printf("%s", kernels);
  plan_text_free(kernels);
  plan_graph_free(g);
  return kept;
}

static bool is_cut_like(const char *kernels, plan_options options) {
  return strcmp(kernels_for(options), kernels) == 0;
}

TEST(what_the_host_reports_changes_nothing) {
  const char *usual = kernels_for((plan_options){0});
  reported_cpus = 128;
  ck_assert(is_cut_like(usual, (plan_options){0}));
  reported_cache_bytes = 8 << 10; // as another kind of core would answer
  ck_assert(is_cut_like(usual, (plan_options){0}));
}

TEST(the_cut_follows_cores_and_not_threads) {
  const char *usual = kernels_for((plan_options){0});
  ck_assert(is_cut_like(usual, (plan_options){.cores = plan_default_cores()}));
  ck_assert(is_cut_like(usual, (plan_options){.threads = 1}));
  setenv("GRADPLAN_THREADS", "37", 1);
  ck_assert(is_cut_like(usual, (plan_options){0}));

  const char *for_one = kernels_for((plan_options){.cores = 1});
  ck_assert(!is_cut_like(for_one, (plan_options){.cores = 16}));
  use_one_core();
  ck_assert(is_cut_like(for_one, (plan_options){.threads = 16}));
}

static void ask_from_one_core(void *out_cores, int i) {
  (void)i;
  use_one_core();
  *(int32_t *)out_cores = plan_default_cores();
}

TEST(a_pinned_thread_cuts_for_the_whole_process) {
  int32_t cores = 0;
  on_threads(1, ask_from_one_core, &cores);
  ck_assert_int_eq(cores, plan_default_cores());
}

TEST_ROWS(cores_out_of_range_are_refused, 2) {
  plan_value x = INPUT(PLAN_F32, PLAN_SHAPE(1), 1);
  plan_error err;
  test_try_eval(&x, 1, &(plan_options){.cores = row ? (int64_t)1 << 32 : -1}, &(test_tensor){0},
                &err);
  ASSERT_ERROR(err, PLAN_INVALID_ARGUMENT, "cores, expected 0 to");
}

TEST(caches_are_read_from_files_laid_out_like_the_kernels) {
  ir_target target;
  ir_target_read_caches(&target, test_temp_path(""));
  ck_assert(target.l1_bytes == 32 << 10 && target.l2_bytes == 512 << 10 &&
            target.l3_bytes == 32 << 20);

  const char *caches[][3] = {{"1", "Data", "48K"},
                             {"1", "Instruction", "64K"},
                             {"2", "Unified", "1280K"},
                             {"3", "Unified", "24576K"}};
  const char *names[] = {"level", "type", "size"};
  for (int i = 0; i < 4; i++) {
    mkdir(test_temp_path(test_printf("index%d", i)), 0700);
    for (int j = 0; j < 3; j++)
      test_write_text(test_printf("index%d/%s", i, names[j]), test_printf("%s\n", caches[i][j]));
  }
  ir_target_read_caches(&target, test_temp_path(""));
  ck_assert(target.l1_bytes == 48 << 10 && target.l2_bytes == 1280 << 10 &&
            target.l3_bytes == 24 << 20);
}
