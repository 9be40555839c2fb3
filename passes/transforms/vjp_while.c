// The gradient of a while loop with a bound on its turns. The loop runs again, and writes each
// turn's carried values into stacks of that many rows. A second loop counts its turns back down.
// Both have the same bound, so derivatives close.
#include "ir/rewrite.h"
#include "passes/transforms/flow.h"
#include "passes/transforms/vjp.h"

static ir_node *zero_turns(ir_graph *g) {
  return ir_fill(g, PLAN_I64, &(plan_shape){0}, (ir_scalar){0});
}

// Returns the number of turns, and then the stacks. Lowering drops those that go unread.
static ir_nodes storing_loop(arena *a, const ir_node *loop) {
  ir_attrs attrs = *loop->attrs;
  ir_graph *g = loop->graph, *draft = body_draft(g);
  ir_nodes args, outputs = body_open(a, draft, attrs.body[0], &args);
  ir_nodes stored = vjp_stored_values(a, draft, nodes_part(args, 0, attrs.carried));
  ir_nodes test = ir_inline(a, draft, attrs.body[1], args.items);

  ir_nodes operands = nodes_one(a, zero_turns(g));
  VEC_EACH (value, stored) {
    plan_shape shape = *ir_shape(*value);
    shape_insert(&shape, 0, attrs.count);
    ir_node *zeros = ir_fill(g, ir_dtype(*value), &shape, (ir_scalar){0});
    VEC_PUSH(a, operands, zeros);
  }
  ir_nodes own = body_args_like(a, draft, operands);
  ir_nodes next = nodes_one(a, ir_with(OP_ADD, own.items[0], 1));
  for (int i = 0; i < stored.count; i++) {
    ir_node *stack =
        ir_record(draft, &(ir_node){OP_UPDATE_AT, IR_INPUTS(own.items[i + 1], own.items[0],
                                                            ir_unsqueeze(stored.items[i], 0))});
    VEC_PUSH(a, next, stack);
  }
  args = nodes_join(a, own, args);
  attrs.carried += own.count;
  attrs.body[0] = body_cut(a, draft, args, nodes_join(a, next, outputs));
  attrs.body[1] = body_cut(a, draft, args, test);
  ir_nodes results =
      body_record(a, g, OP_WHILE, &attrs, nodes_join(a, operands, nodes_operands(loop)));
  return nodes_part(results, 0, own.count);
}

// One turn's gradient. It maps the stored values, the loop's constants and the cotangents that are
// carried, to the next of those and the running sums of the constants' cotangents.
typedef struct backward_turn {
  const ir_graph *body;
  ir_nodes first;  // what is carried, before the last turn
  int *carried_as; // by operand of the loop: the place of its cotangent among those, or -1
} backward_turn;

static backward_turn differentiate_turn(arena *a, const ir_node *loop, ir_nodes dys,
                                        const bool *wanted) {
  int carried = (int)loop->attrs->carried;
  bool *active = arena_copy(a, wanted, (size_t)loop->input_count), *needed = nodes_present(a, dys);
  flow_through_control(a, FLOW_DERIVATIVE, loop, active);
  flow_back_through_control(a, loop, needed);
  for (int i = 0; i < carried; i++) needed[i] &= active[i];

  ir_graph *draft = body_draft(loop->graph);
  ir_nodes args, outputs = body_open(a, draft, loop->attrs->body[0], &args);
  ir_nodes given = vjp_stored_values(a, draft, nodes_part(args, 0, carried));
  nodes_append(a, &given, nodes_from(args, carried));
  ir_nodes step_dys =
      nodes_spread(a, body_args_like(a, draft, nodes_pick(a, outputs, needed)), needed, carried);
  ir_nodes dxs = vjp_flagged(a, draft, outputs, step_dys, args, active), next = {0};

  backward_turn turn = {.carried_as = ARENA_NEW(a, int, args.count)};
  for (int i = 0; i < args.count; i++) {
    ir_node *dx = dxs.items[i], *first = NULL, *arg = NULL;
    turn.carried_as[i] = (i < carried ? needed[i] : dx != NULL) ? next.count : -1;
    if (turn.carried_as[i] < 0) continue;
    if (i < carried) {
      first = dys.items[i] ? dys.items[i] : ir_like(loop->inputs[i], 0);
      arg = step_dys.items[i];
      dx = dx ? dx : ir_like(arg, 0);
    } else {
      first = ir_fill(loop->graph, dtype_widened(ir_dtype(dx)), ir_shape(dx), (ir_scalar){0});
      arg = body_arg(draft, first->type);
      dx = ir_add(arg, ir_widen(dx));
    }
    VEC_PUSH(a, turn.first, first);
    VEC_PUSH(a, given, arg);
    VEC_PUSH(a, next, dx);
  }
  turn.body = body_cut(a, draft, given, next);
  return turn;
}

ir_nodes vjp_while(arena *a, ir_node *loop, ir_nodes dys, const bool *wanted) {
  if (loop->attrs->count == 0)
    arena_fail(loop->graph->arena, PLAN_UNSUPPORTED,
               "derivative: a while loop has no reverse derivative, as its number of turns is not "
               "known (use plan_bounded_while, plan_scan, plan_jvp, plan_custom_vjp or "
               "plan_stop_gradient)");
  backward_turn turn = differentiate_turn(a, loop, dys, wanted);
  ir_nodes forward = storing_loop(a, loop), stacks = nodes_from(forward, 1);
  ir_nodes carried = nodes_join(a, nodes_part(forward, 0, 1), turn.first);
  ir_nodes operands = nodes_join(a, nodes_join(a, carried, stacks),
                                 nodes_from(nodes_operands(loop), loop->attrs->carried));

  ir_graph *draft = body_draft(loop->graph);
  ir_nodes args = body_args_like(a, draft, operands);
  ir_nodes given =
      nodes_join(a, nodes_from(args, carried.count), nodes_part(args, 1, turn.first.count));
  ir_node *row = ir_with(OP_SUB, args.items[0], 1);
  for (int i = 0; i < stacks.count; i++) {
    plan_shape one = *ir_shape(given.items[i]);
    one.dims[0] = 1;
    given.items[i] =
        ir_squeeze(ir_apply(OP_SLICE_AT, given.items[i], row, NULL, &one), axes_one(0));
  }
  ir_nodes next = nodes_join(a, nodes_one(a, row), ir_inline(a, draft, turn.body, given.items));
  ir_attrs attrs = {.count = loop->attrs->count, .carried = carried.count};
  attrs.body[0] = body_cut(a, draft, args, next);
  attrs.body[1] =
      body_cut(a, draft, args, nodes_one(a, ir_binary(OP_LT, zero_turns(draft), args.items[0])));
  ir_nodes results = body_record(a, loop->graph, OP_WHILE, &attrs, operands);

  ir_nodes dxs = nodes_new(a, loop->input_count);
  for (int i = 0; i < dxs.count; i++)
    if (turn.carried_as[i] >= 0)
      dxs.items[i] = ir_cast(results.items[1 + turn.carried_as[i]], ir_dtype(loop->inputs[i]));
  return dxs;
}
