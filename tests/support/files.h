// Making and reading whole files, for the tests of formats and of the command.
#ifndef TESTS_SUPPORT_FILES_H
#define TESTS_SUPPORT_FILES_H

#include "tests/support/support.h"

// Writes a file in the test's temporary folder, and returns its path.
const char *test_write_bytes(const char *name, const void *bytes, size_t size);
const char *test_write_text(const char *name, const char *text);
// The file's bytes, and then a NUL. `out_size` may be NULL.
char *test_read_file(const char *path, size_t *out_size);

// Tiny ONNX models, which need no ONNX library. A graph is these parts, one after another: an input
// of two symbolic dimensions, and a node of one or two operands (`b` may be NULL) with its output.
const char *test_onnx_input(const char *name, int element, const char *rows, const char *columns);
const char *test_onnx_output(const char *op, const char *a, const char *b, const char *name);
void test_write_onnx(const char *name, const char *graph);

#endif
