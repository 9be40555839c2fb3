// A use of every op that has a derivative. The file that includes this defines CASE(name, value),
// and operand(shape, low, high), which gives a float input to differentiate by.

#define ANY(...) operand(PLAN_SHAPE(__VA_ARGS__), -2, 2)
#define UNIT(...) operand(PLAN_SHAPE(__VA_ARGS__), -0.9, 0.9)
#define POSITIVE(...) operand(PLAN_SHAPE(__VA_ARGS__), 0.5, 2)
#define CHANCE(...) operand(PLAN_SHAPE(__VA_ARGS__), 0.1, 0.9)
#define BELOW(count, ...) test_random(PLAN_I64, PLAN_SHAPE(__VA_ARGS__), 0, count)
#define MASK(...) test_random(PLAN_BOOL, PLAN_SHAPE(__VA_ARGS__), 0, 2)
#define AT(start) INPUT(PLAN_I64, PLAN_SCALAR, start)

// plan_NAME of these arguments.
#define OP(name, ...) CASE(name, plan_##name(__VA_ARGS__))
#define LIST(...)                                                                                  \
  (plan_value[]){__VA_ARGS__}, sizeof((plan_value[]){__VA_ARGS__}) / sizeof(plan_value)
#define PLACES ((plan_value[]){BELOW(4, 7), BELOW(2, 7)})
#define INDEX(...) (&(plan_index_options){__VA_ARGS__})
#define CONV(...) (&(plan_conv_options){__VA_ARGS__})
#define POOL(...) (&(plan_pool_options){__VA_ARGS__})
#define WINDOW(...) (&(plan_window_options){__VA_ARGS__})

#define SMALL(...) operand(PLAN_SHAPE(__VA_ARGS__), -0.2, 0.2)
// Far from singular, with eigenvalues far apart; and the same with pivots to find.
#define DOMINANT(...) plus_ramp(SMALL(__VA_ARGS__))
#define SHUFFLED(...) plan_roll(DOMINANT(__VA_ARGS__), -2, 1)

// Adds 1, 2, ... to the diagonal.
static plan_value plus_ramp(plan_value a) {
  plan_shape shape = plan_value_shape(a);
  int64_t rows = shape.dims[shape.rank - 2], columns = shape.dims[shape.rank - 1];
  double *ramp = test_alloc((size_t)(rows * columns) * sizeof *ramp);
  for (int64_t i = 0; i < rows && i < columns; i++) ramp[i * (columns + 1)] = (double)i + 1;
  plan_value diagonal = plan_constant(test_graph(), PLAN_F64, PLAN_SHAPE(rows, columns), ramp);
  return plan_add(a, plan_cast(diagonal, plan_value_dtype(a)));
}

static plan_value side_by_side(plan_value a, plan_value b) {
  return plan_concat(LIST(plan_flatten(a, 0, -1), plan_flatten(b, 0, -1)), 0);
}

static plan_value qr_side_by_side(plan_value a) {
  plan_value q, r = plan_qr(a, false, &q);
  return side_by_side(q, r);
}

static plan_value eigh_side_by_side(plan_value a) {
  plan_value vectors, values = plan_eigh(a, PLAN_LOWER, &vectors);
  return side_by_side(vectors, values);
}

static plan_value svd_side_by_side(plan_value a) {
  plan_value u, vt, s = plan_svd(a, false, &u, &vt);
  return side_by_side(side_by_side(u, vt), s);
}

// clang-format off

// ---- Elementwise ----

