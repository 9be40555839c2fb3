// Max and average pooling, with fixed and with adaptive windows.
#include "frontend/ops/window.h"

plan_pool_options plan_pool_options_default(void) { return (plan_pool_options){0}; }

static ir_node *pool(ir_op op, ir_node *x, const ir_window *window) {
  return ir_apply(op, x, NULL, &(ir_attrs){.window = *window}, NULL);
}

// ---- Fixed windows ----

static ir_window pool_window(const ir_node *x, plan_shape size, const plan_pool_options *options) {
  RECORD_CHECK_OPTIONS(x->graph, options);
  plan_window_options geometry = WINDOW_OPTIONS(options);
  if (geometry.stride.rank == 0) geometry.stride = size;
  return window_of(x->graph, window_spatial_rank(x), size, geometry);
}

// Ceil mode: more padding after x, to fit a last window that starts before x ends.
static ir_window with_partial_window(ir_window w, const ir_node *x) {
  for (int i = 0; i < w.rank; i++) {
    int64_t end = w.before[i] + ir_dim(x, 2 + i), span = (w.size[i] - 1) * w.dilation[i] + 1;
    int64_t start = window_positions(&w, i, ir_dim(x, 2 + i)) * w.stride[i];
    int64_t missing = start + span - (end + w.after[i]);
    if (start < end && missing < w.stride[i]) w.after[i] += missing;
  }
  return w;
}

// What a pass over the tensor costs, in taps.
#define TAPS_A_PASS 8

// Windows that overlap much go an axis at a time. From the last axis on, that finds the same
// winner.
ir_node *window_max_pool(ir_node *x, const ir_window *window) {
  double apart = -TAPS_A_PASS, lines = 1; // for each result
  for (int i = 0; i < window->rank; i++) {
    apart += lines * (double)window->size[i] + TAPS_A_PASS;
    lines *= (double)window->stride[i];
  }
  if (ir_failed(x->graph) || apart >= (double)window_taps(window))
    return pool(OP_MAX_POOL, x, window);
  for (int axis = (int)window->rank - 1; axis >= 0; axis--) {
    ir_window line = *window;
    for (int i = 0; i < line.rank; i++) {
      if (i == axis) continue;
      line.size[i] = line.stride[i] = line.dilation[i] = 1;
      line.before[i] = line.after[i] = 0;
    }
    x = pool(OP_MAX_POOL, x, &line);
  }
  return x;
}

plan_value plan_max_pool(plan_value x, plan_shape size, const plan_pool_options *options) {
  op_call call = OP_BEGIN("max_pool", x);
  plan_pool_options chosen = options ? *options : plan_pool_options_default();
  ir_window window = pool_window(call.args[0], size, &chosen);
  if (chosen.ceil_mode) window = with_partial_window(window, call.args[0]);
  return op_end(&call, window_max_pool(call.args[0], &window));
}

// Divides each window's sum by how many of its taps count: those on x, and those on the padding of
// `counted` if that is given. Pooling a tensor of ones finds that number.
static ir_node *per_tap(ir_node *sums, const ir_node *x, ir_window window,
                        const ir_window *counted) {
  if (ir_failed(x->graph)) return sums;
  plan_shape extent = plan_shape_of((int)window.rank, ir_shape(x)->dims + 2);
  for (int i = 0; counted && i < window.rank; i++) {
    extent.dims[i] += counted->before[i] + counted->after[i];
    window.before[i] -= counted->before[i];
    window.after[i] -= counted->after[i];
  }
  if (!window_is_padded(&window)) return ir_scale(sums, 1 / (double)window_taps(&window));
  ir_node *ones = ir_fill(x->graph, ir_dtype(sums), &extent, (ir_scalar){.real = 1});
  return ir_div(sums, pool(OP_SUM_POOL, ones, &window));
}

plan_value plan_avg_pool(plan_value x, plan_shape size, const plan_pool_options *options) {
  op_call call = OP_BEGIN("avg_pool", x);
  ir_node *node = call.args[0];
  plan_pool_options chosen = options ? *options : plan_pool_options_default();
  op_require_float("input", node);
  ir_window asked = pool_window(node, size, &chosen);
  ir_window window = chosen.ceil_mode ? with_partial_window(asked, node) : asked;
  ir_node *sums = pool(OP_SUM_POOL, ir_widen(node), &window);
  ir_node *means = per_tap(sums, node, window, chosen.exclude_padding ? NULL : &asked);
  return op_end(&call, ir_cast(means, ir_dtype(node)));
}

