#include "tests/support/files.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

const char *test_write_bytes(const char *name, const void *bytes, size_t size) {
  const char *path = test_temp_path(name);
  FILE *file = fopen(path, "wb");
  if (!file || fwrite(bytes, 1, size, file) != size || fclose(file) != 0)
    ck_abort_msg("cannot write %s", path);
  return path;
}

const char *test_write_text(const char *name, const char *text) {
  return test_write_bytes(name, text, strlen(text));
}

char *test_read_file(const char *path, size_t *out_size) {
  struct stat status = {0};
  FILE *file = stat(path, &status) == 0 ? fopen(path, "rb") : NULL;
  size_t size = (size_t)status.st_size;
  char *bytes = test_alloc(size + 1);
  if (!file || fread(bytes, 1, size, file) != size || fclose(file) != 0)
    ck_abort_msg("cannot read %s", path);
  if (out_size) *out_size = size;
  return bytes;
}

// ---- ONNX. None of these protocol buffers has a byte that is 0. ----

static const char *field(int number, const char *bytes) {
  int tag = number << 3 | 2, length = (int)strlen(bytes);
  return length < 128 ? test_printf("%c%c%s", tag, length, bytes)
                      : test_printf("%c%c%c%s", tag, length | 128, length >> 7, bytes);
}

const char *test_onnx_input(const char *name, int element, const char *rows, const char *columns) {
  const char *shape = test_printf("%s%s", field(1, field(2, rows)), field(1, field(2, columns)));
  const char *type = field(1, test_printf("\x08%c%s", element, field(2, shape)));
  return field(11, test_printf("%s%s", field(1, name), field(2, type)));
}

const char *test_onnx_output(const char *op, const char *a, const char *b, const char *name) {
  const char *node =
      test_printf("%s%s%s%s", field(1, a), b ? field(1, b) : "", field(2, name), field(4, op));
  return test_printf("%s%s", field(1, node), field(12, field(1, name)));
}

// IR version 8, opset 17.
void test_write_onnx(const char *name, const char *graph) {
  test_write_text(name, test_printf("\x08\x08%s%s", field(8, "\x10\x11"), field(7, graph)));
}
