// Ops that read a shape, or give the same elements in another. These alone take more axes than a
// tensor of Gradplan can have, as models do that cut a video into patches: see onnx_value.
#include "frontend/onnx/node.h"

#include <string.h>

// As many as NumPy has.
#define MAX_AXES 64

typedef struct view {
  ir_node *elements;
  int rank;
  int64_t dims[MAX_AXES];
} view;

static int checked_rank(const onnx_node *n, int64_t rank) {
  if (rank > MAX_AXES) onnx_unsupported(n, "to more than 64 axes");
  return (int)rank;
}

static view view_of_input(const onnx_node *n) {
  onnx_ints sizes = n->inputs[0]->many_axes;
  ir_node *x = sizes.count ? n->inputs[0]->items.items[0] : onnx_input(n, 0);
  if (!sizes.count) sizes = (onnx_ints){ir_shape(x)->dims, ir_rank(x)};
  view v = {x, (int)sizes.count};
  memcpy(v.dims, sizes.items, (size_t)v.rank * sizeof *v.dims);
  return v;
}

static int64_t count_between(const view *v, int first, int end) {
  int64_t count = 1;
  for (int i = first; i < end; i++) count = onnx_product(count, v->dims[i]);
  return count;
}

// The node's output. One size may be -1.
static ir_node *give(onnx_node *n, view v) {
  if (v.rank <= PLAN_MAX_RANK)
    return node_of(plan_reshape(value_of(v.elements), plan_shape_of(v.rank, v.dims)));
  int64_t count = ir_count(v.elements), *open = NULL;
  for (int i = 0; i < v.rank; i++) {
    ONNX_REQUIRE(n, v.dims[i] >= (open ? 0 : -1), "got a size of %lld", (long long)v.dims[i]);
    if (v.dims[i] < 0) *(open = &v.dims[i]) = 1;
  }
  if (open) *open = count / max_i64(count_between(&v, 0, v.rank), 1);
  ONNX_REQUIRE(n, count_between(&v, 0, v.rank) == count, "its %d sizes don't hold %lld elements",
               v.rank, (long long)count);
  onnx_value *value = ARENA_NEW(n->arena, onnx_value, 1);
  value->many_axes = (onnx_ints){arena_copy(n->arena, v.dims, sizeof v.dims), v.rank};
  VEC_PUSH(n->arena, value->items, v.elements);
  if (n->output_count) n->outputs[0] = value;
  return NULL;
}

// A bit for each of the listed axes.
static uint64_t axis_bits(const onnx_node *n, onnx_ints listed, int rank) {
  uint64_t bits = 0;
  for (int64_t i = 0; i < listed.count; i++) {
    int axis = onnx_any_axis(n, listed.items[i], rank);
    ONNX_REQUIRE(n, !(bits >> axis & 1), "axis %d is listed twice", axis);
    bits |= (uint64_t)1 << axis;
  }
  return bits;
}

// Python's meaning of a bound of a slice.
static int64_t clamp_bound(int64_t bound, int64_t length) {
  return max_i64(0, min_i64(bound < 0 ? bound + length : bound, length));
}

static ir_node *shape(onnx_node *n) {
  view of = view_of_input(n);
  int64_t start = clamp_bound(onnx_int(n, "start", 0), of.rank);
  int64_t end = clamp_bound(onnx_int(n, "end", of.rank), of.rank);
  return onnx_int_vector(n->graph, of.dims + start, max_i64(end - start, 0));
}

static ir_node *size(onnx_node *n) {
  return ir_fill(n->graph, PLAN_I64, &(plan_shape){0},
                 (ir_scalar){.integer = ir_count(view_of_input(n).elements)});
}

