// Chooses a nest's grid from how its body walks memory: the loop that neighbouring threads take,
// the lanes of an access, the threads that share a row, and the parts that fill the device.
#include "codegen/cuda/grid.h"

#include <stdlib.h>

// Blocks have this many threads, unless a row needs more or a small launch spreads better with
// fewer. More than the most would leave each only 64 registers.
#define USUAL_THREADS 256
#define MAX_THREADS 512
#define MAX_LANES 8
// Across rows, each lane has its own copy of the code that combines totals and finishes a row.
#define MAX_ROW_LANES 4
// A thread keeps this many loads of each operand under way. More hide latency; fewer leave
// registers for more threads.
#define USUAL_BATCH 4
// Bounds on a batch: the registers that its operands take, and its instructions, which take time to
// compile.
#define MAX_BATCH_WORDS 64
#define MAX_BATCH_COST 1600
// A row this short, such as a pool's window, goes to one thread.
#define SHORT_ROW 9
// A thread does this many positions sooner than a second launch combines parts.
#define MAX_UNSPLIT_SHARE 16
#define MAX_PARTS 1024
// Below this many elements, a second copy of the body for a few leftovers costs more than vectors
// gain, and so does a transposing tile.
#define MIN_LARGE_NEST 1024
#define TILE_ELEMENTS 1024
#define MIN_TILE_SIDE 8

typedef struct planner {
  kir_function *k;
  grid *grid;
  nest *n;
  survey body;
  int64_t resident; // threads that the device holds at once
} planner;

static int64_t extent(const nest *n, int loop) { return n->loops[loop].span.most; }

static int64_t positions(const nest *n, int first, int end) {
  int64_t count = 1;
  for (int i = first; i < end; i++) count *= extent(n, i);
  return count;
}

static int power_of_two_for(int64_t count, int most) {
  int power = 1;
  while (power < count && power < most) power *= 2;
  return power;
}

// ---- The direction of the lanes ----

// The bytes that an access moves for each position of the nest. A scattered store costs double.
static double traffic(const nest *n, const access *a) {
  double bytes = (double)a->size * (a->stores ? 2 : 1);
  for (int i = 0; i < n->count; i++)
    if (nest_stride(n, i, a->index) == 0) bytes /= (double)extent(n, i);
  return bytes;
}

static double contiguous_traffic(const planner *p, int loop) {
  double bytes = 0;
  VEC_EACH (a, p->body.accesses)
    if (llabs(nest_stride(p->n, loop, a->index)) == 1) bytes += traffic(p->n, a);
  return bytes;
}

// Makes the most contiguous of loops `first` to `end - 1` their last, and returns its traffic.
static double put_contiguous_last(const planner *p, int first, int end) {
  if (first == end) return -1;
  int best = end - 1;
  for (int i = end - 2; i >= first; i--)
    if (contiguous_traffic(p, i) > contiguous_traffic(p, best)) best = i;
  nest_move_loop(p->n, best, end - 1);
  return contiguous_traffic(p, end - 1);
}

static bool is_elementwise(const nest *n) {
  VEC_EACH (e, n->recipe.effects)
    if (e->pass != 0 || e->kind == EFFECT_REDUCE) return false;
  return n->row_start == n->count;
}

static bool is_serial(const nest *n) { return n->count && n->loops[n->count - 1].serial; }

// ---- Lanes ----

static bool is_walked(const nest *n, const kir_value *axis) {
  for (int i = 0; i < n->count; i++)
    if (n->recipe.axes[n->loops[i].axis] == axis) return true;
  return false;
}

