// Rewrites a graph until each op has a StableHLO twin that gives the same results on every target.
#include "codegen/stablehlo/stablehlo.h"
#include "ir/along.h"
#include "ir/build.h"
#include "ir/decompose.h"
#include "ir/rewrite.h"

#include <math.h>

// ---- Unfold and fold: a gather, or a scatter, along each axis of the window ----

// The elements that the window reads along its axis `i`, position by position and tap by tap,
// counted from the start of the padding. They lie along `axis` of `shape`, which gets their count.
static ir_node *window_reads(ir_graph *g, const ir_window *w, int i, int64_t positions,
                             plan_shape shape, int axis) {
  plan_shape grid = PLAN_SHAPE(positions, w->size[i]), line = shape;
  ir_node *origins = ir_scale(ir_iota(g, PLAN_I64, &grid, 0), (double)w->stride[i]);
  ir_node *reads =
      ir_add(origins, ir_scale(ir_iota(g, PLAN_I64, &grid, 1), (double)w->dilation[i]));
  shape.dims[axis] = ir_count(reads);
  for (int j = 0; j < line.rank; j++) line.dims[j] = j == axis ? ir_count(reads) : 1;
  return ir_expand(ir_reshape(reads, &line), &shape);
}

static ir_node *pad_with(ir_node *x, int axis, int64_t before, int64_t after, ir_scalar value) {
  ir_node *padded = ir_pad(x, axis, before, after, 0);
  if (padded == x) return x;
  ir_node exact = *padded; // a double cannot hold every i64
  exact.value = value;
  return ir_record(x->graph, &exact);
}

static ir_node *unfold(const ir_node *node) {
  const ir_window *w = &node->attrs->window;
  ir_node *x = node->inputs[0];
  for (int i = 0, axis = ir_rank(x) - (int)w->rank; i < w->rank; i++, axis++) {
    x = pad_with(x, axis, w->before[i], w->after[i], node->value);
    plan_shape split = *ir_shape(x);
    split.dims[axis] = ir_dim(node, axis);
    shape_insert(&split, axis + 1, w->size[i]);
    ir_node *reads = window_reads(x->graph, w, i, ir_dim(node, axis), *ir_shape(x), axis);
    x = ir_reshape(ir_apply(OP_GATHER, x, reads, &(ir_attrs){.axis = axis}, NULL), &split);
    x = ir_move_axis(x, axis + 1, split.rank - 1);
  }
  return x;
}

static ir_node *fold(const ir_node *node) {
  const ir_window *w = &node->attrs->window;
  ir_node *x = node->inputs[0];
  for (int i = (int)w->rank - 1, axis = ir_rank(node) - 1; i >= 0; i--, axis--) {
    plan_shape padded = *ir_shape(x);
    shape_remove(&padded, padded.rank - 1);
    ir_node *reads = window_reads(x->graph, w, i, ir_dim(x, axis), padded, axis);
    ir_node *terms = ir_reshape(ir_move_axis(x, ir_rank(x) - 1, axis + 1), ir_shape(reads));
    padded.dims[axis] = w->before[i] + ir_dim(node, axis) + w->after[i];
    ir_node *zeros = ir_fill(x->graph, ir_dtype(x), &padded, (ir_scalar){0});
    x = ir_record(x->graph, &(ir_node){OP_SCATTER_ADD, IR_INPUTS(zeros, reads, terms),
                                       .attrs = &(ir_attrs){.axis = axis}});
    x = ir_slice(x, axis, w->before[i], ir_dim(node, axis), 1);
  }
  return x;
}

// ---- Composites ----

// One step of taking a node apart, or NULL if it can stay. Pools stay, as reduce_window.
static ir_node *take_apart(ir_node *node) {
  if (node->op == OP_UNFOLD) return unfold(node);
  if (node->op == OP_FOLD) return fold(node);
  if (node->op == OP_RECURRENCE) return ir_recurrence_by_doubling(node);
  bool is_pool = node->op == OP_MAX_POOL || node->op == OP_SUM_POOL;
  return ir_class_of(node) == CLASS_COMPOSITE && !is_pool ? ir_decompose(node) : NULL;
}

static ir_node *expand_rule(ir_rewriter *r, const ir_node *old, ir_node *node) {
  (void)old;
  ir_node *parts = take_apart(node);
  if (parts) *(bool *)r->context = true;
  return parts ? parts : node;
}

// ---- Cases that StableHLO leaves to the target ----

// x / 0 is 0 with remainder x. Dividing by -1 negates, which wraps.
static ir_node *divide_integers(const ir_node *node) {
  ir_node *a = node->inputs[0], *b = node->inputs[1];
  ir_node *by_zero = ir_with(OP_EQ, b, 0), *negates = ir_with(OP_EQ, b, -1); // 0 if unsigned
  ir_node *divisor = ir_select(ir_binary(OP_OR, by_zero, negates), ir_like(b, 1), b);
  ir_node *result = ir_binary(node->op, a, divisor);
  if (node->op == OP_FMOD) return ir_select(by_zero, a, result);
  return ir_select(by_zero, ir_like(a, 0), ir_select(negates, ir_neg(a), result));
}

static ir_node *cast_saturating(ir_node *x, plan_dtype dtype) {
  if (dtype_is_half(ir_dtype(x))) x = ir_cast(x, PLAN_F32);
  ir_node *least = ir_like(x, (double)dtype_min(dtype)),
          *most = ir_like(x, (double)dtype_max(dtype));
  ir_node *result = ir_cast(ir_mask(ir_binary(OP_EQ, x, x), x), dtype);
  result = ir_select(ir_binary(OP_LE, x, least), ir_like(result, -INFINITY), result);
  return ir_select(ir_binary(OP_LE, most, x), ir_like(result, INFINITY), result);
}

static ir_node *pin_down_rule(ir_rewriter *r, const ir_node *old, ir_node *node) {
  (void)r, (void)old;
  plan_dtype dtype = ir_dtype(node);
  ir_node *const *in = node->inputs;
  switch (node->op) {
  case OP_DIV:
  case OP_FMOD: return dtype_is_integer(dtype) ? divide_integers(node) : node;
  case OP_SHL:
  case OP_SHR: return ir_binary(node->op, in[0], ir_with(OP_AND, in[1], dtype_bits(dtype) - 1));
  case OP_CAST:
    return dtype_is_integer(dtype) && dtype_is_float(ir_dtype(in[0]))
               ? cast_saturating(in[0], dtype)
               : node;
  case OP_ABS: return dtype_is_unsigned(dtype) ? in[0] : node;
  case OP_FMA: return ir_add(ir_mul(in[0], in[1]), in[2]);
  case OP_CHECK: return in[0]; // StableHLO cannot fail, so a bad index is clamped
  default: return node;
  }
}

ir_graph *stablehlo_prepare(const ir_graph *g) {
  for (bool changed = true; changed;) {
    changed = false;
    g = ir_rewrite(g, expand_rule, &changed);
  }
  return ir_rewrite(ir_rewrite(g, pin_down_rule, NULL), NULL, NULL); // the last drops dead nodes
}
