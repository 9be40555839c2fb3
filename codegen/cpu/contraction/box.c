// A side's block in a task's scratch: which coordinates it covers, and copying an operand into it.
// The copy evaluates the operand, so views, padding and conversions cost nothing more.
#include "codegen/cpu/contraction/contraction.h"

// A stride in scratch that is a multiple of this gets a cache line more, to spread over the sets.
#define CROWDED_STRIDE_BYTES 1024
// Past this share of a box, its padding is cleared with all the rest, in one simple loop.
#define MAX_THIN_SHARE 0.6
// With more blocks than this along a coordinate, their lengths are taken to be arbitrary.
#define MAX_LISTED_BLOCKS 4096

// ---- Places ----

kir_index contraction_address(kir_function *k, const contraction *c, const con_place *place,
                              const kir_index *at) {
  kir_index address = kir_add_scaled(k, place->base, kir_dot(k, at, place->strides, c->count), 1);
  if (!place->panel_stride) return address;
  int64_t width = contraction_panel_width(c, place);
  return kir_add_scaled(k, address, kir_div(k, at[place->panel_axis], width),
                        place->panel_stride - width);
}

kir_index contraction_side_panel(kir_function *k, const contraction *c, const con_place *place,
                                 kir_index column, int v) {
  const con_axis *vector = &c->axes[c->vector];
  int64_t vectors = vector->tile / c->lanes, panels = ceil_div(vector->extent, c->lanes);
  kir_index panel = kir_fixed(v);
  if (v > (panels - 1) % vectors) {
    kir_index past = kir_plus(kir_div(k, column, c->lanes), vectors - panels);
    panel = kir_add_scaled(k, panel, kir_max(k, past, kir_fixed(0)), -1);
  }
  return kir_add_scaled(k, kir_fixed(0), panel, place->panel_stride);
}

con_place contraction_place(const contraction *c, con_side side, const kir_memory *memory,
                            kir_index base, const int64_t *strides) {
  con_place place = {memory, base};
  for (int dim = 0; dim < ir_rank(c->sides[side].node); dim++)
    place.base.constant += c->sides[side].offset[dim] * strides[dim];
  for (int i = 0; i < c->count; i++)
    place.strides[i] = c->axes[i].moves[side].step * strides[c->axes[i].moves[side].dim];
  return place;
}

int64_t contraction_spread_stride(plan_dtype dtype, int64_t count) {
  int64_t element = (int64_t)plan_dtype_size(dtype);
  return count * element % CROWDED_STRIDE_BYTES ? count : count + MEM_ALIGNMENT / element;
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
      tiling_add(&t, i, c->axes[i].extent, contraction_task_block(&c->axes[i]));
  }
  int64_t blocks = tiling_blocks(&t);
  // Along one axis, the blocks between two that are whole are whole too.
  bool is_one_axis = false;
  for (int i = 0; i < t.count; i++) is_one_axis |= tiling_blocks_along(&t, t.order[i]) == blocks;
  for (int64_t number = 0; 2 * number < min_i64(blocks, MAX_LISTED_BLOCKS); number++) {
    bool are_whole = is_one_axis && number > 0;
    for (int end = 0; end < 2; end++) {
      tiling_locate(k, &t, kir_fixed(end ? blocks - 1 - number : number), tried, NULL);
      kir_index first, last;
      reach(k, c, side, dim, tried, &first, &last);
      int64_t length = clip(k, c, side, dim, tried).count.constant;
      span_allow(&inside, length);
      are_whole &= length == last.constant - first.constant;
    }
    if (are_whole) break;
  }
  if (blocks > MAX_LISTED_BLOCKS && contraction_overhangs(c, side, dim))
    inside = (span){inside.origin, inside.count, 0, contraction_box_size(c, side, dim), UINT64_MAX};
  if (kir_varies(&inside.count))
    inside.remainders = UINT64_MAX;
  else if (inside.least == inside.most)
    inside.count = kir_fixed(inside.most);
  return inside;
}

con_box *contraction_box(kir_function *k, const contraction *c, con_side side, const span *spans) {
  con_box *box = ARENA_NEW(k->arena, con_box, 1);
  int rank = ir_rank(c->sides[side].node), minor = c->sides[side].minor;
  box->size = 1;
  for (int i = rank; i >= 0; i--) {
    int dim = i == rank ? minor : i;
    if (i == minor) continue;
    int64_t length = contraction_box_size(c, side, dim);
    if (length > 1) box->size = contraction_spread_stride(c->dtype, box->size);
    box->strides[dim] = box->size;
    box->size *= length;
    kir_index end;
    reach(k, c, side, dim, spans, &box->corner[dim], &end);
    box->inside[dim] = span_inside(k, c, side, dim, spans);
  }
  kir_index base = kir_add_scaled(k, kir_fixed(0), kir_dot(k, box->corner, box->strides, rank), -1);
  box->place = contraction_place(c, side, kir_scratch(k, c->dtype, box->size), base, box->strides);
  return box;
}

