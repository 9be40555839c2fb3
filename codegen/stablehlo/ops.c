#include "codegen/stablehlo/ops.h"

#include <math.h>
#include <stdlib.h>

// Without this, accelerators multiply f32 with fewer bits.
#define FULL_PRECISION                                                                             \
  "precision_config = [#stablehlo<precision HIGHEST>, #stablehlo<precision HIGHEST>]"

#define MATHS_TWIN(id, name, arity, cost, twin) [OP_##id] = (twin),

// The ops that StableHLO has as they are. A name with a dot is in another dialect.
// clang-format off
static const char *const twins[OP_COUNT] = {
    [OP_NEG] = "negate",
    [OP_ABS] = "abs",
    [OP_FLOOR] = "floor",
    [OP_ROUND] = "round_nearest_even",
    [OP_SQRT] = "sqrt",
    [OP_BITCAST] = "bitcast_convert",
    [OP_CAST] = "convert",
    [OP_ADD] = "add",
    [OP_SUB] = "subtract",
    [OP_MUL] = "multiply",
    [OP_DIV] = "divide",
    [OP_FMOD] = "remainder",
    [OP_MAX] = "maximum",
    [OP_MIN] = "minimum",
    [OP_AND] = "and",
    [OP_OR] = "or",
    [OP_XOR] = "xor",
    [OP_SHL] = "shift_left",
    [OP_SHR] = "shift_right_logical",
    [OP_SELECT] = "select",
    [OP_RESHAPE] = "reshape",
    IR_MATHS(MATHS_TWIN)
};
// clang-format on

// The members of a set of axes, in order.
static plan_shape listed(ir_axes axes) {
  plan_shape list = {0};
  for (int i = 0; i < PLAN_MAX_RANK; i++)
    if (axes_has(axes, i)) shape_append(&list, i);
  return list;
}

static plan_shape without(plan_shape shape, ir_axes axes) {
  for (int i = shape.rank - 1; i >= 0; i--)
    if (axes_has(axes, i)) shape_remove(&shape, i);
  return shape;
}

static const char *array_attribute(mlir *m, const char *name, plan_shape numbers) {
  return arena_printf(m->arena, "%s = %s", name, mlir_array(m, numbers));
}

// ---- Views ----

static mlir_value reverse(mlir *m, mlir_value x, ir_axes axes) {
  if (!axes) return x;
  return mlir_emit(m, (mlir_sketch){"reverse", MLIR_LIST(x), x.type,
                                    array_attribute(m, "dimensions", listed(axes))});
}

static mlir_value transpose(mlir *m, mlir_value x, const int64_t *order) {
  ir_type type = x.type;
  for (int i = 0; i < type.shape.rank; i++) type.shape.dims[i] = x.type.shape.dims[order[i]];
  const char *attributes = array_attribute(m, "permutation", plan_shape_of(type.shape.rank, order));
  return mlir_emit(m, (mlir_sketch){"transpose", MLIR_LIST(x), type, attributes});
}

// Where a slice reads its part, or a pad puts it. StableHLO steps only forwards.
typedef struct placement {
  plan_shape first, end, step;
  ir_axes backwards;
} placement;

static placement place(const ir_attrs *attrs, const plan_shape *part) {
  placement p = {0};
  for (int i = 0; i < part->rank; i++) {
    int64_t step = part->dims[i] > 1 ? attrs->step[i] : 1;
    int64_t start = attrs->start[i], last = start + (part->dims[i] - 1) * step;
    shape_append(&p.first, min_i64(start, last));
    shape_append(&p.end, max_i64(start, last) + 1);
    shape_append(&p.step, llabs(step));
    if (step < 0) p.backwards |= axes_one(i);
  }
  return p;
}

static mlir_value slice(mlir *m, const ir_node *node, mlir_value x) {
  placement p = place(node->attrs, ir_shape(node));
  const char *attributes =
      arena_printf(m->arena, "start_indices = %s, limit_indices = %s, strides = %s",
                   mlir_array(m, p.first), mlir_array(m, p.end), mlir_array(m, p.step));
  x = mlir_emit(m, (mlir_sketch){"slice", MLIR_LIST(x), *node->type, attributes});
  return reverse(m, x, p.backwards);
}

