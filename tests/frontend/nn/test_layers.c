// Layers and losses: their variables, their effects, and values that can be worked out by hand.
#include "tests/frontend/nn/stepper.h"

static plan_shape shape_of_variable(const char *name) {
  plan_value variable = plan_find_variable(test_graph(), name);
  ck_assert_msg(variable.handle, "there is no variable %s", name);
  return plan_value_shape(variable);
}

static plan_value gradient(plan_value y, plan_value x) {
  plan_value grad;
  plan_grad(plan_sum(y), &x, 1, &grad);
  return grad;
}

TEST(variables_have_pytorchs_names_and_layouts) {
  plan_value image = test_random(PLAN_F32, PLAN_SHAPE(1, 4, 5, 5), 0, 1);
  plan_value sequence = test_random(PLAN_F32, PLAN_SHAPE(1, 3, 8), 0, 1);
  plan_conv_options grouped = {.groups = 2};
  plan_conv(image, "down", 6, PLAN_SHAPE(3, 1), &grouped);
  plan_conv_transpose(image, "up", 6, PLAN_SHAPE(2), &grouped);
  plan_transformer_decoder(sequence, sequence, "block", 2, 16, NULL);
  plan_gru(sequence, "gru", 5, &(plan_rnn_options){.layers = 2, .bidirectional = true}, NULL);
  ASSERT_SHAPE(shape_of_variable("down.weight"), PLAN_SHAPE(6, 2, 3, 1));
  ASSERT_SHAPE(shape_of_variable("up.weight"), PLAN_SHAPE(4, 3, 2, 2));
  ASSERT_SHAPE(shape_of_variable("block.multihead_attn.in_proj_weight"), PLAN_SHAPE(24, 8));
  ASSERT_SHAPE(shape_of_variable("block.linear2.weight"), PLAN_SHAPE(8, 16));
  ASSERT_SHAPE(shape_of_variable("block.norm3.bias"), PLAN_SHAPE(8));
  ASSERT_SHAPE(shape_of_variable("gru.weight_ih_l1_reverse"), PLAN_SHAPE(15, 10));
}

TEST(weights_start_within_the_bound_of_their_fan) {
  plan_conv(test_random(PLAN_F32, PLAN_SHAPE(1, 4, 5, 5), 0, 1), "c", 50, PLAN_SHAPE(5), NULL);
  plan_value weight = plan_abs(plan_find_variable(test_graph(), "c.weight"));
  ASSERT_NEAR(test_eval(plan_max_over(weight, PLAN_ALL_AXES, false)), 1e-3, 0.1);
  ck_assert_double_eq_tol(plan_init_kaiming_normal(PLAN_SHAPE(7, 2, 3, 3), 3).b, M_SQRT1_2, 1e-12);
  ck_assert_double_eq_tol(plan_init_xavier_uniform(PLAN_SHAPE(4, 2), 1).b, 1, 1e-12);
}

TEST_BACKENDS(a_param_made_first_sets_a_layers_start) {
  const float weight[] = {1, 2, 3, 4};
  plan_param(test_graph(), "fc.weight", PLAN_F32, PLAN_SHAPE(2, 2), plan_init_data(weight));
  plan_value x = INPUT(PLAN_F32, PLAN_SHAPE(2), 10, 1);
  ASSERT_VALUES(test_eval(plan_linear(x, "fc", 2, &(plan_linear_options){.no_bias = true})), 12,
                34);
}

TEST_BACKENDS(batch_norm_tracks_statistics_only_in_training) {
  plan_value x = INPUT(PLAN_F32, PLAN_SHAPE(2, 1), 8, 12);
  plan_value trained = plan_batch_norm(x, "n", true, NULL);
  stepper evaluation = stepper_for_value(plan_batch_norm(x, "n", false, NULL));
  stepper training = stepper_for_value(trained);
  ASSERT_VALUES(stepper_run(training), -1, 1);
  ASSERT_VALUES(stepper_run((stepper){evaluation.plan, training.state}), 7 / sqrt(1.7),
                11 / sqrt(1.7));
  ASSERT_VALUES(stepper_read(training, "n.running_mean"), 1);
  ASSERT_VALUES(stepper_read(training, "n.running_var"), 0.9 + 0.1 * 8);
  ASSERT_VALUES(stepper_read(training, "n.num_batches_tracked"), 1);
  stepper_free(training);
  stepper_free(evaluation);
}

