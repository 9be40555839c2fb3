// `gradplan run` and `gradplan export`: the commands that write files.
#include "frontend/cli/model.h"

#include <string.h>

static void save_state(request *r, const plan_state *state) {
  plan_error err;
  if (r->save_state) require(r, plan_state_save(state, r->save_state, NULL, &err) == PLAN_OK, &err);
}

void command_run(request *r) {
  plan_options options = model_options(r);
  model m = model_load(r);
  session s = session_new(r, &m, options, false);
  session_run(r, &s);
  feed_list outputs = {0};
  VEC_EACH (fetch, s.fetches)
    VEC_PUSH(&r->arena, outputs,
             plan_feed_of(fetch->name, fetch->dtype, fetch->shape, fetch->data));
  plan_error err;
  plan_status status = plan_file_write(r->out, outputs.items, (size_t)outputs.count, NULL, &err);
  require(r, status == PLAN_OK, &err);
  save_state(r, s.state);
}

// The variables keep their initializers, unless the command line says what values they have.
static plan_status export_object(request *r, const model *m, const plan_state *state,
                                 plan_error *err) {
  plan_options options = model_options(r);
  options.backend = PLAN_CPU;
  plan_export_options how = {r->name, r->cpu, (int32_t)min_i64(r->cores, INT32_MAX),
                             r->state || r->seed ? state : NULL};
  return plan_export(m->entry, r->out, &options, &how, err);
}

void command_export(request *r) {
  model m = model_load(r);
  const plan_state *state = model_state(r, &m);
  plan_error err;
  plan_status status = strcmp(r->to, "object") == 0 ? export_object(r, &m, state, &err)
                       : strcmp(r->to, "text") == 0
                           ? plan_entry_save(m.entry, r->out, &err)
                           : plan_entry_save_stablehlo(m.entry, r->out, state, &err);
  require(r, status == PLAN_OK, &err);
  save_state(r, state);
}
