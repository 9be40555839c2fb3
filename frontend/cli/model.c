#include "frontend/cli/model.h"

#include "codegen/codegen.h"
#include "frontend/record.h"
#include "runtime/files/file_io.h"
#include "runtime/interp/interp.h"

#include <stdio.h>
#include <string.h>
#include <time.h>

static void release_graph(void *graph) { plan_graph_free(graph); }
static void release_file(void *file) { plan_file_close(file); }
static void release_onnx(void *onnx) { plan_onnx_close(onnx); }
static void release_plan(void *plan) { plan_free(plan); }
static void release_state(void *state) { plan_state_free(state); }
static void release_runner(void *runner) { plan_runner_free(runner); }

// Gives a new object to the request, or fails with `err` if there is none.
static void *keep(request *r, void *object, void (*release)(void *), const plan_error *err) {
  require(r, object, err);
  arena_defer(&r->arena, release, object);
  return object;
}

static void *new_buffer(request *r, plan_tensor_info info) {
  return arena_alloc(&r->arena, (size_t)ir_type_bytes(&(ir_type){info.dtype, info.shape}));
}

static const plan_feed *find_feed(feed_list feeds, const char *name) {
  VEC_EACH (feed, feeds)
    if (strcmp(feed->name, name) == 0) return feed;
  return NULL;
}

// ---- Loading ----

// Models mostly take their integers as i32 or i64, so a file may have them in the rarer dtypes.
static plan_dtype dtype_to_read(request *r, const model *m, const char *name, plan_dtype stored) {
  bool is_rare = dtype_is_integer(stored) && stored != PLAN_I32 && stored != PLAN_I64;
  plan_dtype wanted = stored;
  ir_nodes inputs = ir_find_all(&r->arena, &m->graph->ir, OP_INPUT);
  VEC_EACH (input, inputs)
    if (strcmp((*input)->attrs->name, name) == 0) wanted = ir_dtype(*input);
  for (size_t i = 0; plan_onnx_input(m->onnx, i).name; i++)
    if (strcmp(plan_onnx_input(m->onnx, i).name, name) == 0)
      wanted = plan_onnx_input(m->onnx, i).dtype;
  return is_rare && (wanted == PLAN_I32 || wanted == PLAN_I64) ? wanted : stored;
}

static void add_input(request *r, model *m, const char *name, const plan_file *file,
                      plan_tensor_info info) {
  if (find_feed(m->given, name))
    arena_fail(&r->arena, PLAN_BAD_NAME, "input \"%s\" is given twice", name);
  info.dtype = dtype_to_read(r, m, name, info.dtype);
  void *data = new_buffer(r, info);
  plan_error err;
  require(r, plan_file_read(file, info.name, info.dtype, info.shape, data, &err) == PLAN_OK, &err);
  VEC_PUSH(&r->arena, m->given, plan_feed_of(name, info.dtype, info.shape, data));
}

static void read_inputs(request *r, model *m, const named_file *source) {
  plan_error err;
  const plan_file *file = keep(r, plan_file_open(source->path, &err), release_file, &err);
  size_t count = plan_file_count(file);
  for (size_t i = 0; !source->name && i < count; i++)
    add_input(r, m, plan_file_info(file, i).name, file, plan_file_info(file, i));
  if (!source->name) return;
  plan_tensor_info info = count == 1 ? plan_file_info(file, 0) : plan_file_find(file, source->name);
  if (!info.name)
    arena_fail(&r->arena, PLAN_BAD_NAME, "%s: it has %zu tensors, and none is named \"%s\"",
               source->path, count, source->name);
  add_input(r, m, source->name, file, info);
}

// An ONNX file starts with the field that holds its version, whose tag no text starts with.
static bool is_onnx(request *r) {
  file_view file = file_map(&r->arena, r->model);
  return path_has_suffix(r->model, ".onnx") || file_starts_with(&file, "\x08");
}

static const plan_onnx_model *open_onnx(request *r) {
  plan_error err;
  if (r->opened != r->model) r->onnx = keep(r, plan_onnx_open(r->model, &err), release_onnx, &err);
  r->opened = r->model;
  return r->onnx;
}

