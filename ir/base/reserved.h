// The reserved space of the public structs must be zero. Insisting on it lets a later version give
// the space a meaning, and keeps this one from ignoring what a later header asks for.
#ifndef IR_BASE_RESERVED_H
#define IR_BASE_RESERVED_H

#include "ir/base/memory.h"

#include <stdbool.h>
#include <stdint.h>

static inline bool any_word_is_set(const uint64_t *words, int count) {
  uint64_t bits = 0;
  for (int i = 0; i < count; i++) bits |= words[i];
  return bits;
}

#define USES_RESERVED(given) any_word_is_set((given)->reserved, COUNT_OF((given)->reserved))

// The message, for PLAN_INVALID_ARGUMENT. `what` is a string literal.
#define RESERVED_MESSAGE(what)                                                                     \
  "reserved space is set in " what ", expected zeros (uninitialized, or from a newer Gradplan?)"

#endif
