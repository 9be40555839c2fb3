// Reverse mode through control nodes. Each rule differentiates a copy of the body.
#include "ir/rewrite.h"
#include "passes/transforms/flow.h"
#include "passes/transforms/vjp.h"

// The cotangents of the flagged `args` of a body that was copied into `g`; NULL for the others.
static ir_nodes pull_back(arena *a, ir_graph *g, ir_nodes outputs, ir_nodes dys, ir_nodes args,
                          const bool *wanted) {
  ir_nodes dxs = vjp_record(a, g, outputs, dys, nodes_pick(a, args, wanted));
  return nodes_spread(a, dxs, wanted, args.count);
}

// ---- Scan ----
//
// The gradient of a scan is a scan the other way. It carries the cotangents of the carried values
// and the running sums of the constants' cotangents, and stacks the cotangents of the slices. Each
// turn computes the forward step again from what the forward scan stored.

// The forward scan again, also stacking what the backward one reads: each turn's carried values,
// then its contractions. Lowering merges it with the original and drops the stacks that go unread.
static ir_node *storing_scan(arena *a, const ir_node *scan) {
  ir_attrs attrs = *scan->attrs;
  ir_graph *draft = body_draft(scan->graph);
  ir_nodes args, outputs = body_open(a, draft, attrs.body[0], &args);
  nodes_append(a, &outputs, nodes_part(args, 0, attrs.carried));
  VEC_EACH (node, draft->nodes)
    if (ir_class_of(*node) == CLASS_CONTRACT && !attrs.remat && ir_rank(*node) < PLAN_MAX_RANK)
      VEC_PUSH(a, outputs, *node);
  attrs.body[0] = body_cut(a, draft, args, outputs);
  return body_record(a, scan->graph, OP_SCAN, &attrs, nodes_operands(scan)).items[0]->inputs[0];
}

// The backward scan as it is put together: its operands, and its body's args and outputs.
typedef struct backward_scan {
  ir_nodes operands, args, outputs;
  VEC(int) targets; // for each output, the forward operand whose cotangent it becomes
} backward_scan;

static void take(arena *a, backward_scan *b, ir_nodes operands, ir_nodes args) {
  nodes_append(a, &b->operands, operands);
  nodes_append(a, &b->args, args);
}

static void give(arena *a, backward_scan *b, ir_node *output, int target) {
  VEC_PUSH(a, b->outputs, output);
  VEC_PUSH(a, b->targets, target);
}

static void carry(arena *a, backward_scan *b, ir_node *initial, ir_node *arg) {
  take(a, b, nodes_one(a, initial), nodes_one(a, arg));
}

// Args for the cotangents of the step's outputs. A carried value has one if it depends on a wanted
// operand, and a result with a cotangent depends on it.
static ir_nodes step_cotangents(arena *a, ir_graph *draft, const ir_node *scan, ir_nodes outputs,
                                ir_nodes dys, const bool *active) {
  bool *needed = nodes_present(a, dys);
  flow_back_through_control(a, scan, needed);
  for (int i = 0; i < scan->attrs->carried; i++) needed[i] &= active[i];
  ir_nodes like = nodes_pick(a, nodes_part(outputs, 0, dys.count), needed);
  return nodes_spread(a, body_args_like(a, draft, like), needed, dys.count);
}

static ir_nodes scan_rule(arena *a, ir_node *scan, ir_nodes dys, const bool *wanted) {
  int carried = (int)scan->attrs->carried, constants = carried + (int)scan->attrs->scanned;
  ir_nodes operands = nodes_operands(scan);
  bool *active = arena_copy(a, wanted, (size_t)operands.count);
  flow_through_control(a, FLOW_DERIVATIVE, scan, active);

  ir_node *forward = storing_scan(a, scan);
  ir_graph *draft = body_draft(scan->graph);
  ir_nodes args, outputs = body_open(a, draft, forward->attrs->body[0], &args);
  ir_nodes step_dys = step_cotangents(a, draft, scan, outputs, dys, active);
  ir_nodes dxs = pull_back(a, draft, nodes_part(outputs, 0, dys.count), step_dys, args, active);

  backward_scan b = {0};
  for (int i = 0; i < carried; i++) {
    if (!step_dys.items[i]) continue;
    carry(a, &b, dys.items[i] ? dys.items[i] : ir_like(operands.items[i], 0), step_dys.items[i]);
    give(a, &b, dxs.items[i] ? dxs.items[i] : ir_like(args.items[i], 0), i);
  }
  for (int i = constants; i < operands.count; i++) {
    if (!dxs.items[i]) continue;
    ir_node *sum = body_arg(draft, args.items[i]->type);
    carry(a, &b, ir_like(operands.items[i], 0), sum);
    give(a, &b, ir_add(sum, dxs.items[i]), i);
  }
  ir_attrs attrs = *scan->attrs;
  attrs.reverse = !attrs.reverse;
  attrs.carried = b.args.count;
  for (int i = carried; i < constants; i++)
    if (dxs.items[i]) give(a, &b, dxs.items[i], i);

  const bool *given = nodes_present(a, dys) + carried;
  take(a, &b, nodes_pick(a, nodes_from(dys, carried), given),
       nodes_pick(a, nodes_from(step_dys, carried), given));
  take(a, &b, nodes_from(body_results(a, forward), dys.count), nodes_from(outputs, dys.count));
  take(a, &b, nodes_from(operands, carried), nodes_from(args, carried));
  attrs.scanned = b.args.count - attrs.carried - (operands.count - constants);
  attrs.body[0] = body_cut(a, draft, b.args, b.outputs);

  ir_nodes results = body_record(a, scan->graph, OP_SCAN, &attrs, b.operands);
  ir_nodes cotangents = nodes_new(a, operands.count);
  for (int i = 0; i < results.count; i++) cotangents.items[b.targets.items[i]] = results.items[i];
  return cotangents;
}

