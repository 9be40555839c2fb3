// Running out of memory while reading or writing a file is an error, and leaves nothing open.
#include "ir/base/arena.h"
#include "tests/support/files.h"

#include <unistd.h>

static long allowance = -1; // the allocations that will still succeed, if it isn't negative

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming)
void *__real_mem_alloc(size_t bytes);
void *__real_arena_alloc(arena *a, size_t bytes);
void *__wrap_mem_alloc(size_t bytes) { return allowance-- ? __real_mem_alloc(bytes) : NULL; }
void *__wrap_arena_alloc(arena *a, size_t bytes) {
  return __real_arena_alloc(a, allowance-- ? bytes : SIZE_MAX);
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming)

static plan_status use_every_format(const char *model, const char *out, const char *checkpoint) {
  plan_error err = {PLAN_OK};
  plan_graph *g = plan_graph_new();
  plan_entry *entry = plan_entry_load(g, model, &err);
  plan_state *state = entry ? plan_state_new(g, 0, &err) : NULL;
  bool done = state && !plan_entry_save(entry, out, &err) &&
              !plan_entry_save_stablehlo(entry, state, out, &err) &&
              !plan_state_save(state, checkpoint, NULL, &err) &&
              !plan_state_load(state, checkpoint, NULL, &err);
  plan_state_free(state);
  plan_graph_free(g);
  return done ? PLAN_OK : g ? err.code : PLAN_OUT_OF_MEMORY;
}

TEST_ROWS(each_allocation_may_fail, GRADPLAN_HAS_JANSSON &&GRADPLAN_HAS_ZLIB ? 2 : 0) {
  const char *model = test_write_text("model", "gradplan graph 1\n"
                                               "%w = variable \"w\" init=6 data=[1] : f32[]\n"
                                               "%c = call %w : f32[] {\n"
                                               "  %x = arg : f32[]\n"
                                               "  %y = output %x : f32[]\n"
                                               "}\n"
                                               "%r = result %c : f32[]\n"
                                               "%y = output \"y\" %r : f32[]\n"
                                               "end\n");
  const char *checkpoint = test_temp_path(row ? "w.npz" : "w.safetensors");
  int lowest_free = dup(0);
  close(lowest_free);
  plan_status status = PLAN_OUT_OF_MEMORY;
  long tried = 0;
  for (const char *out = test_temp_path("out"); status == PLAN_OUT_OF_MEMORY; allowance = -1) {
    allowance = tried++;
    status = use_every_format(model, out, checkpoint);
  }
  ck_assert_int_eq(status, PLAN_OK);
  ck_assert_int_gt(tried, 50);
  ck_assert_int_eq(dup(0), lowest_free);
}
