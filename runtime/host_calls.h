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

#endif
