// Choosing the reader for a file of tensors.
#ifndef RUNTIME_FILES_TENSOR_FILE_H
#define RUNTIME_FILES_TENSOR_FILE_H

#include "runtime/files/catalog.h"

// Lists the tensors of a file in any format that plan_file_open takes. Needs the arena's guard.
void tensor_file_read(const file_view *file, catalog *out);

#endif
