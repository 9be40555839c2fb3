// Two last steps for a kernel that computes many values which nothing turns out to need. They may
// come before its outermost loops are closed.
#ifndef CODEGEN_KIR_PRUNE_H
#define CODEGEN_KIR_PRUNE_H

#include "codegen/kir/kir.h"

// Removes what no effect needs, variables and ifs included. Returns each value's uses, by id.
const int *kir_prune(kir_function *k);

// If an operand of `sum`, a float ADD, is a product or a negated one that has no other use, makes
// the two one FMA.
void kir_contract(kir_value *sum, const int *uses);

#endif
