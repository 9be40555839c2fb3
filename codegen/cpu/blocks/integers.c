// The product of rows that are rounded to int8 with a quantized matrix:
//
//   for each tile of columns, for each block of terms:
//     unpack its panels' codes and scales, into scratch
//     for each 32 terms, for each few panels, for each few rows:
//       totals[row] += its scale * the scales * dot(codes, its codes)
//
// With few rows, memory sets the pace. A tile's panels are then far apart, so that each is a long
// stream. They take turns block by block, and are unpacked into registers.
#include "codegen/cpu/blocks/blocks.h"

#define QUADS (BLOCK_ROUNDED / 4)
#define MAX_VECTORS 2
#define MAX_PARTS 2  // in 32 values
#define MAX_PLANES 2 // of a code
#define NIBBLES 0x0f0f0f0f
// How far ahead a panel is fetched. More hide the wait for memory; fewer waste less at its end.
#define PREFETCH_BYTES 2048

// The vectors that 32 terms of a panel are unpacked to.
enum { SCALES = MAX_PLANES * QUADS, OFFSETS = SCALES + MAX_PARTS, SLOTS = OFFSETS + MAX_PARTS };

typedef struct product {
  block_matrix matrix;
  const kir_memory *codes, *scales, *sums; // of the rows; the last may be NULL
  const kir_memory *totals;                // [rows, the tile's columns]
  int64_t all_rows, width;                 // of the product, and of the tile
  span rows;
  int parts, planes;
  int run;                 // quads whose products can be summed in 16 bits; 0 if that gains nothing
  int vectors, together;   // the panels and the rows whose sums are in registers at once
  const kir_memory *stage; // [32 terms of a block, the tile's panels, the slots that are used]
  int places[SLOTS], used;
} product;

// 32 terms of a panel: from `value` on in the block that starts `at` a word; or `at` in the stage.
typedef struct unpacked {
  kir_index at;
  int value;
  kir_value *total; // a variable that stands in for the totals of a single row, or NULL
} unpacked;

static bool has_slot(const product *p, int slot) {
  if (slot < SCALES) return slot < p->planes * QUADS;
  if (slot < OFFSETS) return slot - SCALES < p->parts;
  return slot - OFFSETS < p->parts && p->matrix.format.offset_at;
}

static kir_value *read_slot(const product *p, kir_index start, int value, int slot) {
  const block_matrix *m = &p->matrix;
  kir_function *k = m->k;
  int part = (slot - SCALES) % MAX_PARTS * BLOCK_ROUNDED / p->parts;
  if (slot >= OFFSETS) return block_read_offset(m, start, value + part);
  if (slot >= SCALES) return block_read_scale(m, start, value + part);
  kir_value *quad = block_read_quad(m, start, value / 4 + slot % QUADS);
  if (slot >= QUADS) quad = kir_binary(k, OP_SHR, quad, kir_int(k, PLAN_I32, 4));
  return p->planes == 1 ? quad : kir_binary(k, OP_AND, quad, kir_int(k, PLAN_I32, NIBBLES));
}

static kir_value *slot_of(const product *p, const unpacked *u, int slot) {
  kir_function *k = p->matrix.k;
  if (!p->stage) return read_slot(p, u->at, u->value, slot);
  return kir_load(k, slot < SCALES ? p->stage : blocks_view(k, p->stage, PLAN_F32),
                  blocks_vector(&p->matrix, u->at, p->places[slot]), NULL);
}

// ---- 32 terms of a few rows and panels ----

typedef struct dot {
  kir_value *pairs, *sum; // two i16s in each lane, and what has been taken from those
} dot;

