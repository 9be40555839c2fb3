#include "codegen/cpu/contraction/product.h"

static const int axes_of[SIDES][2] = {
    {PRODUCT_ROW, PRODUCT_TERM}, {PRODUCT_TERM, PRODUCT_COLUMN}, {PRODUCT_ROW, PRODUCT_COLUMN}};

static contraction form(plan_dtype dtype, const int64_t *extents) {
  contraction c = {.count = PRODUCT_AXES, .dtype = dtype, .vector = PRODUCT_COLUMN};
  for (int i = 0; i < PRODUCT_AXES; i++)
    c.axes[i] = (con_axis){extents[i], .tile = 1, .block = extents[i]};
  for (int side = 0; side < SIDES; side++) {
    c.sides[side].placement = CON_STAGED;
    c.axes[PRODUCT_BATCH].moves[side] = (struct con_move){0, 1};
    for (int dim = 0; dim < 2; dim++)
      c.axes[axes_of[side][dim]].moves[side] = (struct con_move){1 + dim, 1};
  }
  return c;
}

contraction product_plan(const ir_target *target, plan_dtype dtype,
                         const int64_t extents[PRODUCT_AXES], int64_t width) {
  contraction c = form(dtype, extents);
  c.axes[PRODUCT_COLUMN].tile = width;
  contraction_choose_tile(&c, target);
  return c;
}

product_matrix product_matrix_new(kir_function *k, plan_dtype dtype, int64_t rows,
                                  int64_t columns) {
  int64_t element = (int64_t)plan_dtype_size(dtype);
  int64_t stride = round_up(columns, PRODUCT_TILE_VECTORS * k->target->vector_bytes / element);
  if (stride * element % 256 == 0) stride += MEM_ALIGNMENT / element; // spreads over the sets
  // The extra row is for a tile that reads it transposed, past the last column.
  int64_t room = round_up(rows, PRODUCT_TILE_ROWS(k->target)) + 1;
  return (product_matrix){kir_scratch(k, dtype, room * stride + PRODUCT_TILE_ROWS(k->target)),
                          {stride, 1}};
}

void product_emit(kir_function *k, const product *p) {
  const product_matrix *sides[SIDES] = {&p->left, &p->right, &p->out};
  contraction c = form(p->out.memory->dtype, (int64_t[]){1, 0, 0, 0});
  c.lanes = k->target->vector_bytes / (int)plan_dtype_size(c.dtype);
  c.rows[0] = PRODUCT_ROW;
  c.rows[1] = -1;
  c.axes[PRODUCT_ROW].tile = PRODUCT_TILE_ROWS(k->target);
  c.axes[PRODUCT_COLUMN].tile = (int64_t)PRODUCT_TILE_VECTORS * c.lanes;

  con_block *block = ARENA_NEW(k->arena, con_block, 1);
  block->continues = p->adds ? kir_int(k, PLAN_BOOL, 1) : NULL;
  block->spans[PRODUCT_BATCH] = span_of(1);
  for (int i = 0; i < 3; i++) block->spans[PRODUCT_ROW + i].count = p->sizes[i];
  for (int side = 0; side < SIDES; side++) {
    block->places[side].memory = sides[side]->memory;
    for (int dim = 0; dim < 2; dim++)
      block->places[side].strides[axes_of[side][dim]] = sides[side]->strides[dim];
  }
  contraction_emit_tiles(k, &c, block);
}
