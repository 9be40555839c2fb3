#include "ir/build.h"

#include <math.h>

// ---- Literals ----

ir_node *ir_fill(ir_graph *g, plan_dtype dtype, const plan_shape *shape, ir_scalar value) {
  return ir_record(g, &(ir_node){OP_FILL, .type = &(ir_type){dtype, *shape}, .value = value});
}

ir_node *ir_like(const ir_node *x, double value) {
  return ir_fill(x->graph, ir_dtype(x), ir_shape(x), ir_scalar_of(ir_dtype(x), value));
}

typedef struct adoption {
  arena *arena;
  mem_blob *blob;
} adoption;

static void adopt(void *context) {
  adoption *job = context;
  arena_defer(job->arena, mem_blob_release, job->blob);
}

mem_blob *ir_blob(ir_graph *g, const void *data, size_t bytes) {
  if (ir_failed(g)) return NULL;
  adoption job = {g->arena, mem_blob_new(data, bytes)};
  if (job.blob && arena_guard(g->arena, adopt, &job)) return job.blob;
  ir_fail(g, PLAN_OUT_OF_MEMORY, "out of memory: could not allocate %zu bytes", bytes);
  return NULL;
}

ir_node *ir_constant(ir_graph *g, const ir_type *type, const void *data) {
  ir_attrs attrs = {0};
  // An invalid type or missing data leaves the blob out, for ir_record to report.
  if (plan_shape_count(type->shape) >= 0 && (data || ir_type_bytes(type) == 0))
    attrs.data = ir_blob(g, data, (size_t)ir_type_bytes(type));
  return ir_record(g, &(ir_node){OP_CONSTANT, .type = type, .attrs = &attrs});
}

ir_node *ir_iota(ir_graph *g, plan_dtype dtype, const plan_shape *shape, int axis) {
  plan_shape line = {.rank = 1, .dims = {shape->dims[axis]}};
  ir_node *iota = ir_record(g, &(ir_node){OP_IOTA, .type = &(ir_type){dtype, line}});
  for (int i = axis + 1; i < shape->rank; i++) shape_append(&line, 1);
  return ir_expand(ir_reshape(iota, &line), shape);
}

// How far ir_is_uniform looks: a weak scalar that met a tensor is three nodes away.
#define MAX_UNIFORM_DEPTH 6

static bool is_uniform(const ir_node *x, int depth, double *out_value) {
  if (x->op == OP_FILL) {
    *out_value = ir_scalar_real(ir_dtype(x), x->value);
    return true;
  }
  bool widens = x->op == OP_CAST && (ir_dtype(x) == PLAN_F32 || ir_dtype(x) == PLAN_F64);
  bool passes_on = widens || x->op == OP_EXPAND || x->op == OP_RESHAPE || x->op == OP_PERMUTE;
  if (!passes_on || depth == 0 || !is_uniform(x->inputs[0], depth - 1, out_value)) return false;
  if (widens) *out_value = ir_scalar_of(ir_dtype(x), *out_value).real;
  return true;
}

bool ir_is_uniform(const ir_node *x, double *out_value) {
  return is_uniform(x, MAX_UNIFORM_DEPTH, out_value);
}

bool ir_is_number(const ir_node *x, double value) {
  double found;
  return ir_is_uniform(x, &found) && found == value;
}

// ---- Elementwise ----

#define MAX_WIDENED_OPERANDS 8

ir_node *ir_cast(ir_node *x, plan_dtype dtype) {
  if (ir_dtype(x) == dtype && !x->weak) return x;
  return ir_record(x->graph, &(ir_node){OP_CAST, IR_INPUTS(x), .type = &(ir_type){.dtype = dtype}});
}

ir_node *ir_bitcast(ir_node *x, plan_dtype dtype) {
  if (ir_dtype(x) == dtype && !x->weak) return x;
  return ir_record(x->graph,
                   &(ir_node){OP_BITCAST, IR_INPUTS(x), .type = &(ir_type){.dtype = dtype}});
}

ir_node *ir_in_f32(const ir_node *node) {
  ir_node *inputs[MAX_WIDENED_OPERANDS], wide = *node;
  if (node->input_count > MAX_WIDENED_OPERANDS)
    return ir_fail(node->graph, PLAN_INTERNAL_ERROR, "%s has too many operands to widen",
                   ir_ops[node->op].name);
  for (int i = 0; i < node->input_count; i++) inputs[i] = ir_widen(node->inputs[i]);
  wide.inputs = inputs;
  wide.type = &(ir_type){PLAN_F32, *ir_shape(node)};
  return ir_cast(ir_record(node->graph, &wide), ir_dtype(node));
}

