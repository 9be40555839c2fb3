#include "ir/infer.h"

#include "ir/attention.h"

#include "ir/blocks/formats.h"
#include "ir/special.h"

#include "ir/linalg/linalg.h"

#include <gradplan/graph.h>

// Bounds window geometry, so that products of two of its numbers cannot overflow.
#define MAX_WINDOW_NUMBER ((int64_t)1 << 30)

// The node being checked. `type` starts as the first operand's, or the given one if there is none.
typedef struct inference {
  const ir_node *node;
  const ir_node *x; // the first operand
  const ir_attrs *attrs;
  ir_type type;
  plan_error *err;
  plan_status status;
} inference;

// Reports the first condition that fails, after the op's name.
PRINTF_LIKE(4)
static bool require(inference *in, bool holds, plan_status code, const char *format, ...) {
  if (in->status != PLAN_OK) return false;
  if (holds) return true;
  plan_error detail;
  va_list args;
  va_start(args, format);
  error_set_list(&detail, code, format, args);
  va_end(args);
  in->status = error_set(in->err, code, "%s: %s", ir_ops[in->node->op].name, detail.message);
  return false;
}

// Formats its arguments only on failure.
#define REQUIRE(in, holds, ...)                                                                    \
  ((holds) ? (in)->status == PLAN_OK : require(in, false, __VA_ARGS__))
#define TYPE(x) ir_type_text((x)->type).text
#define SHAPE(x) shape_text(ir_shape(x)).text

static bool check_domain(inference *in, plan_dtype dtype) {
  static const char *const wanted[] = {[ON_NUMBER] = "a float or an integer",
                                       [ON_FLOAT] = "a float",
                                       [ON_INTEGER] = "an integer",
                                       [ON_BITS] = "an integer or bool"};
  ir_domain domain = ir_ops[in->node->op].domain;
  bool fits = dtype_is_float(dtype) ? domain != ON_INTEGER && domain != ON_BITS
              : dtype == PLAN_BOOL  ? domain == ON_ANY || domain == ON_BITS
                                    : domain != ON_FLOAT;
  return REQUIRE(in, fits, PLAN_BAD_DTYPE, "got %s, expected %s dtype (use plan_cast)",
                 plan_dtype_name(dtype), wanted[domain]);
}

static bool same_dtype(inference *in, const ir_node *a, const ir_node *b) {
  return REQUIRE(in, ir_dtype(a) == ir_dtype(b), PLAN_BAD_DTYPE,
                 "got %s and %s, expected one dtype (use plan_cast)", TYPE(a), TYPE(b));
}

// Whether the shapes agree on every axis but those in `except`.
static bool same_shape(inference *in, const ir_node *a, const ir_node *b, ir_axes except) {
  bool same = ir_rank(a) == ir_rank(b);
  for (int i = 0; same && i < ir_rank(a); i++)
    same = axes_has(except, i) || ir_dim(a, i) == ir_dim(b, i);
  return REQUIRE(in, same, PLAN_BAD_SHAPE, "shapes %s and %s don't match", SHAPE(a), SHAPE(b));
}

static bool check_axis(inference *in) {
  return REQUIRE(in, in->attrs->axis >= 0 && in->attrs->axis < ir_rank(in->x), PLAN_BAD_SHAPE,
                 "axis %lld is out of range for shape %s", (long long)in->attrs->axis,
                 SHAPE(in->x));
}

static bool check_axes(inference *in) {
  return REQUIRE(in, !(in->attrs->axes & ~axes_all(ir_rank(in->x))), PLAN_BAD_SHAPE,
                 "an axis is out of range for shape %s", SHAPE(in->x));
}

// Takes the shape that the node was given, which must have `rank` axes unless that is negative.
static bool take_given_shape(inference *in, int rank) {
  if (!REQUIRE(in, in->node->type, PLAN_INVALID_ARGUMENT, "needs a result type")) return false;
  in->type.shape = in->node->type->shape;
  in->status = ir_check_type(ir_ops[in->node->op].name, &in->type, in->err);
  return REQUIRE(in, rank < 0 || in->type.shape.rank == rank, PLAN_BAD_SHAPE,
                 "got result shape %s, expected rank %d", shape_text(&in->type.shape).text, rank);
}

