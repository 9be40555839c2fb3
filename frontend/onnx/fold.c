// Computes tensors while importing, with the interpreter. Exporters spell shapes out as small
// integer tensors; Gradplan's shapes are static, so it needs their values at once.
#include "frontend/onnx/node.h"
#include "ir/decompose.h"
#include "runtime/interp/interp.h"

// Room for any list of sizes or pads. What is larger is data, which plan_lower folds if it pays.
#define SMALL_COUNT (2 * PLAN_MAX_RANK)
// All that one import may compute: a shape needs very little.
#define MAX_FOLDED_BYTES ((int64_t)256 << 20)
// How many nodes of arithmetic may lie between a size that a stage gave and one that is wanted.
#define MAX_DERIVED_NODES 64

// ---- When ----

// The time of a contraction or a window is not bounded by its memory.
static bool can_compute(const ir_node *x) {
  if (ir_class_of(x) == CLASS_SOURCE || ir_class_of(x) == CLASS_CONTRACT || x->attrs->window.rank)
    return false;
  return interp_supports(x->op) || (ir_class_of(x) == CLASS_COMPOSITE && !ir_ops[x->op].linalg);
}

static onnx_fact own_fact(const onnx_importer *im, const ir_node *x) {
  if (x->op == OP_ARG) return (onnx_fact){KNOWN_IN_A_TURN};
  if (can_compute(x)) return (onnx_fact){KNOWN_NOW};
  if (im->graph->call) return (onnx_fact){KNOWN_IN_A_RUN};
  if (x->op == OP_VARIABLE && x->attrs->data)
    return (onnx_fact){KNOWN_IF_HELD, .has_variable = true};
  if (x->op != OP_INPUT || x->id < im->first_node) return (onnx_fact){KNOWN_IN_A_RUN};
  const onnx_given *given = map_get_name(&im->given, x->attrs->name);
  if (given && !given->feed.on_device && (given->feed.data || ir_count(x) == 0))
    return (onnx_fact){KNOWN_IF_HELD};
  return (onnx_fact){KNOWN_IF_GIVEN, .wanting = x};
}

onnx_fact *onnx_fact_of(onnx_importer *im, const ir_node *x) {
  onnx_check_graph(im);
  while (im->facts.count <= x->id) {
    const ir_node *node = im->graph->ir.nodes.items[im->facts.count];
    onnx_fact fact = own_fact(im, node);
    for (int i = 0; i < node->input_count; i++) {
      const onnx_fact *operand = &im->facts.items[node->inputs[i]->id];
      fact.time = (onnx_time)max_i64(fact.time, operand->time);
      fact.has_variable |= operand->has_variable;
      if (!fact.wanting) fact.wanting = operand->wanting;
    }
    VEC_PUSH(&im->arena, im->facts, fact);
  }
  return &im->facts.items[x->id];
}

static bool follows_from_known(onnx_importer *im, const ir_node *x, int *budget) {
  const onnx_fact *fact = onnx_fact_of(im, x);
  if (fact->data || fact->time <= KNOWN_IF_HELD) return true;
  bool follows = (*budget)-- > 0 && can_compute(x) && ir_count(x) <= SMALL_COUNT;
  for (int i = 0; follows && i < x->input_count; i++)
    follows = follows_from_known(im, x->inputs[i], budget);
  return follows;
}

static bool needs_a_run(onnx_importer *im, const ir_node *x) {
  return !follows_from_known(im, x, &(int){MAX_DERIVED_NODES});
}

// A stage must not compute what may fail, or cost, in a branch that the model doesn't take.
bool onnx_can_evaluate(onnx_importer *im, const ir_node *x) {
  return !needs_a_run(im, x) ||
         (im->graph->call && !im->guesses && onnx_time_of(im, x) == KNOWN_IN_A_RUN);
}

// ---- What ----

// Whether x tells no less than its operands do. Asking a stage for those instead then makes no more
// kinds of stage, and settles every other shape that they go into.
static bool only_lists(const ir_node *x) {
  if (ir_count(x) > SMALL_COUNT) return false;
  if (x->op == OP_CAST) return ir_dtype(x) == PLAN_I64 && !dtype_is_float(ir_dtype(x->inputs[0]));
  return x->op == OP_RESHAPE || x->op == OP_CONCAT;
}

