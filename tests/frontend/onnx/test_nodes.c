// ONNX's own node tests. Each case must give ONNX's outputs or be refused as unsupported.
// ONNX_CASES names another folder of cases, such as a newer ONNX's, and ONNX_CASE picks by a glob.
#include "frontend/onnx/importer.h"
#include "runtime/files/file_io.h"
#include "tests/support/failing.h"

#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// Of the 932 cases of ONNX 1.12.
#define LEAST_PASSED 650
#define MAX_TENSORS 32

typedef enum verdict { PASSED, REFUSED, FAILED } verdict;

typedef struct node_case {
  const char *folder;
  onnx_importer reader; // for its arena
  plan_feed inputs[MAX_TENSORS], outputs[MAX_TENSORS];
  size_t input_count, output_count;
  plan_error err;
} node_case;

static void free_tensor(void *tensor) { onnx__tensor_proto__free_unpacked(tensor, NULL); }

static size_t read_tensors(node_case *c, const char *kind, Onnx__ValueInfoProto *const *infos,
                           size_t count, plan_feed *out_tensors) {
  arena *a = &c->reader.arena;
  for (size_t i = 0; i < count && i < MAX_TENSORS; i++) {
    const char *path = arena_printf(a, "%s/test_data_set_0/%s_%zu.pb", c->folder, kind, i);
    if (access(path, R_OK) != 0) return i; // the other inputs have initializers
    file_view file = file_map(a, path);
    Onnx__TensorProto *proto = onnx__tensor_proto__unpack(NULL, file.size, file.bytes);
    if (!proto) arena_fail(a, PLAN_UNSUPPORTED, "not a tensor");
    arena_defer(a, free_tensor, proto);
    // NumPy has no bfloat16, so old cases store it as uint16.
    if (proto->data_type == ONNX__TENSOR_PROTO__DATA_TYPE__UINT16)
      proto->data_type = ONNX__TENSOR_PROTO__DATA_TYPE__BFLOAT16;
    onnx_tensor t = onnx_read_tensor(&c->reader, proto);
    out_tensors[i] = plan_feed_of(infos[i]->name, t.type.dtype, t.type.shape, t.data);
  }
  return count;
}

static void read_case(void *context) {
  node_case *c = context;
  const Onnx__GraphProto *graph =
      onnx_read_model(&c->reader.arena, test_printf("%s/model.onnx", c->folder))->graph;
  c->input_count = read_tensors(c, "input", graph->input, graph->n_input, c->inputs);
  c->output_count = read_tensors(c, "output", graph->output, graph->n_output, c->outputs);
}

// ONNX's runner allows 1e-3 of each element. Its bfloat16 cases truncate where Gradplan rounds.
static bool matches(node_case *c, const plan_feed *expected, void *data) {
  test_tensor actual = {expected->dtype, expected->shape, plan_shape_count(expected->shape), data};
  test_tensor wanted = actual;
  wanted.data = (void *)expected->data;
  double relative = actual.dtype == PLAN_BF16 ? 1e-2 : dtype_is_float(actual.dtype) ? 1e-3 : 0;
  for (int64_t i = 0; i < actual.count; i++) {
    double got = test_at(actual, i), want = test_at(wanted, i);
    if (got == want || (isnan(got) && isnan(want))) continue;
    if (isfinite(want) && fabs(got - want) <= 1e-6 + relative * fabs(want)) continue;
    error_set(&c->err, PLAN_INTERNAL_ERROR, "%s[%lld] is %g, expected %g", expected->name,
              (long long)i, got, want);
    return false;
  }
  return true;
}

