// The softmax of a block, a tile's rows at a time, so that they stay in the nearest cache:
//
//   x = score + bias, or -inf where the row does not look     peak = max(x)
//   e = exp(x - peak)                                         factor = 1 / sum(e)
//   backward:  P = factor * e      dS = P * (dP - factor * sum(e * dP))
//
// Every pass goes in whole granules of a tile's width. Rows past the block's last are arbitrary.
#include "codegen/common/elementwise.h"
#include "codegen/cpu/attention/head.h"
#include "codegen/maths/maths.h"

#include <float.h>
#include <math.h>

typedef struct softmax {
  const head *head;
  kir_function *k;
  plan_dtype dtype;
  kir_index granules;
  bool is_ragged;                  // the last granule may pass the last key
  const kir_memory *peaks, *means; // by row
} softmax;

static kir_value *number(const softmax *s, double x) { return kir_real(s->k, s->dtype, x); }

static kir_index columns_of(const softmax *s, kir_index granule) {
  const head *h = s->head;
  return head_columns(h, kir_add_scaled(s->k, h->first_key, granule, h->width), h->width);
}

static kir_value *load(const softmax *s, const head_matrix *m, kir_index row, kir_index columns) {
  return kir_load(s->k, m->memory, head_element(s->head, m, row, columns), NULL);
}

static void store(const softmax *s, const head_matrix *m, kir_index row, kir_index columns,
                  kir_value *x) {
  kir_store(s->k, m->memory, head_element(s->head, m, row, columns), x);
}

// Lanes of `a` followed by those of `b`.
static kir_value *lanes_of(kir_function *k, kir_value *a, kir_value *b, int first, int count) {
  int picks[KIR_MAX_LANES];
  for (int i = 0; i < count; i++) picks[i] = first + i;
  return kir_shuffle(k, a, b, picks, count);
}

static kir_value *half_of(kir_function *k, kir_value *x, int which) {
  return lanes_of(k, x, x, which * x->lanes / 2, x->lanes / 2);
}

// ---- The peaks. A NaN is passed over here, and shows in the sum. ----

static kir_value *higher(kir_function *k, kir_value *a, kir_value *b) {
  return kir_select(k, kir_binary(k, OP_LT, a, b), b, a);
}

// With an `end`, keys from there on are hidden.
static void raise_peak(const softmax *s, kir_value *peak, kir_index row, kir_index granule,
                       const kir_index *end) {
  const head *h = s->head;
  kir_function *k = s->k;
  kir_index columns = columns_of(s, granule);
  kir_value *x = load(s, &h->weights, row, columns);
  kir_value *visible = end ? head_before(h, columns, *end) : NULL;
  if (h->of.bias) {
    kir_value *bias = head_read(h, h->of.bias, row, columns, visible);
    x = attention_biased(k, h->node, kir_binary(k, OP_ADD, x, bias), bias);
  }
  if (visible) x = kir_select(k, visible, x, number(s, -INFINITY));
  if (visible || h->of.bias) store(s, &h->weights, row, columns, x);
  kir_set(k, peak, higher(k, kir_get(k, peak), x));
}

// It is finite, so that a row that sees nothing has a sum of 0.
static void find_peak(const softmax *s, kir_index row) {
  const head *h = s->head;
  kir_function *k = s->k;
  kir_value *peak =
      kir_var(k, kir_splat(k, number(s, s->dtype == PLAN_F64 ? -DBL_MAX : -FLT_MAX), h->width));
  kir_index end = head_end_of_sight(h, row);
  kir_index whole =
      kir_div(k, kir_max(k, kir_add_scaled(k, end, h->first_key, -1), kir_fixed(0)), h->width);
  raise_peak(s, peak, row, kir_loop(k, whole), NULL);
  kir_end(k);
  if (s->is_ragged || h->node->attrs->causal) {
    kir_index turn = kir_loop(k, kir_add_scaled(k, s->granules, whole, -1));
    raise_peak(s, peak, row, kir_add_scaled(k, whole, turn, 1), &end);
    kir_end(k);
  }
  kir_value *x = kir_get(k, peak);
  while (x->lanes > 1) x = higher(k, half_of(k, x, 0), half_of(k, x, 1));
  kir_store(k, s->peaks, row, x);
}

// ---- The weights ----

static kir_value *new_total(const softmax *s) {
  return kir_var(s->k, kir_splat(s->k, number(s, 0), s->head->width / 2));
}

static void add_to(kir_function *k, kir_value *total, kir_value *x) {
  x = kir_binary(k, OP_ADD, half_of(k, x, 0), half_of(k, x, 1));
  kir_set(k, total, kir_binary(k, OP_ADD, kir_get(k, total), x));
}

