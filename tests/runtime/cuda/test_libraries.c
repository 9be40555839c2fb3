// Machines that lack a library. The linker sends the runtime's dlopen here, which hides some.
#include "runtime/cuda/backend.h"
#include "tests/runtime/cuda/trainer.h"

#include <stdlib.h>
#include <string.h>

static const char *hidden = "none", *asked = "";

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl*,readability-identifier-naming)
void *__real_dlopen(const char *file, int flags);

void *__wrap_dlopen(const char *file, int flags) {
  bool hide = file && strncmp(file, hidden, strlen(hidden)) == 0;
  if (file) asked = test_printf("%s %s", asked, file);
  return __real_dlopen(hide ? test_temp_path(file) : file, flags);
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl*,readability-identifier-naming)

TEST_ROWS(the_missing_library_is_named_and_the_rest_works, 2) {
  hidden = row ? "libnvrtc.so" : "libcuda.so";
  trainer *t = trainer_new();
  plan_options options = plan_options_default();
  options.backend = PLAN_CUDA;
  plan_error err;
  ck_assert(!plan_backend_available(PLAN_CUDA, NULL));
  ck_assert(!plan_lower(t->step, &options, &err));
  ASSERT_ERROR(err, PLAN_UNAVAILABLE, row ? "NVRTC is missing" : "the NVIDIA driver is missing");
  ASSERT_CONTAINS(err.message, hidden);

  plan_t *plan = lower_on(t->step, PLAN_AUTO, 0);
  ck_assert_int_ne(plan_get_stats(plan).backend, PLAN_CUDA);
  plan_free(plan);
}

TEST(without_cublas_a_large_product_is_a_kernel) {
  hidden = "libcublas.so";
  plan_error err;
  ck_assert(!cuda_blas_available(&err));
  ASSERT_ERROR(err, PLAN_UNAVAILABLE, "cuBLAS is missing");
  plan_value x = plan_input(test_graph(), "x", PLAN_F32, PLAN_SHAPE(2048, 2048));
  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(entry, "y", plan_matmul(x, x));
  plan_t *plan = lower_on(entry, PLAN_CUDA, 0);
  ck_assert_int_eq(plan->image->products.count, 0);
  plan_free(plan);
}

// CUDA 13's libraries serve sm_75 and later.
TEST_ROWS(an_old_card_gets_the_libraries_of_cuda_12, 2) {
  standin()->architecture = row ? 70 : 75;
  plan_backend_available(PLAN_CUDA, NULL);
  cuda_blas_available(NULL);
  int major = row ? 12 : CUDA_VERSION / 1000;
  ASSERT_CONTAINS(asked, test_printf("libcuda.so.1 libnvrtc.so.%d", major));
  ck_assert_int_eq(strtol(strstr(asked, "libcublas.so.") + strlen("libcublas.so."), NULL, 10),
                   major);
}