static void add_quad(const product *p, dot *d, int number, kir_value *weights, kir_value *codes) {
  kir_function *k = p->matrix.k;
  const block_format *f = &p->matrix.format;
  kir_value *zero = kir_int(k, PLAN_I32, 0);
  if (!p->run) {
    kir_bytes bytes = block_has_signed_codes(f)                 ? kir_full_bytes(k->target)
                      : block_bits_width(f->code.place(0)) == 8 ? KIR_BYTES_U8
                                                                : KIR_BYTES_U7;
    d->sum = kir_dot_bytes(k, bytes, weights, codes, d->sum);
    return;
  }
  d->pairs =
      kir_dot_bytes(k, KIR_BYTES_TO_PAIRS, weights, codes, number % p->run ? d->pairs : zero);
  if ((number + 1) % p->run == 0 || number + 1 == QUADS / p->parts)
    d->sum = kir_dot_bytes(k, KIR_BYTES_FROM_PAIRS, d->pairs, zero, d->sum);
}

// What the weights' zero or offset makes of a part of a row's codes.
static kir_value *sum_of(const product *p, kir_index number, int part) {
  kir_function *k = p->matrix.k;
  return kir_load(k, p->sums, kir_add_scaled(k, kir_fixed(part), number, p->parts), NULL);
}

typedef kir_value *tile[BLOCKS_MAX_TILE_ROWS][MAX_VECTORS];

// The rows' sums take turns, so that none waits for its last step.
static void multiply(const product *p, const unpacked *weights, const kir_index *numbers, int part,
                     tile out_sums) {
  kir_function *k = p->matrix.k;
  bool has_zero = p->sums && !p->matrix.format.offset_at;
  dot dots[BLOCKS_MAX_TILE_ROWS][MAX_VECTORS * MAX_PLANES];
  int count = QUADS / p->parts, across = p->vectors * p->planes;
  for (int r = 0; r < p->together; r++)
    for (int i = 0; i < across; i++)
      dots[r][i].sum = has_zero && !p->run ? sum_of(p, numbers[r], part) : kir_int(k, PLAN_I32, 0);

  for (int quad = part * count; quad < (part + 1) * count; quad++) {
    kir_value *quads[MAX_VECTORS * MAX_PLANES];
    for (int i = 0; i < across; i++)
      quads[i] = slot_of(p, &weights[i / p->planes], i % p->planes * QUADS + quad);
    for (int r = 0; r < p->together; r++) {
      kir_value *codes =
          kir_load(k, p->codes, kir_add_scaled(k, kir_fixed(quad), numbers[r], QUADS), NULL);
      for (int i = 0; i < across; i++) add_quad(p, &dots[r][i], quad % count, quads[i], codes);
    }
  }

  for (int r = 0; r < p->together; r++) {
    for (int v = 0; v < p->vectors; v++) {
      const dot *planes = &dots[r][v * p->planes];
      kir_value *sum = planes[0].sum;
      if (has_zero && p->run) sum = kir_binary(k, OP_ADD, sum, sum_of(p, numbers[r], part));
      if (p->planes > 1)
        sum = kir_binary(k, OP_ADD, sum,
                         kir_binary(k, OP_SHL, planes[1].sum, kir_int(k, PLAN_I32, 4)));
      out_sums[r][v] = sum;
    }
  }
}

static kir_value *fma_of(kir_function *k, kir_value *a, kir_value *b, kir_value *c) {
  return c ? kir_apply(k, OP_FMA, a, b, c) : kir_binary(k, OP_MUL, a, b);
}

