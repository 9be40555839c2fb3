// plan_from_export: a plan from the code and data that were linked into the program.
#include "runtime/stored/exported.h"

#include "runtime/options.h"
#include "runtime/stored/family.h"
#include "runtime/system/cpu_features.h"

typedef struct loading {
  plan_t *plan;
  const plan_exported *exported;
  plan_options options;
  bundle_common common;
} loading;

static void check_cpu(wire_reader *r) {
  const char *cpu = wire_get_string(r);
  text missing = {r->arena};
  cpu_features_print(&missing, (cpu_features)wire_get(r) & ~cpu_features_here(), ", ");
  if (missing.length)
    arena_fail(r->arena, PLAN_UNAVAILABLE, "the plan was exported for %s, but this CPU lacks %s",
               cpu, text_string(&missing));
}

static void finish(void *context) {
  const loading *job = context;
  plan_t *plan = job->plan;
  plan->kernels = (image_kernel **)job->exported->kernels;
  if (plan->stats.backend != PLAN_INTERP) plan->stats.threads = job->options.threads;
  options_check_memory(plan, &job->options, false);
}

static void load(void *context) {
  loading *job = context;
  plan_t *plan = job->plan;
  if (!job->exported || (job->common.op_count && !job->common.ops))
    arena_fail(&plan->arena, PLAN_INVALID_ARGUMENT, "the export or the list of ops is NULL");
  if (job->options.backend != PLAN_CPU && job->options.backend != PLAN_AUTO)
    arena_fail(&plan->arena, PLAN_UNSUPPORTED, "options: an export runs only on PLAN_CPU");
  job->options.threads = options_threads(&plan->arena, &job->options);
  wire_reader rest = family_read(plan, job->exported->bundle, &job->common);
  check_cpu(&rest);
  finish(job);
  for (int i = 0; plan->sizes && i < plan->sizes->plans.count; i++) {
    loading size = *job;
    size.plan = (plan_t *)plan->sizes->plans.items[i];
    if (!arena_guard(&size.plan->arena, finish, &size))
      arena_fail_with(&plan->arena, &size.plan->arena.error);
  }
}

plan_t *plan_from_export(const plan_exported *exported, const plan_custom_op *ops, size_t op_count,
                         const plan_options *options, plan_error *err) {
  loading job = {mem_alloc_zero(sizeof(plan_t)),
                 exported,
                 options ? *options : plan_options_default(),
                 {.ops = ops, .op_count = op_count}};
  if (!job.plan) {
    error_out_of_memory(err, sizeof(plan_t));
    return NULL;
  }
  if (arena_guard(&job.plan->arena, load, &job)) return job.plan;
  error_copy(err, &job.plan->arena.error);
  plan_free(job.plan);
  return NULL;
}
