// A file is a header, the metadata's pairs, a table of the tensors, and then their aligned data.
// Every count is held to the bytes that are left before anything is allocated for it.
#include "runtime/files/gguf.h"

#include "ir/blocks/formats.h"

#include <string.h>

// Limits on a header. The largest models have a tenth as much.
#define MAX_HEADER_BYTES 100000000
#define MAX_VALUES 10000000
#define MAX_ENTRIES 100000 // keys, or tensors
#define MAX_SPLITS 99999
#define DEFAULT_ALIGNMENT 32

// The types of the metadata, by their numbers. Bools, strings and arrays stand here as PLAN_U8.
enum { VALUE_STRING = 8, VALUE_ARRAY = 9 };
static const plan_dtype value_dtypes[] = {PLAN_U8,  PLAN_I8,  PLAN_U16, PLAN_I16, PLAN_U32,
                                          PLAN_I32, PLAN_F32, PLAN_U8,  PLAN_U8,  PLAN_U8,
                                          PLAN_U64, PLAN_I64, PLAN_F64};

// The types of tensors that are not block formats of ours, by their numbers.
static const char *const type_names[] = {
    [0] = "F32",     [1] = "F16",      [9] = "Q8_1",   [15] = "Q8_K",  [16] = "IQ2_XXS",
    [17] = "IQ2_XS", [18] = "IQ3_XXS", [19] = "IQ1_S", [21] = "IQ3_S", [22] = "IQ2_S",
    [23] = "IQ4_XS", [24] = "I8",      [25] = "I16",   [26] = "I32",   [27] = "I64",
    [28] = "F64",    [29] = "IQ1_M",   [30] = "BF16",  [34] = "TQ1_0", [35] = "TQ2_0",
    [39] = "MXFP4"};

typedef struct reader {
  const file_view *file;
  uint64_t at, values;
} reader;

// Checks that `count` items of at least `size` bytes can follow.
static void require_room(const reader *r, const char *what, uint64_t count, uint64_t size) {
  if (count > (r->file->size - r->at) / size)
    file_fail(r->file, PLAN_BAD_FORMAT,
              "truncated or damaged: it has %zu bytes, but at byte %llu claims %llu %s",
              r->file->size, (unsigned long long)r->at, (unsigned long long)count, what);
  if (r->at + count * size > MAX_HEADER_BYTES)
    file_fail(r->file, PLAN_BAD_FORMAT, "its header passes the limit of %d bytes",
              MAX_HEADER_BYTES);
}

static uint64_t read_number(reader *r, int size) {
  uint64_t number = file_number(r->file, r->at, size);
  r->at += (uint64_t)size;
  return number;
}

static uint64_t read_count(reader *r, const char *what, uint64_t least_bytes, uint64_t most) {
  uint64_t count = read_number(r, 8);
  require_room(r, what, count, least_bytes);
  if (count > most)
    file_fail(r->file, PLAN_BAD_FORMAT, "its header has too many %s: %llu, where %llu more fit",
              what, (unsigned long long)count, (unsigned long long)most);
  return count;
}

// ---- Metadata ----

// They share one allocation.
static plan_metadata read_strings(reader *r, size_t count) {
  arena *a = r->file->arena;
  const char **strings = ARENA_NEW(a, const char *, count);
  size_t *lengths = ARENA_NEW(a, size_t, count), total = 0;
  for (size_t i = 0; i < count; r->at += lengths[i++]) {
    lengths[i] = read_count(r, "bytes of a string", 1, MAX_HEADER_BYTES);
    strings[i] = (const char *)r->file->bytes + r->at;
    total += lengths[i] + 1;
  }
  char *copy = arena_alloc(a, total);
  for (size_t i = 0; i < count; copy += lengths[i++] + 1)
    strings[i] = memcpy(copy, strings[i], lengths[i]);
  return (plan_metadata){count, strings, lengths};
}

static const char *read_name(reader *r) {
  plan_metadata name = read_strings(r, 1);
  if (!name.lengths[0] || strlen(name.strings[0]) != name.lengths[0])
    file_fail(r->file, PLAN_BAD_FORMAT, "the name before byte %llu is empty or holds a NUL",
              (unsigned long long)r->at);
  return name.strings[0];
}

