// A model that is opened once: its ports, its one copy of the weights, and building on it.
#include "tests/frontend/onnx/models.h"
#include "tests/support/failing.h"

#include <string.h>

static plan_error err;

// hidden = relu(x @ w); y = hidden * mask; and a node that Gradplan lacks, if `spoiled`.
static Onnx__ModelProto *masking_model(bool spoiled) {
  graph_proto *g = new_graph(spoiled ? "y z" : "y");
  add_input(g, "x", ONNX_F32, "rows 2");
  add_input(g, "mask", ONNX_F32, "rows ?");
  add_input(g, "w", ONNX_F32, "2 2");
  ADD_TENSOR(g, "w", ONNX_F32, PLAN_SHAPE(2, 2), 1, 0, 0, -1);
  add_node(g, "MatMul", "x w", "product");
  add_node(g, "Relu", "product", "hidden");
  add_node(g, "Mul", "hidden mask", "y");
  if (spoiled) add_node(g, "Unheard", "y", "z");
  return new_model(g, 17);
}

TEST(a_model_tells_its_ports) {
  plan_onnx_model *model = open_model(masking_model(false));
  plan_onnx_port x = plan_onnx_input(model, 0), mask = plan_onnx_input(model, 1);
  ck_assert_str_eq(x.name, "x");
  ck_assert_int_eq(x.dtype, PLAN_F32);
  ASSERT_SHAPE(x.shape, PLAN_SHAPE(-1, 2));
  ck_assert_str_eq(x.dim_names[0], "rows");
  ck_assert(!x.dim_names[1] && !mask.dim_names[1] && mask.shape.dims[1] == -1);
  ck_assert_ptr_null(plan_onnx_input(model, 2).name); // w has a default
  ck_assert_str_eq(plan_onnx_output(model, 0).name, "y");
  ck_assert_int_eq(plan_onnx_output(model, 0).shape.rank, -1);
  ck_assert_ptr_null(plan_onnx_output(model, 1).name);
  plan_onnx_close(model);
  ck_assert_ptr_null(plan_onnx_open(test_temp_path("absent.onnx"), &err));
  ASSERT_ERROR(err, PLAN_IO_ERROR, "absent.onnx");
}

TEST_BACKENDS(a_tracer_runs_it_at_any_size) {
  plan_tracer *tracer = tracer_of(masking_model(false), NULL);
  const float xs[] = {1, 2, 3, -4, 5, -6}, masks[] = {1, 10, 100};
  for (int rows = 1; rows <= 6; rows++) {
    int64_t count = 1 + rows % 3;
    plan_feed feeds[] = {plan_feed_of("x", PLAN_F32, PLAN_SHAPE(count, 2), xs),
                         plan_feed_of("mask", PLAN_F32, PLAN_SHAPE(count, 1), masks)};
    ASSERT_ARRAY(call_y(tracer, feeds, 2), 0, ((double[]){1, 0, 30, 40, 500, 600}), 2 * count);
  }
  ck_assert_int_eq(plan_tracer_get_stats(tracer).recordings, 3);
  plan_feed feeds[] = {plan_feed_of("x", PLAN_F32, PLAN_SHAPE(7, 2), NULL),
                       plan_feed_of("mask", PLAN_F32, PLAN_SHAPE(7, 1), NULL)};
  plan_tensor_info info;
  ASSERT_OK(plan_tracer_output_info(tracer, feeds, 2, "y", &info, &err), err);
  ASSERT_SHAPE(info.shape, PLAN_SHAPE(7, 2));
  feeds[0].shape.dims[1] = 3;
  plan_tracer_output_info(tracer, feeds, 2, "y", &info, &err);
  ASSERT_ERROR(err, PLAN_BAD_SHAPE, "got shape [7,3], expected [rows,2]");
  plan_tracer_free(tracer);
}

TEST(a_tracer_refuses_at_once_what_it_could_never_run) {
  plan_onnx_model *model = open_model(masking_model(true));
  ck_assert_ptr_null(plan_onnx_tracer(model, NULL, NULL, &err));
  ASSERT_ERROR(err, PLAN_UNSUPPORTED, "Unheard");
  plan_onnx_options part = {.outputs = (const char *[]){"hiden"}, .output_count = 1};
  ck_assert_ptr_null(plan_onnx_tracer(model, &part, NULL, &err));
  ASSERT_ERROR(err, PLAN_BAD_NAME, "no tensor \"hiden\"");
  plan_onnx_close(model);
}

