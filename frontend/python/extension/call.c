// _core.call: runs a tracer on tensors of any shape, and hands over the outputs' memory.
#include "extension.h"

static void release(PyObject *capsule) {
  plan_tracer_release(&(plan_fetch){.data = PyCapsule_GetPointer(capsule, NULL)}, 1);
}

// (dtype, shape, address, owner). The owner takes the fetch's data.
static PyObject *hand_over(plan_fetch *fetch) {
  void *data = fetch->data;
  PyObject *owner = data ? PyCapsule_New(data, NULL, release) : Py_NewRef(Py_None);
  if (!owner) return NULL;
  fetch->data = NULL;
  return Py_BuildValue("iNNN", (int)fetch->dtype, python_from_shape(fetch->shape),
                       PyLong_FromVoidPtr(data), owner);
}

// Each is (name, tensor, whether that is a u16 that holds the bits of a bf16). `owners`
// gets what keeps each feed's data valid.
static bool read_feeds(PyObject *pairs, PyObject *owners, plan_feed *out_feeds) {
  for (Py_ssize_t i = 0; i < PyTuple_Size(pairs); i++) {
    const char *name;
    PyObject *object;
    python_tensor tensor;
    int is_bf16 = 0;
    if (!PyArg_ParseTuple(PyTuple_GetItem(pairs, i), "sOp", &name, &object, &is_bf16) ||
        !python_view_row_major(object, name, &tensor) || PyList_SetItem(owners, i, tensor.owner))
      return false;
    if (is_bf16 && tensor.dtype == PLAN_U16) tensor.dtype = PLAN_BF16;
    out_feeds[i] = plan_feed_of(name, tensor.dtype, tensor.shape, tensor.data);
  }
  return true;
}

static bool read_names(PyObject *names, plan_fetch *out_fetches) {
  for (Py_ssize_t i = 0; i < PyTuple_Size(names); i++)
    if (!PyArg_Parse(PyTuple_GetItem(names, i), "s", &out_fetches[i].name)) return false;
  return true;
}

static PyObject *run(plan_tracer *tracer, const plan_feed *feeds, size_t feed_count,
                     plan_fetch *fetches, size_t fetch_count) {
  plan_error err;
  PyThreadState *thread = PyEval_SaveThread();
  plan_status status =
      plan_tracer_call(tracer, NULL, feeds, feed_count, fetches, fetch_count, &err);
  PyEval_RestoreThread(thread);
  if (status != PLAN_OK) return python_raise(&err);

  PyObject *outputs = PyList_New((Py_ssize_t)fetch_count);
  for (size_t i = 0; outputs && i < fetch_count; i++) {
    PyObject *output = hand_over(&fetches[i]);
    if (!output || PyList_SetItem(outputs, (Py_ssize_t)i, output) != 0) Py_CLEAR(outputs);
  }
  plan_tracer_release(fetches, fetch_count);
  return outputs;
}

PyObject *python_call(PyObject *module, PyObject *args) {
  (void)module;
  PyObject *address, *pairs, *names;
  if (!PyArg_ParseTuple(args, "OO!O!", &address, &PyTuple_Type, &pairs, &PyTuple_Type, &names))
    return NULL;
  plan_tracer *tracer = PyLong_AsVoidPtr(address);
  if (PyErr_Occurred()) return NULL;

  size_t feed_count = (size_t)PyTuple_Size(pairs), fetch_count = (size_t)PyTuple_Size(names);
  plan_feed *feeds = PyMem_Calloc(feed_count, sizeof *feeds);
  plan_fetch *fetches = PyMem_Calloc(fetch_count, sizeof *fetches);
  PyObject *owners = PyList_New((Py_ssize_t)feed_count), *outputs = NULL;
  if (!feeds || !fetches || !owners)
    PyErr_NoMemory();
  else if (read_feeds(pairs, owners, feeds) && read_names(names, fetches))
    outputs = run(tracer, feeds, feed_count, fetches, fetch_count);
  Py_XDECREF(owners);
  PyMem_Free(feeds);
  PyMem_Free(fetches);
  return outputs;
}
