// Copying a graph through a rule: the loop that every graph pass shares.
//
// Each node is copied with its new operands and then offered to the rule, which may record more
// nodes and return one to use instead. Equal nodes are made once, and dead ones are not copied, so
// every pass also removes common subexpressions and dead code. Bodies go through the rule as well.
#ifndef IR_REWRITE_H
#define IR_REWRITE_H

#include "ir/graph.h"

typedef struct ir_rewriter ir_rewriter;

// `node` is the copy of `old`. Returns `node`, or a value of the same type.
typedef ir_node *ir_rule(ir_rewriter *r, const ir_node *old, ir_node *node);

struct ir_rewriter {
  const ir_graph *from;
  ir_graph *to;
  ir_node **copies; // by old id
  int *uses;        // by old id: how many operands of live nodes it is
  ir_rule *rule;    // may be NULL
  void *context;
  int depth;   // 0, or more inside bodies
  map *bodies; // the rewriters of the bodies met so far, at any depth
};

// All of these need the arena's guard.

// Rewrites what the graph's sinks need. Its sources are kept, used or not.
ir_graph *ir_rewrite(const ir_graph *g, ir_rule *rule, void *context);

// The two halves of that, for a caller that chooses the arena and the nodes.
ir_rewriter ir_rewriter_new(arena *a, const ir_graph *from, ir_rule *rule, void *context);
void ir_rewrite_nodes(ir_rewriter *r, const bool *live);

// Copies a body's nodes into `g` with `args` for its args, and returns the values of its outputs.
// It allocates under the guard of `scratch`, which may be g's own arena.
ir_nodes ir_inline(arena *scratch, ir_graph *g, const ir_graph *body, ir_node *const *args);

#endif
