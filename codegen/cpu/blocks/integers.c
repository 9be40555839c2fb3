// The product of rows that are rounded to int8 with a quantized matrix. The weights stay in
// registers while the rows go by, so they are unpacked once, and never stored:
//
//   for each tile of columns, for each 32 terms:
//     unpack the codes and their scales
//     for each row: sums[row] += its scale * the scales * dot(codes, its codes)
//
// With few rows, memory sets the pace. A tile's panels are then far apart, so that each is a long
// stream, and take turns block by block.
#include "codegen/cpu/blocks/blocks.h"

#define QUADS (BLOCK_ROUNDED / 4)
#define MAX_VECTORS 4
#define MAX_PARTS 2 // in 32 values
// How far ahead a panel is fetched, if the rows leave time for that.
#define PREFETCH_BYTES 1024

typedef struct product {
  block_matrix matrix;
  const kir_memory *codes, *scales, *sums; // of the rows; the last may be NULL
  const kir_memory *totals;                // [rows, the tile's columns]
  int64_t all_rows, width;                 // of the product, and of the tile
  span rows;
  int vectors, parts;
} product;

// 32 terms of a panel.
typedef struct unpacked {
  kir_value *quads[QUADS], *scales[MAX_PARTS], *offsets[MAX_PARTS];
} unpacked;

static unpacked unpack(const product *p, kir_index start, int value) {
  unpacked u;
  for (int q = 0; q < QUADS; q++) u.quads[q] = block_read_quad(&p->matrix, start, value / 4 + q);
  for (int part = 0; part < p->parts; part++) {
    u.scales[part] = block_read_scale(&p->matrix, start, value + part * BLOCK_ROUNDED / p->parts);
    u.offsets[part] = block_read_offset(&p->matrix, start, value + part * BLOCK_ROUNDED / p->parts);
  }
  return u;
}

static kir_value *dot(const product *p, kir_value *const *weights, kir_value *const *codes,
                      kir_value *sum) {
  kir_function *k = p->matrix.k;
  const block_format *f = &p->matrix.format;
  int count = QUADS / p->parts;
  if (!block_has_signed_codes(f))
    return kir_dot_small_bytes(k, (1 << block_bits_width(f->code.place(0))) - 1, weights, codes,
                               count, sum);
  for (int q = 0; q < count; q++)
    sum = kir_dot_bytes(k, kir_full_bytes(k->target), weights[q], codes[q], sum);
  return sum;
}

static kir_value *fma_of(kir_function *k, kir_value *a, kir_value *b, kir_value *c) {
  return c ? kir_apply(k, OP_FMA, a, b, c) : kir_binary(k, OP_MUL, a, b);
}

// Adds 32 terms of one row. `number` counts the rounded blocks of all rows.
static void add_row(const product *p, const unpacked *weights, kir_index number, kir_index totals) {
  kir_function *k = p->matrix.k;
  kir_value *codes[QUADS], *sums[MAX_PARTS] = {NULL}, *zero = kir_int(k, PLAN_I32, 0);
  for (int q = 0; q < QUADS; q++)
    codes[q] = kir_load(k, p->codes, kir_add_scaled(k, kir_fixed(q), number, QUADS), NULL);
  for (int part = 0; p->sums && part < p->parts; part++)
    sums[part] = kir_load(k, p->sums, kir_add_scaled(k, kir_fixed(part), number, p->parts), NULL);
  kir_value *scale = kir_load(k, p->scales, number, NULL);

  for (int v = 0; v < p->vectors; v++) {
    const unpacked *u = &weights[v];
    kir_index at = blocks_vector(&p->matrix, totals, v);
    kir_value *total = kir_load(k, p->totals, at, NULL), *scaled = NULL;
    for (int part = 0; part < p->parts; part++) {
      int first = part * QUADS / p->parts;
      kir_value *start = sums[part] && !u->offsets[part] ? sums[part] : zero;
      kir_value *whole = dot(p, u->quads + first, codes + first, start);
      scaled = fma_of(k, kir_convert(k, whole, PLAN_F32), u->scales[part], scaled);
      if (u->offsets[part]) total = fma_of(k, u->offsets[part], sums[part], total);
    }
    kir_store(k, p->totals, at, fma_of(k, scaled, scale, total));
  }
}