// `numbers` count the rounded blocks of all rows. The first row's totals start at `totals`.
static void add_tile(const product *p, const unpacked *weights, const kir_index *numbers,
                     kir_index totals) {
  kir_function *k = p->matrix.k;
  tile sums, scaled = {{NULL}};
  for (int part = 0; part < p->parts; part++) {
    multiply(p, weights, numbers, part, sums);
    for (int v = 0; v < p->vectors; v++) {
      kir_value *scale = slot_of(p, &weights[v], SCALES + part);
      for (int r = 0; r < p->together; r++)
        scaled[r][v] = fma_of(k, kir_convert(k, sums[r][v], PLAN_F32), scale, scaled[r][v]);
    }
  }
  for (int r = 0; r < p->together; r++) {
    for (int v = 0; v < p->vectors; v++) {
      kir_index at = blocks_vector(&p->matrix, kir_plus(totals, r * p->width), v);
      kir_value *held = weights[v].total;
      kir_value *total = held ? kir_get(k, held) : kir_load(k, p->totals, at, NULL);
      for (int part = 0; has_slot(p, OFFSETS) && part < p->parts; part++)
        total =
            fma_of(k, slot_of(p, &weights[v], OFFSETS + part), sum_of(p, numbers[r], part), total);
      total = fma_of(k, scaled[r][v], kir_load(k, p->scales, numbers[r], NULL), total);
      if (held)
        kir_set(k, held, total);
      else
        kir_store(k, p->totals, at, total);
    }
  }
}

// The terms from 32 * `depth` on, of every row. Past the last row, that is repeated.
static void add_rows(const product *p, const unpacked *weights, kir_index depth, kir_index column) {
  kir_function *k = p->matrix.k;
  kir_index first = kir_add_scaled(k, p->rows.origin, depth, p->all_rows);
  kir_index turn = kir_loop(k, kir_div(k, kir_plus(p->rows.count, p->together - 1), p->together));
  kir_index numbers[BLOCKS_MAX_TILE_ROWS];
  for (int r = 0; r < p->together; r++) {
    kir_index row = kir_add_scaled(k, kir_fixed(r), turn, p->together);
    if (r >= (p->all_rows - 1) % p->together + 1)
      row = kir_min(k, row, kir_plus(p->rows.count, -1));
    numbers[r] = kir_add_scaled(k, first, row, 1);
  }
  add_tile(p, weights, numbers, kir_add_scaled(k, column, turn, p->together * p->width));
  kir_end(k);
}

// ---- A block of terms ----

static void prefetch(const block_matrix *m, kir_index start, int value) {
  int64_t line = MEM_ALIGNMENT / 4, words = block_words(m), values = m->format.values;
  for (int64_t at = round_up(words * value / values, line);
       at < words * (value + BLOCK_ROUNDED) / values; at += line)
    kir_prefetch(m->k, m->words, kir_plus(start, at + PREFETCH_BYTES / 4));
}

static kir_index depth_of(const product *p, kir_index block, kir_index within) {
  return kir_add_scaled(p->matrix.k, within, block, p->matrix.format.values / BLOCK_ROUNDED);
}

// All the blocks of the panels from `panel` on, which are `apart` from each other.
static void add_streams(const product *p, kir_index panel, kir_index apart) {
  const block_matrix *m = &p->matrix;
  kir_function *k = m->k;
  int streams = (int)(p->width / m->lanes);
  kir_value *held[BLOCKS_STREAMS] = {NULL};
  for (int s = 0; p->all_rows == 1 && s < streams; s++)
    held[s] = kir_var(k, kir_splat(k, kir_real(k, PLAN_F32, 0), m->lanes));
  kir_index block = kir_loop(k, kir_fixed(m->blocks));
  for (int s = 0; s < streams; s++) {
    kir_index start = block_start(m, kir_add_scaled(k, panel, apart, s), block);
    for (int value = 0; value < m->format.values; value += BLOCK_ROUNDED) {
      prefetch(m, start, value);
      add_rows(p, &(unpacked){start, value, held[s]},
               depth_of(p, block, kir_fixed(value / BLOCK_ROUNDED)),
               kir_fixed((int64_t)s * m->lanes));
    }
  }
  kir_end(k);
  for (int s = 0; s < streams && held[s]; s++)
    kir_store(k, p->totals, blocks_vector(m, kir_fixed(0), s), kir_get(k, held[s]));
}

static kir_index staged_at(const product *p, kir_index within, kir_index panel) {
  kir_function *k = p->matrix.k;
  return kir_add_scaled(k, kir_add_scaled(k, kir_fixed(0), within, p->used * p->width), panel,
                        (int64_t)p->used * p->matrix.lanes);
}

