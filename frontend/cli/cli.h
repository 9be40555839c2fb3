// What the parts of the gradplan command share. A command runs under the guard of one arena, which
// owns all that it makes, so any failure is a jump back to main.
#ifndef FRONTEND_CLI_CLI_H
#define FRONTEND_CLI_CLI_H

#include "ir/base/arena.h"

#include <gradplan.h>
#include <gradplan_finetune.h>

typedef struct named_file {
  const char *name; // NULL for every tensor in the file
  const char *path;
} named_file;

typedef VEC(plan_onnx_dim) dim_list;

// The command line. What was not given is zero, except for `tokens` and `tuning`.
typedef struct request {
  arena arena;
  const char *model;        // the one to load
  VEC(const char *) models; // an object may have several
  const char *opened;       // the path of `onnx`
  plan_onnx_model *onnx;
  VEC(named_file) inputs;
  dim_list dims;
  VEC(dim_list) sizes;
  VEC(plan_padding) paddings;
  const char *backend, *stage, *to, *out, *state, *save_state, *only, *trace, *cpu, *name;
  int64_t threads, seed, cuda_arch, cores;
  VEC(const char *) prompts;
  const char *system, *lora, *data;
  plan_finetune_options tuning;
  int64_t tokens, top_k, beams;
  double temperature, top_p;
  bool chat, no_stop, float_activations;
  bool grad, dot, json, exact, assume_finite, autotune, pad;
} request;

void command_run(request *r);
void command_describe(request *r);
void command_compare(request *r);
void command_export(request *r);
void command_check(request *r);
void command_generate(request *r);
void command_finetune(request *r);

// sizes.c: adds those of one --size to the request.
void parse_sizes(request *r, const char *words);
// draw.c: prints a stage up to PLAN_STAGE_PLAN in the language of Graphviz.
void draw_stage(request *r, const plan_entry *entry, const plan_options *options, int stage,
                const char *title);

// Fails the command with `err`, unless `succeeded`.
static inline void require(request *r, bool succeeded, const plan_error *err) {
  if (!succeeded) arena_fail_with(&r->arena, err);
}

#endif
