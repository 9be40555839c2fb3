// Scatters in the forms that have the least work, and that cores can share.
#ifndef PASSES_SCATTERS_H
#define PASSES_SCATTERS_H

#include "ir/graph.h"
#include "ir/target.h"

// A scatter or a scatter_add in such a form, or as it is. Sums may be reordered.
ir_node *scatters_legalize(ir_node *node, const ir_target *target);

#endif
