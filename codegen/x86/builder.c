// Making instructions and constants, each once.
#include "codegen/x86/selector.h"

#include <stddef.h>
#include <string.h>

// ---- Instructions ----

// What comes before its result says what an instruction does.
#define MEANING_BYTES offsetof(x86_instruction, out)

typedef struct placed {
  x86_instruction instruction;
  const x86_scope *scope;
} placed;

static bool can_stand_for(const void *item, const void *sketch) {
  const placed *known = item;
  return !known->scope->is_closed && memcmp(&known->instruction, sketch, MEANING_BYTES) == 0;
}

// A division may trap where the kernel would not have come to it.
static bool only_computes(const x86_instruction *i) {
  if (i->op & X86_PSEUDO) return i->op == X86_SINK || i->op == X86_HIGH_PRODUCT;
  return !(i->op & (X86_EFFECT | X86_SETS_FLAGS | X86_READS_FLAGS)) &&
         (i->in[X86_RM] != X86_MEMORY || i->op == X86_LEA);
}

// Addresses leave even the blocks that hold their values in.
static x86_scope *scope_for(const selector *s, const x86_instruction *i, bool is_vector) {
  int depth = 0;
  for (int field = 0; field < X86_FIELDS; field++)
    if (i->in[field] > 0) depth = (int)max_i64(depth, s->code->values.items[i->in[field]].depth);
  x86_scope *found = s->scope;
  for (x86_scope *scope = s->scope; scope->depth > depth; scope = scope->outer) {
    if (is_vector && scope->holds_values) break;
    if (scope->is_loop) found = scope->outer;
  }
  return found;
}

x86_value x86_emit(selector *s, x86_instruction sketch) {
  arena *a = s->code->arena;
  bool is_shared = only_computes(&sketch);
  uint64_t hash = is_shared ? hash_bytes(0, &sketch, MEANING_BYTES) : 0;
  const placed *known = is_shared ? map_find(&s->known, hash, can_stand_for, &sketch) : NULL;
  if (known) return known->instruction.out;

  bool is_vector = sketch.op & X86_VEX && !(sketch.op & X86_TO_INTEGER);
  x86_scope *scope = is_shared ? scope_for(s, &sketch, is_vector) : s->scope;
  if (!(sketch.op & (X86_EFFECT | X86_SETS_FLAGS)))
    sketch.out = x86_new_value(s->code, is_vector ? (int)max_i64(sketch.bytes, X86_HALF_BYTES) : 8,
                               scope->depth);
  placed *made = arena_copy(a, &(placed){sketch, scope}, sizeof *made);
  VEC_PUSH(a, scope->instructions, &made->instruction);
  if (sketch.op & X86_EFFECT) s->fresh_loads.count = 0;
  if (sketch.op == X86_VMOVUPS) VEC_PUSH(a, s->fresh_loads, &made->instruction);
  if (is_shared) map_add(a, &s->known, hash, made);
  return sketch.out;
}

x86_value x86_emit_at(selector *s, x86_instruction sketch, x86_address address) {
  if (!x86_fits_32_bits(address.offset)) {
    address.base = x86_emit_at(s, (x86_instruction){X86_LEA},
                               (x86_address){address.base, x86_number(s, address.offset)});
    address.offset = 0;
  }
  sketch.in[X86_RM] = X86_MEMORY;
  sketch.in[X86_BASE] = address.base;
  sketch.in[X86_INDEX] = address.index;
  sketch.shift = address.shift;
  sketch.offset = (int32_t)address.offset;
  return x86_emit(s, sketch);
}

// ---- Constants ----

typedef struct constant {
  uint8_t content[X86_VECTOR_BYTES];
  int bytes;
  x86_value value;
} constant;

static bool is_same_constant(const void *item, const void *key) {
  return memcmp(item, key, offsetof(constant, value)) == 0;
}

static x86_value constant_of(selector *s, const void *content, int bytes) {
  constant wanted = {.bytes = bytes};
  memcpy(wanted.content, content, (size_t)bytes);
  uint64_t hash = hash_bytes(0, content, (size_t)bytes);
  constant *found = map_find(&s->constants, hash, is_same_constant, &wanted);
  if (found) return found->value;
  wanted.value = x86_new_value(s->code, bytes, 0);
  found = arena_copy(s->code->arena, &wanted, sizeof wanted);
  VEC_LAST(s->code->values).constant = found->content;
  map_add(s->code->arena, &s->constants, hash, found);
  return wanted.value;
}

x86_value x86_number(selector *s, int64_t value) { return constant_of(s, &value, sizeof value); }

x86_value x86_constant(selector *s, const void *bytes) {
  return constant_of(s, bytes, X86_VECTOR_BYTES);
}

x86_value x86_ramp(selector *s, int width, int64_t start, int64_t step) {
  uint8_t bytes[X86_VECTOR_BYTES];
  uint64_t bits = (uint64_t)start;
  for (int at = 0; at < X86_VECTOR_BYTES; at += width, bits += (uint64_t)step)
    memcpy(bytes + at, &bits, (size_t)width);
  return x86_constant(s, bytes);
}

x86_value x86_uniform(selector *s, int width, int64_t bits) { return x86_ramp(s, width, bits, 0); }

bool x86_is_uniform(const selector *s, x86_value x, int width, int64_t *out_bits) {
  const x86_value_info *info = &s->code->values.items[x];
  *out_bits = 0;
  if (!info->constant) return false;
  memcpy(out_bits, info->constant, (size_t)width);
  return !x86_is_vector(s->code, x) ||
         memcmp(info->constant, info->constant + width, (size_t)(X86_VECTOR_BYTES - width)) == 0;
}
