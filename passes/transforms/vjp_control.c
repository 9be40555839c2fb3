// Reverse mode through control nodes. Each rule differentiates a copy of the body.
#include "ir/rewrite.h"
#include "passes/transforms/nesting.h"
#include "passes/transforms/vjp.h"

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
    dxs[side] = vjp_flagged(a, draft, nodes_pick(a, outputs, given), dy_args, args, wanted + 1);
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
// being merged with the original, or computed before the cotangents are. Numbers stay in sight, to
// be folded.
static ir_nodes operands_again(arena *a, const ir_node *call, ir_nodes dys) {
  ir_nodes operands = nodes_operands(call), fresh = {0};
  ir_nodes held = nodes_join(a, nodes_new(a, 1), nodes_pick(a, dys, nodes_present(a, dys)));
  VEC_EACH (x, operands) {
    double number;
    held.items[0] = *x;
    ir_node barrier = {OP_BARRIER, .inputs = held.items, .input_count = held.count};
    bool hide = call->attrs->remat && !ir_is_uniform(*x, &number);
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
    dxs = vjp_flagged(a, call->graph, outputs, dys, args, ordinary);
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
  const nesting *chain = nesting_find(a, control);
  if (chain) {
    ir_nodes args = operands_again(a, control, cotangents);
    return vjp_flagged(a, control->graph, nesting_flatten(a, chain, args), cotangents, args,
                       wanted);
  }
  switch (control->op) {
  case OP_SCAN: return vjp_scan(a, control, cotangents, wanted);
  case OP_COND: return cond_rule(a, control, cotangents, wanted);
  case OP_CALL: return call_rule(a, control, cotangents, wanted);
  case OP_WHILE: return vjp_while(a, control, cotangents, wanted);
  default:
    arena_fail(control->graph->arena, PLAN_UNSUPPORTED,
               "derivative: custom op \"%s\" has no `backward` function", control->attrs->name);
  }
}
