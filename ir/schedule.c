#include "ir/schedule.h"

// More than any machine has, and far from overflow.
#define MAX_BUFFER_BYTES ((int64_t)1 << 52)

int sched_add_buffer(schedule *s, image_space space, int64_t bytes, const ir_node *node) {
  VEC_PUSH(s->arena, s->buffers, (sched_buffer){{space}, node});
  sched_grow_buffer(s, s->buffers.count - 1, bytes);
  return s->buffers.count - 1;
}

void sched_grow_buffer(schedule *s, int buffer, int64_t more_bytes) {
  int64_t *bytes = &s->buffers.items[buffer].place.bytes;
  if (more_bytes < 0 || more_bytes > MAX_BUFFER_BYTES - *bytes)
    arena_fail(s->arena, PLAN_OUT_OF_MEMORY, "the plan needs a buffer of more than 2^52 bytes");
  *bytes += more_bytes;
}

int sched_number_of_check(schedule *s, const ir_node *check) {
  for (int i = 0; i < s->checks.count; i++)
    if (s->checks.items[i] == check) return i;
  VEC_PUSH(s->arena, s->checks, (ir_node *)check);
  return s->checks.count - 1;
}

image_space sched_prepared_space(const sched_block *block) {
  return block->index == 0 ? SPACE_PREPARED : SPACE_ARENA;
}

void sched_strides(const plan_shape *shape, int minor, int64_t out_strides[PLAN_MAX_RANK]) {
  int64_t stride = minor < 0 ? 1 : shape->dims[minor];
  for (int i = shape->rank - 1; i >= 0; i--) {
    out_strides[i] = i == minor ? 1 : stride;
    if (i != minor) stride *= shape->dims[i];
  }
}

const ir_node *sched_blas_operand(const ir_node *matmul, int index) {
  const ir_node *operand = matmul->inputs[index];
  return operand->op == OP_PERMUTE ? operand->inputs[0] : operand;
}
