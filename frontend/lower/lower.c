// plan_lower: the stages of compiling, from an entry to a plan.
#include "frontend/lower/lower.h"

#include "frontend/extract.h"
#include "frontend/lower/assemble.h"
#include "frontend/lower/cached.h"
#include "frontend/lower/device_check.h"
#include "frontend/lower/fingerprint.h"
#include "frontend/lower/tuning.h"
#include "ir/text/print.h"
#include "passes/describe/describe.h"
#include "runtime/collectives/group.h"
#include "runtime/collectives/ranks.h"
#include "runtime/host/blas.h"
#include "runtime/interp/interp.h"
#include "runtime/options.h"
#include "runtime/workspace.h"

#include <errno.h>
#include <gradplan/device.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

// A plan with this much memory is worth making room for, at some cost to the next compile.
#define LARGE_PLAN_BYTES (32 << 20)

static bool is_large(const plan_t *plan) { return plan->stats.memory_bytes >= LARGE_PLAN_BYTES; }

static bool may_run(const codegen_backend *row, plan_error *err) {
  return !row->may_run || row->may_run(err);
}

bool plan_backend_available(plan_backend backend, plan_error *err) {
  if (backend == PLAN_AUTO) return true;
  const codegen_backend *row = codegen_backend_of(backend);
  if (row) return row->available(0, err) && may_run(row, err);
  error_set(err, PLAN_INVALID_ARGUMENT, "%d is not a backend", (int)backend);
  return false;
}

plan_status plan_device_check(int32_t device, plan_error *err) {
  return device_check(device, plan_lower, err);
}

pass_goal lower_goal(const plan_options *options) {
  if (options->backend == PLAN_INTERP) return GOAL_INTERP;
  return options->numerics == PLAN_EXACT ? GOAL_EXACT : GOAL_FAST;
}

pass_options lower_pass_options(pass_goal goal) {
  static const ir_target plain = {0};
  return (pass_options){goal, {interp_supports, interp_eval, interp_load}, .target = &plain};
}

typedef struct lowering {
  arena *arena;
  const plan_entry *entry;
  plan_options options;
  plan_t *plan;          // NULL when only a stage's text is wanted
  plan_stage last_stage; // of those that every backend has, if a plan is wanted
  code_store *store;     // if the plan is one of many sizes
  bool found_all_code;   // there
  int effort;            // see pass_options
  plan_error distrust;   // why PLAN_AUTO passed over a GPU, if it did

  const ir_graph *recorded, *optimized;
  schedule *schedule;
  const codegen_backend *backend;
  ir_target target;
  codegen_kernels kernels;
  plan_stats stats;
  text description;
  char *stage_text;
} lowering;

static plan_backend best_backend(lowering *l) {
  plan_backend best = PLAN_INTERP;
  for (plan_backend each = 0; each < CODEGEN_BACKENDS; each++) {
    const codegen_backend *row = codegen_backend_of(each);
    if (row && row->preference > codegen_backend_of(best)->preference &&
        codegen_has_stage(each, l->last_stage) && row->available(l->options.device, NULL) &&
        (l->last_stage > PLAN_STAGE_KERNEL || may_run(row, NULL)) &&
        (each != PLAN_CUDA || plan_device_check(l->options.device, &l->distrust) == PLAN_OK))
      best = each;
  }
  return best;
}

static void settle_backend(lowering *l) {
  plan_options *o = &l->options;
  plan_backend owner = codegen_backend_of_stage(l->last_stage);
  if (owner != PLAN_AUTO && codegen_backend_of(owner)->shows_anywhere) o->backend = owner;
  if (o->backend == PLAN_AUTO) o->backend = best_backend(l);
  const codegen_backend *row = codegen_backend_of(o->backend);
  plan_error err;
  if (!row) arena_fail(l->arena, PLAN_INVALID_ARGUMENT, "%d is not a backend", (int)o->backend);
  if ((l->plan || !row->shows_anywhere) && !row->available(o->device, &err))
    arena_fail_with(l->arena, &err);
  if (o->check_finite) o->backend = PLAN_INTERP;
  row = l->backend = codegen_backend_of(o->backend);
  if (row->generate && !codegen_has_stage(o->backend, l->last_stage))
    arena_fail(
        l->arena, PLAN_INVALID_ARGUMENT, "got the stage %s, but %s has %s and %s in its place",
        codegen_stage_name(l->last_stage), row->title, row->stage_names[0], row->stage_names[1]);
  if (!o->cores) o->cores = group_cores(l->entry->group);
  l->target = row->target(l->arena, o, !l->plan);
  l->target.sizes_vary |= l->store && row->shares_code;
  l->target.assumes_finite = o->assume_finite && lower_goal(o) == GOAL_FAST;
  l->kernels = (codegen_kernels){&l->target, o->backend};
}

