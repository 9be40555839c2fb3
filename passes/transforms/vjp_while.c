// The gradient of a while loop with a bound on its turns. The loop runs again, and writes each
// turn's carried values into stacks of that many rows. A second loop counts its turns back down.
// Both have the same bound, so derivatives close.
//
// Without a bound, the stacks are rings that end up with the last turns. Those are taken back, and
// the loop then runs again as far as the first of them, until none is left.
#include "ir/rewrite.h"
#include "passes/transforms/flow.h"
#include "passes/transforms/vjp.h"

// A larger ring costs memory and the time to clear it, and saves running the loop again.
#define RING_BYTES (16 << 20)
#define LEAST_RING_ROWS 16
#define MOST_RING_ROWS 1024

// One pass over the loop, forwards and then back.
typedef struct replay {
  const ir_attrs *attrs; // the loop's
  ir_graph *graph;
  ir_nodes operands;
  int64_t rows;
  ir_node *end; // for rings: the turn before which it stops. Otherwise NULL.
} replay;

static ir_node *row_of(const replay *r, ir_node *turn) {
  return r->end ? ir_with(OP_FMOD, turn, (double)r->rows) : turn;
}

static ir_node *zero_turns(ir_graph *g) {
  return ir_fill(g, PLAN_I64, &(plan_shape){0}, (ir_scalar){0});
}

