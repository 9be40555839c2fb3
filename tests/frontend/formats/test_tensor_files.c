// Safetensors, .npy and .npz: the forms that they come in, and the ways that they break.
#include "ir/dtype.h"
#include "tests/support/files.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#if GRADPLAN_HAS_JANSSON && GRADPLAN_HAS_ZLIB
#include <zlib.h>

static plan_error err;

static test_tensor read_as(const char *path, const char *name, plan_dtype dtype) {
  plan_file *file = plan_file_open(path, &err);
  ck_assert_msg(file, "%s", err.message);
  plan_shape shape = plan_file_find(file, name).shape;
  int64_t count = plan_shape_count(shape);
  test_tensor tensor = {dtype, shape, count, test_alloc((size_t)count * 8)};
  ASSERT_OK(plan_file_read(file, name, dtype, shape, tensor.data, &err), err);
  plan_file_close(file);
  return tensor;
}

static void assert_refused(const char *path, plan_status code, const char *part) {
  ck_assert_msg(!plan_file_open(path, &err), "expected \"%s\"", part);
  ASSERT_ERROR(err, code, part);
}

static void assert_unreadable(const char *path, const char *name, const char *part) {
  plan_file *file = plan_file_open(path, &err);
  ck_assert_msg(file, "%s", err.message);
  plan_tensor_info info = plan_file_find(file, name);
  ck_assert_int_eq(plan_shape_count(info.shape), 1);
  plan_file_read(file, name, info.dtype, info.shape, &(float){0}, &err);
  ASSERT_ERROR(err, PLAN_UNSUPPORTED, part);
  plan_file_close(file);
}

typedef struct buffer {
  unsigned char bytes[1024];
  size_t size;
} buffer;

static void put(buffer *b, const void *bytes, size_t size) {
  memcpy(b->bytes + b->size, bytes, size);
  b->size += size;
}

static void put_number(buffer *b, size_t size, uint64_t value) { put(b, &value, size); }

static const char *save(const char *name, buffer b) {
  return test_write_bytes(name, b.bytes, b.size);
}

// ---- Writing and reading back ----

static const char *const containers[] = {"all.safetensors", "all.npz"};

TEST_ROWS(every_dtype_and_shape_comes_back, 2) {
  plan_shape shapes[] = {PLAN_SCALAR, PLAN_SHAPE(3), PLAN_SHAPE(2, 0, 5), PLAN_SHAPE(3, 1, 2, 5)};
  enum { COUNT = 4 * DTYPE_COUNT };
  plan_feed tensors[COUNT];
  for (int i = 0; i < COUNT; i++) {
    plan_dtype dtype = (plan_dtype)(i % DTYPE_COUNT);
    unsigned char *data = test_alloc(240);
    for (int j = 0; j < 240; j++) data[j] = test_random_bits() & (dtype == PLAN_BOOL ? 1 : 255);
    tensors[i] =
        plan_feed_of(test_printf("layer/é \"%d\"", 40 - i), dtype, shapes[i / DTYPE_COUNT], data);
  }
  const char *path = test_temp_path(containers[row]);
  ASSERT_OK(plan_file_write(path, tensors, COUNT, NULL, &err), err);
  plan_file *file = plan_file_open(path, &err);
  ck_assert_uint_eq(plan_file_count(file), COUNT);
  for (size_t i = 0; i < COUNT; i++) {
    plan_tensor_info info = plan_file_info(file, i);
    ck_assert_str_eq(info.name, tensors[i].name);
    ck_assert_int_eq(info.dtype, tensors[i].dtype);
    ASSERT_SHAPE(info.shape, tensors[i].shape);
    test_tensor back = read_as(path, info.name, info.dtype);
    ck_assert(!memcmp(back.data, tensors[i].data, back.count * plan_dtype_size(info.dtype)));
  }
  ck_assert_ptr_null(plan_file_info(file, COUNT).name);
  plan_file_close(file);

  ASSERT_OK(plan_file_write(path, NULL, 0, NULL, &err), err);
  file = plan_file_open(path, &err);
  ck_assert(file && plan_file_count(file) == 0);
  plan_file_close(file);
}

