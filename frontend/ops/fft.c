// Fourier transforms, an axis at a time. Inside, a real tensor has a last axis of 1.
#include "frontend/ops/call.h"

#include <gradplan/fft.h>
#include <math.h>

typedef struct transform {
  op_call call;
  ir_node *x;
  ir_axes others; // all that are transformed but `last`
  int last;
  bool inverse;
  plan_fft_norm norm;
} transform;

static transform begin(const char *op, plan_value x, plan_shape axes, bool real, bool inverse,
                       plan_fft_norm norm) {
  transform t = {OP_BEGIN(op, x), .inverse = inverse, .norm = norm};
  ir_graph *g = t.call.graph;
  ir_node *given = t.call.args[0];
  op_require_float("operand", given);
  if (!real && ir_dim(given, -1) != 2)
    ir_fail(g, PLAN_BAD_SHAPE, "got shape %s, expected a last axis of 2, for complex numbers",
            SHAPE_TEXT(given));
  if (norm != PLAN_FFT_BACKWARD && norm != PLAN_FFT_ORTHO && norm != PLAN_FFT_FORWARD)
    ir_fail(g, PLAN_INVALID_ARGUMENT, "%d is not a plan_fft_norm", (int)norm);
  ir_node *points = real ? given : ir_slice(given, ir_rank(given) - 1, 0, 1, 1);
  if (!real) points = ir_squeeze(points, axes_one(ir_rank(points) - 1));
  t.others = record_axes(op, points, axes);
  t.last = op_axis(&t.call, points, axes.rank && !ir_failed(g) ? axes.dims[axes.rank - 1] : -1);
  t.others &= ~axes_one(t.last);
  t.x = ir_widen(real ? ir_unsqueeze(given, ir_rank(given)) : given);
  return t;
}

// Gives the first `kept` of n results, each in `parts`, and times `factor`.
static void along(transform *t, int axis, int64_t n, int64_t kept, int64_t parts, double factor) {
  if (ir_failed(t->call.graph)) return;
  ir_type type = *t->x->type;
  type.shape.dims[axis] = kept;
  type.shape.dims[type.shape.rank - 1] = parts;
  if (t->norm == PLAN_FFT_ORTHO)
    factor /= sqrt((double)n);
  else if (t->inverse == (t->norm == PLAN_FFT_BACKWARD))
    factor /= (double)n;
  ir_attrs attrs = {.axis = axis, .count = n, .reverse = t->inverse};
  t->x = ir_record(t->call.graph, &(ir_node){OP_FFT, IR_INPUTS(t->x), .type = &type,
                                             .attrs = &attrs, .value.real = factor});
}

static void along_others(transform *t) {
  for (int axis = PLAN_MAX_RANK - 1; axis >= 0; axis--)
    if (axes_has(t->others, axis)) along(t, axis, ir_dim(t->x, axis), ir_dim(t->x, axis), 2, 1);
}

static plan_value end(const transform *t) {
  return op_end(&t->call, ir_cast(t->x, ir_dtype(t->call.args[0])));
}

static plan_value to_complex(transform t) {
  int64_t n = ir_dim(t.x, t.last);
  along(&t, t.last, n, ir_dim(t.x, -1) == 1 ? n / 2 + 1 : n, 2, 1);
  along_others(&t);
  return end(&t);
}

plan_value plan_fft(plan_value x, plan_shape axes, plan_fft_norm norm) {
  return to_complex(begin("fft", x, axes, false, false, norm));
}

plan_value plan_ifft(plan_value x, plan_shape axes, plan_fft_norm norm) {
  return to_complex(begin("ifft", x, axes, false, true, norm));
}

plan_value plan_rfft(plan_value x, plan_shape axes, plan_fft_norm norm) {
  return to_complex(begin("rfft", x, axes, true, false, norm));
}

// A frequency counts twice, for its mirror image, unless it is its own. Those count half as much.
static ir_node *mirror_weights(const ir_node *x, int axis, int64_t length) {
  plan_shape shape = *ir_shape(x);
  for (int i = 0; i < shape.rank - 1; i++)
    if (i != axis) shape.dims[i] = 1;
  ir_node *twice = ir_scale(ir_iota(x->graph, PLAN_I64, &shape, axis), 2);
  ir_node *is_own = ir_with(OP_EQ, ir_with(OP_FMOD, twice, (double)length), 0);
  ir_node *one = ir_fill(x->graph, ir_dtype(x), &shape, ir_scalar_of(ir_dtype(x), 1));
  return ir_select(is_own, ir_like(one, 0.5), one);
}

plan_value plan_irfft(plan_value x, plan_shape axes, int64_t length, plan_fft_norm norm) {
  transform t = begin("irfft", x, axes, false, true, norm);
  op_require_positive(t.call.graph, "length", length);
  t.x = ir_slice(t.x, t.last, 0, min_i64(ir_dim(t.x, t.last), length / 2 + 1), 1);
  along_others(&t);
  t.x = ir_mul(t.x, mirror_weights(t.x, t.last, length));
  along(&t, t.last, length, length, 1, 2);
  t.x = ir_squeeze(t.x, axes_one(ir_rank(t.x) - 1));
  return end(&t);
}
