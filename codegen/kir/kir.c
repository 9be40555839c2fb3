// The kernel IR's builder: values, memory and control flow.
#include "codegen/kir/kir.h"

#include <stdlib.h>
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
}

static kir_value *keep(kir_function *k, const kir_value *sketch) {
  kir_value *v = arena_copy(k->arena, sketch, sizeof *v);
  v->id = k->value_count++;
  if (v->index) v->index = arena_copy(k->arena, v->index, sizeof *v->index);
  if (v->picks) v->picks = arena_copy(k->arena, v->picks, (size_t)v->lanes * sizeof(int));
  return v;
}

kir_value *kir_make(kir_function *k, kir_value sketch) {
  bool in_template = k->current != k->root && !k->current->owner;
  bool pure =
      sketch.op < KIR_STORE && !(sketch.op == KIR_LOAD && sketch.memory->written && !in_template);
  uint64_t hash = pure ? hash_value(&sketch) : 0;
  kir_value *v = pure ? map_find(&k->known, hash, can_stand_for, &sketch) : NULL;
  if (v) return v;

  v = keep(k, &sketch);
  if (!v->bounded) {
    v->least = dtype_min(v->dtype);
    v->most = dtype_max(v->dtype);
  }
  v->block = !pure                                       ? k->current
             : v->op == KIR_CONST || v->op == KIR_THREAD ? k->root
                                                         : k->current->floor;
  for (int i = 0; i < 3; i++)
    if (v->args[i]) depend_on(v, v->args[i]);
  for (int i = 0; v->index && i < v->index->count; i++) depend_on(v, v->index->terms[i].atom);
  VEC_PUSH(k->arena, v->block->values, v);
  if (pure) map_add(k->arena, &k->known, hash, v);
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
  return kir_const(k, dtype, (ir_scalar){.integer = dtype == PLAN_I32 ? (int32_t)value : value});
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

kir_value *kir_apply(kir_function *k, ir_op op, kir_value *a, kir_value *b, kir_value *c) {
  kir_value v = {KIR_ALU, op, .args = {a, b, c}};
  v.dtype = op_is_comparison(op) ? PLAN_BOOL : (op == OP_SELECT ? b : a)->dtype;
  for (int i = 0; i < 3 && v.args[i]; i++) v.lanes = (int)max_i64(v.lanes, v.args[i]->lanes);
  for (int i = 0; i < 3 && v.args[i]; i++) v.args[i] = kir_splat(k, v.args[i], v.lanes);
  if (op == OP_MAX || op == OP_MIN) {
    v.bounded = true;
    v.least = (op == OP_MAX ? max_i64 : min_i64)(a->least, b->least);
    v.most = (op == OP_MAX ? max_i64 : min_i64)(a->most, b->most);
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

kir_value *kir_any(kir_function *k, kir_value *mask) {
  return mask->lanes == 1
             ? mask
             : kir_make(k, (kir_value){KIR_ANY, .dtype = PLAN_BOOL, .lanes = 1, .args = {mask}});
}

kir_value *kir_both(kir_function *k, kir_value *a, kir_value *b) {
  return a && b ? kir_binary(k, OP_AND, a, b) : a ? a : b;
}

// ---- Memory ----

kir_memory *kir_buffer(kir_function *k, int buffer, plan_dtype dtype, bool written) {
  for (int arg = 0; arg < k->buffers.count; arg++)
    if (k->buffers.items[arg] == buffer) return k->memories.items[arg];
  kir_memory memory = {dtype, k->buffers.count, 0, written};
  VEC_PUSH(k->arena, k->buffers, buffer);
  VEC_PUSH(k->arena, k->memories, arena_copy(k->arena, &memory, sizeof memory));
  return VEC_LAST(k->memories);
}

kir_memory *kir_scratch(kir_function *k, plan_dtype dtype, int64_t count) {
  kir_memory memory = {dtype, -1, k->scratch_bytes, true,
                       .bytes = count * (int64_t)plan_dtype_size(dtype)};
  k->scratch_bytes += round_up(memory.bytes, MEM_ALIGNMENT);
  return arena_copy(k->arena, &memory, sizeof memory);
}

// Takes an index apart into a scalar, a stride from lane to lane, and any irregular rest.
static kir_value access_at(kir_function *k, kir_op op, const kir_memory *memory, kir_index *index) {
  kir_value v = {op, .dtype = memory->dtype, .lanes = kir_index_lanes(index), .index = index,
                 .memory = memory};
  kir_index scalar = kir_fixed(index->constant), irregular = kir_fixed(0);
  for (const struct kir_term *term = index->terms; term < index->terms + index->count; term++) {
    if (term->atom->op == KIR_LANE) {
      v.constant.integer = term->scale;
    } else {
      kir_index *part = term->atom->lanes == 1 ? &scalar : &irregular;
      part->terms[part->count++] = *term;
    }
  }
  if (irregular.count) v.args[1] = kir_index_value(k, irregular, PLAN_I64);
  *index = scalar;
  return v;
}

// Lanes that run backwards or skip every other element are two overlapping loads and a shuffle.
static kir_value *load_spread(kir_function *k, const kir_value *v) {
  int64_t stride = v->constant.integer, lowest = min_i64(0, stride * (v->lanes - 1));
  int64_t second = llabs(stride) * (v->lanes - 1) + 1 - v->lanes;
  kir_index first = kir_add_scaled(k, kir_plus(*v->index, lowest), kir_lanes(k, v->lanes), 1);
  int picks[KIR_MAX_LANES];
  for (int i = 0; i < v->lanes; i++) {
    int64_t at = stride * i - lowest;
    picks[i] = (int)(at < v->lanes ? at : v->lanes + at - second);
  }
  kir_value *low = kir_load(k, v->memory, first, NULL);
  kir_value *high = second ? kir_load(k, v->memory, kir_plus(first, second), NULL) : low;
  if (stride != 2 || v->lanes != 8 || plan_dtype_size(v->dtype) != 4)
    return kir_shuffle(k, low, high, picks, v->lanes);

  // Moving lanes between a register's halves is slow. As a step of its own, it can be shared.
  static const int middle_swapped[] = {0, 1, 4, 5, 2, 3, 6, 7};
  int within_halves[8];
  for (int i = 0; i < 8; i++) within_halves[i] = picks[middle_swapped[i]];
  kir_value *mixed = kir_shuffle(k, low, high, within_halves, 8);
  return kir_shuffle(k, mixed, mixed, middle_swapped, 8);
}

kir_value *kir_load(kir_function *k, const kir_memory *memory, kir_index index, kir_value *mask) {
  if (mask && mask->lanes > kir_index_lanes(&index)) mask = kir_any(k, mask);
  kir_value v = access_at(k, KIR_LOAD, memory, &index);
  int64_t stride = v.constant.integer;
  if (!mask && !v.args[1] && (stride == -1 || llabs(stride) == 2)) return load_spread(k, &v);
  v.args[0] = mask ? kir_splat(k, mask, v.lanes) : NULL;
  return kir_make(k, v);
}

void kir_store(kir_function *k, const kir_memory *memory, kir_index index, kir_value *value) {
  kir_value v = access_at(k, KIR_STORE, memory, &index);
  v.args[2] = kir_splat(k, value, v.lanes);
  kir_make(k, v);
}

void kir_prefetch(kir_function *k, const kir_memory *memory, kir_index index) {
  kir_make(k, access_at(k, KIR_PREFETCH, memory, &index));
}

// ---- Variables and control flow ----

kir_value *kir_var(kir_function *k, kir_value *initial) {
  kir_value *variable =
      kir_make(k, (kir_value){KIR_VAR, .dtype = initial->dtype, .lanes = initial->lanes});
  kir_set(k, variable, initial);
  return variable;
}

kir_value *kir_get(kir_function *k, kir_value *variable) {
  return kir_make(k, (kir_value){KIR_GET, .dtype = variable->dtype, .lanes = variable->lanes,
                                 .args = {variable}});
}

void kir_set(kir_function *k, kir_value *variable, kir_value *value) {
  kir_make(k, (kir_value){KIR_SET, .args = {variable, kir_splat(k, value, variable->lanes)}});
}

// The statement joins its block when it is closed, after whatever was moved out of it.
static kir_value *open_statement(kir_function *k, kir_value sketch, bool holds_values_in) {
  kir_value *v = keep(k, &sketch);
  v->block = k->current;
  v->body = open_block(k, v, holds_values_in);
  return v;
}

// A loop of one turn or none is an if. Its turn is a constant, so nothing else would keep a load
// inside it, where alone the address is valid.
static kir_index open_loop(kir_function *k, kir_op op, kir_index count) {
  kir_value loop = {op, .dtype = PLAN_I64, .lanes = 1, .index = &count,
                    .most = max_i64(kir_most(&count) - 1, 0)};
  return kir_index_of(k, open_statement(k, loop, loop.most == 0 && kir_least(&count) < 1));
}

kir_index kir_loop(kir_function *k, kir_index count) { return open_loop(k, KIR_LOOP, count); }
kir_index kir_tasks(kir_function *k, int64_t count) {
  return open_loop(k, KIR_TASKS, kir_fixed(count));
}

void kir_if(kir_function *k, kir_value *condition) {
  open_statement(k, (kir_value){KIR_IF, .args = {condition}}, true);
}

void kir_end(kir_function *k) {
  kir_block *block = k->current;
  block->open = false;
  k->current = block->parent;
  if (block->owner) VEC_PUSH(k->arena, k->current->values, block->owner);
}

void kir_unroll(kir_function *k, int times) { k->current->owner->constant.integer = times; }

// ---- GPUs ----

kir_index kir_thread(kir_function *k) {
  return kir_index_of(k, kir_make(k, (kir_value){KIR_THREAD, .dtype = PLAN_I64, .lanes = 1,
                                                 .bounded = true, .most = k->threads - 1}));
}

void kir_barrier(kir_function *k) { kir_make(k, (kir_value){.op = KIR_BARRIER}); }

kir_value *kir_from_lane(kir_function *k, kir_value *x, kir_index lane) {
  return kir_make(k, (kir_value){KIR_EXCHANGE, .dtype = x->dtype, .lanes = x->lanes,
                                 .args = {x, kir_index_value(k, lane, PLAN_I32)}});
}

kir_value *kir_from_partner(kir_function *k, kir_value *x, int bits) {
  return kir_make(k, (kir_value){KIR_EXCHANGE, .dtype = x->dtype, .lanes = x->lanes, .args = {x},
                                 .constant.integer = bits});
}

// ---- Templates ----

kir_block *kir_template(kir_function *k) { return open_block(k, NULL, true); }

kir_value *kir_axis(kir_function *k, int number, int64_t count) {
  return kir_make(k,
                  (kir_value){KIR_AXIS, .dtype = PLAN_I64, .lanes = 1, .constant.integer = number,
                              .bounded = true, .most = count - 1, .axes = 1U << number});
}
