// The types that every other header uses: dtypes, shapes, errors and handles.
//
// Public structs end in reserved space, which must be zero, and never change size. Start from the
// struct's `_default()` or `_of()` function, or from `{0}` if it has neither.
#ifndef GRADPLAN_TYPES_H
#define GRADPLAN_TYPES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define PLAN_API __attribute__((visibility("default")))

#ifdef __cplusplus
#define PLAN_BEGIN_DECLS extern "C" {
#define PLAN_END_DECLS }
// For an enum that the library returns. C++ would otherwise rule out the values of later versions.
#define PLAN_OPEN_ENUM : uint32_t
#else
#define PLAN_BEGIN_DECLS
#define PLAN_END_DECLS
#define PLAN_OPEN_ENUM
#endif

PLAN_BEGIN_DECLS

// The library's version, as "MAJOR.MINOR.PATCH". The string is static.
PLAN_API const char *plan_version(void);

// ---- Errors ----

// Why a call failed. The numbers are stable.
typedef enum plan_status PLAN_OPEN_ENUM {
  PLAN_OK = 0,
  PLAN_INVALID_ARGUMENT = 1, // a null pointer, a bad option, a value from another graph
  PLAN_BAD_SHAPE = 2,        // shapes or axes that don't fit, or a size that overflows
  PLAN_BAD_DTYPE = 3,
  PLAN_BAD_NAME = 4,     // a name that is unknown, missing or used twice
  PLAN_OUT_OF_RANGE = 5, // an index or a class label, found during a run
  PLAN_OUT_OF_MEMORY = 6,
  PLAN_UNSUPPORTED = 7, // valid, but not something that Gradplan does
  PLAN_UNAVAILABLE = 8, // the backend or a library that it needs is absent
  PLAN_BUSY = 9,        // another thread is using the state
  PLAN_IO_ERROR = 10,
  PLAN_BAD_FORMAT = 11,      // a damaged or inconsistent file
  PLAN_CALLBACK_FAILED = 12, // a function of the caller's reported failure
  PLAN_NOT_FINITE = 13,      // a NaN or an infinity, when the plan was asked to look for them
  PLAN_INTERNAL_ERROR = 14,  // a fault in Gradplan itself
  PLAN_DEVICE_ERROR = 15,    // a call to the CUDA driver or one of its libraries failed
  PLAN_ASSERTION_FAILED = 16 // see plan_assert
} plan_status;

// Calls that take a `plan_error *err` fill it when they fail, and accept NULL.
typedef struct plan_error {
  plan_status code;
  char message[476];
  uint64_t reserved[4];
} plan_error;

// ---- Element types ----

typedef enum plan_dtype PLAN_OPEN_ENUM {
  PLAN_F32 = 0,
  PLAN_F64 = 1,
  PLAN_I32 = 2,
  PLAN_I64 = 3,
  PLAN_U8 = 4,
  PLAN_BOOL = 5, // one byte, 0 or 1
  PLAN_F16 = 6,  // f16 and bf16 are stored in two bytes and computed in f32
  PLAN_BF16 = 7,
  PLAN_I8 = 8,
  PLAN_I16 = 9,
  PLAN_U16 = 10,
  PLAN_U32 = 11,
  PLAN_U64 = 12
} plan_dtype;

// Bytes in one element, or 0 if `dtype` is not a dtype.
PLAN_API size_t plan_dtype_size(plan_dtype dtype);
// "f32", "bool" and so on, or "?". The string is static.
PLAN_API const char *plan_dtype_name(plan_dtype dtype);

// ---- Shapes ----

#define PLAN_MAX_RANK 8

// The sizes of a tensor, outermost first. It also serves as a short list of axes or of integers.
typedef struct plan_shape {
  int32_t rank;
  int64_t dims[PLAN_MAX_RANK];
  uint64_t reserved[1];
} plan_shape;

// A shape from an array. A rank beyond PLAN_MAX_RANK is reported by the call that receives it.
PLAN_API plan_shape plan_shape_of(int rank, const int64_t *dims);
// The number of elements, or -1 if the shape is invalid or the product overflows.
PLAN_API int64_t plan_shape_count(plan_shape shape);

// ---- Handles ----

typedef struct plan_graph plan_graph;
typedef struct plan_entry plan_entry;
typedef struct plan_plan plan_t;
typedef struct plan_state plan_state;
typedef struct plan_runner plan_runner;

// A tensor in a graph, which owns it. Pass it by value; there is nothing to free. It is only a
// handle, so it has no reserved space.
typedef struct plan_value {
  void *handle;
} plan_value;

// The absent value, for optional arguments such as a bias. A zeroed plan_value is the same.
PLAN_API plan_value plan_none(void);

PLAN_END_DECLS

// PLAN_SHAPE(128, 784) is a shape, PLAN_AXES(0, -1) a list of axes. Negative axes count from the
// end.
#ifdef __cplusplus
template <typename... Sizes> inline plan_shape plan_shape_from(Sizes... sizes) {
  const int64_t dims[] = {static_cast<int64_t>(sizes)...};
  return plan_shape_of(static_cast<int>(sizeof...(sizes)), dims);
}
#define PLAN_SHAPE(...) plan_shape_from(__VA_ARGS__)
#else
#define PLAN_SHAPE(...)                                                                            \
  plan_shape_of((int)(sizeof((const int64_t[]){__VA_ARGS__}) / sizeof(int64_t)),                   \
                (const int64_t[]){__VA_ARGS__})
#endif
#define PLAN_SCALAR plan_shape_of(0, NULL)
#define PLAN_AXES(...) PLAN_SHAPE(__VA_ARGS__)
#define PLAN_ALL_AXES PLAN_SCALAR // an empty list of axes stands for all of them
#define PLAN_NONE plan_none()

#endif