OP(neg, ANY(5))
OP(abs, ANY(5))
OP(square, ANY(5))
OP(sign, ANY(5))
OP(floor, ANY(5))
OP(ceil, ANY(5))
OP(round, ANY(5))
OP(trunc, ANY(5))
OP(reciprocal, POSITIVE(5))
OP(sqrt, POSITIVE(5))
OP(rsqrt, POSITIVE(5))
OP(exp, ANY(5))
OP(expm1, ANY(5))
OP(log, POSITIVE(5))
OP(log1p, UNIT(5))
OP(sin, ANY(5))
OP(cos, ANY(5))
OP(tan, UNIT(5))
OP(asin, UNIT(5))
OP(acos, UNIT(5))
OP(atan, ANY(5))
OP(sinh, ANY(5))
OP(cosh, ANY(5))
OP(tanh, ANY(5))
OP(asinh, ANY(5))
OP(acosh, operand(PLAN_SHAPE(5), 1.5, 3))
OP(atanh, UNIT(5))
OP(erf, ANY(5))
OP(erfc, ANY(5))
OP(erfinv, UNIT(5))
OP(lgamma, POSITIVE(5))
OP(digamma, POSITIVE(5))
OP(polygamma, 1, operand(PLAN_SHAPE(5), 1, 3))
CASE(lgamma_below_zero, plan_lgamma(operand(PLAN_SHAPE(5), -0.7, -0.3)))
CASE(pow_by_constant, plan_pow(operand(PLAN_SHAPE(5), 1, 2), plan_scalar(test_graph(), -3.5)))
OP(add, ANY(2, 1, 3), ANY(4, 1))
OP(sub, ANY(3), ANY(2, 3))
OP(mul, ANY(2, 3), ANY(2, 1))
OP(div, ANY(2, 3), POSITIVE(3))
OP(fmod, ANY(2, 5), POSITIVE(5))
OP(floor_div, ANY(2, 5), POSITIVE(5))
OP(remainder, ANY(2, 5), POSITIVE(5))
OP(maximum, ANY(2, 5), ANY(5))
OP(minimum, ANY(2, 5), ANY(5))
OP(clamp, ANY(3, 5), UNIT(5), POSITIVE(3, 1))
OP(pow, POSITIVE(2, 3), UNIT(3))
OP(atan2, ANY(2, 3), ANY(3))
OP(where, MASK(2, 5), ANY(5), ANY(2, 1))
OP(relu, ANY(7))
OP(leaky_relu, ANY(7), 0.1)
OP(elu, ANY(7), 1.5)
OP(sigmoid, ANY(5))
OP(log_sigmoid, ANY(5))
OP(softplus, ANY(5))
OP(silu, ANY(5))
OP(gelu, ANY(5))
OP(gelu_tanh, ANY(5))

// ---- Reductions and products ----

OP(softmax, ANY(2, 3, 2), 1)
OP(log_softmax, ANY(2, 5), -1)
OP(sum, ANY(2, 3))
OP(mean, ANY(2, 3))
OP(sum_over, ANY(2, 3, 2), PLAN_AXES(0, 2), false)
OP(product_over, ANY(2, 3, 2), PLAN_AXES(0, 2), true)
OP(max_over, ANY(2, 3, 2), PLAN_AXES(0, 2), false)
OP(min_over, ANY(2, 3, 2), PLAN_AXES(1), true)
OP(mean_over, ANY(2, 3, 2), PLAN_AXES(1), false)
OP(norm_over, ANY(2, 3, 2), PLAN_AXES(1, 2), false)
OP(logsumexp_over, ANY(2, 3, 2), PLAN_AXES(0, 1), false)
OP(variance_over, ANY(2, 3, 2), PLAN_AXES(1), false, 1)
OP(cumsum, ANY(2, 3, 2), 1)
OP(cumprod, ANY(2, 4, 2), 1)
OP(cummax, ANY(2, 5), 1, NULL)
OP(cummin, ANY(5, 2), 0, NULL)
OP(logcumsumexp, ANY(2, 5), 1)
OP(sort, ANY(2, 9), 1, true, NULL)
OP(top_k, ANY(2, 5), 3, 1, NULL)
OP(bottom_k, ANY(5, 2), 2, 0, NULL)
OP(matmul, ANY(2, 1, 2, 3), ANY(3, 3, 2))
CASE(matmul_of_vectors, plan_matmul(plan_matmul(ANY(3), ANY(3, 2)), ANY(2)))
OP(einsum, "bii,ij,bk->kj", LIST(UNIT(2, 3, 3), UNIT(3, 2), UNIT(2, 2)))

