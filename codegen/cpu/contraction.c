// Emits a contraction:
//
//   pack `right` into panels                      a launch of its own; for weights, ahead of time
//   for each task's block of results:
//     for each block of the sum:
//       stage the block of `left`
//       for each panel, for each tile of rows:    in registers, into the task's scratch
//         for each term of the block: tile += left * right
//     the epilogue, over the block in scratch
#include "codegen/cpu/contraction.h"

#define MAX_TILE_REGISTERS 32

typedef struct tiles {
  kir_function *k;
  const contraction *c;
  span spans[TILING_MAX_AXES]; // the current block
  con_place places[SIDES];
  kir_value
      *continues; // whether an earlier block of the sum has left results; NULL if none can have
  kir_index at[TILING_MAX_AXES];
  kir_index row_tile; // the current tile's number among those that share its panel
  int64_t row_tiles;
} tiles;

// ---- One register tile ----

// Vector `v` of row `r` of the tile at t->at, whose second row axis has `inner` positions.
static kir_index tile_address(const tiles *t, con_side side, int64_t inner, int r, int v) {
  const contraction *c = t->c;
  const con_place *place = &t->places[side];
  kir_index address = contraction_address(t->k, c, place, t->at);
  if (c->rows[0] >= 0) address.constant += r / inner * place->strides[c->rows[0]];
  if (c->rows[1] >= 0) address.constant += r % inner * place->strides[c->rows[1]];
  if (!con_moves(&c->axes[c->vector], side)) return address;
  return kir_add_scaled(t->k, kir_plus(address, (int64_t)v * c->lanes), kir_lanes(t->k, c->lanes),
                        1);
}

// A phase of a strided convolution has fewer taps where they would run past the weights' end.
static kir_index terms_along(const tiles *t, int i) {
  const contraction *c = t->c;
  const struct con_move *move = &c->axes[i].moves[RIGHT];
  if (!c->axes[i].is_tap || !contraction_overhangs(c, RIGHT, move->dim)) return t->spans[i].count;
  kir_index room = kir_fixed(ir_dim(c->sides[RIGHT].node, move->dim) + move->step - 1);
  for (int j = 0; j < c->count; j++)
    if (c->axes[j].moves[RIGHT].dim == move->dim)
      room = kir_add_scaled(t->k, room, j == i ? t->spans[j].origin : t->at[j],
                            -c->axes[j].moves[RIGHT].step);
  return kir_min(t->k, t->spans[i].count, kir_div(t->k, room, move->step));
}

// While the tiles go down the rows, each fetches its share of the next panel from memory.
static void prefetch_next_panel(const tiles *t, kir_index term) {
  const contraction *c = t->c;
  const con_place *right = &t->places[RIGHT];
  int64_t width = c->axes[c->vector].tile, step = ceil_div(width, t->row_tiles);
  kir_index ahead = kir_plus(contraction_address(t->k, c, right, t->at), right->panel_stride);
  ahead = kir_add_scaled(t->k, ahead, term, step - width);
  ahead = kir_add_scaled(t->k, ahead, t->row_tile, step * t->spans[c->count - 1].most);
  for (int64_t at = 0; at < step; at += MEM_ALIGNMENT / (int64_t)plan_dtype_size(c->dtype))
    kir_prefetch(t->k, right->memory, kir_plus(ahead, at));
}

// A packed panel is padded. In place, the last one's vectors must stop at the last column.
static kir_value *lanes_of_right(const tiles *t, int v) {
  const contraction *c = t->c;
  const con_axis *vector = &c->axes[c->vector];
  if (!c->sides[RIGHT].in_place ||
      (v + 1) * (int64_t)c->lanes <= (vector->extent - 1) % vector->tile + 1)
    return NULL;
  kir_index column = kir_add_scaled(t->k, kir_plus(t->at[c->vector], (int64_t)v * c->lanes),
                                    kir_lanes(t->k, c->lanes), 1);
  return kir_within(t->k, column, 0, vector->extent);
}

static void add_term(const tiles *t, int64_t inner, int rows, int vectors, kir_value *const *sums) {
  kir_function *k = t->k;
  kir_value *right[MAX_TILE_REGISTERS], *left = NULL;
  for (int v = 0; v < vectors; v++)
    right[v] = kir_load(k, t->places[RIGHT].memory, tile_address(t, RIGHT, inner, 0, v),
                        lanes_of_right(t, v));
  for (int r = 0; r < rows; r++) {
    for (int v = 0; v < vectors; v++) {
      if (v == 0 || con_moves(&t->c->axes[t->c->vector], LEFT))
        left = kir_load(k, t->places[LEFT].memory, tile_address(t, LEFT, inner, r, v), NULL);
      kir_value *sum = sums[r * vectors + v];
      kir_set(k, sum, kir_apply(k, OP_FMA, left, right[v], kir_get(k, sum)));
    }
  }
}

