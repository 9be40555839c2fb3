// The first GPU, through the CUDA driver: buffers for feeds and fetches, and its copy bandwidth.
// A call to the driver that fails ends the process.
#ifndef BENCH_WORKER_GPU_H
#define BENCH_WORKER_GPU_H

#include <jansson.h>
#include <stdbool.h>

// A copy of `bytes` of host memory on the device.
void *gpu_upload(const void *data, size_t bytes);
void gpu_download(void *data, const void *on_gpu, size_t bytes);
void gpu_free(const void *on_gpu);

// Fields for a run's "system": "gpu", "cuda_driver" and, if `measure`, "gpu_copy_gb_per_s", which
// counts the bytes read and those written.
json_t *gpu_describe(bool measure);

#endif
