// Plans of many sizes that share machine code: their results, and how little they compile.
#include "frontend/lower/lower.h"
#include "runtime/plan.h"
#include "tests/codegen/sizes.h"

#include <string.h>

#define MAX_KERNELS 4096

static plan_value numbers(plan_shape shape) { return test_random(PLAN_F32, shape, -1, 1); }

// ---- Models of a length. Each gives one value. ----

static plan_value encoder(int64_t length) {
  plan_value ids = test_random(PLAN_I64, PLAN_SHAPE(1, length), 0, 50);
  plan_value x = plan_layer_norm(plan_embedding(ids, "words", 50, 64, NULL), "norm", NULL);
  plan_value heads = plan_transpose(
      plan_reshape(plan_linear(x, "q", 64, NULL), PLAN_SHAPE(1, length, 2, 32)), 1, 2);
  plan_value seen = plan_attention(heads, heads, heads,
                                   &(plan_attention_options){.mask = numbers(PLAN_SHAPE(length))});
  x = plan_add(x, plan_linear(plan_flatten(plan_transpose(seen, 1, 2), 2, 3), "out", 64, NULL));
  return plan_mean_over(plan_gelu(plan_linear(x, "up", 96, NULL)), PLAN_AXES(1), false);
}

static plan_value growing_past(int64_t length) {
  plan_value keys = plan_concat(
      (plan_value[]){numbers(PLAN_SHAPE(3, length, 16)), numbers(PLAN_SHAPE(3, 1, 16))}, 2, 1);
  plan_value scores = plan_matmul(numbers(PLAN_SHAPE(3, 1, 16)), plan_transpose(keys, 1, 2));
  return plan_matmul(plan_softmax(scores, -1), keys);
}

static plan_value audio(int64_t length) {
  plan_conv_options options = {.padding = PLAN_SHAPE(2)};
  plan_value x =
      plan_tanh(plan_conv(numbers(PLAN_SHAPE(1, 3, 64 + length)), "a", 8, PLAN_SHAPE(5), &options));
  return plan_flip(plan_conv(x, "b", 2, PLAN_SHAPE(5), &options), PLAN_AXES(2));
}

// In Winograd's form.
static plan_value vocoder(int64_t length) {
  plan_conv_options options = {.padding = PLAN_SHAPE(6), .dilation = PLAN_SHAPE(2)};
  plan_value x = numbers(PLAN_SHAPE(1, 16, 2 * length));
  return plan_tanh(plan_conv(x, "a", 32, PLAN_SHAPE(7), &options));
}

// Attention by relative positions shears its scores, so vectors are divided by the length.
static plan_value sheared(int64_t length) {
  plan_value x = plan_pad(numbers(PLAN_SHAPE(length, 2 * length - 1)), 1, 0, 1, 0);
  x = plan_pad(plan_flatten(x, 0, 1), 0, 0, length - 1, 0);
  return plan_neg(plan_reshape(x, PLAN_SHAPE(length + 1, 2 * length - 1)));
}

static plan_value gradient(int64_t length) {
  plan_value logits = plan_linear(
      plan_relu(plan_linear(numbers(PLAN_SHAPE(length, 20)), "a", 24, NULL)), "b", 10, NULL);
  plan_value loss =
      plan_cross_entropy(logits, test_random(PLAN_I64, PLAN_SHAPE(length), 0, 10), NULL);
  plan_value weight = plan_find_variable(test_graph(), "a.weight"), slope;
  plan_grad(loss, &weight, 1, &slope);
  return slope;
}

static plan_value strides(int64_t length) {
  plan_value x = numbers(PLAN_SHAPE(5, length, 3));
  plan_value turned = plan_reshape(plan_permute(x, PLAN_AXES(2, 0, 1)), PLAN_SHAPE(-1, 5));
  return plan_cumsum(plan_log_softmax(plan_pad(turned, 0, 1, length, 0.5), 0), 0);
}

static plan_value (*const models[])(int64_t length) = {encoder, growing_past, audio,  vocoder,
                                                       sheared, gradient,     strides};

// ---- Lowering ----

typedef struct sized_plan {
  plan_t *plan;
  test_tensor result;
} sized_plan;

