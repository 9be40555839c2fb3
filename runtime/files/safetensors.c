#include "runtime/files/safetensors.h"

#if GRADPLAN_HAS_JANSSON

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#define LENGTH_BYTES 8
// The format's own limit on a header. It serves for an index too.
#define MAX_JSON_BYTES 100000000
#define METADATA_KEY "__metadata__"
// Files that Gradplan writes carry this, for the day when a checkpoint's meaning changes.
#define VERSION_KEY "gradplan.version"
#define VERSION "1"

static void release_json(void *json) { json_decref(json); }

// Gives a new JSON value to the arena, so that a failure can jump past it.
static json_t *keep_json(arena *a, json_t *json) {
  if (!json) arena_fail(a, PLAN_OUT_OF_MEMORY, "out of memory: could not make a JSON value");
  arena_defer(a, release_json, json);
  return json;
}

// ---- Reading ----

// A C string cannot hold \u0000, so it reads as U+FFFD, the replacement character.
static const char *without_nul(arena *a, const char *json, size_t size) {
  static const char nul[] = "\\u0000", replacement[] = "\\ufffd";
  const size_t length = sizeof nul - 1;
  if (!memmem(json, size, nul, length)) return json;
  char *copy = arena_copy(a, json, size);
  for (size_t i = 0; i + length <= size; i += copy[i] == '\\' ? 2 : 1)
    if (memcmp(copy + i, nul, length) == 0) memcpy(copy + i, replacement, length);
  return copy;
}

static json_t *parse_object(const file_view *file, const char *what, size_t at, uint64_t size) {
  if (size > MAX_JSON_BYTES)
    file_fail(file, PLAN_BAD_FORMAT, "its %s has %llu bytes; the limit is %d", what,
              (unsigned long long)size, MAX_JSON_BYTES);
  if (size > file->size - at)
    file_fail(file, PLAN_BAD_FORMAT, "truncated: it has %zu bytes, but its %s alone has %llu",
              file->size, what, (unsigned long long)size);
  json_error_t error;
  const char *source = without_nul(file->arena, (const char *)file->bytes + at, size);
  json_t *json = json_loadb(source, size, JSON_REJECT_DUPLICATES, &error);
  if (!json && (!*error.text || json_error_code(&error) == json_error_out_of_memory))
    file_fail(file, PLAN_OUT_OF_MEMORY, "out of memory: could not read its %s", what);
  if (!json)
    file_fail(file, PLAN_BAD_FORMAT, "its %s is not valid JSON: %s (line %d, column %d)", what,
              error.text, error.line, error.column);
  keep_json(file->arena, json);
  if (!json_is_object(json)) file_fail(file, PLAN_BAD_FORMAT, "its %s is no JSON object", what);
  return json;
}

static void read_metadata(const file_view *file, json_t *metadata, catalog *out) {
  const char *key;
  json_t *value;
  json_object_foreach(metadata, key, value) {
    const char *string = json_string_value(value);
    size_t length = json_string_length(value);
    if (string)
      catalog_add_values(out, file, key,
                         (plan_metadata){1, arena_copy(file->arena, &string, sizeof string),
                                         arena_copy(file->arena, &length, sizeof length)});
  }
  const char *version = catalog_string(out, VERSION_KEY);
  if (version && strcmp(version, VERSION) != 0)
    file_fail(file, PLAN_UNSUPPORTED,
              "it is a version %s checkpoint; this Gradplan reads version %s", version, VERSION);
}

// False unless `list` holds only integers that are not negative.
static bool read_sizes(const json_t *list, plan_shape *out_sizes) {
  for (size_t i = 0; i < json_array_size(list); i++) {
    const json_t *size = json_array_get(list, i);
    if (!json_is_integer(size) || json_integer_value(size) < 0) return false;
    shape_append(out_sizes, json_integer_value(size));
  }
  return json_is_array(list);
}

// Where a tensor lies, counted from the start of the data.
typedef struct extent {
  int64_t begin, end;
  const char *name;
} extent;

