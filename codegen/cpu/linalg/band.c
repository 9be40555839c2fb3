// Each step chases a bulge down the last block that has not come apart yet, as in Golub and Van
// Loan, "Matrix Computations", 8.3 and 8.6.
#include "codegen/cpu/linalg/band.h"

#include <float.h>

// A value takes two or three steps. LAPACK gives up after as many as this.
#define MOST_STEPS_A_VALUE 30

// ---- Rotations ----

typedef struct rotation {
  term cos, sin, length;
} rotation;

// The one that takes (x, y) to (length, 0).
static rotation aligning(term x, term y) {
  term size = absolute(x), peak = at_least(size, absolute(y)), one = like(x, 1);
  term is_zero = equal(peak, like(x, 0)), divisor = choose(is_zero, one, peak);
  x = choose(is_zero, one, divide(x, divisor));
  y = divide(y, divisor);
  term length = unary(OP_SQRT, mul_add(x, x, mul(y, y)));
  rotation r = {divide(x, length)};
  r.sin = divide(y, length);
  r.length = mul(length, peak);
  return r;
}

static void rotate(rotation r, term *x, term *y) {
  term first = mul_add(r.cos, *x, mul(r.sin, *y));
  *y = less_product(mul(r.cos, *y), r.sin, *x);
  *x = first;
}

// Rows i and i + 1.
static void rotate_vectors(const band *b, int side, kir_index i, rotation r) {
  const crew *c = b->crew;
  const array *vectors = &b->vectors[side];
  kir_index columns = lanes_at(c, range_by(c, kir_fixed(0), kir_fixed(b->n), c->lanes));
  kir_index upper = plus_times(c, columns, i, b->stride), lower = kir_plus(upper, b->stride);
  term x = get(vectors, upper), y = get(vectors, lower);
  rotate(r, &x, &y);
  put(vectors, upper, x);
  put(vectors, lower, y);
  done(c);
}

// ---- Steps, on the block from `low` to `high`, both included ----

static term value_at(const band *b, kir_index i, int64_t offset) {
  return get(&b->diagonal, kir_plus(i, offset));
}

static term beside_at(const band *b, kir_index i, int64_t offset) {
  return get(&b->beside, kir_plus(i, offset));
}

// The rotation of lines i and i + 1 that takes the bulge into the element before it.
static rotation absorb(const band *b, kir_index i, kir_index low, term element, term bulge) {
  element = current(element);
  rotation r = aligning(element, current(bulge));
  term is_inside = is_before(b->crew, low, i);
  put(&b->beside, i, choose(is_inside, r.length, like(r.length, 0)));
  return r;
}

// Wilkinson's: the eigenvalue of the last 2 x 2 block that is nearer to its last element.
static term symmetric_shift(const band *b, kir_index high) {
  term last = value_at(b, high, 0), e = beside_at(b, high, 0);
  term half_gap = sub(value_at(b, high, -1), last);
  half_gap = mul(half_gap, like(e, 0.5));
  term radius = times_sign_of(aligning(half_gap, e).length, half_gap);
  return less_product(last, e, divide(e, add(half_gap, radius)));
}

static void symmetric_step(const band *b, kir_index low, kir_index high) {
  term shift = symmetric_shift(b, high), element = variable_of(sub(value_at(b, low, 0), shift));
  term bulge = variable_of(beside_at(b, low, 1));
  kir_index i = range(b->crew, low, high);
  rotation r = absorb(b, i, low, element, bulge);
  term first = value_at(b, i, 0), second = value_at(b, i, 1);
  term e = beside_at(b, i, 1), next = beside_at(b, i, 2), gap = sub(second, first);
  term t = mul_add(r.sin, gap, mul(add(r.cos, r.cos), e));
  put(&b->diagonal, i, mul_add(r.sin, t, first));
  put(&b->diagonal, kir_plus(i, 1), less_product(second, r.sin, t));
  e = mul_add(r.cos, t, negate(e));
  put(&b->beside, kir_plus(i, 1), e);
  put(&b->beside, kir_plus(i, 2), mul(r.cos, next));
  assign(element, e);
  assign(bulge, mul(r.sin, next));
  rotate_vectors(b, 0, i, r);
  done(b->crew);
}

// The lesser singular value of the last 2 x 2 block.
static term singular_shift(const band *b, kir_index high) {
  term f = absolute(value_at(b, high, -1)), h = absolute(value_at(b, high, 0));
  term g = beside_at(b, high, 0), sum = aligning(add(f, h), g).length;
  sum = add(sum, aligning(sub(f, h), g).length);
  h = divide(h, sum);
  return mul(add(f, f), h);
}

