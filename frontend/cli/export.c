// `gradplan export`. An object may hold several sizes, for each of which the model is loaded.
#include "frontend/cli/model.h"

#include <string.h>

typedef VEC(model) model_list;

// Each MODEL with each --size, or once if there is none. --dim counts for them all.
static model_list load_sizes(request *r) {
  arena *a = &r->arena;
  model_list sizes = {ARENA_NEW(a, model, 1), 0, 1};
  int common = r->dims.count;
  VEC_EACH (path, r->models) {
    r->model = *path;
    for (int i = 0; i < max_i64(r->sizes.count, 1); i++) {
      r->dims.count = common;
      if (r->sizes.count)
        VEC_EACH (dim, r->sizes.items[i]) VEC_PUSH(a, r->dims, *dim);
      model m = model_load(r);
      VEC_PUSH(a, sizes, m);
    }
  }
  return sizes;
}

// The variables keep their initializers, unless the command line says what values they have.
static plan_status export_object(request *r, model_list sizes, const plan_state *state,
                                 plan_error *err) {
  plan_options options = model_options(r);
  options.backend = PLAN_CPU;
  plan_export_options how = {r->name,
                             r->cpu,
                             (int32_t)min_i64(r->cores, INT32_MAX),
                             r->state || r->seed ? state : NULL,
                             .pad = r->pad || r->paddings.count,
                             .paddings = r->paddings.items,
                             .padding_count = (size_t)r->paddings.count};
  const plan_entry **entries = ARENA_NEW(&r->arena, const plan_entry *, sizes.count);
  for (int i = 0; i < sizes.count; i++) entries[i] = sizes.items[i].entry;
  return plan_export_sizes(entries, (size_t)sizes.count, r->out, &options, &how, err);
}

void command_export(request *r) {
  model_list sizes = load_sizes(r);
  const plan_entry *entry = sizes.items->entry;
  const plan_state *state = model_state(r, sizes.items, sizes.count);
  plan_error err;
  plan_status status = strcmp(r->to, "object") == 0 ? export_object(r, sizes, state, &err)
                       : strcmp(r->to, "text") == 0
                           ? plan_entry_save(entry, r->out, &err)
                           : plan_entry_save_stablehlo(entry, r->out, state, &err);
  require(r, status == PLAN_OK, &err);
  model_save_state(r, state);
}
