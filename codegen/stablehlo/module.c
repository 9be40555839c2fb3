// The StableHLO module: its one function, and the loops and branches inside. A body is printed
// where it is used, and reads the values around it directly.
#include "codegen/stablehlo/ops.h"
#include "codegen/stablehlo/stablehlo.h"
#include "runtime/state/tensor.h"

// Of the function's signature and its attributes.
#define MODULE_VERSION 1

static mlir_values print_body(mlir *m, const ir_graph *body, mlir_values args);

static mlir_values part_of(mlir_values values, int64_t first, int64_t end) {
  return (mlir_values){first < end ? values.items + first : NULL, (int)(end - first)};
}

static mlir_values joined(mlir *m, mlir_values first, mlir_values second) {
  mlir_values all = {0};
  VEC_EACH (value, first) VEC_PUSH(m->arena, all, *value);
  VEC_EACH (value, second) VEC_PUSH(m->arena, all, *value);
  return all;
}

// ---- Control flow ----

static mlir_values print_cond(mlir *m, const ir_node *node, mlir_values operands) {
  mlir_values results = {0};
  for (int i = 0; i < node->result_count; i++)
    VEC_PUSH(m->arena, results, mlir_fresh(m, node->type[i]));
  mlir_operation branch = mlir_begin(m, "if", results, part_of(operands, 0, 1));
  for (int i = 0; i < 2; i++) {
    mlir_open_region(m, &branch, (mlir_values){0});
    mlir_close_region(m, print_body(m, node->attrs->body[i], part_of(operands, 1, operands.count)));
  }
  mlir_end(m, &branch, NULL);
  return results;
}

static mlir_values print_while(mlir *m, const ir_node *node, mlir_values operands) {
  mlir_values carried = part_of(operands, 0, node->attrs->carried);
  mlir_values constants = part_of(operands, carried.count, operands.count);
  mlir_operation loop = mlir_begin(m, "while", mlir_fresh_like(m, carried), carried);
  for (int i = 1; i >= 0; i--) { // the test comes first
    mlir_values args = mlir_fresh_like(m, carried);
    mlir_open_region(m, &loop, args);
    mlir_close_region(m, print_body(m, node->attrs->body[i], joined(m, args, constants)));
  }
  mlir_end(m, &loop, NULL);
  return loop.results;
}

// One turn of a scan. `state` is the scan's results so far, and then the slice to visit.
static mlir_values print_turn(mlir *m, const ir_node *node, mlir_values operands,
                              mlir_values state) {
  const ir_attrs *attrs = node->attrs;
  mlir_value at = VEC_LAST(state);
  mlir_values args = joined(m, part_of(state, 0, attrs->carried),
                            part_of(operands, attrs->carried, operands.count));
  mlir_values scanned = part_of(args, attrs->carried, attrs->carried + attrs->scanned);
  VEC_EACH (stack, scanned) {
    plan_shape shape = stack->type.shape;
    shape_remove(&shape, 0);
    *stack = mlir_reshape(m, mlir_slice_at(m, *stack, 0, at, 1), shape);
  }
  mlir_values next = print_body(m, attrs->body[0], args);
  for (int64_t i = attrs->carried; i < next.count; i++) {
    plan_shape shape = next.items[i].type.shape;
    shape_insert(&shape, 0, 1);
    next.items[i] = mlir_update_at(m, state.items[i], 0, at, mlir_reshape(m, next.items[i], shape));
  }
  mlir_value one = mlir_index(m, 1);
  at =
      mlir_emit(m, (mlir_sketch){attrs->reverse ? "subtract" : "add", MLIR_LIST(at, one), at.type});
  return joined(m, next, MLIR_LIST(at));
}

static mlir_values print_scan(mlir *m, const ir_node *node, mlir_values operands) {
  const ir_attrs *attrs = node->attrs;
  mlir_values stacks = {0};
  for (int64_t i = attrs->carried; i < node->result_count; i++)
    VEC_PUSH(m->arena, stacks, mlir_fill(m, node->type[i], (ir_scalar){0}));
  mlir_values start = joined(m, part_of(operands, 0, attrs->carried), stacks);
  if (attrs->count == 0) return start;
  VEC_PUSH(m->arena, start, mlir_index(m, attrs->reverse ? attrs->count - 1 : 0));

  mlir_operation loop = mlir_begin(m, "while", mlir_fresh_like(m, start), start);
  mlir_values state = mlir_fresh_like(m, start);
  mlir_open_region(m, &loop, state);
  mlir_value limit = mlir_index(m, attrs->reverse ? 0 : attrs->count);
  mlir_value goes_on = mlir_compare(m, attrs->reverse ? "GE" : "LT", VEC_LAST(state), limit);
  mlir_close_region(m, MLIR_LIST(goes_on));
  state = mlir_fresh_like(m, start);
  mlir_open_region(m, &loop, state);
  mlir_close_region(m, print_turn(m, node, operands, state));
  mlir_end(m, &loop, NULL);
  return loop.results;
}

