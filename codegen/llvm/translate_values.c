// The kernel IR's indices and arithmetic, in LLVM IR.
#include "codegen/llvm/translator.h"

// ---- Indices ----

// Scalar terms come first, outermost loop first, so that the sum's start is loop invariant.
LLVMValueRef translate_index(const translator *t, const kir_index *index, plan_dtype dtype) {
  LLVMValueRef sum = ramp(t, dtype, 1, index->constant, 0);
  int lanes = kir_index_lanes(index);
  for (int vectors = 0; vectors <= (lanes > 1); vectors++) {
    if (vectors) sum = splat(t, sum, lanes);
    for (const struct kir_term *term = index->terms; term < index->terms + index->count; term++) {
      if ((term->atom->lanes > 1) != vectors) continue;
      LLVMValueRef x = LLVMBuildIntCast2(t->b, value_of(t, term->atom), LLVMTypeOf(sum), true, "");
      if (term->scale != 1)
        x = LLVMBuildMul(t->b, x, ramp(t, dtype, term->atom->lanes, term->scale, 0), "");
      sum = LLVMIsNull(sum) ? x : LLVMBuildAdd(t->b, sum, x, "");
    }
  }
  return sum;
}

static LLVMValueRef divide_index(const translator *t, const kir_value *v) {
  plan_dtype dtype = v->lanes > 1 && kir_most(v->index) <= INT32_MAX ? PLAN_I32 : PLAN_I64;
  LLVMValueRef result = LLVMBuildBinOp(t->b, v->op == KIR_QUOT ? LLVMUDiv : LLVMURem,
                                       translate_index(t, v->index, dtype),
                                       ramp(t, dtype, v->lanes, v->constant.integer, 0), "");
  return LLVMBuildIntCast2(t->b, result, type_of(t, v), false, "");
}

// ---- Arithmetic ----

static LLVMValueRef convert(const translator *t, const kir_value *v) {
  plan_dtype from = v->args[0]->dtype, to = v->dtype;
  LLVMValueRef x = value_of(t, v->args[0]);
  LLVMTypeRef type = type_of(t, v);
  bool is_signed = dtype_is_signed(from);
  LLVMTypeRef half = with_lanes(LLVMHalfTypeInContext(t->context), v->lanes);
  if (from == PLAN_F16) return LLVMBuildFPExt(t->b, LLVMBuildBitCast(t->b, x, half, ""), type, "");
  if (to == PLAN_F16) return LLVMBuildBitCast(t->b, LLVMBuildFPTrunc(t->b, x, half, ""), type, "");
  if (dtype_is_float(from) && dtype_is_float(to)) return LLVMBuildFPCast(t->b, x, type, "");
  if (dtype_is_float(to))
    return LLVMBuildCast(t->b, is_signed ? LLVMSIToFP : LLVMUIToFP, x, type, "");
  if (!dtype_is_float(from)) return LLVMBuildIntCast2(t->b, x, type, is_signed, "");
  return LLVMBuildFreeze(
      t->b, LLVMBuildCast(t->b, dtype_is_signed(to) ? LLVMFPToSI : LLVMFPToUI, x, type, ""), "");
}

// How each op is spelled for floats, signed integers and unsigned ones: an intrinsic, or else an
// opcode or a predicate.
enum { AS_FLOAT, AS_SIGNED, AS_UNSIGNED };
static const struct spelling {
  int code[3];
  const char *intrinsic[3];
} spellings[OP_COUNT] = {
    [OP_ABS] = {.intrinsic = {"llvm.fabs", "llvm.abs"}},
    [OP_FLOOR] = {.intrinsic = {"llvm.floor"}},
    [OP_ROUND] = {.intrinsic = {"llvm.roundeven"}},
    [OP_SQRT] = {.intrinsic = {"llvm.sqrt"}},
    [OP_FMA] = {.intrinsic = {"llvm.fma"}},
    [OP_MAX] = {.intrinsic = {NULL, "llvm.smax", "llvm.umax"}},
    [OP_MIN] = {.intrinsic = {NULL, "llvm.smin", "llvm.umin"}},
    [OP_ADD] = {{LLVMFAdd, LLVMAdd, LLVMAdd}},
    [OP_SUB] = {{LLVMFSub, LLVMSub, LLVMSub}},
    [OP_MUL] = {{LLVMFMul, LLVMMul, LLVMMul}},
    [OP_DIV] = {{LLVMFDiv, LLVMSDiv, LLVMUDiv}},
    [OP_FMOD] = {{0, LLVMSRem, LLVMURem}},
    [OP_AND] = {{0, LLVMAnd, LLVMAnd}},
    [OP_OR] = {{0, LLVMOr, LLVMOr}},
    [OP_XOR] = {{0, LLVMXor, LLVMXor}},
    [OP_SHL] = {{0, LLVMShl, LLVMShl}},
    [OP_SHR] = {{0, LLVMLShr, LLVMLShr}},
    [OP_EQ] = {{LLVMRealOEQ, LLVMIntEQ, LLVMIntEQ}},
    [OP_NE] = {{LLVMRealUNE, LLVMIntNE, LLVMIntNE}},
    [OP_LT] = {{LLVMRealOLT, LLVMIntSLT, LLVMIntULT}},
    [OP_LE] = {{LLVMRealOLE, LLVMIntSLE, LLVMIntULE}},
};

