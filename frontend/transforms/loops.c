// Scan, while and vmap: the calls that apply a function many times.
#include "frontend/transforms/closure.h"
#include "passes/transforms/vmap.h"

typedef struct loop {
  const plan_value *values;
  size_t count, carried;
  int64_t turns;
  plan_scan_options options;
  ir_nodes operands;
  ir_nodes slices; // values with the types that the function sees
  recording step, test;
} loop;

// ---- Scan ----

plan_scan_options plan_scan_options_default(void) { return (plan_scan_options){0}; }

static void check_stacks(transform *t, void *context) {
  loop *l = context;
  if (USES_RESERVED(&l->options))
    transform_fail(t, PLAN_INVALID_ARGUMENT, RESERVED_MESSAGE("the options"));
  l->operands = transform_nodes(t, "args", l->values, l->count);
  if (l->carried > l->count)
    transform_fail(t, PLAN_INVALID_ARGUMENT, "%zu values are carried, but `step` takes %zu args",
                   l->carried, l->count);
  if (l->turns < 0)
    transform_fail(t, PLAN_BAD_SHAPE, "got %lld turns, expected 0 or more", (long long)l->turns);
  for (int i = (int)l->carried; i < l->operands.count; i++) {
    const ir_node *stack = l->operands.items[i];
    if (ir_rank(stack) == 0 || ir_dim(stack, 0) != l->turns)
      transform_fail(t, PLAN_BAD_SHAPE, "args[%d] is %s, expected a first axis of size %lld", i,
                     ir_type_text(stack->type).text, (long long)l->turns);
  }
  ir_nodes stacks = nodes_from(l->operands, (int64_t)l->carried);
  l->slices = nodes_join(&t->scratch, nodes_part(l->operands, 0, (int64_t)l->carried),
                         body_slices_of(&t->scratch, body_draft(t->graph), stacks));
}

// The step must give back each carried value with the type that it came in with.
static void match_carried(transform *t, const recording *step, int carried) {
  closure_require_results(t, step);
  if (step->results.count < carried)
    transform_fail(t, PLAN_INVALID_ARGUMENT, "%d values are carried, but `step` gives %d results",
                   carried, step->results.count);
  for (int i = 0; i < carried; i++)
    step->results.items[i] =
        transform_match(t, "step's results", i, step->results.items[i], step->args.items[i]);
}

// The variables that the step writes are carried ahead of the caller's values.
static ir_nodes loop_record(closure *c, const closure_state *state, ir_op op, ir_attrs attrs,
                            const loop *l, ir_nodes args) {
  arena *a = &c->transform->scratch;
  ir_nodes outputs = nodes_join(a, closure_writes(c, state, &l->step), l->step.outputs);
  args = nodes_join(a, nodes_join(a, state->args, args), state->constant_args);
  attrs.carried = state->args.count + (int64_t)l->carried;
  attrs.body[0] = body_cut(a, c->draft, args, outputs);
  if (op == OP_WHILE) attrs.body[1] = body_cut(a, c->draft, args, l->test.outputs);
  ir_nodes operands = nodes_join(a, nodes_join(a, state->latest, l->operands), state->constants);
  ir_nodes results = body_record(a, c->transform->graph, op, &attrs, operands);
  return closure_commit(c, state, nodes_from(results, state->args.count),
                        nodes_part(results, 0, state->args.count));
}

// A vmap is a scan that carries nothing; without effects, its turns can all be taken at once.
static void record_turns(transform *t, loop *l, bool at_once) {
  arena *a = &t->scratch;
  match_carried(t, &l->step, (int)l->carried);
  closure c = closure_new(t, l->turns > 0); // with no turn, nothing of the step may run
  ir_nodes args = body_args_like(a, c.draft, l->slices);
  closure_add(&c, &l->step, args);
  closure_state state = closure_read(&c, &l->step, 1);
  if (at_once && state.args.count == 0) {
    const ir_graph *body =
        body_cut(a, c.draft, nodes_join(a, args, state.constant_args), l->step.outputs);
    t->results = vmap_record(a, t->graph, body, l->operands, state.constants);
    return;
  }
  ir_attrs attrs = {.count = l->turns,
                    .scanned = (int64_t)(l->count - l->carried),
                    .reverse = l->options.reverse,
                    .remat = l->options.remat};
  t->results = loop_record(&c, &state, OP_SCAN, attrs, l, args);
}

static void record_scan(transform *t, void *context) { record_turns(t, context, false); }
static void record_vmap(transform *t, void *context) { record_turns(t, context, true); }