static void infer_leaf(inference *in) {
  const ir_node *node = in->node;
  if (!take_given_shape(in, node->op == OP_IOTA ? 1 : node->op == OP_RANK ? 0 : -1)) return;
  if (node->op == OP_RANK) in->type.dtype = PLAN_I64;
  if (node->op == OP_INPUT || node->op == OP_VARIABLE)
    REQUIRE(in, in->attrs->name && *in->attrs->name, PLAN_BAD_NAME, "the name is NULL or empty");
  REQUIRE(in, in->attrs->init >= 0 && in->attrs->init <= PLAN_INIT_DATA, PLAN_INVALID_ARGUMENT,
          "%lld is not an initializer kind", (long long)in->attrs->init);
  if (node->op == OP_CONSTANT || in->attrs->init == PLAN_INIT_DATA)
    REQUIRE(in, in->attrs->data && (int64_t)in->attrs->data->size == ir_type_bytes(&in->type),
            PLAN_INVALID_ARGUMENT, "the data is missing, or not the size of %s", TYPE(node));
}

static void infer_elementwise(inference *in) {
  const ir_node *node = in->node, *main = node->inputs[node->op == OP_SELECT];
  if (node->op == OP_SELECT)
    REQUIRE(in, ir_dtype(in->x) == PLAN_BOOL, PLAN_BAD_DTYPE, "got condition %s, expected bool",
            TYPE(in->x));
  for (int i = 1; i < node->input_count; i++)
    if (same_shape(in, in->x, node->inputs[i], 0)) same_dtype(in, main, node->inputs[i]);
  in->type.dtype = op_is_comparison(node->op) ? PLAN_BOOL : ir_dtype(main);
  if (ir_ops[node->op].converts &&
      REQUIRE(in, node->type, PLAN_INVALID_ARGUMENT, "needs a result type"))
    in->type.dtype = node->type->dtype;
  if (node->op == OP_BITCAST && check_domain(in, in->type.dtype))
    REQUIRE(in, plan_dtype_size(in->type.dtype) == plan_dtype_size(ir_dtype(main)), PLAN_BAD_DTYPE,
            "got %s for %s, expected a dtype of the same size", plan_dtype_name(in->type.dtype),
            TYPE(main));
  if (node->op == OP_CHECK) REQUIRE(in, in->attrs->name, PLAN_BAD_NAME, "needs a name");
}

// ---- Views ----

static void infer_permute(inference *in) {
  ir_axes seen = 0;
  for (int i = 0; i < ir_rank(in->x); i++) {
    int64_t axis = in->attrs->order[i];
    if (axis < 0 || axis >= ir_rank(in->x)) break;
    seen |= axes_one((int)axis);
    in->type.shape.dims[i] = ir_dim(in->x, axis);
  }
  plan_shape order = plan_shape_of(ir_rank(in->x), in->attrs->order);
  REQUIRE(in, seen == axes_all(ir_rank(in->x)), PLAN_BAD_SHAPE,
          "%s is not an order of the axes of shape %s", shape_text(&order).text, SHAPE(in->x));
}

// A slice of `whole` and a pad of `part` place the part's elements in the same way.
static void check_placement(inference *in, const plan_shape *part, const plan_shape *whole) {
  for (int i = 0; i < part->rank; i++) {
    int64_t start = in->attrs->start[i], step = in->attrs->step[i], last = 0;
    bool fits = step != 0 && step != INT64_MIN &&
                !__builtin_mul_overflow(part->dims[i] - 1, step, &last) &&
                !__builtin_add_overflow(last, start, &last) && min_i64(start, last) >= 0 &&
                max_i64(start, last) < whole->dims[i];
    REQUIRE(in, fits || part->dims[i] == 0, PLAN_BAD_SHAPE,
            "%lld elements from %lld in steps of %lld don't fit axis %d of shape %s",
            (long long)part->dims[i], (long long)start, (long long)step, i, shape_text(whole).text);
  }
}

static void infer_reshaping(inference *in) {
  ir_op op = in->node->op;
  const plan_shape *from = ir_shape(in->x), *to = &in->type.shape;
  if (!take_given_shape(in, op == OP_RESHAPE ? -1 : from->rank)) return;
  if (op == OP_SLICE) check_placement(in, to, from);
  if (op == OP_PAD) check_placement(in, from, to);
  bool fits = op != OP_RESHAPE || shape_count(from) == shape_count(to);
  for (int i = 0; op == OP_EXPAND && i < from->rank; i++)
    fits &= from->dims[i] == 1 || from->dims[i] == to->dims[i];
  REQUIRE(in, fits, PLAN_BAD_SHAPE, "shape %s cannot become %s", SHAPE(in->x), shape_text(to).text);
}

