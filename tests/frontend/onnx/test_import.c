// What an import makes of a whole model: its inputs, its variables, and its refusals.
#include "frontend/onnx/node.h"
#include "runtime/files/file_io.h"
#include "tests/frontend/onnx/models.h"

#include <string.h>

static const float six[] = {1, 2, 3, 4, 5, 6};

// y = x.reshape(x.shape[0], -1) * 2, as an exporter spells it.
static Onnx__ModelProto *flattening_model(const char *shape) {
  graph_proto *g = new_graph("y");
  add_input(g, "x", ONNX_F32, shape);
  ADD_TENSOR(g, "zero", ONNX_I64, PLAN_SHAPE(1), 0);
  ADD_TENSOR(g, "rest", ONNX_I64, PLAN_SHAPE(1), -1);
  ADD_TENSOR(g, "two", ONNX_F32, PLAN_SCALAR, 2);
  add_node(g, "Shape", "x", "shape");
  add_node(g, "Gather", "shape zero", "batch");
  set_int(add_node(g, "Concat", "batch rest", "to"), "axis", 0);
  add_node(g, "Reshape", "x to", "flat");
  add_node(g, "Mul", "flat two", "y");
  return new_model(g, 17);
}

TEST_BACKENDS(a_symbolic_dimension_takes_its_size_from_the_options) {
  plan_onnx_dim batch = plan_onnx_dim_of("batch", 2);
  plan_value y = import_y(flattening_model("batch 1 3"), &(plan_onnx_options){&batch, 1});
  ASSERT_SHAPE(plan_value_shape(y), PLAN_SHAPE(2, 3));
  plan_feed x = plan_feed_of("x", PLAN_F32, PLAN_SHAPE(2, 1, 3), six);
  ASSERT_VALUES(run_with(y, &x, 1), 2, 4, 6, 8, 10, 12);
}

TEST(one_input_gives_its_sizes_to_the_others) {
  Onnx__ModelProto *model = flattening_model("batch ? 2");
  add_input(model->graph, "other", ONNX_F32, "batch");
  plan_feed x = plan_feed_of("x", PLAN_F32, PLAN_SHAPE(5, 3, 2), NULL);
  plan_value y = import_y(model, &(plan_onnx_options){.inputs = &x, .input_count = 1});
  ASSERT_SHAPE(plan_value_shape(y), PLAN_SHAPE(5, 6));
}

TEST(options_that_do_not_fit_are_errors) {
  Onnx__ModelProto *model = flattening_model("batch 3");
  ASSERT_REFUSED(model, NULL, PLAN_BAD_SHAPE,
                 "[batch,3]: give the input, or a size for the dimension batch");
  plan_onnx_dim dim = plan_onnx_dim_of("bacth", 2);
  plan_onnx_options options = {&dim, 1};
  ASSERT_REFUSED(model, &options, PLAN_BAD_NAME, "\"bacth\"");
  dim = plan_onnx_dim_of("batch", -1);
  ASSERT_REFUSED(model, &options, PLAN_BAD_SHAPE, "negative");
  dim.size = 2;
  plan_feed x = plan_feed_of("x", PLAN_F32, PLAN_SHAPE(4, 3), NULL);
  options.inputs = &x, options.input_count = 1;
  ASSERT_REFUSED(model, &options, PLAN_BAD_SHAPE, "got shape [4,3], expected [batch,3]");
  x = plan_feed_of("x", PLAN_F64, PLAN_SHAPE(2, 3), NULL);
  ASSERT_REFUSED(model, &options, PLAN_BAD_DTYPE, "got f64, expected f32");
  x.name = "z";
  ASSERT_REFUSED(model, &options, PLAN_BAD_NAME, "no input \"z\"");
  x.name = NULL;
  ASSERT_REFUSED(model, &options, PLAN_INVALID_ARGUMENT, "NULL");
  ck_assert_ptr_null(plan_onnx_import(NULL, "model.onnx", NULL, NULL));
}

TEST(an_input_that_decides_a_shape_becomes_a_constant) {
  graph_proto *g = new_graph("y");
  add_input(g, "x", ONNX_F32, "6");
  add_input(g, "to", ONNX_I64, "2");
  add_node(g, "Reshape", "x to", "y");
  ASSERT_REFUSED(new_model(g, 17), NULL, PLAN_INVALID_ARGUMENT, "input \"to\" decides a shape");

  plan_feed feeds[] = {plan_feed_of("x", PLAN_F32, PLAN_SHAPE(6), six),
                       plan_feed_of("to", PLAN_I64, PLAN_SHAPE(2), (const int64_t[]){3, 2})};
  plan_value y =
      import_y(new_model(g, 17), &(plan_onnx_options){.inputs = feeds, .input_count = 2});
  ASSERT_SHAPE(plan_value_shape(y), PLAN_SHAPE(3, 2));
  feeds[0].data = (const float[]){6, 5, 4, 3, 2, 1}; // x stays an input
  ASSERT_VALUES(run_with(y, feeds, 1), 6, 5, 4, 3, 2, 1);
}

