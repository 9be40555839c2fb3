// Records solves, and the short compositions that both the front end and the derivatives need.
#include "ir/linalg/linalg.h"

// ---- Solves ----

static plan_shape batch_of(const ir_node *x) {
  return plan_shape_of((int)max_i64(ir_rank(x) - 2, 0), ir_shape(x)->dims);
}

static plan_shape in_batch(plan_shape batch, int64_t rows, int64_t columns) {
  shape_append(&batch, rows);
  shape_append(&batch, columns);
  return batch;
}

// x in another batch: one that it broadcasts to, or none at all.
static ir_node *rebatch(ir_node *x, plan_shape batch) {
  plan_shape shape = in_batch(batch, ir_dim(x, ROWS), ir_dim(x, COLUMNS));
  return batch.rank ? ir_expand(x, &shape) : ir_reshape(x, &shape);
}

static ir_node *record_in(plan_shape batch, const ir_node *sketch, ir_node *a, ir_node *factors,
                          ir_node *b) {
  ir_node *inputs[3],
      node = {sketch->op, .inputs = inputs, .attrs = sketch->attrs, .value = sketch->value};
  inputs[node.input_count++] = rebatch(a, batch);
  if (factors) inputs[node.input_count++] = rebatch(factors, batch);
  inputs[node.input_count++] = rebatch(b, batch);
  return ir_record(a->graph, &node);
}

ir_node *linalg_solving(const ir_node *sketch, ir_node *a, ir_node *factors, ir_node *b) {
  plan_shape own = batch_of(a), other = batch_of(factors ? factors : a), batch = batch_of(b);
  if (!shape_broadcast(&own, &other, &own) || !shape_broadcast(&own, &batch, &batch))
    return ir_fail(a->graph, PLAN_BAD_SHAPE, "the batches of shapes %s and %s don't broadcast",
                   shape_text(ir_shape(a)).text, shape_text(ir_shape(b)).text);
  if (shape_count(&own) != 1 || shape_count(&batch) == 1)
    return record_in(batch, sketch, a, factors, b);

  // With one matrix, the batch is just more right-hand sides.
  int64_t columns = ir_dim(b, COLUMNS);
  plan_shape rows = PLAN_SHAPE(shape_count(&batch) * columns, ir_dim(b, ROWS));
  ir_node *sides = ir_transpose(ir_reshape(ir_transpose(b), &rows));
  ir_node *x = record_in((plan_shape){0}, sketch, a, factors, sides);
  rows = in_batch(batch, columns, ir_dim(x, ROWS));
  return ir_transpose(ir_reshape(ir_transpose(x), &rows));
}

ir_node *linalg_triangular_solve(ir_node *a, ir_node *b, const ir_attrs *how) {
  return linalg_solving(&(ir_node){OP_TRIANGULAR_SOLVE, .attrs = how}, a, NULL, b);
}

// ---- LU ----

linalg_lu linalg_lu_parts(ir_node *packed) {
  int64_t n = ir_dim(packed, COLUMNS) - 2;
  linalg_lu lu = {matrix_part(packed, COLUMNS, 0, n)};
  lu.order = ir_cast(matrix_part(packed, COLUMNS, n, 1), PLAN_I32);
  lu.pivots = ir_cast(matrix_part(packed, COLUMNS, n + 1, 1), PLAN_I32);
  return lu;
}

ir_node *linalg_lu_solve(linalg_lu lu, ir_node *b, bool transposed) {
  if (!transposed) {
    b = linalg_triangular_solve(lu.factors, matrix_take_rows(b, lu.order), LINALG_UNIT_LOWER);
    return linalg_triangular_solve(lu.factors, b, LINALG_UPPER);
  }
  ir_node *factors = ir_transpose(lu.factors);
  b = linalg_triangular_solve(factors, b, LINALG_LOWER);
  return matrix_put_rows(linalg_triangular_solve(factors, b, LINALG_UNIT_UPPER), lu.order);
}

ir_node *linalg_lu_parity(linalg_lu lu) {
  ir_node *stays = ir_binary(OP_EQ, lu.pivots, matrix_positions(lu.pivots, ROWS));
  ir_node *one = matrix_fill(lu.factors, ir_dim(stays, ROWS), 1, 1);
  return matrix_over(OP_PRODUCT, ir_select(stays, one, ir_like(one, -1)), ROWS);
}

// ---- Reflectors ----

// With D the scales on a diagonal, the product is I - V T V', where T = (I + D triu(V' V, 1))^-1 D.
ir_node *linalg_reflect(ir_node *vectors, ir_node *scales, int64_t columns) {
  ir_node *v = matrix_unit_lower(vectors), *scaled = ir_transpose(ir_mul(v, scales));
  ir_node *overlaps = ir_matmul(scaled, v);
  ir_node *weights = linalg_triangular_solve(overlaps, matrix_part(scaled, COLUMNS, 0, columns),
                                             LINALG_UNIT_UPPER);
  ir_node *identity = matrix_identity(v, ir_dim(v, ROWS), columns);
  return ir_sub(identity, ir_matmul(v, weights));
}
