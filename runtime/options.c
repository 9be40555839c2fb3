#include "runtime/options.h"

#include "ir/base/reserved.h"
#include "runtime/pool.h"

plan_options plan_options_default(void) { return (plan_options){.backend = PLAN_CPU}; }

int options_threads(arena *a, const plan_options *options) {
  if (USES_RESERVED(options))
    arena_fail(a, PLAN_INVALID_ARGUMENT, "options: " RESERVED_MESSAGE("them"));
  if (options->threads < 0 || options->threads > POOL_MAX_THREADS)
    arena_fail(a, PLAN_INVALID_ARGUMENT, "options: got %d threads, expected 0 to %d",
               options->threads, POOL_MAX_THREADS);
  return options->threads ? options->threads : pool_default_threads();
}
