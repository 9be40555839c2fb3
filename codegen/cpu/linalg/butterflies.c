// Stockham's passes, which need no reordering. With the length as radix * rest * finished,
//
//   y[q + finished (radix p + u)] = w^(finished p u) sum over t of x[q + finished (p + rest t)]
//   r^(t u)
//
// where w and r are the first roots of the length and of the radix.
#include "codegen/cpu/linalg/butterflies.h"

#include "ir/linalg/linalg.h"

// The results of a greater radix are a loop.
#define MOST_UNROLLED_RADIX 13

typedef struct complex_term {
  term re, im;
} complex_term;

// ---- Memory ----

kir_index lines_place(const lines *l, kir_index position, kir_index lane, kir_index part) {
  const crew *c = l->array->crew;
  const int64_t strides[] = {l->parts * c->lanes, l->paired ? l->parts : 1,
                             l->paired ? 1 : c->lanes};
  return plus(c, l->start, kir_dot(c->k, (kir_index[]){position, lane, part}, strides, 3));
}

static kir_index vector_place(const lines *l, kir_index position, int64_t number) {
  const crew *c = l->array->crew;
  return lanes_at(
      c, kir_plus(lines_place(l, position, kir_fixed(0), kir_fixed(0)), number * c->lanes));
}

// From two vectors of pairs to their parts, or back.
static complex_term regroup(complex_term z, bool to_pairs) {
  int lanes = z.re.value->lanes, picks[KIR_MAX_LANES];
  kir_value *halves[2];
  for (int half = 0; half < 2; half++) {
    for (int i = 0; i < lanes; i++)
      picks[i] = to_pairs ? i % 2 * lanes + (half * lanes + i) / 2 : 2 * i + half;
    halves[half] = kir_shuffle(z.re.k, z.re.value, z.im.value, picks, lanes);
  }
  return (complex_term){{z.re.k, halves[0]}, {z.re.k, halves[1]}};
}

// Adding -0 changes nothing, so LLVM drops most of a real operand's first additions.
static complex_term load(const lines *l, kir_index position) {
  const crew *c = l->array->crew;
  complex_term z = {get(l->array, vector_place(l, position, 0))};
  z.im = l->parts == 2 ? get(l->array, vector_place(l, position, 1)) : in_lanes(c, number(c, -0.0));
  return l->paired && l->parts == 2 ? regroup(z, false) : z;
}

static void store(const lines *l, kir_index position, complex_term z) {
  if (l->paired && l->parts == 2) z = regroup(z, true);
  put(l->array, vector_place(l, position, 0), z.re);
  if (l->parts == 2) put(l->array, vector_place(l, position, 1), z.im);
}

// ---- Arithmetic ----

static complex_term combine(ir_op op, complex_term a, complex_term b) {
  a.re = binary(op, a.re, b.re);
  a.im = binary(op, a.im, b.im);
  return a;
}

// a + factor * z, where a may be nothing.
static complex_term add_multiple(const complex_term *a, term factor, complex_term z) {
  z.re = a ? mul_add(factor, z.re, a->re) : mul(factor, z.re);
  z.im = a ? mul_add(factor, z.im, a->im) : mul(factor, z.im);
  return z;
}

// Times -i, or for the inverse, i.
static complex_term quarter_turn(const butterflies *b, complex_term z) {
  return b->inverse ? (complex_term){negate(z.im), z.re} : (complex_term){z.im, negate(z.re)};
}

// Times w, or for the inverse, its conjugate.
static complex_term turn(const butterflies *b, complex_term z, complex_term w) {
  complex_term along = add_multiple(NULL, w.re, z), across = quarter_turn(b, z);
  return add_multiple(&along, negate(w.im), across);
}

// ---- A pass ----

typedef struct pass {
  const butterflies *b;
  const crew *crew;
  int64_t radix, rest, finished;
  lines from, to;
  kir_index p, q;
} pass;

static complex_term root_at(const pass *s, kir_index j) {
  kir_index place = times(s->crew, j, 2);
  complex_term w = {get(s->b->roots, place)};
  w.im = get(s->b->roots, kir_plus(place, 1));
  return w;
}

static complex_term root_of_radix(const pass *s, kir_index turns) {
  const crew *c = s->crew;
  if (!kir_is_fixed(&turns))
    return root_at(s, times(c, kir_mod(c->k, turns, s->radix), s->b->n / s->radix));
  double w[2];
  fourier_root(turns.constant, s->radix, w);
  complex_term root = {number(c, w[0])};
  root.im = number(c, -w[1]);
  return root;
}

static kir_index product_of(const pass *s, kir_index p, kir_index u) {
  const crew *c = s->crew;
  if (kir_is_fixed(&u)) return times(c, p, u.constant);
  term first = position(c, p);
  return as_index(mul(first, position(c, u)), (s->rest - 1) * (s->radix - 1));
}

