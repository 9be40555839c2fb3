// Running gradplan-bench from a test.
#ifndef TESTS_BENCH_SHELL_H
#define TESTS_BENCH_SHELL_H

#include "tests/support/support.h"

typedef struct outcome {
  int status;
  const char *out, *err;
} outcome;

// Runs a shell script in the test's temporary folder, which is also its TMPDIR, with
// gradplan-bench on the path and no Python for the peers.
outcome shell(const char *script);
// The same, and the script must exit with `status`.
outcome shell_expect(int status, const char *script);

// Files of that folder.
void write_text(const char *name, const char *text);
const char *read_text(const char *name);

int count_of(const char *text, const char *part);
// The first line of `text` that has both parts, with each run of spaces made one; or "".
const char *line_with(const char *text, const char *part, const char *other_part);

#endif
