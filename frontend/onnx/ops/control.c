// If, Loop and Scan. What is decided at import is inlined, and the rest becomes control ops. Where
// the shapes rule a control op out, its condition is treated like any value that decides a shape.
#include "frontend/onnx/node.h"

// A loop whose turns are known at import is unrolled this far, which lets its shapes change.
// Further turns run as a while loop.
#define MAX_UNROLLED_TURNS 256

static const Onnx__GraphProto *subgraph(const onnx_node *n, const char *name) {
  const Onnx__AttributeProto *attribute = ONNX_ATTRIBUTE(n, name, GRAPH);
  ONNX_REQUIRE(n, attribute && attribute->g, "attribute %s is missing", name);
  return attribute->g;
}

static ir_node *tensor_of(const onnx_node *n, const onnx_value *value) {
  ONNX_REQUIRE(n, value, "an input is missing");
  if (!value->tensor) onnx_unsupported(n, "that passes on what is no tensor during a run");
  return value->tensor;
}

static bool is_true(const onnx_node *n, ir_node *condition) {
  return *(const bool *)onnx_evaluate(n, condition);
}

// ---- A subgraph as a plan_function ----

typedef struct body {
  const onnx_node *node;
  const Onnx__GraphProto *graph;
  int arg_count, result_count;
  const plan_value *args;
  plan_value *results;
} body;

static void convert_body(void *context) {
  const body *b = context;
  const onnx_node *n = b->node;
  const onnx_value **args = ARENA_NEW(n->arena, const onnx_value *, b->arg_count);
  for (int i = 0; i < b->arg_count; i++)
    args[i] = onnx_tensor_value(n->importer, node_of(b->args[i]));
  const onnx_value **results =
      onnx_convert_subgraph(n, b->graph, args, b->arg_count, b->result_count);
  for (int i = 0; i < b->result_count; i++) b->results[i] = value_of(tensor_of(n, results[i]));
}

// A failure must not jump out of the call that is recording the body, so it poisons the graph.
static void record_body(void *context, const plan_value *args, plan_value *out_results) {
  body *b = context;
  b->args = args;
  b->results = out_results;
  const plan_error *err = &b->node->arena->error;
  if (ir_failed(b->node->graph)) return;
  if (!arena_guard(b->node->arena, convert_body, b))
    ir_fail(b->node->graph, err->code, "%s", err->message);
}

// ---- If ----

typedef struct branches {
  body taken, other;
  ir_nodes first_results;
  bool differ; // in the shapes of their results
} branches;

static void record_taken(void *context, const plan_value *args, plan_value *out_results) {
  branches *both = context;
  record_body(&both->taken, args, out_results);
  for (int i = 0; i < both->first_results.count; i++)
    both->first_results.items[i] = node_of(out_results[i]);
}

// A result of another shape gives way to a stand-in, so that the graph does not fail.
static void record_other(void *context, const plan_value *args, plan_value *out_results) {
  branches *both = context;
  record_body(&both->other, args, out_results);
  for (int i = 0; i < both->first_results.count; i++) {
    if (shape_equal(ir_shape(node_of(out_results[i])), ir_shape(both->first_results.items[i])))
      continue;
    both->differ = true;
    out_results[i] = value_of(ir_like(both->first_results.items[i], 0));
  }
}

// An input that is itself the condition, like a decoder's use_cache_branch, often comes with shapes
// that suit only one branch.
static bool is_settled(const onnx_node *n, const ir_node *condition) {
  if (condition->op == OP_INPUT) return onnx_can_evaluate(n->importer, condition);
  return onnx_time_of(n->importer, condition) == KNOWN_NOW;
}

// After a control op has failed to record. What its subgraphs objected to stands only if there is
// no other way on, which is by the value of `condition`.
static void fall_back(const onnx_node *n, const onnx_objections *before, const ir_node *condition) {
  onnx_objections *now = &n->importer->objections;
  if (onnx_can_evaluate(n->importer, condition))
    *now = *before;
  else if (now->unsupported.count > before->unsupported.count ||
           now->obstacles.count > before->obstacles.count)
    onnx_skip(n);
}

// False if the branches don't both fit the shapes, or give different ones.
static bool choose_in_a_run(onnx_node *n, branches *both, ir_node *condition) {
  onnx_objections before = n->importer->objections;
  size_t count = (size_t)n->output_count;
  plan_value *results = ARENA_NEW(n->arena, plan_value, count);
  n->importer->guesses++;
  plan_cond(value_of(condition), plan_function_of(record_taken, both, 0, count),
            plan_function_of(record_other, both, 0, count), NULL, results);
  n->importer->guesses--;
  if (onnx_recover(n) || both->differ) {
    fall_back(n, &before, condition);
    return false;
  }
  for (int i = 0; i < n->output_count; i++) onnx_set_output(n, i, node_of(results[i]));
  return true;
}

