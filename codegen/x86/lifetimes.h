// Where in the list each value is made and used. Needs the guard of the code's arena.
#ifndef CODEGEN_X86_LIFETIMES_H
#define CODEGEN_X86_LIFETIMES_H

#include "codegen/x86/code.h"

typedef struct x86_lifetime {
  int born; // -1 for a constant or a parameter
  int last; // its last use; or the end of the outermost loop that uses it, and comes after it
  // Its uses that are still to come, which end with INT_MAX.
  const int *uses;
  x86_value next_to_end; // another value with the same `last`
} x86_lifetime;

typedef struct x86_lifetimes {
  x86_lifetime *of;        // by value
  x86_value *first_to_end; // by position
} x86_lifetimes;

// Also tells the regions their positions.
x86_lifetimes x86_find_lifetimes(const x86_code *code);

// The first use after `position`, which must never go back.
static inline int x86_next_use(const x86_lifetimes *lives, x86_value x, int position) {
  x86_lifetime *life = &lives->of[x];
  while (*life->uses <= position) life->uses++;
  return *life->uses;
}

// Of the values that a region makes: the most integers, and the most vectors, that live at once.
void x86_find_pressure(const x86_code *code, const x86_lifetimes *lives, const x86_region *region,
                       int *out_most);

// Gives each spilled value a place on the stack, from its `born` to its `last`.
void x86_lay_out_stack(x86_code *code, const x86_lifetimes *lives);

#endif
