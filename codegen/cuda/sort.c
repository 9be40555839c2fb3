// Each launch merges many sorted runs at once. Items are all different, so an item's place among
// the runs is the number of those before it, which a thread counts for itself.
#include "codegen/cuda/sort.h"

#include "codegen/cuda/generator.h"

// How many runs one launch merges, at first and later. More save launches, but each item is looked
// for in every run.
#define FIRST_WAYS 256
#define LATER_WAYS 32
#define UNROLLED_TURNS 4

kir_index cuda_count_up_to(kir_function *k, const sort_list *list, kir_index line, kir_index first,
                           int64_t run, sort_item item) {
  kir_index count = kir_fixed(0);
  for (int64_t left = run; left >= 1; left /= 2) {
    int64_t step = max_i64(left / 2, 1);
    kir_index place = kir_add_scaled(k, kir_plus(first, step - 1), count, 1);
    kir_value *exists = kir_within(k, place, 0, list->length);
    sort_item other = sort_load(k, sort_array_of(k, list, false),
                                kir_add_scaled(k, place, line, list->length), exists);
    kir_value *counts =
        kir_binary(k, OP_XOR, sort_is_before(k, item, other), kir_int(k, PLAN_BOOL, 1));
    count = kir_add_scaled(k, count, kir_index_of(k, kir_both(k, exists, counts)), step);
  }
  return count;
}

static sort_list merge(generator *g, const sort_list *from, int64_t ways, int64_t keep) {
  sort_list to = sort_list_new(g, sort_list_merged(*from, ways, keep));
  int64_t count = from->lines * from->length, reach = from->run * ways;
  plan_dtype dtype = reach <= INT32_MAX ? PLAN_I32 : PLAN_I64;
  kir_index thread;
  kir_value *exists = NULL;
  kir_function *k = cuda_launch_threads(g, count, &thread);
  thread = cuda_clamp(k, thread, count, &exists);
  kir_index line = kir_div(k, thread, from->length);
  kir_index group = kir_div(k, kir_mod(k, thread, from->length), reach);
  sort_item item = sort_load(k, sort_array_of(k, from, false), thread, NULL);
  kir_value *before = kir_var(k, kir_int(k, dtype, -1));

  kir_index way = kir_add_scaled(k, kir_loop(k, kir_fixed(ways)), group, ways);
  kir_unroll(k, UNROLLED_TURNS);
  kir_index found = cuda_count_up_to(k, from, line, kir_add_scaled(k, kir_fixed(0), way, from->run),
                                     from->run, item);
  kir_set(k, before, kir_binary(k, OP_ADD, kir_get(k, before), kir_index_value(k, found, dtype)));
  kir_end(k);

  kir_index rank = cuda_bounded(k, kir_get(k, before), reach - 1);
  exists = kir_both(k, exists, kir_within(k, rank, 0, to.run));
  if (exists) kir_if(k, exists);
  kir_index place = kir_add_scaled(k, kir_add_scaled(k, rank, group, to.run), line, to.length);
  sort_store(k, sort_array_of(k, &to, true), place, item);
  if (exists) kir_end(k);
  cuda_launch_end(g, k, false);
  return to;
}

sort_list cuda_sort(generator *g, sort_list list, int64_t keep) {
  for (int64_t ways = FIRST_WAYS; list.run < list.length; ways = LATER_WAYS)
    list = merge(g, &list, min_i64(ceil_div(list.length, list.run), ways), sort_power_of_two(keep));
  return list;
}

// ---- Argsort ----

typedef struct sorter {
  generator *generator;
  plan_shape lines; // the node's shape, with 1 along the axis
  sort_list list;
} sorter;

static kir_index place_in_list(const sorter *s, kir_function *k, const kir_index *at) {
  int axis = (int)s->generator->step->anchor->attrs->axis;
  kir_index line[PLAN_MAX_RANK];
  for (int i = 0; i < s->lines.rank; i++) line[i] = i == axis ? kir_fixed(0) : at[i];
  return kir_add_scaled(k, at[axis], kir_flatten(k, line, &s->lines), s->list.length);
}

static void describe_items(recipe *b, const kir_index *at, void *context) {
  const sorter *s = context;
  evaluation e = launch_evaluation(s->generator, b);
  sort_item item = sort_item_at(&e, at);
  sort_describe_store(b, sort_array_of(b->k, &s->list, true), place_in_list(s, b->k, at), item);
}

static void describe_positions(recipe *b, const kir_index *at, void *context) {
  const sorter *s = context;
  kir_function *k = b->k;
  evaluation e = launch_evaluation(s->generator, b);
  sort_item item = sort_load(k, sort_array_of(k, &s->list, false), place_in_list(s, k, at), NULL);
  recipe_store(b, 0, evaluate_memory(&e, e.step->anchor), evaluate_offset(&e, e.step->anchor, at),
               sort_position(k, item));
}

void cuda_generate_sort(generator *g) {
  const ir_node *node = g->step->anchor, *keys = node->inputs[0];
  sorter s = {g, *ir_shape(node)};
  s.lines.dims[node->attrs->axis] = 1;
  s.list = sort_list_new(g, (sort_list){PLAN_I64, sort_needs_pairs(node), shape_count(&s.lines),
                                        ir_dim(keys, node->attrs->axis), 1});
  cuda_launch_nest(g, ir_shape(keys), (nest_spec){.describe = describe_items, .context = &s},
                   false);
  s.list = cuda_sort(g, s.list, node->attrs->count);
  cuda_launch_nest(g, ir_shape(node), (nest_spec){.describe = describe_positions, .context = &s},
                   false);
}
