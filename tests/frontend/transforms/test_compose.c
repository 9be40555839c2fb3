// Every transform over every other, on functions that between them use each kind of op and of
// control node. The references are finite differences, and plain loops over slices.
#include "ir/base/memory.h"
#include "tests/frontend/transforms/shorthand.h"

// ---- The functions, each of two tensors ----

RECORDER(elementwise) {
  plan_value positive = plan_add(plan_square(in[0]), number(0.5));
  plan_value angle = plan_atan2(in[1], plan_sqrt(positive));
  plan_value smooth =
      plan_add(plan_pow(positive, in[1]), plan_div(plan_erf(in[0]), plan_exp(angle)));
  out[0] = plan_where(plan_lt(in[0], in[1]), smooth,
                      plan_maximum(plan_log1p(positive), plan_gelu(in[1])));
}

RECORDER(views) {
  plan_value parts[] = {plan_flip(plan_slice(in[0], 1, 0, 4, 2), PLAN_AXES(0)),
                        plan_pad(plan_transpose(in[1], 0, 1), 1, 1, 2, 0.5)};
  out[0] = plan_sin(plan_cumsum(plan_reshape(plan_concat(parts, 2, 1), PLAN_SHAPE(7, 3)), 0));
}

RECORDER(reductions) {
  plan_value x = plan_mul(in[0], in[1]);
  plan_value spread =
      plan_add(plan_variance_over(x, PLAN_AXES(1), true, 0), plan_norm_over(x, PLAN_AXES(0), true));
  plan_value peaks =
      plan_mul(plan_max_over(x, PLAN_AXES(1), true), plan_logsumexp_over(x, PLAN_ALL_AXES, true));
  out[0] = plan_add(plan_mul(spread, peaks), plan_product_over(x, PLAN_AXES(0), false));
}

// The indices depend on `b`, and so are batched when it is.
RECORDER(indexing) {
  plan_value index = plan_cast(plan_mul(plan_abs(in[1]), number(3.99)), PLAN_I64);
  plan_value picked = plan_mul(plan_gather(in[0], 1, index), in[1]);
  out[0] =
      plan_mul(plan_scatter(in[0], 1, index, picked), plan_scatter_add(in[0], 1, index, picked));
}

RECORDER(runs) {
  plan_value start = plan_argmax_over(in[1], PLAN_ALL_AXES, false);
  plan_value run = plan_mul(plan_slice_at(in[0], 1, start, 3), in[1]);
  out[0] = plan_square(plan_update_at(in[0], 1, plan_sub(number(2), start), run));
}

RECORDER(product) { out[0] = plan_log_softmax(plan_matmul(in[0], in[1]), -1); }

RECORDER(attention) {
  plan_attention_options options = {.causal = true};
  out[0] = plan_attention(in[0], in[1], plan_tanh(in[1]), &options);
}

RECORDER(convolution) {
  plan_conv_options options = {.stride = PLAN_SHAPE(2, 1),
                               .padding = PLAN_SHAPE(1, 1),
                               .dilation = PLAN_SHAPE(1, 2),
                               .groups = 2};
  plan_value y = plan_tanh(plan_conv_with(in[0], in[1], PLAN_NONE, &options));
  out[0] = plan_conv_transpose_with(y, in[1], PLAN_NONE, &options);
}

RECORDER(pools) {
  plan_pool_options options = {.stride = PLAN_SHAPE(2, 1), .padding = PLAN_SHAPE(1, 1)};
  plan_value x = plan_sin(plan_mul(in[0], in[1]));
  plan_value columns = plan_square(plan_unfold(x, PLAN_SHAPE(2, 2), NULL));
  x = plan_add(x, plan_fold(columns, PLAN_SHAPE(4, 3), PLAN_SHAPE(2, 2), NULL));
  out[0] = plan_mul(plan_max_pool(x, PLAN_SHAPE(2, 2), &options),
                    plan_avg_pool(x, PLAN_SHAPE(2, 2), &options));
}

RECORDER(norms) {
  plan_value x = plan_batch_norm_with(in[0], PLAN_NONE, PLAN_NONE, in[1], PLAN_NONE, 1e-3);
  out[0] = plan_layer_norm_with(plan_sigmoid(x), 1, PLAN_NONE, PLAN_NONE, 1e-3);
}

// Carries a state and a counter, scans over rows, and reaches a matrix through its context.
RECORDER(recurrence) {
  const plan_value *weight = context;
  out[0] = plan_tanh(plan_add(plan_matmul(in[0], *weight), in[2]));
  out[1] = plan_add(in[1], number(1));
  out[2] = plan_mul(in[0], plan_cast(in[1], PLAN_F64));
}

