// Literals, views and partial updates of a fused node's tensors. At fixed positions they only pick
// among values, or change a place's strides, and make no code.
#include "codegen/common/elementwise.h"
#include "codegen/common/small/ops.h"

#include <math.h>
#include <string.h>

// ---- Literals ----

static kir_value *number(kir_function *k, plan_dtype dtype, ir_scalar value) {
  if (!dtype_is_half(dtype)) return kir_const(k, dtype, value);
  return elementwise_emit(k, OP_CAST, dtype,
                          (kir_value *[]){kir_real(k, PLAN_F32, value.real), NULL, NULL});
}

// A half or a NaN is made from its bits.
static kir_value *stored_number(kir_function *k, plan_dtype dtype, const void *data,
                                int64_t index) {
  union {
    float f32;
    double f64;
    int64_t bits;
  } x = {.bits = 0};
  memcpy(&x, (const char *)data + (size_t)index * plan_dtype_size(dtype), plan_dtype_size(dtype));
  if (!dtype_is_float(dtype)) return kir_int(k, dtype, get_integer(dtype, &x, 0));
  double real = dtype == PLAN_F64 ? x.f64 : dtype == PLAN_F32 ? x.f32 : NAN;
  if (!isnan(real)) return kir_real(k, dtype, real);
  plan_dtype bits = dtype_unsigned(dtype);
  return kir_bitcast(k, kir_int(k, bits, get_integer(bits, &x, 0)), dtype);
}

static tensor literal(emitter *e, const ir_node *node) {
  plan_dtype dtype = ir_dtype(node);
  if (ir_count(node) > SMALL_MOST_HELD) { // a fill: one element, with strides of 0
    tensor one = tensor_new(e, &(ir_type){dtype});
    one.items[0] = number(e->k, dtype, node->value);
    return (tensor){node->type, .at = tensor_in_memory(e, one).at};
  }
  tensor y = tensor_new(e, node->type);
  for (int64_t i = 0; i < ir_count(node); i++)
    y.items[i] = node->op == OP_CONSTANT ? stored_number(e->k, dtype, node->attrs->data->bytes, i)
                 : node->op == OP_FILL   ? number(e->k, dtype, node->value)
                 : dtype_is_float(dtype) ? number(e->k, dtype, ir_scalar_of(dtype, (double)i))
                                         : kir_int(e->k, dtype, i);
  return y;
}

// ---- Views ----

// The strides of a permute, expand or slice, from its operand's. Returns where it starts.
static int64_t restride(const ir_node *node, const int64_t *strides, int64_t *out_strides) {
  int64_t start = 0;
  for (int i = 0; i < ir_rank(node); i++) {
    out_strides[i] = strides[node->op == OP_PERMUTE ? node->attrs->order[i] : i];
    if (node->op == OP_SLICE) start += node->attrs->start[i] * strides[i];
    if (node->op == OP_SLICE && ir_dim(node, i) > 1) out_strides[i] *= node->attrs->step[i];
    if (node->op == OP_EXPAND && ir_dim(node->inputs[0], i) == 1) out_strides[i] = 0;
  }
  return start;
}

static tensor strided(emitter *e, const ir_node *node, tensor x) {
  if (ir_count(node) > SMALL_MOST_HELD) x = tensor_in_memory(e, x);
  if (!x.items || ir_count(node) > SMALL_MOST_HELD) {
    tensor y = {node->type, .at = x.at};
    y.at.origin = kir_plus(x.at.origin, restride(node, x.at.strides, y.at.strides));
    return y;
  }
  int64_t row_major[PLAN_MAX_RANK], strides[PLAN_MAX_RANK];
  shape_strides(&x.type->shape, row_major);
  int64_t start = restride(node, row_major, strides);
  tensor y = tensor_new(e, node->type);
  for (int64_t i = 0; i < ir_count(node); i++)
    y.items[i] = x.items[start + tensor_offset(ir_shape(node), strides, i)];
  return y;
}

// Whether some strides give `shape`: wherever the old axes do not run on in memory, a new one ends.
static bool reshapes_in_place(const tensor *x, const plan_shape *shape) {
  const plan_shape *old = &x->type->shape;
  int64_t inner = 1, next_stride = 0;
  for (int i = old->rank - 1; i >= 0; inner *= old->dims[i--]) {
    if (old->dims[i] == 1) continue;
    bool fits = inner == 1 || x->at.strides[i] == next_stride;
    for (int j = 0; j < shape->rank; j++) fits |= shape_count_over(shape, ~axes_all(j)) == inner;
    if (!fits) return false;
    next_stride = x->at.strides[i] * old->dims[i];
  }
  return true;
}

