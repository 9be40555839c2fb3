// Random graphs with collectives anywhere, which try the buckets' order and their sharing of
// memory. All ranks have the same inputs, so one process can say what each collective gives.
#include "tests/mpi/ranks.h"

enum { GRAPHS = 12, SIDE = 6, SOURCES = 4, VALUES = 40, OUTPUTS = 6 };

static plan_value number(double value) { return plan_scalar(test_graph(), value); }

static plan_value next_value(plan_value a, plan_value b, bool in_group) {
  plan_shape flat = PLAN_SHAPE((int64_t)SIDE * SIDE), square = PLAN_SHAPE(SIDE, SIDE);
  switch (test_integer(0, 9)) {
  case 0: return plan_sin(plan_add(a, b));
  case 1: return plan_mul(a, plan_cos(plan_transpose(b, 0, 1)));
  case 2: return plan_tanh(plan_matmul(a, b));
  case 3: return plan_sub(a, plan_mean_over(b, PLAN_AXES(0), true));
  case 4: return plan_sin(plan_cumsum(a, 1));
  case 5: return in_group ? plan_broadcast(a, ranks - 1) : a;
  case 6: return in_group ? plan_all_reduce(a, PLAN_ALL_MEAN) : a;
  case 7: return in_group ? plan_all_reduce(a, PLAN_ALL_MAX) : a;
  default:
    a = plan_reshape(a, flat);
    return plan_reshape(in_group ? plan_all_reduce(a, PLAN_ALL_SUM) : plan_mul(a, number(ranks)),
                        square);
  }
}

static plan_entry *random_entry(const plan_value *sources, int seed, plan_group *group) {
  plan_value values[VALUES];
  test_seed((uint64_t)seed);
  for (int i = 0; i < VALUES; i++) {
    if (i < SOURCES) {
      values[i] = sources[i];
      continue;
    }
    plan_value recent = values[test_integer(i - SOURCES, i - 1)];
    values[i] = next_value(recent, values[test_integer(0, i - 1)], group);
  }
  plan_entry *entry = plan_entry_new(test_graph());
  for (int i = 0; i < OUTPUTS; i++)
    plan_output(entry, test_printf("y%d", i), values[test_integer(0, VALUES - 1)]);
  for (int i = 0; i < 2; i++) plan_assign(entry, sources[i], values[VALUES - 1 - i]);
  plan_entry_set_group(entry, group);
  return entry;
}

TEST_ROWS_BACKENDS(random_graphs, test_setting("MPI_GRAPHS", GRAPHS)) {
  plan_group *group = ranks_begin();
  plan_shape shape = PLAN_SHAPE(SIDE, SIDE);
  plan_value sources[SOURCES] = {[SOURCES - 1] = test_random(PLAN_F64, shape, -1, 1)};
  for (int i = 0; i < SOURCES - 1; i++)
    sources[i] = plan_buffer(test_graph(), test_printf("v%d", i), PLAN_F64, shape,
                             plan_init_of(PLAN_INIT_UNIFORM, -1, 1));
  plan_options reference = plan_options_default();
  reference.backend = PLAN_INTERP;
  plan_t *alone = ranks_lower_with(random_entry(sources, row, NULL), reference);
  plan_t *together = ranks_lower(random_entry(sources, row, group));
  plan_state *expected = ranks_state(1), *actual = ranks_state(1);
  for (int run = 0; run < 2; run++) {
    test_tensor wanted[OUTPUTS], got[OUTPUTS];
    ASSERT_OK(test_run(alone, expected, wanted, &err), err);
    ASSERT_OK(test_run(together, actual, got, &err), err);
    for (int i = 0; i < OUTPUTS; i++) ASSERT_CLOSE(got[i], wanted[i], 1e-6);
  }
  assert_states_close(actual, expected);
}
