// What the GPU's kernel generators share. There is one for each kind of anchor.
#ifndef CODEGEN_CUDA_GENERATOR_H
#define CODEGEN_CUDA_GENERATOR_H

#include "codegen/common/launch.h"
#include "codegen/common/nest.h"
#include "codegen/common/operand.h"

// The shared memory that a block may have on every device, without asking for more.
#define CUDA_USUAL_SHARED_BYTES (48 << 10)

void cuda_generate_rows(generator *g);        // rows.c: no anchor; elementwise ops and reductions
void cuda_generate_placement(generator *g);   // placement.c: concat and the serial ops
void cuda_generate_running(generator *g);     // running.c
void cuda_generate_sort(generator *g);        // sort.c
void cuda_generate_small(generator *g);       // small.c: a fused node
void cuda_generate_contraction(generator *g); // contraction.c
void cuda_generate_blocks(generator *g);      // blocks.c: a few rows times a quantized weight
void cuda_generate_attention(generator *g);   // attention.c

// scatter.c: scatters the source into a result that holds the first operand. Does nothing, and
// returns false, if a thread for each line would be faster.
bool cuda_scatter_by_sorting(generator *g);

// ---- launch.c ----

kir_function *cuda_function_new(generator *g);
// Starts a launch's function, as block `out_block` of `blocks`. Each has `threads`, a multiple of
// KIR_WARP, which kir_thread tells apart. kir_scratch is the block's shared memory.
kir_function *cuda_launch_begin(generator *g, int64_t blocks, int threads, kir_index *out_block);
// The same, as thread `out_thread` of at least `count`, where blocks don't matter.
kir_function *cuda_launch_threads(generator *g, int64_t count, kir_index *out_thread);
bool cuda_run_can_fail(const generator *g);
// Adds the launch to the step. `prepare` moves it to the prepare phase.
void cuda_launch_end(generator *g, kir_function *k, bool prepare);

// ---- thread.c ----

// Holds `index` below `end`. A thread that this moves repeats another's work, and must discard it:
// `valid`, which starts as NULL, says that it need not.
kir_index cuda_clamp(kir_function *k, kir_index index, int64_t end, kir_value **valid);
// An integer that is known to be in [0, most], as an index with those bounds.
kir_index cuda_bounded(kir_function *k, kir_value *x, int64_t most);

// `condition` may be NULL.
void cuda_store_if(kir_function *k, kir_value *condition, const kir_memory *memory, kir_index index,
                   kir_value *value);
// Does an effect that is a store or a check, with `x` as its value.
void cuda_write(instance *in, const effect *each, kir_value *x);

// Combines `x` over each `count` threads of a warp that are `stride` apart. Both are powers of two.
// All of them get the same bits.
kir_value *cuda_across_threads(kir_function *k, ir_op combiner, kir_value *x, int count,
                               int stride);
static inline kir_value *cuda_across_warp(kir_function *k, ir_op combiner, kir_value *x,
                                          int count) {
  return cuda_across_threads(k, combiner, x, count, 1);
}

// ---- grid_launch.c ----

// One launch that runs a nest over the whole of a shape, which replaces the spec's rank and box. It
// chooses the threads, the 16-byte accesses and any transposing tiles.
void cuda_launch_nest(generator *g, const plan_shape *shape, nest_spec spec, bool prepare);

// ---- rows.c ----

// Does the step's members, with the anchor's value read from the buffer `results`, which has the
// anchor's layout, and holds it as `stored`.
void cuda_rows_epilogue(generator *g, int results, plan_dtype stored);
// The launch that combines the `parts` results in launch_partials.
void cuda_rows_finish(generator *g, const int *partials, int64_t parts);

#endif
