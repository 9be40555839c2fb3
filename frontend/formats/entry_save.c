// Writing an entry to a file, as Gradplan's text or as StableHLO.
#include "codegen/stablehlo/stablehlo.h"
#include "frontend/extract.h"
#include "frontend/lower/lower.h"
#include "frontend/record.h"
#include "ir/text/print.h"
#include "runtime/files/file_io.h"
#include "runtime/state/state.h"

#include <gradplan/files.h>

typedef struct saving {
  const plan_entry *entry;
  const char *path;
  bool as_stablehlo;
  const plan_state *state;
  arena arena;
} saving;

// A plan ignores a feed of any other input of its graph, and so must the one made from the text.
static void add_unread_inputs(ir_graph *g, const ir_graph *recorded) {
  map seen = {0};
  VEC_EACH (node, g->nodes)
    if ((*node)->op == OP_INPUT) map_put_name(g->arena, &seen, (*node)->attrs->name, *node);
  VEC_EACH (node, recorded->nodes) {
    if ((*node)->op != OP_INPUT || map_get_name(&seen, (*node)->attrs->name)) continue;
    map_put_name(g->arena, &seen, (*node)->attrs->name, ir_clone(g, *node, NULL));
  }
}

static void save(void *context) {
  saving *job = context;
  ir_graph *g = entry_extract(&job->arena, job->entry);
  if (!job->as_stablehlo) add_unread_inputs(g, &job->entry->graph->ir);
  file_writer *file = file_create(&job->arena, job->path);
  stream out = {{.arena = &job->arena}, file_take, file};
  pass_options passes = lower_pass_options(GOAL_EXPORT);
  if (job->as_stablehlo)
    stablehlo_print(&out, stablehlo_prepare(passes_optimize(g, &passes)), job->state);
  else
    ir_write_graph(&out, g);
  file_commit(file);
}

plan_status plan_entry_save(const plan_entry *entry, const char *path, plan_error *err) {
  saving job = {entry, path};
  return arena_run(&job.arena, save, &job, err);
}

plan_status plan_entry_save_stablehlo(const plan_entry *entry, const char *path,
                                      const plan_state *state, plan_error *err) {
  plan_status status = state_lock(state, false, err);
  if (status != PLAN_OK) return status;
  saving job = {entry, path, true, state};
  status = arena_run(&job.arena, save, &job, err);
  state_unlock(state, false);
  return status;
}
