// Chooses the tiles of a contraction on a GPU, and how many blocks share each sum, by estimating
// the cycles that each choice takes on the target's multiprocessors.
#include "codegen/cuda/gemm.h"

#include <math.h>

// A thread has up to this many rows and columns, and this many bytes of sums. More would spill.
#define MAX_THREAD_SIDE 8
#define MAX_THREAD_BYTES 256
// Of both operands in a turn. They wait in registers, and shared memory holds two turns.
#define MAX_TURN_BYTES (12 << 10)
// On tensor cores a thread has up to this many columns. Its sums, and this many registers for each
// piece that it loads, leave enough for the fragments.
#define MAX_TENSOR_COLUMNS 16
#define REGISTERS_A_PIECE 4
#define MAX_TENSOR_REGISTERS 160
// Their turns are so short that it takes this many stages to hide a load.
#define TENSOR_STAGES 3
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
// What it can read from shared memory; and of a row's terms, what a tensor core takes to one result
// of each thread.
#define SHARED_BYTES_A_CYCLE 128.0
#define TENSOR_BYTES_A_CYCLE 16.0
// A block that is alone on its multiprocessor waits this much of the time.
#define LONE_BLOCK_STALLS 0.4

static gemm_operand operand_of(const gemm *m, con_side side, int threads, int count) {
  bool by_rows = gemm_pace(m, &m->own[side], side) <= gemm_pace(m, &m->terms, side);
  int lanes = by_rows && !m->method.on_tensor_cores ? tile_lanes_in(m->form.dtype, count) : 1;
  return (gemm_operand){side,
                        {threads, count, lanes},
                        by_rows,
                        gemm_lanes(m, by_rows ? &m->own[side] : &m->terms, side)};
}

tile_matrix gemm_operand_matrix(const gemm *m, const gemm_plan *p, const gemm_operand *x) {
  plan_dtype dtype = m->method.factors;
  int64_t extent = gemm_span(x);
  if (!x->terms_are_rows)
    return (tile_matrix){extent, p->depth, tile_spread_stride(dtype, p->depth)};
  if (!m->method.on_tensor_cores) return (tile_matrix){p->depth, extent, extent};
  return (tile_matrix){p->depth, extent,
                       dtype == PLAN_F32 ? tile_stride_for_results(extent)
                                         : tile_spread_stride(dtype, extent)};
}

tile_matrix gemm_results_matrix(const gemm_plan *p) {
  int64_t width = gemm_span(&p->columns);
  return (tile_matrix){gemm_span(&p->rows), width, tile_stride_for_results(width)};
}

// The results take the operands' place. After them come the side sums, which are in f64 at most.
int64_t gemm_shared_bytes(const gemm *m, const gemm_plan *p) {
  tile_matrix rows = gemm_operand_matrix(m, p, &p->rows), results = gemm_results_matrix(p),
              columns = gemm_operand_matrix(m, p, &p->columns);
  int64_t operands = p->stages * (tile_size(&rows) + tile_size(&columns));
  const generator *g = m->generator;
  int64_t sums = tile_size(&results) * (int64_t)plan_dtype_size(m->method.sums);
  VEC_EACH (member, g->step->members)
    if (ir_class_of(*member) == CLASS_REDUCE)
      sums += (int64_t)sizeof(double) * TILE_THREADS * tile_lanes(m->method.sums);
  return max_i64(operands * (int64_t)plan_dtype_size(m->method.factors), sums);
}

static double pieces_of(const gemm_operand *x, int64_t depth) {
  return (double)ceil_div(gemm_span(x) * depth / x->lanes, TILE_THREADS);
}

