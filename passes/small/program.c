#include "passes/small/program.h"

#include "ir/rewrite.h"
#include "passes/transforms/body.h"

#include <string.h>

// A literal of up to this many elements is folded into the code. A larger one is an operand.
#define MOST_FOLDED 64
// How many views of an operand are taken into the kernel, where they cost nothing.
#define MOST_VIEWS 12

// ---- The batch ----

// The share of the lanes that is used. Lanes that are neighbours in memory move at once.
static double suitability(const tree *t, int class, int64_t size, const pass_options *options) {
  int64_t lanes = options->target->has_thread_blocks ? 32 : options->target->vector_bytes / 8;
  int innermost = 0, others = 0;
  VEC_EACH (v, t->values) {
    if (!axes_has_class(t, *v, class)) continue;
    int last = tree_rank(*v) - 1;
    while (last > 0 && (*v)->type->shape.dims[last] == 1) last--;
    ++*(axes_class(t, *v, last) == class ? &innermost : &others);
  }
  return (double)size / (double)round_up(size, lanes) * (innermost > others ? 2 : 1);
}

void program_add_axis(program_batch *batch, const tree *t, int class, int64_t size,
                      const pass_options *options) {
  int at = batch->shape.rank++;
  int64_t *sizes = batch->shape.dims;
  if (at > 0 && suitability(t, class, size, options) <=
                    suitability(t, batch->classes[at - 1], sizes[at - 1], options)) {
    batch->classes[at] = batch->classes[at - 1];
    sizes[at] = sizes[at - 1];
    at--;
  }
  batch->classes[at] = class;
  sizes[at] = size;
}

// ---- Values, at one position ----

// For each axis of a value: 1 + the batch axis that it is, or 0.
typedef struct placement {
  int8_t of[PLAN_MAX_RANK];
} placement;

typedef struct copy {
  const ir_node *node;
  placement axes;
  ir_node *made;
} copy;

typedef VEC(copy) copy_list;

typedef struct builder {
  arena *arena;
  const tree *tree;
  const program_batch *batch;
  const pass_options *options;
  ir_node *positions; // an iota along the summed axis
} builder;

// One body's copies. What it cannot make becomes one more arg, for the scope around it to supply.
typedef struct scope {
  builder *builder;
  ir_graph *draft;
  copy_list *captures;
  map copies;
} scope;

static scope scope_new(builder *b) {
  return (scope){b, ir_graph_new(b->arena, true), ARENA_NEW(b->arena, copy_list, 1)};
}

static int8_t batch_axis(const builder *b, const small_value *v, int axis) {
  for (int i = 0; i < b->batch->shape.rank; i++)
    if (b->batch->classes[i] == axes_class(b->tree, v, axis)) return (int8_t)(i + 1);
  return 0;
}

static placement placement_of(const builder *b, const small_value *v) {
  placement axes = {{0}};
  for (int i = 0; i < tree_rank(v); i++) axes.of[i] = batch_axis(b, v, i);
  return axes;
}

static bool is_batched(placement axes) {
  return memcmp(&axes, &(placement){{0}}, sizeof axes) != 0;
}

static ir_type type_at_position(const builder *b, const ir_type *whole, placement axes) {
  ir_type type = *whole;
  for (int i = 0; i < type.shape.rank; i++)
    if (axes.of[i]) type.shape.dims[i] /= b->batch->shape.dims[axes.of[i] - 1];
  return type;
}

// False if the node mixes positions of the batch.
static bool follow(const tree *t, const ir_node *node, int operand, placement axes,
                   placement *out_axes) {
  *out_axes = (placement){{0}};
  for (int i = 0; i < ir_rank(node); i++) {
    int source = axes.of[i] ? axes_source(t, node, operand, i) : AXIS_REPEATED;
    if (source == AXIS_MIXED) return false;
    if (source >= 0) out_axes->of[source] = axes.of[i];
  }
  return true;
}

static bool is_copy_of(const void *item, const void *key) {
  const copy *a = item, *b = key;
  return a->node == b->node && memcmp(&a->axes, &b->axes, sizeof a->axes) == 0;
}

