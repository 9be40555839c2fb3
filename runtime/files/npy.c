// The .npy format: a magic string, a version, a header's length, then the header, which is a Python
// literal such as {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }, and the data.
#include "ir/base/text.h"
#include "runtime/files/numpy.h"

#include <stdio.h>
#include <string.h>

#define VERSION_AT 6
#define LENGTH_AT 8
// NumPy pads a header so that the data starts on a multiple of this.
#define DATA_ALIGNMENT 64
// Only record types, which Gradplan doesn't read, have headers that come near this.
#define MAX_HEADER_BYTES (1 << 20)

// A kind and a size, such as "f4". NumPy has no bf16: JAX saves it as two raw bytes, and loads two
// raw bytes as bf16.
static ir_label spell(plan_dtype dtype) {
  static const char kinds[] = {[KIND_FLOAT] = 'f',
                               [KIND_HALF] = 'f',
                               [KIND_SIGNED] = 'i',
                               [KIND_UNSIGNED] = 'u',
                               [KIND_BOOL] = 'b'};
  ir_label name;
  snprintf(name.text, sizeof name.text, "%c%zu",
           dtype == PLAN_BF16 ? 'V' : kinds[dtype_kind_of(dtype)], plan_dtype_size(dtype));
  return name;
}

typedef struct header_reader {
  const file_view *file;
  const char *at; // in a copy of the header that ends in a NUL
} header_reader;

static _Noreturn void expected(const header_reader *r, const char *what) {
  file_fail(r->file, PLAN_BAD_FORMAT, "its header is damaged: expected %s at \"%.20s\"", what,
            r->at);
}

static bool accept(header_reader *r, const char *token) {
  r->at += strspn(r->at, " \t\r\n");
  if (strncmp(r->at, token, strlen(token)) != 0) return false;
  r->at += strlen(token);
  return true;
}

static void expect(header_reader *r, const char *token) {
  if (!accept(r, token)) expected(r, token);
}

// After an item of a list that ends in `close`, where a last comma is allowed: whether more follow.
static bool goes_on(header_reader *r, const char *close) {
  if (accept(r, ",")) return !accept(r, close);
  expect(r, close);
  return false;
}

static const char *read_string(header_reader *r) {
  accept(r, "u"); // Python 2 marked some strings and integers
  const char *end = accept(r, "'") || accept(r, "\"") ? strchr(r->at, r->at[-1]) : NULL;
  if (!end) expected(r, "a string");
  const char *string = arena_printf(r->file->arena, "%.*s", (int)(end - r->at), r->at);
  r->at = end + 1;
  return string;
}

static plan_shape read_shape(header_reader *r) {
  plan_shape shape = {0};
  expect(r, "(");
  for (bool more = !accept(r, ")"); more; more = goes_on(r, ")")) {
    size_t digits = strspn(r->at, "0123456789");
    if (digits == 0 || digits > 18) expected(r, "a size");
    int64_t size = 0;
    while (digits--) size = 10 * size + (*r->at++ - '0');
    accept(r, "L");
    shape_append(&shape, size);
  }
  return shape;
}

// Fills in the tensor's type and shape, and returns whether it is in Fortran order.
static bool read_header(header_reader *r, stored_tensor *tensor) {
  bool has_order = false, has_shape = false, fortran_order = false;
  expect(r, "{");
  for (bool more = true; more; more = goes_on(r, "}")) {
    const char *key = read_string(r);
    expect(r, ":");
    if (strcmp(key, "shape") == 0) {
      tensor->shape = read_shape(r);
      has_shape = true;
    } else if (strcmp(key, "fortran_order") == 0) {
      fortran_order = accept(r, "True");
      if (!fortran_order) expect(r, "False");
      has_order = true;
    } else if (strcmp(key, "descr") != 0 || tensor->element_name) {
      file_fail(r->file, PLAN_BAD_FORMAT, "its header has the unknown or repeated key \"%s\"", key);
    } else if (accept(r, "[")) {
      tensor->element_name = "of a record array";
      return false;
    } else {
      tensor->element_name = read_string(r);
    }
  }
  if (!has_order || !has_shape || !tensor->element_name)
    file_fail(r->file, PLAN_BAD_FORMAT, "its header lacks descr, fortran_order or shape");
  return fortran_order;
}

void npy_read(const file_view *file, const char *name, catalog *out) {
  int version = (int)file_number(file, VERSION_AT, 1), length_bytes = version == 1 ? 2 : 4;
  if (version < 1 || version > 3)
    file_fail(file, PLAN_UNSUPPORTED, "got .npy version %d, expected 1 to 3", version);
  size_t length = file_number(file, LENGTH_AT, length_bytes);
  size_t header_at = LENGTH_AT + (size_t)length_bytes, data_at = header_at + length;
  if (length > MAX_HEADER_BYTES)
    file_fail(file, PLAN_BAD_FORMAT, "its header has %zu bytes; the limit is %d", length,
              MAX_HEADER_BYTES);
  file_number(file, data_at - 1, 1);

  stored_tensor tensor = {name, .bytes = file->bytes + data_at};
  const char *header =
      memcpy(arena_alloc(file->arena, length + 1), file->bytes + header_at, length);
  bool fortran_order = read_header(&(header_reader){file, header}, &tensor);
  const char *element = tensor.element_name; // such as "<f4", where the byte order is optional
  tensor.big_endian = *element == '>';
  int64_t bytes = stored_admit(file, &tensor, spell, element + (strspn(element, "<>|=") > 0));
  if (bytes > (int64_t)(file->size - data_at))
    file_fail(file, PLAN_BAD_FORMAT, "truncated: shape %s of %s needs %lld bytes, but %zu remain",
              shape_text(&tensor.shape).text, tensor.element_name, (long long)bytes,
              file->size - data_at);
  shape_strides(&tensor.shape, tensor.strides);
  for (int i = 0; fortran_order && i < tensor.shape.rank; i++)
    tensor.strides[i] = i ? tensor.strides[i - 1] * tensor.shape.dims[i - 1] : 1;
  catalog_add(out, file, &tensor);
}

file_view npy_header(arena *a, const plan_feed *tensor) {
  text header = {.arena = a};
  text_printf(&header, NPY_MAGIC "....{'descr': '%c%s', 'fortran_order': False, 'shape': (",
              plan_dtype_size(tensor->dtype) == 1 ? '|' : '<', spell(tensor->dtype).text);
  for (int i = 0; i < tensor->shape.rank; i++)
    text_printf(&header, "%s%lld", i ? ", " : "", (long long)tensor->shape.dims[i]);
  text_printf(&header, "%s), }", tensor->shape.rank == 1 ? "," : "");
  int64_t size = round_up((int64_t)header.length + 1, DATA_ALIGNMENT),
          length = size - LENGTH_AT - 2;
  text_printf(&header, "%*s", (int)(size - (int64_t)header.length), "\n");
  const unsigned char version_and_length[] = {1, 0, length & 0xFF, length >> 8};
  memcpy(header.data + VERSION_AT, version_and_length, sizeof version_and_length);
  return (file_view){a, tensor->name, (const unsigned char *)header.data, header.length};
}

void npy_write(file_writer *out, tensor_list tensors) {
  if (tensors.count != 1)
    file_fail(&out->file, PLAN_INVALID_ARGUMENT,
              "got %d tensors, but an .npy holds one; use .npz or .safetensors", tensors.count);
  file_view header = npy_header(out->file.arena, tensors.items);
  file_write(out, header.bytes, header.size);
  file_write(out, tensors.items->data, tensor_bytes(tensors.items));
}
