// RNN, GRU and LSTM: one scan a direction, after the inputs of all steps have been projected.
#include "frontend/onnx/ops/activation.h"
#include "frontend/onnx/quantized.h"

// A row's variant is its number of gates.
enum { PLAIN = 1, GRU = 3, LSTM = 4 };
enum { INPUT, WEIGHT, RECURRENCE, BIAS, LENGTHS, FIRST_HIDDEN, FIRST_CELL, PEEPHOLES };
enum { SCALES = PEEPHOLES + 1 }; // of a quantized LSTM: each weight's scale and zero point

// One direction of a layer. The recorder reads only this, so nothing in it can fail the import.
typedef struct cell {
  int gates, carried; // an LSTM carries its cell besides the hidden state
  int64_t hidden;
  onnx_quantized recurrence; // [hidden, gates * hidden]; floats have no scale
  ir_node *recurrence_bias;  // these three may be NULL
  ir_node *peepholes, *lengths;
  onnx_activation activations[3];
  double clip; // 0 for none
  bool linear_before_reset, forgets_what_enters;
} cell;

static ir_node *gate_of(const cell *c, ir_node *all, int gate) {
  return ir_slice(all, ir_rank(all) - 1, gate * c->hidden, c->hidden, 1);
}

static ir_node *activate(const cell *c, int which, ir_node *x) {
  if (c->clip > 0) x = ir_with(OP_MIN, ir_with(OP_MAX, x, -c->clip), c->clip);
  return onnx_activate(c->activations[which], x);
}

static ir_node *plus(ir_node *x, ir_node *bias) { return bias ? ir_add(x, bias) : x; }

static ir_node *times(ir_node *x, onnx_quantized weight) {
  if (!weight.scale) return ir_matmul(x, weight.q);
  return onnx_dequantize(onnx_integer_product(onnx_quantize_dynamically(x), weight, NULL));
}

static ir_node *recur(const cell *c, ir_node *h) {
  return plus(times(h, c->recurrence), c->recurrence_bias);
}

// The gates are update, reset and candidate.
static ir_node *gru_step(const cell *c, ir_node *x, ir_node *h) {
  ir_node *from_h = recur(c, h), *both = ir_add(x, from_h);
  ir_node *update = activate(c, 0, gate_of(c, both, 0)),
          *reset = activate(c, 0, gate_of(c, both, 1));
  ir_node *memory;
  if (c->linear_before_reset) {
    memory = ir_mul(reset, gate_of(c, from_h, 2));
  } else {
    ir_node *kept = ir_mul(reset, h);
    memory = ir_matmul(kept, gate_of(c, c->recurrence.q, 2));
    if (c->recurrence_bias) memory = ir_add(memory, gate_of(c, c->recurrence_bias, 2));
  }
  ir_node *candidate = activate(c, 1, ir_add(gate_of(c, x, 2), memory));
  return ir_add(candidate, ir_mul(update, ir_sub(h, candidate)));
}

static ir_node *lstm_gate(const cell *c, ir_node *all, int gate, ir_node *state) {
  ir_node *peek = c->peepholes ? ir_mul(gate_of(c, c->peepholes, gate), state) : NULL;
  return activate(c, 0, plus(gate_of(c, all, gate), peek));
}

// The gates are input, output, forget and candidate.
static void lstm_step(const cell *c, ir_node *x, ir_node **state) {
  ir_node *all = ir_add(x, recur(c, state[0]));
  ir_node *input = lstm_gate(c, all, 0, state[1]);
  ir_node *forget =
      c->forgets_what_enters ? ir_sub(ir_like(input, 1), input) : lstm_gate(c, all, 2, state[1]);
  ir_node *kept = ir_mul(forget, state[1]);
  ir_node *candidate = activate(c, 1, gate_of(c, all, 3));
  state[1] = ir_add(kept, ir_mul(input, candidate));
  ir_node *shown = onnx_activate(c->activations[2], state[1]);
  state[0] = ir_mul(lstm_gate(c, all, 1, state[1]), shown);
}

