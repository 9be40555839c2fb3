// Index arithmetic. It is kept as sums of terms, with bounds, so that the divisions of a reshape
// cancel where they can, and a back end sees how each access moves from lane to lane.
#include "codegen/kir/kir.h"

#include <stdlib.h>

static int64_t floor_div(int64_t a, int64_t b) { return a / b - (a % b < 0); }

static int64_t gcd(int64_t a, int64_t b) { return b ? gcd(b, a % b) : llabs(a); }

// ---- Looking at an index ----

static int64_t bound(const kir_index *index, bool upper) {
  int64_t sum = index->constant;
  for (const struct kir_term *term = index->terms; term < index->terms + index->count; term++)
    sum += term->scale * ((term->scale > 0) == upper ? term->atom->most : term->atom->least);
  return sum;
}

int64_t kir_least(const kir_index *index) { return bound(index, false); }
int64_t kir_most(const kir_index *index) { return bound(index, true); }

int kir_index_lanes(const kir_index *index) {
  int lanes = 1;
  for (int i = 0; i < index->count; i++) lanes = (int)max_i64(lanes, index->terms[i].atom->lanes);
  return lanes;
}

int64_t kir_scale_of(const kir_index *index, const kir_value *atom) {
  for (int i = 0; i < index->count; i++)
    if (index->terms[i].atom == atom) return index->terms[i].scale;
  return 0;
}

// ---- To and from values ----

// Bounds are summed in 64 bits, so a value with no useful ones gets these.
#define LOOSEST_BOUND ((int64_t)1 << 52)

kir_index kir_index_of(kir_function *k, kir_value *x) {
  if (x->least == x->most && !x->varies) return kir_fixed(x->least);
  if (x->op == KIR_INDEX) return *x->index;
  x = kir_convert(k, x, PLAN_I64);
  if (x->least < -LOOSEST_BOUND) x = kir_binary(k, OP_MAX, x, kir_int(k, PLAN_I64, -LOOSEST_BOUND));
  if (x->most > LOOSEST_BOUND) x = kir_binary(k, OP_MIN, x, kir_int(k, PLAN_I64, LOOSEST_BOUND));
  return kir_atom(x);
}

static kir_value *materialize(kir_function *k, const kir_index *index, plan_dtype dtype) {
  return kir_make(k, (kir_value){KIR_INDEX, .dtype = dtype, .lanes = kir_index_lanes(index),
                                 .index = index, .bounded = true, .least = kir_least(index),
                                 .most = kir_most(index)});
}

kir_value *kir_index_value(kir_function *k, kir_index index, plan_dtype dtype) {
  return kir_is_fixed(&index) ? kir_int(k, dtype, index.constant) : materialize(k, &index, dtype);
}

kir_index kir_lanes(kir_function *k, int lanes) {
  return kir_index_of(k, kir_make(k, (kir_value){KIR_LANE, .dtype = PLAN_I64, .lanes = lanes,
                                                 .bounded = true, .most = lanes - 1}));
}

// ---- Sizes that vary ----

kir_index kir_size(kir_function *k, int64_t value, int64_t least, int64_t most) {
  if (!k->target->sizes_vary) return kir_fixed(value);
  return kir_atom(
      kir_make(k, (kir_value){KIR_SIZE, .dtype = PLAN_I64, .lanes = 1, .constant.integer = value,
                              .bounded = true, .least = least, .most = most, .varies = true}));
}

bool kir_varies(const kir_index *index) {
  for (int i = 0; i < index->count; i++)
    if (index->terms[i].atom->varies) return true;
  return false;
}

static kir_index position_from(kir_function *k, ir_op op, kir_index x, kir_index size,
                               int64_t most) {
  kir_value *v = kir_make(k, (kir_value){KIR_ALU,
                                         op,
                                         PLAN_I64,
                                         1,
                                         {kir_index_value(k, x, PLAN_I64), size.terms[0].atom},
                                         .bounded = true,
                                         .most = most});
  v->varies = false;
  return kir_atom(v);
}

