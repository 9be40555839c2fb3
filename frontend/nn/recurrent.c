// LSTM, GRU and Elman layers. The input's share of every gate is one product over all of time; only
// the hidden state's share is computed inside the scan.
#include "frontend/nn/layer.h"
#include "frontend/ops/random.h"

#include <gradplan/control.h>
#include <gradplan/nn.h>
#include <stdio.h>

enum { HIDDEN, CELL, MAX_STATES };

plan_rnn_options plan_rnn_options_default(void) { return (plan_rnn_options){.layers = 1}; }

// ---- Cells: (states..., the input's share of the gates) to (states..., output) ----

// What the hidden state meets in one layer and direction. All but the weight may be NULL.
typedef struct recurrence {
  ir_node *weight, *bias, *projection;
  ir_op activation;
} recurrence;

static ir_node *gate(ir_node *gates, int index, const ir_node *hidden) {
  return ir_slice(gates, 1, index * ir_dim(hidden, 1), ir_dim(hidden, 1), 1);
}

static void lstm_cell(void *context, const plan_value *args, plan_value *out_results) {
  const recurrence *r = context;
  ir_node *h = node_of(args[HIDDEN]), *c = node_of(args[CELL]);
  ir_node *gates = ir_add(layer_affine(h, r->weight, r->bias), node_of(args[2]));
  ir_node *input = ir_unary(OP_SIGMOID, gate(gates, 0, c));
  ir_node *forget = ir_unary(OP_SIGMOID, gate(gates, 1, c));
  ir_node *written = ir_mul(input, ir_unary(OP_TANH, gate(gates, 2, c)));
  ir_node *output = ir_unary(OP_SIGMOID, gate(gates, 3, c));
  c = ir_add(ir_mul(forget, c), written);
  out_results[CELL] = value_of(c);
  h = ir_mul(output, ir_unary(OP_TANH, c));
  if (r->projection) h = layer_affine(h, r->projection, NULL);
  out_results[HIDDEN] = out_results[2] = value_of(h);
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

static void elman_cell(void *context, const plan_value *args, plan_value *out_results) {
  const recurrence *r = context;
  ir_node *sum = ir_add(layer_affine(node_of(args[HIDDEN]), r->weight, r->bias), node_of(args[1]));
  out_results[HIDDEN] = out_results[1] = value_of(ir_unary(r->activation, sum));
}

typedef struct cell_kind {
  plan_recorder *record;
  int gates, state_count;
} cell_kind;

static const cell_kind lstm = {lstm_cell, 4, 2}, gru = {gru_cell, 3, 1}, elman = {elman_cell, 1, 1};

// ---- Layers and directions ----

typedef struct rnn {
  op_call call;
  cell_kind cell;
  int64_t hidden;
  const plan_value *given; // for a call without a name: the weights that are still to be used
  size_t given_count;
  plan_rnn_options options;
  int directions;
  ir_node *initial[MAX_STATES]; // [layers * directions, batch, hidden]
  ir_node **final[MAX_STATES];  // [1, batch, hidden] for each layer and direction
} rnn;

static ir_node *param(rnn *r, const char *kind, int pass, plan_shape shape) {
  char part[64];
  snprintf(part, sizeof part, "%s_l%d%s", kind, pass / r->directions,
           pass % r->directions ? "_reverse" : "");
  if (r->call.name) return ir_widen(layer_param(&r->call, part, shape, layer_uniform(r->hidden)));
  ir_node *weight = op_operand(&r->call, part, *r->given++);
  op_require_type(part, weight, r->call.args[0], shape);
  return ir_widen(weight);
}

static int64_t output_size(const rnn *r) {
  return r->options.projection ? r->options.projection : r->hidden;
}

// One layer in one direction: x[time, batch, features] to [time, batch, hidden].
static ir_node *run_pass(rnn *r, ir_node *x, int pass) {
  int64_t width = r->cell.gates * r->hidden;
  ir_node *weight = param(r, "weight_ih", pass, PLAN_SHAPE(width, ir_dim(x, 2))), *bias = NULL;
  recurrence own = {param(r, "weight_hh", pass, PLAN_SHAPE(width, output_size(r))),
                    .activation = r->options.relu ? OP_RELU : OP_TANH};
  if (!r->options.no_bias) {
    bias = param(r, "bias_ih", pass, PLAN_SHAPE(width));
    own.bias = param(r, "bias_hh", pass, PLAN_SHAPE(width));
  }
  if (r->options.projection)
    own.projection = param(r, "weight_hr", pass, PLAN_SHAPE(output_size(r), r->hidden));
  size_t states = (size_t)r->cell.state_count;
  plan_value args[MAX_STATES + 1], results[MAX_STATES + 1];
  for (size_t i = 0; i < states; i++)
    args[i] = value_of(ir_squeeze(ir_slice(ir_widen(r->initial[i]), 0, pass, 1, 1), axes_one(0)));
  args[states] = value_of(layer_affine(x, weight, bias));
  plan_scan_options order = plan_scan_options_default();
  order.reverse = pass % r->directions;
  plan_scan((plan_graph *)x->graph, plan_function_of(r->cell.record, &own, states + 1, states + 1),
            args, states, ir_dim(x, 0), &order, results);
  for (size_t i = 0; i < states; i++)
    r->final[i][pass] = ir_unsqueeze(ir_cast(node_of(results[i]), ir_dtype(r->initial[i])), 0);
  return node_of(results[states]);
}

// Checks the number of the given weights, and finds the hidden size from the first.
static bool measure_given(rnn *r) {
  int64_t each = (r->options.no_bias ? 2 : 4) + (r->options.projection != 0);
  int64_t count = r->options.layers * r->directions * each;
  if (!OP_REQUIRE(r->call.graph, r->given && r->given_count == (size_t)count, PLAN_INVALID_ARGUMENT,
                  "got %zu weights, expected %lld", r->given ? r->given_count : 0,
                  (long long)count))
    return false;
  r->hidden = ir_dim(op_operand(&r->call, "weight_ih_l0", r->given[0]), 0) / r->cell.gates;
  return op_require_float("input", r->call.args[0]);
}

// Checks the arguments, and readies the initial and final states.
static bool prepare(rnn *r) {
  const ir_node *x = r->call.args[0];
  ir_graph *g = r->call.graph;
  if (!OP_REQUIRE(g, ir_rank(x) == 3, PLAN_BAD_SHAPE,
                  "got input %s, expected [batch, time, features]", SHAPE_TEXT(x)) ||
      !op_require_range(g, "layers", (double)r->options.layers, 1, INT16_MAX) ||
      (!r->call.name && !measure_given(r)) ||
      !op_require_range(g, "hidden", (double)r->hidden, 1, INT32_MAX) ||
      !op_require_range(g, "projection", (double)r->options.projection, 0, INT32_MAX) ||
      !OP_REQUIRE(g, r->cell.record == lstm_cell || !r->options.projection, PLAN_INVALID_ARGUMENT,
                  "got a projection, which only an LSTM has") ||
      !OP_REQUIRE(g, r->cell.record == elman_cell || !r->options.relu, PLAN_INVALID_ARGUMENT,
                  "relu is for an Elman layer") ||
      !op_require_range(g, "dropout", r->options.dropout, 0, 1) ||
      !OP_REQUIRE(g, r->cell.state_count > CELL || !value_is_given(r->options.initial.cell),
                  PLAN_INVALID_ARGUMENT, "got an initial cell, which only an LSTM has"))
    return false;
  for (int i = 0; i < r->cell.state_count; i++) {
    plan_shape shape = PLAN_SHAPE(r->options.layers * r->directions, ir_dim(x, 0),
                                  i == HIDDEN ? output_size(r) : r->hidden);
    plan_value given = i == HIDDEN ? r->options.initial.hidden : r->options.initial.cell;
    r->initial[i] = op_optional(&r->call, "the initial state", given);
    if (!r->initial[i]) r->initial[i] = ir_fill(g, ir_dtype(x), &shape, (ir_scalar){0});
    op_require_type("initial state", r->initial[i], x, shape);
    r->final[i] = record_alloc(g, (size_t)shape.dims[0], sizeof(ir_node *));
  }
  return !ir_failed(g);
}

static ir_node *dropout_before(const rnn *r, int layer, ir_node *x) {
  double rate = r->options.dropout;
  if (layer == 0 || rate == 0) return x;
  if (r->call.name && !value_is_given(r->options.dropout_key))
    return node_of(plan_dropout(value_of(x), layer_path(&r->call, "dropout"), rate));
  // A caller's keys often count up, so those of the layers differ in their top bits.
  ir_node *key = ir_adapt("dropout_key",
                          op_operand(&r->call, "dropout_key", r->options.dropout_key), PLAN_I64);
  if (ir_dtype(key) == PLAN_I64)
    key = ir_binary(OP_XOR, key, op_integer_like(key, (int64_t)layer << 48));
  return random_dropout(key, x, rate);
}

static ir_node *run_layers(rnn *r) {
  ir_node *x = ir_swap_axes(ir_widen(r->call.args[0]), 0, 1);
  for (int layer = 0; layer < r->options.layers; layer++) {
    x = dropout_before(r, layer, x);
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
  for (int i = 0; i < r.cell.state_count; i++)
    final[i] =
        y ? ir_concat(r.final[i], (int)r.options.layers * r.directions, 0) : &r.call.graph->poison;
  if (out_final) *out_final = (plan_rnn_state){value_of(final[HIDDEN]), value_of(final[CELL])};
  return op_end(&r.call, y);
}

plan_value plan_lstm(plan_value x, const char *name, int64_t hidden,
                     const plan_rnn_options *options, plan_rnn_state *out_final) {
  return recur((rnn){layer_begin("lstm", x, name), lstm, hidden}, options, out_final);
}

plan_value plan_gru(plan_value x, const char *name, int64_t hidden, const plan_rnn_options *options,
                    plan_rnn_state *out_final) {
  return recur((rnn){layer_begin("gru", x, name), gru, hidden}, options, out_final);
}

plan_value plan_elman(plan_value x, const char *name, int64_t hidden,
                      const plan_rnn_options *options, plan_rnn_state *out_final) {
  return recur((rnn){layer_begin("elman", x, name), elman, hidden}, options, out_final);
}

plan_value plan_lstm_with(plan_value x, const plan_value *weights, size_t count,
                          const plan_rnn_options *options, plan_rnn_state *out_final) {
  return recur((rnn){OP_BEGIN("lstm_with", x), lstm, 0, weights, count}, options, out_final);
}

plan_value plan_gru_with(plan_value x, const plan_value *weights, size_t count,
                         const plan_rnn_options *options, plan_rnn_state *out_final) {
  return recur((rnn){OP_BEGIN("gru_with", x), gru, 0, weights, count}, options, out_final);
}

plan_value plan_elman_with(plan_value x, const plan_value *weights, size_t count,
                           const plan_rnn_options *options, plan_rnn_state *out_final) {
  return recur((rnn){OP_BEGIN("elman_with", x), elman, 0, weights, count}, options, out_final);
}
