#include "passes/small/survey.h"

#include "passes/small/axes.h"

#include <limits.h>

// Shorter axes are never packed, and others only if that saves this many times the shuffles.
#define LEAST_PACKED 4
#define PACKING_MARGIN 1.5
// A program with little code takes up to this many registers a value, while its code stays this
// short. Each turn then waits less for the last, and reads longer runs of its stacks.
#define MOST_REGISTERS 4
#define MOST_WIDENED_CODE 256
// A CUDA kernel has room for 512 pointers, and some are for its workspaces.
#define MOST_GPU_PORTS 480

// ---- What fits ----

bool survey_takes(const ir_node *node) {
  for (int i = 0; i < (int)max_i64(node->result_count, 1); i++)
    if (shape_count(&node->type[i].shape) == 0) return false;
  switch (node->op) {
  case OP_SCAN: return node->attrs->count > 0;
  case OP_WHILE:
  case OP_COND:
  case OP_RESULT:
  case OP_ARG:
  case OP_OUTPUT:
  case OP_BARRIER:
  case OP_PAD:
  case OP_CONCAT:
  case OP_GATHER:
  case OP_SLICE_AT: return true;
  case OP_MATMUL: return dtype_is_float(ir_dtype(node));
  case OP_RECURRENCE: return false;
  default:
    return small_is_strided(node) || op_is_partial_update(node->op) || op_is_running(node->op) ||
           ir_class_of(node) == CLASS_LITERAL || ir_class_of(node) == CLASS_ELEMENTWISE ||
           ir_class_of(node) == CLASS_REDUCE;
  }
}

static bool is_large(const ir_node *node) { return ir_count(node) > SMALL_MOST_HELD; }

static bool is_indexed(const ir_node *node) {
  return op_is_partial_update(node->op) || node->op == OP_GATHER || node->op == OP_SLICE_AT;
}

static bool fits(const ir_node *node) {
  if (!survey_takes(node)) return false;
  if (!op_class_info(node->op).computed || node->op == OP_FILL || node->op == OP_SLICE_AT ||
      small_is_strided(node))
    return true;
  for (int i = is_indexed(node); i < node->input_count; i++)
    if (is_large(node->inputs[i])) return false;
  return op_is_partial_update(node->op) || !is_large(node);
}

// ---- Registers or memory ----

static bool is_fixed(const ir_node *index) {
  while (index->op == OP_CHECK || index->op == OP_CAST || small_is_strided(index))
    index = index->inputs[0];
  return ir_class_of(index) == CLASS_LITERAL;
}

static bool share_memory(small_value *a, small_value *b) {
  if (tree_rank(a) != tree_rank(b) && tree_count(a) != tree_count(b)) return false;
  bool differ = a->in_memory != b->in_memory;
  a->in_memory = b->in_memory = a->in_memory || b->in_memory;
  return differ;
}

static void choose_memory(const tree *t) {
  VEC_EACH (each, t->values) {
    small_value *v = *each;
    v->in_memory |= tree_is_tensor(v) && tree_count(v) > SMALL_MOST_HELD;
    if (!v->node || !is_indexed(v->node)) continue;
    small_input(v, 1)->literal = is_fixed(v->node->inputs[1]);
    small_input(v, 0)->in_memory |=
        !small_input(v, 1)->literal && ir_count(v->node->inputs[0]) > SMALL_MOST_SELECTED;
  }
  for (bool grew = true; grew;) {
    grew = false;
    VEC_EACH (link, t->links) grew |= share_memory(link->from, link->to);
    VEC_EACH (v, t->values) {
      const ir_node *node = (*v)->node;
      if (node &&
          (op_is_partial_update(node->op) || node->op == OP_RESHAPE || node->op == OP_OUTPUT))
        grew |= share_memory(*v, small_input(*v, 0));
    }
  }
}

static bool is_alias(const small_value *v) {
  return v->in_memory && (small_is_strided(v->node) || v->node->op == OP_SLICE_AT);
}

static void find_last_uses(const small_body *body) {
  const ir_nodes *nodes = &body->graph->nodes;
  for (int id = nodes->count - 1; id >= 0; id--) {
    const small_value *v = &body->values[id];
    for (int i = 0; i < v->node->input_count; i++) {
      int until = v->node->op == OP_OUTPUT ? INT_MAX : i == 0 && is_alias(v) ? v->last_use : id;
      small_input(v, i)->last_use = (int)max_i64(small_input(v, i)->last_use, until);
    }
  }
  for (small_value *v = body->values; v < body->values + nodes->count; v++)
    if (is_alias(v)) v->last_use = small_input(v, 0)->last_use;
}

