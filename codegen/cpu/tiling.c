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

// Nothing in the code depends on the extent or the block, but for the granule.
static span varying_span(kir_function *k, const tiling *t, int axis, kir_index own) {
  int64_t extent = t->extent[axis], granule = max_i64(t->granule[axis], 1);
  int64_t granules = ceil_div(min_i64(t->block[axis], extent), granule), block = granules * granule;
  span s = span_of(min_i64(block, extent));
  span_allow(&s, (extent - 1) % block + 1);
  s.remainders = UINT64_MAX;
  s.origin = kir_add_scaled(k, kir_fixed(0), kir_times_size(k, own, granules), granule);
  kir_index left = kir_add_scaled(k, kir_size(k, extent, extent, extent), s.origin, -1);
  s.count = kir_min(k, kir_size(k, block, 1, block), left);
  return s;
}

void tiling_locate(kir_function *k, const tiling *t, kir_index number, span *out_spans,
                   kir_index *out_numbers) {
  ir_axes varying = k->target->sizes_vary && !kir_is_fixed(&number) ? t->varying : 0;
  for (int i = t->count - 1; i >= 0; i--) {
    int axis = t->order[i];
    int64_t extent = t->extent[axis], block = min_i64(t->block[axis], extent),
            blocks = tiling_blocks_along(t, axis);
    kir_index own;
    if (axes_has(varying, axis) || (varying && blocks > 1)) {
      own = kir_take_digit(k, &number, blocks);
    } else {
      own = kir_mod(k, number, blocks);
      number = kir_div(k, number, blocks);
    }
    if (out_numbers) out_numbers[axis] = own;

    span *s = &out_spans[axis];
    if (axes_has(varying, axis)) {
      *s = varying_span(k, t, axis, own);
      continue;
    }
    *s = span_of(block);
    s->origin = kir_add_scaled(k, kir_fixed(0), own, block);
    s->count = kir_min(k, s->count, kir_add_scaled(k, kir_fixed(extent), s->origin, -1));
    span_allow(s, extent - (blocks - 1) * block);
  }
}
