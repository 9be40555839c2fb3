// plan_export and plan_from_export, with each object linked into the test itself.
#include "runtime/stored/bundle.h"
#include "runtime/stored/exported.h"
#include "tests/frontend/export/linking.h"

#include <stdlib.h>
#include <string.h>

static plan_error err;

static plan_t *through_export(const plan_entry *entry, const plan_options *options,
                              const plan_export_options *how) {
  export_as("model", entry, options, how);
  plan_t *plan = plan_from_export(link_export("model"), NULL, 0, options, &err);
  ck_assert_msg(plan, "%s", err.message);
  return plan;
}

static plan_entry *entry_of(plan_value y) {
  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(entry, "y", y);
  return entry;
}

static const plan_options variants[] = {
    {0}, {.numerics = PLAN_EXACT}, {.check_finite = true}, {.vector_width = 4, .threads = 1}};

TEST_ROWS(a_training_step_has_the_bits_of_the_jit, COUNT_OF(variants)) {
  plan_entry *step = record_training_step();
  plan_options options = variants[row];
  if (options.check_finite) options.numerics = PLAN_EXACT; // or the JIT would use OpenBLAS
  plan_t *exported = through_export(step, &options, NULL), *jit = plan_lower(step, &options, &err);
  ck_assert_str_eq(strchr(plan_describe(exported), '\n'), strchr(plan_describe(jit), '\n'));
  ck_assert_int_eq(plan_get_stats(exported).flops, plan_get_stats(jit).flops);
  ck_assert_int_eq(plan_get_stats(exported).threads, plan_get_stats(jit).threads);
  assert_same_bits(exported, jit);
}

static void recur(void *context, const plan_value *args, plan_value *out_results) {
  (void)context;
  out_results[0] = plan_tanh(plan_linear(plan_add(args[0], args[1]), "cell", 70, NULL));
}

// Its products are large enough to be packed, and cut among threads.
TEST(a_loop_has_the_same_bits_on_any_threads) {
  plan_value args[] = {test_random(PLAN_F32, PLAN_SHAPE(200, 70), -1, 1),
                       test_random(PLAN_F32, PLAN_SHAPE(3, 200, 70), -1, 1)},
             last;
  plan_scan(test_graph(), plan_function_of(recur, NULL, 2, 1), args, 1, 3, NULL, &last);
  plan_entry *entry = entry_of(plan_sum_over(last, PLAN_AXES(0), false));
  export_as("model", entry, &(plan_options){.threads = 1}, NULL);
  plan_t *plan =
      plan_from_export(link_export("model"), NULL, 0, &(plan_options){.threads = 3}, &err);
  ck_assert_int_eq(plan_get_stats(plan).threads, 3);
  assert_same_bits(plan, plan_lower(entry, NULL, &err));
}

// The table's rows are looked up in the same packed copy that the product and its gradient read.
TEST(quantized_weights_have_the_bits_of_the_jit) {
  enum { ROWS = 21, BYTES = 2 * 18 };
  uint8_t bytes[ROWS * BYTES];
  for (int i = 0; i < ROWS * BYTES; i++)
    bytes[i] = i % 18 == 1 ? 0x2c : (uint8_t)test_random_bits();
  plan_value w = plan_dequantize(
      plan_buffer(test_graph(), "w", PLAN_U8, PLAN_SHAPE(ROWS, BYTES), plan_init_data(bytes)),
      PLAN_Q4_0);
  plan_value x = plan_embedding_with(test_random(PLAN_I32, PLAN_SHAPE(6), 0, ROWS), w), dx;
  plan_value y = plan_tanh(plan_linear_with(plan_round_to_int8(x), w, PLAN_NONE));
  plan_grad(plan_sum(y), &x, 1, &dx);
  plan_entry *entry = entry_of(dx);
  plan_t *exported = through_export(entry, NULL, NULL);
  ASSERT_CONTAINS(plan_describe(exported), "block_matmul");
  assert_same_bits(exported, plan_lower(entry, NULL, &err));
}

