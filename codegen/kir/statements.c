// The kernel IR's builder: memory, variables, control flow, and what a GPU's threads do together.
#include "codegen/kir/kir.h"

#include <stdlib.h>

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

// Of the vector that starts `first` elements after the lowest of v's, those that v's mask wants.
static kir_value *spread_mask(kir_function *k, const kir_value *v, kir_value *mask, int64_t first) {
  int64_t stride = v->constant.integer, lowest = min_i64(0, stride * (v->lanes - 1));
  int picks[KIR_MAX_LANES];
  if (!mask || mask->lanes == 1) return mask;
  for (int i = 0; i < v->lanes; i++)
    picks[i] = (lowest + first + i) % stride ? v->lanes : (int)((lowest + first + i) / stride);
  kir_value *none = stride == -1 ? mask : kir_splat(k, kir_int(k, PLAN_BOOL, 0), v->lanes);
  return kir_shuffle(k, mask, none, picks, v->lanes);
}

// Lanes that run backwards or skip every other element are two overlapping loads and a shuffle.
static kir_value *load_spread(kir_function *k, const kir_value *v, kir_value *mask) {
  int64_t stride = v->constant.integer, lowest = min_i64(0, stride * (v->lanes - 1));
  int64_t second = llabs(stride) * (v->lanes - 1) + 1 - v->lanes;
  kir_index first = kir_add_scaled(k, kir_plus(*v->index, lowest), kir_lanes(k, v->lanes), 1);
  int picks[KIR_MAX_LANES];
  for (int i = 0; i < v->lanes; i++) {
    int64_t at = stride * i - lowest;
    picks[i] = (int)(at < v->lanes ? at : v->lanes + at - second);
  }
  kir_value *low = kir_load(k, v->memory, first, spread_mask(k, v, mask, 0));
  kir_value *high =
      second ? kir_load(k, v->memory, kir_plus(first, second), spread_mask(k, v, mask, second))
             : low;
  if (stride != 2 || v->lanes != 8 || plan_dtype_size(v->dtype) != 4)
    return kir_shuffle(k, low, high, picks, v->lanes);

  // Moving lanes between a register's halves is slow. As a step of its own, it can be shared.
  static const int middle_swapped[] = {0, 1, 4, 5, 2, 3, 6, 7};
  int within_halves[8];
  for (int i = 0; i < 8; i++) within_halves[i] = picks[middle_swapped[i]];
  kir_value *mixed = kir_shuffle(k, low, high, within_halves, 8);
  return kir_shuffle(k, mixed, mixed, middle_swapped, 8);
}

bool kir_load_shuffles(const kir_function *k, int64_t stride, int64_t size, bool masked) {
  if (masked && (k->target->has_thread_blocks || (stride != -1 && size < 4))) return false;
  return stride == -1 || llabs(stride) == 2;
}

kir_value *kir_load(kir_function *k, const kir_memory *memory, kir_index index, kir_value *mask) {
  if (mask && mask->lanes > kir_index_lanes(&index)) mask = kir_any(k, mask);
  kir_value v = access_at(k, KIR_LOAD, memory, &index);
  int64_t stride = v.constant.integer;
  if (!v.args[1] && kir_load_shuffles(k, stride, (int64_t)plan_dtype_size(v.dtype), mask))
    return load_spread(k, &v, mask);
  v.args[0] = mask ? kir_splat(k, mask, v.lanes) : NULL;
  return kir_make(k, v);
}

kir_index kir_load_index(kir_function *k, const kir_memory *memory, kir_index index, int64_t least,
                         int64_t most) {
  kir_value v = access_at(k, KIR_LOAD, memory, &index);
  v.bounded = true;
  v.least = least;
  v.most = most;
  return kir_index_of(k, kir_make(k, v));
}

void kir_store(kir_function *k, const kir_memory *memory, kir_index index, kir_value *value) {
  kir_store_masked(k, memory, index, value, NULL);
}

void kir_store_masked(kir_function *k, const kir_memory *memory, kir_index index, kir_value *value,
                      kir_value *mask) {
  kir_value v = access_at(k, KIR_STORE, memory, &index);
  v.args[0] = mask;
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

// A loop of one turn or none is an if. Its turn is a constant, so nothing else would keep a load
// inside it, where alone the address is valid.
static kir_index open_loop(kir_function *k, kir_op op, kir_index count) {
  kir_value loop = {op, .dtype = PLAN_I64, .lanes = 1, .index = &count,
                    .most = max_i64(kir_most(&count) - 1, 0)};
  if (kir_varies(&count) || (op == KIR_TASKS && k->target->sizes_vary))
    return kir_atom(kir_open_statement(k, loop, false));
  return kir_index_of(k, kir_open_statement(k, loop, loop.most == 0 && kir_least(&count) < 1));
}

kir_index kir_loop(kir_function *k, kir_index count) { return open_loop(k, KIR_LOOP, count); }
kir_index kir_tasks(kir_function *k, int64_t count) {
  return open_loop(k, KIR_TASKS, kir_fixed(count));
}

void kir_if(kir_function *k, kir_value *condition) {
  kir_open_statement(k, (kir_value){KIR_IF, .args = {condition}}, true);
}

void kir_forever(kir_function *k) { kir_loop(k, kir_fixed(INT64_MAX)); }

void kir_break(kir_function *k, kir_value *condition) {
  kir_make(k, (kir_value){KIR_BREAK, .args = {condition}});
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

static kir_value *byte_in_scratch(kir_function *k, const kir_memory *memory, kir_index index) {
  int64_t size = (int64_t)plan_dtype_size(memory->dtype);
  return kir_index_value(k, kir_add_scaled(k, kir_fixed(memory->offset), index, size), PLAN_I32);
}

kir_value *kir_load_matrices(kir_function *k, const kir_memory *memory, kir_index row,
                             bool transposed) {
  return kir_make(k, (kir_value){KIR_MATRICES, .dtype = PLAN_U32, .lanes = 4,
                                 .args = {byte_in_scratch(k, memory, row)},
                                 .constant.integer = transposed});
}

kir_value *kir_multiply_matrices(kir_function *k, plan_dtype factors, kir_value *a, kir_value *b,
                                 kir_value *sum) {
  return kir_make(k, (kir_value){KIR_MULTIPLY, .dtype = PLAN_F32, .lanes = 4, .args = {a, b, sum},
                                 .constant.integer = factors});
}

void kir_start_copy(kir_function *k, const kir_memory *to, kir_index index, const kir_value *load) {
  kir_make(k,
           (kir_value){KIR_COPY, .dtype = load->dtype, .lanes = load->lanes,
                       .args = {load->args[0], load->args[1], byte_in_scratch(k, to, index)},
                       .index = load->index, .constant = load->constant, .memory = load->memory});
}

void kir_await_copies(kir_function *k, int pending) {
  kir_make(k, (kir_value){KIR_AWAIT, .constant.integer = pending});
}
