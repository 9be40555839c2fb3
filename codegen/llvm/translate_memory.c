// The kernel IR's loads and stores, in LLVM IR. Each term of an address is added outside all the
// loops that it doesn't vary in.
#include "codegen/llvm/translator.h"

#include <llvm/Config/llvm-config.h>

// ---- Addresses ----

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

// ---- Accesses ----

static bool is_contiguous(const kir_value *v) {
  return v->lanes == 1 || (v->constant.integer == 1 && !v->args[1]);
}

// A weight that is only read may lie anywhere in a mapped file.
static unsigned alignment_of(const kir_value *v) {
  return v->op == KIR_LOAD && v->memory->arg >= 0 ? 1 : (unsigned)plan_dtype_size(v->memory->dtype);
}

static LLVMValueRef aligned(LLVMValueRef access, const kir_value *v) {
  LLVMSetAlignment(access, alignment_of(v));
  return access;
}

// LLVM 22 dropped the alignment operand of the masked intrinsics.
static LLVMValueRef load_masked(const translator *t, const kir_value *v, LLVMValueRef first) {
  LLVMTypeRef type = stored_type(t, v->dtype, v->lanes);
  LLVMValueRef args[] = {first, integer(t, PLAN_I32, alignment_of(v)), value_of(t, v->args[0]),
                         LLVMConstNull(type)};
  if (LLVM_VERSION_MAJOR >= 22) memmove(args + 1, args + 2, 2 * sizeof(LLVMValueRef));
  return call(t, "llvm.masked.load", (LLVMTypeRef[]){type, pointer_type(t)}, 2, args);
}

// Before AVX-512, lanes of under 4 bytes are masked by a branch each. Mostly all are alike.
static LLVMValueRef load_masked_narrow(const translator *t, const kir_value *v,
                                       LLVMValueRef first) {
  LLVMTypeRef type = stored_type(t, v->dtype, v->lanes);
  if (v->args[0]->op == KIR_SPLAT) {
    LLVMValueRef zeros = LLVMBuildAlloca(t->entry, type, "");
    LLVMBuildStore(t->entry, LLVMConstNull(type), zeros);
    first = LLVMBuildSelect(t->b, value_of(t, v->args[0]->args[0]), first, zeros, "");
    return aligned(LLVMBuildLoad2(t->b, type, first, ""), v);
  }
  LLVMBasicBlockRef ways[] = {new_block(t), new_block(t)}, after = new_block(t);
  LLVMValueRef off = LLVMBuildNot(t->b, value_of(t, v->args[0]), ""), loaded[2];
  off = LLVMBuildBitCast(t->b, off, int_type(t, (unsigned)v->lanes), "");
  LLVMBuildCondBr(t->b, LLVMBuildIsNull(t->b, off, ""), ways[0], ways[1]);
  for (int i = 0; i < 2; i++) {
    LLVMPositionBuilderAtEnd(t->b, ways[i]);
    loaded[i] = i ? load_masked(t, v, first) : aligned(LLVMBuildLoad2(t->b, type, first, ""), v);
    LLVMBuildBr(t->b, after);
  }
  LLVMPositionBuilderAtEnd(t->b, after);
  LLVMValueRef either = LLVMBuildPhi(t->b, type, "");
  LLVMAddIncoming(either, loaded, ways, 2);
  return either;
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

LLVMValueRef translate_load(const translator *t, const kir_value *v) {
  LLVMTypeRef type = stored_type(t, v->dtype, v->lanes);
  LLVMValueRef first = address(t, v), result = LLVMGetPoison(type);
  if (v->lanes == 1)
    result = load_lane(t, v, first, 0);
  else if (is_contiguous(v) && v->args[0] && plan_dtype_size(v->dtype) < 4 &&
           !(t->extensions & CPU_AVX512BW))
    result = load_masked_narrow(t, v, first);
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

static void store_masked(const translator *t, const kir_value *v, LLVMValueRef x, LLVMValueRef at) {
  if (!is_contiguous(v)) {
    LLVMValueRef offsets = ramp(t, PLAN_I64, v->lanes, 0, v->constant.integer);
    if (v->args[1]) offsets = LLVMBuildAdd(t->b, offsets, value_of(t, v->args[1]), "");
    at = step_by(t, v, at, offsets);
  }
  LLVMValueRef args[] = {x, at, integer(t, PLAN_I32, (int64_t)plan_dtype_size(v->dtype)),
                         value_of(t, v->args[0])};
  if (LLVM_VERSION_MAJOR >= 22) args[2] = args[3];
  call(t, is_contiguous(v) ? "llvm.masked.store" : "llvm.masked.scatter",
       (LLVMTypeRef[]){LLVMTypeOf(x), LLVMTypeOf(at)}, 2, args);
}

void translate_store(const translator *t, const kir_value *v) {
  LLVMValueRef first = address(t, v), x = value_of(t, v->args[2]);
  if (v->dtype == PLAN_BOOL) x = LLVMBuildZExt(t->b, x, stored_type(t, PLAN_BOOL, v->lanes), "");
  if (v->args[0]) {
    store_masked(t, v, x, first);
    return;
  }
  if (is_contiguous(v) && v->memory->streams && v->lanes * plan_dtype_size(v->dtype) % 16 == 0)
    store_streamed(t, v, x, first);
  else if (is_contiguous(v))
    aligned(LLVMBuildStore(t->b, x, first), v);
  for (int i = 0; !is_contiguous(v) && i < v->lanes; i++) {
    LLVMValueRef lane = LLVMBuildExtractElement(t->b, x, integer(t, PLAN_I32, i), "");
    aligned(LLVMBuildStore(t->b, lane, lane_address(t, v, first, i)), v);
  }
}

void translate_prefetch(const translator *t, const kir_value *v) {
  enum { FOR_READING = 0, INTO_L2 = 2, OF_DATA = 1 };
  LLVMValueRef args[] = {address(t, v), integer(t, PLAN_I32, FOR_READING),
                         integer(t, PLAN_I32, INTO_L2), integer(t, PLAN_I32, OF_DATA)};
  call(t, "llvm.prefetch", &(LLVMTypeRef){pointer_type(t)}, 1, args);
}
