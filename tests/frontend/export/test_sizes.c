// Exports of several sizes: picking one, padding, and the one set of weights.
#include "tests/frontend/export/linking.h"
#include "tests/support/failing.h"

#include <string.h>

enum { WORDS = 500, WIDTH = 64, SIZES = 4, MOST = 3 * 16 };
static const int64_t sizes[SIZES][2] = {{3, 16}, {1, 4}, {3, 4}, {1, 16}}; // batch, length

static plan_error err;
static plan_graph *graphs[2 * SIZES];
static int graph_count;

static plan_graph *new_graph(void) { return graphs[graph_count++] = plan_graph_new(); }

static void free_graphs(void) {
  while (graph_count) plan_graph_free(graphs[--graph_count]);
}

// Each word's features, and the loss of those whose label is not -100.
static plan_entry *record(int64_t batch, int64_t length, bool trains) {
  plan_graph *g = new_graph();
  plan_value ids = plan_input(g, "ids", PLAN_I64, PLAN_SHAPE(batch, length));
  plan_value labels = plan_input(g, "labels", PLAN_I64, PLAN_SHAPE(batch, length));
  float *values = test_alloc(sizeof(float) * WORDS * WIDTH);
  for (int i = 0; i < WORDS * WIDTH; i++) values[i] = sinf((float)i);
  plan_value table = plan_constant(g, PLAN_F32, PLAN_SHAPE(WORDS, WIDTH), values);
  plan_value y = plan_linear(plan_index_select(table, 0, ids), "head", WORDS, NULL);
  plan_value loss = plan_cross_entropy(plan_flatten(y, 0, 1), plan_flatten(labels, 0, 1), NULL);
  plan_entry *entry = plan_entry_new(g);
  plan_output(entry, "y", y);
  plan_output(entry, "loss", loss);
  if (trains) plan_sgd(entry, loss, plan_scalar(g, 0.5), NULL);
  return entry;
}

static plan_t *load(const plan_entry *const *entries, size_t count,
                    const plan_export_options *how) {
  ASSERT_OK(plan_export_sizes(entries, count, test_temp_path("model.o"), NULL, how, &err), err);
  free_graphs();
  plan_t *plan = plan_from_export(link_export("model"), NULL, 0, NULL, &err);
  ck_assert_msg(plan, "%s", err.message);
  return plan;
}

static plan_t *export_all(bool trains, bool pads) {
  need_cpu();
  const plan_entry *entries[SIZES];
  for (int i = 0; i < SIZES; i++) entries[i] = record(sizes[i][0], sizes[i][1], trains);
  plan_state *state = plan_state_new(graphs[0], 1, &err);
  plan_padding ignored = plan_padding_of("labels", -100);
  plan_t *plan =
      load(entries, SIZES,
           &(plan_export_options){
               .state = state, .pad = pads, .paddings = &ignored, .padding_count = pads});
  plan_state_free(state);
  return plan;
}

typedef struct call {
  plan_feed feeds[2];
  plan_fetch fetches[2];
  test_tensor y, loss;
} call;

static call call_of(int64_t batch, int64_t length) {
  int64_t count = batch * length, *ids = test_alloc((size_t)(count + 1) * sizeof *ids);
  for (int64_t i = 0; i <= count; i++) ids[i] = (37 * i + length) % WORDS;
  call c = {.y = {PLAN_F32, PLAN_SHAPE(batch, length, WORDS), count * WORDS,
                  test_alloc((size_t)count * WORDS * sizeof(float))},
            .loss = {PLAN_F32, PLAN_SCALAR, 1, test_alloc(sizeof(float))}};
  c.feeds[0] = plan_feed_of("labels", PLAN_I64, PLAN_SHAPE(batch, length), ids + 1);
  c.feeds[1] = plan_feed_of("ids", PLAN_I64, PLAN_SHAPE(batch, length), ids);
  c.fetches[0] = plan_fetch_of("y", PLAN_F32, c.y.shape, c.y.data);
  c.fetches[1] = plan_fetch_of("loss", PLAN_F32, PLAN_SCALAR, c.loss.data);
  return c;
}

