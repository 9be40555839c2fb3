// A tensor that is both a weight and a setting: its gradient is whole and a new value counts, or
// else a message names it.
#include "tests/frontend/onnx/models.h"

static plan_error err;

static void write_weight(plan_state *state, plan_value weight, const float *values) {
  ASSERT_OK(plan_state_write(state, plan_variable_name(weight), PLAN_F32, plan_value_shape(weight),
                             values, &err),
            err);
}

// Runs y with these values in the variable "w".
static plan_status run_with_weight(plan_value y, const float *values, test_tensor *out_y) {
  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(entry, "y", y);
  plan_options options = test_options();
  plan_t *plan = plan_lower(entry, &options, &err);
  ck_assert_msg(plan, "%s", err.message);
  plan_state *state = plan_state_new(test_graph(), 0, &err);
  write_weight(state, plan_find_variable(test_graph(), "w"), values);
  plan_status status = test_run(plan, state, out_y, &err);
  plan_state_free(state);
  plan_free(plan);
  return status;
}

static plan_value gradient_by(plan_value y, plan_value x) {
  plan_value dx;
  plan_grad(plan_sum(y), &x, 1, &dx);
  return dx;
}

TEST_BACKENDS(an_exponent_stays_live) {
  graph_proto *g = new_graph("y");
  ADD_TENSOR(g, "x", ONNX_F32, PLAN_SHAPE(3), 2, 3, 4);
  ADD_TENSOR(g, "w", ONNX_F32, PLAN_SHAPE(3), 1, 1, 1);
  add_node(g, "Pow", "x w", "power");
  add_node(g, "Div", "power w", "y");
  plan_value y = import_y(new_model(g, 17), NULL);
  test_tensor loaded;
  ASSERT_OK(run_with_weight(y, (float[]){2, 2, 2}, &loaded), err);
  ASSERT_VALUES(loaded, 2, 4.5, 8);
  ASSERT_VALUES(test_eval(gradient_by(y, plan_find_variable(test_graph(), "w"))), 2 * log(2) - 2,
                3 * log(3) - 3, 4 * log(4) - 4);
}

// y = op(...) * w, where the op reads w as a setting too. MatMul makes a weight of it.
static const struct {
  const char *op, *inputs, *outputs;
  int rank; // of w, which has one element
} settings[] = {
    {"Clip", "x w", "z", 1},
    {"Clip", "x - w", "z", 1},
    {"Mod", "x w", "z", 1},
    {"Pad", "x pads w", "z", 1},
    {"GRU", "x gates gates - - w", "z", 3},
    {"BatchNormalization", "x one one w w", "z", 1},
    {"DequantizeLinear", "bytes w", "z", 1},
};

TEST_ROWS_BACKENDS(a_gradient_matches_what_a_new_value_does, COUNT_OF(settings)) {
  graph_proto *g = new_graph("y");
  ADD_TENSOR(g, "x", ONNX_F32, PLAN_SHAPE(2, 1, 1), 0.25, 2);
  ADD_TENSOR(g, "w", ONNX_F32, plan_shape_of(settings[row].rank, (int64_t[]){1, 1, 1}), 0.75);
  ADD_TENSOR(g, "gates", ONNX_F32, PLAN_SHAPE(1, 3, 1), 0.5, -0.5, 1);
  ADD_TENSOR(g, "one", ONNX_F32, PLAN_SHAPE(1), 1);
  ADD_TENSOR(g, "pads", ONNX_I64, PLAN_SHAPE(6), 1, 0, 0, 0, 0, 0);
  ADD_TENSOR(g, "bytes", ONNX_I8, PLAN_SHAPE(2, 1), -3, 5);
  add_node(g, settings[row].op, settings[row].inputs, settings[row].outputs);
  add_node(g, "MatMul", "z w", "y");
  plan_value y = plan_sum(import_y(new_model(g, 17), NULL));
  test_tensor above, below;
  ASSERT_OK(run_with_weight(y, (float[]){0.76F}, &above), err);
  ASSERT_OK(run_with_weight(y, (float[]){0.74F}, &below), err);
  ASSERT_NEAR(test_eval(gradient_by(y, plan_find_variable(test_graph(), "w"))), 1e-3,
              (test_at(above, 0) - test_at(below, 0)) / 0.02);

  // The same value in the file itself.
  g->initializer[1]->float_data[0] = 0.76F;
  plan_value other = import_y(new_model(g, 17), &(plan_onnx_options){.prefix = "other."});
  ASSERT_CLOSE(above, test_eval(plan_sum(other)), 1e-5);
}

TEST_BACKENDS(an_input_that_is_held_has_its_whole_gradient) {
  plan_feed x = plan_feed_of("x", PLAN_F32, PLAN_SHAPE(4), (float[]){1, -2, 3, -4});
  plan_onnx_options options = {.inputs = &x, .input_count = 1};
  plan_entry *entry =
      plan_onnx_import(test_graph(), write_model("m.onnx", positive_squares()), &options, &err);
  ck_assert_msg(entry, "%s", err.message);
  plan_value y = plan_find_output(entry, "y");
  ASSERT_VALUES(test_eval(y), 1, 9);
  ASSERT_VALUES(test_eval(gradient_by(y, plan_find_input(entry, "x"))), 2, 0, 6, 0);
}

TEST_BACKENDS(a_weight_that_decides_a_shape_may_change_until_the_shape_would) {
  Onnx__ModelProto *model = positive_squares();
  model->graph->n_input = 0;
  ADD_TENSOR(model->graph, "w", ONNX_F32, PLAN_SHAPE(4), 1, -2, 3, -4);
  add_node(model->graph, "Identity", "w", "x");
  plan_value y = import_y(model, NULL);
  test_tensor loaded;
  ASSERT_OK(run_with_weight(y, (float[]){-1, 5, -3, 6}, &loaded), err);
  ASSERT_VALUES(loaded, 25, 36);
  run_with_weight(y, (float[]){1, 5, -3, 6}, &loaded);
  ASSERT_ERROR(err, PLAN_ASSERTION_FAILED,
               "\"w\" is not as in the file, and decides a shape at NonZero");
}

TEST(a_weight_that_sets_a_resize_has_no_derivative) {
  graph_proto *g = new_graph("y");
  ADD_TENSOR(g, "x", ONNX_F32, PLAN_SHAPE(1, 1), 3);
  ADD_TENSOR(g, "w", ONNX_F32, PLAN_SHAPE(2), 1, 2);
  add_node(g, "Resize", "x - w", "wide");
  add_node(g, "Mul", "wide w", "y");
  plan_value y = import_y(new_model(g, 17), NULL);
  test_tensor loaded;
  ASSERT_VALUES(test_eval(y), 3, 6);
  run_with_weight(y, (float[]){1, 2.25F}, &loaded);
  ASSERT_ERROR(err, PLAN_ASSERTION_FAILED, "\"w\" is not as in the file");
  ASSERT_FAILS(gradient_by(y, plan_find_variable(test_graph(), "w")), PLAN_UNSUPPORTED,
               "\"w\" is a setting of Resize node \"wide\"");
}
