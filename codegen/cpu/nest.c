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
#include "codegen/cpu/nest_emitter.h"

// An f32 sum of more terms than this in one lane is accumulated in f64.
#define MAX_F32_TERMS 2048

// Stores go past the cache only in runs of this many elements or more.
#define MIN_STREAMED_RUN 512

// ---- One position ----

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

// If a store may overwrite an operand, all the pass's values and addresses are computed first.
static void do_effects(emitter *e) {
  const recipe *b = &e->nest->recipe;
  instance in = instance_here(e);
  nest_help_cache(e, &in);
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
    nest_walk(e, n->row_start, n->count, do_effects);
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
  corner[0] = nest_loop_with_overlap(k, &n->loops[n->transposed].span, n->lanes);
  corner[1] = nest_loop_with_overlap(k, &n->loops[n->vector].span, n->lanes);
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
    nest_walk(e, 0, n->transposed, do_tiles);
  else
    nest_walk(e, 0, n->row_start, n->skips_tests ? do_row_inside_or_not : do_row);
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
