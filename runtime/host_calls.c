#include "runtime/host_calls.h"

#include "runtime/blas.h"
#include "runtime/interp/interp.h"

#include <math.h>

// ---- An interpreted node ----

typedef struct interpreted {
  ir_node node;
  const char *part_of; // the composite that it came from, or NULL
  bool blas, check_finite;
} interpreted;

// The first element that is NaN, or with `or_infinite`, not finite; or -1.
static int64_t find_bad(const ir_type *type, const void *data, bool or_infinite) {
  for (int64_t i = 0, count = shape_count(&type->shape); dtype_is_float(type->dtype) && i < count;
       i++) {
    double x = interp_load(type->dtype, data, i).real;
    if (isnan(x) || (or_infinite && isinf(x))) return i;
  }
  return -1;
}

// An infinity that was passed in, as in a mask, is allowed to pass on. No NaN is.
static plan_status check_finite(const interpreted *call, void *const *tensors, plan_error *err) {
  const ir_node *node = &call->node;
  bool computes = ir_class_of(node) != CLASS_LITERAL && ir_class_of(node) != CLASS_VIEW;
  bool operands_finite = true, operands_have_nan = false;
  for (int i = 0; computes && i < node->input_count; i++) {
    operands_finite &= find_bad(node->inputs[i]->type, tensors[i], true) < 0;
    operands_have_nan |= find_bad(node->inputs[i]->type, tensors[i], false) >= 0;
  }
  const void *out = tensors[node->input_count];
  int64_t at = computes ? find_bad(node->type, out, operands_finite) : -1;
  if (at < 0) return PLAN_OK;
  return error_set(err, PLAN_NOT_FINITE, "node %%%d, %s%s%s of %s, gave %s at element %lld%s",
                   node->id, ir_ops[node->op].name, call->part_of ? " in " : "",
                   call->part_of ? call->part_of : "", ir_type_text(node->type).text,
                   isnan(interp_load(ir_dtype(node), out, at).real) ? "NaN" : "an infinity",
                   (long long)at,
                   operands_have_nan ? ", from a NaN in an input, a variable or a constant" : "");
}

static plan_status run_interp(const void *context, void *const *tensors, plan_error *err) {
  const interpreted *call = context;
  plan_status status =
      interp_eval(&call->node, tensors, tensors[call->node.input_count], call->blas, err);
  return status == PLAN_OK && call->check_finite ? check_finite(call, tensors, err) : status;
}

host_call host_call_interp(arena *a, const ir_node *node, bool blas, bool check_finite) {
  interpreted *call = ARENA_NEW(a, interpreted, 1);
  ir_node *copy = &call->node;
  *call =
      (interpreted){{node->op, node->id, .input_count = node->input_count, .value = node->value},
                    node->origin ? ir_ops[node->origin->op].name : NULL,
                    blas,
                    check_finite};
  copy->type = arena_copy(a, node->type, sizeof(ir_type));
  copy->attrs = node->attrs == &ir_no_attrs ? node->attrs : ir_attrs_copy(a, node->attrs);
  copy->inputs = ARENA_NEW(a, ir_node *, node->input_count);
  for (int i = 0; i < node->input_count; i++) {
    const ir_type *type = node->inputs[i]->type;
    copy->inputs[i] = copy; // an operand is only ever asked for its type
    if (ir_type_equal(type, copy->type)) continue;
    copy->inputs[i] = ARENA_NEW(a, ir_node, 1);
    copy->inputs[i]->type = arena_copy(a, type, sizeof *type);
  }
  return (host_call){run_interp, call, blas && node->op == OP_MATMUL};
}

// ---- OpenBLAS ----

static plan_status run_blas(const void *context, void *const *tensors, plan_error *err) {
  if (blas_multiply(context, tensors[0], tensors[1], tensors[2])) return PLAN_OK;
  return error_set(err, PLAN_UNSUPPORTED, "matmul: the product is too large for OpenBLAS");
}

host_call host_call_blas(arena *a, const ir_node *matmul) {
  const ir_node *left = matmul->inputs[0], *right = matmul->inputs[1];
  blas_product product = {ir_dtype(matmul), ir_dim(left, 0),        ir_dim(right, 1),
                          ir_dim(left, 1),  left->op == OP_PERMUTE, right->op == OP_PERMUTE};
  return (host_call){run_blas, arena_copy(a, &product, sizeof product), true};
}

// ---- A function of the host program's ----

typedef struct custom {
  ir_host host;
  ir_type *types;
} custom;

static plan_status run_custom(const void *context, void *const *tensors, plan_error *err) {
  const custom *call = context;
  return call->host.run(call->host.context ? call->host.context->bytes : NULL, call->types, tensors,
                        err);
}

host_call host_call_custom(arena *a, const ir_node *node) {
  custom *call = ARENA_NEW(a, custom, 1);
  call->host = ir_attrs_copy(a, node->attrs)->host;
  call->types = ARENA_NEW(a, ir_type, node->input_count + node->result_count);
  for (int i = 0; i < node->input_count; i++) call->types[i] = *node->inputs[i]->type;
  for (int i = 0; i < node->result_count; i++) call->types[node->input_count + i] = node->type[i];
  return (host_call){run_custom, call, true};
}