static LLVMValueRef arithmetic(const translator *t, const kir_value *v) {
  LLVMValueRef args[] = {value_of(t, v->args[0]), value_of(t, v->args[1]), value_of(t, v->args[2])};
  plan_dtype dtype = v->args[0]->dtype;
  int as = dtype_is_float(dtype) ? AS_FLOAT : dtype_is_signed(dtype) ? AS_SIGNED : AS_UNSIGNED;
  const struct spelling *spelling = &spellings[v->alu];
  if (v->alu == OP_CAST) return convert(t, v);
  if (v->alu == OP_SELECT) return LLVMBuildSelect(t->b, args[0], args[1], args[2], "");
  if (v->alu == OP_NEG) return (as == AS_FLOAT ? LLVMBuildFNeg : LLVMBuildNeg)(t->b, args[0], "");
  if (v->alu == OP_ABS && as == AS_UNSIGNED) return args[0];
  if (v->alu == OP_ABS) args[1] = LLVMConstNull(int_type(t, 1)); // the lowest integer wraps
  if (v->alu == OP_FMA && !t->has_fma)                           // llvm.fma would call libm
    return LLVMBuildFAdd(t->b, LLVMBuildFMul(t->b, args[0], args[1], ""), args[2], "");
  if (spelling->intrinsic[as])
    return call(t, spelling->intrinsic[as], &(LLVMTypeRef){type_of(t, v)}, 1, args);
  if (!op_is_comparison(v->alu))
    return LLVMBuildBinOp(t->b, (LLVMOpcode)spelling->code[as], args[0], args[1], "");
  return as == AS_FLOAT
             ? LLVMBuildFCmp(t->b, (LLVMRealPredicate)spelling->code[as], args[0], args[1], "")
             : LLVMBuildICmp(t->b, (LLVMIntPredicate)spelling->code[as], args[0], args[1], "");
}

// A vector of several registers is meant to hide each step's latency behind the other registers'.
// But LLVM, when short of registers, finishes a polynomial on one before it starts the next. An
// empty assembly statement that takes them all, and gives them back, keeps them in step.
static LLVMValueRef keep_in_step(const translator *t, const kir_value *v, LLVMValueRef x) {
  enum { MOST_PARTS = 4 };
  if (!t->avx_bytes) return x;
  int lanes = t->avx_bytes / (int)plan_dtype_size(v->dtype), count = v->lanes / lanes;
  if (v->lanes % lanes || (count != 2 && count != MOST_PARTS)) return x;
  LLVMValueRef parts[MOST_PARTS];
  LLVMTypeRef types[MOST_PARTS];
  for (int i = 0; i < count; i++) {
    parts[i] =
        LLVMBuildShuffleVector(t->b, x, x, ramp(t, PLAN_I32, lanes, (int64_t)i * lanes, 1), "");
    types[i] = LLVMTypeOf(parts[i]);
  }
  LLVMTypeRef type = LLVMFunctionType(LLVMStructTypeInContext(t->context, types, count, false),
                                      types, count, false);
  LLVMValueRef all = pass_through(t, type, count == 2 ? "=v,=v,0,1" : "=v,=v,=v,=v,0,1,2,3", parts);
  for (int i = 0; i < count; i++) parts[i] = LLVMBuildExtractValue(t->b, all, i, "");
  for (; count > 1; count /= 2, lanes *= 2)
    for (int i = 0; i < count; i += 2)
      parts[i / 2] = LLVMBuildShuffleVector(t->b, parts[i], parts[i + 1],
                                            ramp(t, PLAN_I32, 2 * lanes, 0, 1), "");
  return parts[0];
}

static bool is_polynomial_step(const kir_value *v) {
  return v->alu == OP_FMA && v->args[2]->op == KIR_SPLAT && v->args[2]->args[0]->op == KIR_CONST;
}

static LLVMValueRef shuffle(const translator *t, const kir_value *v) {
  LLVMValueRef picks[KIR_MAX_LANES];
  for (int i = 0; i < v->lanes; i++) picks[i] = integer(t, PLAN_I32, v->picks[i]);
  LLVMValueRef a = as_vector(t, value_of(t, v->args[0])), b = as_vector(t, value_of(t, v->args[1]));
  LLVMValueRef result =
      LLVMBuildShuffleVector(t->b, a, b, LLVMConstVector(picks, (unsigned)v->lanes), "");
  return v->lanes > 1 ? result : LLVMBuildExtractElement(t->b, result, integer(t, PLAN_I32, 0), "");
}

static LLVMValueRef constant(const translator *t, const kir_value *v) {
  if (dtype_is_float(v->dtype)) return LLVMConstReal(type_of(t, v), v->constant.real);
  return LLVMConstInt(type_of(t, v), (unsigned long long)v->constant.integer,
                      v->constant.integer < 0);
}

LLVMValueRef translate_pure(const translator *t, const kir_value *v) {
  LLVMValueRef x = value_of(t, v->args[0]);
  switch (v->op) {
  case KIR_CONST:
  case KIR_SIZE: return constant(t, v);
  case KIR_LANE: return ramp(t, PLAN_I64, v->lanes, 0, 1);
  case KIR_INDEX: return translate_index(t, v->index, v->dtype);
  case KIR_QUOT:
  case KIR_REM: return divide_index(t, v);
  case KIR_ALU:
    return is_polynomial_step(v) ? keep_in_step(t, v, arithmetic(t, v)) : arithmetic(t, v);
  case KIR_BITCAST: return LLVMBuildBitCast(t->b, x, type_of(t, v), "");
  case KIR_DOT: return translate_dot(t, v);
  case KIR_SPLAT: return splat(t, x, v->lanes);
  case KIR_SHUFFLE: return shuffle(t, v);
  case KIR_ANY: return call(t, "llvm.vector.reduce.or", &(LLVMTypeRef){LLVMTypeOf(x)}, 1, &x);
  default: return NULL; // templates are no part of a function
  }
}
