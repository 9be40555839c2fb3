// Damaged models, and external data.
#include "frontend/onnx/model.h"
#include "tests/frontend/onnx/models.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static Onnx__ModelProto *negating_model(void) {
  graph_proto *g = new_graph("y");
  ADD_TENSOR(g, "w", ONNX_F32, PLAN_SHAPE(2), 1, 2);
  add_node(g, "Neg", "w", "y");
  return new_model(g, 17);
}

TEST(every_truncation_is_an_error) {
  Onnx__ModelProto *model = negating_model();
  uint8_t *bytes = test_alloc(onnx__model_proto__get_packed_size(model));
  size_t size = onnx__model_proto__pack(model, bytes);
  for (size_t kept = 0; kept < size; kept++) {
    plan_error err = import_error(write_file("cut.onnx", bytes, kept), NULL);
    ASSERT_ERROR(err, PLAN_BAD_FORMAT, "cut.onnx");
  }
}

TEST(a_missing_file_is_an_error) {
  plan_error err = import_error(test_temp_path("absent.onnx"), NULL);
  ASSERT_ERROR(err, PLAN_IO_ERROR, "absent.onnx");
}

TEST(a_tensor_must_hold_what_its_shape_says) {
  Onnx__ModelProto *model = negating_model();
  int64_t *size = model->graph->initializer[0]->dims;
  *size = (int64_t)1 << 40;
  ASSERT_REFUSED(model, NULL, PLAN_BAD_FORMAT, "holds 2 elements, expected 1099511627776");
  *size = -2;
  ASSERT_REFUSED(model, NULL, PLAN_BAD_FORMAT, "impossible shape [-2]");
}

// A large tensor stays in the file, wherever it is nested.
TEST(damage_around_a_large_tensor_is_an_error_or_harmless) {
  enum { COUNT = 1100, MARGIN = 100 };
  graph_proto *g = new_graph("y"), *branch = new_graph("sum");
  double *ones = test_alloc(COUNT * sizeof *ones);
  for (int i = 0; i < COUNT; i++) ones[i] = 1;
  add_tensor(branch, "w", ONNX_F32, PLAN_SHAPE(COUNT), ones, COUNT);
  add_node(branch, "ReduceSum", "w", "sum");
  ADD_TENSOR(g, "flag", ONNX_BOOL, PLAN_SCALAR, 1);
  node_proto *node = add_node(g, "If", "flag", "y");
  set_graph(node, "then_branch", branch);
  set_graph(node, "else_branch", new_graph(""));
  Onnx__ModelProto *model = new_model(g, 17);
  ASSERT_VALUES(test_eval(import_y(model, NULL)), COUNT);
  uint8_t *bytes = test_alloc(onnx__model_proto__get_packed_size(model));
  size_t size = onnx__model_proto__pack(model, bytes);
  for (size_t at = 0; at < size; at += at == MARGIN ? size - 3 * (size_t)MARGIN : 1) {
    ck_assert_int_eq(import_error(write_file("cut.onnx", bytes, at), NULL).code, PLAN_BAD_FORMAT);
    for (int bit = 1; bit < 256; bit <<= 1) {
      plan_graph *damaged = plan_graph_new();
      bytes[at] ^= bit;
      plan_onnx_import(damaged, write_file("damaged.onnx", bytes, size), NULL, NULL);
      bytes[at] ^= bit;
      if (plan_graph_status(damaged, NULL) == PLAN_INTERNAL_ERROR) ck_abort_msg("at byte %zu", at);
      plan_graph_free(damaged);
    }
  }
}

TEST(a_tensor_that_claims_to_be_lifted_cannot_leave_the_file) {
  Onnx__ModelProto *model = negating_model();
  Onnx__TensorProto *w = model->graph->initializer[0];
  w->has_data_location = w->has_raw_data = true;
  w->data_location = (Onnx__TensorProto__DataLocation)ONNX_LIFTED;
  w->raw_data = (ProtobufCBinaryData){sizeof(onnx_span), (uint8_t *)&(onnx_span){1000, 8}};
  ASSERT_REFUSED(model, NULL, PLAN_BAD_FORMAT, "a tensor takes 8 from offset 1000");
}

// Puts the tag and the length of a field before the message that runs from `at` to `end`.
static uint8_t *enclose(uint8_t *at, const uint8_t *end, int field) {
  size_t length = (size_t)(end - at);
  at -= 5;
  at[0] = (uint8_t)(field << 3 | 2);
  for (int i = 0; i < 4; i++) at[1 + i] = (uint8_t)((length >> 7 * i & 127) | (i < 3 ? 128 : 0));
  return at;
}

