// Chooses a nest's loops from how its body walks memory: splits axes to be rid of divisions, merges
// those that are contiguous, orders them by stride, and picks the one to vectorize.
#include "codegen/cpu/nest.h"

#include <stdlib.h>

// A loop's body is repeated up to 4 times, as wider vectors, while it stays within these costs.
// That hides latency and loop overhead, but takes longer to compile, which only a large nest
// repays.
#define MAX_WIDENED_COST 64
#define MAX_WIDENED_COST_IF_LARGE 200
#define LARGE_NEST_POSITIONS 8192
// A transposing tile repeats its body once a lane, so the body must be small.
#define MAX_TRANSPOSED_COST 24
// Rows this short, such as a pool's window, are unrolled if that stays within the cost.
#define MAX_UNROLLED_ROW 9
#define MAX_UNROLLED_COST 400
// In instructions a vector.
#define SHUFFLED_ACCESS_COST 3
#define CROSS_LANE_REDUCTION_COST 16

span span_of(int64_t count) {
  span s = {.count = kir_fixed(count), .least = INT64_MAX};
  span_allow(&s, count);
  return s;
}

void span_allow(span *s, int64_t count) {
  s->least = min_i64(s->least, count);
  s->most = max_i64(s->most, count);
  s->remainders |= (uint64_t)1 << (count % KIR_MAX_LANES);
}

// ---- Describing the body, with each of the box's axes as one or more loops ----

typedef struct walk {
  int box_axis;
  int64_t step;
} walk;

static void describe(kir_function *k, const nest_spec *spec, nest *n, const walk *walks) {
  kir_index at[PLAN_MAX_RANK + 1] = {{0}};
  n->recipe = (recipe){k, kir_template(k), .passes = 1};
  for (int i = 0; i < spec->rank; i++) at[i] = spec->box[i].origin;
  for (int i = 0; i < n->count; i++) {
    kir_value *axis = n->recipe.axes[i] = kir_axis(k, i, n->loops[i].span.most);
    at[walks[i].box_axis] =
        kir_add_scaled(k, at[walks[i].box_axis], kir_index_of(k, axis), walks[i].step);
  }
  spec->describe(&n->recipe, at, spec->context);
  kir_end(k);
}

// A division of a loop's position goes away if the loop is split at the divisor.
static bool split_one(nest *n, walk *walks) {
  VEC_EACH (each, n->recipe.block->values) {
    const kir_value *v = *each;
    for (int i = 0;
         (v->op == KIR_QUOT || v->op == KIR_REM) && i < n->count && n->count < RECIPE_MAX_AXES;
         i++) {
      nest_loop *loop = &n->loops[i];
      int64_t scale = kir_scale_of(v->index, n->recipe.axes[i]), count = loop->span.most;
      int64_t inner =
          scale > 0 && v->constant.integer % scale == 0 ? v->constant.integer / scale : 0;
      if (inner < 2 || inner >= count || count % inner || loop->serial ||
          !kir_is_fixed(&loop->span.count) || v->index->constant % v->constant.integer >= scale)
        continue;
      n->loops[n->count] = (nest_loop){span_of(inner), n->count, loop->reduced, false};
      walks[n->count++] = walks[i];
      loop->span = span_of(count / inner);
      walks[i].step *= inner;
      return true;
    }
  }
  return false;
}

// ---- What the body does ----

typedef struct access {
  const kir_index *index;
  const kir_value *mask;
  int64_t size; // of an element; 0 for an index that is no address
  bool stores;
} access;

typedef struct survey {
  VEC(access) accesses;
  int cost, reductions;
  int64_t total_bytes; // of one lane of every reduction
  int64_t narrowest;   // float or integer element, in bytes, but at least 4
} survey;

