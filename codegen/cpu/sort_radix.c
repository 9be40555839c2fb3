// A task has a part of a line. For each digit, one launch counts the parts' items by its value.
// The next works out from all the counts where a part's items go, and moves them there in order.
#include "codegen/cpu/sort_radix.h"

#include "codegen/cpu/generator.h"

// Wider digits take fewer rounds, but write to more places at once than the caches hold.
#define DIGIT_BITS 11
#define DIGITS (1 << DIGIT_BITS)
// A part reads the counts of all the others, so it has at least this many items for each.
#define MIN_ITEMS_A_PART 1024

typedef struct radix {
  generator *generator;
  const ir_node *node;
  int axis;
  plan_shape lines; // the operand's shape, with 1 along the axis
  tiling parts;     // of [line, position]
  sort_list from, to;
  int counts; // a buffer of [line, part, digit]
  int shift;  // of this round's digit
} radix;

// What one task is given.
typedef struct share {
  kir_function *k;
  kir_index line, part;
  span positions;
} share;

static share begin(const radix *r) {
  kir_index task, numbers[2];
  span box[2];
  kir_function *k = launch_begin(r->generator, tiling_blocks(&r->parts), true, &task);
  tiling_locate(k, &r->parts, task, box, numbers);
  return (share){k, box[0].origin, numbers[1], box[1]};
}

static void locate(const radix *r, kir_function *k, kir_index line, kir_index position,
                   kir_index *out_at) {
  kir_unflatten(k, line, &r->lines, out_at);
  out_at[r->axis] = position;
}

static void describe_listing(recipe *b, const kir_index *at, void *context) {
  const radix *r = context;
  evaluation e = launch_evaluation(r->generator, b);
  kir_index from[PLAN_MAX_RANK];
  locate(r, b->k, at[0], at[1], from);
  sort_describe_store(b, sort_array_of(b->k, &r->from, true),
                      kir_add_scaled(b->k, at[1], at[0], r->from.length), sort_item_at(&e, from));
}

// Opens a loop over the task's items.
static sort_item each_item(const radix *r, const share *s, kir_index *out_digit) {
  kir_function *k = s->k;
  kir_index at = kir_add_scaled(k, s->positions.origin, kir_loop(k, s->positions.count), 1);
  sort_item item = sort_load(k, sort_array_of(k, &r->from, false),
                             kir_add_scaled(k, at, s->line, r->from.length), NULL);
  kir_value *bits = item.key;
  if (r->shift + DIGIT_BITS >= 64)
    bits = kir_binary(k, OP_XOR, bits, kir_int(k, PLAN_I64, INT64_MIN));
  bits = kir_binary(k, OP_SHR, bits, kir_int(k, PLAN_I64, r->shift));
  *out_digit = kir_index_of(k, kir_binary(k, OP_AND, bits, kir_int(k, PLAN_I64, DIGITS - 1)));
  return item;
}

static kir_index counts_of(const radix *r, const share *s, kir_index part, kir_index digit) {
  part = kir_add_scaled(s->k, part, s->line, tiling_blocks_along(&r->parts, 1));
  return kir_add_scaled(s->k, digit, part, DIGITS);
}

static void add_to(kir_function *k, const kir_memory *memory, kir_index at, kir_value *x) {
  kir_store(k, memory, at, kir_binary(k, OP_ADD, kir_load(k, memory, at, NULL), x));
}

// Opens a loop over the digits, in vectors.
static kir_index each_digit(kir_function *k) {
  int lanes = k->target->vector_bytes / (int)sizeof(int32_t);
  return kir_add_scaled(k, kir_lanes(k, lanes), kir_loop(k, kir_fixed(DIGITS / lanes)), lanes);
}

static void count(const radix *r) {
  share s = begin(r);
  kir_function *k = s.k;
  const kir_memory *counts = kir_buffer(k, r->counts, PLAN_I32, true);
  kir_index digit = each_digit(k);
  kir_store(k, counts, counts_of(r, &s, s.part, digit), kir_int(k, PLAN_I32, 0));
  kir_end(k);
  each_item(r, &s, &digit);
  add_to(k, counts, counts_of(r, &s, s.part, digit), kir_int(k, PLAN_I32, 1));
  kir_end(k);
  launch_end(r->generator, k, false);
}

