// The cumulative sum. A team of one warp's threads walks a line, or one thread if lines lie side by
// side in memory. Too few lines to fill the device are cut into parts: a first launch sums each,
// and the second starts a part from the sum of those before it.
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
  int totals; // the buffer of [parts, lines]
} scan;

typedef struct worker {
  kir_function *k;
  kir_index line, part, member;
  kir_value *exists; // NULL if every team has a part
  kir_value *nothing;
} worker;

static worker start_worker(const scan *s) {
  int64_t lines = shape_count(&s->lines);
  worker w = {0};
  kir_index thread;
  kir_function *k = w.k = cuda_launch_threads(s->generator, lines * s->parts * s->team, &thread);
  kir_index team = cuda_clamp(k, kir_div(k, thread, s->team), lines * s->parts, &w.exists);
  w.member = kir_mod(k, thread, s->team);
  w.line = kir_mod(k, team, lines);
  w.part = kir_div(k, team, lines);
  w.nothing = kir_real(k, ir_dtype(s->node), -0.0); // adding +0 would lose the sign of a -0
  return w;
}

static void add_to(const worker *w, kir_value *variable, kir_value *x, kir_value *valid) {
  if (valid) x = kir_select(w->k, valid, x, w->nothing);
  kir_set(w->k, variable, kir_binary(w->k, OP_ADD, kir_get(w->k, variable), x));
}

// Opens the loop over the part, and gives the element that this thread has in a turn. One past the
// end of the line is not `out_valid`.
static kir_value *loop_over_part(const scan *s, const worker *w, kir_index *out_at,
                                 kir_value **out_valid) {
  kir_function *k = w->k;
  kir_index turn = kir_add_scaled(k, kir_loop(k, kir_fixed(s->turns)), w->part, s->turns);
  kir_unroll(k, UNROLLED_TURNS);
  kir_unflatten(k, w->line, &s->lines, out_at);
  *out_valid = NULL;
  out_at[s->axis] = cuda_clamp(k, kir_add_scaled(k, w->member, turn, s->team),
                               ir_dim(s->node, s->axis), out_valid);
  return cuda_value_at(s->generator, k, s->node->inputs[0], out_at, NULL);
}

static kir_index place_of_total(const scan *s, const worker *w, kir_index part) {
  return kir_add_scaled(w->k, w->line, part, shape_count(&s->lines));
}

static void sum_parts(const scan *s) {
  worker w = start_worker(s);
  kir_function *k = w.k;
  kir_index at[PLAN_MAX_RANK];
  kir_value *sum = kir_var(k, w.nothing), *valid, *x = loop_over_part(s, &w, at, &valid);
  add_to(&w, sum, x, valid);
  kir_end(k);
  cuda_store_if(k, kir_both(k, w.exists, kir_within(k, w.member, 0, 1)),
                kir_buffer(k, s->totals, ir_dtype(s->node), true), place_of_total(s, &w, w.part),
                cuda_across_warp(k, OP_ADD, kir_get(k, sum), s->team));
  cuda_launch_end(s->generator, k, false);
}

static kir_value *sum_before_part(const scan *s, const worker *w) {
  kir_function *k = w->k;
  if (s->parts == 1) return w->nothing;
  kir_value *sum = kir_var(k, w->nothing);
  kir_index turn = kir_loop(k, kir_div(k, kir_plus(w->part, s->team - 1), s->team));
  kir_index part = kir_add_scaled(k, w->member, turn, s->team);
  kir_value *is_before = kir_within(k, kir_add_scaled(k, w->part, part, -1), 1, s->parts);
  const kir_memory *totals = kir_buffer(k, s->totals, ir_dtype(s->node), false);
  add_to(w, sum, kir_load(k, totals, place_of_total(s, w, part), is_before), is_before);
  kir_end(k);
  return cuda_across_warp(k, OP_ADD, kir_get(k, sum), s->team);
}

// `x` as the team's thread number `member` has it.
static kir_value *from_member(const scan *s, const worker *w, kir_value *x, kir_index member) {
  kir_function *k = w->k;
  if (s->team == 1) return x;
  kir_index team = kir_div(k, kir_mod(k, kir_thread(k), KIR_WARP), s->team);
  return kir_from_lane(k, x, kir_add_scaled(k, kir_mod(k, member, s->team), team, s->team));
}

static void scan_parts(const scan *s) {
  worker w = start_worker(s);
  kir_function *k = w.k;
  kir_index at[PLAN_MAX_RANK];
  kir_value *carry = kir_var(k, sum_before_part(s, &w));
  kir_value *valid, *x = loop_over_part(s, &w, at, &valid);
  for (int reach = 1; reach < s->team; reach *= 2) {
    kir_value *earlier = from_member(s, &w, x, kir_plus(w.member, -reach));
    x = kir_select(k, kir_within(k, w.member, reach, s->team), kir_binary(k, OP_ADD, earlier, x),
                   x);
  }
  x = kir_binary(k, OP_ADD, kir_get(k, carry), x);
  kir_set(k, carry, from_member(s, &w, x, kir_fixed(s->team - 1)));
  evaluation e = launch_evaluation(s->generator, &(recipe){k});
  cuda_store_if(k, kir_both(k, w.exists, valid), evaluate_memory(&e, s->node),
                evaluate_offset(&e, s->node, at), x);
  kir_end(k);
  cuda_launch_end(s->generator, k, false);
}

void cuda_generate_cumsum(generator *g) {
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
    s.totals = launch_workspace(g, ir_dtype(node), s.parts * lines, false);
    sum_parts(&s);
  }
  scan_parts(&s);
}
