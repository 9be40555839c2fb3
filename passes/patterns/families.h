// The matchers. Each takes the last node of a would-be match, and either records a replacement in
// that node's graph and returns it, or returns NULL. None looks at who else uses the nodes that it
// matches: those stay in the graph for them.
#ifndef PASSES_PATTERNS_FAMILIES_H
#define PASSES_PATTERNS_FAMILIES_H

#include "ir/build.h"

typedef ir_node *pattern(ir_node *node);

// Raising.
pattern raise_conv;        // window.c
pattern raise_pool;        // window.c
pattern raise_normalize;   // statistics.c
pattern raise_softmax;     // statistics.c
pattern raise_log_softmax; // statistics.c
pattern raise_gelu;        // gelu.c
pattern raise_attention;   // attention.c

// Fusing.
pattern fuse_mask_into_pool;  // pool_backward.c
pattern fuse_sum_into_pool;   // pool_backward.c
pattern fuse_past_views;      // epilogue.c
pattern fuse_before_grouping; // groups.c
pattern fuse_group_statistic; // groups.c

// ---- match.c ----

// Whether x is `value` everywhere, to the precision of its dtype.
bool match_number(const ir_node *x, double value);
bool match_close(plan_dtype dtype, double a, double b);
// For `x op number`, or `number op x` if the op commutes: x, with the number. Otherwise NULL.
ir_node *match_with_number(const ir_node *node, ir_op op, double *out_number);
// x for x^exponent, written as a power or, for 2 and 3, as products. Otherwise NULL.
ir_node *match_power(const ir_node *node, double exponent);

// A product taken apart: its numbers multiplied together, and its other factors.
#define MAX_FACTORS 4
typedef struct factors {
  double number;
  ir_node *items[MAX_FACTORS];
  int count; // more than MAX_FACTORS if they didn't fit
} factors;

factors match_factors(ir_node *node);

#endif