static plan_metadata read_numbers(reader *r, plan_dtype dtype, size_t count) {
  require_room(r, "numbers", count, plan_dtype_size(dtype));
  double *numbers = ARENA_NEW(r->file->arena, double, count);
  for (size_t i = 0; i < count; i++) {
    union {
      uint64_t bits;
      float f32;
      double f64;
    } x = {read_number(r, (int)plan_dtype_size(dtype))};
    if (dtype_is_float(dtype))
      numbers[i] = dtype == PLAN_F32 ? x.f32 : x.f64;
    else
      numbers[i] =
          dtype_is_signed(dtype) ? (double)dtype_wrap(dtype, (int64_t)x.bits) : (double)x.bits;
  }
  return (plan_metadata){count, .numbers = numbers};
}

static void read_pair(reader *r, catalog *out) {
  const char *key = read_name(r);
  uint64_t type = read_number(r, 4), count = 1;
  if (type == VALUE_ARRAY) {
    type = read_number(r, 4);
    count = read_count(r, "values", type == VALUE_STRING ? 8 : 1, MAX_VALUES - r->values);
    r->values += count;
  }
  if (type == VALUE_ARRAY)
    file_fail(r->file, PLAN_UNSUPPORTED, "\"%s\" is a list of lists, which is not supported", key);
  if (type >= (uint64_t)COUNT_OF(value_dtypes))
    file_fail(r->file, PLAN_BAD_FORMAT, "\"%s\" has the unknown type %llu", key,
              (unsigned long long)type);
  catalog_add_values(out, r->file, key,
                     type == VALUE_STRING ? read_strings(r, count)
                                          : read_numbers(r, value_dtypes[type], count));
}

static int64_t whole_number(const file_view *file, const catalog *c, const char *key,
                            int64_t otherwise) {
  const plan_metadata *values = map_get_name(&c->metadata, key);
  if (!values) return otherwise;
  double x = values->numbers && values->count == 1 ? values->numbers[0] : -1;
  if (!(x >= 0 && x <= INT32_MAX) || x != (double)(int64_t)x)
    file_fail(file, PLAN_BAD_FORMAT, "its \"%s\" is no count", key);
  return (int64_t)x;
}

// ---- Tensors ----

typedef struct placed {
  stored_tensor tensor;
  uint64_t offset; // in the data
  int64_t bytes;   // or -1, if that is not known
} placed;

// Blocks are bytes to us.
static void admit_blocks(const file_view *file, stored_tensor *tensor, block_format info) {
  int64_t *row = &tensor->shape.dims[tensor->shape.rank ? tensor->shape.rank - 1 : 0];
  if (!tensor->shape.rank || *row % info.values)
    file_fail(file, PLAN_BAD_FORMAT, "tensor \"%s\" is %s%s, but a block of that has %lld values",
              tensor->name, info.name, shape_text(&tensor->shape).text, (long long)info.values);
  *row = *row / info.values * info.bytes;
  tensor->in_blocks = true;
}

static placed read_tensor(reader *r) {
  placed p = {{read_name(r)}};
  stored_tensor *tensor = &p.tensor;
  uint64_t rank = read_number(r, 4);
  if (rank > PLAN_MAX_RANK)
    file_fail(r->file, PLAN_BAD_FORMAT, "tensor \"%s\" has %llu axes; the limit is %d",
              tensor->name, (unsigned long long)rank, PLAN_MAX_RANK);
  tensor->shape.rank = (int)rank;
  while (rank--) { // the innermost comes first
    uint64_t size = read_number(r, 8);
    if (size >> 48)
      file_fail(r->file, PLAN_BAD_FORMAT, "tensor \"%s\" has an axis of %llu", tensor->name,
                (unsigned long long)size);
    tensor->shape.dims[rank] = (int64_t)size;
  }
  uint64_t type = read_number(r, 4);
  p.offset = read_number(r, 8);

  const char *known = type < (uint64_t)COUNT_OF(type_names) ? type_names[type] : NULL;
  tensor->format = (plan_block_format)type;
  block_format info = block_format_numbered((int64_t)type);
  if (info.name) admit_blocks(r->file, tensor, info);
  tensor->element_name = info.name ? info.name : known;
  if (!tensor->element_name)
    tensor->element_name = arena_printf(r->file->arena, "number %llu", (unsigned long long)type);
  p.bytes = stored_admit(r->file, tensor, stored_capitals, info.name ? "U8" : tensor->element_name);
  tensor->in_blocks &= p.bytes >= 0;
  shape_strides(&tensor->shape, tensor->strides);
  return p;
}

