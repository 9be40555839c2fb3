#include "codegen/common/recipe.h"

#include "codegen/common/elementwise.h"
#include "codegen/maths/maths.h"

kir_value *recipe_math(kir_function *k, ir_op op, plan_dtype dtype, kir_value *const args[3]) {
  return kir_make(k, (kir_value){KIR_MATH, op, dtype, 1, {args[0], args[1], args[2]}});
}

static void add_effect(recipe *b, effect e) {
  VEC_PUSH(b->k->arena, b->effects, e);
  b->passes = (int)max_i64(b->passes, e.pass + 1);
}

static kir_value *add_effect_with_result(recipe *b, effect e) {
  add_effect(b, e);
  return kir_make(b->k,
                  (kir_value){KIR_RESULT, .dtype = e.value->dtype, .lanes = 1,
                              .constant.integer = b->effects.count - 1, .axes = e.value->axes});
}

void recipe_store(recipe *b, int pass, const kir_memory *memory, kir_index index,
                  kir_value *value) {
  add_effect(b, (effect){EFFECT_STORE, pass, value, memory, index});
}

kir_value *recipe_reduce(recipe *b, int pass, ir_op combiner, kir_value *value) {
  return add_effect_with_result(b, (effect){EFFECT_REDUCE, pass, value, .combiner = combiner});
}

kir_value *recipe_keep(recipe *b, int pass, kir_value *value) {
  return add_effect_with_result(b, (effect){EFFECT_KEEP, pass, value});
}

void recipe_check(recipe *b, int pass, const kir_memory *status, kir_value *value, int number,
                  int64_t count) {
  add_effect(
      b, (effect){EFFECT_CHECK, pass, value, status, .check_number = number, .check_count = count});
}

// ---- Instances ----

static int slot_of(const recipe *b, const kir_value *v) {
  return v->id - b->block->values.items[0]->id;
}

instance instance_new(const recipe *b, const kir_index *at) {
  int slots = b->block->values.count ? slot_of(b, VEC_LAST(b->block->values)) + 1 : 0;
  return (instance){b, at, .values = ARENA_NEW(b->k->arena, kir_value *, slots),
                    .indices = ARENA_NEW(b->k->arena, kir_index *, slots)};
}

void instance_set(instance *in, const kir_value *v, kir_value *value) {
  in->values[slot_of(in->recipe, v)] = value;
}

static kir_index instance_atom(instance *in, kir_value *atom) {
  kir_function *k = in->recipe->k;
  if (atom->block == in->recipe->block && atom->op == KIR_AXIS)
    return in->at[atom->constant.integer];
  if (atom->block != in->recipe->block) return kir_atom(atom);
  if (atom->op != KIR_QUOT && atom->op != KIR_REM) return kir_index_of(k, instance_value(in, atom));
  kir_index **known = &in->indices[slot_of(in->recipe, atom)];
  if (!*known) {
    kir_index made = (atom->op == KIR_QUOT ? kir_div : kir_mod)(k, instance_index(in, atom->index),
                                                                atom->constant.integer);
    *known = arena_copy(k->arena, &made, sizeof made);
  }
  return **known;
}

kir_index instance_index(instance *in, const kir_index *index) {
  kir_index sum = kir_fixed(index->constant);
  for (int i = 0; i < index->count; i++)
    sum = kir_add_scaled(in->recipe->k, sum, instance_atom(in, index->terms[i].atom),
                         index->terms[i].scale);
  return sum;
}

static bool is_math(const kir_value *v, ir_op op) { return v->op == KIR_MATH && v->alu == op; }

// Whether v is a negated square; or as in a softmax, some x less the largest x of its row, or less
// a maximum of that.
static bool is_never_positive(const recipe *b, const kir_value *v) {
  if (is_math(v, OP_NEG))
    return is_math(v->args[0], OP_MUL) && v->args[0]->args[0] == v->args[0]->args[1];
  if (v->op == KIR_RESULT && b->effects.items[v->constant.integer].kind == EFFECT_KEEP)
    v = b->effects.items[v->constant.integer].value;
  if (!is_math(v, OP_SUB)) return false;
  const kir_value *peak = is_math(v->args[1], OP_MAX) ? v->args[1]->args[0] : v->args[1];
  const effect *source = peak->op == KIR_RESULT ? &b->effects.items[peak->constant.integer] : NULL;
  return source && source->kind == EFFECT_REDUCE && source->combiner == OP_MAX &&
         source->value == v->args[0];
}

