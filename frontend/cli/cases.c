#include "frontend/cli/cases.h"

#include "ir/op.h"
#include "ir/type.h"

#include <math.h>
#include <stdio.h>

#define MAX_SOURCES 128
// Lengths that leave a remainder at every vector width.
#define ROWS 3
#define COLUMNS 37

// A case while it is being recorded.
typedef struct sample {
  plan_graph *g;
  plan_entry *entry;
  plan_dtype dtype;
  plan_value loss, sources[MAX_SOURCES];
  size_t source_count;
  int name_count;
  char name[32];
} sample;

// ---- Inputs and outputs ----

static const char *new_name(sample *s, const char *stem) {
  snprintf(s->name, sizeof s->name, "%s%d", stem, s->name_count++);
  return s->name;
}

static plan_value number(const sample *s, double value) { return plan_scalar(s->g, value); }

static plan_value noise(sample *s, plan_shape shape) {
  return plan_input(s->g, new_name(s, "x"), s->dtype, shape);
}

// An input whose gradient is checked.
static plan_value real_of(sample *s, plan_shape shape) {
  return s->sources[s->source_count++] = noise(s, shape);
}
#define REAL(...) real_of(s, PLAN_SHAPE(__VA_ARGS__))

static plan_value positive(const sample *s, plan_value x) {
  return plan_add(plan_abs(x), number(s, 0.5));
}

// In (-bound, bound).
static plan_value integers(sample *s, plan_shape shape, double bound, plan_dtype dtype) {
  return plan_cast(plan_cast(plan_mul(noise(s, shape), number(s, bound - 0.01)), PLAN_I64), dtype);
}

static plan_value indices(sample *s, plan_shape shape, double count) {
  return plan_abs(integers(s, shape, count, PLAN_I64));
}

static void out(sample *s, plan_value y) {
  plan_output(s->entry, new_name(s, "y"), y);
  if (plan_value_dtype(y) == s->dtype)
    s->loss = plan_add(s->loss, plan_sum(plan_mul(y, noise(s, plan_value_shape(y)))));
}

// ---- Elementwise ----

typedef plan_value unary(plan_value x);
typedef plan_value binary(plan_value a, plan_value b);
#define EACH(type, f, ...) for (type *const *f = (type *const[]){__VA_ARGS__, NULL}; *f; f++)

static void arithmetic(sample *s) {
  EACH(unary, f, plan_neg, plan_abs, plan_floor, plan_round, plan_stop_gradient)
  out(s, (*f)(plan_mul(REAL(ROWS, COLUMNS), number(s, 4))));
  EACH(binary, f, plan_add, plan_sub, plan_mul, plan_maximum, plan_minimum, plan_eq, plan_ne,
       plan_lt, plan_le) {
    plan_value a = REAL(ROWS, COLUMNS);
    out(s, (*f)(a, REAL(COLUMNS)));
  }
  plan_value a = REAL(ROWS, COLUMNS), b = REAL(ROWS, 1);
  out(s, plan_where(plan_lt(a, b), a, plan_div(b, positive(s, a))));
}

// Every maths function on positive numbers, and on a wider range those that take any.
static void maths(sample *s) {
  plan_value a = positive(s, REAL(ROWS, COLUMNS)), b = positive(s, REAL(ROWS, COLUMNS));
  plan_value c = plan_mul(a, number(s, 0.6)); // below 1
#define USE_MATHS(id, name, arity, ...) out(s, plan_##name(MATHS_OPERANDS(arity, c, b)));
  IR_MATHS(USE_MATHS)
  out(s, plan_sqrt(a));
  out(s, plan_fmod(a, b));
  out(s, plan_nextafter(a, b));
  out(s, plan_pow(a, number(s, -5.5)));
  out(s, plan_lgamma(plan_neg(c)));
  EACH(unary, f, plan_exp, plan_expm1, plan_sin, plan_cos, plan_tanh, plan_erf, plan_erfc)
  out(s, (*f)(plan_mul(REAL(ROWS, COLUMNS), number(s, 4))));
}

static void activations(sample *s) {
  EACH(unary, f, plan_relu, plan_sigmoid, plan_softplus, plan_gelu, plan_gelu_tanh, plan_silu)
  out(s, (*f)(plan_mul(REAL(ROWS, COLUMNS), number(s, 8))));
}

