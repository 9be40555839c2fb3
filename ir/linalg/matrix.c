#include "ir/linalg/matrix.h"

#include <float.h>

ir_node *matrix_fill(const ir_node *x, int64_t rows, int64_t columns, double value) {
  plan_shape shape = matrix_shape(x, rows, columns);
  return ir_fill(x->graph, ir_dtype(x), &shape, ir_scalar_of(ir_dtype(x), value));
}

ir_node *matrix_identity(const ir_node *x, int64_t rows, int64_t columns) {
  return matrix_unit_lower(matrix_fill(x, rows, columns, 0));
}

double matrix_epsilon(const ir_node *x) {
  return ir_dtype(x) == PLAN_F64 ? DBL_EPSILON : FLT_EPSILON;
}

// ---- Parts ----

ir_node *matrix_part(ir_node *x, matrix_side side, int64_t start, int64_t count) {
  return ir_slice(x, matrix_axis(x, side), start, count, 1);
}

ir_node *matrix_line(ir_node *x, matrix_side side, ir_node *number) {
  if (number->op == OP_FILL) return matrix_part(x, side, number->value.integer, 1);
  plan_shape shape =
      side == ROWS ? matrix_shape(x, 1, ir_dim(x, COLUMNS)) : matrix_shape(x, ir_dim(x, ROWS), 1);
  return ir_apply(OP_SLICE_AT, x, number, &(ir_attrs){.axis = matrix_axis(x, side)}, &shape);
}

ir_node *matrix_join(ir_node *first, ir_node *second, matrix_side side) {
  return ir_concat((ir_node *[]){first, second}, 2, matrix_axis(first, side));
}

ir_node *matrix_over(ir_op op, ir_node *x, matrix_side side) {
  return ir_over(op, x, axes_one(matrix_axis(x, side)));
}

ir_node *matrix_peak(ir_node *x) {
  ir_axes both = axes_one(matrix_axis(x, ROWS)) | axes_one(matrix_axis(x, COLUMNS));
  return ir_over(OP_AMAX, ir_unary(OP_ABS, x), both);
}

ir_node *matrix_diagonal(ir_node *x) {
  plan_shape column = matrix_shape(x, ir_dim(x, ROWS) * ir_dim(x, COLUMNS), 1);
  return ir_slice(ir_reshape(x, &column), matrix_axis(x, ROWS), 0, matrix_order(x),
                  ir_dim(x, COLUMNS) + 1);
}

// ---- Positions ----

ir_node *matrix_positions(const ir_node *x, matrix_side side) {
  plan_shape shape = matrix_shape(x, ir_dim(x, ROWS), ir_dim(x, COLUMNS));
  return ir_iota(x->graph, PLAN_I32, &shape, shape.rank + side);
}

static ir_node *choose(ir_node *position, ir_node *mark, ir_node *before, ir_node *at,
                       ir_node *after) {
  if (at != after) after = ir_select(ir_binary(OP_EQ, position, mark), at, after);
  return ir_select(ir_binary(OP_LT, position, mark), before, after);
}

ir_node *matrix_around(matrix_side side, ir_node *number, ir_node *before, ir_node *at,
                       ir_node *after) {
  return choose(matrix_positions(before, side), number, before, at, after);
}

ir_node *matrix_triangles(ir_node *lower, ir_node *diagonal, ir_node *upper) {
  ir_node *row = matrix_positions(lower, ROWS), *column = matrix_positions(lower, COLUMNS);
  return diagonal == lower ? choose(row, column, upper, lower, lower)
                           : choose(column, row, lower, diagonal, upper);
}

ir_node *matrix_lower(ir_node *x, bool with_diagonal) {
  ir_node *zeros = ir_like(x, 0);
  return matrix_triangles(x, with_diagonal ? x : zeros, zeros);
}

ir_node *matrix_upper(ir_node *x, bool with_diagonal) {
  ir_node *zeros = ir_like(x, 0);
  return matrix_triangles(zeros, with_diagonal ? x : zeros, x);
}

ir_node *matrix_unit_lower(ir_node *x) {
  ir_node *ones = ir_like(x, 1);
  return matrix_triangles(x, ones, ir_like(x, 0));
}

