// Chooses which of a nest's loops becomes the lanes of vectors, and how wide those are.
#include "codegen/cpu/interior.h"
#include "codegen/cpu/nest.h"

#include <math.h>
#include <stdlib.h>

// A loop's body is repeated up to 4 times, as wider vectors, while it stays within these costs.
// That hides latency and loop overhead, but slows compiling, which only a large nest repays.
#define MAX_WIDENED_COST 64
#define MAX_WIDENED_COST_IF_LARGE 200
#define LARGE_NEST_POSITIONS 8192
// Where sizes vary, shorter ragged loops all have one width, and so share their code.
#define MIN_WIDENED_IF_VARYING 1024
// A loop with borders is widened only to this many vectors, or its interior would be too few.
#define MIN_VECTORS_WITH_BORDERS 8
// A transposing tile repeats its body once a lane, so the body must be small.
#define MAX_TRANSPOSED_COST 24
// Rows this short, such as a pool's window, are unrolled if that stays within the cost.
#define MAX_UNROLLED_ROW 9
#define MAX_UNROLLED_COST 400
// In instructions a vector.
#define SHUFFLED_ACCESS_COST 3
#define CROSS_LANE_REDUCTION_COST 16
// Lanes that are a multiple of this apart share one or two of L1's sets.
#define CLASHING_BYTES 2048

// ---- Vectorizing ----

bool nest_transposes(const nest *n, int vector, int transposed, const kir_index *index,
                     const kir_value *mask) {
  int64_t across = nest_stride(n, vector, index);
  return !mask && nest_stride(n, transposed, index) == 1 && across != IRREGULAR && across != 0 &&
         across != 1;
}

static bool is_whole(const span *s, int lanes) {
  for (int r = 0; r < KIR_MAX_LANES; r++)
    if (r % lanes && s->remainders >> r & 1) return false;
  return true;
}

static bool fits_tiles(const nest *n, const nest_loop *loop, int lanes) {
  return !loop->serial &&
         (is_whole(&loop->span, lanes) || (n->repeatable && loop->span.least >= lanes));
}

typedef struct choice {
  int vector, transposed;
  double cost; // an element
  bool gathers;
} choice;

// Lanes that each take a row of a scatter would only fight for the cache's sets, and wait for each
// other's stores. One row at a time is many times as fast.
static bool is_scatter(const nest *n, const kir_index *index) {
  for (int i = 0; i < n->count; i++)
    if (n->loops[i].serial && nest_stride(n, i, index) == IRREGULAR) return true;
  return false;
}

static choice estimate(const nest *n, const survey *s, int vector, int transposed, int lanes) {
  const nest_loop *loop = &n->loops[vector];
  choice c = {vector, transposed, s->cost, false};
  int64_t vectors = ceil_div(loop->span.most, lanes), used = min_i64(loop->span.most, lanes),
          row = 1;
  for (int i = n->row_start; i < n->count; i++)
    row *= i == vector ? vectors : n->loops[i].span.most;
  VEC_EACH (each, s->accesses) {
    int64_t stride = nest_stride(n, vector, each->index);
    bool per_row = true;
    for (int i = n->row_start; i < n->count; i++) per_row &= nest_stride(n, i, each->index) == 0;
    double cost = 0;
    if (each->size == 0 || stride == 0 || stride == 1) continue;
    if ((transposed >= 0 && nest_transposes(n, vector, transposed, each->index, each->mask)) ||
        (!each->stores && kir_load_shuffles(n->recipe.k, stride, each->size, each->mask))) {
      cost = SHUFFLED_ACCESS_COST;
    } else if (each->stores && is_scatter(n, each->index)) {
      cost = INFINITY;
    } else {
      bool is_slow = stride == IRREGULAR || each->mask || stride * each->size % CLASHING_BYTES == 0;
      cost = (double)used * (is_slow ? 4 : 2);
      c.gathers = true;
    }
    c.cost += per_row ? cost / (double)row : cost;
  }
  if (loop->reduced) c.cost += (double)(CROSS_LANE_REDUCTION_COST * s->reductions) / (double)row;
  c.cost *= (double)vectors / (double)loop->span.most;
  return c;
}

