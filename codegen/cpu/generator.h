// What the CPU's kernel generators share. There is one for each kind of anchor.
#ifndef CODEGEN_CPU_GENERATOR_H
#define CODEGEN_CPU_GENERATOR_H

#include "codegen/codegen.h"
#include "codegen/cpu/tiling.h"
#include "codegen/evaluate.h"

typedef struct generator {
  schedule *schedule;
  const sched_block *block;
  sched_step *step;
  codegen_kernels *kernels;
} generator;

void generate_rows(generator *g);        // rows.c: no anchor; elementwise ops and reductions
void generate_placement(generator *g);   // placement.c: concat and the serial ops
void generate_contraction(generator *g); // contraction.c
void generate_winograd(generator *g);    // winograd.c
void generate_attention(generator *g);   // attention.c

// ---- launch.c ----

// How many tasks to cut `work`, in instructions on one element, into. 1 stays on the calling
// thread.
int64_t launch_tasks_for(const generator *g, double work);

// Starts a launch's function, inside its loop over `tasks`. Unless it is `parallel`, one thread
// does them all.
kir_function *launch_begin(generator *g, int64_t tasks, bool parallel, kir_index *out_task);
// Adds the launch to the step. `prepare` moves it to the prepare phase.
void launch_end(generator *g, kir_function *k, bool prepare);

// A buffer that passes values from one of the step's launches to another.
int launch_workspace(generator *g, plan_dtype dtype, int64_t count, bool prepared);

evaluation launch_evaluation(generator *g, recipe *b);

// ---- rows.c ----

// Cuts the `cuttable` axes of a shape for about `tasks` tasks, outermost in memory first. `minor`
// is as in sched_value.
tiling rows_tile(const plan_shape *shape, int minor, ir_axes cuttable, int64_t tasks);
// One launch that runs `spec` over a tiling's blocks.
void rows_launch(generator *g, const tiling *t, nest_spec *spec);

// For a step whose tasks each see a part of every row: buffers for `parts` partial results of each
// reduction, and the launch that combines them.
const int *rows_partials(generator *g, int64_t parts);
void rows_finish(generator *g, const int *partials, int64_t parts);

// The instructions that the step takes for one element.
double rows_cost(const generator *g);

#endif
