#include "codegen/cpu/linalg/reflector.h"

kir_index tail_vectors(const tail *t) {
  const crew *c = t->array->crew;
  kir_index first = times(c, kir_div(c->k, t->from, c->lanes), c->lanes);
  return lanes_at(c, range_by(c, first, kir_fixed(t->length), c->lanes));
}

term tail_get(const tail *t, kir_index at) {
  return get(t->array, plus(t->array->crew, t->row, at));
}

void tail_put(const tail *t, kir_index at, term x) {
  put(t->array, plus(t->array->crew, t->row, at), x);
}

// A vector of the elements after the first, with zeros for the others.
static term rest_of(const tail *t, kir_index at) {
  const crew *c = t->array->crew;
  term counts = is_before(c, t->from, at), x = tail_get(t, at);
  counts = both(counts, is_before(c, at, kir_fixed(t->length)));
  return choose(counts, x, like(x, 0));
}

// Magnitudes are compared as integers, among which a NaN is the greatest.
static term peak_of_rest(const tail *t) {
  const crew *c = t->array->crew;
  term peak = variable_of(bits_of(in_lanes(c, number(c, 0))));
  term size = bits_of(absolute(rest_of(t, tail_vectors(t))));
  assign(peak, binary(OP_MAX, current(peak), size));
  done(c);
  return float_of(across_lanes(OP_MAX, current(peak)));
}

reflector reflector_make(const tail *t) {
  const crew *c = t->array->crew;
  term zero = number(c, 0), one = number(c, 1), alpha = tail_get(t, t->from);
  term peak = peak_of_rest(t), is_done = equal(peak, zero);
  peak = choose(is_done, one, at_least(peak, absolute(alpha)));
  term sum = variable_of(in_lanes(c, zero)), x = divide(rest_of(t, tail_vectors(t)), peak);
  assign(sum, mul_add(x, x, current(sum)));
  done(c);
  term head = divide(alpha, peak); // the work is in units of the peak, which may be subnormal
  term length = unary(OP_SQRT, mul_add(head, head, across_lanes(OP_ADD, current(sum))));
  term is_negative = less(alpha, zero), beta = choose(is_negative, length, negate(length));
  term gap = choose(is_done, one, sub(head, beta));

  kir_index at = tail_vectors(t);
  tail_put(t, at, divide(divide(rest_of(t, at), peak), gap));
  done(c);
  tail_put(t, t->from, one);
  reflector h = {choose(is_done, zero, negate(divide(gap, beta)))};
  h.beta = choose(is_done, alpha, mul(beta, peak));
  return h;
}