// Among a few rows, selects keep the elements in registers, where a gather would need memory.
ir_node *matrix_take_rows(ir_node *x, ir_node *order) {
  int64_t rows = ir_dim(x, ROWS), columns = ir_dim(x, COLUMNS);
  plan_shape shape = matrix_shape(x, 1, columns);
  shape_broadcast(&shape, ir_shape(order), &shape); // or else expanding it fails
  order = ir_expand(order, &shape);
  plan_shape whole = matrix_shape(order, rows, columns);
  x = ir_expand(x, &whole);
  if (rows == 0 || rows > MATRIX_MOST_UNROLLED)
    return ir_apply(OP_GATHER, x, order, &(ir_attrs){.axis = matrix_axis(x, ROWS)}, NULL);
  ir_node *taken = ir_expand(matrix_part(x, ROWS, 0, 1), &shape);
  for (int64_t i = 1; i < rows; i++) {
    ir_node *wanted = ir_with(OP_EQ, order, (double)i);
    taken = ir_select(wanted, matrix_part(x, ROWS, i, 1), taken);
  }
  return taken;
}

ir_node *matrix_put_rows(ir_node *x, ir_node *order) {
  int64_t rows = ir_dim(order, ROWS);
  ir_node *row = matrix_positions(order, ROWS), *inverse = ir_like(order, 0);
  if (rows > MATRIX_MOST_UNROLLED)
    inverse =
        ir_record(x->graph, &(ir_node){OP_SCATTER, IR_INPUTS(inverse, order, row),
                                       .attrs = &(ir_attrs){.axis = matrix_axis(order, ROWS)}});
  for (int64_t i = 1; i < rows && rows <= MATRIX_MOST_UNROLLED; i++) {
    ir_node *is_here = ir_binary(OP_EQ, matrix_part(order, ROWS, i, 1), row);
    inverse = ir_select(is_here, ir_like(order, (double)i), inverse);
  }
  return matrix_take_rows(x, inverse);
}

// ---- Loops ----

static ir_node *new_arg(ir_graph *body, const ir_type *type) {
  return ir_record(body, &(ir_node){OP_ARG, .type = type});
}

// Gives a new body its args. A scan's turn comes between the carried values and the constants.
static ir_graph *open_body(const matrix_loop *loop, ir_node **out_state, ir_node **out_turn) {
  ir_graph *body = ir_graph_new(loop->state[0]->graph->arena, true);
  for (int i = 0; i < loop->carried; i++) out_state[i] = new_arg(body, loop->state[i]->type);
  if (out_turn) *out_turn = new_arg(body, &(ir_type){.dtype = PLAN_I32});
  for (int i = loop->carried; i < loop->carried + loop->constants; i++)
    out_state[i] = new_arg(body, loop->state[i]->type);
  return body;
}

// With `turns`, the vector of them, it is a scan.
static void record_loop(matrix_loop *loop, ir_attrs attrs, ir_node *turns) {
  ir_node *state[MATRIX_MOST_STATE], *operands[MATRIX_MOST_STATE + 1], *turn = NULL;
  ir_type types[MATRIX_MOST_STATE];
  attrs.carried = loop->carried;
  attrs.body[0] = open_body(loop, state, turns ? &turn : NULL);
  loop->step(loop->attrs, turn, state);
  int count = 0;
  for (int i = 0; i < loop->carried; i++) {
    types[i] = *ir_unary(OP_OUTPUT, state[i])->type;
    operands[count++] = loop->state[i];
  }
  if (turns) operands[count++] = turns;
  for (int i = 0; i < loop->constants; i++) operands[count++] = loop->state[loop->carried + i];
  ir_node *control =
      ir_record(loop->state[0]->graph,
                &(ir_node){turns ? OP_SCAN : OP_WHILE, .inputs = operands, .input_count = count,
                           .type = types, .result_count = loop->carried, .attrs = &attrs});
  for (int i = 0; i < loop->carried; i++) loop->state[i] = ir_result(control, i);
}

void matrix_repeat(matrix_loop *loop, int64_t turns) {
  ir_graph *g = loop->state[0]->graph;
  if (turns > MATRIX_MOST_UNROLLED || loop->stays_rolled) {
    record_loop(loop, (ir_attrs){.count = turns, .scanned = 1, .reverse = loop->reverse},
                ir_iota(g, PLAN_I32, &(plan_shape){.rank = 1, .dims = {turns}}, 0));
    return;
  }
  for (int64_t i = 0; i < turns; i++) {
    ir_scalar turn = {.integer = loop->reverse ? turns - 1 - i : i};
    loop->step(loop->attrs, ir_fill(g, PLAN_I32, &(plan_shape){0}, turn), loop->state);
  }
}

void matrix_while(matrix_loop *loop, ir_node *(*goes_on)(ir_node *const *state)) {
  ir_node *state[MATRIX_MOST_STATE];
  ir_attrs attrs = {.body[1] = open_body(loop, state, NULL)};
  ir_unary(OP_OUTPUT, goes_on(state));
  record_loop(loop, attrs, NULL);
}