// The number of the arg that a body's value is made from by updates, or -1.
static int origin_of(const small_value *v) {
  for (;;) {
    const ir_node *node = v->node;
    int from =
        op_is_partial_update(node->op) || node->op == OP_RESHAPE || node->op == OP_OUTPUT ? 0 : -1;
    if (node->op == OP_RESULT) {
      v = small_input(v, 0);
      int number = (int)node->attrs->count;
      from = number < v->node->attrs->carried ? number : v->results[number].origin;
    }
    for (int i = 0; node->op == OP_ARG; i++)
      if (v->body->args.items[i] == node) return i;
    if (from < 0) return -1;
    v = small_input(v, from);
  }
}

static void find_origins(const small_value *cond) {
  for (int i = 0; i < cond->node->result_count; i++) {
    for (int side = 0; side < 2 && cond->results[i].origin < 0; side++) {
      const small_body *branch = cond->bodies[side];
      // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a cond has both bodies
      int arg = origin_of(small_value_of(branch, branch->outputs.items[i]));
      if (arg >= 0 && ir_type_equal(cond->operands[arg + 1].type, cond->results[i].type))
        cond->results[i].origin = arg + 1;
    }
  }
}

static void find_invariants(const small_body *body, int64_t varying_args) {
  for (int64_t i = varying_args; i < body->args.count; i++)
    small_value_of(body, body->args.items[i])->invariant = true;
  for (small_value *v = body->values; v < body->values + body->graph->nodes.count; v++) {
    const ir_node *node = v->node;
    if (!op_class_info(node->op).computed || node->op == OP_CHECK || op_is_partial_update(node->op))
      continue;
    v->invariant = true;
    for (int i = 0; i < node->input_count; i++) v->invariant &= small_input(v, i)->invariant;
  }
}

// The children of a control node come before it, for origin_of.
static void survey_body(const small_body *body) {
  find_last_uses(body);
  for (const small_value *v = body->values; v < body->values + body->graph->nodes.count; v++) {
    const ir_attrs *attrs = v->node->attrs;
    for (int i = 0; i < 2 && v->bodies[i]; i++) {
      survey_body(v->bodies[i]);
      if (v->node->op != OP_COND) find_invariants(v->bodies[i], attrs->carried + attrs->scanned);
    }
    if (v->node->op == OP_COND) find_origins(v);
  }
}

// ---- What differs from lane to lane ----

// Each lane has its own copy of whatever is written to memory. And if the lanes of a while or a
// cond go different ways, all that it gives varies.
static bool mark_control(const small_value *v, bool *varies) {
  const ir_node *node = v->node;
  // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a value with operands has a node
  const small_value *test = node->op == OP_WHILE
                                ? small_value_of(v->bodies[1], v->bodies[1]->outputs.items[0])
                                : v->operands;
  bool diverges = node->op != OP_SCAN && varies[test->number], grew = false;
  for (int i = 0; i < node->result_count; i++) {
    bool is_carried = i < node->attrs->carried;
    if (!diverges && !v->results[i].in_memory && (is_carried || node->op != OP_SCAN)) continue;
    bool *flag = &varies[(is_carried ? v->operands : v->results)[i].number];
    grew |= !*flag;
    *flag = true;
  }
  return grew;
}

static void find_varying(const tree *t, const small_kernel *kernel) {
  bool *varies = ARENA_NEW(t->arena, bool, t->values.count);
  VEC_EACH (arg, kernel->body->args)
    varies[small_value_of(kernel->body, *arg)->number] =
        small_port_axis(*arg, kernel->batch.rank - 1) >= 0;
  VEC_EACH (v, t->values)
    varies[(*v)->number] |= (*v)->node && op_is_partial_update((*v)->node->op) && (*v)->in_memory;
  for (bool grew = true; grew;) {
    grew = tree_spread(t, varies);
    VEC_EACH (v, t->values) grew |= (*v)->operands && mark_control(*v, varies);
  }
  VEC_EACH (v, t->values) (*v)->varies = varies[(*v)->number];
}

// ---- Packing. Without a batch, the lanes are free for a class of axes that repays its shuffles
// ----