enum { MODEL_GRAPH = 7, GRAPH_NODE = 1, NODE_ATTRIBUTE = 5, ATTRIBUTE_GRAPH = 6 };

TEST(deep_nesting_is_an_error) {
  enum { DEPTH = 100000, SIZE = 15 * DEPTH + 5 };
  uint8_t *end = (uint8_t *)test_alloc(SIZE) + SIZE, *at = end;
  for (int i = 0; i < DEPTH; i++)
    at = enclose(enclose(enclose(at, end, ATTRIBUTE_GRAPH), end, NODE_ATTRIBUTE), end, GRAPH_NODE);
  at = enclose(at, end, MODEL_GRAPH);
  plan_error err = import_error(write_file("deep.onnx", at, SIZE), NULL);
  ASSERT_ERROR(err, PLAN_BAD_FORMAT, "nest too deeply");
}

TEST(a_flood_of_empty_messages_is_an_error) {
  enum { COUNT = 1000000, SIZE = 2 * COUNT + 5 };
  uint8_t *end = (uint8_t *)test_alloc(SIZE) + SIZE, *at = end;
  for (int i = 0; i < COUNT; i++) *(at -= 2) = GRAPH_NODE << 3 | 2;
  plan_error err =
      import_error(write_file("flood.onnx", enclose(at, end, MODEL_GRAPH), SIZE), NULL);
  ASSERT_ERROR(err, PLAN_BAD_FORMAT, "unpacks to far more than its size");
}

// ---- External data ----

// Two floats, 7 and 8, after one byte.
static const char *write_weights(const char *name) {
  char bytes[1 + 2 * sizeof(float)] = {0};
  memcpy(bytes + 1, (const float[]){7, 8}, 2 * sizeof(float));
  return write_file(name, bytes, sizeof bytes);
}

static const char *write_external_model(const char *name, const char *location,
                                        const char *offset) {
  Onnx__ModelProto *model = negating_model();
  set_external(model->graph->initializer[0], location, offset);
  return write_model(name, model);
}

static void assert_loads(const char *path) {
  plan_error err;
  plan_entry *entry = plan_onnx_import(test_graph(), path, NULL, &err);
  ck_assert_msg(entry, "%s", err.message);
  ASSERT_VALUES(test_eval(plan_find_output(entry, "y")), -7, -8);
}

static void make_folder(const char *name) {
  ck_assert_int_eq(mkdir(test_temp_path(name), 0700), 0);
}
static void make_link(const char *name, const char *target) {
  ck_assert_int_eq(symlink(target, test_temp_path(name)), 0);
}

TEST(external_data_may_lie_below_the_model_at_any_offset) {
  make_folder("data");
  write_weights("data/weights");
  write_external_model("model.onnx", "data/weights", "1");
  ck_assert_int_eq(chdir(test_temp_path(".")), 0);
  assert_loads("model.onnx");
}

TEST(a_hub_cache_of_links_works) {
  make_folder("blobs");
  make_folder("snapshot");
  write_weights("blobs/1234");
  write_external_model("blobs/5678", "model.onnx_data", "1");
  make_link("snapshot/model.onnx", "../blobs/5678");
  make_link("snapshot/model.onnx_data", "../blobs/1234");
  assert_loads(test_temp_path("snapshot/model.onnx"));
}

TEST(external_data_cannot_leave_the_folder) {
  make_folder("model");
  const char *outside = write_weights("model_weights");
  make_link("model/link", "../model_weights");
  make_link("model/up", "..");
  const char *locations[] = {"../model_weights", outside, "link", "up/model_weights"};
  for (size_t i = 0; i < sizeof locations / sizeof *locations; i++) {
    plan_error err = import_error(write_external_model("model/m.onnx", locations[i], "1"), NULL);
    ASSERT_ERROR(err, PLAN_BAD_FORMAT, "folder");
  }
}

TEST(external_data_must_be_there) {
  plan_error err = import_error(write_external_model("m.onnx", "weights", "1"), NULL);
  ASSERT_ERROR(err, PLAN_IO_ERROR, "weights");
  write_weights("weights");
  err = import_error(write_external_model("m.onnx", "weights", "2"), NULL);
  ASSERT_ERROR(err, PLAN_BAD_FORMAT, "has 9 bytes, but a tensor takes 8 from offset 2");
  err = import_error(write_external_model("m.onnx", "weights", "-1"), NULL);
  ASSERT_ERROR(err, PLAN_BAD_FORMAT, "expected a count of bytes");
}
