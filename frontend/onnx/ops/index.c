// Ops that index by tensors. In ONNX a negative index counts from the end.
#include "frontend/onnx/node.h"

static ir_node *wrapped(const onnx_node *n, const ir_node *x, int axis) {
  return onnx_wrap_index(onnx_input(n, 1), ir_dim(x, axis));
}

static ir_node *gather(onnx_node *n) {
  ir_node *x = onnx_input(n, 0), *index = onnx_input(n, 1);
  int axis = onnx_axis(n, onnx_int(n, "axis", 0), ir_rank(x));
  // x[:, 0] is exported like this, and is only a view.
  if (index->op == OP_FILL && ir_rank(index) == 0 && dtype_is_integer(ir_dtype(index)) &&
      index->value.integer >= -ir_dim(x, axis) && index->value.integer < ir_dim(x, axis))
    return node_of(plan_select(value_of(x), axis, index->value.integer));
  if (ir_rank(x) - 1 + ir_rank(index) > PLAN_MAX_RANK) onnx_unsupported(n, "to more than 8 axes");
  return onnx_take(x, axis, wrapped(n, x, axis));
}

static ir_node *gather_elements(onnx_node *n) {
  ir_node *x = onnx_input(n, 0);
  int axis = onnx_axis(n, onnx_int(n, "axis", 0), ir_rank(x));
  return node_of(plan_gather(value_of(x), axis, value_of(wrapped(n, x, axis))));
}

// Off `axis`, the indices may cover only a corner of x, which is then all that is combined.
static ir_node *combine(ir_op op, ir_node *x, int axis, ir_node *index, ir_node *source) {
  if (op == OP_SCATTER_ADD)
    return node_of(plan_scatter_add(value_of(x), axis, value_of(index), value_of(source)));
  for (int i = 0; i < ir_rank(x) && i < ir_rank(index); i++) {
    int64_t used = ir_dim(index, i), rest = ir_dim(x, i) - used;
    if (i == axis || rest <= 0) continue;
    ir_node *corner = combine(op, ir_slice(x, i, 0, used, 1), axis, index, source);
    return ir_concat((ir_node *[]){corner, ir_slice(x, i, used, rest, 1)}, 2, i);
  }
  index = ir_check(ir_cast(index, PLAN_I64), ir_dim(x, axis), "scatter: index");
  return ir_record(x->graph,
                   &(ir_node){op, IR_INPUTS(x, index, source), .attrs = &(ir_attrs){.axis = axis}});
}

// By the node's reduction. A mean counts the element that was there, and of integers rounds down.
static ir_node *put(const onnx_node *n, ir_node *x, int axis, ir_node *index, ir_node *source) {
  if (onnx_is(n, "reduction", "none"))
    return node_of(plan_scatter(value_of(x), axis, value_of(index), value_of(source)));
  plan_dtype dtype = ir_dtype(x);
  bool averages = onnx_is(n, "reduction", "mean");
  plan_dtype wide = dtype == PLAN_BOOL                                         ? PLAN_I32
                    : averages && dtype_is_integer(dtype) && dtype != PLAN_U64 ? PLAN_I64
                                                                               : dtype;
  x = ir_cast(x, wide), source = ir_cast(source, wide);
  ir_op op = onnx_is(n, "reduction", "mul")   ? OP_SCATTER_MUL
             : onnx_is(n, "reduction", "max") ? OP_SCATTER_MAX
             : onnx_is(n, "reduction", "min") ? OP_SCATTER_MIN
                                              : OP_SCATTER_ADD;
  ir_node *y = combine(op, x, axis, index, source);
  if (!averages) return ir_cast(y, dtype);
  ir_node *count = combine(op, ir_like(x, 1), axis, index, ir_like(source, 1));
  return ir_cast(dtype_is_float(dtype) ? ir_div(y, count)
                                       : node_of(plan_floor_div(value_of(y), value_of(count))),
                 dtype);
}

static ir_node *scatter_elements(onnx_node *n) {
  ir_node *x = onnx_input(n, 0);
  int axis = onnx_axis(n, onnx_int(n, "axis", 0), ir_rank(x));
  return put(n, x, axis, wrapped(n, x, axis), onnx_input(n, 2));
}

// ---- Indexing several axes at once ----

