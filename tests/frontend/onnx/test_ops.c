// What ONNX's node tests leave out: control flow during a run, functions, sequences and edge cases.
#include "tests/frontend/onnx/models.h"

static plan_feed scalar_feed(const char *name, plan_dtype dtype, const void *data) {
  return plan_feed_of(name, dtype, PLAN_SCALAR, data);
}

static graph_proto *one_node(const char *op, const char *inputs, const char *output) {
  graph_proto *g = new_graph(output);
  add_node(g, op, inputs, output);
  return g;
}

TEST_BACKENDS(a_branch_is_chosen_in_each_run) {
  graph_proto *g = new_graph("y");
  add_input(g, "flag", ONNX_BOOL, "");
  ADD_TENSOR(g, "x", ONNX_F32, PLAN_SHAPE(2), 3, 4);
  node_proto *node = add_node(g, "If", "flag", "y");
  set_graph(node, "then_branch", one_node("Mul", "x x", "square"));
  set_graph(node, "else_branch", one_node("Neg", "x", "negative"));
  plan_value y = import_y(new_model(g, 17), NULL);
  bool flag = true;
  plan_feed feed = scalar_feed("flag", PLAN_BOOL, &flag);
  ASSERT_VALUES(run_with(y, &feed, 1), 9, 16);
  flag = false;
  ASSERT_VALUES(run_with(y, &feed, 1), -3, -4);
}

TEST(a_choice_between_shapes_is_made_at_import) {
  graph_proto *g = new_graph("y");
  add_input(g, "off", ONNX_BOOL, "");
  ADD_TENSOR(g, "x", ONNX_F32, PLAN_SHAPE(2), 3, 4);
  add_node(g, "Not", "off", "on");
  node_proto *node = add_node(g, "If", "on", "y");
  set_graph(node, "then_branch", one_node("Neg", "x", "negative"));
  set_graph(node, "else_branch", one_node("ReduceSum", "x", "sum"));
  ASSERT_REFUSED(new_model(g, 17), NULL, PLAN_INVALID_ARGUMENT, "input \"off\" decides a shape");
  plan_feed off = scalar_feed("off", PLAN_BOOL, &(bool){true});
  plan_onnx_options options = {.inputs = &off, .input_count = 1};
  ASSERT_VALUES(run_with(import_y(new_model(g, 17), &options), NULL, 0), 7);
}

TEST(a_fault_inside_a_branch_is_named) {
  graph_proto *g = new_graph("y");
  add_input(g, "flag", ONNX_BOOL, "");
  node_proto *node = add_node(g, "If", "flag", "y");
  set_graph(node, "then_branch", one_node("Neg", "ghost", "a"));
  set_graph(node, "else_branch", one_node("Not", "flag", "b"));
  ASSERT_REFUSED(new_model(g, 17), NULL, PLAN_BAD_FORMAT, "Neg node \"a\": \"ghost\"");
}

// Adds each turn's number to the sum, and goes on while that is below `bound`.
static Onnx__ModelProto *summing_loop(graph_proto *g) {
  graph_proto *body = new_graph("more next");
  add_input(body, "turn", ONNX_I64, "");
  add_input(body, "going", ONNX_BOOL, "");
  add_input(body, "sum", ONNX_I64, "");
  add_node(body, "Add", "sum turn", "next");
  add_node(body, "Less", "next bound", "more");
  ADD_TENSOR(g, "limit", ONNX_I64, PLAN_SCALAR, 1000);
  ADD_TENSOR(g, "start", ONNX_BOOL, PLAN_SCALAR, 1);
  ADD_TENSOR(g, "zero", ONNX_I64, PLAN_SCALAR, 0);
  set_graph(add_node(g, "Loop", "limit start zero", "y"), "body", body);
  return new_model(g, 17);
}

TEST_BACKENDS(a_loop_ends_at_its_condition_or_its_limit) {
  graph_proto *g = new_graph("y");
  add_input(g, "bound", ONNX_I64, "");
  plan_value y = import_y(summing_loop(g), NULL);
  int64_t bound = 12;
  plan_feed feed = scalar_feed("bound", PLAN_I64, &bound);
  ASSERT_VALUES(run_with(y, &feed, 1), 15);
  bound = INT64_MAX;
  ASSERT_VALUES(run_with(y, &feed, 1), 499500);
}

