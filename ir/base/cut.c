// The cut is where the greatest flow fills its edges. Each round searches breadth first from the
// source, and sends what it can along every path to the sink that it found.
#include "ir/base/cut.h"

// Edge i is arcs 2i + 2 and, backwards, 2i + 3. Arc 0 stands for none.
typedef struct arc {
  int to, next; // the next arc from the same vertex
  int64_t room;
} arc;

static void send_along(arc *arcs, const int *reached_by, int last) {
  int64_t flow = CUT_NEVER;
  for (int i = last; i; i = reached_by[arcs[i ^ 1].to])
    if (arcs[i].room < flow) flow = arcs[i].room;
  for (int i = last; flow && i; i = reached_by[arcs[i ^ 1].to]) {
    arcs[i].room -= flow;
    arcs[i ^ 1].room += flow;
  }
}

bool *cut_cheapest(arena *a, int vertices, cut_edges edges) {
  arc *arcs = ARENA_NEW(a, arc, 2 * edges.count + 2);
  int *first = ARENA_NEW(a, int, vertices), *reached_by = ARENA_NEW(a, int, vertices),
      *queue = ARENA_NEW(a, int, vertices), count = 2;
  VEC_EACH (edge, edges) {
    arcs[count] = (arc){edge->to, first[edge->from], edge->price};
    first[edge->from] = count++;
    arcs[count] = (arc){edge->from, first[edge->to], 0};
    first[edge->to] = count++;
  }
  bool *reached = ARENA_NEW(a, bool, vertices);
  for (bool flowed = true; flowed;) {
    flowed = false;
    for (int v = 0; v < vertices; v++) reached[v] = v == CUT_SOURCE;
    for (int at = 0, end = 1; at < end; at++) {
      for (int i = first[queue[at]]; i; i = arcs[i].next) {
        int to = arcs[i].to;
        if (!arcs[i].room || reached[to]) continue;
        if (to == CUT_SINK) {
          send_along(arcs, reached_by, i);
          flowed = true;
        } else {
          reached[to] = true;
          reached_by[to] = i;
          queue[end++] = to;
        }
      }
    }
  }
  return reached;
}
