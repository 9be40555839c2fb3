// What an exported object defines.
#ifndef RUNTIME_STORED_EXPORTED_H
#define RUNTIME_STORED_EXPORTED_H

#include "ir/image.h"

#include <gradplan/export.h>

// The data (see family.h) holds the version, so it comes first in every version. Its head ends with
// the name of the CPU that the kernels are for, and the cpu_features that they use.
struct plan_exported {
  const void *bundle;
  image_kernel *kernels[];
};

#endif
