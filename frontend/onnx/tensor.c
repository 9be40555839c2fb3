// ONNX's element types, the several ways that a file can hold a tensor's elements, and which
// tensors are variables.
#include "frontend/initial_values.h"
#include "frontend/onnx/model.h"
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
    {"undefined", NO_DTYPE},      {"float", PLAN_F32},
    {"uint8", PLAN_U8},           {"int8", PLAN_I8},
    {"uint16", PLAN_U16},         {"int16", PLAN_I16},
    {"int32", PLAN_I32},          {"int64", PLAN_I64},
    {"string", NO_DTYPE},         {"bool", PLAN_BOOL},
    {"float16", PLAN_F16},        {"double", PLAN_F64},
    {"uint32", PLAN_U32},         {"uint64", PLAN_U64},
    {"complex64", NO_DTYPE},      {"complex128", NO_DTYPE},
    {"bfloat16", PLAN_BF16},      {"float8e4m3fn", NO_DTYPE},
    {"float8e4m3fnuz", NO_DTYPE}, {"float8e5m2", NO_DTYPE},
    {"float8e5m2fnuz", NO_DTYPE}, {"uint4", NO_DTYPE},
    {"int4", NO_DTYPE},           {"float4e2m1", NO_DTYPE},
    {"float8e8m0", NO_DTYPE},     {"uint2", NO_DTYPE},
    {"int2", NO_DTYPE},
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

static void require_size(arena *a, const Onnx__TensorProto *proto, const ir_type *type,
                         const char *unit, int64_t found, int64_t expected) {
  if (found == expected) return;
  arena_fail(a, PLAN_BAD_FORMAT, "tensor \"%.100s\" of %s holds %lld %s, expected %lld",
             onnx_text(proto->name), ir_type_text(type).text, (long long)found, unit,
             (long long)expected);
}

// ---- Data in a mapped file ----

static const char *external_field(const Onnx__TensorProto *proto, const char *key) {
  for (size_t i = 0; i < proto->n_external_data; i++)
    if (strcmp(onnx_text(proto->external_data[i]->key), key) == 0)
      return onnx_text(proto->external_data[i]->value);
  return NULL;
}

static int64_t external_number(arena *a, const Onnx__TensorProto *proto, const char *key,
                               int64_t otherwise) {
  const char *digits = external_field(proto, key);
  if (!digits) return otherwise;
  char *end;
  errno = 0;
  long long number = strtoll(digits, &end, 10);
  if (errno || end == digits || *end || number < 0)
    arena_fail(a, PLAN_BAD_FORMAT,
               "tensor \"%.100s\" has the external %s \"%.40s\", expected a count of bytes",
               onnx_text(proto->name), key, digits);
  return number;
}

static mem_blob *part_of_file(const file_view *file, onnx_span span) {
  arena *a = file->arena;
  if (span.offset > file->size || span.size > file->size - span.offset)
    file_fail(file, PLAN_BAD_FORMAT, "it has %zu bytes, but a tensor takes %lld from offset %lld",
              file->size, (long long)span.size, (long long)span.offset);
  if (span.size == 0) return arena_new_blob(a, NULL, 0);
  mem_blob *part = mem_blob_part(file->mapping, file->bytes + span.offset, span.size);
  if (!part) arena_fail(a, PLAN_OUT_OF_MEMORY, "out of memory for a tensor");
  arena_defer(a, mem_blob_release, part);
  return part;
}

static mem_blob *external_bytes(plan_onnx_model *model, const Onnx__TensorProto *proto,
                                const ir_type *type) {
  arena *a = &model->arena;
  int64_t size = ir_type_bytes(type);
  require_size(a, proto, type, "bytes", external_number(a, proto, "length", size), size);
  onnx_span span = {(uint64_t)external_number(a, proto, "offset", 0), (uint64_t)size};
  return part_of_file(onnx_external_file(model, onnx_text(external_field(proto, "location"))),
                      span);
}