static void import_onnx(request *r, model *m) {
  plan_onnx_options options = plan_onnx_options_default();
  options.dims = r->dims.items;
  options.dim_count = (size_t)r->dims.count;
  options.inputs = m->given.items;
  options.input_count = (size_t)m->given.count;
  if (m->graph) m->graph->inputs_are_examples = r->to;
  plan_error err;
  m->entry = plan_onnx_record(m->graph, m->onnx, &options, &err);
  if (!m->entry && strcmp(plan_graph_message(m->graph), err.message) != 0)
    fprintf(stderr, "gradplan: in full: %s\n", plan_graph_message(m->graph));
  if (!m->entry) arena_fail_with(&r->arena, &err);
  // An export outlives the inputs that were given.
  VEC_EACH (input, m->entry->inputs)
    if (r->to && input->is_held)
      fprintf(stderr,
              "gradplan: input \"%s\" decides a shape, so the export keeps its given value\n",
              input->name);
}

// The ONNX importer makes these checks for itself.
static void check_names(request *r, const model *m) {
  if (r->dims.count)
    arena_fail(&r->arena, PLAN_BAD_NAME, "%s: it has no symbolic dimension \"%s\"", r->model,
               r->dims.items[0].name);
  ir_nodes inputs = ir_find_all(&r->arena, &m->graph->ir, OP_INPUT);
  VEC_EACH (feed, m->given) {
    const ir_node *found = NULL;
    VEC_EACH (input, inputs)
      if (strcmp((*input)->attrs->name, feed->name) == 0) found = *input;
    ir_type given = {feed->dtype, feed->shape};
    if (!found)
      arena_fail(&r->arena, PLAN_BAD_NAME, "%s: it has no input \"%s\"", r->model, feed->name);
    if (!ir_type_equal(found->type, &given))
      arena_fail(&r->arena, PLAN_BAD_SHAPE, "input \"%s\": got %s, expected %s", feed->name,
                 ir_type_text(&given).text, ir_type_text(found->type).text);
  }
}

// The name of a float input or a weight, or NULL for any other node.
static const char *name_to_differentiate(const model *m, const ir_node *x) {
  if (!dtype_is_float(ir_dtype(x))) return NULL;
  if (x->attrs->trained || x->op == OP_INPUT) return x->attrs->name;
  VEC_EACH (input, m->entry->inputs)
    if (input->value == x) return input->name;
  return NULL;
}

static void add_gradients(request *r, const model *m) {
  arena *a = &r->arena;
  const char *first = plan_entry_output_name(m->entry, 0);
  plan_value y = plan_find_output(m->entry, first);
  if (!first) arena_fail(a, PLAN_BAD_NAME, "--grad: the model has no output");
  if (!dtype_is_float(plan_value_dtype(y)))
    arena_fail(a, PLAN_BAD_DTYPE, "--grad: the first output, \"%s\", is %s, expected a float",
               first, plan_dtype_name(plan_value_dtype(y)));
  VEC(plan_value) wrt = {0};
  VEC_EACH (node, m->graph->ir.nodes) {
    const char *name = name_to_differentiate(m, *node);
    if (name && record_frozen_by(*node))
      fprintf(stderr, "gradplan: --grad leaves out \"%s\", which is a setting of %s\n", name,
              record_frozen_by(*node));
    else if (name)
      VEC_PUSH(a, wrt, value_of(*node));
  }
  plan_value *grads = ARENA_NEW(a, plan_value, wrt.count);
  plan_grad(plan_sum(y), wrt.items, (size_t)wrt.count, grads);
  for (int i = 0; i < wrt.count; i++)
    plan_output(m->entry,
                arena_printf(a, "grad.%s", name_to_differentiate(m, node_of(wrt.items[i]))),
                grads[i]);
}

model model_new(request *r) {
  model m = {.graph = plan_graph_new()};
  arena_defer(&r->arena, release_graph, m.graph);
  return m;
}

model model_open(request *r) {
  model m = model_new(r);
  plan_error err;
  if (is_onnx(r))
    m.onnx = open_onnx(r);
  else
    require(r, (m.entry = plan_entry_load(m.graph, r->model, &err)), &err);
  VEC_EACH (source, r->inputs) read_inputs(r, &m, source);
  if (!m.onnx) check_names(r, &m);
  return m;
}

void model_record(request *r, model *m) {
  if (m->onnx) import_onnx(r, m);
  m->first_gradient = (size_t)m->entry->outputs.count;
  if (r->grad) add_gradients(r, m);
  plan_error err;
  require(r, plan_graph_status(m->graph, &err) == PLAN_OK, &err);
}

model model_load(request *r) {
  model m = model_open(r);
  model_record(r, &m);
  return m;
}