static ir_node *reshape(onnx_node *n) {
  onnx_ints sizes = onnx_int_list(n, NULL, 1);
  view from = view_of_input(n), to = {from.elements, checked_rank(n, sizes.count)};
  for (int i = 0; i < to.rank; i++) {
    bool copies = sizes.items[i] == 0 && !onnx_int(n, "allowzero", 0);
    ONNX_REQUIRE(n, !copies || i < from.rank, "a 0 copies axis %d, but the input has %d axes", i,
                 from.rank);
    to.dims[i] = copies ? from.dims[i] : sizes.items[i];
  }
  return give(n, to);
}

static ir_node *flatten(onnx_node *n) {
  view x = view_of_input(n);
  int64_t given = onnx_int(n, "axis", 1);
  int axis = given == x.rank ? x.rank : onnx_any_axis(n, given, x.rank);
  return onnx_reshape(x.elements,
                      PLAN_SHAPE(count_between(&x, 0, axis), count_between(&x, axis, x.rank)));
}

static ir_node *squeeze(onnx_node *n) {
  view from = view_of_input(n), to = {from.elements};
  uint64_t listed = axis_bits(n, onnx_int_list(n, "axes", 1), from.rank);
  for (int i = 0; i < from.rank; i++) {
    bool goes = listed ? listed >> i & 1 : from.dims[i] == 1;
    ONNX_REQUIRE(n, !goes || from.dims[i] == 1, "axis %d has size %lld, and is not of size 1", i,
                 (long long)from.dims[i]);
    if (!goes) to.dims[to.rank++] = from.dims[i];
  }
  return give(n, to);
}

static ir_node *unsqueeze(onnx_node *n) {
  onnx_ints listed = onnx_int_list(n, "axes", 1);
  ONNX_REQUIRE(n, listed.items, "its axes are missing");
  view from = view_of_input(n), to = {from.elements, checked_rank(n, from.rank + listed.count)};
  uint64_t added = axis_bits(n, listed, to.rank);
  for (int i = 0, old = 0; i < to.rank; i++) to.dims[i] = added >> i & 1 ? 1 : from.dims[old++];
  return give(n, to);
}

// Brings one axis after another to its place, each by a swap among four merged axes. The axes that
// are not yet in place keep their order.
static ir_node *permuted_in_steps(view left, const int64_t *order) {
  ir_node *x = left.elements;
  int64_t placed = 1;
  for (int i = 0; i < left.rank && ir_count(x); i++) {
    int axis = (int)order[i];
    int64_t passed = count_between(&left, 0, axis), size = left.dims[axis];
    plan_shape four = PLAN_SHAPE(placed, passed, size, count_between(&left, axis + 1, left.rank));
    if (passed > 1 && size > 1) x = ir_swap_axes(ir_reshape(x, &four), 1, 2);
    placed *= size;
    left.dims[axis] = 1;
  }
  return x;
}

static ir_node *transpose(onnx_node *n) {
  view from = view_of_input(n), to = from;
  onnx_ints given = onnx_int_list(n, "perm", -1);
  int listed = __builtin_popcountll(axis_bits(n, given, from.rank));
  ONNX_REQUIRE(n, !given.items || listed == from.rank, "got %d axes in perm, expected %d", listed,
               from.rank);
  int64_t order[MAX_AXES] = {0};
  for (int i = 0; i < from.rank; i++) {
    order[i] = onnx_any_axis(n, given.items ? given.items[i] : -1 - i, from.rank);
    to.dims[i] = from.dims[order[i]];
  }
  if (from.rank <= PLAN_MAX_RANK) return ir_permute(from.elements, order);
  to.elements = permuted_in_steps(from, order);
  return give(n, to);
}

const onnx_op onnx_axes_ops[] = {
    {"Flatten", "x", "axis", flatten},       {"Reshape", "xd", "allowzero=0|1", reshape},
    {"Shape", "z", "start end", shape},      {"Size", "z", "", size},
    {"Squeeze", "x|d", "axes", squeeze},     {"Transpose", "x", "perm", transpose},
    {"Unsqueeze", "x|d", "axes", unsqueeze}, {0},
};
