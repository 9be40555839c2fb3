// Emits a block of a convolution in Winograd's form: transform, multiply and transform back, all in
// the task's scratch.
#include "codegen/cpu/winograd/winograd.h"
#include "codegen/cpu/contraction/product.h"

// ---- Transforms ----

// An array of squares, whose rows run along axis `square`, and columns along the next.
typedef struct squares {
  con_place place;
  int square;
} squares;

typedef enum which_matrix { INPUT, FILTER, OUTPUT } which_matrix;

// to = M from N', at each position of the other axes that both arrays have.
typedef struct transform {
  const contraction *c;
  squares to, from;
  which_matrix which;
  bool transposed; // M and N are those matrices' transposes
  const span *spans;
  winograd_matrices matrices[2]; // of M, and of N
  squares half;                  // from N', if that goes through scratch
} transform;

// Its rows, or with `across` its columns.
static int side_of(const transform *t, const squares *array, bool across) {
  return (int)t->c->axes[array->square + across].extent;
}

// An element of M, or with `across` of N.
static double weight_of(const transform *t, bool across, int row, int column) {
  const winograd_matrices *m = &t->matrices[across];
  const double(*matrix)[WINOGRAD_MAX_SIDE] = t->which == INPUT    ? m->input
                                             : t->which == FILTER ? m->filter
                                                                  : m->output;
  return t->transposed ? matrix[column][row] : matrix[row][column];
}

static kir_value *combine(kir_function *k, const transform *t, bool across, int row,
                          kir_value *const *terms) {
  int count = side_of(t, &t->from, across);
  double weights[WINOGRAD_MAX_SIDE] = {0}, scale = t->matrices[across].scale;
  for (int i = 0; i < count; i++) weights[i] = weight_of(t, across, row, i);
  bool from_points = t->to.square != WINOGRAD_POINT;
  kir_value *sum = winograd_combine(k, weights, terms, count, from_points);
  return from_points && scale != 1 ? kir_binary(k, OP_MUL, sum, kir_real(k, PLAN_F32, 1 / scale))
                                   : sum;
}

static kir_index element(kir_function *k, const transform *t, const squares *array,
                         const kir_index *position, kir_index row, kir_index column) {
  kir_index at[WINOGRAD_AXES] = {{0}};
  for (int i = 0; i < WINOGRAD_POINT; i++) at[i] = position[i];
  at[array->square] = row;
  at[array->square + 1] = column;
  return contraction_address(k, t->c, &array->place, at);
}

static kir_value *load_element(kir_function *k, const transform *t, const kir_index *at,
                               kir_index row, int column) {
  return kir_load(k, t->from.place.memory, element(k, t, &t->from, at, row, kir_fixed(column)),
                  NULL);
}

// One row of `from`, times N'.
static void transform_row(kir_function *k, const transform *t, const kir_index *at, kir_index row,
                          kir_value **out_row) {
  kir_value *terms[WINOGRAD_MAX_SIDE];
  for (int j = 0; j < side_of(t, &t->from, true); j++) terms[j] = load_element(k, t, at, row, j);
  for (int j = 0; j < side_of(t, &t->to, true); j++) out_row[j] = combine(k, t, true, j, terms);
}

// M times one column of those, into `to`.
static void transform_column(recipe *b, const transform *t, const kir_index *at, kir_index column,
                             kir_value *const *terms) {
  for (int i = 0; i < side_of(t, &t->to, false); i++)
    recipe_store(b, 0, t->to.place.memory, element(b->k, t, &t->to, at, kir_fixed(i), column),
                 combine(b->k, t, false, i, terms));
}

static void describe_square(recipe *b, const kir_index *at, void *context) {
  const transform *t = context;
  int rows = side_of(t, &t->from, false);
  kir_value *half[WINOGRAD_MAX_SIDE][WINOGRAD_MAX_SIDE], *column[WINOGRAD_MAX_SIDE];
  for (int i = 0; i < rows; i++) transform_row(b->k, t, at, kir_fixed(i), half[i]);
  for (int j = 0; j < side_of(t, &t->to, true); j++) {
    for (int i = 0; i < rows; i++) column[i] = half[i][j];
    transform_column(b, t, at, kir_fixed(j), column);
  }
}

// The small tile's M is mostly zeros. Each row of `to` can then load what it needs again, and only
// that row is in registers.
static void describe_by_rows(recipe *b, const kir_index *at, void *context) {
  const transform *t = context;
  for (int i = 0; i < side_of(t, &t->to, false); i++) {
    kir_value *half[WINOGRAD_MAX_SIDE], *column[WINOGRAD_MAX_SIDE];
    for (int j = 0; j < side_of(t, &t->from, true); j++) {
      for (int r = 0; r < side_of(t, &t->from, false); r++)
        column[r] = load_element(b->k, t, at, kir_fixed(r), j);
      half[j] = combine(b->k, t, false, i, column);
    }
    for (int j = 0; j < side_of(t, &t->to, true); j++)
      recipe_store(b, 0, t->to.place.memory,
                   element(b->k, t, &t->to, at, kir_fixed(i), kir_fixed(j)),
                   combine(b->k, t, true, j, half));
  }
}

