// Reads a model's file with protobuf-c, and the files of its external data.
#include "frontend/onnx/model.h"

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

void onnx_parse(plan_onnx_model *model) {
  arena *a = &model->arena;
  const file_view *file = &model->file;
  if (file->size > MAX_MODEL_BYTES)
    file_fail(file, PLAN_BAD_FORMAT, "it has %zu bytes, but an ONNX file ends at 2 GiB",
              file->size);
  size_t size = onnx_skim(file, NULL);
  unsigned char *skimmed = mem_alloc(size);
  if (!skimmed) arena_fail(a, PLAN_OUT_OF_MEMORY, "out of memory for %zu bytes of the file", size);
  onnx_skim(file, skimmed);
  parser_memory memory = {a, (uintptr_t)__builtin_frame_address(0),
                          PARSER_SPARE_BYTES + PARSER_BYTES_PER_FILE_BYTE * file->size};
  ProtobufCAllocator allocator = {parser_alloc, parser_free, &memory};
  model->proto = onnx__model_proto__unpack(&allocator, size, skimmed);
  mem_free(skimmed);
  if (a->error.code != PLAN_OK) arena_fail_with(a, &a->error);
  if (!model->proto)
    file_fail(file, PLAN_BAD_FORMAT, "not an ONNX model: %s",
              memory.refusal ? memory.refusal : "its protocol buffer is truncated or damaged");
  if (!model->proto->graph) file_fail(file, PLAN_BAD_FORMAT, "not an ONNX model: it has no graph");
}

ProtobufCBinaryData onnx_newer_field(const ProtobufCMessage *message, uint32_t number,
                                     unsigned *next) {
  while (*next < message->n_unknown_fields) {
    const ProtobufCMessageUnknownField *field = &message->unknown_fields[(*next)++];
    if (field->tag != number || field->wire_type != PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED) continue;
    size_t prefix = 1; // a varint, which protobuf-c has checked
    while (field->data[prefix - 1] & 0x80) prefix++;
    return (ProtobufCBinaryData){field->len - prefix, field->data + prefix};
  }
  return (ProtobufCBinaryData){0};
}

Onnx__AttributeProto *onnx_parse_attribute(plan_onnx_model *model, ProtobufCBinaryData bytes) {
  enum { SPARE_BYTES = 1024 };
  parser_memory memory = {&model->arena, (uintptr_t)__builtin_frame_address(0),
                          SPARE_BYTES + PARSER_BYTES_PER_FILE_BYTE * bytes.len};
  ProtobufCAllocator allocator = {parser_alloc, parser_free, &memory};
  Onnx__AttributeProto *attribute =
      onnx__attribute_proto__unpack(&allocator, bytes.len, bytes.data);
  if (model->arena.error.code != PLAN_OK) arena_fail_with(&model->arena, &model->arena.error);
  if (!attribute) file_fail(&model->file, PLAN_BAD_FORMAT, "a function's attribute is damaged");
  return attribute;
}

const char *onnx_short_path(const char *path) {
  enum { MAX_LENGTH = 80 };
  size_t length = strlen(path);
  const char *slash = length > MAX_LENGTH ? strchr(path + length - MAX_LENGTH, '/') : NULL;
  return slash ? slash + 1 : path + (length > MAX_LENGTH ? length - MAX_LENGTH : 0);
}

void onnx_blame_file(plan_error *err, const char *path, const plan_error *reason) {
  if (strstr(reason->message, onnx_short_path(path)))
    error_copy(err, reason);
  else
    error_set(err, reason->code, "%s: %s", onnx_short_path(path), reason->message);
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

const file_view *onnx_external_file(plan_onnx_model *model, const char *location) {
  arena *a = &model->arena;
  file_view *file = map_get_name(&model->external_files, location);
  if (file) return file;
  const char *path = path_beside(&model->file, location);
  check_links(&model->file, path, location);
  file = ARENA_NEW(a, file_view, 1);
  *file = file_map(a, path);
  map_put_name(a, &model->external_files, location, file);
  return file;
}