// Each tensor starts on a multiple of the alignment, after the one before.
static void read_tensors(reader *r, uint64_t count, catalog *out) {
  const file_view *file = r->file;
  int64_t alignment = whole_number(file, out, "general.alignment", DEFAULT_ALIGNMENT);
  if (!alignment || alignment & (alignment - 1))
    file_fail(file, PLAN_BAD_FORMAT, "its alignment of %lld is no power of two",
              (long long)alignment);
  VEC(placed) tensors = {0};
  for (uint64_t i = 0; i < count; i++) {
    placed p = read_tensor(r);
    VEC_PUSH(file->arena, tensors, p);
  }
  uint64_t start = (uint64_t)min_i64(round_up((int64_t)r->at, alignment), (int64_t)file->size);
  uint64_t end = 0, room = file->size - start;
  VEC_EACH (p, tensors) {
    uint64_t bytes = (uint64_t)max_i64(p->bytes, 0);
    if (p->offset > room || bytes > room - p->offset)
      file_fail(file, PLAN_BAD_FORMAT, "truncated: tensor \"%s\" ends past the file's %zu bytes",
                p->tensor.name, file->size);
    if (p->offset < end || p->offset % (uint64_t)alignment)
      file_fail(file, PLAN_BAD_FORMAT, "tensor \"%s\" %s", p->tensor.name,
                p->offset < end ? "overlaps the data before it" : "is not aligned");
    end = p->offset + bytes;
    p->tensor.bytes = file->bytes + start + p->offset;
    catalog_add(out, file, &p->tensor);
  }
}

// ---- Files ----

static void read_single(const file_view *file, catalog *out) {
  if (!file_starts_with(file, GGUF_MAGIC)) file_fail(file, PLAN_BAD_FORMAT, "it is no GGUF file");
  reader r = {file, strlen(GGUF_MAGIC)};
  uint64_t version = read_number(&r, 4);
  if (version && !(version & 0xFFFF))
    file_fail(file, PLAN_UNSUPPORTED, "it is a big-endian GGUF file, which is not supported");
  if (version != 2 && version != 3)
    file_fail(file, PLAN_UNSUPPORTED, "it is GGUF version %llu; this Gradplan reads 2 and 3",
              (unsigned long long)version);
  uint64_t tensors = read_count(&r, "tensors", 24, MAX_ENTRIES);
  for (uint64_t pairs = read_count(&r, "keys", 13, MAX_ENTRIES); pairs; pairs--) read_pair(&r, out);
  read_tensors(&r, tensors, out);
}

// The parts of NAME are NAME-00001-of-00003.gguf and so on.
static const char *split_ending(arena *a, int64_t index, int64_t count) {
  return arena_printf(a, "-%05lld-of-%05lld.gguf", (long long)index + 1, (long long)count);
}

static void read_splits(const file_view *file, int64_t count, catalog *out) {
  arena *a = file->arena;
  const char *first = split_ending(a, 0, count);
  int64_t index = whole_number(file, out, "split.no", 0);
  if (index || count > MAX_SPLITS || !path_has_suffix(file->path, first))
    file_fail(file, PLAN_BAD_FORMAT, "it is part %lld of %lld; open the first, as NAME%s",
              (long long)index + 1, (long long)count, first);
  int stem = (int)(strlen(file->path) - strlen(first));
  for (index = 1; index < count; index++) {
    file_view part =
        file_map(a, arena_printf(a, "%.*s%s", stem, file->path, split_ending(a, index, count)));
    catalog contents = {0};
    read_single(&part, &contents);
    if (whole_number(&part, &contents, "split.no", 0) != index)
      file_fail(&part, PLAN_BAD_FORMAT, "its header doesn't say that it is part %lld",
                (long long)index + 1);
    VEC_EACH (tensor, contents.tensors) catalog_add(out, &part, *tensor);
  }
  int64_t promised = whole_number(file, out, "split.tensors.count", out->tensors.count);
  if (promised != out->tensors.count)
    file_fail(file, PLAN_BAD_FORMAT, "its parts have %d tensors, expected %lld", out->tensors.count,
              (long long)promised);
}

void gguf_read(const file_view *file, catalog *out) {
  read_single(file, out);
  int64_t count = whole_number(file, out, "split.count", 1);
  if (count > 1) read_splits(file, count, out);
}
