// What allocate.c, moves.c and regions.c share.
//
// One walk down the list gives out the registers. When there are too few, the value whose next use
// is furthest off leaves its own. A region ends with every value where it was at the start.
#ifndef CODEGEN_X86_ALLOCATOR_H
#define CODEGEN_X86_ALLOCATOR_H

#include "codegen/x86/lifetimes.h"

typedef struct x86_whereabouts {
  int in_register; // or X86_NOWHERE
  int wished;      // likewise: where the end of its region will want it
  x86_value home;  // the value whose place on the stack it has, which is mostly itself
  int weight;      // what a register saves it in the loop that is being entered
} x86_whereabouts;

typedef struct x86_entered {
  struct x86_entered *outer;
  const x86_region *region;
  x86_value holds[X86_REGISTERS]; // at its start
} x86_entered;

typedef struct allocator {
  x86_code *code;
  x86_lifetimes lives;
  x86_whereabouts *where;         // by value
  x86_value holds[X86_REGISTERS]; // by register
  x86_entered *entered;
  int position;
  x86_value spare[2][2]; // two places on the stack for an integer, and two for a vector
  x86_instructions out;
} allocator;

// The registers that can be given out, as bits. The stack and the frame have the other two.
static inline uint32_t x86_registers_for(bool is_vector) {
  return is_vector ? 0xffff0000U : 0xffffU & ~(1U << X86_RSP | 1U << X86_RBP);
}

// One of a set, which need not be saved for the caller if that can be helped.
static inline int x86_first_register(uint32_t set) {
  return __builtin_ctz(set & ~X86_CALLERS_REGISTERS ? set & ~X86_CALLERS_REGISTERS : set);
}

// ---- moves.c ----

// A register's number, or X86_REGISTERS plus the value that is kept there: on the stack, or among
// the constants.
typedef int x86_place;

typedef struct x86_move {
  x86_place to, from;
  int bytes;
} x86_move;

bool x86_is_zero(const x86_code *code, x86_value x);
// Where a value can be read now.
x86_place x86_place_of(allocator *a, x86_value x);
x86_instruction *x86_add_allocated(allocator *a, x86_instruction i);
// Neither changes the flags. The second acts as if all read before any wrote, and may overwrite the
// registers that no move names.
void x86_add_move(allocator *a, x86_move move);
void x86_add_moves(allocator *a, x86_move *moves, int count);

void x86_hold(allocator *a, int reg, x86_value x);
void x86_let_go(allocator *a, int reg);
// Notes that a value that no instruction makes is now in a register.
void x86_define(allocator *a, int reg, x86_value x);

// ---- regions.c ----

void x86_enter(allocator *a, x86_instruction *begin);
void x86_leave(allocator *a, x86_instruction *end);

#endif