// ---- Adaptive windows ----

// Window i of n covers [floor(i * length / n), ceil((i + 1) * length / n)).
static int64_t widest_window(int64_t length, int64_t n) {
  int64_t divisor = length, other = n;
  while (other) {
    int64_t rest = divisor % other;
    divisor = other;
    other = rest;
  }
  return ceil_div(length - divisor, n) + 1;
}

// Pools with windows of `size` that lie side by side.
static ir_node *pool_blocks(ir_op op, ir_node *x, plan_shape size) {
  if (shape_count(&size) == 1) return x;
  ir_window window = window_of(x->graph, size.rank, size, (plan_window_options){.stride = size});
  return pool(op, x, &window);
}

// Where n doesn't divide the length, windows differ in size and overlap, so this lists them side by
// side, each filled up to one size, and pools that. For a maximum, the filling repeats the last
// element, which then cannot win. For an average it is zeros.
static ir_node *pool_unevenly(ir_node *x, int axis, int64_t n, bool average) {
  int64_t length = ir_dim(x, axis), width = widest_window(length, n);
  int rank = ir_rank(x);
  plan_shape grid = PLAN_SHAPE(n, width), line = PLAN_SHAPE(n * width), size = {0};
  for (int i = 2; i < rank; i++) shape_append(&size, i == axis ? width : 1);
  ir_node *scaled = ir_scale(ir_iota(x->graph, PLAN_I64, &grid, 0), (double)length);
  ir_node *first = ir_with(OP_DIV, scaled, (double)n);
  ir_node *last = ir_with(OP_DIV, ir_with(OP_ADD, scaled, (double)length - 1), (double)n);
  ir_node *index = ir_add(first, ir_iota(x->graph, PLAN_I64, &grid, 1));
  x = op_take(x, axis, ir_reshape(ir_binary(OP_MIN, index, last), &line));
  if (!average) return pool_blocks(OP_MAX_POOL, x, size);
  x = ir_mask(op_along(ir_binary(OP_LE, index, last), axis, rank), x);
  ir_node *taps = ir_slice(ir_with(OP_ADD, ir_sub(last, first), 1), 1, 0, 1, 1);
  return ir_div(pool_blocks(OP_SUM_POOL, x, size),
                op_along(ir_cast(taps, ir_dtype(x)), axis, rank));
}

static ir_node *adaptive_pool(ir_node *x, plan_shape positions, bool average) {
  int rank = window_spatial_rank(x);
  ir_axes spatial = axes_all(rank) << 2;
  positions = window_list(x->graph, "positions", positions, rank, NULL, 1);
  if (!OP_REQUIRE(x->graph, shape_count_over(ir_shape(x), spatial) > 0, PLAN_BAD_SHAPE,
                  "got input %s, expected no empty spatial axis", SHAPE_TEXT(x)))
    return x;
  if (average && plan_shape_count(positions) == 1) return ir_over(OP_MEAN, x, spatial);

  // An average starts with the outer axes, whose taps are whole rows. A maximum starts with the
  // inner ones, and so finds the first winner. Neighbouring even axes go together.
  plan_shape ones = positions;
  for (int i = 0; i < rank; i++) ones.dims[i] = 1;
  plan_shape size = ones;
  double even_taps = 1;
  ir_op op = average ? OP_SUM_POOL : OP_MAX_POOL;
  for (int turn = 0; turn < rank && !ir_failed(x->graph); turn++) {
    int i = average ? turn : rank - 1 - turn;
    if (ir_dim(x, 2 + i) % positions.dims[i] == 0) {
      size.dims[i] = ir_dim(x, 2 + i) / positions.dims[i];
      even_taps *= (double)size.dims[i];
      continue;
    }
    x = pool_unevenly(pool_blocks(op, x, size), 2 + i, positions.dims[i], average);
    size = ones;
  }
  x = pool_blocks(op, x, size);
  return average ? ir_scale(x, 1 / even_taps) : x;
}

plan_value plan_adaptive_max_pool(plan_value x, plan_shape positions) {
  op_call call = OP_BEGIN("adaptive_max_pool", x);
  return op_end(&call, adaptive_pool(call.args[0], positions, false));
}

plan_value plan_adaptive_avg_pool(plan_value x, plan_shape positions) {
  op_call call = OP_BEGIN("adaptive_avg_pool", x);
  ir_node *node = call.args[0];
  op_require_float("input", node);
  return op_end(&call, ir_cast(adaptive_pool(ir_widen(node), positions, true), ir_dtype(node)));
}
