// QR by reflectors. Each goes through a strip in vectors along its rows, so that no sum crosses
// lanes, while the strip is in the cache.
#include "codegen/cpu/linalg/kernels.h"
#include "codegen/cpu/linalg/reflector.h"
#include "codegen/cpu/linalg/strips.h"

enum { VECTORS, SCALES };

static int64_t order_of(const strips *s) { return min_i64(s->rows, s->columns); }

static tail vector_of(const factorization *f, kir_index j) {
  const strips *s = &f->strips;
  return (tail){&f->notes[VECTORS], times(s->crew, j, s->height), j, s->rows};
}

// Reflector j, on the strip's columns after j.
static void reflect(const factorization *f, kir_index strip, kir_index j) {
  const strips *s = &f->strips;
  const crew *c = s->crew;
  tail v = vector_of(f, j);
  term zero = in_lanes(c, number(c, 0)), scale = get(&f->notes[SCALES], j);
  progression rows = {&s->data, strips_place(s, strip, j, kir_fixed(0)), s->width};
  strip_row w = strip_subtract(s, (strip_row){{zero, zero, zero}},
                               (progression){v.array, plus(c, v.row, j), 1}, rows,
                               minus(c, kir_fixed(s->rows), j));
  kir_index row = range(c, j, kir_fixed(s->rows)),
            place = strips_place(s, strip, row, kir_fixed(0));
  strip_row x = strip_get(s, &s->data, place);
  term element = tail_get(&v, row);
  for (int i = 0; i < s->vectors; i++) {
    term is_after = is_before(c, j, plus_times(c, strip_columns(s, i), strip, s->width));
    x.v[i] = choose(is_after, mul_add(element, mul(w.v[i], scale), x.v[i]), x.v[i]);
  }
  strip_put(s, &s->data, place, x);
  done(c);
}

static void apply(const factorization *f, kir_index strip, kir_index first, kir_index last) {
  const crew *c = f->strips.crew;
  reflect(f, strip, range(c, first, capped(c, last, order_of(&f->strips))));
  done(c);
}

static void finish(const factorization *f, kir_index strip) {
  const strips *s = &f->strips;
  const crew *c = s->crew;
  kir_index left = times(c, strip, s->width);
  kir_index j = range(c, left, capped(c, kir_plus(left, s->width), order_of(s)));
  kir_index column = minus(c, j, left), row = range(c, j, kir_fixed(s->rows));
  tail v = vector_of(f, j);
  tail_put(&v, row, get(&s->data, strips_place(s, strip, row, column)));
  done(c);

  reflector h = reflector_make(&v);
  put(&f->notes[SCALES], j, h.scale);
  put(&s->data, strips_place(s, strip, j, column), h.beta);
  row = range(c, kir_plus(j, 1), kir_fixed(s->rows));
  term element = tail_get(&v, row);
  put(&s->data, strips_place(s, strip, row, column), element);
  done(c);
  reflect(f, strip, j);
  done(c);
}

static void write_scales(const factorization *f, kir_index strip) {
  const strips *s = &f->strips;
  const crew *c = s->crew;
  kir_index left = times(c, strip, s->width);
  kir_index j = range(c, left, capped(c, kir_plus(left, s->width), s->columns));
  term scale = get(&f->notes[SCALES], capped(c, j, order_of(s) - 1));
  term exists = is_before(c, j, kir_fixed(order_of(s)));
  crew_put_result(c, kir_fixed(s->rows), j, choose(exists, scale, like(scale, 0)));
  done(c);
}

void generate_householder(generator *g) {
  const ir_node *a = g->step->anchor->inputs[0];
  factorization f = {strips_plan(g, ir_dim(a, -2), ir_dim(a, -1)), apply, finish};
  const strips *s = &f.strips;
  crew *c = strips_begin(g, &f.strips, 2 * (double)(s->rows * s->columns) * (double)order_of(s));
  f.notes[VECTORS] = crew_array(c, c->dtype, order_of(s) * s->height);
  f.notes[SCALES] = crew_array(c, c->dtype, order_of(s));
  kir_index strip = strips_share(s, kir_fixed(0));
  strips_copy_in(s, (strip_part){strip, strip, span_of(s->rows)}, 0);
  strips_end_share(s);

  strips_factorize(&f);

  strip = strips_share(s, kir_fixed(0));
  strips_copy_out(s, (strip_part){strip, strip, span_of(s->rows)});
  write_scales(&f, strip);
  strips_end_share(s);
  crew_end(c);
}
