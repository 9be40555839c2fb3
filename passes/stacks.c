// A gradient from elsewhere, such as JAX's, stacks every value that its backward scan reads. That
// scan is quicker if it reads fewer, and computes the rest from them. Which to stack is the
// cheapest cut through the first scan's body.
#include "passes/stacks.h"

#include "ir/base/cut.h"
#include "ir/rewrite.h"
#include "passes/transforms/body.h"
#include "passes/transforms/loops.h"

// Prices are in instructions for 64 bytes. This is that of a way out to memory and back.
#define STACKED_PRICE 32
// Smaller stacks stay in cache, and narrower values wait for arithmetic and not for memory.
#define LEAST_BYTES (1 << 20)
#define LEAST_WIDTH 64
// A longer body might no longer be one kernel when it is added to the other.
#define MOST_NODES 2048

// A value that is computed twice may be rounded in two ways, and a comparison would show that.
static bool shows_rounding(const ir_node *node) {
  bool takes_float = false;
  for (int i = 0; i < node->input_count; i++)
    takes_float |= dtype_is_float(ir_dtype(node->inputs[i]));
  return takes_float && (!dtype_is_float(ir_dtype(node)) || ir_ops[node->op].flat);
}

// By id: whether a value's last bits may decide something in the body.
static bool *find_deciding(arena *a, const ir_graph *body) {
  bool *decides = ARENA_NEW(a, bool, body->nodes.count);
  for (int id = body->nodes.count - 1; id >= 0; id--) {
    const ir_node *node = body->nodes.items[id];
    if (!decides[id] && !node->result_count && !shows_rounding(node)) continue;
    for (int i = 0; i < node->input_count; i++) decides[node->inputs[i]->id] = true;
  }
  return decides;
}

static int64_t price_to_compute(const ir_node *node) {
  if (ir_class_of(node) == CLASS_LITERAL) return 0;
  if (shows_rounding(node) || node->op == OP_CHECK) return CUT_NEVER;
  if (op_class_info(node->op).inlinable) return ir_bytes(node) * ir_ops[node->op].cost;
  if (ir_class_of(node) == CLASS_REDUCE) return 2 * ir_bytes(node->inputs[0]);
  return node->op == OP_MATMUL ? 2 * ir_bytes(node) * ir_dim(node->inputs[0], -1) : CUT_NEVER;
}

// Two scans, and the first one's body.
typedef struct pair {
  arena *scratch;
  ir_node *first, *second;
  ir_nodes args, outputs; // of that body
  ir_nodes wanted;        // by operand of the second: the value in it that only this reads, or NULL
  bool *fixed;            // by id: it must come from the first scan
  int *stacked_as;        // by id: 1 + the number of a result that stays
} pair;

// Each value has two vertices: the second scan needs it, and computes it.
static int needs(const ir_node *value) { return CUT_FIRST_FREE + 2 * value->id; }
static int computes(const ir_node *value) { return needs(value) + 1; }

static int arg_number(const pair *p, const ir_node *arg) {
  int number = 0;
  while (p->args.items[number] != arg) number++;
  return number;
}

static bool is_operand(const pair *p, const ir_node *value) {
  return value->op == OP_ARG && arg_number(p, value) >= p->first->attrs->carried;
}

static bool *choose(const pair *p) {
  arena *a = p->scratch;
  const ir_graph *body = p->first->attrs->body[0];
  cut_edges edges = {0};
  VEC_EACH (value, p->wanted)
    if (*value) VEC_PUSH(a, edges, (cut_edge){CUT_SOURCE, needs(*value), CUT_NEVER});
  VEC_EACH (each, body->nodes) {
    const ir_node *node = *each;
    if (p->stacked_as[node->id] || is_operand(p, node)) continue;
    int64_t stacking = ir_rank(node) < PLAN_MAX_RANK ? STACKED_PRICE * ir_bytes(node) : CUT_NEVER;
    int64_t computing = p->fixed[node->id] ? CUT_NEVER : price_to_compute(node);
    VEC_PUSH(a, edges, (cut_edge){needs(node), computes(node), stacking});
    VEC_PUSH(a, edges, (cut_edge){computes(node), CUT_SINK, computing});
    for (int i = 0; i < node->input_count; i++)
      VEC_PUSH(a, edges, (cut_edge){computes(node), needs(node->inputs[i]), CUT_NEVER});
  }
  return cut_cheapest(a, CUT_FIRST_FREE + 2 * body->nodes.count, edges);
}

// The first scan is this pass's own copy, and gains results where it stands.
static void stack_too(const pair *p, ir_nodes values) {
  arena *a = p->scratch;
  ir_node *scan = p->first;
  ir_attrs *attrs = arena_copy(a, scan->attrs, sizeof *attrs);
  ir_type *types = ARENA_NEW(a, ir_type, scan->result_count + values.count);
  for (int i = 0; i < scan->result_count; i++) types[i] = scan->type[i];
  VEC_EACH (value, values) {
    types[scan->result_count] = *(*value)->type;
    shape_insert(&types[scan->result_count].shape, 0, attrs->count);
    p->stacked_as[(*value)->id] = ++scan->result_count;
  }
  attrs->body[0] = body_cut(a, attrs->body[0], p->args, nodes_join(a, p->outputs, values));
  scan->attrs = attrs;
  scan->type = types;
}

