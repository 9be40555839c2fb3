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
