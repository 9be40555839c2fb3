// Moving lanes: within and between vector registers, and to and from the integer ones.
#include "codegen/x86/selector.h"

#include <string.h>

enum { SLOTS = X86_VECTOR_BYTES / 4, HALF_SLOTS = SLOTS / 2 };

x86_value x86_half(selector *s, x86_value x, int half) {
  return half ? x86_emit(s, (x86_instruction){X86_VEXTRACTF128, X86_VECTOR_BYTES, {x}, 1}) : x;
}

x86_value x86_join_halves(selector *s, x86_value low, x86_value high) {
  return x86_emit(
      s, (x86_instruction){
             X86_VINSERTF128, X86_VECTOR_BYTES, {0, low, high}, 1, .reads = X86_HALF_BYTES});
}

// ---- Any slots of any registers. Each way gives none if it cannot do it. ----

// Makes `*known` the slot `wanted`, unless it is another already.
static bool agrees(x86_slot *known, x86_slot wanted) {
  if (!known->from) *known = wanted;
  return known->from == wanted.from && known->at == wanted.at;
}

// Whether the slots move in aligned runs of this length. Gives each run's source, counted in runs.
static bool moves_in_runs(const x86_slot *slots, int length, x86_slot *out_runs) {
  for (int i = 0; i < SLOTS; i++)
    if (slots[i].from &&
        (slots[i].at % length != i % length ||
         !agrees(&out_runs[i / length], (x86_slot){slots[i].from, slots[i].at / length})))
      return false;
  return true;
}

static x86_value by_halves(selector *s, const x86_slot *slots) {
  x86_slot halves[2] = {{0}};
  if (!moves_in_runs(slots, HALF_SLOTS, halves)) return 0;
  if (!halves[1].from) return x86_half(s, halves[0].from, halves[0].at);
  if (!halves[0].from) halves[0].from = halves[1].from;
  if (halves[0].at == 0 && halves[1].at == 0)
    return x86_join_halves(s, halves[0].from, halves[1].from);
  return x86_on_vectors(s, X86_VPERM2F128, X86_VECTOR_BYTES, halves[0].from, halves[1].from,
                        halves[0].at | (2 + halves[1].at) << 4);
}

static int two_bits_each(const x86_slot *four) {
  return four[0].at | four[1].at << 2 | four[2].at << 4 | four[3].at << 6;
}

// The one register that two slots come from, or none.
static x86_value source_of_both(x86_slot a, x86_slot b, x86_value if_any_will_do) {
  if (a.from && b.from) return a.from == b.from ? a.from : 0;
  return a.from ? a.from : b.from ? b.from : if_any_will_do;
}

// Both halves are made alike, each from the same half of its sources.
static x86_value within_halves(selector *s, const x86_slot *slots, int bytes, x86_value first) {
  x86_slot four[HALF_SLOTS] = {{0}};
  for (int i = 0; i < SLOTS; i++)
    if (slots[i].from &&
        (slots[i].at / HALF_SLOTS != i / HALF_SLOTS ||
         !agrees(&four[i % HALF_SLOTS], (x86_slot){slots[i].from, slots[i].at % HALF_SLOTS})))
      return 0;
  x86_value a = source_of_both(four[0], four[1], first);
  x86_value b = source_of_both(four[2], four[3], first);
  if (a && b) return x86_on_vectors(s, X86_VSHUFPS, bytes, a, b, two_bits_each(four));
  a = source_of_both(four[0], four[2], first);
  b = source_of_both(four[1], four[3], first);
  int order = two_bits_each(four);
  if (!a || !b || (order != 0x50 && order != 0xfa)) return 0; // 0, 0, 1, 1 or 2, 2, 3, 3
  return x86_on_vectors(s, order == 0x50 ? X86_VUNPCKLPS : X86_VUNPCKHPS, bytes, a, b, 0);
}

// All are from one register.
static x86_value permute(selector *s, const x86_slot *slots, x86_value from) {
  x86_slot pairs[SLOTS / 2] = {{0}};
  if (moves_in_runs(slots, 2, pairs))
    return x86_on_vectors(s, X86_VPERMPD, X86_VECTOR_BYTES, 0, from, two_bits_each(pairs));
  int32_t order[SLOTS];
  for (int i = 0; i < SLOTS; i++) order[i] = slots[i].at;
  return x86_on_vectors(s, X86_VPERMPS, X86_VECTOR_BYTES, x86_constant(s, order), from, 0);
}

