// Arithmetic on tensors in registers. An element that is a constant is known here, so a model that
// is written with small vectors costs what it would with scalars.
#include "codegen/common/elementwise.h"
#include "codegen/common/small/ops.h"

// A longer sum is cut in two, so that its additions need not wait for each other.
#define LONGEST_CHAIN 8

// ---- One element, or one group ----

static bool is_number(const kir_value *x, double number) {
  if (x->op == KIR_SPLAT) x = x->args[0];
  return x->op == KIR_CONST && ir_scalar_real(x->dtype, x->constant) == number;
}

static kir_value *negate(const emitter *e, kir_value *x) {
  if (x->op == KIR_CONST && dtype_is_float(x->dtype))
    return kir_real(e->k, x->dtype, -x->constant.real);
  return x->op == KIR_ALU && x->alu == OP_NEG ? x->args[0] : kir_unary(e->k, OP_NEG, x);
}

static bool absorbs(const emitter *e, const kir_value *x) {
  return is_number(x, 0) && (e->k->target->assumes_finite || !dtype_is_float(x->dtype));
}

static kir_value *multiply(const emitter *e, kir_value *a, kir_value *b) {
  if (a->op == KIR_CONST && b->op == KIR_CONST && dtype_is_float(a->dtype) &&
      a->constant.real * b->constant.real == 0)
    return kir_real(e->k, a->dtype, a->constant.real * b->constant.real);
  for (int i = 0; i < 2; i++) {
    kir_value *x = i ? a : b, *factor = i ? b : a;
    if (absorbs(e, factor)) return factor;
    if (is_number(factor, 1)) return x;
    if (is_number(factor, -1)) return negate(e, x);
  }
  return a->id < b->id ? kir_binary(e->k, OP_MUL, a, b) : kir_binary(e->k, OP_MUL, b, a);
}

// The zeros are mostly those around a slice's gradient. Skipping one can leave a -0 as it is.
static kir_value *add(emitter *e, kir_value *a, kir_value *b) {
  if (is_number(a, 0) || is_number(b, 0)) return is_number(b, 0) ? a : b;
  kir_value *sum = kir_binary(e->k, OP_ADD, a, b);
  if (sum->op == KIR_ALU && dtype_is_float(sum->dtype)) VEC_PUSH(e->k->arena, e->sums, sum);
  return sum;
}

static kir_value *multiply_add(emitter *e, kir_value *a, kir_value *b, kir_value *c) {
  bool folds = is_number(c, 0) || (a->op == KIR_CONST && is_number(b, 0)) ||
               (b->op == KIR_CONST && is_number(a, 0));
  for (int i = 0; i < 2; i++) {
    const kir_value *factor = i ? b : a;
    folds |= absorbs(e, factor) || is_number(factor, 1) || is_number(factor, -1);
  }
  return folds ? add(e, multiply(e, a, b), c) : kir_apply(e->k, OP_FMA, a, b, c);
}

static kir_value *apply(emitter *e, ir_op op, plan_dtype dtype, kir_value *const *args) {
  kir_value *a = args[0], *b = args[1] ? args[1] : a, *c = args[2] ? args[2] : a;
  switch (op) {
  case OP_NEG: return negate(e, a);
  case OP_ADD: return add(e, a, b);
  case OP_SUB: return add(e, a, negate(e, b));
  case OP_MUL: return multiply(e, a, b);
  case OP_FMA: return multiply_add(e, a, b, c);
  case OP_DIV:
    if (absorbs(e, a) || is_number(b, 1)) return a;
    break;
  case OP_SELECT:
    if (a->op == KIR_CONST || b == c) return is_number(a, 0) ? c : b;
    break;
  case OP_CAST:
    if (a->op == KIR_CONST && !dtype_is_float(a->dtype) && dtype_is_integer(dtype))
      return kir_int(e->k, dtype, a->constant.integer);
    break;
  default: break;
  }
  return elementwise_emit(e->k, op, dtype, args);
}

kir_value *small_combine(emitter *e, ir_op op, kir_value *a, kir_value *b) {
  return apply(e, op, a->dtype, (kir_value *[]){a, b, NULL});
}

