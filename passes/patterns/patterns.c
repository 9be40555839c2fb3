#include "passes/patterns/patterns.h"

ir_node *pattern_raise(ir_node *node) { return node->op == OP_POISON ? node : NULL; }
