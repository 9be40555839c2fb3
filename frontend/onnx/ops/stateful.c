// The layers of state-space and linear-attention models, which hand a state from one call to the
// next.
#include "frontend/onnx/node.h"

#include <math.h>

// A depthwise convolution over the last samples of the past, and then x[batch, channels, time].
static ir_node *causal_conv(onnx_node *n) {
  ir_node *x = onnx_ranked(n, 0, 3, 3), *weight = onnx_ranked(n, 1, 3, 3);
  ir_node *bias = onnx_optional(n, 2), *past = onnx_optional(n, 3);
  int64_t dilation = onnx_int(n, "dilation", 1), time = ir_dim(x, 2);
  int64_t history = onnx_product(ir_dim(weight, 2) - 1, dilation);
  ONNX_REQUIRE(n,
               dilation > 0 && history >= 0 && history <= INT32_MAX &&
                   (!past || ir_dim(past, -1) == history),
               "its kernel, dilation and state don't fit each other");
  ir_node *all = past ? ir_concat((ir_node *[]){past, x}, 2, 2) : ir_pad(x, 2, history, 0, 0);
  onnx_set_output(n, 1, ir_slice(all, 2, time, history, 1));
  if (ir_count(x) == 0) return x;
  plan_conv_options options = {.dilation = PLAN_SHAPE(history ? dilation : 1),
                               .groups = ir_dim(x, 1)};
  plan_value y = plan_conv_with(value_of(all), value_of(weight), value_of(bias), &options);
  return node_of(onnx_is(n, "activation", "none") ? y : plan_silu(y));
}

// ---- Linear attention ----

// The inputs, which are also the args of a turn but for the state, which comes first there.
enum { QUERY, KEY, VALUE, STATE, DECAY, RATE };

typedef struct recurrence {
  bool decays, corrects, keeps_states;
} recurrence;

// For each head, with a state s[k, v]: s = exp(decay) s + key (rate (value - key' s)), out = query
// s.
static void record_token(void *context, const plan_value *args, plan_value *out_results) {
  const recurrence *r = context;
  ir_node *state = node_of(args[0]), *query = node_of(args[1 + QUERY]);
  ir_node *key = ir_transpose(node_of(args[1 + KEY])), *value = node_of(args[1 + VALUE]);
  const plan_value *gates = args + 1 + STATE;
  if (r->decays) state = ir_mul(state, ir_transpose(ir_unary(OP_EXP, node_of(*gates++))));
  if (r->corrects)
    value =
        ir_mul(node_of(*gates), ir_sub(value, ir_over(OP_SUM, ir_mul(key, state), axes_one(2))));
  state = ir_add(state, ir_mul(key, value));
  out_results[0] = value_of(state);
  out_results[1] = value_of(ir_matmul(query, state));
  if (r->keeps_states) out_results[2] = out_results[0];
}

// Input `index`, [batch, time, heads * width], as [time, batch, states, rows, width]: each state
// has several rows if there are more heads than states, and otherwise shares one with its
// neighbours.
static ir_node *by_state(const onnx_node *n, int index, int64_t heads, int64_t states) {
  ir_node *x = ir_swap_axes(ir_widen(onnx_ranked(n, index, 3, 3)), 0, 1);
  ONNX_REQUIRE(n, heads > 0 && states > 0 && max_i64(heads, states) % min_i64(heads, states) == 0,
               "got %lld heads for %lld states", (long long)heads, (long long)states);
  int64_t time = ir_dim(x, 0), batch = ir_dim(x, 1), width = ir_dim(x, 2) / heads;
  x = onnx_reshape(x, PLAN_SHAPE(time, batch, heads, 1, width));
  x = onnx_expand(x, PLAN_SHAPE(time, batch, heads, max_i64(states / heads, 1), width));
  return onnx_reshape(x, PLAN_SHAPE(time, batch, states, max_i64(heads / states, 1), width));
}

static ir_node *linear_attention(onnx_node *n) {
  int64_t key_heads = onnx_int(n, "kv_num_heads", 0), states = onnx_int(n, "v_num_heads", 0);
  if (states == 0) states = key_heads;
  ir_node *q = by_state(n, QUERY, onnx_int(n, "q_num_heads", 0), states);
  ir_node *k = by_state(n, KEY, key_heads, states), *v = by_state(n, VALUE, states, states);
  int64_t time = ir_dim(q, 0), batch = ir_dim(q, 1);
  double scale = onnx_float(n, "scale", 0);
  plan_shape shape = PLAN_SHAPE(batch, states, ir_dim(k, 4), ir_dim(v, 4));
  ir_node *past = onnx_optional(n, STATE);
  ir_node *first = past ? ir_widen(past) : ir_fill(n->graph, ir_dtype(q), &shape, (ir_scalar){0});
  bool both = onnx_is(n, "update_rule", "gated_delta");
  recurrence r = {both || onnx_is(n, "update_rule", "gated"),
                  both || onnx_is(n, "update_rule", "delta"), n->output_count > 2};
  plan_value args[RATE + 1] = {value_of(first), value_of(q), value_of(k), value_of(v)}, results[3];
  size_t count = 1 + STATE;
  if (r.decays) args[count++] = value_of(by_state(n, DECAY, states, states));
  if (r.corrects)
    args[count++] = value_of(by_state(n, RATE, ir_dim(onnx_input(n, RATE), -1), states));
  plan_scan(n->importer->graph, plan_function_of(record_token, &r, count, 2 + r.keeps_states), args,
            1, time, NULL, results);
  plan_dtype dtype = ir_dtype(onnx_input(n, QUERY)), state_dtype = past ? ir_dtype(past) : dtype;
  onnx_set_output(n, 1, ir_cast(node_of(results[0]), state_dtype));
  if (r.keeps_states)
    onnx_set_output(n, 2, ir_cast(ir_swap_axes(node_of(results[2]), 0, 1), state_dtype));
  ir_node *y = ir_scale(node_of(results[1]), scale != 0 ? scale : 1 / sqrt((double)ir_dim(k, 4)));
  return ir_cast(node_of(plan_flatten(value_of(ir_swap_axes(y, 0, 1)), 2, 4)), dtype);
}

const onnx_op onnx_stateful_ops[] = {
    {"CausalConvWithState", "xw|wx", "activation=none|silu|swish dilation", causal_conv},
    {"LinearAttention", "xxx|xxx",
     "chunk_size kv_num_heads q_num_heads scale update_rule=gated_delta|linear|gated|delta "
     "v_num_heads",
     linear_attention},
    {0},
};