// Two terms a turn save loop overhead. But if they share elements of `left`, as along a window,
// LLVM keeps those in registers, and spills the sums.
static bool can_unroll(const contraction *c, const kir_index *terms) {
  for (int i = 0; i < 2; i++)
    if (c->rows[i] >= 0 &&
        c->axes[c->rows[i]].moves[LEFT].dim == c->axes[c->count - 1].moves[LEFT].dim)
      return false;
  return kir_is_fixed(terms) && terms->constant % 2 == 0;
}

static void emit_tile(tiles *t, int64_t inner) {
  kir_function *k = t->k;
  const contraction *c = t->c;
  int rows = (int)((c->rows[0] < 0 ? 1 : c->axes[c->rows[0]].tile) * inner);
  int vectors = (int)(c->axes[c->vector].tile / c->lanes), last = c->count - 1, loops = 1;
  kir_value *sums[MAX_TILE_REGISTERS];

  for (int i = 0; i < rows * vectors; i++)
    sums[i] = kir_var(k, kir_splat(k, kir_real(k, c->dtype, 0), c->lanes));
  for (int i = 0; i < last; i++) {
    if (!con_is_summed(&c->axes[i])) continue;
    t->at[i] = kir_add_scaled(k, t->spans[i].origin, kir_loop(k, terms_along(t, i)), 1);
    loops++;
  }
  kir_index terms = terms_along(t, last);
  int64_t unroll = can_unroll(c, &terms) ? 2 : 1;
  kir_index term = kir_add_scaled(k, kir_fixed(0), kir_loop(k, kir_div(k, terms, unroll)), unroll);
  for (int64_t u = 0; u < unroll; u++) {
    t->at[last] = kir_add_scaled(k, t->spans[last].origin, kir_plus(term, u), 1);
    if (c->prefetches && (u == 0 || t->row_tiles == 1)) prefetch_next_panel(t, kir_plus(term, u));
    add_term(t, inner, rows, vectors, sums);
  }
  while (loops--) kir_end(k);

  if (t->continues) {
    kir_if(k, t->continues);
    for (int i = 0; i < rows * vectors; i++) {
      kir_value *earlier = kir_load(k, t->places[OUT].memory,
                                    tile_address(t, OUT, inner, i / vectors, i % vectors), NULL);
      kir_set(k, sums[i], kir_binary(k, OP_ADD, earlier, kir_get(k, sums[i])));
    }
    kir_end(k);
  }
  for (int i = 0; i < rows * vectors; i++)
    kir_store(k, t->places[OUT].memory, tile_address(t, OUT, inner, i / vectors, i % vectors),
              kir_get(k, sums[i]));
}

// ---- The tiles of one block ----

// Opens a loop over the tiles along an axis: the whole ones, or with `round_up`, a ragged last one
// too.
static void loop_over_tiles(tiles *t, int i, bool round_up) {
  int64_t tile = t->c->axes[i].tile;
  kir_index turn =
      kir_loop(t->k, kir_div(t->k, kir_plus(t->spans[i].count, round_up ? tile - 1 : 0), tile));
  t->at[i] = kir_add_scaled(t->k, t->spans[i].origin, turn, tile);
  if (con_moves(&t->c->axes[i], RIGHT)) return;
  int64_t turns = ceil_div(t->spans[i].most, tile);
  t->row_tile = kir_add_scaled(t->k, turn, t->row_tile, turns);
  t->row_tiles *= max_i64(turns, 1);
}

static void emit_line_of_tiles(tiles *t) {
  kir_function *k = t->k;
  int i = t->c->rows[1];
  if (i < 0) {
    emit_tile(t, 1);
    return;
  }
  const span *s = &t->spans[i];
  int64_t tile = t->c->axes[i].tile, leftover = t->c->axes[i].extent % tile;
  kir_index line = t->row_tile;
  loop_over_tiles(t, i, false);
  emit_tile(t, tile);
  kir_end(k);
  if (leftover == 0) return;
  kir_value *is_last = kir_within(k, kir_mod(k, s->count, tile), 1, tile);
  if (is_last) kir_if(k, is_last);
  t->at[i] = kir_add_scaled(k, s->origin, kir_plus(s->count, -leftover), 1);
  t->row_tile = kir_add_scaled(k, kir_div(k, s->count, tile), line, ceil_div(s->most, tile));
  emit_tile(t, leftover);
  if (is_last) kir_end(k);
}