static void has_turns(void *context, const plan_value *args, plan_value *out_results) {
  (void)context;
  out_results[0] = plan_gt(args[0], plan_scalar(test_graph(), 0));
}

static void fill_row(void *context, const plan_value *args, plan_value *out_results) {
  (void)context;
  out_results[0] = plan_sub(args[0], plan_scalar(test_graph(), 1));
  out_results[1] =
      plan_update_at(args[1], 0, out_results[0], plan_sin(plan_slice_at(args[1], 0, args[0], 1)));
}

static void fill_rows(void *context, const plan_value *args, plan_value *out_results) {
  plan_value results[2];
  plan_bounded_while(plan_function_of(has_turns, context, 2, 1),
                     plan_function_of(fill_row, context, 2, 2), args, 40, results);
  out_results[0] = plan_sum(results[1]);
}

// Each lane has its own turns, and its own table in its thread's scratch.
TEST(a_batch_of_small_loops_has_the_same_bits_on_any_threads) {
  plan_value args[] = {test_random(PLAN_I64, PLAN_SHAPE(1003), 0, 40),
                       test_random(PLAN_F32, PLAN_SHAPE(1003, 40), -1, 1)},
             sums, slopes;
  plan_vmap(plan_function_of(fill_rows, NULL, 2, 1), args, &sums);
  plan_grad(plan_sum(sums), &args[1], 1, &slopes);
  plan_entry *entry = entry_of(slopes);
  export_as("model", entry, &(plan_options){.threads = 1}, NULL);
  plan_t *plan =
      plan_from_export(link_export("model"), NULL, 0, &(plan_options){.threads = 3}, &err);
  ASSERT_CONTAINS(plan_describe(plan), "while, a batch of 1003");
  assert_same_bits(plan, plan_lower(entry, &(plan_options){PLAN_CPU, .threads = 1}, &err));
}

// Three threads share the factorization, which takes a launch for each turn.
TEST(linear_algebra_needs_no_library) {
  plan_value a = test_random(PLAN_F64, PLAN_SHAPE(300, 300), -1, 1);
  plan_value b = plan_eigh(test_random(PLAN_F64, PLAN_SHAPE(25, 12, 12), -1, 1), PLAN_LOWER, NULL);
  plan_value x = plan_solve(a, plan_flatten(b, 0, 1));
  plan_entry *entry = entry_of(plan_rfft(x, PLAN_ALL_AXES, PLAN_FFT_BACKWARD));
  plan_options options = {.threads = 3, .cores = 3};
  assert_same_bits(through_export(entry, &options, NULL), plan_lower(entry, &options, &err));
}

TEST(an_entry_without_kernels_exports) {
  plan_entry *entry = entry_of(test_random(PLAN_F32, PLAN_SHAPE(3), -1, 1));
  plan_t *plan = through_export(entry, NULL, NULL);
  assert_same_bits(plan, plan_lower(entry, NULL, &err));
}

TEST(a_bad_index_is_still_an_error) {
  plan_value x = INPUT(PLAN_F32, PLAN_SHAPE(2), 1, 2), index = INPUT(PLAN_I64, PLAN_SHAPE(1), 5);
  plan_t *plan = through_export(entry_of(plan_gather(x, 0, index)), NULL, NULL);
  test_run(plan, NULL, &(test_tensor){0}, &err);
  ASSERT_ERROR(err, PLAN_OUT_OF_RANGE, "5 is out of range [0, 2)");
  plan_free(plan);
}

static size_t object_size(void) {
  size_t size;
  test_read_file(test_temp_path("model.o"), &size);
  return size;
}

