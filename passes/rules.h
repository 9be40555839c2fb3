// The graph passes. Each is a rule for ir_rewrite, whose context is the pass_options.
#ifndef PASSES_RULES_H
#define PASSES_RULES_H

#include "ir/rewrite.h"
#include "passes/pipeline.h"

ir_rule rule_drop_checks;     // ranges.c: checks that cannot fail
ir_rule rule_widen;           // widen.c: f16 and bf16 arithmetic becomes f32 between casts
ir_rule rule_decompose_norms; // decompose.c: normalizations become their statistics
ir_rule rule_decompose;       // decompose.c: one level of composites becomes what it means
ir_rule rule_collectives;     // collectives.c: collectives become those that a group has
ir_rule rule_simplify;        // simplify.c: constants, empty tensors, views and safe algebra
ir_rule rule_raise;           // patterns/: primitives become the op that they spell
ir_rule rule_fuse;            // patterns/: neighbours are rearranged so that they fuse well
ir_rule rule_legalize;        // legalize.c: forms that the kernel generators don't take
ir_rule rule_contract_fma;    // legalize.c: a * b + c

// inline.c: calls and stop_gradient disappear. It copies the graph by itself.
ir_graph *pass_inline(ir_graph *g, const pass_options *options);

// Whether rule_decompose would change this node.
bool rule_would_decompose(const ir_node *node, const pass_options *options);

#endif