TEST(every_truncation_is_an_error) {
  plan_feed tensor = plan_feed_of("x", PLAN_F32, PLAN_SHAPE(2), (float[]){1, 2});
  static const char *const names[] = {"x.safetensors", "x.npz", "x.npy"};
  for (int i = 0; i < 3; i++) {
    const char *path = test_temp_path(names[i]);
    ASSERT_OK(plan_file_write(path, &tensor, 1, NULL, &err), err);
    size_t size;
    test_read_file(path, &size);
    while (size-- > 0)
      if (truncate(path, (off_t)size) || plan_file_open(path, &err) || err.code != PLAN_BAD_FORMAT)
        ck_abort_msg("%s cut to %zu bytes: %s", names[i], size, err.message);
  }
}

TEST(reading_converts_only_what_is_safe) {
  plan_feed tensors[] = {plan_feed_of("real", PLAN_F64, PLAN_SHAPE(2), (double[]){0.1, -3}),
                         plan_feed_of("big", PLAN_I64, PLAN_SHAPE(2), (int64_t[]){1, 300})};
  const char *path = test_temp_path("x.safetensors");
  ASSERT_OK(plan_file_write(path, tensors, 2, NULL, &err), err);
  ASSERT_NEAR(read_as(path, "real", PLAN_F32), 0, 0.1F, -3);
  ASSERT_NEAR(read_as(path, "real", PLAN_BF16), 0, 0.10009765625, -3);
  ASSERT_VALUES(read_as(path, "big", PLAN_I32), 1, 300);

  plan_file *file = plan_file_open(path, &err);
  uint8_t bytes[8] = {7};
  plan_file_read(file, "big", PLAN_U8, PLAN_SHAPE(2), bytes, &err);
  ASSERT_ERROR(err, PLAN_BAD_DTYPE, "doesn't fit u8");
  plan_file_read(file, "big", PLAN_F32, PLAN_SHAPE(2), bytes, &err);
  ASSERT_ERROR(err, PLAN_BAD_DTYPE, "\"big\" is i64[2], expected f32[2]");
  plan_file_read(file, "real", PLAN_F32, PLAN_SHAPE(1, 2), bytes, &err);
  ASSERT_ERROR(err, PLAN_BAD_SHAPE, "expected f32[1,2]");
  plan_file_read(file, "other", PLAN_F32, PLAN_SHAPE(2), bytes, &err);
  ASSERT_ERROR(err, PLAN_BAD_NAME, "no tensor \"other\"");
  ck_assert_int_eq(bytes[0], 7);
  plan_file_close(file);
}

TEST(integers_convert_exactly_when_they_fit) {
  const char *path = test_temp_path("x.npy");
  for (plan_dtype from = 0; from < DTYPE_COUNT; from++) {
    for (int greatest = 0; dtype_is_integer(from) && greatest < 2; greatest++) {
      int64_t value = greatest ? (int64_t)dtype_max(from) : dtype_min(from), data, back;
      put_integer(from, &data, 0, value);
      plan_feed tensor = plan_feed_of("x", from, PLAN_SCALAR, &data);
      ASSERT_OK(plan_file_write(path, &tensor, 1, NULL, &err), err);
      plan_file *file = plan_file_open(path, &err);
      for (plan_dtype to = 0; to < DTYPE_COUNT; to++) {
        if (dtype_is_float(to)) continue;
        bool fits = greatest ? dtype_max(to) >= dtype_max(from) : dtype_min(to) <= value;
        ck_assert_int_eq(plan_file_read(file, "arr_0", to, PLAN_SCALAR, &back, &err),
                         fits ? PLAN_OK : PLAN_BAD_DTYPE);
        if (fits) ck_assert_int_eq(get_integer(to, &back, 0), value);
      }
      plan_file_close(file);
    }
  }
}