static void settle_options(lowering *l) {
  plan_options *o = &l->options;
  plan_error err;
  o->threads = options_threads(l->arena, o);
  if (o->vector_width != 0 && o->vector_width != 4 && o->vector_width != 8 && o->vector_width != 16)
    arena_fail(l->arena, PLAN_INVALID_ARGUMENT,
               "options: got vector width %d, expected 0, 4, 8 or 16", o->vector_width);
  if (o->numerics != PLAN_FAST && o->numerics != PLAN_EXACT)
    arena_fail(l->arena, PLAN_INVALID_ARGUMENT, "options: %d is not a kind of numerics",
               (int)o->numerics);
  settle_backend(l);
  if (o->backend == PLAN_INTERP) o->threads = 1;
  // Ranks must have the same plan, and sizes that vary the same code.
  o->autotune &= o->backend == PLAN_CPU && !l->entry->group && !l->target.sizes_vary;
  o->use_blas &= o->numerics == PLAN_FAST && o->backend == PLAN_CPU;
  if (o->use_blas && blas_load(&err) != PLAN_OK) arena_fail_with(l->arena, &err);
}

// The interpreter uses OpenBLAS if it is there, and plain loops if not.
static void load_blas_if_wanted(const lowering *l) {
  if (l->options.backend != PLAN_INTERP || l->options.numerics != PLAN_FAST) return;
  VEC_EACH (block, l->schedule->blocks)
    if (ir_find_all(l->schedule->arena, (*block)->graph, OP_MATMUL).count) blas_load(NULL);
}

static void compile_to_kernel_ir(lowering *l) {
  const plan_options *o = &l->options;
  pass_options passes = lower_pass_options(lower_goal(o));
  passes.target = l->kernels.target;
  passes.use_blas = o->use_blas;
  l->kernels.no_winograd = o->no_winograd;
  l->kernels.allow_tf32 = o->allow_tf32;
  passes.effort = l->effort;
  passes.no_memory_reuse = o->no_memory_reuse;
  passes.every_step_can_fail = o->check_finite;
  passes.rank = plan_group_rank(l->entry->group);
  passes.ranks = plan_group_size(l->entry->group);
  passes.bucket_bytes = l->entry->parallel ? l->entry->parallel->bucket_bytes : 0;
  l->stats = (plan_stats){o->backend, o->threads, .nodes = l->recorded->nodes.count};
  l->description.arena = l->arena;

  l->schedule = passes_schedule(passes_optimize(l->recorded, &passes), &passes);
  l->optimized = l->schedule->blocks.items[0]->graph;
  if (o->autotune) tuning_choose(l->schedule, &l->kernels, o);
  codegen_generate(l->schedule, &l->kernels);
  passes_place_memory(l->schedule, &passes);
  describe_schedule(&l->description, l->schedule, passes.target, l->backend->title, &l->stats);
}

static const char *text_of_stage(lowering *l, plan_stage stage) {
  text out = {l->arena};
  if (stage == PLAN_STAGE_GRAPH || stage == PLAN_STAGE_PASSES)
    ir_print_graph(&out, stage == PLAN_STAGE_GRAPH ? l->recorded : l->optimized);
  else if (stage == PLAN_STAGE_PLAN)
    text_printf(&out, "%s\n", text_string(&l->description));
  else
    codegen_print(&out, l->schedule, &l->kernels, stage);
  return text_string(&out);
}

// GRADPLAN_DUMP=DIR: the process's plan number N goes to DIR/N.graph, DIR/N.passes and so on.
static void dump_stages(lowering *l, const char *folder) {
  static _Atomic int plans;
  int number = atomic_fetch_add(&plans, 1);
  mkdir(folder, 0777);
  for (plan_stage stage = 0; stage < PLAN_STAGE_TASKS; stage++) {
    if (!codegen_has_stage(l->options.backend, stage)) continue;
    const char *ending = stage <= PLAN_STAGE_KERNEL
                             ? codegen_stage_name(stage)
                             : l->backend->file_endings[stage - l->backend->source_stage];
    const char *path = arena_printf(l->arena, "%s/%d.%s", folder, number, ending);
    const char *content = text_of_stage(l, stage);
    FILE *file = fopen(path, "we");
    bool written = file && fputs(content, file) >= 0;
    if ((file && fclose(file) != 0) || !written)
      arena_fail(l->arena, PLAN_IO_ERROR, "GRADPLAN_DUMP: cannot write %s: %s", path,
                 strerror(errno));
  }
}