TEST_BACKENDS(norms_cover_the_right_axes) {
  plan_value x = INPUT(PLAN_F32, PLAN_SHAPE(1, 4, 1), 1, 7, 10, 30);
  ASSERT_VALUES(test_eval(plan_group_norm(x, "g", 2, NULL)), -1, 1, -1, 1);
  plan_value rows = plan_reshape(x, PLAN_SHAPE(2, 2));
  ASSERT_VALUES(test_eval(plan_layer_norm(rows, "l", NULL)), -1, 1, -1, 1);
  ASSERT_VALUES(test_eval(plan_rms_norm(rows, "r", NULL)), 0.2, 1.4, sqrt(0.2), sqrt(1.8));
  // The squares of these overflow f16.
  plan_value large = INPUT(PLAN_F16, PLAN_SHAPE(2), 300, -300);
  ASSERT_VALUES(test_eval(plan_rms_norm(large, "half", NULL)), 1, -1);
}

TEST_BACKENDS(dropout_draws_a_new_mask_each_run_and_shares_it_with_its_gradient) {
  enum { COUNT = 4000 };
  plan_value x = test_random(PLAN_F32, PLAN_SHAPE(COUNT), 1, 2), y = plan_dropout(x, "d", 0.75);
  stepper s = stepper_for_value(plan_stack((plan_value[]){plan_div(y, x), gradient(y, x)}, 2, 1));
  test_tensor first = stepper_run(s), second = stepper_run(s);
  int kept = 0, kept_twice = 0;
  for (int64_t i = 0; i < first.count; i += 2) {
    double factor = test_at(first, i);
    if ((factor != 0 && factor != 4) || factor != test_at(first, i + 1))
      ck_abort_msg("factor %g, gradient %g", factor, test_at(first, i + 1));
    kept += factor != 0;
    kept_twice += factor != 0 && test_at(second, i) != 0;
  }
  ck_assert_double_eq_tol(kept, COUNT / 4.0, 110);
  ck_assert_double_eq_tol(kept_twice, COUNT / 16.0, 60);
  stepper_free(s);
}

// The first rate is too small to drop any of these weights.
TEST_BACKENDS(attention_with_dropout_is_the_same_attention) {
  plan_value x = test_random(PLAN_F32, PLAN_SHAPE(2, 5, 8), -1, 1);
  plan_multi_head_options options = {test_random(PLAN_BOOL, PLAN_SHAPE(5, 5), 0, 2),
                                     .causal = true};
  plan_value plain = plan_multi_head_attention(x, PLAN_NONE, "a", 2, &options);
  options.dropout = 1e-8;
  ASSERT_CLOSE(test_eval(plan_multi_head_attention(x, PLAN_NONE, "a", 2, &options)),
               test_eval(plain), 1e-5);
  options.dropout = 1; // leaves the output bias, which starts as 0
  plan_value nothing = plan_multi_head_attention(x, PLAN_NONE, "a", 2, &options);
  ASSERT_VALUES(test_eval(plan_norm_over(nothing, PLAN_ALL_AXES, false)), 0);
}

TEST_BACKENDS(the_padding_index_gets_no_gradient) {
  plan_value index = INPUT(PLAN_U8, PLAN_SHAPE(3), 2, 0, 2),
             weight = INPUT(PLAN_F32, PLAN_SHAPE(3, 1), 4, 5, 6);
  plan_value rows = plan_padded_embedding_with(index, weight, -1);
  ASSERT_VALUES(test_eval(rows), 6, 4, 6);
  ASSERT_VALUES(test_eval(gradient(rows, weight)), 1, 0, 0);
  plan_embedding_options options = {PLAN_F32, &(plan_init){.a = 7}, true, 2};
  ASSERT_VALUES(test_eval(plan_embedding(index, "e", 3, 1, &options)), 0, 7, 0);
  ASSERT_FAILS(plan_padded_embedding_with(index, weight, 3), PLAN_INVALID_ARGUMENT,
               "padding_index");
}

