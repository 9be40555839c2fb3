// The kernel IR's builder: values, and the blocks that they are placed in.
#include "codegen/kir/kir.h"

#include <string.h>

static kir_block *open_block(kir_function *k, kir_value *owner, bool holds_values_in) {
  kir_block *block = ARENA_NEW(k->arena, kir_block, 1), *parent = k->current;
  *block = (kir_block){parent, owner, parent ? parent->depth + 1 : 0, true};
  block->floor = holds_values_in || !parent ? block : parent->floor;
  return k->current = block;
}

kir_function *kir_function_new(arena *a, const ir_target *target) {
  kir_function *k = ARENA_NEW(a, kir_function, 1);
  *k = (kir_function){a, target};
  k->root = open_block(k, NULL, true);
  return k;
}

// ---- Making values ----

bool kir_index_equal(const kir_index *a, const kir_index *b) {
  if (a->constant != b->constant || a->count != b->count) return false;
  for (int i = 0; i < a->count; i++)
    if (a->terms[i].atom != b->terms[i].atom || a->terms[i].scale != b->terms[i].scale)
      return false;
  return true;
}

uint64_t kir_index_hash(uint64_t hash, const kir_index *index) {
  for (int i = 0; i < index->count; i++)
    hash = hash_mix(hash_mix(hash, (uint64_t)index->terms[i].atom->id),
                    (uint64_t)index->terms[i].scale);
  return hash_mix(hash, (uint64_t)index->constant);
}

static uint64_t hash_value(const kir_value *v) {
  uint64_t hash = hash_mix(hash_mix(v->op, v->alu), (uint64_t)v->dtype * 256 + (uint64_t)v->lanes);
  for (int i = 0; i < 3 && v->args[i]; i++) hash = hash_mix(hash, (uint64_t)v->args[i]->id);
  hash = hash_mix(hash, (uint64_t)v->constant.integer);
  return v->index ? kir_index_hash(hash, v->index) : hash;
}

static bool can_stand_for(const void *item, const void *key) {
  const kir_value *a = item, *b = key;
  return a->block->open && a->op == b->op && a->alu == b->alu && a->dtype == b->dtype &&
         a->lanes == b->lanes && a->args[0] == b->args[0] && a->args[1] == b->args[1] &&
         a->args[2] == b->args[2] && a->constant.integer == b->constant.integer &&
         a->memory == b->memory && (!a->index || kir_index_equal(a->index, b->index)) &&
         (!a->picks || memcmp(a->picks, b->picks, (size_t)a->lanes * sizeof(int)) == 0);
}

static void depend_on(kir_value *v, const kir_value *operand) {
  kir_block *home = operand->body ? operand->body : operand->block; // a loop's turn lives inside it
  if (home->depth > v->block->depth) v->block = home;
  v->axes |= operand->axes;
  v->varies |= operand->varies && v->dtype == PLAN_I64 && v->op != KIR_LOAD;
}

static kir_value *keep(kir_function *k, const kir_value *sketch) {
  kir_value *v = arena_copy(k->arena, sketch, sizeof *v);
  v->id = k->value_count++;
  if (v->index) v->index = arena_copy(k->arena, v->index, sizeof *v->index);
  if (v->picks) v->picks = arena_copy(k->arena, v->picks, (size_t)v->lanes * sizeof(int));
  return v;
}

bool kir_is_statement(kir_op op) {
  switch (op) {
  case KIR_CONST:
  case KIR_SIZE:
  case KIR_LANE:
  case KIR_THREAD:
  case KIR_INDEX:
  case KIR_QUOT:
  case KIR_REM:
  case KIR_ALU:
  case KIR_BITCAST:
  case KIR_DOT:
  case KIR_SPLAT:
  case KIR_SHUFFLE:
  case KIR_ANY:
  case KIR_LOAD:
  case KIR_AXIS:
  case KIR_MATH:
  case KIR_RESULT: return false;
  default: return true;
  }
}

kir_value *kir_make(kir_function *k, kir_value sketch) {
  bool in_template = k->current != k->root && !k->current->owner;
  bool pure = !kir_is_statement(sketch.op) &&
              !(sketch.op == KIR_LOAD && sketch.memory->written && !in_template);
  bool merges = pure && sketch.op != KIR_SIZE; // two sizes are equal only by chance
  uint64_t hash = merges ? hash_value(&sketch) : 0;
  kir_value *v = merges ? map_find(&k->known, hash, can_stand_for, &sketch) : NULL;
  if (v) return v;

  v = keep(k, &sketch);
  if (!v->bounded) {
    plan_dtype like = v->dtype == PLAN_U64 ? PLAN_I64 : v->dtype;
    v->least = dtype_min(like);
    v->most = (int64_t)dtype_max(like);
  }
  v->block = !pure                                                            ? k->current
             : v->op == KIR_CONST || v->op == KIR_SIZE || v->op == KIR_THREAD ? k->root
                                                                              : k->current->floor;
  for (int i = 0; i < 3; i++)
    if (v->args[i]) depend_on(v, v->args[i]);
  for (int i = 0; v->index && i < v->index->count; i++) depend_on(v, v->index->terms[i].atom);
  VEC_PUSH(k->arena, v->block->values, v);
  if (merges) map_add(k->arena, &k->known, hash, v);
  return v;
}

