// Any allocation may fail. The call then says so, the state is as it was, and nothing is leaked.
#include "ir/base/memory.h"
#include "tests/support/support.h"

#include <errno.h>
#include <string.h>

#define MAX_HELD 4096

static long remaining; // allocations, until one fails
static void *held[MAX_HELD];
static int held_count;

// The linker gives these names: see tests.cmake. Only mem_alloc calls posix_memalign.
// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming)
int __real_posix_memalign(void **out_memory, size_t alignment, size_t bytes);
void __real_free(void *memory);

int __wrap_posix_memalign(void **out_memory, size_t alignment, size_t bytes) {
  if (--remaining == 0) return ENOMEM;
  int status = __real_posix_memalign(out_memory, alignment, bytes);
  if (status == 0 && held_count < MAX_HELD) held[held_count++] = *out_memory;
  return status;
}

void __wrap_free(void *memory) {
  for (int i = 0; i < held_count; i++)
    if (held[i] == memory) held[i] = held[--held_count];
  __real_free(memory);
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming)

#define INPUT_SHAPE PLAN_SHAPE(2, 3)

// The first layer is frozen, so that its weights are prepared.
static plan_entry *record_step(plan_graph *g) {
  static const float frozen[] = {1, 2, 3, 4, 5, 6, 7, 8, 9};
  static const int64_t labels[] = {1, 0};
  plan_value x = plan_input(g, "x", PLAN_F32, INPUT_SHAPE);
  plan_value h =
      plan_matmul(x, plan_buffer(g, "frozen", PLAN_F32, PLAN_SHAPE(3, 3), plan_init_data(frozen)));
  plan_value loss = plan_cross_entropy(plan_linear(h, "head", 2, NULL),
                                       plan_constant(g, PLAN_I64, PLAN_SHAPE(2), labels), NULL);
  plan_entry *step = plan_entry_new(g);
  plan_output(step, "loss", loss);
  plan_sgd(step, loss, plan_scalar(g, 0.1), NULL);
  return step;
}

// Trains for one step. A run that fails is tried again, and must then give the same weights.
static plan_status train(float out_weight[6], plan_error *err) {
  plan_options options = test_options();
  options.threads = 1;
  plan_graph *g = plan_graph_new();
  plan_t *plan = plan_lower(record_step(g), &options, err);
  plan_state *state = plan ? plan_state_new(g, 1, err) : NULL;
  plan_graph_free(g);

  plan_feed feed = plan_feed_of("x", PLAN_F32, INPUT_SHAPE, (float[]){0.1F, 0, -0.2F, 0, 0.3F, 0});
  plan_status status = state ? plan_run(plan, state, &feed, 1, NULL, 0, err) : err->code;
  if (state && status == PLAN_OUT_OF_MEMORY) status = plan_run(plan, state, &feed, 1, NULL, 0, err);
  if (status == PLAN_OK)
    status = plan_state_read(state, "head.weight", PLAN_F32, PLAN_SHAPE(2, 3), out_weight, err);
  plan_state_free(state);
  plan_free(plan);
  return status;
}

TEST_BACKENDS(each_allocation_of_a_training_step_may_fail) {
  plan_error err;
  float expected[6], weight[6];
  ASSERT_OK(train(expected, &err), err);
  int held_before = held_count;
  long failing = 0;
  do {
    remaining = ++failing;
    plan_status status = train(weight, &err);
    // A NULL graph or entry has nowhere to keep its error.
    bool is_reported = status == PLAN_OUT_OF_MEMORY ||
                       (status == PLAN_INVALID_ARGUMENT && strstr(err.message, "memory run out"));
    if (status != PLAN_OK && (!is_reported || remaining > 0))
      ck_abort_msg("allocation %ld: status %d, %s", failing, status, err.message);
    for (int i = 0; status == PLAN_OK && i < COUNT_OF(weight); i++)
      if (weight[i] != expected[i]) ck_abort_msg("allocation %ld: the weights differ", failing);
    if (held_count != held_before)
      ck_abort_msg("allocation %ld: %d leaked", failing, held_count - held_before);
  } while (remaining <= 0);
  ck_assert_int_gt(failing, 10);
}
