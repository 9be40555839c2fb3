#include "codegen/cpu/linalg/strips.h"

#define MOST_TILE_ROWS 8
// A group's columns are the terms of one pass over the rest of the matrix. More make fewer passes;
// fewer leave less for one member to do alone, and share the rest more evenly.
#define LEAST_GROUP_COLUMNS 32
#define MOST_GROUP_COLUMNS 128
#define GROUPS_WANTED 16
// Multiply-adds in the time of one instruction of other kernels.
#define PRODUCTS_AN_INSTRUCTION 2

// A tile's rows divide the width, so none straddles two strips of a transposed matrix.
strips strips_plan(const generator *g, int64_t rows, int64_t columns) {
  int lanes = crew_lanes(g), registers = g->kernels->target->registers;
  strips s = {rows, columns, registers >= 32 && lanes >= MOST_TILE_ROWS ? 2 : 3, MOST_TILE_ROWS};
  s.width = (int64_t)s.vectors * lanes;
  while (s.width % s.tile_rows || (s.tile_rows + 1) * s.vectors >= registers) s.tile_rows--;
  s.count = ceil_div(columns, s.width);
  s.height = round_up(rows, s.width);
  s.stride = (s.height + 1) * s.width; // spreads the strips over the cache's sets
  int64_t terms = min_i64(min_i64(rows, columns) / GROUPS_WANTED, MOST_GROUP_COLUMNS);
  s.group = ceil_div(max_i64(terms, LEAST_GROUP_COLUMNS), s.width);
  return s;
}

crew *strips_begin(generator *g, strips *s, double products) {
  s->crew =
      crew_begin(g, crew_matrices(g), products / PRODUCTS_AN_INSTRUCTION, s->count / s->group / 3);
  s->data = crew_array(s->crew, s->crew->dtype, s->count * s->stride);
  return s->crew;
}

kir_index strips_place(const strips *s, kir_index strip, kir_index row, kir_index column) {
  return kir_dot(s->crew->k, (kir_index[]){strip, row, column}, (int64_t[]){s->stride, s->width, 1},
                 3);
}

kir_index strips_share(const strips *s, kir_index first) {
  const crew *c = s->crew;
  first = times(c, crew_share(c, first, ceil_div(s->count, s->group)), s->group);
  return range(c, first, capped(c, kir_plus(first, s->group), s->count));
}

void strips_end_share(const strips *s) {
  done(s->crew);
  done(s->crew);
}

// ---- Rows ----

kir_index strip_columns(const strips *s, int vector) {
  return lanes_at(s->crew, kir_fixed((int64_t)vector * s->crew->lanes));
}

strip_row strip_get(const strips *s, const array *from, kir_index first) {
  strip_row row = {0};
  for (int v = 0; v < s->vectors; v++)
    row.v[v] = get(from, plus(s->crew, first, strip_columns(s, v)));
  return row;
}

void strip_put(const strips *s, const array *to, kir_index first, strip_row row) {
  for (int v = 0; v < s->vectors; v++) put(to, plus(s->crew, first, strip_columns(s, v)), row.v[v]);
}

static strip_row as_variables(const strips *s, strip_row row) {
  for (int v = 0; v < s->vectors; v++) row.v[v] = variable_of(row.v[v]);
  return row;
}

static strip_row values_of(const strips *s, strip_row variables) {
  for (int v = 0; v < s->vectors; v++) variables.v[v] = current(variables.v[v]);
  return variables;
}

static void take_multiple(const strips *s, strip_row variables, term factor, strip_row row) {
  for (int v = 0; v < s->vectors; v++)
    assign(variables.v[v], less_product(current(variables.v[v]), factor, row.v[v]));
}

strip_row strip_subtract(const strips *s, strip_row row, progression factors, progression rows,
                         kir_index count) {
  const crew *c = s->crew;
  row = as_variables(s, row);
  kir_index t = kir_loop(c->k, count);
  term factor = get(factors.array, plus_times(c, factors.first, t, factors.step));
  take_multiple(s, row, factor, strip_get(s, rows.array, plus_times(c, rows.first, t, rows.step)));
  done(c);
  return values_of(s, row);
}

