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
  for (int i = 0; (p->adds || continues) && i < 2 * h->tile_rows; i++) {
    kir_value *sum = t->sums[i / 2][i % 2];
    kir_index at = vector_at(t, &p->out, kir_plus(t->row, i / 2), i % 2);
    kir_set(k, sum, kir_binary(k, OP_ADD, kir_load(k, p->out.memory, at, NULL), kir_get(k, sum)));
  }
  if (continues) kir_end(k);
  for (int i = 0; i < 2 * h->tile_rows; i++)
    kir_store(k, p->out.memory, vector_at(t, &p->out, kir_plus(t->row, i / 2), i % 2),
              kir_get(k, t->sums[i / 2][i % 2]));
}

static kir_index loop_in_steps(kir_function *k, kir_index count, int64_t step) {
  return kir_add_scaled(k, kir_fixed(0), kir_loop(k, kir_div(k, kir_plus(count, step - 1), step)),
                        step);
}

void head_multiply(const head *h, const head_product *p) {
  kir_function *k = h->k;
  tile t = {h, p, .terms = p->terms};
  kir_value *continues = NULL;
  if (!p->adds && kir_most(&p->terms) > 2 * MOST_TERMS) {
    t.first_term = loop_in_steps(k, p->terms, MOST_TERMS);
    t.terms = kir_min(k, kir_fixed(MOST_TERMS), kir_add_scaled(k, p->terms, t.first_term, -1));
    continues =
        kir_binary(k, OP_LT, kir_int(k, PLAN_I64, 0), kir_index_value(k, t.first_term, PLAN_I64));
  }
  if (p->adds) t.row = loop_in_steps(k, p->rows, h->tile_rows);
  t.column = loop_in_steps(k, p->columns, h->width);
  if (!p->adds) t.row = loop_in_steps(k, p->rows, h->tile_rows);
  emit_tile(&t, continues);
  kir_end(k);
  kir_end(k);
  if (continues) kir_end(k);
}
