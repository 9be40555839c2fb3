// Finds a nest's loops from how its body walks memory: splits axes to be rid of divisions, merges
// those that are contiguous, and orders them by stride.
#include "codegen/common/nest.h"

#include <stdlib.h>

span span_of(int64_t count) {
  span s = {.count = kir_fixed(count), .least = INT64_MAX};
  span_allow(&s, count);
  return s;
}

void span_allow(span *s, int64_t count) {
  s->least = min_i64(s->least, count);
  s->most = max_i64(s->most, count);
  s->remainders |= (uint64_t)1 << (count % KIR_MAX_LANES);
}

// ---- Describing the body, with each of the box's axes as one or more loops ----

typedef struct walk {
  int box_axis;
  int64_t step;
} walk;

static void describe(kir_function *k, const nest_spec *spec, nest *n, const walk *walks) {
  kir_index at[PLAN_MAX_RANK + 1] = {{0}};
  n->recipe = (recipe){k, kir_template(k), .passes = 1};
  for (int i = 0; i < spec->rank; i++) at[i] = spec->box[i].origin;
  for (int i = 0; i < n->count; i++) {
    kir_value *axis = n->recipe.axes[i] = kir_axis(k, i, n->loops[i].span.most);
    at[walks[i].box_axis] =
        kir_add_scaled(k, at[walks[i].box_axis], kir_index_of(k, axis), walks[i].step);
  }
  spec->describe(&n->recipe, at, spec->context);
  kir_end(k);
}

// A division of a loop's position goes away if the loop is split at the divisor.
static bool split_one(nest *n, walk *walks) {
  VEC_EACH (each, n->recipe.block->values) {
    const kir_value *v = *each;
    for (int i = 0;
         (v->op == KIR_QUOT || v->op == KIR_REM) && i < n->count && n->count < RECIPE_MAX_AXES;
         i++) {
      nest_loop *loop = &n->loops[i];
      int64_t scale = kir_scale_of(v->index, n->recipe.axes[i]), count = loop->span.most;
      int64_t inner =
          scale > 0 && v->constant.integer % scale == 0 ? v->constant.integer / scale : 0;
      if (inner < 2 || inner >= count || count % inner || loop->serial ||
          !kir_is_fixed(&loop->span.count) || v->index->constant % v->constant.integer >= scale)
        continue;
      n->loops[n->count] = (nest_loop){span_of(inner), n->count, loop->reduced, false};
      walks[n->count++] = walks[i];
      loop->span = span_of(count / inner);
      walks[i].step *= inner;
      return true;
    }
  }
  return false;
}

// ---- What the body does ----

static survey survey_body(nest *n) {
  arena *a = n->recipe.k->arena;
  survey s = {.narrowest = 8};
  VEC_EACH (each, n->recipe.block->values) {
    const kir_value *v = *each;
    if (v->index)
      VEC_PUSH(a, s.accesses,
               (access){v->index, v->args[0], v->memory ? (int64_t)plan_dtype_size(v->dtype) : 0,
                        false});
    if (v->op == KIR_MATH || v->op == KIR_ALU) s.cost += ir_ops[v->alu].cost;
    if (v->op == KIR_LOAD) s.cost++;
    if (v->dtype == PLAN_F32 || (v->memory && plan_dtype_size(v->dtype) < 8)) s.narrowest = 4;
  }
  n->repeatable = true;
  VEC_EACH (e, n->recipe.effects) {
    s.cost++;
    s.reductions += e->kind == EFFECT_REDUCE;
    s.total_bytes += e->kind == EFFECT_REDUCE ? (int64_t)plan_dtype_size(e->value->dtype) : 0;
    if (e->kind != EFFECT_STORE) continue;
    VEC_PUSH(a, s.accesses,
             (access){&e->index, NULL, (int64_t)plan_dtype_size(e->memory->dtype), true});
    if (plan_dtype_size(e->memory->dtype) < 8) s.narrowest = 4;
    VEC_EACH (v, n->recipe.block->values) n->repeatable &= (*v)->memory != e->memory;
  }
  return s;
}

