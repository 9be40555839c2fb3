// _core.Runner: one signature of a plan or a tracer. It checks tensors, makes the outputs and runs,
// with no Python in between.
#include "extension.h"
// After the header that sets Py_LIMITED_API.
#include "bytes.h"

#include <stdlib.h>

// How a tensor of the caller's must lie, to be a row-major tensor of the plan's.
typedef struct port {
  const char *name;
  plan_dtype dtype;
  plan_shape shape;          // the plan's
  plan_shape sizes, strides; // the caller's
  PyObject *make;            // for an output
  int as_bytes;              // see gradplan.running.byte_port
} port;

typedef struct runner {
  PyObject base;
  PyObject *arguments; // own all that the rest points to
  plan_t *plan;        // or else
  plan_tracer *tracer;
  plan_state *state;
  Py_ssize_t input_count, output_count;
  port *ports; // the inputs, then the outputs
} runner;

static int to_shape(PyObject *sizes, void *out_shape) { return python_to_shape(sizes, out_shape); }

static int to_address(PyObject *address, void *out_pointer) {
  *(void **)out_pointer = PyLong_AsVoidPtr(address);
  return !PyErr_Occurred();
}

static bool read_ports(PyObject *tuple, port *out_ports) {
  for (Py_ssize_t i = 0; i < PyTuple_Size(tuple); i++) {
    port *p = &out_ports[i];
    int dtype;
    if (!PyArg_ParseTuple(PyTuple_GetItem(tuple, i), "siO&O&O&Op", &p->name, &dtype, to_shape,
                          &p->shape, to_shape, &p->sizes, to_shape, &p->strides, &p->make,
                          &p->as_bytes))
      return false;
    p->dtype = (plan_dtype)dtype;
  }
  return true;
}

static PyObject *runner_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
  (void)keywords;
  runner *r = (runner *)PyType_GenericAlloc(type, 0);
  if (!r) return NULL;
  r->arguments = Py_NewRef(args);
  PyObject *inputs, *outputs, *owners;
  if (PyArg_ParseTuple(args, "O&O&O&O!O!O", to_address, &r->plan, to_address, &r->tracer,
                       to_address, &r->state, &PyTuple_Type, &inputs, &PyTuple_Type, &outputs,
                       &owners)) {
    r->input_count = PyTuple_Size(inputs);
    r->output_count = PyTuple_Size(outputs);
    r->ports = PyMem_Calloc((size_t)(r->input_count + r->output_count), sizeof *r->ports);
    if (!r->ports)
      PyErr_NoMemory();
    else if (read_ports(inputs, r->ports) && read_ports(outputs, r->ports + r->input_count))
      return &r->base;
  }
  Py_DECREF(r);
  return NULL;
}

static int runner_traverse(PyObject *self, visitproc visit, void *arg) {
  Py_VISIT(Py_TYPE(self));
  Py_VISIT(((runner *)self)->arguments);
  return 0;
}

static void runner_free(PyObject *self) {
  PyTypeObject *type = Py_TYPE(self);
  PyObject_GC_UnTrack(self);
  PyMem_Free(((runner *)self)->ports);
  Py_XDECREF(((runner *)self)->arguments);
  PyObject_GC_Del(self);
  Py_DECREF(type);
}

// ---- One run ----

typedef struct buffers {
  plan_feed *feeds;
  plan_fetch *fetches;
  PyObject **owners; // one for each port
  plan_runner *gpu;  // that starts the run on `stream`, with every tensor on its device; or NULL
  void *stream;
} buffers;

static bool view(const buffers *b, PyObject *object, const port *p, python_tensor *out_tensor) {
  return (b->gpu ? python_view_anywhere : python_view)(object, p->name, out_tensor);
}

static bool fits(const port *p, const python_tensor *tensor) {
  return tensor->dtype == p->dtype && tensor->shape.rank == p->sizes.rank &&
         !memcmp(tensor->shape.dims, p->sizes.dims, (size_t)p->sizes.rank * sizeof(int64_t)) &&
         python_has_strides(tensor, p->strides.dims);
}

static size_t bytes_of(const port *p) {
  return (size_t)plan_shape_count(p->shape) * plan_dtype_size(p->dtype);
}

// Returns false with no exception if an input is not what its port describes.
static bool feed(const runner *r, PyObject *tensors, buffers *b) {
  for (Py_ssize_t i = 0; i < r->input_count; i++) {
    const port *p = &r->ports[i];
    PyObject *object = PySequence_GetItem(tensors, i);
    if (object && p->as_bytes) {
      b->owners[i] = object;
      const void *data = python_read_bytes(object, bytes_of(p), plan_dtype_size(p->dtype));
      if (!data) return false;
      b->feeds[i] = plan_feed_of(p->name, p->dtype, p->shape, data);
      continue;
    }
    python_tensor tensor;
    bool viewed = object && view(b, object, p, &tensor);
    Py_XDECREF(object);
    if (!viewed) return false;
    b->owners[i] = tensor.owner;
    if (!fits(p, &tensor)) return false;
    b->feeds[i] = plan_feed_of(p->name, p->dtype, p->shape, tensor.data);
    b->feeds[i].on_device = b->gpu;
  }
  return true;
}

