// The reverse sweep: visits the nodes from last to first, and hands each one's cotangent on to
// those of its operands that depend on `wrt`.
#include "passes/transforms/vjp.h"

#include "passes/patterns/patterns.h"
#include "passes/transforms/flow.h"

typedef struct slot {
  ir_node *cotangent;          // the sum so far
  ir_node **result_cotangents; // of a control node
  const ir_node *seen_from;    // the last match that was searched through this node
  bool is_wrt;
} slot;

typedef struct sweep {
  arena *scratch;
  ir_graph *graph;
  flow active;
  VEC(slot) slots; // by id, from active.first
} sweep;

// Only active nodes have one. The pointer lasts until the next call.
static slot *slot_of(sweep *s, const ir_node *node) {
  int at = node->id - s->active.first;
  while (s->slots.count <= at) VEC_PUSH(s->scratch, s->slots, (slot){0});
  return &s->slots.items[at];
}

static void accumulate(sweep *s, const ir_node *x, ir_node *dx) {
  if (!dx || !flow_reaches(&s->active, x)) return;
  slot *sum = slot_of(s, x);
  sum->cotangent = sum->cotangent ? ir_add(sum->cotangent, dx) : dx;
}

static void sweep_down(sweep *s, int first, int last, bool may_raise);

// Hands `dy` back through `y`, which was just recorded, in the nodes from `first` on.
static void sweep_through(sweep *s, int first, ir_node *y, ir_node *dy) {
  accumulate(s, y, dy);
  sweep_down(s, first, y->id, false); // raising would undo a decomposition
}

// ---- Raising ----

// Whether a value in `wrt` lies inside the match that ends at `y`: y reads it, but its replacement,
// the nodes from `first` on, doesn't.
static bool match_hides_wrt(sweep *s, ir_node *y, int first, ir_node *replacement) {
  if (flow_reaches(&s->active, replacement)) slot_of(s, replacement)->seen_from = y;
  for (int id = first; id <= replacement->id; id++) {
    ir_nodes operands = nodes_operands(s->graph->nodes.items[id]);
    VEC_EACH (x, operands)
      if (flow_reaches(&s->active, *x)) slot_of(s, *x)->seen_from = y;
  }
  ir_nodes pending = nodes_one(s->scratch, y);
  while (pending.count) {
    ir_nodes operands = nodes_operands(pending.items[--pending.count]);
    VEC_EACH (x, operands) {
      if (!flow_reaches(&s->active, *x) || slot_of(s, *x)->seen_from == y) continue;
      if (slot_of(s, *x)->is_wrt) return true;
      slot_of(s, *x)->seen_from = y;
      VEC_PUSH(s->scratch, pending, *x);
    }
  }
  return false;
}

// A convolution written as unfold and matmul is differentiated as a convolution, or its backward
// pass would keep the unfolded form alive.
static bool sweep_raised(sweep *s, ir_node *y, ir_node *dy) {
  int first = s->graph->nodes.count;
  ir_node *raised = pattern_raise(y);
  if (!raised || match_hides_wrt(s, y, first, raised)) return false;
  sweep_through(s, first, raised, dy);
  ir_detour detour = {y, raised, first, s->graph->nodes.count};
  if (!ir_failed(s->graph)) ir_note_detour(s->graph, detour);
  return true;
}

static sweep start_sweep(arena *a, ir_graph *g, ir_nodes wrt) {
  sweep s = {a, g, flow_new(a, FLOW_DERIVATIVE, g, wrt)};
  VEC_EACH (x, wrt) slot_of(&s, *x)->is_wrt = true;
  return s;
}

static bool passes_through(arena *a, const ir_graph *g, ir_nodes ys, const ir_detour *detour) {
  bool *needed = ARENA_NEW(a, bool, g->nodes.count), found = false;
  VEC_EACH (y, ys) needed[(*y)->id] = true;
  ir_mark_operands(g, needed);
  for (int id = detour->first; id < detour->end; id++) found |= needed[id];
  return found;
}