// ONNX Runtime's f16 converter puts its casts after the nodes that read them.
TEST(nodes_may_be_out_of_order) {
  graph_proto *g = new_graph("y"), *yes = new_graph("a"), *no = new_graph("b");
  ADD_TENSOR(g, "x", ONNX_F32, PLAN_SHAPE(2), 3, -4);
  ADD_TENSOR(g, "flag", ONNX_BOOL, PLAN_SCALAR, 1);
  add_node(yes, "Add", "twice late", "a");
  add_node(yes, "Add", "late late", "twice");
  add_node(no, "Neg", "x", "b");
  add_node(g, "Neg", "chosen", "y");
  node_proto *node = add_node(g, "If", "flag", "chosen");
  set_graph(node, "then_branch", yes);
  set_graph(node, "else_branch", no);
  add_node(g, "Abs", "x", "late");
  ASSERT_VALUES(test_eval(import_y(new_model(g, 17), NULL)), -9, -12);
  g->node[2]->input[0] = "y";
  ASSERT_REFUSED(new_model(g, 17), NULL, PLAN_BAD_FORMAT, "is used before it is defined");
}

// ---- Variables ----

// The exporter has stored the equal tensors "shift" and "mean" once.
static Onnx__ModelProto *normalizing_model(void) {
  graph_proto *g = new_graph("y");
  add_input(g, "x", ONNX_F32, "3 2");
  ADD_TENSOR(g, "scale", ONNX_F32, PLAN_SHAPE(2), 1, 1);
  ADD_TENSOR(g, "shift", ONNX_F32, PLAN_SHAPE(2), 0, 0);
  ADD_TENSOR(g, "variance", ONNX_F32, PLAN_SHAPE(2), 4, 4);
  ADD_TENSOR(g, "exponent", ONNX_F32, PLAN_SHAPE(2), 1, 1);
  ADD_TENSOR(g, "epsilon", ONNX_F32, PLAN_SHAPE(1), 0);
  ADD_TENSOR(g, "mask", ONNX_F32, PLAN_SHAPE(2), -INFINITY, -INFINITY);
  add_node(g, "Identity", "shift", "mean");
  set_float(add_node(g, "BatchNormalization", "x scale shift mean variance", "normal"), "epsilon",
            0);
  add_node(g, "Pow", "normal exponent", "power");
  add_node(g, "Max", "power mask", "masked");
  add_node(g, "Add", "masked epsilon", "y");
  return new_model(g, 15);
}

TEST(only_weights_are_trained) {
  plan_value params[3], y = import_y(normalizing_model(), &(plan_onnx_options){.prefix = "net."});
  ck_assert_uint_eq(plan_params_of(y, params, 3), 2);
  ck_assert_str_eq(plan_variable_name(params[0]), "net.scale");
  ck_assert_str_eq(plan_variable_name(params[1]), "net.shift");
  ck_assert_ptr_nonnull(plan_find_variable(test_graph(), "net.variance").handle);
  ck_assert_ptr_null(plan_find_variable(test_graph(), "net.exponent").handle);
}

TEST_BACKENDS(an_imported_model_trains_with_a_new_loss) {
  plan_value y = import_y(normalizing_model(), NULL);
  plan_entry *step = plan_entry_new(test_graph());
  plan_sgd(step, plan_sum(y), plan_scalar(test_graph(), 0.1), NULL);
  plan_error err;
  plan_options options = test_options();
  plan_t *plan = plan_lower(step, &options, &err);
  ck_assert_msg(plan, "%s", err.message);
  plan_state *state = plan_state_new(test_graph(), 0, &err);
  plan_feed x = plan_feed_of("x", PLAN_F32, PLAN_SHAPE(3, 2), six);
  ASSERT_OK(plan_run(plan, state, &x, 1, NULL, 0, &err), err);

  // The gradients are the sum of x / 2, and 3 less the 1.5 that comes through the mean.
  float data[2];
  test_tensor read = {PLAN_F32, PLAN_SHAPE(2), 2, data};
  ASSERT_OK(plan_state_read(state, "scale", PLAN_F32, read.shape, data, &err), err);
  ASSERT_VALUES(read, 0.55, 0.4);
  ASSERT_OK(plan_state_read(state, "shift", PLAN_F32, read.shape, data, &err), err);
  ASSERT_VALUES(read, -0.15, -0.15);
  plan_state_free(state);
  plan_free(plan);
}