static bool make_outputs(const runner *r, PyObject *outputs, buffers *b) {
  for (Py_ssize_t i = 0; i < r->output_count; i++) {
    const port *p = &r->ports[r->input_count + i];
    python_tensor tensor = {0};
    PyObject *object =
        p->as_bytes ? python_new_bytes(bytes_of(p), &tensor.data) : PyObject_CallNoArgs(p->make);
    if (!object || PyList_SetItem(outputs, i, object) != 0) return false;
    if (!p->as_bytes && !view(b, object, p, &tensor)) return false;
    b->owners[r->input_count + i] = tensor.owner;
    if (!p->as_bytes && (!fits(p, &tensor) || tensor.read_only))
      return python_fail(PLAN_INVALID_ARGUMENT, "the tensor made for \"%s\" doesn't fit", p->name);
    b->fetches[i] = plan_fetch_of(p->name, p->dtype, p->shape, tensor.data);
    b->fetches[i].on_device = b->gpu;
  }
  return true;
}

static bool run(const runner *r, const buffers *b) {
  size_t feeds = (size_t)r->input_count, fetches = (size_t)r->output_count;
  plan_error err;
  PyThreadState *thread = PyEval_SaveThread();
  if (b->gpu) plan_runner_set_stream(b->gpu, b->stream, NULL);
  plan_status status =
      b->gpu    ? plan_runner_start(b->gpu, b->feeds, feeds, b->fetches, fetches, &err)
      : r->plan ? plan_run(r->plan, r->state, b->feeds, feeds, b->fetches, fetches, &err)
                : plan_tracer_run(r->tracer, r->state, b->feeds, feeds, b->fetches, fetches, &err);
  PyEval_RestoreThread(thread);
  if (status != PLAN_OK) python_raise(&err);
  return status == PLAN_OK;
}

static PyObject *call(const runner *r, PyObject *tensors, plan_runner *gpu, void *stream) {
  Py_ssize_t count = PySequence_Size(tensors), ports = r->input_count + r->output_count;
  if (count != r->input_count) {
    if (count >= 0)
      python_fail(PLAN_INVALID_ARGUMENT, "got %zd tensors, expected %zd", count, r->input_count);
    return NULL;
  }
  buffers b = {PyMem_Malloc((size_t)r->input_count * sizeof *b.feeds),
               PyMem_Malloc((size_t)r->output_count * sizeof *b.fetches),
               (PyObject **)PyMem_Calloc((size_t)ports, sizeof *b.owners), gpu, stream};
  PyObject *outputs = PyList_New(r->output_count);
  bool ran = false;
  if (!b.feeds || !b.fetches || !b.owners || !outputs)
    PyErr_NoMemory();
  else
    ran = feed(r, tensors, &b) && make_outputs(r, outputs, &b) && run(r, &b);

  for (Py_ssize_t i = 0; b.owners && i < ports; i++) Py_XDECREF(b.owners[i]);
  PyMem_Free(b.feeds);
  PyMem_Free(b.fetches);
  PyMem_Free((void *)b.owners);
  if (ran) return outputs;
  Py_XDECREF(outputs);
  return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

bool python_run_at(const PyObject *self, void *const *places, plan_error *err) {
  const runner *r = (const runner *)self;
  size_t inputs = (size_t)r->input_count, outputs = (size_t)r->output_count;
  plan_feed *feeds = malloc((inputs + 1) * sizeof *feeds);
  plan_fetch *fetches = malloc((outputs + 1) * sizeof *fetches);
  for (size_t i = 0; feeds && fetches && i < inputs + outputs; i++) {
    const port *p = &r->ports[i];
    if (i < inputs)
      feeds[i] = plan_feed_of(p->name, p->dtype, p->shape, places[i]);
    else
      fetches[i - inputs] = plan_fetch_of(p->name, p->dtype, p->shape, places[i]);
  }
  bool ran = feeds && fetches &&
             plan_run(r->plan, r->state, feeds, inputs, fetches, outputs, err) == PLAN_OK;
  free(feeds);
  free(fetches);
  return ran;
}

static PyObject *runner_run(PyObject *self, PyObject *tensors) {
  return call((runner *)self, tensors, NULL, NULL);
}

static PyObject *runner_start(PyObject *self, PyObject *args) {
  PyObject *tensors;
  void *gpu, *stream;
  if (!PyArg_ParseTuple(args, "OO&O&", &tensors, to_address, &gpu, to_address, &stream))
    return NULL;
  return call((runner *)self, tensors, gpu, stream);
}

static PyMethodDef methods[] = {
    {"run", runner_run, METH_O}, {"start", runner_start, METH_VARARGS}, {0}};
static PyType_Slot slots[] = {{Py_tp_new, runner_new},
                              {Py_tp_traverse, runner_traverse},
                              {Py_tp_dealloc, runner_free},
                              {Py_tp_methods, methods},
                              {0}};

PyType_Spec python_runner_spec = {"gradplan._core.Runner", sizeof(runner), 0,
                                  Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC, slots};
