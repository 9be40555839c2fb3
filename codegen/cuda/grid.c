// Emits a planned grid. Each thread does this, for its team's row and its block's part:
//
//   for each pass:
//     for each turn:
//       the pass's values at a batch of positions, then its effects there
//     combine the team's totals, by shuffles in a warp and through shared memory between warps
//   the team's first thread: the effects that come after the row
//
// The order of a sum depends on the shape and the target alone.
#include "codegen/cuda/grid.h"

#include "codegen/common/elementwise.h"

// An f32 sum over more turns than this is accumulated in f64.
#define MAX_F32_TURNS 2048
// Totals stop being added to the shared memory at this size, which leaves room for the last one.
#define MAX_SHARED_TOTALS (CUDA_USUAL_SHARED_BYTES / 2)

typedef struct position {
  instance in;
  kir_value *in_row; // NULL, or whether it comes before the row's end
} position;

typedef struct emitter {
  const grid *grid;
  const recipe *recipe;
  kir_function *k;
  kir_index at[GRID_PART_AXIS + 1]; // by the body's axis: the row, and 0 inside it
  kir_index slot, member;           // the team in the block, and the thread in the team
  kir_value *has_row;               // NULL if every team has one
  int pass;
  kir_value **totals;   // by effect: a reduction so far, and in the end its result
  int64_t shared_bytes; // the most so far
} emitter;

// ---- Positions ----

static kir_index vector_at(kir_function *k, kir_index number, int lanes) {
  return kir_add_scaled(k, kir_lanes(k, lanes), number, lanes);
}

// A kept value is still in its register, or is computed again from the cache.
static kir_value *result_of(instance *in, int number) {
  const emitter *e = in->context;
  const effect *source = &in->recipe->effects.items[number];
  return source->kind == EFFECT_REDUCE ? e->totals[number] : instance_value(in, source->value);
}

static instance instance_at(emitter *e, kir_index in_row) {
  const nest *n = &e->grid->nest;
  kir_index *at = arena_copy(e->k->arena, e->at, sizeof e->at);
  grid_unflatten(n, n->row_start, n->count, in_row, at);
  instance in = instance_new(e->recipe, at);
  in.result = result_of;
  in.context = e;
  return in;
}

// The team's threads take neighbouring positions, so each of a batch is one coalesced access.
static position *batch_at(emitter *e, kir_index turn) {
  const grid *g = e->grid;
  kir_function *k = e->k;
  position *batch = ARENA_NEW(k->arena, position, g->batch);
  kir_index number = kir_add_scaled(k, turn, e->at[GRID_PART_AXIS], g->turns);
  kir_index first = kir_add_scaled(k, e->member, number, (int64_t)g->batch * g->team);
  for (int i = 0; i < g->batch; i++) {
    kir_index at =
        cuda_clamp(k, kir_plus(first, (int64_t)i * g->team), g->length, &batch[i].in_row);
    batch[i].in = instance_at(e, vector_at(k, at, g->along_row ? g->nest.lanes : 1));
  }
  return batch;
}

// ---- Effects ----

static kir_value *combine(kir_function *k, ir_op combiner, kir_value *a, kir_value *b) {
  if (!a) return b;
  return elementwise_emit(k, combiner, a->dtype,
                          (kir_value *[]){a, kir_convert(k, b, a->dtype), NULL});
}

static void accumulate(emitter *e, int number, position *at) {
  kir_function *k = e->k;
  const effect *reduction = &e->recipe->effects.items[number];
  kir_value *x = kir_splat(k, instance_value(&at->in, reduction->value), e->grid->nest.lanes);
  if (e->grid->along_row) x = elementwise_across(k, reduction->combiner, x);
  if (at->in_row)
    x = kir_select(k, at->in_row, x, elementwise_identity(k, reduction->combiner, x->dtype));
  e->totals[number] = combine(k, reduction->combiner, e->totals[number], x);
}

static bool writes_in_pass(const emitter *e, const effect *each) {
  return each->pass == e->pass && (each->kind == EFFECT_STORE || each->kind == EFFECT_CHECK);
}

// Every load comes before any store, which may overwrite an operand.
static void compute(const emitter *e, instance *in) {
  VEC_EACH (each, e->recipe->effects) {
    if (each->pass != e->pass) continue;
    instance_value(in, each->value);
    instance_index(in, &each->index);
  }
}

static void do_writes(const emitter *e, instance *in, kir_value *valid) {
  bool is_open = false;
  VEC_EACH (each, e->recipe->effects) {
    if (!writes_in_pass(e, each)) continue;
    if (valid && !is_open) kir_if(e->k, valid);
    is_open = valid;
    cuda_write(in, each, instance_value(in, each->value));
  }
  if (is_open) kir_end(e->k);
}

