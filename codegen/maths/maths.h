// The elementary functions and the half-float conversions, as inline code in the kernel IR.
#ifndef CODEGEN_MATHS_MATHS_H
#define CODEGEN_MATHS_MATHS_H

#include "codegen/kir/kir.h"

// An op of IR_MATHS, or OP_FMOD. `y` is NULL if it has one operand. They are f32 or f64, with equal
// lanes, of any number from 1 to KIR_MAX_LANES. A lane's result depends on that lane alone.
kir_value *maths_function(kir_function *k, ir_op op, kir_value *x, kir_value *y);

// The routine behind the kernel IR's own SIN and COS, which a back end calls as it would a kernel.
// Its scratch has an f64 angle for each task. It writes the sine there, and the cosine
// KIR_MAX_LANES further on, but may skip an angle that is small enough for inline code.
#define MATHS_FAR_SCRATCH (3 * KIR_MAX_LANES) // its size, in f64
kir_function *maths_far_angles(arena *a, const ir_target *target);

// The bits of OP_EXP in fewer steps, for a value that is never above zero.
kir_value *maths_exp_up_to_zero(kir_function *k, kir_value *value);
// e^x + 1, with the bits that the two ops would give.
kir_value *maths_exp_plus_one(kir_function *k, kir_value *value);

// f16 or bf16 to f32, and back, rounding to nearest even.
kir_value *maths_widen_half(kir_function *k, kir_value *x);
kir_value *maths_narrow_to_half(kir_function *k, kir_value *x, plan_dtype half);

#endif
