// Kernels that walk an operand and place its elements in the result: concat, scatter, an update at
// a run-time index, and the cumulative sum.
#include "codegen/cpu/generator.h"

#include <string.h>

typedef struct placing {
  generator *generator;
  const ir_node *source;
  int64_t offset; // along the axis, for a part of a concat
  bool indexed;   // the node's second operand says where
} placing;

static kir_value *add(kir_function *k, kir_value *a, kir_value *b) {
  return recipe_math(k, OP_ADD, a->dtype, (kir_value *[]){a, b, NULL});
}

static void describe_placing(recipe *b, const kir_index *at, void *context) {
  const placing *p = context;
  kir_function *k = b->k;
  evaluation e = launch_evaluation(p->generator, b);
  const ir_node *node = p->generator->step->anchor;
  const kir_memory *out = evaluate_memory(&e, node);
  int axis = (int)node->attrs->axis;
  kir_value *x = evaluate(&e, p->source, at, NULL);

  kir_index to[PLAN_MAX_RANK];
  memcpy(to, at, (size_t)ir_rank(node) * sizeof *at);
  if (node->op == OP_CUMSUM) {
    kir_value *has_previous = kir_within(k, at[axis], 1, ir_dim(node, axis));
    to[axis] = kir_plus(at[axis], -1);
    x = kir_select(k, has_previous,
                   add(k, kir_load(k, out, evaluate_offset(&e, node, to), has_previous), x), x);
  }
  to[axis] = kir_plus(at[axis], p->offset);
  if (p->indexed) {
    kir_value *index = evaluate(&e, node->inputs[1], at, NULL);
    to[axis] =
        node->op == OP_UPDATE_AT
            ? kir_add_scaled(
                  k, at[axis],
                  evaluate_clamped(&e, index, ir_dim(node, axis) - ir_dim(p->source, axis)), 1)
            : evaluate_clamped(&e, index, ir_dim(node, axis) - 1);
  }
  kir_index offset = evaluate_offset(&e, node, to);
  if (p->indexed && node->op == OP_SCATTER_ADD) x = add(k, kir_load(k, out, offset, NULL), x);
  recipe_store(b, 0, out, offset, x);
}

// Along a `serial` axis, later elements see or replace what earlier ones wrote.
static void place(placing p, ir_axes serial) {
  generator *g = p.generator;
  const plan_shape *shape = ir_shape(p.source);
  int64_t tasks = launch_tasks_for(g, rows_cost(g) * (double)shape_count(shape));
  tiling t = rows_tile(shape, sched_value_of(g->block, g->step->anchor)->minor, ~serial, tasks);
  rows_launch(
      g, &t,
      &(nest_spec){shape->rank, .serial = serial, .describe = describe_placing, .context = &p});
}

void generate_placement(generator *g) {
  const ir_node *node = g->step->anchor, *x = node->inputs[0];
  int axis = (int)node->attrs->axis;
  if (node->op == OP_CONCAT) {
    int64_t offset = 0;
    for (int i = 0; i < node->input_count; offset += ir_dim(node->inputs[i++], axis))
      place((placing){g, node->inputs[i], offset, false}, 0);
  } else if (node->op == OP_CUMSUM) {
    place((placing){g, x, 0, false}, axes_one(axis));
  } else {
    if (sched_value_of(g->block, x)->buffer != sched_value_of(g->block, node)->buffer)
      place((placing){g, x, 0, false}, 0);
    place((placing){g, node->inputs[2], 0, true}, node->op == OP_UPDATE_AT ? 0 : axes_one(axis));
  }
}