static mem_blob *lifted_bytes(plan_onnx_model *model, const Onnx__TensorProto *proto,
                              const ir_type *type) {
  onnx_span span;
  require_size(&model->arena, proto, type, "bytes", (int64_t)proto->raw_data.len, sizeof span);
  memcpy(&span, proto->raw_data.data, sizeof span);
  require_size(&model->arena, proto, type, "bytes", (int64_t)span.size, ir_type_bytes(type));
  return part_of_file(&model->file, span);
}

// ---- Data that has been parsed ----

// A dtype that has no list of its own travels as the low bytes of a wider one's items.
static mem_blob *listed_elements(arena *a, const Onnx__TensorProto *proto, const ir_type *type) {
  struct list {
    const void *items;
    size_t count, item_size;
  } list = {proto->int32_data, proto->n_int32_data, 4};
  if (type->dtype == PLAN_F32) list = (struct list){proto->float_data, proto->n_float_data, 4};
  if (type->dtype == PLAN_F64) list = (struct list){proto->double_data, proto->n_double_data, 8};
  if (type->dtype == PLAN_I64) list = (struct list){proto->int64_data, proto->n_int64_data, 8};
  if (type->dtype == PLAN_U32 || type->dtype == PLAN_U64)
    list = (struct list){proto->uint64_data, proto->n_uint64_data, 8};
  require_size(a, proto, type, "elements", (int64_t)list.count, shape_count(&type->shape));
  size_t size = plan_dtype_size(type->dtype);
  mem_blob *blob = arena_new_blob(a, NULL, list.count * size);
  for (size_t i = 0; i < list.count; i++)
    memcpy(blob->bytes + i * size, (const char *)list.items + i * list.item_size, size);
  return blob;
}

static mem_blob *elements(plan_onnx_model *model, const Onnx__TensorProto *proto,
                          const ir_type *type) {
  arena *a = &model->arena;
  if (proto->data_location == ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL)
    return external_bytes(model, proto, type);
  if ((int)proto->data_location == ONNX_LIFTED) return lifted_bytes(model, proto, type);
  if (!proto->raw_data.len) return listed_elements(a, proto, type);
  require_size(a, proto, type, "bytes", (int64_t)proto->raw_data.len, ir_type_bytes(type));
  return arena_new_blob(a, proto->raw_data.data, proto->raw_data.len);
}

// ---- Variables and constants ----

// Adding one to an exponent that has all of its bits set, and to no other, reaches the sign.
static bool has_no_top_exponent(const unsigned char *bytes, size_t size, plan_dtype dtype) {
  uint64_t exponents = dtype == PLAN_F64   ? 0x7FF0000000000000
                       : dtype == PLAN_F32 ? 0x7F8000007F800000
                       : dtype == PLAN_F16 ? 0x7C007C007C007C00
                                           : 0x7F807F807F807F80;
  uint64_t ones = exponents & ~(exponents << 1), signs = exponents + ones, sums = 0, word;
  size_t at = 0;
  for (; at + sizeof word <= size; at += sizeof word) {
    memcpy(&word, bytes + at, sizeof word);
    sums |= (word & exponents) + ones;
  }
  word = 0;
  memcpy(&word, bytes + at, size - at);
  return !((sums | ((word & exponents) + ones)) & signs);
}

// A piece at a time, so that a mapped table of embeddings is never resident as a whole.
static bool is_finite(const onnx_tensor *tensor) {
  enum { PIECE_BYTES = 8 << 20 };
  const mem_blob *all = tensor->values;
  bool finite = true;
  for (size_t at = 0; finite && at < all->size; at += PIECE_BYTES) {
    mem_blob piece = {.size = (size_t)min_i64(PIECE_BYTES, (int64_t)(all->size - at)),
                      .bytes = all->bytes + at,
                      .kind = all->kind,
                      .whole = all->whole};
    finite = has_no_top_exponent(piece.bytes, piece.size, tensor->type.dtype);
    mem_blob_evict(&piece);
  }
  return finite;
}

