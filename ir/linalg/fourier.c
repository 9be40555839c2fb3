// The Fourier transform, in shorter ones, down to products with small matrices. Tables that are as
// long as the transform are computed by the graph, so a plan neither stores nor compiles them.
#include "ir/linalg/linalg.h"

#include <math.h>

// A longer transform is cheaper in two steps than as one product.
#define MOST_DIRECT_LENGTH 32

// ---- Numbers ----

int64_t fourier_greatest_factor(int64_t n) {
  for (int64_t factor = 2; factor * factor <= n;)
    if (n % factor == 0)
      n /= factor;
    else
      factor++;
  return n;
}

int64_t fourier_middle_factor(int64_t n) {
  int64_t factor = (int64_t)sqrt((double)n);
  while (n % factor) factor--;
  return factor;
}

void fourier_root(int64_t turns, int64_t n, double out_root[2]) {
  int64_t quarters = (8 * (turns % n) + n) / (2 * n);
  double angle = M_PI_2 * (double)(4 * (turns % n) - quarters * n) / (double)n;
  const double around[] = {cos(angle), -sin(angle), -cos(angle), sin(angle)};
  out_root[0] = around[quarters % 4];
  out_root[1] = around[(quarters + 3) % 4];
}

// The first length from `least` on that has no factors but 2, 3 and 5.
static int64_t smooth_length(int64_t least) {
  int64_t best = INT64_MAX;
  for (int64_t fives = 1; fives / 5 < least; fives *= 5) {
    for (int64_t odd = fives; odd / 3 < least; odd *= 3) {
      int64_t length = odd;
      while (length < least) length *= 2;
      best = min_i64(best, length);
    }
  }
  return best;
}

// ---- Complex tensors, whose last axis has the two parts, or only the real one ----

typedef struct complex_parts {
  ir_node *re, *im;
} complex_parts;

static complex_parts parts_of(ir_node *x) {
  complex_parts z = {matrix_part(x, COLUMNS, 0, 1)};
  z.im = ir_dim(x, -1) == 2 ? matrix_part(x, COLUMNS, 1, 1) : ir_like(x, 0);
  return z;
}

static ir_node *times(ir_node *x, complex_parts w, int64_t parts) {
  complex_parts z = parts_of(x);
  ir_node *re = ir_mul(z.re, w.re), *im = ir_mul(z.re, w.im);
  if (ir_dim(x, -1) == 2) {
    re = ir_sub(re, ir_mul(z.im, w.im));
    im = ir_add(im, ir_mul(z.im, w.re));
  }
  return parts == 1 ? re : matrix_join(re, im, COLUMNS);
}

// The points at `turns` / n of the circle, for an i64 tensor, going round as `node` does.
static complex_parts roots(const ir_node *node, ir_node *turns, int64_t n) {
  int64_t half = n / 2;
  turns = ir_with(OP_FMOD, ir_with(OP_ADD, turns, (double)half), (double)n);
  ir_node *angle = ir_scale(ir_cast(ir_with(OP_SUB, turns, (double)half), PLAN_F64),
                            (node->attrs->reverse ? 2 : -2) * M_PI / (double)n);
  complex_parts w = {ir_cast(ir_unary(OP_COS, angle), ir_dtype(node))};
  w.im = ir_cast(ir_unary(OP_SIN, angle), ir_dtype(node));
  return w;
}

// Of length n along axis 1, of which it keeps `kept`.
static ir_node *transform(ir_node *x, int64_t n, int64_t kept, bool reverse, double scale) {
  ir_type type = *x->type;
  type.shape.dims[1] = kept;
  type.shape.dims[type.shape.rank - 1] = 2;
  return ir_record(x->graph,
                   &(ir_node){OP_FFT, IR_INPUTS(x), .type = &type, .value.real = scale,
                              .attrs = &(ir_attrs){.axis = 1, .count = n, .reverse = reverse}});
}

// ---- Three ways from x[lines, given, parts] to [lines, kept, parts] ----