TEST(bad_arguments_write_nothing) {
  plan_feed x = plan_feed_of("x", PLAN_U8, PLAN_SHAPE(1), "a"), twice[] = {x, x};
  const char *path = test_temp_path("x.safetensors");
  plan_file_write(path, twice, 2, NULL, &err);
  ASSERT_ERROR(err, PLAN_BAD_NAME, "two tensors are named \"x\"");
  twice[1].name = "\xff";
  plan_file_write(path, twice, 2, NULL, &err);
  ASSERT_ERROR(err, PLAN_BAD_NAME, "UTF-8");
  ck_assert_int_eq(plan_file_write(test_temp_path("x.npz"), twice, 2, NULL, &err), PLAN_BAD_NAME);
  plan_file_write(test_temp_path("x.npy"), twice, 2, NULL, &err);
  ASSERT_ERROR(err, PLAN_INVALID_ARGUMENT, "holds one");
  plan_file_write(test_temp_path("absent/x.npy"), &x, 1, NULL, &err);
  ASSERT_ERROR(err, PLAN_IO_ERROR, "cannot create");
  ck_assert_int_eq(plan_file_write(NULL, &x, 1, NULL, NULL), PLAN_INVALID_ARGUMENT);
  assert_refused(path, PLAN_IO_ERROR, "No such file");
  assert_refused(test_temp_path("."), PLAN_IO_ERROR, "folder");
  assert_refused(test_write_text("lfs", "version https://git-lfs.github.com/spec/v1\n"),
                 PLAN_BAD_FORMAT, "Git LFS pointer");
  assert_refused(test_write_text("page", "<html>Not found</html>"), PLAN_BAD_FORMAT, "is not a");
  assert_refused(test_write_text("note", "```json\n{}\n```"), PLAN_BAD_FORMAT, "is not a");
}

// ---- Safetensors ----

// Single quotes in the header stand for double ones.
static buffer safetensors(const char *header, const void *data, size_t size) {
  buffer b = {0};
  put_number(&b, 8, strlen(header));
  for (; *header; header++) put(&b, *header == '\'' ? "\"" : header, 1);
  put(&b, data, size);
  return b;
}

#define ENTRY(name, dtype, shape, offsets)                                                         \
  "'" name "':{'dtype':'" dtype "','shape':[" shape "],'data_offsets':[" offsets "]}"

// One of these lengths is 123, which starts the file with a brace as if it were an index.
TEST(data_starts_at_any_offset) {
  for (int padding = 0; padding < 16; padding++) {
    const char *header =
        test_printf("%-*s", 116 + padding,
                    "{" ENTRY("b", "F16", "2", "1,5") "," ENTRY("a", "I8", "", "0,1") "}");
    const char *path = save("x", safetensors(header, "\xfe\x00\x3c\x00\xc1", 5));
    ASSERT_VALUES(read_as(path, "a", PLAN_I32), -2);
    ASSERT_VALUES(read_as(path, "b", PLAN_F32), 1, -2.5);
  }
}

static const struct {
  const char *header;
  plan_status code;
  const char *part;
} broken_headers[] = {
    {"{" ENTRY("a", "F32", "3", "0,8") "}", PLAN_BAD_FORMAT, "or 12 bytes"},
    {"{" ENTRY("a", "F32", "3", "0,12") "}", PLAN_BAD_FORMAT, "truncated"},
    {"{" ENTRY("a", "F32", "1", "0,4") "}", PLAN_BAD_FORMAT, "4 bytes follow"},
    {"{" ENTRY("a", "F32", "1", "4,8") "}", PLAN_BAD_FORMAT, "gap"},
    {"{" ENTRY("a", "F32", "2", "0,8") "," ENTRY("b", "U8", "", "7,8") "}", PLAN_BAD_FORMAT,
     "overlaps"},
    {"{" ENTRY("a", "F32", "", "0,4") "," ENTRY("a", "F32", "", "4,8") "}", PLAN_BAD_FORMAT,
     "duplicate"},
    {"{" ENTRY("a", "F32", "-2", "0,8") "}", PLAN_BAD_FORMAT, "lacks a valid"},
    {"{" ENTRY("a", "F32", "4611686018427387906", "0,8") "}", PLAN_BAD_FORMAT, "2^48"},
    {"{'__metadata__':{'gradplan.version':'2'}}", PLAN_UNSUPPORTED, "version 2"},
    {"{'a':", PLAN_BAD_FORMAT, "not valid JSON"},
};

