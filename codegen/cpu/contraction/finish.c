#include "codegen/cpu/contraction/finish.h"

// Beside a longer sum, the epilogue's own loop costs next to nothing.
#define MAX_TERMS 128
// The epilogue is written out for each of a tile's vectors, so it must be short, and run often.
#define MAX_COST 20
#define MIN_RESULTS 32768

// Whether each vector of every tile ends as whole sums, all of which are results.
static bool has_whole_vectors(const contraction *c) {
  int64_t terms = 1;
  for (const con_axis *axis = c->axes; axis < c->axes + c->count; axis++) {
    if (con_is_summed(axis) && axis->block < axis->extent) return false;
    terms *= con_is_summed(axis) ? axis->extent : 1;
  }
  for (int dim = 0; dim < ir_rank(c->sides[OUT].node); dim++)
    if (contraction_overhangs(c, OUT, dim)) return false;
  return terms <= MAX_TERMS && c->axes[c->vector].extent % c->axes[c->vector].tile == 0;
}

// How far an address moves from lane to lane, or IRREGULAR.
static int64_t lane_stride(const kir_index *index, const kir_value *axis) {
  for (const struct kir_term *term = index->terms; term < index->terms + index->count; term++)
    if (term->atom != axis && term->atom->axes & axis->axes) return IRREGULAR;
  return kir_scale_of(index, axis);
}

static bool is_short_and_contiguous(const recipe *b, const kir_value *axis) {
  int cost = 0;
  VEC_EACH (each, b->block->values) {
    const kir_value *v = *each;
    int64_t stride = v->index ? lane_stride(v->index, axis) : 0;
    if (stride != 0 && stride != 1) return false;
    cost += v->op == KIR_LOAD ? 1 : v->op == KIR_MATH || v->op == KIR_ALU ? ir_ops[v->alu].cost : 0;
  }
  VEC_EACH (each, b->effects)
    if (each->kind != EFFECT_STORE || lane_stride(&each->index, axis) != 1) return false;
  return cost + b->effects.count <= MAX_COST;
}

const con_finisher *contraction_finisher(generator *g, kir_function *k, const contraction *c) {
  const ir_node *out = c->sides[OUT].node;
  bool is_direct = (out->op == OP_CONV || out->op == OP_CONV_INPUT) && !c->winograd;
  if (!is_direct || g->step->reduced || c->parts > 1 || k->target->sizes_vary ||
      ir_count(out) < MIN_RESULTS || !has_whole_vectors(c))
    return NULL;
  con_finisher *f = ARENA_NEW(k->arena, con_finisher, 1);
  recipe *b = &f->recipe;
  *b = (recipe){k, kir_template(k), .passes = 1};
  kir_index at[PLAN_MAX_RANK];
  for (int dim = 0; dim < ir_rank(out); dim++)
    at[dim] = kir_index_of(k, b->axes[dim] = kir_axis(k, dim, ir_dim(out, dim)));
  const kir_value *columns = b->axes[c->axes[c->vector].moves[OUT].dim];
  f->sum =
      kir_make(k, (kir_value){KIR_RESULT, .dtype = c->dtype, .lanes = 1, .axes = columns->axes});
  evaluation e = launch_evaluation(g, b);
  evaluate_members(&e, &(member_plan){ir_shape(out), f->sum}, at);
  kir_end(k);
  return is_short_and_contiguous(b, columns) ? f : NULL;
}

// A store may overwrite an operand, so all values are computed first.
void contraction_finish(const con_finisher *f, const contraction *c, const kir_index *at,
                        kir_value *sums) {
  kir_function *k = f->recipe.k;
  kir_index position[PLAN_MAX_RANK], *column = &position[c->axes[c->vector].moves[OUT].dim];
  contraction_coordinates(k, c, OUT, at, position);
  *column = kir_add_scaled(k, *column, kir_lanes(k, c->lanes), 1);
  instance in = instance_new(&f->recipe, position);
  instance_set(&in, f->sum, sums);
  VEC_EACH (each, f->recipe.effects) instance_value(&in, each->value);
  VEC_EACH (each, f->recipe.effects)
    kir_store(k, each->memory, instance_index(&in, &each->index), instance_value(&in, each->value));
}