static ir_node *by_matrix(const ir_node *node, ir_node *x, int64_t kept) {
  int64_t given = ir_dim(x, 1), from = ir_dim(x, 2), to = ir_dim(node, -1);
  ir_type type = {PLAN_F64, PLAN_SHAPE(given * from, kept * to)};
  double *matrix = ARENA_NEW(x->graph->arena, double, shape_count(&type.shape));
  for (int64_t row = 0; row < given * from; row++) {
    for (int64_t column = 0; column < kept * to; column++) {
      double w[2];
      fourier_root(row / from * (column / to), node->attrs->count, w);
      bool negates = (row % from == 1) == node->attrs->reverse;
      matrix[row * kept * to + column] = node->value.real * (row % from == column % to ? w[0]
                                                             : negates                 ? -w[1]
                                                                                       : w[1]);
    }
  }
  plan_shape rows = PLAN_SHAPE(ir_dim(x, 0), given * from);
  x = ir_reshape(x, &rows);
  return ir_matmul(x, ir_cast(ir_constant(x->graph, &type, matrix), ir_dtype(x)));
}

// Cooley and Tukey's: x as a matrix is transformed down its columns, turned element by element, and
// transformed along its rows.
static ir_node *by_factors(const ir_node *node, ir_node *x, int64_t kept) {
  int64_t n = node->attrs->count, rows = fourier_middle_factor(n), columns = n / rows;
  plan_shape shape = PLAN_SHAPE(ir_dim(x, 0), rows, columns, ir_dim(x, 2));
  plan_shape grid = PLAN_SHAPE(rows, columns, 1), line = PLAN_SHAPE(ir_dim(x, 0), n, 2);
  x = ir_reshape(ir_pad(x, 1, 0, n - ir_dim(x, 1), 0), &shape);
  x = transform(x, rows, rows, node->attrs->reverse, 1);
  ir_node *row = ir_iota(x->graph, PLAN_I64, &grid, 0);
  x = times(x, roots(node, ir_mul(row, ir_iota(x->graph, PLAN_I64, &grid, 1)), n), 2);
  x = transform(ir_swap_axes(x, 1, 2), columns, columns, node->attrs->reverse, node->value.real);
  return matrix_part(ir_slice(ir_reshape(x, &line), 1, 0, kept, 1), COLUMNS, 0, ir_dim(node, -1));
}

// The root of each position squared, over 2 n, for `count` positions from `first`.
static complex_parts chirp(const ir_node *node, int64_t first, int64_t count) {
  plan_shape shape = PLAN_SHAPE(1, count, 1);
  ir_node *position = ir_with(OP_ADD, ir_iota(node->graph, PLAN_I64, &shape, 1), (double)first);
  return roots(node, ir_square(position), 2 * node->attrs->count);
}

// Bluestein's: as j k = (j^2 + k^2 - (k - j)^2) / 2, it is a convolution between two chirps.
static ir_node *by_convolution(const ir_node *node, ir_node *x, int64_t kept) {
  int64_t given = ir_dim(x, 1), length = smooth_length(given + kept - 1);
  complex_parts filter = chirp(node, kept - length, length);
  ir_node *taps = matrix_join(filter.re, ir_neg(filter.im), COLUMNS), *halves[2];
  halves[0] = ir_slice(taps, 1, length - kept, kept, 1); // those before position 0 wrap around
  halves[1] = ir_slice(taps, 1, 0, length - kept, 1);
  ir_node *response =
      transform(ir_concat(halves, 2, 1), length, length, false, node->value.real / (double)length);
  x = transform(times(x, chirp(node, 0, given), 2), length, length, false, 1);
  x = transform(times(x, parts_of(response), 2), length, kept, true, 1);
  return times(x, chirp(node, 0, kept), ir_dim(node, -1));
}

ir_node *linalg_fourier(const ir_node *node) {
  if (ir_count(node->inputs[0]) == 0) return ir_like(node, 0);
  int axis = (int)node->attrs->axis, last = ir_rank(node) - 2;
  int64_t n = node->attrs->count, kept = ir_dim(node, axis), prime = fourier_greatest_factor(n);
  ir_node *x = ir_move_axis(node->inputs[0], axis, last);
  plan_shape lines =
      PLAN_SHAPE(shape_count_over(ir_shape(x), axes_all(last)), ir_dim(x, last), ir_dim(x, -1));
  plan_shape result = matrix_shape(x, kept, ir_dim(node, -1));
  x = ir_reshape(x, &lines);
  x = prime > FOURIER_MOST_RADIX              ? by_convolution(node, x, kept)
      : n <= MOST_DIRECT_LENGTH || n == prime ? by_matrix(node, x, kept)
                                              : by_factors(node, x, kept);
  return ir_move_axis(ir_reshape(x, &result), last, axis);
}