static survey survey_body(nest *n) {
  arena *a = n->recipe.k->arena;
  survey s = {.narrowest = 8};
  VEC_EACH (each, n->recipe.block->values) {
    const kir_value *v = *each;
    if (v->index)
      VEC_PUSH(a, s.accesses,
               (access){v->index, v->args[0], v->memory ? (int64_t)plan_dtype_size(v->dtype) : 0,
                        false});
    if (v->op == KIR_MATH || v->op == KIR_ALU) s.cost += ir_ops[v->alu].cost;
    if (v->op == KIR_LOAD) s.cost++;
    if (v->dtype == PLAN_F32 || (v->memory && plan_dtype_size(v->dtype) < 8)) s.narrowest = 4;
  }
  n->repeatable = true;
  VEC_EACH (e, n->recipe.effects) {
    s.cost++;
    s.reductions += e->kind == EFFECT_REDUCE;
    s.total_bytes += e->kind == EFFECT_REDUCE ? (int64_t)plan_dtype_size(e->value->dtype) : 0;
    if (e->kind != EFFECT_STORE) continue;
    VEC_PUSH(a, s.accesses,
             (access){&e->index, NULL, (int64_t)plan_dtype_size(e->memory->dtype), true});
    if (plan_dtype_size(e->memory->dtype) < 8) s.narrowest = 4;
    VEC_EACH (v, n->recipe.block->values) n->repeatable &= (*v)->memory != e->memory;
  }
  return s;
}

#define IRREGULAR INT64_MAX

// How far an index moves with a step of a loop.
static int64_t stride_along(const nest *n, int loop, const kir_index *index) {
  const kir_value *axis = n->recipe.axes[n->loops[loop].axis];
  for (int i = 0; i < index->count; i++)
    if (index->terms[i].atom != axis && index->terms[i].atom->block == axis->block &&
        (index->terms[i].atom->axes & axis->axes))
      return IRREGULAR;
  return kir_scale_of(index, axis);
}

// ---- Merging and ordering ----

static bool continues(const nest *n, const survey *s, const nest_loop *outer,
                      const nest_loop *inner) {
  if (outer == inner || outer->reduced != inner->reduced || outer->serial || inner->serial ||
      !kir_is_fixed(&inner->span.count))
    return false;
  VEC_EACH (each, s->accesses)
    if (kir_scale_of(each->index, n->recipe.axes[outer->axis]) !=
        inner->span.most * kir_scale_of(each->index, n->recipe.axes[inner->axis]))
      return false;
  return true;
}

// The inner loop runs on past its end, and the outer one's axis stays at 0.
static bool merge_one(nest *n, const survey *s) {
  for (nest_loop *outer = n->loops; outer < n->loops + n->count; outer++) {
    for (nest_loop *inner = n->loops; inner < n->loops + n->count; inner++) {
      if (!continues(n, s, outer, inner)) continue;
      int64_t times = inner->span.most;
      inner->span =
          (span){.count = kir_add_scaled(n->recipe.k, kir_fixed(0), outer->span.count, times),
                 .least = outer->span.least * times,
                 .most = outer->span.most * times};
      for (int r = 0; r < KIR_MAX_LANES; r++)
        inner->span.remainders |= (outer->span.remainders >> r & 1) << (r * times % KIR_MAX_LANES);
      *outer = n->loops[--n->count];
      return true;
    }
  }
  return false;
}

// Loops inside a row go inside; otherwise the loop that moves furthest through memory goes outside.
static double outwardness(const nest *n, const survey *s, int loop) {
  double bytes = 0;
  VEC_EACH (each, s->accesses) {
    int64_t stride = stride_along(n, loop, each->index);
    if (stride != IRREGULAR) bytes += (double)(llabs(stride) * each->size) * (each->stores ? 2 : 1);
  }
  return n->loops[loop].reduced ? -1 / (1 + bytes) : bytes;
}

static void move_loop(nest *n, int from, int to) {
  nest_loop moved = n->loops[from];
  for (int i = from; i != to; i += from < to ? 1 : -1)
    n->loops[i] = n->loops[from < to ? i + 1 : i - 1];
  n->loops[to] = moved;
}

static void order_loops(nest *n, const survey *s) {
  for (int i = 1; i < n->count; i++) {
    int at = i;
    while (at > 0 && outwardness(n, s, at - 1) < outwardness(n, s, i)) at--;
    move_loop(n, i, at);
  }
  for (int i = 0; i < n->count; i++) n->row_start += !n->loops[i].reduced;
}

// ---- Vectorizing ----

bool nest_transposes(const nest *n, int vector, int transposed, const kir_index *index,
                     const kir_value *mask) {
  int64_t across = stride_along(n, vector, index);
  return !mask && stride_along(n, transposed, index) == 1 && across != IRREGULAR && across != 0 &&
         across != 1;
}

