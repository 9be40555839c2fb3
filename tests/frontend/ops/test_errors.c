// Bad arguments to ops, layers, losses and optimizers: the messages, and that nothing crashes.
#include "tests/support/support.h"

#include <string.h>

static plan_value tensor(plan_dtype dtype, plan_shape shape) {
  return plan_input(test_graph(), "x", dtype, shape);
}

#define F32(...) tensor(PLAN_F32, PLAN_SHAPE(__VA_ARGS__))
#define I64(...) tensor(PLAN_I64, PLAN_SHAPE(__VA_ARGS__))

static void expect_error(test_place place, plan_status code, const char *start) {
  plan_error err = {0};
  plan_graph_status(test_graph(), &err);
  test_assert_error(place, &err, code, start);
  ck_assert_msg(strncmp(err.message, start, strlen(start)) == 0, "%s", err.message);
  test_reset();
}

#define REFUSES(call, code, start) ((void)(call), expect_error(TEST_HERE, code, start))

TEST(ops_say_what_arrived) {
  REFUSES(plan_remainder(F32(2), F32(3)), PLAN_BAD_SHAPE, "remainder: shapes [2] and [3]");
  REFUSES(plan_where(F32(2), F32(2), F32(2)), PLAN_BAD_DTYPE, "where: got condition f32[2]");
  REFUSES(plan_rsqrt(I64(2)), PLAN_BAD_DTYPE, "rsqrt: got input i64[2], expected a float");
  REFUSES(plan_add(F32(2), PLAN_NONE), PLAN_INVALID_ARGUMENT, "add: operand 2 is absent");
  REFUSES(plan_max_over(F32(2), PLAN_AXES(1), false), PLAN_BAD_SHAPE, "max_over: axis 1 is out");
  REFUSES(plan_argmax_over(F32(0), PLAN_ALL_AXES, false), PLAN_BAD_SHAPE, "argmax_over: got shape");
  REFUSES(plan_top_k(F32(2), 3, 0, NULL), PLAN_BAD_SHAPE, "top_k: got k = 3");
  REFUSES(plan_matmul(F32(2), F32(3, 4)), PLAN_BAD_SHAPE, "matmul: got shapes [2] and [3,4]");
  REFUSES(plan_einsum("i->j", (plan_value[]){F32(2)}, 1), PLAN_INVALID_ARGUMENT,
          "einsum \"i->j\": expected one result");
  REFUSES(plan_einsum("i,i", (plan_value[]){F32(2), F32(3)}, 2), PLAN_BAD_SHAPE,
          "einsum \"i,i\": axis 0 of operand 2, [3]");
  REFUSES(plan_reshape(F32(6), PLAN_SHAPE(4, -1)), PLAN_BAD_SHAPE,
          "reshape: shape [6] cannot become [4,-1]");
  REFUSES(plan_tile(F32(4), PLAN_SHAPE(INT64_MAX)), PLAN_BAD_SHAPE, "tile: the size of shape");
  REFUSES(plan_stack((plan_value[]){F32(2), F32(3)}, 2, 0), PLAN_BAD_SHAPE,
          "stack: got a part f32[3], expected f32[2]");
  REFUSES(plan_gather(F32(2), 0, F32(2)), PLAN_BAD_DTYPE, "gather: index is f32[2]");
  REFUSES(plan_max_pool(F32(1, 1, 2, 2), PLAN_SHAPE(3), NULL), PLAN_BAD_SHAPE,
          "max_pool: window [3,3] is larger");
  REFUSES(plan_conv_with(F32(1, 3, 8), F32(4, 2, 3), PLAN_NONE, NULL), PLAN_BAD_SHAPE,
          "conv_with: the channels of input [1,3,8] and weight [4,2,3]");
  REFUSES(plan_random_normal(I64(2), PLAN_F32, PLAN_SCALAR), PLAN_BAD_SHAPE,
          "random_normal: got key i64[2]");
}

TEST(layers_and_losses_say_which_they_are) {
  REFUSES(plan_linear(F32(2), NULL, 3, NULL), PLAN_BAD_NAME, "linear: the name is NULL");
  REFUSES(plan_linear(plan_linear(F32(2), "fc", 3, NULL), "fc", 3, NULL), PLAN_BAD_NAME,
          "linear \"fc\": param fc.weight: asked for f32[3,3]");
  REFUSES(plan_conv(F32(1, 1, 8, 8), "c", 4, PLAN_SHAPE(3, 3, 3), NULL), PLAN_BAD_SHAPE,
          "conv \"c\": got size [3,3,3]");
  REFUSES(plan_batch_norm(F32(1, 4), "n", true, NULL), PLAN_BAD_SHAPE,
          "batch_norm \"n\": got input [1,4], expected more than one value");
  REFUSES(plan_layer_norm(F32(4), "n", &(plan_norm_options){.no_bias = true}),
          PLAN_INVALID_ARGUMENT, "layer_norm \"n\": epsilon must be above 0");
  REFUSES(plan_dropout(F32(4), "d", 1.5), PLAN_INVALID_ARGUMENT,
          "dropout \"d\": got rate = 1.5, expected 0 to 1");
  REFUSES(plan_transformer_encoder(F32(1, 2, 10), "b", 4, 8, NULL), PLAN_BAD_SHAPE,
          "transformer_encoder \"b\": multi_head_attention \"b.self_attn\": got input [1,2,10]");
  REFUSES(plan_lstm(F32(2, 3), "r", 4, NULL, NULL), PLAN_BAD_SHAPE, "lstm \"r\": got input [2,3]");
  REFUSES(plan_cross_entropy(F32(4, 3), I64(3), NULL), PLAN_BAD_SHAPE,
          "cross_entropy: got labels i64[3] for input [4,3], expected integers of shape [4]");
  REFUSES(plan_mse_loss(F32(4, 1), F32(4), NULL), PLAN_BAD_SHAPE,
          "mse_loss: got target f32[4], expected f32[4,1]");
}

