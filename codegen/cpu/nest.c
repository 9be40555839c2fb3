// Emits a planned nest:
//
//   for each row:                      the loops before row_start
//     for each pass:
//       for each position in the row:  the other loops
//         the pass's effects
//     the effects that come after the row
//
// A nest without reductions has rows of one position.
#include "codegen/cpu/nest.h"

#include "codegen/common/elementwise.h"
#include "codegen/cpu/interior.h"

// An f32 sum of more terms than this in one lane is accumulated in f64.
#define MAX_F32_TERMS 2048
// A loop whose leftover can have more lengths than this does it one position at a time.
#define MAX_TAIL_VERSIONS 2
// Vectors this wide are AVX-512's, whose masked loads and stores are as fast as plain ones.
#define MASKED_VECTOR_BYTES 64

// Stores go past the cache only in runs of this many elements or more.
#define MIN_STREAMED_RUN 512
// How far ahead a long loop fetches what it loads.
#define STREAM_AHEAD_BYTES 2048
// Lines that are a multiple of this apart crowd into a few of a cache's sets.
#define CROWDING_BYTES 1024

typedef struct emitter {
  const nest *nest;
  kir_function *k;
  kir_index at[RECIPE_MAX_AXES]; // by the body's axis
  int lanes;                     // of the position being emitted
  kir_value *mask;               // those of them that are inside the loop, or NULL for all
  int pass;
  bool in_interior;
  // By effect.
  kir_value **totals;  // a reduction's variable; in an unrolled row, its value so far
  kir_value **results; // a reduction's result
  kir_memory **kept;
  kir_memory **copies; // of crowded loads, by their place in the recipe
} emitter;

typedef void action(emitter *e);

// ---- Walking loops ----

static void walk(emitter *e, int loop, int end, action *inside);

static void walk_from(emitter *e, int loop, kir_index position, int lanes, int end,
                      action *inside) {
  int outer_lanes = e->lanes;
  e->at[e->nest->loops[loop].axis] = kir_add_scaled(e->k, position, kir_lanes(e->k, lanes), 1);
  if (loop == e->nest->vector) e->lanes = lanes;
  walk(e, loop + 1, end, inside);
  e->lanes = outer_lanes;
}

// Bit r: count % lanes can be r, which is not 0.
static uint64_t leftovers(const span *s, int lanes) {
  uint64_t set = 0;
  for (int r = 0; r < KIR_MAX_LANES; r++) set |= (s->remainders >> r & 1) << (r % lanes);
  return set & ~(uint64_t)1;
}

