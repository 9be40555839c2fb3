// Running totals, and the reductions and the cumulative ops that are made of them.
#include "runtime/interp/loops.h"

#include <math.h>

// ---- Totals ----

void totals_start(ir_op op, plan_dtype dtype, ir_scalar *totals, int64_t count) {
  double neutral = op == OP_MAX ? -INFINITY : op == OP_MIN ? INFINITY : op == OP_MUL;
  ir_scalar start = ir_scalar_of(dtype, neutral);
  if (dtype == PLAN_BOOL) start.integer = op == OP_MIN;
  for (int64_t i = 0; i < count; i++) totals[i] = start;
}

GENERIC void combine(plan_dtype dtype, ir_op op, ir_scalar *total, const void *data, int64_t at) {
  if (dtype_is_float(dtype))
    total->real = combine_reals(op, total->real, get_real(dtype, data, at));
  else
    total->integer = combine_integers(dtype, op, total->integer, get_integer(dtype, data, at));
}

GENERIC void combine_strip(plan_dtype dtype, ir_op op, ir_scalar *totals, int64_t total_step,
                           const void *data, strip from) {
  if (total_step != 0) {
    for (int64_t i = 0; i < from.count; i++)
      combine(dtype, op, &totals[i * total_step], data, from.first + i * from.step);
    return;
  }
  ir_scalar total = *totals; // stays in a register
  for (int64_t i = 0; i < from.count; i++)
    combine(dtype, op, &total, data, from.first + i * from.step);
  *totals = total;
}

void totals_add(ir_op op, plan_dtype dtype, ir_scalar *totals, int64_t total_step, const void *data,
                strip from) {
  switch (op) {
  case OP_ADD: WITH_DTYPE(dtype, combine_strip, OP_ADD, totals, total_step, data, from); break;
  case OP_MUL: WITH_DTYPE(dtype, combine_strip, OP_MUL, totals, total_step, data, from); break;
  case OP_MAX: WITH_DTYPE(dtype, combine_strip, OP_MAX, totals, total_step, data, from); break;
  default: WITH_DTYPE(dtype, combine_strip, OP_MIN, totals, total_step, data, from); break;
  }
}

GENERIC void store_strip(plan_dtype dtype, const ir_scalar *totals, void *data, strip to) {
  for (int64_t i = 0; i < to.count; i++)
    if (dtype_is_float(dtype))
      put_real(dtype, data, to.first + i * to.step, totals[i].real);
    else
      put_integer(dtype, data, to.first + i * to.step, totals[i].integer);
}

void totals_store(plan_dtype dtype, const ir_scalar *totals, void *data, strip to) {
  WITH_DTYPE(dtype, store_strip, totals, data, to);
}

// ---- Reductions: each result takes its terms in row-major order ----

// The inner loop runs along the operand's last axis: into one total if that axis is reduced, and
// into a tile of neighbouring results if it is kept.
void interp_reduce(const ir_node *node, const void *x, void *out) {
  const ir_node *operand = node->inputs[0];
  plan_dtype dtype = ir_dtype(node);
  ir_op op = op_combiner(node->op);
  int64_t from[PLAN_MAX_RANK], to[PLAN_MAX_RANK];
  shape_strides(ir_shape(operand), from);
  shape_strides(ir_shape(node), to);

  walk results = {0}, terms = {0};
  bool last_is_kept = true, has_terms = ir_count(operand) > 0;
  for (int i = 0; i < ir_rank(node); i++) {
    bool kept = !axes_has(node->attrs->axes, i);
    walk_add(kept ? &results : &terms, (walk_axis){ir_dim(operand, i), from[i], kept ? to[i] : 0});
    if (ir_dim(operand, i) != 1) last_is_kept = kept;
  }
  int64_t width = last_is_kept ? walk_take_inner(&results).size : 1;
  int64_t run = last_is_kept ? 1 : walk_take_inner(&terms).size;

  ir_scalar totals[TILE];
  do {
    for (int64_t first = 0; first < width; first += TILE) {
      int64_t count = min_i64(TILE, width - first);
      totals_start(op, dtype, totals, count);
      for (bool more = has_terms; more; more = walk_next(&terms))
        totals_add(op, dtype, totals, last_is_kept, x,
                   (strip){results.from + first + terms.from, 1, count * run});
      totals_store(dtype, totals, out, (strip){results.to + first, 1, count});
    }
  } while (walk_next(&results));
}

static void scale_totals(const ir_node *node, ir_scalar *totals, const void *factors, strip row) {
  for (int64_t i = 0; i < row.count; i++) {
    double factor = get_real(ir_dtype(node), factors, row.first + i);
    totals[i].real = factor == 0 || totals[i].real == 0 ? 0 : factor * totals[i].real;
  }
}

GENERIC void run_along(plan_dtype dtype, const ir_node *node, void *const *inputs, void *out) {
  around_axis shape = interp_around(node, node->attrs->axis);
  ir_op op = ir_ops[node->op].combiner;
  ir_scalar totals[TILE];
  for (int64_t o = 0; o < shape.outer; o++)
    for (int64_t first = 0; first < shape.inner; first += TILE) {
      int64_t count = min_i64(TILE, shape.inner - first);
      totals_start(op, dtype, totals, count);
      for (int64_t i = 0; i < shape.length; i++) {
        strip row = {(o * shape.length + i) * shape.inner + first, 1, count};
        if (node->op == OP_RECURRENCE) scale_totals(node, totals, inputs[0], row);
        combine_strip(dtype, op, totals, 1, inputs[node->input_count - 1], row);
        store_strip(dtype, totals, out, row);
      }
    }
}

void interp_running(const ir_node *node, void *const *inputs, void *out) {
  WITH_DTYPE(ir_dtype(node), run_along, node, inputs, out);
}
