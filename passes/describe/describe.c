#include "passes/describe/describe.h"

#include "passes/describe/summary.h"

#include <stdlib.h>

// A description lists no more steps than this.
#define MAX_LISTED_STEPS 10000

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

typedef struct describing {
  text *out;
  const schedule *schedule;
  plan_stats *stats;
  int *first_line; // by block
  int64_t fused_nodes;
  const ir_target *target;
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
  if (step->variant) text_printf(out, "%*s     tuned to tiling %d\n", indent, "", step->variant);
  if (d->target->has_thread_blocks) list_launches(out, step, indent);
  if (step->not_fused) text_printf(out, "%*s     %s\n", indent, "", step->not_fused);
}

// `turns` is how many times a run goes through the block. A while loop counts as one turn.
static void describe_block(describing *d, const sched_block *block, int64_t turns, int indent) {
  int line = d->first_line[block->index];
  const sched_step *previous = NULL;
  VEC_EACH (each, block->steps) {
    sched_step *step = *each;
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
    if (!summary_has_line(step)) continue;
    step_summary summary = summary_of_step(d->out->arena, block, step);
    step->line = line;
    step->pattern = summary.pattern;
    if (line < MAX_LISTED_STEPS) list_step(d, step, summary, line, indent);
    if (line++ == MAX_LISTED_STEPS) text_printf(d->out, "%*s...\n", indent, "");
    if (step->prepare) continue;
    d->stats->kernels += step->kind != STEP_COPY;
    d->stats->flops = saturating_sum(d->stats->flops, saturating_product(turns, summary.flops));
    if (step->kind != STEP_KERNEL || summary_only_counts(step)) continue;
    d->stats->groups += !continues_group(previous, step);
    d->fused_nodes += step->covered.count;
    previous = step;
  }
}

void describe_schedule(text *out, const schedule *s, const ir_target *target, const char *backend,
                       plan_stats *stats) {
  describing d = {out, s, stats, ARENA_NEW(out->arena, int, s->blocks.count + 1), .target = target};
  for (int i = 0; i < s->blocks.count; i++) {
    d.first_line[i + 1] = d.first_line[i];
    VEC_EACH (step, s->blocks.items[i]->steps) d.first_line[i + 1] += summary_has_line(*step);
  }
  VEC_EACH (buffer, s->buffers)
    if (buffer->place.space >= SPACE_FEED && buffer->place.space <= SPACE_VARIABLE)
      stats->io_bytes += buffer->place.bytes * (buffer->assigned ? 2 : 1);
  stats->arena_bytes = s->arena_bytes;
  stats->prepared_bytes = s->prepared_bytes;

  if (target->has_thread_blocks)
    text_printf(out, "plan for %s\n", backend);
  else
    text_printf(out, "plan for %s, %d thread%s\n", backend, stats->threads,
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