// A digit's items come after all of lesser digits, and after those of earlier parts.
static const kir_memory *find_starts(const radix *r, const share *s) {
  kir_function *k = s->k;
  const kir_memory *counts = kir_buffer(k, r->counts, PLAN_I32, false),
                   *starts = kir_scratch(k, PLAN_I32, DIGITS),
                   *totals = kir_scratch(k, PLAN_I32, DIGITS);
  kir_value *zero = kir_int(k, PLAN_I32, 0);
  kir_index digit = each_digit(k);
  kir_store(k, starts, digit, zero);
  kir_store(k, totals, digit, zero);
  kir_end(k);

  kir_index part = kir_loop(k, kir_fixed(tiling_blocks_along(&r->parts, 1)));
  kir_value *is_earlier = kir_binary(k, OP_LT, kir_index_value(k, part, PLAN_I64),
                                     kir_index_value(k, s->part, PLAN_I64));
  digit = each_digit(k);
  kir_value *own = kir_load(k, counts, counts_of(r, s, part, digit), NULL);
  add_to(k, totals, digit, own);
  add_to(k, starts, digit, kir_select(k, is_earlier, own, zero));
  kir_end(k);
  kir_end(k);

  kir_value *lesser = kir_var(k, zero);
  digit = kir_loop(k, kir_fixed(DIGITS));
  kir_value *before = kir_get(k, lesser);
  add_to(k, starts, digit, before);
  kir_set(k, lesser, kir_binary(k, OP_ADD, before, kir_load(k, totals, digit, NULL)));
  kir_end(k);
  return starts;
}

static void store_result(const radix *r, const share *s, kir_index rank, sort_item item) {
  kir_function *k = s->k;
  int64_t keep = r->node->attrs->count;
  kir_value *is_kept = kir_within(k, rank, 0, keep);
  evaluation e = launch_evaluation(r->generator, &(recipe){k});
  kir_index at[PLAN_MAX_RANK];
  if (is_kept) kir_if(k, is_kept);
  locate(r, k, s->line, kir_min(k, rank, kir_fixed(keep - 1)), at);
  kir_store(k, evaluate_memory(&e, r->node), evaluate_offset(&e, r->node, at),
            sort_position(k, item));
  if (is_kept) kir_end(k);
}

static void move(const radix *r) {
  share s = begin(r);
  kir_function *k = s.k;
  const kir_memory *starts = find_starts(r, &s);
  kir_index digit;
  sort_item item = each_item(r, &s, &digit);
  kir_index rank = kir_load_index(k, starts, digit, 0, r->from.length - 1);
  kir_store(k, starts, digit, kir_index_value(k, kir_plus(rank, 1), PLAN_I32));
  if (r->shift + DIGIT_BITS >= 64)
    store_result(r, &s, rank, item);
  else
    sort_store(k, sort_array_of(k, &r->to, true), kir_add_scaled(k, rank, s.line, r->to.length),
               item);
  kir_end(k);
  launch_end(r->generator, k, false);
}

void sort_by_digits(generator *g) {
  const ir_node *node = g->step->anchor;
  radix r = {g, node, (int)node->attrs->axis, *ir_shape(node)};
  r.lines.dims[r.axis] = 1;
  int64_t lines = shape_count(&r.lines), length = ir_dim(node->inputs[0], r.axis), parts = 1;
  int64_t cores = g->kernels->target->cores;
  while (lines * parts < 4 * cores && lines * parts % cores &&
         (parts + 1) * (parts + 1) * MIN_ITEMS_A_PART <= length)
    parts++;
  tiling_add(&r.parts, 0, lines, 1);
  tiling_add(&r.parts, 1, length, ceil_div(length, parts));
  sort_list shape = {PLAN_I64, sort_needs_pairs(node), lines, length};
  r.from = sort_list_new(g, shape);
  r.to = sort_list_new(g, shape);
  r.counts = launch_workspace(g, PLAN_I32, tiling_blocks(&r.parts) * DIGITS, false);

  rows_launch(g, &r.parts, &(nest_spec){2, .describe = describe_listing, .context = &r});
  for (r.shift = shape.has_pairs ? 0 : SORT_POSITION_BITS; r.shift < 64; r.shift += DIGIT_BITS) {
    count(&r);
    move(&r);
    sort_list sorted = r.to;
    r.to = r.from;
    r.from = sorted;
  }
}
