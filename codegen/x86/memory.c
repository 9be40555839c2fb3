// Loads and stores. None touches a byte that the kernel IR's access does not.
#include "codegen/x86/selector.h"

#include <limits.h>

// ---- Addresses ----

typedef struct access {
  selector *s;
  const kir_value *v;
  int size;          // of an element
  x86_address first; // of the first lane, without its irregular part
  x86_value step;    // if set, the bytes from lane to lane; `first` has then been through the mask
} access;

static bool is_contiguous(const kir_value *v) {
  return v->lanes == 1 || (v->constant.integer == 1 && !v->args[1]);
}

// The terms that vary in the innermost loop are the index, which other arrays may share.
static access access_of(selector *s, const kir_value *v) {
  const kir_memory *memory = v->memory;
  const x86_scope *loop = s->scope;
  while (loop && !loop->is_loop) loop = loop->outer;
  int size = (int)plan_dtype_size(memory->dtype), inner = loop ? loop->depth : INT_MAX;
  x86_address at = {memory->arg < 0 ? X86_SCRATCH : s->args[memory->arg],
                    .offset = v->index->constant * size + (memory->arg < 0 ? memory->offset : 0)};
  at.base = x86_add_terms(s, at.base, v->index, size, 0, inner - 1);
  at.index = x86_add_terms(s, 0, v->index, size, inner, INT_MAX);
  return (access){s, v, size, at};
}

static x86_address further(x86_address at, int64_t bytes) {
  at.offset += bytes;
  return at;
}

static x86_value in_register(selector *s, x86_address at) {
  return x86_emit_at(s, (x86_instruction){X86_LEA}, at);
}

// What a mask forbids goes to the sink instead.
static x86_address only_if(selector *s, x86_instruction test, x86_condition holds, x86_address at) {
  x86_value wanted = in_register(s, at), sink = x86_emit(s, (x86_instruction){X86_SINK});
  return (x86_address){x86_choose(s, test, holds, wanted, sink)};
}

static x86_address only_if_true(selector *s, const kir_value *condition, x86_address at) {
  x86_condition holds;
  x86_instruction test = x86_test(s, condition, &holds);
  return only_if(s, test, holds, at);
}

static x86_address address_of_lane(const access *a, int lane) {
  selector *s = a->s;
  const kir_value *v = a->v;
  x86_address at = a->first;
  if (a->step) {
    for (int i = 0; i < lane; i++) at.base = x86_add_scaled(s, at.base, a->step, 1);
    return at;
  }
  if (v->args[1]) {
    if (at.index) at.base = in_register(s, (x86_address){at.base, at.index, at.shift});
    at.index = x86_lane(s, &s->values[v->args[1]->id], lane, PLAN_I64);
    at.shift = __builtin_ctz((unsigned)a->size);
  }
  at = further(at, lane * v->constant.integer * a->size);
  if (!v->args[0]) return at;
  if (v->lanes == 1) return only_if_true(s, v->args[0], at);
  x86_parts mask = x86_vectors(s, v->args[0], s->values[v->args[0]->id].width);
  int slot = lane * mask.width / 4, part = slot / 8;
  x86_value signs =
      x86_on_vectors(s, X86_VMOVMSKPS, x86_part_bytes(&mask, part), 0, mask.at[part], 0);
  return only_if(s, (x86_instruction){X86_TEST_NUMBER, 0, {0, 0, signs}, 1 << slot % 8, .reads = 8},
                 X86_UNEQUAL, at);
}

// A part's mask, without the lanes past the value's last.
static x86_value exact_mask(selector *s, const x86_parts *mask, int part) {
  int bytes = x86_part_bytes(mask, part), used = x86_lanes_in_part(mask, part) * mask->width;
  if (used == bytes) return mask->at[part];
  uint8_t inside[X86_VECTOR_BYTES] = {0};
  for (int i = 0; i < used; i++) inside[i] = UINT8_MAX;
  return x86_on_vectors(s, X86_VAND, bytes, mask->at[part], x86_constant(s, inside), 0);
}

static int largest_piece(int bytes) { return 1 << (31 - __builtin_clz((unsigned)bytes)); }

// ---- Loads ----

// Adds 1, 2, 4, 8, 16 or 32 bytes to the first `filled` of `x`, which stay within a half.
static x86_value load_piece(selector *s, x86_value x, int filled, int size, x86_address at) {
  x86_instruction i = {0, size == X86_VECTOR_BYTES ? size : X86_HALF_BYTES, .reads = size};
  if (!filled && size >= 4) {
    i.op = size == 4 ? X86_VMOVSS : size == 8 ? X86_VMOVSD : X86_VMOVUPS;
    return x86_emit_at(s, i, at);
  }
  i.op = size == 1   ? X86_VPINSRB
         : size == 2 ? X86_VPINSRW
         : size == 4 ? X86_VINSERTPS
                     : X86_VPINSRQ;
  i.in[X86_VVVV] = filled ? x : x86_uniform(s, 4, 0);
  i.immediate = filled / size << (size == 4 ? 4 : 0);
  return x86_emit_at(s, i, at);
}