// The bags are {1, 2, padding}, {padding} and {0, 3, 1}, where rows 1 and 2 tie.
TEST_ROWS_BACKENDS(bags_combine_their_rows, 6) {
  static const double values[][3] = {{5, 0, 4}, {10, 0, 12}, {5, 0, 8}};
  static const double grads[][5] = {
      {1 / 3.0, 5 / 6.0, 0.5, 1 / 3.0, 0}, {1, 2, 1, 1, 0}, {0, 1, 0, 1, 0}};
  plan_value weight = INPUT(PLAN_F32, PLAN_SHAPE(5, 1), -1, 5, 5, 8, NAN);
  plan_value index = INPUT(PLAN_I64, PLAN_SHAPE(3, 3), 1, 2, 4, 4, 4, 4, 0, 3, 1);
  plan_bag_options options = {{.has_padding_index = true, .padding_index = 4},
                              (plan_bag_mode)(row % 3)};
  if (row / 3) {
    index = INPUT(PLAN_I32, PLAN_SHAPE(6), 1, 2, 4, 0, 3, 1);
    options.offsets = INPUT(PLAN_I32, PLAN_SHAPE(3), 0, 3, 3);
  }
  plan_value y = plan_embedding_bag_with(index, weight, &options);
  ASSERT_ARRAY(test_eval(y), 1e-6, values[row % 3], 3);
  ASSERT_ARRAY(test_eval(gradient(y, weight)), 1e-6, grads[row % 3], 5);
  options.offsets = INPUT(PLAN_I32, PLAN_SHAPE(3), 0, 3, 2);
  ASSERT_FAILS(plan_embedding_bag_with(plan_flatten(index, 0, -1), weight, &options),
               PLAN_ASSERTION_FAILED, "offsets must ascend");
}

TEST_BACKENDS(a_batch_norm_gives_its_statistics) {
  plan_value x = INPUT(PLAN_F32, PLAN_SHAPE(2, 2), 1, 10, 3, 16),
             ones = INPUT(PLAN_F32, PLAN_SHAPE(2), 1, 1);
  plan_statistics batch = plan_batch_statistics(x),
                  running = plan_running_statistics(x, ones, ones, 0.25);
  ASSERT_VALUES(test_eval(batch.mean), 2, 13);
  ASSERT_VALUES(test_eval(batch.variance), 1, 9);
  ASSERT_VALUES(test_eval(running.mean), 1.25, 4);
  ASSERT_VALUES(test_eval(running.variance), 1.25, 5.25);
}

TEST_BACKENDS(a_recurrent_layer_is_the_same_when_given_its_weights) {
  static const char *const parts[] = {"weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr"};
  plan_value x = test_random(PLAN_F32, PLAN_SHAPE(2, 5, 3), -1, 1), weights[20];
  plan_rnn_options options = {.layers = 2,
                              .bidirectional = true,
                              .dropout = 0.5,
                              .projection = 2,
                              .dropout_key = INPUT(PLAN_I64, PLAN_SCALAR, 3)};
  plan_value named = plan_lstm(x, "r", 4, &options, NULL);
  for (int i = 0; i < 20; i++)
    weights[i] = plan_find_variable(
        test_graph(), test_printf("r.%s_l%d%s", parts[i % 5], i / 10, i / 5 % 2 ? "_reverse" : ""));
  ASSERT_SHAPE(plan_value_shape(named), PLAN_SHAPE(2, 5, 4));
  ASSERT_CLOSE(test_eval(plan_lstm_with(x, weights, 20, &options, NULL)), test_eval(named), 0);
  ASSERT_FAILS(plan_lstm_with(x, weights, 16, &options, NULL), PLAN_INVALID_ARGUMENT,
               "got 16 weights, expected 20");
}

TEST_ROWS_BACKENDS(a_recurrent_layer_resumes_from_its_final_state, 3) {
  __typeof__(&plan_lstm) layer = row == 2 ? plan_elman : row ? plan_gru : plan_lstm;
  plan_value x = test_random(PLAN_F32, PLAN_SHAPE(2, 7, 3), -1, 1);
  plan_rnn_options options = {.layers = 2};
  plan_value whole = layer(x, "r", 4, &options, NULL);
  layer(plan_slice(x, 1, 0, 4, 1), "r", 4, &options, &options.initial);
  plan_value rest = layer(plan_slice(x, 1, 4, 7, 1), "r", 4, &options, NULL);
  ASSERT_CLOSE(test_eval(rest), test_eval(plan_slice(whole, 1, 4, 7, 1)), 1e-6);
}

