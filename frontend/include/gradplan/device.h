// A GPU's memory, for feeds and fetches that are `on_device` in a program without the CUDA toolkit.
// `device` is an ordinal, as in plan_options. Where there is none, calls give PLAN_UNAVAILABLE.
#ifndef GRADPLAN_DEVICE_H
#define GRADPLAN_DEVICE_H

#include <gradplan/types.h>

PLAN_BEGIN_DECLS

typedef struct plan_device_info {
  char name[256];
  int32_t driver_version; // the newest CUDA that the driver runs, as 1000 * major + 10 * minor
  uint64_t reserved[8];
} plan_device_info;

PLAN_API plan_status plan_device_describe(int32_t device, plan_device_info *out_info,
                                          plan_error *err);

// Memory that is not cleared, to free with plan_device_free. NULL on failure.
PLAN_API void *plan_device_alloc(int32_t device, size_t bytes, plan_error *err);
// Accepts NULL.
PLAN_API void plan_device_free(int32_t device, void *memory);
// Each side is in the host's memory or the device's. The copy has finished when this returns.
PLAN_API plan_status plan_device_copy(int32_t device, void *to, const void *from, size_t bytes,
                                      plan_error *err);

PLAN_END_DECLS

#endif
