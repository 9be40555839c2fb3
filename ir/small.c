#include "ir/small.h"

plan_shape small_batch_of(const ir_node *fused) {
  plan_shape batch = {0};
  for (int i = 0; i < fused->attrs->window.rank; i++)
    shape_append(&batch, fused->attrs->window.size[i]);
  return batch;
}

ir_type small_port_type(const plan_shape *batch, const ir_node *port) {
  ir_type type = *port->type;
  for (int i = 0; i < type.shape.rank; i++)
    if (port->attrs->order[i]) type.shape.dims[i] *= batch->dims[port->attrs->order[i] - 1];
  return type;
}

int small_port_axis(const ir_node *port, int number) {
  for (int i = 0; number >= 0 && i < ir_rank(port); i++)
    if (port->attrs->order[i] == number + 1) return i;
  return -1;
}
