#include "tests/frontend/export/linking.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

static plan_error err;

static int shell(const char *command) {
  int status = system( // NOLINT(cert-env33-c): the tests' own commands
      test_printf("cd '%s' && (%s) >tool.log 2>&1", test_temp_path(""), command));
  return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

char *run_tool(int expected_status, const char *command) {
  int status = shell(command);
  char *log = test_read_file(test_temp_path("tool.log"), NULL);
  ck_assert_msg(status == expected_status, "%.500s: exit status %d\n%.3000s", command, status, log);
  return log;
}

void need_tool(const char *name) {
  if (shell(test_printf("command -v %s", name)) != 0) test_skip(test_printf("no %s", name));
}

void need_cpu(void) {
  if (!plan_backend_available(PLAN_CPU, &err)) test_skip(err.message);
}

void export_as(const char *name, const plan_entry *entry, const plan_options *options,
               const plan_export_options *how) {
  need_cpu();
  ASSERT_OK(plan_export(entry, test_temp_path(test_printf("%s.o", name)), options, how, &err), err);
}

const plan_exported *link_export(const char *name) {
  run_tool(0, test_printf(TEST_CC " -shared -Wl,--fatal-warnings %s.o -o %s.so", name, name));
  void *library = dlopen(test_temp_path(test_printf("%s.so", name)), RTLD_NOW);
  ck_assert_msg(library, "%s", dlerror());
  return dlsym(library, name);
}

plan_entry *record_training_step(void) {
  plan_graph *g = test_graph();
  plan_value x = test_random(PLAN_F32, PLAN_SHAPE(6, 3, 8, 8), -1, 1);
  plan_value labels = test_random(PLAN_I64, PLAN_SHAPE(6), 0, 5);
  x = plan_mul(x, plan_constant(g, PLAN_F32, PLAN_SHAPE(3, 1, 1), (float[]){0.5F, 2, -3}));
  x = plan_relu(
      plan_batch_norm(plan_conv(x, "conv", 4, PLAN_SHAPE(3, 3), NULL), "norm", true, NULL));
  x = plan_dropout(plan_flatten(x, 1, -1), "dropout", 0.25);
  plan_value loss = plan_cross_entropy(plan_linear(x, "head", 5, NULL), labels, NULL);
  plan_entry *entry = plan_entry_new(g);
  plan_output(entry, "loss", loss);
  plan_adam(entry, loss, plan_scalar(g, 1e-2), NULL);
  return entry;
}

bool run_scaling(void *context, const plan_feed *args, const plan_fetch *results,
                 plan_error *out_err) {
  (void)out_err;
  for (int i = 0; i < 2; i++)
    ((float *)results->data)[i] = *(float *)context * ((const float *)args->data)[i];
  return true;
}

plan_value record_scaling(plan_value x, float *factor) {
  plan_tensor_info result = {NULL, PLAN_F32, PLAN_SHAPE(2)};
  plan_value y;
  plan_custom(test_graph(), &(plan_custom_op){"scale", run_scaling, factor, 1, 1, &result}, &x, &y);
  return y;
}

static size_t bytes_of(plan_dtype dtype, plan_shape shape) {
  return (size_t)plan_shape_count(shape) * plan_dtype_size(dtype);
}

static void assert_same_states(const plan_state *state, const plan_state *reference) {
  ck_assert_uint_eq(plan_state_count(state), plan_state_count(reference));
  for (size_t i = 0; i < plan_state_count(state); i++) {
    plan_tensor_info t = plan_state_info(state, i);
    size_t bytes = bytes_of(t.dtype, t.shape);
    void *actual = test_alloc(bytes), *expected = test_alloc(bytes);
    ASSERT_OK(plan_state_read(state, t.name, t.dtype, t.shape, actual, &err), err);
    ASSERT_OK(plan_state_read(reference, t.name, t.dtype, t.shape, expected, &err), err);
    ck_assert_msg(memcmp(actual, expected, bytes) == 0, "the variable %s differs", t.name);
  }
}

void assert_same_bits(plan_t *plan, plan_t *reference) {
  ck_assert(plan && reference);
  size_t count = plan_output_count(reference);
  ck_assert_uint_eq(plan_output_count(plan), count);
  plan_state *state = plan_state_new_for_plan(plan, 7, &err),
             *reference_state = plan_state_new_for_plan(reference, 7, &err);
  test_tensor *actual = test_alloc(count * sizeof *actual),
              *expected = test_alloc(count * sizeof *expected);
  for (int run = 0; run < 3; run++) {
    ASSERT_OK(test_run(plan, state, actual, &err), err);
    ASSERT_OK(test_run(reference, reference_state, expected, &err), err);
    for (size_t i = 0; i < count; i++) ASSERT_CLOSE(actual[i], expected[i], 0);
  }
  assert_same_states(state, reference_state);
  plan_state_free(state);
  plan_state_free(reference_state);
  plan_free(plan);
  plan_free(reference);
}
