// Chooses the tiles of a contraction on a GPU, and how many blocks share each sum, by estimating
// the cycles that each choice takes on the target's multiprocessors.
#include "codegen/cuda/gemm.h"

#include <math.h>

// A thread has up to this many rows and columns, and this many bytes of sums. More would spill.
#define MAX_THREAD_SIDE 8
#define MAX_THREAD_BYTES 256
// Of both operands in a turn. They wait in registers, and shared memory holds two turns.
#define MAX_TURN_BYTES (12 << 10)
// Of one row's terms in a turn: two of the sectors that memory is read in.
#define MIN_ROW_BYTES 64
// Of shares, all together.
#define MAX_SHARE_BYTES (64 << 20)

// Cycles: to find, load and stage a piece; of a turn's barrier; to finish one result; from a load
// to its value, from memory and from the last cache; and of another launch.
#define PIECE_CYCLES 10.0
#define TURN_CYCLES 30.0
#define RESULT_CYCLES 12.0
#define LATENCY_CYCLES 700.0
#define CACHED_LATENCY_CYCLES 400.0
#define LAUNCH_CYCLES 5000.0
// What one multiprocessor can move to or from the last cache.
#define BYTES_A_CYCLE 20.0
// A block that is alone on its multiprocessor waits this much of the time.
#define LONE_BLOCK_STALLS 0.4

static gemm_operand operand_of(const gemm *m, con_side side, int threads, int count) {
  bool by_rows = gemm_pace(m, &m->own[side], side) <= gemm_pace(m, &m->terms, side);
  return (gemm_operand){side,
                        {threads, count, by_rows ? tile_lanes_in(m->form.dtype, count) : 1},
                        by_rows,
                        gemm_lanes(m, by_rows ? &m->own[side] : &m->terms, side)};
}

static double pieces_of(const gemm_operand *x, int64_t depth) {
  return (double)ceil_div(gemm_span(x) * depth / x->lanes, TILE_THREADS);
}

// A block has one warp for each of a multiprocessor's four schedulers, so an instruction of its
// threads takes a cycle. Their loads from shared memory take turns.
static double estimate_cycles(const gemm *m, const gemm_plan *p) {
  double words = (double)plan_dtype_size(m->form.dtype) / 4,
         cores = m->generator->kernels->target->cores;
  double results = p->rows.deal.count * p->columns.deal.count;
  double loaded = words * (p->rows.deal.count + p->columns.deal.count);
  double turn = (double)p->depth * fmax(words * results + loaded / 4, 2 * loaded) + TURN_CYCLES +
                PIECE_CYCLES * (pieces_of(&p->rows, p->depth) + pieces_of(&p->columns, p->depth));

  double blocks = (double)(m->batch.size * p->parts) *
                  (double)ceil_div(m->own[p->rows.side].size, gemm_span(&p->rows)) *
                  (double)ceil_div(m->own[p->columns.side].size, gemm_span(&p->columns));
  double queue = ceil(blocks / cores), together = fmin(queue, words * results > 32 ? 3 : 4);
  double busy = queue * ((double)p->turns * turn + RESULT_CYCLES * results);
  int64_t operands = ir_bytes(m->form.sides[LEFT].node) + ir_bytes(m->form.sides[RIGHT].node);
  bool is_cached = operands < m->generator->kernels->target->l3_bytes / 8;
  double waiting = ceil(queue / together) * (double)(p->turns + 1) *
                   (is_cached ? CACHED_LATENCY_CYCLES : LATENCY_CYCLES);
  double cycles = fmax(busy * (1 + LONE_BLOCK_STALLS / together), waiting + busy / 8);
  if (p->parts == 1) return cycles;
  double share_bytes = (double)p->parts * (double)ir_bytes(m->form.sides[OUT].node);
  return cycles + LAUNCH_CYCLES + 2 * share_bytes / (cores * BYTES_A_CYCLE);
}

static bool can_split(const gemm *m) {
  for (int i = 0; i < m->form.count; i++)
    if (gemm_ragged_phases(m, i) >= 0) return false;
  return true;
}

static void try_splits(const gemm *m, gemm_plan p, gemm_plan *best, double *least) {
  int64_t turns = ceil_div(m->terms.size, p.depth);
  int64_t most = can_split(m) ? MAX_SHARE_BYTES / ir_bytes(m->form.sides[OUT].node) : 1;
  for (int64_t parts = 1; parts == 1 || parts <= min_i64(most, turns); parts += 1 + parts / 8) {
    p.turns = ceil_div(turns, parts);
    p.parts = ceil_div(turns, p.turns);
    double cycles = estimate_cycles(m, &p);
    if (cycles >= *least) continue;
    *least = cycles;
    *best = p;
  }
}

// Deeper turns keep more loads in flight, but leave more of the last one empty.
static void try_depths(const gemm *m, gemm_plan p, gemm_plan *best, double *least) {
  int64_t element = (int64_t)plan_dtype_size(m->form.dtype);
  int64_t all = round_up(m->terms.size, tile_lanes(m->form.dtype));
  int64_t most = MAX_TURN_BYTES / element / (gemm_span(&p.rows) + gemm_span(&p.columns));
  for (int64_t depth = MIN_ROW_BYTES / element; depth <= most && p.depth < all; depth *= 2) {
    p.depth = min_i64(depth, all);
    try_splits(m, p, best, least);
  }
}

// The epilogue walks along the columns, so those should be contiguous in the results. Side sums
// need them to be the channels.
gemm_plan gemm_plan_tiles(const gemm *m) {
  bool swaps = !m->generator->step->reduced &&
               gemm_pace(m, &m->own[LEFT], OUT) < gemm_pace(m, &m->own[RIGHT], OUT);
  gemm_plan best = {.parts = 0};
  double least = INFINITY;
  for (int across = TILE_WARP_COLUMNS; across <= 2 * TILE_WARP_COLUMNS; across *= 2) {
    for (int rows = 1; rows <= MAX_THREAD_SIDE; rows *= 2) {
      for (int columns = 1; columns <= MAX_THREAD_SIDE; columns *= 2) {
        if (plan_dtype_size(m->form.dtype) * rows * columns > MAX_THREAD_BYTES) continue;
        gemm_plan p = {operand_of(m, swaps ? RIGHT : LEFT, TILE_THREADS / across, rows),
                       operand_of(m, swaps ? LEFT : RIGHT, across, columns)};
        try_depths(m, p, &best, &least);
      }
    }
  }
  return best;
}
