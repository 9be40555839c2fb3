// A GPU, and its memory: for feeds and fetches that are `on_device`, and for a state's tensors.
// `device` is an ordinal, as in plan_options. Where there is none, calls give PLAN_UNAVAILABLE.
#ifndef GRADPLAN_DEVICE_H
#define GRADPLAN_DEVICE_H

#include <gradplan/plan.h>

PLAN_BEGIN_DECLS

typedef struct plan_device_info {
  char name[256];
  int32_t driver_version; // the newest CUDA that the driver runs, as 1000 * major + 10 * minor
  uint64_t reserved[8];
} plan_device_info;

PLAN_API plan_status plan_device_describe(int32_t device, plan_device_info *out_info,
                                          plan_error *err);

// Runs a few kernels of each kind on the device, and gives PLAN_DEVICE_ERROR if one differs from
// the interpreter. The answer is remembered: by the process, and in the disk cache until Gradplan,
// NVIDIA's libraries or the model of GPU change.
PLAN_API plan_status plan_device_check(int32_t device, plan_error *err);

// Memory that is not cleared, to free with plan_device_free. NULL on failure.
PLAN_API void *plan_device_alloc(int32_t device, size_t bytes, plan_error *err);
// Accepts NULL.
PLAN_API void plan_device_free(int32_t device, void *memory);
// Each side is in the host's memory or the device's. The copy has finished when this returns.
PLAN_API plan_status plan_device_copy(int32_t device, void *to, const void *from, size_t bytes,
                                      plan_error *err);

// Like a writable plan_state_borrow, of the device's memory at `address`, aligned to 16 bytes. Runs
// on that device use it in place. What the host writes gets there with the next of them.
PLAN_API plan_status plan_state_borrow_device(plan_state *state, const char *name, plan_dtype dtype,
                                              plan_shape shape, int32_t device, uint64_t address,
                                              plan_error *err);

PLAN_END_DECLS

#endif
