// gdb and perf show what each JIT kernel is.
#include "tests/frontend/export/linking.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define KERNEL "_matmul_bias_relu_f32_192x256"

static void need_plain_build(void) {
  need_cpu();
  if (TEST_SANITIZED) test_skip("a sanitized program cannot be traced");
}

#define GDB "gdb -nx -batch -iex 'set debuginfod enabled off' "

// The spinner has freed its plan of two rows, and holds those of one and 192.
static void assert_lists_live_kernels(const char *log) {
  ASSERT_CONTAINS(log, KERNEL);
  ASSERT_CONTAINS(log, "_f32_1x256");
  ck_assert_ptr_null(strstr(log, "_f32_2x256"));
}

// The library is stripped, as a package's is, and the kernels come from the cache.
TEST(gdb_shows_a_kernel_in_a_backtrace) {
  need_plain_build();
  need_tool("gdb");
  setenv("GRADPLAN_CACHE", test_temp_path("cache"), true);
  const char *library = test_printf("libgradplan.so.%.1s", plan_version());
  run_tool(
      0, test_printf("strip -o %s " TEST_BINARY_DIR "/%s && " TEST_SPINNER " 1", library, library));
  // Some instructions in, the kernel has a frame of its own.
  const char *log = run_tool(
      0, GDB "-ex 'set environment LD_LIBRARY_PATH .' -ex 'set breakpoint pending on' "
             "-ex 'break plan_state_new_for_plan' -ex run -ex 'info functions ^gradplan_kernel' "
             "-ex 'rbreak ^gradplan_kernel.*192x256' -ex continue -ex 'stepi 200' "
             "-ex backtrace --args " TEST_SPINNER " 1");
  assert_lists_live_kernels(log);
  const char *innermost = strstr(log, "#0 ");
  ck_assert_msg(innermost, "%.3000s", log);
  ASSERT_CONTAINS(innermost, KERNEL);
  ASSERT_CONTAINS(innermost, "plan_run");
  ASSERT_CONTAINS(innermost, " main ");
}

TEST(gdb_finds_the_kernels_in_a_core_file) {
  need_plain_build();
  need_tool("gdb");
  if (*run_tool(0, "gdb --version | head -1 | grep -E ' 1[45]\\.' || true"))
    test_skip("this gdb overlooks a descriptor that is a local symbol");
  run_tool(0, GDB "-ex 'set breakpoint pending on' -ex 'break plan_state_new_for_plan' -ex run "
                  "-ex 'gcore core' --args " TEST_SPINNER " 1");
  assert_lists_live_kernels(
      run_tool(0, GDB "-ex 'info functions ^gradplan_kernel' " TEST_SPINNER " core"));
}

TEST(the_perf_map_is_written_only_on_request) {
  need_cpu();
  const char *path = test_printf("/tmp/perf-%ld.map", (long)getpid());
  if (access(path, F_OK) == 0) test_skip("an earlier process left its map");
  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(entry, "y", plan_tanh(test_random(PLAN_F32, PLAN_SHAPE(5, 7), -1, 1)));
  unsetenv("GRADPLAN_PERF_MAP");
  plan_free(plan_lower(entry, NULL, NULL));
  ck_assert_int_ne(access(path, F_OK), 0);
  setenv("GRADPLAN_PERF_MAP", "1", true);
  plan_free(plan_lower(entry, NULL, NULL));
  const char *map = test_read_file(path, NULL);
  unlink(path);
  ASSERT_CONTAINS(map, " gradplan_kernel_0_elementwise_f32_5x7\n");
}

TEST(perf_reports_a_kernel_by_name) {
  need_plain_build();
  need_tool("perf");
  const char *record = "HOME=$PWD perf record -q -N -e cpu-clock:u";
  if (*run_tool(0, test_printf("%s true >/dev/null 2>&1 || echo no", record)))
    test_skip("this user may not use perf");
  const char *log = run_tool(
      0, test_printf("GRADPLAN_PERF_MAP=1 %s sh -c 'echo $$ >pid; exec " TEST_SPINNER " 1000' && "
                     "HOME=$PWD perf report --stdio --sort symbol -q | head -1; "
                     "rm \"/tmp/perf-$(cat pid).map\"",
                     record));
  ASSERT_CONTAINS(log, KERNEL);
}
