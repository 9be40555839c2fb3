// A family is the data of an export: a bundle for each of its sizes, over one table of tensors.
// Equal tensors are stored once, and one that is all zeros has only its size.
//
//   the size of the head, in 8 bytes | the head, on a wire | each tensor, aligned | each bundle
//
// That is version 2 of an export. Version 1 is one bundle, with its own tensors.
#ifndef RUNTIME_STORED_FAMILY_H
#define RUNTIME_STORED_FAMILY_H

#include "runtime/sizes.h"
#include "runtime/stored/bundle.h"

#define FAMILY_VERSION 2

// A family to write. It refers to the plans' tensors, and doesn't copy them.
typedef struct family {
  wire head;
  VEC(const mem_blob *) tensors;
  VEC(bundle) bundles;
  int64_t bytes; // after the head
} family;

// `sizes` may have one plan. Each is left pointing to the first of any tensors that are equal. The
// caller may add to the head.
family family_of(arena *a, const plan_sizes *sizes);
int64_t family_size(const family *f);
void family_write(const family *f, void (*take)(void *context, const void *bytes, size_t size),
                  void *context);

// As bundle_read, for an export of either version. `plan` becomes its largest size, and if there
// are several, it lists and owns a plan for each.
wire_reader family_read(plan_t *plan, const void *bytes, bundle_common *common);

#endif
