#include "codegen/llvm/translate.h"

#include <llvm/Config/llvm-config.h>
#include <string.h>

typedef struct open_loop {
  const struct open_loop *outer;
  int depth; // of its body
  LLVMBasicBlockRef preheader;
} open_loop;

typedef struct translator {
  LLVMContextRef context;
  LLVMModuleRef module;
  LLVMValueRef function;
  LLVMBuilderRef b, entry; // `entry` adds to the function's first block
  LLVMValueRef *values;    // by id
  bool has_fma;
  int avx_bytes;         // as in llvm_target
  const open_loop *loop; // the innermost
} translator;

enum { PARAM_ARGS, PARAM_SCRATCH, PARAM_BEGIN, PARAM_END, PARAM_COUNT };

// ---- Types and constants ----

static LLVMTypeRef int_type(const translator *t, unsigned bits) {
  return LLVMIntTypeInContext(t->context, bits);
}
static LLVMTypeRef pointer_type(const translator *t) {
  return LLVMPointerTypeInContext(t->context, 0);
}

static LLVMTypeRef with_lanes(LLVMTypeRef element, int lanes) {
  return lanes == 1 ? element : LLVMVectorType(element, (unsigned)lanes);
}

// Half floats are their bits, and a bool in memory is a byte.
static LLVMTypeRef stored_type(const translator *t, plan_dtype dtype, int lanes) {
  return with_lanes(dtype == PLAN_F32   ? LLVMFloatTypeInContext(t->context)
                    : dtype == PLAN_F64 ? LLVMDoubleTypeInContext(t->context)
                                        : int_type(t, 8 * (unsigned)plan_dtype_size(dtype)),
                    lanes);
}

static LLVMTypeRef type_of(const translator *t, const kir_value *v) {
  return v->dtype == PLAN_BOOL ? with_lanes(int_type(t, 1), v->lanes)
                               : stored_type(t, v->dtype, v->lanes);
}

static LLVMValueRef integer(const translator *t, plan_dtype dtype, int64_t value) {
  return LLVMConstInt(stored_type(t, dtype, 1), (unsigned long long)value, true);
}

// start, start + step, ...
static LLVMValueRef ramp(const translator *t, plan_dtype dtype, int lanes, int64_t start,
                         int64_t step) {
  LLVMValueRef items[KIR_MAX_LANES];
  for (int i = 0; i < lanes; i++) {
    int64_t value = start + i * step;
    items[i] = integer(t, dtype, dtype == PLAN_I32 ? (int32_t)value : value);
  }
  return lanes == 1 ? integer(t, dtype, dtype == PLAN_I32 ? (int32_t)start : start)
                    : LLVMConstVector(items, (unsigned)lanes);
}

static LLVMValueRef as_vector(const translator *t, LLVMValueRef x) {
  if (LLVMGetTypeKind(LLVMTypeOf(x)) == LLVMVectorTypeKind) return x;
  return LLVMBuildInsertElement(t->b, LLVMGetPoison(LLVMVectorType(LLVMTypeOf(x), 1)), x,
                                integer(t, PLAN_I32, 0), "");
}

static LLVMValueRef splat(const translator *t, LLVMValueRef x, int lanes) {
  if (lanes == 1) return x;
  x = as_vector(t, x);
  return LLVMBuildShuffleVector(t->b, x, x, ramp(t, PLAN_I32, lanes, 0, 0), "");
}

static LLVMValueRef value_of(const translator *t, const kir_value *v) {
  return v ? t->values[v->id] : NULL;
}

static LLVMValueRef call(const translator *t, const char *intrinsic, LLVMTypeRef *overloads,
                         size_t overload_count, LLVMValueRef *args) {
  unsigned id = LLVMLookupIntrinsicID(intrinsic, strlen(intrinsic));
  LLVMValueRef function = LLVMGetIntrinsicDeclaration(t->module, id, overloads, overload_count);
  return LLVMBuildCall2(t->b, LLVMGlobalGetValueType(function), function, args,
                        LLVMCountParams(function), "");
}

