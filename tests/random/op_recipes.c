// Recipes for elementwise ops, movement and reductions. Each takes a value of any shape.
//
// C leaves the order of a call's arguments open, so a call draws at most one random argument: a
// seed then means the same graph under every compiler.
#include "tests/random/generator.h"

#include "ir/type.h"

typedef plan_value unary_op(plan_value x);
typedef plan_value binary_op(plan_value a, plan_value b);
typedef plan_value reduction_op(plan_value x, plan_shape axes, bool keep);

// ---- Elementwise ----

static plan_value above_one(plan_value x) { return plan_add(plan_square(x), number(1)); }

static plan_value smooth_unary(generator *gen, plan_value x) {
  static unary_op *const anywhere[] = {plan_sin,      plan_cos,  plan_tanh,       plan_erf,
                                       plan_sigmoid,  plan_silu, plan_gelu,       plan_gelu_tanh,
                                       plan_softplus, plan_atan, plan_log_sigmoid};
  static unary_op *const on_positives[] = {plan_log, plan_log1p, plan_sqrt, plan_rsqrt,
                                           plan_reciprocal};
  static unary_op *const on_units[] = {plan_exp, plan_expm1, plan_sinh, plan_cosh, plan_tan};
  (void)gen;
  if (one_in(4)) return ONE_OF(on_positives)(above_one(x));
  return one_in(4) ? ONE_OF(on_units)(plan_sin(x)) : ONE_OF(anywhere)(x);
}

static plan_value smooth_binary(generator *gen, plan_value x) {
  plan_value y = partner(gen, plan_value_shape(x));
  if (one_in(4)) return plan_pow(above_one(x), plan_sin(y));
  return (one_in(4) ? plan_atan2 : plan_div)(x, above_one(y));
}

static plan_value arithmetic(generator *gen, plan_value x) {
  static binary_op *const ops[] = {plan_add, plan_add, plan_sub, plan_mul, plan_mul};
  static const double numbers[] = {0, 1, -1, 2, 0.5, 3};
  if (one_in(10)) return plan_neg(x);
  plan_value y = one_in(5) ? number(ONE_OF(numbers)) : partner(gen, plan_value_shape(x));
  binary_op *op = ONE_OF(ops);
  return one_in(2) ? op(x, y) : op(y, x);
}

static plan_value jumpy(generator *gen, plan_value x) {
  static unary_op *const unary[] = {plan_relu,  plan_relu, plan_relu,  plan_abs,  plan_sign,
                                    plan_floor, plan_ceil, plan_round, plan_trunc};
  static binary_op *const divisions[] = {plan_fmod, plan_remainder, plan_floor_div};
  if (one_in(2)) return ONE_OF(unary)(x);
  plan_value y = partner(gen, plan_value_shape(x));
  if (one_in(4)) return plan_clamp(x, y, number(1));
  if (one_in(4)) return ONE_OF(divisions)(x, number(0.75));
  return (one_in(2) ? plan_maximum : plan_minimum)(x, y);
}

static plan_value any_comparison(plan_value a, plan_value b) {
  static binary_op *const ops[] = {plan_eq, plan_ne, plan_lt, plan_le, plan_gt, plan_ge};
  return ONE_OF(ops)(a, b);
}

static plan_value choice(generator *gen, plan_value x) {
  static binary_op *const logic[] = {plan_and, plan_or, plan_xor};
  plan_shape shape = plan_value_shape(x);
  plan_value condition = any_comparison(x, partner(gen, shape));
  if (one_in(2)) {
    plan_value mask = plan_not(test_random(PLAN_BOOL, shape, 0, 2));
    condition = ONE_OF(logic)(condition, mask);
  }
  if (one_in(3)) expect_exactly(gen, condition);
  return plan_where(condition, x, partner(gen, shape));
}

static plan_value other_float(generator *gen, plan_value x) {
  static const plan_dtype dtypes[] = {PLAN_F32, PLAN_F64, PLAN_F16, PLAN_BF16};
  plan_dtype dtype = ONE_OF(dtypes);
  plan_value y = plan_neg(plan_cast(x, dtype));
  expect_exactly(gen, y);
  // A narrower dtype would round the gradient.
  return plan_cast(dtype == PLAN_F64 ? y : plan_stop_gradient(y), gen->dtype);
}

// ---- Movement ----

static plan_value reshape(generator *gen, plan_value x) {
  (void)gen;
  return with_rank(with_rank(x, (int)test_integer(1, 2)), (int)test_integer(1, 5));
}

