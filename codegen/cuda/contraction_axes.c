// A contraction's axes as the batch, rows, columns and terms of matrix products, and the operands'
// values at a position of those.
#include "codegen/cuda/contraction.h"

#include <stdlib.h>
#include <string.h>

// Weights that change in every run are packed only if each is used this many times.
#define MIN_USES_TO_PACK 2048

// ---- Groups ----

static void add_axis(gemm_group *group, int axis, int64_t extent) {
  if (extent > 1) group->axes[group->count++] = axis;
  group->size *= extent;
}

void gemm_append(gemm_group *to, const gemm_group *more) {
  for (int i = 0; i < more->count; i++) to->axes[to->count++] = more->axes[i];
  to->size *= more->size;
}

static int64_t pace_along(const gemm *m, con_side side, int axis) {
  return m->strides[side][axis] ? llabs(m->strides[side][axis]) : INT64_MAX;
}

void gemm_sort(const gemm *m, gemm_group *group, con_side side) {
  for (int i = 1; i < group->count; i++) {
    int axis = group->axes[i], at = i;
    for (; at > 0 && pace_along(m, side, group->axes[at - 1]) < pace_along(m, side, axis); at--)
      group->axes[at] = group->axes[at - 1];
    group->axes[at] = axis;
  }
}

int64_t gemm_pace(const gemm *m, const gemm_group *group, con_side side) {
  return group->count ? pace_along(m, side, group->axes[group->count - 1]) : INT64_MAX;
}

// The lanes of an access share one mask, so none of them may be the first out of range.
int gemm_lanes(const gemm *m, const gemm_group *group, con_side side) {
  if (gemm_pace(m, group, side) != 1) return 1;
  const con_axis *axis = &m->form.axes[group->axes[group->count - 1]];
  for (con_side each = LEFT; each < SIDES; each++)
    if (con_moves(axis, each) && contraction_overhangs(&m->form, each, axis->moves[each].dim))
      return 1;
  return tile_lanes_in(m->form.dtype, axis->extent);
}

int gemm_ragged_phases(const gemm *m, int axis) {
  const contraction *c = &m->form;
  int dim = c->axes[axis].moves[RIGHT].dim;
  if (!con_is_summed(&c->axes[axis]) || !contraction_overhangs(c, RIGHT, dim)) return -1;
  for (int i = 0; i < c->count; i++)
    if (i != axis && con_moves(&c->axes[i], RIGHT) && c->axes[i].moves[RIGHT].dim == dim) return i;
  return -1;
}

// ---- Describing ----

// How far an index of a recipe moves with the first step along `dim`. Through a reshape, later
// steps may differ.
static int64_t first_step(const recipe *b, const kir_index *index, int dim) {
  kir_index at[RECIPE_MAX_AXES] = {{0}};
  instance origin = instance_new(b, at), next = instance_new(b, at);
  int64_t start = instance_index(&origin, index).constant;
  at[dim] = kir_fixed(1);
  return instance_index(&next, index).constant - start;
}

static void set_strides(gemm *m, con_side side, const recipe *b, const kir_index *index) {
  for (int i = 0; i < m->form.count; i++) {
    const struct con_move *move = &m->form.axes[i].moves[side];
    m->strides[side][i] = move->step * first_step(b, index, move->dim);
  }
}

static struct gemm_source find_source(const kir_function *k, const kir_value *x) {
  if (x->op == KIR_MATH && x->alu == OP_CAST && x->dtype == PLAN_F32 &&
      dtype_is_half(x->args[0]->dtype))
    x = x->args[0];
  bool is_view = x->op == KIR_LOAD && !x->args[0] && x->index->constant == 0;
  for (int i = 0; is_view && i < x->index->count; i++)
    is_view = x->index->terms[i].atom->op == KIR_AXIS;
  return (struct gemm_source){is_view ? k->buffers.items[x->memory->arg] : -1, x->dtype};
}

