// Arithmetic: elementwise maths, reductions and products. Each op means what PyTorch's does.
//
// Operands broadcast, and must have one dtype and one graph, which owns the result. A call that
// breaks a rule leaves PLAN_BAD_SHAPE, PLAN_BAD_DTYPE or PLAN_INVALID_ARGUMENT on the graph and
// returns a poisoned value (see graph.h). Negative axes count from the end.
#ifndef GRADPLAN_OPS_H
#define GRADPLAN_OPS_H

#include <gradplan/graph.h>

PLAN_BEGIN_DECLS

// ---- Elementwise, on floats and integers. Integers wrap. ----

PLAN_API plan_value plan_neg(plan_value x);
PLAN_API plan_value plan_abs(plan_value x);
PLAN_API plan_value plan_square(plan_value x);
// -1, 0 or 1; 0 for a NaN.
PLAN_API plan_value plan_sign(plan_value x);
// These four leave integers as they are. plan_round takes halves to the even neighbour.
PLAN_API plan_value plan_floor(plan_value x);
PLAN_API plan_value plan_ceil(plan_value x);
PLAN_API plan_value plan_round(plan_value x);
PLAN_API plan_value plan_trunc(plan_value x);

PLAN_API plan_value plan_add(plan_value a, plan_value b);
PLAN_API plan_value plan_sub(plan_value a, plan_value b);
PLAN_API plan_value plan_mul(plan_value a, plan_value b);
// Integer quotients are truncated, as in C. For integers, in all four divisions, x / 0 is 0 with
// remainder x, and MIN / -1 is MIN with remainder 0.
PLAN_API plan_value plan_div(plan_value a, plan_value b);
// The remainder with the sign of `a`, as in C.
PLAN_API plan_value plan_fmod(plan_value a, plan_value b);
// The quotient rounded down and the remainder with the sign of `b`, as in Python.
PLAN_API plan_value plan_floor_div(plan_value a, plan_value b);
PLAN_API plan_value plan_remainder(plan_value a, plan_value b);
// NaN if either operand is. At a tie, each operand gets half of the gradient.
PLAN_API plan_value plan_maximum(plan_value a, plan_value b);
PLAN_API plan_value plan_minimum(plan_value a, plan_value b);
// Either bound may be PLAN_NONE. At a bound, x gets the whole gradient.
PLAN_API plan_value plan_clamp(plan_value x, plan_value low, plan_value high);

// ---- Elementwise, on floats ----

PLAN_API plan_value plan_reciprocal(plan_value x);
PLAN_API plan_value plan_sqrt(plan_value x);
PLAN_API plan_value plan_rsqrt(plan_value x);
PLAN_API plan_value plan_exp(plan_value x);
PLAN_API plan_value plan_expm1(plan_value x);
PLAN_API plan_value plan_log(plan_value x);
PLAN_API plan_value plan_log1p(plan_value x);
PLAN_API plan_value plan_sin(plan_value x);
PLAN_API plan_value plan_cos(plan_value x);
PLAN_API plan_value plan_tan(plan_value x);
PLAN_API plan_value plan_asin(plan_value x);
PLAN_API plan_value plan_acos(plan_value x);
PLAN_API plan_value plan_atan(plan_value x);
PLAN_API plan_value plan_sinh(plan_value x);
PLAN_API plan_value plan_cosh(plan_value x);
PLAN_API plan_value plan_tanh(plan_value x);
PLAN_API plan_value plan_asinh(plan_value x);
PLAN_API plan_value plan_acosh(plan_value x);
PLAN_API plan_value plan_atanh(plan_value x);
PLAN_API plan_value plan_erf(plan_value x);
PLAN_API plan_value plan_erfc(plan_value x);
PLAN_API plan_value plan_erfinv(plan_value x);
// log |Gamma(x)|, its derivative, and derivative `n` of that, for n from 0 to 170.
PLAN_API plan_value plan_lgamma(plan_value x);
PLAN_API plan_value plan_digamma(plan_value x);
PLAN_API plan_value plan_polygamma(int64_t n, plan_value x);
// The number of their dtype that is next to `from` on the way to `to`.
PLAN_API plan_value plan_nextafter(plan_value from, plan_value to);
PLAN_API plan_value plan_pow(plan_value base, plan_value exponent);
PLAN_API plan_value plan_atan2(plan_value y, plan_value x);

// ---- Activations, on floats; plan_relu takes integers too ----

PLAN_API plan_value plan_relu(plan_value x);
PLAN_API plan_value plan_leaky_relu(plan_value x, double slope);
PLAN_API plan_value plan_elu(plan_value x, double alpha);
PLAN_API plan_value plan_sigmoid(plan_value x);
PLAN_API plan_value plan_log_sigmoid(plan_value x);
PLAN_API plan_value plan_softplus(plan_value x);
PLAN_API plan_value plan_silu(plan_value x);
// The exact GELU, and its tanh approximation.
PLAN_API plan_value plan_gelu(plan_value x);
PLAN_API plan_value plan_gelu_tanh(plan_value x);
// Along one axis; the shape stays. A row of -inf gives NaN.
PLAN_API plan_value plan_softmax(plan_value x, int64_t axis);
PLAN_API plan_value plan_log_softmax(plan_value x, int64_t axis);

// ---- Comparisons, which give bool; logic; casts ----

PLAN_API plan_value plan_eq(plan_value a, plan_value b);
PLAN_API plan_value plan_ne(plan_value a, plan_value b);
PLAN_API plan_value plan_lt(plan_value a, plan_value b);
PLAN_API plan_value plan_le(plan_value a, plan_value b);
PLAN_API plan_value plan_gt(plan_value a, plan_value b);
PLAN_API plan_value plan_ge(plan_value a, plan_value b);
PLAN_API plan_value plan_is_nan(plan_value x);
PLAN_API plan_value plan_is_finite(plan_value x);

