// Making and reading whole files, for the tests of formats and of the command.
#ifndef TESTS_SUPPORT_FILES_H
#define TESTS_SUPPORT_FILES_H

#include "tests/support/support.h"

// Writes a file in the test's temporary folder, and returns its path.
const char *test_write_bytes(const char *name, const void *bytes, size_t size);
const char *test_write_text(const char *name, const char *text);
// The file's bytes, and then a NUL. `out_size` may be NULL.
char *test_read_file(const char *path, size_t *out_size);

#endif