static uint64_t hash_of(const ir_node *node) { return hash_mix(0, (uint64_t)node->id); }

static ir_node *remember(scope *s, copy made) {
  arena *a = s->builder->arena;
  map_add(a, &s->copies, hash_of(made.node), arena_copy(a, &made, sizeof made));
  return made.made;
}

static ir_node *capture(scope *s, copy wanted) {
  VEC_EACH (known, *s->captures)
    if (is_copy_of(known, &wanted)) return known->made;
  ir_type type = type_at_position(s->builder, wanted.node->type, wanted.axes);
  wanted.made = body_arg(s->draft, &type);
  VEC_PUSH(s->builder->arena, *s->captures, wanted);
  return wanted.made;
}

static void *evaluate(const builder *b, const ir_node *node, void *const *inputs) {
  void *out = arena_alloc(b->arena, (size_t)ir_bytes(node));
  plan_error err;
  if (b->options->evaluator.eval(node, inputs, out, false, &err) != PLAN_OK)
    arena_fail_with(b->arena, &err);
  return out;
}

// The code generators then see each element of a small literal, and fold what they can.
static ir_node *fold(const builder *b, ir_node *node) {
  if (node->input_count == 0 || node->op == OP_CHECK || ir_count(node) > MOST_FOLDED ||
      ir_count(node) == 0 || !b->options->evaluator.supports(node->op))
    return node;
  for (int i = 0; i < node->input_count; i++)
    if (ir_class_of(node->inputs[i]) != CLASS_LITERAL ||
        ir_count(node->inputs[i]) > SMALL_MOST_HELD)
      return node;
  void **inputs = ARENA_NEW(b->arena, void *, node->input_count);
  for (int i = 0; i < node->input_count; i++) inputs[i] = evaluate(b, node->inputs[i], NULL);
  return ir_constant(node->graph, node->type, evaluate(b, node, inputs));
}

static ir_node *record_at_position(scope *s, const ir_node *node, placement axes,
                                   ir_node **inputs) {
  ir_type type = type_at_position(s->builder, node->type, axes);
  bool changes_nothing =
      (node->op == OP_RESHAPE || node->op == OP_EXPAND) && ir_type_equal(&type, inputs[0]->type);
  if (changes_nothing || node->op == OP_BARRIER || node->op == OP_OUTPUT) return inputs[0];
  ir_node sketch = *node;
  sketch.inputs = inputs;
  sketch.type = &type;
  return fold(s->builder, ir_record(s->draft, &sketch));
}

// A value from outside is in no class, so nothing says that a factor of its axis divides.
static const tree whole_axes;

// Whether a value from outside is better made again here than passed in.
static bool is_remade(const builder *b, const ir_node *node, placement axes, int depth) {
  placement unused;
  for (int i = 0; i < node->input_count; i++)
    if (node->op == OP_RESULT || !follow(&whole_axes, node, i, axes, &unused)) return false;
  ir_type type = type_at_position(b, node->type, axes);
  if (node->op == OP_FILL) return true;
  if (program_sees_through(node) && depth < MOST_VIEWS)
    return node->op != OP_RESHAPE || !small_is_strided(node->inputs[0]) ||
           shape_count(&type.shape) <= SMALL_MOST_HELD; // or it might take a copy
  if (shape_count(&type.shape) > MOST_FOLDED || !tree_is_literal(node)) return false;
  return node->input_count
             ? ir_class_of(node) == CLASS_ELEMENTWISE || node->op == OP_PAD || node->op == OP_CONCAT
             : !is_batched(axes);
}

static ir_node *request(scope *s, const ir_node *node, placement axes, int depth) {
  copy wanted = {node, axes};
  const copy *known = map_find(&s->copies, hash_of(node), is_copy_of, &wanted);
  if (known) return known->made;
  if (!is_remade(s->builder, node, axes, depth))
    return remember(s, (copy){node, axes, capture(s, wanted)});
  ir_node **inputs = ARENA_NEW(s->builder->arena, ir_node *, node->input_count);
  for (int i = 0; i < node->input_count; i++) {
    placement source;
    follow(&whole_axes, node, i, axes, &source);
    inputs[i] = request(s, node->inputs[i], source, depth + 1);
  }
  return remember(s, (copy){node, axes, record_at_position(s, node, axes, inputs)});
}

