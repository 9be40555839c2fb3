// A catalog lists the tensors of a file where they lie, whatever the format, and copies them out.
#ifndef RUNTIME_FILES_CATALOG_H
#define RUNTIME_FILES_CATALOG_H

#include "ir/base/map.h"
#include "ir/type.h"
#include "runtime/files/file_io.h"

#include <gradplan/files.h>

typedef struct stored_tensor {
  const char *name;
  const char *element_name; // as the file spells it
  plan_dtype dtype;
  const char *obstacle; // why Gradplan cannot hold it, to follow its name in a message; or NULL
  bool big_endian;
  bool in_blocks; // its bytes are blocks of `format`
  plan_block_format format;
  plan_shape shape;
  int64_t strides[PLAN_MAX_RANK]; // in elements
  const unsigned char *bytes;     // of any alignment
  mem_blob *mapping;              // that holds them, if any; catalog_add sets it
} stored_tensor;

// A zeroed catalog is empty.
typedef struct catalog {
  VEC(stored_tensor *) tensors;
  VEC(const char *) keys;
  map by_name, metadata; // to a stored_tensor; to a plan_metadata
} catalog;

// How a format spells a dtype.
typedef ir_label dtype_spelling(plan_dtype dtype);
// Gradplan's name, in capitals.
dtype_spelling stored_capitals;

// Finds the dtype, spelled `spelled`, of a tensor whose header has been read, and returns its size
// in the file. One that Gradplan cannot hold spoils only itself: it gets its obstacle, and gives
// -1.
int64_t stored_admit(const file_view *file, stored_tensor *tensor, dtype_spelling *spell,
                     const char *spelled);
// Appends a copy of `tensor`, which keeps its pointers. Fails if the name is taken.
void catalog_add(catalog *c, const file_view *file, const stored_tensor *tensor);
// The same for a key of the metadata.
void catalog_add_values(catalog *c, const file_view *file, const char *key, plan_metadata values);
// The one string under `key`, or NULL.
const char *catalog_string(const catalog *c, const char *key);

// Whether stored_copy can give the tensor as this type. The message starts with its name.
plan_status stored_check(const stored_tensor *tensor, const ir_type *type, plan_error *err);
// Converts the tensor into the row-major `out`.
void stored_copy(const stored_tensor *tensor, plan_dtype dtype, void *out);

// What a format's writer takes: valid tensors with distinct names.
typedef VEC(plan_feed) tensor_list;

static inline size_t tensor_bytes(const plan_feed *tensor) {
  return (size_t)ir_type_bytes(&(ir_type){tensor->dtype, tensor->shape});
}

#endif
