// The kernel IR's index arithmetic, against plain integers.
#include "codegen/kir/kir.h"
#include "tests/support/support.h"

#define AXES 3

static arena memory;
static int64_t position[AXES];

static int64_t floor_div(int64_t a, int64_t b) { return (int64_t)floor((double)a / (double)b); }

static int64_t value_of(const kir_index *index) {
  int64_t sum = index->constant;
  for (int i = 0; i < index->count; i++) {
    const kir_value *atom = index->terms[i].atom;
    int64_t x = atom->op == KIR_AXIS ? position[atom->constant.integer] : value_of(atom->index);
    if (atom->op == KIR_QUOT || atom->op == KIR_REM) {
      if (x < 0) ck_abort_msg("a negative index is divided");
      x = atom->op == KIR_QUOT ? x / atom->constant.integer : x % atom->constant.integer;
    }
    sum += index->terms[i].scale * x;
  }
  return sum;
}

static kir_function *start(const int64_t *extents, kir_index *out_axes) {
  static const ir_target target = {0};
  kir_function *k = kir_function_new(&memory, &target);
  kir_template(k);
  for (int i = 0; i < AXES; i++) out_axes[i] = kir_index_of(k, kir_axis(k, i, extents[i]));
  return k;
}

static void try_random_expressions(void *unused) {
  (void)unused;
  for (int trial = 0; trial < 3000; trial++) {
    int64_t extents[AXES], plain[12];
    kir_index indices[12];
    for (int i = 0; i < AXES; i++) {
      extents[i] = test_integer(1, 12);
      plain[i] = position[i] = test_integer(0, extents[i] - 1);
    }
    kir_function *k = start(extents, indices);
    for (int i = AXES; i < COUNT_OF(indices); i++) {
      int64_t a = test_integer(0, i - 1), b = test_integer(0, i - 1), n = test_integer(1, 12),
              op = test_integer(0, 3);
      int64_t scale = n - 4, shift = test_integer(-5, 5);
      indices[i] = op == 0   ? kir_div(k, indices[a], n)
                   : op == 1 ? kir_mod(k, indices[a], n)
                             : kir_plus(kir_add_scaled(k, indices[a], indices[b], scale), shift);
      plain[i] = op == 0   ? floor_div(plain[a], n)
                 : op == 1 ? plain[a] - n * floor_div(plain[a], n)
                           : plain[a] + scale * plain[b] + shift;
      if (value_of(&indices[i]) != plain[i] || plain[i] < kir_least(&indices[i]) ||
          plain[i] > kir_most(&indices[i]))
        ck_abort_msg("trial %d: step %d gives %ld, expected %ld", trial, i, value_of(&indices[i]),
                     plain[i]);
    }
  }
}

TEST(simplifying_keeps_values_and_bounds) {
  ck_assert(arena_guard(&memory, try_random_expressions, NULL));
  arena_free(&memory);
}

static void try_reshapes(void *unused) {
  (void)unused;
  plan_shape shape = PLAN_SHAPE(6, 10, 7),
             others[] = {PLAN_SHAPE(420), PLAN_SHAPE(4, 15, 7), PLAN_SHAPE(7, 1, 5, 3, 4)};
  kir_index at[AXES], there[PLAN_MAX_RANK];
  kir_function *k = start(shape.dims, at);
  kir_index flat = kir_flatten(k, at, &shape);
  for (int i = 0; i < COUNT_OF(others); i++) {
    kir_unflatten(k, flat, &others[i], there);
    kir_index back = kir_flatten(k, there, &others[i]);
    ck_assert(kir_index_equal(&back, &flat));
  }
  kir_unflatten(k, flat, &shape, there);
  for (int i = 0; i < AXES; i++) ck_assert(kir_index_equal(&there[i], &at[i]));
}

TEST(a_reshape_of_contiguous_memory_divides_nothing) {
  ck_assert(arena_guard(&memory, try_reshapes, NULL));
  arena_free(&memory);
}
