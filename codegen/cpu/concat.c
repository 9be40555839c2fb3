// Concat. Many parts share one kernel, in which each has a loop nest and a run of the tasks.
#include "codegen/cpu/generator.h"

// More parts in a kernel save launches; fewer let more threads compile them.
#define MAX_PARTS 64
// LLVM's time is quadratic in the accesses of one block, so no more parts than this share a task.
#define MAX_PARTS_A_TASK 8

typedef struct part {
  placing placing;
  tiling tiling;
  int64_t first_task, blocks;
} part;

// A large part has a block in each task from the first, so a thread gets the same rows of them all.
// Small ones are shared out. Returns how many tasks there are.
static int64_t share_out(part *parts, int count, int64_t wanted) {
  int64_t together = min_i64(ceil_div(count, wanted), MAX_PARTS_A_TASK), tasks = 0, small = 0;
  for (part *p = parts; p < parts + count; p++) {
    p->first_task = p->blocks == 1 ? small++ / together : 0;
    tasks = max_i64(tasks, p->first_task + p->blocks);
  }
  return tasks;
}

static void place_parts(generator *g, part *parts, int count, int64_t wanted) {
  kir_index task;
  kir_function *k = launch_begin(g, share_out(parts, count, wanted), wanted > 1, &task);
  for (part *p = parts, *first = p; p < parts + count; first = p) {
    kir_index block = kir_plus(task, -first->first_task);
    kir_value *is_own = kir_within(k, block, 0, first->blocks);
    if (is_own) {
      kir_if(k, is_own);
      block = kir_min(k, kir_max(k, block, kir_fixed(0)), kir_fixed(first->blocks - 1));
    }
    for (; p < parts + count && p->first_task == first->first_task && p->blocks == first->blocks;
         p++) {
      nest_spec spec = {ir_rank(p->placing.source), .describe = describe_placing,
                        .context = &p->placing};
      tiling_locate(k, &p->tiling, block, spec.box, NULL);
      nest_emit(k, &spec);
    }
    if (is_own) kir_end(k);
  }
  launch_end(g, k, false);
}

void generate_concat(generator *g) {
  const ir_node *node = g->step->anchor;
  int minor = sched_value_of(g->block, node)->minor;
  double cost = 2 * rows_cost(g) / (node->input_count + 1); // an element is in one part
  int most = (int)ceil_div(node->input_count, ceil_div(node->input_count, MAX_PARTS));
  part *parts = ARENA_NEW(g->schedule->arena, part, most);
  int64_t offset = 0;
  for (int first = 0; first < node->input_count; first += most) {
    int count = (int)min_i64(most, node->input_count - first);
    int64_t elements = 0;
    for (int i = 0; i < count; i++) {
      const ir_node *x = node->inputs[first + i];
      tiling t =
          rows_tile(ir_shape(x), minor, ~0U, launch_tasks_for(g, cost * (double)ir_count(x)));
      parts[i] = (part){{g, x, offset}, t, .blocks = tiling_blocks(&t)};
      offset += ir_dim(x, node->attrs->axis);
      elements += ir_count(x);
    }
    place_parts(g, parts, count, launch_tasks_for(g, cost * (double)elements));
  }
}
