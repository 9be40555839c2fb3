// Attention for a few queries, as in decoding, which reads each key and value once, where it lies.
// A task takes the rows of all the heads that share those, and a part of the keys:
//
//   for each of its blocks of keys, up to the position:
//     S = Q K'                                 a tile of rows at a time
//     P = exp(scale * S + bias - peak)         the peak being a row's highest score so far
//     O = O * exp(old peak - peak) + P V       a tile of rows at a time
//
// Blocks go to the parts in turn, so those are even at any position. A second launch joins them.
#include "codegen/cpu/scores.h"

#include <math.h>

// Keys in a block. More spread the cost of rescaling; fewer stay in the nearest cache, and split
// more evenly.
#define KEY_BLOCK 128
// The most rows that share one load of a key or a value. Each keeps its sum in registers.
#define MAX_TILE_ROWS 8
// Keys are split no further once each core has this many tasks, though those don't come out even.
#define TASKS_A_CORE 4

typedef struct decoding {
  attention_unit *unit;
  attention_parts parts;
  int64_t depth, width, block; // of a key and of a value; keys in a block
  int64_t tile, tiles;         // rows in one, and how many. Past the last row, that is repeated
  // In scratch, by row.
  const kir_memory *queries, *weights, *shrinks, *partials[PARTIALS];
  kir_index part, first_key, first_row; // of the task, the block and the tile
} decoding;

static kir_index in_row(kir_function *k, kir_index row, int64_t length, kir_index column) {
  return kir_add_scaled(k, column, row, length);
}

static kir_index real_row(const decoding *d, kir_index row) {
  return kir_min(d->unit->k, row, kir_fixed(d->unit->rows - 1));
}

static void emit(decoding *d, void (*describe)(recipe *b, const kir_index *at, void *context),
                 span outer, span inner, ir_axes reduced) {
  nest_emit(d->unit->k,
            &(nest_spec){2, {outer, inner}, reduced, .describe = describe, .context = d});
}

// ---- Before the first block: at [row, feature] ----

static void describe_query(recipe *b, const kir_index *at, void *context) {
  const decoding *d = context;
  recipe_store(b, 0, d->queries, in_row(b->k, at[0], d->depth, at[1]),
               scores_row_value(d->unit, b, d->unit->of.q, real_row(d, at[0]), at[1]));
}

static void describe_no_sums(recipe *b, const kir_index *at, void *context) {
  const decoding *d = context;
  recipe_store(b, 0, d->partials[PARTIAL_SUMS], in_row(b->k, at[0], d->width, at[1]),
               kir_real(b->k, d->weights->dtype, 0));
}

static void describe_no_scores(recipe *b, const kir_index *at, void *context) {
  const decoding *d = context;
  recipe_store(b, 0, d->partials[PARTIAL_PEAK], at[0],
               kir_real(b->k, d->weights->dtype, -INFINITY));
  recipe_store(b, 0, d->partials[PARTIAL_TOTAL], at[0], kir_real(b->k, d->weights->dtype, 0));
}

// ---- A block ----

// At [key, feature], over the features.
static void describe_products(recipe *b, const kir_index *at, void *context) {
  const decoding *d = context;
  kir_function *k = b->k;
  kir_value *key =
      scores_key_value(d->unit, b, d->unit->of.k, kir_add_scaled(k, d->first_key, at[0], 1), at[1]);
  for (int64_t r = 0; r < d->tile; r++) {
    kir_index row = kir_plus(d->first_row, r);
    kir_value *q = kir_load(k, d->queries, in_row(k, row, d->depth, at[1]), NULL);
    recipe_store(b, RECIPE_AFTER_ROW, d->weights, in_row(k, row, d->block, at[0]),
                 recipe_reduce(b, 0, OP_ADD, attention_math(k, OP_MUL, q, key)));
  }
}

