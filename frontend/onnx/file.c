// Reads a model's file with protobuf-c, and the files of its external data.
#include "frontend/onnx/importer.h"
#include "runtime/files/file_io.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

// Protocol buffers end here. Larger models keep their weights in external data.
#define MAX_MODEL_BYTES ((size_t)INT32_MAX)
// protobuf-c recurses once for each nested message. This holds some twenty nested subgraphs.
#define MAX_PARSER_STACK_BYTES 65536
// Two bytes of a file can ask for a message of two hundred. Real models need far less than this.
#define PARSER_BYTES_PER_FILE_BYTE 16
#define PARSER_SPARE_BYTES ((size_t)64 << 20)

// protobuf-c has no limits of its own, but it allocates at each level and gives up when that fails.
typedef struct parser_memory {
  arena *arena;
  uintptr_t stack_top;
  size_t budget;
  const char *refusal;
} parser_memory;

static void *parser_alloc(void *context, size_t bytes) {
  parser_memory *memory = context;
  if (memory->stack_top - (uintptr_t)__builtin_frame_address(0) > MAX_PARSER_STACK_BYTES)
    memory->refusal = "its messages nest too deeply";
  else if (bytes > memory->budget)
    memory->refusal = "it unpacks to far more than its size";
  if (memory->refusal) return NULL;
  memory->budget -= bytes;
  return arena_try_alloc(memory->arena, bytes);
}

static void parser_free(void *context, void *pointer) { (void)context, (void)pointer; }

const Onnx__ModelProto *onnx_read_model(arena *a, const char *path) {
  file_view file = file_map(a, path);
  if (file.size > MAX_MODEL_BYTES)
    file_fail(&file, PLAN_BAD_FORMAT, "it has %zu bytes, but an ONNX file ends at 2 GiB",
              file.size);
  parser_memory memory = {a, (uintptr_t)__builtin_frame_address(0),
                          PARSER_SPARE_BYTES + PARSER_BYTES_PER_FILE_BYTE * file.size};
  ProtobufCAllocator allocator = {parser_alloc, parser_free, &memory};
  const Onnx__ModelProto *model = onnx__model_proto__unpack(&allocator, file.size, file.bytes);
  if (a->error.code != PLAN_OK) arena_fail_with(a, &a->error);
  if (!model)
    file_fail(&file, PLAN_BAD_FORMAT, "not an ONNX model: %s",
              memory.refusal ? memory.refusal : "its protocol buffer is truncated or damaged");
  if (!model->graph) file_fail(&file, PLAN_BAD_FORMAT, "not an ONNX model: it has no graph");
  return model;
}

// ---- External data ----

// Whether `path`, which has no links, lies in or below the folder `inside`, once `drop` has taken
// the last name off that.
static bool lies_under(const char *path, const char *inside, bool drop) {
  char folder[PATH_MAX];
  if (!realpath(inside, folder)) return false;
  if (drop || strcmp(folder, "/") == 0) *strrchr(folder, '/') = 0;
  size_t length = strlen(folder);
  return strncmp(path, folder, length) == 0 && path[length] == '/';
}

// A link must not lead out of the model's folder either. In a hub's cache the model is itself a
// link into a store of files, so the folder that it leads to counts as well.
static void check_links(const file_view *model, const char *path, const char *location) {
  char target[PATH_MAX];
  if (!realpath(path, target)) return; // mapping it says why
  const char *slash = strrchr(model->path, '/');
  const char *folder =
      arena_printf(model->arena, "%.*s.", slash ? (int)(slash + 1 - model->path) : 0, model->path);
  if (!lies_under(target, folder, false) && !lies_under(target, model->path, true))
    file_fail(model, PLAN_BAD_FORMAT,
              "its external data \"%.100s\" is a link that leads out of the model's folder",
              location);
}

const void *onnx_read_external(onnx_importer *im, const char *location, int64_t offset,
                               int64_t size) {
  arena *a = &im->arena;
  file_view *file = map_get_name(&im->external_files, location);
  if (!file) {
    file_view model = {.arena = a, .path = im->path};
    const char *path = path_beside(&model, location);
    check_links(&model, path, location);
    file = ARENA_NEW(a, file_view, 1);
    *file = file_map(a, path);
    map_put_name(a, &im->external_files, location, file);
  }
  if ((uint64_t)offset > file->size || (uint64_t)size > file->size - (uint64_t)offset)
    file_fail(file, PLAN_BAD_FORMAT, "it has %zu bytes, but a tensor takes %lld from offset %lld",
              file->size, (long long)size, (long long)offset);
  if (size == 0) return "";
  const unsigned char *bytes = file->bytes + offset;
  return offset % sizeof(double) ? arena_copy(a, bytes, (size_t)size) : bytes;
}
