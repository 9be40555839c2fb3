// The products of floats with a quantized matrix, or with its transpose, as a gradient needs. For
// each block of the sum, a task decodes its part of the matrix into panels for the usual tiles.
#include "codegen/cpu/blocks/blocks.h"

// A task reads only a short run of each panel, which the hardware would not fetch in time.
#define PANELS_AHEAD 4

typedef struct decoding {
  block_matrix matrix;
  // One block of a panel, a vector each: its quads, and the scales and offsets of its parts.
  const kir_memory *quads, *scales, *offsets;
} decoding;

static void unpack(const decoding *d, kir_index start) {
  const block_matrix *m = &d->matrix;
  const block_format *f = &m->format;
  kir_function *k = m->k;
  kir_index origin = kir_fixed(0);
  for (int value = 0; value < f->values; value += 4) {
    kir_store(k, d->quads, blocks_vector(m, origin, value / 4),
              block_read_quad(m, start, value / 4));
    if (value % f->part) continue;
    kir_index at = blocks_vector(m, origin, value / f->part);
    kir_value *scale = block_read_scale(m, start, value),
              *offset = block_read_offset(m, start, value);
    // A zero is a power of two, so taking it away afterwards rounds no more.
    int zero = block_dot_zero(f, k->target);
    kir_store(k, d->scales, at, scale);
    kir_store(k, d->offsets, at,
              offset ? offset : kir_binary(k, OP_MUL, scale, kir_real(k, PLAN_F32, -zero)));
  }
}

static bool has_signed_quads(const block_matrix *m) {
  return block_has_signed_codes(&m->format) && !block_dot_zero(&m->format, m->k->target);
}

// Stores a vector for each value of the block, `stride` apart.
static void decode_across_rows(const decoding *d, const kir_memory *to, kir_index first,
                               int64_t stride) {
  const block_matrix *m = &d->matrix;
  const block_format *f = &m->format;
  kir_function *k = m->k;
  kir_index origin = kir_fixed(0);
  kir_index part = kir_loop(k, kir_fixed(f->values / f->part));
  kir_index of_part = blocks_vector(m, kir_add_scaled(k, origin, part, m->lanes), 0);
  kir_value *scale = kir_load(k, d->scales, of_part, NULL),
            *offset = kir_load(k, d->offsets, of_part, NULL);
  kir_index quad = kir_add_scaled(k, kir_loop(k, kir_fixed(f->part / 4)), part, f->part / 4);
  kir_value *codes =
      kir_load(k, d->quads, blocks_vector(m, kir_add_scaled(k, origin, quad, m->lanes), 0), NULL);
  for (int byte = 0; byte < 4; byte++) {
    kir_value *code = kir_binary(k, OP_SHR, codes, kir_int(k, PLAN_I32, 8 * (int64_t)byte));
    code = has_signed_quads(m) ? kir_convert(k, code, PLAN_I8)
                               : kir_binary(k, OP_AND, code, kir_int(k, PLAN_I32, UINT8_MAX));
    kir_index at = kir_add_scaled(k, kir_plus(first, byte * stride), quad, 4 * stride);
    kir_store(k, to, blocks_vector(m, at, 0),
              kir_apply(k, OP_FMA, kir_convert(k, code, PLAN_F32), scale, offset));
  }
  kir_end(k);
  kir_end(k);
}

typedef struct transposing {
  const decoding *decoding;
  const kir_memory *rows; // [lanes, quads]
} transposing;

static void describe_transposing(recipe *b, const kir_index *at, void *context) {
  const transposing *t = context;
  const block_matrix *m = &t->decoding->matrix;
  kir_function *k = b->k;
  recipe_store(b, 0, t->rows, kir_add_scaled(k, at[1], at[0], m->format.values / 4),
               kir_load(k, t->decoding->quads, kir_add_scaled(k, at[0], at[1], m->lanes), NULL));
}