static void train(plan_value loss, const plan_adam_options *options) {
  plan_adam(plan_entry_new(test_graph()), loss, plan_scalar(test_graph(), 0.1), options);
}

TEST(optimizers_refuse_what_would_not_train) {
  REFUSES(train(F32(1), NULL), PLAN_INVALID_ARGUMENT, "adam \"optimizer\": there is no param");
  REFUSES(train(plan_linear(F32(2), "fc", 3, NULL), NULL), PLAN_BAD_SHAPE,
          "adam \"optimizer\": got loss f32[3], expected one element");
  REFUSES(train(F32(1), &(plan_adam_options){.common.name = "a"}), PLAN_INVALID_ARGUMENT,
          "adam \"a\": epsilon must be above 0");
  REFUSES(plan_swap_averages(plan_entry_new(test_graph()), NULL), PLAN_BAD_NAME,
          "swap_averages \"optimizer\": no optimizer of that name");
}

TEST(a_value_from_another_graph_leaves_that_graph_alone) {
  plan_graph *other = plan_graph_new();
  plan_value foreign = plan_input(other, "b", PLAN_F32, PLAN_SHAPE(7));
  REFUSES(plan_linear_with(F32(2), F32(3, 2), foreign), PLAN_INVALID_ARGUMENT,
          "linear_with: the bias is a value from another graph");
  REFUSES(plan_concat((plan_value[]){F32(2), foreign}, 2, 0), PLAN_INVALID_ARGUMENT,
          "concat: operand 2 is a value from another graph");
  ck_assert_int_eq(plan_graph_status(other, NULL), PLAN_OK);
  plan_graph_free(other);
}

TEST(the_first_error_is_kept_as_it_was) {
  REFUSES(plan_linear(plan_select(F32(2), 0, 2), "fc", 3, NULL), PLAN_BAD_SHAPE,
          "select: index 2 is out of range");
}

// ---- Arbitrary arguments ----

static int64_t any_integer(void) {
  static const int64_t extremes[] = {INT64_MIN, INT64_MAX, -9, 1 << 30, (int64_t)1 << 47};
  return test_integer(0, 7) ? test_integer(-1, 3) : extremes[test_integer(0, 4)];
}

static plan_shape any_list(void) {
  plan_shape list = {.rank =
                         (int32_t)(test_integer(0, 9) ? test_integer(0, 2) : test_integer(-1, 9))};
  for (int i = 0; i < PLAN_MAX_RANK; i++) list.dims[i] = any_integer();
  return list;
}

static plan_value any_value(void) {
  if (!test_integer(0, 9)) return test_integer(0, 1) ? PLAN_NONE : plan_scalar(test_graph(), 1);
  plan_shape shape = {.rank = (int32_t)test_integer(0, test_integer(0, 5) ? 4 : PLAN_MAX_RANK)};
  for (int i = 0; i < shape.rank; i++) shape.dims[i] = test_integer(0, 2) ? 2 : test_integer(0, 3);
  if (shape.rank && !test_integer(0, 9)) shape.dims[shape.rank - 1] = (int64_t)1 << 36;
  return tensor(test_integer(0, 2) ? PLAN_F32 : (plan_dtype)test_integer(0, PLAN_BF16), shape);
}

static const char *any_equation(void) {
  static const char *const pieces[] = {"i", "j", "k", "ii", "...", ",", ",", "->", "-", "abcdefg"};
  const char *equation = "";
  for (int64_t count = test_integer(0, 6); count > 0; count--)
    equation = test_printf("%s%s", equation, pieces[test_integer(0, test_integer(0, 1) ? 7 : 9)]);
  return equation;
}

static plan_shape list_or_default(void) { return test_integer(0, 3) ? PLAN_SCALAR : any_list(); }

enum { ANY_CALLS = 48 };

