// A bundle is a plan as data without pointers: its image, description, stats, host steps and
// constants. With its kernels' code it is the whole plan, in the disk cache and in an export.
//
//   the size of the head, in 8 bytes | the head, on a wire | each constant, aligned, with its size
#ifndef RUNTIME_STORED_BUNDLE_H
#define RUNTIME_STORED_BUNDLE_H

#include "ir/base/map.h"
#include "ir/base/wire.h"
#include "ir/graph.h"
#include "runtime/plan.h"

#include <gradplan/control.h>

// Users keep their exports. This goes up whenever an old bundle would be read differently, or its
// kernels be called differently; IMAGE_VERSION does the same for the image inside it. An export has
// a version of its own: see family.h.
#define BUNDLE_VERSION 1

// What the writer and the reader both have, so that the bundle only names it.
typedef struct bundle_common {
  VEC(const ir_attrs *) attrs; // of the recorded nodes that have data or a host function
  map numbers;                 // from the blob of each
  const plan_custom_op *ops;   // for the reader: the other host functions, found by name
  size_t op_count;
} bundle_common;

// The number of `attrs` in `common`, where the first use of its blob adds it.
int bundle_share(arena *a, bundle_common *common, const ir_attrs *attrs);

// A bundle to write. It refers to the plan's constants, and doesn't copy them.
typedef struct bundle {
  wire head;
  VEC(const mem_blob *) blobs;
  int64_t blob_bytes;
} bundle;

int bundle_blob_count(const plan_t *plan);
// Fails with PLAN_UNSUPPORTED if a step cannot be stored. The caller may add to the head.
bundle bundle_of(arena *a, const plan_t *plan, const bundle_common *common);
int64_t bundle_size(const bundle *b);
void bundle_write(const bundle *b, void (*take)(void *context, const void *bytes, size_t size),
                  void *context);

// A reader of the head, and where what follows it starts.
wire_reader bundle_head(arena *a, const void *bytes, const char **out_rest);
// Reads how every head starts, and returns its version. Fails if that is newer than `newest`.
int bundle_check_version(wire_reader *r, int newest);
// Fills in a new plan but for its code, under the guard of its arena, and returns what the writer
// added to the head. `bytes` are aligned to MEM_ALIGNMENT and outlive the plan. Their version is
// checked; that they are undamaged is for the caller to know.
wire_reader bundle_read(plan_t *plan, const void *bytes, const bundle_common *common);

#endif
