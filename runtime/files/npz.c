// The .npz format: a zip archive with one NAME.npy a tensor. Each member is a local header and its
// data; a directory of the members follows, then an end record that says where the directory is.
// With zip64, a 32-bit number that is all ones stands for a 64-bit one kept elsewhere.
#include "ir/base/text.h"
#include "runtime/files/numpy.h"

#if GRADPLAN_HAS_ZLIB

#include <limits.h>
#include <string.h>
#define ZLIB_CONST
#include <zlib.h>

enum { LOCAL_MARK = 0x04034B50, LOCAL_BYTES = 30 };
enum { ENTRY_MARK = 0x02014B50, ENTRY_BYTES = 46 };
enum { END_MARK = 0x06054B50, END_BYTES = 22 };
enum { END64_MARK = 0x06064B50, END64_BYTES = 56 };
enum { LOCATOR_MARK = 0x07064B50, LOCATOR_BYTES = 20 };
enum { ZIP64_FIELD = 1, ZIP64_VERSION = 45 };
enum { METHOD_STORED = 0, METHOD_DEFLATED = 8 };
enum { FLAG_ENCRYPTED = 1, FLAG_UTF8 = 1 << 11 };
// 1980-01-01, the first date that zip has: equal tensors give equal files.
enum { EPOCH_DATE = 0x21 };
// Deflate cannot shrink data by more than this, so a member that claims to is damaged.
#define MAX_DEFLATE_RATIO 1032

typedef struct member {
  const char *name;
  uint64_t flags, method, crc, size, packed_size, local_at;
} member;

// ---- Reading ----

static void expect_mark(const file_view *file, uint64_t at, uint64_t mark, const char *what) {
  if (file_number(file, at, 4) != mark)
    file_fail(file, PLAN_BAD_FORMAT, "damaged: there is no %s at byte %llu", what,
              (unsigned long long)at);
}

// Only a comment, of at most 65535 bytes, may follow the end record.
static uint64_t find_end(const file_view *file) {
  int64_t last = (int64_t)file->size - END_BYTES;
  for (int64_t at = last; at >= max_i64(last - UINT16_MAX, 0); at--)
    if (file_number(file, (uint64_t)at, 4) == END_MARK) return (uint64_t)at;
  file_fail(file, PLAN_BAD_FORMAT, "truncated: the zip archive has no directory at its end");
}

static void read_zip64_field(const file_view *file, uint64_t at, uint64_t end, member *m) {
  while (at < end && file_number(file, at, 2) != ZIP64_FIELD)
    at += 4 + file_number(file, at + 2, 2);
  uint64_t *numbers[] = {&m->size, &m->packed_size, &m->local_at};
  for (int i = 0; at < end && i < COUNT_OF(numbers); i++) {
    if (*numbers[i] != UINT32_MAX) continue;
    *numbers[i] = file_number(file, at + 4, 8);
    at += 8;
  }
}

// Reads the directory's entry at `*at`, and moves past it.
static member read_entry(const file_view *file, uint64_t *at) {
  expect_mark(file, *at, ENTRY_MARK, "directory entry");
  member m = {.flags = file_number(file, *at + 8, 2),
              .method = file_number(file, *at + 10, 2),
              .crc = file_number(file, *at + 16, 4),
              .packed_size = file_number(file, *at + 20, 4),
              .size = file_number(file, *at + 24, 4),
              .local_at = file_number(file, *at + 42, 4)};
  uint64_t name_at = *at + ENTRY_BYTES, extra_at = name_at + file_number(file, *at + 28, 2);
  uint64_t comment_at = extra_at + file_number(file, *at + 30, 2);
  *at = comment_at + file_number(file, *at + 32, 2);
  file_number(file, *at - 1, 1);
  m.name = memcpy(arena_alloc(file->arena, extra_at - name_at + 1), file->bytes + name_at,
                  extra_at - name_at);
  read_zip64_field(file, extra_at, comment_at, &m);
  return m;
}

static void *zlib_alloc(void *context, unsigned count, unsigned size) {
  (void)context;
  return mem_alloc((size_t)count * size);
}

static void zlib_free(void *context, void *memory) {
  (void)context;
  mem_free(memory);
}

