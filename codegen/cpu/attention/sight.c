// Which keys a block of queries has scores for. A causal mask says so ahead of time. A bias that
// only a run knows, as for padding, a window or packed sequences, is searched from both ends for
// keys that it hides from the whole block.
#include "codegen/cpu/attention/head.h"

// With fewer keys, there is too little to skip. Where sizes vary, it takes more to repay compiling.
#define LEAST_KEYS 64
#define LEAST_KEYS_IF_VARYING 129
// Beside a key with a higher bias than this, a hidden one has a weight of 0.
#define LEAST_ORDINARY_BIAS (IR_AS_GOOD_AS_HIDDEN / 2)

kir_index head_end_of_sight(const head *h, kir_index row) {
  if (!h->node->attrs->causal) return h->end_key;
  kir_index query = kir_add_scaled(h->k, h->queries.origin, row, 1);
  return kir_min(h->k, h->end_key, kir_plus(attention_last_key(&h->unit, query), 1));
}

kir_value *head_before(const head *h, kir_index columns, kir_index end) {
  return kir_binary(h->k, OP_LT, kir_index_value(h->k, columns, PLAN_I32),
                    kir_index_value(h->k, end, PLAN_I32));
}

kir_value *head_read(const head *h, const ir_node *node, kir_index row, kir_index columns,
                     kir_value *mask) {
  kir_function *k = h->k;
  row = kir_min(k, row, kir_plus(h->queries.count, -1));
  row = kir_add_scaled(k, h->queries.origin, row, 1);
  recipe b = {k, kir_template(k)};
  kir_value *x = scores_row_value(&h->unit, &b, node, kir_atom(kir_axis(k, 0, h->of.queries)),
                                  kir_atom(kir_axis(k, 1, h->of.keys)));
  kir_end(k);
  instance in = instance_new(&b, (kir_index[]){row, columns});
  in.mask = mask;
  return kir_splat(k, instance_value(&in, x), kir_index_lanes(&columns));
}

// ---- Keys and values that are not finite reach every query, hidden or not ----

typedef struct probing {
  const head *head;
  const head_matrix *matrix;
  const kir_memory *result; // 0, or NaN
} probing;

static void describe_probe(recipe *b, const kir_index *at, void *context) {
  const probing *p = context;
  kir_value *x =
      kir_load(b->k, p->matrix->memory, head_element(p->head, p->matrix, at[0], at[1]), NULL);
  recipe_store(b, RECIPE_AFTER_ROW, p->result, kir_fixed(0),
               recipe_reduce(b, 0, OP_ADD, attention_math(b->k, OP_SUB, x, x)));
}

static kir_value *is_finite(const head *h, const head_matrix *m, const ir_node *node) {
  kir_function *k = h->k;
  probing p = {h, m, kir_scratch(k, ir_dtype(h->node), 1)};
  nest_emit(k, &(nest_spec){2,
                            {h->all_keys, span_of(ir_dim(node, -1))},
                            axes_all(2),
                            .describe = describe_probe,
                            .context = &p});
  kir_value *x = kir_load(k, p.result, kir_fixed(0), NULL);
  return kir_binary(k, OP_EQ, x, x);
}

kir_value *head_may_skip(const head *h, const head_matrix *keys, const head_matrix *values) {
  int64_t least = h->k->target->sizes_vary ? LEAST_KEYS_IF_VARYING : LEAST_KEYS;
  if (!h->of.bias || h->of.position || h->of.keys < least) return NULL;
  kir_value *are_keys_finite = is_finite(h, keys, h->of.k);
  return kir_both(h->k, are_keys_finite, is_finite(h, values, h->of.v));
}

// ---- The search, in granules of a tile's width ----

static kir_value *negated(kir_function *k, kir_value *x) {
  return kir_binary(k, OP_XOR, x, kir_int(k, PLAN_BOOL, 1));
}

// The lanes of a granule that a row can see, and whose bias is not `most` or less.
static kir_value *above(const head *h, kir_index row, kir_index granule, double most) {
  kir_function *k = h->k;
  kir_index columns = head_columns(h, kir_add_scaled(k, kir_fixed(0), granule, h->width), h->width);
  kir_value *inside = head_before(h, columns, head_end_of_sight(h, row));
  kir_value *bias = head_read(h, h->of.bias, row, columns, inside);
  return kir_both(k, inside,
                  negated(k, kir_binary(k, OP_LE, bias, kir_real(k, bias->dtype, most))));
}

