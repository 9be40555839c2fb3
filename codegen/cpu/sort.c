// Argsort. A task copies a *tile* of a line into its scratch, and sorts it with a network. If few
// of the items are wanted, the network is small: the tile comes a chunk at a time, and the network
// gets only those items that beat the best so far.
// The tiles of a longer line are then merged in pairs, a launch for each round; but if most of such
// a line is wanted, it is sorted by digits.
#include "codegen/cpu/generator.h"
#include "codegen/cpu/sort_network.h"
#include "codegen/cpu/sort_radix.h"

// A network's steps for each item grow with its size, and it must stay in L2. At this size,
// doubling it costs about what a round of merging does.
#define MAX_TILE 16384
// Lines this short take a lane each.
#define MAX_LINE_IN_LANE 256
// A network that picks items has room for this many times as many, and for at least this many
// vectors. It runs when it is full: a larger one less often, but for longer.
#define ROOM_FACTOR 3
#define MIN_ROWS 4
// A chunk stays in L1. A tile is at least this many times the room, or its first items, which all
// beat the best so far, would be most of the work.
#define CHUNK 2048
#define MIN_ROOMS_A_TILE 64
// A task merges this many items, after a search for where they start.
#define SEGMENT 8192
// In the units of launch_tasks_for: an item's share of one step of a network, and of a merge.
#define STEP_COST 4
#define MERGE_COST 128

typedef struct sorter {
  generator *generator;
  const ir_node *node;
  int axis;
  plan_shape lines; // the operand's shape, with 1 along the axis
  int64_t length, keep, tile;
  int64_t chunk; // how many items wait behind the network; 0 if it has the whole tile
  sort_network network;
  span box[2];     // the lines in the scratch, and the tile's positions
  kir_index first; // the position that belongs at the start of the scratch
  kir_index part;  // the tile's number in its line
  sort_list list;  // what the launch writes, unless that is one run: the result
} sorter;

static bool is_result(const sort_list *list) { return list->run >= list->length; }

static void locate(const sorter *s, kir_function *k, kir_index line, kir_index position,
                   kir_index *out_at) {
  kir_unflatten(k, line, &s->lines, out_at);
  out_at[s->axis] = position;
}

static kir_index place_in_result(const sorter *s, evaluation *e, kir_index line, kir_index rank) {
  kir_index at[PLAN_MAX_RANK];
  locate(s, e->recipe->k, line, rank, at);
  return evaluate_offset(e, s->node, at);
}

static kir_index place_in_list(kir_function *k, const sort_list *list, kir_index line,
                               kir_index run, kir_index rank) {
  return kir_add_scaled(k, kir_add_scaled(k, rank, run, list->run), line, list->length);
}

static void advance(kir_function *k, kir_value *variable, kir_value *condition) {
  kir_set(k, variable,
          kir_binary(k, OP_ADD, kir_get(k, variable), kir_convert(k, condition, PLAN_U32)));
}

// ---- A tile ----

// At [line, position].
static void describe_filling(recipe *b, const kir_index *at, void *context) {
  const sorter *s = context;
  kir_function *k = b->k;
  evaluation e = launch_evaluation(s->generator, b);
  kir_index from[PLAN_MAX_RANK];
  locate(s, k, at[0], at[1], from);
  kir_index lane = kir_add_scaled(k, at[0], s->box[0].origin, -1);
  kir_index position = kir_add_scaled(k, at[1], s->first, -1);
  kir_index to = kir_add_scaled(k, lane, position, s->network.lanes_apart ? s->network.lanes : 1);
  sort_describe_store(b, s->network.items, to, sort_item_at(&e, from));
}

// At [line, rank].
static void describe_emptying(recipe *b, const kir_index *at, void *context) {
  const sorter *s = context;
  kir_function *k = b->k;
  evaluation e = launch_evaluation(s->generator, b);
  kir_index lane = kir_add_scaled(k, at[0], s->box[0].origin, -1);
  kir_index from = kir_add_scaled(k, network_place(&s->network, at[1]), lane, 1);
  sort_item item = sort_load(k, s->network.items, from, NULL);
  if (is_result(&s->list))
    recipe_store(b, 0, evaluate_memory(&e, s->node), place_in_result(s, &e, at[0], at[1]),
                 sort_position(k, item));
  else
    sort_describe_store(b, sort_array_of(k, &s->list, true),
                        place_in_list(k, &s->list, at[0], s->part, at[1]), item);
}

static void run_nest(sorter *s, span along, void (*describe)(recipe *, const kir_index *, void *)) {
  nest_emit(
      s->network.k,
      &(nest_spec){2, {s->box[0], along}, .describe = describe, .context = s, .narrow = true});
}

static int64_t room_of(const sort_network *n) { return n->rows * n->lanes; }

