// Which kernels are compiled here. The rest are rare, or gain from LLVM's longer look.
#include "codegen/x86/x86.h"

#include "runtime/system/cpu_features.h"

// A kernel runs a few percent faster or slower than LLVM's. That evens out only over many, and LLVM
// is quick with few. A tracer's plans compile between requests, so they cannot wait even for that.
#define MOST_KERNELS_FOR_LLVM 8
// A loop of fewer turns than this is not worth LLVM's time, whatever is in it.
#define MIN_LONG_LOOP 64

static bool is_narrow(const kir_value *v) { return v->lanes > 1 && dtype_bits(v->dtype) < 32; }

static bool takes_cast(plan_dtype from, plan_dtype to) {
  return !(from == PLAN_U64 && dtype_is_float(to)) && !(dtype_is_float(from) && to == PLAN_U64);
}

static bool takes_arithmetic(const kir_value *v) {
  if (v->alu == OP_CAST) return takes_cast(v->args[0]->dtype, v->dtype);
  if (v->alu == OP_SELECT || v->alu == OP_AND || v->alu == OP_OR || v->alu == OP_XOR ||
      op_is_comparison(v->alu))
    return true;
  if (v->alu == OP_SIN || v->alu == OP_COS || v->dtype == PLAN_BOOL || is_narrow(v)) return false;
  if (dtype_is_float(v->dtype) || (v->alu != OP_DIV && v->alu != OP_FMOD)) return true;
  // A graph's divisor has been through a select. LLVM sees if it is a constant, and multiplies.
  return v->lanes == 1 && !(v->args[1]->op == KIR_ALU && v->args[1]->alu == OP_SELECT &&
                            v->args[1]->args[2]->op == KIR_CONST);
}

// Where a scalar loop chooses, as a scatter or a merge does, LLVM finds when a branch is faster.
static bool is_long_and_chooses_scalars(const kir_value *loop) {
  bool chooses = false;
  VEC_EACH (v, loop->body->values) {
    if ((*v)->lanes > 1) return false;
    chooses |= (*v)->op == KIR_ALU && (*v)->alu == OP_SELECT;
  }
  return chooses && kir_most(loop->index) >= MIN_LONG_LOOP;
}

static bool takes_value(const kir_value *v) {
  if (dtype_is_half(v->dtype)) return false;
  switch (v->op) {
  case KIR_ALU: return takes_arithmetic(v);
  case KIR_QUOT:
  case KIR_REM:
    return v->lanes == 1 || (kir_most(v->index) <= INT32_MAX && v->constant.integer <= INT32_MAX);
  case KIR_LOAD: return !is_narrow(v) || !v->args[0] || v->args[0]->op == KIR_SPLAT;
  case KIR_STORE: return !v->memory->streams;
  case KIR_BITCAST: return v->dtype != PLAN_BOOL && v->args[0]->dtype != PLAN_BOOL;
  case KIR_LOOP: return !is_long_and_chooses_scalars(v);
  case KIR_CONST:
  case KIR_SIZE:
  case KIR_LANE:
  case KIR_INDEX:
  case KIR_SPLAT:
  case KIR_SHUFFLE:
  case KIR_ANY:
  case KIR_PREFETCH:
  case KIR_VAR:
  case KIR_GET:
  case KIR_SET:
  case KIR_TASKS:
  case KIR_IF: return true;
  default: return false;
  }
}

typedef struct findings {
  bool moves_narrow_vectors, has_float_vectors;
} findings;

static bool takes_block(const kir_block *block, findings *found) {
  VEC_EACH (each, block->values) {
    const kir_value *v = *each;
    if (!takes_value(v) || (v->body && !takes_block(v->body, found))) return false;
    found->moves_narrow_vectors |= v->memory && is_narrow(v);
    found->has_float_vectors |= v->lanes > 1 && dtype_is_float(v->dtype);
  }
  return true;
}

bool x86_runs_here(void) {
  cpu_features needed = CPU_AVX2 | CPU_FMA | CPU_BMI2;
  return (cpu_features_here() & needed) == needed;
}

bool x86_serves(const ir_target *target, int kernel_count) {
  return (target->sizes_vary || kernel_count > MOST_KERNELS_FOR_LLVM) && x86_runs_here();
}

bool x86_takes(const kir_function *k) {
  findings found = {0};
  const ir_target *target = k->target;
  if (target->vector_bytes != 32 || target->registers != 16 || !target->has_fma || k->is_tangled)
    return false;
  // Bytes get lanes as wide as floats', which is a waste where there are no floats.
  return takes_block(k->root, &found) && (found.has_float_vectors || !found.moves_narrow_vectors);
}