// x seen as [batch, rows, columns], where each tuple in the last axis of the indices names a row.
typedef struct row_indexing {
  ir_node *table;
  ir_node *rows;     // [batch, tuples, columns]
  plan_shape result; // the shape of the rows that are named, in ONNX's terms
} row_indexing;

static row_indexing index_rows(const onnx_node *n, int64_t batch_axes) {
  ir_node *x = onnx_input(n, 0), *tuples = ir_cast(onnx_ranked(n, 1, 1, PLAN_MAX_RANK), PLAN_I64);
  int last = ir_rank(tuples) - 1;
  int64_t width = ir_dim(tuples, last);
  ONNX_REQUIRE(n, batch_axes >= 0 && batch_axes <= last && batch_axes + width <= ir_rank(x),
               "indices of shape %s don't fit shape %s", shape_text(ir_shape(tuples)).text,
               shape_text(ir_shape(x)).text);
  int first = (int)batch_axes, end = first + (int)width;
  plan_shape one_each = *ir_shape(tuples);
  one_each.dims[last] = 1;
  ir_node *row = width ? NULL : ir_fill(n->graph, PLAN_I64, &one_each, (ir_scalar){0});
  for (int axis = first; axis < end; axis++) {
    ir_node *index = onnx_wrap_index(ir_slice(tuples, last, axis - first, 1, 1), ir_dim(x, axis));
    index = ir_check(index, ir_dim(x, axis), arena_printf(n->arena, "%s: index", n->op->name));
    row = row ? ir_add(ir_scale(row, (double)ir_dim(x, axis)), index) : index;
  }
  plan_shape result = plan_shape_of(last, ir_shape(tuples)->dims);
  for (int axis = end; axis < ir_rank(x); axis++) shape_append(&result, ir_dim(x, axis));
  int64_t batch = shape_count_over(ir_shape(x), axes_all(first));
  int64_t rows = shape_count_over(ir_shape(x), onnx_axes_from(first, end));
  int64_t columns = shape_count_over(ir_shape(x), ~axes_all(end));
  int64_t count = shape_count_over(ir_shape(tuples), onnx_axes_from(first, last));
  row = onnx_expand(onnx_reshape(row, PLAN_SHAPE(batch, count, 1)),
                    PLAN_SHAPE(batch, count, columns));
  return (row_indexing){onnx_reshape(x, PLAN_SHAPE(batch, rows, columns)), row, result};
}

static ir_node *gather_nd(onnx_node *n) {
  row_indexing at = index_rows(n, onnx_int(n, "batch_dims", 0));
  return ir_reshape(ir_apply(OP_GATHER, at.table, at.rows, &(ir_attrs){.axis = 1}, NULL),
                    &at.result);
}

static ir_node *scatter_nd(onnx_node *n) {
  row_indexing at = index_rows(n, 0);
  ir_node *source = ir_reshape(onnx_input(n, 2), ir_shape(at.rows));
  return ir_reshape(put(n, at.table, 1, at.rows, source), ir_shape(onnx_input(n, 0)));
}

// ---- Others ----

static ir_node *one_hot(onnx_node *n) {
  ir_node *index = ir_cast(onnx_input(n, 0), PLAN_I64);
  ir_node *values = onnx_reshape(onnx_input(n, 2), PLAN_SHAPE(2)); // off, on
  int axis = onnx_axis(n, onnx_int(n, "axis", -1), ir_rank(index) + 1);
  plan_shape shape = *ir_shape(index);
  shape_insert(&shape, axis, onnx_int_input(n, 1, 0));
  if (n->scope->opset >= 11 && !dtype_is_unsigned(ir_dtype(onnx_input(n, 0))))
    index = onnx_wrap_index(index, shape.dims[axis]);
  ir_node *classes = ir_iota(n->graph, PLAN_I64, &shape, axis);
  ir_node *hit = ir_binary(OP_EQ, ir_unsqueeze(index, axis), classes);
  ir_node *off = ir_slice(values, 0, 0, 1, 1);
  return ir_select(hit, ir_slice(values, 0, 1, 1, 1), off);
}

static ir_node *reverse_sequence(onnx_node *n) {
  ir_node *x = onnx_ranked(n, 0, 2, PLAN_MAX_RANK);
  int time = onnx_axis(n, onnx_int(n, "time_axis", 0), 2);
  int batch = onnx_axis(n, onnx_int(n, "batch_axis", 1), 2);
  ir_node *step = ir_iota(n->graph, PLAN_I64, ir_shape(x), time);
  ir_node *length = onnx_along(onnx_input(n, 1), batch, ir_rank(x));
  ir_node *mirrored = ir_sub(ir_with(OP_SUB, length, 1), step);
  ir_node *index = ir_select(ir_binary(OP_LT, step, length), mirrored, step);
  return node_of(plan_gather(value_of(x), time, value_of(index)));
}

