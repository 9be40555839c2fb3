// Indexing several axes, with each way to combine and each meaning of a bad index; and assertions.
#include "tests/numerics/shorthand.h"

#define I64(...) vector(PLAN_I64, TEST_LIST(__VA_ARGS__))
#define LIST(...) ((plan_value[]){__VA_ARGS__})
#define WITH(...) (&(plan_index_options){__VA_ARGS__})

// [[0, 1, 2, 3], [10, 11, 12, 13], [20, 21, 22, 23]]
static plan_value table(void) {
  return INPUT(PLAN_F32, PLAN_SHAPE(3, 4), 0, 1, 2, 3, 10, 11, 12, 13, 20, 21, 22, 23);
}

static plan_value gradient(plan_value y, plan_value x) {
  plan_value dx;
  plan_grad(plan_sum(y), &x, 1, &dx);
  return dx;
}

TEST_BACKENDS(a_bad_index_fails_clamps_or_drops) {
  plan_value x = table(), at[] = {I64(1, 3, -1, 0, -4), I64(2, 0, 1, 4, 1)};
  plan_shape both = PLAN_AXES(0, 1);
  ASSERT_VALUES(test_eval(plan_index(x, both, at, WITH(PLAN_BOUNDS_CLAMP))), 12, 20, 1, 3, 1);
  plan_value kept = plan_index(x, both, at, WITH(PLAN_BOUNDS_DROP, .from_end = true, .fill = NAN));
  ASSERT_VALUES(test_eval(kept), 12, NAN, 21, NAN, NAN);
  ASSERT_VALUES(test_eval(gradient(kept, x)), 0, 0, 0, 0, 0, 0, 1, 0, 0, 1, 0, 0);
  plan_value source = F32(-1, -2, -3, -4, -5);
  plan_value put = plan_index_put(x, both, at, source, WITH(PLAN_BOUNDS_DROP));
  ASSERT_VALUES(test_eval(put), 0, 1, 2, 3, 10, 11, -1, 13, 20, 21, 22, 23);
  ASSERT_VALUES(test_eval(gradient(put, source)), 1, 0, 0, 0, 0);
  plan_value huge = test_input_bytes(PLAN_U64, PLAN_SCALAR, &(uint64_t){UINT64_MAX});
  ASSERT_VALUES(test_eval(plan_index(x, PLAN_AXES(1), &huge, WITH(PLAN_BOUNDS_CLAMP))), 3, 13, 23);
  ASSERT_FAILS(plan_index(x, both, LIST(I64(0), I64(4)), NULL), PLAN_OUT_OF_RANGE,
               "index: index 4 is out of range [0, 4)");
  ASSERT_FAILS(plan_index_put(x, PLAN_AXES(0), LIST(I64(-4)), number(0), WITH(.from_end = true)),
               PLAN_OUT_OF_RANGE, "index_put: index -4 is out of range [0, 3)");
}

TEST_BACKENDS(windows_move_or_drop_as_a_whole) {
  plan_value x = table(), at[] = {I64(0, 2), I64(1, 3)};
  plan_value windows =
      plan_index(x, PLAN_AXES(0, 1), at, WITH(PLAN_BOUNDS_CLAMP, .window = PLAN_SHAPE(1, 2)));
  ASSERT_SHAPE(plan_value_shape(windows), PLAN_SHAPE(2, 1, 2));
  ASSERT_VALUES(test_eval(windows), 1, 2, 22, 23);
  ASSERT_VALUES(test_eval(plan_index_put(
                    x, PLAN_AXES(0, 1), at, number(100),
                    WITH(PLAN_BOUNDS_DROP, PLAN_COMBINE_ADD, .window = PLAN_SHAPE(1, 2)))),
                0, 101, 102, 3, 10, 11, 12, 13, 20, 21, 22, 23);
  ASSERT_VALUES(test_eval(plan_index(x, PLAN_AXES(1), LIST(I64(3, 0, 1)), WITH(.batch_axes = 1))),
                3, 10, 21);
}