// ---- Linear algebra. Up to 8 rows unroll; the cases with 9 take kernels and loops. ----

OP(cholesky, DOMINANT(2, 3, 3), PLAN_BOTH_TRIANGLES)
CASE(cholesky_of_9, plan_cholesky(DOMINANT(9, 9), PLAN_UPPER))
OP(cholesky_solve, DOMINANT(3, 3), ANY(2, 3, 2))
OP(triangular_solve, DOMINANT(2, 3, 3), ANY(3), PLAN_UPPER, false)
CASE(triangular_solve_of_9, plan_triangular_solve(SMALL(9, 9), ANY(9, 1), PLAN_LOWER, true))
OP(lu, SHUFFLED(2, 3, 3), NULL, NULL)
CASE(lu_tall, plan_lu(SHUFFLED(4, 2), NULL, NULL))
CASE(lu_wide, plan_lu(SHUFFLED(2, 4), NULL, NULL))
OP(lu_solve, DOMINANT(3, 3), INPUT(PLAN_I64, PLAN_SHAPE(3), 2, 0, 1), ANY(3, 2), true)
OP(solve, SHUFFLED(2, 3, 3), ANY(3, 2))
OP(inverse, SHUFFLED(3, 3))
OP(det, UNIT(2, 3, 3))
OP(log_det, SHUFFLED(3, 3), NULL)
CASE(qr_tall, qr_side_by_side(DOMINANT(4, 3)))
CASE(qr_wide, qr_side_by_side(DOMINANT(2, 3)))
OP(householder_product, UNIT(4, 3), POSITIVE(2))
CASE(eigh, eigh_side_by_side(DOMINANT(2, 3, 3)))
CASE(svd_tall, svd_side_by_side(DOMINANT(3, 2)))
CASE(svd_wide, svd_side_by_side(DOMINANT(2, 3)))
OP(least_squares, DOMINANT(3, 2), ANY(3), -1)
OP(pseudo_inverse, DOMINANT(2, 3), -1)
OP(fft, UNIT(3, 4, 2), PLAN_ALL_AXES, PLAN_FFT_ORTHO)
OP(ifft, ANY(5, 2, 2), PLAN_AXES(0), PLAN_FFT_BACKWARD)
OP(rfft, UNIT(2, 35), PLAN_AXES(1), PLAN_FFT_ORTHO)
OP(irfft, ANY(3, 3, 2), PLAN_ALL_AXES, 4, PLAN_FFT_BACKWARD)

// ---- Movement ----

OP(reshape, ANY(2, 3), PLAN_SHAPE(3, 1, 2))
OP(permute, ANY(2, 3, 4), PLAN_AXES(1, 2, 0))
OP(expand, ANY(3, 1), PLAN_SHAPE(2, 3, 4))
OP(tile, ANY(2, 3), PLAN_SHAPE(2, 2))
OP(slice, ANY(2, 7), 1, 5, 0, -2)
OP(select, ANY(2, 3), 1, -1)
OP(flip, ANY(2, 3), PLAN_ALL_AXES)
OP(roll, ANY(2, 5), 1, 2)
OP(tril, ANY(3, 4), 0)
OP(triu, ANY(3, 4), 1)
OP(pad, ANY(2, 4), 1, 2, -1, 0.5)
OP(pad_edges, ANY(2, 4), 1, 2, 3, PLAN_PAD_REFLECT)
OP(concat, LIST(ANY(2, 1), ANY(2, 0), ANY(2, 3)), 1)
OP(stack, LIST(ANY(3), ANY(3)), 1)
OP(gather, ANY(3, 2), 0, BELOW(3, 5, 2))
OP(scatter, ANY(3, 2), 0, BELOW(3, 5, 2), ANY(5, 2))
OP(scatter_add, ANY(2, 3), 1, BELOW(3, 2, 5), ANY(2, 5))
OP(index_select, ANY(2, 3), 1, BELOW(3, 2, 2))
OP(index, ANY(3, 2, 2), PLAN_AXES(0, 2), PLACES, INDEX(PLAN_BOUNDS_DROP))
OP(index_put, ANY(3, 2, 2), PLAN_AXES(0, 2), PLACES, ANY(7, 2), INDEX(PLAN_BOUNDS_DROP))
CASE(index_put_mul, plan_index_put(UNIT(3, 2), PLAN_AXES(0, 1), PLACES, ANY(7),
                                   INDEX(PLAN_BOUNDS_DROP, PLAN_COMBINE_MUL)))
