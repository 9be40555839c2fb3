// From a graph to a schedule: says what sort of step each node needs, and runs the stages on the
// entry and on each body.
#include "passes/schedule/steps.h"

static bool is_correctly_rounded(const ir_node *node) {
  return ir_class_of(node) == CLASS_SOURCE || node->op == OP_UPDATE_AT ||
         (op_class_info(node->op).inlinable && !ir_ops[node->op].approximate);
}

static bool touches_empty(const ir_node *node) {
  for (int i = 0; i < node->input_count; i++)
    if (ir_count(node->inputs[i]) == 0) return true;
  return ir_count(node) == 0;
}

static sched_kind kind_of(const ir_node *node, const pass_options *options) {
  if (node->op == OP_RESULT) node = node->inputs[0];
  if (node->op == OP_HOST) return STEP_HOST;
  if (node->op == OP_FUSED) return STEP_KERNEL;
  if (ir_class_of(node) == CLASS_CONTROL) return STEP_CONTROL;
  if (ir_class_of(node) == CLASS_COLLECTIVE) return STEP_COLLECTIVE;
  if (ir_class_of(node) == CLASS_SINK) return STEP_COPY;
  if (node->op == OP_BARRIER) return STEP_ALIAS;
  if (options->goal == GOAL_INTERP) return node->op == OP_RESHAPE ? STEP_ALIAS : STEP_INTERP;
  if (touches_empty(node) || (options->goal == GOAL_EXACT && !is_correctly_rounded(node)))
    return STEP_INTERP;
  bool suits_blas = node->op == OP_MATMUL && ir_rank(node) == 2 && dtype_is_float(ir_dtype(node));
  return options->use_blas && suits_blas ? STEP_BLAS : STEP_KERNEL;
}

// `varying_args` of a body change from turn to turn.
static void mark_invariants(const scheduling *s, int varying_args) {
  const ir_graph *g = s->block->graph;
  sched_value *values = s->block->values;
  if (s->options->goal != GOAL_FAST) return;
  VEC_EACH (node, g->nodes) values[(*node)->id].invariant = true;
  VEC_EACH (node, g->nodes)
    if ((*node)->op == OP_ASSIGN) values[(*node)->inputs[0]->id].invariant = false;
  VEC_EACH (each, g->nodes) {
    const ir_node *node = *each;
    bool *invariant = &values[node->id].invariant;
    if (node->op == OP_ARG) *invariant = varying_args-- <= 0;
    bool is_pure = sched_is_given(node) || op_class_info(node->op).computed;
    if (node->op == OP_INPUT || node->op == OP_CHECK || !is_pure) *invariant = false;
    for (int i = 0; i < node->input_count; i++) *invariant &= values[node->inputs[i]->id].invariant;
  }
}

// `control` is the node whose body this is, or NULL for the entry.
static sched_block *schedule_block(schedule *whole, const ir_graph *g, const ir_node *control,
                                   const pass_options *options) {
  arena *a = whole->arena;
  sched_block *block = ARENA_NEW(a, sched_block, 1);
  *block = (sched_block){whole->blocks.count, g, ARENA_NEW(a, sched_value, g->nodes.count)};
  VEC_PUSH(a, whole->blocks, block);
  scheduling s = {whole, block, options, ARENA_NEW(a, sched_kind, g->nodes.count)};
  VEC_EACH (node, g->nodes) {
    s.kinds[(*node)->id] = kind_of(*node, options);
    block->values[(*node)->id] = (sched_value){.minor = -1, .buffer = -1};
  }
  if (control && (control->op == OP_COND || g == control->attrs->body[0]))
    s.in_place = steps_in_place_operands(a, control);
  s.first_operand = control && control->op == OP_COND;
  mark_invariants(&s, !control          ? 0
                      : s.first_operand ? control->input_count
                                        : (int)(control->attrs->carried + control->attrs->scanned));
  steps_choose_roots(&s);
  steps_choose_layouts(&s);
  steps_form(&s);

  VEC_EACH (each, block->steps) {
    sched_step *step = *each;
    const ir_node *node = step->members.items[0];
    for (int i = 0; step->kind == STEP_CONTROL && i < 2 && node->attrs->body[i]; i++) {
      step->bodies[i] = schedule_block(whole, node->attrs->body[i], node, options);
      VEC_EACH (inner, step->bodies[i]->steps) step->can_fail |= (*inner)->can_fail;
    }
  }
  if (options->ranks > 1)
    steps_overlap_collectives(&s);
  else if (!control && options->goal == GOAL_FAST)
    steps_free_early(&s);
  steps_bind_buffers(&s);
  return block;
}

static schedule *schedule_entry(const ir_graph *g, const pass_options *options) {
  schedule *s = ARENA_NEW(g->arena, schedule, 1);
  s->arena = g->arena;
  s->status = sched_add_buffer(s, SPACE_STATUS, 0, NULL);
  schedule_block(s, g, NULL, options);
  return s;
}

static double peak_of(const schedule *s) {
  holding h = steps_holding(s);
  return h.bytes[h.peak];
}

static schedule *leaner(schedule *s, schedule *other) {
  return peak_of(other) < peak_of(s) ? other : s;
}

static schedule *with_recomputing(schedule *s, const pass_options *options) {
  const ir_graph *g = steps_recompute(s, options->effort);
  return g ? leaner(s, schedule_entry(g, options)) : s;
}

static schedule *leanest(const ir_graph *g, const pass_options *options) {
  schedule *s = schedule_entry(g, options);
  schedule *whole = with_recomputing(s, options);
  const ir_graph *in_blocks = steps_in_row_blocks(s, peak_of(whole), options);
  if (!in_blocks) return whole;
  return leaner(whole, with_recomputing(schedule_entry(in_blocks, options), options));
}

schedule *passes_schedule(const ir_graph *g, const pass_options *options) {
  if (options->goal != GOAL_FAST || options->ranks > 1) return schedule_entry(g, options);
  // The choice of graph can change how sums round, so no_memory_reuse has no say in it.
  pass_options reusing = *options;
  reusing.no_memory_reuse = false;
  schedule *s = leanest(g, &reusing);
  return options->no_memory_reuse ? schedule_entry(s->blocks.items[0]->graph, options) : s;
}
