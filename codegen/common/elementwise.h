// The graph's elementwise ops, in the instructions of the kernel IR.
#ifndef CODEGEN_COMMON_ELEMENTWISE_H
#define CODEGEN_COMMON_ELEMENTWISE_H

#include "codegen/kir/kir.h"

// `op` as ir/op.h defines it. `dtype` is the result's; `args` has three, the unused ones NULL.
kir_value *elementwise_emit(kir_function *k, ir_op op, plan_dtype dtype, kir_value *const *args);

// What a reduction by `combiner` starts from.
kir_value *elementwise_identity(kir_function *k, ir_op combiner, plan_dtype dtype);
// Reduces a vector's lanes to one, as a tree.
kir_value *elementwise_across(kir_function *k, ir_op combiner, kir_value *x);
// `x` with more lanes, which hold `filler`.
kir_value *elementwise_pad(kir_function *k, kir_value *x, int lanes, kir_value *filler);

#endif