// ---- Building on it ----

TEST_BACKENDS(its_inputs_can_be_reached) {
  plan_feed feeds[] = {plan_feed_of("x", PLAN_F32, PLAN_SHAPE(2, 2), (float[]){1, 2, 3, -4}),
                       plan_feed_of("mask", PLAN_F32, PLAN_SHAPE(2, 1), (float[]){1, 1})};
  plan_onnx_options options = {.inputs = feeds, .input_count = 2};
  const char *path = write_model("m.onnx", masking_model(false));
  plan_entry *model = plan_onnx_import(test_graph(), path, &options, &err);
  plan_value count = plan_sum(plan_find_input(model, "mask"));
  plan_value mean = plan_div(plan_sum(plan_find_output(model, "y")), count);
  ASSERT_VALUES(run_with(mean, feeds, 2), 4);
  ck_assert(plan_value_is_none(plan_find_input(model, "y")));

  plan_entry *own = plan_entry_new(test_graph());
  plan_output(own, "count", count);
  ck_assert_ptr_eq(plan_find_input(own, "mask").handle, plan_find_input(model, "mask").handle);
  ck_assert(plan_value_is_none(plan_find_input(own, "x")));
}

TEST_BACKENDS(values_stand_in_for_inputs_and_weights) {
  plan_value raw = INPUT(PLAN_F32, PLAN_SHAPE(1, 2), 1, 2), dx;
  plan_onnx_value values[] = {
      plan_onnx_value_of("x", plan_add(raw, raw)),
      plan_onnx_value_of("mask", INPUT(PLAN_F32, PLAN_SHAPE(1, 1), 10)),
      plan_onnx_value_of("w", INPUT(PLAN_F32, PLAN_SHAPE(2, 2), 1, 0, 0, 3))};
  plan_onnx_options options = {.values = values, .value_count = 3};
  plan_value y = import_y(masking_model(false), &options);
  ASSERT_VALUES(test_eval(y), 20, 120);
  plan_grad(plan_sum(y), &raw, 1, &dx);
  ASSERT_VALUES(test_eval(dx), 20, 60);
  ASSERT_REFUSED(masking_model(false), &options, PLAN_INVALID_ARGUMENT, "from another graph");
}

TEST_BACKENDS(a_part_needs_nothing_of_the_rest) {
  plan_onnx_value product = plan_onnx_value_of("product", INPUT(PLAN_F32, PLAN_SHAPE(2), -1, 5));
  plan_onnx_options options = {.values = &product,
                               .value_count = 1,
                               .outputs = (const char *[]){"hidden"},
                               .output_count = 1};
  plan_onnx_model *model = open_model(masking_model(true));
  plan_entry *part = plan_onnx_record(test_graph(), model, &options, &err);
  ck_assert_msg(part, "%s", err.message);
  ASSERT_VALUES(test_eval(plan_find_output(part, "hidden")), 0, 5);
  ck_assert(plan_value_is_none(plan_find_variable(test_graph(), "w")));
  plan_onnx_close(model);

  // A tracer's part starts at its feeds.
  options = (plan_onnx_options){.outputs = (const char *[]){"y"}, .output_count = 1};
  plan_tracer *tracer = tracer_of(masking_model(true), &options);
  plan_feed feeds[] = {plan_feed_of("hidden", PLAN_F32, PLAN_SHAPE(2, 1), (float[]){-1, 2}),
                       plan_feed_of("mask", PLAN_F32, PLAN_SHAPE(2, 1), (float[]){3, 4})};
  ASSERT_VALUES(call_y(tracer, feeds, 2), -3, 8);
  plan_tracer_free(tracer);
  ASSERT_REFUSED(masking_model(false), (&(plan_onnx_options){.inputs = feeds, .input_count = 2}),
                 PLAN_BAD_NAME, "no input \"hidden\"");
}

// ---- One copy of the weights ----

enum { WIDTH = 1024, WEIGHT_BYTES = WIDTH * WIDTH * sizeof(float) };

