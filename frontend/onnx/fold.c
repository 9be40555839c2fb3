// Computes tensors while importing, with the interpreter. Exporters spell shapes out as small
// integer tensors; Gradplan's shapes are static, so it needs their values at once.
#include "frontend/onnx/importer.h"
#include "ir/decompose.h"
#include "runtime/interp/interp.h"

#include <string.h>

// Room for any list of sizes or pads. What is larger is data, which plan_lower folds if it pays.
#define SMALL_COUNT (2 * PLAN_MAX_RANK)
// All that one import may compute: a shape needs very little.
#define MAX_FOLDED_BYTES ((int64_t)256 << 20)

const plan_feed *onnx_given_input(const onnx_importer *im, const char *name) {
  for (size_t i = 0; i < im->options->input_count; i++)
    if (strcmp(im->options->inputs[i].name, name) == 0) return &im->options->inputs[i];
  return NULL;
}

static onnx_time own_time(const onnx_importer *im, const ir_node *x) {
  if (x->id < im->first_node) return KNOWN_IN_A_RUN;
  if (x->op == OP_INPUT) return KNOWN_IF_HELD;
  if (x->op == OP_VARIABLE)
    return x->attrs->data && ir_count(x) <= SMALL_COUNT ? KNOWN_IF_HELD : KNOWN_IN_A_RUN;
  // The time of a contraction or a window is not bounded by its memory.
  if (ir_class_of(x) == CLASS_CONTRACT || x->attrs->window.rank) return KNOWN_IN_A_RUN;
  return interp_supports(x->op) || ir_class_of(x) == CLASS_COMPOSITE ? KNOWN_NOW : KNOWN_IN_A_RUN;
}

// The pointer lasts until the next call.
static onnx_fact *fact_of(onnx_importer *im, const ir_node *x) {
  onnx_check_graph(im);
  while (im->facts.count <= x->id) {
    const ir_node *node = im->graph->ir.nodes.items[im->facts.count];
    onnx_time time = own_time(im, node);
    for (int i = 0; i < node->input_count; i++)
      time = (onnx_time)max_i64(time, im->facts.items[node->inputs[i]->id].time);
    VEC_PUSH(&im->arena, im->facts, (onnx_fact){.time = time});
  }
  return &im->facts.items[x->id];
}

onnx_time onnx_time_of(onnx_importer *im, const ir_node *x) { return fact_of(im, x)->time; }

// Turns an input into a constant in place, so that no run can feed a value that contradicts the
// shapes that it has decided.
static void hold_input(onnx_importer *im, ir_node *input) {
  const plan_feed *given = onnx_given_input(im, input->attrs->name);
  if (!given || given->on_device || (!given->data && ir_count(input) > 0))
    arena_fail(&im->arena, PLAN_INVALID_ARGUMENT,
               "input \"%.100s\" decides a shape, so its value must be given to the import%s",
               input->attrs->name, given && given->on_device ? " in host memory" : "");
  const ir_node *constant = ir_constant(input->graph, input->type, given->data);
  onnx_check_graph(im);
  input->op = OP_CONSTANT;
  input->attrs = constant->attrs;
  fact_of(im, input)->time = KNOWN_NOW;
}

// The elements of a node whose operands have been computed.
static const void *compute(onnx_importer *im, ir_node *x) {
  arena *a = &im->arena;
  if (x->op == OP_INPUT) hold_input(im, x);
  if (x->attrs->data) return x->attrs->data->bytes;
  im->folded_bytes += ir_bytes(x);
  if (im->folded_bytes > MAX_FOLDED_BYTES)
    arena_fail(a, PLAN_UNSUPPORTED, "shapes that take more than 256 MiB to compute");
  void **operands = ARENA_NEW(a, void *, x->input_count);
  for (int i = 0; i < x->input_count; i++) operands[i] = (void *)fact_of(im, x->inputs[i])->data;
  void *data = arena_alloc(a, (size_t)ir_bytes(x));
  plan_error err;
  if (interp_eval(x, operands, data, false, &err) != PLAN_OK) arena_fail_with(a, &err);
  return data;
}

// Computes x, unless something else must be computed first: then pushes that.
static void advance(onnx_importer *im, ir_node *x, ir_nodes *pending) {
  if (ir_class_of(x) == CLASS_COMPOSITE && !interp_supports(x->op)) {
    ir_node *meaning = fact_of(im, x)->meaning;
    if (!meaning) meaning = ir_decompose(x);
    const void *data = fact_of(im, meaning)->data;
    *fact_of(im, x) = (onnx_fact){onnx_time_of(im, x), data, meaning};
    if (!data) VEC_PUSH(&im->arena, *pending, meaning);
    return;
  }
  int waiting = pending->count;
  for (int i = 0; i < x->input_count; i++)
    if (!fact_of(im, x->inputs[i])->data) VEC_PUSH(&im->arena, *pending, x->inputs[i]);
  if (pending->count > waiting) return;
  const void *data = compute(im, x);
  fact_of(im, x)->data = data;
}

const void *onnx_evaluate(onnx_importer *im, ir_node *x) {
  ir_nodes pending = {0};
  VEC_PUSH(&im->arena, pending, x);
  while (pending.count) {
    ir_node *next = VEC_LAST(pending);
    if (onnx_time_of(im, next) == KNOWN_IN_A_RUN)
      arena_fail(&im->arena, PLAN_UNSUPPORTED, "a shape that is known only during a run");
    if (fact_of(im, next)->data)
      pending.count--;
    else
      advance(im, next, &pending);
  }
  return fact_of(im, x)->data;
}

typedef struct folding {
  onnx_importer *importer;
  ir_node *node;
} folding;

static void fold(void *context) {
  folding *job = context;
  onnx_tensor value = {*job->node->type, onnx_evaluate(job->importer, job->node)};
  job->node = onnx_literal(job->node->graph, &value);
}

ir_node *onnx_fold(onnx_importer *im, ir_node *x) {
  if (ir_class_of(x) == CLASS_LITERAL || ir_count(x) > SMALL_COUNT ||
      onnx_time_of(im, x) != KNOWN_NOW)
    return x;
  // What cannot be folded is left to a run: a bad index may lie in a branch that is never taken.
  folding job = {im, x};
  if (!arena_guard(&im->arena, fold, &job) && im->arena.error.code == PLAN_OUT_OF_MEMORY)
    arena_fail_with(&im->arena, &im->arena.error);
  im->arena.error.code = PLAN_OK;
  return job.node;
}