// Whether each vector of `lanes` is one aligned access. In a `flat` nest, one may run on into the
// next line.
static bool moves_whole_vectors(const nest *n, const access *a, int lanes, bool flat) {
  const kir_value *along = n->recipe.axes[n->loops[n->vector].axis];
  if (nest_stride(n, n->vector, a->index) != 1 || a->index->constant % lanes ||
      (a->mask && a->mask->axes & along->axes))
    return false;
  for (int i = 0; flat && i < n->count; i++)
    if (nest_stride(n, i, a->index) != positions(n, i + 1, n->count)) return false;
  for (int i = 0; i < a->index->count; i++) {
    const struct kir_term *term = &a->index->terms[i];
    bool is_settled =
        term->atom == along || (term->atom->op == KIR_AXIS && (flat || !is_walked(n, term->atom)));
    if (!is_settled && term->scale % lanes) return false;
  }
  return true;
}

// An access that is not whole vectors is coalesced better with one lane, so most must be.
static bool suits_lanes(const planner *p, int lanes, bool elementwise) {
  const nest *n = p->n;
  bool flat = extent(n, n->vector) % lanes != 0;
  if (flat && (!elementwise || positions(n, 0, n->count) < MIN_LARGE_NEST)) return false;
  if (lanes * p->body.cost > MAX_BATCH_COST) return false;
  double whole = 0, all = 0;
  VEC_EACH (a, p->body.accesses) {
    if (nest_stride(n, n->vector, a->index) == 0) continue;
    all += traffic(n, a);
    if (moves_whole_vectors(n, a, lanes, flat) && lanes * a->size <= p->k->target->vector_bytes)
      whole += traffic(n, a);
  }
  return whole > all / 2;
}

static int choose_lanes(const planner *p, int most, bool elementwise) {
  int lanes = p->n->vector < 0 ? 1 : most;
  while (lanes > 1 && !suits_lanes(p, lanes, elementwise)) lanes /= 2;
  return lanes;
}

// ---- Batches ----

// The most positions of a row that a thread can work on at once.
static int64_t largest_batch(const planner *p) {
  const nest *n = p->n;
  uint32_t row_axes = 0;
  for (int i = n->row_start; i < n->count; i++) row_axes |= 1U << n->loops[i].axis;
  int64_t words = 0;
  VEC_EACH (v, n->recipe.block->values)
    if (((*v)->op == KIR_LOAD || (*v)->op == KIR_RESULT) && (*v)->axes & row_axes &&
        ((*v)->op == KIR_LOAD ||
         n->recipe.effects.items[(*v)->constant.integer].kind == EFFECT_KEEP))
      words += ceil_div((int64_t)plan_dtype_size((*v)->dtype), 4);
  return max_i64(1, min_i64(MAX_BATCH_WORDS / max_i64(words, 1), MAX_BATCH_COST / p->body.cost) /
                        n->lanes);
}

// For `count` threads that don't work together.
static int independent_threads(const planner *p, int64_t count) {
  int threads = USUAL_THREADS;
  while (threads > KIR_WARP && count < (int64_t)threads * p->k->target->cores) threads /= 2;
  return threads;
}

// ---- Elementwise work ----

bool grid_transposes(const nest *n, const kir_index *index) {
  int64_t across = nest_stride(n, n->vector, index);
  return nest_stride(n, n->transposed, index) == 1 && across != IRREGULAR && llabs(across) > 2;
}

// Finds the loop along which the most traffic is contiguous that the vector loop scatters.
static bool choose_transposed(const planner *p) {
  nest *n = p->n;
  int best = -1;
  double most = 0.5; // less is an operand that is read many times, and so from the cache
  bool fits = positions(n, 0, n->count) >= MIN_LARGE_NEST && extent(n, n->vector) >= MIN_TILE_SIDE;
  for (n->transposed = 0; fits && n->transposed < n->vector; n->transposed++) {
    double bytes = 0;
    VEC_EACH (a, p->body.accesses)
      if (grid_transposes(n, a->index)) bytes += traffic(n, a);
    if (bytes > most) {
      most = bytes;
      best = n->transposed;
    }
  }
  n->transposed = best < 0 ? -1 : n->vector - 1;
  if (best >= 0) nest_move_loop(n, best, n->transposed);
  return best >= 0;
}

