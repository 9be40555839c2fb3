// `gradplan describe`: a stage of compiling as text, or as a drawing for Graphviz.
#include "codegen/codegen.h"
#include "frontend/cli/model.h"

#include <stdio.h>
#include <string.h>

// Without --backend, a stage or --cuda-arch may say which one is meant.
static plan_backend backend_asked_for(const request *r, plan_stage stage) {
  if (r->backend) return codegen_backend_named(r->backend);
  return r->cuda_arch ? PLAN_CUDA : codegen_backend_of_stage(stage);
}

static plan_options options_for_stage(request *r, plan_stage stage) {
  plan_backend asked = backend_asked_for(r, stage);
  bool needs_no_device = asked != PLAN_AUTO && codegen_backend_of(asked)->shows_anywhere;
  if (needs_no_device) r->backend = NULL;
  plan_options options = model_options(r);
  if (needs_no_device) options.backend = asked;
  options.cuda_arch = (int32_t)min_i64(r->cuda_arch, INT32_MAX);
  const codegen_backend *backend = codegen_backend_of(options.backend);
  if (stage > PLAN_STAGE_PLAN && !backend->generate)
    arena_fail(&r->arena, PLAN_UNSUPPORTED, "--stage %s: %s generates no code",
               codegen_stage_name(stage), backend->title);
  if (!codegen_has_stage(options.backend, stage))
    arena_fail(&r->arena, PLAN_UNSUPPORTED, "--stage %s: the stages of --backend %s are %s and %s",
               codegen_stage_name(stage), backend->name, backend->stage_names[0],
               backend->stage_names[1]);
  return options;
}

void command_describe(request *r) {
  const char *name = r->stage ? r->stage : r->dot ? "graph" : "plan";
  plan_stage stage = 0;
  while (stage < CODEGEN_STAGES - 1 && strcmp(codegen_stage_name(stage), name) != 0) stage++;
  plan_options options = options_for_stage(r, stage);
  model m = model_load(r);
  if (r->dot) {
    draw_stage(r, m.entry, &options, (int)stage, name);
    return;
  }
  plan_error err;
  char *stage_text = plan_stage_text(m.entry, stage, &options, &err);
  require(r, stage_text, &err);
  fputs(stage_text, stdout);
  plan_text_free(stage_text);
}
