// What the GPU's contraction and attention kernels promise, read from their kernel IR. Nothing is
// run, so this reaches sizes and devices that the other tests cannot.
#include "codegen/cuda/cuda.h"
#include "codegen/cuda/generator.h"
#include "frontend/extract.h"
#include "frontend/lower/lower.h"
#include "tests/codegen/sizes.h"

#define BANKS 32

// Nothing here is left to cuBLAS.
// NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl*,readability-identifier-naming)
bool __wrap_cuda_blas_available(plan_error *err) {
  (void)err;
  return false;
}

typedef struct trial {
  arena arena;
  plan_value value;
  int architecture, cores;
  void (*check)(const generator *g);
} trial;

static void generate(void *context) {
  trial *t = context;
  ir_target target =
      cuda_find_target(&t->arena, &(plan_options){.cuda_arch = t->architecture}, true);
  target.cores = t->cores;
  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(entry, "y", t->value);
  pass_options options = lower_pass_options(GOAL_FAST);
  options.target = &target;
  schedule *s =
      passes_schedule(passes_optimize(entry_extract(&t->arena, entry), &options), &options);
  VEC_EACH (step, s->blocks.items[0]->steps) {
    const ir_node *anchor = (*step)->anchor;
    generator g = {s, s->blocks.items[0], *step, &(codegen_kernels){&target}};
    if (anchor && ir_class_of(anchor) == CLASS_CONTRACT) cuda_generate_contraction(&g);
    if (anchor && ir_class_of(anchor) == CLASS_COMPOSITE) cuda_generate_attention(&g);
    if (g.kernels->functions.count) t->check(&g);
  }
}

static void check_kernels(plan_value value, int architecture, int cores,
                          void (*check)(const generator *g)) {
  trial t = {.value = value, .architecture = architecture, .cores = cores, .check = check};
  if (!arena_guard(&t.arena, generate, &t)) ck_abort_msg("%s", t.arena.error.message);
  arena_free(&t.arena);
  test_reset();
}

static plan_value input(const char *name, plan_dtype dtype, plan_shape shape) {
  return plan_input(test_graph(), name, dtype, shape);
}

// ---- Limits ----

// Indices are as wide as their bounds need, so those must reach the last result.
static int64_t furthest_store(const kir_block *block) {
  int64_t most = 0;
  VEC_EACH (each, block->values) {
    const kir_value *v = *each;
    if (v->body) most = max_i64(most, furthest_store(v->body));
    if (v->op == KIR_STORE && v->memory->arg >= 0)
      most = max_i64(most, kir_most(v->index) + (v->lanes - 1) * v->constant.integer);
  }
  return most;
}

static void check_limits(const generator *g) {
  if (furthest_store(VEC_LAST(g->kernels->functions)->root) < ir_count(g->step->anchor) - 1)
    ck_abort_msg("no store reaches result %ld", ir_count(g->step->anchor) - 1);
  int64_t shared = g->kernels->target->shared_bytes;
  VEC_EACH (launch, g->step->launches)
    if (launch->kind == RUN_KERNEL &&
        (launch->shared_bytes > shared || launch->tasks < 1 || launch->tasks > INT32_MAX ||
         launch->threads % KIR_WARP || launch->threads > 1024))
      ck_abort_msg("%ld blocks of %d threads, with %d bytes", launch->tasks, launch->threads,
                   launch->shared_bytes);
}

static plan_value any_convolution(plan_dtype dtype) {
  int64_t groups = PICK(1, any_size(300)), ins = any_size(600 / groups),
          outs = any_size(600 / groups);
  plan_value wrt[] = {
      input("x", dtype,
            PLAN_SHAPE(any_size(4000), groups * ins, 6 + any_size(900), 6 + any_size(900))),
      input("w", dtype, PLAN_SHAPE(groups * outs, ins, any_size(7), any_size(7)))};
  plan_conv_options options = {
      .stride = PLAN_SHAPE(any_size(3)), .padding = PLAN_SHAPE(any_size(4) - 1), .groups = groups};
  plan_value values[3] = {plan_conv_with(wrt[0], wrt[1], PLAN_NONE, &options)};
  plan_value dy = input("dy", dtype, plan_value_shape(values[0]));
  plan_vjp(values, &dy, 1, wrt, 2, values + 1);
  return values[test_integer(0, 2)];
}

static plan_value any_attention(plan_dtype dtype) {
  int64_t depth = any_size(dtype == PLAN_F64 ? 128 : 256);
  plan_value q = input("q", dtype, PLAN_SHAPE(any_size(1000), 7 + any_size(100000), depth)), dq;
  plan_value y = plan_attention(q, q, q, &(plan_attention_options){.causal = PICK(0, 1)});
  plan_vjp(&y, &y, 1, &q, 1, &dq);
  return dq;
}

