// Running out of memory while reading or writing a file is an error, and leaves nothing open or
// half done.
#include "tests/support/failing.h"
#include "tests/support/files.h"

#include <glob.h>

typedef struct paths {
  const char *model, *out, *checkpoint;
} paths;

static plan_status set(plan_state *state, float value, plan_error *err) {
  plan_status status = plan_state_write(state, "v", PLAN_F32, PLAN_SCALAR, &value, err);
  return status ? status : plan_state_write(state, "w", PLAN_F32, PLAN_SCALAR, &value, err);
}

// A load sets every tensor, or none.
static plan_status load(plan_state *state, const char *path, plan_error *err) {
  plan_status status = plan_state_load(state, path, NULL, err);
  for (size_t i = 0; i < 2; i++) {
    float value = 0;
    plan_state_read(state, plan_state_info(state, i).name, PLAN_F32, PLAN_SCALAR, &value, NULL);
    if (value != (status == PLAN_OK ? 1 : 7)) ck_abort_msg("a load left %g", value);
  }
  return status;
}

static plan_status use_every_format(void *context, plan_error *err) {
  const paths *p = context;
  plan_graph *g = plan_graph_new();
  plan_entry *entry = plan_entry_load(g, p->model, err);
  plan_state *state = entry ? plan_state_new(g, 0, err) : NULL;
  bool done = state && !plan_entry_save(entry, p->out, err) &&
              !plan_entry_save_stablehlo(entry, p->out, state, err) &&
              !plan_state_save(state, p->checkpoint, NULL, err) && !set(state, 7, err) &&
              !load(state, p->checkpoint, err);
  plan_file *file = done ? plan_file_open(p->checkpoint, err) : NULL;
  float value;
  done = file && !plan_file_read(file, "w", PLAN_F32, PLAN_SCALAR, &value, err);
  plan_file_close(file);
  plan_state_free(state);
  plan_graph_free(g);
  return done ? PLAN_OK : err->code;
}

TEST_ROWS(each_allocation_may_fail, 2) {
  const bool has_format[] = {GRADPLAN_HAS_JANSSON, GRADPLAN_HAS_ZLIB};
  if (!has_format[row]) test_skip("this build lacks the format");
  paths p = {test_write_text("model", "gradplan graph 1\n"
                                      "%v = variable \"v\" init=6 data=[1] : f32[]\n"
                                      "%w = variable \"w\" init=6 data=[1] : f32[]\n"
                                      "%c = call %w : f32[] {\n"
                                      "  %x = arg : f32[]\n"
                                      "  %y = output %x : f32[]\n"
                                      "}\n"
                                      "%r = result %c : f32[]\n"
                                      "%s = add %r %v : f32[]\n"
                                      "%y = output \"y\" %s : f32[]\n"
                                      "end\n"),
             test_temp_path("out"), test_temp_path(row ? "w.npz" : "w.safetensors")};
  test_fail_each_allocation(use_every_format, &p);
  ck_assert_int_gt(test_fail_arena_items(use_every_format, &p, 1000), 50);
  glob_t left;
  ck_assert_int_eq(glob(test_temp_path(".*.tmp"), 0, NULL, &left), GLOB_NOMATCH);
}