TEST(a_large_constant_is_stored_once) {
  enum { COUNT = 3000001 };
  float *table = test_alloc(COUNT * sizeof *table);
  for (int i = 0; i < COUNT; i++) table[i] = (float)i;
  plan_value index = INPUT(PLAN_I64, PLAN_SHAPE(2), 77, COUNT - 1);
  plan_value y =
      plan_gather(plan_constant(test_graph(), PLAN_F32, PLAN_SHAPE(COUNT), table), 0, index);
  plan_t *plan = through_export(entry_of(y), NULL, NULL);
  test_tensor result;
  ASSERT_OK(test_run(plan, NULL, &result, &err), err);
  ASSERT_NEAR(result, 0, 77, COUNT - 1);
  ck_assert_uint_lt(object_size(), COUNT * sizeof *table + 16384);
  plan_free(plan);
}

TEST(no_tensor_that_is_all_zeros_is_stored) {
  enum { COUNT = 250000, BYTES = 4 * COUNT };
  plan_graph *g = test_graph();
  float *almost = test_alloc(BYTES);
  almost[COUNT - 1] = -0.0F;
  plan_value w =
      plan_param(g, "w", PLAN_F32, PLAN_SHAPE(COUNT), plan_init_of(PLAN_INIT_NORMAL, 0, 1));
  plan_value index = INPUT(PLAN_I64, PLAN_SHAPE(2), 0, COUNT - 1);
  plan_entry *step = entry_of(plan_sum(plan_mul(w, w)));
  plan_adam(step, plan_find_output(step, "y"), plan_scalar(g, 0.1), NULL);
  for (int i = 0; i < 2; i++) {
    plan_value table =
        plan_constant(g, PLAN_F32, PLAN_SHAPE(COUNT), i ? almost : test_alloc(BYTES));
    plan_output(step, i ? "almost" : "zeros",
                plan_div(plan_scalar(g, 1), plan_gather(table, 0, index)));
  }
  plan_state *state = plan_state_new(g, 7, &err);
  plan_t *plan = through_export(step, NULL, &(plan_export_options){.state = state});
  ck_assert_uint_lt(object_size(), 2 * BYTES + 50000); // w and `almost`; neither of Adam's moments
  assert_same_bits(plan, plan_lower(step, NULL, &err));
  plan_state_free(state);
}

TEST(a_state_can_go_into_the_object) {
  plan_value w =
      plan_param(test_graph(), "w", PLAN_F32, PLAN_SHAPE(2), plan_init_of(PLAN_INIT_NORMAL, 0, 1));
  plan_entry *entry = entry_of(plan_mul(w, INPUT(PLAN_F32, PLAN_SHAPE(2), 1, 10)));
  plan_state *trained = plan_state_new(test_graph(), 1, &err),
             *empty = plan_state_new(NULL, 1, &err);
  plan_state_write(trained, "w", PLAN_F32, PLAN_SHAPE(2), (float[]){3, 4}, &err);
  plan_t *plan = through_export(entry, NULL, &(plan_export_options){.state = trained});
  plan_state *state = plan_state_new_for_plan(plan, 9, &err);
  test_tensor y;
  ASSERT_OK(test_run(plan, state, &y, &err), err);
  ASSERT_VALUES(y, 3, 40);

  plan_export(entry, test_temp_path("other.o"), NULL, &(plan_export_options){.state = empty}, &err);
  ASSERT_ERROR(err, PLAN_BAD_NAME, "\"w\"");
  plan_state_free(state);
  plan_state_free(trained);
  plan_state_free(empty);
  plan_free(plan);
}

// Stands for a thread that trains whenever it can. A runner's run allocates nothing.
static void *train_and_allocate(void *runner, size_t bytes, size_t alignment) {
  plan_runner_run(runner, NULL, 0, NULL, 0, NULL);
  return aligned_alloc(alignment, bytes);
}

static void release(void *runner, void *memory, size_t bytes) {
  (void)runner, (void)bytes;
  free(memory);
}

