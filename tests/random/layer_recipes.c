// Recipes for products, windows and norms, and for the runs of layers that patterns fuse.
#include "tests/random/generator.h"

#include "ir/type.h"

// Large enough that a norm of equal values doesn't magnify rounding errors.
#define EPSILON 0.25
// Bounds the work of one product, which the interpreter must do many times.
#define MOST_MULTIPLIES 20000000
// From here on a convolution may use Winograd's algorithm, which rounds even small integers.
// Along one axis, half as many are enough.
#define WIDE_CHANNELS 32

// A size for a new axis that multiplies `work`.
static int64_t affordable_size(const generator *gen, int64_t work) {
  return max_i64(1, min_i64(any_size(gen), MOST_MULTIPLIES / max_i64(1, work)));
}

static plan_value maybe(generator *gen, plan_shape shape) {
  return one_in(3) ? PLAN_NONE : fresh(gen, shape);
}

// ---- Products ----

static plan_value matmul(generator *gen, plan_value x) {
  x = with_rank(x, (int)test_integer(2, 4));
  if (one_in(4) && count_of(x) * plan_dim(x, -2) < 100000)
    return plan_matmul(x, plan_transpose(x, -1, -2));
  bool on_left = one_in(3), transposed = one_in(2);
  int64_t shared = plan_dim(x, on_left ? -2 : -1);
  int64_t own = one_in(30) ? 0 : affordable_size(gen, count_of(x) * (shared < 8 ? 30 : 1));
  plan_shape shape = one_in(2) ? plan_value_shape(x) : PLAN_SHAPE(0, 0);
  shape.dims[shape.rank - 2] = on_left != transposed ? own : shared;
  shape.dims[shape.rank - 1] = on_left != transposed ? shared : own;
  plan_value other = fresh(gen, shape);
  if (transposed) other = plan_transpose(other, -1, -2);
  plan_value y = on_left ? plan_matmul(other, x) : plan_matmul(x, other);
  return one_in(2) ? y : plan_add(y, partner(gen, plan_value_shape(y)));
}

static plan_value attention(generator *gen, plan_value x) {
  plan_value q = with_rank(x, (int)test_integer(2, 4));
  if (count_of(q) == 0) return x;
  plan_shape keys = plan_value_shape(q), scores = keys;
  keys.dims[keys.rank - 2] = affordable_size(gen, count_of(q) * 16);
  scores.dims[keys.rank - 1] = keys.dims[keys.rank - 2];
  plan_value k = fresh(gen, keys), v = one_in(2) ? k : fresh(gen, keys);
  plan_attention_options options = {.causal = one_in(3)};
  if (one_in(2))
    options.mask = one_in(2) ? test_random(PLAN_BOOL, scores, 0, 2) : partner(gen, scores);
  return plan_attention(plan_tanh(q), k, v, &options);
}

// ---- Windows ----

typedef struct window {
  plan_shape size, stride, before, after, dilation;
} window;

// A window that fits x[n, c, length...]. A pool's has an element of x at every position.
static window any_window(plan_value x, bool for_pool) {
  window w = {0};
  bool usual = one_in(3); // 3x3 for a convolution and 2x2 for a pool, which have fast paths
  for (int axis = 2; axis < rank_of(x); axis++) {
    int64_t size = usual ? 3 - for_pool : test_integer(1, 4), length = plan_dim(x, axis);
    int64_t stride = usual ? 1 + for_pool : test_integer(1, 3);
    int64_t dilation = usual || !one_in(3) ? 1 : test_integer(2, 3);
    int64_t most = for_pool ? size / 2 : size;
    int64_t before = usual ? !for_pool : test_integer(0, most);
    int64_t after = usual || one_in(2) ? before : test_integer(0, most);
    if ((size - 1) * dilation >= length + (for_pool ? 0 : before + after)) {
      size = 1;
      before = after = 0;
    }
    shape_append(&w.size, size);
    shape_append(&w.stride, stride);
    shape_append(&w.before, before);
    shape_append(&w.after, after);
    shape_append(&w.dilation, dilation);
  }
  return w;
}

// x as [n, c, length...], with no empty axis but perhaps the batch.
static plan_value as_images(generator *gen, plan_value x) {
  if (count_of(x) == 0) return fresh(gen, PLAN_SHAPE(0, 2, 5, 4));
  return with_rank(x, one_in(8) ? 5 : one_in(4) ? 3 : 4);
}

static int64_t any_groups(int64_t channels) {
  if (channels <= 64 && one_in(4)) return channels;
  int64_t groups = one_in(3) ? test_integer(2, 4) : 1;
  return channels % groups == 0 ? groups : 1;
}

