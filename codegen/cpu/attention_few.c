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
// A tile has up to this many rows and keys, which share each load of the other, and keeps a sum for
// each pair in registers.
#define MAX_TILE 4
// How far ahead keys are fetched.
#define KEYS_AHEAD 16
// Keys are split no further once each core has this many tasks, though those don't come out even.
#define TASKS_A_CORE 4

// The elements of k or v, at [key, feature].
typedef struct source {
  recipe recipe;
  kir_value *element;
} source;

typedef struct decoding {
  attention_unit *unit;
  attention_parts parts;
  int64_t depth, width, block; // of a key and of a value; keys in a block
  int64_t stride;              // of a row's weights
  int64_t tile, tiles;         // rows in one, and how many. Past the last row, that is repeated
  source keys, values;
  // In scratch, by row.
  const kir_memory *queries, *weights, *shrinks, *partials[PARTIALS];
  kir_index part, first_key; // of the task, and of the block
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

// ---- Keys and values, as vectors of features ----

static void describe_source(const attention_unit *u, const ir_node *node, source *out) {
  kir_function *k = u->k;
  recipe *b = &out->recipe;
  *b = (recipe){k, kir_template(k), .passes = 1};
  b->axes[0] = kir_axis(k, 0, ir_dim(node, -2));
  b->axes[1] = kir_axis(k, 1, ir_dim(node, -1));
  out->element =
      scores_key_value(u, b, node, kir_index_of(k, b->axes[0]), kir_index_of(k, b->axes[1]));
  kir_end(k);
}

static kir_value *read_source(const source *s, kir_index key, kir_index features) {
  instance in = instance_new(&s->recipe, (kir_index[]){key, features});
  return kir_splat(s->recipe.k, instance_value(&in, s->element), kir_index_lanes(&features));
}

// Fetches a key's features from each array that has them side by side.
static void prefetch_source(const source *s, kir_index key) {
  const recipe *b = &s->recipe;
  instance in = instance_new(b, (kir_index[]){key, kir_fixed(0)});
  VEC_EACH (each, b->block->values) {
    const kir_value *v = *each;
    if (v->op != KIR_LOAD || !kir_scale_of(v->index, b->axes[0]) ||
        kir_scale_of(v->index, b->axes[1]) != 1)
      continue;
    int64_t line = MEM_ALIGNMENT / (int64_t)plan_dtype_size(v->dtype);
    for (int64_t at = 0; at <= b->axes[1]->most; at += line)
      kir_prefetch(b->k, v->memory, kir_plus(instance_index(&in, v->index), at));
  }
}

static kir_index real_key(const decoding *d, kir_index key) {
  return kir_min(d->unit->k, key, kir_fixed(d->unit->of.keys - 1));
}

// ---- A block ----

// The greatest power of two that divides `count`, up to `most`.
static int largest_factor(int64_t count, int64_t most) {
  int factor = 1;
  while (2 * factor <= most && count % (2 * factor) == 0) factor *= 2;
  return factor;
}

static int lanes_for(const decoding *d, int64_t features) {
  return largest_factor(features, d->unit->k->target->vector_bytes /
                                      (int64_t)plan_dtype_size(d->weights->dtype));
}

// The most keys or vectors in a tile. Its rows and one of those take a register each too.
static int64_t room_in_tile(const decoding *d) {
  return min_i64((d->unit->k->target->registers - 1) / d->tile - 1, MAX_TILE);
}

static kir_index vector_at(kir_function *k, kir_index first, int lanes) {
  return kir_add_scaled(k, first, kir_lanes(k, lanes), 1);
}

static kir_value *no_sum(const decoding *d, int lanes) {
  kir_function *k = d->unit->k;
  return kir_var(k, kir_splat(k, kir_real(k, d->weights->dtype, 0), lanes));
}

static void add_product(kir_function *k, kir_value *sum, kir_value *a, kir_value *b) {
  kir_set(k, sum, kir_apply(k, OP_FMA, a, b, kir_get(k, sum)));
}

// Adds up the lanes of each vector. That of vector i ends in lane i % lanes of x[i / lanes].
static void add_lanes(kir_function *k, kir_value **x, int count, int lanes) {
  for (int bit = 1; bit < lanes; bit *= 2, count = (count + 1) / 2) {
    int own[KIR_MAX_LANES], partner[KIR_MAX_LANES];
    for (int i = 0; i < lanes; i++) {
      own[i] = (i & bit ? lanes : 0) + i;
      partner[i] = own[i] ^ bit;
    }
    for (int i = 0; i < count; i += 2) {
      kir_value *a = x[i], *b = x[min_i64(i + 1, count - 1)];
      x[i / 2] = kir_binary(k, OP_ADD, kir_shuffle(k, a, b, own, lanes),
                            kir_shuffle(k, a, b, partner, lanes));
    }
  }
}

// Opens a loop over the tiles of rows, and gives the first row of one.
static kir_index loop_over_tiles(const decoding *d) {
  kir_function *k = d->unit->k;
  return kir_add_scaled(k, kir_fixed(0), kir_loop(k, kir_fixed(d->tiles)), d->tile);
}

// S = Q K'. Meanwhile the block's values are fetched.
static void emit_products(const decoding *d, kir_index count) {
  kir_function *k = d->unit->k;
  int lanes = lanes_for(d, d->depth), rows = (int)d->tile, picks[MAX_TILE];
  int keys = largest_factor(lanes, room_in_tile(d));
  kir_index first = kir_add_scaled(k, kir_fixed(0),
                                   kir_loop(k, kir_div(k, kir_plus(count, keys - 1), keys)), keys);
  kir_index key[MAX_TILE];
  for (int j = 0; j < keys; j++) {
    key[j] = kir_plus(kir_add_scaled(k, d->first_key, first, 1), j);
    if (d->unit->of.keys % keys) key[j] = real_key(d, key[j]);
    prefetch_source(&d->values, key[j]);
    prefetch_source(&d->keys, real_key(d, kir_plus(key[j], KEYS_AHEAD)));
  }

  kir_index row = loop_over_tiles(d);
  kir_value *sums[MAX_TILE * MAX_TILE], *queries[MAX_TILE];
  for (int i = 0; i < rows * keys; i++) sums[i] = no_sum(d, lanes);
  kir_index features = vector_at(
      k, kir_add_scaled(k, kir_fixed(0), kir_loop(k, kir_fixed(d->depth / lanes)), lanes), lanes);
  for (int r = 0; r < rows; r++)
    queries[r] = kir_load(k, d->queries, in_row(k, kir_plus(row, r), d->depth, features), NULL);
  for (int j = 0; j < keys; j++) {
    kir_value *x = read_source(&d->keys, key[j], features);
    for (int r = 0; r < rows; r++) add_product(k, sums[r * keys + j], queries[r], x);
  }
  kir_end(k);

  for (int i = 0; i < rows * keys; i++) sums[i] = kir_get(k, sums[i]);
  add_lanes(k, sums, rows * keys, lanes);
  for (int r = 0; r < rows; r++) {
    kir_value *x = sums[r * keys / lanes];
    for (int j = 0; j < keys; j++) picks[j] = r * keys % lanes + j;
    kir_store(k, d->weights, in_row(k, kir_plus(row, r), d->stride, vector_at(k, first, keys)),
              lanes > 1 ? kir_shuffle(k, x, x, picks, keys) : x);
  }
  kir_end(k);
  kir_end(k);
}

// At [row, key], over the keys.
static void describe_weights(recipe *b, const kir_index *at, void *context) {
  const decoding *d = context;
  kir_function *k = b->k;
  const kir_memory *peaks = d->partials[PARTIAL_PEAK], *totals = d->partials[PARTIAL_TOTAL];
  kir_index place = in_row(k, at[0], d->stride, at[1]);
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

// O = O * shrink + P V.
static void emit_sums(const decoding *d, kir_index count) {
  kir_function *k = d->unit->k;
  const kir_memory *totals = d->partials[PARTIAL_SUMS];
  int lanes = lanes_for(d, d->width), rows = (int)d->tile;
  int vectors = largest_factor(d->width / lanes, room_in_tile(d)), step = vectors * lanes;
  kir_index row = loop_over_tiles(d);
  kir_index feature =
      kir_add_scaled(k, kir_fixed(0), kir_loop(k, kir_fixed(d->width / step)), step);
  kir_value *sums[MAX_TILE * MAX_TILE], *weights[MAX_TILE];
  for (int i = 0; i < rows * vectors; i++) sums[i] = no_sum(d, lanes);

  kir_index turn = kir_loop(k, count), key = kir_add_scaled(k, d->first_key, turn, 1);
  for (int r = 0; r < rows; r++)
    weights[r] = kir_load(k, d->weights, in_row(k, kir_plus(row, r), d->stride, turn), NULL);
  for (int v = 0; v < vectors; v++) {
    kir_value *x = read_source(&d->values, key, vector_at(k, kir_plus(feature, v * lanes), lanes));
    for (int r = 0; r < rows; r++) add_product(k, sums[r * vectors + v], weights[r], x);
  }
  kir_end(k);

  for (int i = 0; i < rows * vectors; i++) {
    kir_index own = kir_plus(row, i / vectors);
    kir_index at =
        in_row(k, own, d->width, vector_at(k, kir_plus(feature, i % vectors * lanes), lanes));
    kir_store(k, totals, at,
              kir_apply(k, OP_FMA, kir_load(k, totals, at, NULL),
                        kir_load(k, d->shrinks, own, NULL), kir_get(k, sums[i])));
  }
  kir_end(k);
  kir_end(k);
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

  emit_products(d, keys.count);
  emit(d, describe_weights, span_of(d->tiles * d->tile), scored, axes_one(1));
  emit_sums(d, keys.count);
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
  d->weights = kir_scratch(k, dtype, padded.most * d->stride);
  d->shrinks = kir_scratch(k, dtype, padded.most);
  for (attention_partial what = 0; what < PARTIALS; what++)
    d->partials[what] = kir_scratch(k, dtype, padded.most * (what == PARTIAL_SUMS ? d->width : 1));
  describe_source(u, u->of.k, &d->keys);
  describe_source(u, u->of.v, &d->values);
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
                  .block = min_i64(KEY_BLOCK, u->of.keys), .tiles = ceil_div(u->rows, MAX_TILE)};
  d->stride = round_up(d->block, MAX_TILE);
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
