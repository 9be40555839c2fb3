// Reads any bytes as a safetensors file, an index, an .npy or an .npz, and copies every tensor out.
#include "runtime/files/tensor_file.h"

static void read_all(void *context) {
  const file_view *file = context;
  catalog contents = {0};
  tensor_file_read(file, &contents);
  VEC_EACH (tensor, contents.tensors) {
    for (int dtype = 0; dtype < DTYPE_COUNT; dtype++) {
      ir_type type = {(plan_dtype)dtype, (*tensor)->shape};
      if (stored_check(*tensor, &type, NULL) != PLAN_OK) continue;
      void *out =
          mem_alloc((size_t)ir_type_bytes(&type)); // not the arena, so that ASan sees its end
      if (out) stored_copy(*tensor, type.dtype, out);
      mem_free(out);
    }
  }
}

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
  arena a = {0};
  // The folder doesn't exist, so an index finds no shards.
  arena_run(&a, read_all, &(file_view){&a, "no-such-folder/input", bytes, size}, NULL);
  return 0;
}
