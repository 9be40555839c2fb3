#include "frontend/lower/preparation_key.h"

#include "ir/node_wire.h"

typedef struct keying {
  wire out;
  const schedule *schedule;
  const sched_preparation *preparation;
  sched_ids seen; // buffers, which go by their place in this list
} keying;

static void put_buffer(keying *k, int buffer) {
  int number = 0;
  while (number < k->seen.count && k->seen.items[number] != buffer) number++;
  wire_put(&k->out, number);
  if (number < k->seen.count) return;
  VEC_PUSH(k->out.arena, k->seen, buffer);

  const sched_buffer *b = &k->schedule->buffers.items[buffer];
  wire_put(&k->out, b->place.space);
  wire_put(&k->out, b->place.bytes);
  if (b->place.space == SPACE_PREPARED) wire_put(&k->out, b->place.offset - k->preparation->offset);
  if (b->place.space == SPACE_VARIABLE) wire_put_string(&k->out, b->node->attrs->name);
  if (b->place.space == SPACE_CONSTANT && b->place.bytes < IMAGE_LARGE_CONSTANT_BYTES)
    wire_put_bytes(&k->out, b->node->attrs->data->bytes, b->node->attrs->data->size);
}

static void put_product(wire *w, const image_product *p) {
  const int64_t fields[] = {p->dtype, p->transpose_left, p->transpose_right, p->m,       p->n,
                            p->k,     p->batch,          p->is_narrow,       p->has_bias};
  wire_put_bytes(w, fields, sizeof fields);
  wire_put_bytes(w, p->leading, sizeof p->leading);
  wire_put_bytes(w, p->batch_stride, sizeof p->batch_stride);
}

static void put_host_step(wire *w, const sched_step *step) {
  const ir_node *node = step->members.items[0];
  wire_put(w, step->kind);
  ir_put_node(w, node);
  for (int i = 0; i < node->input_count; i++) {
    ir_put_type(w, node->inputs[i]->type);
    wire_put(w, step->kind == STEP_BLAS && sched_blas_operand(node, i) != node->inputs[i]);
  }
}

digest preparation_key(const schedule *s, const sched_preparation *p, const ir_target *target,
                       const plan_options *options) {
  keying k = {{s->arena}, s, p};
  wire *w = &k.out;
  wire_put(w, target->has_fma);
  VEC_EACH (part, p->parts) {
    const sched_launch *launch = part->launch;
    const int64_t fields[] = {launch->kind, launch->tasks, launch->threads, launch->buffers.count};
    wire_put_bytes(w, fields, sizeof fields);
    if (launch->kind == RUN_KERNEL) wire_put_bytes(w, &launch->content, sizeof launch->content);
    if (launch->kind == RUN_HOST) put_host_step(w, part->step);
    if (launch->kind == RUN_PRODUCT) put_product(w, launch->product);
    if (launch->kind == RUN_PRODUCT) wire_put(w, options->allow_tf32);
    VEC_EACH (buffer, launch->buffers) put_buffer(&k, *buffer);
  }
  return digest_of(w->bytes, w->size);
}
