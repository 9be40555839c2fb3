// Starting a launch on a CPU, whose tasks go to the pool's threads.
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
