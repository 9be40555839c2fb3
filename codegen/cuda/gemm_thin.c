// Sums whose speed is that of memory: matrix-vector products, depthwise convolutions, and the
// shares of a split sum. A block's threads stand in a grid of results by terms, with neighbours
// along whichever is contiguous in the largest tensor:
//
//   for each of the thread's terms:  sum += left * right      16 bytes a load
//   add the sums of the threads that share a result           by shuffles, then shared memory
//   the epilogue, in the first of them
#include "codegen/common/elementwise.h"
#include "codegen/cuda/gemm.h"

#define THIN_THREADS 256
// Neighbouring threads that read a run of memory together: a cache line, or if that would leave
// multiprocessors idle and the sum is short, a sector.
#define USUAL_RUN 8
#define MIN_RUN 2
// Threads share a sum until a multiprocessor has this many, but each keeps a few terms.
#define WANTED_THREADS_A_CORE 1024
#define MIN_THREAD_TERMS 2
// Blocks share it, at the price of another launch, only if each thread still has this many.
#define MIN_SPLIT_TERMS 16
// Terms whose loads are in flight together. A short sum, such as a window's, is unrolled whole.
#define UNROLLED_TERMS 8
#define MAX_UNROLLED_SUM 25

typedef struct summing {
  const gemm *gemm;
  const gemm_shares *shares; // what is summed, or NULL for the products
  gemm_group results, terms;
  bool along_terms; // neighbouring threads, and lanes, take neighbouring terms
  int lanes;

  int sharers; // threads that share a result
  int64_t parts, turns;
} summing;

static int result_lanes(const summing *s) { return s->along_terms ? 1 : s->lanes; }
static int term_lanes(const summing *s) { return s->along_terms ? s->lanes : 1; }

// ---- Shares ----

gemm_shares gemm_shares_new(const gemm *m, const gemm_group *results, int64_t parts) {
  int64_t count = parts * results->size;
  return (gemm_shares){*results, parts,
                       parts > 1 ? launch_workspace(m->generator, m->form.dtype, count, false)
                                 : -1};
}

static kir_index share_offset(kir_function *k, const gemm *m, const gemm_shares *shares,
                              kir_index part, const gemm_position *p) {
  return kir_add_scaled(k, gemm_number(k, m, &shares->results, p), part, shares->results.size);
}

void gemm_store_share(kir_function *k, const gemm *m, const gemm_shares *shares, kir_index part,
                      const gemm_position *p, kir_value *x) {
  cuda_store_if(k, p->exists, kir_buffer(k, shares->buffer, m->form.dtype, true),
                share_offset(k, m, shares, part, p), x);
}

// ---- The kernel ----

// Whether twice as many threads should share each result.
static bool wants_more_sharers(const summing *s, int64_t results, int64_t terms, int64_t cores) {
  int64_t threads = results * s->sharers;
  int run = THIN_THREADS / s->sharers;
  if (run == 1 || terms < 2 * MIN_THREAD_TERMS * s->sharers) return false;
  if (s->along_terms ? s->sharers < KIR_WARP : 2 * threads <= THIN_THREADS) return true;
  if (threads >= cores * WANTED_THREADS_A_CORE || (!s->shares && terms <= MAX_UNROLLED_SUM))
    return false;
  bool is_short = terms < 2 * MIN_SPLIT_TERMS * THIN_THREADS / MIN_RUN;
  return s->along_terms || run > USUAL_RUN ||
         (run > MIN_RUN && threads < cores * THIN_THREADS && (is_short || s->shares));
}

static void share_out(summing *s) {
  int64_t results = s->results.size / result_lanes(s), terms = s->terms.size / term_lanes(s);
  int64_t cores = s->gemm->generator->kernels->target->cores;
  for (s->sharers = 1; wants_more_sharers(s, results, terms, cores);) s->sharers *= 2;
  int64_t turns = ceil_div(terms, s->sharers);
  int64_t parts =
      min_i64(cores * WANTED_THREADS_A_CORE / (results * s->sharers), turns / MIN_SPLIT_TERMS);
  s->turns = ceil_div(turns, s->shares ? 1 : max_i64(parts, 1));
  s->parts = ceil_div(turns, s->turns);
}

static kir_value *add_term(kir_function *k, const summing *s, gemm_position p, kir_index term,
                           kir_value *sum) {
  const gemm *m = s->gemm;
  if (s->shares) {
    kir_value *exists = kir_both(k, p.exists, kir_within(k, term, 0, s->terms.size));
    kir_value *share = kir_load(k, kir_buffer(k, s->shares->buffer, sum->dtype, false),
                                share_offset(k, m, s->shares, term, &p), exists);
    return kir_binary(k, OP_ADD, sum, share);
  }
  gemm_locate(k, m, &s->terms, term, &p);
  if (s->along_terms) gemm_widen(&s->terms, s->lanes, &p);
  kir_value *right = operand_finish_read(gemm_read(k, m, RIGHT, &p));
  kir_index unused[PLAN_MAX_RANK]; // a tap that a phase lacks must not meet an infinity
  p.exists = gemm_coordinates(k, m, RIGHT, &p, unused);
  return contraction_multiply_add(k, operand_finish_read(gemm_read(k, m, LEFT, &p)), right, sum);
}