// They are chosen by an input, so that no pass can fold them. Their results have no gradients here.
static void special_values(sample *s) {
  static const double values[] = {NAN, INFINITY, -INFINITY, 0, -0.0, 2.5, -3.5, 300, 3e9, -1e20};
  plan_shape shape = PLAN_SHAPE(COUNT_OF(values));
  plan_value x = noise(s, shape);
  x = plan_where(plan_lt(x, number(s, 2)),
                 plan_cast(plan_constant(s->g, PLAN_F64, shape, values), s->dtype), x);
  EACH(unary, f, plan_relu, plan_tanh, plan_sigmoid, plan_log, plan_round, plan_erf)
  plan_output(s->entry, new_name(s, "y"), (*f)(x));
  EACH(binary, f, plan_maximum, plan_minimum, plan_ne, plan_le)
  plan_output(s->entry, new_name(s, "y"), (*f)(x, plan_unsqueeze(x, 1)));
  plan_output(s->entry, new_name(s, "y"), plan_max_over(x, PLAN_ALL_AXES, false));
  out(s, plan_argmax_over(plan_flip(x, PLAN_AXES(0)), PLAN_AXES(0), false));
  for (plan_dtype dtype = 0; dtype < DTYPE_COUNT; dtype++)
    if (!dtype_is_float(dtype)) out(s, plan_cast(x, dtype));
}

static void integer_ops(sample *s) {
  for (plan_dtype dtype = 0; dtype < DTYPE_COUNT; dtype++) {
    if (!dtype_is_integer(dtype)) continue;
    plan_value a = integers(s, PLAN_SHAPE(ROWS, COLUMNS), 2e9, dtype);
    plan_value b = integers(s, PLAN_SHAPE(COLUMNS), 4, dtype); // with zeros and -1
    EACH(binary, f, plan_add, plan_sub, plan_mul, plan_div, plan_fmod, plan_maximum, plan_and,
         plan_or, plan_xor, plan_shift_left, plan_shift_right, plan_lt)
    out(s, (*f)(a, b));
    out(s, plan_abs(plan_neg(a)));
    out(s, plan_bitcast(a, PLAN_I8));
    out(s, plan_cumsum(a, 1));
    out(s, plan_min_over(a, PLAN_AXES(1), false));
    out(s, plan_min_over(plan_lt(b, a), PLAN_AXES(0), false));
  }
}

static void random_bits(sample *s) {
  out(s, plan_dropout(REAL(ROWS, COLUMNS), "dropout", 0.5));
  out(s, plan_random_normal(plan_random_key(s->g, "key"), s->dtype, PLAN_SHAPE(COLUMNS)));
}

// ---- Movement ----

static void views(sample *s) {
  out(s, plan_reshape(plan_permute(REAL(2, 3, 5), PLAN_AXES(2, 0, 1)), PLAN_SHAPE(10, 3)));
  out(s, plan_expand(REAL(3, 1), PLAN_SHAPE(2, 3, 5)));
  out(s, plan_slice(plan_slice(REAL(7, COLUMNS), 0, 1, 6, 2), 1, -2, 3, -3));
  out(s, plan_pad(REAL(ROWS, COLUMNS), 1, 2, 3, 1.5));
  plan_value parts[] = {REAL(ROWS, 5), plan_full(s->g, s->dtype, PLAN_SHAPE(ROWS, 0), 1),
                        plan_full(s->g, s->dtype, PLAN_SHAPE(ROWS, 2), 1.0 / 3)};
  out(s, plan_concat(parts, COUNT_OF(parts), 1));
  out(s, plan_tril(REAL(5, 7), 1));
}

static void indexing(sample *s) {
  plan_value index = indices(s, PLAN_SHAPE(ROWS, COLUMNS), 9), start = indices(s, PLAN_SCALAR, 5);
  plan_value x = REAL(ROWS, 9), source = REAL(ROWS, COLUMNS);
  out(s, plan_gather(x, 1, index));
  out(s, plan_scatter(x, 1, index, source));
  out(s, plan_scatter_add(x, 1, index, source));
  out(s, plan_embedding_with(index, REAL(9, 5)));
  out(s, plan_update_at(source, 1, start, plan_slice_at(x, 1, start, 4)));
}