// ---- To and from tensors ----

static copying copying_of(const strips *s, strip_part p) {
  kir_index left = times(s->crew, p.part, s->width);
  copying job = {&s->data, minus(s->crew, times(s->crew, p.strip, s->stride), left)};
  job.box[p.transposed] = p.rows;
  job.box[!p.transposed] = span_of_block(s->crew, left, s->width, s->columns);
  job.strides[p.transposed] = s->width;
  job.strides[!p.transposed] = 1;
  return job;
}

void strips_copy_in(const strips *s, strip_part p, int operand) {
  const crew *c = s->crew;
  kir_index whole_left = minus(c, kir_fixed(s->columns / s->width), p.part); // 0 if it is ragged
  kir_index row = range(c, times(c, capped(c, whole_left, 1), s->rows), kir_fixed(s->height));
  term zero = number(c, 0);
  strip_put(s, &s->data, strips_place(s, p.strip, row, kir_fixed(0)),
            (strip_row){{zero, zero, zero}});
  done(c);
  crew_copy_in(copying_of(s, p), operand);
}

void strips_copy_out(const strips *s, strip_part p) { crew_copy_out(s->crew, copying_of(s, p)); }

span strips_triangle(const strips *s, kir_index strip, bool to_bottom) {
  const crew *c = s->crew;
  kir_index top = times(c, strip, s->width);
  if (to_bottom)
    return span_in_steps(top, minus(c, kir_fixed(s->rows), top), (s->rows - 1) % s->width + 1,
                         s->width, s->rows);
  return span_in_steps(kir_fixed(0), capped(c, kir_plus(top, s->width), s->rows), s->width,
                       s->width, s->rows);
}

// ---- Elimination ----

// Where the tile of rows, or of terms, from `first` starts in memory, and how far its line i is in.
static kir_index tile_start(const elimination *e, kir_index first) {
  const strips *s = e->target;
  int64_t last_tile = round_up(s->rows, s->tile_rows) - s->tile_rows;
  return e->upwards ? minus(s->crew, kir_fixed(last_tile), first) : first;
}

static int64_t tile_line(const elimination *e, int i) {
  return e->upwards ? e->target->tile_rows - 1 - i : i;
}

static kir_index target_row(const elimination *e, kir_index tile, int i) {
  return strips_place(e->target, e->strip, kir_plus(tile_start(e, tile), tile_line(e, i)),
                      kir_fixed(0));
}

// Element (i, t) of the square of l at a tile of rows and a tile of terms.
static kir_index coefficient_place(const elimination *e, kir_index rows, kir_index terms, int i,
                                   int t) {
  const strips *l = e->l;
  kir_index across = tile_start(e, e->transposed ? rows : terms);
  kir_index down = tile_start(e, e->transposed ? terms : rows);
  kir_index strip = kir_div(l->crew->k, across, l->width);
  across =
      plus_times(l->crew, kir_plus(across, tile_line(e, e->transposed ? i : t)), strip, -l->width);
  return strips_place(l, strip, kir_plus(down, tile_line(e, e->transposed ? t : i)), across);
}

static term coefficient(const elimination *e, kir_index rows, kir_index terms, int i, int t) {
  return get(&e->l->data, coefficient_place(e, rows, terms, i, t));
}

// The next tile's share of l lies in too many places for the hardware to find it.
static void prefetch_coefficients(const elimination *e, kir_index rows, kir_index terms, int line) {
  const strips *l = e->l;
  kir_function *k = l->crew->k;
  if (l->count * l->stride * (int64_t)plan_dtype_size(l->data.dtype) <= k->target->l2_bytes) return;
  kir_index place = coefficient_place(e, kir_plus(rows, l->tile_rows), terms, line, line);
  kir_prefetch(k, array_memory(&l->data), array_index(&l->data, place));
}

