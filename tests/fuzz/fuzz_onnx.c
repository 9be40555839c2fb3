// Imports any bytes as an ONNX model, and lowers what imports. The node tests make a good corpus.
#include <fcntl.h>
#include <gradplan.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
  static char path[64];
  static int file;
  if (!file) { // in an empty folder, so that there is no external data to find
    char folder[] = "/tmp/fuzz_onnx.XXXXXX";
    snprintf(path, sizeof path, "%s/model.onnx", mkdtemp(folder));
    file = open(path, O_RDWR | O_CREAT, 0600);
  }
  if (ftruncate(file, 0) != 0 || pwrite(file, bytes, size, 0) != (ssize_t)size) abort();

  plan_graph *g = plan_graph_new();
  plan_options options = plan_options_default();
  options.backend = PLAN_INTERP;
  plan_error err = {0};
  plan_entry *entry = plan_onnx_import(g, path, NULL, &err);
  if (entry) plan_free(plan_lower(entry, &options, &err));
  if (err.code == PLAN_INTERNAL_ERROR) {
    fprintf(stderr, "%s\n", err.message);
    abort();
  }
  plan_graph_free(g);
  return 0;
}
