// ONNX's own node tests. Each case must give ONNX's outputs or be refused as unsupported.
// ONNX_CASES names another folder of cases, such as a newer ONNX's, and ONNX_CASE picks by a glob.
#include "frontend/onnx/model.h"
#include "tests/support/failing.h"

#include <fnmatch.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// Of the 2,228 cases of the release in make_cases.
#define LEAST_PASSED 1925
#define MAX_TENSORS 32

typedef enum verdict { PASSED, REFUSED, DISPUTED, FAILED } verdict;

typedef struct node_case {
  const char *folder;
  plan_onnx_model *model; // whose arena holds the tensors too
  bool in_stages;
  plan_feed inputs[MAX_TENSORS], outputs[MAX_TENSORS];
  size_t input_count, output_count;
  plan_error err;
} node_case;

static void free_tensor(void *tensor) { onnx__tensor_proto__free_unpacked(tensor, NULL); }

static size_t read_tensors(node_case *c, const char *kind, Onnx__ValueInfoProto *const *infos,
                           size_t count, plan_feed *out_tensors) {
  arena *a = &c->model->arena;
  for (size_t i = 0; i < count && i < MAX_TENSORS; i++) {
    const char *path = arena_printf(a, "%s/%s_%zu.pb", c->folder, kind, i);
    if (access(path, R_OK) != 0) return i; // the other inputs have initializers
    file_view file = file_map(a, path);
    Onnx__TensorProto *proto = onnx__tensor_proto__unpack(NULL, file.size, file.bytes);
    if (!proto) arena_fail(a, PLAN_UNSUPPORTED, "not a tensor");
    arena_defer(a, free_tensor, proto);
    const onnx_tensor *t = onnx_store_tensor(c->model, proto, 0);
    if (t->lacks) arena_fail(a, PLAN_UNSUPPORTED, "%s", t->lacks);
    out_tensors[i] = plan_feed_of(infos[i]->name, t->type.dtype, t->type.shape, t->values->bytes);
  }
  return count;
}

static void read_data(void *context) {
  node_case *c = context;
  const Onnx__GraphProto *graph = c->model->proto->graph;
  c->input_count = read_tensors(c, "input", graph->input, graph->n_input, c->inputs);
  c->output_count = read_tensors(c, "output", graph->output, graph->n_output, c->outputs);
}

// False if the case has tensors that Gradplan lacks.
static bool read_case(node_case *c) {
  c->model = plan_onnx_open(test_printf("%s/model.onnx", c->folder), &c->err);
  if (!c->model) ck_abort_msg("%s", c->err.message);
  return arena_guard(&c->model->arena, read_data, c);
}

// ONNX's runner allows 1e-3 of each element, and two steps of a bfloat16. Its float16 cases round
// inside an op where Gradplan does not, so they get two steps too. A case about tiny results has no
// absolute tolerance.
static bool matches(node_case *c, const plan_feed *expected, void *data) {
  if (!data || !expected->data) return false;
  test_tensor actual = {expected->dtype, expected->shape, plan_shape_count(expected->shape), data};
  test_tensor wanted = actual;
  wanted.data = (void *)expected->data;
  double relative = actual.dtype == PLAN_BF16 ? 0x1p-6 : actual.dtype == PLAN_F16 ? 0x1p-9 : 1e-3;
  double absolute = access(test_printf("%s/only_relative", c->folder), F_OK) == 0 ? 0 : 1e-6;
  size_t size = plan_dtype_size(actual.dtype);
  for (int64_t i = 0; i < actual.count; i++) {
    double got = test_at(actual, i), want = test_at(wanted, i);
    bool is_close = got == want || (isnan(got) && isnan(want)) ||
                    (isfinite(want) && fabs(got - want) <= absolute + relative * fabs(want));
    if (dtype_is_float(actual.dtype)
            ? is_close
            : memcmp((char *)actual.data + i * size, (char *)wanted.data + i * size, size) == 0)
      continue;
    error_set(&c->err, PLAN_INTERNAL_ERROR, "%s[%lld] is %g, expected %g", expected->name,
              (long long)i, got, want);
    return false;
  }
  return true;
}

