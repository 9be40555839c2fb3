// Sorts a contraction's axes into the batch, rows, columns and terms of matrix products, by how its
// operands and results lie in memory.
#include "codegen/cuda/gemm.h"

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
static gemm_group *group_for(gemm *m, const con_axis *axis) {
  if (con_is_summed(axis)) return &m->terms;
  if (!con_moves(axis, RIGHT)) return &m->own[LEFT];
  if (!con_moves(axis, LEFT))
    return contraction_overhangs(&m->form, RIGHT, axis->moves[RIGHT].dim) ? &m->batch
                                                                          : &m->own[RIGHT];
  for (con_side side = LEFT; m->form.sides[OUT].node->op == OP_MATMUL && side <= RIGHT; side++)
    if (!axes_has(m->varying[!side], axis->moves[!side].dim)) return &m->own[side];
  return &m->batch;
}

static void add_axis(gemm_group *group, int axis, int64_t extent) {
  if (extent > 1) group->axes[group->count++] = axis;
  group->size *= extent;
}

gemm gemm_describe(generator *g) {
  contraction forms[2];
  contraction_forms(g->step->anchor, forms);
  gemm_group none = {.size = 1};
  gemm m = {g,
            forms[0],
            operand_narrowest(forms[0].sides[LEFT].node),
            tile_plain_method(forms[0].dtype),
            none,
            none,
            {none, none},
            .packed = -1};
  if (m.narrowest != operand_narrowest(m.form.sides[RIGHT].node) || !dtype_is_float(m.narrowest))
    m.narrowest = m.form.dtype;
  kir_function *k = cuda_function_new(g);
  for (con_side side = LEFT; side <= RIGHT; side++) m.varying[side] = probe_operand(&m, k, side);
  probe_results(&m, k);

  for (int i = 0; i < m.form.count; i++)
    add_axis(group_for(&m, &m.form.axes[i]), i, m.form.axes[i].extent);
  gemm_sort(&m, &m.terms, LEFT);
  gemm_sort(&m, &m.own[LEFT], LEFT);
  gemm_sort(&m, &m.own[RIGHT], OUT);
  return m;
}