static ir_node *branch(onnx_node *n) {
  int count = n->output_count;
  ir_node *condition = onnx_scalar(n, NULL, 0, PLAN_BOOL);
  branches both = {{n, subgraph(n, "then_branch"), 0, count},
                   {n, subgraph(n, "else_branch"), 0, count},
                   {ARENA_NEW(n->arena, ir_node *, count), count}};
  if (!is_settled(n, onnx_input(n, 0)) && choose_in_a_run(n, &both, condition)) return NULL;
  const body *chosen = is_true(n, condition) ? &both.taken : &both.other;
  n->outputs = onnx_convert_subgraph(n, chosen->graph, NULL, 0, count);
  return NULL;
}

// ---- Loop ----

// The body maps (turn, condition, carried...) to (condition, carried..., slices to stack...).
typedef struct loop {
  body body;
  int carried;
  ir_node *limit;     // NULL if there is none
  bool has_condition; // without one, the body's is ignored
} loop;

static ir_node *flag_of(ir_node *condition) {
  return onnx_reshape(ir_cast(condition, PLAN_BOOL), PLAN_SCALAR);
}

static ir_node *goes_on(const loop *l, ir_node *turn, ir_node *condition) {
  condition = flag_of(condition);
  if (!l->has_condition) condition = ir_like(condition, true);
  return l->limit ? ir_binary(OP_AND, condition, ir_binary(OP_LT, turn, l->limit)) : condition;
}

static void record_test(void *context, const plan_value *args, plan_value *out_results) {
  out_results[0] = value_of(goes_on(context, node_of(args[0]), node_of(args[1])));
}

static void record_turn(void *context, const plan_value *args, plan_value *out_results) {
  loop *l = context;
  record_body(&l->body, args, out_results + 1);
  out_results[0] = value_of(ir_with(OP_ADD, node_of(args[0]), 1));
  if (!ir_failed(l->body.node->graph))
    out_results[1] = value_of(ir_reshape(node_of(out_results[1]), ir_shape(node_of(args[1]))));
}

// False if the turns don't keep their shapes, or have sizes that depend on data.
static bool finish_in_a_run(onnx_node *n, loop *l, const onnx_value *const *state, ir_node *more) {
  onnx_objections before = n->importer->objections;
  size_t count = (size_t)l->body.arg_count;
  plan_value *args = ARENA_NEW(n->arena, plan_value, 2 * count), *results = args + count;
  for (size_t i = 0; i < count; i++) args[i] = value_of(tensor_of(n, state[i]));
  plan_bounded_while(plan_function_of(record_test, l, count, 1),
                     plan_function_of(record_turn, l, count, count), args, INT64_MAX, results);
  if (onnx_recover(n)) {
    fall_back(n, &before, more);
    return false;
  }
  for (int i = 0; i < l->carried; i++) onnx_set_output(n, i, node_of(results[2 + i]));
  return true;
}

// The limit is asked for apart from the condition, so that it costs one stage and not one a turn.
static bool takes_turn(onnx_node *n, const loop *l, const onnx_value *const *state, int64_t turn) {
  int stacked = n->pinned.count;
  for (int i = 1; i < l->body.arg_count; i++) onnx_pin(n->arena, &n->pinned, state[i]);
  bool takes = !l->limit || turn < *(const int64_t *)onnx_evaluate(n, l->limit);
  if (takes && l->has_condition) takes = is_true(n, flag_of(tensor_of(n, state[1])));
  n->pinned.count = stacked;
  return takes;
}

static const onnx_value **take_turn(const onnx_node *n, const loop *l,
                                    const onnx_value *const *state) {
  return onnx_convert_subgraph(n, l->body.graph, state, l->body.arg_count, l->body.result_count);
}

typedef struct rehearsal {
  const onnx_node *node;
  const loop *loop;
  const onnx_value *const *state, **results;
} rehearsal;

static void rehearse(void *context) {
  rehearsal *r = context;
  r->results = take_turn(r->node, r->loop, r->state);
}

// The stacks of no turns are empty, in the shapes that a first turn would have given.
static void stack_nothing(onnx_node *n, const loop *l, const onnx_value *const *state) {
  rehearsal first = {n, l, state};
  onnx_objections before = n->importer->objections;
  n->importer->guesses++;
  arena_guard(n->arena, rehearse, &first);
  n->importer->guesses--;
  if (onnx_recover(n)) {
    n->importer->objections = before;
    onnx_unsupported(n, "that stacks the results of no turns, which have no shape");
  }
  for (int i = l->carried; i < n->output_count; i++) {
    const ir_node *slice = tensor_of(n, first.results[1 + i]);
    plan_shape shape = *ir_shape(slice);
    shape_insert(&shape, 0, 0);
    onnx_set_output(n, i, ir_fill(n->graph, ir_dtype(slice), &shape, (ir_scalar){0}));
  }
}

