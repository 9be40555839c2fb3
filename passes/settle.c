// A cond of a constant is its branch. An inner while of a few known turns is unrolled if it
// indexes, as that over the stages of a Runge-Kutta step does: at fixed positions its tables are
// registers.
#include "passes/settle.h"

#include "passes/rules.h"
#include "passes/small/survey.h"
#include "passes/transforms/body.h"
#include "passes/transforms/loops.h"

// Bounds on one unrolled loop. More code takes longer to compile than a solve does to run.
#define MOST_TURNS 16
#define MOST_CODE 4000

typedef struct settling {
  const pass_options *options;
  bool changed;
} settling;

// How many turns may be unrolled.
static int turns_allowed(const ir_graph *body) {
  double code = 0;
  bool indexes = false;
  VEC_EACH (each, body->nodes) {
    const ir_node *node = *each;
    if (node->result_count || !survey_takes(node) || ir_count(node) > SMALL_MOST_HELD) return 0;
    indexes |= node->op == OP_SLICE_AT || node->op == OP_UPDATE_AT;
    code += 1 + cost_unrolled(node);
  }
  return indexes ? (int)min_i64(MOST_TURNS, (int64_t)(MOST_CODE / code)) : 0;
}

// A body on the loop's operands that gives its results, or NULL if its turns are not known. Its
// carried values start as `starts`, where those are fills.
static const ir_graph *unrolled(const ir_node *loop, ir_nodes starts, const pass_options *options) {
  arena *a = loop->graph->arena;
  const ir_attrs *attrs = loop->attrs;
  int most = turns_allowed(attrs->body[0]);
  if (most == 0) return NULL;
  ir_graph *draft = body_draft(loop->graph);
  ir_nodes args = body_args_like(a, draft, starts), values = {0}, tests = {0};
  for (int i = 0; i < args.count; i++) {
    const ir_node *x = starts.items[i];
    VEC_PUSH(a, values, x->op == OP_FILL ? ir_clone(draft, x, NULL) : args.items[i]);
  }
  ir_nodes *before = ARENA_NEW(a, ir_nodes, most + 1); // each turn's carried values
  for (int turn = 0; turn <= most; turn++) {
    before[turn] = nodes_part(values, 0, attrs->carried);
    nodes_append(a, &tests, ir_inline(a, draft, attrs->body[1], values.items));
    values = nodes_join(a, ir_inline(a, draft, attrs->body[0], values.items),
                        nodes_from(values, attrs->carried));
  }
  const ir_graph *folded =
      ir_rewrite(body_cut(a, draft, args, tests), rule_simplify, (void *)options);
  tests = ir_find_all(a, folded, OP_OUTPUT);
  for (int turn = 0; turn <= most && tests.items[turn]->inputs[0]->op == OP_FILL; turn++)
    if (!tests.items[turn]->inputs[0]->value.integer) return body_cut(a, draft, args, before[turn]);
  return NULL;
}

static ir_node *record(ir_op op, const ir_attrs *attrs, const ir_node *like, ir_nodes operands) {
  return body_record(like->graph->arena, like->graph, op, attrs, operands).items[0]->inputs[0];
}

static bool is_one_of_two(const ir_node *x) {
  return x->op == OP_SELECT && ir_rank(x) == 0 && dtype_is_integer(ir_dtype(x)) &&
         x->inputs[1]->op == OP_FILL && x->inputs[2]->op == OP_FILL;
}

// A counter may start at either of two numbers, as where only a first step has a first stage.
static ir_node *settle_while(ir_node *loop, const pass_options *options) {
  arena *a = loop->graph->arena;
  ir_nodes operands = nodes_operands(loop);
  ir_attrs attrs = {.body = {unrolled(loop, operands, options)}};
  if (attrs.body[0]) return record(OP_CALL, &attrs, loop, operands);
  int counter = 0;
  while (counter < loop->attrs->carried && !is_one_of_two(operands.items[counter])) counter++;
  if (counter == loop->attrs->carried) return loop;
  const ir_node *choice = operands.items[counter];
  for (int side = 0; side < 2; side++) {
    ir_nodes starts = {0};
    nodes_append(a, &starts, operands);
    starts.items[counter] = choice->inputs[1 + side];
    attrs.body[side] = unrolled(loop, starts, options);
    if (!attrs.body[side]) return loop;
  }
  return record(OP_COND, &attrs, loop, nodes_join(a, nodes_one(a, choice->inputs[0]), operands));
}

static ir_node *rule(ir_rewriter *r, const ir_node *old, ir_node *node) {
  (void)old;
  settling *s = r->context;
  ir_node *settled = node;
  if (node->op == OP_WHILE && r->depth > 0) settled = settle_while(node, s->options);
  if (node->op == OP_COND && node->inputs[0]->op == OP_FILL) {
    ir_attrs attrs = {.body = {node->attrs->body[!node->inputs[0]->value.integer]}};
    settled = record(OP_CALL, &attrs, node, nodes_from(nodes_operands(node), 1));
  }
  s->changed |= settled != node;
  return settled;
}

ir_graph *settle_control(ir_graph *g, const pass_options *options) {
  settling s = {options};
  ir_graph *settled = ir_rewrite(g, rule, &s);
  if (!s.changed) return g;
  settled = loops_simplify(pass_inline(settled, options));
  return ir_rewrite(settled, rule_simplify, (void *)options);
}
