// Stand-ins for the CUDA driver, NVRTC and cuBLAS, which run CUDA plans on the host so that tests
// can check their results. They are stricter than the real ones: whatever works only by luck should
// fail here. docs/cuda-testing.md lists what they catch.
//
// This header is what the stand-in driver exports beyond <cuda.h>.
#ifndef TESTS_CUDA_STANDIN_STANDIN_H
#define TESTS_CUDA_STANDIN_STANDIN_H

#include <cuda.h>
#include <stdbool.h>
#include <stdint.h>

#define STANDIN_MAX_DEVICES 8

// In which order blocks, warps and threads take their turns.
typedef enum standin_order { STANDIN_SHUFFLED, STANDIN_FORWARD, STANDIN_REVERSE } standin_order;

typedef struct standin_controls {
  // Settings. The first six start from the environment variables named.
  int devices;         // STANDIN_DEVICES, or 1
  int architecture;    // STANDIN_ARCH, or 80
  size_t memory_bytes; // STANDIN_MEMORY, or 16 GiB, for each device
  standin_order order; // STANDIN_ORDER: shuffled, forward or reverse
  bool miscomputes;    // STANDIN_MISCOMPUTES: tensor cores drop a term
  // STANDIN_HOST_MEMORY: all of the host's memory is managed memory, and work is done at once. Then
  // another library's tensors on the host can play those on a device.
  bool shares_host_memory;
  int64_t fail_call; // the call that fails: when `calls` has reached this number
  bool tolerant;     // a misuse returns its error, rather than ending the process

  // What has happened.
  int64_t calls; // those that can be made to fail: all but queries and releases
  int64_t launches, captures, graph_launches, synchronizations;
  // Those of the unloaded kernels that have run, and how many never kept two accesses apart. They
  // are counted only with STANDIN_BARRIERS=1.
  int64_t barriers, idle_barriers;
  int64_t bytes_to_device, bytes_to_host;
  int64_t live_objects; // allocations, modules, streams, events, graphs and retained contexts
  size_t live_bytes;    // of device memory
  const char *failed;   // the name of the call that was made to fail
  char complaint[256];  // the latest misuse
} standin_controls;

standin_controls *standin(void);
int64_t standin_waits(void); // its `synchronizations`, for Python
// How many calls the program has made of a function, named as in the headers: "cuMemAlloc".
int64_t standin_calls_of(const char *name);

// ---- For the stand-ins of other libraries ----

// These enclose a call that needs a context, and may be made to fail. `name` is its __func__. If it
// `allocates`, a capture forbids it.
CUresult standin_begin(const char *name, bool allocates);
void standin_end(void);

// Queues `work` on the stream, or adds it to the graph being captured. It gets a copy of `data`. If
// it returns an error, the context is dead from then on, as after a kernel's fault.
typedef CUresult standin_work(const void *data);
CUresult standin_enqueue(CUstream stream, standin_work *work, const void *data, size_t bytes);

// For queued work: the host's view of a range of device or pinned memory. NULL, after a complaint,
// unless the range lies in one allocation that the stream's device can reach.
void *standin_reach(CUdeviceptr address, size_t bytes);

// An f16 or a bf16.
float standin_widen(bool is_bf16, uint16_t bits);

// Reports a misuse, and returns `status` if the controls are tolerant.
CUresult standin_complain(CUresult status, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

#endif
