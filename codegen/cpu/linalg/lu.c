// LU with partial pivoting. Pivots are sought down columns, so a strip is finished in a transposed
// copy, the panel, by Crout's method: column j of l in the panel, and then row j of u in the strip.
#include "codegen/cpu/linalg/kernels.h"
#include "codegen/cpu/linalg/strips.h"

enum { PIVOTS };

static int64_t order_of(const strips *s) { return min_i64(s->rows, s->columns); }

static kir_index pivot_of(const factorization *f, kir_index row) {
  return as_index(get(&f->notes[PIVOTS], row), f->strips.rows - 1);
}

static void swap(const array *data, kir_index a, kir_index b) {
  term first = get(data, a), second = get(data, b);
  put(data, a, second);
  put(data, b, first);
}

static void swap_rows(const strips *s, kir_index strip, kir_index a, kir_index b) {
  for (int v = 0; v < s->vectors; v++) {
    kir_index columns = strip_columns(s, v), first = strips_place(s, strip, a, columns);
    swap(&s->data, first, strips_place(s, strip, b, columns));
  }
}

// Makes the swaps of steps [first, last) in a strip.
static void follow_pivots(const factorization *f, kir_index strip, kir_index first,
                          kir_index last) {
  const crew *c = f->strips.crew;
  kir_index row = range(c, first, capped(c, last, order_of(&f->strips)));
  swap_rows(&f->strips, strip, row, pivot_of(f, row));
  done(c);
}

static void apply(const factorization *f, kir_index strip, kir_index first, kir_index last) {
  const strips *s = &f->strips;
  follow_pivots(f, strip, first, last);
  strips_eliminate(
      &(elimination){s, strip, first, first, last, kir_fixed(s->rows), s, .unit_diagonal = true});
}

// ---- The panel ----

typedef struct panel {
  const strips *strips;
  kir_index strip, top;
  array data; // [width, stride], by the rows' own numbers
  int64_t stride;
  bool goes_back;
} panel;

static kir_index panel_place(const panel *p, kir_index row, kir_index column) {
  return plus_times(p->strips->crew, row, column, p->stride);
}

static void describe_transposing(recipe *b, const kir_index *at, void *context) {
  const panel *p = context;
  const array *arrays[] = {&p->strips->data, &p->data}, *to = arrays[!p->goes_back];
  kir_index places[2];
  places[0] = strips_place(p->strips, p->strip, at[0], at[1]);
  places[1] = panel_place(p, at[0], at[1]);
  term x = get(arrays[p->goes_back], places[p->goes_back]);
  recipe_store(b, 0, array_memory(to), array_index(to, places[!p->goes_back]), x.value);
}

static void transpose(panel p, bool goes_back) {
  const strips *s = p.strips;
  p.goes_back = goes_back;
  span rows = span_in_steps(p.top, minus(s->crew, kir_fixed(s->height), p.top), s->width, s->width,
                            s->height);
  nest_emit(
      s->crew->k,
      &(nest_spec){2, {rows, span_of(s->width)}, .describe = describe_transposing, .context = &p});
}

// Integers in the order of the magnitudes, with every NaN just above infinity.
static term size_of(term x) {
  term infinity = bits_of(like(x, INFINITY));
  term beyond = add(infinity, whole(infinity, 1));
  return binary(OP_MIN, bits_of(absolute(x)), beyond);
}

// Takes the earlier columns from column j, and gives the first row of its greatest element. Above
// the diagonal the panel holds nothing of use.
static kir_index update_column(const panel *p, kir_index j) {
  const strips *s = p->strips;
  const crew *c = s->crew;
  kir_index diagonal = plus(c, p->top, j);
  term none = in_lanes(c, position(c, kir_fixed(-1)));
  term best = variable_of(none), best_row = variable_of(none);
  kir_index rows = range_by(c, p->top, kir_fixed(s->height), s->width);
  kir_index start = panel_place(p, rows, j);
  progression u = {&s->data, strips_place(s, p->strip, p->top, j), s->width};
  strip_row x = strip_get(s, &p->data, start);
  x = strip_subtract(s, x, u, (progression){&p->data, rows, p->stride}, j);
  strip_put(s, &p->data, start, x);
  for (int v = 0; v < s->vectors; v++) {
    kir_index row = plus(c, rows, strip_columns(s, v));
    term counts = is_before(c, kir_plus(diagonal, -1), row), size = size_of(x.v[v]);
    if (s->rows < s->height) counts = both(counts, is_before(c, row, kir_fixed(s->rows)));
    term so_far = current(best), wins = both(counts, less(so_far, size));
    assign(best, choose(wins, size, so_far));
    so_far = current(best_row);
    assign(best_row, choose(wins, position(c, row), so_far));
  }
  done(c);
  best = current(best);
  best_row = current(best_row);
  term is_greatest = equal(best, across_lanes(OP_MAX, best));
  best_row = choose(is_greatest, best_row, position(c, kir_fixed(s->rows)));
  return as_index(across_lanes(OP_MIN, best_row), s->rows - 1);
}

