// NumPy's formats: .npy, one array after a header, and .npz, a zip archive of those. Every call
// needs the arena's guard. In a build without zlib, .npz fails with PLAN_UNAVAILABLE.
#ifndef RUNTIME_FILES_NUMPY_H
#define RUNTIME_FILES_NUMPY_H

#include "runtime/files/catalog.h"

#define NPY_MAGIC "\x93NUMPY"
#define NPZ_MAGIC "PK\3\4"
#define NPZ_EMPTY_MAGIC "PK\5\6"

// Lists the file's one tensor under `name`.
void npy_read(const file_view *file, const char *name, catalog *out);
// What comes before the tensor's data in an .npy.
file_view npy_header(arena *a, const plan_feed *tensor);
// Fails unless there is exactly one tensor.
void npy_write(file_writer *out, tensor_list tensors);

// Compressed members are inflated into the arena.
void npz_read(const file_view *file, catalog *out);
void npz_write(file_writer *out, tensor_list tensors);

#endif