// At [row, key], over the keys.
static void describe_weights(recipe *b, const kir_index *at, void *context) {
  const decoding *d = context;
  kir_function *k = b->k;
  const kir_memory *peaks = d->partials[PARTIAL_PEAK], *totals = d->partials[PARTIAL_TOTAL];
  kir_index place = in_row(k, at[0], d->block, at[1]);
  kir_value *x = scores_finish(d->unit, b, kir_load(k, d->weights, place, NULL), real_row(d, at[0]),
                               kir_add_scaled(k, d->first_key, at[1], 1));
  x = recipe_keep(b, 0, x);
  kir_value *old_peak = kir_load(k, peaks, at[0], NULL);
  kir_value *peak = recipe_reduce(b, 0, OP_MAX, attention_math(k, OP_MAX, x, old_peak));
  kir_value *weight = attention_weight(k, x, peak), *shrink = attention_weight(k, old_peak, peak);
  kir_value *earlier = attention_math(k, OP_MUL, kir_load(k, totals, at[0], NULL), shrink);
  kir_value *total = attention_math(k, OP_ADD, earlier, recipe_reduce(b, 1, OP_ADD, weight));
  recipe_store(b, 1, d->weights, place, weight);
  recipe_store(b, RECIPE_AFTER_ROW, peaks, at[0], peak);
  recipe_store(b, RECIPE_AFTER_ROW, totals, at[0], total);
  recipe_store(b, RECIPE_AFTER_ROW, d->shrinks, at[0], shrink);
}

// At [key, feature], over the keys.
static void describe_sums(recipe *b, const kir_index *at, void *context) {
  const decoding *d = context;
  kir_function *k = b->k;
  const kir_memory *sums = d->partials[PARTIAL_SUMS];
  kir_value *value =
      scores_key_value(d->unit, b, d->unit->of.v, kir_add_scaled(k, d->first_key, at[0], 1), at[1]);
  for (int64_t r = 0; r < d->tile; r++) {
    kir_index row = kir_plus(d->first_row, r), place = in_row(k, row, d->width, at[1]);
    kir_value *weight = kir_load(k, d->weights, in_row(k, row, d->block, at[0]), NULL);
    kir_value *sum = recipe_reduce(b, 0, OP_ADD, attention_math(k, OP_MUL, weight, value));
    kir_value *earlier = attention_math(k, OP_MUL, kir_load(k, sums, place, NULL),
                                        kir_load(k, d->shrinks, row, NULL));
    recipe_store(b, RECIPE_AFTER_ROW, sums, place, attention_math(k, OP_ADD, earlier, sum));
  }
}

static void loop_over_tiles(decoding *d) {
  kir_function *k = d->unit->k;
  d->first_row = kir_add_scaled(k, kir_fixed(0), kir_loop(k, kir_fixed(d->tiles)), d->tile);
}

static void emit_block(decoding *d) {
  const attention_unit *u = d->unit;
  kir_function *k = u->k;
  kir_index left = kir_max(k, kir_add_scaled(k, u->end, d->first_key, -1), kir_fixed(1));
  span keys = span_of(d->block);
  keys.count = kir_min(k, keys.count, left);
  span_allow(&keys, (u->of.keys - 1) % d->block + 1);
  for (int64_t count = 1; u->of.position && count < d->block; count++) span_allow(&keys, count);
  span scored = u->of.position ? scores_whole_vectors(u, d->first_key, keys.count, d->block) : keys;

  loop_over_tiles(d);
  emit(d, describe_products, keys, span_of(d->depth), axes_one(1));
  kir_end(k);
  emit(d, describe_weights, span_of(d->tiles * d->tile), scored, axes_one(1));
  loop_over_tiles(d);
  emit(d, describe_sums, keys, span_of(d->width), axes_one(0));
  kir_end(k);
}

// ---- After the last block: at [row, feature] ----

static kir_value *partial(const decoding *d, attention_partial what, const kir_index *at) {
  kir_function *k = d->unit->k;
  return kir_load(k, d->partials[what],
                  what == PARTIAL_SUMS ? in_row(k, at[0], d->width, at[1]) : at[0], NULL);
}

static void describe_result(recipe *b, const kir_index *at, void *context) {
  const decoding *d = context;
  const ir_node *node = d->unit->node;
  evaluation e = launch_evaluation(d->unit->generator, b);
  kir_index to[PLAN_MAX_RANK];
  attention_at_row(d->unit, at[0], at[1], to);
  kir_value *factor = attention_factor(b->k, node, partial(d, PARTIAL_TOTAL, at));
  kir_value *x = attention_math(b->k, OP_MUL, partial(d, PARTIAL_SUMS, at), factor);
  recipe_store(b, 0, evaluate_memory(&e, node), evaluate_offset(&e, node, to), x);
}