int64_t nest_stride(const nest *n, int loop, const kir_index *index) {
  const kir_value *axis = n->recipe.axes[n->loops[loop].axis];
  for (int i = 0; i < index->count; i++)
    if (index->terms[i].atom != axis && index->terms[i].atom->block == axis->block &&
        (index->terms[i].atom->axes & axis->axes))
      return IRREGULAR;
  return kir_scale_of(index, axis);
}

// ---- Merging and ordering ----

static bool continues(const nest *n, const survey *s, const nest_loop *outer,
                      const nest_loop *inner) {
  if (outer == inner || outer->reduced != inner->reduced || outer->serial || inner->serial ||
      !kir_is_fixed(&inner->span.count))
    return false;
  VEC_EACH (each, s->accesses)
    if (kir_scale_of(each->index, n->recipe.axes[outer->axis]) !=
        inner->span.most * kir_scale_of(each->index, n->recipe.axes[inner->axis]))
      return false;
  return true;
}

// The inner loop runs on past its end, and the outer one's axis stays at 0.
static bool merge_one(nest *n, const survey *s) {
  for (nest_loop *outer = n->loops; outer < n->loops + n->count; outer++) {
    for (nest_loop *inner = n->loops; inner < n->loops + n->count; inner++) {
      if (!continues(n, s, outer, inner)) continue;
      int64_t times = inner->span.most;
      inner->span =
          (span){.count = kir_add_scaled(n->recipe.k, kir_fixed(0), outer->span.count, times),
                 .least = outer->span.least * times,
                 .most = outer->span.most * times};
      for (int r = 0; r < KIR_MAX_LANES; r++)
        inner->span.remainders |= (outer->span.remainders >> r & 1) << (r * times % KIR_MAX_LANES);
      *outer = n->loops[--n->count];
      return true;
    }
  }
  return false;
}

// Loops inside a row go inside; otherwise the loop that moves furthest through memory goes outside.
static double outwardness(const nest *n, const survey *s, int loop) {
  double bytes = 0;
  VEC_EACH (each, s->accesses) {
    int64_t stride = nest_stride(n, loop, each->index);
    if (stride != IRREGULAR) bytes += (double)(llabs(stride) * each->size) * (each->stores ? 2 : 1);
  }
  return n->loops[loop].reduced ? -1 / (1 + bytes) : bytes;
}

void nest_move_loop(nest *n, int from, int to) {
  nest_loop moved = n->loops[from];
  for (int i = from; i != to; i += from < to ? 1 : -1)
    n->loops[i] = n->loops[from < to ? i + 1 : i - 1];
  n->loops[to] = moved;
}

static void order_loops(nest *n, const survey *s) {
  for (int i = 1; i < n->count; i++) {
    int at = i;
    while (at > 0 && outwardness(n, s, at - 1) < outwardness(n, s, i)) at--;
    nest_move_loop(n, i, at);
  }
  for (int i = 0; i < n->count; i++) n->row_start += !n->loops[i].reduced;
}

survey nest_find_loops(kir_function *k, const nest_spec *spec, nest *out_nest) {
  nest *n = out_nest;
  walk walks[RECIPE_MAX_AXES] = {{0}};
  *n = (nest){.count = 0};
  for (int i = 0; i < spec->rank; i++) {
    if (spec->box[i].least == 1 && spec->box[i].most == 1) continue;
    walks[n->count] = (walk){i, 1};
    n->loops[n->count] =
        (nest_loop){spec->box[i], n->count, axes_has(spec->reduced, i), axes_has(spec->serial, i)};
    n->count++;
  }
  do describe(k, spec, n, walks);
  while (split_one(n, walks));

  survey s = survey_body(n);
  while (merge_one(n, &s)) continue;
  order_loops(n, &s);
  return s;
}
