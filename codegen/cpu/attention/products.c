// A head's products, between matrices in scratch whose sizes may be known only at run time.
#include "codegen/cpu/attention/head.h"

#define MOST_TILE_ROWS 12
// A sum of over twice as many terms is done in parts of this many, whose panels of `right` stay in
// L1.
#define MOST_TERMS 128

head_matrix head_matrix_new(const head *h, int64_t rows, int64_t columns) {
  plan_dtype dtype = ir_dtype(h->node);
  int64_t element = (int64_t)plan_dtype_size(dtype), stride = round_up(columns, h->width);
  if (stride * element % 256 == 0) stride += MEM_ALIGNMENT / element; // spreads over the sets
  return (head_matrix){kir_scratch(h->k, dtype, round_up(rows, h->tile_rows) * stride),
                       {stride, 1}};
}

typedef struct tile {
  const head *head;
  const head_product *product;
  kir_index row, column, first_term, terms;
  kir_value *sums[MOST_TILE_ROWS][2];
} tile;

static kir_index vector_at(const tile *t, const head_matrix *m, kir_index row, int v) {
  int lanes = t->head->width / 2;
  return head_element(t->head, m, row,
                      head_columns(t->head, kir_plus(t->column, (int64_t)v * lanes), lanes));
}

static void add_term(const tile *t, kir_index term) {
  const head *h = t->head;
  const head_product *p = t->product;
  kir_function *k = h->k;
  kir_value *right[2];
  for (int v = 0; v < 2; v++)
    right[v] = kir_load(k, p->right.memory, vector_at(t, &p->right, term, v), NULL);
  for (int r = 0; r < h->tile_rows; r++) {
    kir_value *left =
        kir_load(k, p->left.memory, head_element(h, &p->left, kir_plus(t->row, r), term), NULL);
    for (int v = 0; v < 2; v++)
      kir_set(k, t->sums[r][v], kir_apply(k, OP_FMA, left, right[v], kir_get(k, t->sums[r][v])));
  }
}

// `continues` is NULL unless the sum is in parts.
static void emit_tile(tile *t, kir_value *continues) {
  const head *h = t->head;
  const head_product *p = t->product;
  kir_function *k = h->k;
  kir_value *zeros = kir_splat(k, kir_real(k, ir_dtype(h->node), 0), h->width / 2);
  for (int i = 0; i < 2 * h->tile_rows; i++) t->sums[i / 2][i % 2] = kir_var(k, zeros);

  int64_t unroll = kir_is_fixed(&t->terms) && t->terms.constant % 2 == 0 ? 2 : 1;
  kir_index term =
      kir_add_scaled(k, t->first_term, kir_loop(k, kir_div(k, t->terms, unroll)), unroll);
  for (int64_t u = 0; u < unroll; u++) add_term(t, kir_plus(term, u));
  kir_end(k);

  if (continues) kir_if(k, continues);
  for (int i = 0; (p->keys == KEYS_AS_ROWS || continues) && i < 2 * h->tile_rows; i++) {
    kir_value *sum = t->sums[i / 2][i % 2];
    kir_index at = vector_at(t, &p->out, kir_plus(t->row, i / 2), i % 2);
    kir_set(k, sum, kir_binary(k, OP_ADD, kir_load(k, p->out.memory, at, NULL), kir_get(k, sum)));
  }
  if (continues) kir_end(k);
  for (int i = 0; i < 2 * h->tile_rows; i++)
    kir_store(k, p->out.memory, vector_at(t, &p->out, kir_plus(t->row, i / 2), i % 2),
              kir_get(k, t->sums[i / 2][i % 2]));
}

static kir_value *is_less(kir_function *k, kir_index a, kir_index b) {
  return kir_binary(k, OP_LT, kir_index_value(k, a, PLAN_I64), kir_index_value(k, b, PLAN_I64));
}

static void multiply_into_scores(tile *t) {
  const head *h = t->head;
  t->terms = kir_fixed(t->product->features);
  t->column = head_loop(h, h->first_key, h->end_key, h->width);
  t->row = head_loop(h, kir_fixed(0), h->queries.count, h->tile_rows);
  if (h->tile_ends) kir_if(h->k, is_less(h->k, t->column, head_end_of_tile(h, t->row)));
  emit_tile(t, NULL);
  if (h->tile_ends) kir_end(h->k);
  kir_end(h->k);
  kir_end(h->k);
}

static void sum_over_keys(tile *t) {
  const head *h = t->head;
  kir_function *k = h->k;
  bool in_parts = h->all_keys.most > 2 * MOST_TERMS;
  t->first_term = in_parts ? head_loop(h, h->first_key, h->end_key, MOST_TERMS) : h->first_key;
  t->column = head_loop(h, kir_fixed(0), kir_fixed(t->product->features), h->width);
  t->row = head_loop(h, kir_fixed(0), h->queries.count, h->tile_rows);
  t->terms = kir_add_scaled(k, head_end_of_tile(h, t->row), t->first_term, -1);
  if (in_parts) t->terms = kir_min(k, t->terms, kir_fixed(MOST_TERMS));
  emit_tile(t, in_parts ? is_less(k, h->first_key, t->first_term) : NULL);
  kir_end(k);
  kir_end(k);
  if (in_parts) kir_end(k);
}

// The first row of the first tile that has a score for the key.
static kir_index first_to_see(const head *h, kir_index key) {
  kir_function *k = h->k;
  if (!h->tile_ends) return kir_fixed(0);
  kir_value *blind = kir_var(k, kir_int(k, PLAN_I64, 0));
  kir_index row = head_loop(h, kir_fixed(0), h->queries.count, h->tile_rows);
  kir_value *is_blind = is_less(k, head_end_of_tile(h, row), kir_plus(key, 1));
  kir_set(k, blind, kir_binary(k, OP_ADD, kir_get(k, blind), kir_convert(k, is_blind, PLAN_I64)));
  kir_end(k);
  return kir_add_scaled(k, kir_fixed(0),
                        evaluate_clamped(k, kir_get(k, blind), h->block / h->tile_rows - 1),
                        h->tile_rows);
}

// `out` is the long side, so it is passed over once, in order.
static void add_to_keys(tile *t) {
  const head *h = t->head;
  t->row = head_loop(h, h->first_key, h->end_key, h->tile_rows);
  t->first_term = first_to_see(h, t->row);
  t->terms = kir_add_scaled(h->k, h->queries.count, t->first_term, -1);
  t->column = head_loop(h, kir_fixed(0), kir_fixed(t->product->features), h->width);
  emit_tile(t, NULL);
  kir_end(h->k);
  kir_end(h->k);
}

void head_multiply(const head *h, const head_product *p) {
  tile *t = arena_copy(h->k->arena, &(tile){h, p}, sizeof *t);
  if (p->keys == KEYS_AS_COLUMNS) multiply_into_scores(t);
  if (p->keys == KEYS_AS_TERMS) sum_over_keys(t);
  if (p->keys == KEYS_AS_ROWS) add_to_keys(t);
}
