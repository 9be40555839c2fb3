#include "passes/causal.h"

#include "ir/attention.h"

#include <math.h>

// Bounds on the expression of a bias, which the interpreter has to compute.
#define MAX_NODES 64
#define MAX_ELEMENTS (1 << 24)

typedef struct expression {
  const ir_node *nodes[MAX_NODES]; // operands first
  int count, visits;
} expression;

static int place_of(const expression *e, const ir_node *node) {
  int place = 0;
  while (place < e->count && e->nodes[place] != node) place++;
  return place;
}

// Whether the node is computed from literals alone, within the bounds.
static bool collect(expression *e, const pass_evaluator *evaluator, const ir_node *node) {
  if (place_of(e, node) < e->count) return true;
  if (!op_class_info(node->op).computed || !evaluator->supports(node->op) ||
      ir_count(node) > MAX_ELEMENTS || ++e->visits > MAX_NODES)
    return false;
  for (int i = 0; i < node->input_count; i++)
    if (!collect(e, evaluator, node->inputs[i])) return false;
  e->nodes[e->count++] = node;
  return true;
}

typedef struct finding {
  bool later_are_infinite, later_are_hidden, earlier_are_zero;
} finding;

static finding examine(const pass_evaluator *evaluator, const ir_node *bias, const void *data) {
  finding f = {true, true, true};
  int64_t queries = ir_dim(bias, -2), keys = ir_dim(bias, -1);
  for (int64_t row = 0; row < ir_count(bias) / keys && f.later_are_hidden; row++) {
    for (int64_t key = 0; key < keys; key++) {
      double x = evaluator->load(ir_dtype(bias), data, row * keys + key).real;
      bool is_later = key > row % queries;
      f.later_are_infinite &= !is_later || x == -INFINITY;
      f.later_are_hidden &= !is_later || x <= IR_AS_GOOD_AS_HIDDEN;
      f.earlier_are_zero &= is_later || x == 0;
    }
  }
  return f;
}

// Nothing is found if a check in the expression fails, or if memory runs out.
static finding compute(const pass_evaluator *evaluator, const expression *e) {
  void *data[MAX_NODES] = {NULL}, *inputs[MAX_NODES];
  plan_error err;
  bool ok = true;
  for (int i = 0; ok && i < e->count; i++) {
    const ir_node *node = e->nodes[i];
    ok = node->input_count <= MAX_NODES;
    for (int j = 0; ok && j < node->input_count; j++)
      inputs[j] = data[place_of(e, node->inputs[j])];
    ok = ok && (data[i] = mem_alloc((size_t)ir_bytes(node))) &&
         evaluator->eval(node, inputs, data[i], false, &err) == PLAN_OK;
  }
  finding f = ok ? examine(evaluator, e->nodes[e->count - 1], data[e->count - 1]) : (finding){0};
  for (int i = 0; i < e->count; i++) mem_free(data[i]);
  return f;
}

// The bias before it was repeated for each head.
static const ir_node *unrepeated(const ir_node *bias) {
  while ((bias->op == OP_EXPAND || bias->op == OP_RESHAPE) &&
         ir_dim(bias->inputs[0], -1) == ir_dim(bias, -1) &&
         ir_dim(bias->inputs[0], -2) == ir_dim(bias, -2))
    bias = bias->inputs[0];
  return bias;
}

bool rule_has_open_bias(const ir_node *node, const pass_options *options) {
  (void)options;
  if (node->op != OP_ATTENTION && node->op != OP_ATTENTION_GRAD) return false;
  const ir_node *bias = ir_attention_of(node).bias;
  return bias && ir_count(bias) && !node->attrs->causal;
}

// Layers share their mask, so what became of an earlier one says what would be found.
static finding find(const ir_rewriter *r, const ir_node *old) {
  const pass_options *options = r->context;
  const ir_node *bias = ir_attention_of(old).bias;
  expression e = {{NULL}};
  if (!bias || !collect(&e, &options->evaluator, unrepeated(bias))) return (finding){0};
  for (int id = old->id - 1; id > bias->id; id--) {
    const ir_node *earlier = r->from->nodes.items[id], *copy = r->copies[id];
    if (copy && rule_has_open_bias(earlier, options) && ir_attention_of(earlier).bias == bias)
      return (finding){copy->attrs->causal, copy->attrs->causal, !ir_attention_of(copy).bias};
  }
  return compute(&options->evaluator, &e);
}

ir_node *rule_find_causal(ir_rewriter *r, const ir_node *old, ir_node *node) {
  if (!rule_has_open_bias(old, r->context)) return node;
  finding f = find(r, old);
  bool only_hides = f.later_are_hidden && f.earlier_are_zero;
  if (!only_hides && !f.later_are_infinite) return node;
  ir_attention a = ir_attention_of(node);
  ir_attrs attrs = only_hides ? ir_no_attrs : *node->attrs;
  attrs.causal = true;
  if (only_hides) a.bias = NULL;
  return ir_record_attention(&a, &attrs, node->value.real);
}
