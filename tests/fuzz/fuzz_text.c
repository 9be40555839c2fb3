// Loads any bytes as a graph's text. What loads must verify, print, and load again.
#include "frontend/extract.h"
#include "frontend/formats/entry_load.h"
#include "ir/text/print.h"
#include "ir/verify.h"

#include <stdio.h>
#include <stdlib.h>

static void append(void *out, const void *bytes, size_t size) {
  text_printf(out, "%.*s", (int)size, (const char *)bytes);
}

typedef struct reloading {
  arena arena;
  const plan_entry *entry;
} reloading;

static void reload(void *context) {
  reloading *job = context;
  const ir_graph *extracted = entry_extract(&job->arena, job->entry);
  ir_verify(extracted, "loading");
  text printed = {&job->arena};
  ir_write_graph(&(stream){{&job->arena}, append, &printed}, extracted);
  plan_graph *g = plan_graph_new();
  plan_error err;
  bool loaded = entry_from_text(g, "printed", printed.data, printed.length, &err);
  plan_graph_free(g);
  if (!loaded) arena_fail(&job->arena, PLAN_INTERNAL_ERROR, "%s", err.message);
}

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
  plan_graph *g = plan_graph_new();
  reloading job = {.entry =
                       size ? entry_from_text(g, "input", (const char *)bytes, size, NULL) : NULL};
  plan_error err;
  if (job.entry && arena_run(&job.arena, reload, &job, &err) == PLAN_INTERNAL_ERROR) {
    fprintf(stderr, "%s\n", err.message);
    abort();
  }
  plan_graph_free(g);
  return 0;
}