static mlir_value pad(mlir *m, const ir_node *node, mlir_value x) {
  if (shape_count(&x.type.shape) == 0) return mlir_fill(m, *node->type, node->value);
  placement p = place(node->attrs, &x.type.shape);
  plan_shape after = *ir_shape(node), between = p.step;
  for (int i = 0; i < after.rank; i++) {
    after.dims[i] -= p.end.dims[i];
    between.dims[i]--;
  }
  const char *attributes =
      arena_printf(m->arena, "edge_padding_low = %s, edge_padding_high = %s, interior_padding = %s",
                   mlir_array(m, p.first), mlir_array(m, after), mlir_array(m, between));
  x = reverse(m, x, p.backwards);
  mlir_value filler = mlir_scalar(m, ir_dtype(node), node->value);
  return mlir_emit(m, (mlir_sketch){"pad", MLIR_LIST(x, filler), *node->type, attributes});
}

// ---- Gather and scatter ----

// Where the index doesn't vary, whole runs of the tensor move at once: those are the `window` axes,
// as in an embedding. Along the other axes, the index and the tensor go in step.
typedef struct indexing {
  int axis;
  ir_axes window;
  mlir_value index; // without the window axes
  const char *window_axes, *tensor_batch, *index_batch;
  bool drops; // as a scatter of StableHLO's does
} indexing;

static indexing index_along(mlir *m, int axis, mlir_value index) {
  indexing at = {axis};
  plan_shape tensor_batch = {0}, index_batch = {0};
  for (int i = 0, kept = 0; i < index.type.shape.rank; i++) {
    if (i == axis) {
      kept++;
    } else if (index.type.shape.dims[i] == 1) {
      at.window |= axes_one(i);
    } else {
      shape_append(&tensor_batch, i);
      shape_append(&index_batch, kept++);
    }
  }
  at.index =
      mlir_convert(m, mlir_reshape(m, index, without(index.type.shape, at.window)), PLAN_I64);
  at.window_axes = mlir_list(m, listed(at.window));
  at.tensor_batch = mlir_list(m, tensor_batch);
  at.index_batch = mlir_list(m, index_batch);
  return at;
}

// The node's index, from before it was broadcast.
static indexing index_of(mlir *m, const ir_node *node, const mlir_value *values) {
  const ir_node *index = node->inputs[1];
  int axis = (int)node->attrs->axis;
  while (index->op == OP_EXPAND && ir_dim(index->inputs[0], axis) == ir_dim(index, axis))
    index = index->inputs[0];
  indexing at = index_along(m, axis, values[index->id]);
  at.drops = node->attrs->drops;
  return at;
}

static mlir_value gather(mlir *m, mlir_value x, indexing at, ir_type type) {
  plan_shape sizes = x.type.shape;
  for (int i = 0; i < sizes.rank; i++)
    if (!axes_has(at.window, i)) sizes.dims[i] = 1;
  const char *attributes =
      arena_printf(m->arena,
                   "dimension_numbers = #stablehlo.gather<offset_dims = [%s], "
                   "collapsed_slice_dims = [%d], operand_batching_dims = [%s], "
                   "start_indices_batching_dims = [%s], start_index_map = [%d], "
                   "index_vector_dim = %d>, slice_sizes = %s",
                   at.window_axes, at.axis, at.tensor_batch, at.index_batch, at.axis,
                   at.index.type.shape.rank, mlir_array(m, sizes));
  return mlir_emit(m, (mlir_sketch){"gather", MLIR_LIST(x, at.index), type, attributes});
}

static mlir_value scatter(mlir *m, mlir_value x, indexing at, mlir_value source,
                          const char *combiner) {
  mlir_value first = mlir_index(m, 0), last = mlir_index(m, x.type.shape.dims[at.axis] - 1);
  mlir_value index =
      at.drops
          ? at.index
          : mlir_emit(m, (mlir_sketch){"clamp", MLIR_LIST(first, at.index, last), at.index.type});
  const char *attributes = arena_printf(
      m->arena,
      "scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [%s], "
      "inserted_window_dims = [%d], input_batching_dims = [%s], "
      "scatter_indices_batching_dims = [%s], scatter_dims_to_operand_dims = [%d], "
      "index_vector_dim = %d>",
      at.window_axes, at.axis, at.tensor_batch, at.index_batch, at.axis, index.type.shape.rank);
  return mlir_emit(
      m, (mlir_sketch){"scatter", MLIR_LIST(x, index, source), x.type, attributes, combiner});
}

static mlir_value iota(mlir *m, ir_type type, int axis) {
  const char *attributes = arena_printf(m->arena, "iota_dimension = %d : i64", axis);
  return mlir_emit(m, (mlir_sketch){"iota", {0}, type, attributes});
}

