// The GGUF reader, on files that are written here byte by byte.
#include "tests/support/files.h"

#include <string.h>
#include <unistd.h>

enum { U16 = 2, U32 = 4, I32 = 5, F32 = 6, BOOL = 7, STRING = 8, ARRAY = 9 };

typedef struct draft {
  unsigned char bytes[1024];
  size_t size;
} draft;

// Each returns where it wrote.
static size_t put(draft *d, uint64_t number, size_t size) {
  memcpy(d->bytes + d->size, &number, size);
  return (d->size += size) - size;
}

static size_t put_string(draft *d, const char *text) {
  size_t at = put(d, strlen(text), 8);
  while (*text) put(d, (unsigned char)*text++, 1);
  return at;
}

static size_t put_key(draft *d, const char *key, int type) {
  put_string(d, key);
  return put(d, (uint64_t)type, 4);
}

static draft start(uint64_t tensors, uint64_t keys) {
  draft d = {"GGUF\3", 8};
  put(&d, tensors, 8);
  put(&d, keys, 8);
  return d;
}

static size_t put_matrix(draft *d, const char *name, plan_shape shape, int type, uint64_t offset) {
  put_string(d, name);
  size_t at = put(d, 2, 4);
  put(d, (uint64_t)shape.dims[1], 8);
  put(d, (uint64_t)shape.dims[0], 8);
  put(d, (uint64_t)type, 4);
  put(d, offset, 8);
  return at;
}

static void align(draft *d) { d->size = (d->size + 31) / 32 * 32; }

// Where the sample has some fields.
enum { AT_START, AT_WORDS, AT_ALIGNMENT, AT_BLOCKS, PLACES };

static draft sample(size_t out_places[PLACES]) {
  draft d = start(2, 5);
  out_places[AT_START] = 0;
  out_places[AT_WORDS] = put_key(&d, "words", ARRAY);
  put(&d, STRING, 4), put(&d, 2, 8), put_string(&d, "é"), put_string(&d, "");
  put_key(&d, "name", STRING), put_string(&d, "tiny");
  put_key(&d, "signed", ARRAY), put(&d, I32, 4), put(&d, 2, 8), put(&d, (uint64_t)-7, 4);
  put(&d, 9, 4);
  put_key(&d, "half", F32), put(&d, 0x3F000000, 4);
  put_key(&d, "general.alignment", U32);
  out_places[AT_ALIGNMENT] = put(&d, 32, 4);
  put_matrix(&d, "floats", PLAN_SHAPE(1, 2), /*F16*/ 1, 0);
  out_places[AT_BLOCKS] = put_matrix(&d, "blocks", PLAN_SHAPE(2, 32), PLAN_Q8_0, 32);
  align(&d), put(&d, 0xC0003C00, 4), align(&d);
  for (uint64_t i = 0; i < 68; i++) put(&d, i, 1);
  return d;
}

static plan_file *open_draft(const char *name, const draft *d, plan_error *err) {
  return plan_file_open(test_write_bytes(name, d->bytes, d->size), err);
}

TEST(tensors_and_metadata_are_read) {
  size_t places[PLACES];
  draft d = sample(places);
  plan_error err;
  plan_file *file = open_draft("a.bin", &d, &err);
  ck_assert_msg(file, "%s", err.message);
  ck_assert_str_eq(plan_file_metadata(file, "name"), "tiny");
  ck_assert_str_eq(plan_file_key(file, 1), "name");
  ck_assert(!plan_file_key(file, 5) && !plan_file_metadata(file, "words"));
  plan_metadata words = plan_file_values(file, "words"), numbers = plan_file_values(file, "signed");
  ck_assert(words.count == 2 && words.lengths[0] == 2 && !*words.strings[1] && !words.numbers);
  ck_assert(numbers.count == 2 && numbers.numbers[0] == -7 && numbers.numbers[1] == 9);
  ck_assert(plan_file_values(file, "half").numbers[0] == 0.5 && !plan_file_values(file, "x").count);

  float floats[2];
  uint8_t blocks[68];
  plan_block_format format;
  ASSERT_OK(plan_file_read(file, "floats", PLAN_F32, PLAN_SHAPE(1, 2), floats, &err), err);
  ASSERT_OK(plan_file_read(file, "blocks", PLAN_U8, PLAN_SHAPE(2, 34), blocks, &err), err);
  ck_assert(floats[0] == 1 && floats[1] == -2 && blocks[67] == 67);
  ck_assert(plan_file_block_format(file, "blocks", &format) && format == PLAN_Q8_0);
  ck_assert(!plan_file_block_format(file, "floats", &format));
  plan_file_close(file);
}