// The elements of some lanes, side by side. With `whole`, they lie so at that address.
static x86_value load_lanes(const access *a, int first, int lanes, const x86_address *whole) {
  x86_value halves[2] = {0};
  for (int done = 0, size = a->size; done < lanes * a->size; done += size) {
    x86_address at;
    if (whole) {
      size = largest_piece(lanes * a->size - done);
      at = further(*whole, done);
    } else {
      at = address_of_lane(a, first + done / size);
    }
    x86_value *half = &halves[done / X86_HALF_BYTES];
    *half = load_piece(a->s, *half, done % X86_HALF_BYTES, size, at);
  }
  return halves[1] ? x86_join_halves(a->s, halves[0], halves[1]) : halves[0];
}

static x86_value extend_elements(const access *a, x86_value x, int bytes) {
  bool is_signed = dtype_is_signed(a->v->dtype);
  x86_op op = a->size == 1 ? (is_signed ? X86_VPMOVSXBD : X86_VPMOVZXBD)
                           : (is_signed ? X86_VPMOVSXWD : X86_VPMOVZXWD);
  x = x86_emit(a->s, (x86_instruction){op, bytes, {0, 0, x}, .reads = bytes / 4 * a->size});
  if (a->v->dtype != PLAN_BOOL) return x;
  return x86_on_vectors(a->s, X86_VPCMPGTD, bytes, x, x86_uniform(a->s, 4, 0), 0);
}

static x86_value load_integer(const access *a) {
  selector *s = a->s;
  x86_value x = x86_emit_at(s, (x86_instruction){x86_extension(a->v->dtype), .reads = a->size},
                            address_of_lane(a, 0));
  if (a->v->dtype != PLAN_BOOL) return x;
  x86_value one = x86_number(s, 1);
  return x86_choose(s, x86_comparison(s, x, x86_number(s, 0)), X86_UNEQUAL, one, x);
}

static x86_parts load_masked(const access *a) {
  x86_parts x = x86_vectors(a->s, a->v->args[0], a->size);
  for (int i = 0; i < x86_part_count(&x); i++)
    x.at[i] = x86_emit_at(
        a->s,
        (x86_instruction){X86_VMASKMOVPS, x86_part_bytes(&x, i), {0, exact_mask(a->s, &x, i)}},
        further(a->first, (int64_t)i * X86_VECTOR_BYTES));
  return x;
}

x86_parts x86_select_load(selector *s, const kir_value *v) {
  access a = access_of(s, v);
  const kir_value *mask = v->args[0];
  if (v->lanes == 1 && !dtype_is_float(v->dtype)) return x86_in_integer(load_integer(&a));
  bool is_whole = v->lanes > 1 && is_contiguous(v);
  if (is_whole && mask && a.size >= 4) return load_masked(&a);
  if (!is_whole && mask && mask->op == KIR_SPLAT && !v->args[1]) {
    a.step = x86_times(s, x86_scalar(s, mask->args[0]), v->constant.integer * a.size);
    a.first = only_if_true(s, mask->args[0], a.first);
  }
  is_whole &= !mask || mask->op == KIR_SPLAT;
  x86_parts x = {v->lanes, x86_width_of(v->dtype)};
  for (int i = 0; i < x86_part_count(&x); i++) {
    int first = i * X86_VECTOR_BYTES / x.width, lanes = x86_lanes_in_part(&x, i);
    x86_address at = further(a.first, (int64_t)first * a.size);
    if (is_whole && mask) at = only_if_true(s, mask->args[0], at);
    x.at[i] = load_lanes(&a, first, lanes, is_whole ? &at : NULL);
    if (a.size < 4) x.at[i] = extend_elements(&a, x.at[i], x86_part_bytes(&x, i));
  }
  return x;
}

// ---- Stores ----

// `size` bytes of a register, from `start` on.
static void store_piece(selector *s, x86_value x, int start, int size, x86_address at) {
  x86_instruction i = {0, size == X86_VECTOR_BYTES ? size : X86_HALF_BYTES};
  i.in[X86_REG] = x86_half(s, x, start / X86_HALF_BYTES);
  i.immediate = start % X86_HALF_BYTES / size;
  if (!i.immediate && size >= 4)
    i.op = size == 4 ? X86_VMOVSS_STORE : size == 8 ? X86_VMOVSD_STORE : X86_VMOVUPS_STORE;
  else
    i.op = X86_EFFECT | (size == 1   ? X86_VPEXTRB
                         : size == 2 ? X86_VPEXTRW
                         : size == 4 ? X86_VPEXTRD
                                     : X86_VPEXTRQ);
  x86_emit_at(s, i, at);
}