// ---- Making the plan. These need the guard of its arena too. ----

static void assemble(void *context) {
  lowering *l = context;
  plan_t *plan = l->plan;
  compile_to_kernel_ir(l);
  plan->stats = l->stats;
  plan->description = arena_strdup(&plan->arena, text_string(&l->description));
  assemble_plan(plan, l->schedule, &l->entry->graph->ir, l->kernels.target, &l->options);
  if (l->entry->group)
    ranks_attach(plan, l->entry->group, fingerprint_of(plan, l->recorded, &l->target, &l->options),
                 l->entry->parallel);
}

// The interpreter has nothing to compile, and a plan of several ranks is tied to its group. With
// `kernels`, only their code is looked for.
static const cached_plan *find_in_cache(lowering *l, const codegen_kernels *kernels) {
  if (l->options.no_cache || !l->backend->compile || l->entry->group) return NULL;
  cached_question question = {l->recorded, &l->entry->graph->ir,           &l->options,
                              &l->target,  l->backend->identity(l->arena), l->effort};
  return kernels ? cached_find_code(l->arena, &question, kernels)
                 : cached_find(l->arena, &question);
}

// A compiler takes tens of megabytes, so the pages of mapped weights make way for it.
static codegen_binaries compile(const lowering *l, const codegen_kernels *kernels) {
  const plan_t *plan = l->plan;
  const mem_blob *last = NULL;
  for (int i = 0; is_large(plan) && i < plan->image->variables.count; i++) {
    int blob = plan->variables[i].blob;
    const mem_blob *file = blob < 0 ? NULL : plan->blobs[blob]->whole;
    if (file && file != last) mem_blob_evict(last = file);
  }
  return l->backend->compile(l->arena, kernels, plan);
}

// The compiler leaves before a large stage runs, even if it came for a small one.
static _Atomic bool has_compiled_a_stage;

static void get_shared_code(lowering *l) {
  sharing *s = sharing_begin(l->arena, l->store, &l->kernels, l->plan);
  const codegen_kernels *missing = sharing_missing(s);
  l->found_all_code = !missing;
  if (!missing) return;
  const cached_plan *cached = find_in_cache(l, missing);
  codegen_binaries binaries = {0};
  bool from_cache = l->plan->stats.from_cache = cached && cached_restore(cached, NULL, &binaries);
  if (!from_cache) {
    atomic_store(&has_compiled_a_stage, true);
    binaries = compile(l, missing);
  }
  sharing_finish(s, &binaries);
  if (cached && !from_cache) cached_keep(cached, NULL, &binaries);
}

static void make_plan(void *context) {
  lowering *l = context;
  plan_t *plan = l->plan;
  const codegen_backend *backend = l->backend;
  plan_error err;
  if (!may_run(backend, &err)) arena_fail_with(l->arena, &err);
  const char *dump = getenv("GRADPLAN_DUMP");
  bool shares = l->store && backend->shares_code;
  const cached_plan *cached = shares || (dump && *dump) ? NULL : find_in_cache(l, NULL);
  codegen_binaries binaries = {0};
  bool from_cache = cached && cached_restore(cached, plan, &binaries);
  if (!from_cache) assemble(l);
  options_check_memory(plan, &l->options, l->target.has_own_memory);
  if (dump && *dump) dump_stages(l, dump);
  if (shares) {
    get_shared_code(l);
    return;
  }
  if (!from_cache) {
    load_blas_if_wanted(l);
    if (l->kernels.functions.count) binaries = compile(l, &l->kernels);
  }
  if (backend->load) backend->load(l->arena, plan, &l->options, &binaries);
  if (cached && !from_cache) cached_keep(cached, plan, &binaries);
  plan->stats.from_cache = from_cache;
}

static void describe_distrust(void *context) {
  lowering *l = context;
  l->plan->description = arena_printf(&l->plan->arena, "%s\nPLAN_AUTO did not use the GPU. %s",
                                      l->plan->description, l->distrust.message);
}