static void infer_concat(inference *in) {
  int axis = (int)in->attrs->axis;
  for (int i = 1; check_axis(in) && i < in->node->input_count; i++) {
    const ir_node *part = in->node->inputs[i];
    if (same_dtype(in, in->x, part) && same_shape(in, in->x, part, axes_one(axis)))
      in->type.shape.dims[axis] =
          min_i64(in->type.shape.dims[axis] + ir_dim(part, axis), INT64_MAX / 2);
  }
}

// Gather, scatter and their forms with a scalar start: (x, index) and (x, index, source).
static void infer_indexed(inference *in) {
  const ir_node *node = in->node, *index = node->inputs[1];
  int axis = (int)in->attrs->axis;
  if (!check_axis(in) || !REQUIRE(in, dtype_is_integer(ir_dtype(index)), PLAN_BAD_DTYPE,
                                  "got index %s, expected an integer dtype", TYPE(index)))
    return;
  const ir_node *part = node->input_count == 3 ? node->inputs[2] : index;
  if (node->op == OP_SLICE_AT && !take_given_shape(in, ir_rank(in->x))) return;
  if (node->op == OP_SLICE_AT) part = node;
  if (node->input_count == 3) same_dtype(in, in->x, part);
  same_shape(in, in->x, part, axes_one(axis));

  if (node->op == OP_SLICE_AT || node->op == OP_UPDATE_AT) {
    REQUIRE(in, ir_rank(index) == 0, PLAN_BAD_SHAPE, "got start %s, expected a scalar",
            TYPE(index));
    REQUIRE(in, ir_dim(part, axis) <= ir_dim(in->x, axis), PLAN_BAD_SHAPE,
            "a part of shape %s doesn't fit in shape %s", SHAPE(part), SHAPE(in->x));
    return;
  }
  same_shape(in, index, part, 0);
  REQUIRE(in, ir_dim(in->x, axis) > 0 || ir_count(index) == 0, PLAN_BAD_SHAPE,
          "cannot index axis %d of shape %s, which is empty", axis, SHAPE(in->x));
  if (node->op == OP_GATHER) in->type.shape = *ir_shape(index);
}

static void infer_argsort(inference *in) {
  int64_t count = in->attrs->count;
  if (!check_axis(in) ||
      !REQUIRE(in, in->type.dtype == PLAN_I32 || in->type.dtype == PLAN_I64, PLAN_BAD_DTYPE,
               "got keys %s, expected i32 or i64", TYPE(in->x)) ||
      !REQUIRE(in, count >= 0 && count <= ir_dim(in->x, in->attrs->axis), PLAN_BAD_SHAPE,
               "shape %s has no %lld elements along the axis", SHAPE(in->x), (long long)count))
    return;
  in->type.dtype = PLAN_I64;
  in->type.shape.dims[in->attrs->axis] = count;
}

// ---- Windows ----

int64_t ir_fold_terms(const ir_window *window, int i) {
  return window->dilation[i] == 1 ? ceil_div(window->size[i], window->stride[i]) : window->size[i];
}

