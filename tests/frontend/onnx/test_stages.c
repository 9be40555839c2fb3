// Sizes that depend on data: stages under a tracer, and refusals where one plan is wanted.
#include "tests/frontend/onnx/models.h"
#include "tests/support/failing.h"

#include <pthread.h>
#include <string.h>

static plan_error err;

#define FLOATS(name, ...)                                                                          \
  plan_feed_of(name, PLAN_F32, PLAN_SHAPE(sizeof((float[]){__VA_ARGS__}) / sizeof(float)),         \
               (float[]){__VA_ARGS__})

static test_tensor call_with(plan_tracer *tracer, plan_feed feed) {
  return call_y(tracer, &feed, 1);
}

TEST_BACKENDS(only_the_count_of_non_zeros_needs_a_new_stage) {
  plan_tracer *tracer = tracer_of(positive_squares(), NULL);
  ASSERT_VALUES(call_with(tracer, FLOATS("x", 1, -2, 3, -4)), 1, 9);
  ASSERT_VALUES(call_with(tracer, FLOATS("x", -1, 5, -3, 6)), 25, 36);
  ck_assert_int_eq(plan_tracer_get_stats(tracer).recordings, 1);
  ASSERT_VALUES(call_with(tracer, FLOATS("x", 1, 2, 3, -4)), 1, 4, 9);
  ck_assert_int_eq(plan_tracer_get_stats(tracer).compiles, 3);
  ASSERT_SHAPE(call_with(tracer, FLOATS("x", -1, -2)).shape, PLAN_SHAPE(0));
  plan_feed x = FLOATS("x", 1, 2, 3, 4);
  plan_tensor_info info;
  ASSERT_OK(plan_tracer_output_info(tracer, &x, 1, "y", &info, &err), err);
  ASSERT_SHAPE(info.shape, PLAN_SHAPE(4));
  plan_tracer_free(tracer);
}

// n = sum(x @ w); y = compress(reshape(range(2 n), [n, 2]), x > 1, axis 1): three sizes, two cuts.
static Onnx__ModelProto *predicted_length(void) {
  graph_proto *g = new_graph("y");
  add_input(g, "x", ONNX_F32, "2");
  ADD_TENSOR(g, "w", ONNX_F32, PLAN_SHAPE(2, 1), 1, 1);
  ADD_TENSOR(g, "zero", ONNX_I64, PLAN_SCALAR, 0);
  ADD_TENSOR(g, "one", ONNX_I64, PLAN_SCALAR, 1);
  ADD_TENSOR(g, "two", ONNX_I64, PLAN_SHAPE(1), 2);
  ADD_TENSOR(g, "bound", ONNX_F32, PLAN_SCALAR, 1);
  add_node(g, "MatMul", "x w", "sum");
  set_int(add_node(g, "Cast", "sum", "n"), "to", ONNX_I64);
  add_node(g, "Mul", "n two", "count");
  add_node(g, "Range", "zero count one", "line");
  set_int(add_node(g, "Concat", "n two", "to"), "axis", 0);
  add_node(g, "Reshape", "line to", "rows");
  add_node(g, "Greater", "x bound", "wanted");
  set_int(add_node(g, "Compress", "rows wanted", "y"), "axis", 1);
  return new_model(g, 17);
}

TEST_BACKENDS(computed_values_decide_ranges_reshapes_and_compressions) {
  plan_tracer *tracer = tracer_of(predicted_length(), NULL);
  ASSERT_VALUES(call_with(tracer, FLOATS("x", 1, 2)), 1, 3, 5);
  ASSERT_VALUES(call_with(tracer, FLOATS("x", 2, 0)), 0, 2);
  ASSERT_VALUES(call_with(tracer, FLOATS("x", 2, 2)), 0, 1, 2, 3, 4, 5, 6, 7);
  ASSERT_VALUES(call_with(tracer, FLOATS("x", 2, 1)), 0, 2, 4);
  ck_assert_int_eq(plan_tracer_get_stats(tracer).recordings, 3);
  plan_tracer_free(tracer);
}