// The elements of a node whose operands have been computed.
static const void *compute(const onnx_node *n, ir_node *x) {
  onnx_importer *im = n->importer;
  if (x->op == OP_INPUT) onnx_hold_input(n, x);
  if (x->op == OP_CONSTANT) return x->attrs->data->bytes;
  im->folded_bytes += ir_bytes(x);
  if (im->folded_bytes > MAX_FOLDED_BYTES)
    arena_fail(n->arena, PLAN_UNSUPPORTED, "shapes that take more than 256 MiB to compute");
  if (x->op == OP_VARIABLE) // which may lie in the file, unaligned
    return arena_copy(n->arena, x->attrs->data->bytes, (size_t)ir_bytes(x));
  void **operands = ARENA_NEW(n->arena, void *, x->input_count);
  for (int i = 0; i < x->input_count; i++)
    operands[i] = (void *)onnx_fact_of(im, x->inputs[i])->data;
  void *data = arena_alloc(n->arena, (size_t)ir_bytes(x));
  plan_error err;
  if (interp_eval(x, operands, data, false, &err) != PLAN_OK) arena_fail_with(n->arena, &err);
  return data;
}

// The later stages serve only this value, so they may fold it. Not a float, which has a gradient.
static void learn(onnx_importer *im, const ir_node *x, const void *data) {
  onnx_fact *fact = onnx_fact_of(im, x);
  fact->data = data;
  if (data && im->graph->call && !dtype_is_float(ir_dtype(x))) fact->time = KNOWN_NOW;
}

// Computes x, unless something else must be computed first: then pushes that.
static void advance(const onnx_node *n, ir_node *x, ir_nodes *pending) {
  onnx_importer *im = n->importer;
  if (!only_lists(x) && needs_a_run(im, x)) {
    learn(im, x, onnx_cut(n, x));
    return;
  }
  if (ir_class_of(x) == CLASS_COMPOSITE && !interp_supports(x->op)) {
    ir_node *meaning = onnx_fact_of(im, x)->meaning;
    if (!meaning) meaning = ir_decompose(x);
    onnx_fact_of(im, x)->meaning = meaning;
    learn(im, x, onnx_fact_of(im, meaning)->data);
    if (!onnx_fact_of(im, x)->data) VEC_PUSH(n->arena, *pending, meaning);
    return;
  }
  int waiting = pending->count;
  for (int i = 0; i < x->input_count; i++)
    if (!onnx_fact_of(im, x->inputs[i])->data) VEC_PUSH(n->arena, *pending, x->inputs[i]);
  if (pending->count == waiting) learn(im, x, compute(n, x));
}

const void *onnx_evaluate(const onnx_node *n, ir_node *x) {
  onnx_importer *im = n->importer;
  if (!onnx_can_evaluate(im, x)) onnx_block(n, x);
  ir_nodes pending = {0};
  VEC_PUSH(n->arena, pending, x);
  while (pending.count) {
    ir_node *next = VEC_LAST(pending);
    if (onnx_fact_of(im, next)->data)
      pending.count--;
    else
      advance(n, next, &pending);
  }
  const void *data = onnx_fact_of(im, x)->data;
  onnx_guard_variables(n, x, data);
  return data;
}

typedef struct folding {
  const onnx_node *node;
  ir_node *value;
} folding;

static void fold(void *context) {
  folding *job = context;
  ir_node *x = job->value;
  job->value = onnx_literal(x->graph, x->type, onnx_evaluate(job->node, x));
}

ir_node *onnx_fold(const onnx_node *n, ir_node *x) {
  if (ir_class_of(x) == CLASS_LITERAL || ir_count(x) > SMALL_COUNT ||
      onnx_time_of(n->importer, x) != KNOWN_NOW)
    return x;
  // What cannot be folded is left to a run: a bad index may lie in a branch that is never taken.
  folding job = {n, x};
  if (!arena_guard(n->arena, fold, &job) && n->arena->error.code == PLAN_OUT_OF_MEMORY)
    arena_fail_with(n->arena, &n->arena->error);
  n->arena->error.code = PLAN_OK;
  return job.value;
}
