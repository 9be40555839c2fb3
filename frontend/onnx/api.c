// The public functions of the ONNX importer, which exist with or without protobuf-c.
#include "frontend/tracer/tracer.h"

#include <gradplan/onnx.h>
#include <gradplan/state.h>
#include <stdatomic.h>

#if GRADPLAN_HAS_ONNX
#include "frontend/onnx/importer.h"
#else
// No model can be opened, so only the first of these is ever reached.
struct plan_onnx_model {
  _Atomic int64_t references;
  bool draws;
};

static plan_onnx_model *onnx_open(const char *path, bool copies, plan_error *err) {
  (void)path, (void)copies;
  error_set(err, PLAN_UNAVAILABLE,
            "onnx: this build has no ONNX importer, which needs protobuf-c and onnx.proto");
  return NULL;
}

#define onnx_close(model) (void)(model)
#define onnx_port_at(model, is_input, index) ((void)(index), (plan_onnx_port){0})
#define onnx_import(g, model, options) NULL
#define onnx_import_variables(g, model, prefix) (void)(prefix)
#define onnx_check_import(g, model, options) (void)(options)
#endif

plan_onnx_dim plan_onnx_dim_of(const char *name, int64_t size) {
  return (plan_onnx_dim){.name = name, .size = size};
}

plan_onnx_value plan_onnx_value_of(const char *name, plan_value value) {
  return (plan_onnx_value){.name = name, .value = value};
}

plan_onnx_options plan_onnx_options_default(void) { return (plan_onnx_options){0}; }

static bool options_are_complete(const plan_onnx_options *options) {
  for (size_t i = 0; i < options->dim_count; i++)
    if (!options->dims || !options->dims[i].name) return false;
  for (size_t i = 0; i < options->input_count; i++)
    if (!options->inputs || !options->inputs[i].name) return false;
  for (size_t i = 0; i < options->value_count; i++)
    if (!options->values || !options->values[i].name) return false;
  for (size_t i = 0; i < options->output_count; i++)
    if (!options->outputs || !options->outputs[i]) return false;
  return true;
}

// `source` is a path or a model. False if the graph has failed.
static bool check_arguments(plan_graph *g, const void *source, const plan_onnx_options *options) {
  RECORD_CHECK_OPTIONS(graph_of(g), options);
  if (!source || !options_are_complete(options))
    ir_fail(graph_of(g), PLAN_INVALID_ARGUMENT,
            "onnx: the path or the model, a list in the options or a name in one is NULL");
  for (size_t i = 0; !ir_failed(graph_of(g)) && i < options->value_count; i++)
    RECORD_CHECK_OPTIONS(graph_of(g), &options->values[i]);
  return !ir_failed(graph_of(g));
}

static const plan_onnx_options no_options;

// ---- Models ----

plan_onnx_model *plan_onnx_open(const char *path, plan_error *err) {
  return onnx_open(path ? path : "", false, err);
}

void plan_onnx_close(plan_onnx_model *model) { onnx_close(model); }

plan_onnx_port plan_onnx_input(const plan_onnx_model *model, size_t index) {
  return model ? onnx_port_at(model, true, index) : (plan_onnx_port){0};
}

plan_onnx_port plan_onnx_output(const plan_onnx_model *model, size_t index) {
  return model ? onnx_port_at(model, false, index) : (plan_onnx_port){0};
}

plan_entry *plan_onnx_record(plan_graph *g, const plan_onnx_model *model,
                             const plan_onnx_options *options, plan_error *err) {
  if (!options) options = &no_options;
  plan_entry *entry = check_arguments(g, model, options) ? onnx_import(g, model, options) : NULL;
  if (!entry) plan_graph_status(g, err);
  return entry;
}

plan_entry *plan_onnx_import(plan_graph *g, const char *path, const plan_onnx_options *options,
                             plan_error *err) {
  plan_onnx_model *model = check_arguments(g, path, options ? options : &no_options)
                               ? onnx_open(path, true, &g->arena.error)
                               : NULL;
  plan_entry *entry = plan_onnx_record(g, model, options, err);
  plan_onnx_close(model);
  return entry;
}

plan_state *plan_onnx_state_new(const plan_onnx_model *model, const char *prefix, plan_error *err) {
  plan_graph *g = plan_graph_new();
  if (!g) error_out_of_memory(err, sizeof *g);
  if (check_arguments(g, model, &no_options)) onnx_import_variables(g, model, prefix);
  plan_state *state = g ? plan_state_new(g, 0, err) : NULL;
  plan_graph_free(g);
  return state;
}

// ---- Tracers ----

typedef struct source {
  plan_graph *holder; // of this and the options, in its arena
  plan_onnx_model *model;
  plan_onnx_options options;
} source;

static plan_entry *record_source(void *context, plan_graph *g, const plan_feed *feeds,
                                 size_t feed_count) {
  const source *s = context;
  plan_onnx_options options = s->options;
  options.inputs = feeds;
  options.input_count = feed_count;
  return plan_onnx_record(g, s->model, &options, NULL);
}

static void free_source(void *context) {
  source *s = context;
  plan_onnx_close(s->model);
  plan_graph_free(s->holder);
}

static void copy_names(void *context) {
  source *s = context;
  arena *a = &s->holder->arena;
  const char **outputs = ARENA_NEW(a, const char *, s->options.output_count);
  for (size_t i = 0; i < s->options.output_count; i++)
    outputs[i] = arena_strdup(a, s->options.outputs[i]);
  s->options.outputs = outputs;
  if (s->options.prefix) s->options.prefix = arena_strdup(a, s->options.prefix);
}

static bool has_fixed_inputs(const plan_onnx_model *model) {
  for (size_t i = 0; plan_onnx_input(model, i).name; i++)
    if (plan_shape_count(plan_onnx_input(model, i).shape) < 0) return false;
  return true;
}

plan_tracer *plan_onnx_tracer(plan_onnx_model *model, const plan_onnx_options *options,
                              const plan_tracer_options *tracer_options, plan_error *err) {
  if (!options) options = &no_options;
  plan_graph *g = plan_graph_new();
  if (options->dim_count || options->input_count || options->value_count)
    ir_fail(graph_of(g), PLAN_INVALID_ARGUMENT,
            "onnx: a tracer takes no dims, inputs or values, but goes by its feeds");
  if (check_arguments(g, model, options)) onnx_check_import(g, model, options);
  source *s = record_alloc(graph_of(g), 1, sizeof *s);
  if (s) *s = (source){g, model, *options};
  if (s && arena_guard(&g->arena, copy_names, s)) {
    atomic_fetch_add(&model->references, 1);
    bool has_one_size = !options->output_count && has_fixed_inputs(model);
    plan_tracer *tracer = tracer_new(record_source, s, free_source, tracer_options, err);
    if (tracer) tracer->has_one_size = has_one_size;
    if (tracer) tracer->takes_turns = model->draws;
    return tracer;
  }
  if (g)
    plan_graph_status(g, err);
  else
    error_out_of_memory(err, sizeof *g);
  plan_graph_free(g);
  return NULL;
}