static x86_value from_constant(selector *s, const x86_slot *slots, const uint8_t *constant) {
  int32_t picked[SLOTS];
  for (int i = 0; i < SLOTS; i++) memcpy(&picked[i], constant + 4 * slots[i].at, 4);
  return x86_constant(s, picked);
}

// Puts the slots of one register in place, and then those of the others.
static x86_value blend(selector *s, const x86_slot *slots, int bytes, x86_value first) {
  x86_slot groups[2][SLOTS] = {{{0}}};
  int others = 0;
  for (int i = 0; i < SLOTS; i++) {
    bool is_other = slots[i].from && slots[i].from != first;
    groups[is_other][i] = slots[i];
    others |= is_other << i;
  }
  x86_value a = x86_pick(s, groups[0]);
  return x86_on_vectors(s, X86_VBLENDPS, bytes, a, x86_pick(s, groups[1]), others);
}

x86_value x86_pick(selector *s, const x86_slot *slots) {
  x86_value first = 0;
  bool has_others = false, stay = true;
  int bytes = X86_HALF_BYTES;
  for (int i = 0; i < SLOTS; i++) {
    if (!slots[i].from) continue;
    if (!first) first = slots[i].from;
    if (i >= HALF_SLOTS) bytes = X86_VECTOR_BYTES;
    has_others |= slots[i].from != first;
    stay &= slots[i].at == i;
  }
  if (stay) return has_others ? blend(s, slots, bytes, first) : first;
  const uint8_t *constant = s->code->values.items[first].constant;
  if (constant && !has_others) return from_constant(s, slots, constant);
  x86_value found = by_halves(s, slots);
  if (!found) found = within_halves(s, slots, bytes, first);
  if (found) return found;
  return has_others ? blend(s, slots, bytes, first) : permute(s, slots, first);
}

// ---- Scalars ----

x86_value x86_lane(selector *s, const x86_parts *x, int lane, plan_dtype dtype) {
  int byte = lane * x->width, place = lane % (x->width == 8 ? 2 : 4);
  x86_value half = x86_half(s, x->at[byte / X86_VECTOR_BYTES], byte / X86_HALF_BYTES % 2);
  x86_op op = !place ? X86_VMOVQ_OUT
                     : (x->width == 8 ? X86_VPEXTRQ : X86_VPEXTRD) | X86_TO_RM | X86_TO_INTEGER;
  return x86_extend(s, x86_emit(s, (x86_instruction){op, X86_HALF_BYTES, {half}, place}), dtype);
}

x86_parts x86_in_all_parts(x86_value x, int lanes, int width) {
  x86_parts all = {lanes, width};
  for (int i = 0; i < x86_part_count(&all); i++) all.at[i] = x;
  return all;
}

x86_parts x86_splat(selector *s, x86_value x, int lanes, int width) {
  int64_t bits;
  if (x86_is_uniform(s, x, width, &bits))
    return x86_in_all_parts(x86_uniform(s, width, bits), lanes, width);
  if (!x86_is_vector(s->code, x))
    x = x86_emit(s, (x86_instruction){X86_VMOVQ_IN, X86_HALF_BYTES, {0, 0, x}, .reads = 8});
  if (lanes > 1)
    x = x86_emit(s, (x86_instruction){width == 8 ? X86_VPBROADCASTQ : X86_VBROADCASTSS,
                                      x86_part_bytes(&(x86_parts){lanes, width}, 0),
                                      {0, 0, x},
                                      .reads = width});
  return x86_in_all_parts(x, lanes, width);
}

// ---- Widths ----