// ---- Losses ----

TEST_BACKENDS(cross_entropy_weighs_smooths_and_ignores) {
  plan_value logits = INPUT(PLAN_F32, PLAN_SHAPE(3, 2), 0, log(3), 0, log(3), 5, -5);
  plan_value labels = INPUT(PLAN_I64, PLAN_SHAPE(3), 0, 1, -100);
  double rare = log(4), common = log(4.0 / 3);
  plan_value loss = plan_cross_entropy(logits, labels, NULL);
  ASSERT_VALUES(test_eval(loss), (rare + common) / 2);
  ASSERT_VALUES(test_eval(gradient(loss, logits)), -0.375, 0.375, 0.125, -0.125, 0, 0);

  plan_class_loss_options options = plan_class_loss_options_default();
  options.class_weights = INPUT(PLAN_F32, PLAN_SHAPE(2), 1, 4);
  ASSERT_VALUES(test_eval(plan_cross_entropy(logits, labels, &options)), (rare + 4 * common) / 5);
  options = plan_class_loss_options_default();
  options.label_smoothing = 0.2;
  options.reduction = PLAN_REDUCE_NONE;
  ASSERT_VALUES(test_eval(plan_cross_entropy(logits, labels, &options)), 0.9 * rare + 0.1 * common,
                0.1 * rare + 0.9 * common, 0);
}

TEST_BACKENDS(a_masked_class_costs_nothing_and_a_bad_label_fails) {
  plan_value logits = INPUT(PLAN_F32, PLAN_SHAPE(3), -INFINITY, 2, 2);
  plan_value loss = plan_cross_entropy(logits, INPUT(PLAN_U8, PLAN_SCALAR, 1), NULL);
  ASSERT_VALUES(test_eval(loss), M_LN2);
  ASSERT_VALUES(test_eval(gradient(loss, logits)), 0, -0.5, 0.5);
  ASSERT_FAILS(plan_cross_entropy(logits, INPUT(PLAN_I64, PLAN_SCALAR, -1), NULL),
               PLAN_OUT_OF_RANGE, "cross_entropy: class label");
  ASSERT_FAILS(plan_nll_loss(logits, INPUT(PLAN_I32, PLAN_SCALAR, 3), NULL), PLAN_OUT_OF_RANGE,
               "nll_loss: class label");
}

TEST_BACKENDS(losses_of_elements) {
  plan_value x = INPUT(PLAN_F32, PLAN_SHAPE(3), 0.5, -300, 300);
  plan_value target = INPUT(PLAN_F32, PLAN_SHAPE(3), 1, 1, 0);
  plan_loss_options each = {.reduction = PLAN_REDUCE_NONE};
  ASSERT_VALUES(test_eval(plan_mse_loss(x, target, &each)), 0.25, 301 * 301, 300 * 300);
  ASSERT_VALUES(test_eval(plan_l1_loss(x, target, NULL)), 200.5);
  ASSERT_VALUES(test_eval(plan_huber_loss(x, target, 2, &each)), 0.125, 600, 598);
  ASSERT_VALUES(test_eval(plan_binary_cross_entropy_with_logits(x, target, &each)),
                log1p(exp(-0.5)), 300, 300);
  plan_value scores = INPUT(PLAN_F32, PLAN_SHAPE(3), -1, -2, -INFINITY);
  ASSERT_VALUES(test_eval(plan_kl_div(scores, target, &each)), 1, 2, 0);
}

TEST_BACKENDS(binary_cross_entropy_is_finite_at_both_ends) {
  plan_value x = INPUT(PLAN_F32, PLAN_SHAPE(4), 0.25, 0, 1, 1),
             target = INPUT(PLAN_F32, PLAN_SHAPE(4), 1, 1, 1, 0);
  plan_value losses = plan_binary_cross_entropy(x, target, &(plan_loss_options){PLAN_REDUCE_NONE});
  ASSERT_VALUES(test_eval(losses), log(4), 100, 0, 100);
  ASSERT_VALUES(test_eval(gradient(losses, x)), -4, -1e12, 0, 1e12);
}