static plan_value conv_by(generator *gen, plan_value x,
                          plan_value (*make_weight)(generator *, plan_shape)) {
  window w = any_window(x, false);
  int64_t groups = any_groups(plan_dim(x, 1)), inputs = plan_dim(x, 1) / groups;
  int64_t outputs = affordable_size(gen, count_of(x) * shape_count(&w.size) * (inputs < 8 ? 8 : 1));
  if (inputs >= (w.size.rank == 1 ? WIDE_CHANNELS / 2 : WIDE_CHANNELS)) gen->all_exact = false;
  if (groups > 1) outputs = min_i64(outputs, 2 * inputs);
  plan_shape shape = w.size;
  shape_insert(&shape, 0, inputs);
  shape_insert(&shape, 0, groups * outputs);
  plan_value weight = make_weight(gen, shape), bias = maybe(gen, PLAN_SHAPE(shape.dims[0]));
  return plan_conv_with(
      x, weight, bias,
      &(plan_conv_options){w.stride, w.before, w.after, w.dilation, .groups = groups});
}

static plan_value conv(generator *gen, plan_value x) {
  return conv_by(gen, as_images(gen, x), fresh);
}

static plan_value conv_transpose(generator *gen, plan_value x) {
  x = as_images(gen, x);
  window w = any_window(x, true);
  int64_t groups = any_groups(plan_dim(x, 1));
  plan_shape shape = w.size;
  shape_insert(&shape, 0, test_integer(1, min_i64(5, plan_dim(x, 1) / groups)));
  shape_insert(&shape, 0, plan_dim(x, 1));
  return plan_conv_transpose_with(
      x, fresh(gen, shape), PLAN_NONE,
      &(plan_conv_options){w.stride, w.before, w.after, w.dilation, .groups = groups});
}

static plan_value max_pool(generator *gen, plan_value x) {
  x = as_images(gen, x);
  window w = any_window(x, true);
  if (one_in(4)) { // written out, so that ties share the gradient
    plan_shape taps = {0};
    for (int i = 1; i <= w.size.rank; i++) shape_append(&taps, -i);
    plan_window_options options = {.stride = w.stride, .dilation = w.dilation};
    return plan_max_over(plan_windows(x, w.size, &options), taps, false);
  }
  return plan_max_pool(x, w.size,
                       &(plan_pool_options){w.stride, w.before, w.after, w.dilation, one_in(4)});
}

static plan_value resample(generator *gen, plan_value x) {
  x = as_images(gen, x);
  window w = any_window(x, true);
  plan_shape lengths = {0};
  for (int i = 2; i < rank_of(x); i++)
    shape_append(&lengths, test_integer(1, min_i64(plan_dim(x, i) + 2, 9)));
  if (one_in(4)) return plan_resize(x, lengths, (plan_resize_mode)test_integer(0, 2));
  if (one_in(4) && count_of(x) < 5000) return plan_adaptive_avg_pool(x, lengths);
  plan_pool_options options = {w.stride, w.before, w.after, .ceil_mode = one_in(4)};
  options.exclude_padding = one_in(2);
  return plan_avg_pool(x, w.size, &options);
}

// im2col, followed by nothing, by its transpose, or by the product that makes it a convolution.
static plan_value unfold(generator *gen, plan_value x) {
  x = as_images(gen, x);
  window w = any_window(x, false);
  plan_window_options options = {w.stride, w.before, w.after, w.dilation};
  plan_value columns = plan_unfold(x, w.size, &options);
  if (one_in(3)) return columns;
  plan_shape shape = plan_value_shape(x);
  if (one_in(2))
    return plan_fold(columns, plan_shape_of(shape.rank - 2, shape.dims + 2), w.size, &options);
  int64_t outputs = affordable_size(gen, count_of(columns) * 4);
  return plan_matmul(fresh(gen, PLAN_SHAPE(outputs, plan_dim(columns, 1))), columns);
}

// ---- Norms ----

static plan_value batch_norm(generator *gen, plan_value x) {
  plan_shape channels = PLAN_SHAPE(plan_dim(x, 1));
  plan_value mean = PLAN_NONE, variance = PLAN_NONE;
  if (one_in(3) || count_of(x) < 2 * channels.dims[0]) {
    mean = fresh(gen, channels);
    variance = plan_square(fresh(gen, channels));
  }
  plan_value weight = maybe(gen, channels), bias = maybe(gen, channels);
  return plan_batch_norm_with(x, mean, variance, weight, bias, EPSILON);
}

