// A graph as bytes to hash: two graphs with the same bytes compile to the same plan.
#ifndef FRONTEND_LOWER_GRAPH_KEY_H
#define FRONTEND_LOWER_GRAPH_KEY_H

#include "runtime/stored/bundle.h"

// Its blobs are numbered in `common` as they are met. Needs the guard of the wire's arena.
void graph_key_put(wire *out, const ir_graph *g, bundle_common *common);
// A key for this process alone, which does not read large constants.
void graph_key_put_locally(wire *out, const ir_graph *g, bundle_common *common);

#endif
