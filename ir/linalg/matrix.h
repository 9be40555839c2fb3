// The builder's words for batches of matrices, [batch..., rows, columns]. A row or a column keeps
// both axes, so that it broadcasts against its matrix.
#ifndef IR_LINALG_MATRIX_H
#define IR_LINALG_MATRIX_H

#include "ir/build.h"

// Up to this many steps are unrolled, and so can fuse with the code around them.
#define MATRIX_MOST_UNROLLED 8

typedef enum matrix_side { ROWS = -2, COLUMNS = -1 } matrix_side;

static inline int matrix_axis(const ir_node *x, matrix_side side) { return ir_rank(x) + side; }
static inline int64_t matrix_order(const ir_node *x) {
  return min_i64(ir_dim(x, ROWS), ir_dim(x, COLUMNS));
}
// With the batch of x.
static inline plan_shape matrix_shape(const ir_node *x, int64_t rows, int64_t columns) {
  plan_shape shape = plan_shape_of((int)max_i64(ir_rank(x) - 2, 0), ir_shape(x)->dims);
  shape_append(&shape, rows);
  shape_append(&shape, columns);
  return shape;
}
ir_node *matrix_fill(const ir_node *x, int64_t rows, int64_t columns, double value);
ir_node *matrix_identity(const ir_node *x, int64_t rows, int64_t columns);
// The distance from 1 to the next number of x's dtype.
double matrix_epsilon(const ir_node *x);

// ---- Parts ----

ir_node *matrix_part(ir_node *x, matrix_side side, int64_t start, int64_t count);
// The row or the column that an integer scalar names.
ir_node *matrix_line(ir_node *x, matrix_side side, ir_node *number);
ir_node *matrix_join(ir_node *first, ir_node *second, matrix_side side);
// A reduction of the rows to one, or of the columns.
ir_node *matrix_over(ir_op op, ir_node *x, matrix_side side);
// The greatest magnitude in each matrix, or NaN.
ir_node *matrix_peak(ir_node *x);
// As a column.
ir_node *matrix_diagonal(ir_node *x);

// ---- Positions ----

// Each element's row or column, as an i32.
ir_node *matrix_positions(const ir_node *x, matrix_side side);
// Chooses by where an element's row or column is, beside the i32 `number`. `before` gives the
// shape.
ir_node *matrix_around(matrix_side side, ir_node *number, ir_node *before, ir_node *at,
                       ir_node *after);
// The same by where it is beside the diagonal.
ir_node *matrix_triangles(ir_node *lower, ir_node *diagonal, ir_node *upper);
ir_node *matrix_lower(ir_node *x, bool with_diagonal);
ir_node *matrix_upper(ir_node *x, bool with_diagonal);
// The lower triangle, with ones on the diagonal.
ir_node *matrix_unit_lower(ir_node *x);

// Row i of the result is row order[i] of x, for a column of i32.
ir_node *matrix_take_rows(ir_node *x, ir_node *order);
// The reverse, for a permutation.
ir_node *matrix_put_rows(ir_node *x, ir_node *order);

// ---- Loops, for passes alone ----

#define MATRIX_MOST_STATE 3

typedef struct matrix_loop {
  // Replaces the carried values. `turn` is an i32 scalar; a while has none.
  void (*step)(const ir_attrs *attrs, ir_node *turn, ir_node **state);
  const ir_attrs *attrs;
  int carried, constants;
  ir_node *state[MATRIX_MOST_STATE]; // those that are carried come first
  bool reverse, stays_rolled;
} matrix_loop;

// These leave the results in the loop's state.
void matrix_repeat(matrix_loop *loop, int64_t turns);
void matrix_while(matrix_loop *loop, ir_node *(*goes_on)(ir_node *const *state));

#endif