static void several_axes(sample *s) {
  plan_value x = REAL(4, ROWS, 5), source = REAL(19, ROWS), at[2];
  for (int i = 0; i < 2; i++) at[i] = integers(s, PLAN_SHAPE(19), 6, PLAN_I32);
  plan_index_options options = {PLAN_BOUNDS_CLAMP, .from_end = true};
  out(s, plan_index(x, PLAN_AXES(0, 2), at, &options));
  options.bounds = PLAN_BOUNDS_DROP;
  for (; options.combine <= PLAN_COMBINE_MIN; options.combine++)
    out(s, plan_index_put(x, PLAN_AXES(0, 2), at, source, &options));
  out(s, plan_assert(x, plan_is_finite(source), "the source is not finite"));
}

static void sorting(sample *s) {
  plan_value x = REAL(ROWS, COLUMNS), positions, sorted = plan_sort(x, 1, false, NULL);
  out(s, sorted);
  out(s, plan_argsort(plan_round(x), 1, true));
  out(s, plan_bottom_k(x, 2, 0, NULL));
  out(s, plan_top_k(REAL(2, 600), 5, 1, &positions));
  out(s, positions);
  out(s, plan_searchsorted(sorted, noise(s, PLAN_SHAPE(ROWS, 9)), false));
}

static void running_totals(sample *s) {
  for (int axis = 0; axis < 2; axis++) {
    plan_value x = REAL(5, COLUMNS), positions;
    out(s, plan_cumsum(x, axis));
    out(s, plan_cumprod(x, axis));
    out(s, plan_logcumsumexp(plan_mul(x, number(s, 8)), axis));
    out(s, (axis ? plan_cummax : plan_cummin)(x, axis, &positions));
    out(s, positions);
  }
}

static void windows(sample *s) {
  plan_window_options options = plan_window_options_default();
  options.stride = PLAN_SHAPE(2, 1);
  options.padding = PLAN_SHAPE(1, 2);
  options.dilation = PLAN_SHAPE(1, 2);
  plan_value taps = plan_unfold(REAL(2, 3, 7, 6), PLAN_SHAPE(3, 2), &options);
  out(s, taps);
  out(s, plan_fold(plan_sin(taps), PLAN_SHAPE(7, 6), PLAN_SHAPE(3, 2), &options));
}

// ---- Reductions and contractions ----

static void reductions(sample *s) {
  typedef plan_value reduction(plan_value x, plan_shape axes, bool keep);
  plan_shape axes[] = {PLAN_AXES(2), PLAN_AXES(0), PLAN_AXES(0, 2)};
  for (int i = 0; i < COUNT_OF(axes); i++) {
    EACH(reduction, f, plan_sum_over, plan_max_over, plan_min_over, plan_mean_over, plan_norm_over,
         plan_logsumexp_over, plan_argmax_over, plan_argmin_over)
    out(s, (*f)(REAL(4, ROWS, COLUMNS), axes[i], false));
    out(s, plan_variance_over(REAL(4, ROWS, COLUMNS), axes[i], true, 1));
  }
  out(s, plan_product_over(REAL(5, COLUMNS), PLAN_AXES(0), false));
}

static void softmax(sample *s) {
  out(s, plan_softmax(plan_mul(REAL(ROWS, COLUMNS), number(s, 8)), -1));
  out(s, plan_log_softmax(REAL(ROWS, COLUMNS), 0));
  plan_value labels = indices(s, PLAN_SHAPE(7), 10);
  out(s, plan_cross_entropy(REAL(7, 10), labels, NULL));
}

static void norms(sample *s) {
  out(s, plan_layer_norm(REAL(ROWS, COLUMNS), "layer", NULL));
  out(s, plan_rms_norm(REAL(ROWS, COLUMNS), "rms", NULL));
  out(s, plan_group_norm(REAL(2, 6, 5), "group", 3, NULL));
  out(s, plan_batch_norm(REAL(4, 5, 3, 3), "batch", true, NULL));
}