static void plan_tiles(const planner *p) {
  const nest *n = p->n;
  int64_t along = extent(n, n->vector), across = extent(n, n->transposed);
  int *tile = p->grid->tile;
  tile[1] = power_of_two_for(across, TILE_ELEMENTS / power_of_two_for(along, KIR_WARP));
  tile[0] = power_of_two_for(along, TILE_ELEMENTS / tile[1]);
  if (!p->k->threads)
    p->k->threads = (int)max_i64(tile[0] * tile[1] / USUAL_BATCH, 2 * (int64_t)KIR_WARP);
  tile[0] = (int)max_i64(tile[0], p->k->threads / tile[1]);
  p->grid->batch = tile[0] * tile[1] / p->k->threads;
  p->grid->blocks =
      positions(n, 0, n->transposed) * ceil_div(along, tile[0]) * ceil_div(across, tile[1]);
}

static void plan_elementwise(const planner *p) {
  grid *g = p->grid;
  nest *n = p->n;
  n->row_start = 0;
  n->vector = n->count - 1;
  put_contiguous_last(p, 0, n->count);
  if (choose_transposed(p)) {
    plan_tiles(p);
    return;
  }
  n->lanes = choose_lanes(p, MAX_LANES, true);
  g->along_row = true;
  g->rows = g->turns = 1;
  g->length = positions(n, 0, n->count) / n->lanes;
  g->leftover = (int)(positions(n, 0, n->count) % n->lanes);
  if (!p->k->threads) p->k->threads = independent_threads(p, g->length);
  g->team = p->k->threads;
  // Lanes keep as much memory under way as a batch does.
  int64_t wanted = min_i64(ceil_div(USUAL_BATCH, n->lanes), ceil_div(g->length, p->resident));
  g->batch = (int)min_i64(wanted, largest_batch(p));
  g->blocks = g->parts = ceil_div(g->length, (int64_t)g->team * g->batch);
}

// ---- Rows ----

static bool leaves_device_idle(const planner *p) {
  return p->grid->rows * p->grid->team < p->resident / 2;
}

static int64_t share_of_row(const grid *g) { return ceil_div(g->length, g->team); }

// With several passes, a row that fits in its team's registers is read only once.
static bool spills_row(const planner *p) {
  return p->n->recipe.passes > 1 && share_of_row(p->grid) > largest_batch(p);
}

// Whether more threads should share a row, if each has more than `share` positions of it.
static bool wants_larger_team(const planner *p, int share) {
  return (leaves_device_idle(p) && share_of_row(p->grid) > share) || spills_row(p);
}

// A block has at least this many `teams`. It passes the usual size only to keep rows whole.
static void grow_team(const planner *p, int teams, bool may_split) {
  grid *g = p->grid;
  while (g->team * teams < USUAL_THREADS && wants_larger_team(p, USUAL_BATCH / 2)) g->team *= 2;
  while (g->team * teams < MAX_THREADS && !may_split && wants_larger_team(p, USUAL_BATCH))
    g->team *= 2;
}

static void choose_team_along(const planner *p, bool may_split) {
  grid *g = p->grid;
  g->team = power_of_two_for(g->length, KIR_WARP);
  while (g->team < USUAL_THREADS && share_of_row(g) > USUAL_BATCH) g->team *= 2;
  grow_team(p, 1, may_split && g->length > (int64_t)MAX_THREADS * MAX_UNSPLIT_SHARE);
  p->k->threads = (int)max_i64(g->team, independent_threads(p, g->rows * g->team));
}

