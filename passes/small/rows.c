#include "passes/small/rows.h"

#include "ir/build.h"
#include "ir/rewrite.h"

// The most elements in one row of a value, and the most nodes that one reshape is moved across.
#define MOST_IN_A_ROW 64
#define MOST_CROSSED 24

// The sizes that an axis is to become, and whether that pays.
typedef struct splitting {
  plan_shape factors;
  int budget;
  bool has_product, fits;
} splitting;

static plan_shape split_shape(const ir_node *x, int axis, const plan_shape *factors) {
  plan_shape shape = *ir_shape(x);
  shape_remove(&shape, axis);
  for (int i = 0; i < factors->rank; i++)
    shape_insert(&shape, axis + i, ir_dim(x, axis) == 1 ? 1 : factors->dims[i]);
  return shape;
}

// The operand's axis that is split in turn. -1 if it stays whole, as a product's matrix does.
static int axis_in_operand(const ir_node *x, int operand, int axis) {
  if (x->op == OP_PERMUTE) return (int)x->attrs->order[axis];
  return x->op == OP_MATMUL && axis == 1 - operand ? -1 : axis;
}

static bool is_crossed(const ir_node *x, int axis) {
  if (ir_dim(x, axis) == 1) return false;
  return (x->op == OP_MATMUL && ir_rank(x) == 2) || x->op == OP_PERMUTE || x->op == OP_EXPAND ||
         x->op == OP_SUM || (ir_class_of(x) == CLASS_ELEMENTWISE && x->op != OP_CHECK);
}

static void look_at(const ir_node *x, int axis, splitting *s) {
  s->fits &= --s->budget >= 0 && ir_rank(x) + s->factors.rank <= PLAN_MAX_RANK &&
             ir_count(x) <= MOST_IN_A_ROW * ir_dim(x, axis);
  if (!s->fits || !is_crossed(x, axis)) return;
  s->has_product |= x->op == OP_MATMUL || x->op == OP_SUM;
  for (int i = 0; i < x->input_count; i++) {
    if (axis_in_operand(x, i, axis) >= 0)
      look_at(x->inputs[i], axis_in_operand(x, i, axis), s);
    else
      s->fits &= ir_count(x->inputs[i]) <= MOST_IN_A_ROW;
  }
}

static ir_node *split(ir_node *x, int axis, const plan_shape *factors);

// The rows' last factor stays the rows, and the others are a batch.
static ir_node *split_product(ir_node *rows, ir_node *matrix, const plan_shape *factors) {
  rows = split(rows, 0, factors);
  plan_shape shape = *ir_shape(rows);
  for (int i = 0; i < 2; i++) shape.dims[shape.rank - 2 + i] = ir_dim(matrix, i);
  return ir_apply(OP_MATMUL, rows, ir_expand(matrix, &shape), NULL, NULL);
}

static ir_node *split_permute(ir_node *x, int axis, const plan_shape *factors) {
  int source = (int)x->attrs->order[axis], extra = factors->rank - 1, count = 0;
  int64_t order[PLAN_MAX_RANK] = {0};
  for (int i = 0; i < ir_rank(x); i++)
    for (int j = 0; j <= (i == axis ? extra : 0); j++)
      order[count++] = x->attrs->order[i] + j + (x->attrs->order[i] > source ? extra : 0);
  return ir_permute(split(x->inputs[0], source, factors), order);
}

static ir_node *split(ir_node *x, int axis, const plan_shape *factors) {
  plan_shape shape = split_shape(x, axis, factors);
  if (x->op == OP_FILL) return ir_fill(x->graph, ir_dtype(x), &shape, x->value);
  if (!is_crossed(x, axis)) return ir_reshape(x->op == OP_RESHAPE ? x->inputs[0] : x, &shape);
  if (x->op == OP_PERMUTE) return split_permute(x, axis, factors);
  if (x->op == OP_MATMUL && axis == 0) return split_product(x->inputs[0], x->inputs[1], factors);
  if (x->op == OP_MATMUL)
    return ir_move_axis(
        split_product(ir_transpose(x->inputs[1]), ir_transpose(x->inputs[0]), factors),
        factors->rank, 0);
  ir_node *operands[3] = {0}, sketch = *x;
  for (int i = 0; i < x->input_count; i++) operands[i] = split(x->inputs[i], axis, factors);
  if (x->op == OP_SUM) {
    ir_axes before = x->attrs->axes & axes_all(axis);
    return ir_over(OP_SUM, operands[0], before | (x->attrs->axes & ~before) << (factors->rank - 1));
  }
  sketch.inputs = operands;
  sketch.type = &(ir_type){ir_dtype(x), shape};
  return ir_record(x->graph, &sketch);
}

// The first axis that a reshape splits, if it is worth splitting further up; or -1.
static int find_split(const ir_node *reshape, plan_shape *out_factors) {
  const ir_node *x = reshape->inputs[0];
  for (int axis = 0; axis < ir_rank(x) && ir_count(x); axis++) {
    int64_t outer = shape_count_over(ir_shape(x), axes_all(axis));
    splitting s = {.budget = MOST_CROSSED, .fits = true};
    for (int i = 0; i < ir_rank(reshape); i++) {
      int64_t before = shape_count_over(ir_shape(reshape), axes_all(i));
      bool is_next =
          before == outer * shape_count(&s.factors) && shape_count(&s.factors) < ir_dim(x, axis);
      if (is_next && ir_dim(reshape, i) > 1) shape_append(&s.factors, ir_dim(reshape, i));
    }
    if (s.factors.rank < 2 || shape_count(&s.factors) != ir_dim(x, axis)) continue;
    look_at(x, axis, &s);
    *out_factors = s.factors;
    if (s.fits && s.has_product) return axis;
  }
  return -1;
}

static ir_node *unmerge(ir_rewriter *r, const ir_node *old, ir_node *node) {
  (void)old;
  plan_shape factors;
  int axis = r->depth == 0 && node->op == OP_RESHAPE ? find_split(node, &factors) : -1;
  return axis < 0 ? node : ir_reshape(split(node->inputs[0], axis, &factors), ir_shape(node));
}

ir_graph *rows_unmerge(ir_graph *g) {
  VEC_EACH (node, g->nodes) {
    plan_shape factors;
    if ((*node)->op == OP_RESHAPE && find_split(*node, &factors) >= 0)
      return ir_rewrite(ir_rewrite(g, unmerge, NULL), NULL, NULL);
  }
  return g;
}