static void matmuls(sample *s) {
  plan_value row = REAL(1, COLUMNS), batch = REAL(2, 3, 13, 7);
  out(s, plan_matmul(row, REAL(COLUMNS, 19)));
  out(s, plan_matmul(batch, plan_transpose(REAL(2, 3, 17, 7), 2, 3)));
  out(s, plan_gelu(
             plan_linear(plan_tanh(plan_linear(REAL(13, COLUMNS), "a", 19, NULL)), "b", 5, NULL)));
}

static void byte_products(sample *s) {
  plan_value x = integers(s, PLAN_SHAPE(1, 6, 5, 8), 2e9, PLAN_U8);
  plan_value matrix = integers(s, PLAN_SHAPE(8, 19), 2e9, PLAN_I8);
  out(s, plan_matmul(x, matrix));
  int8_t stored[8 * 19]; // a weight is packed, and its values choose the instructions
  for (int i = 0; i < COUNT_OF(stored); i++) stored[i] = (int8_t)(i * 37 % 256 / (1 + i / 76 * 3));
  out(s, plan_matmul(x, plan_constant(plan_value_graph(x), PLAN_I8, PLAN_SHAPE(8, 19), stored)));
  plan_value filters = integers(s, PLAN_SHAPE(5, 6, 3, 3), 2e9, PLAN_I8);
  out(s, plan_conv_with(x, filters, PLAN_NONE, &(plan_conv_options){.padding = PLAN_SHAPE(1)}));
}

// Of 19 rows. Every second byte is small, as the high byte of a scale must be.
static plan_value quantized_weight(sample *s, plan_block_format format, int64_t values) {
  plan_block_info block = plan_block_format_info(format);
  plan_shape shape = PLAN_SHAPE(19, values / block.values * block.bytes / 2, 1);
  plan_value bytes[] = {integers(s, shape, 2e9, PLAN_U8),
                        plan_cast(indices(s, shape, 48), PLAN_U8)};
  return plan_dequantize(plan_flatten(plan_concat(bytes, 2, 2), 1, 2), format);
}

static void quantized(sample *s) {
  plan_value narrow = quantized_weight(s, PLAN_Q4_0, 64), wide = quantized_weight(s, PLAN_Q8_0, 64);
  out(s, plan_linear_with(plan_round_to_int8(REAL(7, 64)), narrow, PLAN_NONE));
  out(s, plan_linear_with(plan_round_to_int8(noise(s, PLAN_SHAPE(1, 64))), wide, PLAN_NONE));
  out(s, plan_embedding_with(indices(s, PLAN_SHAPE(3), 19), quantized_weight(s, PLAN_Q6_K, 256)));
}

static void convolutions(sample *s) {
  plan_conv_options options = plan_conv_options_default();
  options.padding = PLAN_SHAPE(1);
  out(s, plan_conv(REAL(2, 16, 8, 8), "plain", 16, PLAN_SHAPE(3), &options));
  out(s, plan_conv(REAL(1, 64, 13, 15), "winograd", 64, PLAN_SHAPE(3), &options));
  out(s, plan_conv(REAL(2, 5, 6, 7), "pointwise", 9, PLAN_SHAPE(1), NULL));
  out(s, plan_conv(REAL(1, 2, 4, 3, 5), "volume", 3, PLAN_SHAPE(2), &options));
  options.stride = PLAN_SHAPE(2);
  options.groups = 3;
  out(s, plan_conv(REAL(2, 3, 7, 8), "depthwise", 3, PLAN_SHAPE(3), &options));
  out(s, plan_conv_transpose(REAL(2, 6, 3, 4), "transposed", 9, PLAN_SHAPE(3, 2), &options));
  options.dilation = PLAN_SHAPE(3);
  options.padding_after = PLAN_SHAPE(5);
  out(s, plan_conv(REAL(2, 6, COLUMNS), "dilated", 9, PLAN_SHAPE(2), &options));
}