// Teams lie side by side over a cache line. Down to a sector of one gives more blocks, which is
// worth it if their rows then need no parts.
static void choose_team_across(const planner *p, bool may_split) {
  enum { LINE_BYTES = 128, SECTOR_BYTES = 32 };
  grid *g = p->grid;
  int64_t bytes = p->n->lanes * p->body.narrowest;
  int teams = power_of_two_for(g->rows, (int)ceil_div(LINE_BYTES, bytes));
  int fewest = power_of_two_for(g->rows, (int)ceil_div(SECTOR_BYTES, bytes));
  may_split &= g->length * fewest > (int64_t)MAX_THREADS * MAX_UNSPLIT_SHARE;
  while (!may_split && teams > fewest && g->rows / teams < p->k->target->cores) teams /= 2;
  g->team = 1;
  if (g->length > SHORT_ROW && !is_serial(p->n)) grow_team(p, teams, may_split);
  p->k->threads = (int)max_i64((int64_t)g->team * teams, independent_threads(p, g->rows * g->team));
}

static int64_t choose_parts(const planner *p, int64_t blocks) {
  int64_t share = share_of_row(p->grid), room = p->resident / max_i64(blocks * p->k->threads, 1);
  if (share <= MAX_UNSPLIT_SHARE || room < 2) return 1;
  return min_i64(min_i64(room, share / (MAX_UNSPLIT_SHARE / 2)), MAX_PARTS);
}

static void choose_batch(const planner *p, int64_t share) {
  grid *g = p->grid;
  int64_t most = is_serial(p->n) ? 1 : largest_batch(p);
  if (share > most || (p->n->recipe.passes == 1 && share > MAX_UNSPLIT_SHARE))
    most = min_i64(most, p->n->lanes > 1 ? USUAL_BATCH : 2 * USUAL_BATCH);
  g->turns = ceil_div(share, most);
  g->batch = (int)ceil_div(share, g->turns);
}

static void plan_rows(const planner *p, int64_t parts) {
  grid *g = p->grid;
  nest *n = p->n;
  double across = put_contiguous_last(p, 0, n->row_start);
  double along = put_contiguous_last(p, n->row_start, n->count);
  g->rows = positions(n, 0, n->row_start);
  g->length = positions(n, n->row_start, n->count);
  g->along_row = along > across && g->length > SHORT_ROW && !is_serial(n);
  n->vector = (g->along_row ? n->count : n->row_start) - 1;
  int64_t share = g->rows * g->length / (p->resident * USUAL_BATCH); // if the device is filled
  n->lanes =
      choose_lanes(p, g->along_row ? MAX_LANES : power_of_two_for(share, MAX_ROW_LANES), false);
  *(g->along_row ? &g->length : &g->rows) /= n->lanes;

  if (g->along_row)
    choose_team_along(p, parts != 1);
  else
    choose_team_across(p, parts != 1);
  int64_t blocks = ceil_div(g->rows, p->k->threads / g->team);
  g->parts = parts == GRID_ANY_PARTS ? choose_parts(p, blocks) : parts;
  choose_batch(p, ceil_div(share_of_row(g), g->parts));
  if (parts == GRID_ANY_PARTS) g->parts = ceil_div(share_of_row(g), g->turns * g->batch);
  g->blocks = blocks * g->parts;
  // Left to itself, the compiler saves registers by waiting for each load of a batch in turn.
  if (g->batch > 1) p->k->resident_blocks = (int)ceil_div(USUAL_THREADS, p->k->threads);
}

grid *grid_plan(kir_function *k, const plan_shape *shape, nest_spec spec, int64_t parts) {
  spec.rank = shape->rank;
  for (int i = 0; i < shape->rank; i++) spec.box[i] = span_of(shape->dims[i]);
  grid *g = ARENA_NEW(k->arena, grid, 1);
  planner p = {k, g, &g->nest, nest_find_loops(k, &spec, &g->nest),
               target_resident_threads(k->target)};
  p.body.cost = (int)max_i64(p.body.cost, 1);
  g->nest.transposed = -1;
  if (is_elementwise(&g->nest))
    plan_elementwise(&p);
  else
    plan_rows(&p, parts);
  return g;
}