static mlir_values print_control(mlir *m, const ir_node *node, const mlir_value *values) {
  mlir_values operands = {0};
  for (int i = 0; i < node->input_count; i++)
    VEC_PUSH(m->arena, operands, values[node->inputs[i]->id]);
  switch (node->op) {
  case OP_SCAN: return print_scan(m, node, operands);
  case OP_WHILE: return print_while(m, node, operands);
  case OP_COND: return print_cond(m, node, operands);
  default:
    arena_fail(m->arena, PLAN_UNSUPPORTED,
               "host op \"%s\" is a function of this program, which StableHLO cannot hold",
               node->attrs->name);
  }
}

// ---- Graphs ----

// `values`, by id, comes with the sources filled in. A sink's value is what it delivers.
static void print_nodes(mlir *m, const ir_graph *g, mlir_value *values) {
  mlir_values *results = ARENA_NEW(m->arena, mlir_values, g->nodes.count);
  for (int id = 0; id < g->nodes.count; id++) {
    const ir_node *node = g->nodes.items[id];
    ir_class class = ir_class_of(node);
    if (class == CLASS_CONTROL)
      results[id] = print_control(m, node, values);
    else if (node->op == OP_RESULT)
      values[id] = results[node->inputs[0]->id].items[node->attrs->count];
    else if (class == CLASS_SINK)
      values[id] = values[node->inputs[node->input_count - 1]->id];
    else if (class != CLASS_SOURCE)
      values[id] = stablehlo_op(m, node, values);
  }
}

static mlir_values values_of(mlir *m, ir_nodes nodes, const mlir_value *values) {
  mlir_values list = {0};
  VEC_EACH (node, nodes) VEC_PUSH(m->arena, list, values[(*node)->id]);
  return list;
}

static mlir_values print_body(mlir *m, const ir_graph *body, mlir_values args) {
  mlir_value *values = ARENA_NEW(m->arena, mlir_value, body->nodes.count);
  ir_nodes formal = ir_find_all(m->arena, body, OP_ARG);
  VEC_EACH (arg, args) values[formal.items[arg - args.items]->id] = *arg;
  print_nodes(m, body, values);
  return values_of(m, ir_find_all(m->arena, body, OP_OUTPUT), values);
}

// ---- The function ----

// Arguments or results, one a line, each with its role and its name. Arguments come with `values`.
static void print_signature(mlir *m, ir_nodes nodes, const mlir_value *values) {
  VEC_EACH (item, nodes) {
    const ir_node *node = (*item)->op == OP_ASSIGN ? (*item)->inputs[0] : *item;
    text_printf(m->out, "%s\n      ", item == nodes.items ? "" : ",");
    if (values) text_printf(m->out, "%%%d: ", values[node->id].id);
    mlir_print_type(m, node->type);
    text_printf(m->out, " {gradplan.%s = \"", ir_ops[node->op].name);
    for (const unsigned char *c = (const unsigned char *)node->attrs->name; *c; c++)
      text_printf(m->out, *c < ' ' || *c > '~' || *c == '"' || *c == '\\' ? "\\%02X" : "%c", *c);
    text_printf(m->out, "\"}");
  }
}

static mlir_value print_weight(mlir *m, const ir_node *variable, const plan_state *state) {
  state_tensor *tensor = state_find(state, variable->attrs->name);
  if (!tensor || !ir_type_equal(&tensor->type, variable->type))
    arena_fail(m->arena, PLAN_BAD_NAME, "the state has no variable \"%s\" of type %s",
               variable->attrs->name, ir_type_text(variable->type).text);
  return mlir_constant(m, tensor->type, tensor_hold_in(m->arena, tensor));
}

void stablehlo_print(stream *out, const ir_graph *g, const plan_state *state) {
  arena *a = g->arena;
  mlir m = {a, out, &out->pending, .indent = 4};
  ir_nodes args = ir_find_all(a, g, OP_INPUT), results = ir_find_all(a, g, OP_OUTPUT), frozen = {0};
  ir_nodes variables = ir_find_all(a, g, OP_VARIABLE), assigns = ir_find_all(a, g, OP_ASSIGN);
  bool *assigned = ARENA_NEW(a, bool, g->nodes.count);
  VEC_EACH (assign, assigns) {
    assigned[(*assign)->inputs[0]->id] = true;
    VEC_PUSH(a, results, *assign);
  }
  VEC_EACH (variable, variables) {
    ir_nodes *list = state && !assigned[(*variable)->id] ? &frozen : &args;
    VEC_PUSH(a, *list, *variable);
  }

  mlir_value *values = ARENA_NEW(a, mlir_value, g->nodes.count);
  VEC_EACH (arg, args) values[(*arg)->id] = mlir_fresh(&m, *(*arg)->type);
  text_printf(m.out, "module @gradplan attributes {gradplan.version = %d : i32} {\n",
              MODULE_VERSION);
  text_printf(m.out, "  func.func public @main(");
  print_signature(&m, args, values);
  text_printf(m.out, ") -> (");
  print_signature(&m, results, NULL);
  text_printf(m.out, ") {\n");
  VEC_EACH (variable, frozen) values[(*variable)->id] = print_weight(&m, *variable, state);
  print_nodes(&m, g, values);
  mlir_operation last =
      mlir_begin(&m, "func.return", (mlir_values){0}, values_of(&m, results, values));
  mlir_end(&m, &last, NULL);
  text_printf(m.out, "  }\n}\n");
  stream_flush(out);
}