TEST(stages_follow_the_state) {
  plan_onnx_model *model = open_model(predicted_length());
  plan_tracer *tracer = plan_onnx_tracer(model, NULL, &(plan_tracer_options){test_options()}, &err);
  plan_state *state = plan_onnx_state_new(model, NULL, &err);
  plan_onnx_close(model);
  ASSERT_OK(plan_state_write(state, "w", PLAN_F32, PLAN_SHAPE(2, 1), (float[]){3, 1}, &err), err);
  plan_feed x = FLOATS("x", 1, 2);
  plan_fetch y = {"y"};
  ASSERT_OK(plan_tracer_call(tracer, state, &x, 1, &y, 1, &err), err);
  ASSERT_SHAPE(y.shape, PLAN_SHAPE(5, 1));
  plan_tracer_release(&y, 1);
  plan_state_free(state);
  plan_tracer_free(tracer);
}

static void record_total(void *model, plan_graph *g, plan_entry *entry, const plan_value *inputs) {
  plan_onnx_value x = plan_onnx_value_of("x", plan_neg(inputs[0]));
  plan_onnx_options options = {.values = &x, .value_count = 1};
  plan_output(entry, "y",
              plan_sum(plan_find_output(plan_onnx_record(g, model, &options, NULL), "y")));
}

TEST_BACKENDS(a_recorder_builds_on_a_model_that_has_cuts) {
  plan_onnx_model *model = open_model(positive_squares());
  plan_tracer *tracer = plan_tracer_new(record_total, model, (const char *[]){"raw"}, 1,
                                        &(plan_tracer_options){test_options()}, &err);
  ASSERT_VALUES(call_with(tracer, FLOATS("raw", 1, -2, 3, -4)), 20);
  ASSERT_VALUES(call_with(tracer, FLOATS("raw", -1, -2, -3)), 14);
  plan_tracer_free(tracer);
  plan_onnx_close(model);
}

TEST(one_plan_is_refused_with_every_node_in_the_way) {
  Onnx__ModelProto *model = predicted_length();
  add_node(model->graph, "NonZero", "y", "found");
  add_node(model->graph, "Shape", "found", "shape");
  add_node(model->graph, "Expand", "one shape", "harmless");
  plan_error refusal = import_error(write_model("m.onnx", model), NULL);
  ASSERT_ERROR(refusal, PLAN_UNSUPPORTED,
               "at Range node \"line\", Reshape node \"rows\", Compress node \"y\", NonZero node "
               "\"found\"");
  ck_assert_ptr_null(strstr(refusal.message, "harmless"));

  for (int i = 0; i < 50; i++) add_node(model->graph, "NonZero", "x", test_printf("more%d", i));
  plan_onnx_import(test_graph(), write_model("m.onnx", model), NULL, &err);
  ASSERT_CONTAINS(err.message, " more");
  ASSERT_CONTAINS(plan_graph_message(test_graph()), "NonZero node \"more49\"");
}

// ---- Control flow ----

static graph_proto *loop_body(const char *outputs) {
  graph_proto *body = new_graph(outputs);
  add_input(body, "turn", ONNX_I64, "");
  add_input(body, "going", ONNX_BOOL, "");
  add_input(body, "old", ONNX_F32, "?");
  return body;
}