static void pools(sample *s) {
  plan_pool_options options = plan_pool_options_default();
  options.stride = PLAN_SHAPE(2);
  options.padding = PLAN_SHAPE(1);
  out(s, plan_max_pool(plan_round(REAL(2, 3, 6, 8)), PLAN_SHAPE(2), NULL));
  out(s, plan_max_pool(plan_relu(REAL(2, 3, 7, 9)), PLAN_SHAPE(3), &options));
  out(s, plan_avg_pool(REAL(2, 3, 7, 9), PLAN_SHAPE(3, 2), &options));
  options.dilation = PLAN_SHAPE(2);
  out(s, plan_max_pool(REAL(2, 3, COLUMNS), PLAN_SHAPE(3), &options));
}

static void attention(sample *s) {
  plan_attention_options options = plan_attention_options_default();
  plan_value q = REAL(2, 2, 9, 8), k = REAL(2, 2, 9, 8), v = REAL(2, 2, 9, 5);
  out(s, plan_attention(q, k, v, NULL));
  options.causal = true;
  options.mask = plan_lt(noise(s, PLAN_SHAPE(9, 9)), number(s, 0)); // some rows see nothing
  out(s, plan_attention(q, k, REAL(2, 2, 9, 8), &options));
  options.dropout = 0.25;
  options.dropout_key = indices(s, PLAN_SCALAR, 100);
  out(s, plan_attention(q, k, v, &options));
}

// On a GPU, half floats take other kernels.
static void tensor_cores(sample *s) {
  plan_value x = plan_permute(REAL(1, 5, 5, 16), PLAN_AXES(0, 3, 1, 2)), w = REAL(16, 16, 3, 3);
  out(s, plan_conv_with(x, w, PLAN_NONE, &(plan_conv_options){.padding = PLAN_SHAPE(1)}));
  plan_value q = REAL(1, 19, 16), k = REAL(1, 19, 16), v = REAL(1, 19, 16);
  out(s, plan_attention(q, k, v, &(plan_attention_options){.causal = true}));
}

// Grouped heads, without a cache and with one.
static void decoding(sample *s) {
  plan_value q = REAL(4, 2, 8), k = REAL(2, 2, 8), v = REAL(2, 2, 5);
  out(s, plan_attention(q, k, v, NULL));
  out(s, plan_cached_attention(q, k, v, "cache", indices(s, PLAN_SCALAR, 140), 141, NULL));
}

// ---- Patterns ----

static void conv_blocks(sample *s) {
  plan_conv_options options = plan_conv_options_default();
  options.padding = PLAN_SHAPE(1);
  plan_value x = REAL(3, 4, 8, 8);
  plan_value folded =
      plan_batch_norm(plan_conv(x, "a", 4, PLAN_SHAPE(3), &options), "a.norm", false, NULL);
  options.no_bias = true; // its gradient would be nothing but rounding
  x = plan_conv(plan_relu(plan_add(folded, x)), "b", 9, PLAN_SHAPE(3), &options);
  out(s, plan_max_pool(plan_relu(plan_batch_norm(x, "b.norm", true, NULL)), PLAN_SHAPE(2), NULL));
}

static plan_value spelled_softmax(plan_value x) {
  plan_value weights = plan_exp(plan_sub(x, plan_max_over(x, PLAN_AXES(-1), true)));
  return plan_div(weights, plan_sum_over(weights, PLAN_AXES(-1), true));
}

static plan_value spelled_log_softmax(plan_value x) {
  x = plan_sub(x, plan_max_over(x, PLAN_AXES(-1), true));
  return plan_sub(x, plan_log(plan_sum_over(plan_exp(x), PLAN_AXES(-1), true)));
}

static plan_value spelled_norm(const sample *s, plan_value x, plan_shape axes) {
  plan_value centred = plan_sub(x, plan_mean_over(x, axes, true));
  plan_value variance = plan_mean_over(plan_square(centred), axes, true);
  return plan_div(centred, plan_sqrt(plan_add(variance, number(s, 1e-5))));
}

