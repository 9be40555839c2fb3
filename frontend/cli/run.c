// `gradplan run`.
#include "frontend/cli/model.h"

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
  model_save_state(r, s.state);
}