// y = x @ w + table[0], with w[i][j] = j, as raw data. The other weight is a list of floats.
static const char *write_wide_model(void) {
  graph_proto *g = new_graph("y");
  add_input(g, "x", ONNX_F32, test_printf("rows %d", WIDTH));
  float *w = test_alloc(WEIGHT_BYTES);
  for (int i = 0; i < WIDTH * WIDTH; i++) w[i] = (float)(i % WIDTH);
  Onnx__TensorProto *raw = add_tensor(g, "w", ONNX_F32, PLAN_SHAPE(WIDTH, WIDTH), NULL, 0);
  raw->has_raw_data = true;
  raw->raw_data = (ProtobufCBinaryData){WEIGHT_BYTES, (uint8_t *)w};
  Onnx__TensorProto *listed = add_tensor(g, "table", ONNX_F32, PLAN_SHAPE(WIDTH, WIDTH), NULL, 0);
  listed->float_data = w;
  listed->n_float_data = (size_t)WIDTH * WIDTH;
  ADD_TENSOR(g, "first", ONNX_I64, PLAN_SCALAR, 0);
  add_node(g, "MatMul", "x w", "product");
  add_node(g, "Gather", "table first", "row");
  add_node(g, "Add", "product row", "y");
  return write_model("wide.onnx", new_model(g, 17));
}

static plan_status open_and_record(void *path, plan_error *error) {
  plan_onnx_model *model = plan_onnx_open(path, error);
  plan_graph *g = plan_graph_new();
  plan_onnx_dim rows = plan_onnx_dim_of("rows", 3);
  bool done = model && plan_onnx_record(g, model, &(plan_onnx_options){&rows, 1}, error);
  plan_graph_free(g);
  plan_onnx_close(model);
  return done ? PLAN_OK : error->code;
}

static plan_status import(void *path, plan_error *error) {
  plan_graph *g = plan_graph_new();
  plan_onnx_dim rows = plan_onnx_dim_of("rows", 3);
  bool done = plan_onnx_import(g, path, &(plan_onnx_options){&rows, 1}, error);
  plan_graph_free(g);
  return done ? PLAN_OK : error->code;
}

TEST(opening_and_recording_copy_no_weight_and_importing_copies_each_once) {
  void *path = (void *)write_wide_model();
  ck_assert_uint_lt(test_peak_bytes(open_and_record, path, &err), WEIGHT_BYTES / 20);
  ck_assert_uint_lt(test_peak_bytes(import, path, &err), 2.05 * WEIGHT_BYTES);
}

TEST(an_import_does_not_need_its_file) {
  plan_onnx_dim rows = plan_onnx_dim_of("rows", 1);
  plan_entry *entry =
      plan_onnx_import(test_graph(), write_wide_model(), &(plan_onnx_options){&rows, 1}, &err);
  write_file("wide.onnx", "", 0);
  plan_feed x = plan_feed_of("x", PLAN_F32, PLAN_SHAPE(1, WIDTH), test_alloc(4 * (size_t)WIDTH));
  ck_assert_double_eq(test_at(run_with(plan_find_output(entry, "y"), &x, 1), 7), 7);
}

static float ones[16 * WIDTH];

static plan_status serve(void *path, plan_error *error) {
  plan_onnx_model *model = plan_onnx_open(path, error);
  plan_tracer *tracer =
      plan_onnx_tracer(model, NULL, &(plan_tracer_options){test_options()}, error);
  plan_onnx_close(model);
  plan_status status = PLAN_OK;
  for (int rows = 1; status == PLAN_OK && rows <= 16; rows++) {
    plan_feed x = plan_feed_of("x", PLAN_F32, PLAN_SHAPE(rows, WIDTH), ones);
    plan_fetch y = {"y"};
    status = plan_tracer_call(tracer, NULL, &x, 1, &y, 1, error);
    if (y.data) ck_assert_float_eq(((float *)y.data)[rows * WIDTH - 1], 1023 * 1025);
    plan_tracer_release(&y, 1);
  }
  plan_tracer_free(tracer);
  return status;
}

TEST_BACKENDS(many_sizes_hold_the_weights_once) {
  if (test_options().backend == PLAN_CUDA) return;
  for (int i = 0; i < COUNT_OF(ones); i++) ones[i] = 1;
  ck_assert_uint_lt(test_peak_bytes(serve, (void *)write_wide_model(), &err), 2.6 * WEIGHT_BYTES);
}
