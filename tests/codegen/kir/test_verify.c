// The kernel verifier, and the rules by which the builder keeps a kernel inside its arrays.
#include "codegen/kir/kir.h"
#include "tests/support/support.h"

#define ELEMENTS 20
#define LANES 8

static const ir_target target = {.vector_bytes = 4 * LANES};

// Copies whole vectors into scratch, in blocks of one vector.
typedef struct copy {
  int64_t scratch_count, first;
  bool skips_short_block, masks;
} copy;

static void emit_copy(kir_function *k, const copy *c) {
  const kir_memory *from = kir_buffer(k, 0, PLAN_F32, false);
  const kir_memory *to = kir_scratch(k, PLAN_F32, c->scratch_count);
  kir_index origin =
      kir_add_scaled(k, kir_fixed(0), kir_tasks(k, ceil_div(ELEMENTS, LANES)), LANES);
  kir_index left = kir_add_scaled(k, kir_fixed(ELEMENTS), origin, -1);
  kir_index whole = kir_div(k, kir_min(k, left, kir_fixed(LANES)), LANES);
  kir_index turn = kir_loop(k, c->skips_short_block ? whole : kir_fixed(1));
  kir_index lanes = kir_add_scaled(k, kir_lanes(k, LANES), turn, LANES);
  kir_index at = kir_plus(kir_add_scaled(k, origin, lanes, 1), c->first);
  kir_store(k, to, lanes, kir_load(k, from, at, c->masks ? kir_within(k, at, 0, ELEMENTS) : NULL));
  kir_end(k);
  kir_end(k);
}

static const struct {
  copy copy;
  const char *fault;
} copies[] = {
    {{LANES, .skips_short_block = true}},
    {{LANES, -1, .masks = true}},
    {{LANES}, "reads element 20 of 20 in arg0"},
    {{LANES, -1, .skips_short_block = true}, "reads element -1 of 20 in arg0"},
    {{LANES - 1, .masks = true}, "writes element 7 of 7 in scratch@0"},
};

static arena memory;

static void verify_copy(void *context) {
  kir_function *k = kir_function_new(&memory, &target);
  emit_copy(k, context);
  kir_verify(k, (int64_t[]){ELEMENTS * (int64_t)sizeof(float)});
}

TEST_ROWS(strays_are_found, COUNT_OF(copies)) {
  bool passes = arena_guard(&memory, verify_copy, (void *)&copies[row].copy);
  if (copies[row].fault)
    ASSERT_ERROR(memory.error, PLAN_INTERNAL_ERROR, copies[row].fault);
  else
    ck_assert_msg(passes, "%s", memory.error.message);
  arena_free(&memory);
}

// Lanes that are loaded backwards are put in order only after they are clamped.
static void clamp_reversed(void *context) {
  (void)context;
  kir_function *k = kir_function_new(&memory, &target);
  kir_index backwards = kir_add_scaled(k, kir_fixed(LANES - 1), kir_lanes(k, LANES), -1);
  kir_value *x = kir_load(k, kir_buffer(k, 0, PLAN_I64, false), backwards, NULL);
  x = kir_binary(k, OP_MAX, x, kir_int(k, PLAN_I64, 2));
  kir_index clamped = kir_index_of(k, kir_binary(k, OP_MIN, x, kir_int(k, PLAN_I64, 9)));
  ck_assert_int_eq(kir_least(&clamped), 2);
  ck_assert_int_eq(kir_most(&clamped), 9);
}

TEST(a_clamp_of_shuffled_lanes_has_bounds) {
  ck_assert(arena_guard(&memory, clamp_reversed, NULL));
  arena_free(&memory);
}
