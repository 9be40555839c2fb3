// What the targets' running totals share: cumsum and its like, and the recurrence.
#ifndef CODEGEN_COMMON_RUNNING_H
#define CODEGEN_COMMON_RUNNING_H

#include "codegen/common/launch.h"

// What a stretch of a line does to the total before it. A recurrence multiplies that by `factor`,
// and adds `value`. Any other op combines it with `value`, and has no factor.
typedef struct running {
  kir_value *value, *factor;
} running;

// What totals are kept in.
plan_dtype running_dtype(const ir_node *node);
// A stretch of no elements.
running running_nothing(kir_function *k, const ir_node *node);
// One element, from those of the node's first and last operand.
running running_of(kir_function *k, const ir_node *node, kir_value *first, kir_value *last);
// The same, read at `at`, outside a nest.
running running_at(generator *g, kir_function *k, const kir_index *at);
// Two stretches in a row. If the earlier has no factor, it starts the line, and so does the result.
running running_join(kir_function *k, const ir_node *node, running earlier, running later);

#endif