// Returns the number of turns, and then the stacks. Lowering drops those that go unread.
static ir_nodes storing_loop(arena *a, const replay *r) {
  ir_attrs attrs = *r->attrs;
  ir_graph *g = r->graph, *draft = body_draft(g);
  ir_nodes args, outputs = body_open(a, draft, attrs.body[0], &args);
  ir_nodes stored = vjp_stored_values(a, draft, nodes_part(args, 0, attrs.carried));
  ir_nodes test = ir_inline(a, draft, attrs.body[1], args.items);

  ir_nodes operands = nodes_one(a, zero_turns(g));
  VEC_EACH (value, stored) {
    plan_shape shape = *ir_shape(*value);
    shape_insert(&shape, 0, r->rows);
    ir_node *zeros = ir_fill(g, ir_dtype(*value), &shape, (ir_scalar){0});
    VEC_PUSH(a, operands, zeros);
  }
  ir_nodes own = body_args_like(a, draft, operands);
  ir_nodes next = nodes_one(a, ir_with(OP_ADD, own.items[0], 1));
  for (int i = 0; i < stored.count; i++) {
    ir_node *stack = ir_record(
        draft, &(ir_node){OP_UPDATE_AT, IR_INPUTS(own.items[i + 1], row_of(r, own.items[0]),
                                                  ir_unsqueeze(stored.items[i], 0))});
    VEC_PUSH(a, next, stack);
  }
  args = nodes_join(a, own, args);
  operands = nodes_join(a, operands, r->operands);
  if (r->end) {
    ir_node *end = body_arg(draft, r->end->type);
    test = nodes_one(a, ir_binary(OP_AND, test.items[0], ir_binary(OP_LT, own.items[0], end)));
    args = nodes_join(a, args, nodes_one(a, end));
    operands = nodes_join(a, operands, nodes_one(a, r->end));
  }
  attrs.carried += own.count;
  attrs.body[0] = body_cut(a, draft, args, nodes_join(a, next, outputs));
  attrs.body[1] = body_cut(a, draft, args, test);
  return nodes_part(body_record(a, g, OP_WHILE, &attrs, operands), 0, own.count);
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

static ir_nodes has_turns_after(arena *a, ir_node *first, ir_node *turns) {
  return nodes_one(a, ir_binary(OP_LT, first ? first : zero_turns(turns->graph), turns));
}

// Takes the stored turns back. Returns how many are left, and then what `turn` carries.
static ir_nodes take_back(arena *a, const replay *r, const ir_graph *turn, ir_nodes cotangents) {
  ir_nodes forward = storing_loop(a, r), stacks = nodes_from(forward, 1);
  ir_nodes carried = nodes_join(a, nodes_part(forward, 0, 1), cotangents);
  ir_nodes constants = nodes_join(a, stacks, nodes_from(r->operands, r->attrs->carried));
  ir_nodes operands = nodes_join(a, carried, constants);
  if (r->end) {
    ir_node *first = ir_with(OP_MAX, ir_with(OP_SUB, forward.items[0], (double)r->rows), 0);
    operands = nodes_join(a, operands, nodes_one(a, first));
  }

  ir_graph *draft = body_draft(r->graph);
  ir_nodes args = body_args_like(a, draft, operands);
  ir_nodes given = nodes_join(a, nodes_part(args, carried.count, constants.count),
                              nodes_part(args, 1, cotangents.count));
  ir_node *left = ir_with(OP_SUB, args.items[0], 1);
  for (int i = 0; i < stacks.count; i++) {
    plan_shape one = *ir_shape(given.items[i]);
    one.dims[0] = 1;
    given.items[i] =
        ir_squeeze(ir_apply(OP_SLICE_AT, given.items[i], row_of(r, left), NULL, &one), axes_one(0));
  }
  ir_nodes next = nodes_join(a, nodes_one(a, left), ir_inline(a, draft, turn, given.items));
  ir_attrs attrs = {.count = r->attrs->count, .remat = r->attrs->remat, .carried = carried.count};
  attrs.body[0] = body_cut(a, draft, args, next);
  attrs.body[1] =
      body_cut(a, draft, args, has_turns_after(a, r->end ? VEC_LAST(args) : NULL, args.items[0]));
  return body_record(a, r->graph, OP_WHILE, &attrs, operands);
}

static int64_t ring_rows(const ir_node *loop) {
  double bytes = 1;
  for (int i = 0; i < loop->attrs->carried; i++) bytes += (double)ir_bytes(loop->inputs[i]);
  return max_i64(LEAST_RING_ROWS, min_i64((int64_t)(RING_BYTES / bytes), MOST_RING_ROWS));
}

static ir_nodes take_back_in_rings(arena *a, const ir_node *loop, const backward_turn *turn) {
  ir_node *all =
      ir_fill(loop->graph, PLAN_I64, &(plan_shape){0}, (ir_scalar){.integer = INT64_MAX});
  ir_nodes carried = nodes_join(a, nodes_one(a, all), turn->first);
  ir_nodes operands = nodes_join(a, carried, nodes_operands(loop));
  ir_graph *draft = body_draft(loop->graph);
  ir_nodes args = body_args_like(a, draft, operands);
  replay r = {loop->attrs, draft, nodes_from(args, carried.count), ring_rows(loop), args.items[0]};
  ir_nodes next = take_back(a, &r, turn->body, nodes_part(args, 1, turn->first.count));
  ir_attrs attrs = {.remat = true, .carried = carried.count};
  attrs.body[0] = body_cut(a, draft, args, next);
  attrs.body[1] = body_cut(a, draft, args, has_turns_after(a, NULL, args.items[0]));
  return body_record(a, loop->graph, OP_WHILE, &attrs, operands);
}

ir_nodes vjp_while(arena *a, ir_node *loop, ir_nodes dys, const bool *wanted) {
  if (loop->attrs->count == 0 && !loop->attrs->remat)
    arena_fail(loop->graph->arena, PLAN_UNSUPPORTED,
               "derivative: a while loop has no reverse derivative, as its number of turns is not "
               "known (use plan_bounded_while, plan_scan, plan_jvp, plan_custom_vjp or "
               "plan_stop_gradient)");
  backward_turn turn = differentiate_turn(a, loop, dys, wanted);
  replay whole = {loop->attrs, loop->graph, nodes_operands(loop), loop->attrs->count};
  ir_nodes results =
      whole.rows ? take_back(a, &whole, turn.body, turn.first) : take_back_in_rings(a, loop, &turn);

  ir_nodes dxs = nodes_new(a, loop->input_count);
  for (int i = 0; i < dxs.count; i++)
    if (turn.carried_as[i] >= 0)
      dxs.items[i] = ir_cast(results.items[1 + turn.carried_as[i]], ir_dtype(loop->inputs[i]));
  return dxs;
}
