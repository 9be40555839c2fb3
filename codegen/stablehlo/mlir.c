#include "codegen/stablehlo/mlir.h"

#include "runtime/interp/interp.h"

#include <math.h>
#include <string.h>

// ---- Names, types and attributes ----

mlir_value mlir_fresh(mlir *m, ir_type type) { return (mlir_value){m->value_count++, type}; }

mlir_values mlir_fresh_like(mlir *m, mlir_values values) {
  mlir_values fresh = {0};
  VEC_EACH (value, values) VEC_PUSH(m->arena, fresh, mlir_fresh(m, value->type));
  return fresh;
}

void mlir_print_type(mlir *m, const ir_type *type) {
  text_printf(m->out, "tensor<");
  for (int i = 0; i < type->shape.rank; i++)
    text_printf(m->out, "%lldx", (long long)type->shape.dims[i]);
  if (dtype_is_unsigned(type->dtype))
    text_printf(m->out, "ui%d>", dtype_bits(type->dtype));
  else
    text_printf(m->out, "%s>", type->dtype == PLAN_BOOL ? "i1" : plan_dtype_name(type->dtype));
}

const char *mlir_list(mlir *m, plan_shape numbers) {
  text list = {.arena = m->arena};
  for (int i = 0; i < numbers.rank; i++)
    text_printf(&list, "%s%lld", i ? ", " : "", (long long)numbers.dims[i]);
  return text_string(&list);
}

const char *mlir_array(mlir *m, plan_shape numbers) {
  return arena_printf(m->arena, "array<i64%s%s>", numbers.rank ? ": " : "", mlir_list(m, numbers));
}

const char *mlir_padding(mlir *m, plan_shape before, plan_shape after) {
  text rows = {.arena = m->arena};
  for (int i = 0; i < before.rank; i++)
    text_printf(&rows, "%s[%lld, %lld]", i ? ", " : "", (long long)before.dims[i],
                (long long)after.dims[i]);
  return arena_printf(m->arena, "dense<[%s]> : tensor<%dx2xi64>", text_string(&rows), before.rank);
}

// ---- Operations ----

static void print_values(mlir *m, mlir_values values, bool names, bool types) {
  VEC_EACH (value, values) {
    if (value != values.items) text_printf(m->out, ", ");
    if (names) text_printf(m->out, types ? "%%%d: " : "%%%d", value->id);
    if (types) mlir_print_type(m, &value->type);
  }
}

mlir_operation mlir_begin(mlir *m, const char *op, mlir_values results, mlir_values operands) {
  text_printf(m->out, "%*s", m->indent, "");
  print_values(m, results, true, false);
  text_printf(m->out, "%s\"%s%s\"(", results.count ? " = " : "",
              strchr(op, '.') ? "" : "stablehlo.", op);
  print_values(m, operands, true, false);
  text_printf(m->out, ")");
  return (mlir_operation){results, operands, false};
}

void mlir_open_region(mlir *m, mlir_operation *operation, mlir_values args) {
  text_printf(m->out, "%s{\n%*s^bb0(", operation->has_regions ? ", " : " (", m->indent, "");
  print_values(m, args, true, true);
  text_printf(m->out, "):\n");
  operation->has_regions = true;
  m->indent += 2;
}

void mlir_close_region(mlir *m, mlir_values results) {
  mlir_operation last = mlir_begin(m, "return", (mlir_values){0}, results);
  mlir_end(m, &last, NULL);
  m->indent -= 2;
  text_printf(m->out, "%*s}", m->indent, "");
}

void mlir_end(mlir *m, const mlir_operation *operation, const char *attributes) {
  if (operation->has_regions) text_printf(m->out, ")");
  if (attributes) text_printf(m->out, " {%s}", attributes);
  text_printf(m->out, " : (");
  print_values(m, operation->operands, false, true);
  text_printf(m->out, operation->results.count == 1 ? ") -> " : ") -> (");
  print_values(m, operation->results, false, true);
  text_printf(m->out, operation->results.count == 1 ? "\n" : ")\n");
}

mlir_value mlir_emit(mlir *m, mlir_sketch sketch) {
  mlir_value result = mlir_fresh(m, sketch.type);
  mlir_operation operation = mlir_begin(m, sketch.op, (mlir_values){&result, 1}, sketch.operands);
  if (sketch.combiner) {
    ir_type element = {.dtype = sketch.type.dtype};
    mlir_value a = mlir_fresh(m, element), b = mlir_fresh(m, element);
    mlir_open_region(m, &operation, MLIR_LIST(a, b));
    mlir_value combined = mlir_emit(m, (mlir_sketch){sketch.combiner, MLIR_LIST(a, b), element});
    mlir_close_region(m, MLIR_LIST(combined));
  }
  mlir_end(m, &operation, sketch.attributes);
  return result;
}

// ---- Constants ----