static void inflate_member(file_view *data, uint64_t size) {
  if (size / MAX_DEFLATE_RATIO > data->size)
    file_fail(data, PLAN_BAD_FORMAT, "damaged: %zu bytes cannot inflate to %llu", data->size,
              (unsigned long long)size);
  unsigned char *inflated = mem_alloc(size); // untouched, so a false size costs nothing
  if (inflated) arena_defer(data->arena, mem_free, inflated);
  z_stream stream = {data->bytes, .next_out = inflated, .zalloc = zlib_alloc, .zfree = zlib_free};
  int status = inflated ? inflateInit2(&stream, -MAX_WBITS) : Z_MEM_ERROR;
  while (status == Z_OK) { // zlib counts in 32 bits
    stream.avail_in = (unsigned)min_i64((int64_t)(data->size - stream.total_in), INT_MAX);
    stream.avail_out = (unsigned)min_i64((int64_t)(size - stream.total_out), INT_MAX);
    status = inflate(&stream, Z_NO_FLUSH);
  }
  inflateEnd(&stream);
  if (status == Z_MEM_ERROR)
    file_fail(data, PLAN_OUT_OF_MEMORY, "out of memory: could not inflate %llu bytes",
              (unsigned long long)size);
  if (status != Z_STREAM_END || stream.total_out != size)
    file_fail(data, PLAN_BAD_FORMAT, "damaged: it doesn't inflate to its stated %llu bytes",
              (unsigned long long)size);
  data->bytes = inflated;
  data->size = size;
}

static file_view member_data(const file_view *file, const member *m) {
  file_view data = {file->arena, arena_printf(file->arena, "%s: %s", file->path, m->name)};
  if (m->flags & FLAG_ENCRYPTED || (m->method != METHOD_STORED && m->method != METHOD_DEFLATED))
    file_fail(&data, PLAN_UNSUPPORTED, "it is encrypted, or compressed other than by deflate");
  expect_mark(file, m->local_at, LOCAL_MARK, "member");
  uint64_t at = m->local_at + LOCAL_BYTES + file_number(file, m->local_at + 26, 2) +
                file_number(file, m->local_at + 28, 2);
  if (at > file->size || m->packed_size > file->size - at)
    file_fail(&data, PLAN_BAD_FORMAT, "truncated: it runs past the end of the archive");
  data.bytes = file->bytes + at;
  data.size = m->packed_size;
  if (m->method == METHOD_DEFLATED) inflate_member(&data, m->size);
  if (crc32_z(0, data.bytes, data.size) != m->crc)
    file_fail(&data, PLAN_BAD_FORMAT, "damaged: its checksum is wrong");
  return data;
}

// As in NumPy, an archive may hold other files beside its arrays.
static void read_member(const file_view *file, const member *m, catalog *out) {
  if (path_has_suffix(m->name, "/data.pkl"))
    file_fail(file, PLAN_UNSUPPORTED, "it is a PyTorch pickle; save the tensors as safetensors");
  if (!path_has_suffix(m->name, ".npy") || strncmp(m->name, "__MACOSX/", 9) == 0) return;
  file_view data = member_data(file, m);
  if (!file_starts_with(&data, NPY_MAGIC)) file_fail(&data, PLAN_BAD_FORMAT, "it is not an .npy");
  npy_read(&data, arena_printf(file->arena, "%.*s", (int)strlen(m->name) - 4, m->name), out);
}

void npz_read(const file_view *file, catalog *out) {
  uint64_t end = find_end(file);
  uint64_t count = file_number(file, end + 10, 2), at = file_number(file, end + 16, 4);
  if (end >= LOCATOR_BYTES && file_number(file, end - LOCATOR_BYTES, 4) == LOCATOR_MARK) {
    end = file_number(file, end - LOCATOR_BYTES + 8, 8);
    expect_mark(file, end, END64_MARK, "zip64 end record");
    count = file_number(file, end + 32, 8);
    at = file_number(file, end + 48, 8);
  }
  // Members that share their bytes could make a small archive take any amount of time and memory.
  for (uint64_t unclaimed = file->size; count > 0; count--) {
    member m = read_entry(file, &at);
    if (m.packed_size > unclaimed)
      file_fail(file, PLAN_BAD_FORMAT, "damaged: its members are larger than the archive");
    unclaimed -= m.packed_size;
    read_member(file, &m, out);
  }
}

// ---- Writing: always zip64, so that one path serves every size ----

typedef struct number {
  int size;
  uint64_t value;
} number;

