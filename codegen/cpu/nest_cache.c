// What a nest does for the cache's sake alone: prefetches, and copies of crowded columns.
#include "codegen/cpu/nest_emitter.h"

// How far ahead a long loop fetches what it loads.
#define STREAM_AHEAD_BYTES 2048
// Lines that are a multiple of this apart crowd into a few of a cache's sets.
#define CROWDING_BYTES 1024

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

void nest_help_cache(emitter *e, instance *in) {
  prefetch_next_row(e, in);
  prefetch_streams(e, in);
  copy_crowded(e, in);
}
