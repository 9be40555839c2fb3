// Rotary position embeddings (Su et al., 2021). A pair (a, b) becomes (a cos - b sin, b cos + a
// sin), which is x * cos + swapped(x) * signed sin, with tables that all heads and layers share.
#include "frontend/nn/layer.h"

#include <gradplan/nn.h>
#include <math.h>

plan_rotary_options plan_rotary_options_default(void) { return (plan_rotary_options){0}; }

static ir_node *falling_frequencies(ir_graph *g, plan_dtype dtype, int64_t pairs, double base) {
  double *values = record_alloc(g, (size_t)pairs, sizeof *values);
  if (!values) return &g->poison;
  for (int64_t i = 0; i < pairs; i++) values[i] = pow(base, -(double)i / (double)pairs);
  return ir_cast(ir_constant(g, &(ir_type){PLAN_F64, PLAN_SHAPE(pairs)}, values), dtype);
}

// From a value for each pair to one for each feature: `first` and `second` by its place in the
// pair.
static ir_node *by_feature(ir_node *first, ir_node *second, bool interleaved) {
  int axis = interleaved;
  ir_node *both[] = {ir_unsqueeze(first, axis), ir_unsqueeze(second, axis)};
  plan_shape features = PLAN_SHAPE(2 * ir_count(first));
  return ir_reshape(ir_concat(both, 2, axis), &features);
}

// Each feature's partner.
static ir_node *swapped(ir_node *x, bool interleaved) {
  plan_shape pairs = PLAN_SHAPE(ir_count(x) / ir_dim(x, -1), 2, 2);
  pairs.dims[interleaved ? 1 : 2] = ir_dim(x, -1) / 2;
  return ir_reshape(ir_slice(ir_reshape(x, &pairs), interleaved ? 2 : 1, 1, 2, -1), ir_shape(x));
}

static ir_node *rotate(ir_node *x, ir_node *positions, ir_node *frequencies, bool interleaved) {
  // sin(-angle) is -sin(angle), so the signs are the frequencies'.
  ir_node *angles = ir_mul(ir_unsqueeze(ir_cast(positions, ir_dtype(x)), ir_rank(positions)),
                           by_feature(ir_neg(frequencies), frequencies, interleaved));
  return ir_add(ir_mul(x, ir_unary(OP_COS, angles)),
                ir_mul(swapped(x, interleaved), ir_unary(OP_SIN, angles)));
}

plan_value plan_rotary(plan_value x, plan_value positions, const plan_rotary_options *options) {
  op_call call = OP_BEGIN("rotary", x, positions);
  plan_rotary_options chosen = options ? *options : plan_rotary_options_default();
  RECORD_CHECK_OPTIONS(call.graph, &chosen);
  ir_node *wide = ir_widen(call.args[0]), *at = call.args[1];
  ir_node *frequencies = op_optional(&call, "the frequencies", chosen.frequencies);
  int last = ir_rank(wide) - 1;
  int64_t features = ir_dim(wide, -1), turned = frequencies ? 2 * ir_count(frequencies) : features;
  plan_shape rows = plan_shape_of(last < 0 ? 0 : last, ir_shape(wide)->dims);
  if (!op_require_float("input", wide) ||
      !op_require_range(call.graph, "base", chosen.base, 0, INFINITY) ||
      !OP_REQUIRE(call.graph, turned % 2 == 0 && turned <= features, PLAN_BAD_SHAPE,
                  "got input %s, expected %s", SHAPE_TEXT(wide),
                  frequencies ? "two features for each frequency" : "an even number of features") ||
      !OP_REQUIRE(call.graph, !frequencies || ir_rank(frequencies) == 1, PLAN_BAD_SHAPE,
                  "got frequencies %s, expected [pairs]", SHAPE_TEXT(frequencies)) ||
      !op_require_broadcast("positions", at, ir_dtype(at), &rows) || !turned)
    return op_end(&call, call.args[0]);

  frequencies = frequencies ? ir_cast(frequencies, ir_dtype(wide))
                            : falling_frequencies(call.graph, ir_dtype(wide), turned / 2,
                                                  chosen.base > 0 ? chosen.base : 10000);
  ir_node *parts[] = {
      rotate(ir_slice(wide, last, 0, turned, 1), at, frequencies, chosen.interleaved),
      ir_slice(wide, last, turned, features - turned, 1)};
  ir_node *y = turned < features ? ir_concat(parts, 2, last) : parts[0];
  return op_end(&call, ir_cast(y, ir_dtype(call.args[0])));
}