static plan_value permute(generator *gen, plan_value x) {
  (void)gen;
  plan_shape order = {.rank = rank_of(x)};
  for (int i = 0; i < order.rank; i++) {
    int64_t other = test_integer(0, i);
    order.dims[i] = order.dims[other];
    order.dims[other] = i;
  }
  return plan_permute(x, order);
}

static plan_value expand(generator *gen, plan_value x) {
  (void)gen;
  if (rank_of(x) < 5) x = plan_unsqueeze(x, test_integer(0, rank_of(x)));
  plan_shape shape = plan_value_shape(x);
  for (int i = 0; i < shape.rank; i++)
    if (shape.dims[i] == 1) shape.dims[i] = test_integer(1, 3);
  return plan_expand(x, shape);
}

static plan_value slice(generator *gen, plan_value x) {
  (void)gen;
  x = with_axes(x);
  int64_t axis = any_axis(x), length = plan_dim(x, axis), step = test_integer(1, 3);
  int64_t low = test_integer(0, length / 2), high = length - test_integer(0, length / 3);
  if (one_in(5)) return plan_roll(x, axis, low);
  if (one_in(5)) return plan_flip(x, PLAN_AXES(axis));
  return one_in(3) ? plan_slice(x, axis, high, low, -step) : plan_slice(x, axis, low, high, step);
}

static plan_value pad(generator *gen, plan_value x) {
  (void)gen;
  x = with_axes(x);
  int64_t axis = any_axis(x), before = test_integer(0, 3), after = test_integer(0, 3);
  if (plan_dim(x, axis) > 3 && one_in(3))
    return plan_pad_edges(x, axis, before, after, (plan_pad_mode)test_integer(0, 2));
  if (rank_of(x) >= 2 && one_in(4)) return plan_tril(x, before - after);
  return plan_pad(x, axis, before, after, (double)test_integer(-1, 1));
}

static plan_value concat(generator *gen, plan_value x) {
  x = with_axes(x);
  int64_t axis = any_axis(x), count = test_integer(2, 4);
  plan_value parts[4];
  for (int i = 0; i < count; i++) {
    plan_shape shape = plan_value_shape(x);
    shape.dims[axis] = test_integer(0, 5);
    parts[i] = one_in(2) ? x : plan_expand(partner(gen, shape), shape);
  }
  return plan_concat(parts, (size_t)count, axis);
}

// `x` with one axis resized at random, but not beyond a few times its size.
static plan_shape resized(const generator *gen, plan_value x, int64_t axis) {
  plan_shape shape = plan_value_shape(x);
  int64_t size = any_size(gen);
  shape.dims[axis] = one_in(2) ? shape.dims[axis] : min_i64(size, 3 * shape.dims[axis]);
  return shape;
}

static plan_value any_indices(plan_shape shape, int64_t count) {
  static const plan_dtype dtypes[] = {PLAN_I64, PLAN_I32, PLAN_I8, PLAN_U16, PLAN_U64};
  return test_random(ONE_OF(dtypes), shape, 0, (double)count);
}

static plan_value gather(generator *gen, plan_value x) {
  x = with_axes(x);
  int64_t axis = any_axis(x), length = plan_dim(x, axis);
  plan_shape shape = resized(gen, x, axis);
  if (one_in(2)) return plan_gather(x, axis, any_indices(shape, length));
  return plan_index_select(x, axis, any_indices(PLAN_SHAPE(shape.dims[axis]), length));
}

static plan_value scatter(generator *gen, plan_value x) {
  x = with_axes(x);
  int64_t axis = any_axis(x);
  plan_shape shape = resized(gen, x, axis);
  plan_value index = any_indices(shape, plan_dim(x, axis));
  plan_value source = plan_expand(partner(gen, shape), shape);
  return (one_in(2) ? plan_scatter : plan_scatter_add)(x, axis, index, source);
}

static plan_value several_axes(generator *gen, plan_value x) {
  x = with_axes(x);
  if (count_of(x) == 0 || rank_of(x) > 5) return x;
  plan_shape axes = PLAN_AXES(any_axis(x)), listed = PLAN_SHAPE(test_integer(1, 5));
  int64_t other = any_axis(x);
  if ((other - axes.dims[0]) % rank_of(x)) shape_append(&axes, other);
  plan_index_options options = {(plan_bounds)test_integer(0, PLAN_BOUNDS_DROP),
                                (plan_combiner)test_integer(0, PLAN_COMBINE_ADD), one_in(2)};
  plan_value at[2];
  for (int i = 0; i < axes.rank; i++) {
    double size = (double)plan_dim(x, axes.dims[i]), beyond = options.bounds ? 2 : 0;
    at[i] = test_random(PLAN_I32, listed, options.from_end ? -size : -beyond, size + beyond);
  }
  plan_value part = plan_index(x, axes, at, &options);
  if (one_in(2)) return part;
  if (!dtype_is_half(gen->dtype) && one_in(3)) {
    options.combine = PLAN_COMBINE_MUL;
    part = plan_cos(part);
  } else {
    part = plan_expand(partner(gen, plan_value_shape(part)), plan_value_shape(part));
  }
  return plan_index_put(x, axes, at, part, &options);
}

