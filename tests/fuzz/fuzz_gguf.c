// Reads any bytes as what follows a GGUF file's version, and visits all that it then holds.
#include "runtime/files/gguf.h"

#include <string.h>

static volatile double sink;

static void read_all(void *context) {
  catalog contents = {0};
  gguf_read(context, &contents);
  VEC_EACH (key, contents.keys) {
    const plan_metadata *values = map_get_name(&contents.metadata, *key);
    for (size_t i = 0; i < values->count; i++)
      sink = values->numbers ? values->numbers[i] : values->strings[i][values->lengths[i]];
  }
  VEC_EACH (tensor, contents.tensors) {
    int64_t bytes = ir_type_bytes(&(ir_type){(*tensor)->dtype, (*tensor)->shape});
    if (!(*tensor)->obstacle && bytes) sink = (*tensor)->bytes[0] + (*tensor)->bytes[bytes - 1];
  }
}

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
  static const unsigned char start[8] = GGUF_MAGIC "\3";
  unsigned char *whole = mem_alloc(sizeof start + size); // not the arena, so that ASan sees its end
  if (!whole) return 0;
  memcpy(whole, start, sizeof start);
  memcpy(whole + sizeof start, bytes, size);
  arena a = {0};
  // The folder doesn't exist, so a split file finds no other parts.
  file_view file = {&a, "no-such-folder/m-00001-of-00002.gguf", whole, sizeof start + size};
  arena_run(&a, read_all, &file, NULL);
  mem_free(whole);
  return 0;
}
