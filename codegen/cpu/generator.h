// What the CPU's kernel generators share. There is one for each kind of anchor.
#ifndef CODEGEN_CPU_GENERATOR_H
#define CODEGEN_CPU_GENERATOR_H

#include "codegen/common/launch.h"
#include "codegen/cpu/tiling.h"

void cpu_generate_step(generator *g);  // steps.c: chooses among the rest
void generate_rows(generator *g);      // rows.c: no anchor; elementwise ops and reductions
void generate_placement(generator *g); // placement.c: concat and the serial ops
void generate_concat(generator *g);    // concat.c: also a step that pads_in_pieces
bool pads_in_pieces(const generator *g);
void generate_running(generator *g);     // running.c
void generate_sort(generator *g);        // sort.c
void generate_contraction(generator *g); // contraction_step.c
void generate_attention(generator *g);   // attention.c, attention_few.c
// scatter_rows.c. False, with nothing generated, unless the step scatters many whole rows.
bool generate_row_scatter(generator *g);

// ---- launch.c ----

// How many tasks to cut `work`, in instructions on one element, into. 1 stays on the caller.
int64_t launch_tasks_for(const generator *g, double work);

// Starts a launch's function, inside its loop over `tasks`. Unless it is `parallel`, one thread
// does them all.
kir_function *launch_begin(generator *g, int64_t tasks, bool parallel, kir_index *out_task);

// ---- rows.c ----

// Cuts the `cuttable` axes of a shape for about `tasks` tasks, outermost in memory first. `minor`
// is as in sched_value.
tiling rows_tile(const plan_shape *shape, int minor, ir_axes cuttable, int64_t tasks);
// One launch that runs `spec` over a tiling's blocks.
void rows_launch(generator *g, const tiling *t, nest_spec *spec);

// The launch that combines the `parts` results in launch_partials.
void rows_finish(generator *g, const int *partials, int64_t parts);

// The instructions that the step takes for one element.
double rows_cost(const generator *g);

#endif