static void give(const pass *s, kir_index u, complex_term z) {
  const crew *c = s->crew;
  const butterflies *b = s->b;
  kir_index position = plus_times(c, s->q, plus_times(c, u, s->p, s->radix), s->finished);
  if (s->rest > 1 && kir_most(&u) > 0)
    z = turn(b, z, root_at(s, times(c, product_of(s, s->p, u), s->finished)));
  if (s->rest == 1 && b->factors) z = turn(b, z, load(b->factors, position));
  if (s->rest == 1 && b->scale != 1) z = add_multiple(NULL, number(c, b->scale), z);
  store(&s->to, position, z);
}

// In place, for a power of two that is at most 8.
static void transform_by_halves(const pass *s, complex_term *x, int count) {
  complex_term even[4], odd[4];
  int half = count / 2;
  if (half == 0) return;
  for (int t = 0; t < half; t++) {
    even[t] = *x++;
    odd[t] = *x++;
  }
  x -= count;
  transform_by_halves(s, even, half);
  transform_by_halves(s, odd, half);
  for (int u = 0; u < half; u++) {
    int eighths = 8 * u / count;
    complex_term z = eighths >= 2 ? quarter_turn(s->b, odd[u]) : odd[u];
    if (eighths % 2 == 0) {
      x[u] = combine(OP_ADD, even[u], z);
      x[u + half] = combine(OP_SUB, even[u], z);
      continue;
    }
    z = combine(OP_ADD, z, quarter_turn(s->b, z));
    x[u] = add_multiple(&even[u], number(s->crew, M_SQRT1_2), z);
    x[u + half] = add_multiple(&even[u], number(s->crew, -M_SQRT1_2), z);
  }
}

// Results u and radix - u of an odd radix. Elements t and radix - t are their sum and difference.
static void give_mirrored(const pass *s, const complex_term *x, kir_index u) {
  complex_term cosines = x[0], sines = x[0];
  for (int64_t t = 1; t <= s->radix / 2; t++) {
    complex_term w = root_of_radix(s, times(s->crew, u, t));
    cosines = add_multiple(&cosines, w.re, x[t]);
    sines = add_multiple(t > 1 ? &sines : NULL, w.im, x[s->radix - t]);
  }
  sines = quarter_turn(s->b, sines);
  give(s, u, combine(OP_SUB, cosines, sines));
  give(s, minus(s->crew, kir_fixed(s->radix), u), combine(OP_ADD, cosines, sines));
}

static void odd_butterfly(const pass *s, complex_term *x) {
  int64_t half = s->radix / 2;
  complex_term total = x[0];
  for (int64_t t = 1; t <= half; t++) {
    complex_term sum = combine(OP_ADD, x[t], x[s->radix - t]);
    x[s->radix - t] = combine(OP_SUB, x[t], x[s->radix - t]);
    total = combine(OP_ADD, total, x[t] = sum);
  }
  give(s, kir_fixed(0), total);
  if (s->radix <= MOST_UNROLLED_RADIX) {
    for (int64_t u = 1; u <= half; u++) give_mirrored(s, x, kir_fixed(u));
    return;
  }
  give_mirrored(s, x, kir_plus(count_to(s->crew, half), 1));
  done(s->crew);
}

static void emit_pass(pass *s) {
  const crew *c = s->crew;
  complex_term *x = ARENA_NEW(c->k->arena, complex_term, s->radix);
  s->p = count_to(c, s->rest);
  s->q = count_to(c, s->finished);
  for (int64_t t = 0; t < s->radix; t++)
    x[t] = load(&s->from, plus_times(c, s->q, kir_plus(s->p, t * s->rest), s->finished));
  if (s->radix % 2) {
    odd_butterfly(s, x);
  } else {
    transform_by_halves(s, x, (int)s->radix);
    for (int64_t u = 0; u < s->radix; u++) give(s, kir_fixed(u), x[u]);
  }
  done(c);
  done(c);
}

// Two passes of 4 are better than one of 8 and one of 2.
static int64_t first_radix(int64_t n) {
  int64_t twos = n & -n, radix = twos == 16 ? 4 : min_i64(twos, 8);
  if (radix > 1 || n == 1) return radix;
  for (radix = 3; n % radix;) radix += 2;
  return radix;
}

void butterflies_emit(butterflies *b) {
  pass s = {b, b->spare->crew, .rest = b->n, .finished = 1, .to = b->from};
  do {
    s.radix = first_radix(s.rest);
    s.rest /= s.radix;
    s.from = s.to;
    s.to = (lines){s.from.array == b->spare ? b->from.array : b->spare, kir_fixed(0), 2};
    if (s.rest == 1 && !b->to.array) b->to.array = s.to.array;
    if (s.rest == 1) s.to = b->to;
    emit_pass(&s);
    s.finished *= s.radix;
  } while (s.rest > 1);
}