// (state..., projected input, time) to (state..., output). Past its length, a sample keeps its
// state and gives zeros.
static void record_step(void *context, const plan_value *args, plan_value *out_results) {
  const cell *c = context;
  ir_node *state[] = {node_of(args[0]), node_of(args[1])}, *x = node_of(args[c->carried]);
  if (c->gates == LSTM) lstm_step(c, x, state);
  if (c->gates == GRU) state[0] = gru_step(c, x, state[0]);
  if (c->gates == PLAIN) state[0] = activate(c, 0, ir_add(x, recur(c, state[0])));
  ir_node *active = c->lengths ? ir_binary(OP_LT, node_of(args[c->carried + 1]), c->lengths) : NULL;
  for (int i = 0; i < c->carried && i < COUNT_OF(state); i++)
    out_results[i] = value_of(active ? ir_select(active, state[i], node_of(args[i])) : state[i]);
  out_results[c->carried] = value_of(active ? ir_mask(active, state[0]) : state[0]);
}

// ---- The layer ----

// With layout = 1, the batch comes first in the input and the states.
static ir_node *batch_second(const onnx_node *n, ir_node *x) {
  return onnx_int(n, "layout", 0) ? ir_swap_axes(x, 0, 1) : x;
}

// One direction's part of an input, or NULL if the input is left out.
static ir_node *part(const onnx_node *n, int index, int rank, int direction) {
  if (!onnx_optional(n, index)) return NULL;
  ir_node *x = onnx_ranked(n, index, rank, rank);
  if (index == FIRST_HIDDEN || index == FIRST_CELL) x = batch_second(n, x);
  return node_of(plan_select(value_of(x), 0, direction));
}

// As [inputs, gates * hidden], which is how a quantized one is stored.
static onnx_quantized weight_of(const onnx_node *n, int index, int direction) {
  ir_node *weight = part(n, index, 3, direction), *numbers[2];
  if (n->input_count <= SCALES) return (onnx_quantized){ir_transpose(weight)};
  for (int i = 0; i < 2; i++) {
    ir_node *all = onnx_ranked(n, SCALES + 2 * (index - WEIGHT) + i, 1, 2);
    numbers[i] = node_of(plan_select(value_of(all), 0, direction));
    numbers[i] = onnx_reshape(numbers[i], PLAN_SHAPE(1, ir_count(numbers[i])));
  }
  return (onnx_quantized){weight, numbers[0], ir_cast(numbers[1], PLAN_I32)};
}

// Each takes the next alpha and beta if it has a use for one, so those before it count too.
static void read_activations(const onnx_node *n, cell *c, int direction) {
  size_t count = c->gates == PLAIN ? 1 : (size_t)c->gates - 1, first = (size_t)direction * count;
  const Onnx__AttributeProto *named = ONNX_ATTRIBUTE(n, "activations", STRINGS);
  ONNX_REQUIRE(n, !named || named->n_strings >= first + count, "it names too few activations");
  onnx_reals alphas = onnx_real_list(n, "activation_alpha", -1),
             betas = onnx_real_list(n, "activation_beta", -1);
  for (size_t i = 0; i < first + count; i++) {
    const char *usual = i % count == 0 && c->gates != PLAIN ? "Sigmoid" : "Tanh";
    const char *name = named ? onnx_string(n->arena, named->strings[i]) : usual;
    c->activations[i % count] = onnx_activation_of(n, name, &alphas, &betas);
  }
}