// The second scan, with what `chosen` computes put before its body.
static ir_node *record_second(const pair *p, const ir_graph *source, const bool *chosen) {
  arena *a = p->scratch;
  ir_attrs attrs = *p->second->attrs;
  ir_graph *draft = body_draft(p->second->graph);
  ir_nodes own = body_args_like(a, draft, ir_find_all(a, attrs.body[0], OP_ARG)),
           given = nodes_operands(p->second);
  int64_t varying = attrs.carried + attrs.scanned;
  ir_nodes args = {0}, operands = {0}, constant_args = {0}, constants = {0};
  nodes_append(a, &args, nodes_part(own, 0, varying));
  nodes_append(a, &operands, nodes_part(given, 0, varying));
  nodes_append(a, &constant_args, nodes_from(own, varying));
  nodes_append(a, &constants, nodes_from(given, varying));

  ir_node **copies = ARENA_NEW(a, ir_node *, source->nodes.count);
  VEC_EACH (each, source->nodes) {
    const ir_node *node = *each;
    if (chosen[computes(node)]) {
      ir_nodes inputs = nodes_new(a, node->input_count);
      for (int i = 0; i < inputs.count; i++) inputs.items[i] = copies[node->inputs[i]->id];
      copies[node->id] = ir_clone(draft, node, inputs.items);
    } else if (chosen[needs(node)]) {
      int number = is_operand(p, node) ? arg_number(p, node) : -1;
      bool stays = number >= p->first->attrs->carried + p->first->attrs->scanned;
      ir_node *operand =
          number < 0 ? ir_result(p->first, p->stacked_as[node->id] - 1) : p->first->inputs[number];
      copies[node->id] = body_arg(draft, node->type);
      VEC_PUSH(a, *(stays ? &constant_args : &args), copies[node->id]);
      VEC_PUSH(a, *(stays ? &constants : &operands), operand);
    }
  }
  for (int i = 0; i < own.count; i++)
    if (p->wanted.items[i]) own.items[i] = copies[p->wanted.items[i]->id];
  attrs.scanned = args.count - attrs.carried;
  attrs.body[0] = body_cut(a, draft, nodes_join(a, args, constant_args),
                           ir_inline(a, draft, attrs.body[0], own.items));
  operands = nodes_join(a, operands, constants);
  return body_record(a, p->second->graph, OP_SCAN, &attrs, operands).items[0]->inputs[0];
}

static bool is_stack_of(const ir_node *x, const ir_node *scan) {
  return x->op == OP_RESULT && x->inputs[0] == scan && scan->op == OP_SCAN &&
         x->attrs->count >= scan->attrs->carried;
}

// Sets `wanted`, `fixed` and `stacked_as`. Returns the bytes of a turn's wanted values, or 0 if
// they are narrow.
static int64_t find_wanted(pair *p, const ir_rewriter *r, const ir_node *old) {
  arena *a = p->scratch;
  const ir_attrs *attrs = p->second->attrs;
  ir_nodes readers = ir_find_all(a, attrs->body[0], OP_ARG);
  const bool *decides = find_deciding(a, attrs->body[0]);
  int64_t bytes = 0, width = 0;
  for (int64_t i = attrs->carried; i < attrs->carried + attrs->scanned; i++) {
    const ir_node *stack = p->second->inputs[i];
    if (!is_stack_of(stack, p->first)) continue;
    ir_node *value = p->outputs.items[stack->attrs->count];
    if (r->uses[old->inputs[i]->id] > 1) {
      p->stacked_as[value->id] = (int)stack->attrs->count + 1;
      continue;
    }
    p->wanted.items[i] = value;
    p->fixed[value->id] |= decides[readers.items[i]->id];
    bytes += ir_bytes(value);
    width = max_i64(width, ir_count(value));
  }
  return width >= LEAST_WIDTH ? bytes : 0;
}

// NULL unless a quarter of the bytes are saved.
static ir_node *recompute(const ir_rewriter *r, const ir_node *old, ir_node *first,
                          ir_node *second) {
  arena *a = r->to->arena;
  const ir_graph *body = first->attrs->body[0];
  if (body->nodes.count > MOST_NODES) return NULL;
  pair p = {a, first, second, ir_find_all(a, body, OP_ARG), ir_find_all(a, body, OP_OUTPUT)};
  VEC_EACH (output, p.outputs) *output = (*output)->inputs[0];
  p.wanted = nodes_new(a, second->input_count);
  p.fixed = ARENA_NEW(a, bool, body->nodes.count);
  p.stacked_as = ARENA_NEW(a, int, body->nodes.count);
  int64_t before = find_wanted(&p, r, old), after = 0;
  if (before * first->attrs->count < LEAST_BYTES) return NULL;

  const bool *chosen = choose(&p);
  ir_nodes stacked = {0};
  VEC_EACH (each, body->nodes) {
    ir_node *node = *each;
    if (!chosen[needs(node)] || chosen[computes(node)]) continue;
    if (p.stacked_as[node->id] || is_operand(&p, node)) continue;
    VEC_PUSH(a, stacked, node);
    after += ir_bytes(node);
  }
  if (4 * after > 3 * before) return NULL;
  stack_too(&p, stacked);
  return record_second(&p, body, chosen);
}

static ir_node *rule(ir_rewriter *r, const ir_node *old, ir_node *node) {
  const ir_attrs *attrs = node->attrs;
  const ir_node *largest = NULL;
  for (int64_t i = 0; node->op == OP_SCAN && i < attrs->scanned; i++) {
    const ir_node *x = node->inputs[attrs->carried + i];
    bool is_stack = x->op == OP_RESULT && is_stack_of(x, x->inputs[0]);
    if (is_stack && (!largest || ir_bytes(x) > ir_bytes(largest))) largest = x;
  }
  ir_node *leaner = largest ? recompute(r, old, largest->inputs[0], node) : NULL;
  *(bool *)r->context |= leaner != NULL;
  return leaner ? leaner : node;
}

ir_graph *stacks_recompute(ir_graph *g, const pass_options *options) {
  (void)options;
  bool changed = false;
  ir_graph *leaner = ir_rewrite(g, rule, &changed);
  return changed ? loops_simplify(leaner) : g;
}