TEST_BACKENDS(losses_with_a_margin) {
  plan_loss_options each = {.reduction = PLAN_REDUCE_NONE};
  plan_value x = INPUT(PLAN_F32, PLAN_SHAPE(2), 0.5, 3),
             sign = INPUT(PLAN_F32, PLAN_SHAPE(2), -1, 1);
  ASSERT_VALUES(test_eval(plan_smooth_l1_loss(x, sign, 1.6, &each)), 2.25 / 3.2, 1.2);
  ASSERT_VALUES(test_eval(plan_soft_margin_loss(x, sign, &each)), log1p(exp(0.5)), log1p(exp(-3)));
  ASSERT_VALUES(test_eval(plan_hinge_embedding_loss(x, sign, 2, &each)), 1.5, 3);
  ASSERT_VALUES(test_eval(plan_margin_ranking_loss(x, plan_neg(x), sign, 2, &each)), 3, 0);
  plan_value a = INPUT(PLAN_F32, PLAN_SHAPE(2, 2), 3, 4, 3, 4),
             b = INPUT(PLAN_F32, PLAN_SHAPE(2, 2), 3, 0, 0, 4);
  ASSERT_VALUES(test_eval(plan_cosine_embedding_loss(a, b, sign, 0.1, &each)), 0.5, 0.2);
  ASSERT_VALUES(test_eval(plan_triplet_margin_loss(a, b, plan_add(a, a), 1.5, &each)), 0.5, 0);
  plan_value labels = INPUT(PLAN_I64, PLAN_SHAPE(2), 1, 1);
  ASSERT_VALUES(test_eval(plan_multi_margin_loss(b, labels, 1, &each)), 2, 0);
}

enum { CTC_TIME = 5, CTC_CLASSES = 3, CTC_BLANK = 1 };

// Sums over every path through the first `time` steps of x.
static double spelling_loss(const double *x, int time, const double *labels, int length) {
  double total = 0;
  for (int path = 0; path < (int)pow(CTC_CLASSES, time); path++) {
    double sum = 0;
    int spelled = 0, previous = CTC_BLANK;
    for (int t = 0, rest = path; t < time; t++, rest /= CTC_CLASSES) {
      int class = rest % CTC_CLASSES;
      sum += x[t * CTC_CLASSES + class];
      if (class != previous && class != CTC_BLANK)
        spelled = spelled < length && labels[spelled] == class ? spelled + 1 : length + 1;
      previous = class;
    }
    if (spelled == length) total += exp(sum);
  }
  return -log(total);
}

// A repeat, padding that is no class, no labels at all, and too little time.
TEST_BACKENDS(ctc_sums_every_path_that_spells_the_labels) {
  const double labels[][3] = {{0, 0, 2}, {2, 0, -7}, {9, 9, 9}, {2, 2, 0}};
  const double times[] = {5, 4, 3, 2}, lengths[] = {3, 2, 0, 2};
  plan_value x =
      plan_log_softmax(test_random(PLAN_F64, PLAN_SHAPE(4, CTC_TIME, CTC_CLASSES), -2, 2), -1);
  plan_ctc_options options = {PLAN_REDUCE_NONE, test_input(PLAN_I32, PLAN_SHAPE(4), times, 4),
                              test_input(PLAN_I64, PLAN_SHAPE(4), lengths, 4), CTC_BLANK};
  plan_value wanted = test_input(PLAN_I64, PLAN_SHAPE(4, 3), (const double *)labels, 12);
  const double *data = test_eval(x).data;
  double expected[4];
  for (int64_t i = 0; i < 4; i++)
    expected[i] =
        spelling_loss(data + i * CTC_TIME * CTC_CLASSES, (int)times[i], labels[i], (int)lengths[i]);
  ASSERT_ARRAY(test_eval(plan_ctc_loss(x, wanted, &options)), 1e-12, expected, 4);
  options.reduction = PLAN_REDUCE_MEAN;
  options.zero_infinity = true;
  plan_value mean = plan_ctc_loss(x, wanted, &options);
  ASSERT_VALUES(test_eval(mean), (expected[0] / 3 + expected[1] / 2 + expected[2]) / 4);
  // Each step that counts is in some state.
  ASSERT_VALUES(test_eval(plan_sum(gradient(mean, x))), -(5.0 / 3 + 2 + 3) / 4);
  options.label_lengths = PLAN_NONE;
  ASSERT_FAILS(plan_ctc_loss(x, wanted, &options), PLAN_OUT_OF_RANGE, "ctc_loss: label");
}
