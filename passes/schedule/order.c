// Steps are formed in the order of the nodes, so an optimizer's updates come after the last
// gradient. Here a step that frees more memory than it takes moves up, to just behind what it waits
// for. It then also finds its operand in the cache.
#include "passes/schedule/steps.h"

#include <stdlib.h>

// Smaller values are left to the kernels that they share.
#define LEAST_FREED_BYTES (64 << 10)
// A step waits for the other readers of what it frees, unless that is less than this share of it.
#define SMALL_SHARE 8

typedef struct usage {
  int last_reader;            // the step's index, or that of the block's end for a sink
  int turn;                   // the latest among the steps that have read it so far
  const ir_node *assigned_to; // the variable that it goes to, if any
  bool is_output;
} usage;

typedef struct move {
  int turn; // it follows the step that had this index, which is its own unless it has moved
  sched_step *step;
} move;

static usage *usage_of(const scheduling *s, usage *all, const ir_node *node) {
  return &all[steps_memory_holder(s, node)->id];
}

static usage *find_usage(const scheduling *s) {
  const sched_block *block = s->block;
  usage *all = ARENA_NEW(s->schedule->arena, usage, block->graph->nodes.count);
  VEC_EACH (step, block->steps)
    VEC_EACH (read, (*step)->reads) usage_of(s, all, read->node)->last_reader = (*step)->index;
  VEC_EACH (each, block->graph->nodes) {
    const ir_node *sink = *each;
    if (ir_class_of(sink) != CLASS_SINK) continue;
    usage *u = usage_of(s, all, sink->inputs[sink->input_count - 1]);
    u->last_reader = block->steps.count;
    u->is_output = true;
    if (sink->op == OP_ASSIGN) u->assigned_to = sink->inputs[0];
  }
  return all;
}

static int64_t bytes_freed(const scheduling *s, usage *all, const sched_step *step) {
  int64_t freed = 0;
  VEC_EACH (read, step->reads) {
    const sched_value *value = sched_value_of(s->block, steps_memory_holder(s, read->node));
    if (value->step && !value->invariant &&
        usage_of(s, all, read->node)->last_reader == step->index)
      freed = saturating_sum(freed, ir_bytes(read->node));
  }
  VEC_EACH (member, step->members) {
    const usage *u = &all[(*member)->id];
    if (u->last_reader && !u->is_output) freed = max_i64(freed - ir_bytes(*member), 0);
  }
  return freed;
}

static int earliest_turn(const scheduling *s, usage *all, const move *moves, const sched_step *step,
                         int last_failing) {
  bool can_move = step->kind == STEP_KERNEL && !step->prepare && !step->can_fail;
  int64_t freed = can_move ? bytes_freed(s, all, step) : 0, turn = 0;
  if (freed < LEAST_FREED_BYTES) return step->index;
  VEC_EACH (read, step->reads) {
    const sched_step *producer = sched_value_of(s->block, read->node)->step;
    const usage *u = usage_of(s, all, read->node);
    if (producer) turn = max_i64(turn, moves[producer->index].turn);
    if (u->last_reader == step->index && ir_bytes(read->node) >= freed / SMALL_SHARE)
      turn = max_i64(turn, u->turn);
  }
  VEC_EACH (member, step->members) { // so that it can still be written straight to the state
    const ir_node *variable = all[(*member)->id].assigned_to;
    if (variable) turn = max_i64(turn, max_i64(all[variable->id].turn, last_failing));
  }
  return (int)min_i64(turn, step->index);
}

static int by_turn(const void *a, const void *b) {
  const move *x = a, *y = b;
  return x->turn != y->turn ? x->turn - y->turn : x->step->index - y->step->index;
}

void steps_free_early(const scheduling *s) {
  sched_block *block = s->block;
  usage *all = find_usage(s);
  move *moves = ARENA_NEW(s->schedule->arena, move, block->steps.count);
  int last_failing = 0;
  VEC_EACH (each, block->steps) {
    sched_step *step = *each;
    int turn = earliest_turn(s, all, moves, step, last_failing);
    moves[step->index] = (move){turn, step};
    if (step->can_fail) last_failing = turn;
    VEC_EACH (read, step->reads) {
      usage *u = usage_of(s, all, read->node);
      u->turn = (int)max_i64(u->turn, turn);
    }
  }
  qsort(moves, (size_t)block->steps.count, sizeof *moves, by_turn);
  for (int i = 0; i < block->steps.count; i++) (block->steps.items[i] = moves[i].step)->index = i;
}
