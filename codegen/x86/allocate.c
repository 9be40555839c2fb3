// Registers for one instruction after another.
#include "codegen/x86/allocator.h"

#include <limits.h>

// An operand that is in memory is loaded, if a register is idle and it is used again this soon.
#define SOON 8

// ---- Choosing a register ----

static bool is_in_register(const allocator *a, x86_value x) {
  return x > 0 && a->where[x].in_register != X86_NOWHERE;
}

static bool ends_here(const allocator *a, x86_value x) {
  return is_in_register(a, x) && a->lives.of[x].last <= a->position;
}

// When a register's value is next wanted in one. The end of a region wants what its start had.
static int next_wanted(const allocator *a, int reg) {
  x86_value x = a->holds[reg];
  int use = x86_next_use(&a->lives, x, a->position);
  if (!a->entered || use <= a->entered->region->end) return use;
  for (int other = 0; other < X86_REGISTERS; other++)
    if (a->entered->holds[other] == x) return a->entered->region->end;
  return INT_MAX;
}

static uint32_t free_among(const allocator *a, uint32_t set) {
  for (uint32_t rest = set; rest; rest &= rest - 1)
    if (a->holds[__builtin_ctz(rest)]) set &= ~(rest & -rest);
  return set;
}

// It may still hold another value.
static int best_register(const allocator *a, x86_value x, uint32_t locked) {
  uint32_t set = x86_registers_for(x86_is_vector(a->code, x)) & ~locked, idle = free_among(a, set);
  int wished = a->where[x].wished, best = 0, furthest = -1;
  if (wished != X86_NOWHERE && idle >> wished & 1) return wished;
  if (idle) return x86_first_register(idle);
  for (; set; set &= set - 1) {
    int reg = __builtin_ctz(set), wanted = next_wanted(a, reg);
    if (wanted <= furthest) continue;
    furthest = wanted;
    best = reg;
  }
  return best;
}

static int load(allocator *a, x86_value x, uint32_t locked) {
  int reg = best_register(a, x, locked);
  x86_add_move(a, (x86_move){reg, x86_place_of(a, x), a->code->values.items[x].bytes});
  x86_hold(a, reg, x);
  return reg;
}

static bool is_worth_loading(const allocator *a, x86_value x, uint32_t locked) {
  if (x86_next_use(&a->lives, x, a->position) - a->position > SOON) return false;
  int reg = best_register(a, x, locked);
  return !a->holds[reg] || next_wanted(a, reg) == INT_MAX;
}

// ---- Turning an instruction, so that memory is in RM, and what ends is overwritten ----

static void turn_commuting(const allocator *a, x86_instruction *i) {
  x86_field other = x86_other_operand(i->op);
  x86_value x = i->in[other], y = i->in[X86_RM];
  if (is_in_register(a, y) &&
      (!is_in_register(a, x) || (other == X86_REG && ends_here(a, y) && !ends_here(a, x))))
    x86_swap_operands(i, other, X86_RM);
}

// The forms 132, 213 and 231 add VVVV, RM and REG.
static void turn_fused(const allocator *a, x86_instruction *i) {
  static const int to_form[] = {[X86_REG] = 0, [X86_VVVV] = 0x20, [X86_RM] = 0x10};
  int last = X86_RM;
  for (int field = X86_REG; field < X86_RM; field++)
    if (i->in[last] != X86_MEMORY && !is_in_register(a, i->in[field]) &&
        (i->in[field] == X86_MEMORY || is_in_register(a, i->in[last])))
      last = field;
  if (is_in_register(a, i->in[last]) && ends_here(a, i->in[X86_RM]) &&
      !ends_here(a, i->in[X86_VVVV]))
    last = X86_VVVV;
  x86_swap_operands(i, (x86_field)last, X86_RM);
  x86_field adds = last == X86_REG ? X86_RM : X86_REG;

  x86_value x = i->in[X86_REG], y = i->in[X86_VVVV];
  if (!ends_here(a, x) && (ends_here(a, y) || (is_in_register(a, x) && !is_in_register(a, y)))) {
    x86_swap_operands(i, X86_REG, X86_VVVV);
    if (adds == X86_REG) adds = X86_VVVV;
  }
  i->op -= to_form[adds];
}