static void leave(recipe *b, const decoding *d, attention_partial what, const kir_index *at) {
  attention_place to = attention_partial_at(&d->parts, what, d->part, at[0], at[1]);
  recipe_store(b, 0, to.memory, to.index, partial(d, what, at));
}

static void describe_left_sums(recipe *b, const kir_index *at, void *context) {
  leave(b, context, PARTIAL_SUMS, at);
}

static void describe_left_scores(recipe *b, const kir_index *at, void *context) {
  leave(b, context, PARTIAL_PEAK, at);
  leave(b, context, PARTIAL_TOTAL, at);
}

// ---- A task ----

static void emit_task(decoding *d) {
  const attention_unit *u = d->unit;
  kir_function *k = u->k;
  plan_dtype dtype = ir_dtype(u->node);
  span padded = span_of(d->tiles * d->tile), rows = span_of(u->rows), features = span_of(d->width);
  d->queries = kir_scratch(k, dtype, padded.most * d->depth);
  d->weights = kir_scratch(k, dtype, padded.most * d->block);
  d->shrinks = kir_scratch(k, dtype, padded.most);
  for (attention_partial what = 0; what < PARTIALS; what++)
    d->partials[what] = kir_scratch(k, dtype, padded.most * (what == PARTIAL_SUMS ? d->width : 1));
  emit(d, describe_query, padded, span_of(d->depth), 0);
  emit(d, describe_no_sums, padded, features, 0);
  emit(d, describe_no_scores, padded, span_of(1), 0);

  kir_index blocks = kir_div(k, kir_plus(u->end, d->block - 1), d->block);
  kir_index turn = kir_loop(k, attention_share(k, blocks, d->part, d->parts.count));
  d->first_key =
      kir_add_scaled(k, kir_fixed(0), kir_add_scaled(k, d->part, turn, d->parts.count), d->block);
  emit_block(d);
  kir_end(k);

  emit(d, d->parts.count == 1 ? describe_result : describe_left_sums, rows, features, 0);
  if (d->parts.count > 1) emit(d, describe_left_scores, rows, span_of(1), 0);
}

// The fewest that give every core as many tasks.
static int64_t count_parts(const attention_unit *u, int64_t wanted, int64_t blocks) {
  int64_t cores = min_i64(u->generator->kernels->target->cores, wanted), parts = 1;
  while (parts < blocks && u->count * parts % cores && u->count * parts < TASKS_A_CORE * cores)
    parts++;
  return parts;
}

void generate_few_queries(attention_unit *u) {
  generator *g = u->generator;
  decoding *d = ARENA_NEW(g->schedule->arena, decoding, 1);
  *d = (decoding){u, .depth = ir_dim(u->of.q, -1), .width = ir_dim(u->of.v, -1),
                  .block = min_i64(KEY_BLOCK, u->of.keys),
                  .tiles = ceil_div(u->rows, MAX_TILE_ROWS)};
  d->tile = ceil_div(u->rows, d->tiles);
  int64_t wanted = launch_tasks_for(g, (double)(u->count * u->rows) * (double)u->of.keys *
                                           (double)(SOFTMAX_WORK + 2 * (d->depth + d->width)));
  d->parts = attention_parts_new(u, count_parts(u, wanted, ceil_div(u->of.keys, d->block)));

  kir_index task;
  kir_function *k = launch_begin(g, u->count * d->parts.count, wanted > 1, &task);
  attention_enter(u, k, kir_div(k, task, d->parts.count));
  d->part = kir_mod(k, task, d->parts.count);
  emit_task(d);
  launch_end(g, k, false);
  if (d->parts.count == 1) return;

  plan_shape shape = attention_join_shape(&d->parts);
  tiling t = rows_tile(&shape, -1, axes_one(1),
                       launch_tasks_for(g, SOFTMAX_WORK * (double)shape_count(&shape)));
  rows_launch(g, &t,
              &(nest_spec){shape.rank, .reduced = axes_one(0), .describe = describe_attention_join,
                           .context = &d->parts});
}