// Replaces the last axes of `shape` with the window's positions over them.
static bool slide(inference *in, plan_shape *shape) {
  const ir_window *w = &in->attrs->window;
  if (!REQUIRE(in, w->rank >= 1 && w->rank <= IR_MAX_WINDOW && w->rank <= shape->rank,
               PLAN_BAD_SHAPE, "a window of %lld axes doesn't fit shape %s", (long long)w->rank,
               shape_text(shape).text))
    return false;
  plan_shape taps = plan_shape_of((int)w->rank, w->size), whole = *shape;
  for (int i = 0; i < w->rank; i++) {
    int64_t least = min_i64(min_i64(w->size[i], w->stride[i]), w->dilation[i]);
    int64_t most = max_i64(max_i64(w->size[i], w->stride[i]), w->dilation[i]);
    int64_t *length = &shape->dims[shape->rank - w->rank + i];
    if (!REQUIRE(in, least >= 1 && most <= MAX_WINDOW_NUMBER && plan_shape_count(taps) > 0,
                 PLAN_BAD_SHAPE, "got size %lld, stride %lld and dilation %lld, expected 1 to 2^30",
                 (long long)w->size[i], (long long)w->stride[i], (long long)w->dilation[i]) ||
        !REQUIRE(in,
                 min_i64(w->before[i], w->after[i]) >= 0 &&
                     max_i64(w->before[i], w->after[i]) <= MAX_WINDOW_NUMBER,
                 PLAN_BAD_SHAPE, "got padding %lld and %lld, expected 0 to 2^30",
                 (long long)w->before[i], (long long)w->after[i]))
      return false;
    *length = window_positions(w, i, *length);
    REQUIRE(in, *length > 0, PLAN_BAD_SHAPE, "window %s is larger than the padded input %s",
            shape_text(&taps).text, shape_text(&whole).text);
  }
  return in->status == PLAN_OK;
}

static bool unfold_shape(inference *in, plan_shape *shape) {
  if (!slide(in, shape)) return false;
  for (int i = 0; i < in->attrs->window.rank; i++) shape_append(shape, in->attrs->window.size[i]);
  return true;
}

static void require_shape(inference *in, const ir_node *x, const plan_shape *expected) {
  REQUIRE(in, shape_equal(ir_shape(x), expected), PLAN_BAD_SHAPE, "got shape %s, expected %s",
          SHAPE(x), shape_text(expected).text);
}

// These run a window backwards, so they are given the shape that it slid over.
static void infer_folding(inference *in) {
  const ir_node *node = in->node;
  if (!take_given_shape(in, -1)) return;
  plan_shape shape = in->type.shape;
  if (node->op == OP_FOLD_TERMS) shape_remove(&shape, shape.rank - 1);
  if (node->op == OP_UNPOOL ? slide(in, &shape) : unfold_shape(in, &shape))
    require_shape(in, in->x, &shape);
  if (node->op == OP_UNPOOL && same_shape(in, in->x, node->inputs[1], 0))
    REQUIRE(in, dtype_is_integer(ir_dtype(node->inputs[1])), PLAN_BAD_DTYPE,
            "got winners %s, expected an integer dtype", TYPE(node->inputs[1]));
  if (node->op != OP_FOLD_TERMS || in->status != PLAN_OK) return;
  int64_t terms = 1;
  for (int i = 0; i < in->attrs->window.rank; i++) terms *= ir_fold_terms(&in->attrs->window, i);
  REQUIRE(in, ir_dim(node, -1) == terms, PLAN_BAD_SHAPE, "expected %lld terms", (long long)terms);
}

// ---- Contractions ----

static void infer_words(inference *in) {
  int64_t *length = &in->type.shape.dims[in->attrs->axis], groups = in->attrs->groups;
  *length = groups * ceil_div(*length / groups, IR_WORD_BYTES);
  in->type.dtype = PLAN_I32;
}

static bool holds_bytes(const ir_node *x) {
  return ir_dtype(x) == PLAN_U8 || ir_dtype(x) == PLAN_I8 || x->op == OP_WORDS;
}

// The factors of a product are floats of one dtype, or bytes.
static bool check_factors(inference *in) {
  const ir_node *a = in->x, *b = in->node->inputs[1];
  if (dtype_is_float(ir_dtype(a))) return same_dtype(in, a, b);
  in->type.dtype = PLAN_I32;
  return REQUIRE(in, holds_bytes(a) && holds_bytes(b), PLAN_BAD_DTYPE,
                 "got %s and %s, expected a float dtype, or u8 or i8 in both (use plan_cast)",
                 TYPE(a), TYPE(b));
}

