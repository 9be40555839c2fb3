// Running totals. A team of one warp's threads walks a line, or one thread if lines lie side by
// side in memory. Too few lines to fill the device are cut into parts: a first launch totals each,
// and the second starts a part from the totals of those before it.
#include "codegen/common/running.h"

#include "codegen/cuda/generator.h"

// A part is no shorter than this many turns, and there are at most this many for each of a team's
// threads to add up.
#define MIN_TURNS_A_PART 32
#define MAX_PARTS_A_MEMBER 128
// The loads of this many turns are under way at once.
#define UNROLLED_TURNS 4

typedef struct scan {
  generator *generator;
  const ir_node *node;
  int axis, team;
  plan_shape lines; // the node's shape, with 1 along the axis
  int64_t parts, turns;
  int totals; // the buffer of [values and then any factors, parts, lines]
} scan;

typedef struct worker {
  const scan *scan;
  kir_function *k;
  kir_index line, part, member;
  kir_value *exists; // NULL if every team has a part
  running carry;     // variables: all that the team has passed
} worker;

static worker start_worker(const scan *s, bool keeps_factor) {
  int64_t lines = shape_count(&s->lines);
  worker w = {s};
  kir_index thread;
  kir_function *k = w.k = cuda_launch_threads(s->generator, lines * s->parts * s->team, &thread);
  kir_index team = cuda_clamp(k, kir_div(k, thread, s->team), lines * s->parts, &w.exists);
  w.member = kir_mod(k, thread, s->team);
  w.line = kir_mod(k, team, lines);
  w.part = kir_div(k, team, lines);
  running nothing = running_nothing(k, s->node);
  w.carry.value = kir_var(k, nothing.value);
  if (keeps_factor && nothing.factor) w.carry.factor = kir_var(k, nothing.factor);
  return w;
}

static running carried(const worker *w) {
  kir_value *value = kir_get(w->k, w->carry.value);
  return (running){value, w->carry.factor ? kir_get(w->k, w->carry.factor) : NULL};
}

static running choose(kir_function *k, kir_value *condition, running a, running b) {
  if (!condition) return a;
  kir_value *value = kir_select(k, condition, a.value, b.value);
  return (running){value, a.factor ? kir_select(k, condition, a.factor, b.factor) : NULL};
}

// `x` as the team's thread number `member` has it.
static running from_member(const worker *w, running x, kir_index member) {
  kir_function *k = w->k;
  int size = w->scan->team;
  if (size == 1) return x;
  kir_index team = kir_div(k, kir_mod(k, kir_thread(k), KIR_WARP), size);
  kir_index lane = kir_add_scaled(k, kir_mod(k, member, size), team, size);
  kir_value *value = kir_from_lane(k, x.value, lane);
  return (running){value, x.factor ? kir_from_lane(k, x.factor, lane) : NULL};
}

// Passes a stretch from each of the team's threads, if it is `valid`. Gives the total up to the end
// of this thread's.
static kir_value *pass(const worker *w, running x, kir_value *valid) {
  kir_function *k = w->k;
  const scan *s = w->scan;
  x = choose(k, valid, x, running_nothing(k, s->node));
  for (int reach = 1; reach < s->team; reach *= 2) {
    running longer = running_join(k, s->node, from_member(w, x, kir_plus(w->member, -reach)), x);
    x = choose(k, kir_within(k, w->member, reach, s->team), longer, x);
  }
  x = running_join(k, s->node, carried(w), x);
  running all = from_member(w, x, kir_fixed(s->team - 1));
  kir_set(k, w->carry.value, all.value);
  if (all.factor) kir_set(k, w->carry.factor, all.factor);
  return x.value;
}

