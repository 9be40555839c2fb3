// What a thread does with a contraction's finished sums: the step's other members, their stores,
// and its part of any side sums.
#include "codegen/cuda/gemm.h"

// The recipe's axes are the anchor's, then the part of the side sums, and one that is never used
// but to make a value that can stand for the sum.
#define EPILOGUE_AXES (PLAN_MAX_RANK + 2)
// In all the copies of a recipe that deliver together. More take longer to compile.
#define MAX_COPIED_VALUES 200

static gemm_epilogue open_recipe(kir_function *k, const gemm *m, int64_t parts, kir_index *out_at) {
  const ir_node *anchor = m->form.sides[OUT].node;
  int rank = ir_rank(anchor);
  gemm_epilogue e = {m, {k, kir_template(k)}};
  for (int dim = 0; dim <= rank; dim++) {
    e.recipe.axes[dim] = kir_axis(k, dim, dim < rank ? ir_dim(anchor, dim) : parts);
    out_at[dim] = kir_index_of(k, e.recipe.axes[dim]);
  }
  e.anchor = kir_convert(k, kir_axis(k, rank + 1, 2), m->form.dtype);
  return e;
}

gemm_epilogue gemm_members(kir_function *k, const gemm *m, const int *partials, int64_t parts) {
  const plan_shape *shape = ir_shape(m->form.sides[OUT].node);
  kir_index at[EPILOGUE_AXES];
  gemm_epilogue e = open_recipe(k, m, parts, at);
  evaluation members = launch_evaluation(m->generator, &e.recipe);
  evaluate_members(
      &members, &(member_plan){shape, e.anchor, .partials = partials, .part = at[shape->rank]}, at);
  kir_end(k);
  return e;
}

gemm_epilogue gemm_plain_store(kir_function *k, const gemm *m, int buffer) {
  kir_index at[EPILOGUE_AXES];
  gemm_epilogue e = open_recipe(k, m, 1, at);
  evaluation layout = launch_evaluation(m->generator, &e.recipe);
  recipe_store(&e.recipe, 0, kir_buffer(k, buffer, m->form.dtype, true),
               evaluate_offset(&layout, m->form.sides[OUT].node, at), e.anchor);
  kir_end(k);
  return e;
}

void gemm_start_sums(gemm_epilogue *e, int lanes) {
  kir_function *k = e->recipe.k;
  e->sums = ARENA_NEW(k->arena, kir_value *, e->recipe.effects.count);
  for (int i = 0; i < e->recipe.effects.count; i++) {
    const effect *each = &e->recipe.effects.items[i];
    if (each->kind == EFFECT_REDUCE)
      e->sums[i] = kir_var(k, kir_splat(k, kir_real(k, each->value->dtype, 0), lanes));
  }
}

// A member may be written over what another reads, so every value is found before any is stored.
static void do_pass(const gemm_epilogue *e, instance *in, int pass) {
  kir_function *k = e->recipe.k;
  VEC_EACH (each, e->recipe.effects)
    if (each->pass == pass) instance_value(in, each->value);
  for (int i = 0; i < e->recipe.effects.count; i++) {
    const effect *each = &e->recipe.effects.items[i];
    if (each->pass != pass) continue;
    kir_value *x = instance_value(in, each->value);
    cuda_write(in, each, x);
    if (each->kind == EFFECT_REDUCE)
      kir_set(k, e->sums[i], kir_binary(k, OP_ADD, kir_get(k, e->sums[i]), x));
  }
}

// Whether an index needs nothing loaded, so that it can be found for any position at all.
static bool has_plain_index(const kir_value *v) {
  for (int i = 0; i < v->index->count; i++) {
    const kir_value *atom = v->index->terms[i].atom;
    bool divides = atom->op == KIR_QUOT || atom->op == KIR_REM;
    if (divides ? !has_plain_index(atom) : atom->op != KIR_AXIS) return false;
  }
  return true;
}

// A load like a residual's, and not like a bias's, which stays in the nearest cache.
static bool is_far_load(const kir_value *v) {
  return v->op == KIR_LOAD && v->axes & (v->axes - 1) && !v->args[0] && has_plain_index(v);
}

int gemm_count_deliveries(const gemm_epilogue *e) {
  int count = 1;
  VEC_EACH (v, e->recipe.block->values)
    if (is_far_load(*v)) count = GEMM_MAX_DELIVERIES;
  while (count > 1 && count * e->recipe.block->values.count > MAX_COPIED_VALUES) count /= 2;
  return count;
}

gemm_delivery gemm_start_delivery(const gemm_epilogue *e, const gemm_position *p, kir_value *sum) {
  kir_function *k = e->recipe.k;
  kir_index *at = ARENA_NEW(k->arena, kir_index, EPILOGUE_AXES);
  gemm_delivery d = {e, instance_new(&e->recipe, at), gemm_coordinates(k, e->gemm, OUT, p, at)};
  instance_set(&d.instance, e->anchor, sum);
  VEC_EACH (each, e->recipe.block->values) {
    const kir_value *v = *each;
    if (!is_far_load(v)) continue;
    instance_set(&d.instance, v,
                 kir_load(k, v->memory, instance_index(&d.instance, v->index), d.inside));
  }
  return d;
}

void gemm_finish_delivery(gemm_delivery d) {
  kir_function *k = d.epilogue->recipe.k;
  if (d.inside) kir_if(k, d.inside);
  do_pass(d.epilogue, &d.instance, 0);
  if (d.inside) kir_end(k);
}

static kir_value *find_total(instance *in, int effect_number) {
  return ((kir_value **)in->context)[effect_number];
}

void gemm_deliver_sums(const gemm_epilogue *e, const gemm_position *p, kir_index part,
                       kir_value **totals) {
  kir_function *k = e->recipe.k;
  kir_index at[EPILOGUE_AXES];
  contraction_coordinates(k, &e->gemm->form, OUT, p->at, at);
  at[ir_rank(e->gemm->form.sides[OUT].node)] = part;
  if (p->exists) kir_if(k, p->exists);
  instance in = instance_new(&e->recipe, at);
  in.result = find_total;
  in.context = totals;
  do_pass(e, &in, RECIPE_AFTER_ROW);
  if (p->exists) kir_end(k);
}