// A zero pivot leaves its column, which is all zeros, as it is.
static void divide_column(const panel *p, kir_index j, term pivot) {
  const crew *c = p->strips->crew;
  term is_zero = equal(pivot, like(pivot, 0)), divisor = choose(is_zero, like(pivot, 1), pivot);
  kir_index rows = range_by(c, p->top, kir_fixed(p->strips->rows), c->lanes);
  kir_index place = panel_place(p, lanes_at(c, rows), j);
  put(&p->data, place, divide(get(&p->data, place), divisor));
  done(c);
}

static void factorize_column(const factorization *f, const panel *p, kir_index j) {
  const strips *s = p->strips;
  const crew *c = s->crew;
  kir_index row = plus(c, p->top, j), best = update_column(p, j);
  put(&f->notes[PIVOTS], row, position(c, best));
  term pivot = get(&p->data, panel_place(p, best, j));
  swap_rows(s, p->strip, row, best);
  kir_index column = count_to(c, s->width), own = panel_place(p, row, column);
  swap(&p->data, own, panel_place(p, best, column));
  done(c);
  divide_column(p, j, pivot);

  kir_index corner = strips_place(s, p->strip, p->top, kir_fixed(0));
  kir_index start = plus_times(c, corner, j, s->width);
  strip_row u = strip_get(s, &s->data, start);
  u = strip_subtract(s, u, (progression){&p->data, row, p->stride},
                     (progression){&s->data, corner, s->width}, j);
  strip_put(s, &s->data, start, u);
  put(&s->data, plus(c, start, j), pivot);
}

static void finish(const factorization *f, kir_index strip) {
  const strips *s = &f->strips;
  const crew *c = s->crew;
  panel p = {s, strip, times(c, strip, s->width), .stride = s->height + c->lanes};
  p.data = own_array(c, s->width * p.stride);
  kir_index bottom = kir_plus(p.top, s->width);
  kir_index steps = minus(c, capped(c, bottom, order_of(s)), p.top);
  transpose(p, false);
  factorize_column(f, &p, kir_loop(c->k, steps));
  done(c);

  kir_index j = kir_loop(c->k, steps), row = plus(c, p.top, j);
  kir_index column = range(c, j, kir_fixed(s->width));
  term u = get(&s->data, strips_place(s, strip, row, column));
  put(&p.data, panel_place(&p, row, column), u);
  done(c);
  done(c);
  transpose(p, true);

  // The group's earlier strips are about to be used. Those before them can wait until the end.
  follow_pivots(f, range(c, minus(c, strip, kir_mod(c->k, strip, s->group)), strip), p.top, bottom);
  done(c);
}

// ---- The whole ----

// The result's last two columns: the order of the rows, and the pivots.
static void write_row_numbers(const factorization *f) {
  const strips *s = &f->strips;
  const crew *c = s->crew;
  array order = own_array(c, s->rows);
  kir_index row = count_to(c, s->rows);
  put(&order, row, position(c, row));
  done(c);
  row = count_to(c, s->rows);
  term pivot = variable_of(position(c, row));
  when(is_before(c, row, kir_fixed(order_of(s))));
  kir_index best = pivot_of(f, row);
  swap(&order, row, best);
  assign(pivot, position(c, best));
  done(c);
  crew_put_result(c, row, kir_fixed(s->columns), get(&order, row));
  crew_put_result(c, row, kir_fixed(s->columns + 1), current(pivot));
  done(c);
}

void generate_lu(generator *g) {
  const ir_node *a = g->step->anchor->inputs[0];
  factorization f = {strips_plan(g, ir_dim(a, -2), ir_dim(a, -1)), apply, finish};
  const strips *s = &f.strips;
  crew *c = strips_begin(g, &f.strips, (double)(s->rows * s->columns) * (double)order_of(s) / 3);
  f.notes[PIVOTS] = crew_array(c, PLAN_I32, order_of(s));
  kir_index strip = strips_share(s, kir_fixed(0));
  strips_copy_in(s, (strip_part){strip, strip, span_of(s->rows)}, 0);
  strips_end_share(s);

  strips_factorize(&f);

  strip = strips_share(s, kir_fixed(0));
  kir_index later = times(c, kir_plus(kir_div(c->k, strip, s->group), 1), s->group * s->width);
  follow_pivots(&f, strip, later, kir_fixed(s->rows));
  strips_copy_out(s, (strip_part){strip, strip, span_of(s->rows)});
  strips_end_share(s);
  when(is_before(c, c->member, kir_fixed(1)));
  write_row_numbers(&f);
  done(c);
  crew_end(c);
}