static sized_plan run_shared(plan_value y, code_store *store) {
  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(entry, "y", y);
  plan_error err;
  sized_plan made = {
      lower_sharing(entry, &(plan_options){PLAN_CPU, .no_cache = true}, store, &err)};
  ck_assert_msg(made.plan, "%s", err.message);
  plan_state *state = plan_state_new_for_plan(made.plan, 1, &err);
  ASSERT_OK(test_run(made.plan, state, &made.result, &err), err);
  plan_state_free(state);
  return made;
}

// How many of the plan's kernels are not yet among `seen`, which gains them.
static int count_new_code(const plan_t *plan, image_kernel **seen, int *seen_count) {
  int before = *seen_count;
  for (const image_step *step = plan->steps; step < plan->steps + plan->image->steps.count;
       step++) {
    int at = 0;
    while (step->kind == RUN_KERNEL && at < *seen_count && seen[at] != plan->kernels[step->code])
      at++;
    if (step->kind == RUN_KERNEL && at == *seen_count)
      seen[(*seen_count)++] = plan->kernels[step->code];
  }
  return *seen_count - before;
}

TEST_ROWS(sizes_share_code_and_are_right, ON_CPU(COUNT_OF(models))) {
  enum { SIZES = 30, FIRST = 15 };
  static image_kernel *seen[MAX_KERNELS];
  int seen_count = 0, early = 0, late = 0;
  plan_t *plans[SIZES];
  code_store *store = code_store_new();
  for (int i = 0; i < SIZES; i++) {
    plan_value y = models[row](10 + (i * 37 + 11) % 101);
    test_tensor expected;
    test_interpret_all(&y, 1, &expected);
    sized_plan made = run_shared(y, store);
    ASSERT_CLOSE(made.result, expected, 1e-4);
    plans[i] = made.plan;
    *(i < FIRST ? &early : &late) += count_new_code(made.plan, seen, &seen_count);
    test_reset();
  }
  // With 16 lanes, the length 64 comes late and gives `sheared` one more form.
  // In the last model, which divisions cancel depends on the factors of the length.
  ck_assert_msg(late <= max_i64(early / 4, 1) || models[row] == strides,
                "model %d: %d kernels for the first sizes, and %d for as many more", row, early,
                late);
  code_store_free(store);
  for (int i = 0; i < SIZES; i++) plan_free(plans[i]);
}

TEST_ROWS(what_came_before_changes_no_bit, ON_CPU(COUNT_OF(models))) {
  code_store *used = code_store_new(), *fresh = code_store_new();
  plan_t *earlier[3];
  for (int i = 0; i < COUNT_OF(earlier); i++) {
    earlier[i] = run_shared(models[row](21 + 17 * i), used).plan;
    test_reset();
  }
  plan_value y = models[row](43);
  sized_plan late = run_shared(y, used), first = run_shared(y, fresh);
  ck_assert(
      memcmp(late.result.data, first.result.data, (size_t)first.result.count * sizeof(float)) == 0);
  for (int i = 0; i < COUNT_OF(earlier); i++) plan_free(earlier[i]);
  plan_free(late.plan);
  plan_free(first.plan);
  code_store_free(used);
  code_store_free(fresh);
}

TEST_ROWS(a_check_sees_the_last_lanes_and_no_others, ON_CPU(1)) {
  code_store *store = code_store_new();
  for (int64_t length = 17; length < 20; length++) {
    int64_t indices[32] = {0};
    indices[length - 1] = length == 19 ? 3 : 2;
    plan_entry *entry = plan_entry_new(test_graph());
    plan_output(entry, "y",
                plan_gather(numbers(PLAN_SHAPE(3)), 0,
                            test_input_bytes(PLAN_I64, PLAN_SHAPE(length), indices)));
    plan_error err;
    test_tensor result;
    plan_t *plan = lower_sharing(entry, NULL, store, &err);
    ck_assert_int_eq(test_run(plan, NULL, &result, &err),
                     length == 19 ? PLAN_OUT_OF_RANGE : PLAN_OK);
    plan_free(plan);
    test_reset();
  }
  code_store_free(store);
}