RECORDER(scan) {
  plan_value weight = in[1], results[3];
  plan_value args[] = {plan_full(test_graph(), PLAN_F64, PLAN_SHAPE(3), 0.3),
                       plan_full(test_graph(), PLAN_I32, PLAN_SCALAR, 1), in[0]};
  plan_scan(test_graph(), plan_function_of(recurrence, &weight, 3, 3), args, 2, 4,
            &(plan_scan_options){.reverse = true}, results);
  out[0] = plan_add(results[2], results[0]);
}

RECORDER(multiply) { out[0] = plan_mul(plan_sin(in[0]), in[1]); }
RECORDER(cube_first) { out[0] = plan_mul(plan_square(in[0]), in[0]); }
RECORDER(contract) { out[0] = plan_tanh(plan_matmul(in[0], in[1])); }

static plan_value is_positive(plan_value x) { return plan_gt(plan_sum(x), number(0)); }

RECORDER(cheap_cond) {
  plan_cond(is_positive(in[0]), function(multiply, 2, 1), function(cube_first, 2, 1), in, out);
}

RECORDER(costly_cond) {
  plan_cond(is_positive(in[0]), function(multiply, 2, 1), function(contract, 2, 1), in, out);
}

RECORDER(outer_step) {
  plan_value inner[2] = {in[0], *(const plan_value *)context};
  costly_cond(NULL, inner, &inner[0]);
  scan(NULL, VALUES(plan_pad(inner[0], 0, 0, 1, 0.2), inner[1]), &inner[0]);
  out[0] = plan_slice(inner[0], 0, 0, 3, 1);
}

RECORDER(nested) {
  plan_value weight = in[1];
  plan_scan(test_graph(), plan_function_of(outer_step, &weight, 1, 1), in, 1, 2, NULL, out);
}

RECORDER(remat) { plan_remat(function(contract, 2, 1), in, out); }

// in: a, b, y, dy.
RECORDER(multiply_backward) {
  out[0] = plan_mul(in[3], plan_mul(plan_cos(in[0]), in[1]));
  out[1] = plan_mul(in[3], plan_sin(in[0]));
}

RECORDER(custom_derivative) {
  plan_custom_vjp(function(multiply, 2, 1), function(multiply_backward, 4, 2), in, out);
}

#define SHAPE(...)                                                                                 \
  {                                                                                                \
    sizeof((int[]){__VA_ARGS__}) / sizeof(int), { __VA_ARGS__ }                                    \
  }

static const struct {
  plan_recorder *record;
  plan_shape shapes[2];
} cases[] = {
    {elementwise, {SHAPE(2, 3), SHAPE(3)}},
    {views, {SHAPE(3, 4), SHAPE(2, 3)}},
    {reductions, {SHAPE(3, 4), SHAPE(4)}},
    {indexing, {SHAPE(2, 4), SHAPE(2, 5)}},
    {runs, {SHAPE(2, 5), SHAPE(3)}},
    {product, {SHAPE(2, 3), SHAPE(3, 4)}},
    {attention, {SHAPE(2, 3, 2), SHAPE(2, 3, 2)}},
    {convolution, {SHAPE(2, 4, 4, 3), SHAPE(2, 2, 2, 2)}},
    {pools, {SHAPE(1, 2, 4, 3), SHAPE(3)}},
    {norms, {SHAPE(3, 2, 4), SHAPE(2)}},
    {scan, {SHAPE(4, 3), SHAPE(3, 3)}},
    {cheap_cond, {SHAPE(3), SHAPE(3)}},
    {costly_cond, {SHAPE(3, 3), SHAPE(3, 3)}},
    {nested, {SHAPE(3, 3), SHAPE(3, 3)}},
    {remat, {SHAPE(2, 3), SHAPE(3, 2)}},
    {custom_derivative, {SHAPE(3), SHAPE(3)}},
};

static plan_value apply(int row, plan_value a, plan_value b) {
  plan_value y;
  cases[row].record(NULL, VALUES(a, b), &y);
  return y;
}

static plan_value flatten_both(const plan_value *pair) {
  plan_shape line = PLAN_SHAPE(-1);
  return plan_concat(VALUES(plan_reshape(pair[0], line), plan_reshape(pair[1], line)), 2, 0);
}

// Both gradients of a fixed, nonlinear measure of y.
static plan_value gradients(plan_value y, const plan_value *wrt) {
  plan_value grads[2];
  plan_grad(plan_sum(plan_sin(y)), wrt, 2, grads);
  return flatten_both(grads);
}

// ---- Derivatives ----

TEST_ROWS(derivatives_match_finite_differences, COUNT_OF(cases)) {
  plan_value x[] = {random_f64(cases[row].shapes[0]), random_f64(cases[row].shapes[1])};
  plan_value y = apply(row, x[0], x[1]), first = gradients(y, x), tangent;
  ASSERT_GRADIENTS(y, x[0], x[1]);
  ASSERT_GRADIENTS(first, x[0], x[1]);
  ASSERT_GRADIENTS(gradients(plan_mul(first, number(0.1)), x), x[0], x[1]);
  plan_jvp(&y, 1, x, VALUES(random_like(x[0]), random_like(x[1])), 2, &tangent);
  ASSERT_GRADIENTS(tangent, x[0], x[1]);
}

