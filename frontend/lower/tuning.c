// Each step is timed alone, on zeros in buffers of its own. So tuning needs no feeds and no state,
// and cannot fail a check or call the user's code.
#include "frontend/lower/tuning.h"

#include "codegen/common/launch.h"
#include "codegen/llvm/llvm.h"
#include "frontend/lower/cached.h"
#include "ir/base/float_mode.h"
#include "passes/describe/summary.h"
#include "runtime/profile.h"
#include "runtime/system/pool.h"

#include <math.h>
#include <string.h>

// A step with fewer takes microseconds, and compiling its variants a tenth of a second.
#define LEAST_FLOPS 4000000
// The variants take turns, for this many rounds and this long at least. Each keeps its best time.
#define LEAST_ROUNDS 3
#define LEAST_SECONDS 0.05
// The cost model's choice stands unless another is this much faster.
#define LEAST_GAIN 1.03

// One step's variants.
typedef struct trial {
  const plan_options *options;
  codegen_kernels kernels;
  sched_step variants[CODEGEN_VARIANTS]; // no two of them are the same
  int count, winner;
  int buffer_count; // the schedule's, and then the variants' own
  int64_t *buffer_bytes, scratch_bytes;
  arena timing; // has the code and the memory
} trial;

// ---- Generating ----

static bool has_same_launches(const sched_step *a, const sched_step *b) {
  bool same = a->launches.count == b->launches.count;
  for (int i = 0; same && i < a->launches.count; i++)
    same =
        memcmp(&a->launches.items[i].content, &b->launches.items[i].content, sizeof(digest)) == 0;
  return same;
}

// Leaves the schedule and the step as they were.
static void generate_variants(trial *t, generator g) {
  schedule *s = g.schedule;
  const schedule before = *s;
  const sched_step plain = *g.step;
  for (int variant = 0; variant < CODEGEN_VARIANTS; variant++) {
    g.step->variant = variant;
    codegen_backend_of(PLAN_CPU)->generate(&g);
    bool is_new = true;
    for (int i = 0; i < t->count; i++) is_new &= !has_same_launches(&t->variants[i], g.step);
    if (is_new) t->variants[t->count++] = *g.step;
    *g.step = plain;
  }
  t->buffer_bytes = ARENA_NEW(s->arena, int64_t, s->buffers.count);
  t->buffer_count = s->buffers.count;
  for (int i = 0; i < s->buffers.count; i++) t->buffer_bytes[i] = s->buffers.items[i].place.bytes;
  t->scratch_bytes = round_up(s->scratch_bytes, MEM_ALIGNMENT);
  s->buffers.count = before.buffers.count;
  s->scratch_bytes = before.scratch_bytes;
}

// ---- Timing ----

typedef struct call {
  image_kernel *kernel;
  void **args;
  char *scratch;
  int64_t scratch_bytes, tasks;
} call;

typedef VEC(call) calls;

static void run_tasks(void *context, int thread, int64_t begin, int64_t end) {
  const call *c = context;
  c->kernel(c->args, c->scratch + thread * c->scratch_bytes, begin, end);
}

// Written, since pages that are only read would all be one.
static void *zeros(arena *a, int64_t bytes) {
  return memset(arena_new_blob(a, NULL, (size_t)bytes + 1)->bytes, 0, (size_t)bytes);
}

static void make_calls(trial *t, calls *out_calls) {
  arena *a = &t->timing;
  image_kernel **code = ARENA_NEW(a, image_kernel *, t->kernels.functions.count);
  codegen_binaries binaries = codegen_backend_of(PLAN_CPU)->compile(a, &t->kernels, NULL);
  llvm_load(a, &binaries, code);
  void **buffers = ARENA_NEW(a, void *, t->buffer_count);
  char *scratch = zeros(a, t->options->threads * t->scratch_bytes);
  for (int i = 0; i < t->count; i++) {
    VEC_EACH (launch, t->variants[i].launches) {
      if (launch->prepare) continue;
      call c = {code[launch->code], ARENA_NEW(a, void *, launch->buffers.count), scratch,
                t->scratch_bytes, launch->tasks};
      for (int arg = 0; arg < launch->buffers.count; arg++) {
        int buffer = launch->buffers.items[arg];
        if (!buffers[buffer]) buffers[buffer] = zeros(a, t->buffer_bytes[buffer]);
        c.args[arg] = buffers[buffer];
      }
      VEC_PUSH(a, out_calls[i], c);
    }
  }
}

