// Cholesky, as u' u = a with u in strips, so that a row of u is solved for in vectors.
#include "codegen/cpu/linalg/kernels.h"
#include "codegen/cpu/linalg/strips.h"

static kir_index end_of_diagonal(const strips *s, kir_index strip) {
  return capped(s->crew, times(s->crew, kir_plus(strip, 1), s->width), s->rows);
}

// Rows are solved against all those above them at once, since the strips between this one and the
// finished ones may be other members'. The rows just above the diagonal block take it along.
static void apply(const factorization *f, kir_index strip, kir_index first, kir_index last) {
  const strips *s = &f->strips;
  const crew *c = s->crew;
  kir_index gap = capped(c, minus(c, times(c, strip, s->width), last), s->width);
  kir_index end = capped(c, minus(c, kir_plus(last, s->width), gap), s->rows);
  strips_eliminate(&(elimination){s, strip, kir_fixed(0), first, last, end, s, .transposed = true});
}

// Stores a row of u, with zeros left of the diagonal.
static void put_row(const strips *s, kir_index strip, kir_index row, strip_row x) {
  const crew *c = s->crew;
  kir_index diagonal = plus_times(c, row, strip, -s->width);
  for (int v = 0; v < s->vectors; v++) {
    term is_left = is_before(c, strip_columns(s, v), diagonal);
    x.v[v] = choose(is_left, number(c, 0), x.v[v]);
  }
  strip_put(s, &s->data, strips_place(s, strip, row, kir_fixed(0)), x);
}

// The diagonal block, a row at a time.
static void finish(const factorization *f, kir_index strip) {
  const strips *s = &f->strips;
  const crew *c = s->crew;
  kir_index top = times(c, strip, s->width), corner = strips_place(s, strip, top, kir_fixed(0));
  kir_index row = range(c, top, end_of_diagonal(s, strip)), j = minus(c, row, top);
  kir_index start = plus_times(c, corner, j, s->width);
  strip_row x = strip_get(s, &s->data, start);
  x = strip_subtract(s, x, (progression){&s->data, plus(c, corner, j), s->width},
                     (progression){&s->data, corner, s->width}, j);
  strip_put(s, &s->data, start, x);
  term pivot = get(&s->data, plus(c, start, j)), is_positive = less(like(pivot, 0), pivot);
  term root = unary(OP_SQRT, choose(is_positive, pivot, like(pivot, NAN)));
  for (int v = 0; v < s->vectors; v++) x.v[v] = divide(x.v[v], root);
  put_row(s, strip, row, x);
  put(&s->data, plus(c, start, j), root);
  done(c);
}

// A NaN in any pivot has reached the last.
static void spread_failure(const strips *s, kir_index strip) {
  const crew *c = s->crew;
  int64_t n = s->rows - 1;
  term last = get(&s->data,
                  strips_place(s, kir_fixed(n / s->width), kir_fixed(n), kir_fixed(n % s->width)));
  when(invert(equal(last, last)));
  kir_index row = kir_loop(c->k, end_of_diagonal(s, strip));
  put_row(s, strip, row, (strip_row){{last, last, last}});
  done(c);
  done(c);
}

static void clear_above_diagonal(const strips *s, kir_index strip) {
  const crew *c = s->crew;
  int64_t n = s->rows;
  if (s->count == 1) return;
  kir_index top = times(c, strip, s->width), left = kir_plus(top, s->width);
  when(is_before(c, left, kir_fixed(n)));
  span rows = span_of(s->width);
  rows.origin = top;
  span columns = span_in_steps(left, minus(c, kir_fixed(n), left), (n - 1) % s->width + 1, s->width,
                               n - s->width);
  crew_copy_out(c, (copying){.box = {rows, columns}});
  done(c);
}

void generate_cholesky(generator *g) {
  int64_t n = ir_dim(g->step->anchor, -1);
  factorization f = {strips_plan(g, n, n), apply, finish};
  const strips *s = &f.strips;
  crew *c = strips_begin(g, &f.strips, (double)n * (double)n * (double)n / 6);
  kir_index strip = strips_share(s, kir_fixed(0));
  strips_copy_in(s, (strip_part){strip, strip, strips_triangle(s, strip, false), true}, 0);
  strips_end_share(s);

  strips_factorize(&f);

  strip = strips_share(s, kir_fixed(0));
  spread_failure(s, strip);
  strips_copy_out(s, (strip_part){strip, strip, strips_triangle(s, strip, false), true});
  clear_above_diagonal(s, strip);
  strips_end_share(s);
  crew_end(c);
}