// Trains at these sizes in turn, beside plans that are compiled for exactly each.
static void assert_trains_alike(plan_t *plan, const int64_t (*turns)[2], int count,
                                double tolerance) {
  plan_state *state = plan_state_new_for_plan(plan, 9, &err),
             *reference = plan_state_new(NULL, 1, &err);
  plan_runner *runner = plan_runner_new(plan, state, &err);
  ck_assert_msg(runner, "%s", err.message);
  for (int i = 0; i < count; i++) {
    call got = call_of(turns[i][0], turns[i][1]), wanted = call_of(turns[i][0], turns[i][1]);
    uint64_t allocations = plan_allocation_count();
    ASSERT_OK(i % 2 ? plan_run(plan, state, got.feeds, 2, got.fetches, 2, &err)
                    : plan_runner_run(runner, got.feeds, 2, got.fetches, 2, &err),
              err);
    if (i == 2) ck_assert_uint_eq(plan_allocation_count(), allocations);
    plan_t *exact = plan_lower(record(turns[i][0], turns[i][1], true), NULL, &err);
    ASSERT_OK(plan_state_extend_for_plan(reference, exact, &err), err);
    ASSERT_OK(plan_run(exact, reference, wanted.feeds, 2, wanted.fetches, 2, &err), err);
    ASSERT_CLOSE(got.y, wanted.y, tolerance);
    ASSERT_CLOSE(got.loss, wanted.loss, tolerance);
    plan_free(exact);
    free_graphs();
  }
  plan_runner_free(runner);
  plan_state_free(state);
  plan_state_free(reference);
  plan_free(plan);
}

TEST(the_feeds_pick_a_size_and_all_train_one_state) {
  plan_t *plan = export_all(true, false);
  ASSERT_CONTAINS(test_read_file(test_temp_path("model.h"), NULL),
                  "// Size 1:\n//   input     \"ids\" i64[3,4]");
  assert_trains_alike(plan, sizes, SIZES, 0);
}

TEST(padding_that_the_model_ignores_changes_nothing) {
  static const int64_t turns[][2] = {{1, 3}, {2, 5}, {2, 4}, {3, 16}, {1, 9}, {3, 1}};
  assert_trains_alike(export_all(true, true), turns, 6, 1e-5);
}

TEST(the_weights_are_stored_once_and_the_sizes_listed_in_order) {
  plan_t *plan = export_all(false, true);
  size_t bytes;
  test_read_file(test_temp_path("model.o"), &bytes);
  ck_assert_uint_lt(bytes, 3 * sizeof(float) * WORDS * WIDTH); // the table, the head, and code
  static const int64_t words[] = {4, 12, 16, MOST};
  for (size_t i = 0; i < SIZES; i++)
    ck_assert_int_eq(plan_shape_count(plan_input_info(plan_size_at(plan, i), 0).shape), words[i]);
  ck_assert_ptr_null(plan_size_at(plan, SIZES));
  ASSERT_SHAPE(plan_input_info(plan, 0).shape, PLAN_SHAPE(3, 16));
  const plan_t *size = plan_size_for(plan, call_of(1, 5).feeds, 2, &err);
  ck_assert_ptr_eq(size, plan_size_at(plan, 2));
  ck_assert(plan_size_at(size, 0) == size && !plan_size_at(size, 1));
  plan_free(plan);
}

TEST(a_runner_profiles_the_size_that_ran) {
  plan_t *plan = export_all(false, false);
  plan_state *state = plan_state_new_for_plan(plan, 0, &err);
  plan_runner *runner = plan_runner_new(plan, state, &err);
  ASSERT_OK(plan_runner_start_timeline(runner, 100, &err), err);
  ASSERT_OK(plan_runner_run(runner, call_of(1, 4).feeds, 2, NULL, 0, &err), err);
  plan_kernel_time times[32];
  size_t count = plan_runner_profile(runner, times, 32);
  ck_assert(count > 0 && count <= 32 && times[count - 1].calls > 0);
  ASSERT_OK(plan_runner_save_timeline(runner, test_temp_path("trace"), &err), err);
  ASSERT_CONTAINS(test_read_file(test_temp_path("trace"), NULL), "4,500]");
  plan_runner_free(runner);
  plan_state_free(state);
  plan_free(plan);
}