// The sharers of a result are `apart` threads from each other. Only the first gets the total.
static kir_value *add_sharers(kir_function *k, const summing *s, kir_value *x, int apart) {
  int in_warp = (int)min_i64(s->sharers, ceil_div(KIR_WARP, apart));
  x = cuda_across_threads(k, OP_ADD, x, in_warp, apart);
  if (in_warp == s->sharers) return x;

  int end = apart * s->sharers, step = apart * in_warp;
  const kir_memory *passed = kir_scratch(k, x->dtype, (int64_t)THIN_THREADS * x->lanes);
  kir_index own = kir_add_scaled(k, kir_fixed(0), kir_thread(k), x->lanes);
  kir_store(k, passed, tile_run(k, own, x->lanes), x);
  kir_barrier(k);
  kir_value *total = kir_var(k, x);
  kir_if(k, kir_within(k, kir_mod(k, kir_thread(k), end), 0, apart));
  for (int other = step; other < end; other += step) {
    kir_index theirs = tile_run(k, kir_plus(own, (int64_t)other * x->lanes), x->lanes);
    x = kir_binary(k, OP_ADD, x, kir_load(k, passed, theirs, NULL));
  }
  kir_set(k, total, x);
  kir_end(k);
  return kir_get(k, total);
}

static void emit(summing s) {
  const gemm *m = s.gemm;
  generator *g = m->generator;
  share_out(&s);
  int in_block = THIN_THREADS / s.sharers, apart = s.along_terms ? 1 : in_block;
  int64_t blocks = ceil_div(s.results.size / result_lanes(&s), in_block);
  gemm_shares shares = gemm_shares_new(m, &s.results, s.parts);

  kir_index block;
  kir_function *k = cuda_launch_begin(g, blocks * s.parts, THIN_THREADS, &block);
  k->resident_blocks = TILE_RESIDENT_BLOCKS;
  kir_index part = kir_div(k, block, blocks), thread = kir_thread(k);
  kir_index sharer = kir_mod(k, kir_div(k, thread, apart), s.sharers);
  kir_index result = s.along_terms ? kir_div(k, thread, s.sharers) : kir_mod(k, thread, in_block);
  result = kir_add_scaled(k, result, kir_mod(k, block, blocks), in_block);
  gemm_position p = {.lanes = 1};
  gemm_locate(k, m, &s.results, kir_add_scaled(k, kir_fixed(0), result, result_lanes(&s)), &p);
  gemm_widen(&s.results, result_lanes(&s), &p);

  kir_value *sum = kir_var(k, kir_splat(k, kir_real(k, m->form.dtype, 0), s.lanes));
  kir_index turn = kir_add_scaled(k, kir_loop(k, kir_fixed(s.turns)), part, s.turns);
  kir_unroll(k, s.turns <= MAX_UNROLLED_SUM ? (int)s.turns : UNROLLED_TERMS);
  kir_index term = kir_add_scaled(k, sharer, turn, s.sharers);
  term = kir_add_scaled(k, kir_fixed(0), term, term_lanes(&s));
  kir_set(k, sum, add_term(k, &s, p, term, kir_get(k, sum)));
  kir_end(k);
  sum = kir_get(k, sum);
  sum = add_sharers(k, &s, s.along_terms ? elementwise_across(k, OP_ADD, sum) : sum, apart);

  // Side sums would take a second launch in any case, so that does the whole epilogue.
  int stored = -1;
  p.exists = kir_both(k, p.exists, kir_within(k, sharer, 0, 1));
  if (s.parts > 1) {
    gemm_store_share(k, m, &shares, part, &p, sum);
  } else {
    if (g->step->reduced)
      stored = launch_workspace(g, m->form.dtype, ir_count(g->step->anchor), false);
    gemm_epilogue e = stored < 0 ? gemm_members(k, m, NULL, 1) : gemm_plain_store(k, m, stored);
    gemm_finish_delivery(gemm_start_delivery(&e, &p, sum));
  }
  cuda_launch_end(g, k, false);
  if (s.parts > 1) gemm_add_shares(m, &shares);
  if (stored >= 0) cuda_rows_epilogue(g, stored, m->form.dtype);
}

void gemm_add_shares(const gemm *m, const gemm_shares *shares) {
  emit((summing){m,
                 shares,
                 shares->results,
                 {.size = shares->parts},
                 .lanes = gemm_lanes(m, &shares->results, OUT)});
}

void gemm_by_threads(gemm *m) {
  con_side largest = OUT;
  for (con_side side = LEFT; side <= RIGHT; side++)
    if (ir_count(m->form.sides[side].node) > ir_count(m->form.sides[largest].node)) largest = side;

  summing s = {m, NULL, m->batch, m->terms};
  gemm_append(&s.results, &m->own[LEFT]);
  gemm_append(&s.results, &m->own[RIGHT]);
  gemm_sort(m, &s.results, largest);
  gemm_sort(m, &s.terms, largest);
  s.along_terms = largest != OUT && s.terms.size >= KIR_WARP &&
                  !m->form.axes[s.terms.axes[s.terms.count - 1]].is_tap &&
                  gemm_pace(m, &s.terms, largest) <= gemm_pace(m, &s.results, largest);
  s.lanes = gemm_lanes(m, s.along_terms ? &s.terms : &s.results, largest);
  emit(s);
}
