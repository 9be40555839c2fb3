// The window ops that have no weights: unfold, fold and the pools. Each function computes one piece
// of one plane of the result.
#include "runtime/interp/window.h"

typedef struct pooling {
  const ir_node *node;
  void *const *inputs;
  void *out;
  geometry g;
  int64_t elements, positions; // where the current planes start
} pooling;

// ---- From elements to positions ----

static void unfold(const pooling *job, const piece *p) {
  int64_t taps = job->g.tap_count;
  for (int64_t tap = 0; tap < taps; tap++) {
    overlap o = overlap_of_positions(&job->g, p, tap);
    walk row = {job->elements + o.element, (job->positions + o.position) * taps + tap, .rank = 1,
                .axes = {{o.count, o.stride, taps}}};
    interp_copy_box(ir_dtype(job->node), job->inputs[0], job->out, row);
  }
}

static void pool(const pooling *job, const piece *p) {
  ir_op op = job->node->op == OP_MAX_POOL ? OP_MAX : OP_ADD;
  plan_dtype dtype = ir_dtype(job->node);
  ir_scalar totals[TILE];
  totals_start(op, dtype, totals, p->count);
  for (int64_t tap = 0; tap < job->g.tap_count; tap++) {
    overlap o = overlap_of_positions(&job->g, p, tap);
    if (o.count == 0) continue;
    totals_add(op, dtype, &totals[o.position - p->offset], 1, job->inputs[0],
               (strip){job->elements + o.element, o.stride, o.count});
  }
  totals_store(dtype, totals, job->out, (strip){job->positions + p->offset, 1, p->count});
}

GENERIC bool beats(plan_dtype dtype, const void *x, int64_t at, int64_t best_at) {
  if (!dtype_is_float(dtype))
    return is_less(dtype, get_integer(dtype, x, best_at), get_integer(dtype, x, at));
  double value = get_real(dtype, x, at), best = get_real(dtype, x, best_at);
  return (best == best) & !(value <= best); // a NaN beats all but an earlier one
}

// A window that holds only padding gets the number of taps, which is no tap.
GENERIC void find_winners(plan_dtype dtype, const pooling *job, const piece *p) {
  int64_t none = job->g.tap_count, best_at[TILE];
  ir_scalar winners[TILE];
  for (int64_t i = 0; i < p->count; i++) winners[i].integer = none;
  for (int64_t tap = 0; tap < job->g.tap_count; tap++) {
    overlap o = overlap_of_positions(&job->g, p, tap);
    for (int64_t i = 0; i < o.count; i++) {
      int64_t slot = o.position - p->offset + i, at = job->elements + o.element + i * o.stride;
      if (winners[slot].integer != none && !beats(dtype, job->inputs[0], at, best_at[slot]))
        continue;
      winners[slot].integer = tap;
      best_at[slot] = at;
    }
  }
  totals_store(ir_dtype(job->node), winners, job->out,
               (strip){job->positions + p->offset, 1, p->count});
}

// ---- From positions back to elements ----

static void fold(const pooling *job, const piece *p) {
  plan_dtype dtype = ir_dtype(job->node);
  int64_t taps = job->g.tap_count;
  ir_scalar totals[TILE];
  totals_start(OP_ADD, dtype, totals, p->count);
  for (int64_t tap = 0; tap < taps; tap++) {
    overlap o = overlap_of_elements(&job->g, p, tap);
    if (o.count == 0) continue;
    totals_add(OP_ADD, dtype, &totals[o.element - p->offset], o.stride, job->inputs[0],
               (strip){(job->positions + o.position) * taps + tap, taps, o.count});
  }
  totals_store(dtype, totals, job->out, (strip){job->elements + p->offset, 1, p->count});
}

GENERIC void unpool(plan_dtype dtype, const pooling *job, const piece *p) {
  plan_dtype winner_dtype = ir_dtype(job->node->inputs[1]);
  ir_scalar totals[TILE];
  totals_start(OP_ADD, dtype, totals, p->count);
  for (int64_t tap = 0; tap < job->g.tap_count; tap++) {
    overlap o = overlap_of_elements(&job->g, p, tap);
    for (int64_t i = 0; i < o.count; i++) {
      int64_t at = job->positions + o.position + i;
      if (get_integer(winner_dtype, job->inputs[1], at) == tap)
        totals[o.element - p->offset + i * o.stride].real += get_real(dtype, job->inputs[0], at);
    }
  }
  totals_store(dtype, totals, job->out, (strip){job->elements + p->offset, 1, p->count});
}

static void compute_piece(const pooling *job, const piece *p) {
  plan_dtype dtype = ir_dtype(job->node->inputs[0]);
  switch (job->node->op) {
  case OP_UNFOLD: unfold(job, p); break;
  case OP_POOL_WINNER: WITH_DTYPE(dtype, find_winners, job, p); break;
  case OP_FOLD: fold(job, p); break;
  case OP_UNPOOL: WITH_FLOAT(dtype, unpool, job, p); break;
  default: pool(job, p); break;
  }
}

void interp_pool(const ir_node *node, void *const *inputs, void *out) {
  const ir_window *window = &node->attrs->window;
  bool backward = node->op == OP_FOLD || node->op == OP_UNPOOL;
  const ir_node *x = backward ? node : node->inputs[0];
  pooling job = {node, inputs, out, geometry_of(window, x)};
  if (node->op == OP_UNFOLD && window_is_padded(window))
    interp_fill(ir_dtype(node), out, ir_count(node), node->value);

  int64_t planes = shape_count_over(ir_shape(x), axes_all(ir_rank(x) - (int)window->rank));
  for (int64_t plane = 0; plane < planes; plane++) {
    job.elements = plane * job.g.element_count;
    job.positions = plane * job.g.position_count;
    for (piece p = {0}; piece_next(backward ? job.g.lengths : job.g.positions, &p);)
      compute_piece(&job, &p);
  }
}
