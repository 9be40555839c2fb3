// GGUF, the format of llama.cpp's models: https://github.com/ggml-org/ggml/blob/master/docs/gguf.md
#ifndef RUNTIME_FILES_GGUF_H
#define RUNTIME_FILES_GGUF_H

#include "runtime/files/catalog.h"

#define GGUF_MAGIC "GGUF"

// Lists the file's tensors and metadata. The first file of a split model brings the others'
// tensors too.
void gguf_read(const file_view *file, catalog *out);

#endif
