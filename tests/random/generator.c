#include "tests/random/generator.h"

#include "ir/type.h"
#include "runtime/interp/interp.h"

// Exact values are multiples of 1 / EXACT_LIMIT up to EXACT_LIMIT: they fit even a bf16, and long
// sums of their products fit an f32. Larger values are scaled down, so errors stay comparable.
#define EXACT_LIMIT 16
#define SMALL_ELEMENTS 3000
#define LARGE_ELEMENTS 300000

static known_value *append(value_list *list, plan_value value, bool exact) {
  if (list->count == MAX_VALUES) ck_abort_msg("too many values");
  list->items[list->count] = (known_value){value, exact};
  return &list->items[list->count++];
}

// ---- Shapes ----

int64_t any_size(const generator *gen) {
  static const int64_t small[] = {1, 1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 9, 11, 13, 16, 17, 31, 33};
  static const int64_t large[] = {1, 3, 8, 16, 17, 24, 31, 32, 37, 64, 67};
  return gen->large ? ONE_OF(large) : ONE_OF(small);
}

static int64_t most_elements(const generator *gen) {
  return gen->large ? LARGE_ELEMENTS : SMALL_ELEMENTS;
}

static plan_shape any_shape(const generator *gen) {
  plan_shape shape;
  do {
    shape = (plan_shape){.rank = (int)test_integer(gen->large ? 1 : 0, 4)};
    for (int i = 0; i < shape.rank; i++) shape.dims[i] = any_size(gen);
  } while (shape_count(&shape) > most_elements(gen) / 4);
  if (shape.rank == 0) return shape;
  int64_t *size = &shape.dims[test_integer(0, shape.rank - 1)];
  if (gen->large)
    *size = *size * (most_elements(gen) / 4 / shape_count(&shape)) + test_integer(0, 1);
  else if (one_in(20))
    *size = 0;
  return shape;
}

// A divisor of `size`, the nearest below a random guess.
static int64_t any_factor(int64_t size) {
  int64_t factor = test_integer(1, (int64_t)sqrt((double)size) + 2);
  while (size % factor != 0) factor--;
  return factor;
}

plan_value with_rank(plan_value x, int rank) {
  plan_shape shape = plan_value_shape(x);
  while (shape.rank > rank) {
    int axis = (int)test_integer(0, shape.rank - 2);
    shape.dims[axis] *= shape.dims[axis + 1];
    shape_remove(&shape, axis + 1);
  }
  if (shape.rank == 0 && rank > 0) shape_append(&shape, 1);
  while (shape.rank < rank) {
    int axis = (int)test_integer(0, shape.rank - 1);
    int64_t factor = any_factor(shape.dims[axis]);
    shape.dims[axis] /= factor;
    shape_insert(&shape, axis + one_in(2), factor);
  }
  return plan_reshape(x, shape);
}

plan_value with_axes(plan_value x) { return rank_of(x) ? x : with_rank(x, 1); }

// ---- Operands ----

plan_value number(double value) { return plan_scalar(test_graph(), value); }

plan_value add_leaf(generator *gen, plan_value x) { return append(&gen->leaves, x, false)->value; }

plan_value fresh_continuous(generator *gen, plan_shape shape) {
  gen->all_exact = false;
  return add_leaf(gen, test_random(gen->dtype, shape, -1.5, 1.5));
}

plan_value fresh(generator *gen, plan_shape shape) {
  if (!gen->needs_exact && one_in(4)) return fresh_continuous(gen, shape);
  int64_t count = shape_count(&shape);
  void *data = test_alloc((size_t)count * sizeof(double));
  for (int64_t i = 0; i < count; i++)
    interp_store(gen->dtype, data, i, (ir_scalar){.real = (double)test_integer(-3, 3) / 2});
  if (one_in(8)) return plan_constant(test_graph(), gen->dtype, shape, data);
  const char *name = test_printf("param%d", gen->leaves.count);
  plan_value x = one_in(3) ? plan_param(test_graph(), name, gen->dtype, shape, plan_init_data(data))
                           : test_input_bytes(gen->dtype, shape, data);
  return add_leaf(gen, x);
}

static bool broadcasts_to(plan_value x, const plan_shape *shape) {
  plan_shape own = plan_value_shape(x), joint;
  return shape_broadcast(&own, shape, &joint) && shape_equal(&joint, shape);
}

// A value made earlier, most often a recent one. NULL if none turns up that suits.
static known_value *reuse(generator *gen, const plan_shape *shape) {
  for (int i = gen->made.count - 1; i >= 0; i--) {
    known_value *known = &gen->made.items[i];
    if (gen->needs_exact && !known->exact) continue;
    if (shape ? !broadcasts_to(known->value, shape) || one_in(2) : i > 0 && one_in(3)) continue;
    known->used = true;
    gen->all_exact &= known->exact;
    return known;
  }
  return NULL;
}

plan_value partner(generator *gen, plan_shape shape) {
  known_value *known = reuse(gen, &shape);
  if (known) return known->value;
  for (int i = 0; i < shape.rank; i++)
    if (one_in(4)) shape.dims[i] = 1;
  while (shape.rank > 0 && one_in(4)) shape_remove(&shape, 0);
  return fresh(gen, shape);
}