// These two go through t->half. The nest's last axis is the row, or the column.
static void describe_row(recipe *b, const kir_index *at, void *context) {
  const transform *t = context;
  kir_value *row[WINOGRAD_MAX_SIDE];
  transform_row(b->k, t, at, at[WINOGRAD_POINT], row);
  for (int j = 0; j < side_of(t, &t->to, true); j++)
    recipe_store(b, 0, t->half.place.memory,
                 element(b->k, t, &t->half, at, at[WINOGRAD_POINT], kir_fixed(j)), row[j]);
}

static void describe_column(recipe *b, const kir_index *at, void *context) {
  const transform *t = context;
  kir_value *column[WINOGRAD_MAX_SIDE];
  for (int i = 0; i < side_of(t, &t->from, false); i++)
    column[i] = kir_load(b->k, t->half.place.memory,
                         element(b->k, t, &t->half, at, kir_fixed(i), at[WINOGRAD_POINT]), NULL);
  transform_column(b, t, at, at[WINOGRAD_POINT], column);
}

static void set_point_stride(const contraction *c, con_place *place, int64_t stride) {
  place->strides[WINOGRAD_POINT_COLUMN] = stride;
  place->strides[WINOGRAD_POINT] = stride * c->axes[WINOGRAD_POINT_COLUMN].extent;
}

// A square that the registers cannot hold is done in two steps, for all channels of a position.
static void emit_transform(kir_function *k, transform t) {
  nest_spec spec = {WINOGRAD_POINT, .describe = describe_square, .context = &t, .narrow = true};
  for (int i = 0; i < spec.rank; i++) spec.box[i] = t.to.place.strides[i] ? t.spans[i] : span_of(1);
  bool is_small = t.c->axes[WINOGRAD_PIXEL].extent == 2;
  for (int i = 0; i < 2; i++) {
    int tile = (int)t.c->axes[WINOGRAD_PIXEL + i].extent;
    t.matrices[i] = is_small ? winograd_exact_matrices(tile) : winograd_matrices_for(tile, 3);
  }
  bool fits = winograd_points(t.c) <= k->target->registers;
  if (fits || is_small) {
    if (!fits) spec.describe = describe_by_rows;
    nest_emit(k, &spec);
    return;
  }
  int channels = t.to.place.strides[WINOGRAD_OUTS] ? WINOGRAD_OUTS : WINOGRAD_INS;
  int64_t stride = contraction_spread_stride(t.c->dtype, spec.box[channels].most);
  t.half = (squares){{kir_scratch(k, t.c->dtype, winograd_points(t.c) * stride),
                      kir_add_scaled(k, kir_fixed(0), spec.box[channels].origin, -1)},
                     WINOGRAD_POINT};
  t.half.place.strides[channels] = 1;
  set_point_stride(t.c, &t.half.place, stride);
  for (int i = 0; i < channels; i++) {
    kir_index position = kir_add_scaled(k, spec.box[i].origin, kir_loop(k, spec.box[i].count), 1);
    spec.box[i] = span_of(1);
    spec.box[i].origin = position;
  }
  spec.rank++;
  for (int step = 0; step < 2; step++) {
    spec.box[WINOGRAD_POINT] = span_of(side_of(&t, step ? &t.to : &t.from, step));
    spec.describe = step ? describe_column : describe_row;
    nest_emit(k, &spec);
  }
  for (int i = 0; i < channels; i++) kir_end(k);
}

// ---- Transformed arrays: a matrix for each point ----

// As `rows`, stands for the three axes that number a block's tiles.
#define TILES WINOGRAD_TILE_COLUMN

// In scratch, for the block that `spans` give.
static squares new_points(kir_function *k, const contraction *c, int rows, int columns,
                          const span *spans) {
  con_place place = {NULL};
  int64_t size = contraction_spread_stride(c->dtype, c->axes[columns].block);
  place.strides[columns] = 1;
  for (int i = rows; i >= (rows == TILES ? WINOGRAD_BATCH : rows); i--) {
    place.strides[i] = size;
    size *= c->axes[i].block;
  }
  size = contraction_spread_stride(c->dtype, size);
  set_point_stride(c, &place, size);
  place.memory = kir_scratch(k, c->dtype, size * winograd_points(c));
  for (int i = 0; i < WINOGRAD_POINT; i++)
    place.base = kir_add_scaled(k, place.base, spans[i].origin, -place.strides[i]);
  return (squares){place, WINOGRAD_POINT};
}

// The filters of one block of outputs, as [point, panel, in, a tile's width].
static squares packed_filters(kir_function *k, const contraction *c, bool written,
                              kir_index first_out) {
  const con_axis *outs = &c->axes[WINOGRAD_OUTS];
  int64_t ins = c->axes[WINOGRAD_INS].extent;
  con_place place = {kir_buffer(k, c->sides[RIGHT].buffer, c->dtype, written),
                     kir_add_scaled(k, kir_fixed(0), first_out, (winograd_points(c) - 1) * ins),
                     .panel_stride = ins * outs->tile, .panel_axis = WINOGRAD_OUTS};
  place.strides[WINOGRAD_OUTS] = 1;
  place.strides[WINOGRAD_INS] = outs->tile;
  set_point_stride(c, &place, ins * outs->block);
  return (squares){place, WINOGRAD_POINT};
}

