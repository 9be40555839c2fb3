// Machine code that the plans of one graph at many sizes share, on the CPU.
//
// The first kernel of a form (codegen/kir/form.h) is compiled with its numbers in the code, but for
// its sizes. When another differs in more, it is compiled once again, to read those numbers from a
// table too. Which code a plan gets thus depends on what came before; its results never do.
#ifndef CODEGEN_SHARING_H
#define CODEGEN_SHARING_H

#include "codegen/codegen.h"

// Any number of threads may use one. Code lives as long as a plan has it, and so may outlive this.
typedef struct code_store code_store;

// NULL if memory ran out.
code_store *code_store_new(void);
void code_store_free(code_store *store);

// One plan on its way to having code. All of these need the guards of `a` and of the plan's arena.
typedef struct sharing sharing;

// Gives an assembled plan its tables, and those kernels that the store has.
sharing *sharing_begin(arena *a, code_store *store, const codegen_kernels *kernels, plan_t *plan);
// The rest, which are to be compiled: kernels with NULL for the others. NULL if there are none.
const codegen_kernels *sharing_missing(const sharing *s);
// Gives the plan and the store those.
void sharing_finish(sharing *s, const codegen_binaries *binaries);

#endif
