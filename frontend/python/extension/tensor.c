// Reads where another library's tensor lies, by DLPack.
#include "dlpack.h"
#include "extension.h"

static const struct {
  uint8_t kind, bits;
} dtypes[] = {
    [PLAN_F32] = {DL_FLOAT, 32}, [PLAN_F64] = {DL_FLOAT, 64},   [PLAN_I32] = {DL_INT, 32},
    [PLAN_I64] = {DL_INT, 64},   [PLAN_U8] = {DL_UINT, 8},      [PLAN_BOOL] = {DL_BOOL, 8},
    [PLAN_F16] = {DL_FLOAT, 16}, [PLAN_BF16] = {DL_BFLOAT, 16}, [PLAN_I8] = {DL_INT, 8},
    [PLAN_I16] = {DL_INT, 16},   [PLAN_U16] = {DL_UINT, 16},    [PLAN_U32] = {DL_UINT, 32},
    [PLAN_U64] = {DL_UINT, 64},
};
enum { DTYPE_COUNT = sizeof dtypes / sizeof *dtypes };

static void row_major_strides(plan_shape shape, int64_t *out_strides) {
  int64_t stride = 1;
  for (int i = shape.rank; i--; stride *= shape.dims[i]) out_strides[i] = stride;
}

static bool read_tensor(const dl_tensor *from, const char *name, python_tensor *out) {
  out->on_gpu = from->device_type == DL_CUDA || from->device_type == DL_MANAGED;
  if (from->device_type != DL_CPU && from->device_type != DL_PINNED && !out->on_gpu)
    return python_fail(PLAN_UNSUPPORTED, "\"%s\" is not in the host's memory", name);
  if (from->rank > PLAN_MAX_RANK)
    return python_fail(PLAN_UNSUPPORTED, "\"%s\" has %d axes, but the limit is %d", name,
                       from->rank, PLAN_MAX_RANK);
  int dtype = 0;
  while (dtype < DTYPE_COUNT &&
         (dtypes[dtype].kind != from->kind || dtypes[dtype].bits != from->bits))
    dtype++;
  if (dtype == DTYPE_COUNT || from->lanes != 1)
    return python_fail(PLAN_BAD_DTYPE, "\"%s\" has a dtype that Gradplan lacks", name);

  out->dtype = (plan_dtype)dtype;
  out->shape = plan_shape_of(from->rank, from->sizes);
  out->data = from->data ? (char *)from->data + from->byte_offset : NULL;
  if (from->strides)
    memcpy(out->strides, from->strides, (size_t)from->rank * sizeof *out->strides);
  else
    row_major_strides(out->shape, out->strides);
  return true;
}

// The table of C functions that a type offers, or NULL. It is some 50 times as quick as __dlpack__.
static const dl_exchange *exchange_of(PyObject *type) {
  static PyObject *known; // from types to their capsules, or None
  if (!known) known = PyDict_New();
  PyObject *capsule = known ? PyDict_GetItem(known, type) : NULL;
  if (known && !capsule) {
    PyObject *found = PyObject_GetAttrString(type, "__dlpack_c_exchange_api__");
    PyErr_Clear();
    if (PyDict_SetItem(known, type, found ? found : Py_None) == 0) capsule = found;
    Py_XDECREF(found);
  }
  PyErr_Clear();
  if (!PyCapsule_IsValid(capsule, "dlpack_exchange_api")) return NULL;
  const dl_exchange *exchange = PyCapsule_GetPointer(capsule, "dlpack_exchange_api");
  while (exchange && exchange->major != 1) exchange = exchange->older;
  return exchange && exchange->view ? exchange : NULL;
}

static PyObject *capsule_of(PyObject *object, const char *name) {
  static PyObject *no_args, *keywords;
  if (!no_args) no_args = PyTuple_New(0);
  if (!keywords) keywords = Py_BuildValue("{s(ii)}", "max_version", 1, 0);
  if (!no_args || !keywords) return NULL;

  PyObject *method = PyObject_GetAttrString(object, "__dlpack__");
  if (!method)
    return PyErr_Format(PyExc_TypeError, "\"%s\" is a %R, and not a tensor", name, Py_TYPE(object));
  PyObject *capsule = PyObject_Call(method, no_args, keywords);
  if (!capsule && PyErr_ExceptionMatches(PyExc_TypeError)) { // older than version 1
    PyErr_Clear();
    capsule = PyObject_CallNoArgs(method);
  }
  Py_DECREF(method);
  return capsule;
}