static bool reduces_in_pass(const emitter *e, int number) {
  const effect *each = &e->recipe->effects.items[number];
  return each->kind == EFFECT_REDUCE && each->pass == e->pass;
}

static void do_batch(emitter *e, position *batch) {
  for (int i = 0; i < e->grid->batch; i++) compute(e, &batch[i].in);
  for (int i = 0; i < e->grid->batch; i++) {
    for (int number = 0; number < e->recipe->effects.count; number++)
      if (reduces_in_pass(e, number)) accumulate(e, number, &batch[i]);
    do_writes(e, &batch[i].in, kir_both(e->k, e->has_row, batch[i].in_row));
  }
}

static kir_value *start_total(const emitter *e, const effect *reduction) {
  const grid *g = e->grid;
  plan_dtype dtype = reduction->value->dtype;
  if (dtype == PLAN_F32 && reduction->combiner == OP_ADD && g->turns > MAX_F32_TURNS)
    dtype = PLAN_F64;
  kir_value *identity = elementwise_identity(e->k, reduction->combiner, dtype);
  return kir_var(e->k, kir_splat(e->k, identity, g->along_row ? 1 : g->nest.lanes));
}

static void do_turns(emitter *e) {
  kir_function *k = e->k;
  const effect *effects = e->recipe->effects.items;
  int count = e->recipe->effects.count;
  kir_value **variables = ARENA_NEW(k->arena, kir_value *, count);
  for (int i = 0; i < count; i++)
    if (reduces_in_pass(e, i)) variables[i] = start_total(e, &effects[i]);
  kir_index turn = kir_loop(k, kir_fixed(e->grid->turns));
  kir_unroll(k, 1);
  do_batch(e, batch_at(e, turn));
  for (int i = 0; i < count; i++)
    if (variables[i])
      kir_set(k, variables[i],
              combine(k, effects[i].combiner, kir_get(k, variables[i]), e->totals[i]));
  kir_end(k);
  for (int i = 0; i < count; i++)
    if (variables[i])
      e->totals[i] = kir_convert(k, kir_get(k, variables[i]), effects[i].value->dtype);
}

// ---- Combining a team's totals ----

static int teams_in_block(const emitter *e) { return e->k->threads / e->grid->team; }

// From one of a team's threads to the next.
static int member_stride(const emitter *e) { return e->grid->along_row ? 1 : teams_in_block(e); }

static int members_in_warp(const emitter *e) {
  return (int)min_i64(e->grid->team, max_i64(KIR_WARP / member_stride(e), 1));
}

static int warps_in_team(const emitter *e) { return e->grid->team / members_in_warp(e); }

static kir_index place_of_total(const emitter *e, kir_index warp, int lanes) {
  return vector_at(e->k, kir_add_scaled(e->k, e->slot, warp, teams_in_block(e)), lanes);
}

static const kir_memory *share_total(const emitter *e, kir_value *total) {
  kir_function *k = e->k;
  const kir_memory *shared =
      kir_scratch(k, total->dtype, (int64_t)warps_in_team(e) * teams_in_block(e) * total->lanes);
  kir_value *leads = kir_within(k, kir_mod(k, e->member, members_in_warp(e)), 0, 1);
  kir_index place = place_of_total(e, kir_div(k, e->member, members_in_warp(e)), total->lanes);
  cuda_store_if(k, leads, shared, place, total);
  return shared;
}

// In every warp, the team's threads share out the reading.
static kir_value *collect_total(const emitter *e, ir_op combiner, const kir_memory *shared,
                                int lanes) {
  kir_function *k = e->k;
  int warps = warps_in_team(e), readers = (int)min_i64(warps, members_in_warp(e));
  kir_value *total = NULL;
  for (int first = 0; first < warps; first += readers) {
    kir_index warp = kir_plus(kir_mod(k, e->member, readers), first);
    total = combine(k, combiner, total, kir_load(k, shared, place_of_total(e, warp, lanes), NULL));
  }
  return cuda_across_threads(k, combiner, total, readers, member_stride(e));
}

// Totals cross between warps together, behind one barrier, unless they are too many for the shared
// memory: it is then used again.
static void combine_totals(emitter *e) {
  kir_function *k = e->k;
  const effect *effects = e->recipe->effects.items;
  int count = e->recipe->effects.count;
  const kir_memory **shared = ARENA_NEW(k->arena, const kir_memory *, count);
  for (int first = 0, end = 0; end < count; first = end) {
    if (k->scratch_bytes >= MAX_SHARED_TOTALS) {
      kir_barrier(k);
      e->shared_bytes = max_i64(e->shared_bytes, k->scratch_bytes);
      k->scratch_bytes = 0;
    }
    int64_t before = k->scratch_bytes;
    for (; end < count && k->scratch_bytes < MAX_SHARED_TOTALS; end++) {
      if (!reduces_in_pass(e, end)) continue;
      e->totals[end] = cuda_across_threads(k, effects[end].combiner, e->totals[end],
                                           members_in_warp(e), member_stride(e));
      if (warps_in_team(e) > 1) shared[end] = share_total(e, e->totals[end]);
    }
    if (k->scratch_bytes > before) kir_barrier(k);
    for (int i = first; i < end; i++)
      if (shared[i])
        e->totals[i] = collect_total(e, effects[i].combiner, shared[i], e->totals[i]->lanes);
  }
}