TEST_ROWS(broken_safetensors_name_the_cause, sizeof broken_headers / sizeof *broken_headers) {
  assert_refused(save("x", safetensors(broken_headers[row].header, "12345678", 8)),
                 broken_headers[row].code, broken_headers[row].part);
}

static const char *const unreadable[][2] = {
    {ENTRY("a", "F8_E4M3", "1", "2,3"), "\"a\" has the unsupported dtype F8_E4M3"},
    {ENTRY("a", "U8", "1,1,1,1,1,1,1,1,1", "2,3"), "\"a\" has 9 axes"},
    {ENTRY("a", "U8", "0,1000000000000000", "2,2") "," ENTRY("c", "U8", "", "2,3"), "2^48"}};

TEST_ROWS(a_tensor_that_cannot_be_held_spoils_only_itself, 3) {
  const char *header = test_printf("{%s," ENTRY("b", "BOOL", "2", "0,2") "}", unreadable[row][0]);
  const char *path = save("x", safetensors(header, "\0\2\1", 3));
  ASSERT_VALUES(read_as(path, "b", PLAN_BOOL), 0, 1);
  assert_unreadable(path, "a", unreadable[row][1]);
}

TEST(a_nul_in_a_string_reads_as_the_replacement_character) {
  const char *header = "{'__metadata__':{'note':'a\\u0000b','\\u0000':'c','path':'\\\\u0000'}," //
      ENTRY("b\\u0000", "U8", "", "0,1") "," ENTRY("b", "U8", "", "1,2") "}";
  const char *path = save("x", safetensors(header, "\5\6", 2));
  ASSERT_VALUES(read_as(path, "b", PLAN_U8), 6);
  ASSERT_VALUES(read_as(path, "b\uFFFD", PLAN_U8), 5);
  plan_file *file = plan_file_open(path, &err);
  ck_assert_str_eq(plan_file_metadata(file, "note"), "a\uFFFDb");
  ck_assert_str_eq(plan_file_metadata(file, "path"), "\\u0000");
  plan_file_close(file);
}

TEST(shards_are_found_beside_an_index_of_links) {
  ck_assert(!mkdir(test_temp_path("blobs"), 0700) && !mkdir(test_temp_path("model"), 0700));
  save("blobs/1", safetensors("{" ENTRY("a", "U8", "1", "0,1") "}", "\5", 1));
  save("blobs/2", safetensors("{" ENTRY("b", "U8", "1", "0,1") "}", "\6", 1));
  test_write_text("blobs/3",
                  "\xEF\xBB\xBF\r\n{\"weight_map\": {\"a\": \"1.st\", \"b\": \"2.st\"}}");
  for (int i = 1; i <= 3; i++)
    ck_assert(
        !symlink(test_printf("../blobs/%d", i), test_temp_path(test_printf("model/%d.st", i))));
  ASSERT_VALUES(read_as(test_temp_path("model/3.st"), "a", PLAN_U8), 5);
  ASSERT_VALUES(read_as(test_temp_path("model/3.st"), "b", PLAN_U8), 6);

  const char *const cases[][2] = {{"../blobs/1", "not inside its folder"},
                                  {test_temp_path("blobs/1"), "not inside its folder"},
                                  {"2.st", "lacks tensor \"a\""}};
  for (int i = 0; i < 3; i++) {
    const char *index = test_printf("{\"weight_map\": {\"a\": \"%s\"}}", cases[i][0]);
    assert_refused(test_write_text("model/index", index), PLAN_BAD_FORMAT, cases[i][1]);
  }
}

// ---- NumPy ----

static buffer npy(int version, const char *header, const void *data, size_t size) {
  buffer b = {"\x93NUMPY", 6};
  put_number(&b, 2, (uint64_t)version);
  put_number(&b, version == 1 ? 2 : 4, strlen(header));
  put(&b, header, strlen(header));
  put(&b, data, size);
  return b;
}