static extent read_tensor(const file_view *data, const char *name, json_t *entry, catalog *out) {
  stored_tensor tensor = {name, .element_name = json_string_value(json_object_get(entry, "dtype"))};
  plan_shape offsets = {0};
  if (!tensor.element_name || !read_sizes(json_object_get(entry, "shape"), &tensor.shape) ||
      !read_sizes(json_object_get(entry, "data_offsets"), &offsets) || offsets.rank != 2 ||
      offsets.dims[0] > offsets.dims[1])
    file_fail(data, PLAN_BAD_FORMAT, "tensor \"%s\" lacks a valid dtype, shape or data_offsets",
              name);

  extent place = {offsets.dims[0], offsets.dims[1], name};
  int64_t bytes = stored_admit(data, &tensor, stored_capitals, tensor.element_name);
  if (bytes >= 0 && bytes != place.end - place.begin)
    file_fail(data, PLAN_BAD_FORMAT, "tensor \"%s\" is %s%s, or %lld bytes, but has offsets %s",
              name, tensor.element_name, shape_text(&tensor.shape).text, (long long)bytes,
              shape_text(&offsets).text);
  if ((uint64_t)place.end > data->size)
    file_fail(data, PLAN_BAD_FORMAT, "truncated: tensor \"%s\" ends at byte %lld of %zu", name,
              (long long)place.end, data->size);
  tensor.bytes = data->bytes + place.begin;
  shape_strides(&tensor.shape, tensor.strides);
  catalog_add(out, data, &tensor);
  return place;
}

static int compare_extents(const void *first, const void *second) {
  const extent *a = first, *b = second;
  return (a->begin > b->begin) - (a->begin < b->begin);
}

// The format has each byte of the data belong to exactly one tensor.
static void check_coverage(const file_view *data, extent *extents, int count) {
  if (count) qsort(extents, (size_t)count, sizeof *extents, compare_extents);
  int64_t covered = 0;
  for (int i = 0; i < count; covered = extents[i++].end)
    if (extents[i].begin != covered)
      file_fail(data, PLAN_BAD_FORMAT, "tensor \"%s\" %s the data before it", extents[i].name,
                extents[i].begin < covered ? "overlaps" : "leaves a gap after");
  if ((size_t)covered != data->size)
    file_fail(data, PLAN_BAD_FORMAT, "%zu bytes follow its last tensor",
              data->size - (size_t)covered);
}

static void read_single(const file_view *file, catalog *out) {
  uint64_t length = file_number(file, 0, LENGTH_BYTES);
  bool is_text = !memchr(file->bytes, 0, LENGTH_BYTES);
  if (!strchr("{ \t\r\n", (int)file_number(file, LENGTH_BYTES, 1)) || is_text)
    file_fail(file, PLAN_BAD_FORMAT, "it is not a safetensors, GGUF, .npy or .npz file");
  json_t *header = parse_object(file, "header", LENGTH_BYTES, length), *entry;
  read_metadata(file, json_object_get(header, METADATA_KEY), out);

  file_view data = *file;
  data.bytes += LENGTH_BYTES + length;
  data.size -= LENGTH_BYTES + length;
  VEC(extent) extents = {0};
  const char *name;
  json_object_foreach(header, name, entry) {
    if (strcmp(name, METADATA_KEY) == 0) continue;
    extent place = read_tensor(&data, name, entry, out);
    if (place.end > place.begin) VEC_PUSH(file->arena, extents, place);
  }
  check_coverage(&data, extents.items, extents.count);
}

// An index is {"weight_map": {"TENSOR": "SHARD.safetensors", ...}}. The metadata is a shard's.
static void read_index(const file_view *file, size_t start, catalog *out) {
  arena *a = file->arena;
  json_t *index = parse_object(file, "index", start, file->size - start), *shard_name;
  json_t *places = json_object_get(index, "weight_map");
  if (!json_is_object(places))
    file_fail(file, PLAN_BAD_FORMAT, "it is JSON, but lacks the \"weight_map\" of an index");
  map shards = {0};
  const char *name;
  json_object_foreach(places, name, shard_name) {
    const char *place = json_string_value(shard_name);
    if (!place) file_fail(file, PLAN_BAD_FORMAT, "the shard of \"%s\" is not a string", name);
    catalog *shard = map_get_name(&shards, place);
    if (!shard) {
      file_view shard_file = file_map(a, path_beside(file, place));
      shard = ARENA_NEW(a, catalog, 1);
      read_single(&shard_file, shard);
      map_put_name(a, &shards, place, shard);
      if (!out->keys.count) {
        out->keys = shard->keys;
        out->metadata = shard->metadata;
      }
    }
    const stored_tensor *tensor = map_get_name(&shard->by_name, name);
    if (!tensor) file_fail(file, PLAN_BAD_FORMAT, "shard %s lacks tensor \"%s\"", place, name);
    catalog_add(out, file, tensor);
  }
}