ir_node *ir_adapt(const char *what, ir_node *x, plan_dtype dtype) {
  if (!x->weak) return x;
  bool fits = dtype_is_float(dtype) || (x->op == OP_FILL && x->value.real == floor(x->value.real) &&
                                        x->value.real >= (double)dtype_min(dtype) &&
                                        x->value.real <= (double)dtype_max(dtype));
  if (!fits)
    return ir_fail(
        x->graph, PLAN_BAD_DTYPE,
        "%s: a scalar meets a tensor of dtype %s, but is not a whole number that fits it "
        "(use plan_cast)",
        what, plan_dtype_name(dtype));
  return ir_cast(x, dtype);
}

// Brings the operands to one shape, and weak scalars among those from `first` on to one dtype.
static ir_node *elementwise(ir_op op, ir_node **inputs, int count, int first) {
  const char *name = ir_ops[op].name;
  ir_graph *g = ir_common_graph(name, inputs, count);
  if (ir_failed(g)) return ir_fail(g, PLAN_INVALID_ARGUMENT, "%s", name);
  const ir_node *tensor = NULL;
  plan_shape shape = *ir_shape(inputs[0]);
  for (int i = 0; i < count; i++) {
    if (i >= first && !inputs[i]->weak) tensor = inputs[i];
    if (!shape_broadcast(&shape, ir_shape(inputs[i]), &shape))
      return ir_fail(g, PLAN_BAD_SHAPE, "%s: shapes %s and %s don't broadcast", name,
                     shape_text(&shape).text, shape_text(ir_shape(inputs[i])).text);
  }
  bool weak = !tensor && !op_is_comparison(op);
  for (int i = 0; i < count; i++)
    inputs[i] = ir_expand(tensor ? ir_adapt(name, inputs[i], ir_dtype(tensor)) : inputs[i], &shape);
  return ir_record(g, &(ir_node){op, .inputs = inputs, .input_count = count, .weak = weak});
}

ir_node *ir_unary(ir_op op, ir_node *x) {
  return ir_record(x->graph, &(ir_node){op, IR_INPUTS(x), .weak = x->weak});
}

// Whether a number that meets x in `op` keeps f32's range and digits. As in PyTorch, one that is
// only compared with x, or chosen in its place, is rounded to x's dtype.
static bool widens_number(ir_op op, const ir_node *x) {
  return dtype_is_half(ir_dtype(x)) && !op_is_comparison(op) && op != OP_MAX && op != OP_MIN &&
         ir_ops[op].domain != ON_BITS && ir_ops[op].domain != ON_INTEGER;
}

ir_node *ir_with(ir_op op, ir_node *x, double number) {
  if (widens_number(op, x)) return ir_cast(ir_with(op, ir_widen(x), number), ir_dtype(x));
  return ir_binary(op, x, ir_like(x, number));
}

ir_node *ir_binary(ir_op op, ir_node *a, ir_node *b) {
  const ir_node *other = a->weak ? b : a;
  if ((a->weak || b->weak) && widens_number(op, other))
    return ir_cast(ir_binary(op, ir_widen(a), ir_widen(b)), ir_dtype(other));
  return elementwise(op, (ir_node *[]){a, b}, 2, 0);
}

ir_node *ir_select(ir_node *condition, ir_node *a, ir_node *b) {
  return elementwise(OP_SELECT, (ir_node *[]){condition, a, b}, 3, 1);
}

ir_node *ir_check(ir_node *index, int64_t count, const char *what) {
  if (!dtype_is_integer(ir_dtype(index)))
    return ir_fail(index->graph, PLAN_BAD_DTYPE, "%s is %s, expected an integer dtype", what,
                   ir_type_text(index->type).text);
  return ir_apply(OP_CHECK, index, NULL, &(ir_attrs){.name = what, .count = count}, NULL);
}

// ---- Views ----

ir_node *ir_apply(ir_op op, ir_node *a, ir_node *b, const ir_attrs *attrs,
                  const plan_shape *shape) {
  ir_node *inputs[] = {a, b};
  ir_type type = {ir_dtype(a), shape ? *shape : *ir_shape(a)};
  ir_node sketch = {op, .inputs = inputs, .input_count = b ? 2 : 1, .attrs = attrs, .type = &type};
  sketch.weak = a->weak && !b && ir_class_of(&sketch) == CLASS_VIEW;
  return ir_record(ir_common_graph(ir_ops[op].name, inputs, sketch.input_count), &sketch);
}

