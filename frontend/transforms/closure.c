#include "frontend/transforms/closure.h"

plan_function plan_function_of(plan_recorder *record, void *context, size_t arg_count,
                               size_t result_count) {
  return (plan_function){record, context, arg_count, result_count};
}

// ---- Calling ----

typedef struct call {
  plan_function function;
  ir_nodes like;
  recording *recording;
  plan_value *args, *results;
} call;

static void prepare_call(transform *t, void *context) {
  call *job = context;
  recording *r = job->recording;
  if (USES_RESERVED(&job->function))
    transform_fail(t, PLAN_INVALID_ARGUMENT, RESERVED_MESSAGE("a plan_function"));
  if (!job->function.record)
    transform_fail(t, PLAN_INVALID_ARGUMENT, "`%s` has no function to record with", r->role);
  if (job->function.arg_count != (size_t)job->like.count)
    transform_fail(t, PLAN_INVALID_ARGUMENT, "`%s` takes %zu args, expected %d", r->role,
                   job->function.arg_count, job->like.count);
  if (job->function.result_count == 0 || job->function.result_count > TRANSFORM_MAX_LIST)
    transform_fail(t, PLAN_INVALID_ARGUMENT, "`%s` gives %zu results, expected 1 to %d", r->role,
                   job->function.result_count, TRANSFORM_MAX_LIST);
  r->first = t->graph->nodes.count;
  r->args = body_args_like(&t->scratch, t->graph, job->like);
  r->results = nodes_new(&t->scratch, (int)job->function.result_count);
  job->args = ARENA_NEW(&t->scratch, plan_value, r->args.count);
  job->results = ARENA_NEW(&t->scratch, plan_value, r->results.count);
  for (int i = 0; i < r->args.count; i++) job->args[i] = value_of(r->args.items[i]);
}

bool closure_call(transform *t, const char *role, plan_function f, ir_nodes args,
                  recording *out_recording) {
  *out_recording = (recording){.role = role};
  call job = {f, args, out_recording};
  if (!transform_guard(t, prepare_call, &job)) return false;
  f.record(f.context, job.args, job.results);
  for (int i = 0; i < out_recording->results.count; i++) {
    ir_node *result = out_recording->results.items[i] = job.results[i].handle;
    if (result && result->graph != t->graph)
      ir_fail(t->graph, PLAN_INVALID_ARGUMENT,
              "%s: result %d of `%s` is from another graph, or computed from an absent value",
              t->name, i, role);
  }
  return !ir_failed(t->graph);
}

void closure_require_results(transform *t, const recording *r) {
  for (int i = 0; i < r->results.count; i++)
    if (!r->results.items[i])
      transform_fail(t, PLAN_INVALID_ARGUMENT, "`%s` did not set result %d", r->role, i);
}

// ---- Copying into the draft ----

closure closure_new(transform *t, bool hoist) { return (closure){t, body_draft(t->graph), hoist}; }

typedef struct capture {
  const ir_node *value;
  ir_node *arg;
} capture;

static bool captures(const void *item, const void *value) {
  return ((const capture *)item)->value == value;
}

static ir_node *captured_arg(closure *c, ir_node *value) {
  arena *a = &c->transform->scratch;
  uint64_t hash = hash_mix(0, (uint64_t)value->id);
  const capture *known = map_find(&c->args_by_value, hash, captures, value);
  if (known) return known->arg;
  ir_node *arg = body_arg(c->draft, value->type);
  map_add(a, &c->args_by_value, hash, arena_copy(a, &(capture){value, arg}, sizeof(capture)));
  VEC_PUSH(a, c->captured, value);
  VEC_PUSH(a, c->captured_args, arg);
  return arg;
}

// The place of a variable in the closure's list, and in the recording's writes.
static int variable_index(closure *c, recording *r, ir_node *variable) {
  arena *a = &c->transform->scratch;
  int index = 0;
  while (index < c->variables.count && c->variables.items[index] != variable) index++;
  if (index == c->variables.count) {
    VEC_PUSH(a, c->variables, variable);
    VEC_PUSH(a, c->variable_args, body_arg(c->draft, variable->type));
  }
  while (r->writes.count <= index) VEC_PUSH(a, r->writes, NULL);
  return index;
}

// Whether a value is better made again in a body, where it fuses, than passed in as a tensor.
static bool is_free(const ir_node *node) {
  double value;
  ir_class class = ir_class_of(node);
  return class == CLASS_LITERAL || ir_is_uniform(node, &value) ||
         (class == CLASS_VIEW && ir_ops[node->op].cost == 0);
}

