// The two transforms of a Winograd convolution (ir/winograd.h). The product between them is an
// ordinary batched matmul. Each borrows a contraction's axes to stage its image, or to run its
// epilogue.
#include "ir/winograd.h"
#include "codegen/cpu/contraction.h"

// Instructions for each element of a transformed tile.
#define TRANSFORM_WORK 12

enum { BATCH, TILE_ROW, TILE_COLUMN, CHANNEL, ROW, COLUMN, AXES };

typedef kir_value *square[WINOGRAD_MAX_SIDE][WINOGRAD_MAX_SIDE];

typedef struct transform {
  generator *generator;
  winograd matrices;
  contraction c;
  con_place image; // in scratch
} transform;

// The sum of weights[i] * terms[i * step]. It starts from a weight of 1, if there is one.
static kir_value *combine(kir_function *k, const double *weights, kir_value *const *terms, int step,
                          int count) {
  int first = -1;
  for (int i = 0; i < count; i++)
    if (weights[i] == 1 || (first < 0 && weights[i] != 0)) first = i;
  kir_value *sum = NULL;
  for (int n = 0; n < count; n++) {
    int i = (first + n) % count;
    kir_value *x = terms[(ptrdiff_t)i * step], *weight = kir_real(k, PLAN_F32, weights[i]);
    if (weights[i] == 0) continue;
    if (!sum)
      sum = weights[i] == 1 ? x : kir_binary(k, OP_MUL, x, weight);
    else if (weights[i] == 1 || weights[i] == -1)
      sum = kir_binary(k, weights[i] == 1 ? OP_ADD : OP_SUB, sum, x);
    else
      sum = kir_apply(k, OP_FMA, x, weight, sum);
  }
  return sum;
}

// x = M x M', for M of rows x columns.
static void multiply_both_sides(kir_function *k, const double (*m)[WINOGRAD_MAX_SIDE], int rows,
                                int columns, square x) {
  kir_value *half[WINOGRAD_MAX_SIDE * WINOGRAD_MAX_SIDE];
  for (int i = 0; i < columns; i++)
    for (int j = 0; j < rows; j++) half[i * rows + j] = combine(k, m[j], x[i], 1, columns);
  for (int i = 0; i < rows; i++)
    for (int j = 0; j < rows; j++) x[i][j] = combine(k, m[i], half + j, rows, columns);
}

static kir_index pixel(kir_function *k, const transform *t, const kir_index *at, int row,
                       int column) {
  kir_index position[AXES] = {at[BATCH],   at[TILE_ROW],   at[TILE_COLUMN],
                              at[CHANNEL], kir_fixed(row), kir_fixed(column)};
  return contraction_address(k, &t->c, &t->image, position);
}

static kir_index tile_number(kir_function *k, const transform *t, const kir_index *at) {
  plan_shape tiles = PLAN_SHAPE(t->c.axes[BATCH].extent, t->c.axes[TILE_ROW].extent,
                                t->c.axes[TILE_COLUMN].extent);
  return kir_flatten(k, at, &tiles);
}

static void describe_input(recipe *b, const kir_index *at, void *context) {
  const transform *t = context;
  evaluation e = launch_evaluation(t->generator, b);
  int side = t->matrices.side;
  square x = {{NULL}};
  for (int p = 0; p < side * side; p++)
    x[p / side][p % side] =
        kir_load(b->k, t->image.memory, pixel(b->k, t, at, p / side, p % side), NULL);
  multiply_both_sides(b->k, t->matrices.input, side, side, x);
  for (int n = 0; n < side * side; n++) { // column by column, which keeps fewer values live
    kir_index to[] = {kir_fixed(n % side * side + n / side), tile_number(b->k, t, at), at[CHANNEL]};
    recipe_store(b, 0, evaluate_memory(&e, e.step->anchor), evaluate_offset(&e, e.step->anchor, to),
                 x[n % side][n / side]);
  }
}