// Writes a run of steps into each sample's cache, from that sample's own position.
static ir_node *tensor_scatter(onnx_node *n) {
  ir_node *cache = onnx_input(n, 0), *update = onnx_ranked(n, 1, ir_rank(cache), ir_rank(cache));
  int axis = onnx_axis(n, onnx_int(n, "axis", -2), ir_rank(cache));
  ir_node *index = ir_iota(n->graph, PLAN_I64, ir_shape(update), axis),
          *start = onnx_optional(n, 2);
  if (start) index = ir_add(index, onnx_along(start, 0, ir_rank(cache)));
  if (onnx_is(n, "mode", "circular")) index = ir_with(OP_FMOD, index, (double)ir_dim(cache, axis));
  return node_of(plan_scatter(value_of(cache), axis, value_of(index), value_of(update)));
}

// ---- Ops whose result has a shape that depends on values ----

// One plan serves every x that has as many. Each goes to its rank, and the others past the end.
ir_node *onnx_true_positions(const onnx_node *n, ir_node *x) {
  plan_shape line = PLAN_SHAPE(ir_count(x));
  ir_node *flags = ir_reshape(ir_cast(x, PLAN_BOOL), &line), *ones = ir_cast(flags, PLAN_I64);
  int64_t count = *(const int64_t *)onnx_evaluate(n, ir_over(OP_SUM, ones, axes_one(0)));
  ir_attrs along = {.axis = 0};
  ir_node *rank = ir_with(OP_SUB, ir_apply(OP_CUMSUM, ones, NULL, &along, NULL), 1);
  ir_node *place = ir_select(flags, rank, ir_like(rank, (double)count));
  ir_node *room = node_of(plan_full(n->importer->graph, PLAN_I64, PLAN_SHAPE(count + 1), 0));
  ir_node *positions = ir_iota(n->graph, PLAN_I64, &line, 0);
  ir_node scatter = {OP_SCATTER, IR_INPUTS(room, place, positions), .attrs = &along};
  return ir_slice(ir_record(n->graph, &scatter), 0, 0, count, 1);
}

static ir_node *non_zero(onnx_node *n) {
  ir_node *x = onnx_input(n, 0), *positions = onnx_true_positions(n, x);
  int64_t strides[PLAN_MAX_RANK];
  shape_strides(ir_shape(x), strides);
  ir_node *stride = onnx_along(onnx_int_vector(n->graph, strides, ir_rank(x)), 0, 2);
  ir_node *size = onnx_along(onnx_int_vector(n->graph, ir_shape(x)->dims, ir_rank(x)), 0, 2);
  return ir_binary(OP_FMOD, ir_div(positions, stride), size);
}

static ir_node *compress(onnx_node *n) {
  ir_node *x = onnx_input(n, 0);
  if (!ONNX_ATTRIBUTE(n, "axis", INT)) x = onnx_reshape(x, PLAN_SHAPE(ir_count(x)));
  int axis = onnx_axis(n, onnx_int(n, "axis", 0), ir_rank(x));
  return onnx_take(x, axis, onnx_true_positions(n, onnx_input(n, 1)));
}

#define REDUCTIONS "reduction=none|add|mul|max|min|mean"

const onnx_op onnx_index_ops[] = {
    {"Compress", "xd", "axis", compress},
    {"Gather", "xx", "axis", gather},
    {"GatherElements", "xx", "axis", gather_elements},
    {"GatherND", "xx", "batch_dims", gather_nd},
    {"NonZero", "d", "", non_zero},
    {"OneHot", "kdk", "axis", one_hot},
    {"ReverseSequence", "xx", "batch_axis time_axis", reverse_sequence},
    {"Scatter", "xxx", "axis reduction=none", scatter_elements},
    {"ScatterElements", "xxx", "axis " REDUCTIONS, scatter_elements},
    {"ScatterND", "xxx", REDUCTIONS, scatter_nd},
    {"TensorScatter", "xx|x", "axis mode=linear|circular", tensor_scatter},
    {0},
};