static void fill_plan(lowering *l, void (*fill)(void *context)) {
  if (!arena_guard(&l->plan->arena, fill, l)) arena_fail_with(l->arena, &l->plan->arena.error);
}

// ---- The calls ----

// Lowering a large model takes tens of megabytes too, so a tracer's idle arena makes way for that.
static bool has_large_shared_arena(const plan_t *plan) {
  return plan->tables && plan->stats.arena_bytes >= LARGE_PLAN_BYTES / 4;
}

static void lower(void *context) {
  lowering *l = context;
  if (l->store) workspace_forget_all(has_large_shared_arena);
  l->recorded = entry_extract_for_group(l->arena, l->entry);
  if (l->last_stage != PLAN_STAGE_GRAPH) settle_options(l);
  if (l->plan) {
    fill_plan(l, make_plan);
    if (l->distrust.code != PLAN_OK) fill_plan(l, describe_distrust);
    if (l->backend->make_room && is_large(l->plan) &&
        (atomic_exchange(&has_compiled_a_stage, false) || !l->found_all_code))
      l->backend->make_room();
    return;
  }
  if (l->last_stage != PLAN_STAGE_GRAPH) compile_to_kernel_ir(l);
  l->stage_text = mem_strdup(text_of_stage(l, l->last_stage));
  if (!l->stage_text) arena_fail(l->arena, PLAN_OUT_OF_MEMORY, "out of memory for the text");
}

static bool run_lowering(lowering *l, const plan_options *options, plan_error *err) {
  l->options = options ? *options : plan_options_default();
  return arena_run(l->arena, lower, l, err) == PLAN_OK;
}

plan_t *plan_lower(const plan_entry *entry, const plan_options *options, plan_error *err) {
  return lower_sharing(entry, options, NULL, err);
}

// Whether the plan was refused for the memory limit, and at first would not be without its arena.
static bool could_fit(const lowering *l) {
  uint64_t needed = (uint64_t)l->plan->stats.memory_bytes, limit = l->options.memory_limit;
  return limit && needed > limit &&
         (l->effort || needed - limit < (uint64_t)l->plan->stats.arena_bytes) &&
         lower_goal(&l->options) == GOAL_FAST && !l->entry->group;
}

plan_t *lower_sharing(const plan_entry *entry, const plan_options *options, code_store *store,
                      plan_error *err) {
  int64_t least = INT64_MAX; // the refusal is that of the smallest plan
  plan_error refusal = {PLAN_OK};
  bool tries_again = true;
  for (int effort = 0; tries_again && effort <= PASSES_MOST_EFFORT; effort++) {
    lowering l = {&(arena){0},
                  entry,
                  .plan = mem_alloc_zero(sizeof(plan_t)),
                  .last_stage = PLAN_STAGE_KERNEL,
                  .store = store,
                  .effort = effort};
    plan_error failure;
    if (!l.plan) error_out_of_memory(&failure, sizeof(plan_t));
    if (l.plan && run_lowering(&l, options, &failure)) return l.plan;
    tries_again = l.plan && could_fit(&l);
    if (!tries_again || l.plan->stats.memory_bytes < least) refusal = failure;
    if (tries_again) least = min_i64(least, l.plan->stats.memory_bytes);
    plan_free(l.plan);
  }
  if (err) *err = refusal;
  return NULL;
}

char *plan_stage_text(const plan_entry *entry, plan_stage stage, const plan_options *options,
                      plan_error *err) {
  lowering l = {&(arena){0}, entry, .last_stage = stage};
  if ((unsigned)stage >= CODEGEN_STAGES)
    error_set(err, PLAN_INVALID_ARGUMENT, "%d is not a stage", (int)stage);
  else
    run_lowering(&l, options, err);
  return l.stage_text;
}

void plan_text_free(char *stage_text) { mem_free(stage_text); }

static void free_plan(void *plan) { plan_free(plan); }

plan_t *lower_without_code(arena *a, const plan_entry *entry, const ir_graph *recorded,
                           const plan_options *options, codegen_kernels *kernels) {
  lowering l = {a, entry, *options, mem_alloc_zero(sizeof(plan_t)), .recorded = recorded};
  if (!l.plan) arena_fail(a, PLAN_OUT_OF_MEMORY, "out of memory for a plan");
  arena_defer(a, free_plan, l.plan);
  settle_options(&l);
  l.kernels = *kernels;
  fill_plan(&l, assemble);
  *kernels = l.kernels;
  return l.plan;
}
