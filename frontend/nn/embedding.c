// Embeddings, and bags of their rows.
#include "frontend/nn/layer.h"

#include <gradplan/movement.h>
#include <gradplan/nn.h>
#include <gradplan/ops.h>
#include <math.h>

plan_embedding_options plan_embedding_options_default(void) {
  return (plan_embedding_options){.dtype = PLAN_F32};
}

plan_bag_options plan_bag_options_default(void) {
  return (plan_bag_options){plan_embedding_options_default()};
}

// ---- Rows ----

static ir_node *own_table(op_call *call, const char *name, plan_shape shape,
                          const plan_embedding_options *options) {
  layer_name_call(call, name);
  op_require_positive(call->graph, "count", shape.dims[0]);
  op_require_positive(call->graph, "features", shape.dims[1]);
  plan_init init =
      options->weight_init ? *options->weight_init : plan_init_of(PLAN_INIT_NORMAL, 0, 1);
  return node_of(plan_param(plan_value_graph(value_of(call->args[0])), layer_path(call, "weight"),
                            options->dtype, shape, init));
}

static ir_node *look_up(ir_node *index, ir_node *weight) {
  if (ir_rank(weight) != 2)
    return ir_fail(index->graph, PLAN_BAD_SHAPE, "got weight %s, expected [count, features]",
                   SHAPE_TEXT(weight));
  return op_take(weight, 0, ir_check(index, ir_dim(weight, 0), "embedding: index"));
}

// Whether each index is no padding. The padding index may count from the end.
static ir_node *is_present(ir_node *index, const ir_node *weight, int64_t padding) {
  int64_t count = ir_dim(weight, 0);
  op_require_range(index->graph, "padding_index", (double)padding, (double)-count,
                   (double)count - 1);
  index = ir_cast(index, PLAN_I64);
  return ir_binary(OP_NE, index, op_integer_like(index, padding < 0 ? padding + count : padding));
}

// The same by the options, or NULL if there is no padding index.
static ir_node *present_by(ir_node *index, const ir_node *weight,
                           const plan_embedding_options *options) {
  RECORD_CHECK_OPTIONS(index->graph, options);
  if (options->has_padding_index) return is_present(index, weight, options->padding_index);
  if (options->padding_index)
    ir_fail(index->graph, PLAN_INVALID_ARGUMENT,
            "padding_index is set, but has_padding_index is not");
  return NULL;
}

static ir_node *with_last_axis(ir_node *x) { return ir_unsqueeze(x, ir_rank(x)); }

plan_value plan_embedding(plan_value index, const char *name, int64_t count, int64_t features,
                          const plan_embedding_options *options) {
  op_call call = OP_BEGIN("embedding", index);
  plan_embedding_options chosen = options ? *options : plan_embedding_options_default();
  ir_node *weight = own_table(&call, name, PLAN_SHAPE(count, features), &chosen);
  ir_node *rows = look_up(call.args[0], weight),
          *present = present_by(call.args[0], weight, &chosen);
  return op_end(&call, present ? ir_mask(with_last_axis(present), rows) : rows);
}

plan_value plan_embedding_with(plan_value index, plan_value weight) {
  op_call call = OP_BEGIN("embedding_with", index, weight);
  return op_end(&call, look_up(call.args[0], call.args[1]));
}

plan_value plan_padded_embedding_with(plan_value index, plan_value weight, int64_t padding_index) {
  op_call call = OP_BEGIN("padded_embedding_with", index, weight);
  ir_node *rows = look_up(call.args[0], call.args[1]);
  ir_node *present = with_last_axis(is_present(call.args[0], call.args[1], padding_index));
  return op_end(&call, ir_select(present, rows, ir_unary(OP_STOP_GRADIENT, rows)));
}

// ---- Bags ----

// Members are [bags, size, ...], or with offsets [n, ...].
typedef struct bags {
  ir_node *present; // [members..., 1], or NULL for all
  ir_node *bag_of;  // with offsets, [n]
  int64_t count;
} bags;

// [bags, ...] from the members' x. Those that are absent, and an empty bag, count as `nothing`.
static ir_node *combine(const bags *b, ir_op reduction, ir_node *x, double nothing) {
  if (b->present) x = ir_select(b->present, x, ir_like(x, nothing));
  if (!b->bag_of) return ir_squeeze(ir_over(reduction, x, axes_one(1)), axes_one(1));
  plan_shape shape = PLAN_SHAPE(b->count, ir_dim(x, 1));
  ir_node *empty = ir_fill(x->graph, ir_dtype(x), &shape, ir_scalar_of(ir_dtype(x), nothing));
  plan_index_options how = {PLAN_BOUNDS_DROP, reduction == OP_SUM    ? PLAN_COMBINE_ADD
                                              : reduction == OP_AMAX ? PLAN_COMBINE_MAX
                                                                     : PLAN_COMBINE_MIN};
  plan_value bag_of = value_of(b->bag_of);
  return node_of(plan_index_put(value_of(empty), PLAN_AXES(0), &bag_of, value_of(x), &how));
}

