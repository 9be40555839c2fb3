// Running out of memory anywhere in a transform fails the graph, and harms nothing.
#include "ir/base/arena.h"
#include "tests/frontend/transforms/shorthand.h"

static long countdown; // the allocation that takes it to 0 fails

static bool is_due(void) { return --countdown == 0; }

static void fail_if_due(arena *a) {
  if (is_due()) arena_fail(a, PLAN_OUT_OF_MEMORY, "out of memory, as planned");
}

// The linker gives these names: see tests.cmake.
// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming)
__typeof__(mem_alloc) __real_mem_alloc;
__typeof__(arena_alloc) __real_arena_alloc;
__typeof__(arena_copy) __real_arena_copy;
__typeof__(arena_grow) __real_arena_grow;

void *__wrap_mem_alloc(size_t bytes) { return is_due() ? NULL : __real_mem_alloc(bytes); }

void *__wrap_arena_alloc(arena *a, size_t bytes) {
  fail_if_due(a);
  return __real_arena_alloc(a, bytes);
}

void *__wrap_arena_copy(arena *a, const void *data, size_t bytes) {
  fail_if_due(a);
  return __real_arena_copy(a, data, bytes);
}

void *__wrap_arena_grow(arena *a, void *items, int count, int *capacity, size_t item_size) {
  if (count == *capacity) fail_if_due(a);
  return __real_arena_grow(a, items, count, capacity, item_size);
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming)

RECORDER(layer) { out[0] = plan_gelu(plan_linear(in[0], "fc", 2, NULL)); }
RECORDER(pass_back) { out[0] = in[2]; }
RECORDER(lean) { plan_remat(function(layer, 1, 1), in, out); }
RECORDER(straight) { plan_custom_vjp(function(layer, 1, 1), function(pass_back, 3, 1), in, out); }

RECORDER(step) {
  plan_value state =
      plan_latest(plan_buffer(context, "state", PLAN_F32, PLAN_SHAPE(2), (plan_init){0}));
  plan_value larger = plan_gt(plan_sum(in[0]), plan_sum(state));
  plan_cond(larger, function(lean, 1, 1), function(straight, 1, 1), in, out);
  out[0] = plan_effect(out[0], state, in[0]);
}

TEST(running_out_of_memory_fails_the_graph) {
  bool reached = true;
  // Every early allocation, then ever fewer, so that the test stays short.
  for (long failing = 1; reached; failing += 1 + failing / 200) {
    countdown = failing;
    plan_graph *g = plan_graph_new();
    plan_value x = plan_input(g, "x", PLAN_F32, PLAN_SHAPE(2)), y;
    plan_scan(g, plan_function_of(step, g, 1, 1), &x, 1, 3, NULL, &y);
    plan_hessian(plan_sum(jvp_of(y, x, x)), x);
    reached = countdown <= 0;
    plan_error err;
    if (g && plan_graph_status(g, &err) != (reached ? PLAN_OUT_OF_MEMORY : PLAN_OK))
      ck_abort_msg("with allocation %ld failing, got status %d: %s", failing, err.code,
                   err.message);
    if (!reached) ck_assert_int_gt(failing, 1000);
    plan_graph_free(g);
  }
}
