// Where a contraction's tiles find their operands: in place, or in a copy that suits them.
#include "codegen/cpu/contraction/contraction.h"

// A packing task writes about this many bytes.
#define PACK_TASK_BYTES 32768
// Where the source runs across the panels, a panel is copied this many rows at a time.
#define PACK_ROWS 4
// What packing an element counts for in launch_tasks_for.
#define PACK_WORK 8.0

// ---- In place ----

// A value of a template as it is before a half float is widened, if an instruction does that.
static kir_value *as_stored(const kir_function *k, kir_value *value) {
  plan_dtype from =
      value->op == KIR_MATH && value->alu == OP_CAST ? value->args[0]->dtype : PLAN_F32;
  return from == PLAN_BF16 || (from == PLAN_F16 && k->target->converts_f16) ? value->args[0]
                                                                            : value;
}

typedef struct probed {
  const kir_value *value, *stored;
  const kir_value *load; // `stored`, if that is a load and the strides are all there is to it
} probed;

// Evaluates an operand at a symbolic position, and gives the strides of its last load.
static probed probe(generator *g, kir_function *k, const ir_node *node, int64_t *out_strides) {
  recipe b = {k, kir_template(k)};
  evaluation e = launch_evaluation(g, &b);
  kir_index at[PLAN_MAX_RANK];
  for (int dim = 0; dim < ir_rank(node); dim++)
    at[dim] = kir_index_of(k, b.axes[dim] = kir_axis(k, dim, ir_dim(node, dim)));
  kir_value *value = evaluate(&e, node, at, NULL), *load = NULL;
  probed found = {value, as_stored(k, value)};
  kir_end(k);
  VEC_EACH (v, b.block->values)
    if ((*v)->op == KIR_LOAD) load = *v;
  if (!load) return found;
  bool is_strided = load == found.stored && !load->args[0];
  for (int i = 0; i < load->index->count; i++)
    is_strided &= load->index->terms[i].atom->op == KIR_AXIS;
  for (int dim = 0; dim < ir_rank(node); dim++)
    out_strides[dim] = kir_scale_of(load->index, b.axes[dim]);
  if (is_strided) found.load = load;
  return found;
}

void contraction_probe(generator *g, con_operand *operand) {
  kir_function *k = kir_function_new(g->schedule->arena, g->kernels->target);
  probed found = probe(g, k, operand->node, operand->strides);
  operand->is_strided = found.load == found.value;
  operand->is_weight =
      contraction_is_invariant(g, operand) && g->block->index == 0 && !g->step->prepare;
  operand->stored = found.stored->dtype;
  if (!operand->is_weight || !found.load) return;
  const sched_buffer *source =
      &g->schedule->buffers.items[k->buffers.items[found.load->memory->arg]];
  operand->is_variable =
      source->place.space == SPACE_VARIABLE && found.load->index->constant == 0 &&
      source->place.bytes == ir_count(operand->node) * (int64_t)plan_dtype_size(operand->stored);
}

static con_place find_in_place(generator *g, kir_function *k, const contraction *c, con_side side) {
  int64_t strides[PLAN_MAX_RANK];
  const kir_value *load = probe(g, k, c->sides[side].node, strides).load;
  if (!load) arena_fail(k->arena, PLAN_INTERNAL_ERROR, "an operand in place is not strided");
  return contraction_place(c, side, load->memory, kir_fixed(load->index->constant), strides);
}

// ---- Panels: [batch..., panel, sum..., a panel's width] ----