TEST_BACKENDS(a_long_loop_goes_on_where_unrolling_stops) {
  graph_proto *g = new_graph("y");
  ADD_TENSOR(g, "bound", ONNX_I64, PLAN_SCALAR, 1e9);
  ASSERT_VALUES(run_with(import_y(summing_loop(g), NULL), NULL, 0), 499500);
}

TEST_BACKENDS(a_function_takes_its_callers_attributes) {
  graph_proto *g = new_graph("y"), *body = one_node("LeakyRelu", "in", "out");
  set_float(body->node[0], "alpha", 0)->ref_attr_name = "slope";
  ADD_TENSOR(g, "x", ONNX_F32, PLAN_SHAPE(2), -400, 3);
  node_proto *first = add_node(g, "Leak", "x", "once"), *second = add_node(g, "Leak", "once", "y");
  first->domain = second->domain = "local";
  set_float(first, "slope", 0.5F);
  Onnx__ModelProto *model = new_model(g, 17);
  Onnx__FunctionProto *function = add_function(model, "Leak", "in", "out", body);
  function->attribute = (char *[]){"slope"};
  function->n_attribute = 1;
  ASSERT_VALUES(run_with(import_y(model, NULL), NULL, 0), -2, 3);
}

TEST(a_function_that_calls_itself_is_an_error) {
  graph_proto *g = one_node("Again", "x", "y");
  g->node[0]->domain = "local";
  add_input(g, "x", ONNX_F32, "2");
  Onnx__ModelProto *model = new_model(g, 17);
  add_function(model, "Again", "x", "y", g);
  ASSERT_REFUSED(model, NULL, PLAN_BAD_FORMAT, "nest more than 32 deep");
}

TEST_BACKENDS(sequences_are_taken_apart) {
  graph_proto *g = new_graph("y");
  ADD_TENSOR(g, "x", ONNX_F32, PLAN_SHAPE(5), 1, 2, 3, 4, 5);
  ADD_TENSOR(g, "two", ONNX_I64, PLAN_SCALAR, 2);
  ADD_TENSOR(g, "first", ONNX_I64, PLAN_SCALAR, -3);
  add_node(g, "SplitToSequence", "x two", "parts");
  add_node(g, "SequenceAt", "parts first", "head");
  add_node(g, "SequenceErase", "parts first", "tail");
  add_node(g, "SequenceInsert", "tail head", "turned");
  add_node(g, "ConcatFromSequence", "turned", "y");
  ASSERT_VALUES(run_with(import_y(new_model(g, 17), NULL), NULL, 0), 3, 4, 5, 1, 2);
}

// Before opset 13 it covers every axis from `axis` on.
TEST_ROWS(softmax_follows_the_opset, 2) {
  graph_proto *g = one_node("Softmax", "x", "y");
  set_int(g->node[0], "axis", 1);
  ADD_TENSOR(g, "x", ONNX_F32, PLAN_SHAPE(1, 2, 2), 0, 0, 0, 0);
  double each = row ? 0.5 : 0.25;
  ASSERT_VALUES(run_with(import_y(new_model(g, 12 + row), NULL), NULL, 0), each, each, each, each);
}

TEST_BACKENDS(integer_powers_are_exact) {
  graph_proto *g = new_graph("y");
  ADD_TENSOR(g, "base", ONNX_I64, PLAN_SHAPE(5), 3, -1, -1, 2, 0);
  ADD_TENSOR(g, "exponent", ONNX_I64, PLAN_SHAPE(5), 39, 1001, -3, -1, 64);
  add_node(g, "Pow", "base exponent", "y");
  test_tensor y = run_with(import_y(new_model(g, 17), NULL), NULL, 0);
  const int64_t expected[] = {4052555153018976267, -1, -1, 0, 0};
  ck_assert_mem_eq(y.data, expected, sizeof expected);
}

TEST_BACKENDS(a_reflection_may_be_longer_than_its_axis) {
  graph_proto *g = one_node("Pad", "x pads", "y");
  set_string(g->node[0], "mode", "reflect");
  ADD_TENSOR(g, "x", ONNX_F32, PLAN_SHAPE(3), 1, 2, 3);
  ADD_TENSOR(g, "pads", ONNX_I64, PLAN_SHAPE(2), 4, 1);
  ASSERT_VALUES(run_with(import_y(new_model(g, 17), NULL), NULL, 0), 1, 2, 3, 2, 1, 2, 3, 2);
}

