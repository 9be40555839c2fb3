// Elementwise work whose operands are contiguous along different loops. A block takes a tile of the
// two, and passes the odd accesses through shared memory, so that all are coalesced:
//
//   threads along the transposed loop:  loads to shared memory
//   threads along the vector loop:      the body, with those from and to shared memory
//   threads along the transposed loop:  stores from shared memory
#include "codegen/cuda/grid.h"

// No access goes through shared memory once it holds this much, which leaves room for the last one.
#define MAX_STAGED_BYTES (CUDA_USUAL_SHARED_BYTES / 2)

enum { ALONG_VECTOR, ALONG_TRANSPOSED };

typedef struct cell {
  instance in;
  kir_index place;  // in a shared tile
  kir_value *valid; // NULL, or whether it is inside the nest
} cell;

// An odd number of elements from line to line puts a column's elements in different banks.
static int pitch_of(const grid *g) { return g->tile[ALONG_TRANSPOSED] | 1; }

// The thread's cells of the block's tile, when neighbouring threads run `along` one side.
static cell *cells_of(const grid *g, kir_index block, int along) {
  const nest *n = &g->nest;
  kir_function *k = n->recipe.k;
  const nest_loop *loops[] = {&n->loops[n->vector], &n->loops[n->transposed]};
  kir_index corner[2], outer[GRID_PART_AXIS + 1] = {{0}};
  for (int side = 0; side < 2; side++) {
    int64_t tiles = ceil_div(loops[side]->span.most, g->tile[side]);
    corner[side] = kir_add_scaled(k, kir_fixed(0), kir_mod(k, block, tiles), g->tile[side]);
    block = kir_div(k, block, tiles);
  }
  grid_unflatten(n, 0, n->transposed, block, outer);

  cell *cells = ARENA_NEW(k->arena, cell, g->batch);
  for (int i = 0; i < g->batch; i++) {
    kir_index number = kir_plus(kir_thread(k), (int64_t)i * k->threads), inside[2];
    kir_index *at = arena_copy(k->arena, outer, sizeof outer);
    inside[along] = kir_mod(k, number, g->tile[along]);
    inside[!along] = kir_div(k, number, g->tile[along]);
    for (int side = 0; side < 2; side++)
      at[loops[side]->axis] = cuda_clamp(k, kir_add_scaled(k, corner[side], inside[side], 1),
                                         loops[side]->span.most, &cells[i].valid);
    cells[i].in = instance_new(&n->recipe, at);
    cells[i].place = kir_add_scaled(k, inside[ALONG_TRANSPOSED], inside[ALONG_VECTOR], pitch_of(g));
  }
  return cells;
}

// A shared tile for the access to go through, or NULL if it goes directly.
static const kir_memory *tile_for(const grid *g, const kir_index *index, plan_dtype dtype) {
  kir_function *k = g->nest.recipe.k;
  if (!grid_transposes(&g->nest, index) || k->scratch_bytes >= MAX_STAGED_BYTES) return NULL;
  return kir_scratch(k, dtype, (int64_t)g->tile[ALONG_VECTOR] * pitch_of(g));
}

static void stage_loads(const grid *g, cell *body, cell *turned) {
  const kir_block *block = g->nest.recipe.block;
  kir_function *k = g->nest.recipe.k;
  const kir_memory **tiles = ARENA_NEW(k->arena, const kir_memory *, block->values.count);
  for (int v = 0; v < block->values.count; v++) {
    kir_value *load = block->values.items[v];
    if (load->op == KIR_LOAD) tiles[v] = tile_for(g, load->index, load->dtype);
    for (int i = 0; tiles[v] && i < g->batch; i++) instance_value(&turned[i].in, load);
    for (int i = 0; tiles[v] && i < g->batch; i++)
      kir_store(k, tiles[v], turned[i].place, instance_value(&turned[i].in, load));
  }
  if (k->scratch_bytes) kir_barrier(k);
  for (int v = 0; v < block->values.count; v++)
    for (int i = 0; tiles[v] && i < g->batch; i++)
      instance_set(&body[i].in, block->values.items[v], kir_load(k, tiles[v], body[i].place, NULL));
}

static void do_effect(const effect *each, cell *at, kir_value *x) {
  kir_function *k = at->in.recipe->k;
  instance_index(&at->in, &each->index); // what it needs is made outside the if, for others to use
  if (at->valid) kir_if(k, at->valid);
  cuda_write(&at->in, each, x);
  if (at->valid) kir_end(k);
}

void grid_emit_tiles(const grid *g, kir_index block) {
  const recipe *b = &g->nest.recipe;
  kir_function *k = b->k;
  cell *body = cells_of(g, block, ALONG_VECTOR), *turned = cells_of(g, block, ALONG_TRANSPOSED);
  stage_loads(g, body, turned);
  for (int i = 0; i < g->batch; i++)
    VEC_EACH (each, b->effects) instance_value(&body[i].in, each->value);

  const kir_memory **tiles = ARENA_NEW(k->arena, const kir_memory *, b->effects.count);
  int64_t loaded_bytes = k->scratch_bytes;
  for (int e = 0; e < b->effects.count; e++) {
    const effect *each = &b->effects.items[e];
    if (each->kind == EFFECT_STORE) tiles[e] = tile_for(g, &each->index, each->memory->dtype);
    for (int i = 0; i < g->batch; i++) {
      kir_value *x = instance_value(&body[i].in, each->value);
      if (tiles[e])
        kir_store(k, tiles[e], body[i].place, x);
      else
        do_effect(each, &body[i], x);
    }
  }
  if (k->scratch_bytes > loaded_bytes) kir_barrier(k);
  for (int e = 0; e < b->effects.count; e++)
    for (int i = 0; tiles[e] && i < g->batch; i++)
      do_effect(&b->effects.items[e], &turned[i], kir_load(k, tiles[e], turned[i].place, NULL));
}