// An empty assembly statement, which gives back its operands. LLVM cannot see through it.
static LLVMValueRef pass_through(const translator *t, LLVMTypeRef type, const char *constraints,
                                 LLVMValueRef *operands) {
  LLVMValueRef nothing = LLVMGetInlineAsm(type, "", 0, constraints, strlen(constraints), false,
                                          false, LLVMInlineAsmDialectATT, false);
  return LLVMBuildCall2(t->b, type, nothing, operands, LLVMCountParamTypes(type), "");
}

// ---- Indices ----

// The scalar terms are summed first, outermost loop first, so that the sum's start is loop
// invariant.
static LLVMValueRef sum_terms(const translator *t, const kir_index *index, plan_dtype dtype,
                              int64_t constant) {
  LLVMValueRef sum = ramp(t, dtype, 1, constant, 0);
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

static LLVMValueRef index_value(const translator *t, const kir_index *index, plan_dtype dtype) {
  return sum_terms(t, index, dtype, index->constant);
}

static LLVMValueRef divide_index(const translator *t, const kir_value *v) {
  plan_dtype dtype = v->lanes > 1 && kir_most(v->index) <= INT32_MAX ? PLAN_I32 : PLAN_I64;
  LLVMValueRef result =
      LLVMBuildBinOp(t->b, v->op == KIR_QUOT ? LLVMUDiv : LLVMURem, index_value(t, v->index, dtype),
                     ramp(t, dtype, v->lanes, v->constant.integer, 0), "");
  return LLVMBuildIntCast2(t->b, result, type_of(t, v), false, "");
}

// ---- Arithmetic ----

static LLVMValueRef convert(const translator *t, const kir_value *v) {
  plan_dtype from = v->args[0]->dtype, to = v->dtype;
  LLVMValueRef x = value_of(t, v->args[0]);
  LLVMTypeRef type = type_of(t, v);
  bool is_signed = from == PLAN_I32 || from == PLAN_I64;
  if (dtype_is_float(from) && dtype_is_float(to)) return LLVMBuildFPCast(t->b, x, type, "");
  if (dtype_is_float(to))
    return LLVMBuildCast(t->b, is_signed ? LLVMSIToFP : LLVMUIToFP, x, type, "");
  if (!dtype_is_float(from)) return LLVMBuildIntCast2(t->b, x, type, is_signed, "");
  return LLVMBuildFreeze(
      t->b, LLVMBuildCast(t->b, to == PLAN_U8 ? LLVMFPToUI : LLVMFPToSI, x, type, ""), "");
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
  int as = dtype_is_float(dtype)                    ? AS_FLOAT
           : dtype == PLAN_I32 || dtype == PLAN_I64 ? AS_SIGNED
                                                    : AS_UNSIGNED;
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
  static const char *const constraints[MOST_PARTS + 1] = {
      [2] = "=v,=v,0,1", [4] = "=v,=v,=v,=v,0,1,2,3"};
  if (!t->avx_bytes) return x;
  int lanes = t->avx_bytes / (int)plan_dtype_size(v->dtype), count = v->lanes / lanes;
  if (v->lanes % lanes || count > MOST_PARTS || !constraints[count]) return x;
  LLVMValueRef parts[MOST_PARTS];
  LLVMTypeRef types[MOST_PARTS];
  for (int i = 0; i < count; i++) {
    parts[i] =
        LLVMBuildShuffleVector(t->b, x, x, ramp(t, PLAN_I32, lanes, (int64_t)i * lanes, 1), "");
    types[i] = LLVMTypeOf(parts[i]);
  }
  LLVMTypeRef type = LLVMFunctionType(LLVMStructTypeInContext(t->context, types, count, false),
                                      types, count, false);
  LLVMValueRef all = pass_through(t, type, constraints[count], parts);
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

static LLVMValueRef bitcast(const translator *t, const kir_value *v) {
  LLVMValueRef x = value_of(t, v->args[0]);
  if (dtype_is_half(v->dtype) || dtype_is_half(v->args[0]->dtype))
    return LLVMBuildIntCast2(t->b, x, type_of(t, v), false, "");
  return LLVMBuildBitCast(t->b, x, type_of(t, v), "");
}

static LLVMValueRef shuffle(const translator *t, const kir_value *v) {
  LLVMValueRef picks[KIR_MAX_LANES];
  for (int i = 0; i < v->lanes; i++) picks[i] = integer(t, PLAN_I32, v->picks[i]);
  LLVMValueRef a = as_vector(t, value_of(t, v->args[0])), b = as_vector(t, value_of(t, v->args[1]));
  LLVMValueRef result =
      LLVMBuildShuffleVector(t->b, a, b, LLVMConstVector(picks, (unsigned)v->lanes), "");
  return v->lanes > 1 ? result : LLVMBuildExtractElement(t->b, result, integer(t, PLAN_I32, 0), "");
}

// ---- Memory ----

static LLVMValueRef step_by(const translator *t, const kir_value *v, LLVMValueRef pointer,
                            LLVMValueRef count) {
  return LLVMBuildGEP2(t->b, stored_type(t, v->memory->dtype, 1), pointer, &count, 1, "");
}

// The LLVM block from which the outermost loop that `atom` does not vary in is entered; or NULL.
static LLVMBasicBlockRef preheader_for(const translator *t, const kir_value *atom) {
  int depth = (atom->body ? atom->body : atom->block)->depth;
  LLVMBasicBlockRef outermost = NULL;
  for (const open_loop *loop = t->loop; loop && loop->depth > depth; loop = loop->outer)
    outermost = loop->preheader;
  return outermost;
}

// Adds the terms that can be added in one preheader, or with NULL, those that cannot in any.
static LLVMValueRef add_terms(const translator *t, const kir_value *v, LLVMValueRef pointer,
                              LLVMBasicBlockRef preheader) {
  LLVMBasicBlockRef here = LLVMGetInsertBlock(t->b);
  if (preheader) LLVMPositionBuilderBefore(t->b, LLVMGetBasicBlockTerminator(preheader));
  for (int i = 0; i < v->index->count; i++) {
    const struct kir_term *term = &v->index->terms[i];
    if (preheader_for(t, term->atom) != preheader) continue;
    LLVMValueRef scale = integer(t, PLAN_I64, term->scale);
    pointer = step_by(t, v, pointer, LLVMBuildMul(t->b, value_of(t, term->atom), scale, ""));
  }
  LLVMPositionBuilderAtEnd(t->b, here);
  return pointer;
}

static LLVMValueRef add_outer_terms(const translator *t, const kir_value *v, LLVMValueRef base,
                                    const open_loop *loop) {
  return loop ? add_terms(t, v, add_outer_terms(t, v, base, loop->outer), loop->preheader) : base;
}

// Where the access's first lane would be without its irregular part.
static LLVMValueRef address(const translator *t, const kir_value *v) {
  const kir_memory *memory = v->memory;
  LLVMValueRef base = LLVMGetParam(t->function, memory->arg < 0 ? PARAM_SCRATCH : PARAM_ARGS);
  LLVMValueRef offset = integer(t, PLAN_I64, memory->arg < 0 ? memory->offset : memory->arg);
  base = LLVMBuildGEP2(t->entry, memory->arg < 0 ? int_type(t, 8) : pointer_type(t), base, &offset,
                       1, "");
  if (memory->arg >= 0) base = LLVMBuildLoad2(t->entry, pointer_type(t), base, "");
  base = add_terms(t, v, add_outer_terms(t, v, base, t->loop), NULL);
  return v->index->constant ? step_by(t, v, base, integer(t, PLAN_I64, v->index->constant)) : base;
}

static LLVMValueRef lane_address(const translator *t, const kir_value *v, LLVMValueRef first,
                                 int lane) {
  LLVMValueRef at = step_by(t, v, first, integer(t, PLAN_I64, lane * v->constant.integer));
  if (!v->args[1]) return at;
  return step_by(
      t, v, at,
      LLVMBuildExtractElement(t->b, value_of(t, v->args[1]), integer(t, PLAN_I32, lane), ""));
}

static bool is_contiguous(const kir_value *v) {
  return v->lanes == 1 || (v->constant.integer == 1 && !v->args[1]);
}

static LLVMValueRef aligned(LLVMValueRef access, const kir_value *v) {
  LLVMSetAlignment(access, (unsigned)plan_dtype_size(v->memory->dtype));
  return access;
}

// LLVM 22 dropped the alignment operand of the masked intrinsics.
static LLVMValueRef load_masked(const translator *t, const kir_value *v, LLVMValueRef first) {
  LLVMTypeRef type = stored_type(t, v->dtype, v->lanes);
  LLVMValueRef args[] = {first, integer(t, PLAN_I32, (int64_t)plan_dtype_size(v->dtype)),
                         value_of(t, v->args[0]), LLVMConstNull(type)};
  if (LLVM_VERSION_MAJOR >= 22) memmove(args + 1, args + 2, 2 * sizeof(LLVMValueRef));
  return call(t, "llvm.masked.load", (LLVMTypeRef[]){type, pointer_type(t)}, 2, args);
}

// A lane that is masked off reads the list of args instead, which is always there.
static LLVMValueRef load_lane(const translator *t, const kir_value *v, LLVMValueRef at, int lane) {
  LLVMTypeRef type = stored_type(t, v->dtype, 1);
  LLVMValueRef mask = value_of(t, v->args[0]);
  if (!mask) return aligned(LLVMBuildLoad2(t->b, type, at, ""), v);
  if (v->lanes > 1) mask = LLVMBuildExtractElement(t->b, mask, integer(t, PLAN_I32, lane), "");
  at = LLVMBuildSelect(t->b, mask, at, LLVMGetParam(t->function, PARAM_ARGS), "");
  return aligned(LLVMBuildLoad2(t->b, type, at, ""), v);
}

static LLVMValueRef load(const translator *t, const kir_value *v) {
  LLVMTypeRef type = stored_type(t, v->dtype, v->lanes);
  LLVMValueRef first = address(t, v), result = LLVMGetPoison(type);
  if (v->lanes == 1)
    result = load_lane(t, v, first, 0);
  else if (is_contiguous(v))
    result =
        v->args[0] ? load_masked(t, v, first) : aligned(LLVMBuildLoad2(t->b, type, first, ""), v);
  else
    for (int i = 0; i < v->lanes; i++)
      result =
          LLVMBuildInsertElement(t->b, result, load_lane(t, v, lane_address(t, v, first, i), i),
                                 integer(t, PLAN_I32, i), "");
  return v->dtype == PLAN_BOOL ? LLVMBuildICmp(t->b, LLVMIntNE, result, LLVMConstNull(type), "")
                               : result;
}

static LLVMBasicBlockRef new_block(const translator *t) {
  return LLVMAppendBasicBlockInContext(t->context, t->function, "");
}

// Streaming stores need an alignment that the caller's buffers usually have, but need not.
static void store_streamed(const translator *t, const kir_value *v, LLVMValueRef x,
                           LLVMValueRef at) {
  enum { STREAM_ALIGNMENT = 16 };
  LLVMBasicBlockRef streamed = new_block(t), plain = new_block(t), after = new_block(t);
  LLVMValueRef low_bits = LLVMBuildAnd(t->b, LLVMBuildPtrToInt(t->b, at, int_type(t, 64), ""),
                                       integer(t, PLAN_I64, STREAM_ALIGNMENT - 1), "");
  LLVMBuildCondBr(t->b, LLVMBuildIsNull(t->b, low_bits, ""), streamed, plain);
  LLVMPositionBuilderAtEnd(t->b, streamed);
  LLVMValueRef store = LLVMBuildStore(t->b, x, at);
  LLVMMetadataRef one = LLVMValueAsMetadata(integer(t, PLAN_I32, 1));
  LLVMSetAlignment(store, STREAM_ALIGNMENT);
  LLVMSetMetadata(
      store, LLVMGetMDKindIDInContext(t->context, "nontemporal", (unsigned)strlen("nontemporal")),
      LLVMMetadataAsValue(t->context, LLVMMDNodeInContext2(t->context, &one, 1)));
  LLVMBuildBr(t->b, after);
  LLVMPositionBuilderAtEnd(t->b, plain);
  aligned(LLVMBuildStore(t->b, x, at), v);
  LLVMBuildBr(t->b, after);
  LLVMPositionBuilderAtEnd(t->b, after);
}

static void store(const translator *t, const kir_value *v) {
  LLVMValueRef first = address(t, v), x = value_of(t, v->args[2]);
  if (v->dtype == PLAN_BOOL) x = LLVMBuildZExt(t->b, x, stored_type(t, PLAN_BOOL, v->lanes), "");
  if (is_contiguous(v) && v->memory->streams && v->lanes * plan_dtype_size(v->dtype) % 16 == 0)
    store_streamed(t, v, x, first);
  else if (is_contiguous(v))
    aligned(LLVMBuildStore(t->b, x, first), v);
  for (int i = 0; !is_contiguous(v) && i < v->lanes; i++) {
    LLVMValueRef lane = LLVMBuildExtractElement(t->b, x, integer(t, PLAN_I32, i), "");
    aligned(LLVMBuildStore(t->b, lane, lane_address(t, v, first, i)), v);
  }
}

static void prefetch(const translator *t, const kir_value *v) {
  enum { FOR_READING = 0, INTO_L2 = 2, OF_DATA = 1 };
  LLVMValueRef args[] = {address(t, v), integer(t, PLAN_I32, FOR_READING),
                         integer(t, PLAN_I32, INTO_L2), integer(t, PLAN_I32, OF_DATA)};
  call(t, "llvm.prefetch", &(LLVMTypeRef){pointer_type(t)}, 1, args);
}

// ---- Control flow ----

static void translate_block(const translator *t, const kir_block *block);

// LLVM's search for the best induction variables takes a third of the compile time, and addresses
// are already summed outside the loops. So it is not shown how a turn goes.
static LLVMValueRef hide_turn(const translator *t, LLVMValueRef turn) {
  LLVMTypeRef type = LLVMTypeOf(turn);
  return pass_through(t, LLVMFunctionType(type, &type, 1, false), "=r,0", &turn);
}

static void translate_loop(const translator *t, const kir_value *v) {
  bool is_tasks = v->op == KIR_TASKS;
  if (kir_is_fixed(v->index) && v->index->constant == 1) {
    translate_block(t, v->body);
    return;
  }
  LLVMValueRef begin = is_tasks ? LLVMGetParam(t->function, PARAM_BEGIN) : integer(t, PLAN_I64, 0);
  LLVMValueRef end =
      is_tasks ? LLVMGetParam(t->function, PARAM_END) : index_value(t, v->index, PLAN_I64);
  LLVMBasicBlockRef before = LLVMGetInsertBlock(t->b), body = new_block(t), after = new_block(t);
  if (kir_least(v->index) > 0)
    LLVMBuildBr(t->b, body);
  else
    LLVMBuildCondBr(t->b, LLVMBuildICmp(t->b, LLVMIntSLT, begin, end, ""), body, after);

  LLVMPositionBuilderAtEnd(t->b, body);
  LLVMValueRef phi = LLVMBuildPhi(t->b, LLVMTypeOf(begin), "");
  LLVMValueRef turn = t->values[v->id] = hide_turn(t, phi);
  translator inside = *t;
  inside.loop = &(open_loop){t->loop, v->body->depth, before};
  translate_block(&inside, v->body);
  LLVMValueRef next = LLVMBuildNSWAdd(t->b, turn, integer(t, PLAN_I64, 1), "");
  LLVMAddIncoming(phi, (LLVMValueRef[]){begin, next},
                  (LLVMBasicBlockRef[]){before, LLVMGetInsertBlock(t->b)}, 2);
  LLVMBuildCondBr(t->b, LLVMBuildICmp(t->b, LLVMIntNE, next, end, ""), body, after);
  LLVMMoveBasicBlockAfter(after, LLVMGetInsertBlock(t->b));
  LLVMPositionBuilderAtEnd(t->b, after);
}

static void translate_if(const translator *t, const kir_value *v) {
  LLVMBasicBlockRef body = new_block(t), after = new_block(t);
  LLVMBuildCondBr(t->b, value_of(t, v->args[0]), body, after);
  LLVMPositionBuilderAtEnd(t->b, body);
  translate_block(t, v->body);
  LLVMBuildBr(t->b, after);
  LLVMMoveBasicBlockAfter(after, LLVMGetInsertBlock(t->b));
  LLVMPositionBuilderAtEnd(t->b, after);
}

static LLVMValueRef constant(const translator *t, const kir_value *v) {
  if (dtype_is_float(v->dtype)) return LLVMConstReal(type_of(t, v), v->constant.real);
  return LLVMConstInt(type_of(t, v), (unsigned long long)v->constant.integer,
                      v->constant.integer < 0);
}

static void translate_value(const translator *t, const kir_value *v) {
  LLVMValueRef *out = &t->values[v->id], x = value_of(t, v->args[0]);
  switch (v->op) {
  case KIR_CONST: *out = constant(t, v); break;
  case KIR_LANE: *out = ramp(t, PLAN_I64, v->lanes, 0, 1); break;
  case KIR_INDEX: *out = index_value(t, v->index, v->dtype); break;
  case KIR_QUOT:
  case KIR_REM: *out = divide_index(t, v); break;
  case KIR_ALU:
    *out = arithmetic(t, v);
    if (is_polynomial_step(v)) *out = keep_in_step(t, v, *out);
    break;
  case KIR_BITCAST: *out = bitcast(t, v); break;
  case KIR_SPLAT: *out = splat(t, x, v->lanes); break;
  case KIR_SHUFFLE: *out = shuffle(t, v); break;
  case KIR_ANY:
    *out = call(t, "llvm.vector.reduce.or", &(LLVMTypeRef){LLVMTypeOf(x)}, 1, &x);
    break;
  case KIR_LOAD: *out = load(t, v); break;
  case KIR_STORE: store(t, v); break;
  case KIR_PREFETCH: prefetch(t, v); break;
  case KIR_VAR: *out = LLVMBuildAlloca(t->entry, type_of(t, v), ""); break;
  case KIR_GET: *out = LLVMBuildLoad2(t->b, type_of(t, v), x, ""); break;
  case KIR_SET: LLVMBuildStore(t->b, value_of(t, v->args[1]), x); break;
  case KIR_LOOP:
  case KIR_TASKS: translate_loop(t, v); break;
  case KIR_IF: translate_if(t, v); break;
  default: break; // templates are no part of a function
  }
}

static void translate_block(const translator *t, const kir_block *block) {
  VEC_EACH (v, block->values) translate_value(t, *v);
}

static void add_attribute(const translator *t, const char *name, const char *value) {
  unsigned length = (unsigned)strlen(name);
  LLVMAttributeRef attribute =
      value ? LLVMCreateStringAttribute(t->context, name, length, value, (unsigned)strlen(value))
            : LLVMCreateEnumAttribute(t->context, LLVMGetEnumAttributeKindForName(name, length), 0);
  LLVMAddAttributeAtIndex(t->function, (LLVMAttributeIndex)LLVMAttributeFunctionIndex, attribute);
}

LLVMValueRef llvm_translate(LLVMModuleRef module, const llvm_target *target, const kir_function *k,
                            const char *name, LLVMValueRef *values) {
  LLVMContextRef context = LLVMGetModuleContext(module);
  translator t = {context,
                  module,
                  NULL,
                  LLVMCreateBuilderInContext(context),
                  LLVMCreateBuilderInContext(context),
                  values,
                  k->target->has_fma,
                  target->avx_bytes};
  LLVMTypeRef params[PARAM_COUNT] = {pointer_type(&t), pointer_type(&t), int_type(&t, 64),
                                     int_type(&t, 64)};
  t.function = LLVMAddFunction(
      module, name, LLVMFunctionType(LLVMVoidTypeInContext(context), params, PARAM_COUNT, false));
  add_attribute(&t, "nounwind", NULL);
  add_attribute(&t, "prefer-vector-width", "512"); // or LLVM halves AVX-512 vectors
  add_attribute(&t, "min-legal-vector-width", "512");

  LLVMBasicBlockRef entry = new_block(&t), start = new_block(&t);
  LLVMPositionBuilderAtEnd(t.entry, entry);
  LLVMPositionBuilderAtEnd(t.b, start);
  translate_block(&t, k->root);
  VEC_EACH (memory, k->memories) // other threads see streamed stores only after a fence
    if ((*memory)->streams)
      LLVMBuildFence(t.b, LLVMAtomicOrderingSequentiallyConsistent, false, "");
  LLVMBuildRetVoid(t.b);
  LLVMBuildBr(t.entry, start);
  LLVMDisposeBuilder(t.b);
  LLVMDisposeBuilder(t.entry);
  return t.function;
}