// StableHLO lets any of several equal indices win. So find the last for each element, and fetch it.
static mlir_value scatter_last(mlir *m, mlir_value x, indexing at, mlir_value source) {
  mlir_value none = mlir_fill(m, (ir_type){PLAN_I64, x.type.shape}, (ir_scalar){.integer = -1});
  mlir_value turns = iota(m, (ir_type){PLAN_I64, source.type.shape}, at.axis);
  mlir_value last = scatter(m, none, at, turns, "maximum");
  mlir_value fetched = gather(m, source, index_along(m, at.axis, last), x.type);
  mlir_value written = mlir_compare(m, "GE", last, mlir_fill(m, last.type, (ir_scalar){0}));
  return mlir_emit(m, (mlir_sketch){"select", MLIR_LIST(written, fetched, x), x.type});
}

// ---- Reductions and windows ----

static mlir_value identity_of(mlir *m, ir_op combiner, plan_dtype dtype) {
  double value = combiner == OP_MAX   ? -INFINITY
                 : combiner == OP_MIN ? INFINITY
                                      : combiner == OP_MUL;
  return mlir_scalar(m, dtype, ir_scalar_of(dtype, dtype == PLAN_BOOL ? value > 0 : value));
}

static mlir_value reduce(mlir *m, const ir_node *node, mlir_value x) {
  ir_op combiner = op_combiner(node->op);
  ir_axes axes = node->attrs->axes;
  mlir_sketch sketch = {"reduce",
                        MLIR_LIST(x, identity_of(m, combiner, x.type.dtype)),
                        {x.type.dtype, without(x.type.shape, axes)},
                        array_attribute(m, "dimensions", listed(axes)),
                        twins[combiner]};
  return mlir_reshape(m, mlir_emit(m, sketch), *ir_shape(node));
}

// A window's numbers, placed so that they end `trailing` axes before the last of `rank`.
static plan_shape spread(const int64_t *numbers, int64_t count, int rank, int trailing,
                         int64_t elsewhere) {
  plan_shape list = {0};
  for (int64_t i = count + trailing - rank; list.rank < rank; i++)
    shape_append(&list, i >= 0 && i < count ? numbers[i] : elsewhere);
  return list;
}

static mlir_value reduce_window(mlir *m, const ir_node *node, mlir_value x, ir_op combiner,
                                const ir_window *w, int trailing) {
  int rank = ir_rank(node);
  const char *attributes = arena_printf(
      m->arena, "window_dimensions = %s, window_strides = %s, window_dilations = %s, padding = %s",
      mlir_array(m, spread(w->size, w->rank, rank, trailing, 1)),
      mlir_array(m, spread(w->stride, w->rank, rank, trailing, 1)),
      mlir_array(m, spread(w->dilation, w->rank, rank, trailing, 1)),
      mlir_padding(m, spread(w->before, w->rank, rank, trailing, 0),
                   spread(w->after, w->rank, rank, trailing, 0)));
  mlir_value identity = identity_of(m, combiner, x.type.dtype);
  return mlir_emit(m, (mlir_sketch){"reduce_window", MLIR_LIST(x, identity), *node->type,
                                    attributes, twins[combiner]});
}

// A window as long as the axis, ending at each element. XLA knows this form, and makes it a scan.
static mlir_value running_total(mlir *m, const ir_node *node, mlir_value x) {
  int64_t axis = node->attrs->axis, length = ir_dim(node, axis);
  ir_window w = {1, .size = {length}, .stride = {1}, .dilation = {1}, .before = {length - 1}};
  return reduce_window(m, node, x, ir_ops[node->op].combiner, &w, ir_rank(node) - 1 - (int)axis);
}

// The positions are sorted along with the keys.
static mlir_value argsort(mlir *m, const ir_node *node, mlir_value keys) {
  int axis = (int)node->attrs->axis;
  mlir_value positions = iota(m, (ir_type){PLAN_I64, keys.type.shape}, axis), args[4];
  mlir_values operands = MLIR_LIST(keys, positions), results = mlir_fresh_like(m, operands);
  for (int i = 0; i < 4; i++)
    args[i] = mlir_fresh(m, (ir_type){.dtype = operands.items[i / 2].type.dtype});
  mlir_operation operation = mlir_begin(m, "sort", results, operands);
  mlir_open_region(m, &operation, (mlir_values){args, 4});
  mlir_close_region(m, MLIR_LIST(mlir_compare(m, "LT", args[0], args[1])));
  mlir_end(m, &operation, arena_printf(m->arena, "dimension = %d : i64, is_stable = true", axis));
  return mlir_slice_at(m, results.items[1], axis, mlir_index(m, 0), node->attrs->count);
}