static tensor moved_home(emitter *e, const tensor *x) {
  tensor y = {x->type, .at = tensor_new_home(e, x->type), .owned = true};
  tensor_store(e, &y.at, x);
  return y;
}

static tensor reshape(emitter *e, const ir_node *node, tensor x) {
  if (x.at.memory && !reshapes_in_place(&x, ir_shape(node)))
    x = ir_count(node) > SMALL_MOST_HELD ? moved_home(e, &x)
                                         : (tensor){x.type, tensor_items(e, &x)};
  tensor y = x;
  y.type = node->type;
  shape_strides(ir_shape(node), y.at.strides);
  for (int i = 0; i < ir_rank(node); i++)
    if (ir_dim(node, i) > 1)
      y.at.strides[i] = tensor_offset(&x.type->shape, x.at.strides, y.at.strides[i]);
    else
      y.at.strides[i] = 0;
  return y;
}

// Puts the items of `part` into y, `steps` apart along each axis from `starts`.
static void put_part(const emitter *e, const tensor *y, const tensor *part, const int64_t *starts,
                     const int64_t *steps) {
  const plan_shape *shape = &part->type->shape;
  int64_t strides[PLAN_MAX_RANK], start = 0;
  shape_strides(&y->type->shape, strides);
  for (int i = 0; i < shape->rank; i++) {
    start += starts[i] * strides[i];
    if (steps && shape->dims[i] > 1) strides[i] *= steps[i];
  }
  kir_value **items = tensor_items(e, part);
  for (int64_t i = 0; i < tensor_count(part); i++)
    y->items[start + tensor_offset(shape, strides, i)] = items[i];
}

static tensor pad(emitter *e, const ir_node *node, const tensor *x) {
  tensor y = tensor_new(e, node->type);
  for (int64_t i = 0; i < ir_count(node); i++)
    y.items[i] = number(e->k, ir_dtype(node), node->value);
  put_part(e, &y, x, node->attrs->start, node->attrs->step);
  return y;
}

static tensor concat(emitter *e, const small_value *v, const tensor *values) {
  const ir_node *node = v->node;
  tensor y = tensor_new(e, node->type);
  int64_t starts[PLAN_MAX_RANK] = {0};
  for (int i = 0; i < node->input_count; i++) {
    put_part(e, &y, small_operand(v, values, i), starts, NULL);
    starts[node->attrs->axis] += ir_dim(node->inputs[i], node->attrs->axis);
  }
  return y;
}

// ---- Indices that a run supplies ----

// Where the elements of a part lie in the whole, for the ops that take an index or a start.
typedef struct indexing {
  const emitter *emitter;
  const ir_node *node;
  const plan_shape *part;
  kir_value **indices;
  int axis;
  int64_t length;                 // of the whole, along the axis
  int64_t stride;                 // along the axis
  int64_t strides[PLAN_MAX_RANK]; // along the others
} indexing;

// `whole` is in memory if it has a place.
static indexing indexing_of(const emitter *e, const small_value *v, const tensor *values,
                            const tensor *whole) {
  const ir_node *node = v->node;
  int axis = (int)node->attrs->axis;
  indexing in = {e,
                 node,
                 ir_shape(op_is_partial_update(node->op) ? node->inputs[2] : node),
                 tensor_items(e, small_operand(v, values, 1)),
                 axis,
                 whole->type->shape.dims[axis]};
  shape_strides(&whole->type->shape, in.strides);
  if (whole->at.memory) memcpy(in.strides, whole->at.strides, sizeof in.strides);
  in.stride = in.strides[axis];
  in.strides[axis] = 0;
  return in;
}

static kir_index position_of(const indexing *in, int64_t element) {
  kir_function *k = in->emitter->k;
  if (in->node->op != OP_SLICE_AT && in->node->op != OP_UPDATE_AT)
    return evaluate_clamped(k, in->indices[element], in->length - 1);
  int64_t run = in->part->dims[in->axis];
  return kir_plus(evaluate_clamped(k, in->indices[0], in->length - run),
                  element / shape_count_over(in->part, ~axes_all(in->axis + 1)) % run);
}

static int64_t line_of(const indexing *in, int64_t element) {
  return tensor_offset(in->part, in->strides, element);
}

static kir_index offset_of(const indexing *in, int64_t element) {
  return kir_add_scaled(in->emitter->k, kir_fixed(line_of(in, element)), position_of(in, element),
                        in->stride);
}

// NULL if it always is.
static kir_value *is_at(kir_function *k, kir_index position, int64_t at) {
  if (kir_is_fixed(&position)) return NULL;
  return kir_binary(k, OP_EQ, kir_index_value(k, position, PLAN_I64), kir_int(k, PLAN_I64, at));
}

