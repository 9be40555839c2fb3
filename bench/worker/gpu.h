// What a run's record says of the first GPU.
#ifndef BENCH_WORKER_GPU_H
#define BENCH_WORKER_GPU_H

#include <jansson.h>
#include <stdbool.h>

// Fields for a run's "system": "gpu", "cuda_driver" and, if `measure`, "gpu_copy_gb_per_s", which
// counts the bytes read and those written.
json_t *gpu_describe(bool measure);

#endif
