// What can be seen of CUDA kernels without a GPU.
#include "tests/cuda/nvrtc/resources.h"

#include <stdio.h>

// The report is read rightly only if a kernel that must spill is seen to.
TEST(a_spill_is_seen) {
  const char *source = "extern \"C\" __global__ void __launch_bounds__(1024) gradplan_kernel_0(\n"
                       "    volatile float *x) {\n"
                       "  float v[100];\n"
                       "  _Pragma(\"unroll\") for (int i = 0; i < 100; i++) v[i] = x[i];\n"
                       "  _Pragma(\"unroll\") for (int i = 0; i < 100; i++) x[i] = v[99 - i];\n"
                       "}\n";
  resources r = resources_of(source, compile_for(80, source));
  ck_assert_int_eq(r.threads, 1024);
  ck_assert_int_eq(r.registers, 64);
  ck_assert(r.spilled_bytes > 0 && r.local_bytes > 0);
}

TEST_ROWS(the_command_shows_cuda_and_ptx_without_a_gpu, 2) {
  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(entry, "y",
              plan_softmax(plan_input(test_graph(), "x", PLAN_F32, PLAN_SHAPE(8, 64)), 1));
  const char *model = test_temp_path("model");
  plan_error err;
  ASSERT_OK(plan_entry_save(entry, model, &err), err);
  const char *command =
      test_printf("CUDA_VISIBLE_DEVICES= '%s/bin/gradplan' describe '%s' --stage %s",
                  TEST_BINARY_DIR, model, row ? "ptx" : "cuda");
  FILE *output = popen(command, "r"); // NOLINT(cert-env33-c): it is the test's own
  enum { ROOM = 1 << 20 };
  char *text = test_alloc(ROOM);
  ck_assert(output && fread(text, 1, ROOM - 1, output) > 0);
  ck_assert_int_eq(pclose(output), 0);
  ASSERT_CONTAINS(text, row ? ".entry gradplan_kernel_0(" : "__global__");
  ASSERT_CONTAINS(text, row ? "shfl.sync" : "__shfl");
}

TEST_ROWS(a_small_training_step_fits, ARCHITECTURES) {
  plan_value x = plan_input(test_graph(), "x", PLAN_F32, PLAN_SHAPE(32, 100));
  plan_value loss = plan_mean(plan_square(plan_gelu(plan_linear(x, "layer", 48, NULL))));
  plan_entry *step = plan_entry_new(test_graph());
  plan_adam(step, loss, plan_scalar(test_graph(), 1e-3), NULL);
  ck_assert_int_gt(assert_kernels_fit("a step", step, row, true), 0);
}
