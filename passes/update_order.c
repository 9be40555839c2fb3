#include "passes/updates.h"

#include <stdlib.h>

// A node goes right after the one whose id is `after`, which is its own unless it has been moved.
typedef struct turn {
  int after;
  ir_node *node;
} turn;

static int by_turn(const void *a, const void *b) {
  const turn *x = a, *y = b;
  if (x->after != y->after) return x->after - y->after;
  bool x_moved = x->after != x->node->id, y_moved = y->after != y->node->id;
  return x_moved != y_moved ? x_moved - y_moved : x->node->id - y->node->id;
}

// NULL if nothing moves.
static turn *find_turns(const ir_graph *g) {
  int count = g->nodes.count;
  turn *turns = ARENA_NEW(g->arena, turn, count);
  int *last_read = ARENA_NEW(g->arena, int, count), *deadline = ARENA_NEW(g->arena, int, count);
  for (int id = 0; id < count; id++) deadline[id] = count;
  bool any_moves = false;
  for (int id = count - 1; id >= 0; id--) {
    ir_node *node = g->nodes.items[id];
    turns[id] = (turn){id, node};
    if (op_is_partial_update(node->op))
      turns[id].after = (int)max_i64(id, min_i64(last_read[node->inputs[0]->id], deadline[id]));
    bool moves = turns[id].after != id;
    any_moves |= moves;
    // A view that keeps all the elements is read when its users are.
    bool is_alias = node->op == OP_RESHAPE || node->op == OP_PERMUTE || node->op == OP_EXPAND;
    for (int i = 0; i < node->input_count; i++) {
      int x = node->inputs[i]->id;
      deadline[x] = (int)min_i64(deadline[x], moves ? turns[id].after : id - 1);
      if (ir_class_of(node) != CLASS_SINK)
        last_read[x] = (int)max_i64(last_read[x], is_alias ? last_read[id] : id);
    }
  }
  return any_moves ? turns : NULL;
}

// `g` and its bodies are the pipeline's own copy, which no later pass adds to.
ir_graph *updates_after_reads(ir_graph *g, const pass_options *options) {
  VEC_EACH (node, g->nodes)
    for (int i = 0; i < 2 && (*node)->attrs->body[i]; i++)
      updates_after_reads((ir_graph *)(*node)->attrs->body[i], options);
  turn *turns = find_turns(g);
  if (!turns) return g;
  qsort(turns, (size_t)g->nodes.count, sizeof *turns, by_turn);
  for (int id = 0; id < g->nodes.count; id++) (g->nodes.items[id] = turns[id].node)->id = id;
  return g;
}
