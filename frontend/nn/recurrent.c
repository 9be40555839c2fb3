// LSTM and GRU. The input's share of every gate is one product over all of time; only the hidden
// state's share is computed inside the scan.
#include "frontend/nn/layer.h"

#include <gradplan/control.h>
#include <gradplan/nn.h>
#include <stdio.h>

enum { HIDDEN, CELL, MAX_STATES };

plan_rnn_options plan_rnn_options_default(void) { return (plan_rnn_options){.layers = 1}; }

// ---- Cells: (states..., the input's share of the gates) to (states..., output) ----

// The hidden state's weight and bias in one layer and direction. The bias may be NULL.
typedef struct recurrence {
  ir_node *weight, *bias;
} recurrence;

static ir_node *gate(ir_node *gates, int index, const ir_node *hidden) {
  return ir_slice(gates, 1, index * ir_dim(hidden, 1), ir_dim(hidden, 1), 1);
}

static void lstm_cell(void *context, const plan_value *args, plan_value *out_results) {
  const recurrence *r = context;
  ir_node *h = node_of(args[HIDDEN]), *c = node_of(args[CELL]);
  ir_node *gates = ir_add(layer_affine(h, r->weight, r->bias), node_of(args[2]));
  ir_node *input = ir_unary(OP_SIGMOID, gate(gates, 0, h));
  ir_node *forget = ir_unary(OP_SIGMOID, gate(gates, 1, h));
  ir_node *written = ir_mul(input, ir_unary(OP_TANH, gate(gates, 2, h)));
  ir_node *output = ir_unary(OP_SIGMOID, gate(gates, 3, h));
  c = ir_add(ir_mul(forget, c), written);
  out_results[CELL] = value_of(c);
  out_results[HIDDEN] = out_results[2] = value_of(ir_mul(output, ir_unary(OP_TANH, c)));
}

static void gru_cell(void *context, const plan_value *args, plan_value *out_results) {
  const recurrence *r = context;
  ir_node *h = node_of(args[HIDDEN]), *from_input = node_of(args[1]);
  ir_node *from_hidden = layer_affine(h, r->weight, r->bias);
  ir_node *both = ir_add(from_input, from_hidden);
  ir_node *reset = ir_unary(OP_SIGMOID, gate(both, 0, h));
  ir_node *keep = ir_unary(OP_SIGMOID, gate(both, 1, h));
  ir_node *recalled = ir_mul(reset, gate(from_hidden, 2, h));
  ir_node *fresh = ir_unary(OP_TANH, ir_add(gate(from_input, 2, h), recalled));
  out_results[HIDDEN] = out_results[1] = value_of(ir_add(fresh, ir_mul(keep, ir_sub(h, fresh))));
}

// ---- Layers and directions ----

typedef struct rnn {
  op_call call;
  plan_recorder *cell;
  int gates, state_count;
  int64_t hidden;
  plan_rnn_options options;
  int directions;
  ir_node *initial[MAX_STATES]; // [layers * directions, batch, hidden]
  ir_node **final[MAX_STATES];  // [1, batch, hidden] for each layer and direction
} rnn;

static ir_node *param(const rnn *r, const char *kind, int pass, plan_shape shape) {
  char part[64];
  snprintf(part, sizeof part, "%s_l%d%s", kind, pass / r->directions,
           pass % r->directions ? "_reverse" : "");
  return ir_widen(layer_param(&r->call, part, shape, layer_uniform(r->hidden)));
}

// One layer in one direction: x[time, batch, features] to [time, batch, hidden].
static ir_node *run_pass(rnn *r, ir_node *x, int pass) {
  int64_t width = r->gates * r->hidden;
  ir_node *weight = param(r, "weight_ih", pass, PLAN_SHAPE(width, ir_dim(x, 2))), *bias = NULL;
  recurrence own = {param(r, "weight_hh", pass, PLAN_SHAPE(width, r->hidden))};
  if (!r->options.no_bias) {
    bias = param(r, "bias_ih", pass, PLAN_SHAPE(width));
    own.bias = param(r, "bias_hh", pass, PLAN_SHAPE(width));
  }
  size_t states = (size_t)r->state_count;
  plan_value args[MAX_STATES + 1], results[MAX_STATES + 1];
  for (size_t i = 0; i < states; i++)
    args[i] = value_of(ir_squeeze(ir_slice(ir_widen(r->initial[i]), 0, pass, 1, 1), axes_one(0)));
  args[states] = value_of(layer_affine(x, weight, bias));
  plan_scan_options order = plan_scan_options_default();
  order.reverse = pass % r->directions;
  plan_scan((plan_graph *)x->graph, plan_function_of(r->cell, &own, states + 1, states + 1), args,
            states, ir_dim(x, 0), &order, results);
  for (size_t i = 0; i < states; i++)
    r->final[i][pass] = ir_unsqueeze(ir_cast(node_of(results[i]), ir_dtype(r->initial[i])), 0);
  return node_of(results[states]);
}