// Inner loops win ties.
static choice choose_vector_loop(const nest *n, const survey *s, int lanes) {
  choice best = {-1, -1, s->cost, false};
  bool can_transpose =
      n->row_start == n->count && s->reductions == 0 && s->cost <= MAX_TRANSPOSED_COST;
  for (int vector = n->count - 1; vector >= 0; vector--) {
    for (int other = -1; !n->loops[vector].serial && other < (can_transpose ? n->count : 0);
         other++) {
      if (other >= 0 && (other == vector || !fits_tiles(n, &n->loops[vector], lanes) ||
                         !fits_tiles(n, &n->loops[other], lanes)))
        continue;
      choice c = estimate(n, s, vector, other, lanes);
      if (c.cost < best.cost * 0.99) best = c;
    }
  }
  return best;
}

// Wider vectors must not leave much more over at the end of the loop than narrow ones do, and the
// reductions' totals must leave half of the registers free.
static int widen(const nest *n, const survey *s, const span *along, int lanes) {
  double positions = 1;
  for (int i = 0; i < n->count; i++) positions *= (double)n->loops[i].span.most;
  const ir_target *target = n->recipe.k->target;
  bool is_large = positions >= LARGE_NEST_POSITIONS || target->sizes_vary;
  int budget = is_large ? MAX_WIDENED_COST_IF_LARGE : MAX_WIDENED_COST, wide = lanes;
  while (wide < min_i64(4 * (int64_t)lanes, KIR_MAX_LANES) &&
         2 * wide / lanes * s->cost / n->recipe.passes <= budget)
    wide *= 2;
  while (wide > lanes &&
         wide * s->total_bytes / n->recipe.passes > target->registers / 2 * target->vector_bytes)
    wide /= 2;
  while (wide > lanes && (wide > along->least ||
                          10 * round_up(along->most, wide) > 11 * round_up(along->most, lanes)))
    wide /= 2;
  bool is_unsteady = target->sizes_vary && !is_whole(along, wide);
  return is_unsteady && along->most < MIN_WIDENED_IF_VARYING ? lanes : wide;
}

static void vectorize(nest *n, const survey *s, bool narrow) {
  int lanes = (int)(n->recipe.k->target->vector_bytes / s->narrowest);
  choice c = choose_vector_loop(n, s, lanes);
  bool in_row = c.vector >= n->row_start;
  int64_t row = 1;
  for (int i = n->row_start; i < n->count; i++)
    row *= kir_is_fixed(&n->loops[i].span.count) ? n->loops[i].span.most : MAX_UNROLLED_ROW + 1;
  n->unroll_rows = !in_row && row <= MAX_UNROLLED_ROW && row * s->cost <= MAX_UNROLLED_COST;
  n->is_small = (n->unroll_rows ? row : MAX_UNROLLED_ROW) * s->cost <= MAX_WIDENED_COST / 2;
  // A window's tests are dear only where they differ from lane to lane.
  bool has_borders = n->skips_tests && c.vector >= 0 && !in_row &&
                     interior_is_bounded(&n->recipe, n->loops[c.vector].axis);
  n->skips_tests &= has_borders || s->reductions == 0;
  n->vector = n->transposed = -1;
  if (c.vector < 0) return;

  bool stays_narrow = narrow || c.gathers || c.transposed >= 0 || (n->unroll_rows && row > 1);
  n->lanes = stays_narrow ? lanes : widen(n, s, &n->loops[c.vector].span, lanes);
  while (has_borders && n->lanes > lanes &&
         n->loops[c.vector].span.most < (int64_t)MIN_VECTORS_WITH_BORDERS * n->lanes)
    n->lanes /= 2;
  n->vector = in_row ? n->count - 1 : n->row_start - 1;
  nest_move_loop(n, c.vector, n->vector);
  if (c.transposed < 0) return;
  n->transposed = n->vector - 1;
  nest_move_loop(n, c.transposed - (c.transposed > c.vector), n->transposed);
}

void nest_plan(kir_function *k, const nest_spec *spec, nest *out_nest) {
  survey s = nest_find_loops(k, spec, out_nest);
  out_nest->skips_tests = spec->skips_tests && !k->target->sizes_vary;
  vectorize(out_nest, &s, spec->narrow);
}
