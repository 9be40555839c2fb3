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