void safetensors_read(const file_view *file, catalog *out) {
  size_t start = file_starts_with(file, "\xEF\xBB\xBF") ? 3 : 0;
  while (start < file->size && strchr(" \t\r\n", file->bytes[start])) start++;
  // A header's length may begin with the byte '{' too, but it ends in zeros, which JSON never has.
  bool is_text = !memchr(file->bytes, 0, (size_t)min_i64((int64_t)file->size, LENGTH_BYTES));
  if (is_text && start < file->size && file->bytes[start] == '{')
    read_index(file, start, out);
  else
    read_single(file, out);
}

// ---- Writing ----

// Takes the reference to `value`.
static void set_member(const file_view *file, json_t *object, const char *key, json_t *value) {
  if (json_object_set_new(object, key, value) != 0)
    file_fail(file, PLAN_BAD_NAME, "cannot store \"%s\": names and metadata must be UTF-8",
              key ? key : "(NULL)");
}

static json_t *describe_metadata(const file_view *file, const plan_save_options *options) {
  json_t *metadata = keep_json(file->arena, json_object());
  // Hugging Face's loaders ask for this: it says that the layouts are PyTorch's.
  set_member(file, metadata, "format", json_string("pt"));
  for (size_t i = 0; i < options->metadata_count; i++)
    set_member(file, metadata, options->metadata[2 * i], json_string(options->metadata[2 * i + 1]));
  set_member(file, metadata, VERSION_KEY, json_string(VERSION));
  return json_incref(metadata);
}

static json_t *describe_tensor(const plan_feed *tensor, size_t offset) {
  json_t *shape = json_array();
  int failed = 0;
  for (int i = 0; i < tensor->shape.rank; i++)
    failed |= json_array_append_new(shape, json_integer(tensor->shape.dims[i]));
  json_t *entry = json_pack("{s:s,s:O,s:[I,I]}", "dtype", stored_capitals(tensor->dtype).text,
                            "shape", failed ? NULL : shape, "data_offsets", (json_int_t)offset,
                            (json_int_t)offset + (json_int_t)tensor_bytes(tensor));
  json_decref(shape);
  return entry;
}

// Spaces pad it, so that the data starts on a multiple of 8.
static void write_header(file_writer *out, const json_t *header) {
  size_t used = json_dumpb(header, NULL, 0, JSON_COMPACT);
  uint64_t length = (uint64_t)round_up((int64_t)used, 8);
  if (length > MAX_JSON_BYTES)
    file_fail(&out->file, PLAN_UNSUPPORTED, "its header would pass the limit of %d bytes",
              MAX_JSON_BYTES);
  char *padded = memset(arena_alloc(out->file.arena, length), ' ', length);
  if (!used || json_dumpb(header, padded, length, JSON_COMPACT) != used)
    file_fail(&out->file, PLAN_OUT_OF_MEMORY, "out of memory: could not print its header");
  file_write(out, &length, LENGTH_BYTES);
  file_write(out, padded, length);
}

void safetensors_write(file_writer *out, tensor_list tensors, const plan_save_options *options) {
  arena *a = out->file.arena;
  // The widest elements go first, which aligns every tensor for readers that map the file.
  tensor_list laid_out = {0};
  size_t *offsets = ARENA_NEW(a, size_t, tensors.count), end = 0;
  for (size_t width = 8; width > 0; width /= 2) {
    VEC_EACH (tensor, tensors) {
      if (plan_dtype_size(tensor->dtype) != width) continue;
      offsets[tensor - tensors.items] = end;
      end += tensor_bytes(tensor);
      VEC_PUSH(a, laid_out, *tensor);
    }
  }

  json_t *header = keep_json(a, json_object());
  set_member(&out->file, header, METADATA_KEY, describe_metadata(&out->file, options));
  VEC_EACH (tensor, tensors) {
    if (strcmp(tensor->name, METADATA_KEY) == 0)
      file_fail(&out->file, PLAN_BAD_NAME, "safetensors reserves the name " METADATA_KEY);
    json_t *entry = keep_json(a, describe_tensor(tensor, offsets[tensor - tensors.items]));
    set_member(&out->file, header, tensor->name, json_incref(entry));
  }
  write_header(out, header);
  VEC_EACH (tensor, laid_out) file_write(out, tensor->data, tensor_bytes(tensor));
}

#else

#define ABSENT "safetensors files need Jansson, which this build lacks (GRADPLAN_JANSSON)"

void safetensors_read(const file_view *file, catalog *out) {
  (void)out;
  file_fail(file, PLAN_UNAVAILABLE, ABSENT);
}

void safetensors_write(file_writer *out, tensor_list tensors, const plan_save_options *options) {
  (void)tensors, (void)options;
  file_fail(&out->file, PLAN_UNAVAILABLE, ABSENT);
}

#endif