void vjp_check_detours(arena *a, ir_graph *g, ir_nodes ys, ir_nodes wrt) {
  if (g->detours.count == 0) return;
  sweep s = start_sweep(a, g, wrt);
  VEC_EACH (detour, g->detours)
    if (flow_reaches(&s.active, detour->match) &&
        match_hides_wrt(&s, detour->match, detour->first, detour->raised) &&
        passes_through(a, g, ys, detour))
      ir_fail(g, PLAN_UNSUPPORTED,
              "derivative: it is by a value inside a pattern that an earlier gradient treated as "
              "one op (list "
              "that value in the earlier gradient's `wrt` too)");
  body_check(g);
}

// ---- One node ----

static void visit_result(sweep *s, const ir_node *y, ir_node *dy) {
  const ir_node *control = y->inputs[0];
  if (!flow_reaches(&s->active, control)) return;
  slot *sums = slot_of(s, control);
  if (!sums->result_cotangents)
    sums->result_cotangents = ARENA_NEW(s->scratch, ir_node *, control->result_count);
  ir_node **sum = &sums->result_cotangents[y->attrs->count];
  *sum = *sum ? ir_add(*sum, dy) : dy;
}

static void visit_control(sweep *s, ir_node *control, ir_node **dys) {
  bool *wanted = flow_flags(&s->active, nodes_operands(control));
  ir_nodes dxs = vjp_control(s->scratch, control, (ir_nodes){dys, control->result_count}, wanted);
  for (int i = 0; i < dxs.count; i++) accumulate(s, control->inputs[i], dxs.items[i]);
}

// Apart from the rule table, so that a running offset keeps it linear in the number of parts.
static void visit_concat(sweep *s, const ir_node *y, ir_node *dy) {
  int axis = (int)y->attrs->axis;
  int64_t start = 0;
  for (int i = 0; i < y->input_count; i++) {
    const ir_node *part = y->inputs[i];
    if (flow_reaches(&s->active, part))
      accumulate(s, part, ir_slice(dy, axis, start, ir_dim(part, axis), 1));
    start += ir_dim(part, axis);
  }
}

static void visit_operands(sweep *s, ir_node *y, ir_node *dy) {
  ir_node *dx = NULL;
  for (int i = 0; i < flow_followed_operands(FLOW_DERIVATIVE, y); i++) {
    if (!flow_reaches(&s->active, y->inputs[i])) continue;
    bool is_square = y->op == OP_MUL && i == 1 && y->inputs[0] == y->inputs[1];
    if (!is_square) dx = vjp_rule(y, dy, i);
    if (!dx) {
      int first = s->graph->nodes.count;
      sweep_through(s, first, vjp_expansion(y), dy);
      return;
    }
    accumulate(s, y->inputs[i], dx);
  }
}

static void sweep_down(sweep *s, int first, int last, bool may_raise) {
  for (int id = last; id >= first; id--) {
    ir_node *y = s->graph->nodes.items[id];
    if (!flow_reaches(&s->active, y)) continue;
    slot sums = *slot_of(s, y);
    ir_node *dy = sums.cotangent;
    if (sums.result_cotangents) visit_control(s, y, sums.result_cotangents);
    if (!dy || (may_raise && !sums.is_wrt && sweep_raised(s, y, dy))) continue;
    if (y->op == OP_RESULT)
      visit_result(s, y, dy);
    else if (y->op == OP_CONCAT)
      visit_concat(s, y, dy);
    else
      visit_operands(s, y, dy);
  }
}

ir_nodes vjp_record(arena *a, ir_graph *g, ir_nodes ys, ir_nodes cotangents, ir_nodes wrt) {
  vjp_check_detours(a, g, ys, wrt);
  sweep s = start_sweep(a, g, wrt);
  int last = -1;
  for (int i = 0; i < ys.count; i++) {
    accumulate(&s, ys.items[i], cotangents.items[i]);
    last = (int)max_i64(last, ys.items[i]->id);
  }
  sweep_down(&s, s.active.first, last, true);
  body_check(g);
  ir_nodes dxs = {0};
  VEC_EACH (x, wrt) VEC_PUSH(a, dxs, slot_of(&s, *x)->cotangent);
  return dxs;
}

ir_nodes vjp_flagged(arena *a, ir_graph *g, ir_nodes ys, ir_nodes cotangents, ir_nodes xs,
                     const bool *wanted) {
  ir_nodes dxs = vjp_record(a, g, ys, cotangents, nodes_pick(a, xs, wanted));
  return nodes_spread(a, dxs, wanted, xs.count);
}