static ir_node *repeat(onnx_node *n) {
  onnx_importer *im = n->importer;
  int carried = (int)max_i64(n->input_count - 2, 0), stacked = n->output_count - carried;
  ONNX_REQUIRE(n, stacked >= 0, "it carries %d values, but has %d outputs", carried,
               n->output_count);
  loop l = {{n, subgraph(n, "body"), 2 + carried, 1 + n->output_count},
            carried,
            onnx_scalar(n, NULL, 0, PLAN_I64),
            onnx_optional(n, 1)};
  const onnx_value **state = ARENA_NEW(n->arena, const onnx_value *, 2 + carried);
  state[1] =
      l.has_condition
          ? n->inputs[1]
          : onnx_tensor_value(im, node_of(plan_full(im->graph, PLAN_BOOL, PLAN_SCALAR, true)));
  // The number of turns decides the shape of a stack, and the length of a sequence.
  bool must_unroll = stacked > 0;
  for (int i = 2; i < n->input_count; i++) {
    ONNX_REQUIRE(n, n->inputs[i], "input %d is missing", i + 1);
    state[i] = n->inputs[i];
    must_unroll |= !state[i]->tensor;
  }
  ir_nodes *slices = ARENA_NEW(n->arena, ir_nodes, stacked);
  for (int turn = 0;; turn++) {
    state[0] = onnx_tensor_value(im, node_of(plan_full(im->graph, PLAN_I64, PLAN_SCALAR, turn)));
    ir_node *more = goes_on(&l, state[0]->tensor, tensor_of(n, state[1]));
    if (!must_unroll && (turn == MAX_UNROLLED_TURNS || onnx_time_of(im, more) != KNOWN_NOW)) {
      if (finish_in_a_run(n, &l, state, more)) return NULL;
      must_unroll = true;
    }
    if (!takes_turn(n, &l, state, turn)) break;
    const onnx_value **results = take_turn(n, &l, state);
    for (int i = 0; i <= carried; i++) state[1 + i] = results[i];
    for (int i = 0; i < stacked; i++) {
      VEC_PUSH(n->arena, slices[i], tensor_of(n, results[1 + carried + i]));
      VEC_PUSH(n->arena, n->pinned, VEC_LAST(slices[i]));
    }
  }
  for (int i = 0; i < carried; i++) n->outputs[i] = state[2 + i];
  if (stacked && !slices[0].count) stack_nothing(n, &l, state);
  for (int i = 0; i < stacked && slices[i].count; i++)
    onnx_set_output(n, carried + i, onnx_stack(n, slices[i], 0));
  return NULL;
}

// ---- Scan ----

// Item `index` of a list that is all zeros if the node lacks it.
static int64_t listed(const onnx_node *n, const char *name, int index) {
  onnx_ints list = onnx_int_list(n, name, -1);
  ONNX_REQUIRE(n, !list.items || index < list.count, "attribute %s is too short", name);
  return list.items ? list.items[index] : 0;
}

static ir_node *in_direction(ir_node *stack, int64_t reversed) {
  return reversed ? node_of(plan_flip(value_of(stack), PLAN_AXES(0))) : stack;
}

static ir_node *scan(onnx_node *n) {
  if (n->scope->opset < 9) onnx_unsupported(n, "before opset 9");
  int64_t scanned = onnx_int(n, "num_scan_inputs", 0);
  ONNX_REQUIRE(
      n, scanned >= 1 && scanned <= n->input_count && n->input_count - scanned <= n->output_count,
      "num_scan_inputs = %lld doesn't fit its inputs and outputs", (long long)scanned);
  int carried = n->input_count - (int)scanned;
  plan_value *args = ARENA_NEW(n->arena, plan_value, n->input_count);
  plan_value *results = ARENA_NEW(n->arena, plan_value, n->output_count);
  for (int i = 0; i < n->input_count; i++) {
    ir_node *x = onnx_input(n, i);
    if (i >= carried) {
      x = ir_move_axis(x, onnx_axis(n, listed(n, "scan_input_axes", i - carried), ir_rank(x)), 0);
      x = in_direction(x, listed(n, "scan_input_directions", i - carried));
    }
    args[i] = value_of(x);
  }
  body step = {n, subgraph(n, "body"), n->input_count, n->output_count};
  plan_scan(n->importer->graph,
            plan_function_of(record_body, &step, (size_t)n->input_count, (size_t)n->output_count),
            args, (size_t)carried, ir_dim(node_of(args[carried]), 0), NULL, results);
  if (n->importer->objections.unsupported.count + n->importer->objections.obstacles.count &&
      onnx_recover(n))
    onnx_skip(n);
  onnx_check_graph(n->importer);
  for (int i = 0; i < n->output_count; i++) {
    ir_node *y = node_of(results[i]);
    if (i >= carried) {
      y = in_direction(y, listed(n, "scan_output_directions", i - carried));
      y = ir_move_axis(y, 0, onnx_axis(n, listed(n, "scan_output_axes", i - carried), ir_rank(y)));
    }
    onnx_set_output(n, i, y);
  }
  return NULL;
}

const onnx_op onnx_control_ops[] = {
    {"If", "c", "else_branch then_branch", branch},
    {"Loop", "|ccx*", "body", repeat},
    {"Scan", "|x*",
     "body num_scan_inputs scan_input_axes scan_input_directions scan_output_axes "
     "scan_output_directions",
     scan},
    {0},
};