// A block has one warp for each of a multiprocessor's four schedulers, so an instruction of its
// threads takes a cycle. Their loads from shared memory take turns.
static double cycles_a_term(const gemm *m, const gemm_plan *p) {
  double bytes = (double)plan_dtype_size(m->method.factors);
  double rows = p->rows.deal.count, columns = p->columns.deal.count;
  if (!m->method.on_tensor_cores) {
    double loaded = bytes / 4 * (rows + columns);
    return fmax(bytes / 4 * rows * columns + loaded / 4, 2 * loaded);
  }
  double fragments = TILE_THREADS * (rows / 4 + columns / 8) / SHARED_BYTES_A_CYCLE;
  double fetched = (double)(gemm_span(&p->rows) + gemm_span(&p->columns)) / BYTES_A_CYCLE;
  return bytes * fmax(fmax(rows * columns / TENSOR_BYTES_A_CYCLE, fragments), fetched);
}

static double estimate_cycles(const gemm *m, const gemm_plan *p) {
  const ir_target *target = m->generator->kernels->target;
  double words = (double)plan_dtype_size(m->form.dtype) / 4, cores = target->cores;
  double results = p->rows.deal.count * p->columns.deal.count;
  double turn = (double)p->depth * cycles_a_term(m, p) + TURN_CYCLES +
                PIECE_CYCLES * (pieces_of(&p->rows, p->depth) + pieces_of(&p->columns, p->depth));

  double blocks = (double)(m->batch.size * p->parts) *
                  (double)ceil_div(m->own[p->rows.side].size, gemm_span(&p->rows)) *
                  (double)ceil_div(m->own[p->columns.side].size, gemm_span(&p->columns));
  double queue = ceil(blocks / cores), together = fmin(queue, words * results > 32 ? 3 : 4);
  if (words * results > 64) together = fmin(together, TILE_RESIDENT_BLOCKS);
  double busy = queue * ((double)p->turns * turn + RESULT_CYCLES * results);
  int64_t operands = ir_bytes(m->form.sides[LEFT].node) + ir_bytes(m->form.sides[RIGHT].node);
  bool is_cached = operands < target->l3_bytes / 8;
  double waiting = ceil(queue / together) * ((double)p->turns / (p->stages - 1) + 1) *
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

static bool fits(const gemm *m, const gemm_plan *p) {
  int results = p->rows.deal.count * p->columns.deal.count;
  int64_t element = (int64_t)plan_dtype_size(m->method.factors);
  if (!m->method.on_tensor_cores)
    return element * results <= MAX_THREAD_BYTES &&
           element * p->depth * (gemm_span(&p->rows) + gemm_span(&p->columns)) <= MAX_TURN_BYTES;
  double pieces = pieces_of(&p->rows, p->depth) + pieces_of(&p->columns, p->depth);
  return results + REGISTERS_A_PIECE * pieces <= MAX_TENSOR_REGISTERS &&
         gemm_span(&p->columns) <= TILE_THREADS && pieces <= GEMM_MAX_PIECES &&
         gemm_shared_bytes(m, p) <= tile_shared_bytes(m->generator->kernels->target);
}

// Deeper turns keep more loads in flight, but leave more of the last one empty.
static void try_depths(const gemm *m, gemm_plan p, gemm_plan *best, double *least) {
  int64_t all = round_up(m->terms.size, tile_step(m->method));
  int64_t depth = MIN_ROW_BYTES / (int64_t)plan_dtype_size(m->method.factors);
  for (; p.depth < all; depth *= 2) {
    p.depth = depth;
    if (!fits(m, &p)) return;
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
  bool on_cores = m->method.on_tensor_cores;
  int in_warp = tile_warp_columns(m->method);
  for (int across = in_warp; across <= 2 * TILE_WARP_COLUMNS; across *= 2) {
    for (int rows = on_cores ? 2 : 1; rows <= MAX_THREAD_SIDE; rows *= 2) {
      for (int columns = on_cores ? 4 : 1;
           columns <= (on_cores ? MAX_TENSOR_COLUMNS : MAX_THREAD_SIDE); columns *= 2) {
        gemm_plan p = {operand_of(m, swaps ? RIGHT : LEFT, TILE_THREADS / across, rows),
                       operand_of(m, swaps ? LEFT : RIGHT, across, columns),
                       on_cores ? TENSOR_STAGES : 2};
        if (on_cores) p.columns.deal.lanes = 2;
        try_depths(m, p, &best, &least);
      }
    }
  }
  return best;
}
