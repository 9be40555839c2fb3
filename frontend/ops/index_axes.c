// Indexing several axes at once. They are merged into one, along which a gather or a scatter goes:
//
//   x:                      [before..., indexed..., after...]
//   the result or a source: [before..., indices..., window..., after...]
#include "frontend/ops/call.h"
#include "ir/along.h"
#include "ir/channels.h"

#include <gradplan/movement.h>

typedef struct indexing {
  const op_call *call;
  const char *what; // starts the message of a failed check
  plan_index_options options;
  plan_shape axes, order;        // the indexed axes; all of x's, with those brought together
  int first;                     // where they start in that order
  ir_node *x;                    // in that order
  ir_node *lines[PLAN_MAX_RANK]; // the indices, within bounds
  ir_node *place;     // [batch..., indices..., window...]: row-major over the indexed axes
  ir_node *is_inside; // broadcasts to that; NULL unless it drops
  plan_shape merged, listed, result; // x and the result with those axes merged; the result
  plan_shape places;                 // what the indices broadcast to
  int leading, trailing;             // how many of them only count, and so are not merged
} indexing;

plan_index_options plan_index_options_default(void) { return (plan_index_options){0}; }

static bool check_options(const indexing *at, plan_shape axes) {
  ir_graph *g = at->call->graph;
  const plan_index_options *o = &at->options;
  RECORD_CHECK_OPTIONS(g, o);
  return op_require_list(g, "axes", &axes) &&
         OP_REQUIRE(g, axes.rank > 0, PLAN_INVALID_ARGUMENT,
                    "got no axes, expected at least one") &&
         OP_REQUIRE(g, (unsigned)o->bounds <= PLAN_BOUNDS_DROP, PLAN_INVALID_ARGUMENT,
                    "%d is not a plan_bounds", (int)o->bounds) &&
         OP_REQUIRE(g, (unsigned)o->combine <= PLAN_COMBINE_MIN, PLAN_INVALID_ARGUMENT,
                    "%d is not a plan_combiner", (int)o->combine) &&
         OP_REQUIRE(g, o->window.rank == 0 || o->window.rank == axes.rank, PLAN_BAD_SHAPE,
                    "got a window of %d axes, expected %d", o->window.rank, axes.rank) &&
         op_require_range(g, "batch_axes", (double)o->batch_axes, 0, ir_rank(at->call->args[0]));
}

// As in NumPy, neighbouring axes stay where they are, and others go first.
static bool bring_together(indexing *at, plan_shape axes) {
  ir_node *x = at->call->args[0];
  int batch = (int)at->options.batch_axes;
  ir_axes taken = axes_all(batch);
  bool are_neighbours = true;
  for (int i = 0; i < axes.rank; i++) {
    int axis = op_axis(at->call, x, axes.dims[i]);
    if (!OP_REQUIRE(x->graph, !axes_has(taken, axis), PLAN_BAD_SHAPE,
                    "axis %d is listed twice, or is a batch axis", axis))
      return false;
    taken |= axes_one(axis);
    shape_append(&at->axes, axis);
    are_neighbours &= axis == at->axes.dims[0] + i;
  }
  at->first = are_neighbours ? (int)at->axes.dims[0] : batch;
  for (int i = 0; i < ir_rank(x); i++)
    if (i < batch || !axes_has(taken, i)) shape_append(&at->order, i);
  for (int i = 0; i < axes.rank; i++) shape_insert(&at->order, at->first + i, at->axes.dims[i]);
  at->x = ir_permute(x, at->order.dims);
  return !ir_failed(x->graph);
}

// An i64 from 0 to `last`, which is the last start that an axis of `size` has room for.
static ir_node *bounded(indexing *at, ir_node *index, int64_t size, int64_t last) {
  const plan_index_options *o = &at->options;
  if (ir_dtype(index) == PLAN_U64 && o->bounds != PLAN_BOUNDS_CHECK)
    index = ir_binary(OP_MIN, index, op_integer_like(index, size));
  bool may_wrap = o->from_end && dtype_is_signed(ir_dtype(index));
  index = ir_cast(index, PLAN_I64);
  if (may_wrap) {
    ir_node *wraps = ir_binary(OP_AND, ir_with(OP_LT, index, 0),
                               ir_binary(OP_LE, op_integer_like(index, -size), index));
    index = ir_select(wraps, ir_add(index, op_integer_like(index, size)), index);
  }
  if (o->bounds == PLAN_BOUNDS_CHECK) return ir_check(index, last + 1, at->what);
  ir_node *clamped = ir_with(OP_MAX, ir_binary(OP_MIN, index, op_integer_like(index, last)), 0);
  if (o->bounds == PLAN_BOUNDS_CLAMP) return clamped;
  ir_node *is_inside = ir_binary(OP_EQ, clamped, index);
  at->is_inside = at->is_inside ? ir_binary(OP_AND, at->is_inside, is_inside) : is_inside;
  return clamped;
}

