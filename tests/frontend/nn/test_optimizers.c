// Optimizers and schedules, on one weight that starts at 1.
#include "tests/frontend/nn/stepper.h"

static plan_value number(double value) { return plan_scalar(test_graph(), value); }

static plan_value weight(const char *name) {
  return plan_param(test_graph(), name, PLAN_F64, PLAN_SCALAR,
                    plan_init_of(PLAN_INIT_CONSTANT, 1, 0));
}

// Its gradient is the weight.
static plan_value half_square(const char *name) {
  return plan_mul(plan_square(weight(name)), number(0.5));
}

static void assert_weight_after(int runs, const plan_entry *entry, double expected) {
  stepper s = stepper_of(entry);
  for (int run = 0; run < runs; run++) stepper_run(s);
  ASSERT_NEAR(stepper_read(s, "w"), 1e-12, expected);
  stepper_free(s);
}

// The expected values are PyTorch 2.10's, but for Lion, which steps by the rate alone.
TEST_BACKENDS(each_rule_takes_pytorchs_steps) {
  plan_value loss = half_square("w"), rate = number(0.1);
  plan_entry *entries[6];
  for (int i = 0; i < 6; i++) entries[i] = plan_entry_new(test_graph());
  plan_sgd(entries[0], loss, rate, &(plan_sgd_options){.momentum = 0.9, .dampening = 0.5});
  plan_adam(entries[1], loss, rate, NULL);
  plan_adamw(entries[2], loss, rate, NULL);
  plan_rmsprop(entries[3], loss, number(0.01), NULL);
  plan_adagrad(entries[4], loss, rate, NULL);
  plan_lion(entries[5], loss, rate, NULL);
  const double expected[] = {0.253018125,      0.50796366192722, 0.5040800927472,
                             0.69646579928103, 0.69771486206482, 0.5};
  for (int i = 0; i < 6; i++) assert_weight_after(5, entries[i], expected[i]);
}

TEST_BACKENDS(two_optimizers_keep_to_their_own_params) {
  plan_value loss = plan_add(half_square("a.w"), half_square("b.w")), b = weight("b.w");
  plan_value ready = plan_full(test_graph(), PLAN_F64, PLAN_SCALAR, 3);
  plan_entry *entry = plan_entry_new(test_graph());
  plan_sgd(entry, loss, number(0.5), &(plan_sgd_options){{.name = "first", .prefix = "a."}});
  plan_sgd(
      entry, PLAN_NONE, number(1),
      &(plan_sgd_options){{.name = "second", .params = &b, .param_count = 1, .grads = &ready}});
  stepper s = stepper_of(entry);
  stepper_run(s);
  ASSERT_VALUES(stepper_read(s, "a.w"), 0.5);
  ASSERT_VALUES(stepper_read(s, "b.w"), -2);
  ASSERT_VALUES(stepper_read(s, "second.step"), 1);
  stepper_free(s);
}

TEST(weight_decay_spares_a_frozen_param) {
  plan_entry *entry = plan_entry_new(test_graph());
  plan_adamw(entry, plan_mul(plan_stop_gradient(weight("w")), weight("v")), number(0.1), NULL);
  assert_weight_after(1, entry, 1);
}

TEST_BACKENDS(accumulation_updates_with_the_mean_of_its_runs) {
  plan_value runs = plan_buffer(test_graph(), "runs", PLAN_F64, PLAN_SCALAR, (plan_init){0});
  plan_entry *entry = plan_entry_new(test_graph());
  plan_assign(entry, runs, plan_add(runs, number(1)));
  plan_sgd(entry, plan_mul(weight("w"), runs), number(1), &(plan_sgd_options){{.accumulate = 3}});
  stepper s = stepper_of(entry);
  const double expected[] = {1, 1, 0, 0, 0, -4, -4}; // the gradients are 0, 1, 2...
  for (int run = 0; run < 7; run++) {
    stepper_run(s);
    ASSERT_VALUES(stepper_read(s, "w"), expected[run]);
  }
  ASSERT_VALUES(stepper_read(s, "optimizer.step"), 2);
  stepper_free(s);
}