static plan_value any_call(int which) {
  plan_value v[] = {any_value(), any_value(), any_value(), any_value()}, parts[3];
  plan_value a = v[0], b = v[1], c = v[2], d = v[3];
  int64_t i = any_integer(), j = any_integer(), k = any_integer(), l = any_integer();
  plan_shape list = any_list(), more = any_list(), lists[5];
  for (int n = 0; n < 5; n++) lists[n] = list_or_default();
  plan_conv_options conv = {lists[0], lists[1], lists[2], lists[3], lists[4], .groups = l};
  plan_pool_options pool = {lists[0], lists[1], lists[2], lists[3], .ceil_mode = i > 0, j > 0};
  plan_window_options window = {lists[0], lists[1], lists[2], lists[3]};
  plan_value maybe = k > 0 ? PLAN_NONE : d;
  switch (which) {
  case 0: return plan_floor_div(plan_not(a), plan_sign(b));
  case 1: return plan_clamp(a, b, c);
  case 2: return plan_variance_over(a, list, i > 0, (double)j);
  case 3: return plan_top_k(a, i, j, parts);
  case 4: return plan_matmul(a, b);
  case 5: return plan_einsum(any_equation(), v, (size_t)test_integer(1, 3));
  case 6: return plan_reshape(a, list);
  case 7: return plan_flatten(a, i, j);
  case 8: return plan_permute(plan_unsqueeze(a, i), list);
  case 9: return plan_expand(a, list);
  case 10: return plan_tile(a, list);
  case 11: return plan_slice(a, i, j, k, l);
  case 12: return plan_roll(plan_select(a, i, j), k, l);
  case 13: return plan_tril(plan_flip(a, list), i);
  case 14: return plan_pad(a, i, j, k, 1);
  case 15: return plan_pad_edges(a, i, j, k, (plan_pad_mode)(l & 3));
  case 16: return plan_stack(v, 2, i);
  case 17: return plan_split(a, i, l ? list.dims : NULL, 2, parts), parts[1];
  case 18: return plan_scatter(a, i, plan_cast(b, PLAN_I32), c);
  case 19: return plan_index_select(a, i, plan_cast(b, PLAN_U8));
  case 20: return plan_one_hot(plan_cast(a, PLAN_I64), PLAN_F32, i);
  case 21: return plan_update_at(a, i, b, plan_slice_at(a, i, b, j));
  case 22: return plan_random_integers(plan_random_key(test_graph(), "k"), list, i);
  case 23: return plan_random_categorical(plan_scalar(test_graph(), 1), a);
  case 24: return plan_conv_with(a, b, maybe, &conv);
  case 25: return plan_conv_transpose_with(a, b, maybe, &conv);
  case 26: return plan_conv(a, "m", i, list, &conv);
  case 27: return plan_conv_transpose(a, "m", i, list, &conv);
  case 28: return plan_max_pool(a, list, &pool);
  case 29: return plan_avg_pool(a, list, &pool);
  case 30: return plan_adaptive_max_pool(a, list);
  case 31: return plan_adaptive_avg_pool(a, list);
  case 32: return plan_windows(a, list, &window);
  case 33: return plan_unfold(a, list, &window);
  case 34: return plan_fold(a, list, more, &window);
  case 35: return plan_resize(a, list, (plan_resize_mode)(i & 3));
  case 36: return plan_linear(a, "m", i, NULL);
  case 37: return plan_embedding(plan_cast(a, PLAN_I64), "m", i, j, NULL);
  case 38: return plan_batch_norm(a, "m", i > 0, NULL);
  case 39: return plan_group_norm(a, "m", i, NULL);
  case 40: return plan_layer_norm_with(a, i, maybe, PLAN_NONE, (double)j);
  case 41: return plan_attention(a, i ? a : b, j ? a : c, &(plan_attention_options){maybe});
  case 42:
    return plan_cached_attention(a, a, j ? a : b, "m", plan_scalar(test_graph(), 0), i, NULL);
  case 43: return plan_transformer_decoder(a, k ? a : b, "m", i, j, NULL);
  case 44: return plan_gru(a, "m", i, &(plan_rnn_options){{maybe}, .layers = j}, NULL);
  case 45: return plan_cross_entropy(a, b, &(plan_class_loss_options){i & 7, maybe});
  case 46: return plan_kl_div(a, j ? a : b, &(plan_loss_options){i & 7, maybe});
  default: return plan_one_cycle_schedule(a, b, i, (double)j);
  }
}

// Under the sanitizers this also finds overflows and reads out of bounds.
TEST(arbitrary_arguments_give_a_value_or_an_error) {
  int64_t rounds = test_setting("GRADPLAN_ARGUMENT_ROUNDS", 400);
  int accepted = 0;
  for (int64_t turn = 0; turn < rounds * ANY_CALLS; turn++) {
    plan_value result = any_call((int)(turn % ANY_CALLS));
    plan_error err;
    plan_status status = plan_graph_status(test_graph(), &err);
    accepted += status == PLAN_OK && plan_value_graph(result);
    bool sound = status == PLAN_OK ? plan_shape_count(plan_value_shape(result)) >= 0
                                   : status <= PLAN_BAD_NAME && plan_value_shape(result).rank == 0;
    if (!result.handle || !sound)
      ck_abort_msg("call %d: %s", (int)(turn % ANY_CALLS), status ? err.message : "no value");
    test_reset();
  }
  ck_assert_int_gt(accepted, rounds);
}