bool python_view_anywhere(PyObject *object, const char *name, python_tensor *out_tensor) {
  *out_tensor = (python_tensor){0};
  const dl_exchange *exchange = exchange_of((PyObject *)Py_TYPE(object));
  if (exchange) {
    dl_tensor tensor;
    if (exchange->view(object, &tensor) != 0 || !read_tensor(&tensor, name, out_tensor))
      return false;
    out_tensor->owner = Py_NewRef(object);
    return true;
  }

  // The capsule is not marked as used, so it frees what it holds.
  PyObject *capsule = capsule_of(object, name);
  if (!capsule) return false;
  const dl_tensor *tensor;
  if (PyCapsule_IsValid(capsule, "dltensor_versioned")) {
    const dl_versioned *versioned = PyCapsule_GetPointer(capsule, "dltensor_versioned");
    out_tensor->read_only = versioned->flags & DL_READ_ONLY;
    tensor = &versioned->tensor;
  } else {
    tensor = PyCapsule_GetPointer(capsule, "dltensor");
  }
  if (tensor && read_tensor(tensor, name, out_tensor))
    out_tensor->owner = capsule;
  else
    Py_DECREF(capsule);
  return out_tensor->owner;
}

bool python_view(PyObject *object, const char *name, python_tensor *out_tensor) {
  if (!python_view_anywhere(object, name, out_tensor)) return false;
  if (!out_tensor->on_gpu) return true;
  Py_CLEAR(out_tensor->owner);
  return python_fail(PLAN_UNSUPPORTED, "\"%s\" is not in the host's memory", name);
}

bool python_has_strides(const python_tensor *tensor, const int64_t *strides) {
  for (int i = 0; i < tensor->shape.rank; i++)
    if (tensor->shape.dims[i] != 1 && tensor->strides[i] != strides[i])
      return plan_shape_count(tensor->shape) == 0;
  return true;
}

bool python_view_row_major(PyObject *object, const char *name, python_tensor *out_tensor) {
  if (!python_view(object, name, out_tensor)) return false;
  int64_t strides[PLAN_MAX_RANK] = {0};
  row_major_strides(out_tensor->shape, strides);
  if (python_has_strides(out_tensor, strides)) return true;
  Py_CLEAR(out_tensor->owner);
  return python_fail(PLAN_BAD_SHAPE, "\"%s\" is not row-major", name);
}

bool python_to_shape(PyObject *sizes, plan_shape *out_shape) {
  Py_ssize_t rank = PySequence_Size(sizes);
  if (rank > PLAN_MAX_RANK)
    return python_fail(PLAN_UNSUPPORTED, "got %zd axes, but the limit is %d", rank, PLAN_MAX_RANK);
  *out_shape = (plan_shape){.rank = (int32_t)rank};
  for (Py_ssize_t i = 0; i < rank && !PyErr_Occurred(); i++) {
    PyObject *size = PySequence_GetItem(sizes, i);
    if (size) out_shape->dims[i] = PyLong_AsLongLong(size);
    Py_XDECREF(size);
  }
  return !PyErr_Occurred();
}

PyObject *python_from_shape(plan_shape shape) {
  PyObject *sizes = PyTuple_New(shape.rank);
  for (int i = 0; sizes && i < shape.rank; i++) {
    PyObject *size = PyLong_FromLongLong(shape.dims[i]);
    if (!size || PyTuple_SetItem(sizes, i, size) != 0) Py_CLEAR(sizes);
  }
  return sizes;
}

PyObject *python_describe(PyObject *module, PyObject *args) {
  (void)module;
  PyObject *object;
  const char *name;
  int written;
  python_tensor tensor;
  if (!PyArg_ParseTuple(args, "Osp", &object, &name, &written)) return NULL;
  if (!python_view_row_major(object, name, &tensor)) return NULL;
  if (written && tensor.read_only) {
    Py_DECREF(tensor.owner);
    python_fail(PLAN_INVALID_ARGUMENT, "\"%s\" is read-only", name);
    return NULL;
  }
  return Py_BuildValue("iNNN", (int)tensor.dtype, python_from_shape(tensor.shape),
                       PyLong_FromVoidPtr(tensor.data), tensor.owner);
}
