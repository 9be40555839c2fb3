#include "codegen/cpu/interior.h"

// A padding is narrow if it is no more than this share of its axis.
#define NARROW_SHARE 8

// first <= index < end, as kir_within asks it.
typedef struct bound {
  const kir_index *index;
  int64_t first, end;
  bool passes; // what the test gives there
} bound;

// Whether `v` tests an index that is linear in the position, and nearly always has one answer.
static bool is_border_test(const recipe *b, const kir_value *v, bound *out_bound) {
  if (v->op != KIR_ALU || (v->alu != OP_LE && v->alu != OP_LT)) return false;
  bool is_lower = v->alu == OP_LE;
  const kir_value *x = v->args[is_lower], *limit = v->args[!is_lower];
  if (x->op != KIR_INDEX || limit->op != KIR_CONST) return false;
  for (int i = 0; i < x->index->count; i++) {
    const kir_value *atom = x->index->terms[i].atom;
    if (atom->block == b->block && atom->op != KIR_AXIS) return false;
  }
  int64_t at = min_i64(max_i64(limit->constant.integer, x->least), x->most + 1);
  int64_t below = at - x->least, above = x->most + 1 - at;
  bool is_above = above > below;
  *out_bound =
      (bound){x->index, is_above ? at : INT64_MIN, is_above ? INT64_MAX : at, is_above == is_lower};
  return min_i64(below, above) <= (below + above) / NARROW_SHARE;
}

bool interior_is_bounded(const recipe *b, int axis) {
  VEC_EACH (v, b->block->values)
    if ((*v)->axes & b->axes[axis]->axes && is_border_test(b, *v, &(bound){0})) return true;
  return false;
}

kir_value *interior_holds(const nest *n, instance *in, int lanes) {
  kir_function *k = in->recipe->k;
  kir_index each_lane = kir_lanes(k, lanes);
  kir_value *all = NULL;
  VEC_EACH (v, in->recipe->block->values) {
    bound b;
    if (!is_border_test(in->recipe, *v, &b)) continue;
    kir_index index = instance_index(in, b.index);
    int64_t step = lanes > 1 ? kir_scale_of(&index, each_lane.terms[0].atom) : 0;
    bool last_is_nearest = (step > 0) == (b.first == INT64_MIN);
    index = kir_plus(kir_add_scaled(k, index, each_lane, -step),
                     last_is_nearest ? step * (lanes - 1) : 0);
    for (const nest_loop *l = n->loops + n->row_start; l < n->loops + n->count; l++) {
      int64_t reach = kir_scale_of(b.index, in->recipe->axes[l->axis]) * (l->span.most - 1);
      if ((reach > 0) == (b.first == INT64_MIN)) index.constant += reach;
    }
    all = kir_both(k, all, kir_within(k, index, b.first, b.end));
  }
  return all;
}

void interior_assume(instance *in) {
  bound b;
  VEC_EACH (v, in->recipe->block->values)
    if (is_border_test(in->recipe, *v, &b))
      instance_set(in, *v, kir_int(in->recipe->k, PLAN_BOOL, b.passes));
}
