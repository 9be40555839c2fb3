// Prints operations in MLIR's generic form, which is the same for every op and every version:
//
//   %2 = "stablehlo.add"(%0, %1) {attributes} : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
#ifndef CODEGEN_STABLEHLO_MLIR_H
#define CODEGEN_STABLEHLO_MLIR_H

#include "ir/base/stream.h"
#include "ir/graph.h"

typedef struct mlir {
  arena *arena;
  stream *stream;
  text *out; // the stream's
  int value_count, indent;
} mlir;

typedef struct mlir_value {
  int id;
  ir_type type;
} mlir_value;

typedef VEC(mlir_value) mlir_values;

#define MLIR_LIST(...)                                                                             \
  ((mlir_values){(mlir_value[]){__VA_ARGS__},                                                      \
                 (int)(sizeof((mlir_value[]){__VA_ARGS__}) / sizeof(mlir_value))})

// A new name for a value, which an operation or a region then defines.
mlir_value mlir_fresh(mlir *m, ir_type type);
mlir_values mlir_fresh_like(mlir *m, mlir_values values);

void mlir_print_type(mlir *m, const ir_type *type);
// Attributes: "0, 2" and "array<i64: 0, 2>".
const char *mlir_list(mlir *m, plan_shape numbers);
const char *mlir_array(mlir *m, plan_shape numbers);
// How much comes before and after each axis, as a matrix of two columns.
const char *mlir_padding(mlir *m, plan_shape before, plan_shape after);

// An operation in three steps: begin, then open and close each of its regions, then end. `op` is in
// the StableHLO dialect unless it has a dot. `attributes` may be NULL.
typedef struct mlir_operation {
  mlir_values results, operands;
  bool has_regions;
} mlir_operation;

mlir_operation mlir_begin(mlir *m, const char *op, mlir_values results, mlir_values operands);
void mlir_open_region(mlir *m, mlir_operation *operation, mlir_values args);
void mlir_close_region(mlir *m, mlir_values results);
void mlir_end(mlir *m, const mlir_operation *operation, const char *attributes);

// An operation with one result. A `combiner`, such as "add", gives it a region that applies that op
// to two elements.
typedef struct mlir_sketch {
  const char *op;
  mlir_values operands;
  ir_type type;
  const char *attributes, *combiner;
} mlir_sketch;

mlir_value mlir_emit(mlir *m, mlir_sketch sketch);

mlir_value mlir_scalar(mlir *m, plan_dtype dtype, ir_scalar value);
mlir_value mlir_index(mlir *m, int64_t value);
mlir_value mlir_fill(mlir *m, ir_type type, ir_scalar value);
mlir_value mlir_constant(mlir *m, ir_type type, const void *data);
// These two print nothing if they would change nothing.
mlir_value mlir_reshape(mlir *m, mlir_value x, plan_shape shape);
mlir_value mlir_convert(mlir *m, mlir_value x, plan_dtype dtype);
// `direction` is "EQ", "LT" and so on.
mlir_value mlir_compare(mlir *m, const char *direction, mlir_value a, mlir_value b);
// A run of `x` along `axis` from the scalar `start`, and the reverse of that.
mlir_value mlir_slice_at(mlir *m, mlir_value x, int axis, mlir_value start, int64_t count);
mlir_value mlir_update_at(mlir *m, mlir_value x, int axis, mlir_value start, mlir_value part);

#endif