static bool find_places(indexing *at, const plan_value *indices) {
  ir_graph *g = at->call->graph;
  const plan_shape *window = &at->options.window;
  if (!OP_REQUIRE(g, indices, PLAN_INVALID_ARGUMENT, "the indices are NULL")) return false;
  for (int i = 0; i < at->axes.rank; i++) {
    int64_t size = ir_dim(at->x, at->first + i), run = window->rank ? window->dims[i] : 1;
    ir_node *index = ir_adapt("index", op_operand(at->call, "an index", indices[i]), PLAN_I64);
    if (!OP_REQUIRE(g, dtype_is_integer(ir_dtype(index)), PLAN_BAD_DTYPE,
                    "got index %s, expected an integer dtype", TYPE_TEXT(index)) ||
        !OP_REQUIRE(g, !window->rank || (run >= 0 && run <= size), PLAN_BAD_SHAPE,
                    "a window of %lld doesn't fit axis %d of shape %s", (long long)run,
                    (int)at->axes.dims[i], SHAPE_TEXT(at->call->args[0])))
      return false;
    for (int j = 0; j < window->rank; j++) index = ir_unsqueeze(index, ir_rank(index));
    index = bounded(at, index, size, size - run);
    if (window->rank) {
      plan_shape line = PLAN_SHAPE(run);
      index = ir_add(index, op_along(ir_iota(g, PLAN_I64, &line, 0), i, window->rank));
    }
    at->lines[i] = index;
    at->place = i ? ir_add(ir_mul(at->place, op_integer_like(at->place, size)), index) : index;
  }
  return !ir_failed(g);
}

static bool find_shapes(indexing *at) {
  int batch = (int)at->options.batch_axes, end = at->first + at->axes.rank;
  const ir_node *x = at->x, *place = at->place;
  bool fits = ir_rank(place) - at->options.window.rank >= batch;
  for (int i = 0; fits && i < batch; i++)
    fits = ir_dim(place, i) == 1 || ir_dim(place, i) == ir_dim(x, i);
  if (!OP_REQUIRE(x->graph, fits, PLAN_BAD_SHAPE,
                  "the indices don't start with the %d batch axes of shape %s", batch,
                  SHAPE_TEXT(at->call->args[0])))
    return false;
  for (int i = 0; i < ir_rank(x); i++)
    if (i < at->first || i >= end) shape_append(&at->merged, ir_dim(x, i));
  at->listed = at->result = at->merged;
  shape_insert(&at->merged, at->first,
               shape_count_over(ir_shape(x), axes_all(end) & ~axes_all(at->first)));
  shape_insert(&at->listed, at->first, shape_count_over(ir_shape(place), ~axes_all(batch)));
  for (int i = batch; i < ir_rank(place); i++)
    shape_insert(&at->result, at->first + i - batch, ir_dim(place, i));
  plan_error err;
  plan_status status = ir_check_type(at->call->op, &(ir_type){ir_dtype(x), at->result}, &err);
  return OP_REQUIRE(x->graph, status == PLAN_OK, status, "%s", err.message);
}

// ---- An index that only counts along its own axis, as in x[arange(n), labels], is left out ----

// Whether x is 0, 1, 2, ... in row-major order.
static bool is_iota(const ir_node *x) {
  while (dtype_is_integer(ir_dtype(x)) && dtype_bits(ir_dtype(x)) >= 32 &&
         (x->op == OP_RESHAPE || x->op == OP_CAST ||
          (x->op == OP_ADD && ir_is_number(x->inputs[1], 0)) ||
          (x->op == OP_MUL && ir_is_number(x->inputs[1], 1))))
    x = x->inputs[0];
  return x->op == OP_IOTA && dtype_is_integer(ir_dtype(x)) && dtype_bits(ir_dtype(x)) >= 32 &&
         ir_count(x) <= INT32_MAX;
}

// Whether index i takes all of its axis of x in order, along `axis` of the places.
static bool counts_along(const indexing *at, const plan_value *indices, int i, int axis) {
  const ir_node *index = node_of(indices[i]);
  int64_t size = ir_dim(at->x, at->first + i);
  if (index->op == OP_EXPAND) index = index->inputs[0];
  int own = axis - (at->places.rank - ir_rank(index));
  return at->places.dims[axis] == size && ir_count(index) == size &&
         (size == 1 || (own >= 0 && ir_dim(index, own) == size)) && is_iota(index);
}

