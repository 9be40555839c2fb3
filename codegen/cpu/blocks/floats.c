// The products of floats with a quantized matrix, or with its transpose, as a gradient needs. For
// each block of the sum, a task decodes its part of the matrix into panels for the usual tiles.
#include "codegen/cpu/blocks/blocks.h"

typedef struct decoding {
  block_matrix matrix;
  // One block of a panel, a vector each: its quads, and the scales and offsets of its parts.
  const kir_memory *quads, *scales, *offsets;
} decoding;

// Stores a vector for each value of a block, `stride` apart. Only unpacking is unrolled.
static void decode(const decoding *d, kir_index start, const kir_memory *to, kir_index first,
                   int64_t stride) {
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

  kir_index part = kir_loop(k, kir_fixed(f->values / f->part));
  kir_index of_part = blocks_vector(m, kir_add_scaled(k, origin, part, m->lanes), 0);
  kir_value *scale = kir_load(k, d->scales, of_part, NULL),
            *offset = kir_load(k, d->offsets, of_part, NULL);
  kir_index quad = kir_add_scaled(k, kir_loop(k, kir_fixed(f->part / 4)), part, f->part / 4);
  kir_value *codes =
      kir_load(k, d->quads, blocks_vector(m, kir_add_scaled(k, origin, quad, m->lanes), 0), NULL);
  bool is_signed = block_has_signed_codes(f) && !block_dot_zero(f, k->target);
  for (int byte = 0; byte < 4; byte++) {
    kir_value *code = kir_binary(k, OP_SHR, codes, kir_int(k, PLAN_I32, 8 * (int64_t)byte));
    code = is_signed ? kir_convert(k, code, PLAN_I8)
                     : kir_binary(k, OP_AND, code, kir_int(k, PLAN_I32, UINT8_MAX));
    kir_index at = kir_add_scaled(k, kir_plus(first, byte * stride), quad, 4 * stride);
    kir_store(k, to, blocks_vector(m, at, 0),
              kir_apply(k, OP_FMA, kir_convert(k, code, PLAN_F32), scale, offset));
  }
  kir_end(k);
  kir_end(k);
}

typedef struct transposing {
  const contraction *c;
  const kir_memory *block; // [values, lanes]
  const con_place *right;
  kir_index corner[3]; // along the contraction's axes
} transposing;

static void describe_transposing(recipe *b, const kir_index *at, void *context) {
  const transposing *t = context;
  kir_function *k = b->k;
  kir_index to[] = {t->corner[BLOCKS_ROW], kir_add_scaled(k, t->corner[BLOCKS_COLUMN], at[1], 1),
                    kir_add_scaled(k, t->corner[BLOCKS_TERM], at[0], 1)};
  recipe_store(b, 0, t->right->memory, contraction_address(k, t->c, t->right, to),
               kir_load(k, t->block, kir_add_scaled(k, at[0], at[1], t->c->lanes), NULL));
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
  if (transposed) {
    transposing t = {c, kir_scratch(k, PLAN_F32, values * m->lanes), &right, {at[0], at[1], at[2]}};
    decode(&d, start, t.block, kir_fixed(0), m->lanes);
    nest_emit(k, &(nest_spec){2,
                              {span_of(m->lanes), span_of(values)},
                              .describe = describe_transposing,
                              .context = &t});
  } else {
    decode(&d, start, right.memory, contraction_address(k, c, &right, at), tile);
  }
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
