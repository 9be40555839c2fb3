// Cond, remat and custom derivatives: the calls that apply a function at most once.
#include "frontend/transforms/closure.h"

#include <gradplan/grad.h>

typedef struct application {
  ir_node *condition;
  ir_nodes operands;
  recording functions[2];
  ir_nodes backward_args; // values with the types that a custom derivative sees
} application;

// A closure with its state, and a body's args: the caller's, then those for what it reaches.
typedef struct signature {
  closure closure;
  closure_state state;
  ir_nodes args;
} signature;

static signature signature_new(transform *t, const application *job) {
  signature s = {closure_new(t, false)};
  s.args = body_args_like(&t->scratch, s.closure.draft, job->operands);
  return s;
}

// Ends the args, once every function has been added.
static void signature_close(signature *s, const application *job, int functions) {
  arena *a = &s->closure.transform->scratch;
  s->state = closure_read(&s->closure, job->functions, functions);
  s->args = nodes_join(a, nodes_join(a, s->args, s->state.args), s->state.constant_args);
}

// The body of one function: it gives the caller's results, then the variables' new values.
static const ir_graph *body_of(const signature *s, const recording *r) {
  arena *a = &s->closure.transform->scratch;
  ir_nodes outputs = nodes_join(a, r->outputs, closure_writes(&s->closure, &s->state, r));
  return body_cut(a, s->closure.draft, s->args, outputs);
}

static void apply(const signature *s, ir_op op, const ir_attrs *attrs, const application *job) {
  transform *t = s->closure.transform;
  ir_nodes operands = job->condition ? nodes_one(&t->scratch, job->condition) : (ir_nodes){0};
  nodes_append(&t->scratch, &operands, job->operands);
  nodes_append(&t->scratch, &operands, s->state.latest);
  nodes_append(&t->scratch, &operands, s->state.constants);
  ir_nodes results = body_record(&t->scratch, t->graph, op, attrs, operands);
  int count = job->functions[0].results.count;
  t->results = closure_commit(&s->closure, &s->state, nodes_part(results, 0, count),
                              nodes_from(results, count));
}

// ---- Cond ----

static void match_branches(transform *t, const recording *yes, const recording *no) {
  if (yes->results.count != no->results.count)
    transform_fail(t, PLAN_INVALID_ARGUMENT, "`if_true` gives %d results, and `if_false` %d",
                   yes->results.count, no->results.count);
  closure_require_results(t, yes);
  closure_require_results(t, no);
  for (int i = 0; i < yes->results.count; i++) {
    ir_node **a = &yes->results.items[i], **b = &no->results.items[i];
    if ((*a)->weak) *a = transform_match(t, "if_true's results", i, *a, *b);
    *b = transform_match(t, "if_false's results", i, *b, *a);
  }
}

static void record_cond(transform *t, void *context) {
  application *job = context;
  job->condition = transform_condition(t, "the condition", job->condition);
  match_branches(t, &job->functions[0], &job->functions[1]);
  signature s = signature_new(t, job);
  for (int side = 0; side < 2; side++) closure_add(&s.closure, &job->functions[side], s.args);
  signature_close(&s, job, 2);
  ir_attrs attrs = {0};
  for (int side = 0; side < 2; side++) attrs.body[side] = body_of(&s, &job->functions[side]);
  apply(&s, OP_COND, &attrs, job);
}

plan_status plan_cond(plan_value condition, plan_function if_true, plan_function if_false,
                      const plan_value *args, plan_value *out_results) {
  transform t = {"cond", plan_value_graph(condition) ? node_of(condition)->graph
                                                     : transform_graph_of(args, if_true.arg_count)};
  transform_list(&t, "condition", &condition, 1);
  application job = {node_of(condition), transform_list(&t, "args", args, if_true.arg_count)};
  if (closure_call(&t, "if_true", if_true, job.operands, &job.functions[0]) &&
      closure_call(&t, "if_false", if_false, job.operands, &job.functions[1]))
    transform_guard(&t, record_cond, &job);
  return transform_finish(&t, out_results, if_true.result_count);
}

// ---- Remat ----

static void record_remat(transform *t, void *context) {
  application *job = context;
  signature s = signature_new(t, job);
  closure_add(&s.closure, &job->functions[0], s.args);
  signature_close(&s, job, 1);
  apply(&s, OP_CALL, &(ir_attrs){.remat = true, .body = {body_of(&s, &job->functions[0])}}, job);
}

plan_status plan_remat(plan_function f, const plan_value *args, plan_value *out_results) {
  transform t = {"remat", transform_graph_of(args, f.arg_count)};
  application job = {.operands = transform_list(&t, "args", args, f.arg_count)};
  if (closure_call(&t, "f", f, job.operands, &job.functions[0]))
    transform_guard(&t, record_remat, &job);
  return transform_finish(&t, out_results, f.result_count);
}

// ---- Custom derivatives ----

static void list_backward_args(transform *t, void *context) {
  application *job = context;
  closure_require_results(t, &job->functions[0]);
  ir_nodes results = job->functions[0].results;
  job->backward_args =
      nodes_join(&t->scratch, nodes_join(&t->scratch, job->operands, results), results);
}

static void match_cotangents(transform *t, const recording *backward, ir_nodes operands) {
  if (backward->results.count != operands.count)
    transform_fail(t, PLAN_INVALID_ARGUMENT, "`backward` gives %d results, expected %d",
                   backward->results.count, operands.count);
  for (int i = 0; i < operands.count; i++) {
    ir_node **dx = &backward->results.items[i];
    *dx = *dx ? transform_match(t, "backward's results", i, *dx, operands.items[i])
              : ir_like(operands.items[i], 0);
  }
}

static void record_custom_vjp(transform *t, void *context) {
  application *job = context;
  arena *a = &t->scratch;
  recording *f = &job->functions[0], *backward = &job->functions[1];
  match_cotangents(t, backward, job->operands);
  signature s = signature_new(t, job);
  ir_graph *draft = s.closure.draft;
  ir_nodes ys = body_args_like(a, draft, f->results), dys = body_args_like(a, draft, f->results);
  closure_add(&s.closure, f, s.args);
  closure_add(&s.closure, backward, nodes_join(a, nodes_join(a, s.args, ys), dys));
  closure_forbid_effects(&s.closure, backward);
  signature_close(&s, job, 1);

  // The node has more results and operands than `backward` knows of. It is not asked about them.
  nodes_append(a, &ys, body_args_like(a, draft, s.state.args));
  nodes_append(a, &dys, body_args_like(a, draft, s.state.args));
  ir_nodes dxs = nodes_join(a, backward->outputs, nodes_new(a, s.args.count - job->operands.count));
  ir_attrs attrs = {.count = job->operands.count, .body = {body_of(&s, f)}};
  attrs.body[1] = body_cut(a, draft, nodes_join(a, nodes_join(a, s.args, ys), dys),
                           nodes_or_zeros(a, dxs, s.args));
  apply(&s, OP_CALL, &attrs, job);
}

plan_status plan_custom_vjp(plan_function f, plan_function backward, const plan_value *args,
                            plan_value *out_results) {
  transform t = {"custom_vjp", transform_graph_of(args, f.arg_count)};
  application job = {.operands = transform_list(&t, "args", args, f.arg_count)};
  if (closure_call(&t, "f", f, job.operands, &job.functions[0]) &&
      transform_guard(&t, list_backward_args, &job) &&
      closure_call(&t, "backward", backward, job.backward_args, &job.functions[1]))
    transform_guard(&t, record_custom_vjp, &job);
  return transform_finish(&t, out_results, f.result_count);
}
