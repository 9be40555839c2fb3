#include "ir/graph.h"

#include "ir/infer.h"

static const ir_type poison_type = {.dtype = PLAN_F32};

#define POISON_OF(g) {.op = OP_POISON, .graph = (g), .type = &poison_type, .attrs = &ir_no_attrs}

void ir_graph_init(ir_graph *g, arena *a) { *g = (ir_graph){.arena = a, .poison = POISON_OF(g)}; }

ir_graph *ir_graph_new(arena *a, bool in_pass) {
  ir_graph *g = ARENA_NEW(a, ir_graph, 1);
  ir_graph_init(g, a);
  g->in_pass = in_pass;
  return g;
}

ir_graph *ir_absent_graph(void) {
  // Nothing writes to these: a graph keeps its first error, and makes no node after it.
  static arena failed = {
      .error = {.code = PLAN_INVALID_ARGUMENT,
                .message = "the graph is NULL (did memory run out?), or a value is absent"}};
  static ir_graph absent = {.arena = &failed, .poison = POISON_OF(&absent)};
  return &absent;
}

static ir_node *give_up(ir_graph *g) {
  if (g->in_pass) arena_fail_with(g->arena, &g->arena->error);
  return &g->poison;
}

ir_node *ir_fail(ir_graph *g, plan_status code, const char *format, ...) {
  if (!ir_failed(g)) {
    va_list args;
    va_start(args, format);
    error_set_list(&g->arena->error, code, format, args);
    va_end(args);
  }
  return give_up(g);
}

static void check_owner(ir_graph *g, const char *what, ir_node *const *nodes, int count) {
  for (int i = 0; i < count; i++) {
    if (nodes[i]->graph == g) continue;
    ir_fail(g, PLAN_INVALID_ARGUMENT, "%s: operand %d %s", what, i + 1,
            nodes[i]->graph == ir_absent_graph() ? "is absent (PLAN_NONE, or never set)"
                                                 : "is a value from another graph");
  }
}

ir_graph *ir_common_graph(const char *what, ir_node *const *nodes, int count) {
  ir_graph *g = ir_absent_graph();
  for (int i = 0; i < count && g == ir_absent_graph(); i++) g = nodes[i]->graph;
  check_owner(g, what, nodes, count);
  return g;
}

// Two nodes with these ops are different things even when they look the same.
static bool has_identity(const ir_node *node) {
  ir_class class = ir_class_of(node);
  return class == CLASS_SOURCE || class == CLASS_SINK || node->op == OP_LATEST ||
         node->op == OP_HOST;
}

static uint64_t hash_node(const ir_node *node) {
  uint64_t hash = hash_mix(ir_attrs_hash(node->attrs), node->op);
  hash = hash_mix(hash_mix(hash, (uint64_t)node->value.integer), ir_dtype(node));
  for (int i = 0; i < ir_rank(node); i++) hash = hash_mix(hash, (uint64_t)ir_dim(node, i));
  for (int i = 0; i < node->input_count; i++) hash = hash_mix(hash, (uint64_t)node->inputs[i]->id);
  return hash;
}

static bool same_node(const void *item, const void *key) {
  const ir_node *a = item, *b = key;
  if (a->op != b->op || a->input_count != b->input_count || a->value.integer != b->value.integer)
    return false;
  for (int i = 0; i < a->input_count; i++)
    if (a->inputs[i] != b->inputs[i]) return false;
  return ir_type_equal(a->type, b->type) && ir_attrs_equal(a->attrs, b->attrs);
}

typedef struct appending {
  ir_graph *graph;
  ir_node node;
  bool borrow; // its type and attrs already live in the graph's arena
  ir_node *result;
} appending;

static const ir_type *keep_type(arena *a, const ir_node *node) {
  if (node->result_count) return arena_copy(a, node->type, node->result_count * sizeof(ir_type));
  for (int i = 0; i < node->input_count; i++)
    if (ir_type_equal(node->inputs[i]->type, node->type)) return node->inputs[i]->type;
  return arena_copy(a, node->type, sizeof(ir_type));
}

static void append(void *context) {
  appending *job = context;
  ir_graph *g = job->graph;
  bool shared = g->in_pass && !has_identity(&job->node);
  uint64_t hash = shared ? hash_node(&job->node) : 0;
  if (shared && (job->result = map_find(&g->known, hash, same_node, &job->node))) return;

  ir_node *node = arena_copy(g->arena, &job->node, sizeof *node);
  node->inputs = arena_copy(g->arena, node->inputs, node->input_count * sizeof(ir_node *));
  if (!job->borrow) node->type = keep_type(g->arena, node);
  if (!job->borrow && node->attrs != &ir_no_attrs)
    node->attrs = ir_attrs_copy(g->arena, node->attrs);
  node->graph = g;
  node->id = g->nodes.count;
  if (shared) map_add(g->arena, &g->known, hash, node);
  VEC_PUSH(g->arena, g->nodes, node);
  job->result = node;
}

static ir_node *try_append(appending *job) {
  ir_graph *g = job->graph;
  if (g->in_pass) job->node.weak = false;
  return arena_guard(g->arena, append, job) ? job->result : give_up(g);
}

ir_node *ir_record(ir_graph *g, const ir_node *sketch) {
  check_owner(g, ir_ops[sketch->op].name, sketch->inputs, sketch->input_count);
  if (ir_failed(g)) return give_up(g);
  appending job = {.graph = g, .node = *sketch};
  if (!sketch->attrs) job.node.attrs = &ir_no_attrs;
  job.node.origin = g->origin;
  ir_type type;
  if (ir_infer(&job.node, &type, &g->arena->error) != PLAN_OK) return give_up(g);
  if (!sketch->result_count) job.node.type = &type;
  return try_append(&job);
}

ir_node *ir_clone(ir_graph *g, const ir_node *node, ir_node *const *inputs) {
  if (ir_failed(g)) return give_up(g);
  appending job = {.graph = g, .node = *node, .borrow = node->graph->arena == g->arena};
  job.node.inputs = (ir_node **)inputs;
  if (!node->origin || !job.borrow) job.node.origin = g->origin;
  return try_append(&job);
}

static void push_detour(void *context) {
  const ir_detour *detour = context;
  ir_graph *g = detour->match->graph;
  VEC_PUSH(g->arena, g->detours, *detour);
}

void ir_note_detour(ir_graph *g, ir_detour detour) {
  if (!arena_guard(g->arena, push_detour, &detour)) give_up(g);
}

ir_nodes ir_find_all(arena *a, const ir_graph *g, ir_op op) {
  ir_nodes found = {0};
  VEC_EACH (node, g->nodes)
    if ((*node)->op == op) VEC_PUSH(a, found, *node);
  return found;
}

void ir_mark_operands(const ir_graph *g, bool *live) {
  for (int id = g->nodes.count - 1; id >= 0; id--) {
    const ir_node *node = g->nodes.items[id];
    for (int i = 0; live[id] && i < node->input_count; i++) live[node->inputs[i]->id] = true;
  }
}

bool *ir_find_live(arena *a, const ir_graph *g) {
  bool *live = ARENA_NEW(a, bool, g->nodes.count);
  VEC_EACH (node, g->nodes)
    live[(*node)->id] = ir_class_of(*node) == CLASS_SINK || ir_class_of(*node) == CLASS_SOURCE;
  ir_mark_operands(g, live);
  return live;
}
