#include "frontend/fingerprint.h"

#include "ir/node_wire.h"

static void put_graph(wire *w, const ir_graph *g) {
  wire_put(w, g->nodes.count);
  VEC_EACH (each, g->nodes) {
    const ir_node *node = *each;
    const mem_blob *data = node->attrs->data;
    ir_put_node(w, node);
    for (int i = 0; i < node->input_count; i++) wire_put(w, node->inputs[i]->id);
    if (node->op == OP_CONSTANT) wire_put(w, (int64_t)hash_bytes(0, data->bytes, data->size));
    for (int i = 0; i < 2 && node->attrs->body[i]; i++) put_graph(w, node->attrs->body[i]);
  }
}

uint64_t fingerprint_of(const plan_t *plan, const ir_graph *recorded, const ir_target *target,
                        const plan_options *options) {
  wire w = {.arena = recorded->arena};
  wire_put_string(&w, GRADPLAN_VERSION);
  put_graph(&w, recorded);
  const int64_t choices[] = {options->backend,     options->numerics,    options->use_blas,
                             options->no_winograd, options->allow_tf32,  target->vector_bytes,
                             target->has_fma,      target->architecture, target->l1_bytes,
                             target->l2_bytes,     target->l3_bytes};
  wire_put_bytes(&w, choices, sizeof choices);
  for (int i = 0; i < plan->image->steps.count; i++) {
    const image_step *step = &plan->steps[i];
    const int64_t cut[] = {step->kind, step->code, step->count, step->threads};
    wire_put_bytes(&w, cut, sizeof cut);
  }
  for (int i = 0; i < plan->image->buffers.count; i++) wire_put(&w, plan->buffers[i].bytes);
  return hash_bytes(0, w.bytes, w.size);
}