// The axes that pick a panel of `right` go outside, so that it stays in the nearest cache.
static void emit_tiles(tiles *t) {
  const contraction *c = t->c;
  int loops = 0;
  t->row_tile = kir_fixed(0);
  t->row_tiles = 1;
  for (int picks_panel = 1; picks_panel >= 0; picks_panel--) {
    for (int i = 0; i < c->count; i++) {
      if (con_is_summed(&c->axes[i]) || con_moves(&c->axes[i], RIGHT) != picks_panel ||
          i == c->rows[1])
        continue;
      loop_over_tiles(t, i, true);
      loops++;
    }
  }
  emit_line_of_tiles(t);
  while (loops--) kir_end(t->k);
}

// Sums one task's share of the blocks of the sum.
static void emit_sum(generator *g, tiles *t, kir_index part) {
  kir_function *k = t->k;
  tiling sums = contraction_sum_tiling(t->c);
  int64_t blocks = tiling_blocks(&sums), share = ceil_div(blocks, t->c->parts);
  kir_index first = kir_add_scaled(k, kir_fixed(0), part, share);
  kir_index turn =
      kir_loop(k, kir_min(k, kir_fixed(share), kir_add_scaled(k, kir_fixed(blocks), first, -1)));
  t->continues = share > 1 ? kir_within(k, turn, 1, share) : NULL;
  tiling_locate(k, &sums, kir_add_scaled(k, first, turn, 1), t->spans, NULL);
  t->places[LEFT] = contraction_find_left(g, k, t->c, t->spans);
  emit_tiles(t);
  kir_end(k);
}

// ---- Products in scratch: one tile shape, and matrices padded to it ----

#define SCRATCH_TILE_ROWS 6
#define SCRATCH_TILE_VECTORS 2

con_matrix contraction_matrix(kir_function *k, plan_dtype dtype, int64_t rows, int64_t columns) {
  int64_t element = (int64_t)plan_dtype_size(dtype),
          width = SCRATCH_TILE_VECTORS * k->target->vector_bytes / element;
  int64_t stride = round_up(columns, width);
  if (stride * element % 256 == 0)
    stride += MEM_ALIGNMENT / element; // spreads over the cache's sets
  // The extra row is for a tile that reads it transposed, past the last column.
  return (con_matrix){kir_scratch(k, dtype, (round_up(rows, SCRATCH_TILE_ROWS) + 1) * stride),
                      {stride, 1}};
}

void contraction_multiply(kir_function *k, const con_product *product) {
  enum { ROW, COLUMN, TERM };
  const con_matrix *sides[SIDES] = {&product->left, &product->right, &product->out};
  static const int axes[SIDES][2] = {{ROW, TERM}, {TERM, COLUMN}, {ROW, COLUMN}};
  contraction c = {
      .count = 3, .dtype = product->out.memory->dtype, .vector = COLUMN, .rows = {ROW, -1}};
  c.lanes = k->target->vector_bytes / (int)plan_dtype_size(c.dtype);
  c.axes[ROW].tile = SCRATCH_TILE_ROWS;
  c.axes[COLUMN].tile = (int64_t)SCRATCH_TILE_VECTORS * c.lanes;
  tiles *t = ARENA_NEW(k->arena, tiles, 1);
  *t = (tiles){k, &c, .continues = product->adds ? kir_int(k, PLAN_BOOL, 1) : NULL};
  for (int side = 0; side < SIDES; side++) {
    t->spans[side].count = product->sizes[side];
    t->places[side].memory = sides[side]->memory;
    for (int dim = 0; dim < 2; dim++) {
      c.axes[axes[side][dim]].moves[side] = (struct con_move){dim, 1};
      t->places[side].strides[axes[side][dim]] = sides[side]->strides[dim];
    }
  }
  emit_tiles(t);
}

// ---- The epilogue ----

typedef struct epilogue {
  generator *generator;
  const con_box *results;
  member_plan plan;
  int shares; // if tasks share the sum: the buffer of their results, [parts, the anchor's layout]
} epilogue;

static kir_index share_offset(evaluation *e, const ir_node *anchor, kir_index part,
                              const kir_index *at) {
  return kir_add_scaled(e->recipe->k, evaluate_offset(e, anchor, at), part, ir_count(anchor));
}

