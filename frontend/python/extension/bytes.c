// Plain bytes, for tensors whose DLPack is slow or lacks their dtype. The buffer protocol joined
// the stable ABI in Python 3.11, just as it is in 3.10, so this file alone sees past that one's
// limits.
#include "bytes.h"

// What XLA asks of memory that it takes over.
#define ALIGNMENT 64

const void *python_read_bytes(PyObject *object, size_t size, size_t alignment) {
  Py_buffer view;
  if (PyObject_GetBuffer(object, &view, PyBUF_C_CONTIGUOUS) != 0) {
    PyErr_Clear();
    return NULL;
  }
  static const uint64_t nothing;
  const void *data = size ? view.buf : &nothing;
  bool fits = (size_t)view.len == size && (uintptr_t)data % alignment == 0;
  PyBuffer_Release(&view);
  return fits ? data : NULL;
}

PyObject *python_new_bytes(size_t size, void **out_data) {
  PyObject *memory = PyByteArray_FromStringAndSize(NULL, (Py_ssize_t)(size + ALIGNMENT));
  if (!memory) return NULL;
  char *start = PyByteArray_AsString(memory);
  int offset = (int)(-(uintptr_t)start % ALIGNMENT);
  *out_data = start + offset;
  return Py_BuildValue("Ni", memory, offset);
}