// With weights of 1 and relu, the state is a running sum, here from each sample's own end.
TEST_BACKENDS(a_reversed_rnn_starts_at_each_samples_length) {
  graph_proto *g = one_node("RNN", "x w w - lengths", "y");
  set_string(g->node[0], "direction", "reverse");
  Onnx__AttributeProto *relu = set_int(g->node[0], "activations", 0);
  relu->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__STRINGS;
  relu->strings = &(ProtobufCBinaryData){4, (uint8_t *)"Relu"};
  relu->n_strings = 1;
  ADD_TENSOR(g, "x", ONNX_F32, PLAN_SHAPE(3, 2, 1), 1, 10, 2, 20, 3, 30);
  ADD_TENSOR(g, "w", ONNX_F32, PLAN_SHAPE(1, 1, 1), 1);
  ADD_TENSOR(g, "lengths", ONNX_I64, PLAN_SHAPE(2), 3, 2);
  ASSERT_VALUES(run_with(import_y(new_model(g, 17), NULL), NULL, 0), 6, 30, 5, 20, 3, 0);
}

TEST_BACKENDS(an_index_out_of_range_fails_the_run) {
  graph_proto *g = one_node("Gather", "x index", "y");
  ADD_TENSOR(g, "x", ONNX_F32, PLAN_SHAPE(3), 1, 2, 3);
  ADD_TENSOR(g, "index", ONNX_I64, PLAN_SHAPE(2), -3, 3);
  ASSERT_FAILS(import_y(new_model(g, 17), NULL), PLAN_OUT_OF_RANGE, "3 is out of range");
}

static test_tensor evaluate(graph_proto *g, int opset) {
  return run_with(import_y(new_model(g, opset), NULL), NULL, 0);
}

TEST_BACKENDS(nan_has_no_sign_and_is_the_largest) {
  graph_proto *g = one_node("Sign", "x", "y");
  ADD_TENSOR(g, "x", ONNX_F32, PLAN_SHAPE(5), NAN, INFINITY, 4, NAN, -5);
  ASSERT_VALUES(evaluate(g, 17), NAN, 1, 1, NAN, -1);
  g->n_node = 0;
  ADD_TENSOR(g, "k", ONNX_I64, PLAN_SHAPE(1), 5);
  node_proto *node = add_node(g, "TopK", "x k", "values y");
  Onnx__AttributeProto *largest = set_int(node, "largest", 0);
  ASSERT_VALUES(evaluate(g, 17), 4, 2, 1, 0, 3);
  largest->i = 1;
  ASSERT_VALUES(evaluate(g, 17), 0, 3, 1, 2, 4);
}

TEST_ROWS(a_crop_may_reach_into_the_other_padding, 2) {
  graph_proto *g = one_node("Pad", "x pads nine", "y");
  ADD_TENSOR(g, "x", ONNX_F32, PLAN_SHAPE(3), 1, 2, 3);
  ADD_TENSOR(g, "pads", ONNX_I64, PLAN_SHAPE(2), row ? -4 : 3, row ? 3 : -4);
  ADD_TENSOR(g, "nine", ONNX_F32, PLAN_SCALAR, 9);
  ASSERT_VALUES(evaluate(g, 17), 9, 9);
}

// As in ONNX Runtime and PyTorch. ONNX's reference divides the last sum by 2.
TEST(what_ceil_mode_adds_is_not_padding) {
  graph_proto *g = one_node("AveragePool", "x", "y");
  ADD_TENSOR(g, "x", ONNX_F32, PLAN_SHAPE(1, 1, 3), 1, 3, 8);
  set_ints(g->node[0], "kernel_shape", PLAN_SHAPE(2));
  set_ints(g->node[0], "strides", PLAN_SHAPE(2));
  set_int(g->node[0], "ceil_mode", 1);
  set_int(g->node[0], "count_include_pad", 1);
  ASSERT_VALUES(evaluate(g, 19), 2, 8);
}