static void substitute(const elimination *e, kir_index rows, const strip_row *tile) {
  const strips *s = e->target;
  for (int t = 0; t < s->tile_rows; t++) {
    if (!e->unit_diagonal) {
      term diagonal = coefficient(e, rows, rows, t, t),
           inverse = divide(like(diagonal, 1), diagonal);
      for (int v = 0; v < s->vectors; v++)
        assign(tile[t].v[v], mul(current(tile[t].v[v]), inverse));
    }
    strip_row x = values_of(s, tile[t]);
    for (int i = t + 1; i < s->tile_rows; i++)
      take_multiple(s, tile[i], coefficient(e, rows, rows, i, t), x);
  }
}

static void emit_tiles(const elimination *e) {
  const strips *s = e->target;
  const crew *c = s->crew;
  strip_row tile[MOST_TILE_ROWS] = {0};
  kir_index rows = range_by(c, e->first, e->end, s->tile_rows);
  for (int i = 0; i < s->tile_rows; i++)
    tile[i] = as_variables(s, strip_get(s, &s->data, target_row(e, rows, i)));

  kir_index terms = range_by(c, e->solved, kir_min(c->k, rows, e->last), s->tile_rows);
  for (int t = 0; t < s->tile_rows; t++) {
    strip_row x = strip_get(s, &s->data, target_row(e, terms, t));
    prefetch_coefficients(e, rows, terms, t);
    for (int i = 0; i < s->tile_rows; i++)
      take_multiple(s, tile[i], coefficient(e, rows, terms, i, t), x);
  }
  done(c);

  when(is_before(c, rows, e->last));
  substitute(e, rows, tile);
  done(c);
  for (int i = 0; i < s->tile_rows; i++)
    strip_put(s, &s->data, target_row(e, rows, i), values_of(s, tile[i]));
  done(c);
}

// A few terms at a time, so that their rows of the strip stay in the nearest cache.
void strips_eliminate(const elimination *e) {
  const strips *s = e->target;
  const crew *c = s->crew;
  int64_t row_bytes = (int64_t)s->vectors * c->k->target->vector_bytes;
  int64_t terms = round_up(c->k->target->l1_bytes / 2 / row_bytes, s->width);
  elimination part = *e;
  part.solved = range_by(c, e->solved, e->last, terms);
  part.first = kir_max(c->k, e->first, part.solved);
  part.last = kir_min(c->k, e->last, kir_plus(part.solved, terms));
  emit_tiles(&part);
  done(c);
}

// In turn t, the strips that are left meet group t - 1. The member that has group t goes on to
// finish that, while the others are still busy, so a turn needs only one meeting.
void strips_factorize(const factorization *f) {
  const strips *s = &f->strips;
  crew *c = s->crew;
  int64_t terms = s->group * s->width, finished = ceil_div(min_i64(s->rows, s->columns), s->width);
  int64_t turns = min_i64(ceil_div(finished, s->group) + 1, ceil_div(s->count, s->group));
  kir_index turn = crew_begin_turns(c, turns), strip = strips_share(s, turn);
  kir_index next = times(c, kir_plus(turn, 1), s->group);
  kir_index is_due = kir_max(c->k, capped(c, minus(c, next, strip), 1), kir_fixed(0));

  kir_index earliest = kir_max(c->k, kir_plus(turn, -1), kir_fixed(0));
  kir_index first = times(c, range(c, earliest, plus(c, turn, is_due)), terms);
  kir_index last =
      kir_min(c->k, kir_plus(first, terms), times(c, capped(c, strip, finished), s->width));
  when(is_before(c, first, last));
  f->apply(f, strip, first, last);
  done(c);
  done(c);

  when(is_before(c, strip, capped(c, next, finished)));
  f->finish(f, strip);
  done(c);
  strips_end_share(s);
  crew_end_turns(c, turns);
}
