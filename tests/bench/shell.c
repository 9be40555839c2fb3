// Running gradplan-bench from a test.
#include "tests/bench/shell.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>

void write_text(const char *name, const char *text) {
  FILE *file = fopen(test_temp_path(name), "w");
  ck_assert_ptr_nonnull(file);
  fputs(text, file);
  fclose(file);
}

const char *read_text(const char *name) {
  struct stat info;
  ck_assert_msg(stat(test_temp_path(name), &info) == 0, "there is no file %s", name);
  char *text = test_alloc((size_t)info.st_size + 1);
  FILE *file = fopen(test_temp_path(name), "r");
  ck_assert_ptr_nonnull(file);
  ck_assert_int_eq(fread(text, 1, (size_t)info.st_size, file), info.st_size);
  fclose(file);
  return text;
}

outcome shell(const char *script) {
  write_text("script", script);
  // NOLINTNEXTLINE(cert-env33-c): the scripts are the tests' own
  int status = system(test_printf("cd '%s' && unset GRADPLAN_THREADS && PATH='%s/bin':$PATH "
                                  "TMPDIR=$PWD GRADPLAN_BENCH_PYTHON=./python sh script >out 2>err",
                                  test_temp_path("."), TEST_BINARY_DIR));
  ck_assert(WIFEXITED(status));
  return (outcome){WEXITSTATUS(status), read_text("out"), read_text("err")};
}

// Check's messages are limited in length.
static const char *end_of(const char *text) {
  return strlen(text) > 1500 ? text + strlen(text) - 1500 : text;
}

outcome shell_expect(int status, const char *script) {
  outcome o = shell(script);
  ck_assert_msg(o.status == status, "%s\nexited with %d, not %d:\n%s\n%s", script, o.status, status,
                end_of(o.err), end_of(o.out));
  return o;
}

int count_of(const char *text, const char *part) {
  int count = 0;
  for (; (text = strstr(text, part)); text++) count++;
  return count;
}

const char *line_with(const char *text, const char *part, const char *other_part) {
  while (*text) {
    size_t length = strcspn(text, "\n"), kept = 0;
    char *line = test_alloc(length + 1);
    for (size_t i = 0; i < length; i++)
      if (text[i] != ' ' || text[i + 1] != ' ') line[kept++] = text[i];
    if (strstr(line, part) && strstr(line, other_part)) return line;
    text += length + (text[length] == '\n');
  }
  return "";
}