CASE(index_put_max, plan_index_put(ANY(3, 2), PLAN_AXES(0, 1), PLACES, ANY(7),
                                   INDEX(PLAN_BOUNDS_CLAMP, PLAN_COMBINE_MAX)))
CASE(index_put_min, plan_index_put(ANY(3, 2), PLAN_AXES(0, 1), PLACES, ANY(7),
                                   INDEX(PLAN_BOUNDS_DROP, PLAN_COMBINE_MIN)))
OP(slice_at, ANY(2, 5), 1, AT(2), 2)
OP(update_at, ANY(2, 5), 1, AT(1), ANY(2, 3))

// ---- Windows ----

OP(conv_with, UNIT(2, 2, 4, 3), UNIT(3, 2, 3, 3), UNIT(3), CONV(.padding = PLAN_SHAPE(1)))
CASE(conv_strided_dilated_grouped,
     plan_conv_with(UNIT(1, 4, 6, 5), UNIT(2, 2, 2, 3), PLAN_NONE,
                    CONV(.stride = PLAN_SHAPE(2, 3), .padding = PLAN_SHAPE(0, 2),
                         .dilation = PLAN_SHAPE(2, 1), .groups = 2)))
CASE(conv_1d, plan_conv_with(UNIT(2, 2, 7), UNIT(2, 2, 2), UNIT(2), CONV(.stride = PLAN_SHAPE(3))))
CASE(conv_3d, plan_conv_with(UNIT(1, 2, 3, 3, 3), UNIT(2, 2, 2, 1, 2), PLAN_NONE, NULL))
OP(conv_transpose_with, UNIT(1, 2, 3, 2), UNIT(2, 2, 3, 2), UNIT(2),
   CONV(.stride = PLAN_SHAPE(2), .padding = PLAN_SHAPE(1), .output_padding = PLAN_SHAPE(1, 0)))
OP(max_pool, ANY(1, 2, 5, 4), PLAN_SHAPE(3), POOL(.stride = PLAN_SHAPE(2), .padding = PLAN_SHAPE(1)))
OP(avg_pool, ANY(1, 2, 5, 4), PLAN_SHAPE(3, 2),
   POOL(.padding = PLAN_SHAPE(1), .ceil_mode = true, .exclude_padding = true))
OP(adaptive_max_pool, ANY(1, 2, 5, 4), PLAN_SHAPE(3, 2))
OP(adaptive_avg_pool, ANY(1, 2, 5, 4), PLAN_SHAPE(3, 2))
OP(windows, ANY(2, 6), PLAN_SHAPE(2), WINDOW(.dilation = PLAN_SHAPE(2), .padding = PLAN_SHAPE(1)))
OP(unfold, ANY(1, 2, 4, 3), PLAN_SHAPE(2, 2), WINDOW(.stride = PLAN_SHAPE(2, 1)))
OP(fold, ANY(1, 4, 6), PLAN_SHAPE(4, 3), PLAN_SHAPE(2, 2), NULL)
OP(resize, ANY(1, 1, 3, 4), PLAN_SHAPE(5, 3), PLAN_RESIZE_LINEAR)
CASE(resize_nearest, plan_resize(ANY(1, 1, 3, 4), PLAN_SHAPE(5, 3), PLAN_RESIZE_NEAREST))

// ---- Layers and losses ----