static bool fits_tiles(const nest *n, const nest_loop *loop, int lanes) {
  bool is_whole = true;
  for (int r = 0; r < KIR_MAX_LANES; r++)
    is_whole &= r % lanes == 0 || !(loop->span.remainders >> r & 1);
  return !loop->serial && (is_whole || (n->repeatable && loop->span.least >= lanes));
}

typedef struct choice {
  int vector, transposed;
  double cost; // an element
  bool gathers;
} choice;

static choice estimate(const nest *n, const survey *s, int vector, int transposed, int lanes) {
  const nest_loop *loop = &n->loops[vector];
  choice c = {vector, transposed, s->cost, false};
  int64_t vectors = ceil_div(loop->span.most, lanes), used = min_i64(loop->span.most, lanes),
          row = 1;
  for (int i = n->row_start; i < n->count; i++)
    row *= i == vector ? vectors : n->loops[i].span.most;
  VEC_EACH (each, s->accesses) {
    int64_t stride = stride_along(n, vector, each->index);
    bool per_row = true;
    for (int i = n->row_start; i < n->count; i++) per_row &= stride_along(n, i, each->index) == 0;
    double cost = 0;
    if (each->size == 0 || stride == 0 || stride == 1) continue;
    if ((transposed >= 0 && nest_transposes(n, vector, transposed, each->index, each->mask)) ||
        (!each->stores && !each->mask && (stride == -1 || llabs(stride) == 2))) {
      cost = SHUFFLED_ACCESS_COST;
    } else {
      cost = (double)used * (stride == IRREGULAR || each->mask ? 4 : 2);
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
  int budget = positions >= LARGE_NEST_POSITIONS ? MAX_WIDENED_COST_IF_LARGE : MAX_WIDENED_COST,
      wide = lanes;
  while (wide < min_i64(4 * (int64_t)lanes, KIR_MAX_LANES) &&
         2 * wide / lanes * s->cost / n->recipe.passes <= budget)
    wide *= 2;
  const ir_target *target = n->recipe.k->target;
  while (wide > lanes &&
         wide * s->total_bytes / n->recipe.passes > target->registers / 2 * target->vector_bytes)
    wide /= 2;
  while (wide > lanes && (wide > along->least ||
                          10 * round_up(along->most, wide) > 11 * round_up(along->most, lanes)))
    wide /= 2;
  return wide;
}

static void vectorize(nest *n, const survey *s) {
  int lanes = (int)(n->recipe.k->target->vector_bytes / s->narrowest);
  choice c = choose_vector_loop(n, s, lanes);
  bool in_row = c.vector >= n->row_start;
  int64_t row = 1;
  for (int i = n->row_start; i < n->count; i++)
    row *= kir_is_fixed(&n->loops[i].span.count) ? n->loops[i].span.most : MAX_UNROLLED_ROW + 1;
  n->unroll_rows = !in_row && row <= MAX_UNROLLED_ROW && row * s->cost <= MAX_UNROLLED_COST;
  n->is_small = (n->unroll_rows ? row : MAX_UNROLLED_ROW) * s->cost <= MAX_WIDENED_COST / 2;
  n->vector = n->transposed = -1;
  if (c.vector < 0) return;

  bool stays_narrow = c.gathers || c.transposed >= 0 || (n->unroll_rows && row > 1);
  n->lanes = stays_narrow ? lanes : widen(n, s, &n->loops[c.vector].span, lanes);
  n->vector = in_row ? n->count - 1 : n->row_start - 1;
  move_loop(n, c.vector, n->vector);
  if (c.transposed < 0) return;
  n->transposed = n->vector - 1;
  move_loop(n, c.transposed - (c.transposed > c.vector), n->transposed);
}

void nest_plan(kir_function *k, const nest_spec *spec, nest *out_nest) {
  nest *n = out_nest;
  walk walks[RECIPE_MAX_AXES] = {{0}};
  *n = (nest){.count = 0};
  for (int i = 0; i < spec->rank; i++) {
    if (spec->box[i].least == 1 && spec->box[i].most == 1) continue;
    walks[n->count] = (walk){i, 1};
    n->loops[n->count] =
        (nest_loop){spec->box[i], n->count, axes_has(spec->reduced, i), axes_has(spec->serial, i)};
    n->count++;
  }
  do describe(k, spec, n, walks);
  while (split_one(n, walks));

  survey s = survey_body(n);
  while (merge_one(n, &s)) continue;
  order_loops(n, &s);
  vectorize(n, &s);
}
