// The form of the StableHLO module. tests/crosscheck/stablehlo.py checks its results through XLA.
#include "tests/support/files.h"

#include <string.h>

static plan_error err;

static const char *module_of(const plan_entry *entry, const plan_state *state) {
  const char *path = test_temp_path("module.mlir");
  ASSERT_OK(plan_entry_save_stablehlo(entry, path, state, &err), err);
  return test_read_file(path, NULL);
}

static int occurrences(const char *text, const char *part) {
  int count = 0;
  for (; (text = strstr(text, part)); text++) count++;
  return count;
}

TEST(the_signature_names_inputs_variables_and_outputs) {
  plan_graph *g = test_graph();
  plan_value w = plan_param(g, "w", PLAN_F32, PLAN_SHAPE(2), plan_init_data((float[]){1, -2}));
  plan_value sum = plan_buffer(g, "sum", PLAN_F32, PLAN_SHAPE(2), plan_init_of(0, 0, 0));
  plan_value y = plan_mul(plan_input(g, "\"x\"", PLAN_F32, PLAN_SHAPE(2)), w);
  plan_entry *entry = plan_entry_new(g);
  plan_output(entry, "y", y);
  plan_assign(entry, sum, plan_add(sum, y));
  ASSERT_CONTAINS(module_of(entry, NULL), "%1: tensor<2xf32> {gradplan.variable = \"w\"},");

  plan_state *state = plan_state_new(g, 0, &err);
  ck_assert_str_eq(
      module_of(entry, state),
      "module @gradplan attributes {gradplan.version = 1 : i32} {\n"
      "  func.func public @main(\n"
      "      %0: tensor<2xf32> {gradplan.input = \"\\22x\\22\"},\n"
      "      %1: tensor<2xf32> {gradplan.variable = \"sum\"}) -> (\n"
      "      tensor<2xf32> {gradplan.output = \"y\"},\n"
      "      tensor<2xf32> {gradplan.variable = \"sum\"}) {\n"
      "    %2 = stablehlo.constant dense<\"0x0000803f000000c0\"> : tensor<2xf32>\n"
      "    %3 = \"stablehlo.multiply\"(%0, %2) : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>\n"
      "    %4 = \"stablehlo.add\"(%1, %3) : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>\n"
      "    \"func.return\"(%3, %4) : (tensor<2xf32>, tensor<2xf32>) -> ()\n"
      "  }\n"
      "}\n");
  plan_state_free(state);

  state = plan_state_new(NULL, 0, &err);
  plan_entry_save_stablehlo(entry, test_temp_path("module.mlir"), state, &err);
  ASSERT_ERROR(err, PLAN_BAD_NAME, "no variable \"w\"");
  plan_state_free(state);
}

TEST(a_training_step_keeps_its_convolutions_and_pools) {
  plan_value x = plan_input(test_graph(), "x", PLAN_F32, PLAN_SHAPE(2, 3, 8, 8));
  x = plan_max_pool(plan_conv(x, "a", 4, PLAN_SHAPE(3), NULL), PLAN_SHAPE(2), NULL);
  plan_value loss = plan_sum(plan_square(plan_conv(x, "b", 4, PLAN_SHAPE(3), NULL)));
  plan_entry *step = plan_entry_new(test_graph());
  plan_sgd(step, loss, plan_scalar(test_graph(), 0.5), NULL);
  const char *module = module_of(step, NULL);
  ck_assert_int_eq(occurrences(module, "stablehlo.convolution"), 5); // two forward, two dw, one dx
  ck_assert_int_eq(occurrences(module, "stablehlo.reduce_window"), 1);
}

TEST(scalars_are_written_as_mlir_reads_them) {
  plan_entry *entry = plan_entry_new(test_graph());
  const double values[] = {3, 1e20, -INFINITY};
  for (int i = 0; i < 3; i++)
    plan_output(entry, test_printf("%d", i), plan_scalar(test_graph(), values[i]));
  plan_output(entry, "half", plan_full(test_graph(), PLAN_F16, PLAN_SCALAR, -1e9));
  const char *module = module_of(entry, NULL);
  ASSERT_CONTAINS(module, "dense<3.0>");
  ASSERT_CONTAINS(module, "dense<1.0e+20>");
  ASSERT_CONTAINS(module, "dense<0xFFF0000000000000>");
  ASSERT_CONTAINS(module, "dense<0xFC00> : tensor<f16>");
}