// The three directions of a convolution relate the same three tensors.
static void infer_conv(inference *in) {
  const ir_node *node = in->node, *a = in->x, *b = node->inputs[1];
  if (!check_factors(in) || (node->op != OP_CONV && !take_given_shape(in, ir_rank(a)))) return;
  const ir_node *x = node->op == OP_CONV_INPUT ? node : a;
  const ir_node *w = node->op == OP_CONV_WEIGHT ? node : b;
  int64_t groups = in->attrs->groups, rank = in->attrs->window.rank;
  if (!REQUIRE(in, ir_rank(x) - 2 == rank && ir_rank(w) - 2 == rank, PLAN_BAD_SHAPE,
               "got input %s and weight %s, expected a batch, channels and %lld more axes in each",
               SHAPE(x), SHAPE(w), (long long)rank) ||
      !REQUIRE(in,
               groups >= 1 && ir_dim(x, 1) % groups == 0 && ir_dim(w, 0) % groups == 0 &&
                   ir_dim(x, 1) / groups == ir_dim(w, 1),
               PLAN_BAD_SHAPE,
               "the channels of input %s and weight %s don't fit with groups = %lld", SHAPE(x),
               SHAPE(w), (long long)groups))
    return;
  plan_shape y = *ir_shape(x);
  if (!slide(in, &y)) return;
  y.dims[1] = ir_dim(w, 0);
  for (int i = 0; i < rank; i++)
    REQUIRE(in, ir_dim(w, 2 + i) == in->attrs->window.size[i], PLAN_BAD_SHAPE,
            "weight %s is not the size of the window", SHAPE(w));
  if (node->op == OP_CONV)
    in->type.shape = y;
  else
    require_shape(in, node->op == OP_CONV_INPUT ? a : b, &y);
}

// Checks that `b` is [the first operand's batch..., rows, columns], with a head for each `group` of
// those. A negative size is free.
static bool check_matrices(inference *in, const ir_node *b, int64_t group, int64_t rows,
                           int64_t columns) {
  const ir_node *a = in->x;
  bool fits = ir_rank(a) >= 2 && ir_rank(a) == ir_rank(b) && (rows < 0 || ir_dim(b, -2) == rows) &&
              (columns < 0 || ir_dim(b, -1) == columns) &&
              ir_dim(a, -3) == saturating_product(group, ir_dim(b, -3));
  for (int i = 0; fits && i < ir_rank(a) - 3; i++) fits = ir_dim(a, i) == ir_dim(b, i);
  return REQUIRE(in, fits, PLAN_BAD_SHAPE, "shapes %s and %s don't fit", SHAPE(a), SHAPE(b));
}

static bool check_matrix(inference *in, const ir_node *b, int64_t rows, int64_t columns) {
  return same_dtype(in, in->x, b) && check_matrices(in, b, 1, rows, columns);
}

static void check_position(inference *in, const ir_attention *a) {
  REQUIRE(in, !a->dy && in->attrs->causal && !in->attrs->drops && a->keys >= a->queries,
          PLAN_INVALID_ARGUMENT, "a position is for causal attention with a key for each query");
  REQUIRE(in, ir_dtype(a->position) == PLAN_I64, PLAN_BAD_DTYPE,
          "got the position %s, expected i64", TYPE(a->position));
  check_matrices(in, a->position, a->group, 1, 1);
}

static void infer_attention(inference *in) {
  int count = in->node->input_count - (in->node->op == OP_ATTENTION_GRAD);
  ir_attention a = count >= 3 ? ir_attention_of(in->node) : (ir_attention){0};
  if (!REQUIRE(in, a.q && count == 3 + (a.bias != NULL) + (a.kept || a.position),
               PLAN_INVALID_ARGUMENT,
               "expected q, k, v and perhaps a bias, and a mask or a position") ||
      !a.q)
    return;
  int64_t depth = ir_dim(in->x, -1), group = a.dy || a.kept ? 1 : a.group;
  if (!check_matrix(in, a.q, ir_dim(in->x, -2), depth) || !same_dtype(in, a.q, a.k) ||
      !same_dtype(in, a.q, a.v) || !check_matrices(in, a.k, group, -1, depth) ||
      !check_matrices(in, a.v, group, a.keys, a.dy ? depth : -1))
    return;
  if (a.bias) check_matrix(in, a.bias, a.queries, a.keys);
  if (a.kept) check_matrices(in, a.kept, 1, a.queries, a.keys);
  if (a.position) check_position(in, &a);
  in->type.shape.dims[ir_rank(in->x) - 2] = a.dy ? a.queries + 2 * a.keys : a.queries;
  in->type.shape.dims[ir_rank(in->x) - 1] = ir_dim(a.v, -1);
}

// ---- The rest ----