// Gives the last state, and then the output of each step.
static void run_direction(const onnx_node *n, int direction, plan_value *out_results) {
  ir_node *x = batch_second(n, onnx_ranked(n, INPUT, 3, 3)), *lengths = onnx_optional(n, LENGTHS);
  onnx_quantized recurrence = weight_of(n, RECURRENCE, direction);
  onnx_check_graph(n->importer);
  cell c = {n->op->variant,
            n->op->variant == LSTM ? 2 : 1,
            ir_dim(recurrence.q, 0),
            recurrence,
            .clip = onnx_float(n, "clip", 0),
            .linear_before_reset = onnx_int(n, "linear_before_reset", 0),
            .forgets_what_enters = onnx_int(n, "input_forget", 0)};
  int64_t width = c.gates * c.hidden;
  ONNX_REQUIRE(n,
               ir_dim(recurrence.q, 1) == width && onnx_int(n, "hidden_size", c.hidden) == c.hidden,
               "its recurrence weights %s don't fit its hidden size",
               shape_text(ir_shape(onnx_input(n, RECURRENCE))).text);
  read_activations(n, &c, direction);
  c.peepholes = part(n, PEEPHOLES, 2, direction);
  c.lengths = lengths ? onnx_along(ir_cast(lengths, PLAN_I64), 0, 2) : NULL;
  ir_node *bias = part(n, BIAS, 2, direction);
  if (bias) c.recurrence_bias = ir_slice(bias, 0, width, width, 1);
  x = times(x, weight_of(n, WEIGHT, direction));
  if (bias) x = ir_add(x, ir_slice(bias, 0, 0, width, 1));

  plan_graph *g = n->importer->graph;
  plan_value args[4];
  for (int i = 0; i < c.carried; i++) {
    ir_node *given = part(n, FIRST_HIDDEN + i, 3, direction);
    args[i] =
        given ? value_of(given) : plan_full(g, ir_dtype(x), PLAN_SHAPE(ir_dim(x, 1), c.hidden), 0);
  }
  args[c.carried] = value_of(x);
  args[c.carried + 1] = plan_iota(g, PLAN_I64, ir_dim(x, 0));
  plan_scan_options options = {.reverse = direction == 1 || onnx_is(n, "direction", "reverse")};
  size_t carried = (size_t)c.carried;
  plan_scan(g, plan_function_of(record_step, &c, carried + 2, carried + 1), args, carried,
            ir_dim(x, 0), &options, out_results);
}

static ir_node *recurrent(onnx_node *n) {
  int directions = onnx_is(n, "direction", "bidirectional") ? 2 : 1;
  int carried = n->op->variant == LSTM ? 2 : 1;
  plan_value results[2][3];
  for (int d = 0; d < directions; d++) run_direction(n, d, results[d]);
  onnx_check_graph(n->importer);
  for (int i = 0; i <= carried; i++) {
    ir_node *each[] = {node_of(results[0][i]), node_of(results[directions - 1][i])};
    ir_node *all = onnx_stack(n, (ir_nodes){each, directions}, i < carried ? 0 : 1);
    if (i < carried)
      onnx_set_output(n, 1 + i, batch_second(n, all));
    else // [time, directions, batch, hidden]
      onnx_set_output(n, 0, onnx_int(n, "layout", 0) ? ir_move_axis(all, 2, 0) : all);
  }
  return NULL;
}

#define RECURRENT_ATTRIBUTES                                                                       \
  "activations=" ONNX_ACTIVATIONS " activation_alpha activation_beta "                             \
  "clip direction=forward|reverse|bidirectional hidden_size "                                      \
  "layout=0|1"

const onnx_op onnx_recurrent_ops[] = {
    {"GRU", "xww|wkk", RECURRENT_ATTRIBUTES " linear_before_reset", recurrent, GRU},
    {"LSTM", "xww|wkkkw", RECURRENT_ATTRIBUTES " input_forget", recurrent, LSTM},
    {"RNN", "xww|wkk", RECURRENT_ATTRIBUTES, recurrent, PLAIN},
    {"com.microsoft.DynamicQuantizeLSTM", "xxx|wkkkwkkkk", RECURRENT_ATTRIBUTES " input_forget",
     recurrent, LSTM},
    {0},
};
