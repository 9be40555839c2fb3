// Tensor types, sets of axes, and the geometry of sliding windows.
#ifndef IR_TYPE_H
#define IR_TYPE_H

#include "ir/base/memory.h"
#include "ir/dtype.h"

typedef struct ir_type {
  plan_dtype dtype;
  plan_shape shape;
} ir_type;

// Checks a dtype and a shape from outside. `what` starts the message.
plan_status ir_check_type(const char *what, const ir_type *type, plan_error *err);

bool shape_equal(const plan_shape *a, const plan_shape *b);
static inline bool ir_type_equal(const ir_type *a, const ir_type *b) {
  return a->dtype == b->dtype && shape_equal(&a->shape, &b->shape);
}
// These three take valid shapes: those for which plan_shape_count is not negative.
int64_t shape_count(const plan_shape *shape);
int64_t ir_type_bytes(const ir_type *type);
void shape_strides(const plan_shape *shape, int64_t out_strides[PLAN_MAX_RANK]);

// These keep counting past PLAN_MAX_RANK, so that the node that gets the shape can report it.
void shape_append(plan_shape *shape, int64_t size);
void shape_insert(plan_shape *shape, int axis, int64_t size);
void shape_remove(plan_shape *shape, int axis);
// PyTorch's broadcast of two shapes. False if they don't fit.
bool shape_broadcast(const plan_shape *a, const plan_shape *b, plan_shape *out_shape);

// "[2,3]" and "f32[2,3]", for messages: printf("%s", shape_text(&s).text).
typedef struct ir_label {
  char text[200];
} ir_label;
ir_label shape_text(const plan_shape *shape);
ir_label ir_type_text(const ir_type *type);

// A set of axes: bit i stands for axis i.
typedef uint32_t ir_axes;
static inline ir_axes axes_one(int axis) { return axis >= 0 && axis < 32 ? 1U << axis : 0; }
static inline ir_axes axes_all(int rank) { return axes_one(rank) - 1; }
static inline bool axes_has(ir_axes axes, int axis) { return (axes & axes_one(axis)) != 0; }
// The product of the sizes along `axes`.
int64_t shape_count_over(const plan_shape *shape, ir_axes axes);

#define IR_MAX_WINDOW 3

// A window that slides over a tensor's last `rank` axes, which are padded `before` and `after`.
// Tap k of position o reads element o * stride + k * dilation - before.
typedef struct ir_window {
  int64_t rank;
  int64_t size[IR_MAX_WINDOW], stride[IR_MAX_WINDOW], dilation[IR_MAX_WINDOW];
  int64_t before[IR_MAX_WINDOW], after[IR_MAX_WINDOW];
} ir_window;

// How many positions fit along window axis `i` of a tensor `length` long there; 0 if none does.
int64_t window_positions(const ir_window *window, int i, int64_t length);
int64_t window_taps(const ir_window *window);
bool window_is_padded(const ir_window *window);

#endif