static void infer_dequantize(inference *in) {
  block_format format = block_format_of(in->attrs);
  if (!REQUIRE(in, format.name, PLAN_UNSUPPORTED, "\"%s\" with count %lld is no block format",
               in->attrs->name ? in->attrs->name : "", (long long)in->attrs->count) ||
      !REQUIRE(in, in->type.dtype == PLAN_U8, PLAN_BAD_DTYPE, "got %s, expected u8", TYPE(in->x)) ||
      !REQUIRE(in, ir_dim(in->x, -1) % format.bytes == 0, PLAN_BAD_SHAPE,
               "got shape %s, expected rows of whole %s blocks, of %d bytes each", SHAPE(in->x),
               format.name, format.bytes))
    return;
  in->type.dtype = PLAN_F32;
  in->type.shape.dims[ir_rank(in->x) - 1] =
      saturating_product(ir_dim(in->x, -1) / format.bytes, format.values);
}

static void infer_reduction(inference *in) {
  if (!check_axes(in)) return;
  for (int i = 0; i < ir_rank(in->x); i++)
    if (axes_has(in->attrs->axes, i)) in->type.shape.dims[i] = 1;
  if (in->node->op == OP_ARGMAX || in->node->op == OP_ARGMIN) in->type.dtype = PLAN_I64;
}

// (variable or latest, new value), at `first`.
static void infer_write(inference *in, int first, ir_op target_op) {
  const ir_node *target = in->node->inputs[first], *value = in->node->inputs[first + 1];
  if (!REQUIRE(in, target->op == target_op, PLAN_INVALID_ARGUMENT,
               "got a value made by %s, expected a %s", ir_ops[target->op].name,
               ir_ops[target_op].name))
    return;
  const ir_node *variable = target_op == OP_LATEST ? target->inputs[0] : target;
  REQUIRE(in, ir_type_equal(target->type, value->type),
          ir_dtype(target) == ir_dtype(value) ? PLAN_BAD_SHAPE : PLAN_BAD_DTYPE,
          "got %s for variable \"%s\", expected %s", TYPE(value), variable->attrs->name,
          TYPE(target));
}

static void infer_by_op(inference *in) {
  const ir_node *node = in->node;
  switch (node->op) {
  case OP_RESHAPE:
  case OP_EXPAND:
  case OP_SLICE:
  case OP_PAD: infer_reshaping(in); break;
  case OP_PERMUTE: infer_permute(in); break;
  case OP_CONCAT: infer_concat(in); break;
  case OP_GATHER:
  case OP_SLICE_AT:
  case OP_SCATTER:
  case OP_SCATTER_ADD:
  case OP_SCATTER_MUL:
  case OP_SCATTER_MAX:
  case OP_SCATTER_MIN:
  case OP_UPDATE_AT: infer_indexed(in); break;
  case OP_CUMSUM:
  case OP_CUMPROD:
  case OP_CUMMAX:
  case OP_CUMMIN:
  case OP_RECURRENCE:
    if (check_axis(in)) infer_elementwise(in);
    break;
  case OP_ARGSORT: infer_argsort(in); break;
  case OP_NEXTAFTER: infer_elementwise(in); break;
  case OP_POLYGAMMA:
    REQUIRE(in, in->attrs->count >= 1 && in->attrs->count <= IR_MAX_POLYGAMMA,
            PLAN_INVALID_ARGUMENT, "got order %lld, expected 0 to %d", (long long)in->attrs->count,
            IR_MAX_POLYGAMMA);
    break;
  case OP_UNFOLD: unfold_shape(in, &in->type.shape); break;
  case OP_MAX_POOL:
  case OP_SUM_POOL: slide(in, &in->type.shape); break;
  case OP_POOL_WINNER:
    if (slide(in, &in->type.shape))
      in->type.dtype = window_taps(&in->attrs->window) < UINT8_MAX ? PLAN_U8 : PLAN_I64;
    break;
  case OP_FOLD:
  case OP_FOLD_TERMS:
  case OP_UNPOOL: infer_folding(in); break;
  case OP_WORDS: infer_words(in); break;
  case OP_MATMUL:
    if (check_factors(in) && check_matrices(in, node->inputs[1], 1, ir_dim(in->x, -1), -1))
      in->type.shape.dims[ir_rank(in->x) - 1] = ir_dim(node->inputs[1], -1);
    break;
  case OP_CONV:
  case OP_CONV_INPUT:
  case OP_CONV_WEIGHT: infer_conv(in); break;
  case OP_ATTENTION:
  case OP_ATTENTION_GRAD: infer_attention(in); break;
  case OP_DEQUANTIZE: infer_dequantize(in); break;
  case OP_ROUND_TO_INT8:
    REQUIRE(in, ir_rank(in->x) > 0, PLAN_BAD_SHAPE,
            "got a scalar, expected an axis to round along");
    break;
  case OP_BLOCK_PANELS:
  case OP_BLOCK_MATMUL:
    if (take_given_shape(in, 2)) in->type.dtype = node->type->dtype;
    break;
  case OP_MEAN:
  case OP_VARIANCE:
  case OP_NORM:
  case OP_LOGSUMEXP:
  case OP_ARGMAX:
  case OP_ARGMIN: infer_reduction(in); break;
  case OP_SOFTMAX:
  case OP_LOG_SOFTMAX:
  case OP_NORMALIZE: check_axes(in); break;
  case OP_NORMALIZE_GRAD:
    if (check_axes(in) && same_dtype(in, in->x, node->inputs[1]))
      same_shape(in, in->x, node->inputs[1], 0);
    break;
  case OP_RESULT:
    if (REQUIRE(in, in->attrs->count >= 0 && in->attrs->count < in->x->result_count,
                PLAN_INVALID_ARGUMENT, "its operand has no result %lld",
                (long long)in->attrs->count))
      in->type = in->x->type[in->attrs->count];
    break;
  case OP_BROADCAST:
    REQUIRE(in, in->attrs->count >= 0, PLAN_INVALID_ARGUMENT, "got root %lld, expected a rank",
            (long long)in->attrs->count);
    break;
  case OP_LATEST:
    REQUIRE(in, in->x->op == OP_VARIABLE, PLAN_INVALID_ARGUMENT,
            "got a value made by %s, expected a variable", ir_ops[in->x->op].name);
    break;
  case OP_EFFECT: infer_write(in, 1, OP_LATEST); break;
  case OP_ASSIGN: infer_write(in, 0, OP_VARIABLE); break;
  default: break; // the type of the first operand
  }
}