// The rows from `end` on, which the `positions` don't fill, get items that come last.
static void fill(sorter *s, span positions, kir_index end) {
  const sort_network *n = &s->network;
  kir_function *k = n->k;
  kir_index full = kir_div(k, end, n->lanes_apart ? 1 : n->lanes);
  kir_index left = kir_add_scaled(k, kir_fixed(n->rows + s->chunk / n->lanes), full, -1);
  kir_index row = kir_add_scaled(k, full, kir_loop(k, left), 1);
  sort_store(k, n->items, kir_add_scaled(k, kir_lanes(k, n->lanes), row, n->lanes),
             sort_last_item(k, s->list.has_pairs));
  kir_end(k);
  run_nest(s, positions, describe_filling);
}

// The tile's first chunk comes with the items that the network starts from.
static void fill_chunk(sorter *s, kir_index number) {
  kir_function *k = s->network.k;
  const span *tile = &s->box[1];
  int64_t room = room_of(&s->network);
  kir_index skipped = kir_add_scaled(k, kir_fixed(0), kir_min(k, number, kir_fixed(1)), room);
  kir_index left = kir_max(k, kir_add_scaled(k, tile->count, number, -s->chunk), kir_fixed(0));
  kir_index end = kir_min(k, left, kir_fixed(room + s->chunk));
  s->first = kir_add_scaled(k, tile->origin, number, s->chunk);
  span positions = {kir_add_scaled(k, s->first, skipped, 1), kir_add_scaled(k, end, skipped, -1),
                    .least = INT64_MAX};
  for (int i = 0; i < 2; i++) {
    int64_t count = i ? tile->most : tile->least;
    span_allow(&positions, min_i64(count, room + s->chunk));
    if (count > room + s->chunk) span_allow(&positions, (count - room - 1) % s->chunk + 1);
    if (count > room + 2 * s->chunk) span_allow(&positions, s->chunk);
  }
  fill(s, positions, end);
}

// Those of a row's items that come before the last wanted one take the places of unwanted ones.
static void offer_row(const sorter *s, kir_index first, kir_value *used) {
  const sort_network *n = &s->network;
  kir_function *k = n->k;
  sort_item bar = sort_load(k, n->items, network_place(n, kir_fixed(s->keep - 1)), NULL);
  sort_item row = sort_load(k, n->items, kir_add_scaled(k, first, kir_lanes(k, n->lanes), 1), NULL);
  kir_if(k, kir_any(k, sort_is_before(k, row, bar)));
  kir_index lane = kir_loop(k, kir_fixed(n->lanes));
  sort_item item = sort_load(k, n->items, kir_add_scaled(k, first, lane, 1), NULL);
  kir_value *next = kir_get(k, used);
  sort_store(k, n->items, network_place(n, kir_mod(k, kir_index_of(k, next), room_of(n))), item);
  advance(k, used, sort_is_before(k, item, bar));
  kir_end(k);
  kir_end(k);
}

// The network runs when it has no room for another row, and after the last.
static void pick(sorter *s) {
  const sort_network *n = &s->network;
  kir_function *k = n->k;
  int64_t room = room_of(n), rows = s->chunk / n->lanes;
  kir_index rest = kir_max(k, kir_plus(s->box[1].count, -room), kir_fixed(1));
  kir_index chunks = kir_div(k, kir_plus(rest, s->chunk - 1), s->chunk);
  kir_value *used = kir_var(k, kir_int(k, PLAN_U32, room));
  kir_index chunk = kir_loop(k, chunks);
  fill_chunk(s, chunk);

  kir_index later_chunks =
      kir_min(k, kir_add_scaled(k, kir_plus(chunks, -1), chunk, -1), kir_fixed(1));
  kir_index row = kir_loop(k, kir_add_scaled(k, kir_fixed(rows + 1), later_chunks, -1));
  kir_value *is_full =
      kir_binary(k, OP_LT, kir_int(k, PLAN_U32, room - n->lanes), kir_get(k, used));
  kir_value *is_past =
      kir_binary(k, OP_LE, kir_int(k, PLAN_I64, rows), kir_index_value(k, row, PLAN_I64));
  kir_if(k, kir_binary(k, OP_OR, is_full, is_past));
  network_sort(n);
  kir_set(k, used, kir_int(k, PLAN_U32, s->keep));
  kir_end(k);
  kir_if(k, kir_binary(k, OP_XOR, is_past, kir_int(k, PLAN_BOOL, 1)));
  offer_row(s, kir_add_scaled(k, kir_fixed(room), row, n->lanes), used);
  kir_end(k);
  kir_end(k);
  kir_end(k);
}

