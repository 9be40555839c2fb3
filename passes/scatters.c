#include "passes/scatters.h"

#include "ir/build.h"

// A scatter along which everything is repeated, as where a mean counts, is done once.
static ir_node *scatter_before_expanding(ir_node *node) {
  ir_node *operands[3];
  ir_axes repeated = axes_all(ir_rank(node)) & ~axes_one((int)node->attrs->axis);
  for (int i = 0; i < 3; i++) {
    const ir_node *x = node->inputs[i];
    for (int axis = 0; axis < ir_rank(x); axis++)
      if (ir_dim(x, axis) == 1 ||
          (x->op != OP_FILL && (x->op != OP_EXPAND || ir_dim(x->inputs[0], axis) > 1)))
        repeated &= ~axes_one(axis);
  }
  if (!repeated) return node;
  for (int i = 0; i < 3; i++) {
    ir_node *x = node->inputs[i];
    plan_shape once = *ir_shape(x);
    for (int axis = 0; axis < once.rank; axis++)
      if (axes_has(repeated, axis)) once.dims[axis] = 1;
    operands[i] = x->op == OP_FILL ? ir_fill(x->graph, ir_dtype(x), &once, x->value)
                                   : ir_expand(x->inputs[0], &once);
  }
  ir_node sketch = {node->op, IR_INPUTS(operands[0], operands[1], operands[2]),
                    .attrs = node->attrs};
  return ir_expand(ir_record(node->graph, &sketch), ir_shape(node));
}

// A part of a histogram takes at least this many terms, and this many for each of its bins.
#define MIN_PART_TERMS 32768
#define MIN_TERMS_A_BIN 8
// Parts whose bins are a multiple of this many apart seldom share a line of the cache.
#define BIN_GRANULE 64

static ir_node *run_of(ir_node *x, int64_t start, plan_shape shape) {
  plan_shape line = PLAN_SHAPE(ir_count(x));
  return ir_reshape(ir_slice(ir_reshape(x, &line), 0, start, shape_count(&shape), 1), &shape);
}

// One long line would keep one core busy. So each part of it adds into bins of its own.
static ir_node *legalize_histogram(ir_node *node, const ir_target *target) {
  ir_node *x = node->inputs[0], *index = node->inputs[1], *source = node->inputs[2];
  int64_t bins = ir_count(x), terms = ir_count(source);
  int64_t parts = min_i64(terms / max_i64(MIN_PART_TERMS, MIN_TERMS_A_BIN * bins), target->cores);
  if (parts < 2 || bins != ir_dim(x, node->attrs->axis) || target->has_thread_blocks ||
      dtype_is_half(ir_dtype(x)))
    return node;
  plan_shape each = PLAN_SHAPE(parts, terms / parts), rest = PLAN_SHAPE(terms % parts),
             tables = PLAN_SHAPE(parts, round_up(bins, BIN_GRANULE)), line = PLAN_SHAPE(bins);
  ir_node *places = run_of(index, 0, each), *total = ir_reshape(x, &line);
  if (!node->attrs->drops && tables.dims[1] > bins)
    places = ir_with(OP_MIN, places, (double)bins - 1);
  ir_attrs attrs = {.axis = 1, .drops = node->attrs->drops};
  ir_node *zeros = ir_fill(x->graph, ir_dtype(x), &tables, ir_scalar_of(ir_dtype(x), -0.0));
  ir_node *sums =
      ir_record(x->graph, &(ir_node){node->op, IR_INPUTS(zeros, places, run_of(source, 0, each)),
                                     .attrs = &attrs});
  total = ir_add(total, run_of(ir_over(OP_SUM, sums, axes_one(0)), 0, line));
  attrs.axis = 0;
  if (rest.dims[0]) {
    int64_t done = shape_count(&each);
    ir_node sketch = {node->op,
                      IR_INPUTS(total, run_of(index, done, rest), run_of(source, done, rest)),
                      .attrs = &attrs};
    total = ir_record(x->graph, &sketch);
  }
  return ir_reshape(total, ir_shape(node));
}

ir_node *scatters_legalize(ir_node *node, const ir_target *target) {
  ir_node *once = scatter_before_expanding(node);
  return once == node && node->op == OP_SCATTER_ADD ? legalize_histogram(node, target) : once;
}
