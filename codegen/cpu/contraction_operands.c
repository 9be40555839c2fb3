// Where a contraction's tiles find their operands: in place, or in a copy that suits them. Making a
// copy evaluates the operand, so views, padding and conversions cost nothing more.
#include "codegen/cpu/contraction.h"

#include <stdlib.h>

// A stride in scratch that is a multiple of this gets a cache line more, to spread over the sets.
#define CROWDED_STRIDE_BYTES 1024
// A packing task writes about this many bytes.
#define PACK_TASK_BYTES 32768
// With more blocks than this along a coordinate, their lengths are taken to be arbitrary.
#define MAX_LISTED_BLOCKS 4096

kir_index contraction_address(kir_function *k, const contraction *c, const con_place *place,
                              const kir_index *at) {
  kir_index address = kir_add_scaled(k, place->base, kir_dot(k, at, place->strides, c->count), 1);
  if (!place->panel_stride) return address;
  int64_t width = c->axes[c->vector].tile;
  return kir_add_scaled(k, address, kir_div(k, at[c->vector], width), place->panel_stride - width);
}

// The place of an array that is indexed by a side's coordinates, with element 0 at `base`.
static con_place place_by_coordinates(const contraction *c, con_side side, const kir_memory *memory,
                                      kir_index base, const int64_t *strides) {
  con_place place = {memory, base};
  for (int dim = 0; dim < ir_rank(c->sides[side].node); dim++)
    place.base.constant += c->sides[side].offset[dim] * strides[dim];
  for (int i = 0; i < c->count; i++)
    place.strides[i] = c->axes[i].moves[side].step * strides[c->axes[i].moves[side].dim];
  return place;
}

// ---- In place ----

static const kir_value *probe(generator *g, kir_function *k, const ir_node *node,
                              int64_t *out_strides) {
  return contraction_find_load(k, g->schedule, g->block, g->step, node, out_strides);
}

void contraction_probe(generator *g, con_operand *operand) {
  operand->is_strided = probe(g, kir_function_new(g->schedule->arena, g->kernels->target),
                              operand->node, operand->strides);
}

static con_place find_in_place(generator *g, kir_function *k, const contraction *c, con_side side) {
  int64_t strides[PLAN_MAX_RANK];
  const kir_value *load = probe(g, k, c->sides[side].node, strides);
  return place_by_coordinates(c, side, load->memory, kir_fixed(load->index->constant), strides);
}

// ---- A block in scratch ----

static void describe_zeros(recipe *b, const kir_index *at, void *memory) {
  recipe_store(b, 0, memory, at[0], kir_real(b->k, ((const kir_memory *)memory)->dtype, 0));
}

void contraction_fill_zeros(kir_function *k, const kir_memory *memory, int64_t count) {
  nest_emit(
      k, &(nest_spec){1, {span_of(count)}, .describe = describe_zeros, .context = (void *)memory});
}

// The coordinates along `dim` that one block touches, [first, end), before clipping. An axis
// that runs backwards counts a whole block, so that `first` is linear in the blocks' origins.
static void reach(kir_function *k, const contraction *c, con_side side, int dim, const span *spans,
                  kir_index *out_first, kir_index *out_end) {
  *out_first = kir_fixed(c->sides[side].offset[dim]);
  *out_end = kir_plus(*out_first, 1);
  for (int i = 0; i < c->count; i++) {
    int64_t step = c->axes[i].moves[side].dim == dim ? c->axes[i].moves[side].step : 0;
    kir_index length =
        step < 0 ? kir_fixed(min_i64(c->axes[i].block, c->axes[i].extent)) : spans[i].count;
    kir_index last = kir_add_scaled(k, spans[i].origin, kir_plus(length, -1), 1);
    *out_first = kir_add_scaled(k, *out_first, step < 0 ? last : spans[i].origin, step);
    *out_end = kir_add_scaled(k, *out_end, step < 0 ? spans[i].origin : last, step);
  }
}

static span clip(kir_function *k, const contraction *c, con_side side, int dim, const span *spans) {
  kir_index first, end;
  reach(k, c, side, dim, spans, &first, &end);
  first = kir_max(k, first, kir_fixed(0));
  if (contraction_overhangs(c, side, dim))
    end = kir_min(k, end, kir_fixed(ir_dim(c->sides[side].node, dim)));
  return (span){first, kir_max(k, kir_add_scaled(k, end, first, -1), kir_fixed(0)),
                .least = INT64_MAX};
}

