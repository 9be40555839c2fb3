// Names a step by what it holds, such as "conv + bias + relu".
#include "passes/describe/summary.h"

#include "ir/base/text.h"
#include "ir/small.h"

#include <string.h>

// A name has no more parts than this.
#define MAX_PATTERN_PARTS 6

static bool is_over_batch(const ir_node *norm) {
  return axes_has(norm->attrs->axes, 0) && !axes_has(norm->attrs->axes, 1) && ir_rank(norm) > 1;
}

static const char *composite_name(const ir_node *origin, const ir_node *node) {
  bool is_statistic = ir_class_of(node) == CLASS_REDUCE || ir_dtype(node) != ir_dtype(origin);
  switch (origin->op) {
  case OP_NORMALIZE:
    if (!is_over_batch(origin)) return "layer-norm";
    return is_statistic ? "batch statistics" : "batch-norm";
  case OP_NORMALIZE_GRAD:
    return is_over_batch(origin) ? "batch-norm backward" : "layer-norm backward";
  case OP_MEAN:
  case OP_VARIANCE: return is_over_batch(origin) ? "batch statistics" : ir_ops[origin->op].name;
  case OP_POOL_WINNER: return "max_pool";
  case OP_UNPOOL: return "max_pool backward";
  default: return ir_ops[origin->op].name;
  }
}

static const ir_node *behind_views(const ir_node *x) {
  while (x->op == OP_RESHAPE || x->op == OP_PERMUTE) x = x->inputs[0];
  return x;
}

bool summary_only_counts(const sched_step *step) {
  VEC_EACH (read, step->reads)
    if (read->node->op != OP_VARIABLE || read->node->attrs->trained || ir_count(read->node) > 1)
      return false;
  return step->reads.count > 0 && shape_count(&step->domain) == 1;
}

// What one node adds to the name of its step, or NULL.
static const char *part_name(const sched_step *step, const ir_node *node) {
  if (node == step->anchor) return ir_ops[node->op].name;
  if (ir_class_of(node) != CLASS_REDUCE &&
      (ir_count(node) < shape_count(&step->domain) || ir_dtype(node) == PLAN_BOOL))
    return NULL; // a mask, or a detail of a row
  if (node->origin)
    return ir_class_of(node) == CLASS_VIEW ? NULL : composite_name(node->origin, node);
  if (ir_class_of(node) == CLASS_REDUCE || node->op == OP_CHECK || node->op == OP_GATHER)
    return ir_ops[node->op].name;
  if (node->op != OP_ADD || !step->anchor) return NULL;
  for (int i = 0; i < 2; i++) {
    const ir_node *x = behind_views(node->inputs[i]), *other = behind_views(node->inputs[1 - i]);
    if (other->op == OP_EXPAND) {
      if (x == step->anchor) return "bias";
    } else if (x == step->anchor || x->op == OP_ADD || x->op == OP_FMA) {
      return other->op == OP_FILL ? NULL : "residual";
    }
  }
  return NULL;
}

static const char *collective_name(arena *a, const sched_step *step) {
  if (step->collective->action == ACTION_WAIT) return "wait for the buckets";
  if (step->collective->action == ACTION_AGREE) return "agree to commit";
  return arena_printf(a, "start %s, a bucket of %d", ir_ops[step->collective->op].name,
                      step->members.count);
}

// Such as "scan of 100 turns, a batch of 256".
static const char *fused_name(arena *a, const small_kernel *kernel) {
  const ir_node *control = NULL;
  VEC_EACH (node, kernel->body->graph->nodes)
    if (!control && (*node)->result_count) control = *node;
  text name = {a};
  text_printf(&name, "%s", control ? ir_ops[control->op].name : "small ops");
  if (control && control->op == OP_SCAN)
    text_printf(&name, " of %lld turns", (long long)control->attrs->count);
  if (kernel->batch.rank)
    text_printf(&name, ", a batch of %lld", (long long)shape_count(&kernel->batch));
  return name.data;
}

const char *summary_pattern(arena *a, const sched_block *block, const sched_step *step) {
  const ir_node *first = step->members.items[0];
  if (step->kind == STEP_COPY) return "copy";
  if (step->kind == STEP_BLAS) return "matmul (OpenBLAS)";
  if (step->kind == STEP_COLLECTIVE) return collective_name(a, step);
  if (step->kind == STEP_HOST) return first->attrs->name;
  if (step->kind != STEP_KERNEL) return ir_ops[first->op].name;
  if (step->small) return fused_name(a, step->small);
  if (summary_only_counts(step)) return "counters";

  const char *parts[MAX_PATTERN_PARTS];
  int count = 0;
  bool computes = false, updates = false;
  VEC_EACH (node, step->covered) {
    const char *part = part_name(step, *node);
    for (int i = 0; part && i < count; i++)
      if (strcmp(parts[i], part) == 0) part = NULL;
    if (part && count < MAX_PATTERN_PARTS) parts[count++] = part;
    computes |= ir_class_of(*node) == CLASS_ELEMENTWISE;
  }
  VEC_EACH (read, step->reads)
    updates |= read->node->attrs->trained && read->aligned &&
               ir_count(read->node) == shape_count(&step->domain) &&
               !sched_value_of(block, read->node)->invariant;

  text name = {a};
  for (int i = 0; i < count; i++) text_printf(&name, "%s%s", i ? " + " : "", parts[i]);
  if (count == 0) text_printf(&name, "%s", computes ? "elementwise" : ir_ops[first->op].name);
  if (updates) text_printf(&name, " + update");
  return name.data;
}