// ---- Contractions ----

static mlir_value matmul(mlir *m, const ir_node *node, mlir_values operands) {
  int rank = ir_rank(node);
  const char *batch = mlir_list(m, listed(axes_all(rank - 2)));
  const char *attributes =
      arena_printf(m->arena,
                   "dot_dimension_numbers = #stablehlo.dot<lhs_batching_dimensions = [%s], "
                   "rhs_batching_dimensions = [%s], lhs_contracting_dimensions = [%d], "
                   "rhs_contracting_dimensions = [%d]>, " FULL_PRECISION,
                   batch, batch, rank - 1, rank - 2);
  mlir_value a = mlir_convert(m, operands.items[0], ir_dtype(node)); // bytes may differ in sign
  mlir_value b = mlir_convert(m, operands.items[1], ir_dtype(node));
  return mlir_emit(m, (mlir_sketch){"dot_general", MLIR_LIST(a, b), *node->type, attributes});
}

// All three directions of a convolution slide a kernel over an image.
typedef struct sliding {
  mlir_value image, kernel;
  const char *layout, *kernel_layout; // the roles of the first two axes; the result has the image's
  plan_shape stride, image_dilation, kernel_dilation, before;
  int64_t feature_groups, batch_groups;
} sliding;

static mlir_value convolution(mlir *m, const ir_node *node, sliding s) {
  plan_shape after = s.before; // whatever gives the result its length, even if it is negative
  for (int i = 0; i < after.rank; i++)
    after.dims[i] = (ir_dim(node, 2 + i) - 1) * s.stride.dims[i] +
                    (s.kernel.type.shape.dims[2 + i] - 1) * s.kernel_dilation.dims[i] -
                    (s.image.type.shape.dims[2 + i] - 1) * s.image_dilation.dims[i] -
                    s.before.dims[i];
  const char *space = mlir_list(m, listed(axes_all(after.rank)));
  const char *attributes = arena_printf(
      m->arena,
      "dimension_numbers = #stablehlo.conv<[%s, %s]x[%s, %s]->[%s, %s]>, window_strides = %s, "
      "padding = %s, lhs_dilation = %s, rhs_dilation = %s, feature_group_count = %lld : i64, "
      "batch_group_count = %lld : i64, " FULL_PRECISION,
      s.layout, space, s.kernel_layout, space, s.layout, space, mlir_array(m, s.stride),
      mlir_padding(m, s.before, after), mlir_array(m, s.image_dilation),
      mlir_array(m, s.kernel_dilation), (long long)s.feature_groups, (long long)s.batch_groups);
  return mlir_emit(
      m, (mlir_sketch){"convolution", MLIR_LIST(s.image, s.kernel), *node->type, attributes});
}

// w[groups * o, c, size...] to [o, groups * c, size...], with the taps reversed.
static mlir_value mirror_weight(mlir *m, mlir_value w, int64_t groups) {
  plan_shape split = w.type.shape, joined = split;
  joined.dims[0] = split.dims[0] /= groups;
  joined.dims[1] *= groups;
  shape_insert(&split, 0, groups);
  if (groups > 1) w = transpose(m, mlir_reshape(m, w, split), (int64_t[]){1, 0, 2, 3, 4, 5});
  return reverse(m, mlir_reshape(m, w, joined), axes_all(joined.rank) & ~axes_all(2));
}

static mlir_value conv(mlir *m, const ir_node *node, mlir_value a, mlir_value b) {
  const ir_window *w = &node->attrs->window;
  int rank = (int)w->rank;
  int64_t groups = node->attrs->groups;
  if (!shape_count(&a.type.shape)) return mlir_fill(m, *node->type, (ir_scalar){0});
  plan_shape ones = spread(NULL, 0, rank, 0, 1), stride = plan_shape_of(rank, w->stride);
  plan_shape dilation = plan_shape_of(rank, w->dilation), before = plan_shape_of(rank, w->before);
  if (node->op == OP_CONV)
    return convolution(m, node,
                       (sliding){a, b, "b, f", "o, i", stride, ones, dilation, before, groups, 1});
  // dw sums over the batch: dy slides over x, with the stride and the dilation exchanged.
  if (node->op == OP_CONV_WEIGHT)
    return convolution(m, node,
                       (sliding){a, b, "f, b", "i, o", dilation, ones, stride, before, 1, groups});
  // dx: the mirrored weight slides over dy, spread out by the stride.
  for (int i = 0; i < rank; i++) before.dims[i] = (w->size[i] - 1) * w->dilation[i] - w->before[i];
  b = mirror_weight(m, b, groups);
  return convolution(m, node,
                     (sliding){a, b, "b, f", "i, o", ones, stride, dilation, before, groups, 1});
}