// ---- Refusals ----

TEST(one_message_lists_everything_unsupported) {
  graph_proto *g = new_graph("y"), *branch = new_graph("inner");
  add_input(g, "x", ONNX_F32, "batch 3");
  add_input(g, "words", ONNX_STRING, "3");
  add_node(g, "Bogus", "x", "a");
  add_node(g, "Bogus", "x", "b");
  add_node(g, "FusedConv", "a", "c")->domain = "com.example";
  set_string(add_node(g, "Pad", "c", "d"), "mode", "mirror");
  set_int(add_node(g, "Relu", "d", "e"), "leak", 1);
  add_node(branch, "Unheard", "e", "inner");
  set_graph(add_node(g, "If", "e", "y"), "then_branch", branch);
  ASSERT_REFUSED(
      new_model(g, 99), NULL, PLAN_UNSUPPORTED,
      "opset 99 (the last is 29), Bogus (at \"a\" and 1 more), "
      "com.example.FusedConv (at \"c\"), Pad mode=mirror (at \"d\"), "
      "Relu attribute leak (at \"e\"), Unheard (at \"inner\"), dtype string (at \"words\")");
}

TEST(what_only_shapes_reveal_is_listed_too) {
  graph_proto *g = new_graph("y z");
  add_input(g, "x", ONNX_F32, "1 1 2 2 2 2");
  add_node(g, "Bogus", "x", "y");
  add_node(g, "Conv", "x x", "z");
  ASSERT_REFUSED(new_model(g, 17), NULL, PLAN_UNSUPPORTED,
                 "Bogus (at \"y\"), Conv over more than 3 axes (at \"z\")");
}

TEST(a_long_list_counts_what_it_leaves_out) {
  graph_proto *g = new_graph("");
  for (int i = 0; i < 100; i++) add_node(g, test_printf("Unheard%d", i), "", "");
  plan_error err = import_error(write_model("model.onnx", new_model(g, 17)), NULL);
  ASSERT_ERROR(err, PLAN_UNSUPPORTED, "Unheard0, Unheard1, ");
  ck_assert_str_eq(strrchr(err.message, ' '), " more");
}

static const struct {
  const char *op, *inputs, *outputs;
  plan_status code;
  const char *message;
} broken_nodes[] = {
    {"Add", "x ghost", "y", PLAN_BAD_FORMAT,
     "Add node \"y\": \"ghost\" is used before it is defined"},
    {"Add", "x -", "y", PLAN_BAD_FORMAT, "input 2 is missing"},
    {"Relu", "x x", "y", PLAN_BAD_FORMAT, "got 2 inputs, expected at most 1"},
    {"Relu", "x", "x", PLAN_BAD_FORMAT, "\"x\" is defined twice"},
    {"Relu", "x", "y z", PLAN_BAD_FORMAT, "it has no output 2"},
    {"MatMul", "x x", "y", PLAN_BAD_SHAPE, "MatMul node \"y\": matmul"},
    {"Concat", "x x", "y", PLAN_BAD_FORMAT, "attribute axis is missing"},
    {"SequenceLength", "x", "y", PLAN_BAD_FORMAT, "expected a sequence"},
    {"SequenceConstruct", "x", "y", PLAN_BAD_FORMAT, "output \"y\" is not a tensor"},
};

TEST_ROWS(a_broken_node_is_named, COUNT_OF(broken_nodes)) {
  graph_proto *g = new_graph("y");
  add_input(g, "x", ONNX_F32, "2 3");
  add_node(g, broken_nodes[row].op, broken_nodes[row].inputs, broken_nodes[row].outputs);
  ASSERT_REFUSED(new_model(g, 17), NULL, broken_nodes[row].code, broken_nodes[row].message);
}

// ---- The manual ----

static void check_manual(void *context) {
  file_view file = file_map(context, TEST_SOURCE_DIR "/docs/onnx.md");
  char *table = strstr(test_printf("%.*s", (int)file.size, file.bytes), "## Supported ops");
  ck_assert_ptr_nonnull(table);
  *strstr(table, "\n## ") = 0;
  int listed = 0, supported = 0;
  for (const char *at = table; *at; at++) listed += *at == '`';
  for (int i = 0; onnx_families[i]; i++)
    for (const onnx_op *op = onnx_families[i]; op->name; op++, supported++)
      ASSERT_CONTAINS(table, test_printf("`%s`", op->name));
  ck_assert_int_eq(listed / 2, supported);
}

TEST(the_manual_lists_exactly_the_supported_ops) {
  arena a = {0};
  ck_assert_msg(arena_guard(&a, check_manual, &a), "%s", a.error.message);
  arena_free(&a);
}