TEST_ROWS(npy_comes_big_endian_and_in_fortran_order, 3) {
  const char *header = row ? "{'descr': '>i2', 'fortran_order': True, 'shape': (2, 1, 3), }\n"
                           : "{u\"shape\":(2L,1L,3L,),\"fortran_order\" :True,\"descr\":\">i2\"}";
  const char *path = save("x.npy", npy(row + 1, header, "\0\1\0\4\0\2\0\5\0\3\xff\xfa", 12));
  ASSERT_VALUES(read_as(path, "arr_0", PLAN_I64), 1, 2, 3, 4, 5, -6);
  header = "{'descr': '>f4', 'fortran_order': False, 'shape': ()}";
  ASSERT_VALUES(read_as(save("x.npy", npy(1, header, "\xc0\x20\0\0", 4)), "arr_0", PLAN_F32), -2.5);
}

TEST(an_npy_of_nine_axes_opens_and_is_not_read) {
  const char *header = "{'descr': '|u1', 'fortran_order': True, 'shape': (1,1,1,1,1,1,1,1,2)}";
  assert_unreadable(save("x", npy(1, header, "12", 2)), "arr_0", "9 axes");
}

TEST(broken_npy_names_the_cause) {
  const char *const cases[][2] = {
      {"{'descr': '<f4', 'fortran_order': False, 'shape': (3,)}", "needs 12 bytes, but 8 remain"},
      {"{'descr': '<f4', 'fortran_order': False, 'shape': (-1,)}", "expected a size"},
      {"{'descr': '<f4', 'fortran_order': False, 'shape': (99999999, 99999999)}", "2^48"},
      {"{'descr': '<f4', 'shape': (2,)}", "lacks"},
      {"{'descr': '<f4", "expected a string"}};
  for (int i = 0; i < 5; i++)
    assert_refused(save("x", npy(1, cases[i][0], "12345678", 8)), PLAN_BAD_FORMAT, cases[i][1]);
  assert_refused(save("x", npy(4, "{}", "", 0)), PLAN_UNSUPPORTED, "version 4");
}

// A plain zip archive of one deflated member, whose sizes and checksum are in the directory alone.
static buffer zip(const char *name, buffer content, uint64_t claimed_size, uint32_t crc_error) {
  buffer b = {"PK\3\4", 26}, packed;
  uLongf size = sizeof packed.bytes;
  ck_assert_int_eq(compress(packed.bytes, &size, content.bytes, content.size), Z_OK);
  size -= 6; // zlib's own header and trailer
  put_number(&b, 4, strlen(name));
  put(&b, name, strlen(name));
  put(&b, packed.bytes + 2, size);
  size_t directory = b.size;
  put(&b, "PK\1\2\0\0\0\0\10\0\10\0\0\0\0\0", 16);
  put_number(&b, 4, crc32(0, content.bytes, (uInt)content.size) ^ crc_error);
  put_number(&b, 4, size);
  put_number(&b, 4, claimed_size);
  put_number(&b, 2, strlen(name));
  b.size += 16;
  put(&b, name, strlen(name));
  size_t end = b.size;
  put(&b, "PK\5\6\0\0\0\0\1\0\1\0", 12);
  put_number(&b, 4, end - directory);
  put_number(&b, 4, directory);
  put(&b, "\2\0hi", 4);
  return b;
}

TEST(npz_members_are_inflated_and_checked) {
  buffer array = npy(1, "{'descr': '|u1', 'fortran_order': False, 'shape': (3,)}", "\7\10\11", 3);
  ASSERT_VALUES(read_as(save("x", zip("a.npy", array, array.size, 0)), "a", PLAN_U8), 7, 8, 9);
  assert_refused(save("x", zip("a.npy", array, array.size, 1)), PLAN_BAD_FORMAT, "checksum");
  assert_refused(save("x", zip("a.npy", array, 10, 0)), PLAN_BAD_FORMAT, "stated 10 bytes");
  assert_refused(save("x", zip("a.npy", array, 1 << 30, 0)), PLAN_BAD_FORMAT, "cannot inflate");
  assert_refused(save("x", zip("m/data.pkl", array, array.size, 0)), PLAN_UNSUPPORTED, "pickle");
}

#else

TEST(a_missing_library_is_reported) {
  plan_error err;
  plan_file_write(test_temp_path(GRADPLAN_HAS_ZLIB ? "x.safetensors" : "x.npz"), NULL, 0, NULL,
                  &err);
  ASSERT_ERROR(err, PLAN_UNAVAILABLE, "this build lacks");
}

#endif