static void prefetch(const product *p, kir_index start, int value, int64_t ahead) {
  const block_matrix *m = &p->matrix;
  int64_t line = MEM_ALIGNMENT / 4, words = block_words(m), values = m->format.values;
  for (int64_t at = round_up(words * value / values, line);
       at < words * (value + BLOCK_ROUNDED) / values; at += line)
    kir_prefetch(m->k, m->words, kir_plus(start, at + ahead / 4));
}

// One block of `p->vectors` panels from `panel` on, whose totals start at `column`.
static void add_block(const product *p, kir_index panel, kir_index block, kir_index column,
                      int64_t ahead) {
  const block_matrix *m = &p->matrix;
  kir_function *k = m->k;
  for (int value = 0; value < m->format.values; value += BLOCK_ROUNDED) {
    unpacked weights[MAX_VECTORS];
    for (int v = 0; v < p->vectors; v++) {
      kir_index start = block_start(m, kir_plus(panel, v), block);
      if (ahead) prefetch(p, start, value, ahead);
      weights[v] = unpack(p, start, value);
    }
    kir_index depth = kir_add_scaled(k, kir_fixed(value / BLOCK_ROUNDED), block,
                                     m->format.values / BLOCK_ROUNDED);
    kir_index first = kir_add_scaled(k, p->rows.origin, depth, p->all_rows);
    int unroll = 1;
    kir_index turn = kir_loop(k, kir_div(k, p->rows.count, unroll));
    for (int u = 0; u < unroll; u++) {
      kir_index row = kir_add_scaled(k, kir_fixed(u), turn, unroll);
      add_row(p, weights, kir_add_scaled(k, first, row, 1),
              kir_add_scaled(k, column, row, p->width));
    }
    kir_end(k);
  }
}

// Copies the totals to the results. The tile's panels are `apart` from each other.
static void deliver(const product *p, const contraction *c, const con_place *results,
                    kir_index panel, kir_index apart) {
  const block_matrix *m = &p->matrix;
  kir_function *k = m->k;
  kir_index row = kir_loop(k, p->rows.count);
  for (int v = 0; v < p->width / m->lanes; v++) {
    kir_index column =
        kir_add_scaled(k, kir_fixed(0), kir_add_scaled(k, panel, apart, v), m->lanes);
    kir_index at[] = {kir_add_scaled(k, p->rows.origin, row, 1), column, kir_fixed(0)};
    kir_index from = blocks_vector(m, kir_add_scaled(k, kir_fixed(0), row, p->width), v);
    kir_store(k, results->memory, blocks_vector(m, contraction_address(k, c, results, at), 0),
              kir_load(k, p->totals, from, NULL));
  }
  kir_end(k);
}

void blocks_sum_integers(generator *g, kir_function *k, const contraction *c, con_block *block) {
  const ir_node *anchor = g->step->anchor;
  const span *columns = &block->spans[BLOCKS_COLUMN];
  product p = {block_matrix_of(g, k),
               blocks_operand(g, k, BLOCK_X, PLAN_I32),
               blocks_operand(g, k, BLOCK_SCALES, PLAN_F32),
               .all_rows = ir_dim(anchor, 0),
               .width = c->axes[BLOCKS_COLUMN].tile,
               .rows = block->spans[BLOCKS_ROW]};
  if (anchor->input_count > BLOCK_SUMS)
    p.sums = blocks_operand(g, k, BLOCK_SUMS, ir_dtype(anchor->inputs[BLOCK_SUMS]));
  p.totals = kir_scratch(k, PLAN_F32, p.rows.most * p.width);
  p.parts = BLOCK_ROUNDED / block_summed(&p.matrix.format);
  int panels = (int)(p.width / c->lanes);
  p.vectors = c->streams ? 1 : panels;

  kir_index tiles = kir_div(k, kir_plus(columns->count, p.width - 1), p.width);
  kir_index apart = c->streams ? tiles : kir_fixed(1);
  kir_index panel =
      kir_add_scaled(k, kir_div(k, columns->origin, c->lanes), kir_loop(k, tiles), p.vectors);
  contraction_fill_zeros(k, p.totals, p.rows.most * p.width);
  kir_index number = kir_loop(k, kir_fixed(p.matrix.blocks));
  for (int stream = 0; stream < panels / p.vectors; stream++)
    add_block(&p, kir_add_scaled(k, panel, apart, stream), number, kir_fixed(stream * c->lanes),
              c->streams ? (0) : (PREFETCH_BYTES));
  kir_end(k);
  deliver(&p, c, &block->places[OUT], panel, apart);
  kir_end(k);
}
