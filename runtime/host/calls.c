#include "runtime/host/calls.h"

#include "runtime/host/blas.h"
#include "runtime/interp/interp.h"

#include <math.h>
#include <string.h>

// ---- An interpreted node ----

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
static plan_status check_finite(const host_step *call, void *const *tensors, plan_error *err) {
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
                   call->part_of ? ir_ops[call->part_of].name : "", ir_type_text(node->type).text,
                   isnan(interp_load(ir_dtype(node), out, at).real) ? "NaN" : "an infinity",
                   (long long)at,
                   operands_have_nan ? ", from a NaN in an input, a variable or a constant" : "");
}

static plan_status run_interp(const void *context, void *const *tensors, plan_error *err) {
  const host_step *call = context;
  plan_status status =
      interp_eval(&call->node, tensors, tensors[call->node.input_count], call->blas, err);
  return status == PLAN_OK && call->check_finite ? check_finite(call, tensors, err) : status;
}

// ---- OpenBLAS, and a function of the host program's ----

static plan_status run_blas(const void *context, void *const *tensors, plan_error *err) {
  const ir_node *matmul = &((const host_step *)context)->node;
  const ir_node *left = matmul->inputs[0], *right = matmul->inputs[1];
  blas_product product = {ir_dtype(matmul), ir_dim(left, 0),        ir_dim(right, 1),
                          ir_dim(left, 1),  left->op == OP_PERMUTE, right->op == OP_PERMUTE};
  if (blas_multiply(&product, tensors[0], tensors[1], tensors[2])) return PLAN_OK;
  return error_set(err, PLAN_UNSUPPORTED, "matmul: the product is too large for OpenBLAS");
}

static plan_status run_custom(const void *context, void *const *tensors, plan_error *err) {
  const host_step *call = context;
  const ir_host *host = &call->node.attrs->host;
  return host->run(host->context ? host->context->bytes : NULL, call->types, tensors, err);
}

// ---- Making them ----

host_call host_call_new(arena *a, const host_step *sketch) {
  const ir_node *node = &sketch->node;
  int inputs = node->input_count, results = (int)max_i64(node->result_count, 1);
  host_step *call = arena_copy(a, sketch, sizeof *sketch);
  ir_type *types = ARENA_NEW(a, ir_type, inputs + results);
  memcpy(types + inputs, node->type, (size_t)results * sizeof *types);
  call->types = types;
  call->node = (ir_node){node->op,
                         node->id,
                         .inputs = ARENA_NEW(a, ir_node *, inputs),
                         .input_count = inputs,
                         .result_count = node->result_count,
                         .type = types + inputs,
                         .attrs = &ir_no_attrs,
                         .value = node->value};
  if (!ir_attrs_equal(node->attrs, &ir_no_attrs)) call->node.attrs = ir_attrs_copy(a, node->attrs);
  for (int i = 0; i < inputs; i++) {
    types[i] = *node->inputs[i]->type;
    ir_node operand = {node->inputs[i]->op, .type = &types[i]};
    call->node.inputs[i] = arena_copy(a, &operand, sizeof operand);
  }
  if (call->kind == HOST_INTERP)
    return (host_call){run_interp, call, call->blas && node->op == OP_MATMUL};
  return (host_call){call->kind == HOST_BLAS ? run_blas : run_custom, call, true};
}

host_call host_call_interp(arena *a, const ir_node *node, bool blas, bool check_finite) {
  ir_op part_of = node->origin ? node->origin->op : OP_POISON;
  return host_call_new(a, &(host_step){HOST_INTERP, *node, part_of, blas, check_finite});
}

host_call host_call_blas(arena *a, const ir_node *matmul) {
  return host_call_new(a, &(host_step){HOST_BLAS, *matmul});
}

host_call host_call_custom(arena *a, const ir_node *node) {
  return host_call_new(a, &(host_step){HOST_CUSTOM, *node});
}

const host_step *host_step_of(const host_call *call) {
  bool is_one = call->run == run_interp || call->run == run_blas || call->run == run_custom;
  return is_one ? call->context : NULL;
}
