#include "runtime/files/catalog.h"

#include "runtime/interp/interp.h"

#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "tensors are written as they lie");

ir_label stored_capitals(plan_dtype dtype) {
  ir_label name = {""};
  char *out = name.text;
  for (const char *c = plan_dtype_name(dtype); *c; c++) *out++ = (char)(*c >= 'a' ? *c - ' ' : *c);
  return name;
}

static bool is_empty(const plan_shape *shape) {
  for (int i = 0; i < shape->rank; i++)
    if (shape->dims[i] == 0) return true;
  return false;
}

int64_t stored_admit(const file_view *file, stored_tensor *tensor, dtype_spelling *spell,
                     const char *spelled) {
  arena *a = file->arena;
  const plan_shape *shape = &tensor->shape;
  int64_t count = plan_shape_count(*shape);
  for (int dtype = 0; count >= 0 && dtype < DTYPE_COUNT; dtype++) {
    if (strcmp(spell((plan_dtype)dtype).text, spelled) != 0) continue;
    tensor->dtype = (plan_dtype)dtype;
    return ir_type_bytes(&(ir_type){tensor->dtype, *shape});
  }
  if (count >= 0)
    tensor->obstacle = arena_printf(a, "the unsupported dtype %s", tensor->element_name);
  else if (shape->rank > PLAN_MAX_RANK)
    tensor->obstacle = arena_printf(a, "%d axes; the limit is %d", shape->rank, PLAN_MAX_RANK);
  else
    tensor->obstacle =
        arena_printf(a, "shape %s, past the limit of 2^48 elements", shape_text(shape).text);
  if (count < 0 && shape->rank <= PLAN_MAX_RANK && !is_empty(shape)) // no file is that large
    file_fail(file, PLAN_BAD_FORMAT, "tensor \"%s\" has %s", tensor->name, tensor->obstacle);
  if (count < 0) tensor->shape = PLAN_SCALAR;
  tensor->dtype = PLAN_F32;
  return -1;
}

void catalog_add(catalog *c, const file_view *file, const stored_tensor *tensor) {
  if (map_get_name(&c->by_name, tensor->name))
    file_fail(file, PLAN_BAD_FORMAT, "two tensors are named \"%s\"", tensor->name);
  stored_tensor *copy = arena_copy(file->arena, tensor, sizeof *tensor);
  if (file->mapping &&
      (uintptr_t)copy->bytes - (uintptr_t)file->mapping->bytes < file->mapping->size)
    copy->mapping = file->mapping;
  map_put_name(file->arena, &c->by_name, copy->name, copy);
  VEC_PUSH(file->arena, c->tensors, copy);
}

void catalog_add_values(catalog *c, const file_view *file, const char *key, plan_metadata values) {
  if (map_get_name(&c->metadata, key))
    file_fail(file, PLAN_BAD_FORMAT, "its metadata has \"%s\" twice", key);
  map_put_name(file->arena, &c->metadata, key, arena_copy(file->arena, &values, sizeof values));
  VEC_PUSH(file->arena, c->keys, key);
}

const char *catalog_string(const catalog *c, const char *key) {
  const plan_metadata *values = map_get_name(&c->metadata, key);
  return values && values->strings && values->count == 1 ? values->strings[0] : NULL;
}

// ---- Copying out ----

// The element at `index` in the file's order, in the low bytes of a word.
static uint64_t load_bits(const stored_tensor *tensor, int64_t index) {
  int size = (int)plan_dtype_size(tensor->dtype);
  const unsigned char *bytes = tensor->bytes + index * size;
  uint64_t bits = 0;
  for (int i = 0; i < size; i++) bits = bits << 8 | bytes[tensor->big_endian ? i : size - 1 - i];
  return bits;
}

static ir_scalar load_value(const stored_tensor *tensor, int64_t index) {
  uint64_t bits = load_bits(tensor, index);
  if (tensor->dtype == PLAN_BOOL) return (ir_scalar){.integer = bits != 0};
  if (!dtype_is_float(tensor->dtype))
    return (ir_scalar){.integer = dtype_wrap(tensor->dtype, (int64_t)bits)};
  union {
    uint64_t bits;
    double f64;
    float f32;
    uint16_t half;
  } aligned = {bits};
  return interp_load(tensor->dtype, &aligned, 0);
}

static plan_status check_range(const stored_tensor *tensor, plan_dtype dtype, plan_error *err) {
  if (dtype_is_float(dtype) || tensor->dtype == dtype) return PLAN_OK;
  for (int64_t i = 0, count = shape_count(&tensor->shape); i < count; i++) {
    int64_t value = load_value(tensor, i).integer;
    bool is_negative = dtype_is_signed(tensor->dtype) && value < 0;
    if (is_negative ? value < dtype_min(dtype) : (uint64_t)value > dtype_max(dtype))
      return error_set(err, PLAN_BAD_DTYPE, "\"%s\" is %s, with a value that doesn't fit %s",
                       tensor->name, tensor->element_name, plan_dtype_name(dtype));
  }
  return PLAN_OK;
}

plan_status stored_check(const stored_tensor *tensor, const ir_type *type, plan_error *err) {
  if (tensor->obstacle)
    return error_set(err, PLAN_UNSUPPORTED, "\"%s\" has %s", tensor->name, tensor->obstacle);
  ir_type stored = {tensor->dtype, tensor->shape};
  bool converts =
      plan_dtype_size(type->dtype) && dtype_is_float(stored.dtype) == dtype_is_float(type->dtype);
  if (converts && shape_equal(&stored.shape, &type->shape))
    return check_range(tensor, type->dtype, err);
  return error_set(err, converts ? PLAN_BAD_SHAPE : PLAN_BAD_DTYPE, "\"%s\" is %s, expected %s",
                   tensor->name, ir_type_text(&stored).text, ir_type_text(type).text);
}

// Copies `count` elements that lie `stride` apart from `first`. Without a conversion, NaNs keep
// their bits.
static void copy_run(const stored_tensor *tensor, int64_t first, int64_t stride, int64_t count,
                     plan_dtype dtype, unsigned char *out) {
  int64_t size = (int64_t)plan_dtype_size(dtype);
  bool same_type = tensor->dtype == dtype && dtype != PLAN_BOOL;
  if (same_type && stride == 1 && !tensor->big_endian) {
    memcpy(out, tensor->bytes + first * size, (size_t)(count * size));
  } else if (same_type) {
    for (int64_t i = 0; i < count; i++)
      memcpy(out + i * size, &(uint64_t){load_bits(tensor, first + i * stride)}, (size_t)size);
  } else {
    for (int64_t i = 0; i < count; i++)
      interp_store(dtype, out, i, load_value(tensor, first + i * stride));
  }
}

void stored_copy(const stored_tensor *tensor, plan_dtype dtype, void *out) {
  const plan_shape *shape = &tensor->shape;
  // The last axes make one run for as long as their elements are evenly spaced.
  int outer = shape->rank;
  int64_t count = shape_count(shape), stride = outer ? tensor->strides[outer - 1] : 1, run = 1;
  while (outer > 0 && tensor->strides[outer - 1] == run * stride) run *= shape->dims[--outer];

  for (int64_t done = 0; done < count; done += run) {
    int64_t first = 0, rest = done / run;
    for (int axis = outer - 1; axis >= 0; rest /= shape->dims[axis--])
      first += rest % shape->dims[axis] * tensor->strides[axis];
    copy_run(tensor, first, stride, run, dtype,
             (unsigned char *)out + (size_t)done * plan_dtype_size(dtype));
  }
}
