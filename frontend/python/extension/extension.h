// gradplan._core, on Python's stable ABI: what must be quick, or cannot be said through ctypes.
// Unless said otherwise, a function needs the GIL, and fails with a Python exception set.
#ifndef FRONTEND_PYTHON_EXTENSION_EXTENSION_H
#define FRONTEND_PYTHON_EXTENSION_EXTENSION_H

#define Py_LIMITED_API 0x030A0000 // NOLINT(readability-identifier-naming)
#include <Python.h>
#include <gradplan.h>

// ---- errors.c ----

// Raises the library's error as an exception of gradplan.errors. Returns NULL.
PyObject *python_raise(const plan_error *err);
// The same, with a message in the format of PyErr_Format. Returns false.
bool python_fail(plan_status code, const char *format, ...);

// ---- tensor.c ----

// Another library's tensor.
typedef struct python_tensor {
  plan_dtype dtype;
  plan_shape shape;
  int64_t strides[PLAN_MAX_RANK]; // in elements
  void *data;
  bool read_only, on_gpu;
  PyObject *owner; // a new reference, which keeps `data` valid
} python_tensor;

// `name` is for messages.
bool python_view_anywhere(PyObject *object, const char *name, python_tensor *out_tensor);
// The same, for a tensor that must be in the host's memory; and that must be row-major too.
bool python_view(PyObject *object, const char *name, python_tensor *out_tensor);
bool python_view_row_major(PyObject *object, const char *name, python_tensor *out_tensor);
// Whether its elements are where `strides` would put them.
bool python_has_strides(const python_tensor *tensor, const int64_t *strides);

bool python_to_shape(PyObject *sizes, plan_shape *out_shape);
PyObject *python_from_shape(plan_shape shape);

// ---- runner.c ----

// Runs a Runner's plan on the memory of its inputs and then its outputs. It needs no GIL, and sets
// no exception. If it finds no memory itself, `err` is left alone.
bool python_run_at(const PyObject *self, void *const *places, plan_error *err);

// ---- The module's contents, which _core.pyi describes ----

PyObject *python_describe(PyObject *module, PyObject *args);       // tensor.c
PyObject *python_call(PyObject *module, PyObject *args);           // call.c
PyObject *python_use_openmp(PyObject *module, PyObject *args);     // openmp.c
PyObject *python_xla_handler(PyObject *module, PyObject *no_args); // xla.c
extern PyType_Spec python_runner_spec;                             // runner.c

#endif
