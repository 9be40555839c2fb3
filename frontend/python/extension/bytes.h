// Tensors as plain bytes. See bytes.c.
#ifndef FRONTEND_PYTHON_EXTENSION_BYTES_H
#define FRONTEND_PYTHON_EXTENSION_BYTES_H

#include <Python.h>
#include <stdbool.h>

// The row-major memory of an array, which lasts as long as that does. NULL, with no exception, if
// it has none of that size and alignment.
const void *python_read_bytes(PyObject *object, size_t size, size_t alignment);
// (bytearray, offset), with `size` bytes at that offset, which are aligned for any library.
PyObject *python_new_bytes(size_t size, void **out_data);

#endif