// ---- Sums that are put off ----

static bool is_summed(const builder *b, const small_value *v) {
  return v && b->batch->summed && b->batch->summed[v->number];
}

// A whole value as the terms of a sum: the first position has it all.
static ir_node *as_terms(scope *s, ir_node *x) {
  builder *b = s->builder;
  int axis = b->batch->summed_axis;
  if (ir_is_number(x, 0)) return x;
  if (!b->positions)
    b->positions = ir_iota(ir_graph_new(b->arena, true), PLAN_I64,
                           &(plan_shape){1, {b->batch->shape.dims[axis]}}, 0);
  ir_node *position = request(s, b->positions, (placement){{(int8_t)(axis + 1)}}, 0);
  return ir_mask(ir_reshape(ir_with(OP_EQ, position, 0), &(plan_shape){0}), x);
}

static bool is_added(const ir_node *node, int operand) {
  if (node->op == OP_SELECT) return operand > 0;
  if (op_is_partial_update(node->op)) return operand != 1;
  return node->op == OP_ADD || node->op == OP_SUB || node->op == OP_CONCAT || node->op == OP_OUTPUT;
}

// ---- Nodes ----

static ir_node *operand_of(scope *s, const small_value *v, int index) {
  const builder *b = s->builder;
  const ir_node *node = v->node, *x = node->inputs[index];
  const small_value *source = small_input(v, index);
  placement axes;
  follow(b->tree, node, index, placement_of(b, v), &axes);
  bool starts_sum = is_summed(b, v) && b->batch->starts_sum[v->number];
  if (ir_class_of(node) == CLASS_REDUCE && !source->literal) axes = placement_of(b, source);
  if (starts_sum && node->op == OP_MATMUL)
    axes.of[ir_rank(x) - 1 - index] = batch_axis(b, v, AXIS_INNER);
  ir_node *made = request(s, x, axes, 0);
  bool is_whole = is_summed(b, v) && !starts_sum && is_added(node, index) && !is_summed(b, source);
  return is_whole ? as_terms(s, made) : made;
}

static ir_nodes copy_control(scope *s, const small_value *control);

static void copy_nodes(scope *s, const small_body *body, ir_nodes nodes) {
  builder *b = s->builder;
  ir_nodes *results = NULL;
  VEC_EACH (each, nodes) {
    const ir_node *node = *each;
    const small_value *v = small_value_of(body, node);
    if (v->literal || node->op == OP_ARG) continue;
    if (node->result_count) {
      if (!results) results = ARENA_NEW(b->arena, ir_nodes, body->graph->nodes.count);
      results[node->id] = copy_control(s, v);
      continue;
    }
    copy made = {node, placement_of(b, v)};
    ir_node **inputs = ARENA_NEW(b->arena, ir_node *, node->input_count);
    for (int i = 0; i < tree_operand_count(node); i++) inputs[i] = operand_of(s, v, i);
    made.made = node->op == OP_RESULT && results
                    ? results[node->inputs[0]->id].items[node->attrs->count]
                    : record_at_position(s, node, made.axes, inputs);
    remember(s, made);
  }
}

static ir_nodes copy_body(scope s, const small_body *body, ir_nodes args) {
  builder *b = s.builder;
  for (int i = 0; i < args.count; i++) {
    const ir_node *arg = body->args.items[i];
    remember(&s, (copy){arg, placement_of(b, small_value_of(body, arg)), args.items[i]});
  }
  copy_nodes(&s, body, body->graph->nodes);
  ir_nodes outputs = {0};
  VEC_EACH (output, body->outputs) {
    ir_node *made = request(&s, *output, placement_of(b, small_value_of(body, *output)), 0);
    VEC_PUSH(b->arena, outputs, made);
  }
  return outputs;
}