static plan_value any_product(plan_dtype dtype) {
  int64_t k = any_size(200000), batch = any_size(1000);
  plan_value a = input("a", dtype, PLAN_SHAPE(batch, any_size(200000), k + 1));
  return plan_matmul(plan_slice(a, 2, 1, k + 1, 1),
                     input("b", dtype, PLAN_SHAPE(k, any_size(200000))));
}

TEST(launches_stay_within_the_device) {
  for (int i = 0; i < test_setting("GRADPLAN_SEEDS", 300); i++) {
    plan_dtype dtype = (plan_dtype)PICK(PLAN_F32, PLAN_F64, PLAN_BF16);
    plan_value y = i % 6 == 0 ? any_attention(dtype)
                   : i % 2    ? any_convolution(dtype)
                              : any_product(dtype);
    check_kernels(y, i % 4 ? 90 : 75, (int)PICK(1, 20, 132), check_limits);
  }
}

// ---- Accesses, as the threads of the first warp make them in the first turn of every loop ----

static int64_t index_in(const kir_index *index, int thread) {
  int64_t sum = index->constant;
  for (const struct kir_term *term = index->terms; term < index->terms + index->count; term++) {
    const kir_value *x = term->atom;
    int64_t inner = x->op == KIR_QUOT || x->op == KIR_REM || x->op == KIR_INDEX
                        ? index_in(x->index, thread)
                        : 0;
    sum += term->scale * (x->op == KIR_THREAD ? thread
                          : x->op == KIR_QUOT ? inner / x->constant.integer
                          : x->op == KIR_REM  ? inner % x->constant.integer
                                              : inner);
  }
  return sum;
}

static int64_t access_bytes(const kir_value *v) {
  return v->lanes * (int64_t)plan_dtype_size(v->dtype);
}

// Shared memory serves as many threads at once as ask for a word of each bank in all.
static bool has_bank_conflict(const kir_value *v) {
  int64_t words = access_bytes(v) / 4, together = BANKS / words;
  for (int thread = 0; thread < KIR_WARP; thread++) {
    for (int other = thread - thread % (int)together; other < thread; other++) {
      int64_t apart = (index_in(v->index, thread) - index_in(v->index, other)) *
                      (int64_t)plan_dtype_size(v->dtype) / 4;
      if (apart != 0 && apart % BANKS == 0) return true;
    }
  }
  return false;
}

// Whether a 16-byte access is aligned, and each 32-byte sector that it touches is used whole.
static bool is_wide_and_coalesced(const kir_value *v) {
  if (access_bytes(v) != 16 || v->constant.integer != 1) return false;
  for (int thread = 0; thread < KIR_WARP; thread += 2) {
    int64_t at = index_in(v->index, thread);
    if (at % (2 * v->lanes) || index_in(v->index, thread + 1) != at + v->lanes) return false;
  }
  return true;
}

static int check_block(const kir_block *block, bool in_loop) {
  int checked = 0;
  VEC_EACH (each, block->values) {
    const kir_value *v = *each;
    if (v->body) checked += check_block(v->body, in_loop || v->op == KIR_LOOP);
    if (!in_loop || (v->op != KIR_LOAD && v->op != KIR_STORE)) continue;
    if (v->memory->arg < 0 && has_bank_conflict(v)) ck_abort_msg("v%d has a bank conflict", v->id);
    bool is_statistic =
        v->op == KIR_LOAD && v->lanes == 1 && index_in(v->index, 1) == index_in(v->index, 0) + 1;
    if (v->memory->arg >= 0 && !is_statistic && !is_wide_and_coalesced(v))
      ck_abort_msg("v%d is narrow or scattered", v->id);
    checked++;
  }
  return checked;
}

static void check_accesses(const generator *g) {
  int checked = 0;
  VEC_EACH (k, g->kernels->functions)
    if ((*k)->scratch_bytes > 8192) checked += check_block((*k)->root, false);
  ck_assert_int_gt(checked, 0);
}

TEST_ROWS(tiles_load_16_bytes_without_bank_conflicts, 16) {
  plan_dtype dtype = row & 4 ? PLAN_F64 : PLAN_F32;
  int64_t size = row & 8 ? 2048 : 256;
  plan_value a = input("a", dtype, PLAN_SHAPE(size, size + 8));
  a = plan_slice(a, 1, 8, size + 8, 1);
  check_kernels(plan_matmul(plan_transpose(a, 0, row & 1), plan_transpose(a, 0, row >> 1 & 1)), 90,
                132, check_accesses);
}

TEST_ROWS(attention_does_too, 3) {
  plan_value q = input("q", PLAN_F32, PLAN_SHAPE(96, 1024, 32 << row)), dq;
  plan_value y = plan_attention(q, q, q, NULL);
  plan_vjp(&y, &y, 1, &q, 1, &dq);
  check_kernels(dq, 90, 132, check_accesses);
}
