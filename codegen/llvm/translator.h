// What the files translate*.c share: their state, and shorthand for LLVM's types and constants.
#ifndef CODEGEN_LLVM_TRANSLATOR_H
#define CODEGEN_LLVM_TRANSLATOR_H

#include "codegen/llvm/translate.h"

#include <string.h>

typedef struct open_loop {
  const struct open_loop *outer;
  int depth; // of its body
  LLVMBasicBlockRef preheader, after;
} open_loop;

typedef struct translator {
  LLVMContextRef context;
  LLVMModuleRef module;
  LLVMValueRef function;
  LLVMBuilderRef b, entry; // `entry` adds to the function's first block
  LLVMValueRef *values;    // by id
  bool has_fma;
  int avx_bytes;           // as in llvm_target
  cpu_features extensions; // likewise
  ir_byte_dot byte_dot;
  const open_loop *loop; // the innermost
  LLVMValueRef *angles;  // the array for calls of maths_far_angles, once there is one
} translator;

enum { PARAM_ARGS, PARAM_SCRATCH, PARAM_BEGIN, PARAM_END, PARAM_COUNT };

// ---- translate_values.c ----

// Any pure value but a load.
LLVMValueRef translate_pure(const translator *t, const kir_value *v);
LLVMValueRef translate_index(const translator *t, const kir_index *index, plan_dtype dtype);

// ---- translate_dot.c ----

LLVMValueRef translate_dot(const translator *t, const kir_value *v);

// ---- translate_memory.c ----

LLVMValueRef translate_load(const translator *t, const kir_value *v);
void translate_store(const translator *t, const kir_value *v);
void translate_prefetch(const translator *t, const kir_value *v);

// ---- Shorthand ----

static inline LLVMTypeRef int_type(const translator *t, unsigned bits) {
  return LLVMIntTypeInContext(t->context, bits);
}
static inline LLVMTypeRef pointer_type(const translator *t) {
  return LLVMPointerTypeInContext(t->context, 0);
}

static inline LLVMTypeRef with_lanes(LLVMTypeRef element, int lanes) {
  return lanes == 1 ? element : LLVMVectorType(element, (unsigned)lanes);
}

// Half floats are their bits, and a bool in memory is a byte.
static inline LLVMTypeRef stored_type(const translator *t, plan_dtype dtype, int lanes) {
  return with_lanes(dtype == PLAN_F32   ? LLVMFloatTypeInContext(t->context)
                    : dtype == PLAN_F64 ? LLVMDoubleTypeInContext(t->context)
                                        : int_type(t, 8 * (unsigned)plan_dtype_size(dtype)),
                    lanes);
}

static inline LLVMTypeRef type_of(const translator *t, const kir_value *v) {
  return v->dtype == PLAN_BOOL ? with_lanes(int_type(t, 1), v->lanes)
                               : stored_type(t, v->dtype, v->lanes);
}

static inline LLVMValueRef integer(const translator *t, plan_dtype dtype, int64_t value) {
  return LLVMConstInt(stored_type(t, dtype, 1), (unsigned long long)value, true);
}

// start, start + step, ...
static inline LLVMValueRef ramp(const translator *t, plan_dtype dtype, int lanes, int64_t start,
                                int64_t step) {
  LLVMValueRef items[KIR_MAX_LANES];
  for (int i = 0; i < lanes; i++) {
    int64_t value = start + i * step;
    items[i] = integer(t, dtype, dtype == PLAN_I32 ? (int32_t)value : value);
  }
  return lanes == 1 ? integer(t, dtype, dtype == PLAN_I32 ? (int32_t)start : start)
                    : LLVMConstVector(items, (unsigned)lanes);
}

static inline LLVMValueRef as_vector(const translator *t, LLVMValueRef x) {
  if (LLVMGetTypeKind(LLVMTypeOf(x)) == LLVMVectorTypeKind) return x;
  return LLVMBuildInsertElement(t->b, LLVMGetPoison(LLVMVectorType(LLVMTypeOf(x), 1)), x,
                                integer(t, PLAN_I32, 0), "");
}

static inline LLVMValueRef splat(const translator *t, LLVMValueRef x, int lanes) {
  if (lanes == 1) return x;
  x = as_vector(t, x);
  return LLVMBuildShuffleVector(t->b, x, x, ramp(t, PLAN_I32, lanes, 0, 0), "");
}

static inline LLVMValueRef value_of(const translator *t, const kir_value *v) {
  return v ? t->values[v->id] : NULL;
}

static inline LLVMValueRef call(const translator *t, const char *intrinsic, LLVMTypeRef *overloads,
                                size_t overload_count, LLVMValueRef *args) {
  unsigned id = LLVMLookupIntrinsicID(intrinsic, strlen(intrinsic));
  LLVMValueRef function = LLVMGetIntrinsicDeclaration(t->module, id, overloads, overload_count);
  return LLVMBuildCall2(t->b, LLVMGlobalGetValueType(function), function, args,
                        LLVMCountParams(function), "");
}

// An empty assembly statement, which gives back its operands. LLVM cannot see through it.
static inline LLVMValueRef pass_through(const translator *t, LLVMTypeRef type,
                                        const char *constraints, LLVMValueRef *operands) {
  LLVMValueRef nothing = LLVMGetInlineAsm(type, "", 0, constraints, strlen(constraints), false,
                                          false, LLVMInlineAsmDialectATT, false);
  return LLVMBuildCall2(t->b, type, nothing, operands, LLVMCountParamTypes(type), "");
}

static inline LLVMBasicBlockRef new_block(const translator *t) {
  return LLVMAppendBasicBlockInContext(t->context, t->function, "");
}

#endif