kir_value *kir_const(kir_function *k, plan_dtype dtype, ir_scalar value) {
  return kir_make(k, (kir_value){KIR_CONST, .dtype = dtype, .lanes = 1, .constant = value,
                                 .bounded = true, .least = value.integer, .most = value.integer});
}

kir_value *kir_real(kir_function *k, plan_dtype dtype, double value) {
  return kir_const(k, dtype, ir_scalar_of(dtype, value));
}

kir_value *kir_int(kir_function *k, plan_dtype dtype, int64_t value) {
  return kir_const(k, dtype, (ir_scalar){.integer = dtype_wrap(dtype, value)});
}

kir_value *kir_splat(kir_function *k, kir_value *x, int lanes) {
  if (x->lanes == lanes) return x;
  if (x->lanes != 1)
    arena_fail(k->arena, PLAN_INTERNAL_ERROR, "a kernel mixes %d and %d lanes", x->lanes, lanes);
  return kir_make(k, (kir_value){KIR_SPLAT, .dtype = x->dtype, .lanes = lanes, .args = {x},
                                 .bounded = true, .least = x->least, .most = x->most});
}

static bool is_permutation(const kir_value *v) {
  return v->op == KIR_SHUFFLE && v->args[0] == v->args[1] && v->args[0]->lanes == v->lanes;
}

// If every operand's lanes are permuted alike, the result can be permuted instead, once.
static kir_value *permute_last(kir_function *k, const kir_value *v) {
  const int *picks = NULL;
  kir_value *args[3] = {NULL};
  for (int i = 0; i < 3 && (args[i] = v->args[i]); i++) {
    if (args[i]->op == KIR_SPLAT) continue;
    if (!is_permutation(args[i]) ||
        (picks && memcmp(picks, args[i]->picks, (size_t)v->lanes * sizeof *picks) != 0))
      return NULL;
    picks = args[i]->picks;
    args[i] = args[i]->args[0];
  }
  kir_value *result = picks ? kir_apply(k, v->alu, args[0], args[1], args[2]) : NULL;
  return picks ? kir_shuffle(k, result, result, picks, v->lanes) : NULL;
}

// What every back end can spell.
static bool is_instruction(ir_op op, plan_dtype dtype) {
  switch (op) {
  case OP_SELECT: return true;
  case OP_SIN:
  case OP_COS: return dtype == PLAN_F64;
  case OP_FLOOR:
  case OP_ROUND:
  case OP_SQRT:
  case OP_FMA: return dtype_kind_of(dtype) == KIND_FLOAT;
  case OP_FMOD:
  case OP_MAX:
  case OP_MIN:
  case OP_AND:
  case OP_OR:
  case OP_XOR:
  case OP_SHL:
  case OP_SHR: return !dtype_is_float(dtype);
  case OP_NEG:
  case OP_ABS:
  case OP_ADD:
  case OP_SUB:
  case OP_MUL:
  case OP_DIV:
  case OP_EQ:
  case OP_NE:
  case OP_LT:
  case OP_LE: return !dtype_is_half(dtype);
  default: return false;
  }
}

kir_value *kir_apply(kir_function *k, ir_op op, kir_value *a, kir_value *b, kir_value *c) {
  if (!is_instruction(op, a->dtype))
    arena_fail(k->arena, PLAN_INTERNAL_ERROR, "kernels have no instruction for %s in %s",
               ir_ops[op].name, plan_dtype_name(a->dtype));
  kir_value v = {KIR_ALU, op, .args = {a, b, c}};
  v.dtype = op_is_comparison(op) ? PLAN_BOOL : (op == OP_SELECT ? b : a)->dtype;
  for (int i = 0; i < 3 && v.args[i]; i++) v.lanes = (int)max_i64(v.lanes, v.args[i]->lanes);
  for (int i = 0; i < 3 && v.args[i]; i++) v.args[i] = kir_splat(k, v.args[i], v.lanes);
  if ((op == OP_MAX || op == OP_MIN) && v.dtype != PLAN_U64) {
    v.bounded = true;
    v.least = (op == OP_MAX ? max_i64 : min_i64)(a->least, b->least);
    v.most = (op == OP_MAX ? max_i64 : min_i64)(a->most, b->most);
  }
  if (op == OP_AND && v.dtype == PLAN_U32) {
    v.bounded = true;
    v.most = min_i64(a->most, b->most);
  }
  kir_value *permuted = permute_last(k, &v);
  return permuted ? permuted : kir_make(k, v);
}