// Opens a search through `count` granules, from the first or from the last, whose body runs until
// the variable `found` is set. Gives the granule. It takes two kir_ends.
static kir_index search(kir_function *k, kir_index count, kir_value *from_last, kir_value *found) {
  kir_index turn = kir_loop(k, count);
  kir_if(k, negated(k, kir_get(k, found)));
  kir_value *granule =
      kir_index_value(k, kir_add_scaled(k, kir_plus(count, -1), turn, -1), PLAN_I64);
  if (from_last) granule = kir_select(k, from_last, granule, kir_index_value(k, turn, PLAN_I64));
  return evaluate_clamped(k, granule, kir_most(&count) - 1);
}

// Stores the first and the last granule in which some row sees a key, if there is one.
static void find_ends(const head *h, kir_index granules, const kir_memory *ends) {
  kir_function *k = h->k;
  kir_index which = kir_loop(k, kir_fixed(2));
  kir_value *found = kir_var(k, kir_int(k, PLAN_BOOL, 0));
  kir_index granule = search(k, granules, kir_within(k, which, 1, 2), found);
  kir_value *seen = kir_var(k, kir_splat(k, kir_int(k, PLAN_BOOL, 0), h->width));
  kir_value *lanes = above(h, kir_loop(k, h->queries.count), granule, IR_AS_GOOD_AS_HIDDEN);
  kir_set(k, seen, kir_binary(k, OP_OR, kir_get(k, seen), lanes));
  kir_end(k);
  kir_store(k, ends, which, kir_index_value(k, granule, PLAN_I64));
  kir_set(k, found, kir_any(k, kir_get(k, seen)));
  for (int i = 0; i < 3; i++) kir_end(k);
}

// A row that sees nothing else weighs its hidden keys.
static kir_value *each_sees_a_key(const head *h, kir_index granules) {
  kir_function *k = h->k;
  kir_value *all = kir_var(k, kir_int(k, PLAN_BOOL, 1));
  kir_index row = kir_loop(k, h->queries.count);
  kir_value *sees = kir_var(k, kir_int(k, PLAN_BOOL, 0));
  kir_index granule = search(k, granules, NULL, sees);
  kir_set(k, sees, kir_any(k, above(h, row, granule, LEAST_ORDINARY_BIAS)));
  kir_end(k);
  kir_end(k);
  kir_set(k, all, kir_binary(k, OP_AND, kir_get(k, all), kir_get(k, sees)));
  kir_end(k);
  return kir_get(k, all);
}

static void skip_hidden(head *h, kir_value *may_skip) {
  kir_function *k = h->k;
  int64_t most = ceil_div(h->all_keys.most, h->width);
  kir_index granules = kir_div(k, kir_plus(h->end_key, h->width - 1), h->width);
  const kir_memory *ends = kir_scratch(k, PLAN_I64, 2);
  find_ends(h, granules, ends);
  kir_index first = kir_load_index(k, ends, kir_fixed(0), 0, most - 1);
  kir_index end = kir_plus(kir_load_index(k, ends, kir_fixed(1), 0, most - 1), 1);
  kir_value *kept = kir_index_value(k, kir_add_scaled(k, end, first, -1), PLAN_I64);
  kir_value *gains = kir_binary(k, OP_LT, kept, kir_index_value(k, granules, PLAN_I64));
  kir_value *skips = kir_var(k, kir_int(k, PLAN_BOOL, 0));
  kir_if(k, kir_both(k, may_skip, gains));
  kir_set(k, skips, each_sees_a_key(h, end));
  kir_end(k);

  kir_value *does = kir_get(k, skips);
  first = evaluate_clamped(
      k, kir_select(k, does, kir_index_value(k, first, PLAN_I64), kir_int(k, PLAN_I64, 0)),
      most - 1);
  end = evaluate_clamped(
      k, kir_select(k, does, kir_index_value(k, end, PLAN_I64), kir_int(k, PLAN_I64, most)), most);
  h->first_key = kir_add_scaled(k, kir_fixed(0), first, h->width);
  h->end_key = kir_min(k, h->end_key, kir_add_scaled(k, kir_fixed(0), end, h->width));
}

void head_find_keys(head *h, kir_value *may_skip) {
  h->first_key = kir_fixed(0);
  h->end_key = h->of.position ? h->unit.end : h->all_keys.count;
  h->end_key = head_end_of_sight(h, kir_plus(h->queries.count, -1));
  if (may_skip) skip_hidden(h, may_skip);
}