// The same, with the lengths that it can have: found by trying each block, as constants.
static span span_inside(kir_function *k, const contraction *c, con_side side, int dim,
                        const span *spans) {
  span inside = clip(k, c, side, dim, spans), tried[TILING_MAX_AXES];
  tiling t = {.count = 0};
  for (int i = 0; i < c->count; i++) {
    tried[i] = span_of(1);
    if (c->axes[i].moves[side].dim == dim && con_moves(&c->axes[i], side))
      tiling_add(&t, i, c->axes[i].extent, c->axes[i].block);
  }
  int64_t blocks = tiling_blocks(&t);
  for (int64_t number = 0; number < min_i64(blocks, MAX_LISTED_BLOCKS); number++) {
    tiling_locate(k, &t, kir_fixed(number < MAX_LISTED_BLOCKS - 1 ? number : blocks - 1), tried,
                  NULL);
    span_allow(&inside, clip(k, c, side, dim, tried).count.constant);
  }
  if (blocks > MAX_LISTED_BLOCKS && contraction_overhangs(c, side, dim))
    inside = (span){inside.origin, inside.count, 0, contraction_box_size(c, side, dim), UINT64_MAX};
  if (inside.least == inside.most) inside.count = kir_fixed(inside.most);
  return inside;
}

// Vectors are contiguous. Broadcasts take any layout, so the copy keeps the original's.
static int minor_of_box(const contraction *c, con_side side) {
  const con_axis *vector = &c->axes[c->vector];
  if (con_moves(vector, side)) return vector->moves[side].dim;
  int minor = ir_rank(c->sides[side].node) - 1;
  for (int dim = minor; dim >= 0; dim--)
    if (c->sides[side].strides[dim] == 1) minor = dim;
  return minor;
}

con_box *contraction_box(kir_function *k, const contraction *c, con_side side, const span *spans) {
  con_box *box = ARENA_NEW(k->arena, con_box, 1);
  int rank = ir_rank(c->sides[side].node), minor = minor_of_box(c, side);
  int64_t element = (int64_t)plan_dtype_size(c->dtype);
  box->size = 1;
  for (int i = rank; i >= 0; i--) {
    int dim = i == rank ? minor : i;
    if (i == minor) continue;
    int64_t length = contraction_box_size(c, side, dim);
    if (length > 1 && box->size * element % CROWDED_STRIDE_BYTES == 0)
      box->size += MEM_ALIGNMENT / element;
    box->strides[dim] = box->size;
    box->size *= length;
    kir_index end;
    reach(k, c, side, dim, spans, &box->corner[dim], &end);
    box->inside[dim] = span_inside(k, c, side, dim, spans);
  }
  kir_index base = kir_add_scaled(k, kir_fixed(0), kir_dot(k, box->corner, box->strides, rank), -1);
  box->place =
      place_by_coordinates(c, side, kir_scratch(k, c->dtype, box->size), base, box->strides);
  return box;
}

kir_index contraction_box_offset(kir_function *k, const con_box *box, const kir_index *at,
                                 int rank) {
  return kir_add_scaled(k, kir_dot(k, at, box->strides, rank),
                        kir_dot(k, box->corner, box->strides, rank), -1);
}

// ---- Staging `left`: each task copies what it needs, with the padding as zeros ----

typedef struct staging {
  generator *generator;
  const ir_node *node;
  const con_box *box;
} staging;

static void describe_staging(recipe *b, const kir_index *at, void *context) {
  const staging *s = context;
  evaluation e = launch_evaluation(s->generator, b);
  recipe_store(b, 0, s->box->place.memory,
               contraction_box_offset(b->k, s->box, at, ir_rank(s->node)),
               evaluate(&e, s->node, at, NULL));
}

con_place contraction_find_left(generator *g, kir_function *k, const contraction *c,
                                const span *spans) {
  if (c->sides[LEFT].in_place) return find_in_place(g, k, c, LEFT);
  staging s = {g, c->sides[LEFT].node, contraction_box(k, c, LEFT, spans)};
  nest_spec spec = {ir_rank(s.node), .describe = describe_staging, .context = &s};
  bool has_padding = false, has_inside = true;
  kir_value *any_inside = NULL;
  for (int dim = 0; dim < spec.rank; dim++) {
    spec.box[dim] = s.box->inside[dim];
    has_padding |= contraction_overhangs(c, LEFT, dim);
    has_inside &= spec.box[dim].most > 0;
    if (spec.box[dim].least == 0)
      any_inside = kir_both(k, any_inside, kir_within(k, spec.box[dim].count, 1, INT64_MAX));
  }
  if (has_padding) contraction_fill_zeros(k, s.box->place.memory, s.box->size);
  if (!has_inside) return s.box->place;
  if (any_inside) kir_if(k, any_inside);
  nest_emit(k, &spec);
  if (any_inside) kir_end(k);
  return s.box->place;
}

// ---- Packing `right`: once for all tasks, as [batch..., panel, sum..., a tile's width] ----

// `out_size` gets the elements in all.
static con_place packed_layout(const contraction *c, int64_t *out_size) {
  const con_axis *vector = &c->axes[c->vector];
  con_place place = {NULL};
  int64_t size = vector->tile;
  for (int summed = 1; summed >= 0; summed--) {
    for (int i = c->count - 1; i >= 0; i--) {
      if (i == c->vector || !con_moves(&c->axes[i], RIGHT) || con_is_summed(&c->axes[i]) != summed)
        continue;
      place.strides[i] = size;
      size *= c->axes[i].extent;
    }
    if (!summed) break;
    place.panel_stride = size;
    size *= ceil_div(vector->extent, vector->tile);
  }
  place.strides[c->vector] = 1;
  *out_size = size;
  return place;
}