static bool check_operands(inference *in) {
  const ir_node *node = in->node;
  const ir_op_info *info = &ir_ops[node->op];
  bool is_control = info->class == CLASS_CONTROL;
  bool counted = info->arity == ARITY_ANY ? is_control || node->input_count > 0
                                          : node->input_count == info->arity;
  REQUIRE(in, counted && node->op != OP_POISON, PLAN_INVALID_ARGUMENT, "cannot take %d operands",
          node->input_count);
  REQUIRE(in, is_control == (node->result_count > 0) && (node->type || (in->x && !is_control)),
          PLAN_INVALID_ARGUMENT, "its result types are missing, or too many");
  for (int i = 0; i < node->input_count; i++) {
    ir_class class = ir_class_of(node->inputs[i]);
    REQUIRE(in, class != CLASS_SINK && (class == CLASS_CONTROL) == (node->op == OP_RESULT),
            PLAN_INVALID_ARGUMENT, "cannot take a %s node", ir_ops[node->inputs[i]->op].name);
  }
  return in->status == PLAN_OK;
}

plan_status ir_infer(const ir_node *node, ir_type *out_type, plan_error *err) {
  inference in = {node, node->input_count ? node->inputs[0] : NULL, node->attrs, .err = err};
  if (!check_operands(&in)) return in.status;
  if (ir_class_of(node) == CLASS_CONTROL) {
    *out_type = node->type[0];
    return ir_check_control(node, err);
  }
  in.type = in.x ? *in.x->type : *node->type;
  if (!check_domain(&in, in.type.dtype)) return in.status;

  if (!in.x)
    infer_leaf(&in);
  else if (ir_class_of(node) == CLASS_ELEMENTWISE)
    infer_elementwise(&in);
  else if (ir_class_of(node) == CLASS_REDUCE)
    infer_reduction(&in);
  else if (ir_ops[node->op].linalg)
    in.status = linalg_infer(node, &in.type, err);
  else
    infer_by_op(&in);
  *out_type = in.type;
  return in.status != PLAN_OK ? in.status : ir_check_type(ir_ops[node->op].name, &in.type, err);
}