TEST(a_state_in_training_is_exported_from_one_step) {
  need_cpu();
  plan_graph *g = test_graph();
  plan_entry *step = plan_entry_new(g);
  plan_value counts[2];
  for (int i = 0; i < 2; i++) {
    counts[i] = plan_buffer(g, i ? "b" : "a", PLAN_F32, PLAN_SCALAR, (plan_init){0});
    plan_assign(step, counts[i], plan_add(counts[i], plan_scalar(g, 1)));
  }
  plan_t *training = plan_lower(step, &(plan_options){PLAN_INTERP}, &err);
  plan_state *state = plan_state_new(g, 1, &err);
  plan_runner *runner = plan_runner_new(training, state, &err);
  plan_entry *entry = entry_of(plan_sub(counts[0], counts[1]));
  static plan_allocator allocator = {train_and_allocate, release};
  allocator.context = runner;
  plan_set_allocator(&allocator, &err);
  export_as("model", entry, &(plan_options){.threads = 1}, &(plan_export_options){.state = state});
  plan_set_allocator(NULL, &err);
  plan_runner_free(runner);
  plan_free(training);
  plan_state_free(state);

  plan_t *plan = plan_from_export(link_export("model"), NULL, 0, NULL, &err);
  state = plan_state_new_for_plan(plan, 1, &err);
  test_tensor y;
  ASSERT_OK(test_run(plan, state, &y, &err), err);
  ASSERT_VALUES(y, 0);
  plan_state_free(state);
  plan_free(plan);
}

// ---- Custom ops ----

TEST(custom_ops_are_given_by_name) {
  float when_exported = 2, when_run = 5;
  plan_entry *entry =
      entry_of(plan_neg(record_scaling(INPUT(PLAN_F32, PLAN_SHAPE(2), 1, 3), &when_exported)));
  export_as("model", entry, NULL, NULL);
  ASSERT_CONTAINS(test_read_file(test_temp_path("model.h"), NULL), "custom op \"scale\"");
  const plan_exported *exported = link_export("model");
  ck_assert_ptr_null(plan_from_export(exported, NULL, 0, NULL, &err));
  ASSERT_ERROR(err, PLAN_BAD_NAME, "custom op \"scale\"");

  plan_custom_op ops[] = {{"other"}, {"scale", run_scaling, &when_run}};
  plan_t *plan = plan_from_export(exported, ops, 2, NULL, &err);
  test_tensor y;
  ASSERT_OK(test_run(plan, NULL, &y, &err), err);
  ASSERT_VALUES(y, -5, -15);
  plan_free(plan);
}

TEST(two_custom_ops_of_one_name_are_refused) {
  need_cpu();
  float factors[] = {2, 3};
  plan_value y =
      record_scaling(record_scaling(INPUT(PLAN_F32, PLAN_SHAPE(2), 1, 3), factors), factors + 1);
  plan_export(entry_of(y), test_temp_path("model.o"), NULL, NULL, &err);
  ASSERT_ERROR(err, PLAN_BAD_NAME, "two custom ops are named \"scale\"");
}

// ---- What is refused ----

static const struct {
  const char *path;
  plan_options options;
  plan_export_options how;
  plan_status code;
  const char *part;
} refusals[] = {
    {"m.o", {.use_blas = true}, {0}, PLAN_UNSUPPORTED, "OpenBLAS"},
    {"m.o", {.backend = PLAN_CUDA}, {0}, PLAN_UNSUPPORTED, "only PLAN_CPU"},
    {"m.o", {.vector_width = 3}, {0}, PLAN_INVALID_ARGUMENT, "vector width 3"},
    {"m.o", {0}, {.cpu = "pentium"}, PLAN_INVALID_ARGUMENT, "neoverse-v2"},
    {"m.o", {0}, {.cores = -1}, PLAN_INVALID_ARGUMENT, "-1 cores"},
    {"m.o", {0}, {.name = "a b"}, PLAN_BAD_NAME, "C identifier"},
    {"m.o", {0}, {.name = "plan_run"}, PLAN_BAD_NAME, "C identifier"},
    {"sqrt.o", {0}, {0}, PLAN_BAD_NAME, "\"sqrt\""},
    {"m.o", {0}, {.name = "time"}, PLAN_BAD_NAME, "C library"},
    {"3.o", {0}, {0}, PLAN_BAD_NAME, "\"3\""},
    {"m.h", {0}, {0}, PLAN_INVALID_ARGUMENT, "expected an object file's"},
    {"absent/m.o", {0}, {0}, PLAN_IO_ERROR, "cannot create"},
};