// ---- Cond ----

// A cond on the same condition, whose branches compute their forward values again.
static ir_nodes cond_rule(arena *a, ir_node *cond, ir_nodes dys, const bool *wanted) {
  ir_graph *draft = body_draft(cond->graph);
  ir_nodes args = body_args_like(a, draft, nodes_from(nodes_operands(cond), 1));
  const bool *given = nodes_present(a, dys);
  ir_nodes dy_args = body_args_like(a, draft, nodes_pick(a, dys, given)), dxs[2];
  bool *reached = ARENA_NEW(a, bool, cond->input_count);
  for (int side = 0; side < 2; side++) {
    ir_nodes outputs = ir_inline(a, draft, cond->attrs->body[side], args.items);
    dxs[side] = pull_back(a, draft, nodes_pick(a, outputs, given), dy_args, args, wanted + 1);
    for (int i = 0; i < args.count; i++) reached[i + 1] |= dxs[side].items[i] != NULL;
  }
  ir_attrs attrs = {0};
  for (int side = 0; side < 2; side++)
    attrs.body[side] = body_cut(a, draft, nodes_join(a, args, dy_args),
                                nodes_pick(a, nodes_or_zeros(a, dxs[side], args), reached + 1));
  ir_nodes operands = nodes_join(a, nodes_operands(cond), nodes_pick(a, dys, given));
  return nodes_spread(a, body_record(a, cond->graph, OP_COND, &attrs, operands), reached,
                      cond->input_count);
}

// ---- Call ----

// The operands of a copy of the body. For remat they pass a barrier, which keeps the copy from
// being merged with the original, or computed before the cotangents are. Weights stay in sight, to
// be packed ahead of time, unless they are all that there is.
static ir_nodes operands_again(arena *a, const ir_node *call, ir_nodes dys) {
  ir_nodes operands = nodes_operands(call), fresh = {0};
  ir_nodes held = nodes_join(a, nodes_new(a, 1), nodes_pick(a, dys, nodes_present(a, dys)));
  bool only_weights = true;
  VEC_EACH (x, operands) only_weights &= (*x)->op == OP_VARIABLE || ir_rank(*x) == 0;
  VEC_EACH (x, operands) {
    held.items[0] = *x;
    ir_node barrier = {OP_BARRIER, .inputs = held.items, .input_count = held.count};
    bool hide = call->attrs->remat && ir_rank(*x) > 0 && (only_weights || (*x)->op != OP_VARIABLE);
    VEC_PUSH(a, fresh, hide ? ir_record(call->graph, &barrier) : vjp_alias(*x));
  }
  return fresh;
}

static ir_nodes call_rule(arena *a, ir_node *call, ir_nodes dys, const bool *wanted) {
  const ir_attrs *attrs = call->attrs;
  int custom = attrs->body[1] ? (int)min_i64(attrs->count, call->input_count) : 0;
  bool *ordinary = ARENA_NEW(a, bool, call->input_count), any_ordinary = false;
  for (int i = custom; i < call->input_count; i++) any_ordinary |= ordinary[i] = wanted[i];

  ir_nodes dxs = nodes_new(a, call->input_count);
  if (any_ordinary) {
    ir_nodes args = operands_again(a, call, dys);
    ir_nodes outputs = ir_inline(a, call->graph, attrs->body[0], args.items);
    dxs = pull_back(a, call->graph, outputs, dys, args, ordinary);
  }
  if (custom) {
    ir_nodes results = body_results(a, call), args = nodes_join(a, nodes_operands(call), results);
    nodes_append(a, &args, nodes_or_zeros(a, dys, results));
    ir_nodes given = ir_inline(a, call->graph, attrs->body[1], args.items);
    for (int i = 0; i < custom; i++) dxs.items[i] = given.items[i];
  }
  return dxs;
}

ir_nodes vjp_control(arena *a, ir_node *control, ir_nodes cotangents, const bool *wanted) {
  switch (control->op) {
  case OP_SCAN: return scan_rule(a, control, cotangents, wanted);
  case OP_COND: return cond_rule(a, control, cotangents, wanted);
  case OP_CALL: return call_rule(a, control, cotangents, wanted);
  case OP_WHILE:
    arena_fail(control->graph->arena, PLAN_UNSUPPORTED,
               "derivative: a while loop has no reverse derivative, as its number of turns is not "
               "known (use plan_scan, plan_jvp, plan_custom_vjp or plan_stop_gradient)");
  default:
    arena_fail(control->graph->arena, PLAN_UNSUPPORTED,
               "derivative: custom op \"%s\" has no `backward` function", control->attrs->name);
  }
}