static void stage_panels(const product *p, kir_index first, kir_index block) {
  const block_matrix *m = &p->matrix;
  kir_function *k = m->k;
  kir_index panel = kir_loop(k, kir_fixed(p->width / m->lanes));
  kir_index start = block_start(m, kir_add_scaled(k, first, panel, 1), block);
  for (int value = 0; value < m->format.values; value += BLOCK_ROUNDED) {
    prefetch(m, start, value);
    kir_index at = staged_at(p, kir_fixed(value / BLOCK_ROUNDED), panel);
    for (int slot = 0; slot < SLOTS; slot++) {
      if (!has_slot(p, slot)) continue;
      kir_value *x = read_slot(p, start, value, slot);
      kir_store(k, blocks_view(k, p->stage, x->dtype), blocks_vector(m, at, p->places[slot]), x);
    }
  }
  kir_end(k);
}

static void add_staged(const product *p, kir_index block) {
  const block_matrix *m = &p->matrix;
  kir_function *k = m->k;
  kir_index within = kir_loop(k, kir_fixed(m->format.values / BLOCK_ROUNDED));
  kir_index panel = kir_add_scaled(
      k, kir_fixed(0), kir_loop(k, kir_fixed(p->width / m->lanes / p->vectors)), p->vectors);
  unpacked weights[MAX_VECTORS];
  for (int v = 0; v < p->vectors; v++)
    weights[v] = (unpacked){staged_at(p, within, kir_plus(panel, v))};
  add_rows(p, weights, depth_of(p, block, within),
           kir_add_scaled(k, kir_fixed(0), panel, m->lanes));
  kir_end(k);
  kir_end(k);
}

// ---- A task ----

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

// Without a dot product, sums stay in 16 bits for as long as they fit. Two products of whole bytes
// would not, so those are split into two planes of nibbles.
static void choose_sums(product *p, const contraction *c, const ir_target *target) {
  const block_format *f = &p->matrix.format;
  int bits = block_has_signed_codes(f) ? 8 : block_bits_width(f->code.place(0));
  bool in_pairs = target->byte_dot == BYTE_DOT_PAIRS;
  p->parts = BLOCK_ROUNDED / block_summed(f);
  p->planes = in_pairs && bits == 8 ? 2 : 1;
  p->run = in_pairs ? INT8_MAX / ((1 << bits / p->planes) - 1) : 0;
  bool has_two_sums = p->planes > 1 || p->parts > 1 || (p->run && p->run < QUADS);
  p->together = (int)c->axes[BLOCKS_ROW].tile;
  p->vectors = c->streams || (has_two_sums && target->registers < 32) ? 1 : MAX_VECTORS;
  for (int slot = 0; slot < SLOTS; slot++)
    if (has_slot(p, slot)) p->places[slot] = p->used++;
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
  choose_sums(&p, c, k->target);
  int64_t totals = round_up(p.rows.most, p.together) * p.width;
  p.totals = kir_scratch(k, PLAN_F32, totals);
  if (!c->streams)
    p.stage = kir_scratch(k, PLAN_I32, p.matrix.format.values / BLOCK_ROUNDED * p.used * p.width);

  kir_index tiles = kir_div(k, kir_plus(columns->count, p.width - 1), p.width);
  kir_index apart = c->streams ? tiles : kir_fixed(1);
  kir_index panel = kir_add_scaled(k, kir_div(k, columns->origin, c->lanes), kir_loop(k, tiles),
                                   c->streams ? 1 : p.width / c->lanes);
  contraction_fill_zeros(k, p.totals, totals);
  if (c->streams) {
    add_streams(&p, panel, apart);
  } else {
    kir_index number = kir_loop(k, kir_fixed(p.matrix.blocks));
    stage_panels(&p, panel, number);
    add_staged(&p, number);
    kir_end(k);
  }
  deliver(&p, c, &block->places[OUT], panel, apart);
  kir_end(k);
}