// Stores each row of the block as a term of `right`, from `corner` on. Transposing the codes takes
// a quarter of the shuffles that transposing the floats would.
static void decode_along_rows(const decoding *d, const contraction *c, const con_place *right,
                              const kir_index *corner) {
  const block_matrix *m = &d->matrix;
  const block_format *f = &m->format;
  kir_function *k = m->k;
  transposing t = {d, kir_scratch(k, PLAN_I32, (int64_t)f->values / 4 * m->lanes)};
  nest_emit(k, &(nest_spec){2,
                            {span_of(m->lanes), span_of(f->values / 4)},
                            .describe = describe_transposing,
                            .context = &t});
  const kir_memory *codes = blocks_view(k, t.rows, has_signed_quads(m) ? PLAN_I8 : PLAN_U8);

  kir_index vector = kir_loop(k, kir_fixed(f->values / m->lanes));
  kir_index value = kir_add_scaled(k, kir_fixed(0), vector, m->lanes);
  kir_index part = kir_add_scaled(k, kir_fixed(0), kir_div(k, value, f->part), m->lanes);
  kir_index at[] = {corner[BLOCKS_ROW], kir_add_scaled(k, corner[BLOCKS_COLUMN], value, 1),
                    corner[BLOCKS_TERM]};
  kir_index first = contraction_address(k, c, right, at);
  for (int64_t row = 0; row < m->lanes; row++) {
    kir_value *code =
        kir_load(k, codes, blocks_vector(m, kir_plus(value, row * f->values), 0), NULL);
    kir_value *weights = kir_apply(k, OP_FMA, kir_convert(k, code, PLAN_F32),
                                   kir_load(k, d->scales, kir_plus(part, row), NULL),
                                   kir_load(k, d->offsets, kir_plus(part, row), NULL));
    kir_store(k, right->memory,
              blocks_vector(m, kir_plus(first, row * right->strides[BLOCKS_TERM]), 0), weights);
  }
  kir_end(k);
}

// The panels of `right` for a block. The matrix's rows are its columns; or if it is transposed,
// its terms. The columns are rounded up to whole tiles.
static con_place stage(generator *g, kir_function *k, const contraction *c, const span *spans) {
  decoding d = {block_matrix_of(g, k)};
  const block_matrix *m = &d.matrix;
  int64_t values = m->format.values, tile = c->axes[BLOCKS_COLUMN].tile;
  d.quads = kir_scratch(k, PLAN_I32, values / 4 * m->lanes);
  d.scales = kir_scratch(k, PLAN_F32, values / m->format.part * m->lanes);
  d.offsets = kir_scratch(k, PLAN_F32, values / m->format.part * m->lanes);

  con_place right = {.strides = {[BLOCKS_COLUMN] = 1, [BLOCKS_TERM] = tile},
                     .panel_stride =
                         contraction_spread_stride(PLAN_F32, tile * c->axes[BLOCKS_TERM].block),
                     .panel_axis = BLOCKS_COLUMN};
  right.memory = kir_scratch(k, PLAN_F32, c->axes[BLOCKS_COLUMN].block / tile * right.panel_stride);
  kir_index at[3], counts[3];
  for (int i = 0; i < 3; i++) {
    at[i] = spans[i].origin;
    counts[i] = spans[i].count;
  }
  right.base = kir_add_scaled(k, kir_fixed(0), contraction_address(k, c, &right, at), -1);
  counts[BLOCKS_COLUMN] = kir_add_scaled(
      k, kir_fixed(0), kir_div(k, kir_plus(counts[BLOCKS_COLUMN], tile - 1), tile), tile);

  bool transposed = g->step->anchor->attrs->transposed;
  int down = transposed ? BLOCKS_TERM : BLOCKS_COLUMN,
      along = transposed ? BLOCKS_COLUMN : BLOCKS_TERM;
  kir_index panel = kir_loop(k, kir_div(k, kir_plus(counts[down], m->lanes - 1), m->lanes));
  kir_index block = kir_loop(k, kir_div(k, kir_plus(counts[along], values - 1), values));
  at[down] = kir_add_scaled(k, at[down], panel, m->lanes);
  at[along] = kir_add_scaled(k, at[along], block, values);
  kir_index start = block_start(m, kir_div(k, at[down], m->lanes), kir_div(k, at[along], values));
  for (int64_t word = 0; word < block_words(m); word += MEM_ALIGNMENT / 4)
    kir_prefetch(k, m->words, kir_plus(start, PANELS_AHEAD * m->blocks * block_words(m) + word));
  unpack(&d, start);
  if (transposed)
    decode_along_rows(&d, c, &right, at);
  else
    decode_across_rows(&d, right.memory, contraction_address(k, c, &right, at), tile);
  kir_end(k);
  kir_end(k);
  return right;
}

void blocks_sum_floats(generator *g, kir_function *k, const contraction *c, con_block *block) {
  contraction_open_sum(k, c, kir_fixed(0), block);
  block->places[LEFT] = contraction_find_operand(g, k, c, LEFT, block->spans);
  block->places[RIGHT] = stage(g, k, c, block->spans);
  contraction_emit_tiles(k, c, block);
  kir_end(k);
}
