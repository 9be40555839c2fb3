// A handler of XLA's foreign calls, which runs a Runner's plan on the call's buffers. These are the
// parts of that binary interface, version 0.1, that it needs. XLA only ever appends to them.
#include "extension.h"

#include <stdlib.h>

enum { XLA_METADATA = 1, XLA_INTERNAL_ERROR = 13 };

typedef struct xla_head {
  size_t size;
  struct xla_extension *extension;
} xla_head;

typedef struct xla_version {
  xla_head head;
  int major, minor;
} xla_version;

typedef struct xla_metadata {
  size_t size;
  xla_version version;
  uint32_t traits;
} xla_metadata;

typedef struct xla_extension {
  struct {
    size_t size;
    int kind;
    struct xla_extension *next;
  } base;
  xla_metadata *metadata; // if that is its kind
} xla_extension;

typedef struct xla_error {
  xla_head head;
  const char *message;
  int code;
} xla_error;

typedef struct xla_api {
  xla_head head;
  xla_version version;
  const void *internal;
  void *(*fail)(xla_error *error);
} xla_api;

typedef struct xla_buffer {
  xla_head head;
  int dtype;
  void *data;
} xla_buffer;

typedef struct xla_buffers {
  xla_head head;
  int64_t count;
  const int *kinds;
  xla_buffer **items;
} xla_buffers;

typedef struct xla_scalar {
  int dtype;
  const void *value;
} xla_scalar;

typedef struct xla_call {
  xla_head head;
  const xla_api *api;
  void *context;
  int stage;
  xla_buffers inputs, outputs;
  struct {
    xla_head head;
    int64_t count;
    const void *kinds, *names;
    const xla_scalar **items;
  } attributes;
} xla_call;

static void *failure(const xla_call *call, const char *message) {
  return call->api->fail(&(xla_error){{sizeof(xla_error)}, message, XLA_INTERNAL_ERROR});
}

// The call's one attribute is the runner's address. It runs on any thread, without the GIL.
static void *handle(const xla_call *call) {
  const xla_extension *question = call->head.extension;
  if (question && question->base.kind == XLA_METADATA) {
    question->metadata->version = (xla_version){{sizeof(xla_version)}, 0, 1};
    question->metadata->traits = 0;
    return NULL;
  }
  int64_t inputs = call->inputs.count, count = inputs + call->outputs.count;
  void **places = (void **)calloc((size_t)count, sizeof *places);
  if (!places) return failure(call, "out of memory");
  for (int64_t i = 0; i < count; i++)
    places[i] = (i < inputs ? call->inputs.items[i] : call->outputs.items[i - inputs])->data;
  const PyObject *runner;
  memcpy((void *)&runner, call->attributes.items[0]->value, sizeof(void *));
  plan_error err = {.message = "out of memory"};
  bool ran = python_run_at(runner, places, &err);
  free((void *)places);
  return ran ? NULL : failure(call, err.message);
}

PyObject *python_xla_handler(PyObject *module, PyObject *no_args) {
  (void)module, (void)no_args;
  return PyCapsule_New((void *)handle, NULL, NULL);
}
