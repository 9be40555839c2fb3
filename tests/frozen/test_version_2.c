// Samples of the formats that have a version 2. Like those of version 1, they never change.
//
//   sizes.o  y = x w^T for x[2,3] and x[5,3], with w[8,3] = 0, 1, 2 and so on. Each run adds x's
//   rows
//            to the variable `total`, which starts at zero. It was exported for x86-64-v2 as
//            `frozen_sizes`, with --pad-with x=0.5
#include "tests/support/support.h"

#ifdef __x86_64__
extern const plan_exported frozen_sizes;

TEST(the_export_picks_a_size_and_pads) {
  plan_error err;
  plan_t *plan = plan_from_export(&frozen_sizes, NULL, 0, NULL, &err);
  ck_assert_msg(plan, "%s", err.message);
  plan_state *state = plan_state_new_for_plan(plan, 0, &err);
  static const float x[3][3] = {{1, 0, 0}, {0, 2, 0}, {0, 0, 3}};
  for (int rows = 2; rows <= 3; rows++) {
    float y[3][8];
    plan_feed feed = plan_feed_of("x", PLAN_F32, PLAN_SHAPE(rows, 3), x);
    plan_fetch fetch = plan_fetch_of("y", PLAN_F32, PLAN_SHAPE(rows, 8), y);
    ASSERT_OK(plan_run(plan, state, &feed, 1, &fetch, 1, &err), err);
    for (int i = 0; i < rows; i++)
      for (int j = 0; j < 8; j++) ck_assert_float_eq(y[i][j], (i + 1) * (3 * j + i));
  }
  test_tensor total = {PLAN_F32, PLAN_SHAPE(1, 3), 3, test_alloc(3 * sizeof(float))};
  ASSERT_OK(plan_state_read(state, "total", total.dtype, total.shape, total.data, &err), err);
  ASSERT_VALUES(total, 3, 5, 4); // with two rows of padding
  plan_state_free(state);
  plan_free(plan);
}
#else
TEST(the_export_picks_a_size_and_pads) { test_skip("the sample is for x86-64"); }
#endif
