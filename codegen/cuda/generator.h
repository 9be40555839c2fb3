// What the GPU's kernel generators share. There is one for each kind of anchor.
#ifndef CODEGEN_CUDA_GENERATOR_H
#define CODEGEN_CUDA_GENERATOR_H

#include "codegen/launch.h"
#include "codegen/nest.h"

// The shared memory that a block may have on every device, without asking for more.
#define CUDA_USUAL_SHARED_BYTES (48 << 10)

void cuda_generate_rows(generator *g);        // rows.c: no anchor; elementwise ops and reductions
void cuda_generate_placement(generator *g);   // placement.c: concat and the serial ops
void cuda_generate_contraction(generator *g); // contraction.c
void cuda_generate_attention(generator *g);   // attention.c

// ---- launch.c ----

// Starts a launch's function, as block `out_block` of `blocks`. Each has `threads`, a multiple of
// KIR_WARP, which kir_thread tells apart. kir_scratch is the block's shared memory.
kir_function *cuda_launch_begin(generator *g, int64_t blocks, int threads, kir_index *out_block);
// Adds the launch to the step. `prepare` moves it to the prepare phase.
void cuda_launch_end(generator *g, kir_function *k, bool prepare);

// Combines `x` over each aligned run of `width` threads, a power of two up to KIR_WARP. All of them
// get the same bits.
kir_value *cuda_across_warp(kir_function *k, ir_op combiner, kir_value *x, int width);

// ---- grid.c ----

// One launch that runs a nest over the whole of a shape, which replaces the spec's rank and box. It
// chooses the threads, the 16-byte accesses and any transposing tiles.
void cuda_launch_nest(generator *g, const plan_shape *shape, nest_spec spec, bool prepare);

// ---- rows.c ----

// The launch that combines the `parts` results in launch_partials.
void cuda_rows_finish(generator *g, const int *partials, int64_t parts);

#endif
