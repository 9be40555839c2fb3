// Turning a generator's function into a launch of its step.
#include "codegen/cpu/generator.h"

// A task of less work than this, about a microsecond, doesn't repay handing it to another thread.
#define MIN_TASK_WORK 65536
// More tasks a core even out cores that run unevenly; fewer keep loops long.
#define TASKS_A_CORE 8

int64_t launch_tasks_for(const generator *g, double work) {
  int64_t cores = g->kernels->target->cores, tasks = 1;
  while (tasks < cores * TASKS_A_CORE && work >= 2.0 * MIN_TASK_WORK * (double)tasks) tasks *= 2;
  return tasks > cores ? round_up(tasks, cores) : tasks;
}

kir_function *launch_begin(generator *g, int64_t tasks, bool parallel, kir_index *out_task) {
  kir_function *k = kir_function_new(g->schedule->arena, g->kernels->target);
  *out_task = parallel ? kir_tasks(k, tasks) : kir_loop(k, kir_fixed(tasks));
  return k;
}

void launch_end(generator *g, kir_function *k, bool prepare) {
  arena *a = k->arena;
  const kir_value *loop = k->current->owner;
  kir_end(k);

  text listing = {a};
  kir_print(&listing, k);
  const int *known = map_get_name(&g->kernels->by_text, text_string(&listing));
  int number = known ? *known : g->kernels->functions.count;
  if (!known) {
    map_put_name(a, &g->kernels->by_text, text_string(&listing),
                 arena_copy(a, &number, sizeof number));
    VEC_PUSH(a, g->kernels->functions, k);
  }
  sched_launch launch = {RUN_KERNEL, prepare || g->step->prepare, number,
                         loop->op == KIR_TASKS ? loop->index->constant : 1};
  VEC_EACH (buffer, k->buffers) VEC_PUSH(a, launch.buffers, *buffer);
  VEC_PUSH(a, g->step->launches, launch);
  g->schedule->scratch_bytes = max_i64(g->schedule->scratch_bytes, k->scratch_bytes);
}

int launch_workspace(generator *g, plan_dtype dtype, int64_t count, bool prepared) {
  image_space space = prepared && !g->step->prepare ? sched_prepared_space(g->block) : SPACE_ARENA;
  return sched_add_buffer(g->schedule, space, count * (int64_t)plan_dtype_size(dtype), NULL);
}

evaluation launch_evaluation(generator *g, recipe *b) {
  return evaluation_new(b, g->schedule, g->block, g->step);
}