TEST_BACKENDS(products_and_extremes_have_gradients_at_zeros_and_ties) {
  plan_value x = F32(2, 3, 4), at = I64(0, 1, 0, 1, 0), source = F32(5, 0, 0, 0, 7);
  plan_value product =
      plan_index_put(x, PLAN_AXES(0), &at, source, WITH(.combine = PLAN_COMBINE_MUL));
  ASSERT_VALUES(test_eval(product), 0, 0, 4);
  ASSERT_VALUES(test_eval(gradient(product, x)), 0, 0, 1);
  ASSERT_VALUES(test_eval(gradient(product, source)), 0, 0, 70, 0, 0);
  ASSERT_VALUES(test_eval(gradient(gradient(product, source), source)), 14, 3, 24, 3, 10);
  source = F32(INFINITY, 2, 1, 5, NAN); // one place's must not reach another's
  product = plan_index_put(x, PLAN_AXES(0), &at, source, WITH(.combine = PLAN_COMBINE_MUL));
  ASSERT_VALUES(test_eval(plan_slice(gradient(product, source), 0, 1, 4, 2)), 15, 6);

  source = F32(2, NAN, 2, 9, 1);
  plan_value most = plan_index_put(x, PLAN_AXES(0), &at, source, WITH(.combine = PLAN_COMBINE_MAX));
  ASSERT_VALUES(test_eval(most), 2, NAN, 4);
  ASSERT_VALUES(test_eval(gradient(most, x)), 1.0 / 3, 0, 1);
  ASSERT_VALUES(test_eval(gradient(most, source)), 1.0 / 3, 1, 1.0 / 3, 0, 0);
}

TEST_BACKENDS(nothing_can_be_indexed_and_dropped) {
  plan_value empty = test_random(PLAN_F32, PLAN_SHAPE(0, 2), 0, 1), at = I64(0);
  ASSERT_VALUES(test_eval(plan_index(empty, PLAN_AXES(0), &at, WITH(PLAN_BOUNDS_DROP, .fill = 7))),
                7, 7);
  plan_value put = plan_index_put(empty, PLAN_AXES(0), &at, number(1), WITH(PLAN_BOUNDS_DROP));
  ASSERT_SHAPE(test_eval(put).shape, PLAN_SHAPE(0, 2));
  plan_value x = F32(1, 2), nowhere = test_random(PLAN_I32, PLAN_SHAPE(0), 0, 1);
  put = plan_index_put(x, PLAN_AXES(0), &nowhere, number(3), WITH(.combine = PLAN_COMBINE_MUL));
  ASSERT_VALUES(test_eval(plan_add(put, gradient(put, x))), 2, 3);
}

#define REFUSES(value, code, message) (ASSERT_FAILS(value, code, message), test_reset())

TEST(bad_arguments_are_named) {
  REFUSES(plan_index(table(), PLAN_AXES(1, -1), LIST(I64(0), I64(0)), NULL), PLAN_BAD_SHAPE,
          "index: axis 1 is listed twice");
  REFUSES(plan_index(table(), PLAN_AXES(0), NULL, NULL), PLAN_INVALID_ARGUMENT, "indices are NULL");
  REFUSES(plan_index(table(), PLAN_AXES(0), LIST(F32(0)), NULL), PLAN_BAD_DTYPE,
          "got index f32[1]");
  REFUSES(plan_index(table(), PLAN_AXES(0, 1), LIST(I64(0, 1), I64(0, 1, 2)), NULL), PLAN_BAD_SHAPE,
          "don't broadcast");
  REFUSES(plan_index(table(), PLAN_AXES(1), LIST(I64(0, 1)), WITH(.batch_axes = 1)), PLAN_BAD_SHAPE,
          "don't start with the 1 batch axes");
  REFUSES(plan_index(table(), PLAN_AXES(1), LIST(I64(0)), WITH(.window = PLAN_SHAPE(5))),
          PLAN_BAD_SHAPE, "a window of 5 doesn't fit axis 1");
  REFUSES(plan_index(table(), PLAN_AXES(1), LIST(I64(0)), WITH(.bounds = 3)), PLAN_INVALID_ARGUMENT,
          "3 is not a plan_bounds");
  REFUSES(plan_index(table(), PLAN_AXES(1), LIST(I64(0)), WITH(.reserved = {1})),
          PLAN_INVALID_ARGUMENT, "reserved");
  plan_shape deep = PLAN_SHAPE(1, 1, 1, 1, 1, 1, 1, 1);
  REFUSES(plan_index(table(), PLAN_AXES(1), LIST(plan_reshape(I64(0), deep)), NULL), PLAN_BAD_SHAPE,
          "rank");
  REFUSES(plan_index_put(table(), PLAN_AXES(0), LIST(I64(0)), F32(1, 2), NULL), PLAN_BAD_SHAPE,
          "index_put: got source f32[2], expected f32 that broadcasts to [1,4]");
  REFUSES(plan_assert(F32(1), F32(1), "m"), PLAN_BAD_DTYPE, "assert: got condition f32[1]");
  REFUSES(plan_assert(F32(1), plan_is_nan(F32(1)), NULL), PLAN_INVALID_ARGUMENT, "message is NULL");
  REFUSES(plan_polygamma(-1, F32(1)), PLAN_INVALID_ARGUMENT, "polygamma: got order -1");
}