static const struct {
  size_t place, past, size;
  uint64_t value;
  plan_status code;
  const char *message;
} damages[] = {{AT_START, 4, 4, 1, PLAN_UNSUPPORTED, "GGUF version 1"},
               {AT_START, 4, 4, 3 << 24, PLAN_UNSUPPORTED, "big-endian"},
               {AT_START, 8, 8, UINT64_MAX, PLAN_BAD_FORMAT, "claims 18446744073709551615 tensors"},
               {AT_START, 16, 8, 1ULL << 40, PLAN_BAD_FORMAT, "claims 1099511627776 keys"},
               {AT_START, 24, 8, 1ULL << 63, PLAN_BAD_FORMAT, "bytes of a string"},
               {AT_START, 32, 1, 0, PLAN_BAD_FORMAT, "holds a NUL"},
               {AT_WORDS, 0, 4, 13, PLAN_BAD_FORMAT, "\"words\" has the unknown type 13"},
               {AT_WORDS, 4, 4, ARRAY, PLAN_UNSUPPORTED, "list of lists"},
               {AT_WORDS, 8, 8, 1ULL << 61, PLAN_BAD_FORMAT, "values"},
               {AT_ALIGNMENT, 0, 4, 0, PLAN_BAD_FORMAT, "alignment of 0"},
               {AT_BLOCKS, 0, 4, 9, PLAN_BAD_FORMAT, "\"blocks\" has 9 axes"},
               {AT_BLOCKS, 4, 8, 33, PLAN_BAD_FORMAT, "a block of that has 32 values"},
               {AT_BLOCKS, 12, 8, UINT64_MAX, PLAN_BAD_FORMAT, "has an axis of"},
               {AT_BLOCKS, 12, 8, 1ULL << 47, PLAN_BAD_FORMAT, "past the limit"},
               {AT_BLOCKS, 24, 8, 0, PLAN_BAD_FORMAT, "overlaps"},
               {AT_BLOCKS, 24, 8, 16, PLAN_BAD_FORMAT, "not aligned"},
               {AT_BLOCKS, 24, 8, UINT64_MAX - 31, PLAN_BAD_FORMAT, "truncated"}};

TEST_ROWS(damage_is_named, sizeof damages / sizeof *damages) {
  size_t places[PLACES];
  draft d = sample(places);
  memcpy(d.bytes + places[damages[row].place] + damages[row].past, &damages[row].value,
         damages[row].size);
  plan_error err;
  ck_assert_ptr_null(open_draft("a.gguf", &d, &err));
  ASSERT_ERROR(err, damages[row].code, damages[row].message);
}

TEST(every_truncation_is_refused) {
  size_t places[PLACES];
  draft d = sample(places);
  plan_error err;
  while (--d.size >= 4)
    if (open_draft("a.gguf", &d, &err) || err.code != PLAN_BAD_FORMAT) ck_abort_msg("%zu", d.size);
}

// The file is mostly a hole, so it can hold what it claims.
TEST(an_oversized_header_is_refused_before_it_is_read) {
  draft d = start(0, 1);
  put_key(&d, "flags", ARRAY), put(&d, BOOL, 4), put(&d, 1 << 30, 8);
  const char *path = test_write_bytes("a.gguf", d.bytes, d.size);
  ck_assert_int_eq(truncate(path, 3LL << 29), 0);
  plan_error err;
  ck_assert_ptr_null(plan_file_open(path, &err));
  ASSERT_ERROR(err, PLAN_BAD_FORMAT, "its header passes the limit");
}

TEST(an_unknown_format_spoils_only_its_tensor) {
  size_t places[PLACES];
  draft d = sample(places);
  d.bytes[places[AT_BLOCKS] + 20] = 23;
  plan_error err;
  plan_file *file = open_draft("a.gguf", &d, &err);
  float values[64];
  ASSERT_OK(plan_file_read(file, "floats", PLAN_F32, PLAN_SHAPE(1, 2), values, &err), err);
  plan_file_read(file, "blocks", PLAN_F32, PLAN_SHAPE(2, 32), values, &err);
  ASSERT_ERROR(err, PLAN_UNSUPPORTED, "IQ4_XS");
  plan_file_close(file);
}

static const char *write_part(int index, const char *tensor) {
  draft d = start(1, 2);
  put_key(&d, "split.no", U16), put(&d, (uint64_t)index, 2);
  put_key(&d, "split.count", U16), put(&d, 2, 2);
  put_matrix(&d, tensor, PLAN_SHAPE(1, 1), /*I32*/ 26, 0);
  align(&d), put(&d, 10 + (uint64_t)index, 4);
  return test_write_bytes(test_printf("m-%05d-of-00002.gguf", index + 1), d.bytes, d.size);
}

TEST(a_split_model_opens_by_its_first_file) {
  plan_error err;
  const char *first = write_part(0, "a");
  ck_assert_ptr_null(plan_file_open(first, &err));
  ASSERT_ERROR(err, PLAN_IO_ERROR, "m-00002-of-00002.gguf");
  ck_assert_ptr_null(plan_file_open(write_part(1, "b"), &err));
  ASSERT_ERROR(err, PLAN_BAD_FORMAT, "part 2 of 2; open the first");
  plan_file *file = plan_file_open(first, &err);
  int32_t value;
  ASSERT_OK(plan_file_read(file, "b", PLAN_I32, PLAN_SHAPE(1, 1), &value, &err), err);
  ck_assert(value == 11 && plan_file_count(file) == 2);
  plan_file_close(file);
}