void model_lacks_input(request *r, const char *name, const ir_type *type) {
  arena_fail(&r->arena, PLAN_BAD_NAME, "input \"%s\", %s, is missing: add --input %s=FILE.npy",
             name, ir_type_text(type).text, name);
}

plan_options model_options(request *r) {
  plan_options options = plan_options_default();
  options.threads = (int32_t)r->threads;
  options.numerics = r->exact ? PLAN_EXACT : PLAN_FAST;
  options.assume_finite = r->assume_finite;
  options.autotune = r->autotune;
  options.cores = r->cores;
  options.backend = r->backend                               ? codegen_backend_named(r->backend)
                    : plan_backend_available(PLAN_CPU, NULL) ? PLAN_CPU
                                                             : PLAN_INTERP;
  plan_error err;
  if (!plan_backend_available(options.backend, &err))
    arena_fail(&r->arena, PLAN_UNSUPPORTED, "--backend %s is not supported here: %s", r->backend,
               err.message);
  return options;
}

plan_state *model_state(request *r, const model *models, int count) {
  plan_error err;
  plan_state *state = models->entry ? plan_state_new(NULL, (uint64_t)r->seed, &err)
                                    : plan_onnx_state_new(models->onnx, NULL, &err);
  keep(r, state, release_state, &err);
  for (const model *m = models; m < models + count; m++)
    require(r, plan_state_extend(state, m->graph, &err) == PLAN_OK, &err);
  if (r->state) require(r, plan_state_load(state, r->state, NULL, &err) == PLAN_OK, &err);
  return state;
}

void model_save_state(request *r, const plan_state *state) {
  plan_error err;
  if (r->save_state) require(r, plan_state_save(state, r->save_state, NULL, &err) == PLAN_OK, &err);
}

// ---- Running ----

double seconds_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static plan_feed random_feed(request *r, plan_tensor_info info) {
  void *data = new_buffer(r, info);
  uint64_t key = hash_mix(hash_string(info.name), (uint64_t)r->seed);
  for (int64_t i = 0, count = shape_count(&info.shape); i < count; i++) {
    double unit = (double)(hash_mix(hash_mix(key, (uint64_t)i), key) >> 11) * 0x1p-53;
    double value = dtype_is_float(info.dtype) ? 2 * unit - 1 : unit < 0.5;
    interp_store(info.dtype, data, i, ir_scalar_of(info.dtype, value));
  }
  return plan_feed_of(info.name, info.dtype, info.shape, data);
}

void session_add_fetches(request *r, session *s, const plan_t *plan) {
  for (size_t i = 0; i < plan_output_count(plan); i++) {
    plan_tensor_info info = plan_output_info(plan, i);
    VEC_PUSH(&r->arena, s->fetches,
             plan_fetch_of(info.name, info.dtype, info.shape, new_buffer(r, info)));
  }
}

session session_new(request *r, const model *m, plan_options options, bool invent) {
  plan_error err;
  double start = seconds_now();
  session s = {keep(r, plan_lower(m->entry, &options, &err), release_plan, &err)};
  s.compile_seconds = seconds_now() - start;
  for (size_t i = 0; i < plan_input_count(s.plan); i++) {
    plan_tensor_info info = plan_input_info(s.plan, i);
    const plan_feed *given = find_feed(m->given, info.name);
    if (!given && !invent) model_lacks_input(r, info.name, &(ir_type){info.dtype, info.shape});
    VEC_PUSH(&r->arena, s.feeds, given ? *given : random_feed(r, info));
  }
  session_add_fetches(r, &s, s.plan);
  s.state = model_state(r, m, 1);
  s.runner = keep(r, plan_runner_new(s.plan, s.state, &err), release_runner, &err);
  return s;
}

void session_run(request *r, const session *s) {
  plan_error err;
  plan_status status = plan_runner_run(s->runner, s->feeds.items, (size_t)s->feeds.count,
                                       s->fetches.items, (size_t)s->fetches.count, &err);
  require(r, status == PLAN_OK, &err);
}

plan_difference session_difference(request *r, const session *s, const session *reference,
                                   int output, double least_scale) {
  const plan_fetch *got = &s->fetches.items[output], *wanted = &reference->fetches.items[output];
  plan_difference d;
  plan_error err;
  plan_status status = plan_compare_tensors(got->dtype, got->shape, got->data, wanted->data, 0,
                                            least_scale, &d, &err);
  require(r, status == PLAN_OK, &err);
  return d;
}
