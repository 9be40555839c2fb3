// Argsort. A task copies a *tile* of a line into its scratch, and sorts it with a network. If few
// of the items are wanted, the network is small, and sees only those that beat the best so far.
// The tiles of a longer line are then merged in pairs, a launch for each round.
#include "codegen/cpu/generator.h"
#include "codegen/cpu/sort_network.h"

// A network's steps for each item grow with its size, and it must stay in L2. At this size,
// doubling it costs about what a round of merging does.
#define MAX_TILE 16384
// Lines this short take a lane each.
#define MAX_LINE_IN_LANE 256
// A network that picks items has room for this many times as many, and for at least this many
// vectors. It runs when it is full: a larger one less often, but for longer.
#define ROOM_FACTOR 3
#define MIN_ROWS 4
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
  sort_network network;
  span box[2];    // the lines in the scratch, and their positions
  kir_index part; // the tile's number in its line
  sort_list list; // what the launch writes, unless that is one run: the result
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

// ---- A tile ----

// At [line, position].
static void describe_filling(recipe *b, const kir_index *at, void *context) {
  const sorter *s = context;
  kir_function *k = b->k;
  evaluation e = launch_evaluation(s->generator, b);
  kir_index from[PLAN_MAX_RANK];
  locate(s, k, at[0], at[1], from);
  kir_index lane = kir_add_scaled(k, at[0], s->box[0].origin, -1);
  kir_index position = kir_add_scaled(k, at[1], s->box[1].origin, -1);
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

static int64_t rows_of_tile(const sorter *s) {
  const sort_network *n = &s->network;
  return n->lanes_apart ? n->rows : max_i64(n->rows, ceil_div(s->tile, n->lanes));
}

// The rows that the tile doesn't fill get items that come last.
static void pad(const sorter *s) {
  const sort_network *n = &s->network;
  kir_function *k = n->k;
  kir_index full = kir_div(k, s->box[1].count, n->lanes_apart ? 1 : n->lanes);
  kir_index turn = kir_loop(k, kir_add_scaled(k, kir_fixed(rows_of_tile(s)), full, -1));
  kir_index row = kir_add_scaled(k, full, turn, 1);
  sort_store(k, n->items, kir_add_scaled(k, kir_lanes(k, n->lanes), row, n->lanes),
             sort_last_item(k, s->list.has_pairs));
  kir_end(k);
}

// The network has the tile's first rows. Items of the others that come before its last wanted one
// take the places of the unwanted ones, and when those run out it sorts again.
static void pick(const sorter *s) {
  const sort_network *n = &s->network;
  kir_function *k = n->k;
  int64_t room = n->rows * n->lanes, others = rows_of_tile(s) - n->rows;
  kir_value *used = kir_var(k, kir_int(k, PLAN_U32, room));
  kir_index turn = kir_loop(k, kir_fixed(others + 1));

  kir_value *is_full =
      kir_binary(k, OP_LT, kir_int(k, PLAN_U32, room - n->lanes), kir_get(k, used));
  kir_if(k, kir_binary(k, OP_OR, is_full, kir_within(k, turn, others, others + 1)));
  network_sort(n);
  kir_set(k, used, kir_int(k, PLAN_U32, s->keep));
  kir_end(k);

  kir_if(k, kir_within(k, turn, 0, others));
  kir_index first = kir_add_scaled(k, kir_fixed(room), turn, n->lanes);
  sort_item bar = sort_load(k, n->items, network_place(n, kir_fixed(s->keep - 1)), NULL);
  sort_item row = sort_load(k, n->items, kir_add_scaled(k, first, kir_lanes(k, n->lanes), 1), NULL);
  kir_if(k, kir_any(k, sort_is_before(k, row, bar)));
  kir_index lane = kir_loop(k, kir_fixed(n->lanes));
  sort_item item = sort_load(k, n->items, kir_add_scaled(k, first, lane, 1), NULL);
  kir_value *next = kir_get(k, used);
  sort_store(k, n->items, network_place(n, kir_mod(k, kir_index_of(k, next), room)), item);
  kir_set(k, used,
          kir_binary(k, OP_ADD, next, kir_convert(k, sort_is_before(k, item, bar), PLAN_U32)));
  kir_end(k);
  kir_end(k);
  kir_end(k);
  kir_end(k);
}

static void run_nest(sorter *s, span along, void (*describe)(recipe *, const kir_index *, void *)) {
  nest_emit(
      s->network.k,
      &(nest_spec){2, {s->box[0], along}, .describe = describe, .context = s, .narrow = true});
}

static void sort_tiles(sorter *s) {
  generator *g = s->generator;
  sort_network *n = &s->network;
  int64_t lines = s->list.lines, group = min_i64(n->lanes_apart ? n->lanes : 1, lines);
  bool picks = rows_of_tile(s) > n->rows;
  int phases = __builtin_ctzll((uint64_t)sort_power_of_two(picks ? s->keep : s->tile)) + 2;
  double cost = rows_cost(g) + STEP_COST * phases * phases / 2.0;
  int64_t tasks = launch_tasks_for(g, cost * (double)ir_count(s->node->inputs[0]));
  tiling t = {.count = 0};
  tiling_add(&t, 0, lines,
             tiling_even_block(lines, ceil_div(tasks, ceil_div(s->length, s->tile)), group));
  tiling_add(&t, 1, s->length, s->tile);

  kir_index task, numbers[2];
  kir_function *k = n->k = launch_begin(g, tiling_blocks(&t), tasks > 1, &task);
  n->items.keys = kir_scratch(k, PLAN_I64, rows_of_tile(s) * n->lanes);
  if (s->list.has_pairs) n->items.positions = kir_scratch(k, PLAN_I64, rows_of_tile(s) * n->lanes);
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
  pad(s);
  run_nest(s, s->box[1], describe_filling);
  if (picks)
    pick(s);
  else
    network_sort(n);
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

static void advance(kir_function *k, kir_value *variable, kir_value *condition) {
  kir_set(k, variable,
          kir_binary(k, OP_ADD, kir_get(k, variable), kir_convert(k, condition, PLAN_U32)));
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
  if (2 * room < s->tile) {
    s->tile = ceil_div(s->length, ceil_div(s->length, MAX_TILE));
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
