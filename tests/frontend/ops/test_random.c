// Random tensors: the generator's published values, the distributions, and fresh keys.
#include "tests/support/support.h"

enum { DRAWS = 20000 };

static plan_value key(double value) { return INPUT(PLAN_I64, PLAN_SCALAR, value); }

static double moment(test_tensor sample, int power) {
  double sum = 0;
  for (int64_t i = 0; i < sample.count; i++) sum += pow(test_at(sample, i), power);
  return sum / (double)sample.count;
}

// Threefry-2x32-20 maps a zero key and counter to 6b200159 99ba4efe (Random123's test vector).
TEST_BACKENDS(the_generator_is_threefry) {
  double expected = ldexp(0x6b200159U >> 5, -27) + ldexp(0x99ba4efeU >> 6, -53);
  ASSERT_NEAR(test_eval(plan_random_uniform(key(0), PLAN_F64, PLAN_SCALAR)), 0, expected);
}

TEST_BACKENDS(every_backend_draws_the_same_bits) {
  plan_value x = plan_random_uniform(key(-0x1p40 - 3), PLAN_F32, PLAN_SHAPE(7, 39));
  plan_options interpreted = {.backend = PLAN_INTERP};
  test_tensor expected;
  plan_error err;
  ASSERT_OK(test_try_eval(&x, 1, &interpreted, &expected, &err), err);
  ASSERT_CLOSE(test_eval(x), expected, 0);
}

// The tolerances are about four standard errors.
TEST_BACKENDS(the_distributions_have_their_moments) {
  plan_shape shape = PLAN_SHAPE(DRAWS);
  plan_value logits = INPUT(PLAN_F32, PLAN_SHAPE(3), log(3), -INFINITY, 0);
  plan_value values[] = {
      plan_random_uniform(key(1), PLAN_F32, shape),
      plan_random_normal(key(2), PLAN_F32, shape),
      plan_random_integers(key(3), shape, 5),
      plan_random_bernoulli(key(4), shape, 0.2),
      plan_random_categorical(key(5), plan_expand(logits, PLAN_SHAPE(DRAWS, 3))),
  };
  test_tensor drawn[5];
  test_eval_all(values, 5, drawn);
  ck_assert_double_eq_tol(moment(drawn[0], 1), 0.5, 0.01);
  ck_assert_double_eq_tol(moment(drawn[0], 2), 1.0 / 3, 0.01);
  ck_assert_double_eq_tol(moment(drawn[1], 1), 0, 0.03);
  ck_assert_double_eq_tol(moment(drawn[1], 2), 1, 0.04);
  ck_assert_double_eq_tol(moment(drawn[1], 4), 3, 0.3);
  ck_assert_double_eq_tol(moment(drawn[2], 1), 2, 0.04);
  ck_assert_double_eq_tol(moment(drawn[3], 1), 0.2, 0.012);
  ck_assert_double_eq_tol(moment(drawn[4], 1), 0.5, 0.025);
  ck_assert_double_eq_tol(moment(drawn[4], 2), 2 * moment(drawn[4], 1), 1e-12); // never class 1
}

TEST(the_ends_of_each_range_hold) {
  plan_shape shape = PLAN_SHAPE(DRAWS);
  ASSERT_VALUES(test_eval(plan_sum(plan_random_bernoulli(key(1), shape, 0))), 0);
  ASSERT_VALUES(test_eval(plan_sum(plan_random_bernoulli(key(1), shape, 1))), DRAWS);
  plan_value narrow = plan_random_uniform(key(1), PLAN_BF16, shape);
  ASSERT_NEAR(test_eval(plan_max_over(narrow, PLAN_ALL_AXES, false)), 0, 255.0 / 256);
}

TEST_BACKENDS(a_key_is_new_at_each_call_and_each_run) {
  plan_graph *g = test_graph();
  plan_entry *entry = plan_entry_new(g);
  plan_output(entry, "first", plan_random_key(g, "keys"));
  plan_output(entry, "second", plan_random_key(g, "keys"));
  plan_options options = test_options();
  plan_error err;
  plan_t *plan = plan_lower(entry, &options, &err);
  ck_assert_msg(plan, "%s", err.message);
  int64_t keys[2][2][2]; // by seed, run and call
  for (int seed = 0; seed < 2; seed++) {
    plan_state *state = plan_state_new(g, (uint64_t)seed, &err);
    for (int run = 0; run < 2; run++) {
      test_tensor drawn[2];
      ASSERT_OK(test_run(plan, state, drawn, &err), err);
      for (int call = 0; call < 2; call++) keys[seed][run][call] = *(int64_t *)drawn[call].data;
    }
    plan_state_free(state);
  }
  plan_free(plan);
  for (int a = 0; a < 8; a++)
    for (int b = 0; b < a; b++)
      ck_assert(keys[a / 4][a / 2 % 2][a % 2] != keys[b / 4][b / 2 % 2][b % 2]);
}