plan_status plan_scan(plan_graph *g, plan_function step, const plan_value *args, size_t carried,
                      int64_t turns, const plan_scan_options *options, plan_value *out_results) {
  transform t = {"scan", graph_of(g)};
  loop l = {args, step.arg_count, carried, turns, options ? *options : plan_scan_options_default()};
  if (transform_guard(&t, check_stacks, &l) && closure_call(&t, "step", step, l.slices, &l.step))
    transform_guard(&t, record_scan, &l);
  return transform_finish(&t, out_results, step.result_count);
}

plan_status plan_vmap(plan_function f, const plan_value *args, plan_value *out_results) {
  transform t = {"vmap", transform_graph_of(args, f.arg_count)};
  loop l = {args, f.arg_count, .turns = ir_failed(t.graph) ? 0 : ir_dim(node_of(args[0]), 0)};
  if (transform_guard(&t, check_stacks, &l) && closure_call(&t, "f", f, l.slices, &l.step))
    transform_guard(&t, record_vmap, &l);
  return transform_finish(&t, out_results, f.result_count);
}

// ---- While ----

// The loop counts its turns in one more carried value, which its test keeps alive.
static void count_turns(transform *t, loop *l, ir_graph *draft, ir_nodes *args) {
  arena *a = &t->scratch;
  ir_node *none = ir_fill(t->graph, PLAN_I64, &(plan_shape){0}, (ir_scalar){0});
  ir_node *turns = body_arg(draft, none->type);
  ir_attrs bound = {.count = l->turns, .asserts = true};
  bound.name =
      arena_printf(a, "bounded_while: the test still holds after %lld turns", (long long)l->turns);
  ir_node *next = ir_with(OP_ADD, ir_apply(OP_CHECK, turns, NULL, &bound, NULL), 1);
  ir_node **test = &l->test.outputs.items[0];
  *test = ir_binary(OP_AND, *test, ir_binary(OP_LE, ir_like(turns, 0), turns));
  l->operands = nodes_join(a, l->operands, nodes_one(a, none));
  *args = nodes_join(a, *args, nodes_one(a, turns));
  VEC_PUSH(a, l->step.outputs, next);
  l->carried++;
}

static void record_while(transform *t, void *context) {
  loop *l = context;
  if (l->test.results.count != 1 || l->step.results.count != l->operands.count)
    transform_fail(t, PLAN_INVALID_ARGUMENT,
                   "`test` and `step` give %d and %d results, expected 1 and %d",
                   l->test.results.count, l->step.results.count, l->operands.count);
  closure_require_results(t, &l->test);
  l->test.results.items[0] =
      transform_condition(t, "the result of `test`", l->test.results.items[0]);
  match_carried(t, &l->step, l->operands.count);

  closure c = closure_new(t, false);
  ir_nodes args = body_args_like(&t->scratch, c.draft, l->operands);
  closure_add(&c, &l->test, args);
  closure_add(&c, &l->step, args);
  closure_forbid_effects(&c, &l->test);
  closure_state state = closure_read(&c, &l->step, 1);
  ir_attrs attrs =
      l->turns == INT64_MAX ? (ir_attrs){.remat = true} : (ir_attrs){.count = l->turns};
  if (attrs.count) count_turns(t, l, c.draft, &args);
  t->results = loop_record(&c, &state, OP_WHILE, attrs, l, args);
}

static plan_status while_loop(transform *t, plan_function test, plan_function step,
                              const plan_value *args, int64_t most_turns, plan_value *out_results) {
  loop l = {.carried = step.arg_count,
            .turns = most_turns,
            .operands = transform_list(t, "args", args, step.arg_count)};
  if (closure_call(t, "test", test, l.operands, &l.test) &&
      closure_call(t, "step", step, l.operands, &l.step))
    transform_guard(t, record_while, &l);
  return transform_finish(t, out_results, step.result_count);
}

plan_status plan_while(plan_function test, plan_function step, const plan_value *args,
                       plan_value *out_results) {
  transform t = {"while", transform_graph_of(args, step.arg_count)};
  return while_loop(&t, test, step, args, 0, out_results);
}

plan_status plan_bounded_while(plan_function test, plan_function step, const plan_value *args,
                               int64_t most_turns, plan_value *out_results) {
  transform t = {"bounded_while", transform_graph_of(args, step.arg_count)};
  if (most_turns < 1)
    ir_fail(t.graph, PLAN_INVALID_ARGUMENT,
            "bounded_while: got a bound of %lld turns, expected 1 or more", (long long)most_turns);
  return while_loop(&t, test, step, args, most_turns, out_results);
}
