// What a run's record says of the first GPU.
#include "gpu.h"

#include "util.h"

#include <gradplan.h>
#include <math.h>

#define COPY_SECONDS 0.1
// Each way: far beyond the L2 cache, and long beside the time that it takes to start a copy.
enum { COPY_BYTES = 512 << 20 };

// NaN if the GPU has no room for it.
static double copy_gb_per_s(void) {
  void *from = plan_device_alloc(0, COPY_BYTES, NULL), *to = plan_device_alloc(0, COPY_BYTES, NULL);
  double best = NAN, end = now() + COPY_SECONDS;
  do {
    double start = now();
    if (plan_device_copy(0, to, from, COPY_BYTES, NULL) != PLAN_OK) break;
    best = fmin(best, now() - start);
  } while (now() < end);
  plan_device_free(0, from);
  plan_device_free(0, to);
  return 2.0 * COPY_BYTES / best * 1e-9;
}

json_t *gpu_describe(bool measure) {
  plan_device_info gpu;
  if (plan_device_describe(0, &gpu, NULL) != PLAN_OK) return json_object();
  json_t *fields =
      json_pack("{so so}", "gpu", text_of("%s", gpu.name), "cuda_driver",
                text_of("%d.%d", gpu.driver_version / 1000, gpu.driver_version % 1000 / 10));
  if (measure) set_number(fields, "gpu_copy_gb_per_s", copy_gb_per_s());
  return fields;
}
