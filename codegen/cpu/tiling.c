#include "codegen/cpu/tiling.h"

void tiling_add(tiling *t, int axis, int64_t extent, int64_t block) {
  t->extent[axis] = extent;
  t->block[axis] = block;
  t->order[t->count++] = axis;
}

int64_t tiling_blocks_along(const tiling *t, int axis) {
  return ceil_div(t->extent[axis], t->block[axis]);
}

int64_t tiling_blocks(const tiling *t) {
  int64_t blocks = 1;
  for (int i = 0; i < t->count; i++) blocks *= tiling_blocks_along(t, t->order[i]);
  return blocks;
}

// A nearby count of blocks that divides the axis wins: it needs no code for a shorter last one.
int64_t tiling_even_block(int64_t extent, int64_t wanted, int64_t granule) {
  int64_t granules = ceil_div(extent, granule);
  wanted = min_i64(wanted, granules);
  for (int64_t blocks = wanted;
       extent % granule == 0 && blocks <= min_i64(wanted + wanted / 4, wanted + 64); blocks++)
    if (granules % blocks == 0) return extent / blocks;
  return ceil_div(granules, wanted) * granule;
}

void tiling_locate(kir_function *k, const tiling *t, kir_index number, span *out_spans,
                   kir_index *out_numbers) {
  for (int i = t->count - 1; i >= 0; i--) {
    int axis = t->order[i];
    int64_t extent = t->extent[axis], block = min_i64(t->block[axis], extent),
            blocks = tiling_blocks_along(t, axis);
    bool varies = axes_has(t->varying, axis) && k->target->sizes_vary;
    kir_index own = kir_fixed(0);
    if (varies || (t->varying && blocks > 1)) {
      own = kir_take_digit(k, &number, blocks);
    } else if (blocks > 1) {
      own = kir_mod(k, number, blocks);
      number = kir_div(k, number, blocks);
    }
    if (out_numbers) out_numbers[axis] = own;

    span *s = &out_spans[axis];
    *s = span_of(block);
    span_allow(s, extent - (blocks - 1) * block);
    s->origin = kir_add_scaled(k, kir_fixed(0), own, block);
    kir_index left = kir_add_scaled(
        k, varies ? kir_size(k, extent, extent, extent) : kir_fixed(extent), s->origin, -1);
    s->count = kir_min(k, varies ? kir_size(k, block, 1, block) : s->count, left);
  }
}
