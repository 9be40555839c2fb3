// Running the nodes of a fused node's program, with its loops and branches.
#ifndef CODEGEN_COMMON_SMALL_CONTROL_H
#define CODEGEN_COMMON_SMALL_CONTROL_H

#include "codegen/common/small/tensor.h"

// One body as it runs.
typedef struct frame {
  const small_body *body;
  tensor *values; // by node id
  tensor *
      *results; // by the id of a control node. A place that is set beforehand is used if it can be
} frame;

frame frame_new(const emitter *e, const small_body *body);
void frame_set_arg(emitter *e, const frame *f, int number, tensor t);
// Any node but an arg.
void frame_run_node(emitter *e, const frame *f, const ir_node *node);

#endif