// Which of a recording's nodes go into the body, by id from its first.
static bool *find_members(const closure *c, const recording *r) {
  arena *a = &c->transform->scratch;
  const ir_graph *g = c->transform->graph;
  ir_nodes nodes = nodes_from(g->nodes, r->first);
  bool *varies = ARENA_NEW(a, bool, nodes.count), *member = ARENA_NEW(a, bool, nodes.count);
  for (int at = 0; at < nodes.count; at++) {
    const ir_node *node = nodes.items[at];
    varies[at] = node->op == OP_ARG || node->op == OP_LATEST || node->op == OP_EFFECT;
    for (int i = 0; i < node->input_count; i++)
      varies[at] |= node->inputs[i]->id >= r->first && varies[node->inputs[i]->id - r->first];
  }
  VEC_EACH (result, r->results)
    if ((*result)->id >= r->first) member[(*result)->id - r->first] = true;
  for (int at = nodes.count - 1; at >= 0; at--) {
    const ir_node *node = nodes.items[at];
    member[at] &= varies[at] || (ir_class_of(node) != CLASS_SOURCE && (!c->hoist || is_free(node)));
    for (int i = 0; member[at] && i < node->input_count; i++)
      if (node->inputs[i]->id >= r->first) member[node->inputs[i]->id - r->first] = true;
  }
  return member;
}

typedef struct copying {
  closure *closure;
  recording *recording;
  ir_node **copies; // by id from the recording's first
  ir_nodes inputs;
} copying;

static ir_node *copy_of(const copying *job, ir_node *value) {
  int at = value->id - job->recording->first;
  return at >= 0 && job->copies[at] ? job->copies[at] : captured_arg(job->closure, value);
}

static ir_node *copy_node(copying *job, const ir_node *node) {
  closure *c = job->closure;
  recording *r = job->recording;
  if (node->op == OP_ARG)
    transform_fail(c->transform, PLAN_INVALID_ARGUMENT,
                   "`%s` uses a value from inside another function, which was not its result",
                   r->role);
  if (node->op == OP_LATEST) {
    int index = variable_index(c, r, node->inputs[0]);
    return r->writes.items[index] ? r->writes.items[index] : c->variable_args.items[index];
  }
  if (node->op == OP_EFFECT) { // plan_latest has no derivative inside a body either
    int index = variable_index(c, r, node->inputs[1]->inputs[0]);
    r->writes.items[index] = ir_unary(OP_STOP_GRADIENT, copy_of(job, node->inputs[2]));
    return copy_of(job, node->inputs[0]);
  }
  job->inputs.count = 0;
  for (int i = 0; i < node->input_count; i++)
    VEC_PUSH(&c->transform->scratch, job->inputs, copy_of(job, node->inputs[i]));
  return ir_clone(c->draft, node, job->inputs.items);
}

void closure_add(closure *c, recording *r, ir_nodes args) {
  arena *a = &c->transform->scratch;
  closure_require_results(c->transform, r);
  ir_nodes nodes = nodes_from(c->transform->graph->nodes, r->first);
  const bool *member = find_members(c, r);
  copying job = {c, r, ARENA_NEW(a, ir_node *, nodes.count)};
  for (int i = 0; i < args.count; i++) job.copies[r->args.items[i]->id - r->first] = args.items[i];
  for (int at = 0; at < nodes.count; at++)
    if (member[at] && !job.copies[at]) job.copies[at] = copy_node(&job, nodes.items[at]);
  VEC_EACH (result, r->results) VEC_PUSH(a, r->outputs, copy_of(&job, *result));
  body_check(c->draft);
}

// ---- Effects ----

void closure_forbid_effects(const closure *c, const recording *r) {
  for (int i = 0; i < r->writes.count; i++)
    if (r->writes.items[i])
      transform_fail(c->transform, PLAN_UNSUPPORTED, "`%s` may have no effects, but sets \"%s\"",
                     r->role, c->variables.items[i]->attrs->name);
}

closure_state closure_read(closure *c, const recording *recordings, int count) {
  arena *a = &c->transform->scratch;
  bool *written = ARENA_NEW(a, bool, c->variables.count);
  for (const recording *r = recordings; r < recordings + count; r++)
    for (int i = 0; i < r->writes.count; i++) written[i] |= r->writes.items[i] != NULL;
  closure_state state = {written};
  nodes_append(a, &state.constants, c->captured);
  nodes_append(a, &state.constant_args, c->captured_args);
  for (int i = 0; i < c->variables.count; i++) {
    ir_nodes *outer = written[i] ? &state.latest : &state.constants;
    ir_nodes *inner = written[i] ? &state.args : &state.constant_args;
    VEC_PUSH(a, *outer, ir_unary(OP_LATEST, c->variables.items[i]));
    VEC_PUSH(a, *inner, c->variable_args.items[i]);
  }
  return state;
}

ir_nodes closure_writes(const closure *c, const closure_state *state, const recording *r) {
  ir_nodes values = {0};
  for (int i = 0; i < c->variables.count; i++) {
    ir_node *value = i < r->writes.count ? r->writes.items[i] : NULL;
    if (state->written[i])
      VEC_PUSH(&c->transform->scratch, values, value ? value : c->variable_args.items[i]);
  }
  return values;
}

ir_nodes closure_commit(const closure *c, const closure_state *state, ir_nodes results,
                        ir_nodes values) {
  if (values.count == 0) return results;
  ir_node *effects = results.items[0];
  for (int i = 0; i < values.count; i++)
    effects = ir_record(
        effects->graph,
        &(ir_node){OP_EFFECT, IR_INPUTS(effects, state->latest.items[i], values.items[i])});
  ir_nodes kept = {0};
  VEC_EACH (result, results)
    VEC_PUSH(&c->transform->scratch, kept, ir_apply(OP_KEEP, *result, effects, NULL, NULL));
  return kept;
}
