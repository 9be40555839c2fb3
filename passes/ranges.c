// Drops the check of an index whose range proves it: an argmax, a clamped value, a position that
// was checked before. A step that cannot fail lets the steps before it write variables in place.
#include "passes/rules.h"

#include <math.h>

// How many nodes the proof for one check may visit, which keeps the pass linear.
#define SEARCH_BUDGET 64
// Larger constants are not searched for their extremes.
#define MAX_SEARCHED_ELEMENTS 65536
// Doubles hold whole numbers exactly up to this. A range that goes further says nothing.
#define LARGEST_BOUND 0x1p52

typedef struct range {
  double least, most;
} range;

static range spanning(double a, double b) { return (range){fmin(a, b), fmax(a, b)}; }
static range either(range a, range b) {
  return (range){fmin(a.least, b.least), fmax(a.most, b.most)};
}

static range range_of_dtype(plan_dtype dtype) {
  if (dtype_bits(dtype) == 64) return (range){dtype_is_signed(dtype) ? -INFINITY : 0, INFINITY};
  return (range){(double)dtype_min(dtype), (double)dtype_max(dtype)};
}

static range range_of_scalar(const ir_node *node, ir_scalar x) {
  double value = ir_scalar_real(ir_dtype(node), x);
  return fabs(value) <= LARGEST_BOUND ? (range){value, value} : range_of_dtype(ir_dtype(node));
}

static range range_of_constant(const ir_node *node) {
  range all = {INFINITY, -INFINITY};
  if (ir_count(node) > MAX_SEARCHED_ELEMENTS) return range_of_dtype(ir_dtype(node));
  for (int64_t i = 0; i < ir_count(node); i++) {
    ir_scalar x = {.integer = get_integer(ir_dtype(node), node->attrs->data->bytes, i)};
    all = either(all, range_of_scalar(node, x));
  }
  return all;
}

// The result of arithmetic, which may have wrapped if it left the dtype's range.
static range unless_wrapped(const ir_node *node, range r) {
  range all = range_of_dtype(ir_dtype(node));
  return r.least >= fmax(all.least, -LARGEST_BOUND) && r.most <= fmin(all.most, LARGEST_BOUND)
             ? r
             : all;
}

static bool is_finite(range r) { return isfinite(r.least) && isfinite(r.most); }

static range range_of_binary(const ir_node *node, range a, range b) {
  range all = range_of_dtype(ir_dtype(node));
  switch (node->op) {
  case OP_MIN: return (range){fmin(a.least, b.least), fmin(a.most, b.most)};
  case OP_MAX: return (range){fmax(a.least, b.least), fmax(a.most, b.most)};
  case OP_ADD: return unless_wrapped(node, (range){a.least + b.least, a.most + b.most});
  case OP_SUB: return unless_wrapped(node, (range){a.least - b.most, a.most - b.least});
  case OP_MUL:
    if (!is_finite(a) || !is_finite(b)) return all;
    return unless_wrapped(node, either(spanning(a.least * b.least, a.least * b.most),
                                       spanning(a.most * b.least, a.most * b.most)));
  case OP_DIV: return a.least >= 0 && b.least >= 1 ? (range){0, floor(a.most / b.least)} : all;
  case OP_FMOD: return b.least >= 1 ? (range){a.least >= 0 ? 0 : 1 - b.most, b.most - 1} : all;
  case OP_AND:
    if (a.least < 0 && b.least < 0) return all;
    return (range){0, fmin(a.least >= 0 ? a.most : INFINITY, b.least >= 0 ? b.most : INFINITY)};
  default: return all;
  }
}

static range range_of(const ir_node *node, int *budget);

// select(x < y, ...) knows of each side what the comparison says of it, as in a clamp.
static range range_of_select(const ir_node *node, int *budget) {
  const ir_node *test = node->inputs[0];
  range sides[] = {range_of(node->inputs[1], budget), range_of(node->inputs[2], budget)};
  bool is_order = test->op == OP_LT || test->op == OP_LE;
  for (int side = 0; is_order && side < 2; side++) {
    const ir_node *x = node->inputs[1 + side], *lower = test->inputs[side],
                  *upper = test->inputs[!side];
    if (x == lower) sides[side].most = fmin(sides[side].most, range_of(upper, budget).most);
    if (x == upper) sides[side].least = fmax(sides[side].least, range_of(lower, budget).least);
  }
  return either(sides[0], sides[1]);
}

// `node` is an integer or a bool.
static range range_of(const ir_node *node, int *budget) {
  range all = range_of_dtype(ir_dtype(node));
  if (--*budget < 0 || ir_dtype(node) == PLAN_BOOL || ir_count(node) == 0) return all;
  if (node->op == OP_FILL) return range_of_scalar(node, node->value);
  if (node->op == OP_CONSTANT) return range_of_constant(node);
  if (node->op == OP_IOTA) return unless_wrapped(node, (range){0, (double)ir_count(node) - 1});
  if (node->input_count == 0 || ir_count(node->inputs[0]) == 0) return all;
  const ir_node *x = node->inputs[0];
  switch (node->op) {
  case OP_ARGMAX:
  case OP_ARGMIN: return (range){0, (double)shape_count_over(ir_shape(x), node->attrs->axes) - 1};
  case OP_CAST:
    return dtype_is_float(ir_dtype(x)) ? all : unless_wrapped(node, range_of(x, budget));
  case OP_CHECK: return unless_wrapped(node, (range){0, (double)node->attrs->count - 1});
  case OP_SELECT: return range_of_select(node, budget);
  case OP_RESHAPE:
  case OP_PERMUTE:
  case OP_EXPAND:
  case OP_SLICE:
  case OP_SLICE_AT:
  case OP_GATHER:
  case OP_AMAX:
  case OP_AMIN: return range_of(x, budget);
  default:
    if (ir_class_of(node) != CLASS_ELEMENTWISE || node->input_count != 2) return all;
    range a = range_of(x, budget);
    return range_of_binary(node, a, range_of(node->inputs[1], budget));
  }
}

ir_node *rule_drop_checks(ir_rewriter *r, const ir_node *old, ir_node *node) {
  (void)r, (void)old;
  if (node->op != OP_CHECK) return node;
  range index = range_of(node->inputs[0], &(int){SEARCH_BUDGET});
  return index.least >= 0 && index.most < (double)node->attrs->count ? node->inputs[0] : node;
}