TEST_BACKENDS(what_is_out_of_sight_may_be_nan) {
  graph_proto *g = one_node("GridSample", "x grid", "y");
  ADD_TENSOR(g, "x", ONNX_F32, PLAN_SHAPE(1, 1, 1, 1), NAN);
  ADD_TENSOR(g, "grid", ONNX_F32, PLAN_SHAPE(1, 1, 1, 2), 9, 9);
  ASSERT_VALUES(evaluate(g, 23), 0);
  g->n_node = 0;
  ADD_TENSOR(g, "one", ONNX_F32, PLAN_SHAPE(1, 1, 1, 1), 1);
  ADD_TENSOR(g, "hidden", ONNX_BOOL, PLAN_SHAPE(1, 1), 0);
  add_node(g, "Attention", "x one one hidden", "y");
  ASSERT_VALUES(evaluate(g, 23), 0);
}

// The scores are 3 and 3, capped at 2, and the mask takes 1 from the first and hides the second.
TEST_ROWS_BACKENDS(attention_caps_and_then_masks, 4) {
  graph_proto *g = new_graph("y");
  ADD_TENSOR(g, "q", ONNX_F32, PLAN_SHAPE(1, 1, 1, 1), 3);
  ADD_TENSOR(g, "k", ONNX_F32, PLAN_SHAPE(1, 1, 2, 1), 1, 1);
  ADD_TENSOR(g, "mask", ONNX_F32, PLAN_SHAPE(1, 2), -1, -INFINITY);
  node_proto *node = add_node(g, "Attention", "q k k mask", "out keys values y");
  set_float(node, "softcap", 2);
  set_int(node, "qk_matmul_output_mode", row);
  double capped = 2 * tanh(1.5);
  const double stages[][2] = {{3, 3}, {capped, capped}, {capped - 1, -INFINITY}, {1, 0}};
  ASSERT_ARRAY(evaluate(g, 23), 1e-6, stages[row], 2);
}

// ---- Narrow floats ----

// x[1, 2, 1, 2] is [a, b, a, b], and `one` and `square` are ones of shapes [2] and [2, 2], all
// narrow. `mean` and `variance` stay f32.
static const struct {
  const char *op, *inputs, *attribute;
  float setting;
  double a, b, first;
} narrow_cases[] = {
    {"BatchNormalization", "x one one mean variance", NULL, 0, 1408, 0, 2.28958},
    {"GlobalLpPool", "x", NULL, 0, 384, 288, 480},
    {"LRN", "x", "size", 1, 304, 0, 53.0996},
    {"MeanVarianceNormalization", "x", NULL, 0, 640, -640, 1},
    {"Gemm", "x square", "alpha", 0x1p-10F, 40960, 40960, 80},
    {"Mean", "x x x", NULL, 0, 40960, 0, 40960},
    {"ReduceLogSum", "x", NULL, 0, 40960, 40960, 12.00665},
    {"LpNormalization", "x", "p", 1, 49152, 49152, 0.5},
    {"Celu", "x", "alpha", 1e5F, -2, 0, -2},
};

TEST_ROWS_BACKENDS(an_op_rounds_to_a_narrow_float_once, 2 * COUNT_OF(narrow_cases)) {
  __auto_type c = narrow_cases[row / 2];
  graph_proto *g = one_node(c.op, c.inputs, "y");
  if (c.attribute && c.setting == 1) set_int(g->node[0], c.attribute, 1);
  if (c.attribute && c.setting != 1) set_float(g->node[0], c.attribute, c.setting);
  ADD_TENSOR(g, "wide_x", ONNX_F32, PLAN_SHAPE(1, 2, 1, 2), c.a, c.b, c.a, c.b);
  ADD_TENSOR(g, "wide_one", ONNX_F32, PLAN_SHAPE(2), 1, 1);
  ADD_TENSOR(g, "wide_square", ONNX_F32, PLAN_SHAPE(2, 2), 1, 1, 1, 1);
  ADD_TENSOR(g, "mean", ONNX_F32, PLAN_SHAPE(2), 1000.2, 1000.2);
  ADD_TENSOR(g, "variance", ONNX_F32, PLAN_SHAPE(2), 1e5, 1e5);
  const char *names[] = {"x", "one", "square"};
  for (int i = 0; i < 3; i++)
    set_int(add_node(g, "Cast", test_printf("wide_%s", names[i]), names[i]), "to",
            row % 2 ? ONNX_BF16 : ONNX_F16);
  test_tensor y = evaluate(g, 29);
  ck_assert_int_eq(y.dtype, row % 2 ? PLAN_BF16 : PLAN_F16);
  ck_assert_double_eq_tol(test_at(y, 0), c.first, fabs(c.first) * (row % 2 ? 0x1p-8 : 0x1p-11));
}
