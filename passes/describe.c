#include "passes/describe.h"

#include <stdlib.h>
#include <string.h>

// A description lists no more steps than this, and names no more parts of a pattern.
#define MAX_LISTED_STEPS 10000
#define MAX_PATTERN_PARTS 6

// ---- Naming a group's pattern ----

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

// A layer's or an optimizer's bookkeeping: it reads nothing but scalars of the state.
static bool only_counts(const sched_step *step) {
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

static const char *pattern_name(arena *a, const sched_block *block, const sched_step *step) {
  const ir_node *first = step->members.items[0];
  if (step->kind == STEP_COPY) return "copy";
  if (step->kind == STEP_BLAS) return "matmul (OpenBLAS)";
  if (step->kind == STEP_COLLECTIVE) return collective_name(a, step);
  if (step->kind == STEP_HOST) return first->attrs->name;
  if (step->kind != STEP_KERNEL) return ir_ops[first->op].name;
  if (only_counts(step)) return "counters";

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

// ---- Figures ----

static int64_t saturating_product(int64_t a, int64_t b) {
  int64_t product;
  return __builtin_mul_overflow(a, b, &product) ? INT64_MAX : product;
}

static int64_t saturating_sum(int64_t a, int64_t b) {
  return a > INT64_MAX - b ? INT64_MAX : a + b;
}

// A multiply-add counts as 2, and any other arithmetic op as 1.
static int64_t flops_of(const ir_node *node) {
  if (node->op == OP_MATMUL)
    return saturating_product(2 * ir_count(node), ir_dim(node->inputs[0], -1));
  if (ir_class_of(node) == CLASS_CONTRACT && node->input_count == 2) {
    const ir_node *y = node->op == OP_CONV ? node : node->inputs[node->op == OP_CONV_WEIGHT];
    const ir_node *w = node->op == OP_CONV_WEIGHT ? node : node->inputs[1];
    return saturating_product(2 * ir_count(y), shape_count_over(ir_shape(w), ~axes_one(0)));
  }
  if (node->op == OP_ATTENTION || node->op == OP_ATTENTION_GRAD) { // its products, masked or not
    const ir_node *q = node->inputs[0], *v = node->inputs[node->op == OP_ATTENTION ? 2 : 3];
    int64_t per_score = (node->op == OP_ATTENTION ? 2 : 4) * (ir_dim(q, -1) + ir_dim(v, -1));
    return saturating_product(ir_count(q) / ir_dim(q, -1),
                              saturating_product(ir_dim(v, -2), per_score));
  }
  if (ir_class_of(node) == CLASS_REDUCE) return ir_count(node->inputs[0]);
  if (ir_class_of(node) != CLASS_ELEMENTWISE || node->op == OP_CAST) return 0;
  return ir_count(node) * (node->op == OP_FMA ? 2 : 1);
}

step_summary summarize_step(arena *a, const sched_block *block, const sched_step *step) {
  step_summary summary = {pattern_name(a, block, step), step->members.items[0]->type};
  if (step->collective) {
    summary.type = &step->collective->type;
    summary.bytes = step->collective->action == ACTION_START ? ir_type_bytes(summary.type) : 0;
    return summary;
  }
  VEC_EACH (node, step->covered) summary.flops = saturating_sum(summary.flops, flops_of(*node));
  // A gather or a slice reads no more than it delivers, and an update in place touches only its
  // part.
  const ir_node *first = step->members.items[0];
  if (first->op == OP_UPDATE_AT &&
      sched_value_of(block, first)->buffer == sched_value_of(block, first->inputs[0])->buffer) {
    summary.bytes = 2 * ir_bytes(first->inputs[2]);
    return summary;
  }
  int64_t most = step->anchor || step->kind != STEP_KERNEL ? INT64_MAX : shape_count(&step->domain);
  VEC_EACH (read, step->reads)
    summary.bytes +=
        min_i64(ir_count(read->node), most) * (int64_t)plan_dtype_size(ir_dtype(read->node));
  VEC_EACH (node, step->members)
    if (sched_value_of(block, *node)->buffer >= 0) summary.bytes += ir_bytes(*node);
  return summary;
}

bool step_is_reported(const sched_step *step) {
  return step->kind != STEP_ALIAS && step->kind != STEP_CONTROL;
}

// A composite that takes several kernels is still one match, and so one group.
static bool continues_group(const sched_step *previous, const sched_step *step) {
  if (!previous) return false;
  const ir_node *origin = NULL;
  VEC_EACH (node, step->covered)
    if (!origin) origin = (*node)->origin;
  if (!origin ||
      ((previous->anchor || step->anchor) && origin->op != OP_ATTENTION && origin->op != OP_CONV))
    return false;
  VEC_EACH (node, previous->members)
    if ((*node)->origin == origin) return true;
  return false;
}

// ---- The text ----

typedef struct describing {
  text *out;
  const schedule *schedule;
  plan_stats *stats;
  int *first_line; // by block
  int64_t fused_nodes;
} describing;

static int by_id(const void *a, const void *b) {
  return (*(ir_node *const *)a)->id - (*(ir_node *const *)b)->id;
}

// By their numbers in the graph after the passes, with runs as ranges: "nodes %2, %10-14".
static void list_nodes(text *out, const sched_step *step, int indent) {
  int count = step->covered.count;
  ir_node **nodes = arena_copy(out->arena, step->covered.items, (size_t)count * sizeof(ir_node *));
  qsort(nodes, (size_t)count, sizeof(ir_node *), by_id);
  text_printf(out, "%*s     nodes", indent, "");
  for (int first = 0, last = 0; first < count; first = ++last) {
    while (last + 1 < count && nodes[last + 1]->id == nodes[last]->id + 1) last++;
    text_printf(out, last > first ? "%s %%%d-%d" : "%s %%%d", first ? "," : "", nodes[first]->id,
                nodes[last]->id);
  }
  text_printf(out, "\n");
}

static void list_launches(text *out, const sched_step *step, int indent) {
  text list = {out->arena};
  VEC_EACH (launch, step->launches) {
    const char *comma = list.length ? ", " : "";
    if (launch->kind == RUN_PRODUCT) text_printf(&list, "%scuBLAS", comma);
    if (launch->kind == RUN_HOST) text_printf(&list, "%sa call on the host", comma);
    if (launch->kind == RUN_KERNEL)
      text_printf(&list, "%skernel %d on %lld x %d threads", comma, launch->code,
                  (long long)launch->tasks, launch->threads);
  }
  if (list.length) text_printf(out, "%*s     runs %s\n", indent, "", text_string(&list));
}

static void list_step(const describing *d, const sched_step *step, step_summary summary, int line,
                      int indent) {
  text *out = d->out;
  text_printf(out, "%*s#%-3d %s%s: %s, ", indent, "", line, step->prepare ? "(prepare) " : "",
              summary.pattern, ir_type_text(summary.type).text);
  text_quantity(out, summary.flops, "flop, ");
  text_quantity(out, summary.bytes, "B\n");
  if (step->kind == STEP_KERNEL) list_nodes(out, step, indent);
  if (step->algorithm) text_printf(out, "%*s     by %s\n", indent, "", step->algorithm);
  if (d->stats->backend == PLAN_CUDA) list_launches(out, step, indent);
  if (step->not_fused) text_printf(out, "%*s     %s\n", indent, "", step->not_fused);
}

// `turns` is how many times a run goes through the block. A while loop counts as one turn.
static void describe_block(describing *d, const sched_block *block, int64_t turns, int indent) {
  int line = d->first_line[block->index];
  const sched_step *previous = NULL;
  VEC_EACH (each, block->steps) {
    const sched_step *step = *each;
    const ir_node *first = step->members.items[0];
    for (int i = 0; i < 2 && step->bodies[i]; i++) {
      text_printf(d->out, "%*s%s %%%d", indent, "", ir_ops[first->op].name, first->id);
      if (first->op == OP_SCAN) text_printf(d->out, ", %lld turns", (long long)first->attrs->count);
      text_printf(d->out, "%s:\n",
                  i == 0                 ? ""
                  : first->op == OP_COND ? ", otherwise"
                                         : ", its test");
      describe_block(d, step->bodies[i],
                     first->op == OP_SCAN ? saturating_product(turns, first->attrs->count) : turns,
                     indent + 2);
    }
    if (!step_is_reported(step)) continue;
    step_summary summary = summarize_step(d->out->arena, block, step);
    if (line < MAX_LISTED_STEPS) list_step(d, step, summary, line, indent);
    if (line++ == MAX_LISTED_STEPS) text_printf(d->out, "%*s...\n", indent, "");
    if (step->prepare) continue;
    d->stats->kernels += step->kind != STEP_COPY;
    d->stats->flops = saturating_sum(d->stats->flops, saturating_product(turns, summary.flops));
    if (step->kind != STEP_KERNEL || only_counts(step)) continue;
    d->stats->groups += !continues_group(previous, step);
    d->fused_nodes += step->covered.count;
    previous = step;
  }
}

void describe_schedule(text *out, const schedule *s, plan_stats *stats) {
  describing d = {out, s, stats, ARENA_NEW(out->arena, int, s->blocks.count + 1)};
  for (int i = 0; i < s->blocks.count; i++) {
    d.first_line[i + 1] = d.first_line[i];
    VEC_EACH (step, s->blocks.items[i]->steps) d.first_line[i + 1] += step_is_reported(*step);
  }
  VEC_EACH (buffer, s->buffers)
    if (buffer->place.space >= SPACE_FEED && buffer->place.space <= SPACE_VARIABLE)
      stats->io_bytes += buffer->place.bytes * (buffer->assigned ? 2 : 1);
  stats->arena_bytes = s->arena_bytes;
  stats->prepared_bytes = s->prepared_bytes;

  if (stats->backend == PLAN_CUDA)
    text_printf(out, "plan for CUDA\n");
  else
    text_printf(out, "plan for %s, %d thread%s\n",
                stats->backend == PLAN_INTERP ? "the interpreter" : "the CPU", stats->threads,
                stats->threads == 1 ? "" : "s");
  describe_block(&d, s->blocks.items[0], 1, 2);
  text_printf(out, "fused %lld groups, replacing %lld nodes (%lld recorded); %lld kernels, ",
              (long long)stats->groups, (long long)d.fused_nodes, (long long)stats->nodes,
              (long long)stats->kernels);
  text_quantity(out, stats->flops, "flop; peak memory ");
  text_quantity(out, s->arena_bytes, "B");
  if (s->prepared_bytes == 0) return;
  text_printf(out, ", and ");
  text_quantity(out, s->prepared_bytes, "B of prepared weights");
}