// Logical on bool, and bitwise on integers.
PLAN_API plan_value plan_not(plan_value x);
PLAN_API plan_value plan_and(plan_value a, plan_value b);
PLAN_API plan_value plan_or(plan_value a, plan_value b);
PLAN_API plan_value plan_xor(plan_value a, plan_value b);
// On integers. Both shift zeros in, and take the count modulo the width.
PLAN_API plan_value plan_shift_left(plan_value x, plan_value count);
PLAN_API plan_value plan_shift_right(plan_value x, plan_value count);

// `a` where the bool `condition` holds, and `b` elsewhere.
PLAN_API plan_value plan_where(plan_value condition, plan_value a, plan_value b);
// Float to integer truncates and saturates, with 0 for a NaN. Integers wrap. To bool is x != 0.
PLAN_API plan_value plan_cast(plan_value x, plan_dtype dtype);
// The same bits as another dtype; neither may be bool. A smaller dtype adds a last axis with each
// element's parts, the lowest first, and a larger one takes such an axis away. It has no gradient.
PLAN_API plan_value plan_bitcast(plan_value x, plan_dtype dtype);

// x, if every element of the bool `condition`, of any shape, holds. If not, the run fails with
// PLAN_ASSERTION_FAILED and a copy of `message`, and leaves the state as it was. An entry makes the
// check only if it needs this result, or a gradient that passes through it.
PLAN_API plan_value plan_assert(plan_value x, plan_value condition, const char *message);

// ---- Reductions ----

// Of every element, as a scalar.
PLAN_API plan_value plan_sum(plan_value x);
PLAN_API plan_value plan_mean(plan_value x);

// Over PLAN_AXES(...) or PLAN_ALL_AXES. With `keep`, those axes stay with size 1. The dtype stays,
// except that sums and products of bool and of integers under 32 bits are i64.
PLAN_API plan_value plan_sum_over(plan_value x, plan_shape axes, bool keep);
PLAN_API plan_value plan_product_over(plan_value x, plan_shape axes, bool keep);
// NaN if any element is. Ties share the gradient. On bool, these are `any` and `all`. Over no
// elements, they give the dtype's lowest and highest value.
PLAN_API plan_value plan_max_over(plan_value x, plan_shape axes, bool keep);
PLAN_API plan_value plan_min_over(plan_value x, plan_shape axes, bool keep);
// The i64 position of the first extreme, counted row-major over `axes`, which cannot be empty.
PLAN_API plan_value plan_argmax_over(plan_value x, plan_shape axes, bool keep);
PLAN_API plan_value plan_argmin_over(plan_value x, plan_shape axes, bool keep);
// These four take floats. The norm is L2. The variance divides by n - correction (PyTorch's
// default correction is 1).
PLAN_API plan_value plan_mean_over(plan_value x, plan_shape axes, bool keep);
PLAN_API plan_value plan_norm_over(plan_value x, plan_shape axes, bool keep);
PLAN_API plan_value plan_logsumexp_over(plan_value x, plan_shape axes, bool keep);
PLAN_API plan_value plan_variance_over(plan_value x, plan_shape axes, bool keep, double correction);

// ---- Running totals along an axis. The shape stays. Any `out_indices` may be NULL. ----

// bool and integers under 32 bits give i64.
PLAN_API plan_value plan_cumsum(plan_value x, int64_t axis);
PLAN_API plan_value plan_cumprod(plan_value x, int64_t axis);
// With the i64 position of each: the last of equals, which gets the gradient. A NaN stays.
PLAN_API plan_value plan_cummax(plan_value x, int64_t axis, plan_value *out_indices);
PLAN_API plan_value plan_cummin(plan_value x, int64_t axis, plan_value *out_indices);
// log(cumsum(exp(x))) of floats, without overflow.
PLAN_API plan_value plan_logcumsumexp(plan_value x, int64_t axis);

// ---- Sorting along an axis, of any dtype. Equal elements keep their order, a NaN is above every
// number, and positions are i64. ----

PLAN_API plan_value plan_sort(plan_value x, int64_t axis, bool descending, plan_value *out_indices);
PLAN_API plan_value plan_argsort(plan_value x, int64_t axis, bool descending);
// The `k` largest elements, largest first, or the least, least first.
PLAN_API plan_value plan_top_k(plan_value x, int64_t k, int64_t axis, plan_value *out_indices);
PLAN_API plan_value plan_bottom_k(plan_value x, int64_t k, int64_t axis, plan_value *out_indices);
// For each of `values`, how many elements of the ascending `sorted` are below it, or with `right`,
// not above it. `sorted` is [n]; or [..., n], with a line for each of `values` [..., m].
PLAN_API plan_value plan_searchsorted(plan_value sorted, plan_value values, bool right);

// ---- Products, of floats ----

// [..., m, k] x [..., k, n] gives [..., m, n]; the leading axes broadcast. A vector is a row on the
// left and a column on the right, and that axis is dropped from the result. Both are floats of one
// dtype; or u8 or i8 in any mix, whose products are summed exactly into i32.
PLAN_API plan_value plan_matmul(plan_value a, plan_value b);
// An Einstein sum such as "bij,bjk->bik", with "...", repeated labels and an implicit result as in
// PyTorch. The `count` operands are contracted from left to right.
PLAN_API plan_value plan_einsum(const char *equation, const plan_value *operands, size_t count);

PLAN_END_DECLS

#endif