// Written out in primitives, for the raising patterns to find.
static void spelled_out(sample *s) {
  plan_value taps = plan_unfold(REAL(2, 3, 6, 7), PLAN_SHAPE(3, 3), NULL);
  out(s, plan_matmul(REAL(5, 27), taps));
  out(s, plan_max_over(plan_windows(REAL(2, 3, 6, 7), PLAN_SHAPE(2, 2), NULL), PLAN_AXES(-2, -1),
                       false));
  out(s, plan_mean_over(plan_windows(REAL(2, 3, 9), PLAN_SHAPE(3), NULL), PLAN_AXES(-1), false));
  out(s, spelled_log_softmax(REAL(ROWS, COLUMNS)));
  out(s, spelled_norm(s, REAL(ROWS, COLUMNS), PLAN_AXES(1)));
  out(s, spelled_norm(s, REAL(4, 3, 5, 5), PLAN_AXES(0, 2, 3)));
  out(s, spelled_softmax(REAL(ROWS, COLUMNS)));
  plan_value x = REAL(ROWS, COLUMNS), q = REAL(2, 9, 8), k = REAL(2, 9, 8), v = REAL(2, 9, 8);
  plan_value gate = plan_add(plan_erf(plan_div(x, number(s, M_SQRT2))), number(s, 1));
  out(s, plan_mul(plan_mul(x, number(s, 0.5)), gate));
  plan_value scores = plan_mul(plan_matmul(q, plan_transpose(k, 1, 2)), number(s, 0.35));
  out(s, plan_matmul(spelled_softmax(scores), v));
}

// ---- Control flow and state ----

static void recur(void *weight, const plan_value *args, plan_value *out_results) {
  out_results[0] = plan_tanh(plan_add(plan_matmul(args[0], *(plan_value *)weight), args[1]));
  out_results[1] = plan_sum(out_results[0]);
}

static void take_sin(void *context, const plan_value *args, plan_value *out_results) {
  (void)context;
  out_results[0] = plan_sin(plan_exp(args[0]));
}

static void grow(void *s, const plan_value *args, plan_value *out_results) {
  out_results[0] = plan_mul(args[0], number(s, 1.5));
}

static void is_small(void *s, const plan_value *args, plan_value *out_results) {
  out_results[0] = plan_lt(plan_sum(args[0]), number(s, 100));
}

static void control_flow(sample *s) {
  plan_value weight = REAL(5, 5), args[2], results[2];
  args[0] = REAL(ROWS, 5);
  args[1] = REAL(4, ROWS, 5);
  plan_scan(s->g, plan_function_of(recur, &weight, 2, 2), args, 1, 4, NULL, results);
  out(s, results[0]);
  out(s, results[1]);

  plan_function sine = plan_function_of(take_sin, NULL, 1, 1),
                step = plan_function_of(grow, s, 1, 1);
  plan_value x = noise(s, PLAN_SHAPE(ROWS)), sign = plan_lt(plan_sum(x), number(s, 0));
  for (int i = 0; i < 2; i++) {
    plan_cond(i ? sign : plan_not(sign), sine, step, args, results);
    out(s, results[0]);
  }
  plan_remat(sine, args, results);
  out(s, results[0]);
  x = positive(s, x);
  plan_while(plan_function_of(is_small, s, 1, 1), step, &x, results);
  out(s, results[0]);
}

// ---- Linear algebra: matrices that unroll, and ones that take a kernel or a loop ----

// Noise around a diagonal of 1, 2, ..., so that no pivot, sign or eigenvalue is near a tie.
static plan_value dominant(sample *s, int64_t m, int64_t n) {
  plan_value ones = plan_full(s->g, s->dtype, PLAN_SHAPE(m, n), 1);
  plan_value ramp = plan_triu(plan_tril(plan_cumsum(ones, 0), 0), 0);
  return plan_add(ramp, plan_mul(REAL(2, m, n), number(s, 0.4 / (double)m)));
}

static void solves(sample *s) {
  plan_value large = dominant(s, 19, 19), small = plan_flip(dominant(s, 3, 3), PLAN_AXES(1)), order;
  out(s, plan_cholesky_solve(plan_cholesky(large, PLAN_BOTH_TRIANGLES), REAL(19)));
  out(s, plan_solve(plan_flip(large, PLAN_AXES(1)), REAL(19, 5)));
  out(s, plan_lu(small, NULL, &order));
  out(s, order);
  out(s, plan_det(small));
  out(s, plan_log_det(small, NULL));
}