TEST_BACKENDS(two_optimizers_can_share_an_accumulation) {
  plan_value params[] = {weight("w"), weight("v")}, grads[] = {params[1], params[0]};
  plan_entry *entry = plan_entry_new(test_graph());
  plan_value due = plan_accumulate(entry, NULL, params, grads, 2, 2);
  for (int i = 0; i < 2; i++) {
    plan_sgd_options options = {{i ? "a" : "b", params + i, 1, .grads = grads + i, .when = due}};
    plan_sgd(entry, PLAN_NONE, number(i ? 0.25 : 0.5), &options);
  }
  assert_weight_after(3, entry, 0.5);
  assert_weight_after(4, entry, 0.125);
}

// Both are the step's number: w = 1 - 0.5, then with a velocity of 1 + (1 + 0.5), that - 1.25.
TEST_BACKENDS(momentum_and_weight_decay_can_follow_a_schedule) {
  plan_value step = plan_cast(plan_optimizer_step(test_graph(), NULL), PLAN_F32);
  plan_entry *entry = plan_entry_new(test_graph());
  plan_sgd_options options = {{.scheduled_momentum = step, .scheduled_decay = step}};
  plan_sgd(entry, weight("w"), number(0.5), &options);
  assert_weight_after(2, entry, -0.75);
}

TEST_BACKENDS(gradients_are_clipped_by_value_and_then_by_their_joint_norm) {
  plan_value loss = plan_sub(plan_mul(weight("w"), number(3)), plan_mul(weight("v"), number(99)));
  plan_entry *entry = plan_entry_new(test_graph());
  plan_sgd(entry, loss, number(1), &(plan_sgd_options){{.clip_value = 4, .clip_norm = 1}});
  assert_weight_after(1, entry, 1 - 3 / (5 + 1e-6));
}

TEST_ROWS_BACKENDS(averages_can_be_swapped_in_and_out, 2) {
  plan_sgd_options options = {
      {.averaging = row ? PLAN_AVERAGE_EXPONENTIAL : PLAN_AVERAGE_EQUAL, .average_decay = 0.5}};
  plan_entry *step = plan_entry_new(test_graph()), *swap = plan_entry_new(test_graph());
  plan_sgd(step, weight("w"), number(-1), &options);
  plan_swap_averages(swap, NULL);
  stepper training = stepper_of(step), swapping = stepper_of(swap);
  for (int run = 0; run < 3; run++) stepper_run(training); // 2, 3, 4
  stepper_run((stepper){swapping.plan, training.state});
  ASSERT_VALUES(stepper_read(training, "w"), row ? 3.25 : 3);
  stepper_run((stepper){swapping.plan, training.state});
  ASSERT_VALUES(stepper_read(training, "w"), 4);
  stepper_free(training);
  stepper_free(swapping);
}

// In f16, both the square of this gradient and Adam's epsilon would be 0.
TEST_BACKENDS(a_half_precision_param_has_f32_moments) {
  plan_value w = plan_param(test_graph(), "w", PLAN_F16, PLAN_SHAPE(1), (plan_init){0});
  plan_entry *entry = plan_entry_new(test_graph());
  plan_adam(entry, plan_mul(w, number(1e-4)), number(0.25), NULL);
  stepper s = stepper_of(entry);
  stepper_run(s);
  ASSERT_NEAR(stepper_read(s, "w"), 1e-3, -0.25);
  ck_assert_int_eq(stepper_read(s, "optimizer.w.exp_avg_sq").dtype, PLAN_F32);
  stepper_free(s);
}

TEST_BACKENDS(schedules_follow_the_step_in_one_plan) {
  plan_value step = plan_optimizer_step(test_graph(), NULL), rate = number(100);
  plan_value rates[] = {
      plan_warmup_schedule(rate, step, 4), plan_cosine_schedule(rate, step, 3, 20),
      plan_step_schedule(rate, step, 2, 0.5), plan_one_cycle_schedule(rate, step, 5, 0.6)};
  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(entry, "rates", plan_stack(rates, 4, 0));
  plan_sgd(entry, weight("w"), rates[0], NULL);
  const double expected[][4] = {{25, 100, 100, 4},      {50, 80, 100, 52},   {75, 40, 50, 100},
                                {100, 20, 50, 50.0002}, {100, 20, 25, 4e-4}, {100, 20, 25, 4e-4}};
  stepper s = stepper_of(entry);
  for (int run = 0; run < 6; run++) ASSERT_ARRAY(stepper_run(s), 1e-12, expected[run], 4);
  stepper_free(s);
}