// ONNX does not mark what was trained. Exporters also store epsilons, exponents, scales and
// attention masks as initializers, and an optimizer must leave those alone.
static onnx_kind kind_of(const char *name, const onnx_tensor *tensor, int uses) {
  if (!dtype_is_float(tensor->type.dtype)) return ONNX_CONSTANT;
  bool looks_trained =
      shape_count(&tensor->type.shape) > 1 || strstr(name, "weight") || strstr(name, "bias");
  if (uses & USE_WEIGHT || (uses & USE_OPERAND && looks_trained && is_finite(tensor)))
    return ONNX_PARAM;
  return uses & USE_STATISTIC ? ONNX_BUFFER : ONNX_CONSTANT;
}

// Bytes need no alignment, so many of them can stay in the file, as other weights do.
static bool is_quantized_weight(const onnx_tensor *tensor) {
  enum { LEAST_BYTES = 64 << 10 };
  return plan_dtype_size(tensor->type.dtype) == 1 && tensor->values->size >= LEAST_BYTES;
}

static onnx_tensor read_tensor(plan_onnx_model *model, const Onnx__TensorProto *proto, int uses) {
  arena *a = &model->arena;
  onnx_tensor tensor = {0};
  if (proto->n_dims > PLAN_MAX_RANK) tensor.lacks = "tensors of more than 8 axes";
  if (proto->segment) tensor.lacks = "tensors stored in segments";
  if (!onnx_find_dtype(proto->data_type, &tensor.type.dtype))
    tensor.lacks = onnx_dtype_text(a, proto->data_type);
  if (tensor.lacks) return tensor;
  tensor.type.shape = plan_shape_of((int)proto->n_dims, proto->dims);
  if (plan_shape_count(tensor.type.shape) < 0)
    arena_fail(a, PLAN_BAD_FORMAT, "tensor \"%.100s\" has the impossible shape %s",
               onnx_text(proto->name), shape_text(&tensor.type.shape).text);
  mem_blob *found = tensor.values = elements(model, proto, &tensor.type);
  tensor.kind = kind_of(onnx_text(proto->name), &tensor, uses);
  if (tensor.type.dtype == PLAN_BOOL) {
    tensor.values = arena_new_blob(a, NULL, found->size);
    for (size_t i = 0; i < found->size; i++) tensor.values->bytes[i] = found->bytes[i] != 0;
  } else if (found->kind == MEM_MAPPED &&
             (model->copies || (tensor.kind == ONNX_CONSTANT && !is_quantized_weight(&tensor)))) {
    tensor.values = initial_values_of(found->bytes, found->size);
    if (!tensor.values)
      arena_fail(a, PLAN_OUT_OF_MEMORY, "out of memory for a tensor of %zu bytes", found->size);
    arena_defer(a, mem_blob_release, tensor.values);
    mem_blob_evict(found);
  }
  return tensor;
}

const onnx_tensor *onnx_store_tensor(plan_onnx_model *model, const Onnx__TensorProto *proto,
                                     int uses) {
  onnx_tensor *tensor = ARENA_NEW(&model->arena, onnx_tensor, 1);
  *tensor = read_tensor(model, proto, uses);
  map_put_address(&model->arena, &model->tensors, proto, tensor);
  return tensor;
}

const onnx_tensor *onnx_tensor_of(const plan_onnx_model *model, const Onnx__TensorProto *proto) {
  return map_get_address(&model->tensors, proto);
}

ir_node *onnx_literal(ir_graph *g, const ir_type *type, const void *data) {
  if (shape_count(&type->shape) != 1) return ir_constant(g, type, data);
  return ir_fill(g, type->dtype, &type->shape, interp_load(type->dtype, data, 0));
}

ir_node *onnx_stored_literal(ir_graph *g, const onnx_tensor *tensor) {
  if (shape_count(&tensor->type.shape) <= 1)
    return onnx_literal(g, &tensor->type, tensor->values->bytes);
  ir_attrs attrs = {.data = tensor->values};
  return ir_record(g, &(ir_node){OP_CONSTANT, .type = &tensor->type, .attrs = &attrs});
}