static int64_t tasks_for(const sorter *s, int64_t sorted) {
  int phases = __builtin_ctzll((uint64_t)sort_power_of_two(sorted)) + 2;
  double cost = rows_cost(s->generator) + STEP_COST * phases * phases / 2.0;
  return launch_tasks_for(s->generator, cost * (double)ir_count(s->node->inputs[0]));
}

static void sort_tiles(sorter *s) {
  generator *g = s->generator;
  sort_network *n = &s->network;
  int64_t lines = s->list.lines, group = min_i64(n->lanes_apart ? n->lanes : 1, lines);
  int64_t tasks = tasks_for(s, s->chunk ? s->keep : s->tile);
  tiling t = {.count = 0};
  tiling_add(&t, 0, lines,
             tiling_even_block(lines, ceil_div(tasks, ceil_div(s->length, s->tile)), group));
  tiling_add(&t, 1, s->length, s->tile);

  kir_index task, numbers[2];
  kir_function *k = n->k = launch_begin(g, tiling_blocks(&t), tasks > 1, &task);
  n->items.keys = kir_scratch(k, PLAN_I64, room_of(n) + s->chunk);
  if (s->list.has_pairs) n->items.positions = kir_scratch(k, PLAN_I64, room_of(n) + s->chunk);
  tiling_locate(k, &t, task, s->box, numbers);
  s->part = numbers[1];

  span own = s->box[0], *some = &s->box[0];
  kir_index turn = kir_loop(k, kir_div(k, kir_plus(own.count, group - 1), group));
  *some = span_of(group);
  some->origin = kir_add_scaled(k, own.origin, turn, group);
  if (lines % group) {
    some->count = kir_min(k, some->count, kir_add_scaled(k, own.count, turn, -group));
    span_allow(some, lines % group);
  }
  if (s->chunk) {
    pick(s);
  } else {
    s->first = s->box[1].origin;
    fill(s, s->box[1], s->box[1].count);
    network_sort(n);
  }
  run_nest(s, span_of(s->list.run), describe_emptying);
  kir_end(k);
  launch_end(g, k, false);
}

// ---- Merging ----

typedef struct run {
  sort_array items;
  kir_index start, count; // the count may be negative
} run;

static run run_of(kir_function *k, const sort_list *list, kir_index line, kir_index number) {
  kir_index left = kir_add_scaled(k, kir_fixed(list->length), number, -list->run);
  return (run){sort_array_of(k, list, false), place_in_list(k, list, line, number, kir_fixed(0)),
               kir_min(k, left, kir_fixed(list->run))};
}

// Past its end, a run has items that come last.
static sort_item item_of(kir_function *k, const run *r, kir_index i) {
  kir_value *exists =
      kir_binary(k, OP_LT, kir_index_value(k, i, PLAN_I64), kir_index_value(k, r->count, PLAN_I64));
  sort_item item = sort_load(k, r->items, kir_add_scaled(k, r->start, i, 1), exists);
  return sort_select(k, exists, item, sort_last_item(k, item.position));
}

// How many of the merger's first `count` items come from a: the most for which a's last comes
// before b's next.
static kir_index share_of(kir_function *k, const run *a, const run *b, kir_index count) {
  if (kir_most(&count) == 0) return count;
  int bits = 64 - __builtin_clzll((uint64_t)kir_most(&count));
  kir_value *share = kir_var(k, kir_int(k, PLAN_I64, 0));
  kir_index bit = kir_add_scaled(k, kir_fixed(bits - 1), kir_loop(k, kir_fixed(bits)), -1);
  kir_value *step =
      kir_binary(k, OP_SHL, kir_int(k, PLAN_I64, 1), kir_index_value(k, bit, PLAN_I64));
  kir_value *before = kir_get(k, share);
  kir_index tried = evaluate_clamped(k, kir_binary(k, OP_ADD, before, step), kir_most(&count));
  tried = kir_min(k, tried, count);
  sort_item last = item_of(k, a, kir_max(k, kir_plus(tried, -1), kir_fixed(0)));
  sort_item next = item_of(k, b, kir_add_scaled(k, count, tried, -1));
  kir_set(
      k, share,
      kir_select(k, sort_is_before(k, last, next), kir_index_value(k, tried, PLAN_I64), before));
  kir_end(k);
  return kir_min(k, evaluate_clamped(k, kir_get(k, share), kir_most(&count)), count);
}