// Each member's bag's row of x, as it broadcasts to the members.
static ir_node *spread(const bags *b, ir_node *x) {
  return b->bag_of ? op_take(x, 0, ir_with(OP_MAX, b->bag_of, 0)) : ir_unsqueeze(x, 1);
}

// The sum of each bag's first winner alone, so that it has all of the gradient.
static ir_node *first_maximum(const bags *b, ir_node *rows) {
  ir_node *x = ir_unary(OP_STOP_GRADIENT, rows);
  ir_node *wins = ir_binary(OP_EQ, x, spread(b, combine(b, OP_AMAX, x, -INFINITY)));
  wins = ir_binary(OP_OR, wins, ir_binary(OP_NE, x, x));
  ir_node *place = ir_iota(x->graph, PLAN_I64, ir_shape(x), ir_rank(x) - 2);
  double nowhere = (double)ir_dim(x, -2);
  ir_node *first = combine(b, OP_AMIN, ir_select(wins, place, ir_like(place, nowhere)), nowhere);
  return combine(b, OP_SUM, ir_mask(ir_binary(OP_EQ, place, spread(b, first)), rows), 0);
}

static bool find_bags(const op_call *call, plan_value given_offsets, bags *b) {
  ir_node *index = call->args[0], *offsets = op_optional(call, "the offsets", given_offsets);
  if (!OP_REQUIRE(call->graph, ir_rank(index) == (offsets ? 1 : 2), PLAN_BAD_SHAPE,
                  "got index %s, expected [bags, size], or [n] with offsets", SHAPE_TEXT(index)))
    return false;
  if (!offsets) return true;
  bool is_integer = dtype_is_integer(ir_dtype(offsets));
  if (!OP_REQUIRE(call->graph, is_integer && ir_rank(offsets) == 1 && ir_count(offsets) > 0,
                  is_integer ? PLAN_BAD_SHAPE : PLAN_BAD_DTYPE,
                  "got offsets %s, expected integers [bags]", TYPE_TEXT(offsets)))
    return false;
  b->count = ir_count(offsets);
  offsets = ir_cast(ir_check(offsets, ir_count(index) + 1, "embedding_bag: offset"), PLAN_I64);
  ir_node *earlier = ir_pad(ir_slice(offsets, 0, 0, b->count - 1, 1), 0, 1, 0, 0);
  ir_node *ascend = ir_binary(OP_AND, ir_binary(OP_LE, earlier, offsets),
                              ir_with(OP_EQ, ir_slice(offsets, 0, 0, 1, 1), 0));
  plan_value starts =
      plan_assert(value_of(offsets), value_of(ascend), "embedding_bag: offsets must ascend from 0");
  plan_value places = value_of(ir_iota(call->graph, PLAN_I64, ir_shape(index), 0));
  b->bag_of = ir_with(OP_SUB, node_of(plan_searchsorted(starts, places, true)), 1);
  return true;
}

static plan_value bag(const op_call *call, ir_node *weight, const plan_bag_options *options) {
  ir_node *index = call->args[0], *rows = ir_widen(look_up(index, weight));
  ir_node *factors = op_optional(call, "the weights", options->weights);
  bags b = {present_by(index, weight, &options->embedding)};
  RECORD_CHECK_OPTIONS(call->graph, options);
  if (!op_require_float("weight", weight) || !find_bags(call, options->offsets, &b) ||
      !op_require_range(call->graph, "mode", options->mode, PLAN_BAG_MEAN, PLAN_BAG_MAX) ||
      !OP_REQUIRE(call->graph, !factors || options->mode == PLAN_BAG_SUM, PLAN_INVALID_ARGUMENT,
                  "weights are for PLAN_BAG_SUM") ||
      (factors && !op_require_type("weights", factors, weight, *ir_shape(index))))
    return op_end(call, NULL);

  if (b.present) b.present = with_last_axis(b.present);
  if (factors) rows = ir_mul(rows, with_last_axis(ir_widen(factors)));
  ir_node *y =
      options->mode == PLAN_BAG_MAX ? first_maximum(&b, rows) : combine(&b, OP_SUM, rows, 0);
  if (options->mode == PLAN_BAG_MEAN) {
    ir_node *sizes =
        combine(&b, OP_SUM, ir_like(ir_cast(with_last_axis(index), ir_dtype(y)), 1), 0);
    y = ir_div(y, ir_with(OP_MAX, sizes, 1));
  }
  return op_end(call, ir_cast(y, ir_dtype(weight)));
}

plan_value plan_embedding_bag(plan_value index, const char *name, int64_t count, int64_t features,
                              const plan_bag_options *options) {
  op_call call = OP_BEGIN("embedding_bag", index);
  plan_bag_options chosen = options ? *options : plan_bag_options_default();
  return bag(&call, own_table(&call, name, PLAN_SHAPE(count, features), &chosen.embedding),
             &chosen);
}

plan_value plan_embedding_bag_with(plan_value index, plan_value weight,
                                   const plan_bag_options *options) {
  op_call call = OP_BEGIN("embedding_bag_with", index, weight);
  plan_bag_options chosen = options ? *options : plan_bag_options_default();
  return bag(&call, call.args[1], &chosen);
}