// A loop of one position turns only while its test holds, so it has nothing to select.
static void drop_selects(ir_nodes outputs, ir_nodes args, const ir_node *test) {
  while (test->op == OP_RESHAPE) test = test->inputs[0];
  if (test->op != OP_AMAX || ir_count(test->inputs[0]) > 1) return;
  for (int i = 0; i < outputs.count; i++) {
    ir_node *next = outputs.items[i];
    if (next->op == OP_SELECT && next->inputs[2] == args.items[i])
      outputs.items[i] = next->inputs[1];
  }
}

// A scan of one turn is its body.
static ir_nodes take_one_turn(scope *s, const ir_attrs *attrs, ir_nodes operands) {
  for (int64_t i = attrs->carried; i < attrs->carried + attrs->scanned; i++)
    operands.items[i] = ir_squeeze(operands.items[i], axes_one(0));
  ir_nodes results = ir_inline(s->builder->arena, s->draft, attrs->body[0], operands.items);
  for (int64_t i = attrs->carried; i < results.count; i++)
    results.items[i] = ir_unsqueeze(results.items[i], 0);
  return results;
}

static ir_nodes copy_control(scope *s, const small_value *control) {
  builder *b = s->builder;
  arena *a = b->arena;
  const ir_node *node = control->node;
  scope inner = scope_new(b);
  ir_nodes args = {0}, operands = {0}, outputs[2] = {{0}};
  VEC_EACH (arg, control->bodies[0]->args) {
    ir_type type = type_at_position(b, (*arg)->type,
                                    placement_of(b, small_value_of(control->bodies[0], *arg)));
    VEC_PUSH(a, args, body_arg(inner.draft, &type));
  }
  for (int i = 0; i < 2 && control->bodies[i]; i++)
    outputs[i] = copy_body(inner, control->bodies[i], args);
  if (b->batch->selects && b->batch->selects[control->number])
    drop_selects(outputs[0], args, outputs[1].items[0]);

  for (int i = 0; i < node->input_count; i++) {
    const small_value *taken = &control->operands[i];
    ir_node *x = request(s, node->inputs[i], placement_of(b, taken), 0);
    if (is_summed(b, taken) && !is_summed(b, control->body ? small_input(control, i) : NULL))
      x = as_terms(s, x);
    VEC_PUSH(a, operands, x);
  }
  VEC_EACH (wanted, *inner.captures) {
    if (!tree_is_literal(wanted->node))
      arena_fail(a, PLAN_INTERNAL_ERROR, "a loop's batch has lost its %s",
                 ir_ops[wanted->node->op].name);
    ir_node *x = request(s, wanted->node, wanted->axes, 0);
    VEC_PUSH(a, args, wanted->made);
    VEC_PUSH(a, operands, x);
  }
  ir_attrs attrs = *node->attrs;
  for (int i = 0; i < 2 && attrs.body[i]; i++)
    attrs.body[i] = body_cut(a, inner.draft, args, outputs[i]);
  int turns = node->op == OP_SCAN ? batch_axis(b, control, AXIS_INNER) : 0;
  if (turns) attrs.count /= b->batch->shape.dims[turns - 1];
  if (node->op == OP_SCAN && attrs.count == 1) return take_one_turn(s, &attrs, operands);
  return body_record(a, s->draft, node->op, &attrs, operands);
}

// ---- The whole ----

static void mark_port(arena *a, ir_node *port, placement axes) {
  ir_attrs *attrs = ARENA_NEW(a, ir_attrs, 1);
  for (int i = 0; i < ir_rank(port); i++) attrs->order[i] = (int64_t)axes.of[i];
  port->attrs = attrs;
}