// As in a sigmoid.
static bool is_exp_plus_one(const kir_value *v) {
  return is_math(v, OP_ADD) && !dtype_is_half(v->dtype) && is_math(v->args[0], OP_EXP) &&
         v->args[1]->op == KIR_CONST && v->args[1]->constant.real == 1;
}

static bool is_settled(const kir_value *x, bool answer) {
  return x && x->op == KIR_CONST && x->dtype == PLAN_BOOL && !x->constant.integer != answer;
}

static kir_value *emit_instance(instance *in, const kir_value *v) {
  kir_function *k = in->recipe->k;
  if (is_exp_plus_one(v) && !k->target->has_thread_blocks)
    return maths_exp_plus_one(k, instance_value(in, v->args[0]->args[0]));
  kir_value *args[3] = {NULL};
  // A test that has been set leaves no mask and no select.
  for (int i = 0; i < 3 && v->args[i]; i++) {
    if (v->alu == OP_SELECT && is_settled(args[0], false)) return instance_value(in, v->args[2]);
    args[i] = instance_value(in, v->args[i]);
    if (v->alu == OP_AND && is_settled(args[i], false)) return args[i];
  }
  if (is_settled(args[0], true) && (v->alu == OP_SELECT || v->alu == OP_AND)) return args[1];
  if (is_settled(args[1], true) && v->alu == OP_AND) return args[0];
  if (is_settled(args[0], true) && v->op == KIR_LOAD) args[0] = NULL;
  switch (v->op) {
  case KIR_INDEX: return kir_index_value(k, instance_index(in, v->index), v->dtype);
  case KIR_LOAD: {
    kir_index index = instance_index(in, v->index);
    return kir_load(k, v->memory, index,
                    kir_both(k, args[0], kir_index_lanes(&index) > 1 ? in->mask : NULL));
  }
  case KIR_MATH:
    if (v->alu == OP_EXP && args[0] && is_never_positive(in->recipe, v->args[0]))
      return maths_exp_up_to_zero(k, args[0]);
    return elementwise_emit(k, v->alu, v->dtype, args);
  case KIR_RESULT: return in->result(in, (int)v->constant.integer);
  case KIR_ALU:
    return v->alu == OP_CAST ? kir_convert(k, args[0], v->dtype)
                             : kir_apply(k, v->alu, args[0], args[1], args[2]);
  default: arena_fail(k->arena, PLAN_INTERNAL_ERROR, "a loop body holds kernel op %d", (int)v->op);
  }
}

kir_value *instance_value(instance *in, kir_value *v) {
  if (v->block != in->recipe->block) return v;
  kir_value **known = &in->values[slot_of(in->recipe, v)];
  if (!*known) *known = emit_instance(in, v);
  return *known;
}

// Threads that both find a bad value may both write; either one is a true report.
void instance_check(kir_function *k, const effect *check, kir_value *value) {
  kir_value *x = kir_convert(k, value, PLAN_I64), *zero = kir_int(k, PLAN_I64, 0);
  kir_value *too_high = kir_binary(k, OP_LE, kir_int(k, PLAN_I64, check->check_count), x);
  kir_if(k, kir_any(k, kir_binary(k, OP_OR, kir_binary(k, OP_LT, x, zero), too_high)));
  // Of several failures, the first is the one to report.
  bool goes_on = k->target->runs_past_failure;
  if (goes_on)
    kir_if(k, kir_binary(k, OP_EQ, kir_load(k, check->memory, kir_fixed(0), NULL), zero));
  kir_value *lowest = elementwise_across(k, OP_MIN, x), *highest = elementwise_across(k, OP_MAX, x);
  kir_value *culprit = kir_select(k, kir_binary(k, OP_LT, lowest, zero), lowest, highest);
  kir_store(k, check->memory, kir_fixed(1 + check->check_number), culprit);
  kir_store(k, check->memory, kir_fixed(0), kir_int(k, PLAN_I64, 1 + check->check_number));
  if (goes_on) kir_end(k);
  kir_end(k);
}
