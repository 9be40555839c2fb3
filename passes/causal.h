// Attention whose bias is known when compiling, and hides each query's later keys, becomes causal.
// Its kernels then skip those keys, and if the bias does nothing else, it goes.
#ifndef PASSES_CAUSAL_H
#define PASSES_CAUSAL_H

#include "passes/rules.h"

ir_rule rule_find_causal;
// Whether the rule would look at this node.
bool rule_has_open_bias(const ir_node *node, const pass_options *options);

#endif