ir_node *ir_reshape(ir_node *x, const plan_shape *shape) {
  return shape_equal(ir_shape(x), shape) ? x : ir_apply(OP_RESHAPE, x, NULL, NULL, shape);
}

ir_node *ir_expand(ir_node *x, const plan_shape *shape) {
  plan_shape padded = *ir_shape(x);
  while (padded.rank < shape->rank && padded.rank < PLAN_MAX_RANK) shape_insert(&padded, 0, 1);
  x = ir_reshape(x, &padded);
  return shape_equal(&padded, shape) ? x : ir_apply(OP_EXPAND, x, NULL, NULL, shape);
}

ir_node *ir_permute(ir_node *x, const int64_t *order) {
  ir_attrs attrs = {0};
  bool moves = false;
  for (int i = 0; i < ir_rank(x); i++) {
    attrs.order[i] = order[i];
    moves |= order[i] != i;
  }
  return moves ? ir_apply(OP_PERMUTE, x, NULL, &attrs, NULL) : x;
}

ir_node *ir_swap_axes(ir_node *x, int a, int b) {
  int64_t order[PLAN_MAX_RANK];
  for (int i = 0; i < PLAN_MAX_RANK; i++) order[i] = i == a ? b : i == b ? a : i;
  return ir_permute(x, order);
}

ir_node *ir_move_axis(ir_node *x, int from, int to) {
  plan_shape order = {0};
  for (int i = 0; i < ir_rank(x); i++)
    if (i != from) shape_append(&order, i);
  shape_insert(&order, to, from);
  return ir_permute(x, order.dims);
}

ir_node *ir_transpose(ir_node *x) { return ir_swap_axes(x, ir_rank(x) - 2, ir_rank(x) - 1); }

ir_node *ir_squeeze(ir_node *x, ir_axes axes) {
  plan_shape shape = {0};
  for (int i = 0; i < ir_rank(x); i++)
    if (!axes_has(axes, i)) shape_append(&shape, ir_dim(x, i));
  return ir_reshape(x, &shape);
}

ir_node *ir_unsqueeze(ir_node *x, int axis) {
  plan_shape shape = *ir_shape(x);
  shape_insert(&shape, axis, 1);
  return ir_reshape(x, &shape);
}

// A slice or a pad that changes one axis, to `size`.
static ir_node *place_along(ir_op op, ir_node *x, int axis, int64_t start, int64_t size,
                            int64_t step, double value) {
  if (axis < 0 || axis >= ir_rank(x))
    return ir_fail(x->graph, PLAN_BAD_SHAPE, "%s: axis %d is out of range for shape %s",
                   ir_ops[op].name, axis, shape_text(ir_shape(x)).text);
  if (start == 0 && step == 1 && size == ir_dim(x, axis)) return x;
  ir_attrs attrs = {0};
  ir_type type = *x->type;
  for (int i = 0; i < ir_rank(x); i++) attrs.step[i] = 1;
  attrs.start[axis] = start;
  attrs.step[axis] = size > 1 ? step : 1;
  type.shape.dims[axis] = size;
  return ir_record(x->graph, &(ir_node){op, IR_INPUTS(x), .attrs = &attrs, .type = &type,
                                        .value = ir_scalar_of(type.dtype, value)});
}

ir_node *ir_slice(ir_node *x, int axis, int64_t start, int64_t count, int64_t step) {
  return place_along(OP_SLICE, x, axis, start, count, step, 0);
}

ir_node *ir_pad(ir_node *x, int axis, int64_t before, int64_t after, double value) {
  int64_t size;
  if (__builtin_add_overflow(before, after, &size) ||
      __builtin_add_overflow(size, ir_dim(x, axis), &size))
    size = INT64_MAX; // reported as an overflow
  return place_along(OP_PAD, x, axis, before, size, 1, value);
}

ir_node *ir_concat(ir_node *const *parts, int count, int axis) {
  ir_node sketch = {OP_CONCAT, .inputs = (ir_node **)parts, .input_count = count,
                    .attrs = &(ir_attrs){.axis = axis}};
  return ir_record(ir_common_graph("concat", parts, count), &sketch);
}

ir_node *ir_unfold(ir_node *x, const ir_window *window, double padding) {
  return ir_record(
      x->graph,
      &(ir_node){OP_UNFOLD, IR_INPUTS(x), .attrs = &(ir_attrs){.window = *window},
                 .value = ir_scalar_of(ir_dtype(x), window_is_padded(window) ? padding : 0)});
}