// The elements of the parts from `first` on, side by side in one register. Packing works on each
// half by itself, and saturates, which no lane needs.
static x86_value pack(const access *a, const x86_parts *x, int first) {
  static const int order_of_bytes[] = {0, 4, 1, 5, 2, 6, 3, 7};
  static const int order_of_pairs[] = {0, 1, 4, 5, 2, 3, 6, 7};
  selector *s = a->s;
  bool is_unsigned = dtype_is_unsigned(a->v->dtype);
  x86_op to_pairs = is_unsigned && a->size == 2 ? X86_VPACKUSDW : X86_VPACKSSDW;
  int last = x86_part_count(x) - 1;
  x86_value pairs[2] = {0};
  for (int i = 0; i < 2 / a->size; i++)
    pairs[i] = x86_on_vectors(s, to_pairs, X86_VECTOR_BYTES, x->at[min_i64(first + 2 * i, last)],
                              x->at[min_i64(first + 2 * i + 1, last)], 0);
  x86_value mixed = a->size == 2 ? pairs[0]
                                 : x86_on_vectors(s, is_unsigned ? X86_VPACKUSWB : X86_VPACKSSWB,
                                                  X86_VECTOR_BYTES, pairs[0], pairs[1], 0);
  x86_slot slots[8];
  for (int i = 0; i < 8; i++)
    slots[i] = (x86_slot){mixed, (a->size == 2 ? order_of_pairs : order_of_bytes)[i]};
  return x86_pick(s, slots);
}

// A bool in memory is 1, not -1.
static x86_value as_stored(const access *a, x86_value x) {
  if (a->v->dtype != PLAN_BOOL) return x;
  return x86_on_vectors(a->s, X86_VAND, X86_VECTOR_BYTES, x, x86_uniform(a->s, 4, 0x01010101), 0);
}

static void store_whole(const access *a, const x86_parts *x) {
  for (int start = 0; start < x->lanes * a->size; start += X86_VECTOR_BYTES) {
    int part = start / X86_VECTOR_BYTES * x->width / a->size;
    int bytes = (int)min_i64(x->lanes * a->size - start, X86_VECTOR_BYTES);
    x86_value elements = as_stored(a, a->size < 4 ? pack(a, x, part) : x->at[part]);
    for (int done = 0; done < bytes; done += largest_piece(bytes - done))
      store_piece(a->s, elements, done, largest_piece(bytes - done),
                  further(a->first, start + done));
  }
}

static void store_masked(const access *a, const x86_parts *x) {
  x86_parts mask = x86_vectors(a->s, a->v->args[0], a->size);
  for (int i = 0; i < x86_part_count(x); i++)
    x86_emit_at(a->s,
                (x86_instruction){X86_VMASKMOVPS_STORE,
                                  x86_part_bytes(x, i),
                                  {x->at[i], exact_mask(a->s, &mask, i)}},
                further(a->first, (int64_t)i * X86_VECTOR_BYTES));
}

void x86_select_store(selector *s, const kir_value *v) {
  static const x86_op by_size[] = {
      [1] = X86_STORE_8, [2] = X86_STORE_16, [4] = X86_STORE_32, [8] = X86_STORE_64};
  access a = access_of(s, v);
  if (v->lanes == 1 && !dtype_is_float(v->dtype)) {
    x86_value x = x86_scalar(s, v->args[2]);
    x86_emit_at(s, (x86_instruction){by_size[a.size], 0, {x}}, address_of_lane(&a, 0));
    return;
  }
  x86_parts x = x86_vectors(s, v->args[2], 4);
  if (is_contiguous(v) && !v->args[0]) {
    store_whole(&a, &x);
  } else if (is_contiguous(v) && a.size >= 4) {
    store_masked(&a, &x);
  } else {
    for (int lane = 0, byte = 0; lane < v->lanes; lane++, byte += x.width) {
      x86_value elements = as_stored(&a, x.at[byte / X86_VECTOR_BYTES]);
      store_piece(s, elements, byte % X86_VECTOR_BYTES, a.size, address_of_lane(&a, lane));
    }
  }
}

void x86_select_prefetch(selector *s, const kir_value *v) {
  x86_emit_at(s, (x86_instruction){X86_PREFETCHT1}, access_of(s, v).first);
}
