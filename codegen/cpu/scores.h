// What the CPU's two attention kernels share: their operands and scores, in a loop nest.
#ifndef CODEGEN_CPU_SCORES_H
#define CODEGEN_CPU_SCORES_H

#include "codegen/common/attention.h"
#include "codegen/cpu/generator.h"

// Instructions for each score, beside its multiply-adds.
#define SOFTMAX_WORK 30

// An element of q, dy or the bias; and one of k or v.
kir_value *scores_row_value(const attention_unit *u, recipe *b, const ir_node *node, kir_index row,
                            kir_index column);
kir_value *scores_key_value(const attention_unit *u, recipe *b, const ir_node *node, kir_index key,
                            kir_index column);
// The score of a row and a key, from `x`, their product.
kir_value *scores_finish(const attention_unit *u, recipe *b, kir_value *x, kir_index row,
                         kir_index key);

// For a `count` that only a run knows: that many keys from `first`, and as many more as fill whole
// vectors, if there are any. `first` is a multiple of `most`, which the count never passes.
span scores_whole_vectors(const attention_unit *u, kir_index first, kir_index count, int64_t most);

// attention_few.c
void generate_few_queries(attention_unit *u);

#endif