// Backward, a weight that dropout takes is still needed, and is marked by its sign.
static void store_weights(const softmax *s, kir_index row, kir_index columns, kir_value *e,
                          kir_value *weighted) {
  const head *h = s->head;
  kir_function *k = s->k;
  kir_value *dp = h->of.dy ? load(s, &h->weight_grads, row, columns) : NULL, *marked = e;
  if (h->of.kept) {
    kir_value *inside = s->is_ragged ? head_before(h, columns, h->all_keys.count) : NULL;
    kir_value *kept = head_read(h, h->of.kept, row, columns, inside);
    marked = kir_select(k, kept, e, dp ? kir_unary(k, OP_NEG, e) : number(s, 0));
    if (dp) dp = kir_select(k, kept, dp, number(s, 0));
    if (dp) store(s, &h->weight_grads, row, columns, dp);
  }
  store(s, &h->weights, row, columns, marked);
  for (int i = 0; dp && i < 2; i++)
    kir_set(k, weighted,
            kir_apply(k, OP_FMA, half_of(k, e, i), half_of(k, dp, i), kir_get(k, weighted)));
}

static void store_totals(const softmax *s, kir_index row, kir_value *total, kir_value *weighted) {
  kir_function *k = s->k;
  kir_value *sum = elementwise_across(k, OP_ADD, kir_get(k, total));
  kir_value *factor = kir_binary(k, OP_DIV, number(s, 1), sum);
  if (s->head->node->attrs->masked_zero)
    factor = kir_select(k, kir_binary(k, OP_EQ, sum, number(s, 0)), number(s, 0), factor);
  kir_store(k, s->head->factors, row, factor);
  if (!s->head->of.dy) return;
  kir_store(k, s->means, row,
            kir_binary(k, OP_MUL, elementwise_across(k, OP_ADD, kir_get(k, weighted)), factor));
}

// Two rows at once: the steps of one exponential wait for each other.
static void find_weights(const softmax *s, kir_index row) {
  const head *h = s->head;
  kir_function *k = s->k;
  kir_value *peaks[2], *totals[2], *weighted[2], *x[2];
  for (int i = 0; i < 2; i++) {
    peaks[i] = kir_load(k, s->peaks, kir_plus(row, i), NULL);
    totals[i] = new_total(s);
    weighted[i] = h->of.dy ? new_total(s) : NULL;
  }
  kir_index columns = columns_of(s, kir_loop(k, s->granules));
  for (int i = 0; i < 2; i++)
    x[i] = kir_binary(k, OP_SUB, load(s, &h->weights, kir_plus(row, i), columns), peaks[i]);
  kir_value *both = maths_exp_up_to_zero(k, lanes_of(k, x[0], x[1], 0, 2 * h->width));
  for (int i = 0; i < 2; i++) {
    add_to(k, totals[i], half_of(k, both, i));
    store_weights(s, kir_plus(row, i), columns, half_of(k, both, i), weighted[i]);
  }
  kir_end(k);
  for (int i = 0; i < 2; i++) store_totals(s, kir_plus(row, i), totals[i], weighted[i]);
}

// ---- The gradients ----

static void find_gradients(const softmax *s, kir_index row) {
  const head *h = s->head;
  kir_function *k = s->k;
  kir_value *factor = kir_load(k, h->factors, row, NULL), *mean = kir_load(k, s->means, row, NULL);
  kir_index columns = columns_of(s, kir_loop(k, s->granules));
  kir_value *marked = kir_binary(k, OP_MUL, load(s, &h->weights, row, columns), factor);
  kir_value *p = h->of.kept ? kir_unary(k, OP_ABS, marked) : marked;
  kir_value *excess = kir_binary(k, OP_SUB, load(s, &h->weight_grads, row, columns), mean);
  store(s, &h->weights, row, columns, h->of.kept ? higher(k, marked, number(s, 0)) : p);
  store(s, &h->weight_grads, row, columns, kir_binary(k, OP_MUL, p, excess));
  kir_end(k);
}

// The last tile of dK and dV reads past a row's keys, and must add nothing there.
static void clear_overhang(const softmax *s, kir_index row) {
  const head *h = s->head;
  for (int64_t past = 0; past * h->width < h->tile_rows; past++) {
    kir_index columns = columns_of(s, kir_plus(s->granules, past));
    store(s, &h->weights, row, columns, number(s, 0));
    store(s, &h->weight_grads, row, columns, number(s, 0));
  }
}

static kir_index loop_over_rows(const softmax *s, kir_index first, int64_t step) {
  return kir_add_scaled(s->k, first, kir_loop(s->k, kir_fixed(s->head->tile_rows / step)), step);
}

void head_softmax(const head *block) {
  kir_function *k = block->k;
  head *h = arena_copy(k->arena, block, sizeof *h); // as far as one tile sees
  plan_dtype dtype = ir_dtype(h->node);
  kir_index first = head_loop(h, kir_fixed(0), h->queries.count, h->tile_rows);
  h->end_key = head_end_of_tile(h, first);
  kir_index keys = kir_add_scaled(k, h->end_key, h->first_key, -1);
  softmax s = {h,
               k,
               dtype,
               kir_div(k, kir_plus(keys, h->width - 1), h->width),
               k->target->sizes_vary || h->of.keys % h->width,
               kir_scratch(k, dtype, h->block),
               kir_scratch(k, dtype, h->block)};
  find_peak(&s, loop_over_rows(&s, first, 1));
  kir_end(k);
  find_weights(&s, loop_over_rows(&s, first, 2));
  kir_end(k);
  if (h->of.dy) {
    kir_index row = loop_over_rows(&s, first, 1);
    find_gradients(&s, row);
    clear_overhang(&s, row);
    kir_end(k);
  }
  kir_end(k);
}
