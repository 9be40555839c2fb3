// Keeps block-quantized weights narrow: products and lookups read the blocks themselves.
#ifndef PASSES_BLOCKS_H
#define PASSES_BLOCKS_H

#include "passes/rules.h"

ir_rule rule_block_products; // on a CPU, a matmul with a dequantized matrix becomes block_matmul
ir_rule rule_block_rows;     // rows are picked first, and then dequantized

#endif
