// A kernel as a form and a list of numbers: its counts, strides, offsets and constants. Kernels of
// one form can share machine code that reads from a table those numbers in which they differ.
// All of it needs the guard of the kernel's arena.
#ifndef CODEGEN_KIR_FORM_H
#define CODEGEN_KIR_FORM_H

#include "codegen/kir/kir.h"
#include "ir/base/digest.h"
#include "ir/base/wire.h"

typedef struct kir_number {
  int64_t value;
  bool is_size; // a kir_size, which is sure to differ
} kir_number;

typedef struct kir_form {
  wire bytes; // all that is not a number, and that the function's effects need
  VEC(kir_number) numbers;
} kir_form;

kir_form kir_form_of(kir_function *k);
// Of all that a kernel is. Equal kernels have equal digests.
digest kir_digest(kir_function *k);

// How shared code finds a number: it is `base`, plus that `entry` of the table unless that is
// negative. Numbers that move together, as the offsets in a tile do, have one entry.
typedef struct kir_lifting {
  int64_t base;
  int entry;
} kir_lifting;

// `k` with one of these for each of its numbers. The table, of i64, is one more arg after the rest.
kir_function *kir_lift(const kir_function *k, const kir_lifting *liftings);

#endif
