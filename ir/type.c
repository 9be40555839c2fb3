#include "ir/type.h"

#include "ir/base/error.h"

#include <stdio.h>

// The most elements in a tensor: its size in bytes then stays far from overflow.
#define MAX_ELEMENTS ((int64_t)1 << 48)

plan_shape plan_shape_of(int rank, const int64_t *dims) {
  plan_shape shape = {.rank = rank > 0 && !dims ? -1 : rank};
  for (int i = 0; dims && i < rank && i < PLAN_MAX_RANK; i++) shape.dims[i] = dims[i];
  return shape;
}

int64_t plan_shape_count(plan_shape shape) {
  if (shape.rank < 0 || shape.rank > PLAN_MAX_RANK) return -1;
  int64_t bound = 1; // leaves zeros out, so that the strides of an empty tensor fit too
  for (int i = 0; i < shape.rank; i++) {
    if (shape.dims[i] < 0 || shape.dims[i] > MAX_ELEMENTS / bound) return -1;
    bound *= max_i64(shape.dims[i], 1);
  }
  return shape_count(&shape);
}

static int stored_rank(const plan_shape *shape) {
  return shape->rank < PLAN_MAX_RANK ? shape->rank : PLAN_MAX_RANK;
}

plan_status ir_check_type(const char *what, const ir_type *type, plan_error *err) {
  const plan_shape *shape = &type->shape;
  if (!plan_dtype_size(type->dtype))
    return error_set(err, PLAN_BAD_DTYPE, "%s: %d is not a dtype", what, (int)type->dtype);
  if (shape->rank < 0 || shape->rank > PLAN_MAX_RANK)
    return error_set(err, PLAN_BAD_SHAPE, "%s: got rank %d, expected 0 to %d", what, shape->rank,
                     PLAN_MAX_RANK);
  for (int i = 0; i < shape->rank; i++)
    if (shape->dims[i] < 0)
      return error_set(err, PLAN_BAD_SHAPE, "%s: shape %s has a negative size", what,
                       shape_text(shape).text);
  if (plan_shape_count(*shape) < 0)
    return error_set(err, PLAN_BAD_SHAPE, "%s: the size of shape %s overflows (the limit is 2^48)",
                     what, shape_text(shape).text);
  return PLAN_OK;
}

bool shape_equal(const plan_shape *a, const plan_shape *b) {
  if (a->rank != b->rank) return false;
  for (int i = 0; i < stored_rank(a); i++)
    if (a->dims[i] != b->dims[i]) return false;
  return true;
}

int64_t shape_count_over(const plan_shape *shape, ir_axes axes) {
  int64_t count = 1;
  for (int i = 0; i < shape->rank; i++)
    if (axes_has(axes, i)) count *= shape->dims[i];
  return count;
}

int64_t shape_count(const plan_shape *shape) { return shape_count_over(shape, ~0U); }

int64_t ir_type_bytes(const ir_type *type) {
  return shape_count(&type->shape) * (int64_t)plan_dtype_size(type->dtype);
}

void shape_strides(const plan_shape *shape, int64_t out_strides[PLAN_MAX_RANK]) {
  int64_t stride = 1;
  for (int i = shape->rank - 1; i >= 0; i--) {
    out_strides[i] = stride;
    stride *= shape->dims[i];
  }
}

void shape_append(plan_shape *shape, int64_t size) { shape_insert(shape, shape->rank, size); }

void shape_insert(plan_shape *shape, int axis, int64_t size) {
  if (axis < 0 || axis > shape->rank) return;
  if (++shape->rank > PLAN_MAX_RANK) return;
  for (int i = shape->rank - 1; i > axis; i--) shape->dims[i] = shape->dims[i - 1];
  shape->dims[axis] = size;
}

void shape_remove(plan_shape *shape, int axis) {
  if (axis < 0 || axis >= shape->rank || shape->rank > PLAN_MAX_RANK) return;
  shape->rank--;
  for (int i = axis; i < shape->rank; i++) shape->dims[i] = shape->dims[i + 1];
  shape->dims[shape->rank] = 0;
}

bool shape_broadcast(const plan_shape *a, const plan_shape *b, plan_shape *out_shape) {
  const plan_shape *shorter = a->rank < b->rank ? a : b;
  plan_shape result = shorter == a ? *b : *a;
  for (int i = 0; i < shorter->rank; i++) {
    int64_t *size = &result.dims[result.rank - shorter->rank + i], other = shorter->dims[i];
    if (*size == 1)
      *size = other;
    else if (other != 1 && other != *size)
      return false;
  }
  *out_shape = result;
  return true;
}

ir_label shape_text(const plan_shape *shape) {
  ir_label label = {"["};
  size_t at = 1;
  for (int i = 0; i < stored_rank(shape); i++)
    at += (size_t)snprintf(label.text + at, sizeof label.text - at, "%s%lld", i ? "," : "",
                           (long long)shape->dims[i]);
  snprintf(label.text + at, sizeof label.text - at, "%s]",
           shape->rank > PLAN_MAX_RANK ? ",..." : "");
  return label;
}

ir_label ir_type_text(const ir_type *type) {
  ir_label label;
  snprintf(label.text, sizeof label.text, "%.4s%.190s", plan_dtype_name(type->dtype),
           shape_text(&type->shape).text);
  return label;
}

int64_t window_positions(const ir_window *window, int i, int64_t length) {
  int64_t span = (window->size[i] - 1) * window->dilation[i] + 1;
  int64_t room = length + window->before[i] + window->after[i] - span;
  return room < 0 ? 0 : room / window->stride[i] + 1;
}

int64_t window_taps(const ir_window *window) {
  int64_t taps = 1;
  for (int i = 0; i < window->rank; i++) taps *= window->size[i];
  return taps;
}

bool window_is_padded(const ir_window *window) {
  for (int i = 0; i < window->rank; i++)
    if (window->before[i] || window->after[i]) return true;
  return false;
}