static void pass_own_part(const worker *w, bool stores) {
  kir_function *k = w->k;
  const scan *s = w->scan;
  kir_index at[PLAN_MAX_RANK];
  kir_value *valid = NULL;
  kir_index turn = kir_add_scaled(k, kir_loop(k, kir_fixed(s->turns)), w->part, s->turns);
  kir_unroll(k, UNROLLED_TURNS);
  kir_unflatten(k, w->line, &s->lines, at);
  at[s->axis] =
      cuda_clamp(k, kir_add_scaled(k, w->member, turn, s->team), ir_dim(s->node, s->axis), &valid);
  kir_value *total = pass(w, running_at(s->generator, k, at), valid);
  evaluation e = launch_evaluation(s->generator, &(recipe){k});
  if (stores)
    cuda_store_if(k, kir_both(k, w->exists, valid), evaluate_memory(&e, s->node),
                  evaluate_offset(&e, s->node, at), kir_convert(k, total, ir_dtype(s->node)));
  kir_end(k);
}

static kir_index place_of_total(const worker *w, kir_index part, bool is_factor) {
  part = kir_plus(part, is_factor ? w->scan->parts : 0);
  return kir_add_scaled(w->k, w->line, part, shape_count(&w->scan->lines));
}

static void total_parts(const scan *s) {
  worker w = start_worker(s, true);
  kir_function *k = w.k;
  pass_own_part(&w, false);
  running total = carried(&w);
  const kir_memory *totals = kir_buffer(k, s->totals, total.value->dtype, true);
  kir_value *writes = kir_both(k, w.exists, kir_within(k, w.member, 0, 1));
  cuda_store_if(k, writes, totals, place_of_total(&w, w.part, false), total.value);
  if (total.factor)
    cuda_store_if(k, writes, totals, place_of_total(&w, w.part, true), total.factor);
  cuda_launch_end(s->generator, k, false);
}

// The teams of a warp exchange together, so all take as many turns as any part needs.
static void pass_earlier_parts(const worker *w) {
  kir_function *k = w->k;
  const scan *s = w->scan;
  kir_index turns = s->team == 1 ? w->part : kir_fixed(ceil_div(s->parts - 1, s->team));
  kir_index part = kir_add_scaled(k, w->member, kir_loop(k, turns), s->team);
  kir_value *is_before = kir_within(k, kir_add_scaled(k, w->part, part, -1), 1, s->parts);
  const kir_memory *totals = kir_buffer(k, s->totals, running_dtype(s->node), false);
  running total = {kir_load(k, totals, place_of_total(w, part, false), is_before)};
  if (s->node->op == OP_RECURRENCE)
    total.factor = kir_load(k, totals, place_of_total(w, part, true), is_before);
  pass(w, total, is_before);
  kir_end(k);
}

void cuda_generate_running(generator *g) {
  const ir_node *node = g->step->anchor;
  scan s = {g, node, (int)node->attrs->axis, 1, *ir_shape(node)};
  int64_t length = ir_dim(node, s.axis), strides[PLAN_MAX_RANK];
  s.lines.dims[s.axis] = 1;
  sched_strides(ir_shape(node), sched_value_of(g->block, node)->minor, strides);
  while (s.team < length && s.team * strides[s.axis] < KIR_WARP) s.team *= 2;

  int64_t lines = shape_count(&s.lines), turns = ceil_div(length, s.team);
  int64_t parts = min_i64(target_resident_threads(g->kernels->target) / (lines * s.team),
                          min_i64(turns / MIN_TURNS_A_PART, (int64_t)MAX_PARTS_A_MEMBER * s.team));
  s.turns = ceil_div(turns, max_i64(parts, 1));
  s.parts = ceil_div(turns, s.turns);
  if (s.parts > 1) {
    s.totals = launch_workspace(g, running_dtype(node), node->input_count * s.parts * lines, false);
    total_parts(&s);
  }
  worker w = start_worker(&s, false);
  if (s.parts > 1) pass_earlier_parts(&w);
  pass_own_part(&w, true);
  cuda_launch_end(g, w.k, false);
}