// The `ranks` of one pair of runs.
static void merge_segment(const sorter *s, kir_function *k, const sort_list *from, kir_index line,
                          kir_index pair, span ranks) {
  kir_index number = kir_add_scaled(k, kir_fixed(0), pair, 2);
  run a = run_of(k, from, line, number), b = run_of(k, from, line, kir_plus(number, 1));
  kir_index first_of_a = share_of(k, &a, &b, ranks.origin);
  kir_index first_of_b = kir_add_scaled(k, ranks.origin, first_of_a, -1);
  kir_index left = kir_add_scaled(k, kir_fixed(s->list.length), pair, -s->list.run);
  kir_value *i = kir_var(k, kir_int(k, PLAN_U32, 0)), *j = kir_var(k, kir_int(k, PLAN_U32, 0));

  kir_index turn = kir_loop(k, kir_min(k, ranks.count, kir_add_scaled(k, left, ranks.origin, -1)));
  kir_index rank = kir_add_scaled(k, ranks.origin, turn, 1);
  sort_item x = item_of(k, &a, kir_add_scaled(k, first_of_a, kir_index_of(k, kir_get(k, i)), 1));
  sort_item y = item_of(k, &b, kir_add_scaled(k, first_of_b, kir_index_of(k, kir_get(k, j)), 1));
  kir_value *takes_x = sort_is_before(k, x, y);
  advance(k, i, takes_x);
  advance(k, j, kir_binary(k, OP_XOR, takes_x, kir_int(k, PLAN_BOOL, 1)));
  sort_item item = sort_select(k, takes_x, x, y);
  evaluation e = launch_evaluation(s->generator, &(recipe){k});
  if (is_result(&s->list))
    kir_store(k, evaluate_memory(&e, s->node), place_in_result(s, &e, line, rank),
              sort_position(k, item));
  else
    sort_store(k, sort_array_of(k, &s->list, true), place_in_list(k, &s->list, line, pair, rank),
               item);
  kir_end(k);
}

static void merge(const sorter *s, const sort_list *from) {
  generator *g = s->generator;
  const sort_list *to = &s->list;
  tiling t = {.count = 0};
  tiling_add(&t, 0, to->lines, 1);
  tiling_add(&t, 1, ceil_div(to->length, to->run), 1);
  tiling_add(&t, 2, to->run, SEGMENT);
  kir_index task;
  span box[3];
  bool is_parallel = launch_tasks_for(g, MERGE_COST * (double)(to->lines * to->length)) > 1;
  kir_function *k = launch_begin(g, tiling_blocks(&t), is_parallel, &task);
  tiling_locate(k, &t, task, box, NULL);
  merge_segment(s, k, from, box[0].origin, box[1].origin, box[2]);
  launch_end(g, k, false);
}

// ---- Choosing ----

static void plan_tiles(sorter *s) {
  sort_network *n = &s->network;
  n->lanes = s->generator->kernels->target->vector_bytes / (int)sizeof(int64_t);
  int64_t least = (int64_t)MIN_ROWS * n->lanes;
  int64_t room = sort_power_of_two(max_i64(ROOM_FACTOR * s->keep, least));
  s->tile = min_i64(s->length, MAX_TILE);
  if (2 * room < s->length && room <= MAX_TILE) {
    int64_t wanted = ceil_div(tasks_for(s, s->keep), shape_count(&s->lines));
    int64_t tiles = min_i64(wanted, ceil_div(s->length, MIN_ROOMS_A_TILE * room));
    s->tile = min_i64(round_up(ceil_div(s->length, tiles), CHUNK), s->length);
    int64_t rest = s->tile - room;
    s->chunk = round_up(ceil_div(rest, ceil_div(rest, CHUNK)), (int64_t)2 * n->lanes);
    n->rows = room / n->lanes;
    return;
  }
  n->lanes_apart = s->length <= MAX_LINE_IN_LANE &&
                   (2 * shape_count(&s->lines) >= n->lanes || s->length <= n->lanes);
  n->rows = max_i64(sort_power_of_two(s->tile) / (n->lanes_apart ? 1 : n->lanes), 2);
}

static void set_list(sorter *s, sort_list shape) {
  s->list = is_result(&shape) ? shape : sort_list_new(s->generator, shape);
}

void generate_sort(generator *g) {
  const ir_node *node = g->step->anchor;
  int axis = (int)node->attrs->axis;
  sorter s = {g, node, axis, *ir_shape(node), ir_dim(node->inputs[0], axis), node->attrs->count};
  s.lines.dims[axis] = 1;
  plan_tiles(&s);
  if (!s.chunk && s.tile < s.length && s.length <= INT32_MAX) {
    sort_by_digits(g);
    return;
  }
  int64_t kept = min_i64(s.keep, s.tile);
  set_list(&s, (sort_list){PLAN_I64, sort_needs_pairs(node), shape_count(&s.lines),
                           kept * ceil_div(s.length, s.tile), kept});
  sort_tiles(&s);
  while (!is_result(&s.list)) {
    sort_list from = s.list;
    set_list(&s, sort_list_merged(from, 2, s.keep));
    merge(&s, &from);
  }
}
