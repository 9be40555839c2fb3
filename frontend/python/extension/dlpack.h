// The parts of DLPack's binary interface, version 1, that reading a tensor needs.
#ifndef FRONTEND_PYTHON_EXTENSION_DLPACK_H
#define FRONTEND_PYTHON_EXTENSION_DLPACK_H

#include <stdint.h>

enum { DL_CPU = 1, DL_CUDA = 2, DL_PINNED = 3, DL_MANAGED = 13 };
enum { DL_INT = 0, DL_UINT = 1, DL_FLOAT = 2, DL_BFLOAT = 4, DL_BOOL = 6 };
enum { DL_READ_ONLY = 1 };

// Also the start of what a capsule named "dltensor" holds.
typedef struct dl_tensor {
  void *data;
  int32_t device_type, device_id;
  int32_t rank;
  uint8_t kind, bits;
  uint16_t lanes;
  const int64_t *sizes;
  const int64_t *strides; // in elements; NULL is row-major
  uint64_t byte_offset;
} dl_tensor;

// In a capsule named "dltensor_versioned".
typedef struct dl_versioned {
  uint32_t major, minor;
  void *context;
  void (*deleter)(struct dl_versioned *);
  uint64_t flags;
  dl_tensor tensor;
} dl_versioned;

// In the capsule that a type may have as __dlpack_c_exchange_api__.
typedef struct dl_exchange {
  uint32_t major, minor;
  const struct dl_exchange *older;
  void *allocate, *export_owned, *import_owned;
  int (*view)(void *object, dl_tensor *out_tensor); // may be NULL
} dl_exchange;

#endif