// ---- A thread's work ----

static void locate_thread(emitter *e, kir_index block) {
  const grid *g = e->grid;
  kir_function *k = e->k;
  kir_index thread = kir_thread(k);
  int teams = teams_in_block(e);
  e->slot = g->along_row ? kir_div(k, thread, g->team) : kir_mod(k, thread, teams);
  e->member = g->along_row ? kir_mod(k, thread, g->team) : kir_div(k, thread, teams);

  int64_t blocks_a_part = g->blocks / g->parts;
  e->at[GRID_PART_AXIS] = kir_div(k, block, blocks_a_part);
  kir_index row = kir_add_scaled(k, e->slot, kir_mod(k, block, blocks_a_part), teams);
  row = vector_at(k, cuda_clamp(k, row, g->rows, &e->has_row), g->along_row ? 1 : g->nest.lanes);
  grid_unflatten(&g->nest, 0, g->nest.row_start, row, e->at);
}

// The pass's effects at one position, in the threads for which `condition` holds.
static void do_one(emitter *e, kir_index in_row, kir_value *condition) {
  if (condition) kir_if(e->k, condition);
  instance in = instance_at(e, in_row);
  compute(e, &in);
  do_writes(e, &in, NULL);
  if (condition) kir_end(e->k);
}

static void do_leftover(emitter *e, kir_index block) {
  const grid *g = e->grid;
  kir_value *is_due = kir_within(e->k, block, 0, 1);
  kir_index own = cuda_clamp(e->k, e->member, g->leftover, &is_due);
  e->pass = 0;
  do_one(e, kir_plus(own, g->length * g->nest.lanes), is_due);
}

// Whether a pass after the first needs a load from this memory.
static bool is_read_late(const recipe *b, const kir_memory *memory) {
  bool *reads = ARENA_NEW(b->k->arena, bool, b->k->value_count);
  VEC_EACH (each, b->block->values) {
    const kir_value *v = *each;
    const effect *source = v->op == KIR_RESULT ? &b->effects.items[v->constant.integer] : NULL;
    reads[v->id] = (v->op == KIR_LOAD && v->memory->arg == memory->arg) ||
                   (source && source->kind == EFFECT_KEEP && reads[source->value->id]);
    for (int i = 0; i < COUNT_OF(v->args); i++) reads[v->id] |= v->args[i] && reads[v->args[i]->id];
    for (int i = 0; v->index && i < v->index->count; i++)
      reads[v->id] |= reads[v->index->terms[i].atom->id];
  }
  VEC_EACH (each, b->effects)
    if (each->pass != 0 && each->pass != RECIPE_AFTER_ROW && reads[each->value->id]) return true;
  return false;
}

static void finish_row(emitter *e) {
  bool is_due = false, overwrites = false;
  e->pass = RECIPE_AFTER_ROW;
  VEC_EACH (each, e->recipe->effects) {
    is_due |= writes_in_pass(e, each);
    overwrites |= writes_in_pass(e, each) && is_read_late(e->recipe, each->memory);
  }
  if (!is_due) return;
  // The others may still be reading what the first is about to overwrite.
  if (overwrites && e->grid->team > 1) kir_barrier(e->k);
  do_one(e, kir_fixed(0), kir_both(e->k, e->has_row, kir_within(e->k, e->member, 0, 1)));
}

void grid_emit(const grid *g, kir_index block) {
  if (g->nest.transposed >= 0) {
    grid_emit_tiles(g, block);
    return;
  }
  const recipe *b = &g->nest.recipe;
  emitter *e = ARENA_NEW(b->k->arena, emitter, 1);
  *e = (emitter){g, b, b->k, .totals = ARENA_NEW(b->k->arena, kir_value *, b->effects.count)};
  locate_thread(e, block);
  position *resident = g->turns == 1 ? batch_at(e, kir_fixed(0)) : NULL;
  for (e->pass = 0; e->pass < b->passes; e->pass++) {
    if (resident)
      do_batch(e, resident);
    else
      do_turns(e);
    combine_totals(e);
  }
  finish_row(e);
  if (g->leftover) do_leftover(e, block);
  b->k->scratch_bytes = max_i64(b->k->scratch_bytes, e->shared_bytes);
}