// Lays out the whole operand, or one block of it. `out_size` gets the elements in all.
static con_place panel_layout(const contraction *c, con_side side, bool whole, int64_t *out_size) {
  con_place place = {.panel_axis = side == RIGHT ? c->vector : c->rows[1]};
  const con_axis *across = &c->axes[place.panel_axis];
  if (side == RIGHT && c->sides[side].is_weight) place.panel_width = c->lanes;
  int64_t width = contraction_panel_width(c, &place), size = width;
  for (int summed = 1; summed >= 0; summed--) {
    for (int i = c->count - 1; i >= 0; i--) {
      const con_axis *axis = &c->axes[i];
      if (axis == across || !con_moves(axis, side) || con_is_summed(axis) != summed) continue;
      place.strides[i] = size;
      size *= whole ? axis->extent : axis->block;
    }
    if (!summed) break;
    place.panel_stride = size = contraction_spread_stride(contraction_panel_dtype(c, side), size);
    size *= ceil_div(whole ? across->extent : across->block, width);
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
  plan_dtype dtype = p->place.memory->dtype;
  kir_value *x = p->zeros ? kir_real(b->k, c->dtype, 0) : evaluate(&e, node, from, NULL);
  if (dtype != c->dtype)
    x = p->zeros ? recipe_math(b->k, OP_CAST, dtype, (kir_value *[]){x, NULL, NULL})
                 : as_stored(b->k, x);
  recipe_store(b, 0, p->place.memory, contraction_address(b->k, c, &p->place, at), x);
}

// Copies the piece of one panel that p->spans give.
static void emit_piece(kir_function *k, packing *p) {
  const contraction *c = p->contraction;
  int64_t width = contraction_panel_width(c, &p->place);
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
  int64_t width = contraction_panel_width(c, &p->place);
  int64_t bytes = p->place.panel_stride * (int64_t)plan_dtype_size(c->dtype);
  int64_t pieces = ceil_div(bytes, panels_last ? PACK_ROWS * MEM_ALIGNMENT : 2 * PACK_TASK_BYTES);
  for (int i = 0; i < c->count; i++) {
    const con_axis *axis = &c->axes[i];
    int64_t block = axis == across ? width : 1;
    if (con_is_summed(axis)) {
      int64_t granule = i == c->count - 1 ? PACK_ROWS : 1;
      block = axis->is_tap ? axis->extent : tiling_even_block(axis->extent, pieces, granule);
      pieces = ceil_div(pieces, ceil_div(axis->extent, block));
    }
    if (con_moves(axis, p->side) && !(panels_last && axis == across))
      tiling_add(&t, i, axis->extent, block);
  }
  if (panels_last) tiling_add(&t, p->place.panel_axis, across->extent, width);
  return t;
}

// From a layout of words to one of their bytes, which lie together in the variable too.
static image_layout *in_bytes(image_layout *layout) {
  if (layout->rank == PLAN_MAX_RANK) return NULL;
  for (int i = 0; i < layout->rank; i++) layout->strides[i] *= IR_WORD_BYTES;
  layout->panel_stride *= IR_WORD_BYTES;
  layout->dims[layout->rank] = IR_WORD_BYTES;
  layout->strides[layout->rank++] = 1;
  return layout;
}

// Where a variable's elements are in its panels, or NULL unless those hold each of them once. The
// axes, by their strides in the variable, must count through it as the digits of a number do.
static const image_layout *layout_of_variable(const packing *p) {
  const contraction *c = p->contraction;
  const con_operand *operand = &c->sides[p->side];
  int order[PLAN_MAX_RANK], rank = 0;
  int64_t covered = 1, packed = 1;
  for (int i = 0; i < c->count; i++)
    if (con_moves(&c->axes[i], p->side)) packed *= c->axes[i].extent;
  for (int i = 0; i < c->count && rank < PLAN_MAX_RANK; i++) {
    const struct con_move *move = &c->axes[i].moves[p->side];
    if (c->axes[i].extent == 1 || move->step * operand->strides[move->dim] != covered) continue;
    order[rank++] = i;
    covered *= c->axes[i].extent;
    i = -1;
  }
  bool is_whole = operand->is_variable && covered == packed && covered == ir_count(operand->node);
  for (int dim = 0; dim < ir_rank(operand->node); dim++)
    is_whole &= !contraction_overhangs(c, p->side, dim);
  if (!is_whole) return NULL;

  image_layout *layout = ARENA_NEW(p->generator->schedule->arena, image_layout, 1);
  for (; rank > 0; layout->rank++) {
    int i = order[--rank];
    layout->dims[layout->rank] = c->axes[i].extent;
    layout->strides[layout->rank] = p->place.strides[i];
    if (i != p->place.panel_axis) continue;
    layout->panel_axis = layout->rank;
    layout->panel_width = contraction_panel_width(c, &p->place);
    layout->panel_stride = p->place.panel_stride;
  }
  return operand->node->op == OP_WORDS ? in_bytes(layout) : layout;
}

bool contraction_is_invariant(const generator *g, const con_operand *operand) {
  return sched_value_of(g->block, operand->node)->invariant;
}

kir_function *contraction_begin_packing(generator *g, con_operand *operand, plan_dtype dtype,
                                        int64_t count, const tiling *t, span *out_spans) {
  operand->buffer = launch_workspace(g, dtype, count, contraction_is_invariant(g, operand));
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
    kir_function *k =
        contraction_begin_packing(g, operand, contraction_panel_dtype(c, side), size, &t, p->spans);
    p->place.memory = kir_buffer(k, operand->buffer, contraction_panel_dtype(c, side), true);
    emit_piece(k, p);
    launch_end(g, k, contraction_is_invariant(g, operand));
    if (contraction_panel_dtype(c, side) == operand->stored)
      VEC_LAST(g->step->launches).layout = layout_of_variable(p);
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
  place.memory = kir_buffer(k, operand->buffer, contraction_panel_dtype(c, side), false);
  return place;
}