static bool runs_right(node_case *c, const plan_t *plan, plan_state *state) {
  plan_feed feeds[MAX_TENSORS];
  plan_fetch fetches[MAX_TENSORS] = {0};
  size_t feed_count = 0;
  for (size_t i = 0; i < c->input_count; i++)
    for (size_t k = 0; k < plan_input_count(plan); k++)
      if (strcmp(plan_input_info(plan, k).name, c->inputs[i].name) == 0)
        feeds[feed_count++] = c->inputs[i];
  for (size_t i = 0; i < c->output_count; i++) {
    const plan_feed *out = &c->outputs[i];
    void *data = test_alloc((size_t)plan_shape_count(out->shape) * plan_dtype_size(out->dtype));
    fetches[i] = plan_fetch_of(out->name, out->dtype, out->shape, data);
  }
  bool right =
      plan_run(plan, state, feeds, feed_count, fetches, c->output_count, &c->err) == PLAN_OK;
  for (size_t i = 0; right && i < c->output_count; i++)
    right = matches(c, &c->outputs[i], fetches[i].data);
  return right && c->output_count == plan_output_count(plan);
}

static plan_entry *import_case(node_case *c, plan_graph *g) {
  plan_onnx_options given = {.inputs = c->inputs, .input_count = c->input_count};
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/model.onnx", c->folder);
  return plan_onnx_import(g, path, &given, &c->err);
}

static verdict judge(node_case *c) {
  bool readable = arena_guard(&c->reader.arena, read_case, c);
  plan_entry *entry = import_case(c, test_graph());
  if (!entry) return c->err.code == PLAN_UNSUPPORTED ? REFUSED : FAILED;
  if (!readable) {
    c->err = c->reader.arena.error;
    return FAILED;
  }
  plan_options options = test_options();
  plan_t *plan = plan_lower(entry, &options, &c->err);
  plan_state *state = plan ? plan_state_new_for_plan(plan, 0, &c->err) : NULL;
  bool right = state && runs_right(c, plan, state);
  plan_state_free(state);
  plan_free(plan);
  return right ? PASSED : FAILED;
}

static glob_t find_cases(void) {
  const char *folder = getenv("ONNX_CASES"), *pattern = getenv("ONNX_CASE");
  glob_t found;
  pattern = test_printf("%s/%s", folder ? folder : ONNX_NODE_TESTS, pattern ? pattern : "test_*");
  ck_assert_int_eq(glob(pattern, 0, NULL, &found), 0);
  return found;
}

TEST_BACKENDS(each_case_passes_or_is_refused) {
  bool chosen = getenv("ONNX_CASES") || getenv("ONNX_CASE");
  glob_t found = find_cases();
  int counts[FAILED + 1] = {0};
  for (size_t i = 0; i < found.gl_pathc; i++) {
    node_case c = {.folder = found.gl_pathv[i]};
    verdict result = judge(&c);
    counts[result]++;
    if (result == FAILED || (result == REFUSED && chosen))
      fprintf(stderr, "%s %s: %s\n", result == FAILED ? "FAILED" : "refused",
              strrchr(c.folder, '/') + 1, c.err.message);
    arena_free(&c.reader.arena);
    test_reset();
  }
  globfree(&found);
  fprintf(stderr, "%d passed, %d refused, %d failed\n", counts[PASSED], counts[REFUSED],
          counts[FAILED]);
  ck_assert_int_eq(counts[FAILED], 0);
  if (!chosen) ck_assert_int_ge(counts[PASSED], LEAST_PASSED);
}

// ---- Running out of memory: from that node on, a converter works on poison ----

static plan_status try_import(void *context, plan_error *err) {
  node_case *c = context;
  plan_graph *g = plan_graph_new();
  bool imported = import_case(c, g);
  plan_graph_free(g);
  *err = c->err;
  if (!test_allocation_failed()) return PLAN_OK; // it may be refused as unsupported
  if (imported) ck_abort_msg("%s: a failure went unnoticed", c->folder);
  return err->code;
}

TEST(each_case_may_run_out_of_memory_anywhere) {
  glob_t found = find_cases();
  for (size_t i = 0; i < found.gl_pathc; i++) {
    node_case c = {.folder = found.gl_pathv[i]};
    arena_guard(&c.reader.arena, read_case, &c);
    test_fail_arena_items(try_import, &c, 8);
    arena_free(&c.reader.arena);
    test_reset();
  }
  globfree(&found);
}