// ---- One instruction ----

// Gives the registers that they take. The operand that is overwritten is left for later.
static uint32_t place_operands(allocator *a, x86_instruction *i, int overwritten) {
  uint32_t locked = 0;
  for (int field = 0; field < X86_FIELDS; field++)
    if (is_in_register(a, i->in[field])) locked |= 1U << a->where[i->in[field]].in_register;
  for (int field = X86_FIELDS - 1; field >= 0; field--) {
    x86_value x = i->in[field];
    bool may_stay = field == X86_RM && x86_may_read_memory(i->op);
    if (x > 0 && field != overwritten && !is_in_register(a, x) &&
        (!may_stay || is_worth_loading(a, x, locked)))
      locked |= 1U << load(a, x, locked);
  }
  locked = 0;
  for (int field = 0; field < X86_FIELDS; field++) {
    x86_value x = i->in[field];
    i->at[field] = (int16_t)(x > 0 ? a->where[x].in_register : X86_NOWHERE);
    if (x <= 0 || field == overwritten) continue;
    if (i->at[field] == X86_NOWHERE)
      i->in[field] = x86_place_of(a, x) - X86_REGISTERS;
    else
      locked |= 1U << i->at[field];
  }
  return locked;
}

static void allocate_instruction(allocator *a, x86_instruction *i) {
  if (i->op & X86_FUSED) turn_fused(a, i);
  if (i->op & X86_COMMUTES) turn_commuting(a, i);
  x86_field to = x86_result_field(i->op);
  x86_value old = i->out ? i->in[to] : 0;
  uint32_t locked = place_operands(a, i, old ? (int)to : X86_NOWHERE);
  int reg = X86_NOWHERE;
  if (old) {
    reg = ends_here(a, old) ? a->where[old].in_register : best_register(a, i->out, locked);
    x86_add_move(a, (x86_move){reg, x86_place_of(a, old), a->code->values.items[i->out].bytes});
  }
  for (int field = 0; field < X86_FIELDS; field++)
    if (i->at[field] != X86_NOWHERE && ends_here(a, i->in[field])) x86_let_go(a, i->at[field]);
  if (i->out) {
    if (!old) reg = best_register(a, i->out, 0);
    x86_hold(a, reg, i->out);
    i->at[to] = (int16_t)reg;
  }
  VEC_PUSH(a->code->arena, a->out, i);
}

void x86_allocate(x86_code *code) {
  static const int parameters[] = {X86_RDI, X86_RSI, X86_RDX, X86_RCX};
  allocator a = {code, .position = -1};
  for (int i = 0; i < 4; i++)
    a.spare[i / 2][i % 2] = x86_new_value(code, i / 2 ? X86_VECTOR_BYTES : 8, 0);
  a.lives = x86_find_lifetimes(code);
  a.where = ARENA_NEW(code->arena, x86_whereabouts, code->values.count);
  for (x86_value x = 0; x < code->values.count; x++)
    a.where[x] = (x86_whereabouts){X86_NOWHERE, X86_NOWHERE, x};
  for (int i = 0; i < 4; i++) {
    a.lives.of[a.spare[i / 2][i % 2]].last = INT_MAX;
    x86_define(&a, parameters[i], X86_ARGS + i);
  }
  VEC_EACH (i, code->instructions) {
    a.position++;
    (!(*i)->region ? allocate_instruction : (*i)->op == X86_BEGIN ? x86_enter : x86_leave)(&a, *i);
  }
  x86_lay_out_stack(code, &a.lives);
  code->instructions = a.out;
}