// Opens a loop in steps of `lanes`. The last moves back to fit, and so repeats some positions.
static kir_index loop_with_overlap(kir_function *k, const span *s, int lanes) {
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
    walk_from(e, loop, loop_with_overlap(k, &l->span, lanes), lanes, end, inside);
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

// Runs `inside` within loops `loop` to `end - 1`.
static void walk(emitter *e, int loop, int end, action *inside) {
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

// ---- One position ----

static bool vector_is_in_row(const nest *n) { return n->vector >= n->row_start; }

// Where the current position's kept value is in its row of scratch, and how long that row is.
static kir_index place_in_row(const emitter *e, int64_t *out_length) {
  const nest *n = e->nest;
  bool across_rows = n->vector >= 0 && !vector_is_in_row(n);
  kir_index place = kir_lanes(e->k, across_rows ? e->lanes : 1);
  *out_length = across_rows ? n->lanes : 1;
  for (int i = n->count - 1; i >= n->row_start; i--) {
    place = kir_add_scaled(e->k, place, e->at[n->loops[i].axis], *out_length);
    *out_length *= n->loops[i].span.most;
  }
  return place;
}

static kir_value *result_of(instance *in, int number) {
  const emitter *e = in->context;
  const effect *source = &in->recipe->effects.items[number];
  int64_t length;
  if (source->kind == EFFECT_REDUCE) return e->results[number];
  if (source->pass == e->pass || e->nest->unroll_rows) return instance_value(in, source->value);
  return kir_load(e->k, e->kept[number], place_in_row(e, &length), e->mask);
}

static instance instance_here(emitter *e) {
  instance in = instance_new(&e->nest->recipe, arena_copy(e->k->arena, e->at, sizeof e->at));
  in.result = result_of;
  in.context = e;
  in.mask = e->mask;
  if (e->in_interior) interior_assume(&in);
  return in;
}

static void store(emitter *e, const kir_memory *memory, kir_index index, kir_value *x) {
  kir_store_masked(e->k, memory, index, x, kir_index_lanes(&index) > 1 ? e->mask : NULL);
}

// `x`, with `neutral` in the lanes that are masked off.
static kir_value *only_inside(const emitter *e, kir_value *x, kir_value *neutral) {
  return e->mask ? kir_select(e->k, e->mask, x, neutral) : x;
}

static void keep(emitter *e, int number, kir_value *x) {
  int64_t length;
  kir_index place = place_in_row(e, &length);
  if (!e->kept[number]) e->kept[number] = kir_scratch(e->k, x->dtype, length);
  store(e, e->kept[number], place, x);
}

static void accumulate(emitter *e, int number, ir_op combiner, kir_value *x) {
  kir_function *k = e->k;
  kir_value **total = &e->totals[number];
  if (e->nest->unroll_rows) {
    *total = *total ? elementwise_emit(k, combiner, x->dtype, (kir_value *[]){*total, x, NULL}) : x;
    return;
  }
  plan_dtype dtype = (*total)->dtype;
  x = kir_convert(k, kir_splat(k, x, e->lanes), dtype);
  kir_value *identity = elementwise_identity(k, combiner, dtype);
  x = elementwise_pad(k, only_inside(e, x, identity), (*total)->lanes, identity);
  kir_set(k, *total,
          elementwise_emit(k, combiner, dtype, (kir_value *[]){kir_get(k, *total), x, NULL}));
}

// Fetches what an access that is contiguous along the lanes will need, `ahead` elements further on.
static void prefetch(emitter *e, instance *in, const kir_memory *memory, const kir_index *index,
                     int64_t ahead) {
  const nest *n = e->nest;
  int64_t line = MEM_ALIGNMENT / (int64_t)plan_dtype_size(memory->dtype);
  if (memory->arg < 0 || ahead == 0 || ahead == IRREGULAR || nest_stride(n, n->vector, index) != 1)
    return;
  kir_index first_lane =
      kir_add_scaled(e->k, instance_index(in, index), kir_lanes(e->k, e->lanes), -1);
  for (int64_t at = 0; kir_index_lanes(&first_lane) == 1 && at < e->lanes; at += line)
    kir_prefetch(e->k, memory, kir_plus(first_lane, ahead + at));
}

// Memory is idle during a row's second pass, which reads the cache. It can fetch the next row then.
static void prefetch_next_row(emitter *e, instance *in) {
  const nest *n = e->nest;
  if (e->pass != 1 || n->row_start == 0 || !vector_is_in_row(n)) return;
  VEC_EACH (v, n->recipe.block->values)
    if ((*v)->op == KIR_LOAD)
      prefetch(e, in, (*v)->memory, (*v)->index, nest_stride(n, n->row_start - 1, (*v)->index));
  VEC_EACH (each, n->recipe.effects)
    if (each->kind == EFFECT_STORE && each->pass > 1)
      prefetch(e, in, each->memory, &each->index, nest_stride(n, n->row_start - 1, &each->index));
}

// The hardware's prefetcher stops at the end of each page.
static void prefetch_streams(emitter *e, instance *in) {
  const nest *n = e->nest;
  if (n->count > 2 || n->row_start != n->count || n->count == 0 || n->vector != n->count - 1 ||
      e->pass != 0)
    return;
  VEC_EACH (each, n->recipe.block->values) {
    const kir_value *v = *each;
    int64_t size = (int64_t)plan_dtype_size(v->dtype);
    if (v->op == KIR_LOAD && kir_most(v->index) * size > 2 * e->k->target->l2_bytes &&
        (n->count == 1 || nest_stride(n, 0, v->index) == n->loops[1].span.most))
      prefetch(e, in, v->memory, v->index, STREAM_AHEAD_BYTES / size);
  }
}

// Whether a load goes down columns whose lines would evict each other before the next pass.
static bool is_crowded(const nest *n, const kir_value *v) {
  if (v->op != KIR_LOAD || v->args[0] || v->memory->arg < 0) return false;
  for (int i = 0; i < v->index->count; i++) {
    const kir_value *atom = v->index->terms[i].atom;
    if (atom->block == v->block && atom->op != KIR_AXIS) return false;
  }
  int64_t size = (int64_t)plan_dtype_size(v->dtype), length = n->loops[n->row_start].span.most,
          stride = nest_stride(n, n->row_start, v->index) * size,
          cache = n->recipe.k->target->l2_bytes;
  // A line counts for a whole stride of the cache, and so does the result's.
  return nest_stride(n, n->vector, v->index) == 1 && stride % CROWDING_BYTES == 0 &&
         2 * length * stride > cache && length * n->lanes * size <= cache / 4;
}

// The first pass copies such columns side by side, and the later ones read the copy.
static void copy_crowded(emitter *e, instance *in) {
  const nest *n = e->nest;
  if (n->recipe.passes < 3 || n->vector < 0 || vector_is_in_row(n) || n->unroll_rows ||
      n->row_start != n->count - 1 || e->pass == RECIPE_AFTER_ROW || e->k->target->sizes_vary)
    return;
  int count = n->recipe.block->values.count;
  if (!e->copies) e->copies = ARENA_NEW(e->k->arena, kir_memory *, count);
  for (int i = 0; i < count; i++) {
    kir_value *v = n->recipe.block->values.items[i];
    if (!is_crowded(n, v)) continue;
    int64_t length;
    kir_index place = place_in_row(e, &length);
    if (!e->copies[i]) e->copies[i] = kir_scratch(e->k, v->dtype, length);
    if (e->pass == 0)
      store(e, e->copies[i], place, instance_value(in, v));
    else
      instance_set(in, v, kir_load(e->k, e->copies[i], place, e->mask));
  }
}

// If a store may overwrite an operand, all the pass's values and addresses are computed first.
static void do_effects(emitter *e) {
  const recipe *b = &e->nest->recipe;
  instance in = instance_here(e);
  prefetch_next_row(e, &in);
  prefetch_streams(e, &in);
  copy_crowded(e, &in);
  VEC_EACH (each, b->effects) {
    if (each->pass != e->pass || e->nest->repeatable) continue;
    instance_value(&in, each->value);
    instance_index(&in, &each->index);
  }
  for (int i = 0; i < b->effects.count; i++) {
    const effect *each = &b->effects.items[i];
    if (each->pass != e->pass) continue;
    kir_value *x = instance_value(&in, each->value);
    if (each->kind == EFFECT_STORE) store(e, each->memory, instance_index(&in, &each->index), x);
    if (each->kind == EFFECT_REDUCE) accumulate(e, i, each->combiner, x);
    if (each->kind == EFFECT_KEEP && !e->nest->unroll_rows) keep(e, i, x);
    if (each->kind == EFFECT_CHECK)
      instance_check(e->k, each, only_inside(e, x, kir_int(e->k, x->dtype, 0)));
  }
}

// ---- One row ----

static kir_value *start_total(const emitter *e, const effect *reduction) {
  const nest *n = e->nest;
  int lanes = vector_is_in_row(n) ? n->lanes : e->lanes;
  if (vector_is_in_row(n) && !e->k->target->sizes_vary)
    lanes = (int)min_i64(lanes, n->loops[n->vector].span.most);
  int64_t terms = 1;
  for (int i = n->row_start; i < n->count; i++)
    terms *= ceil_div(n->loops[i].span.most, i == n->vector ? lanes : 1);
  plan_dtype dtype = reduction->value->dtype;
  if (dtype == PLAN_F32 && reduction->combiner == OP_ADD && terms > MAX_F32_TERMS) dtype = PLAN_F64;
  return kir_var(e->k,
                 kir_splat(e->k, elementwise_identity(e->k, reduction->combiner, dtype), lanes));
}

static kir_value *finish_total(const emitter *e, const effect *reduction, kir_value *variable) {
  kir_value *total = kir_get(e->k, variable);
  if (vector_is_in_row(e->nest)) total = elementwise_across(e->k, reduction->combiner, total);
  return kir_convert(e->k, total, reduction->value->dtype);
}

static void do_row(emitter *e) {
  const nest *n = e->nest;
  const effect *effects = n->recipe.effects.items;
  int count = n->recipe.effects.count;
  for (e->pass = 0; e->pass < n->recipe.passes; e->pass++) {
    for (int i = 0; i < count; i++)
      if (effects[i].kind == EFFECT_REDUCE && effects[i].pass == e->pass)
        e->totals[i] = n->unroll_rows ? NULL : start_total(e, &effects[i]);
    walk(e, n->row_start, n->count, do_effects);
    for (int i = 0; i < count; i++)
      if (effects[i].kind == EFFECT_REDUCE && effects[i].pass == e->pass)
        e->results[i] = n->unroll_rows ? e->totals[i] : finish_total(e, &effects[i], e->totals[i]);
  }
  for (int i = n->row_start; i < n->count; i++) e->at[n->loops[i].axis] = kir_fixed(0);
  e->pass = RECIPE_AFTER_ROW;
  do_effects(e);
}

static void do_row_inside_or_not(emitter *e) {
  instance in = instance_here(e);
  kir_value *is_inside = interior_holds(e->nest, &in, e->lanes);
  if (is_inside) {
    kir_if(e->k, is_inside);
    e->in_interior = true;
    do_row(e);
    e->in_interior = false;
    kir_end(e->k);
    kir_if(e->k, kir_binary(e->k, OP_XOR, is_inside, kir_int(e->k, PLAN_BOOL, 1)));
  }
  do_row(e);
  if (is_inside) kir_end(e->k);
}

// ---- Transposing: a square tile, where some accesses are contiguous along the other side ----

// Swaps the off-diagonal blocks at each size in turn.
static void transpose(kir_function *k, kir_value **rows, int size) {
  for (int block = size / 2; block >= 1; block /= 2) {
    int upper[KIR_MAX_LANES], lower[KIR_MAX_LANES];
    for (int i = 0; i < size; i++) {
      upper[i] = i & block ? size + i - block : i;
      lower[i] = i & block ? size + i : i + block;
    }
    for (int r = 0; r < size; r++) {
      if (r & block) continue;
      kir_value *a = rows[r], *b = rows[r + block];
      rows[r] = kir_shuffle(k, a, b, upper, size);
      rows[r + block] = kir_shuffle(k, a, b, lower, size);
    }
  }
}

// One instance for each line of the tile, whose lanes run `along` one loop.
static void instance_lines(emitter *e, int along, int across, const kir_index *corner,
                           instance *out_lines) {
  const nest *n = e->nest;
  for (int i = 0; i < n->lanes; i++) {
    e->at[n->loops[along].axis] =
        kir_add_scaled(e->k, corner[along == n->vector], kir_lanes(e->k, n->lanes), 1);
    e->at[n->loops[across].axis] = kir_plus(corner[across == n->vector], i);
    out_lines[i] = instance_here(e);
  }
}

static void store_tile(emitter *e, const effect *each, instance *rows, instance *columns) {
  const nest *n = e->nest;
  kir_value *lines[KIR_MAX_LANES];
  bool transposes = nest_transposes(n, n->vector, n->transposed, &each->index, NULL);
  for (int i = 0; i < n->lanes; i++)
    lines[i] = kir_splat(e->k, instance_value(&rows[i], each->value), n->lanes);
  if (transposes) transpose(e->k, lines, n->lanes);
  for (int i = 0; i < n->lanes; i++)
    kir_store(e->k, each->memory, instance_index(transposes ? &columns[i] : &rows[i], &each->index),
              lines[i]);
}

static void do_tiles(emitter *e) {
  const nest *n = e->nest;
  kir_function *k = e->k;
  kir_index corner[2];
  instance rows[KIR_MAX_LANES], columns[KIR_MAX_LANES];
  corner[0] = loop_with_overlap(k, &n->loops[n->transposed].span, n->lanes);
  corner[1] = loop_with_overlap(k, &n->loops[n->vector].span, n->lanes);
  instance_lines(e, n->vector, n->transposed, corner, rows);
  instance_lines(e, n->transposed, n->vector, corner, columns);

  VEC_EACH (each, n->recipe.block->values) {
    kir_value *load = *each, *lines[KIR_MAX_LANES];
    if (load->op != KIR_LOAD ||
        !nest_transposes(n, n->vector, n->transposed, load->index, load->args[0]))
      continue;
    for (int i = 0; i < n->lanes; i++) lines[i] = instance_value(&columns[i], load);
    transpose(k, lines, n->lanes);
    for (int i = 0; i < n->lanes; i++) instance_set(&rows[i], load, lines[i]);
  }
  VEC_EACH (each, n->recipe.effects) {
    for (int i = 0; i < n->lanes; i++) {
      kir_value *x = instance_value(&rows[i], each->value);
      if (each->kind == EFFECT_CHECK) instance_check(k, each, x);
    }
  }
  VEC_EACH (each, n->recipe.effects)
    if (each->kind == EFFECT_STORE) store_tile(e, each, rows, columns);
  kir_end(k);
  kir_end(k);
}

// A store that misses the cache first reads the line. Filling a buffer that will not stay there can
// skip that, if whole lines are written in order.
static void mark_streams(const nest *n) {
  const nest_loop *loop = &n->loops[max_i64(n->vector, 0)];
  if (n->vector != n->count - 1 || n->transposed >= 0 || !n->repeatable || n->recipe.passes > 1 ||
      loop->span.least < MIN_STREAMED_RUN)
    return;
  VEC_EACH (each, n->recipe.effects) {
    if (each->kind != EFFECT_STORE || each->memory->arg < 0 || each->pass != 0) continue;
    int64_t bytes = kir_most(&each->index) * (int64_t)plan_dtype_size(each->memory->dtype);
    n->recipe.k->memories.items[each->memory->arg]->streams =
        bytes >= n->recipe.k->target->l3_bytes;
  }
}

static void emit(kir_function *k, const nest *n) {
  emitter *e = ARENA_NEW(k->arena, emitter, 1);
  mark_streams(n);
  int effects = n->recipe.effects.count;
  *e = (emitter){n,
                 k,
                 .lanes = 1,
                 .totals = ARENA_NEW(k->arena, kir_value *, effects),
                 .results = ARENA_NEW(k->arena, kir_value *, effects),
                 .kept = ARENA_NEW(k->arena, kir_memory *, effects)};
  if (n->transposed >= 0)
    walk(e, 0, n->transposed, do_tiles);
  else
    walk(e, 0, n->row_start, n->skips_tests ? do_row_inside_or_not : do_row);
}

// A last block that is too short for transposing tiles must not deny them to all the others. This
// plans for the others, and returns what tells them apart; or NULL if they gain nothing.
static kir_value *plan_long_blocks(kir_function *k, nest_spec spec, const nest *any,
                                   nest *out_nest) {
  int lanes = k->target->vector_bytes / (int)sizeof(float);
  kir_value *is_long = NULL;
  if (any->transposed >= 0 || spec.reduced) return NULL;
  for (span *s = spec.box; s < spec.box + spec.rank; s++) {
    if (s->least >= lanes || s->most < lanes) continue;
    s->least = lanes;
    is_long = kir_both(k, is_long, kir_within(k, s->count, lanes, INT64_MAX));
  }
  if (is_long) nest_plan(k, &spec, out_nest);
  return is_long && out_nest->transposed >= 0 ? is_long : NULL;
}

void nest_emit(kir_function *k, const nest_spec *spec) {
  nest *any = ARENA_NEW(k->arena, nest, 2), *tiled = any + 1;
  nest_plan(k, spec, any);
  kir_value *is_long = plan_long_blocks(k, *spec, any, tiled);
  if (is_long) {
    kir_if(k, is_long);
    emit(k, tiled);
    kir_end(k);
    kir_if(k, kir_binary(k, OP_XOR, is_long, kir_int(k, PLAN_BOOL, 1)));
  }
  emit(k, any);
  if (is_long) kir_end(k);
}