// While the sum of y is below 20, appends that sum to y; or if it `stacks`, doubles y, and gives
// the sums instead.
static Onnx__ModelProto *looping_model(bool stacks) {
  graph_proto *g = new_graph("y"), *body = loop_body(stacks ? "more new sum" : "more new");
  add_input(g, "x", ONNX_F32, "n");
  ADD_TENSOR(g, "bound", ONNX_F32, PLAN_SHAPE(1), 20);
  add_node(body, "ReduceSum", "old", "sum");
  if (stacks) add_node(body, "Add", "old old", "new");
  if (!stacks) set_int(add_node(body, "Concat", "old sum", "new"), "axis", 0);
  add_node(body, "ReduceSum", "new", "total");
  add_node(body, "Less", "total bound", "more");
  add_node(g, "ReduceSum", "x", "first");
  add_node(g, "Less", "first bound", "start");
  set_graph(add_node(g, "Loop", "- start x", stacks ? "last y" : "y"), "body", body);
  return new_model(g, 17);
}

TEST_BACKENDS(a_loop_may_grow) {
  plan_tracer *tracer = tracer_of(looping_model(false), NULL);
  ASSERT_VALUES(call_with(tracer, FLOATS("x", 1, 2)), 1, 2, 3, 6, 12);
  ASSERT_VALUES(call_with(tracer, FLOATS("x", 4, 7)), 4, 7, 11);
  ASSERT_VALUES(call_with(tracer, FLOATS("x", 30, 1)), 30, 1);
  ASSERT_VALUES(call_with(tracer, FLOATS("x", 2, 2)), 2, 2, 4, 8, 16);
  ck_assert_int_eq(plan_tracer_get_stats(tracer).recordings, 3);
  plan_tracer_free(tracer);
  plan_onnx_dim n = plan_onnx_dim_of("n", 2);
  ASSERT_REFUSED(looping_model(false), (&(plan_onnx_options){&n, 1}), PLAN_UNSUPPORTED,
                 "at Loop node \"y\"");
}

TEST_BACKENDS(the_turns_of_a_loop_that_stacks_share_a_plan) {
  plan_tracer *tracer = tracer_of(looping_model(true), NULL);
  test_tensor sums = call_with(tracer, FLOATS("x", 0x1p-20F, 0));
  ASSERT_SHAPE(sums.shape, PLAN_SHAPE(25, 1));
  for (int i = 0; i < 25; i++) ck_assert_double_eq(test_at(sums, i), ldexp(1, i - 20));
  ck_assert_int_le(plan_tracer_get_stats(tracer).compiles, 5);
  ASSERT_SHAPE(call_with(tracer, FLOATS("x", 30, 1)).shape, PLAN_SHAPE(0, 1));
  plan_tracer_free(tracer);
}

// If the sum of x is positive, x as a square of 2 by 2, which needs 4 elements; or else -x.
static Onnx__ModelProto *branching_model(void) {
  graph_proto *g = new_graph("y"), *yes = new_graph("square"), *no = new_graph("negative");
  add_input(g, "x", ONNX_F32, "n");
  ADD_TENSOR(g, "zero", ONNX_F32, PLAN_SCALAR, 0);
  ADD_TENSOR(g, "to", ONNX_I64, PLAN_SHAPE(2), 2, 2);
  add_node(g, "ReduceSum", "x", "sum");
  add_node(g, "Greater", "sum zero", "positive");
  add_node(yes, "Reshape", "x to", "square");
  add_node(no, "Neg", "x", "negative");
  node_proto *node = add_node(g, "If", "positive", "y");
  set_graph(node, "then_branch", yes);
  set_graph(node, "else_branch", no);
  return new_model(g, 17);
}

TEST_BACKENDS(a_branch_that_is_not_taken_need_not_fit) {
  plan_tracer *tracer = tracer_of(branching_model(), NULL);
  ASSERT_VALUES(call_with(tracer, FLOATS("x", -1, -2, 1)), 1, 2, -1);
  ASSERT_SHAPE(call_with(tracer, FLOATS("x", 1, 2, 3, 4)).shape, PLAN_SHAPE(2, 2));
  ASSERT_SHAPE(call_with(tracer, FLOATS("x", 1, 2, 3, -9)).shape, PLAN_SHAPE(4));
  plan_feed x = FLOATS("x", 1, 2, 3);
  plan_fetch y = {"y"};
  plan_tracer_call(tracer, NULL, &x, 1, &y, 1, &err);
  ASSERT_ERROR(err, PLAN_BAD_SHAPE, "Reshape node \"square\"");
  ck_assert_ptr_null(y.data);
  plan_tracer_free(tracer);
  plan_onnx_dim n = plan_onnx_dim_of("n", 3);
  ASSERT_REFUSED(branching_model(), (&(plan_onnx_options){&n, 1}), PLAN_UNSUPPORTED,
                 "at If node \"y\"");
}