OP(linear_with, UNIT(2, 2, 3), UNIT(4, 3), UNIT(4))
OP(embedding_with, BELOW(3, 2, 3), ANY(3, 2))
OP(batch_norm_with, ANY(3, 2, 2), PLAN_NONE, PLAN_NONE, ANY(2), ANY(2), 1e-3)
CASE(batch_norm_with_statistics,
     plan_batch_norm_with(ANY(3, 2, 2), ANY(2), POSITIVE(2), ANY(2), ANY(2), 1e-3))
OP(layer_norm_with, ANY(2, 2, 3), 2, ANY(2, 3), ANY(2, 3), 1e-3)
OP(rms_norm_with, ANY(2, 5), 1, ANY(5), 1e-3)
OP(group_norm_with, ANY(2, 4, 3), 2, ANY(4), ANY(4), 1e-3)
OP(attention, ANY(2, 3, 2), ANY(2, 4, 2), ANY(2, 4, 3), &(plan_attention_options){.mask = ANY(3, 4)})
CASE(attention_causal, plan_attention(ANY(4, 3, 2), ANY(2, 3, 2), ANY(2, 3, 2),
                                      &(plan_attention_options){.causal = true}))
CASE(attention_masked, plan_attention(ANY(9, 2), ANY(2, 2), ANY(2, 2),
                                      &(plan_attention_options){.mask = MASK(9, 2)}))
CASE(attention_with_dropout,
     plan_attention(ANY(9, 2), ANY(3, 2), ANY(3, 2),
                    &(plan_attention_options){ANY(9, 3), .dropout = 0.4, .dropout_key = AT(7)}))
OP(embedding_bag_with, BELOW(3, 2, 3), ANY(3, 2), NULL)
CASE(embedding_bag_by_offsets,
     plan_embedding_bag_with(BELOW(4, 5), ANY(4, 2),
                             &(plan_bag_options){.mode = PLAN_BAG_MAX,
                                                 .offsets = INPUT(PLAN_I64, PLAN_SHAPE(3), 0, 2, 2)}))
OP(elman_with, ANY(2, 3, 2), LIST(UNIT(2, 2), UNIT(2, 2), UNIT(2), UNIT(2)), NULL, NULL)
CASE(running_variance, plan_running_statistics(ANY(3, 2), ANY(2), ANY(2), 0.3).variance)
OP(cross_entropy, ANY(4, 3), BELOW(3, 4), NULL)
CASE(cross_entropy_of_probabilities, plan_cross_entropy(ANY(2, 3), CHANCE(2, 3), NULL))
CASE(cross_entropy_weighted_smoothed,
     plan_cross_entropy(ANY(5, 3), BELOW(3, 5),
                        &(plan_class_loss_options){.class_weights = POSITIVE(3),
                                                   .label_smoothing = 0.1,
                                                   .has_ignore_index = true, .ignore_index = 1}))
OP(nll_loss, ANY(4, 3), BELOW(3, 4), NULL)
OP(mse_loss, ANY(5), ANY(5), NULL)
OP(l1_loss, ANY(5), ANY(5), NULL)
OP(huber_loss, ANY(7), ANY(7), 1, NULL)
OP(binary_cross_entropy_with_logits, ANY(5), CHANCE(5), NULL)
OP(kl_div, ANY(5), CHANCE(5), NULL)
OP(smooth_l1_loss, ANY(7), ANY(7), 0.7, NULL)
OP(binary_cross_entropy, CHANCE(5), CHANCE(5), NULL)
OP(cosine_embedding_loss, ANY(4, 3), ANY(4, 3), plan_sign(ANY(4)), -0.5, NULL)
OP(triplet_margin_loss, ANY(4, 3), ANY(4, 3), ANY(4, 3), 1, NULL)
OP(multi_margin_loss, ANY(4, 3), BELOW(3, 4), 1, NULL)
OP(ctc_loss, ANY(2, 4, 3), BELOW(2, 2, 2), &(plan_ctc_options){.blank = 2})
// clang-format on
