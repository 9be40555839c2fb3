#include "runtime/options.h"

#include "ir/base/reserved.h"
#include "ir/base/text.h"
#include "runtime/collectives/ranks.h"
#include "runtime/system/cores.h"
#include "runtime/system/pool.h"

plan_options plan_options_default(void) { return (plan_options){.backend = PLAN_CPU}; }

int32_t plan_default_cores(void) { return (int32_t)min_i64(cores_of_process(), POOL_MAX_THREADS); }

int options_threads(arena *a, const plan_options *options) {
  if (USES_RESERVED(options))
    arena_fail(a, PLAN_INVALID_ARGUMENT, "options: " RESERVED_MESSAGE("them"));
  if (options->threads < 0 || options->threads > POOL_MAX_THREADS)
    arena_fail(a, PLAN_INVALID_ARGUMENT, "options: got %d threads, expected 0 to %d",
               options->threads, POOL_MAX_THREADS);
  if (options->cores < 0 || options->cores > POOL_MAX_THREADS)
    arena_fail(a, PLAN_INVALID_ARGUMENT, "options: got %lld cores, expected 0 to %d",
               (long long)options->cores, POOL_MAX_THREADS);
  return options->threads ? options->threads : pool_default_threads();
}

static int64_t bytes_in_space(const plan_t *plan, image_space space) {
  int64_t total = 0;
  for (int i = 0; i < plan->image->buffers.count; i++)
    if (plan->buffers[i].space == space) total = saturating_sum(total, plan->buffers[i].bytes);
  return total;
}

void options_check_memory(plan_t *plan, const plan_options *options, bool stages_inputs) {
  const image *whole = plan->image;
  bool takes_rank_0s = plan->ranks && plan->ranks->replicates; // beside its own, for one run
  const struct {
    int64_t bytes;
    const char *unit;
  } parts[] = {
      {whole->arena_bytes, "B of intermediate values"},
      {whole->scratch_bytes * plan->stats.threads, "B of scratch"},
      {whole->prepared_bytes, "B of packed weights and folded constants"},
      {bytes_in_space(plan, SPACE_VARIABLE), "B of variables"},
      {takes_rank_0s ? bytes_in_space(plan, SPACE_VARIABLE) : 0, "B to receive rank 0's"},
      {bytes_in_space(plan, SPACE_CONSTANT), "B of constants"},
      {stages_inputs ? bytes_in_space(plan, SPACE_FEED) : 0, "B of inputs"},
      {bytes_in_space(plan, SPACE_FETCH), "B of outputs"},
  };
  int64_t total = 0;
  for (int i = 0; i < COUNT_OF(parts); i++) total = saturating_sum(total, parts[i].bytes);
  plan->stats.memory_bytes = total;
  if (options->memory_limit == 0 || (uint64_t)total <= options->memory_limit) return;

  text needs = {.arena = &plan->arena};
  for (int i = 0; i < COUNT_OF(parts); i++) {
    if (parts[i].bytes == 0) continue;
    text_printf(&needs, needs.length ? ", " : "");
    text_quantity(&needs, parts[i].bytes, parts[i].unit);
  }
  arena_fail(&plan->arena, PLAN_OUT_OF_MEMORY,
             "the plan needs %lld bytes, but the memory limit is %llu: %s", (long long)total,
             (unsigned long long)options->memory_limit, text_string(&needs));
}