static void leave_out_counting(indexing *at, const plan_value *indices) {
  int count = at->axes.rank, rank = at->places.rank, most = (int)min_i64(count - 1, rank);
  if (at->is_inside || at->options.batch_axes || at->options.window.rank) return;
  while (at->leading < most && counts_along(at, indices, at->leading, at->leading)) at->leading++;
  while (at->leading + at->trailing < most &&
         counts_along(at, indices, count - 1 - at->trailing, rank - 1 - at->trailing))
    at->trailing++;
  int end = count - at->trailing;
  int64_t size = 1;
  for (int i = at->leading; i < end && end - at->leading < count; i++) {
    int64_t own = ir_dim(at->x, at->first + i);
    at->place = i == at->leading
                    ? at->lines[i]
                    : ir_add(ir_mul(at->place, op_integer_like(at->place, own)), at->lines[i]);
    size *= own;
    at->merged.dims[at->first] = size;
    at->listed.dims[at->first] =
        shape_count_over(&at->places, axes_all(rank - at->trailing) & ~axes_all(at->leading));
  }
  for (int i = 0; i < count; i++) {
    int axis = at->first + (i < at->leading ? i : i - end + at->leading + 1);
    if (i >= at->leading && i < end) continue;
    shape_insert(&at->merged, axis, ir_dim(at->x, at->first + i));
    shape_insert(&at->listed, axis, ir_dim(at->x, at->first + i));
  }
}

static bool prepare(indexing *at, plan_shape axes, const plan_value *indices) {
  if (!check_options(at, axes) || !bring_together(at, axes) || !find_places(at, indices) ||
      !find_shapes(at))
    return false;
  at->places = *ir_shape(at->place);
  leave_out_counting(at, indices);
  return !ir_failed(at->call->graph);
}

// The merged axis.
static int axis_of(const indexing *at) { return at->first + at->leading; }

// A value for each place, repeated over the axes that are not indexed.
static ir_node *for_each_element(const indexing *at, ir_node *x) {
  plan_shape places = at->places, shape = at->listed;
  for (int i = 0; i < shape.rank; i++)
    if (i != axis_of(at)) shape.dims[i] = i < at->options.batch_axes ? places.dims[i] : 1;
  for (int i = 0; i < places.rank; i++) {
    int own = i - (places.rank - ir_rank(x)), after = i - (places.rank - at->trailing);
    if (i >= at->leading && after < 0) continue;
    places.dims[i] = own >= 0 ? ir_dim(x, own) : 1;
    shape.dims[after < 0 ? at->first + i : axis_of(at) + 1 + after] = places.dims[i];
  }
  return ir_expand(ir_reshape(ir_expand(x, &places), &shape), &at->listed);
}

static bool drops_all(const indexing *at) { return at->is_inside && !at->merged.dims[at->first]; }

// ---- A grid, as in x[rows[:, None], columns], is indexed an axis at a time ----

// That makes tensors on the way, so an index may skip no more than this much of its axis.
#define SPARSEST_GRID 4

// Where what is `moved` has its channels last, a place is whole vectors anyway.
static bool is_grid(const indexing *at, const ir_node *moved) {
  if (at->axes.rank < 2 || at->is_inside || at->options.batch_axes || at->options.window.rank ||
      at->leading || at->trailing || (at->first >= 2 && ir_seems_channels_last(moved)))
    return false;
  int end = 0; // of the axes of the result that earlier indices run along
  for (int i = 0; i < at->axes.rank; i++) {
    const ir_node *line = at->lines[i];
    if (ir_count(line) <= ir_dim(at->x, at->first + i) / SPARSEST_GRID) return false;
    for (int axis = 0, shift = ir_rank(at->place) - ir_rank(line); axis < ir_rank(line); axis++) {
      if (ir_dim(line, axis) == 1) continue;
      if (shift + axis < end) return false;
      end = shift + axis + 1;
    }
  }
  return true;
}

// The indices in the order of gathering. The last axis goes an element at a time, so its turn is
// when the tensor is smallest.
static plan_shape grid_order(const indexing *at) {
  plan_shape order = {0};
  for (int i = at->axes.rank - 1; i >= 0; i--) {
    bool shrinks = ir_count(at->lines[i]) < ir_dim(at->x, at->first + i);
    shape_insert(&order, shrinks ? 0 : order.rank, i);
  }
  return order;
}

static ir_node *grid_line(const indexing *at, int i) {
  plan_shape line = PLAN_SHAPE(ir_count(at->lines[i]));
  return ir_reshape(at->lines[i], &line);
}

