// Groups of a contraction's axes, and the operands' values at a position of those.
#include "codegen/cuda/gemm.h"

#include <stdlib.h>
#include <string.h>

// Weights that change in every run are packed only if each is used this many times.
#define MIN_USES_TO_PACK 2048

// ---- Groups ----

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
  return tile_lanes_in(side == OUT ? m->method.sums : m->method.factors, axis->extent);
}

int gemm_ragged_phases(const gemm *m, int axis) {
  const contraction *c = &m->form;
  int dim = c->axes[axis].moves[RIGHT].dim;
  if (!con_is_summed(&c->axes[axis]) || !contraction_overhangs(c, RIGHT, dim)) return -1;
  for (int i = 0; i < c->count; i++)
    if (i != axis && con_moves(&c->axes[i], RIGHT) && c->axes[i].moves[RIGHT].dim == dim) return i;
  return -1;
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

static plan_dtype read_as(const gemm *m, con_side side) {
  return m->method.on_tensor_cores ? m->method.factors : ir_dtype(m->form.sides[side].node);
}

operand_read gemm_read(kir_function *k, const gemm *m, con_side side, const gemm_position *p) {
  if (side == LEFT || m->packed < 0) {
    kir_index at[PLAN_MAX_RANK];
    kir_value *inside = gemm_coordinates(k, m, side, p, at);
    const ir_node *node = m->form.sides[side].node;
    return operand_start_read_as(m->generator, k, node, at, inside, read_as(m, side));
  }
  return (operand_read){kir_load(k, kir_buffer(k, m->packed, m->method.factors, false),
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
  x = operand_as(b->k, x, read_as(m, RIGHT));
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
  job.buffer = launch_workspace(g, m->method.factors, job.order.size, once);
  cuda_launch_nest(g, &(plan_shape){.rank = 1, .dims = {job.order.size}},
                   (nest_spec){.describe = describe_packing, .context = &job}, once);
  m->packed = job.buffer;
  dense_strides(m, &job.order, m->strides[RIGHT]);
}
