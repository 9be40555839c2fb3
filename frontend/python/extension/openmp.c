// Gives the library's parallel work to an OpenMP runtime that the process has already loaded.
// Beside that runtime's spinning threads, a pool of our own would halve the speed of both.
#include "extension.h"

#include <stdatomic.h>

static struct {
  void (*parallel)(void (*work)(void *), void *data, unsigned threads, unsigned flags);
  int (*max_threads)(void);
} openmp;

typedef struct jobs {
  plan_job *job;
  void *argument;
  int32_t count;
  atomic_int started;
} jobs;

static void take_jobs(void *data) {
  jobs *j = data;
  for (int i; (i = atomic_fetch_add(&j->started, 1)) < j->count;) j->job(j->argument, i);
}

// The team always has the host's size: a runtime ends the threads that a smaller team leaves out.
static void run_jobs(void *context, plan_job *job, void *argument, int32_t count) {
  (void)context;
  jobs j = {job, argument, count};
  if (openmp.max_threads() > 1)
    openmp.parallel(take_jobs, &j, 0, 0);
  else
    take_jobs(&j);
}

PyObject *python_use_openmp(PyObject *module, PyObject *args) {
  (void)module;
  PyObject *parallel, *max_threads;
  int threads;
  if (!PyArg_ParseTuple(args, "OOi", &parallel, &max_threads, &threads)) return NULL;
  void *first = PyLong_AsVoidPtr(parallel), *second = PyLong_AsVoidPtr(max_threads);
  if (PyErr_Occurred()) return NULL;
  if (first) {
    openmp.parallel = (void (*)(void (*)(void *), void *, unsigned, unsigned))first;
    openmp.max_threads = (int (*)(void))second;
  }
  plan_thread_pool pool = {.run = run_jobs, .threads = threads};
  return PyBool_FromLong(plan_set_thread_pool(first ? &pool : NULL, NULL) == PLAN_OK);
}