static void orthogonal_factors(sample *s) {
  plan_value tall = dominant(s, 11, 9), vectors, scales;
  out(s, plan_qr(tall, false, &vectors));
  out(s, vectors);
  out(s, plan_svd(tall, false, &vectors, NULL));
  out(s, vectors);
  out(s, plan_least_squares(tall, REAL(11), -1));
  out(s, plan_eigh(dominant(s, 3, 3), PLAN_LOWER, &vectors));
  out(s, vectors);
  plan_householder(plan_stop_gradient(tall), &scales);
  out(s, scales);
}

static void fourier(sample *s) {
  out(s, plan_rfft(REAL(ROWS, 60), PLAN_ALL_AXES, PLAN_FFT_ORTHO));
  out(s, plan_ifft(REAL(131, 2), PLAN_AXES(0), PLAN_FFT_ORTHO));
}

// ---- Ranks and training ----

// A process on its own is the whole group.
static void collectives(sample *s) {
  plan_value x = REAL(ROWS, COLUMNS);
  for (plan_reducer reducer = PLAN_ALL_SUM; reducer <= PLAN_ALL_MIN; reducer++)
    out(s, plan_all_reduce(x, reducer));
  out(s, plan_add(plan_broadcast(x, 0), plan_cast(plan_rank(s->g), s->dtype)));
}

static void training_step(sample *s) {
  plan_value x =
      plan_relu(plan_conv(noise(s, PLAN_SHAPE(4, 1, 6, 6)), "conv", 3, PLAN_SHAPE(3), NULL));
  plan_value logits = plan_linear(plan_flatten(x, 1, -1), "head", 5, NULL);
  plan_value loss = plan_cross_entropy(logits, indices(s, PLAN_SHAPE(4), 5), NULL);
  out(s, loss);
  plan_sgd_options options = plan_sgd_options_default();
  options.momentum = 0.9;
  plan_sgd(s->entry, loss, number(s, 0.1), &options);
}

// ---- The table ----

enum {
  F32 = 1 << PLAN_F32,
  WIDE = F32 | 1 << PLAN_F64,
  ALL = WIDE | 1 << PLAN_F16 | 1 << PLAN_BF16
};

#define CASE(record, dtypes) {#record, record, dtypes}
static const struct {
  const char *name;
  void (*record)(sample *s);
  int dtypes;
} cases[] = {
    CASE(arithmetic, ALL),
    CASE(maths, WIDE),
    CASE(activations, WIDE),
    CASE(special_values, WIDE),
    CASE(integer_ops, F32),
    CASE(random_bits, WIDE),
    CASE(views, ALL),
    CASE(indexing, WIDE),
    CASE(windows, WIDE),
    CASE(reductions, WIDE),
    CASE(softmax, WIDE),
    CASE(norms, WIDE),
    CASE(matmuls, ALL),
    CASE(convolutions, WIDE),
    CASE(pools, WIDE),
    CASE(attention, WIDE),
    CASE(decoding, WIDE),
    CASE(conv_blocks, WIDE),
    CASE(spelled_out, WIDE),
    CASE(control_flow, WIDE),
    CASE(collectives, F32),
    CASE(training_step, WIDE),
    CASE(several_axes, WIDE),
    CASE(sorting, ALL),
    CASE(running_totals, WIDE),
    CASE(solves, WIDE),
    CASE(orthogonal_factors, WIDE),
    CASE(fourier, WIDE),
    CASE(byte_products, F32),
    CASE(quantized, F32),
    CASE(tensor_cores, 1 << PLAN_BF16),
};

int case_count(void) { return COUNT_OF(cases); }
const char *case_name(int index) { return cases[index].name; }
bool case_takes(int index, plan_dtype dtype) { return cases[index].dtypes & 1 << dtype; }

plan_entry *case_record(int index, plan_graph *g, plan_dtype dtype) {
  sample s = {g, plan_entry_new(g), dtype, plan_full(g, dtype, PLAN_SCALAR, 0)};
  cases[index].record(&s);
  size_t room = MAX_SOURCES - s.source_count,
         params = plan_params_of(s.loss, s.sources + s.source_count, room);
  s.source_count += params < room ? params : room;
  plan_value grads[MAX_SOURCES];
  plan_grad(s.loss, s.sources, s.source_count, grads);
  for (size_t i = 0; i < s.source_count; i++) plan_output(s.entry, new_name(&s, "grad"), grads[i]);
  return s.entry;
}
