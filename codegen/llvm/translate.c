// A kernel's function and its control flow, in LLVM IR.
#include "codegen/llvm/translator.h"
#include "codegen/maths/maths.h"

// ---- Control flow ----

static void translate_block(const translator *t, const kir_block *block);

// LLVM's search for the best induction variables takes a third of the compile time, and addresses
// are already summed outside the loops. So it is not shown how a turn goes.
static LLVMValueRef hide_turn(const translator *t, LLVMValueRef turn) {
  LLVMTypeRef type = LLVMTypeOf(turn);
  return pass_through(t, LLVMFunctionType(type, &type, 1, false), "=r,0", &turn);
}

static bool breaks_out(const kir_block *block) {
  for (int i = 0; i < block->values.count; i++) {
    const kir_value *v = block->values.items[i];
    if (v->op == KIR_BREAK || (v->op == KIR_IF && breaks_out(v->body))) return true;
  }
  return false;
}

static void translate_loop(const translator *t, const kir_value *v) {
  bool is_tasks = v->op == KIR_TASKS;
  if (kir_is_fixed(v->index) && v->index->constant == 1 && !breaks_out(v->body)) {
    t->values[v->id] = integer(t, PLAN_I64, 0);
    translate_block(t, v->body);
    return;
  }
  LLVMValueRef begin = is_tasks ? LLVMGetParam(t->function, PARAM_BEGIN) : integer(t, PLAN_I64, 0);
  LLVMValueRef end =
      is_tasks ? LLVMGetParam(t->function, PARAM_END) : translate_index(t, v->index, PLAN_I64);
  LLVMBasicBlockRef before = LLVMGetInsertBlock(t->b), body = new_block(t), after = new_block(t);
  if (kir_least(v->index) > 0)
    LLVMBuildBr(t->b, body);
  else
    LLVMBuildCondBr(t->b, LLVMBuildICmp(t->b, LLVMIntSLT, begin, end, ""), body, after);

  LLVMPositionBuilderAtEnd(t->b, body);
  LLVMValueRef phi = LLVMBuildPhi(t->b, LLVMTypeOf(begin), "");
  LLVMValueRef turn = t->values[v->id] = hide_turn(t, phi);
  translator inside = *t;
  inside.loop = &(open_loop){t->loop, v->body->depth, before, after};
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

static void translate_break(const translator *t, const kir_value *v) {
  LLVMBasicBlockRef rest = new_block(t);
  // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a loop with a break stays a loop
  LLVMBuildCondBr(t->b, value_of(t, v->args[0]), t->loop->after, rest);
  LLVMPositionBuilderAtEnd(t->b, rest);
}

#define FAR_ANGLES "far_angles"

static LLVMTypeRef kernel_type(const translator *t) {
  LLVMTypeRef params[PARAM_COUNT] = {pointer_type(t), pointer_type(t), int_type(t, 64),
                                     int_type(t, 64)};
  return LLVMFunctionType(LLVMVoidTypeInContext(t->context), params, PARAM_COUNT, false);
}

static LLVMValueRef function_named(const translator *t, const char *name) {
  LLVMValueRef declared = LLVMGetNamedFunction(t->module, name);
  return declared ? declared : LLVMAddFunction(t->module, name, kernel_type(t));
}

// All of a kernel's calls share one array on the stack.
static LLVMValueRef translate_far_angle(const translator *t, const kir_value *v) {
  LLVMTypeRef element = stored_type(t, PLAN_F64, 1);
  if (!*t->angles)
    *t->angles = LLVMBuildAlloca(t->entry, LLVMArrayType2(element, MATHS_FAR_SCRATCH), "");
  LLVMSetAlignment(LLVMBuildStore(t->b, value_of(t, v->args[0]), *t->angles), sizeof(double));
  LLVMValueRef args[PARAM_COUNT] = {LLVMConstNull(pointer_type(t)), *t->angles,
                                    integer(t, PLAN_I64, 0), integer(t, PLAN_I64, v->lanes)};
  LLVMBuildCall2(t->b, kernel_type(t), function_named(t, FAR_ANGLES), args, PARAM_COUNT, "");
  LLVMValueRef first = integer(t, PLAN_I64, v->alu == OP_COS ? KIR_MAX_LANES : 0);
  LLVMValueRef result = LLVMBuildLoad2(t->b, type_of(t, v),
                                       LLVMBuildGEP2(t->b, element, *t->angles, &first, 1, ""), "");
  LLVMSetAlignment(result, sizeof(double));
  return result;
}

static void translate_value(const translator *t, const kir_value *v) {
  LLVMValueRef *out = &t->values[v->id], x = value_of(t, v->args[0]);
  switch (v->op) {
  case KIR_LOAD: *out = translate_load(t, v); break;
  case KIR_STORE: translate_store(t, v); break;
  case KIR_PREFETCH: translate_prefetch(t, v); break;
  case KIR_VAR: *out = LLVMBuildAlloca(t->entry, type_of(t, v), ""); break;
  case KIR_GET: *out = LLVMBuildLoad2(t->b, type_of(t, v), x, ""); break;
  case KIR_SET: LLVMBuildStore(t->b, value_of(t, v->args[1]), x); break;
  case KIR_LOOP:
  case KIR_TASKS: translate_loop(t, v); break;
  case KIR_IF: translate_if(t, v); break;
  case KIR_BREAK: translate_break(t, v); break;
  default:
    *out = v->alu == OP_SIN || v->alu == OP_COS ? translate_far_angle(t, v) : translate_pure(t, v);
  }
}

static void translate_block(const translator *t, const kir_block *block) {
  VEC_EACH (v, block->values) translate_value(t, *v);
}

// ---- The function ----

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
                  target->avx_bytes,
                  target->extensions,
                  k->target->byte_dot};
  t.angles = &(LLVMValueRef){NULL};
  t.function = function_named(&t, name);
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

// It has no symbol, and is cold, so that kernels save their registers only on the way to it.
LLVMValueRef llvm_translate_far_angles(LLVMModuleRef module, const llvm_target *target,
                                       const kir_function *routine, LLVMValueRef *values) {
  if (!LLVMGetNamedFunction(module, FAR_ANGLES)) return NULL;
  translator t = {LLVMGetModuleContext(module),
                  .function = llvm_translate(module, target, routine, FAR_ANGLES, values)};
  LLVMSetLinkage(t.function, LLVMPrivateLinkage);
  add_attribute(&t, "cold", NULL);
  add_attribute(&t, "noinline", NULL);
  add_attribute(&t, "optnone", NULL); // it is compiled far more often than it runs
  return t.function;
}