kir_index contraction_box_offset(kir_function *k, const con_box *box, const kir_index *at,
                                 int rank) {
  return kir_add_scaled(k, kir_dot(k, at, box->strides, rank),
                        kir_dot(k, box->corner, box->strides, rank), -1);
}

// ---- Staging ----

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

// Whether clearing the padding alone takes fewer stores than clearing the whole box.
static bool has_thin_padding(const kir_function *k, const contraction *c, con_side side,
                             const con_box *box) {
  double share = 0;
  for (int dim = 0; dim < ir_rank(c->sides[side].node); dim++) {
    const span *inside = &box->inside[dim];
    double length = (double)contraction_box_size(c, side, dim);
    if (inside->least == 0) return false;
    if (!contraction_overhangs(c, side, dim)) continue;
    share += dim == c->sides[side].minor ? c->lanes * (1 - (double)inside->least / length)
                                         : 1 - (double)inside->most / length;
  }
  return share < MAX_THIN_SHARE && !k->target->sizes_vary;
}

static void describe_clearing(recipe *b, const kir_index *at, void *context) {
  const staging *s = context;
  recipe_store(b, 0, s->box->place.memory, kir_dot(b->k, at, s->box->strides, ir_rank(s->node)),
               kir_real(b->k, s->box->place.memory->dtype, 0));
}

// Along each coordinate, the slices from the end of what is inside, and round again to its start.
static void clear_padding(kir_function *k, const contraction *c, con_side side, staging *s) {
  for (int dim = 0; dim < ir_rank(s->node); dim++) {
    if (!contraction_overhangs(c, side, dim)) continue;
    nest_spec spec = {ir_rank(s->node), .describe = describe_clearing, .context = s};
    for (int i = 0; i < spec.rank; i++) spec.box[i] = span_of(contraction_box_size(c, side, i));
    const span *inside = &s->box->inside[dim];
    int64_t length = spec.box[dim].most;
    kir_index start = kir_add_scaled(k, inside->origin, s->box->corner[dim], -1);
    kir_index slice = kir_loop(k, kir_add_scaled(k, kir_fixed(length), inside->count, -1));
    slice = kir_add_scaled(k, slice, kir_add_scaled(k, start, inside->count, 1), 1);
    spec.box[dim] = span_of(1);
    spec.box[dim].origin = kir_mod(k, slice, length);
    nest_emit(k, &spec);
    kir_end(k);
  }
}

con_place contraction_stage(generator *g, kir_function *k, const contraction *c, con_side side,
                            const span *spans) {
  staging s = {g, c->sides[side].node, contraction_box(k, c, side, spans)};
  nest_spec spec = {ir_rank(s.node), .describe = describe_staging, .context = &s};
  bool has_padding = false, has_inside = true;
  kir_value *any_inside = NULL;
  for (int dim = 0; dim < spec.rank; dim++) {
    spec.box[dim] = s.box->inside[dim];
    has_padding |= contraction_overhangs(c, side, dim);
    has_inside &= spec.box[dim].most > 0;
    if (spec.box[dim].least == 0)
      any_inside = kir_both(k, any_inside, kir_within(k, spec.box[dim].count, 1, INT64_MAX));
  }
  if (has_padding && has_thin_padding(k, c, side, s.box))
    clear_padding(k, c, side, &s);
  else if (has_padding)
    contraction_fill_zeros(k, s.box->place.memory, s.box->size);
  if (!has_inside) return s.box->place;
  if (any_inside) kir_if(k, any_inside);
  nest_emit(k, &spec);
  if (any_inside) kir_end(k);
  return s.box->place;
}

static void describe_reading(recipe *b, const kir_index *at, void *context) {
  const staging *s = context;
  evaluation e = launch_evaluation(s->generator, b);
  evaluate(&e, s->node, at, NULL);
}

bool contraction_reading_nest(generator *g, kir_function *k, const contraction *c, con_side side,
                              const span *spans, nest_spec *out_spec) {
  staging s = {g, c->sides[side].node};
  *out_spec = (nest_spec){ir_rank(s.node), .describe = describe_reading,
                          .context = arena_copy(k->arena, &s, sizeof s)};
  bool has_inside = true;
  for (int dim = 0; dim < out_spec->rank; dim++) {
    out_spec->box[dim] = span_inside(k, c, side, dim, spans);
    has_inside &= out_spec->box[dim].most > 0;
  }
  return has_inside;
}
