// The StableHLO for each op that has one result.
#ifndef CODEGEN_STABLEHLO_OPS_H
#define CODEGEN_STABLEHLO_OPS_H

#include "codegen/stablehlo/mlir.h"

// Prints a node of a prepared graph. `values` holds the nodes before it, by id.
mlir_value stablehlo_op(mlir *m, const ir_node *node, const mlir_value *values);

#endif