// Checks the arguments, and readies the initial and final states.
static bool prepare(rnn *r) {
  const ir_node *x = r->call.args[0];
  ir_graph *g = r->call.graph;
  if (!OP_REQUIRE(g, ir_rank(x) == 3, PLAN_BAD_SHAPE,
                  "got input %s, expected [batch, time, features]", SHAPE_TEXT(x)) ||
      !op_require_range(g, "hidden", (double)r->hidden, 1, INT32_MAX) ||
      !op_require_range(g, "layers", (double)r->options.layers, 1, INT16_MAX) ||
      !op_require_range(g, "dropout", r->options.dropout, 0, 1) ||
      !OP_REQUIRE(g, r->state_count > CELL || !value_is_given(r->options.initial.cell),
                  PLAN_INVALID_ARGUMENT, "got an initial cell, which only an LSTM has"))
    return false;
  plan_shape shape = PLAN_SHAPE(r->options.layers * r->directions, ir_dim(x, 0), r->hidden);
  for (int i = 0; i < r->state_count; i++) {
    plan_value given = i == HIDDEN ? r->options.initial.hidden : r->options.initial.cell;
    r->initial[i] = op_optional(&r->call, "the initial state", given);
    if (!r->initial[i]) r->initial[i] = ir_fill(g, ir_dtype(x), &shape, (ir_scalar){0});
    op_require_type("initial state", r->initial[i], x, shape);
    r->final[i] = record_alloc(g, (size_t)shape.dims[0], sizeof(ir_node *));
  }
  return !ir_failed(g);
}

static ir_node *run_layers(rnn *r) {
  ir_node *x = ir_swap_axes(ir_widen(r->call.args[0]), 0, 1);
  for (int layer = 0; layer < r->options.layers; layer++) {
    if (layer > 0)
      x = node_of(plan_dropout(value_of(x), layer_path(&r->call, "dropout"), r->options.dropout));
    ir_node *outputs[2] = {run_pass(r, x, layer * r->directions)};
    if (r->directions == 2) outputs[1] = run_pass(r, x, layer * 2 + 1);
    x = r->directions == 2 ? ir_concat(outputs, 2, 2) : outputs[0];
  }
  return ir_cast(ir_swap_axes(x, 0, 1), ir_dtype(r->call.args[0]));
}

static plan_value recur(rnn r, const plan_rnn_options *options, plan_rnn_state *out_final) {
  r.options = options ? *options : plan_rnn_options_default();
  RECORD_CHECK_OPTIONS(r.call.graph, &r.options);
  if (r.options.layers == 0) r.options.layers = 1;
  r.directions = r.options.bidirectional ? 2 : 1;
  ir_node *y = prepare(&r) ? run_layers(&r) : NULL, *final[MAX_STATES] = {NULL};
  for (int i = 0; i < r.state_count; i++)
    final[i] =
        y ? ir_concat(r.final[i], (int)r.options.layers * r.directions, 0) : &r.call.graph->poison;
  if (out_final) *out_final = (plan_rnn_state){value_of(final[HIDDEN]), value_of(final[CELL])};
  return op_end(&r.call, y);
}

plan_value plan_lstm(plan_value x, const char *name, int64_t hidden,
                     const plan_rnn_options *options, plan_rnn_state *out_final) {
  rnn r = {layer_begin("lstm", x, name), lstm_cell, .gates = 4, .state_count = 2, .hidden = hidden};
  return recur(r, options, out_final);
}

plan_value plan_gru(plan_value x, const char *name, int64_t hidden, const plan_rnn_options *options,
                    plan_rnn_state *out_final) {
  rnn r = {layer_begin("gru", x, name), gru_cell, .gates = 3, .state_count = 1, .hidden = hidden};
  return recur(r, options, out_final);
}