kir_index kir_take_digit(kir_function *k, kir_index *number, int64_t base) {
  kir_index size = kir_size(k, base, 1, base), whole = *number;
  *number = position_from(k, OP_DIV, whole, size, kir_most(&whole) / base);
  return position_from(k, OP_FMOD, whole, size, base - 1);
}

kir_index kir_times_size(kir_function *k, kir_index position, int64_t size) {
  return position_from(k, OP_MUL, position, kir_size(k, size, 1, size), kir_most(&position) * size);
}

// ---- Sums ----

// s * (e % d) + s * d * (e / d) is s * e.
static kir_index rejoin(kir_function *k, kir_index sum) {
  for (int r = 0; r < sum.count; r++) {
    struct kir_term rem = sum.terms[r];
    for (int q = 0; rem.atom->op == KIR_REM && q < sum.count; q++) {
      struct kir_term quot = sum.terms[q];
      int64_t divisor = rem.atom->constant.integer;
      if (quot.atom->op != KIR_QUOT || quot.atom->constant.integer != divisor ||
          quot.scale != rem.scale * divisor || !kir_index_equal(quot.atom->index, rem.atom->index))
        continue;
      kir_index rest = kir_fixed(sum.constant);
      for (int i = 0; i < sum.count; i++)
        if (i != r && i != q) rest.terms[rest.count++] = sum.terms[i];
      return kir_add_scaled(k, rest, *rem.atom->index, rem.scale);
    }
  }
  return sum;
}

kir_index kir_add_scaled(kir_function *k, kir_index a, kir_index b, int64_t scale) {
  kir_index sum = kir_fixed(a.constant + scale * b.constant);
  for (int i = 0, j = 0; i < a.count || j < b.count;) {
    bool from_a = j == b.count || (i < a.count && a.terms[i].atom->id <= b.terms[j].atom->id);
    struct kir_term term = from_a ? a.terms[i++] : (struct kir_term){b.terms[j].atom, 0};
    if (j < b.count && b.terms[j].atom == term.atom) term.scale += scale * b.terms[j++].scale;
    if (term.scale == 0) continue;
    if (sum.count == KIR_MAX_TERMS) // too long: each side becomes one atom
      return kir_add_scaled(k, kir_atom(materialize(k, &a, PLAN_I64)),
                            kir_atom(materialize(k, &b, PLAN_I64)), scale);
    sum.terms[sum.count++] = term;
  }
  return rejoin(k, sum);
}

kir_index kir_dot(kir_function *k, const kir_index *at, const int64_t *strides, int rank) {
  kir_index sum = kir_fixed(0);
  for (int i = 0; i < rank; i++) sum = kir_add_scaled(k, sum, at[i], strides[i]);
  return sum;
}

kir_index kir_flatten(kir_function *k, const kir_index *at, const plan_shape *shape) {
  int64_t strides[PLAN_MAX_RANK];
  shape_strides(shape, strides);
  return kir_dot(k, at, strides, shape->rank);
}

void kir_unflatten(kir_function *k, kir_index flat, const plan_shape *shape, kir_index *out_at) {
  int64_t outer = shape_count(shape);
  for (int i = shape->rank - 1; i >= 0; i--) {
    outer /= shape->dims[i];
    out_at[i] = shape->dims[i] == 1 ? kir_fixed(0)
                : outer == 1        ? flat
                                    : kir_mod(k, flat, shape->dims[i]);
    if (outer > 1) flat = kir_div(k, flat, shape->dims[i]);
  }
}

// ---- Division ----

// a = factor * whole + rest, where the rest has the terms that `factor` doesn't divide, and its
// least value is in [0, factor).
typedef struct factored {
  kir_index whole, rest;
} factored;

