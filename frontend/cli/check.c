// `gradplan check`: each case on a backend, against the interpreter in its exact mode.
#include "codegen/codegen.h"
#include "frontend/cli/cases.h"
#include "frontend/cli/model.h"
#include "ir/type.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

// The second run shows what the first did to the state.
#define RUNS 2

typedef struct trial {
  request request; // with an arena of its own, so that the next case runs whatever becomes of this
  plan_options options;
  int index;
  plan_dtype dtype;
  const char *name;
  int outputs;
  double worst_error;
} trial;

static void compare_outputs(trial *t, const session *tested, const session *reference) {
  VEC_EACH (output, tested->fetches) {
    int index = (int)(output - tested->fetches.items);
    plan_difference d = session_difference(&t->request, tested, reference, index, 1);
    if (d.first >= 0)
      arena_fail(&t->request.arena, PLAN_INTERNAL_ERROR, "output %s is off by %.2e, expected %.0e",
                 output->name, d.error, d.tolerance);
    t->worst_error = fmax(t->worst_error, d.error);
  }
  t->outputs = tested->fetches.count;
}

static void run_trial(void *context) {
  trial *t = context;
  request *r = &t->request;
  model m = model_new(r);
  m.entry = case_record(t->index, m.graph, t->dtype);
  if (r->out) {
    const char *path = arena_printf(&r->arena, "%s/%s.plan", r->out, t->name);
    plan_error err;
    require(r, plan_entry_save(m.entry, path, &err) == PLAN_OK, &err);
  }
  plan_options exact = plan_options_default();
  exact.backend = PLAN_INTERP;
  exact.numerics = PLAN_EXACT;
  session tested = session_new(r, &m, t->options, true),
          reference = session_new(r, &m, exact, true);
  for (int run = 0; run < RUNS; run++) {
    session_run(r, &tested);
    session_run(r, &reference);
    compare_outputs(t, &tested, &reference);
  }
}

static bool passes(trial *t) {
  plan_error err;
  bool passed = arena_run(&t->request.arena, run_trial, t, &err) == PLAN_OK;
  if (passed)
    printf("ok      %-20s %3d outputs, error %.1e\n", t->name, t->outputs, t->worst_error);
  else
    printf("FAILED  %-20s %s\n", t->name, err.message);
  fflush(stdout);
  return passed;
}

void command_check(request *r) {
  arena *a = &r->arena;
  plan_options options = model_options(r);
  options.no_cache = true; // the compiler is what is checked
  if (r->out && mkdir(r->out, 0777) != 0 && errno != EEXIST)
    arena_fail(a, PLAN_IO_ERROR, "%s: cannot create the folder: %m", r->out);
  int tried = 0, failed = 0;
  for (int index = 0; index < case_count(); index++) {
    for (plan_dtype dtype = 0; dtype < DTYPE_COUNT; dtype++) {
      const char *name = arena_printf(a, "%s.%s", case_name(index), plan_dtype_name(dtype));
      if (!case_takes(index, dtype) || (r->only && !strstr(name, r->only))) continue;
      tried++;
      failed += !passes(&(trial){{.out = r->out, .seed = r->seed}, options, index, dtype, name});
    }
  }
  if (!tried) arena_fail(a, PLAN_BAD_NAME, "no case's name contains \"%s\"", r->only);
  const char *backend = codegen_backend_of(options.backend)->name;
  printf("%d of %d cases match the interpreter on backend %s\n", tried - failed, tried, backend);
  if (failed) arena_fail(a, PLAN_INTERNAL_ERROR, "%d cases failed", failed);
}