static void weigh_packing(const tree *t, const small_value *v, int width, double *gains) {
  const ir_node *node = v->node;
  const small_value *spanned = ir_class_of(node) == CLASS_REDUCE ? small_input(v, 0) : v;
  bool is_cheap = ir_ops[node->op].cost < SMALL_COSTLY && !is_indexed(node);
  double work = is_cheap ? cost_unrolled(node) : 0, count = (double)ir_count(node);
  ir_axes mixed = axes_mixed(t, v);
  for (int axis = 0; axis < tree_rank(spanned); axis++) {
    int64_t length = spanned->type->shape.dims[axis];
    double vectors = (double)ceil_div(length, width) * (node->op == OP_MATMUL ? 2 : 1);
    double *gain = &gains[axes_class(t, spanned, axis)];
    *gain += work * (1 - vectors / (double)length);
    if (ir_class_of(node) != CLASS_VIEW || !axes_has(mixed, axis)) continue;
    bool in_runs = ir_dim(node->inputs[0], axis) >= LEAST_PACKED && node->op != OP_RESHAPE;
    *gain -= PACKING_MARGIN * count / (in_runs ? LEAST_PACKED : 1);
  }
  for (int i = 0; node->op != OP_MATMUL && i < tree_operand_count(node); i++)
    for (int axis = 0; axis < ir_rank(node->inputs[i]); axis++)
      if (axes_has(axes_consumed(t, node, i), axis))
        gains[axes_class(t, small_input(v, i), axis)] -=
            PACKING_MARGIN *
            (spanned == v ? (double)min_i64(ir_count(node), ir_count(node->inputs[i])) : count);
}

static void choose_packing(const tree *t, int width) {
  double *gains = ARENA_NEW(t->arena, double, axes_class_limit(t));
  VEC_EACH (v, t->values)
    if ((*v)->node && tree_is_tensor(*v) && !(*v)->literal && !(*v)->in_memory)
      weigh_packing(t, *v, width, gains);
  VEC_EACH (each, t->values) {
    small_value *v = *each;
    double best = 0;
    for (int axis = 0; tree_is_tensor(v) && axis < tree_rank(v); axis++) {
      int64_t length = v->type->shape.dims[axis];
      double filled = (double)length / (double)ceil_div(length, width);
      if (length < LEAST_PACKED || gains[axes_class(t, v, axis)] <= 0 || filled < best) continue;
      best = filled;
      v->packed = axis;
    }
    // A matrix that a loop multiplies vectors by is turned once, so that its sums run down lanes.
    if (!v->node || v->node->op != OP_SUM || v->packed < 0) continue;
    small_value *terms = small_input(v, 0);
    if (terms->node->op == OP_MUL &&
        (small_input(terms, 0)->invariant || small_input(terms, 1)->invariant))
      terms->packed = v->packed;
  }
}

// ---- The whole ----

// Not where lanes may have to wait for each other, nor where the cores would be short of work.
static void widen_lanes(const tree *t, small_kernel *kernel, const ir_target *target) {
  VEC_EACH (v, t->values)
    if ((*v)->operands && (*v)->node->op != OP_SCAN) return;
  int64_t length = kernel->batch.dims[kernel->batch.rank - 1];
  for (int registers = 2; registers <= MOST_REGISTERS && 2 * kernel->code <= MOST_WIDENED_CODE &&
                          length >= 8L * kernel->lanes * target->cores;
       registers *= 2) {
    kernel->lanes *= 2;
    kernel->code *= 2;
    kernel->time *= 2;
  }
}

small_kernel *survey_program(const ir_graph *body, const plan_shape *batch,
                             const pass_options *options) {
  const ir_target *target = options->target;
  tree t = {body->arena};
  small_kernel *kernel = ARENA_NEW(t.arena, small_kernel, 1);
  *kernel = (small_kernel){tree_add_graph(&t, body, true), *batch, 1, 1};
  if (target->has_thread_blocks &&
      kernel->body->args.count + kernel->body->outputs.count > MOST_GPU_PORTS)
    return NULL;
  int lanes = target->has_thread_blocks ? 1 : target->vector_bytes / 4;
  VEC_EACH (v, t.values) {
    if ((*v)->node && !fits((*v)->node)) return NULL;
    kernel->checks |= (*v)->node && (*v)->node->op == OP_CHECK;
    if ((*v)->type->dtype == PLAN_F64) lanes = (int)min_i64(lanes, target->vector_bytes / 8);
  }
  if (batch->rank)
    kernel->lanes = (int)min_i64(lanes, batch->dims[batch->rank - 1]);
  else
    kernel->width = lanes;

  axes_find(&t);
  choose_memory(&t);
  survey_body(kernel->body);
  if (kernel->lanes > 1) find_varying(&t, kernel);
  if (kernel->width >= LEAST_PACKED) choose_packing(&t, kernel->width);
  cost_estimate(kernel);
  if (kernel->lanes > 1) widen_lanes(&t, kernel, target);
  return kernel;
}