static plan_value norm(generator *gen, plan_value x) {
  x = with_rank(x, (int)test_integer(2, 4));
  if (count_of(x) == 0) return x;
  if (one_in(3)) return batch_norm(gen, x);
  bool grouped = one_in(4);
  plan_shape features = PLAN_SHAPE(plan_dim(x, grouped ? 1 : -1));
  plan_value weight = maybe(gen, features), bias = maybe(gen, features);
  if (grouped) return plan_group_norm_with(x, any_groups(plan_dim(x, 1)), weight, bias, EPSILON);
  if (one_in(3)) return plan_rms_norm_with(x, 1, weight, EPSILON);
  return plan_layer_norm_with(x, 1, weight, bias, EPSILON);
}

static plan_value softmax(generator *gen, plan_value x) {
  (void)gen;
  x = with_axes(x);
  int64_t axis = one_in(2) ? -1 : any_axis(x);
  if (rank_of(x) == 2 && count_of(x) > 0 && one_in(3)) {
    plan_shape rows = PLAN_SHAPE(plan_dim(x, 0));
    return plan_cross_entropy(x, test_random(PLAN_I64, rows, 0, (double)plan_dim(x, 1)), NULL);
  }
  return (one_in(2) ? plan_softmax : plan_log_softmax)(x, axis);
}

// ---- A block of a CNN: convolution, norm, residual, ReLU and pool, or some of them ----

static plan_value watched_pool(generator *gen, plan_value x) {
  window w = any_window(x, true);
  plan_shape taps = {0};
  for (int i = 1; i <= w.size.rank; i++) shape_append(&taps, -i);
  plan_value lifted = plan_add(plan_cast(x, PLAN_F64), number(64)); // above the padding's zeros
  plan_value rivals =
      plan_windows(lifted, w.size, &(plan_window_options){w.stride, w.before, w.after, w.dilation});
  watch_kink(gen, plan_sub(plan_max_over(rivals, taps, true), rivals));
  return plan_max_pool(x, w.size, &(plan_pool_options){w.stride, w.before, w.after, w.dilation});
}

static plan_value small_weights(generator *gen, plan_shape shape) {
  double scale = sqrt((double)shape.dims[0] / (double)shape_count(&shape));
  plan_init init = plan_init_of(PLAN_INIT_UNIFORM, -2 * scale, 2 * scale);
  return add_leaf(gen, plan_param(test_graph(), test_printf("w%d", gen->leaves.count), gen->dtype,
                                  shape, init));
}

// It starts from an input with no ties, since ties among rounded values might be broken.
static plan_value cnn_block(generator *gen, plan_value x) {
  plan_shape shape = {.rank = 4};
  for (int i = 0; i < 4; i++) shape.dims[i] = i == 1 ? any_size(gen) : test_integer(1, 7);
  if (gen->large)
    shape = PLAN_SHAPE(shape.dims[0], shape.dims[1], shape.dims[2] + 9, shape.dims[3] * 3);
  x = fresh_continuous(gen, shape);
  for (int64_t layers = test_integer(1, 2); layers > 0; layers--) {
    x = conv_by(gen, x, small_weights);
    if (one_in(2)) x = batch_norm(gen, x);
    if (one_in(3)) x = plan_add(x, fresh_continuous(gen, plan_value_shape(x)));
    if (!one_in(4)) {
      watch_kink(gen, x);
      x = plan_relu(x);
    }
    if (one_in(2)) x = watched_pool(gen, x);
  }
  return x;
}

// A 3 x 3 convolution with enough channels for Winograd's algorithm.
static plan_value wide_conv(generator *gen, plan_value x) {
  plan_shape shape = PLAN_SHAPE(test_integer(1, 2)), filters = PLAN_SHAPE(0, 0, 3, 3);
  shape_append(&shape, filters.dims[1] = test_integer(WIDE_CHANNELS, 41));
  for (int i = 0; i < 2; i++) shape_append(&shape, test_integer(5, 19));
  filters.dims[0] = test_integer(WIDE_CHANNELS, 41);
  plan_conv_options options = {.padding = PLAN_SHAPE(test_integer(0, 2))};
  x = plan_tanh(fresh_continuous(gen, shape));
  x = plan_conv_with(x, small_weights(gen, filters), PLAN_NONE, &options);
  return plan_add(x, partner(gen, plan_value_shape(x)));
}

const recipe layer_recipes[] = {
    {"matmul", matmul, ARITHMETIC, 8},   {"attention", attention, SMOOTH, 2},
    {"conv", conv, ARITHMETIC, 5},       {"conv_transpose", conv_transpose, ARITHMETIC, 1},
    {"max_pool", max_pool, JUMPY, 3},    {"resample", resample, SMOOTH, 2},
    {"unfold", unfold, ARITHMETIC, 2},   {"norm", norm, SMOOTH, 4},
    {"softmax", softmax, SMOOTH, 3},     {"cnn_block", cnn_block, SMOOTH, 3},
    {"wide_conv", wide_conv, SMOOTH, 1}, {0}};
