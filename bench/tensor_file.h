// How tensors pass between processes: their bytes in a file, and a JSON index of them. Each entry
// of the index has a name, role, dtype, shape and offset.
#ifndef BENCH_TENSOR_FILE_H
#define BENCH_TENSOR_FILE_H

#include <gradplan.h>
#include <jansson.h>
#include <stdio.h>

typedef struct tensor_file {
  FILE *stream;
  json_t *index;
} tensor_file;

size_t tensor_bytes(plan_dtype dtype, plan_shape shape);
json_t *shape_to_json(plan_shape shape);

tensor_file tensor_file_create(const char *path);
void tensor_file_add(tensor_file *file, const char *role, plan_tensor_info info, const void *data);
// Returns the index, or NULL with errno set if anything could not be written.
json_t *tensor_file_close(tensor_file *file);

// Compares every tensor of `expected` with the one of the same role and name in `actual`; each is
// {"path", "index"}. Returns NULL if they agree, or else a string that says how they differ.
// *out_error is the largest error of an output, over its largest magnitude or `least_scale`.
json_t *tensor_files_compare(const json_t *expected, const json_t *actual, double least_scale,
                             double *out_error);

#endif