static plan_value at_run_time(generator *gen, plan_value x) {
  x = with_axes(x);
  plan_shape part = plan_value_shape(x);
  int64_t axis = any_axis(x), length = part.dims[axis];
  part.dims[axis] = test_integer(min_i64(1, length), length);
  plan_value start = any_indices(PLAN_SCALAR, length - part.dims[axis] + 1);
  if (one_in(2)) return plan_slice_at(x, axis, start, part.dims[axis]);
  return plan_update_at(x, axis, start, plan_expand(partner(gen, part), part));
}

static plan_value any_view(generator *gen, plan_value x) {
  static plan_value (*const views[])(generator *, plan_value) = {reshape, permute, expand, slice,
                                                                 gather};
  return ONE_OF(views)(gen, x);
}

// ---- Reductions ----

static plan_value over_any_axes(reduction_op *op, plan_value x) {
  plan_shape axes = {0};
  for (int i = 0; i < rank_of(x); i++)
    if (one_in(2)) shape_append(&axes, i);
  if (axes.rank == 0 && rank_of(x) > 0 && !one_in(3)) shape_append(&axes, any_axis(x));
  return op(x, axes, !one_in(3));
}

static plan_value sum(generator *gen, plan_value x) {
  (void)gen;
  if (rank_of(x) > 0 && one_in(5)) return plan_cumsum(x, any_axis(x));
  return over_any_axes(plan_sum_over, x);
}

static plan_value variance(plan_value x, plan_shape axes, bool keep) {
  return plan_variance_over(x, axes, keep, 0);
}

static plan_value statistic(generator *gen, plan_value x) {
  static reduction_op *const ops[] = {plan_mean_over, plan_mean_over, variance,
                                      plan_logsumexp_over};
  if (count_of(x) == 0) return x;
  if (one_in(6)) return over_any_axes(plan_norm_over, above_one(x));
  if (count_of(x) < 200 && !dtype_is_half(gen->dtype) && one_in(4))
    return over_any_axes(plan_product_over, plan_cos(plan_mul(plan_sin(x), number(0.5))));
  return over_any_axes(ONE_OF(ops), x);
}

static plan_value extreme(generator *gen, plan_value x) {
  if (count_of(x) == 0) return x;
  if (one_in(3))
    expect_exactly(gen, over_any_axes(one_in(2) ? plan_argmax_over : plan_argmin_over, x));
  if (rank_of(x) > 0 && one_in(6)) {
    int64_t axis = any_axis(x);
    plan_value places, best = plan_top_k(x, min_i64(2, plan_dim(x, axis)), axis, &places);
    expect_exactly(gen, places);
    return best;
  }
  return over_any_axes(one_in(2) ? plan_max_over : plan_min_over, x);
}

static plan_value running(generator *gen, plan_value x) {
  x = with_axes(x);
  if (dtype_is_half(gen->dtype) || count_of(x) > 2000 || one_in(2))
    return plan_logcumsumexp(x, any_axis(x));
  return plan_cumprod(plan_cos(plan_mul(plan_sin(x), number(0.5))), any_axis(x));
}

static plan_value in_order(generator *gen, plan_value x) {
  x = with_axes(x);
  int64_t axis = any_axis(x), kind = test_integer(0, 3);
  plan_value places, y;
  if (kind == 0) {
    y = plan_sort(x, axis, one_in(2), &places);
  } else if (kind == 1) {
    y = (one_in(2) ? plan_cummax : plan_cummin)(x, axis, &places);
  } else if (kind == 2) {
    y = plan_sort(x, -1, false, NULL);
    places = plan_searchsorted(y, x, one_in(2));
  } else {
    places = test_random(PLAN_I64, PLAN_SHAPE(plan_dim(x, axis)), -1, 3);
    plan_index_options options = {PLAN_BOUNDS_DROP,
                                  one_in(2) ? PLAN_COMBINE_MAX : PLAN_COMBINE_MIN};
    y = plan_index_put(x, PLAN_AXES(axis), &places, plan_neg(x), &options);
  }
  expect_exactly(gen, places);
  return plan_assert(y, plan_ge(places, number(-1)), "a place is negative");
}

