// The safetensors format: the length of a JSON header in 8 bytes, the header, then the data.
// Both calls need the arena's guard, and fail with PLAN_UNAVAILABLE in a build without Jansson.
#ifndef RUNTIME_FILES_SAFETENSORS_H
#define RUNTIME_FILES_SAFETENSORS_H

#include "runtime/files/catalog.h"

// Lists the tensors of a safetensors file, or of the shards that a JSON index names.
void safetensors_read(const file_view *file, catalog *out);
void safetensors_write(file_writer *out, tensor_list tensors, const plan_save_options *options);

#endif
