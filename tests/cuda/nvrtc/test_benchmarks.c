// The benchmarks' kernels keep their values in registers, at the full sizes that tiles are for.
#include "bench/recording.h"
#include "tests/cuda/nvrtc/resources.h"

static int count_of(const bench_case *suite) {
  int count = 0;
  while (suite[count].name) count++;
  return count;
}

static void assert_case_fits(const bench_case *suite, int row) {
  recording r;
  recording_start(&r, &suite[row / ARCHITECTURES], false);
  int kernels = assert_kernels_fit(r.row->name, r.entry, row, true);
  ck_assert(kernels > 0 || suite != model_cases);
  plan_graph_free(r.graph);
}

TEST_ROWS(model, count_of(model_cases) * ARCHITECTURES) { assert_case_fits(model_cases, row); }
TEST_ROWS(pattern, count_of(pattern_cases) * ARCHITECTURES) {
  assert_case_fits(pattern_cases, row);
}
TEST_ROWS(hot, count_of(hot_cases) * ARCHITECTURES) { assert_case_fits(hot_cases, row); }
TEST_ROWS(large, count_of(large_cases) * ARCHITECTURES) { assert_case_fits(large_cases, row); }