static kir_value *combine_all(emitter *e, ir_op op, kir_value *const *terms, int64_t count) {
  if (count > LONGEST_CHAIN) {
    kir_value *first = combine_all(e, op, terms, count / 2);
    return small_combine(e, op, first, combine_all(e, op, terms + count / 2, count - count / 2));
  }
  kir_value *total = terms[0];
  for (int64_t i = 1; i < count; i++) total = small_combine(e, op, total, terms[i]);
  return total;
}

// ---- Elementwise ----

static bool are_constants(kir_value *const *items, group g) {
  for (int i = 0; i < g.count; i++)
    if (items[g.first + i * g.stride]->op != KIR_CONST) return false;
  return true;
}

static void compute_group(emitter *e, const ir_node *node, kir_value **const *operands, group g,
                          kir_value **out_items) {
  if (node->op == OP_SELECT && g.count > 1 && are_constants(operands[0], g)) {
    for (int i = 0; i < g.count; i++)
      compute_group(e, node, operands, (group){g.first + i * g.stride, 1, 1}, out_items);
    return;
  }
  kir_value *args[3] = {tensor_pack(e, operands[0], g)};
  for (int i = 1; i < node->input_count; i++) args[i] = tensor_pack(e, operands[i], g);
  // A whole tensor of zeros is added, or subtracted from, for the sake of a zero's sign.
  bool is_as_written = args[1] && (node->op == OP_ADD || node->op == OP_SUB) &&
                       (node->inputs[0]->op == OP_FILL || node->inputs[1]->op == OP_FILL) &&
                       (is_number(args[0], 0) || is_number(args[1], 0)) &&
                       !e->k->target->assumes_finite;
  kir_value *y = is_as_written ? kir_binary(e->k, node->op, args[0], args[1])
                               : apply(e, node->op, ir_dtype(node), args);
  tensor_unpack(e, y, out_items, g);
}

static tensor elementwise(emitter *e, const small_value *v, const tensor *values) {
  const ir_node *node = v->node;
  kir_value **operands[3] = {tensor_items(e, small_operand(v, values, 0))};
  for (int i = 1; i < node->input_count; i++)
    operands[i] = tensor_items(e, small_operand(v, values, i));
  tensor y = tensor_new(e, node->type);
  group_list groups = ir_ops[node->op].cost >= SMALL_COSTLY
                          ? tensor_groups(e, &(plan_shape){1, {ir_count(node)}}, 0)
                          : tensor_groups(e, ir_shape(node), v->packed);
  VEC_EACH (g, groups) compute_group(e, node, operands, *g, y.items);
  return y;
}

// ---- Checks ----

const kir_memory *small_status(const emitter *e) {
  return kir_buffer(e->k, e->generator->schedule->status, PLAN_I64, true);
}

// The kernel goes on until its loops see the report, so it must not make a second.
static void check_item(const emitter *e, const effect *check, kir_value *x) {
  kir_function *k = e->k;
  kir_value *zero = kir_int(k, PLAN_I64, 0);
  x = kir_convert(k, x, PLAN_I64);
  if (x->least >= 0 && x->most < check->check_count) return;
  if (e->active) x = kir_select(k, e->active, x, zero);
  kir_value *too_high = kir_binary(k, OP_LE, kir_int(k, PLAN_I64, check->check_count), x);
  kir_if(k, kir_any(k, kir_binary(k, OP_OR, kir_binary(k, OP_LT, x, zero), too_high)));
  kir_if(k, kir_binary(k, OP_EQ, kir_load(k, check->memory, kir_fixed(0), NULL), zero));
  instance_check(k, check, x);
  kir_end(k);
  kir_end(k);
}

static tensor check(emitter *e, const ir_node *node, const tensor *x) {
  effect report = {EFFECT_CHECK, .memory = small_status(e), .check_count = node->attrs->count,
                   .check_number = sched_number_of_check(e->generator->schedule, node)};
  tensor y = {node->type, tensor_items(e, x)};
  for (int64_t i = 0; i < ir_count(node); i++)
    if (i == 0 || y.items[i] != y.items[i - 1]) check_item(e, &report, y.items[i]);
  return y;
}

// ---- Reductions and products ----

