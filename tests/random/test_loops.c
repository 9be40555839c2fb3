// Random programs of small loops give the interpreter's values and gradients, and the same bits on
// any number of threads. GRADPLAN_FIRST_SEED and GRADPLAN_SEEDS choose them.
#include "tests/random/generator.h"

#include <string.h>

#define DEFAULT_SEEDS 24
#define MOST_GRADIENTS 6

TEST_ROWS_COMPILED(small_loops_equal_interpreted, test_setting("GRADPLAN_SEEDS", DEFAULT_SEEDS)) {
  static generator gen;
  int64_t seed = test_setting("GRADPLAN_FIRST_SEED", 0) + row;
  test_seed((uint64_t)seed << 32);
  test_plan_for_machine(seed);
  gen = (generator){.dtype = one_in(3) ? PLAN_F32 : PLAN_F64, .story = ""};
  plan_value values[1 + MOST_GRADIENTS], wrt[MOST_GRADIENTS];
  values[0] = small_loops(&gen, fresh_continuous(&gen, PLAN_SHAPE(2)));
  size_t count = (size_t)min_i64(gen.leaves.count, MOST_GRADIENTS);
  for (size_t i = 0; i < count; i++) wrt[i] = gen.leaves.items[i].value;
  plan_grad(plan_sum(plan_sin(values[0])), wrt, count++, values + 1);

  test_tensor expected[1 + MOST_GRADIENTS], alone[1 + MOST_GRADIENTS], shared[1 + MOST_GRADIENTS];
  test_interpret_all(values, count, expected);
  plan_options options = test_options();
  options.vector_width = 4 << seed % 3;
  options.threads = 1;
  plan_error err;
  ASSERT_OK(test_try_eval(values, count, &options, alone, &err), err);
  for (size_t i = 0; i < count; i++)
    ASSERT_CLOSE(alone[i], expected[i], gen.dtype == PLAN_F64 ? 1e-11 : 1e-4);
  if (options.backend != PLAN_CPU || seed % 4) return;
  options.threads = 3;
  ASSERT_OK(test_try_eval(values, count, &options, shared, &err), err);
  for (size_t i = 0; i < count; i++)
    ck_assert_mem_eq(shared[i].data, alone[i].data,
                     (size_t)alone[i].count * plan_dtype_size(gen.dtype));
}
