// Eigenvalues and singular values as LAPACK's syev and gesvd find them: reflectors take the matrix
// to a band, and rotations take that to a diagonal. The vectors are rows, as in the result.
#include "codegen/cpu/linalg/band.h"
#include "codegen/cpu/linalg/kernels.h"
#include "codegen/cpu/linalg/reflector.h"

// Instructions for each element and row of the matrix.
#define WORK 10

enum { LEFT, RIGHT };

// The reflectors of one side. Number j is in row j, and starts at j + `offset`.
typedef struct reflectors {
  array vectors, scales;
  int64_t offset;
} reflectors;

static tail row_of(const band *b, const array *matrix, kir_index row, kir_index from) {
  return (tail){matrix, times(b->crew, row, b->stride), from, b->n};
}

static tail vector_of(const band *b, const reflectors *side, kir_index j) {
  return row_of(b, &side->vectors, j, kir_plus(j, side->offset));
}

static void clear(const band *b, const array *a, int64_t rows) {
  const crew *c = b->crew;
  put(a, lanes_at(c, range_by(c, kir_fixed(0), kir_fixed(rows * b->stride), c->lanes)),
      number(c, 0));
  done(c);
}

// to -= factor * from.
static void take_multiple(const tail *to, term factor, const tail *from) {
  kir_index at = tail_vectors(to);
  term x = tail_get(to, at);
  tail_put(to, at, less_product(x, factor, tail_get(from, at)));
  done(to->array->crew);
}

// Multiplies the rows from `first` on by a reflector, on the right.
static void reflect_rows(const band *b, const array *matrix, kir_index first, const tail *v,
                         term scale) {
  const crew *c = b->crew;
  tail row = row_of(b, matrix, range(c, first, kir_fixed(b->n)), v->from);
  term sum = variable_of(in_lanes(c, number(c, 0)));
  kir_index at = tail_vectors(v);
  term x = tail_get(&row, at), y = tail_get(v, at);
  assign(sum, mul_add(x, y, current(sum)));
  done(c);
  take_multiple(&row, mul(across_lanes(OP_ADD, current(sum)), scale), v);
  done(c);
}

// The same on the left, for the columns from `first` on. It spoils those just before them.
static void reflect_columns(const band *b, const array *matrix, kir_index first, const tail *v,
                            term scale) {
  const crew *c = b->crew;
  array sums = own_array(c, b->stride);
  tail w = row_of(b, &sums, kir_fixed(0), first);
  clear(b, &sums, 1);
  kir_index i = range(c, v->from, kir_fixed(b->n));
  tail row = row_of(b, matrix, i, first);
  take_multiple(&w, tail_get(v, i), &row);
  done(c);
  i = range(c, v->from, kir_fixed(b->n));
  row = row_of(b, matrix, i, first);
  take_multiple(&row, negate(mul(tail_get(v, i), scale)), &w);
  done(c);
}

// The rows of the matrix become the right reflectors.
static void reduce_to_band(const band *b, const reflectors *sides) {
  const crew *c = b->crew;
  const array *a = &sides[RIGHT].vectors;
  kir_index j = count_to(c, b->n), next = kir_plus(j, 1);
  if (b->symmetric) {
    put(&b->diagonal, j, get(a, times(c, j, b->stride + 1)));
  } else {
    tail u = vector_of(b, &sides[LEFT], j);
    kir_index i = range(c, j, kir_fixed(b->n));
    tail_put(&u, i, get(a, plus_times(c, j, i, b->stride)));
    done(c);
    reflector h = reflector_make(&u);
    put(&b->diagonal, j, h.beta);
    put(&sides[LEFT].scales, j, h.scale);
    reflect_columns(b, a, next, &u, h.scale);
  }
  when(is_before(c, next, kir_fixed(b->n)));
  tail v = vector_of(b, &sides[RIGHT], j);
  reflector h = reflector_make(&v);
  put(&b->beside, next, h.beta);
  put(&sides[RIGHT].scales, j, h.scale);
  if (b->symmetric) reflect_columns(b, a, next, &v, h.scale);
  reflect_rows(b, a, next, &v, h.scale);
  done(c);
  done(c);
}

// Their transposed product. From the last to the first, each changes only its own corner.
static void multiply_out(const band *b, const reflectors *side, const array *product) {
  const crew *c = b->crew;
  clear(b, product, b->n);
  put(product, times(c, count_to(c, b->n), b->stride + 1), number(c, 1));
  done(c);
  int64_t count = b->n - side->offset;
  kir_index j = minus(c, kir_fixed(count - 1), count_to(c, count));
  tail v = vector_of(b, side, j);
  reflect_rows(b, product, v.from, &v, get(&side->scales, j));
  done(c);
}

void generate_spectrum(generator *g) {
  int64_t n = ir_dim(g->step->anchor, -2);
  crew *c = crew_begin(g, crew_matrices(g), WORK * (double)(n * n) * (double)n, 1);
  band b = {c, n, (ceil_div(n, c->lanes) | 1) * c->lanes, c->node->op == OP_EIGH};
  b.diagonal = own_array(c, n);
  b.beside = own_array(c, 2 * b.stride);
  int first = b.symmetric ? RIGHT : LEFT;
  reflectors sides[2] = {{.offset = 0}, {.offset = 1}};
  for (int side = first; side <= RIGHT; side++) {
    sides[side].vectors = crew_array(c, c->dtype, n * b.stride);
    sides[side].scales = own_array(c, n);
    b.vectors[side - first] = crew_array(c, c->dtype, n * b.stride);
  }
  clear(&b, &b.beside, 2);
  clear(&b, &sides[RIGHT].vectors, n);
  copying square = {&sides[RIGHT].vectors, kir_fixed(0), {b.stride, 1}, {span_of(n), span_of(n)}};
  crew_copy_in(square, 0);

  reduce_to_band(&b, sides);
  for (int side = first; side <= RIGHT; side++)
    multiply_out(&b, &sides[side], &b.vectors[side - first]);
  band_diagonalize(&b);

  for (int i = 0; i <= RIGHT - first; i++) {
    square.array = &b.vectors[i];
    square.box[1].origin = kir_fixed(i * n);
    square.base = kir_fixed(-i * n);
    crew_copy_out(c, square);
  }
  kir_index row = count_to(c, n);
  crew_put_result(c, row, kir_fixed(ir_dim(c->node, -1) - 1), get(&b.diagonal, row));
  done(c);
  crew_end(c);
}
