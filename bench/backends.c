// The contestants: Gradplan's own backends, and the peers.
#include "backends.h"

#include <string.h>

const bench_backend backends[BACKEND_COUNT] = {
    {"interp", "the interpreter: one plain loop a node", .backend = PLAN_INTERP},
    {"cpu", "fused kernels, compiled for this machine", .backend = PLAN_CPU},
    {"cpu-blas", "cpu, with OpenBLAS for plain products", .backend = PLAN_CPU, .use_blas = true},
    {"cuda", "fused kernels on the GPU", .backend = PLAN_CUDA},
    {"torch", "peer: PyTorch, eager", .is_peer = true},
    {"torch-compile", "peer: PyTorch with torch.compile", .is_peer = true},
    {"jax", "peer: JAX with jax.jit", .is_peer = true},
    {"jax-loops", "peer: jax, with XLA told to compile small loops whole", .is_peer = true},
    {"c", "peer: plain C at -O2; science only", .is_peer = true},
    {"scipy", "peer: the LAPACK and pocketfft of SciPy; linalg only", .is_peer = true},
    {"onnxruntime", "peer: ONNX Runtime, forward cases only", .is_peer = true},
    {"llama.cpp", "peer: llama.cpp without flash attention; llm only", .is_peer = true},
    {"llama.cpp-flash", "peer: llama.cpp with flash attention; llm only", .is_peer = true},
};

const bench_backend *backend_find(const char *name) {
  for (size_t i = 0; i < BACKEND_COUNT; i++)
    if (strcmp(backends[i].name, name) == 0) return &backends[i];
  return NULL;
}
