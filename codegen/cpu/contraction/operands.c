// Where a contraction's tiles find their operands: in place, or in a copy that suits them.
#include "codegen/cpu/contraction/contraction.h"

// A packing task writes about this many bytes.
#define PACK_TASK_BYTES 32768
// Where the source runs across the panels, a panel is copied this many rows at a time.
#define PACK_ROWS 16
// What packing an element counts for in launch_tasks_for.
#define PACK_WORK 8.0

// ---- In place ----

// Evaluates an operand at a symbolic position, and gives the strides of its last load.
// Returns that load if it is all there is to the operand, and those strides are all there is to it.
static const kir_value *probe(generator *g, kir_function *k, const ir_node *node,
                              int64_t *out_strides) {
  recipe b = {k, kir_template(k)};
  evaluation e = launch_evaluation(g, &b);
  kir_index at[PLAN_MAX_RANK];
  for (int dim = 0; dim < ir_rank(node); dim++)
    at[dim] = kir_index_of(k, b.axes[dim] = kir_axis(k, dim, ir_dim(node, dim)));
  const kir_value *value = evaluate(&e, node, at, NULL), *load = NULL;
  kir_end(k);
  VEC_EACH (v, b.block->values)
    if ((*v)->op == KIR_LOAD) load = *v;
  if (!load) return NULL;
  bool is_strided = load == value && !load->args[0];
  for (int i = 0; i < load->index->count; i++)
    is_strided &= load->index->terms[i].atom->op == KIR_AXIS;
  for (int dim = 0; dim < ir_rank(node); dim++)
    out_strides[dim] = kir_scale_of(load->index, b.axes[dim]);
  return is_strided ? load : NULL;
}

void contraction_probe(generator *g, con_operand *operand) {
  operand->is_strided = probe(g, kir_function_new(g->schedule->arena, g->kernels->target),
                              operand->node, operand->strides);
}

static con_place find_in_place(generator *g, kir_function *k, const contraction *c, con_side side) {
  int64_t strides[PLAN_MAX_RANK];
  const kir_value *load = probe(g, k, c->sides[side].node, strides);
  return contraction_place(c, side, load->memory, kir_fixed(load->index->constant), strides);
}

// ---- Panels: [batch..., panel, sum..., a tile's width] ----

// Lays out the whole operand, or one block of it. `out_size` gets the elements in all.
static con_place panel_layout(const contraction *c, con_side side, bool whole, int64_t *out_size) {
  con_place place = {.panel_axis = side == RIGHT ? c->vector : c->rows[1]};
  const con_axis *across = &c->axes[place.panel_axis];
  int64_t size = across->tile;
  for (int summed = 1; summed >= 0; summed--) {
    for (int i = c->count - 1; i >= 0; i--) {
      const con_axis *axis = &c->axes[i];
      if (axis == across || !con_moves(axis, side) || con_is_summed(axis) != summed) continue;
      place.strides[i] = size;
      size *= whole ? axis->extent : axis->block;
    }
    if (!summed) break;
    place.panel_stride = size = contraction_spread_stride(c, size);
    size *= ceil_div(whole ? across->extent : across->block, across->tile);
  }
  place.strides[place.panel_axis] = 1;
  *out_size = size;
  return place;
}

typedef struct packing {
  generator *generator;
  const contraction *contraction;
  con_side side;
  con_place place;
  span spans[TILING_MAX_AXES];
  int axes[TILING_MAX_AXES], rank; // those that the nest walks
  bool zeros;
} packing;

static void describe_packing(recipe *b, const kir_index *position, void *context) {
  const packing *p = context;
  const contraction *c = p->contraction;
  const ir_node *node = c->sides[p->side].node;
  kir_index at[TILING_MAX_AXES], from[PLAN_MAX_RANK];
  for (int i = 0; i < c->count; i++) at[i] = p->spans[i].origin;
  for (int i = 0; i < p->rank; i++) at[p->axes[i]] = position[i];
  contraction_coordinates(b->k, c, p->side, at, from);
  // The tiles skip taps past the end, so any value will do for those.
  for (int dim = 0; dim < ir_rank(node); dim++)
    if (contraction_overhangs(c, p->side, dim))
      from[dim] = kir_min(b->k, from[dim], kir_fixed(ir_dim(node, dim) - 1));
  evaluation e = launch_evaluation(p->generator, b);
  recipe_store(b, 0, p->place.memory, contraction_address(b->k, c, &p->place, at),
               p->zeros ? kir_real(b->k, c->dtype, 0) : evaluate(&e, node, from, NULL));
}

