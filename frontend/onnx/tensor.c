// ONNX's element types, and the several ways that a file can hold a tensor's elements.
#include "frontend/onnx/importer.h"
#include "runtime/interp/interp.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define NO_DTYPE (-1)

// By ONNX's type number.
static const struct {
  const char *name;
  int dtype;
} types[] = {
    {"undefined", NO_DTYPE},      {"float", PLAN_F32},      {"uint8", PLAN_U8},
    {"int8", NO_DTYPE},           {"uint16", NO_DTYPE},     {"int16", NO_DTYPE},
    {"int32", PLAN_I32},          {"int64", PLAN_I64},      {"string", NO_DTYPE},
    {"bool", PLAN_BOOL},          {"float16", PLAN_F16},    {"double", PLAN_F64},
    {"uint32", NO_DTYPE},         {"uint64", NO_DTYPE},     {"complex64", NO_DTYPE},
    {"complex128", NO_DTYPE},     {"bfloat16", PLAN_BF16},  {"float8e4m3fn", NO_DTYPE},
    {"float8e4m3fnuz", NO_DTYPE}, {"float8e5m2", NO_DTYPE}, {"float8e5m2fnuz", NO_DTYPE},
    {"uint4", NO_DTYPE},          {"int4", NO_DTYPE},       {"float4e2m1", NO_DTYPE},
    {"float8e8m0", NO_DTYPE},     {"uint2", NO_DTYPE},      {"int2", NO_DTYPE},
};

bool onnx_find_dtype(int64_t code, plan_dtype *out_dtype) {
  if (code < 0 || code >= COUNT_OF(types) || types[code].dtype == NO_DTYPE) return false;
  *out_dtype = (plan_dtype)types[code].dtype;
  return true;
}

const char *onnx_dtype_text(arena *a, int64_t code) {
  if (code >= 0 && code < COUNT_OF(types)) return arena_printf(a, "dtype %s", types[code].name);
  return arena_printf(a, "dtype number %lld", (long long)code);
}

plan_dtype onnx_dtype(onnx_importer *im, int64_t code) {
  plan_dtype dtype;
  if (onnx_find_dtype(code, &dtype)) return dtype;
  arena_fail(&im->arena, PLAN_UNSUPPORTED, "%s", onnx_dtype_text(&im->arena, code));
}

static void require_size(onnx_importer *im, const Onnx__TensorProto *proto, const ir_type *type,
                         const char *unit, int64_t found, int64_t expected) {
  if (found == expected) return;
  arena_fail(&im->arena, PLAN_BAD_FORMAT, "tensor \"%.100s\" of %s holds %lld %s, expected %lld",
             onnx_text(proto->name), ir_type_text(type).text, (long long)found, unit,
             (long long)expected);
}

// ---- External data ----

static const char *external_field(const Onnx__TensorProto *proto, const char *key) {
  for (size_t i = 0; i < proto->n_external_data; i++)
    if (strcmp(onnx_text(proto->external_data[i]->key), key) == 0)
      return onnx_text(proto->external_data[i]->value);
  return NULL;
}

static int64_t external_number(onnx_importer *im, const Onnx__TensorProto *proto, const char *key,
                               int64_t otherwise) {
  const char *digits = external_field(proto, key);
  if (!digits) return otherwise;
  char *end;
  errno = 0;
  long long number = strtoll(digits, &end, 10);
  if (errno || end == digits || *end || number < 0)
    arena_fail(&im->arena, PLAN_BAD_FORMAT,
               "tensor \"%.100s\" has the external %s \"%.40s\", expected a count of bytes",
               onnx_text(proto->name), key, digits);
  return number;
}

static const void *external_bytes(onnx_importer *im, const Onnx__TensorProto *proto,
                                  const ir_type *type) {
  int64_t size = ir_type_bytes(type);
  require_size(im, proto, type, "bytes", external_number(im, proto, "length", size), size);
  return onnx_read_external(im, onnx_text(external_field(proto, "location")),
                            external_number(im, proto, "offset", 0), size);
}

// ---- Data in the model's own file ----

// Each dtype of four bytes or less but f32 travels as the low bytes of an int32.
static const void *listed_elements(onnx_importer *im, const Onnx__TensorProto *proto,
                                   const ir_type *type) {
  size_t count = type->dtype == PLAN_F32   ? proto->n_float_data
                 : type->dtype == PLAN_F64 ? proto->n_double_data
                 : type->dtype == PLAN_I64 ? proto->n_int64_data
                                           : proto->n_int32_data;
  require_size(im, proto, type, "elements", (int64_t)count, shape_count(&type->shape));
  if (type->dtype == PLAN_F32) return proto->float_data;
  if (type->dtype == PLAN_F64) return proto->double_data;
  if (type->dtype == PLAN_I64) return proto->int64_data;
  size_t size = plan_dtype_size(type->dtype);
  char *narrow = arena_alloc(&im->arena, count * size);
  for (size_t i = 0; i < count; i++) memcpy(narrow + i * size, &proto->int32_data[i], size);
  return narrow;
}

static const void *elements(onnx_importer *im, const Onnx__TensorProto *proto,
                            const ir_type *type) {
  if (proto->data_location == ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL)
    return external_bytes(im, proto, type);
  if (!proto->raw_data.len) return listed_elements(im, proto, type);
  require_size(im, proto, type, "bytes", (int64_t)proto->raw_data.len, ir_type_bytes(type));
  return proto->raw_data.data;
}

onnx_tensor onnx_read_tensor(onnx_importer *im, const Onnx__TensorProto *proto) {
  arena *a = &im->arena;
  if (!proto) arena_fail(a, PLAN_BAD_FORMAT, "a tensor attribute holds no tensor");
  if (proto->n_dims > PLAN_MAX_RANK) arena_fail(a, PLAN_UNSUPPORTED, "tensors of more than 8 axes");
  if (proto->segment) arena_fail(a, PLAN_UNSUPPORTED, "tensors stored in segments");
  ir_type type = {onnx_dtype(im, proto->data_type), plan_shape_of((int)proto->n_dims, proto->dims)};
  int64_t count = plan_shape_count(type.shape);
  if (count < 0)
    arena_fail(a, PLAN_BAD_FORMAT, "tensor \"%.100s\" has the impossible shape %s",
               onnx_text(proto->name), shape_text(&type.shape).text);
  const uint8_t *data = elements(im, proto, &type);
  if (type.dtype != PLAN_BOOL) return (onnx_tensor){type, data};
  bool *flags = ARENA_NEW(a, bool, count);
  for (int64_t i = 0; i < count; i++) flags[i] = data[i];
  return (onnx_tensor){type, flags};
}

ir_node *onnx_literal(ir_graph *g, const onnx_tensor *tensor) {
  const ir_type *type = &tensor->type;
  if (shape_count(&type->shape) != 1) return ir_constant(g, type, tensor->data);
  return ir_fill(g, type->dtype, &type->shape, interp_load(type->dtype, tensor->data, 0));
}