// Memory gives an upper half for less than a shuffle does.
static x86_value half_to_widen(selector *s, x86_value x, int half) {
  enum { MOST_SEARCHED = 16 };
  const x86_instructions *loads = &s->fresh_loads;
  for (int i = loads->count - 1; half && i >= max_i64(loads->count - MOST_SEARCHED, 0); i--) {
    const x86_instruction *load = loads->items[i];
    if (load->out == x)
      return x86_emit_at(s, (x86_instruction){X86_VMOVUPS, X86_HALF_BYTES, .reads = X86_HALF_BYTES},
                         (x86_address){load->in[X86_BASE], load->in[X86_INDEX], load->shift,
                                       (int64_t)load->offset + X86_HALF_BYTES});
  }
  return x86_half(s, x, half);
}

x86_parts x86_widen(selector *s, const x86_parts *x, x86_op op) {
  x86_parts wide = {x->lanes, 8};
  for (int i = 0; i < x86_part_count(&wide); i++) {
    int bytes = x86_part_bytes(&wide, i);
    x86_value half = half_to_widen(s, x->at[i / 2], i % 2);
    wide.at[i] = x86_emit(s, (x86_instruction){op, bytes, {0, 0, half}, .reads = bytes / 2});
  }
  return wide;
}

// The even slots of two registers.
static x86_value low_halves(selector *s, x86_value a, x86_value b, int lanes) {
  enum { EVENS = 0x88, MIDDLE_SWAPPED = 0xd8 };
  if (lanes == 1) return a;
  if (lanes <= HALF_SLOTS)
    return x86_on_vectors(s, X86_VSHUFPS, X86_HALF_BYTES, a, x86_half(s, a, lanes > 2), EVENS);
  x86_value mixed = x86_on_vectors(s, X86_VSHUFPS, X86_VECTOR_BYTES, a, b, EVENS);
  return x86_on_vectors(s, X86_VPERMPD, X86_VECTOR_BYTES, 0, mixed, MIDDLE_SWAPPED);
}

x86_parts x86_narrow(selector *s, const x86_parts *x, x86_op op) {
  x86_parts narrow = {x->lanes, 4}, halves = *x;
  for (int i = 0; op && i < x86_part_count(x); i++)
    halves.at[i] = x86_on_vectors(s, op, x86_part_bytes(x, i), 0, x->at[i], 0);
  for (int i = 0, from = 0; i < x86_part_count(&narrow); i++, from += 2) {
    int lanes = x86_lanes_in_part(&narrow, i);
    x86_value a = halves.at[from], b = halves.at[from + 1];
    narrow.at[i] = !op                  ? low_halves(s, a, b, lanes)
                   : lanes > HALF_SLOTS ? x86_join_halves(s, a, b)
                                        : a;
  }
  return narrow;
}

x86_parts x86_vectors(selector *s, const kir_value *v, int width) {
  const x86_parts *x = &s->values[v->id];
  if (v->dtype != PLAN_BOOL)
    return x->width ? *x : x86_splat(s, x->at[0], 1, x86_width_of(v->dtype));
  if (x->width == width) return *x;
  if (v->op == KIR_SPLAT)
    return x86_splat(s, x86_vectors(s, v->args[0], width).at[0], v->lanes, width);
  if (!x->width) return x86_splat(s, x86_times(s, x->at[0], -1), 1, width);
  return width == 8 ? x86_widen(s, x, X86_VPMOVSXDQ) : x86_narrow(s, x, 0);
}

x86_parts x86_select_shuffle(selector *s, const kir_value *v) {
  x86_parts from[2] = {x86_vectors(s, v->args[0], 4)};
  from[1] = x86_vectors(s, v->args[1], 4);
  x86_parts result = {v->lanes, from[0].width};
  int lanes = v->args[0]->lanes, each = result.width / 4;
  if (v->lanes == 1 && dtype_is_integer(v->dtype))
    return x86_in_integer(x86_lane(s, &from[v->picks[0] / lanes], v->picks[0] % lanes, v->dtype));
  for (int part = 0; part < x86_part_count(&result); part++) {
    x86_slot slots[SLOTS] = {{0}};
    for (int i = 0; i < x86_lanes_in_part(&result, part) * each; i++) {
      int pick = v->picks[(part * SLOTS + i) / each], slot = pick % lanes * each + i % each;
      slots[i] = (x86_slot){from[pick / lanes].at[slot / SLOTS], slot % SLOTS};
    }
    result.at[part] = x86_pick(s, slots);
  }
  return result;
}
