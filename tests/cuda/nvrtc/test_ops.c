// NVRTC compiles every op and every pattern, with their gradients, in each dtype.
#include "frontend/cli/cases.h"
#include "ir/type.h"
#include "tests/cuda/nvrtc/resources.h"

TEST_ROWS(every_case_fits, case_count() * ARCHITECTURES) {
  int index = row / ARCHITECTURES;
  for (plan_dtype dtype = 0; dtype < DTYPE_COUNT; dtype++) {
    if (!case_takes(index, dtype)) continue;
    const char *name = test_printf("%s.%s", case_name(index), plan_dtype_name(dtype));
    const plan_entry *entry = case_record(index, test_graph(), dtype);
    ck_assert_int_gt(assert_kernels_fit(name, entry, row, false), 0);
    test_reset();
  }
}