// ---- Every op ----

static mlir_value barrier(mlir *m, mlir_values operands) {
  mlir_values results = mlir_fresh_like(m, operands);
  mlir_operation operation = mlir_begin(m, "optimization_barrier", results, operands);
  mlir_end(m, &operation, NULL);
  return results.items[0];
}

static mlir_value apply(mlir *m, const ir_node *node, mlir_values operands,
                        const mlir_value *values) {
  static const char *const directions[OP_COUNT] = {
      [OP_EQ] = "EQ", [OP_NE] = "NE", [OP_LT] = "LT", [OP_LE] = "LE"};
  const ir_attrs *attrs = node->attrs;
  const mlir_value *in = operands.items;
  int axis = (int)attrs->axis;
  if (twins[node->op]) return mlir_emit(m, (mlir_sketch){twins[node->op], operands, *node->type});
  if (directions[node->op]) return mlir_compare(m, directions[node->op], in[0], in[1]);
  if (op_combiner(node->op) != OP_POISON) return reduce(m, node, in[0]);
  if (ir_class_of(node) == CLASS_SERIAL && ir_count(node->inputs[node->input_count - 1]) == 0)
    return in[0];
  switch (node->op) {
  case OP_PERMUTE: return transpose(m, in[0], attrs->order);
  case OP_EXPAND:
    return mlir_emit(m, (mlir_sketch){"broadcast_in_dim", operands, *node->type,
                                      array_attribute(m, "broadcast_dimensions",
                                                      listed(axes_all(ir_rank(node))))});
  case OP_SLICE: return slice(m, node, in[0]);
  case OP_PAD: return pad(m, node, in[0]);
  case OP_CONCAT:
    return mlir_emit(m, (mlir_sketch){"concatenate", operands, *node->type,
                                      arena_printf(m->arena, "dimension = %d : i64", axis)});
  case OP_GATHER: return gather(m, in[0], index_of(m, node, values), *node->type);
  case OP_SCATTER: return scatter_last(m, in[0], index_of(m, node, values), in[2]);
  case OP_SCATTER_ADD:
  case OP_SCATTER_MUL:
  case OP_SCATTER_MAX:
  case OP_SCATTER_MIN:
    return scatter(m, in[0], index_of(m, node, values), in[2], twins[ir_ops[node->op].combiner]);
  case OP_SLICE_AT: return mlir_slice_at(m, in[0], axis, in[1], ir_dim(node, axis));
  case OP_UPDATE_AT: return mlir_update_at(m, in[0], axis, in[1], in[2]);
  case OP_CUMSUM:
  case OP_CUMPROD:
  case OP_CUMMAX:
  case OP_CUMMIN: return running_total(m, node, in[0]);
  case OP_ARGSORT: return argsort(m, node, in[0]);
  case OP_MAX_POOL: return reduce_window(m, node, in[0], OP_MAX, &attrs->window, 0);
  case OP_SUM_POOL: return reduce_window(m, node, in[0], OP_ADD, &attrs->window, 0);
  case OP_MATMUL: return matmul(m, node, operands);
  case OP_CONV:
  case OP_CONV_INPUT:
  case OP_CONV_WEIGHT:
    return conv(m, node, mlir_convert(m, in[0], ir_dtype(node)),
                mlir_convert(m, in[1], ir_dtype(node)));
  case OP_BARRIER: return barrier(m, operands);
  default:
    arena_fail(m->arena, PLAN_UNSUPPORTED, "StableHLO has no form of %s", ir_ops[node->op].name);
  }
}

mlir_value stablehlo_op(mlir *m, const ir_node *node, const mlir_value *values) {
  if (node->op == OP_FILL || ir_count(node) == 0)
    return mlir_fill(m, *node->type, node->op == OP_FILL ? node->value : (ir_scalar){0});
  if (node->op == OP_CONSTANT) return mlir_constant(m, *node->type, node->attrs->data->bytes);
  if (node->op == OP_IOTA) return iota(m, *node->type, 0);
  mlir_values operands = {ARENA_NEW(m->arena, mlir_value, node->input_count), node->input_count};
  for (int i = 0; i < node->input_count; i++) operands.items[i] = values[node->inputs[i]->id];
  return apply(m, node, operands, values);
}