static void write_numbers(file_writer *out, const number *numbers, size_t count) {
  unsigned char bytes[END64_BYTES];
  size_t used = 0;
  for (size_t i = 0; i < count; used += (size_t)numbers[i++].size)
    memcpy(bytes + used, &numbers[i].value, (size_t)numbers[i].size);
  file_write(out, bytes, used);
}

#define WRITE_NUMBERS(out, ...)                                                                    \
  write_numbers(out, (number[]){__VA_ARGS__}, sizeof((number[]){__VA_ARGS__}) / sizeof(number))

// A local header and a directory entry share most of their fields.
static void write_header(file_writer *out, const member *m, bool in_directory) {
  uint64_t field_bytes = in_directory ? 24 : 16;
  WRITE_NUMBERS(out, {4, in_directory ? ENTRY_MARK : LOCAL_MARK},
                {in_directory ? 2 : 0, ZIP64_VERSION}, {2, ZIP64_VERSION}, {2, FLAG_UTF8},
                {2, METHOD_STORED}, {2, 0}, {2, EPOCH_DATE}, {4, m->crc}, {4, UINT32_MAX},
                {4, UINT32_MAX}, {2, strlen(m->name)}, {2, 4 + field_bytes});
  // No comment, disk number or attributes, then the local header's place.
  if (in_directory) WRITE_NUMBERS(out, {2, 0}, {2, 0}, {2, 0}, {4, 0}, {4, UINT32_MAX});
  file_write(out, m->name, strlen(m->name));
  WRITE_NUMBERS(out, {2, ZIP64_FIELD}, {2, field_bytes}, {8, m->size}, {8, m->size},
                {in_directory ? 8 : 0, m->local_at});
}

static member write_member(file_writer *out, const plan_feed *tensor) {
  file_view header = npy_header(out->file.arena, tensor);
  size_t bytes = tensor_bytes(tensor);
  member m = {.name = arena_printf(out->file.arena, "%s.npy", tensor->name),
              .crc = crc32_z(0, header.bytes, header.size),
              .size = header.size + bytes,
              .local_at = out->file.size};
  if (strlen(m.name) > UINT16_MAX)
    file_fail(&out->file, PLAN_BAD_NAME, "the name \"%.40s...\" is too long for zip", m.name);
  if (!text_is_utf8(m.name)) // NumPy could not open the archive
    file_fail(&out->file, PLAN_BAD_NAME, "cannot store \"%s\": names must be UTF-8", tensor->name);
  if (bytes) m.crc = crc32_z(m.crc, tensor->data, bytes);
  write_header(out, &m, false);
  file_write(out, header.bytes, header.size);
  file_write(out, tensor->data, bytes);
  return m;
}

void npz_write(file_writer *out, tensor_list tensors) {
  VEC(member) members = {0};
  VEC_EACH (tensor, tensors) VEC_PUSH(out->file.arena, members, write_member(out, tensor));
  uint64_t directory_at = out->file.size, count = (uint64_t)members.count;
  VEC_EACH (m, members) write_header(out, m, true);
  uint64_t end_at = out->file.size, elsewhere = count ? UINT64_MAX : 0;
  if (count) { // NumPy knows an empty archive by its starting with the plain end record
    WRITE_NUMBERS(out, {4, END64_MARK}, {8, END64_BYTES - 12}, {2, ZIP64_VERSION},
                  {2, ZIP64_VERSION}, {4, 0}, {4, 0}, {8, count}, {8, count},
                  {8, end_at - directory_at}, {8, directory_at});
    WRITE_NUMBERS(out, {4, LOCATOR_MARK}, {4, 0}, {8, end_at}, {4, 1});
  }
  WRITE_NUMBERS(out, {4, END_MARK}, {2, 0}, {2, 0}, {2, elsewhere}, {2, elsewhere}, {4, elsewhere},
                {4, elsewhere}, {2, 0});
}

#else

#define ABSENT ".npz files need zlib, which this build lacks (GRADPLAN_ZLIB)"

void npz_read(const file_view *file, catalog *out) {
  (void)out;
  file_fail(file, PLAN_UNAVAILABLE, ABSENT);
}

void npz_write(file_writer *out, tensor_list tensors) {
  (void)tensors;
  file_fail(&out->file, PLAN_UNAVAILABLE, ABSENT);
}

#endif
