// The elementary functions and the half-float conversions, as inline code in the kernel IR.
#ifndef CODEGEN_MATHS_MATHS_H
#define CODEGEN_MATHS_MATHS_H

#include "codegen/kir/kir.h"

// OP_EXP, OP_EXPM1, OP_LOG, OP_LOG1P, OP_SIN, OP_COS, OP_TANH or OP_ERF of `x`, with `y` NULL; or
// OP_POW, OP_ATAN2 or OP_FMOD of `x` and `y`. They are f32 or f64, with equal lanes, of any number
// from 1 to KIR_MAX_LANES. A lane's result depends on that lane alone.
kir_value *maths_function(kir_function *k, ir_op op, kir_value *x, kir_value *y);

// The bits of OP_EXP in fewer steps, for a value that is never above zero.
kir_value *maths_exp_up_to_zero(kir_function *k, kir_value *value);

// f16 or bf16 to f32, and back, rounding to nearest even.
kir_value *maths_widen_half(kir_function *k, kir_value *x);
kir_value *maths_narrow_to_half(kir_function *k, kir_value *x, plan_dtype half);

#endif
