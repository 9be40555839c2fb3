// Which keys a block of queries has scores for. A causal mask says so ahead of time. A bias that
// only a run knows, as for padding, a window or packed sequences, is searched from both ends for
// keys that it hides: the first ones from the whole block, and the last from a tile of its rows.
#include "codegen/cpu/attention/head.h"

// With fewer keys, there is too little to skip. Where sizes vary, it takes more to repay compiling.
#define LEAST_KEYS 64
#define LEAST_KEYS_IF_VARYING 129
// Beside a key with a higher bias than this, a hidden one has a weight of 0.
#define LEAST_ORDINARY_BIAS (IR_AS_GOOD_AS_HIDDEN / 2)

kir_index head_end_of_tile(const head *h, kir_index row) {
  if (!h->tile_ends) return h->end_key;
  kir_index tile = kir_div(h->k, row, h->tile_rows);
  return kir_min(h->k, kir_load_index(h->k, h->tile_ends, tile, 1, h->all_keys.most),
                 h->all_keys.count);
}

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

static kir_index granules_until(const head *h, kir_index end) {
  return kir_div(h->k, kir_plus(end, h->width - 1), h->width);
}

static kir_index rows_in_tile(const head *h, kir_index row) {
  return kir_min(h->k, kir_fixed(h->tile_rows), kir_add_scaled(h->k, h->queries.count, row, -1));
}

typedef struct search {
  kir_index row, rows, end; // of the keys
  bool backwards;
  double hidden; // a bias that is no higher
} search;

// The first granule in which one of the rows sees a key, or else the one where the search ended.
static kir_index find_seen(const head *h, search s, kir_value **out_found) {
  kir_function *k = h->k;
  kir_index count = granules_until(h, s.end);
  kir_value *found = kir_var(k, kir_int(k, PLAN_BOOL, 0)),
            *at = kir_var(k, kir_int(k, PLAN_I64, 0));
  kir_index granule = kir_loop(k, count);
  if (s.backwards) granule = kir_add_scaled(k, kir_plus(count, -1), granule, -1);
  kir_if(k, negated(k, kir_get(k, found)));
  kir_value *seen = kir_var(k, kir_splat(k, kir_int(k, PLAN_BOOL, 0), h->width));
  kir_value *lanes = above(h, kir_add_scaled(k, s.row, kir_loop(k, s.rows), 1), granule, s.hidden);
  kir_set(k, seen, kir_binary(k, OP_OR, kir_get(k, seen), lanes));
  kir_end(k);
  kir_set(k, at, kir_index_value(k, granule, PLAN_I64));
  kir_set(k, found, kir_any(k, kir_get(k, seen)));
  kir_end(k);
  kir_end(k);
  if (out_found) *out_found = kir_get(k, found);
  return evaluate_clamped(k, kir_get(k, at), ceil_div(h->all_keys.most, h->width) - 1);
}

// A row that sees nothing else weighs its hidden keys.
static kir_value *each_sees_a_key(const head *h) {
  kir_function *k = h->k;
  kir_value *all = kir_var(k, kir_int(k, PLAN_BOOL, 1)), *sees;
  kir_index row = kir_loop(k, h->queries.count);
  find_seen(h, (search){row, kir_fixed(1), head_end_of_tile(h, row), true, LEAST_ORDINARY_BIAS},
            &sees);
  kir_set(k, all, kir_binary(k, OP_AND, kir_get(k, all), sees));
  kir_end(k);
  return kir_get(k, all);
}

// Sets the tiles' ends by the causal mask, or also by the bias. Gives whether the bias moved one.
static kir_value *set_tile_ends(const head *h, bool by_bias) {
  kir_function *k = h->k;
  kir_value *most = kir_var(k, kir_int(k, PLAN_I64, 0)),
            *moved = kir_var(k, kir_int(k, PLAN_BOOL, 0));
  kir_index row = head_loop(h, kir_fixed(0), h->queries.count, h->tile_rows);
  kir_index plain = head_end_of_sight(h, kir_plus(row, h->tile_rows - 1));
  kir_value *end = kir_index_value(k, plain, PLAN_I64);
  if (by_bias) {
    kir_index last =
        find_seen(h, (search){row, rows_in_tile(h, row), plain, true, IR_AS_GOOD_AS_HIDDEN}, NULL);
    kir_value *own =
        kir_index_value(k, kir_add_scaled(k, kir_fixed(h->width), last, h->width), PLAN_I64);
    kir_value *so_far = kir_binary(k, OP_MAX, kir_get(k, most), own);
    kir_set(k, most, so_far);
    kir_set(k, moved, kir_binary(k, OP_OR, kir_get(k, moved), kir_binary(k, OP_LT, so_far, end)));
    end = kir_binary(k, OP_MIN, so_far, end);
  }
  kir_store(k, h->tile_ends, kir_div(k, row, h->tile_rows), end);
  kir_end(k);
  return kir_get(k, moved);
}

// Sets the first key, and the tiles' ends if it skips any. Gives whether it does.
static kir_value *skip_hidden(head *h, kir_value *may_skip) {
  kir_function *k = h->k;
  kir_value *zero = kir_int(k, PLAN_I64, 0), *skips = kir_var(k, kir_int(k, PLAN_BOOL, 0));
  search all = {kir_fixed(0), h->queries.count, h->end_key, false, IR_AS_GOOD_AS_HIDDEN};
  kir_value *first = kir_index_value(k, find_seen(h, all, NULL), PLAN_I64);
  kir_value *moved = set_tile_ends(h, true);
  kir_if(k, kir_both(k, may_skip, kir_binary(k, OP_OR, moved, kir_binary(k, OP_LT, zero, first))));
  kir_set(k, skips, each_sees_a_key(h));
  kir_end(k);
  skips = kir_get(k, skips);
  kir_index granule = evaluate_clamped(k, kir_select(k, skips, first, zero),
                                       ceil_div(h->all_keys.most, h->width) - 1);
  h->first_key = kir_add_scaled(k, kir_fixed(0), granule, h->width);
  return skips;
}

void head_find_keys(head *h, kir_value *may_skip) {
  kir_function *k = h->k;
  kir_index last_row = kir_plus(h->queries.count, -1);
  h->first_key = kir_fixed(0);
  h->end_key = h->of.position ? h->unit.end : h->all_keys.count;
  h->end_key = head_end_of_sight(h, last_row);
  if (!may_skip && !h->node->attrs->causal) return;
  h->tile_ends = kir_scratch(k, PLAN_I64, h->block / h->tile_rows);
  if (may_skip) kir_if(k, negated(k, skip_hidden(h, may_skip)));
  set_tile_ends(h, false);
  if (may_skip) kir_end(k);
  h->end_key = head_end_of_tile(h, last_row);
}
