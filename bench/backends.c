// The contestants: Gradplan's own backends, and the peers.
#include "backends.h"

#include <string.h>

#define PEER_LIKE(first) .is_peer = true, .family = (first)

const bench_backend backends[BACKEND_COUNT] = {
    {"interp", "the interpreter: one plain loop a node", .backend = PLAN_INTERP},
    {"cpu", "fused kernels, compiled for this machine", .backend = PLAN_CPU},
    {"cpu-serial", "cpu, on one thread", .backend = PLAN_CPU, .one_thread = true},
    {"cpu-blas", "cpu, with OpenBLAS for plain products", .backend = PLAN_CPU, .use_blas = true},
    {"cuda", "fused kernels on the GPU", .backend = PLAN_CUDA},
    {"torch", "peer: PyTorch, eager", PEER_LIKE("torch")},
    {"torch-compile", "peer: PyTorch with torch.compile", PEER_LIKE("torch")},
    {"jax", "peer: JAX with jax.jit", PEER_LIKE("jax")},
    {"jax-loops", "peer: jax, with XLA told to compile small loops whole", PEER_LIKE("jax")},
    {"c", "peer: plain C at -O2; science only", PEER_LIKE("c")},
    {"scipy", "peer: the LAPACK and pocketfft of SciPy; linalg only", PEER_LIKE("scipy")},
    {"onnxruntime", "peer: ONNX Runtime, forward cases only", PEER_LIKE("onnxruntime")},
    {"openvino", "peer: OpenVINO in latency mode, forward cases only", PEER_LIKE("onnxruntime")},
    {"llama.cpp", "peer: llama.cpp without flash attention; llm only", PEER_LIKE("llama.cpp")},
    {"llama.cpp-flash", "peer: llama.cpp with flash attention; llm only", PEER_LIKE("llama.cpp")},
};

const bench_backend *backend_find(const char *name) {
  for (size_t i = 0; i < BACKEND_COUNT; i++)
    if (strcmp(backends[i].name, name) == 0) return &backends[i];
  return NULL;
}

bool backend_is_in(const bench_backend *backend, const char *family) {
  return backend->is_peer && strcmp(backend->family, family) == 0;
}