static plan_status load_and_run(void *padded, plan_error *out_err) {
  static const plan_exported *exported;
  if (!exported) exported = link_export("model");
  const call *c = padded;
  plan_t *plan = plan_from_export(exported, NULL, 0, &(plan_options){.threads = 1}, out_err);
  plan_state *state = plan ? plan_state_new_for_plan(plan, 0, out_err) : NULL;
  plan_runner *runner = state ? plan_runner_new(plan, state, out_err) : NULL;
  plan_status status =
      runner ? plan_run(plan, state, c->feeds, 2, c->fetches, 2, out_err) : out_err->code;
  plan_runner_free(runner);
  plan_state_free(state);
  plan_free(plan);
  return status;
}

TEST(each_allocation_may_fail) {
  plan_free(export_all(true, true));
  call c = call_of(2, 3);
  ck_assert_int_gt(test_fail_each_allocation(load_and_run, &c), 20);
}

static void assert_refused(const plan_t *plan, call c, plan_status code, const char *part) {
  plan_state *state = plan_state_new_for_plan(plan, 0, &err);
  ck_assert_int_eq(plan_run(plan, state, c.feeds, 2, c.fetches, 2, &err), code);
  ASSERT_CONTAINS(err.message, part);
  plan_state_free(state);
}

TEST(without_padding_another_size_is_refused) {
  plan_t *plan = export_all(false, false);
  assert_refused(plan, call_of(1, 5), PLAN_BAD_SHAPE,
                 "got [1,5] for input \"labels\", which no size of the export takes; it has [1,4], "
                 "[3,4], [1,16], [3,16]");
  call c = call_of(3, 16);
  c.feeds[1].shape = PLAN_SHAPE(1, 4);
  assert_refused(plan, c, PLAN_BAD_SHAPE, "takes with the other feeds");
  plan_free(plan);
}

TEST(padding_hides_no_mistake) {
  plan_t *plan = export_all(false, true);
  assert_refused(plan, call_of(1, 17), PLAN_BAD_SHAPE, "which no size of the export holds");
  call good = call_of(1, 3), c;
#define WITH(change) (c = good, change, c)
  assert_refused(plan, WITH(c.feeds[1].dtype = PLAN_I32), PLAN_BAD_DTYPE, "input \"ids\"");
  assert_refused(plan, WITH(c.feeds[1].data = NULL), PLAN_INVALID_ARGUMENT, "is NULL");
  assert_refused(plan, WITH(c.feeds[1].name = "labels"), PLAN_BAD_NAME, "fed twice");
  assert_refused(plan, WITH(c.feeds[1].name = NULL), PLAN_BAD_NAME, "no input");
  assert_refused(plan, WITH(c.feeds[1].shape.dims[1] = -1), PLAN_BAD_SHAPE, "no size");
  assert_refused(plan, WITH(c.fetches[0].name = "z"), PLAN_BAD_NAME, "no output \"z\"");
  assert_refused(plan, WITH(c.fetches[0].shape.dims[2] = 7), PLAN_BAD_SHAPE,
                 "or less along an axis");
  assert_refused(plan, WITH(c.fetches[0].shape.dims[1] = 5), PLAN_BAD_SHAPE,
                 "expected f32[1,4,500]");
  plan_free(plan);
}

// ---- Sizes that differ in more than their shapes ----

// y is the length of x, plus a variable. So x matters for its shape alone.
static plan_entry *record_length(int64_t length, const char *variable, int64_t count,
                                 double value) {
  plan_graph *g = new_graph();
  plan_input(g, "x", PLAN_U8, PLAN_SHAPE(length));
  plan_value w = plan_buffer(g, variable, PLAN_F32, PLAN_SHAPE(count),
                             plan_init_of(PLAN_INIT_CONSTANT, value, 0));
  plan_entry *entry = plan_entry_new(g);
  plan_output(entry, "y", plan_add(plan_sum(w), plan_scalar(g, (double)length)));
  return entry;
}

TEST(a_state_gets_the_variables_of_every_size) {
  need_cpu();
  const plan_entry *entries[] = {record_length(1, "a", 1, 10), record_length(2, "b", 1, 20)};
  plan_t *plan = load(entries, 2, NULL);
  plan_state *state = plan_state_new_for_plan(plan, 0, &err);
  float y;
  plan_fetch fetch = plan_fetch_of("y", PLAN_F32, PLAN_SCALAR, &y);
  for (int length = 1; length <= 2; length++) {
    plan_feed x = plan_feed_of("x", PLAN_U8, PLAN_SHAPE(length), "ab");
    ASSERT_OK(plan_run(plan, state, &x, 1, &fetch, 1, &err), err);
    ck_assert_float_eq(y, 11 * length);
  }
  plan_run(plan, state, NULL, 0, &fetch, 1, &err);
  ASSERT_ERROR(err, PLAN_BAD_NAME, "the feeds fit 2 sizes");
  plan_state_free(state);
  plan_free(plan);
}

