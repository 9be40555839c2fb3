// Rewrites the real NVRTC's PTX as the C that the stand-in runs. What is then tested has been read
// as C++ and optimized by NVIDIA's compiler, and includes the inline PTX.
#ifndef TESTS_CUDA_STANDIN_PTX_H
#define TESTS_CUDA_STANDIN_PTX_H

// The caller frees the result. An instruction that is not known here becomes an #error.
char *ptx_as_c(const char *ptx);

#endif
