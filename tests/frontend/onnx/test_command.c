// The gradplan command on ONNX models whose sizes depend on data.
#include "tests/frontend/onnx/models.h"
#include "tests/support/files.h"

#include <stdlib.h>
#include <sys/wait.h>

static plan_error err;

// Runs a command on m.onnx, with x = [1, -2, 3, -4], and returns what it printed.
static const char *command(const Onnx__ModelProto *model, const char *words, int exit_status) {
  write_model("m.onnx", model);
  plan_feed x = plan_feed_of("x", PLAN_F32, PLAN_SHAPE(4), (float[]){1, -2, 3, -4});
  ASSERT_OK(plan_file_write(test_temp_path("x.npy"), &x, 1, NULL, &err), err);
  const char *line =
      test_printf("cd '%s'; '" GRADPLAN_COMMAND "' %s m.onnx --out out.safetensors 2>log",
                  test_temp_path("."), words);
  int status = system(line); // NOLINT(cert-env33-c): as a user runs it
  const char *log = test_read_file(test_temp_path("log"), NULL);
  ck_assert_msg(WEXITSTATUS(status) == exit_status, "%d: %.2000s", WEXITSTATUS(status), log);
  return log;
}

static test_tensor output(const char *name) {
  plan_file *file = plan_file_open(test_temp_path("out.safetensors"), &err);
  plan_shape shape = plan_file_find(file, name).shape;
  test_tensor found = {PLAN_F32, shape, plan_shape_count(shape), test_alloc(64)};
  ASSERT_OK(plan_file_read(file, name, PLAN_F32, shape, found.data, &err), err);
  plan_file_close(file);
  return found;
}

TEST(run_gives_values_and_gradients_across_a_cut) {
  command(positive_squares(), "run --grad --input x=x.npy", 0);
  ASSERT_VALUES(output("y"), 1, 9);
  ASSERT_VALUES(output("grad.x"), 2, 0, 6, 0);
  ASSERT_CONTAINS(command(positive_squares(), "run --dim n=4", 1), "input \"x\"");
}

TEST(a_loaded_state_decides_the_shapes) {
  Onnx__ModelProto *model = positive_squares();
  model->graph->n_input = 0;
  ADD_TENSOR(model->graph, "x", ONNX_F32, PLAN_SHAPE(4), 5, 6, 7, -8);
  plan_feed x = plan_feed_of("x", PLAN_F32, PLAN_SHAPE(4), (float[]){-1, 2, -3, -4});
  ASSERT_OK(plan_file_write(test_temp_path("state"), &x, 1, NULL, &err), err);
  command(model, "run --state state", 0);
  ASSERT_VALUES(output("y"), 4);
}

TEST(an_export_never_keeps_data_and_says_when_it_keeps_a_setting) {
  Onnx__ModelProto *model = positive_squares();
  add_node(model->graph, "NonZero", "x", "also");
  ASSERT_CONTAINS(command(model, "export --to text --input x=x.npy", 3),
                  "at NonZero node \"found\", NonZero node \"also\"");
  graph_proto *g = new_graph("y");
  add_input(g, "x", ONNX_F32, "4");
  add_input(g, "other", ONNX_F32, "4");
  add_node(g, "Compress", "other x", "y");
  ASSERT_CONTAINS(command(new_model(g, 17), "export --to text --input x=x.npy", 0),
                  "input \"x\" decides a shape, so the export keeps its given value");
}

TEST(grad_names_what_it_leaves_out) {
  graph_proto *g = new_graph("y");
  add_input(g, "x", ONNX_F32, "4");
  ADD_TENSOR(g, "image", ONNX_F32, PLAN_SHAPE(1, 1, 1, 1), 7);
  add_node(g, "Abs", "x", "scales");
  add_node(g, "Resize", "image - scales", "y");
  ASSERT_CONTAINS(command(new_model(g, 17), "run --grad --input x=x.npy", 0),
                  "--grad leaves out \"x\", which is a setting of Resize node \"y\"");
}
