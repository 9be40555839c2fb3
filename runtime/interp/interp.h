// The interpreter: one plain loop a primitive, and the definition of every result. It shares no
// arithmetic with codegen/, so that each is a check on the other.
#ifndef RUNTIME_INTERP_INTERP_H
#define RUNTIME_INTERP_INTERP_H

#include "ir/graph.h"

// Whether interp_eval computes this op: the literal, elementwise, view, reduce, contract and serial
// classes, and the pooling and fold composites. Other composites are decomposed for it.
bool interp_supports(ir_op op);

// Computes `node` from row-major operands into the row-major `out`, which overlaps none of them.
// Reads only the node's op, attrs, value and type, and its operands' types. Allocates nothing.
// Matrix products use OpenBLAS if `blas` is set and it has been loaded (runtime/host/blas.h).
// Only a check node fails, as interp_check_failed does.
plan_status interp_eval(const ir_node *node, void *const *inputs, void *out, bool blas,
                        plan_error *err);

// PLAN_OUT_OF_RANGE with "WHAT 12 is out of range [0, 10)", where WHAT is the check's name. For an
// assertion, whose reported count is negative, PLAN_ASSERTION_FAILED with WHAT alone.
static inline int64_t interp_reported_count(const ir_node *check) {
  return check->attrs->asserts ? -1 : check->attrs->count;
}
plan_status interp_check_failed(const char *what, int64_t value, int64_t count, plan_error *err);

// Element `index` of a tensor, and storing one, rounded to the dtype.
ir_scalar interp_load(plan_dtype dtype, const void *data, int64_t index);
void interp_store(plan_dtype dtype, void *data, int64_t index, ir_scalar value);

#endif