static void time_variants(void *context) {
  trial *t = context;
  calls each[CODEGEN_VARIANTS] = {{0}};
  make_calls(t, each);
  double seconds[CODEGEN_VARIANTS], start = profile_now();
  for (int i = 0; i < CODEGEN_VARIANTS; i++) seconds[i] = INFINITY;
  float_mode host_mode = float_mode_enter();
  pool_retain();
  pool_team *team = pool_enter(t->options->threads);
  for (int round = 0; round < LEAST_ROUNDS || profile_now() - start < LEAST_SECONDS; round++) {
    for (int i = 0; i < t->count; i++) {
      double before = profile_now();
      VEC_EACH (c, each[i]) pool_run(team, run_tasks, c, c->tasks);
      seconds[i] = fmin(seconds[i], profile_now() - before);
    }
  }
  pool_leave(team);
  pool_release();
  float_mode_leave(host_mode);
  int best = 0;
  seconds[0] /= LEAST_GAIN;
  for (int i = 1; i < t->count; i++)
    if (seconds[i] < seconds[best]) best = i;
  t->winner = t->variants[best].variant;
}

// ---- Remembering ----

static void find_winner(arena *a, trial *t) {
  cached_question question = {.options = t->options,
                              .target = t->kernels.target,
                              .compiler = arena_printf(a, "tuning for %s", llvm_identity(a))};
  const cached_plan *cached =
      t->options->no_cache ? NULL : cached_find_code(a, &question, &t->kernels);
  mem_blob *entry = cached ? cache_get(cached->folder, &cached->key) : NULL;
  if (entry) {
    t->winner = entry->bytes[0] % CODEGEN_VARIANTS;
    mem_blob_release(entry);
    return;
  }
  plan_error err;
  if (!codegen_backend_of(PLAN_CPU)->may_run(&err) ||
      arena_run(&t->timing, time_variants, t, &err) != PLAN_OK)
    arena_fail_with(a, &err);
  if (cached && cache_has_room(cached->folder, 1))
    cache_put(cached->folder, &cached->key, &(char){(char)t->winner}, 1);
}

static bool is_worth_tuning(arena *a, const sched_block *block, const sched_step *step) {
  return step->kind == STEP_KERNEL && step->anchor && ir_class_of(step->anchor) == CLASS_CONTRACT &&
         !step->prepare && !step->can_fail && summary_of_step(a, block, step).flops >= LEAST_FLOPS;
}

void tuning_choose(schedule *s, const codegen_kernels *like, const plan_options *options) {
  arena *a = s->arena;
  VEC(trial *) done = {0};
  VEC_EACH (block, s->blocks) {
    VEC_EACH (step, (*block)->steps) {
      if (!is_worth_tuning(a, *block, *step)) continue;
      trial *t = ARENA_NEW(a, trial, 1);
      t->options = options;
      t->kernels = (codegen_kernels){like->target, PLAN_CPU, like->no_winograd};
      generate_variants(t, (generator){s, *block, *step, &t->kernels});
      int twin = 0;
      while (twin < done.count && !has_same_launches(done.items[twin]->variants, t->variants))
        twin++;
      if (twin == done.count) {
        if (t->count > 1) find_winner(a, t);
        VEC_PUSH(a, done, t);
      }
      (*step)->variant = done.items[twin]->winner;
    }
  }
}