static factored factor_out(const kir_index *a, int64_t factor) {
  factored f = {kir_fixed(0), kir_fixed(a->constant)};
  for (const struct kir_term *term = a->terms; term < a->terms + a->count; term++) {
    if (term->scale % factor == 0)
      f.whole.terms[f.whole.count++] = (struct kir_term){term->atom, term->scale / factor};
    else
      f.rest.terms[f.rest.count++] = *term;
  }
  f.whole.constant = floor_div(kir_least(&f.rest), factor);
  f.rest.constant -= factor * f.whole.constant;
  return f;
}

static kir_index divide_index(kir_function *k, kir_op op, const kir_index *a, int64_t divisor) {
  factored f = factor_out(a, divisor);
  kir_index result = op == KIR_QUOT ? f.whole : kir_fixed(0);
  int64_t most = kir_most(&f.rest);
  if (most < divisor && !kir_varies(&f.rest)) return op == KIR_QUOT ? result : f.rest;

  // (g x + y) / (g d) is x / d, if y is in [0, g).
  for (int i = 0; i < f.rest.count; i++) {
    int64_t g = gcd(divisor, f.rest.terms[i].scale);
    factored inner = factor_out(&f.rest, g);
    if (g == 1 || kir_most(&inner.rest) >= g || kir_varies(&inner.rest)) continue;
    kir_index smaller = divide_index(k, op, &inner.whole, divisor / g);
    return op == KIR_QUOT ? kir_add_scaled(k, result, smaller, 1)
                          : kir_add_scaled(k, inner.rest, smaller, g);
  }
  kir_value atom = {op,
                    .dtype = PLAN_I64,
                    .lanes = kir_index_lanes(&f.rest),
                    .index = &f.rest,
                    .constant.integer = divisor,
                    .bounded = true,
                    .most = op == KIR_QUOT ? most / divisor : divisor - 1};
  return kir_add_scaled(k, result, kir_atom(kir_make(k, atom)), 1);
}

kir_index kir_div(kir_function *k, kir_index a, int64_t divisor) {
  return divide_index(k, KIR_QUOT, &a, divisor);
}
kir_index kir_mod(kir_function *k, kir_index a, int64_t divisor) {
  return divide_index(k, KIR_REM, &a, divisor);
}

// ---- Comparing ----

static kir_index extreme(kir_function *k, ir_op op, kir_index a, kir_index b) {
  kir_index difference = kir_add_scaled(k, a, b, -1);
  bool may_decide = !kir_varies(&difference);
  bool is_below = kir_most(&difference) <= 0, is_above = kir_least(&difference) >= 0;
  if (may_decide && (op == OP_MIN ? is_below : is_above)) return a;
  if (may_decide && (op == OP_MIN ? is_above : is_below)) return b;
  return kir_index_of(
      k, kir_binary(k, op, kir_index_value(k, a, PLAN_I64), kir_index_value(k, b, PLAN_I64)));
}

kir_index kir_min(kir_function *k, kir_index a, kir_index b) { return extreme(k, OP_MIN, a, b); }
kir_index kir_max(kir_function *k, kir_index a, kir_index b) { return extreme(k, OP_MAX, a, b); }

kir_value *kir_within(kir_function *k, kir_index index, int64_t first, int64_t end) {
  int64_t least = kir_least(&index), most = kir_most(&index);
  if (least >= first && most < end) return NULL;
  bool is_narrow = min_i64(least, first) >= INT32_MIN && max_i64(most, end) <= INT32_MAX;
  plan_dtype dtype = is_narrow ? PLAN_I32 : PLAN_I64;
  kir_value *x = kir_index_value(k, index, dtype);
  kir_value *above = least < first ? kir_binary(k, OP_LE, kir_int(k, dtype, first), x) : NULL;
  return kir_both(k, above, most >= end ? kir_binary(k, OP_LT, x, kir_int(k, dtype, end)) : NULL);
}
