// The allocator's books, and its copies from one place to another.
#include "codegen/x86/allocator.h"

#include <string.h>

// ---- Who holds what ----

void x86_let_go(allocator *a, int reg) {
  a->where[a->holds[reg]].in_register = X86_NOWHERE;
  a->holds[reg] = 0;
}

void x86_hold(allocator *a, int reg, x86_value x) {
  x86_let_go(a, reg);
  a->holds[reg] = x;
  a->where[x].in_register = reg;
  a->code->used_registers |= 1U << reg;
}

x86_instruction *x86_add_allocated(allocator *a, x86_instruction i) {
  x86_instruction *kept = arena_copy(a->code->arena, &i, sizeof i);
  for (int field = 0; field < X86_FIELDS; field++) kept->at[field] = X86_NOWHERE;
  VEC_PUSH(a->code->arena, a->out, kept);
  return kept;
}

void x86_define(allocator *a, int reg, x86_value x) {
  if (a->lives.of[x].last <= a->position) return;
  x86_hold(a, reg, x);
  x86_add_allocated(a, (x86_instruction){X86_DEFINE, .out = x})->at[X86_REG] = (int16_t)reg;
}

x86_place x86_place_of(allocator *a, x86_value x) {
  if (a->where[x].in_register != X86_NOWHERE) return a->where[x].in_register;
  x86_value_info *home = &a->code->values.items[a->where[x].home];
  home->is_spilled = !home->constant;
  return X86_REGISTERS + a->where[x].home;
}

// ---- One move ----

static void transfer(allocator *a, x86_op op, int bytes, int reg, x86_place other) {
  x86_instruction *i = x86_add_allocated(a, (x86_instruction){op, bytes});
  i->at[X86_REG] = (int16_t)reg;
  if (other < X86_REGISTERS)
    i->at[X86_RM] = (int16_t)other;
  else
    i->in[X86_RM] = other - X86_REGISTERS;
}

bool x86_is_zero(const x86_code *code, x86_value x) {
  static const uint8_t zeros[X86_VECTOR_BYTES];
  const uint8_t *constant = code->values.items[x].constant;
  return constant && memcmp(constant, zeros, sizeof zeros) == 0;
}

// Small numbers and zeros need no memory.
static bool make_constant(allocator *a, x86_move move) {
  const uint8_t *constant = a->code->values.items[move.from - X86_REGISTERS].constant;
  int64_t number;
  if (!constant) return false;
  memcpy(&number, constant, sizeof number);
  if (move.to < X86_FIRST_VECTOR && number == (int32_t)number) {
    x86_instruction i = {X86_MOV_NUMBER, .immediate = (int32_t)number};
    x86_add_allocated(a, i)->at[X86_RM] = (int16_t)move.to;
    return true;
  }
  if (move.to < X86_FIRST_VECTOR || !x86_is_zero(a->code, move.from - X86_REGISTERS)) return false;
  transfer(a, X86_VXOR, X86_HALF_BYTES, move.to, move.to);
  VEC_LAST(a->out)->at[X86_VVVV] = (int16_t)move.to;
  return true;
}

static x86_place spare_place(allocator *a, int bytes, int number) {
  return x86_place_of(a, a->spare[bytes >= X86_HALF_BYTES][number]);
}

void x86_add_move(allocator *a, x86_move move) {
  bool is_vector = move.bytes >= X86_HALF_BYTES;
  if (move.to == move.from) return;
  if (move.to < X86_REGISTERS) {
    if (move.from < X86_REGISTERS || !make_constant(a, move))
      transfer(a, is_vector ? X86_VMOVUPS : X86_MOV, is_vector ? move.bytes : 0, move.to,
               move.from);
  } else if (move.from < X86_REGISTERS) {
    transfer(a, is_vector ? X86_VMOVUPS_STORE : X86_STORE_64, is_vector ? move.bytes : 0, move.from,
             move.to);
  } else { // through a register that is borrowed
    int reg = is_vector ? X86_FIRST_VECTOR : X86_RAX, all = is_vector ? X86_VECTOR_BYTES : 8;
    x86_place saved = spare_place(a, move.bytes, 0);
    x86_add_move(a, (x86_move){saved, reg, all});
    x86_add_move(a, (x86_move){reg, move.from, move.bytes});
    x86_add_move(a, (x86_move){move.to, reg, move.bytes});
    x86_add_move(a, (x86_move){reg, saved, all});
  }
}

// ---- Many at once ----

static bool is_read(const x86_move *moves, int count, x86_place place) {
  for (int i = 0; i < count; i++)
    if (moves[i].from == place) return true;
  return false;
}

static uint32_t bit_of(x86_place place) { return place < X86_REGISTERS ? 1U << place : 0; }

void x86_add_moves(allocator *a, x86_move *moves, int count) {
  uint32_t busy = 0;
  for (int i = 0; i < count; i++) busy |= bit_of(moves[i].to) | bit_of(moves[i].from);
  while (count > 0) {
    int before = count;
    for (int i = 0; i < count;) {
      if (moves[i].to != moves[i].from && is_read(moves, count, moves[i].to)) {
        i++;
        continue;
      }
      x86_add_move(a, moves[i]);
      moves[i] = moves[--count];
    }
    if (count < before) continue;
    // Only circles are left. This opens one.
    uint32_t idle = x86_registers_for(moves->bytes >= X86_HALF_BYTES) & ~busy;
    x86_place aside = idle ? x86_first_register(idle) : spare_place(a, moves->bytes, 1);
    a->code->used_registers |= bit_of(aside);
    x86_add_move(a, (x86_move){aside, moves->from, moves->bytes});
    moves->from = aside;
  }
}