static void describe_output(recipe *b, const kir_index *at, void *context) {
  const transform *t = context;
  evaluation e = launch_evaluation(t->generator, b);
  int side = t->matrices.side, tile = t->matrices.tile;
  square x = {{NULL}};
  for (int p = 0; p < side * side; p++) {
    kir_index from[] = {kir_fixed(p), tile_number(b->k, t, at), at[CHANNEL]};
    x[p / side][p % side] = evaluate(&e, e.step->anchor->inputs[0], from, NULL);
  }
  multiply_both_sides(b->k, t->matrices.output, tile, side, x);
  for (int n = 0; n < tile * tile; n++)
    recipe_store(b, 0, t->image.memory, pixel(b->k, t, at, n % tile, n / tile),
                 x[n % tile][n / tile]);
}

// The axes of an image that is the contraction's `side`, in tiles that start `tile` apart.
static contraction tile_axes(const ir_node *node, con_side side, const winograd *w) {
  const ir_node *picture = side == LEFT ? node->inputs[0] : node;
  const ir_window *window = &node->attrs->window;
  contraction c = {.count = AXES, .dtype = PLAN_F32, .vector = CHANNEL};
  c.sides[side].node = picture;
  c.axes[BATCH].extent = ir_dim(picture, 0);
  c.axes[BATCH].moves[side] = (struct con_move){0, 1};
  c.axes[CHANNEL].extent = ir_dim(picture, 1);
  c.axes[CHANNEL].moves[side] = (struct con_move){1, 1};
  for (int i = 0; i < 2; i++) {
    int64_t length = ir_dim(picture, 2 + i);
    c.sides[side].offset[2 + i] = side == LEFT ? -window->before[i] : 0;
    c.axes[TILE_ROW + i].extent =
        ceil_div(side == LEFT ? window_positions(window, i, length) : length, w->tile);
    c.axes[TILE_ROW + i].moves[side] = (struct con_move){2 + i, w->tile};
    c.axes[ROW + i].extent = side == LEFT ? w->side : w->tile;
    c.axes[ROW + i].moves[side] = (struct con_move){2 + i, 1};
  }
  for (int i = 0; i < AXES; i++) c.axes[i].block = c.axes[i].extent;
  return c;
}

void generate_winograd(generator *g) {
  const ir_node *node = g->step->anchor;
  con_side side = node->op == OP_TO_WINOGRAD ? LEFT : OUT;
  transform *t = ARENA_NEW(g->schedule->arena, transform, 1);
  *t = (transform){g, winograd_matrices((int)node->attrs->count)};
  t->c = tile_axes(node, side, &t->matrices);

  // A task's part of the image stays in L2.
  const ir_node *transformed = side == LEFT ? node : node->inputs[0];
  int64_t busy = launch_tasks_for(g, TRANSFORM_WORK * (double)ir_count(transformed));
  int64_t tasks = max_i64(busy, ceil_div(ir_bytes(transformed), g->kernels->target->l2_bytes / 4));
  plan_shape shape = {0};
  for (int i = 0; i < ROW; i++) shape_append(&shape, t->c.axes[i].extent);
  tiling blocks = rows_tile(&shape, -1, axes_all(CHANNEL), tasks);
  for (int i = 0; i < ROW; i++) t->c.axes[i].block = min_i64(blocks.block[i], blocks.extent[i]);

  kir_index task;
  kir_function *k = launch_begin(g, tiling_blocks(&blocks), busy > 1, &task);
  nest_spec spec = {ROW, .describe = side == LEFT ? describe_input : describe_output, .context = t};
  tiling_locate(k, &blocks, task, spec.box, NULL);
  spec.box[ROW] = span_of(t->c.axes[ROW].extent);
  spec.box[COLUMN] = span_of(t->c.axes[COLUMN].extent);
  const con_box *results = side == OUT ? contraction_box(k, &t->c, OUT, spec.box) : NULL;
  t->image = results ? results->place : contraction_find_left(g, k, &t->c, spec.box);
  nest_emit(k, &spec);
  if (results) contraction_emit_epilogue(g, k, results);
  launch_end(g, k, false);
}
