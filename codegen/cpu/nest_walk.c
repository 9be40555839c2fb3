// Opens a nest's loops, and deals with what is left over after the last whole vector.
#include "codegen/cpu/nest_emitter.h"

// A loop whose leftover can have more lengths than this does it one position at a time.
#define MAX_TAIL_VERSIONS 2
// Vectors this wide are AVX-512's, whose masked loads and stores are as fast as plain ones.
#define MASKED_VECTOR_BYTES 64

static void walk_from(emitter *e, int loop, kir_index position, int lanes, int end,
                      action *inside) {
  int outer_lanes = e->lanes;
  e->at[e->nest->loops[loop].axis] = kir_add_scaled(e->k, position, kir_lanes(e->k, lanes), 1);
  if (loop == e->nest->vector) e->lanes = lanes;
  nest_walk(e, loop + 1, end, inside);
  e->lanes = outer_lanes;
}

// Bit r: count % lanes can be r, which is not 0.
static uint64_t leftovers(const span *s, int lanes) {
  uint64_t set = 0;
  for (int r = 0; r < KIR_MAX_LANES; r++) set |= (s->remainders >> r & 1) << (r % lanes);
  return set & ~(uint64_t)1;
}

kir_index nest_loop_with_overlap(kir_function *k, const span *s, int lanes) {
  kir_index turn = kir_loop(k, kir_div(k, kir_plus(s->count, lanes - 1), lanes));
  kir_index position = kir_add_scaled(k, kir_fixed(0), turn, lanes);
  return leftovers(s, lanes) ? kir_min(k, position, kir_plus(s->count, -lanes)) : position;
}

// One vector from `start` on, with all but `count` lanes masked off.
static void walk_masked(emitter *e, int loop, kir_index start, kir_index count, int end,
                        action *inside) {
  kir_function *k = e->k;
  int lanes = e->nest->lanes;
  kir_value *left = kir_index_value(k, count, PLAN_I32);
  kir_if(k, kir_binary(k, OP_LT, kir_int(k, PLAN_I32, 0), left));
  e->mask = kir_binary(k, OP_LT, kir_index_value(k, kir_lanes(k, lanes), PLAN_I32), left);
  walk_from(e, loop, start, lanes, end, inside);
  e->mask = NULL;
  kir_end(k);
}

// A mask is better than a leftover in several pieces, where it costs nothing. A short loop's totals
// have only its own lanes, and the test for the interior looks at all.
static bool masks_leftover(const emitter *e, const span *s, uint64_t lengths) {
  bool is_one_piece = __builtin_popcountll(lengths) == 1 &&
                      __builtin_popcount((unsigned)__builtin_ctzll(lengths)) == 1;
  return e->k->target->vector_bytes >= MASKED_VECTOR_BYTES && lengths && !is_one_piece &&
         s->most >= e->nest->lanes && !e->nest->skips_tests;
}

static void walk_leftover(emitter *e, int loop, int end, action *inside) {
  kir_function *k = e->k;
  const span *s = &e->nest->loops[loop].span;
  uint64_t lengths = leftovers(s, e->nest->lanes);
  kir_index left = kir_mod(k, s->count, e->nest->lanes),
            start = kir_add_scaled(k, s->count, left, -1);
  if (masks_leftover(e, s, lengths)) {
    walk_masked(e, loop, start, left, end, inside);
    return;
  }
  if (__builtin_popcountll(lengths) > MAX_TAIL_VERSIONS) {
    walk_from(e, loop, kir_add_scaled(k, start, kir_loop(k, left), 1), 1, end, inside);
    kir_end(k);
    return;
  }
  for (int length = 1; length < e->nest->lanes; length++) {
    if (!(lengths >> length & 1)) continue;
    kir_value *applies = kir_within(k, left, length, length + 1);
    if (applies) kir_if(k, applies);
    walk_from(e, loop, start, length, end, inside);
    if (applies) kir_end(k);
  }
}

// One form for every length: whole vectors, and then one whose last lanes are masked off.
static void walk_any_length(emitter *e, int loop, int end, action *inside) {
  kir_function *k = e->k;
  const span *s = &e->nest->loops[loop].span;
  int lanes = e->nest->lanes;
  kir_index count = kir_is_fixed(&s->count) ? kir_size(k, s->most, 1, s->most) : s->count;
  kir_index turns = kir_div(k, count, lanes), start = kir_add_scaled(k, kir_fixed(0), turns, lanes);
  walk_from(e, loop, kir_add_scaled(k, kir_fixed(0), kir_loop(k, turns), lanes), lanes, end,
            inside);
  kir_end(k);
  walk_masked(e, loop, start, kir_mod(k, count, lanes), end, inside);
}

static void walk_vectors(emitter *e, int loop, int end, action *inside) {
  kir_function *k = e->k;
  const nest_loop *l = &e->nest->loops[loop];
  int lanes = e->nest->lanes;
  if (k->target->sizes_vary && leftovers(&l->span, lanes)) {
    walk_any_length(e, loop, end, inside);
    return;
  }
  bool may_overlap = e->nest->repeatable && !l->reduced && l->span.least >= lanes;
  if (may_overlap && e->nest->is_small && kir_is_fixed(&l->span.count) &&
      l->span.most <= 2 * (int64_t)lanes) {
    walk_from(e, loop, kir_fixed(0), lanes, end, inside);
    if (l->span.most > lanes)
      walk_from(e, loop, kir_fixed(l->span.most - lanes), lanes, end, inside);
    return;
  }
  if (may_overlap) {
    walk_from(e, loop, nest_loop_with_overlap(k, &l->span, lanes), lanes, end, inside);
    kir_end(k);
    return;
  }
  if (l->span.most >= lanes) {
    kir_index turn = kir_loop(k, kir_div(k, l->span.count, lanes));
    walk_from(e, loop, kir_add_scaled(k, kir_fixed(0), turn, lanes), lanes, end, inside);
    kir_end(k);
  }
  walk_leftover(e, loop, end, inside);
}

void nest_walk(emitter *e, int loop, int end, action *inside) {
  const nest_loop *l = &e->nest->loops[loop];
  if (loop == end) {
    inside(e);
  } else if (loop == e->nest->vector) {
    walk_vectors(e, loop, end, inside);
  } else if (l->reduced && e->nest->unroll_rows) {
    for (int64_t i = 0; i < l->span.most; i++) walk_from(e, loop, kir_fixed(i), 1, end, inside);
  } else {
    walk_from(e, loop, kir_loop(e->k, l->span.count), 1, end, inside);
    kir_end(e->k);
  }
}