ir_node *ir_conv(ir_node *x, ir_node *weight, ir_attrs attrs) {
  ir_node *y = ir_apply(OP_CONV, x, weight, &attrs, NULL), *used = weight;
  if (ir_failed(x->graph)) return y;
  ir_window *w = &attrs.window;
  for (int i = 0; i < w->rank; i++) {
    int64_t travel = (ir_dim(y, 2 + i) - 1) * w->stride[i], gap = w->dilation[i];
    int64_t overhang = (w->size[i] - 1) * gap + 1 - w->before[i] - ir_dim(x, 2 + i);
    int64_t leading = max_i64(w->before[i] - travel, 0) / gap;
    int64_t trailing = max_i64(overhang, 0) / gap;
    if (travel < 0 || leading + trailing == 0 || leading + trailing >= w->size[i]) continue;
    w->size[i] -= leading + trailing;
    w->before[i] -= leading * gap;
    w->after[i] -= trailing * gap;
    used = ir_slice(used, 2 + i, leading, w->size[i], 1);
  }
  return used == weight ? y : ir_apply(OP_CONV, x, used, &attrs, NULL);
}

// ---- Others ----

ir_node *ir_over(ir_op op, ir_node *x, ir_axes axes) {
  return ir_apply(op, x, NULL, &(ir_attrs){.axes = axes}, NULL);
}

ir_node *ir_sum_to(ir_node *x, const plan_shape *shape) {
  ir_axes axes = 0;
  for (int i = 0, at = shape->rank - ir_rank(x); i < ir_rank(x); i++, at++)
    if (ir_dim(x, i) != (at < 0 ? 1 : shape->dims[at])) axes |= axes_one(i);
  return ir_reshape(axes ? ir_over(OP_SUM, x, axes) : x, shape);
}

static plan_shape batch_of(const ir_node *matrix) {
  return plan_shape_of(ir_rank(matrix) - 2, ir_shape(matrix)->dims);
}

static ir_node *expand_batch(ir_node *matrix, plan_shape batch) {
  shape_append(&batch, ir_dim(matrix, -2));
  shape_append(&batch, ir_dim(matrix, -1));
  return ir_expand(matrix, &batch);
}

ir_node *ir_matmul(ir_node *a, ir_node *b) {
  ir_graph *g = ir_common_graph("matmul", (ir_node *[]){a, b}, 2);
  plan_shape batch_a = batch_of(a), batch_b = batch_of(b), batch;
  if (ir_failed(g) || ir_rank(a) < 2 || ir_rank(b) < 2 || ir_dim(a, -1) != ir_dim(b, -2) ||
      !shape_broadcast(&batch_a, &batch_b, &batch))
    return ir_fail(g, PLAN_BAD_SHAPE,
                   "matmul: got shapes %s and %s, expected [..., m, k] and [..., k, n]",
                   shape_text(ir_shape(a)).text, shape_text(ir_shape(b)).text);
  if (batch.rank == 0 || shape_count(&batch_b) != 1) {
    a = expand_batch(a, batch);
    return ir_apply(OP_MATMUL, a, expand_batch(b, batch), NULL, NULL);
  }
  // With one right-hand matrix, the batch is just more rows. Its gradient is then one product too.
  plan_shape rows = PLAN_SHAPE(shape_count(&batch) * ir_dim(a, -2), ir_dim(a, -1));
  plan_shape matrix = PLAN_SHAPE(ir_dim(b, -2), ir_dim(b, -1));
  shape_append(&batch, ir_dim(a, -2));
  shape_append(&batch, ir_dim(b, -1));
  a = ir_reshape(a, &rows);
  return ir_reshape(ir_apply(OP_MATMUL, a, ir_reshape(b, &matrix), NULL, NULL), &batch);
}

ir_node *ir_result(ir_node *control, int index) {
  return ir_apply(OP_RESULT, control, NULL, &(ir_attrs){.count = index}, NULL);
}

ir_node *ir_own_rank(ir_graph *g) {
  return ir_record(g, &(ir_node){OP_RANK, .type = &(ir_type){.dtype = PLAN_I64}});
}

ir_node *ir_only_on_rank(ir_node *x, int64_t root) {
  return ir_mask(ir_with(OP_EQ, ir_own_rank(x->graph), (double)root), x);
}

ir_node *ir_over_ranks(const ir_node *statistic, ir_node *mean) {
  if (!statistic->attrs->synchronized) return mean;
  return ir_apply(OP_ALL_MEAN, mean, NULL, &(ir_attrs){.synchronized = true}, NULL);
}