static void shifted_step(const band *b, kir_index low, kir_index high) {
  term shift = singular_shift(b, high), top = value_at(b, low, 0), gap = sub(top, shift);
  term element = variable_of(mul(gap, divide(add(top, shift), top)));
  term bulge = variable_of(beside_at(b, low, 1));
  kir_index i = range(b->crew, low, high);
  rotation right = absorb(b, i, low, element, bulge);
  term first = value_at(b, i, 0), second = value_at(b, i, 1);
  term e = beside_at(b, i, 1), next = beside_at(b, i, 2);
  rotate(right, &first, &e);
  rotation left = aligning(first, mul(right.sin, second));
  second = mul(right.cos, second);
  rotate(left, &e, &second);
  put(&b->diagonal, i, left.length);
  put(&b->diagonal, kir_plus(i, 1), second);
  put(&b->beside, kir_plus(i, 1), e);
  put(&b->beside, kir_plus(i, 2), mul(left.cos, next));
  assign(element, e);
  assign(bulge, mul(left.sin, next));
  rotate_vectors(b, 0, i, left);
  rotate_vectors(b, 1, i, right);
  done(b->crew);
}

// Demmel and Kahan's step without a shift, which takes a zero on the diagonal to the block's end.
static void unshifted_step(const band *b, kir_index low, kir_index high) {
  term right_cos = variable_of(number(b->crew, 1)), left_cos = variable_of(number(b->crew, 1));
  term left_sin = variable_of(number(b->crew, 0));
  kir_index i = range(b->crew, low, high);
  term first = value_at(b, i, 0), second = value_at(b, i, 1), e = beside_at(b, i, 1);
  rotation right = aligning(mul(first, current(right_cos)), e);
  put(&b->beside, i, mul(current(left_sin), right.length));
  second = mul(second, right.sin);
  rotation left = aligning(mul(current(left_cos), right.length), second);
  put(&b->diagonal, i, left.length);
  assign(right_cos, right.cos);
  assign(left_cos, left.cos);
  assign(left_sin, left.sin);
  rotate_vectors(b, 0, i, left);
  rotate_vectors(b, 1, i, right);
  done(b->crew);
  term last = value_at(b, high, 0);
  last = mul(last, current(right_cos));
  put(&b->diagonal, high, mul(last, current(left_cos)));
  put(&b->beside, high, mul(last, current(left_sin)));
}

static void singular_step(const band *b, kir_index low, kir_index high, term noise) {
  const crew *c = b->crew;
  term has_zero = variable_of(less(noise, noise));
  kir_index i = range(c, low, kir_plus(high, 1));
  term value = value_at(b, i, 0), is_zero = less_equal(absolute(value), noise);
  put(&b->diagonal, i, choose(is_zero, like(value, 0), value));
  assign(has_zero, bit_or(current(has_zero), is_zero));
  done(c);
  has_zero = current(has_zero);
  when(has_zero);
  unshifted_step(b, low, high);
  done(c);
  when(invert(has_zero));
  shifted_step(b, low, high);
  done(c);
}

// ---- The iteration ----

// What rounding has made of the matrix anyway.
static term noise_of(const band *b) {
  term peak = variable_of(number(b->crew, 0));
  kir_index i = count_to(b->crew, b->n);
  term size = absolute(value_at(b, i, 0));
  size = at_least(size, absolute(beside_at(b, i, 0)));
  assign(peak, at_least(current(peak), size));
  done(b->crew);
  peak = current(peak);
  return mul(peak, pick(peak, FLT_EPSILON / 4, DBL_EPSILON / 4));
}

static kir_index start_of_block(const band *b, kir_index high, term noise) {
  const crew *c = b->crew;
  term low = variable_of(position(c, kir_fixed(0)));
  kir_index i = kir_loop(c->k, kir_plus(high, 1));
  term is_apart = less_equal(absolute(beside_at(b, i, 0)), noise), so_far = current(low);
  assign(low, choose(is_apart, position(c, i), so_far));
  done(c);
  return kir_min(c->k, as_index(current(low), b->n - 1), high);
}

void band_diagonalize(const band *b) {
  const crew *c = b->crew;
  term noise = noise_of(b), last = variable_of(position(c, kir_fixed(b->n - 1)));
  count_to(c, MOST_STEPS_A_VALUE * b->n);
  kir_index high = as_index(current(last), b->n - 1);
  kir_break(c->k, is_before(c, high, kir_fixed(1)).value);
  kir_index low = start_of_block(b, high, noise);
  term is_block = is_before(c, low, high);
  when(is_block);
  if (b->symmetric)
    symmetric_step(b, low, high);
  else
    singular_step(b, low, high, noise);
  done(c);
  when(invert(is_block));
  put(&b->beside, high, number(c, 0));
  assign(last, position(c, kir_plus(high, -1)));
  done(c);
  done(c);

  when(is_before(c, kir_fixed(0), as_index(current(last), b->n - 1)));
  put(&b->diagonal, count_to(c, b->n), number(c, NAN));
  done(c);
  done(c);
}
