// `gradplan run`. An ONNX model goes through a tracer, so its sizes may depend on data.
#include "frontend/cli/model.h"
#include "frontend/tracer/tracer.h"

#include <string.h>

typedef struct running {
  request *request;
  model model;
} running;

static void record_model(void *context) {
  request *r = ((running *)context)->request;
  model *m = &((running *)context)->model;
  model_record(r, m);
  bool *live = ARENA_NEW(&r->arena, bool, m->graph->ir.nodes.count);
  entry_mark_live(m->entry, live);
  VEC_EACH (input, m->entry->inputs) {
    bool is_lacking = live[input->value->id];
    VEC_EACH (feed, m->given) is_lacking &= strcmp(feed->name, input->name) != 0;
    if (is_lacking) model_lacks_input(r, input->name, input->value->type);
  }
}

static plan_entry *record_for_tracer(void *context, plan_graph *g, const plan_feed *feeds,
                                     size_t feed_count) {
  (void)feeds, (void)feed_count;
  running *job = context;
  arena *a = &job->request->arena;
  job->model.graph = g;
  if (!arena_guard(a, record_model, job)) ir_fail(&g->ir, a->error.code, "%s", a->error.message);
  return job->model.entry;
}

static void release_nothing(void *context) { (void)context; }
static void release_tracer(void *tracer) { plan_tracer_free(tracer); }
static void release_call(void *call) { call_end(call, NULL); }

static session run_in_stages(request *r, model m, plan_options options) {
  arena *a = &r->arena;
  session s = {.state = model_state(r, &m, 1)};
  running job = {r, m};
  plan_error err;
  plan_tracer *tracer =
      tracer_new(record_for_tracer, &job, release_nothing, &(plan_tracer_options){options}, &err);
  require(r, tracer, &err);
  arena_defer(a, release_tracer, tracer);
  tracer->has_one_size = true;
  tracer_call *call = ARENA_NEW(a, tracer_call, 1);
  *call = (tracer_call){tracer, s.state, m.given.items, (size_t)m.given.count};
  arena_defer(a, release_call, call);
  const plan_t *last = call_begin(call);
  require(r, last, &call->arena.error);
  session_add_fetches(r, &s, last);
  call_run_last(call, s.fetches.items, (size_t)s.fetches.count);
  require(r, call->arena.error.code == PLAN_OK, &call->arena.error);
  return s;
}

static session run_whole(request *r, model m, plan_options options) {
  model_record(r, &m);
  session s = session_new(r, &m, options, false);
  session_run(r, &s);
  return s;
}

void command_run(request *r) {
  plan_options options = model_options(r);
  model m = model_open(r);
  session s = (m.onnx ? run_in_stages : run_whole)(r, m, options);
  feed_list outputs = {0};
  VEC_EACH (fetch, s.fetches)
    VEC_PUSH(&r->arena, outputs,
             plan_feed_of(fetch->name, fetch->dtype, fetch->shape, fetch->data));
  plan_error err;
  plan_status status = plan_file_write(r->out, outputs.items, (size_t)outputs.count, NULL, &err);
  require(r, status == PLAN_OK, &err);
  model_save_state(r, s.state);
}
