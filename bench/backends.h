// The contestants: Gradplan's own backends, and the peers.
#ifndef BENCH_BACKENDS_H
#define BENCH_BACKENDS_H

#include <gradplan.h>

typedef struct bench_backend {
  const char *name;
  const char *summary;
  bool is_peer;
  const char *family; // of a peer: the first of those that take the same files or programs
  plan_backend backend;
  bool use_blas, one_thread;
} bench_backend;

enum { BACKEND_COUNT = 15 };
extern const bench_backend backends[BACKEND_COUNT];

// The backend that every result is checked against.
#define REFERENCE_BACKEND (&backends[0])

// NULL if there is none of that name.
const bench_backend *backend_find(const char *name);
bool backend_is_in(const bench_backend *backend, const char *family);

#endif