static kir_value *read_item(const indexing *in, const tensor *x, int64_t element) {
  kir_function *k = in->emitter->k;
  if (x->at.memory || !x->items)
    return kir_load(k, x->at.memory, kir_add_scaled(k, x->at.origin, offset_of(in, element), 1),
                    NULL);
  kir_index position = position_of(in, element);
  kir_value **line = x->items + line_of(in, element),
            *item = line[kir_least(&position) * in->stride];
  for (int64_t at = kir_least(&position) + 1; at <= kir_most(&position); at++)
    item = kir_select(k, is_at(k, position, at), line[at * in->stride], item);
  return item;
}

static tensor read_part(emitter *e, const small_value *v, const tensor *values) {
  tensor x = *small_operand(v, values, 0);
  if (x.items && small_input(v, 1)->literal)
    x.at.memory = NULL;
  else if (small_input(v, 0)->in_memory)
    x = tensor_in_memory(e, x);
  indexing in = indexing_of(e, v, values, &x);
  if (v->node->op == OP_SLICE_AT && x.at.memory) {
    tensor y = {v->type, .at = x.at};
    y.at.origin = kir_add_scaled(e->k, x.at.origin, offset_of(&in, 0), 1);
    return y;
  }
  tensor y = tensor_new(e, v->type);
  for (int64_t i = 0; i < tensor_count(&y); i++) y.items[i] = read_item(&in, &x, i);
  return y;
}

// What `old` becomes when element `i` of the source reaches it, if `hit` holds or is NULL.
static kir_value *updated(emitter *e, const indexing *in, int64_t i, kir_value *old, kir_value *x,
                          kir_value *hit) {
  kir_function *k = e->k;
  ir_op combiner = ir_ops[in->node->op].combiner;
  if (combiner) x = small_combine(e, combiner, old, x);
  if (in->node->attrs->drops && in->node->op != OP_UPDATE_AT) {
    kir_value *used = kir_index_value(k, position_of(in, i), PLAN_I64);
    hit = kir_both(k, hit, kir_binary(k, OP_EQ, kir_convert(k, in->indices[i], PLAN_I64), used));
  }
  return hit ? kir_select(k, hit, x, old) : x;
}

static tensor update_in_memory(emitter *e, const small_value *v, const tensor *values) {
  const tensor *x = small_operand(v, values, 0), *part = small_operand(v, values, 2);
  tensor source = {part->type, tensor_items(e, part)};
  tensor y = small_may_overwrite(v, values, 0) ? (tensor){x->type, .at = x->at, .owned = true}
                                               : moved_home(e, x);
  indexing in = indexing_of(e, v, values, &y);
  if (v->node->op == OP_UPDATE_AT) {
    place run = y.at;
    run.origin = kir_add_scaled(e->k, run.origin, offset_of(&in, 0), 1);
    tensor_store(e, &run, &source);
    return y;
  }
  for (int64_t i = 0; i < tensor_count(&source); i++)
    tensor_store_item(e, &y.at, offset_of(&in, i),
                      updated(e, &in, i, read_item(&in, &y, i), source.items[i], NULL));
  return y;
}

static tensor update_in_registers(emitter *e, const small_value *v, const tensor *values) {
  tensor y = tensor_new(e, v->type);
  put_part(e, &y, small_operand(v, values, 0), (int64_t[PLAN_MAX_RANK]){0}, NULL);
  kir_value **source = tensor_items(e, small_operand(v, values, 2));
  indexing in = indexing_of(e, v, values, &y);
  for (int64_t i = 0; i < shape_count(in.part); i++) {
    kir_index position = position_of(&in, i);
    for (int64_t at = kir_least(&position); at <= kir_most(&position); at++) {
      kir_value **item = &y.items[line_of(&in, i) + at * in.stride];
      *item = updated(e, &in, i, *item, source[i], is_at(e->k, position, at));
    }
  }
  return y;
}

tensor small_move(emitter *e, const small_value *v, const tensor *values) {
  const ir_node *node = v->node;
  if (ir_class_of(node) == CLASS_LITERAL) return literal(e, node);
  if (op_is_partial_update(node->op))
    return v->in_memory ? update_in_memory(e, v, values) : update_in_registers(e, v, values);
  switch (node->op) {
  case OP_RESHAPE: return reshape(e, node, *small_operand(v, values, 0));
  case OP_PAD: return pad(e, node, small_operand(v, values, 0));
  case OP_CONCAT: return concat(e, v, values);
  case OP_GATHER:
  case OP_SLICE_AT: return read_part(e, v, values);
  default: return strided(e, node, *small_operand(v, values, 0));
  }
}