// <u, J t> = <J' u, t>, for the function and for its gradient.
TEST_ROWS_BACKENDS(forward_mode_is_the_transpose_of_reverse_mode, COUNT_OF(cases)) {
  plan_value x[] = {random_f64(cases[row].shapes[0]), random_f64(cases[row].shapes[1])};
  plan_value t[] = {random_like(x[0]), random_like(x[1])}, y = apply(row, x[0], x[1]);
  plan_value ys[] = {y, gradients(y, x)}, u[] = {random_like(ys[0]), random_like(ys[1])};
  plan_value forward[2], reverse[2], products[2];
  plan_jvp(ys, 2, x, t, 2, forward);
  plan_vjp(ys, u, 2, x, 2, reverse);
  plan_hvp(plan_sum(plan_sin(y)), x, t, 2, products);
  ASSERT_PAIRS(dot(flatten_both(u), flatten_both(forward)),
               dot(flatten_both(reverse), flatten_both(t)), flatten_both(products), forward[1]);
}

// ---- vmap ----

#define SLICES 3

typedef struct mapping {
  int row;
  plan_value shared[2]; // PLAN_NONE for an operand that is mapped
} mapping;

// The value, and both gradients for this slice alone.
RECORDER(value_and_gradients) {
  const mapping *m = context;
  plan_value x[2];
  for (int i = 0; i < 2; i++) x[i] = m->shared[i].handle ? m->shared[i] : in[i];
  out[0] = apply(m->row, x[0], x[1]);
  out[1] = gradients(out[0], x);
}

static plan_value random_stack(plan_shape slice) {
  plan_shape shape = {slice.rank + 1, {SLICES}};
  for (int i = 0; i < slice.rank; i++) shape.dims[i + 1] = slice.dims[i];
  return random_f64(shape);
}

static void check_mapping(int row, int shared) {
  mapping m = {row};
  plan_value stacks[2], wrt[2], mapped[2], values[SLICES], grads[SLICES];
  for (int i = 0; i < 2; i++) wrt[i] = stacks[i] = random_stack(cases[row].shapes[i]);
  if (shared >= 0) wrt[shared] = m.shared[shared] = random_f64(cases[row].shapes[shared]);
  plan_vmap(plan_function_of(value_and_gradients, &m, 2, 2), stacks, mapped);
  for (int i = 0; i < SLICES; i++) {
    plan_value results[2];
    value_and_gradients(&m, VALUES(plan_select(stacks[0], 0, i), plan_select(stacks[1], 0, i)),
                        results);
    values[i] = results[0];
    grads[i] = results[1];
  }
  plan_value looped = plan_stack(values, SLICES, 0), tangent = random_like(wrt[0]);
  ASSERT_PAIRS(mapped[0], looped, mapped[1], plan_stack(grads, SLICES, 0),
               gradients(mapped[0], wrt), gradients(looped, wrt),
               jvp_of(mapped[0], wrt[0], tangent), jvp_of(looped, wrt[0], tangent));
}

TEST_ROWS(vmap_matches_a_loop_over_slices, COUNT_OF(cases)) {
  for (int shared = -1; shared < 2; shared++) check_mapping(row, shared);
}

RECORDER(map_again) { plan_vmap(*(const plan_function *)context, in, out); }

TEST_ROWS(vmap_nests, COUNT_OF(cases)) {
  plan_value grids[2], lines[2], twice, once;
  for (int i = 0; i < 2; i++) {
    grids[i] = random_stack(plan_value_shape(random_stack(cases[row].shapes[i])));
    lines[i] = plan_flatten(grids[i], 0, 1);
  }
  plan_function f = function(cases[row].record, 2, 1);
  plan_vmap(plan_function_of(map_again, &f, 2, 1), grids, &twice);
  plan_vmap(f, lines, &once);
  ASSERT_PAIRS(plan_flatten(twice, 0, 1), once, gradients(twice, grids), gradients(once, grids));
}

// A Hessian is a vmap over a derivative of a gradient; its product with a vector needs none.
TEST_ROWS_BACKENDS(hessians_match_their_products, COUNT_OF(cases)) {
  plan_value a = random_f64(cases[row].shapes[0]), b = random_f64(cases[row].shapes[1]);
  plan_value loss = plan_sum(plan_sin(apply(row, a, b))), v = random_like(b), expected;
  plan_hvp(loss, &b, &v, 1, &expected);
  int64_t count = plan_shape_count(cases[row].shapes[1]);
  plan_value hessian = plan_reshape(plan_hessian(loss, b), PLAN_SHAPE(count, count));
  ASSERT_PAIRS(plan_matmul(hessian, plan_reshape(v, PLAN_SHAPE(count))),
               plan_reshape(expected, PLAN_SHAPE(count)));
}