// ---- Growing the graph ----

void expect_exactly(generator *gen, plan_value x) { append(&gen->outputs, x, true); }

static test_tensor interpret(const generator *gen, plan_value x) {
  test_tensor tensor;
  plan_error err;
  if (test_try_eval(&x, 1, NULL, &tensor, &err) != PLAN_OK)
    ck_abort_msg("after%s: %s", gen->story, err.message);
  return tensor;
}

void watch_kink(generator *gen, plan_value distances) {
  double safe = gen->dtype == PLAN_F64 ? 1e-13 : gen->dtype == PLAN_F32 ? 2e-5 : INFINITY;
  test_tensor tensor = interpret(gen, distances);
  for (int64_t i = 0; i < tensor.count; i++)
    if (test_at(tensor, i) != 0 && fabs(test_at(tensor, i)) < safe) gen->gradients_may_jump = true;
}

static void keep(generator *gen, plan_value x, bool exact) {
  if (count_of(x) > most_elements(gen))
    x = plan_slice(plan_reshape(x, PLAN_SHAPE(-1)), 0, 1, INT64_MAX,
                   count_of(x) / most_elements(gen) + 1);
  test_tensor tensor = interpret(gen, x);
  double largest = 0;
  for (int64_t i = 0; i < tensor.count; i++) {
    double element = test_at(tensor, i);
    if (!isfinite(element)) return;
    largest = fmax(largest, fabs(element));
    exact &= element * EXACT_LIMIT == floor(element * EXACT_LIMIT);
  }
  exact &= largest <= EXACT_LIMIT;
  if (!exact && largest > 4) x = plan_mul(x, number(ldexp(1, -ilogb(largest))));
  append(&gen->made, x, exact);
}

static const recipe *any_recipe(void) {
  const recipe *const books[] = {op_recipes, layer_recipes, control_recipes, linalg_recipes};
  const recipe *chosen = NULL;
  int total = 0;
  for (int i = 0; i < COUNT_OF(books); i++)
    for (const recipe *r = books[i]; r->name; r++)
      if (test_integer(1, total += r->weight) <= r->weight) chosen = r;
  return chosen;
}

static void take_step(generator *gen) {
  const recipe *r = any_recipe();
  gen->needs_exact = r->kind == JUMPY;
  gen->all_exact = r->kind != SMOOTH;
  gen->story = test_printf("%s %s", gen->story, r->name);
  known_value *known = one_in(12) ? NULL : reuse(gen, NULL);
  plan_value x = known ? known->value : fresh(gen, any_shape(gen));
  if (!known) append(&gen->made, x, gen->all_exact)->used = true;
  plan_value y = r->apply(gen, x);
  keep(gen, y, gen->all_exact);
}

// Every value that nothing reads is an output, and so are some that are read. Each of the first
// kind adds to a loss, whose gradient by every leaf is an output too, or updates it.
static void choose_outputs(generator *gen) {
  plan_value loss = plan_full(test_graph(), gen->dtype, PLAN_SCALAR, 0);
  for (int i = 0; i < gen->made.count; i++) {
    known_value known = gen->made.items[i];
    if (!known.used || one_in(5)) append(&gen->outputs, known.value, known.exact);
    if (known.used) continue;
    plan_value weights = test_random(gen->dtype, plan_value_shape(known.value), -1, 1);
    loss = plan_add(loss, plan_sum(plan_mul(known.value, weights)));
  }
  gen->forward_count = gen->outputs.count;

  plan_value leaves[MAX_VALUES], gradients[MAX_VALUES];
  for (int i = 0; i < gen->leaves.count; i++) leaves[i] = gen->leaves.items[i].value;
  if (one_in(5)) return; // an inference plan, which packs and folds its params ahead of time
  plan_grad(loss, leaves, (size_t)gen->leaves.count, gradients);
  bool trains = one_in(2);
  for (int i = 0; i < gen->leaves.count; i++) {
    known_value *output = append(&gen->outputs, gradients[i], false);
    if (!trains || !plan_variable_name(leaves[i])) continue;
    output->value = plan_sub(leaves[i], gradients[i]);
    output->variable = leaves[i];
  }
}

int generate(generator *gen, uint64_t seed, int most_steps) {
  static const plan_dtype dtypes[] = {PLAN_F32, PLAN_F32, PLAN_F32, PLAN_F32, PLAN_F32, PLAN_F32,
                                      PLAN_F32, PLAN_F64, PLAN_F64, PLAN_F64, PLAN_F16, PLAN_BF16};
  test_reset();
  test_seed(seed << 32);
  *gen = (generator){.dtype = ONE_OF(dtypes), .story = ""};
  gen->large = one_in(4) && !dtype_is_half(gen->dtype);
  int steps = (int)min_i64(test_integer(2, gen->large ? 6 : 10), most_steps);
  for (int i = 0; i < steps; i++) take_step(gen);
  choose_outputs(gen);
  return steps;
}