TEST_ROWS(a_refused_export_leaves_the_old_file, COUNT_OF(refusals)) {
  need_cpu();
  const char *old = test_write_text("m.o", "old");
  plan_export(entry_of(plan_exp(INPUT(PLAN_F32, PLAN_SHAPE(1), 1))),
              test_temp_path(refusals[row].path), &refusals[row].options, &refusals[row].how, &err);
  ASSERT_ERROR(err, refusals[row].code, refusals[row].part);
  ck_assert_str_eq(test_read_file(old, NULL), "old");
  ck_assert_str_eq(run_tool(0, "ls -A | grep -v tool.log"), "m.o\n");
}

TEST(loading_checks_its_arguments) {
  export_as("model", entry_of(plan_exp(test_random(PLAN_F32, PLAN_SHAPE(100), 0, 1))), NULL, NULL);
  const plan_exported *exported = link_export("model");
  ck_assert_ptr_null(plan_from_export(NULL, NULL, 0, NULL, &err));
  ASSERT_ERROR(err, PLAN_INVALID_ARGUMENT, "NULL");
  ck_assert_ptr_null(plan_from_export(exported, NULL, 0, &(plan_options){.threads = -1}, &err));
  ASSERT_ERROR(err, PLAN_INVALID_ARGUMENT, "-1 threads");
  ck_assert_ptr_null(plan_from_export(exported, NULL, 0, &(plan_options){PLAN_CUDA}, &err));
  ASSERT_ERROR(err, PLAN_UNSUPPORTED, "only on PLAN_CPU");
}

// ---- Versions ----

TEST_ROWS(another_format_is_refused, 2) {
  export_as("model", entry_of(plan_exp(INPUT(PLAN_F32, PLAN_SHAPE(1), 1))), NULL, NULL);
  const uint64_t *head_size = link_export("model")->bundle;
  unsigned char *copy = memcpy(test_alloc(*head_size + 8), head_size, *head_size + 8);
  copy[8 + row]++;
  ck_assert_ptr_null(plan_from_export(&(plan_exported){copy}, NULL, 0, NULL, &err));
  ASSERT_ERROR(err, PLAN_UNSUPPORTED,
               test_printf("exported by Gradplan %s in format", plan_version()));
}

// If this fails, users' exports would be misread: raise IMAGE_VERSION, and then change this.
TEST(the_image_has_the_layout_of_its_version) {
  const char *layout = test_printf("%d: %zu %zu %zu %zu %zu %zu %zu, %d %d", IMAGE_VERSION,
                                   offsetof(image, preparations), sizeof(image_buffer),
                                   sizeof(image_tensor), sizeof(image_step), sizeof(image_block),
                                   sizeof(image_check), sizeof(image_report), SPACE_PORT, RUN_COND);
  ck_assert_str_eq(layout, "1: 232 24 128 56 32 16 24, 7 6");
}

TEST(exporting_twice_gives_the_same_file) {
  plan_entry *step = record_training_step();
  export_as("first", step, &(plan_options){.threads = 1}, &(plan_export_options){"model"});
  export_as("second", step, &(plan_options){.threads = 2}, &(plan_export_options){"model"});
  run_tool(0, "cmp first.o second.o && cmp first.h second.h");
}