kir_value *kir_convert(kir_function *k, kir_value *x, plan_dtype dtype) {
  if (x->dtype == dtype) return x;
  if (dtype == PLAN_BOOL) return kir_binary(k, OP_NE, x, kir_real(k, x->dtype, 0));
  kir_value v = {KIR_ALU, OP_CAST, dtype, x->lanes, {x}};
  if (dtype == PLAN_I64 && !dtype_is_float(x->dtype)) {
    v.bounded = true;
    v.least = x->least;
    v.most = x->most;
  }
  return kir_make(k, v);
}

kir_value *kir_bitcast(kir_function *k, kir_value *x, plan_dtype dtype) {
  return x->dtype == dtype ? x
                           : kir_make(k, (kir_value){KIR_BITCAST, .dtype = dtype, .lanes = x->lanes,
                                                     .args = {x}});
}

kir_value *kir_shuffle(kir_function *k, kir_value *a, kir_value *b, const int *picks, int lanes) {
  return kir_make(k,
                  (kir_value){KIR_SHUFFLE, .dtype = a->dtype, .lanes = lanes, .args = {a, b},
                              .picks = picks, .bounded = true, .least = min_i64(a->least, b->least),
                              .most = max_i64(a->most, b->most)});
}

kir_value *kir_dot_bytes(kir_function *k, kir_bytes in_a, kir_value *a, kir_value *b,
                         kir_value *sum) {
  ir_byte_dot has = k->target->byte_dot;
  if ((has == BYTE_DOT_UNSIGNED && in_a == KIR_BYTES_I8) ||
      (has == BYTE_DOT_SIGNED && in_a == KIR_BYTES_U8)) {
    // Read with the other sign, a byte whose top bit is flipped is its value plus that bit's.
    kir_value *tops = kir_int(k, PLAN_I32, 0x80808080);
    in_a = kir_full_bytes(k->target);
    sum = kir_binary(k, OP_SUB, sum, kir_dot_bytes(k, in_a, tops, b, kir_int(k, PLAN_I32, 0)));
    a = kir_binary(k, OP_XOR, a, tops);
  }
  int lanes = (int)max_i64(max_i64(a->lanes, b->lanes), sum->lanes);
  kir_value v = {KIR_DOT, .dtype = PLAN_I32, .lanes = lanes, .args = {a, b, sum},
                 .constant.integer = in_a};
  for (int i = 0; i < 3; i++) v.args[i] = kir_splat(k, v.args[i], lanes);
  return kir_make(k, v);
}

kir_value *kir_any(kir_function *k, kir_value *mask) {
  return mask->lanes == 1
             ? mask
             : kir_make(k, (kir_value){KIR_ANY, .dtype = PLAN_BOOL, .lanes = 1, .args = {mask}});
}

kir_value *kir_both(kir_function *k, kir_value *a, kir_value *b) {
  return a && b ? kir_binary(k, OP_AND, a, b) : a ? a : b;
}

// The statement joins its block when it is closed, after whatever was moved out of it.
kir_value *kir_open_statement(kir_function *k, kir_value sketch, bool holds_values_in) {
  kir_value *v = keep(k, &sketch);
  v->block = k->current;
  v->body = open_block(k, v, holds_values_in);
  return v;
}

// ---- Templates ----

kir_block *kir_template(kir_function *k) { return open_block(k, NULL, true); }

kir_value *kir_axis(kir_function *k, int number, int64_t count) {
  return kir_make(k,
                  (kir_value){KIR_AXIS, .dtype = PLAN_I64, .lanes = 1, .constant.integer = number,
                              .bounded = true, .most = count - 1, .axes = 1U << number});
}

// ---- What is needed ----

// From the last statement backwards.
static void mark_needed(const kir_block *block, bool *needed) {
  for (int at = block->values.count - 1; at >= 0; at--) {
    const kir_value *v = block->values.items[at];
    if (v->body) mark_needed(v->body, needed);
    needed[v->id] |= kir_is_statement(v->op) && v->op != KIR_GET;
    if (!needed[v->id]) continue;
    for (int i = 0; i < 3; i++)
      if (v->args[i]) needed[v->args[i]->id] = true;
    for (int i = 0; v->index && i < v->index->count; i++)
      needed[v->index->terms[i].atom->id] = true;
  }
}

bool *kir_find_needed(const kir_function *k) {
  bool *needed = ARENA_NEW(k->arena, bool, k->value_count);
  mark_needed(k->root, needed);
  return needed;
}