static void describe_epilogue(recipe *b, const kir_index *at, void *context) {
  epilogue *job = context;
  evaluation e = launch_evaluation(job->generator, b);
  const ir_node *anchor = e.step->anchor;
  kir_index offset = contraction_box_offset(b->k, job->results, at, ir_rank(anchor));
  job->plan.anchor = kir_load(b->k, job->results->place.memory, offset, NULL);
  if (job->shares < 0)
    evaluate_members(&e, &job->plan, at);
  else
    recipe_store(b, 0, kir_buffer(b->k, job->shares, ir_dtype(anchor), true),
                 share_offset(&e, anchor, job->plan.part, at), job->plan.anchor);
}

static void emit_epilogue(kir_function *k, epilogue *job) {
  const sched_step *step = job->generator->step;
  nest_spec spec = {ir_rank(step->anchor), .reduced = step->reduced, .describe = describe_epilogue,
                    .context = job};
  for (int dim = 0; dim < spec.rank; dim++) spec.box[dim] = job->results->inside[dim];
  nest_emit(k, &spec);
}

void contraction_emit_epilogue(generator *g, kir_function *k, const con_box *results) {
  emit_epilogue(k, &(epilogue){g, results, {ir_shape(g->step->anchor)}, -1});
}

// The nest's last axis runs over the parts.
static void describe_shared_epilogue(recipe *b, const kir_index *at, void *context) {
  epilogue *job = context;
  evaluation e = launch_evaluation(job->generator, b);
  const ir_node *anchor = e.step->anchor;
  const kir_memory *shares = kir_buffer(b->k, job->shares, ir_dtype(anchor), false);
  kir_value *share =
      kir_load(b->k, shares, share_offset(&e, anchor, at[ir_rank(anchor)], at), NULL);
  evaluate_members(
      &e, &(member_plan){ir_shape(anchor), recipe_reduce(b, 0, OP_ADD, share), .after_row = true},
      at);
}

static void finish_shared_sum(generator *g, epilogue *job, int64_t parts) {
  const ir_node *anchor = g->step->anchor;
  int rank = ir_rank(anchor);
  int64_t tasks =
      launch_tasks_for(g, (rows_cost(g) + 3.0 * (double)parts) * (double)ir_count(anchor));
  tiling t =
      rows_tile(ir_shape(anchor), sched_value_of(g->block, anchor)->minor, axes_all(rank), tasks);
  nest_spec spec = {rank + 1, .reduced = axes_one(rank), .describe = describe_shared_epilogue,
                    .context = job};
  spec.box[rank] = span_of(parts);
  rows_launch(g, &t, &spec);
}

// Side sums have a partial result for each block along the axes that they reduce.
static int64_t number_side_part(kir_function *k, const generator *g, const contraction *c,
                                const kir_index *numbers, kir_index *out_part) {
  int64_t parts = 1;
  *out_part = kir_fixed(0);
  for (int i = 0; i < c->count; i++) {
    const con_axis *axis = &c->axes[i];
    if (con_is_summed(axis) || !axes_has(g->step->reduced, axis->moves[OUT].dim)) continue;
    *out_part = kir_add_scaled(k, *out_part, numbers[i], parts);
    parts *= ceil_div(axis->extent, axis->block);
  }
  return parts;
}

void generate_contraction(generator *g) {
  const ir_node *anchor = g->step->anchor;
  contraction c = contraction_plan(g);
  int packed = contraction_pack_right(g, &c);

  tiling blocks = contraction_task_tiling(&c);
  kir_index task, numbers[TILING_MAX_AXES];
  kir_function *k = launch_begin(g, c.parts * tiling_blocks(&blocks), c.parallel, &task);
  tiles *t = ARENA_NEW(k->arena, tiles, 1);
  *t = (tiles){k, &c};
  kir_index part = kir_div(k, task, tiling_blocks(&blocks));
  tiling_locate(k, &blocks, task, t->spans, numbers);

  epilogue job = {g, contraction_box(k, &c, OUT, t->spans), {ir_shape(anchor), .part = part}, -1};
  t->places[OUT] = job.results->place;
  t->places[RIGHT] = contraction_find_right(g, k, &c, packed);
  emit_sum(g, t, part);

  int64_t side_parts = g->step->reduced ? number_side_part(k, g, &c, numbers, &job.plan.part) : 0;
  if (side_parts) job.plan.partials = launch_partials(g, side_parts);
  if (c.parts > 1) job.shares = launch_workspace(g, c.dtype, c.parts * ir_count(anchor), false);
  emit_epilogue(k, &job);
  launch_end(g, k, false);

  if (side_parts) rows_finish(g, job.plan.partials, side_parts);
  if (c.parts > 1) finish_shared_sum(g, &job, c.parts);
}