static void assert_not_exported(const plan_entry *second, plan_export_options how, plan_status code,
                                const char *part) {
  const plan_entry *entries[] = {record_length(1, "w", 1, 0), second};
  ck_assert_int_eq(
      plan_export_sizes(entries, second ? 2 : 1, test_temp_path("m.o"), NULL, &how, &err), code);
  ASSERT_CONTAINS(err.message, part);
  free_graphs();
}

TEST(entries_that_are_not_sizes_of_one_model_are_refused) {
  need_cpu();
  plan_export_options plain = {0}, padded = {.pad = true};
  assert_not_exported(record_length(1, "w", 1, 0), plain, PLAN_BAD_SHAPE, "the same shapes");
  assert_not_exported(record_length(2, "w", 2, 0), plain, PLAN_BAD_SHAPE, "\"w\" is f32[1] in one");
  assert_not_exported(record_length(2, "w", 1, 3), plain, PLAN_INVALID_ARGUMENT,
                      "different values");
  assert_not_exported(record(1, 1, false), plain, PLAN_BAD_NAME, "only some of the sizes");
  assert_not_exported(NULL, padded, PLAN_INVALID_ARGUMENT, "two sizes or more");
  padded.padding_count = 1;
  padded.paddings = &(plan_padding){"z"};
  assert_not_exported(record_length(2, "w", 1, 0), padded, PLAN_BAD_NAME, "no input \"z\"");
  padded.paddings = &(plan_padding){"x", -1};
  assert_not_exported(record_length(2, "w", 1, 0), padded, PLAN_BAD_DTYPE, "cannot hold");
  ck_assert_int_eq(plan_export_sizes(NULL, 0, "m.o", NULL, NULL, &err), PLAN_INVALID_ARGUMENT);
}

// ---- The command ----

static void write_text(int rows, int columns) {
  const char *type = test_printf("f32[%d,%d]", rows, columns);
  test_write_text(test_printf("%d.plan", rows),
                  test_printf("gradplan graph 1 %%x = input \"x\" : %s %%y = neg %%x : %s "
                              "%%0 = output \"y\" %%y : %s end",
                              type, type, type));
}

static const struct {
  const char *arguments;
  size_t sizes;
} exports[] = {{"1.plan 2.plan", 2},
               {"m.onnx --size rows=1,columns=1 --size rows=2,columns=3", 2},
               {"m.onnx --size rows=1,2,columns=3..5", 6},
               {"m.onnx --dim rows=2 --size 'columns=1, 3'", 2}};

TEST_ROWS(the_command_exports_sizes, sizeof exports / sizeof *exports) {
  need_cpu();
  if (row > 0 && !GRADPLAN_HAS_ONNX) test_skip("no ONNX import");
  test_write_onnx("m.onnx",
                  test_printf("%s%s", test_onnx_input("x", /*FLOAT*/ 1, "rows", "columns"),
                              test_onnx_output("Neg", "x", NULL, "y")));
  write_text(1, 1);
  write_text(2, 3);
  run_tool(0, test_printf("'" TEST_BINARY_DIR "/bin/gradplan' export %s --pad-with x=7.5 --to "
                          "object --out model.o",
                          exports[row].arguments));
  plan_t *plan = plan_from_export(link_export("model"), NULL, 0, NULL, &err);
  ck_assert(plan_size_at(plan, exports[row].sizes - 1) && !plan_size_at(plan, exports[row].sizes));
  test_tensor y = {PLAN_F32, PLAN_SHAPE(2, 3), 6, test_alloc(6 * sizeof(float))};
  plan_feed x = plan_feed_of("x", PLAN_F32, PLAN_SHAPE(2, 2), (float[]){1, 2, 3, 4});
  plan_fetch fetch = plan_fetch_of("y", y.dtype, y.shape, y.data);
  ASSERT_OK(plan_run(plan, NULL, &x, 1, &fetch, 1, &err), err);
  ASSERT_VALUES(y, -1, -2, -7.5, -3, -4, -7.5);
  plan_free(plan);
}