void winograd_pack(generator *g, contraction *c) {
  if (winograd_is_line(c)) winograd_pack_line(g, c);
  if (winograd_is_line(c) || winograd_sums_tiles(c)) return;
  int64_t block = c->axes[WINOGRAD_OUTS].block;
  int64_t size = winograd_points(c) * c->axes[WINOGRAD_INS].extent * c->axes[WINOGRAD_OUTS].extent;

  contraction piece = *c;
  piece.axes[WINOGRAD_OUTS].block = c->axes[WINOGRAD_OUTS].tile;
  piece.axes[WINOGRAD_INS].block = WINOGRAD_PACKED_INS;
  tiling t = {.count = 0};
  for (int i = WINOGRAD_AXES - 1; i >= 0; i--)
    if (con_moves(&c->axes[i], RIGHT)) tiling_add(&t, i, c->axes[i].extent, piece.axes[i].block);
  span spans[TILING_MAX_AXES] = {{.least = 0}};
  kir_function *k = contraction_begin_packing(g, &c->sides[RIGHT], c->dtype, size, &t, spans);
  kir_index first =
      kir_add_scaled(k, kir_fixed(0), kir_div(k, spans[WINOGRAD_OUTS].origin, block), block);
  squares filters = {contraction_stage(g, k, &piece, RIGHT, spans), WINOGRAD_TAP};
  emit_transform(
      k, (transform){c, packed_filters(k, c, true, first), filters, FILTER, .spans = spans});
  launch_end(g, k, contraction_is_invariant(g, &c->sides[RIGHT]));
}

// ---- A block ----

static void multiply(kir_function *k, const contraction *c, const squares *const arrays[SIDES],
                     const con_block *whole) {
  contraction p = winograd_product(c, k->target);
  bool sums_tiles = winograd_sums_tiles(c);
  const int axes[PRODUCT_AXES] = {WINOGRAD_POINT_COLUMN, sums_tiles ? WINOGRAD_INS : TILES,
                                  WINOGRAD_OUTS, sums_tiles ? TILES : WINOGRAD_INS};
  kir_index corner[WINOGRAD_AXES];
  for (int i = 0; i < WINOGRAD_AXES; i++) corner[i] = whole->spans[i].origin;

  con_block *block = ARENA_NEW(k->arena, con_block, 1);
  block->continues = whole->continues;
  block->ahead = whole->ahead;
  for (int i = 0; i < PRODUCT_AXES; i++) block->spans[i] = span_of(p.axes[i].extent);
  for (int side = 0; side < SIDES; side++) {
    const con_place *from = &arrays[side]->place;
    con_place *to = &block->places[side];
    *to = (con_place){from->memory, contraction_address(k, c, from, corner),
                      .panel_stride = from->panel_stride, .panel_axis = PRODUCT_COLUMN};
    for (int i = 0; i < PRODUCT_AXES; i++) to->strides[i] = from->strides[axes[i]];
  }
  p.prefetches = !sums_tiles && ir_bytes(c->sides[RIGHT].node) > k->target->l2_bytes / 8;
  contraction_emit_tiles(k, &p, block);
}

void winograd_emit_sum(const con_task *task, const nest_spec *epilogue, con_block *block) {
  generator *g = task->generator;
  kir_function *k = task->k;
  const contraction *c = task->c;
  if (winograd_is_line(c)) {
    winograd_emit_line(g, k, c, block);
    return;
  }
  const span *spans = block->spans;
  bool sums_tiles = winograd_sums_tiles(c);
  squares right, results = {block->places[OUT], sums_tiles ? WINOGRAD_TAP : WINOGRAD_PIXEL};
  squares sums = new_points(k, c, sums_tiles ? WINOGRAD_INS : TILES, WINOGRAD_OUTS, spans);

  contraction_open_sum(k, c, task->part, block);
  contraction_look_ahead(task, epilogue, block);
  squares picture = {contraction_stage(g, k, c, LEFT, spans), WINOGRAD_POINT};
  squares left = new_points(k, c, TILES, WINOGRAD_INS, spans);
  emit_transform(k, (transform){c, left, picture, INPUT, false, spans});
  if (sums_tiles) {
    squares dy = {contraction_stage(g, k, c, RIGHT, spans), WINOGRAD_PIXEL};
    right = new_points(k, c, TILES, WINOGRAD_OUTS, spans);
    emit_transform(k, (transform){c, right, dy, OUTPUT, true, spans});
  } else {
    right = packed_filters(k, c, false, spans[WINOGRAD_OUTS].origin);
  }
  multiply(k, c, (const squares *[]){&left, &right, &sums}, block);
  kir_end(k);

  emit_transform(k, (transform){c, results, sums, sums_tiles ? FILTER : OUTPUT, sums_tiles, spans});
}