// Copies the piece of one panel that p->spans give.
static void emit_piece(kir_function *k, packing *p) {
  const contraction *c = p->contraction;
  int64_t width = c->axes[p->place.panel_axis].tile;
  for (int i = 0; i < c->count; i++)
    if (con_is_summed(&c->axes[i])) p->axes[p->rank++] = i;
  p->axes[p->rank++] = p->place.panel_axis;
  nest_spec spec = {p->rank, .describe = describe_packing, .context = p};
  for (int i = 0; i < p->rank; i++) spec.box[i] = p->spans[p->axes[i]];

  // The tiles also multiply the lanes past the last column. Zeros there are never slow or NaN.
  span *columns = &spec.box[p->rank - 1], real_columns = *columns;
  if (p->side == RIGHT && columns->least < width) {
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
}

static bool runs_across_panels(const packing *p) {
  const contraction *c = p->contraction;
  const struct con_move *move = &c->axes[p->place.panel_axis].moves[p->side];
  return move->step * c->sides[p->side].strides[move->dim] == 1;
}

// A task packs a part of one panel. Tasks follow the source's order.
static tiling tile_packing(const packing *p) {
  const contraction *c = p->contraction;
  const con_axis *across = &c->axes[p->place.panel_axis];
  bool panels_last = runs_across_panels(p);
  tiling t = {.count = 0};
  int64_t bytes = p->place.panel_stride * (int64_t)plan_dtype_size(c->dtype);
  int64_t pieces = ceil_div(bytes, panels_last ? PACK_ROWS * MEM_ALIGNMENT : 2 * PACK_TASK_BYTES);
  for (int i = 0; i < c->count; i++) {
    const con_axis *axis = &c->axes[i];
    int64_t block = axis == across ? axis->tile : 1;
    if (con_is_summed(axis)) {
      int64_t granule = i == c->count - 1 ? PACK_ROWS : 1;
      block = axis->is_tap ? axis->extent : tiling_even_block(axis->extent, pieces, granule);
      pieces = ceil_div(pieces, ceil_div(axis->extent, block));
    }
    if (con_moves(axis, p->side) && !(panels_last && axis == across))
      tiling_add(&t, i, axis->extent, block);
  }
  if (panels_last) tiling_add(&t, p->place.panel_axis, across->extent, across->tile);
  return t;
}

bool contraction_is_invariant(const generator *g, const con_operand *operand) {
  return sched_value_of(g->block, operand->node)->invariant;
}

kir_function *contraction_begin_packing(generator *g, con_operand *operand, int64_t count,
                                        const tiling *t, span *out_spans) {
  operand->buffer =
      launch_workspace(g, ir_dtype(operand->node), count, contraction_is_invariant(g, operand));
  kir_index task;
  kir_function *k =
      launch_begin(g, tiling_blocks(t), launch_tasks_for(g, PACK_WORK * (double)count) > 1, &task);
  tiling_locate(k, t, task, out_spans, NULL);
  return k;
}

void contraction_pack(generator *g, contraction *c) {
  for (con_side side = LEFT; side <= RIGHT; side++) {
    con_operand *operand = &c->sides[side];
    if (operand->placement != CON_PACKED) continue;
    int64_t size;
    packing *p = ARENA_NEW(g->schedule->arena, packing, 1);
    *p = (packing){g, c, side, panel_layout(c, side, true, &size)};
    tiling t = tile_packing(p);
    kir_function *k = contraction_begin_packing(g, operand, size, &t, p->spans);
    p->place.memory = kir_buffer(k, operand->buffer, c->dtype, true);
    emit_piece(k, p);
    launch_end(g, k, contraction_is_invariant(g, operand));
  }
}

// Opens a loop that moves p->spans along an axis of its block, `length` positions at a time. The
// axis's blocks are whole numbers of those.
static void loop_over_pieces(kir_function *k, packing *p, int i, int64_t length) {
  span *s = &p->spans[i], block = *s;
  kir_index turn = kir_loop(k, kir_div(k, kir_plus(block.count, length - 1), length));
  *s = span_of(min_i64(length, block.most));
  s->origin = kir_add_scaled(k, block.origin, turn, length);
  if (p->contraction->axes[i].extent % length == 0) return;
  s->count = kir_min(k, s->count, kir_add_scaled(k, block.count, turn, -length));
  span_allow(s, p->contraction->axes[i].extent % length);
}

static con_place stage_panels(generator *g, kir_function *k, const contraction *c, con_side side,
                              const span *spans) {
  int64_t size;
  packing *p = ARENA_NEW(k->arena, packing, 1);
  *p = (packing){g, c, side, panel_layout(c, side, false, &size)};
  kir_index corner[TILING_MAX_AXES];
  for (int i = 0; i < c->count; i++) corner[i] = (p->spans[i] = spans[i]).origin;
  p->place.memory = kir_scratch(k, c->dtype, size);
  p->place.base = kir_add_scaled(k, kir_fixed(0), contraction_address(k, c, &p->place, corner), -1);

  const con_axis *last = &c->axes[c->count - 1];
  bool by_rows = runs_across_panels(p) && last->block % PACK_ROWS == 0;
  if (by_rows) loop_over_pieces(k, p, c->count - 1, PACK_ROWS);
  loop_over_pieces(k, p, p->place.panel_axis, c->axes[p->place.panel_axis].tile);
  emit_piece(k, p);
  for (int i = 0; i <= by_rows; i++) kir_end(k);
  return p->place;
}

con_place contraction_find_operand(generator *g, kir_function *k, const contraction *c,
                                   con_side side, const span *spans) {
  const con_operand *operand = &c->sides[side];
  if (operand->placement == CON_IN_PLACE) return find_in_place(g, k, c, side);
  if (operand->placement == CON_BOXED) return contraction_stage(g, k, c, side, spans);
  if (operand->placement == CON_STAGED) return stage_panels(g, k, c, side, spans);
  int64_t size;
  con_place place = panel_layout(c, side, true, &size);
  place.memory = kir_buffer(k, operand->buffer, c->dtype, false);
  return place;
}
