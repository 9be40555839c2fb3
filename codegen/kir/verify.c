// Checks that a CPU kernel stays inside its arrays, which no sanitizer does for generated code.
//
// Addresses are mostly linear in the turns, so a dry run takes only the first and last turn of each
// loop, in every combination, and a sample of the tasks.
#include "codegen/kir/dry_run.h"

// More find a fault that only some blocks have; fewer compile faster.
#define SAMPLED_TASKS 12

typedef struct verifier {
  dry_run run;
  const int64_t *arg_bytes;
} verifier;

// Indices are simplified by their bounds, so wrong bounds are a fault too.
static void check_bounds(const dry_run *w, const kir_value *v) {
  for (int i = 0; v->dtype == PLAN_I64 && i < v->lanes; i++)
    if (dry_lane(w, v, i) < v->least || dry_lane(w, v, i) > v->most)
      arena_fail(w->k->arena, PLAN_INTERNAL_ERROR,
                 "a kernel computes %lld, where it counts on %lld to %lld",
                 (long long)dry_lane(w, v, i), (long long)v->least, (long long)v->most);
}

static void check_access(const verifier *job, const kir_value *v) {
  const dry_run *w = &job->run;
  const kir_memory *memory = v->memory;
  int64_t bytes = memory->arg < 0 ? memory->bytes : job->arg_bytes[memory->arg];
  int64_t count = bytes / (int64_t)plan_dtype_size(memory->dtype),
          first = dry_index(w, v->index, 0);
  for (int i = 0; i < v->lanes; i++) {
    int64_t at = first + i * v->constant.integer + (v->args[1] ? dry_lane(w, v->args[1], i) : 0);
    if ((at >= 0 && at < count) || (v->args[0] && !dry_lane(w, v->args[0], i))) continue;
    arena_fail(w->k->arena, PLAN_INTERNAL_ERROR, "a kernel %s element %lld of %lld in %s%lld",
               v->op == KIR_LOAD ? "reads" : "writes", (long long)at, (long long)count,
               memory->arg < 0 ? "scratch@" : "arg",
               (long long)(memory->arg < 0 ? memory->offset : memory->arg));
  }
}

static void run_block(verifier *job, const kir_block *block);

static void run_loop(verifier *job, const kir_value *loop) {
  dry_run *w = &job->run;
  int64_t turns = dry_index(w, loop->index, 0);
  int64_t tried = min_i64(turns, loop->block == w->k->root ? SAMPLED_TASKS : 2);
  for (int64_t i = 0; i < tried; i++) {
    dry_set_turn(w, loop,
                 i == tried - 1             ? turns - 1
                 : i == 0 || tried == turns ? i
                                            : (int64_t)(dry_draw(w) % (uint64_t)turns));
    run_block(job, loop->body);
  }
}

static void run_block(verifier *job, const kir_block *block) {
  VEC_EACH (each, block->values) {
    const kir_value *v = *each;
    if (v->op == KIR_LOAD || v->op == KIR_STORE) check_access(job, v);
    if (v->op == KIR_LOOP || v->op == KIR_TASKS) run_loop(job, v);
    if (v->op == KIR_IF && dry_lane(&job->run, v->args[0], 0)) run_block(job, v->body);
    if (dry_compute(&job->run, v)) check_bounds(&job->run, v);
  }
}

void kir_verify(const kir_function *k, const int64_t *arg_bytes) {
  run_block(&(verifier){dry_run_of(k), arg_bytes}, k->root);
}
