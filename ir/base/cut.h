// The cheapest cut of a network.
#ifndef IR_BASE_CUT_H
#define IR_BASE_CUT_H

#include "ir/base/arena.h"

#define CUT_NEVER (INT64_MAX / 4) // the price of an edge that may not be cut

enum { CUT_SOURCE, CUT_SINK, CUT_FIRST_FREE }; // vertices

typedef struct cut_edge {
  int from, to;
  int64_t price;
} cut_edge;

typedef VEC(cut_edge) cut_edges;

// Which vertices the source still reaches, once the cheapest edges that part it from the sink are
// gone: as few as can be. Some cut must cost less than CUT_NEVER. Needs the arena's guard.
bool *cut_cheapest(arena *a, int vertices, cut_edges edges);

#endif