// With the plan, which may lack the inputs that it holds; or else with the tracer.
static bool runs_right(node_case *c, const plan_t *plan, plan_state *state, plan_tracer *tracer) {
  plan_feed feeds[MAX_TENSORS];
  plan_fetch fetches[MAX_TENSORS] = {0};
  size_t feed_count = 0;
  for (size_t i = 0; plan && i < c->input_count; i++)
    for (size_t k = 0; k < plan_input_count(plan); k++)
      if (strcmp(plan_input_info(plan, k).name, c->inputs[i].name) == 0)
        feeds[feed_count++] = c->inputs[i];
  for (size_t i = 0; i < c->output_count; i++) {
    const plan_feed *out = &c->outputs[i];
    void *data = test_alloc((size_t)plan_shape_count(out->shape) * plan_dtype_size(out->dtype));
    fetches[i] = plan_fetch_of(out->name, out->dtype, out->shape, data);
  }
  plan_status status =
      plan ? plan_run(plan, state, feeds, feed_count, fetches, c->output_count, &c->err)
           : plan_tracer_run(tracer, NULL, c->inputs, c->input_count, fetches, c->output_count,
                             &c->err);
  bool right = status == PLAN_OK;
  for (size_t i = 0; right && i < c->output_count; i++)
    right = matches(c, &c->outputs[i], fetches[i].data);
  return right && (!plan || c->output_count == plan_output_count(plan));
}

static plan_entry *import_case(node_case *c, plan_graph *g) {
  plan_onnx_options given = {.inputs = c->inputs, .input_count = c->input_count};
  return plan_onnx_record(g, c->model, &given, &c->err);
}

static bool passes_whole(node_case *c) {
  plan_entry *entry = import_case(c, test_graph());
  plan_options options = test_options();
  plan_t *plan = entry ? plan_lower(entry, &options, &c->err) : NULL;
  plan_state *state = plan ? plan_state_new_for_plan(plan, 0, &c->err) : NULL;
  bool right = state && runs_right(c, plan, state, NULL);
  plan_state_free(state);
  plan_free(plan);
  return right;
}

// The second run finds its stages, and records nothing.
static bool passes_in_stages(node_case *c) {
  plan_tracer_options options = {test_options()};
  plan_tracer *tracer = plan_onnx_tracer(c->model, NULL, &options, &c->err);
  bool right = tracer;
  for (int run = 0; right && run < 2; run++) right = runs_right(c, NULL, NULL, tracer);
  right = right && plan_tracer_get_stats(tracer).recordings == 1;
  plan_tracer_free(tracer);
  return right;
}

// The cases whose stored outputs are not the only right ones: docs/onnx.md says why.
static bool is_disputed(const node_case *c) {
  if (!strstr(c->err.message, "expected")) return false;
  return fnmatch("*/test_bernoulli*", c->folder, 0) == 0 ||
         (test_options().backend == PLAN_INTERP &&
          fnmatch("*/test_logsoftmax_small_log_probability_*_expanded*", c->folder, 0) == 0);
}

static verdict judge(node_case *c) {
  bool readable = read_case(c);
  if ((c->in_stages ? passes_in_stages : passes_whole)(c)) return readable ? PASSED : FAILED;
  if (c->err.code == PLAN_UNSUPPORTED) return REFUSED;
  return is_disputed(c) ? DISPUTED : FAILED;
}

static glob_t find_cases(void) {
  const char *folder = getenv("ONNX_CASES"), *pattern = getenv("ONNX_CASE");
  glob_t found;
  pattern = test_printf("%s/%s", folder ? folder : ONNX_NODE_TESTS, pattern ? pattern : "test_*");
  ck_assert_int_eq(glob(pattern, 0, NULL, &found), 0);
  return found;
}

static void judge_all(bool in_stages) {
  bool chosen = getenv("ONNX_CASES") || getenv("ONNX_CASE");
  glob_t found = find_cases();
  int counts[FAILED + 1] = {0};
  for (size_t i = 0; i < found.gl_pathc; i++) {
    node_case c = {.folder = found.gl_pathv[i], .in_stages = in_stages};
    verdict result = judge(&c);
    counts[result]++;
    if (result == FAILED || (result == REFUSED && chosen))
      fprintf(stderr, "%s %s: %s\n", result == FAILED ? "FAILED" : "refused",
              strrchr(c.folder, '/') + 1, c.err.message);
    plan_onnx_close(c.model);
    test_reset();
  }
  globfree(&found);
  fprintf(stderr, "%d passed, %d refused, %d disputed, %d failed\n", counts[PASSED],
          counts[REFUSED], counts[DISPUTED], counts[FAILED]);
  ck_assert_int_eq(counts[FAILED], 0);
  if (!chosen) ck_assert_int_ge(counts[PASSED], LEAST_PASSED);
}

TEST_BACKENDS(each_case_passes_or_is_refused) { judge_all(false); }

// Every input that decides a shape is then a cut.
TEST(each_case_does_the_same_under_a_tracer) { judge_all(true); }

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
    read_case(&c);
    test_fail_arena_items(try_import, &c, 8);
    plan_onnx_close(c.model);
    test_reset();
  }
  globfree(&found);
}