// ---- Assertions ----

#define MESSAGE "a \"mass\" of 100%s\n*/ is \\ not positive"

static void positive_root(void *context, const plan_value *args, plan_value *out_results) {
  (void)context;
  out_results[0] = plan_sqrt(plan_assert(args[0], plan_gt(args[0], number(0)), MESSAGE));
}

TEST_BACKENDS(an_assertion_fails_with_its_message) {
  plan_function root = plan_function_of(positive_root, NULL, 1, 1);
  plan_value good = F32(4, 9), bad = F32(4, -1), y;
  positive_root(NULL, &good, &y);
  ASSERT_VALUES(test_eval(plan_add(y, gradient(y, good))), 2.25, 3 + 1.0 / 6);
  plan_vmap(root, &good, &y);
  ASSERT_VALUES(test_eval(y), 2, 3);
  plan_vmap(root, &bad, &y);
  ASSERT_FAILS(y, PLAN_ASSERTION_FAILED, MESSAGE);
  plan_scan(test_graph(), root, &bad, 0, 2, NULL, &y);
  ASSERT_FAILS(y, PLAN_ASSERTION_FAILED, MESSAGE);

  plan_value never = plan_gt(bad, number(0));
  ASSERT_FAILS(gradient(plan_assert(good, never, "of a gradient"), good), PLAN_ASSERTION_FAILED,
               "of a gradient");
  for (int64_t size = 0; size < 2; size++) // no pass may fold these away
    ASSERT_FAILS(
        plan_assert(plan_full(test_graph(), PLAN_F32, PLAN_SHAPE(size), 0), never, "zeros"),
        PLAN_ASSERTION_FAILED, "zeros");
}

TEST_BACKENDS(a_failed_assertion_is_saved_and_changes_nothing) {
  plan_error err;
  plan_value step = F32(-1);
  plan_value total = plan_buffer(test_graph(), "total", PLAN_F32, PLAN_SHAPE(1),
                                 plan_init_of(PLAN_INIT_CONSTANT, 1, 0));
  plan_entry *entry = plan_entry_new(test_graph());
  plan_assign(entry, total, plan_add(total, step));
  plan_output(entry, "y", plan_assert(total, plan_gt(step, number(0)), MESSAGE));
  ASSERT_OK(plan_entry_save(entry, test_temp_path("plan"), &err), err);
  plan_graph *g = plan_graph_new();
  plan_options options = test_options();
  entry = plan_entry_load(g, test_temp_path("plan"), &err);
  plan_t *plan = entry ? plan_lower(entry, &options, &err) : NULL;
  ck_assert_msg(plan, "%s", err.message);
  plan_state *state = plan_state_new(g, 1, &err);
  test_tensor y;
  ck_assert_int_eq(test_run(plan, state, &y, &err), PLAN_ASSERTION_FAILED);
  ck_assert_str_eq(err.message, MESSAGE);
  size_t count;
  *(float *)test_feeds(&count)->data = 1;
  ASSERT_OK(test_run(plan, state, &y, &err), err);
  ASSERT_VALUES(y, 1);
  plan_state_free(state);
  plan_free(plan);
  plan_graph_free(g);
}
