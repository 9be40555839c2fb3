// Keeps a data-parallel entry's variables the same on all ranks. It follows what differs between
// them through the graph, and puts a collective wherever that would reach an assignment.
#include "frontend/data_parallel.h"

#include "ir/rewrite.h"
#include "passes/transforms/flow.h"

#include <string.h>

// Each rank reads a random counter this much further on than the one before, out of its reach.
#define KEYS_A_RANK 0x1p40

ir_node *parallel_resolve(ir_node *node, const plan_data_parallel_options *options, int depth) {
  // In a body, a gradient is that of one example or one part of the batch.
  if (options && (node->attrs->implicit ? depth == 0 : options->sync_batch_norm)) return node;
  if (ir_class_of(node) == CLASS_COLLECTIVE) return node->input_count ? node->inputs[0] : node;
  ir_node alone = *node;
  ir_attrs attrs = *node->attrs;
  attrs.implicit = attrs.synchronized = false;
  alone.attrs = &attrs;
  return ir_record(node->graph, &alone);
}

typedef struct replication {
  const char *local_prefix;
  flow differs; // between the ranks
} replication;

static bool is_local(const replication *job, const ir_node *variable) {
  const char *prefix = job->local_prefix;
  return prefix && strncmp(variable->attrs->name, prefix, strlen(prefix)) == 0;
}

static bool is_random_counter(const ir_node *node) {
  return node->op == OP_VARIABLE && node->attrs->init == PLAN_INIT_RANDOM_BITS &&
         ir_dtype(node) == PLAN_I64 && ir_rank(node) == 0;
}

// Whether a node may give the ranks different values from the same operands.
static bool knows_its_rank(const ir_node *node) {
  for (int i = 0; i < 2 && node->attrs->body[i]; i++)
    VEC_EACH (inner, node->attrs->body[i]->nodes)
      if (knows_its_rank(*inner)) return true;
  return node->op == OP_INPUT || node->op == OP_RANK || node->op == OP_HOST;
}

static void follow_differences(replication *job, const ir_graph *g) {
  arena *a = g->arena;
  ir_nodes seeds = {0};
  VEC_EACH (each, g->nodes) {
    ir_node *node = *each;
    bool own = node->op == OP_VARIABLE && is_local(job, node);
    if (own && node->attrs->trained)
      arena_fail(a, PLAN_INVALID_ARGUMENT,
                 "data_parallel: local_prefix \"%s\" names the param \"%s\", expected only buffers",
                 job->local_prefix, node->attrs->name);
    const ir_node *maker = node->op == OP_RESULT ? node->inputs[0] : node;
    if (own || is_random_counter(node) || (!node->result_count && knows_its_rank(maker)))
      VEC_PUSH(a, seeds, node);
  }
  job->differs = flow_new(a, FLOW_RANK, g, seeds);
}

static ir_node *key_offset(ir_graph *g) { return ir_scale(ir_own_rank(g), KEYS_A_RANK); }

static bool only_counts_up(const ir_node *counter, const ir_node *value) {
  while (value->op == OP_ADD && value->inputs[1]->op == OP_FILL) value = value->inputs[0];
  return value == counter;
}

// What all ranks assign, where this one would assign `value`.
static ir_node *common_value(replication *job, const ir_node *assign, ir_node *value) {
  const ir_node *variable = assign->inputs[0];
  bool differs = flow_reaches(&job->differs, assign->inputs[1]);
  if (differs && is_random_counter(variable)) {
    value = ir_sub(value, key_offset(value->graph));
    differs = !only_counts_up(variable, assign->inputs[1]);
  }
  if (!differs || is_local(job, variable)) return value;
  if (variable->attrs->trained)
    return ir_fail(value->graph, PLAN_INVALID_ARGUMENT,
                   "data_parallel: the ranks would assign different values to the param \"%s\" "
                   "(use an optimizer, or plan_all_reduce on its gradient)",
                   variable->attrs->name);
  return ir_unary(dtype_is_float(ir_dtype(value)) ? OP_ALL_MEAN : OP_ALL_MAX, value);
}

static ir_node *replicate(ir_rewriter *r, const ir_node *old, ir_node *node) {
  replication *job = r->context;
  if (is_random_counter(old)) return ir_add(node, key_offset(r->to));
  if (!old->attrs->implicit || old->input_count == 0) return node;
  return flow_reaches(&job->differs, old->inputs[0]) ? node : node->inputs[0];
}

ir_graph *parallel_replicate(const ir_graph *g, const plan_data_parallel_options *options) {
  replication job = {options->local_prefix};
  follow_differences(&job, g);
  ir_nodes assigns = ir_find_all(g->arena, g, OP_ASSIGN);
  bool *live = ir_find_live(g->arena, g);
  VEC_EACH (assign, assigns) live[(*assign)->id] = false;
  ir_rewriter r = ir_rewriter_new(g->arena, g, replicate, &job);
  ir_rewrite_nodes(&r, live);

  VEC_EACH (each, assigns) {
    const ir_node *assign = *each;
    ir_node *variable = r.copies[assign->inputs[0]->id];
    if (is_random_counter(assign->inputs[0])) variable = variable->inputs[0];
    ir_apply(OP_ASSIGN, variable, common_value(&job, assign, r.copies[assign->inputs[1]->id]), NULL,
             NULL);
  }
  return ir_rewrite(r.to, NULL, NULL);
}
