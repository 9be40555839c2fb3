#include "frontend/lower/fingerprint.h"

#include "frontend/lower/graph_key.h"

uint64_t fingerprint_of(const plan_t *plan, const ir_graph *recorded, const ir_target *target,
                        const plan_options *options) {
  wire w = {.arena = recorded->arena};
  wire_put_string(&w, GRADPLAN_VERSION);
  graph_key_put(&w, recorded, &(bundle_common){0});
  const int64_t choices[] = {options->backend, options->numerics, options->use_blas,
                             options->no_winograd, options->allow_tf32};
  wire_put_bytes(&w, choices, sizeof choices);
  ir_target kind = *target; // its size counts only where it cuts the steps otherwise
  kind.cores = 0;
  ir_put_target(&w, &kind);
  for (int i = 0; i < plan->image->steps.count; i++) {
    const image_step *step = &plan->steps[i];
    const int64_t cut[] = {step->kind, step->code, step->count, step->threads};
    wire_put_bytes(&w, cut, sizeof cut);
  }
  for (int i = 0; i < plan->image->buffers.count; i++) wire_put(&w, plan->buffers[i].bytes);
  return hash_bytes(0, w.bytes, w.size);
}