con_place contraction_find_right(generator *g, kir_function *k, const contraction *c, int packed) {
  if (c->sides[RIGHT].in_place) return find_in_place(g, k, c, RIGHT);
  int64_t size;
  con_place place = packed_layout(c, &size);
  place.memory = kir_buffer(k, packed, c->dtype, false);
  return place;
}

typedef struct packing {
  generator *generator;
  const contraction *contraction;
  con_place place;
  span spans[TILING_MAX_AXES];
  int axes[TILING_MAX_AXES], rank; // those that the nest walks
  bool zeros;
} packing;

static void describe_packing(recipe *b, const kir_index *position, void *context) {
  const packing *p = context;
  const contraction *c = p->contraction;
  const ir_node *node = c->sides[RIGHT].node;
  kir_index at[TILING_MAX_AXES], from[PLAN_MAX_RANK];
  for (int i = 0; i < c->count; i++) at[i] = p->spans[i].origin;
  for (int i = 0; i < p->rank; i++) at[p->axes[i]] = position[i];
  contraction_coordinates(b->k, c, RIGHT, at, from);
  for (int dim = 0; dim < ir_rank(node);
       dim++) // the tiles skip taps past the end, so any value will do
    if (contraction_overhangs(c, RIGHT, dim))
      from[dim] = kir_min(b->k, from[dim], kir_fixed(ir_dim(node, dim) - 1));
  evaluation e = launch_evaluation(p->generator, b);
  recipe_store(b, 0, p->place.memory, contraction_address(b->k, c, &p->place, at),
               p->zeros ? kir_real(b->k, c->dtype, 0) : evaluate(&e, node, from, NULL));
}

// A task packs one panel, or a part of a long one.
static tiling tile_packing(const contraction *c) {
  tiling t = {.count = 0};
  int64_t bytes = c->axes[c->vector].tile * (int64_t)plan_dtype_size(c->dtype);
  for (int i = 0; i < c->count; i++) bytes *= con_is_summed(&c->axes[i]) ? c->axes[i].extent : 1;
  for (int i = 0; i < c->count; i++) {
    const con_axis *axis = &c->axes[i];
    int64_t block = i == c->vector ? axis->tile : 1;
    if (con_is_summed(axis)) {
      int64_t granule = i == c->count - 1 ? axis->extent > 256 ? 32 : axis->extent : 1;
      block = axis->is_tap
                  ? axis->extent
                  : tiling_even_block(axis->extent, ceil_div(bytes, 2 * PACK_TASK_BYTES), granule);
      bytes /= ceil_div(axis->extent, block);
    }
    if (con_moves(axis, RIGHT)) tiling_add(&t, i, axis->extent, block);
  }
  return t;
}

int contraction_pack_right(generator *g, const contraction *c) {
  if (c->sides[RIGHT].in_place) return -1;
  int64_t size, width = c->axes[c->vector].tile;
  packing *p = ARENA_NEW(g->schedule->arena, packing, 1);
  *p = (packing){g, c, packed_layout(c, &size)};
  bool prepare = sched_value_of(g->block, c->sides[RIGHT].node)->invariant;
  int buffer = launch_workspace(g, c->dtype, size, prepare);

  tiling t = tile_packing(c);
  kir_index task;
  kir_function *k =
      launch_begin(g, tiling_blocks(&t), launch_tasks_for(g, 8.0 * (double)size) > 1, &task);
  p->place.memory = kir_buffer(k, buffer, c->dtype, true);
  tiling_locate(k, &t, task, p->spans, NULL);
  for (int i = 0; i < c->count; i++)
    if (con_is_summed(&c->axes[i])) p->axes[p->rank++] = i;
  p->axes[p->rank++] = c->vector;
  nest_spec spec = {p->rank, .describe = describe_packing, .context = p};
  for (int i = 0; i < p->rank; i++) spec.box[i] = p->spans[p->axes[i]];

  // The tiles also multiply the lanes past the last column. Zeros there can be neither slow nor
  // NaN.
  span *columns = &spec.box[p->rank - 1], real_columns = *columns;
  if (columns->least < width) {
    kir_value *is_short = kir_within(k, columns->count, 0, width);
    *columns = span_of(width);
    columns->origin = real_columns.origin;
    p->zeros = true;
    if (is_short) kir_if(k, is_short);
    nest_emit(k, &spec);
    if (is_short) kir_end(k);
  }
  *columns = real_columns;
  p->zeros = false;
  nest_emit(k, &spec);
  launch_end(g, k, prepare);
  return buffer;
}
