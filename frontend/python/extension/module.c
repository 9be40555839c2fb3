// The module itself. Its file also holds the whole library, and the command.
#include "extension.h"

static PyMethodDef functions[] = {{"describe", python_describe, METH_VARARGS},
                                  {"call", python_call, METH_VARARGS},
                                  {"use_openmp", python_use_openmp, METH_VARARGS},
                                  {"xla_handler", python_xla_handler, METH_NOARGS},
                                  {0}};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "gradplan._core", NULL, -1, functions};

PyMODINIT_FUNC PyInit__core(void) { // NOLINT(readability-identifier-naming)
  PyObject *module = PyModule_Create(&definition);
  PyObject *runner = module ? PyType_FromSpec(&python_runner_spec) : NULL;
  if (!runner || PyModule_AddObjectRef(module, "Runner", runner) != 0) Py_CLEAR(module);
  Py_XDECREF(runner);
  return module;
}
