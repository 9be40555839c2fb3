// The library's errors as Python's exceptions.
#include "extension.h"

static void raise_with(plan_status code, PyObject *message) {
  PyObject *errors = message ? PyImport_ImportModule("gradplan.errors") : NULL;
  if (errors) Py_XDECREF(PyObject_CallMethod(errors, "fail", "iO", (int)code, message));
  Py_XDECREF(errors);
  Py_XDECREF(message);
}

PyObject *python_raise(const plan_error *err) {
  raise_with(err->code,
             PyUnicode_DecodeUTF8(err->message, (Py_ssize_t)strlen(err->message), "replace"));
  return NULL;
}

bool python_fail(plan_status code, const char *format, ...) {
  va_list args;
  va_start(args, format);
  raise_with(code, PyUnicode_FromFormatV(format, args));
  va_end(args);
  return false;
}