static plan_value special(generator *gen, plan_value x) {
  (void)gen;
  switch (test_integer(0, 4)) {
  case 0: return plan_erfc(x);
  case 1: return plan_erfinv(plan_mul(plan_sin(x), number(0.8)));
  case 2: return plan_lgamma(above_one(plan_sin(x)));
  case 3: return plan_digamma(above_one(x));
  default: return plan_pow(above_one(plan_sin(x)), number((double)test_integer(-12, 3) / 2));
  }
}

// ---- Integers, which wrap, and random bits ----

static plan_value any_integers(plan_dtype dtype, plan_shape shape) {
  if (one_in(2)) return test_random(dtype, shape, -2, 4);
  uint64_t *bits = test_alloc((size_t)plan_shape_count(shape) * sizeof *bits);
  for (int64_t i = 0; i < plan_shape_count(shape); i++) bits[i] = test_random_bits();
  return test_input_bytes(dtype, shape, bits);
}

static plan_value integers(generator *gen, plan_value x) {
  static const plan_dtype dtypes[] = {PLAN_I8, PLAN_I16, PLAN_I32, PLAN_I64,
                                      PLAN_U8, PLAN_U16, PLAN_U32, PLAN_U64};
  static binary_op *const ops[] = {
      plan_add,     plan_sub,     plan_mul, plan_div, plan_fmod, plan_floor_div,  plan_remainder,
      plan_maximum, plan_minimum, plan_and, plan_or,  plan_xor,  plan_shift_left, plan_shift_right};
  static reduction_op *const reductions[] = {plan_sum_over, plan_product_over, plan_max_over,
                                             plan_min_over};
  plan_value n = plan_cast(plan_mul(x, number(4)), ONE_OF(dtypes));
  for (int64_t steps = test_integer(1, 4); steps > 0; steps--) {
    plan_value other = any_integers(plan_value_dtype(n), plan_value_shape(n));
    binary_op *op = ONE_OF(ops);
    n = one_in(2) ? op(n, other) : op(other, n);
    if (one_in(6)) n = (one_in(2) ? plan_abs : plan_neg)(n);
    if (one_in(6)) n = plan_cast(n, ONE_OF(dtypes));
    if (one_in(6)) n = plan_bitcast(n, dtype_unsigned(plan_value_dtype(n)));
    if (one_in(6) && count_of(n) <= count_of(x)) n = any_view(gen, n);
    if (one_in(6)) n = over_any_axes(ONE_OF(reductions), n);
  }
  expect_exactly(gen, n);
  if (one_in(3)) expect_exactly(gen, plan_cast(n, one_in(2) ? PLAN_F32 : PLAN_F64));
  if (one_in(3)) expect_exactly(gen, over_any_axes(plan_max_over, any_comparison(n, number(1))));
  return plan_cast(plan_and(n, number(3)), gen->dtype);
}

static plan_value random_mask(generator *gen, plan_value x) {
  plan_value key = any_integers(PLAN_I64, PLAN_SCALAR);
  if (one_in(2)) expect_exactly(gen, plan_random_uniform(key, PLAN_F32, plan_value_shape(x)));
  return plan_where(plan_random_bernoulli(key, plan_value_shape(x), 0.7), x, number(0));
}

const recipe op_recipes[] = {{"smooth_unary", smooth_unary, SMOOTH, 8},
                             {"smooth_binary", smooth_binary, SMOOTH, 3},
                             {"arithmetic", arithmetic, ARITHMETIC, 14},
                             {"jumpy", jumpy, JUMPY, 6},
                             {"choice", choice, JUMPY, 3},
                             {"other_float", other_float, JUMPY, 1},
                             {"reshape", reshape, ARITHMETIC, 4},
                             {"permute", permute, ARITHMETIC, 5},
                             {"expand", expand, ARITHMETIC, 2},
                             {"slice", slice, ARITHMETIC, 4},
                             {"pad", pad, ARITHMETIC, 3},
                             {"concat", concat, ARITHMETIC, 3},
                             {"gather", gather, ARITHMETIC, 2},
                             {"scatter", scatter, ARITHMETIC, 2},
                             {"at_run_time", at_run_time, ARITHMETIC, 2},
                             {"sum", sum, ARITHMETIC, 5},
                             {"statistic", statistic, SMOOTH, 4},
                             {"extreme", extreme, JUMPY, 3},
                             {"several_axes", several_axes, SMOOTH, 2},
                             {"running", running, SMOOTH, 1},
                             {"in_order", in_order, JUMPY, 2},
                             {"special", special, SMOOTH, 2},
                             {"integers", integers, JUMPY, 3},
                             {"random_mask", random_mask, ARITHMETIC, 1},
                             {0}};