static tensor reduce(emitter *e, const small_value *v, const tensor *operand) {
  const ir_node *node = v->node;
  ir_op op = op_combiner(node->op);
  plan_shape row = operand->type->shape;
  int64_t strides[PLAN_MAX_RANK];
  shape_strides(&row, strides);
  for (int i = 0; i < row.rank; i++) row.dims[i] /= ir_dim(node, i);
  int axis = small_input(v, 0)->packed;
  bool is_across = axis >= 0 && row.dims[axis] > 1; // the lanes are terms of one sum
  group_list results = tensor_groups(e, ir_shape(node), is_across ? -1 : axis),
             parts = tensor_groups(e, &row, is_across ? axis : -1);
  kir_value **items = tensor_items(e, operand),
            **terms = ARENA_NEW(e->k->arena, kir_value *, parts.count);
  tensor y = tensor_new(e, node->type);
  VEC_EACH (g, results) {
    for (int i = 0; i < parts.count; i++) {
      group part = parts.items[i];
      group taken = {tensor_offset(ir_shape(node), strides, g->first) +
                         tensor_offset(&row, strides, part.first),
                     axis < 0 ? 1 : strides[axis], is_across ? part.count : g->count};
      terms[i] = tensor_pack(e, items, taken);
      if (is_across)
        terms[i] =
            elementwise_pad(e->k, kir_splat(e->k, terms[i], part.count), parts.items[0].count,
                            elementwise_identity(e->k, op, ir_dtype(node)));
    }
    kir_value *total = combine_all(e, op, terms, parts.count);
    tensor_unpack(e, is_across ? elementwise_across(e->k, op, total) : total, y.items, *g);
  }
  return y;
}

static tensor matmul(emitter *e, const small_value *v, const tensor *values) {
  const ir_node *node = v->node;
  int64_t depth = ir_dim(node->inputs[0], -1), strides[2][PLAN_MAX_RANK], steps[2];
  kir_value **items[2], **terms = ARENA_NEW(e->k->arena, kir_value *, depth);
  for (int side = 0; side < 2; side++) { // strides along the result's axes, and along the sum
    items[side] = tensor_items(e, small_operand(v, values, side));
    shape_strides(ir_shape(node->inputs[side]), strides[side]);
    steps[side] = strides[side][ir_rank(node) - 1 - side];
    strides[side][ir_rank(node) - 1 - side] = 0;
  }
  tensor y = tensor_new(e, node->type);
  group_list groups = tensor_groups(e, ir_shape(node), v->packed);
  VEC_EACH (g, groups) {
    for (int64_t i = 0; i < depth; i++) {
      kir_value *factors[2];
      for (int side = 0; side < 2; side++) {
        int64_t first = tensor_offset(ir_shape(node), strides[side], g->first) + i * steps[side];
        factors[side] = tensor_pack(
            e, items[side], (group){first, v->packed < 0 ? 0 : strides[side][v->packed], g->count});
      }
      terms[i] = multiply(e, factors[0], factors[1]);
    }
    tensor_unpack(e, combine_all(e, OP_ADD, terms, depth), y.items, *g);
  }
  return y;
}

static tensor running_total(emitter *e, const ir_node *node, const tensor *x) {
  int axis = (int)node->attrs->axis;
  int64_t stride = shape_count_over(ir_shape(node), ~axes_all(axis + 1));
  kir_value **items = tensor_items(e, x);
  tensor y = tensor_new(e, node->type);
  for (int64_t i = 0; i < ir_count(node); i++)
    y.items[i] = i / stride % ir_dim(node, axis) == 0
                     ? items[i]
                     : small_combine(e, ir_ops[node->op].combiner, y.items[i - stride], items[i]);
  return y;
}

tensor small_compute(emitter *e, const small_value *v, const tensor *values) {
  const tensor *x = small_operand(v, values, 0);
  switch (ir_class_of(v->node)) {
  case CLASS_REDUCE: return reduce(e, v, x);
  case CLASS_CONTRACT: return matmul(e, v, values);
  case CLASS_SERIAL: return running_total(e, v->node, x);
  default: return v->node->op == OP_CHECK ? check(e, v->node, x) : elementwise(e, v, values);
  }
}