TEST_BACKENDS(a_cut_may_lie_in_a_branch) {
  Onnx__ModelProto *model = branching_model();
  graph_proto *yes = model->graph->node[2]->attribute[0]->g;
  yes->n_node = 0;
  add_node(yes, "Greater", "x zero", "wanted");
  add_node(yes, "Compress", "x wanted", "square");
  plan_tracer *tracer = tracer_of(model, NULL);
  ASSERT_VALUES(call_with(tracer, FLOATS("x", 5, -2, 1)), 5, 1);
  ASSERT_VALUES(call_with(tracer, FLOATS("x", -5, -2, 1)), 5, 2, -1);
  plan_tracer_free(tracer);
  plan_onnx_dim n = plan_onnx_dim_of("n", 3);
  ASSERT_REFUSED(model, (&(plan_onnx_options){&n, 1}), PLAN_UNSUPPORTED,
                 "at Compress node \"square\"");
}

// ---- Threads and failures ----

// Returns NULL if every result was right.
static void *predict(void *tracer) {
  bool right = true;
  for (int i = 0; i < 12; i++) {
    int length = 3 + i % 4;
    plan_feed x = FLOATS("x", 1, (float)length - 1);
    plan_fetch y = {"y"};
    right &= plan_tracer_call(tracer, NULL, &x, 1, &y, 1, NULL) == PLAN_OK &&
             y.shape.dims[0] == length && ((int64_t *)y.data)[length - 1] == 2 * length - 1;
    plan_tracer_release(&y, 1);
  }
  return right ? NULL : tracer;
}

// With room for few stages, so that they go while other threads are between them.
TEST_BACKENDS(threads_share_stages_and_a_state) {
  plan_onnx_model *model = open_model(predicted_length());
  plan_tracer_options options = {test_options(), .capacity = 6};
  plan_tracer *tracer = plan_onnx_tracer(model, NULL, &options, &err);
  plan_onnx_close(model);
  pthread_t threads[3];
  for (int i = 0; i < 3; i++)
    ck_assert_int_eq(pthread_create(&threads[i], NULL, predict, tracer), 0);
  for (int i = 0; i < 3; i++) {
    void *wrong;
    pthread_join(threads[i], &wrong);
    ck_assert_ptr_null(wrong);
  }
  plan_tracer_free(tracer);
}

static plan_status open_and_call(void *path, plan_error *error) {
  plan_onnx_model *model = plan_onnx_open(path, error);
  plan_tracer_options options = {test_options()};
  plan_tracer *tracer = model ? plan_onnx_tracer(model, NULL, &options, error) : NULL;
  plan_feed x = FLOATS("x", 4, 7);
  plan_fetch y = {"y"};
  plan_status status = tracer ? plan_tracer_call(tracer, NULL, &x, 1, &y, 1, error) : error->code;
  if (status == PLAN_OK) ck_assert_int_eq(y.shape.dims[0], 3);
  plan_tracer_release(&y, 1);
  plan_tracer_free(tracer);
  plan_onnx_close(model);
  return status;
}

TEST(each_allocation_of_a_staged_call_may_fail) {
  void *path = (void *)write_model("m.onnx", looping_model(false));
  ck_assert_int_gt(test_fail_each_allocation(open_and_call, path), 20);
  test_fail_arena_items(open_and_call, path, 300);
}