static ir_node *gather_grid(const indexing *at) {
  ir_node *y = at->x;
  plan_shape order = grid_order(at);
  for (int turn = 0; turn < order.rank; turn++)
    y = op_take(y, at->first + (int)order.dims[turn], grid_line(at, (int)order.dims[turn]));
  return ir_reshape(y, &at->result);
}

static ir_node *add_to_grid(const indexing *at, ir_node *values) {
  plan_shape order = grid_order(at), shape = *ir_shape(at->x);
  for (int i = 0; i < order.rank; i++) shape.dims[at->first + i] = ir_count(at->lines[i]);
  values = ir_reshape(values, &shape);
  for (int turn = order.rank - 1; turn >= 0; turn--) {
    int axis = at->first + (int)order.dims[turn];
    ir_node *line = op_along(grid_line(at, (int)order.dims[turn]), axis, shape.rank);
    ir_node *index = ir_expand(line, &shape);
    shape.dims[axis] = ir_dim(at->x, axis);
    ir_node *onto =
        turn ? ir_fill(line->graph, ir_dtype(values), &shape, ir_scalar_of(ir_dtype(values), -0.0))
             : at->x;
    values = ir_record(line->graph, &(ir_node){OP_SCATTER_ADD, IR_INPUTS(onto, index, values),
                                               .attrs = &(ir_attrs){.axis = axis}});
  }
  return values;
}

// ---- The calls ----

static ir_node *in_own_order(const indexing *at, ir_node *y) {
  int64_t back[PLAN_MAX_RANK] = {0};
  for (int i = 0; i < at->order.rank; i++) back[at->order.dims[i]] = i;
  return ir_permute(ir_reshape(y, ir_shape(at->x)), back);
}

plan_value plan_index(plan_value x, plan_shape axes, const plan_value *indices,
                      const plan_index_options *options) {
  op_call call = OP_BEGIN("index", x);
  indexing at = {&call, "index: index", options ? *options : plan_index_options_default()};
  if (!prepare(&at, axes, indices)) return op_end(&call, NULL);
  plan_dtype dtype = ir_dtype(at.x);
  ir_scalar fill = ir_scalar_of(dtype, at.options.fill);
  if (drops_all(&at)) return op_end(&call, ir_fill(call.graph, dtype, &at.result, fill));
  if (is_grid(&at, at.x)) return op_end(&call, gather_grid(&at));
  ir_node *y =
      ir_gather(ir_reshape(at.x, &at.merged), axis_of(&at), for_each_element(&at, at.place));
  if (at.is_inside)
    y = ir_select(for_each_element(&at, at.is_inside), y, ir_like(y, at.options.fill));
  return op_end(&call, ir_reshape(y, &at.result));
}

plan_value plan_index_put(plan_value x, plan_shape axes, const plan_value *indices,
                          plan_value source, const plan_index_options *options) {
  static const ir_op ops[] = {[PLAN_COMBINE_REPLACE] = OP_SCATTER,
                              [PLAN_COMBINE_ADD] = OP_SCATTER_ADD,
                              [PLAN_COMBINE_MUL] = OP_SCATTER_MUL,
                              [PLAN_COMBINE_MAX] = OP_SCATTER_MAX,
                              [PLAN_COMBINE_MIN] = OP_SCATTER_MIN};
  op_call call = OP_BEGIN("index_put", x, source);
  indexing at = {&call, "index_put: index", options ? *options : plan_index_options_default()};
  if (!prepare(&at, axes, indices)) return op_end(&call, NULL);
  ir_node *values = ir_adapt(call.op, call.args[1], ir_dtype(at.x));
  if (!op_require_broadcast("source", values, ir_dtype(at.x), &at.result) || drops_all(&at))
    return op_end(&call, call.args[0]);
  values = ir_expand(values, &at.result);
  if (at.options.combine == PLAN_COMBINE_ADD && !dtype_is_half(ir_dtype(values)) &&
      is_grid(&at, values))
    return op_end(&call, in_own_order(&at, add_to_grid(&at, values)));
  values = ir_reshape(values, &at.listed);
  ir_node *place = at.place;
  if (at.is_inside) place = ir_select(at.is_inside, place, ir_like(place, -1));
  ir_node *target = ir_reshape(at.x, &at.merged), *index = for_each_element(&at, place);
  ir_node *y = ir_record(
      call.graph, &(ir_node){ops[at.options.combine], IR_INPUTS(target, index, values),
                             .attrs = &(ir_attrs){.axis = axis_of(&at), .drops = at.is_inside}});
  return op_end(&call, in_own_order(&at, y));
}