static program finish(const scope *s, copy_list results) {
  arena *a = s->builder->arena;
  program p = {.batch = s->builder->batch->shape};
  ir_nodes args = {0}, outputs = {0};
  bool *live = ARENA_NEW(a, bool, s->draft->nodes.count);
  VEC_EACH (result, results) {
    live[result->made->id] = true;
    VEC_PUSH(a, outputs, result->made);
  }
  ir_mark_operands(s->draft, live);
  VEC_EACH (arg, *s->captures)
    if (live[arg->made->id]) VEC_PUSH(a, args, arg->made);
  p.body = body_cut(a, s->draft, args, outputs);

  args = ir_find_all(a, p.body, OP_ARG);
  outputs = ir_find_all(a, p.body, OP_OUTPUT);
  VEC_EACH (arg, *s->captures) {
    if (!live[arg->made->id]) continue;
    mark_port(a, args.items[p.operands.count], arg->axes);
    VEC_PUSH(a, p.operands, (ir_node *)arg->node);
  }
  // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): there is a result for each output
  for (int i = 0; i < outputs.count; i++) mark_port(a, outputs.items[i], results.items[i].axes);
  return p;
}

program program_of_control(const tree *t, const small_value *control, const program_batch *batch,
                           const pass_options *options) {
  builder b = {t->arena, t, batch, options};
  scope s = scope_new(&b);
  ir_nodes made = copy_control(&s, control);
  bool *summed = ARENA_NEW(b.arena, bool, made.count);
  copy_list results = {0};
  for (int i = 0; i < made.count; i++) {
    copy result = {NULL, placement_of(&b, &control->results[i]), made.items[i]};
    summed[i] = is_summed(&b, &control->results[i]);
    if (summed[i]) {
      memmove(result.axes.of + 1, result.axes.of, PLAN_MAX_RANK - 1);
      result.axes.of[0] = (int8_t)(batch->summed_axis + 1);
      result.made = ir_unsqueeze(result.made, 0);
    }
    VEC_PUSH(b.arena, results, result);
  }
  program p = finish(&s, results);
  p.summed = summed;
  return p;
}

program program_of_nodes(const tree *t, const small_body *graph, ir_nodes nodes, ir_nodes results,
                         const program_batch *batch, const pass_options *options) {
  builder b = {t->arena, t, batch, options};
  scope s = scope_new(&b);
  copy_nodes(&s, graph, nodes);
  copy_list copies = {0};
  VEC_EACH (node, results) {
    placement axes = placement_of(&b, small_value_of(graph, *node));
    ir_node *made = request(&s, *node, axes, 0);
    VEC_PUSH(b.arena, copies, (copy){*node, axes, made});
  }
  return finish(&s, copies);
}

static ir_node *copy_literal(ir_graph *g, const ir_node *node) {
  ir_node **inputs = ARENA_NEW(g->arena, ir_node *, node->input_count);
  for (int i = 0; i < node->input_count; i++) inputs[i] = copy_literal(g, node->inputs[i]);
  return ir_clone(g, node, inputs);
}

ir_nodes program_record(ir_graph *g, const program *p, ir_node *const *copies) {
  arena *a = g->arena;
  ir_nodes operands = {0}, outputs = ir_find_all(a, p->body, OP_OUTPUT);
  VEC_EACH (x, p->operands) {
    ir_node *operand = tree_is_literal(*x) ? copy_literal(g, *x) : copies[(*x)->id];
    VEC_PUSH(a, operands, operand);
  }
  ir_attrs attrs = {.body = {p->body}, .window.rank = p->batch.rank};
  for (int i = 0; i < p->batch.rank; i++) attrs.window.size[i] = p->batch.dims[i];
  ir_type *types = ARENA_NEW(a, ir_type, outputs.count);
  for (int i = 0; i < outputs.count; i++) types[i] = small_port_type(&p->batch, outputs.items[i]);
  ir_node sketch = {OP_FUSED,      .inputs = operands.items,      .input_count = operands.count,
                    .type = types, .result_count = outputs.count, .attrs = &attrs};
  ir_nodes results = body_results(a, ir_record(g, &sketch));
  for (int i = 0; p->summed && i < results.count; i++)
    if (p->summed[i])
      results.items[i] = ir_squeeze(ir_over(OP_SUM, results.items[i], axes_one(0)), axes_one(0));
  return results;
}