// An operand's strides are those of its last load. Returns the dimensions that it varies along.
static ir_axes probe_operand(gemm *m, kir_function *k, con_side side) {
  const ir_node *node = m->form.sides[side].node;
  recipe b = {k, kir_template(k)};
  evaluation e = launch_evaluation(m->generator, &b);
  kir_index at[PLAN_MAX_RANK];
  for (int dim = 0; dim < ir_rank(node); dim++)
    at[dim] = kir_index_of(k, kir_axis(k, dim, ir_dim(node, dim)));
  const kir_value *x = evaluate(&e, node, at, NULL);
  kir_end(k);
  m->sources[side] = find_source(k, x);
  VEC_EACH (v, b.block->values)
    if ((*v)->op == KIR_LOAD) set_strides(m, side, &b, (*v)->index);
  return x->axes;
}

// The results' strides are those of the first member that is stored, or else the anchor's own.
static void probe_results(gemm *m, kir_function *k) {
  gemm_epilogue tries[] = {gemm_members(k, m, NULL, 1), gemm_plain_store(k, m, -1)};
  for (int i = 0; i < COUNT_OF(tries); i++) {
    VEC_EACH (each, tries[i].recipe.effects) {
      if (each->kind != EFFECT_STORE || each->pass == RECIPE_AFTER_ROW) continue;
      set_strides(m, OUT, &tries[i].recipe, &each->index);
      return;
    }
  }
}

// A matmul's batch axis that one operand is broadcast along gives the other more rows. Phases that
// differ in their number of taps cannot share a tile.
static gemm_group *group_for(gemm *m, const con_axis *axis, const ir_axes varying[2]) {
  if (con_is_summed(axis)) return &m->terms;
  if (!con_moves(axis, RIGHT)) return &m->own[LEFT];
  if (!con_moves(axis, LEFT))
    return contraction_overhangs(&m->form, RIGHT, axis->moves[RIGHT].dim) ? &m->batch
                                                                          : &m->own[RIGHT];
  for (con_side side = LEFT; m->form.sides[OUT].node->op == OP_MATMUL && side <= RIGHT; side++)
    if (!axes_has(varying[!side], axis->moves[!side].dim)) return &m->own[side];
  return &m->batch;
}

gemm gemm_describe(generator *g) {
  contraction forms[2];
  contraction_forms(g->step->anchor, forms);
  gemm_group none = {.size = 1};
  gemm m = {g, forms[0], none, none, {none, none}, .packed = -1};
  kir_function *k = cuda_function_new(g);
  ir_axes varying[2] = {probe_operand(&m, k, LEFT), probe_operand(&m, k, RIGHT)};
  probe_results(&m, k);

  for (int i = 0; i < m.form.count; i++)
    add_axis(group_for(&m, &m.form.axes[i], varying), i, m.form.axes[i].extent);
  gemm_sort(&m, &m.terms, LEFT);
  gemm_sort(&m, &m.own[LEFT], LEFT);
  gemm_sort(&m, &m.own[RIGHT], OUT);
  return m;
}

// ---- Positions ----

void gemm_locate(kir_function *k, const gemm *m, const gemm_group *group, kir_index number,
                 gemm_position *p) {
  p->exists = kir_both(k, p->exists, kir_within(k, number, 0, group->size));
  for (int i = group->count - 1; i >= 0; i--) {
    int64_t extent = m->form.axes[group->axes[i]].extent;
    p->at[group->axes[i]] = i ? kir_mod(k, number, extent) : number;
    if (i) number = kir_div(k, number, extent);
  }
}

void gemm_widen(const gemm_group *group, int lanes, gemm_position *p) {
  p->lanes = lanes;
  if (lanes > 1) p->vector = group->axes[group->count - 1];
}

static kir_index all_lanes(kir_function *k, const gemm_position *p, kir_index first, int64_t step) {
  return p->lanes > 1 ? kir_add_scaled(k, first, kir_lanes(k, p->lanes), step) : first;
}

static kir_index offset_at(kir_function *k, const gemm *m, const int64_t *strides,
                           const gemm_position *p) {
  return all_lanes(k, p, kir_dot(k, p->at, strides, m->form.count), strides[p->vector]);
}

