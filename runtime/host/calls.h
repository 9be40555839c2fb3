// The steps of a plan that are not compiled. Each copies what it needs of its node into `a`, under
// that arena's guard.
#ifndef RUNTIME_HOST_CALLS_H
#define RUNTIME_HOST_CALLS_H

#include "ir/graph.h"
#include "runtime/plan.h"

// `blas` lets matrix products use OpenBLAS. `check_finite` is the plan option.
host_call host_call_interp(arena *a, const ir_node *node, bool blas, bool check_finite);
// A matmul of rank 2, whose operands are those of sched_blas_operand.
host_call host_call_blas(arena *a, const ir_node *matmul);
// An OP_HOST node.
host_call host_call_custom(arena *a, const ir_node *node);

// What each of those is made from, and keeps, so that a plan can be stored and made again.
typedef enum host_kind { HOST_INTERP, HOST_BLAS, HOST_CUSTOM } host_kind;

typedef struct host_step {
  host_kind kind;
  ir_node node;  // its operands have only an op and a type
  ir_op part_of; // the composite that it came from, or OP_POISON
  bool blas, check_finite;
  const ir_type *types; // the operands' and then the results'. A sketch needs none
} host_step;

host_call host_call_new(arena *a, const host_step *sketch);
// NULL for a call that was made in some other way.
const host_step *host_step_of(const host_call *call);

#endif