// MLIR wants a point in every float, and takes NaNs and infinities only as bits.
static void print_real(mlir *m, plan_dtype dtype, ir_scalar value) {
  uint64_t bits = 0;
  void *stored = arena_alloc(m->arena, sizeof bits);
  interp_store(dtype, stored, 0, value);
  memcpy(&bits, stored, sizeof bits);
  double rounded = interp_load(dtype, stored, 0).real;
  if (!isfinite(rounded)) {
    text_printf(m->out, "0x%llX", (unsigned long long)bits);
    return;
  }
  text number = {.arena = m->arena};
  text_number(&number, rounded, dtype == PLAN_F64 ? 17 : 9);
  int whole = (int)strcspn(number.data, ".e");
  text_printf(m->out, "%.*s%s%s", whole, number.data, number.data[whole] == '.' ? "" : ".0",
              number.data + whole);
}

static mlir_value begin_constant(mlir *m, ir_type type) {
  mlir_value result = mlir_fresh(m, type);
  text_printf(m->out, "%*s%%%d = stablehlo.constant dense<", m->indent, "", result.id);
  return result;
}

static mlir_value end_constant(mlir *m, mlir_value result) {
  text_printf(m->out, "> : ");
  mlir_print_type(m, &result.type);
  text_printf(m->out, "\n");
  return result;
}

mlir_value mlir_scalar(mlir *m, plan_dtype dtype, ir_scalar value) {
  mlir_value result = begin_constant(m, (ir_type){.dtype = dtype});
  if (dtype_is_float(dtype))
    print_real(m, dtype, value);
  else if (dtype == PLAN_BOOL)
    text_printf(m->out, value.integer ? "true" : "false");
  else
    text_printf(m->out, dtype_is_unsigned(dtype) ? "%llu" : "%lld", (long long)value.integer);
  return end_constant(m, result);
}

mlir_value mlir_index(mlir *m, int64_t value) {
  return mlir_scalar(m, PLAN_I64, (ir_scalar){.integer = value});
}

mlir_value mlir_fill(mlir *m, ir_type type, ir_scalar value) {
  mlir_value scalar = mlir_scalar(m, type.dtype, value);
  if (type.shape.rank == 0) return scalar;
  return mlir_emit(m, (mlir_sketch){"broadcast_in_dim", MLIR_LIST(scalar), type,
                                    "broadcast_dimensions = array<i64>"});
}

// Bools go as bytes, because versions of MLIR disagree on how to pack them.
mlir_value mlir_constant(mlir *m, ir_type type, const void *data) {
  size_t bytes = (size_t)ir_type_bytes(&type);
  if (bytes == 0) return mlir_fill(m, type, (ir_scalar){0});
  mlir_value result =
      begin_constant(m, (ir_type){type.dtype == PLAN_BOOL ? PLAN_U8 : type.dtype, type.shape});
  text_printf(m->out, "\"0x");
  stream_hex(m->stream, data, bytes);
  text_printf(m->out, "\"");
  return mlir_convert(m, end_constant(m, result), type.dtype);
}

// ---- Operations that several others are made of ----

mlir_value mlir_reshape(mlir *m, mlir_value x, plan_shape shape) {
  if (shape_equal(&x.type.shape, &shape)) return x;
  return mlir_emit(m, (mlir_sketch){"reshape", MLIR_LIST(x), {x.type.dtype, shape}});
}

mlir_value mlir_convert(mlir *m, mlir_value x, plan_dtype dtype) {
  if (x.type.dtype == dtype) return x;
  return mlir_emit(m, (mlir_sketch){"convert", MLIR_LIST(x), {dtype, x.type.shape}});
}

mlir_value mlir_compare(mlir *m, const char *direction, mlir_value a, mlir_value b) {
  const char *attributes = arena_printf(
      m->arena, "comparison_direction = #stablehlo<comparison_direction %s>", direction);
  return mlir_emit(
      m, (mlir_sketch){"compare", MLIR_LIST(a, b), {PLAN_BOOL, a.type.shape}, attributes});
}

// `tensors`, and then a start for each of their axes: 0 for all but `axis`.
static mlir_values with_starts(mlir *m, mlir_values tensors, int axis, mlir_value start) {
  mlir_values operands = {0};
  VEC_EACH (tensor, tensors) VEC_PUSH(m->arena, operands, *tensor);
  int rank = tensors.items[0].type.shape.rank;
  start = mlir_convert(m, start, PLAN_I64);
  mlir_value zero = rank > 1 ? mlir_index(m, 0) : start;
  for (int i = 0; i < rank; i++) VEC_PUSH(m->arena, operands, i == axis ? start : zero);
  return operands;
}

mlir_value mlir_slice_at(mlir *m, mlir_value x, int axis, mlir_value start, int64_t count) {
  ir_type type = x.type;
  type.shape.dims[axis] = count;
  const char *sizes = arena_printf(m->arena, "slice_sizes = %s", mlir_array(m, type.shape));
  return mlir_emit(
      m, (mlir_sketch){"dynamic_slice", with_starts(m, MLIR_LIST(x), axis, start), type, sizes});
}

mlir_value mlir_update_at(mlir *m, mlir_value x, int axis, mlir_value start, mlir_value part) {
  mlir_values operands = with_starts(m, MLIR_LIST(x, part), axis, start);
  return mlir_emit(m, (mlir_sketch){"dynamic_update_slice", operands, x.type});
}
