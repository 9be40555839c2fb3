// `gradplan describe`: a stage of compiling as text, or as a drawing for Graphviz.
#include "frontend/cli/model.h"

#include <stdio.h>
#include <string.h>

static const char *const stage_names[] = {
    [PLAN_STAGE_GRAPH] = "graph",   [PLAN_STAGE_PASSES] = "passes", [PLAN_STAGE_PLAN] = "plan",
    [PLAN_STAGE_KERNEL] = "kernel", [PLAN_STAGE_LLVM] = "llvm",     [PLAN_STAGE_ASM] = "asm",
    [PLAN_STAGE_CUDA] = "cuda",     [PLAN_STAGE_PTX] = "ptx"};

// Describing a CUDA plan takes no GPU.
static plan_options options_for_stage(request *r, int stage) {
  const char *backend = r->backend;
  bool is_cuda = backend ? strcmp(backend, "cuda") == 0 : stage >= PLAN_STAGE_CUDA || r->cuda_arch;
  if (is_cuda) r->backend = NULL;
  plan_options options = model_options(r);
  if (is_cuda) options.backend = PLAN_CUDA;
  options.cuda_arch = (int32_t)min_i64(r->cuda_arch, INT32_MAX);
  if (stage > PLAN_STAGE_PLAN && options.backend == PLAN_INTERP)
    arena_fail(&r->arena, PLAN_UNSUPPORTED, "--stage %s: the interpreter generates no code",
               stage_names[stage]);
  if (stage > PLAN_STAGE_KERNEL && is_cuda != (stage >= PLAN_STAGE_CUDA))
    arena_fail(&r->arena, PLAN_UNSUPPORTED, "--stage %s: the stages of --backend %s",
               stage_names[stage], is_cuda ? "cuda are cuda and ptx" : "cpu are llvm and asm");
  return options;
}

void command_describe(request *r) {
  const char *name = r->stage ? r->stage : r->dot ? "graph" : "plan";
  int stage = 0;
  while (stage < PLAN_STAGE_PTX && strcmp(stage_names[stage], name) != 0) stage++;
  plan_options options = options_for_stage(r, stage);
  model m = model_load(r);
  if (r->dot) {
    draw_stage(r, m.entry, &options, stage, stage_names[stage]);
    return;
  }
  plan_error err;
  char *stage_text = plan_stage_text(m.entry, (plan_stage)stage, &options, &err);
  require(r, stage_text, &err);
  fputs(stage_text, stdout);
  plan_text_free(stage_text);
}