static void dense_strides(const gemm *m, const gemm_group *group, int64_t out[CON_MAX_AXES]) {
  memset(out, 0, CON_MAX_AXES * sizeof *out);
  int64_t stride = 1;
  for (int i = group->count - 1; i >= 0; i--) {
    out[group->axes[i]] = stride;
    stride *= m->form.axes[group->axes[i]].extent;
  }
}

kir_index gemm_number(kir_function *k, const gemm *m, const gemm_group *group,
                      const gemm_position *p) {
  int64_t strides[CON_MAX_AXES];
  dense_strides(m, group, strides);
  return offset_at(k, m, strides, p);
}

kir_value *gemm_coordinates(kir_function *k, const gemm *m, con_side side, const gemm_position *p,
                            kir_index out[PLAN_MAX_RANK]) {
  const ir_node *node = m->form.sides[side].node;
  kir_value *inside = p->exists;
  contraction_coordinates(k, &m->form, side, p->at, out);
  for (int dim = 0; dim < ir_rank(node); dim++)
    if (contraction_overhangs(&m->form, side, dim))
      inside = kir_both(k, inside, kir_within(k, out[dim], 0, ir_dim(node, dim)));
  const struct con_move *move = &m->form.axes[p->vector].moves[side];
  out[move->dim] = all_lanes(k, p, out[move->dim], move->step);
  return inside;
}

cuda_read gemm_read(kir_function *k, const gemm *m, con_side side, const gemm_position *p) {
  if (side == LEFT || m->packed < 0) {
    kir_index at[PLAN_MAX_RANK];
    kir_value *inside = gemm_coordinates(k, m, side, p, at);
    return cuda_start_read(m->generator, k, m->form.sides[side].node, at, inside);
  }
  return (cuda_read){kir_load(k, kir_buffer(k, m->packed, m->form.dtype, false),
                              offset_at(k, m, m->strides[RIGHT], p), p->exists)};
}

// ---- Packing ----

typedef struct packing {
  const gemm *gemm;
  gemm_group order;
  int buffer;
} packing;

static void describe_packing(recipe *b, const kir_index *at, void *context) {
  const packing *job = context;
  const gemm *m = job->gemm;
  gemm_position p = {.lanes = 1};
  kir_index from[PLAN_MAX_RANK];
  gemm_locate(b->k, m, &job->order, at[0], &p);
  kir_value *inside = gemm_coordinates(b->k, m, RIGHT, &p, from);
  evaluation e = launch_evaluation(m->generator, b);
  kir_value *x = evaluate(&e, m->form.sides[RIGHT].node, from, inside);
  if (inside) x = kir_select(b->k, inside, x, kir_real(b->k, x->dtype, 0));
  recipe_store(b, 0, kir_buffer(b->k, job->buffer, x->dtype, true), at[0], x);
}

// Weights have their taps innermost, where neither the terms nor the results have.
void gemm_pack_weights(gemm *m) {
  generator *g = m->generator;
  ir_op op = m->form.sides[OUT].node->op;
  bool once = sched_value_of(g->block, m->form.sides[RIGHT].node)->invariant;
  packing job = {m, m->terms};
  gemm_group results = m->batch;
  gemm_append(&results, &m->own[RIGHT]);
  if (m->own[RIGHT].size == 1) gemm_sort(m, &results, OUT);
  bool is_in_order = gemm_pace(m, &results, RIGHT) == 1 ||
                     (m->own[RIGHT].size > 1 && gemm_pace(m, &m->terms, RIGHT) == 1);
  if ((op != OP_CONV && op != OP_CONV_INPUT) || results.size == 1 || is_in_order ||
      (!once && m->own[LEFT].size < MIN_USES_TO_PACK))
    return;

  gemm_append(&job.order, &results);
  job.buffer = launch_workspace(g, m->form.dtype, job.order.size, once);
  cuda_launch_nest(g, &(plan_shape){.rank = 1, .dims = {job.order.size}},
                   (nest_spec){.describe = describe_packing, .context = &job}, once);
  m->packed = job.buffer;
  dense_strides(m, &job.order, m->strides[RIGHT]);
}
