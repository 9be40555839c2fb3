// Patterns: small matchers, one family a file, listed in the tables of patterns.c.
#ifndef PASSES_PATTERNS_PATTERNS_H
#define PASSES_PATTERNS_PATTERNS_H

#include "ir/graph.h"

// If `node` ends a convolution, a pool, a normalization or the like written in primitives, records
// the same value with the op for it, in the node's graph. The value and every derivative with
// respect to anything outside the match stay the same. Otherwise returns NULL.
ir_node *pattern_raise(ir_node *node);

// A mean or variance over a batch, in a form that one pass can gather; or NULL.
ir_node *pattern_one_pass_statistic(ir_node *node);

#endif
