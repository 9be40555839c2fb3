// Ops that go an axis at a time, against the same ops written so that they can't.
#include "tests/passes/plans.h"

// An index that has the whole grid's shape is not seen to be one of its lines.
TEST_ROWS_BACKENDS(a_grid_of_indices_reads_and_adds_as_its_places_do, 8) {
  test_seed((uint64_t)row);
  plan_value x = floats(PLAN_SHAPE(5, 2, 7, 6));
  plan_shape axes = row % 2 ? PLAN_AXES(3, 0) : PLAN_AXES(1, 2, 3), grid = {0};
  plan_value lines[3], places[3];
  for (int i = 0; i < axes.rank; i++) grid.dims[grid.rank++] = test_integer(2, 9);
  for (int i = 0; i < axes.rank; i++) {
    plan_shape line = {axes.rank - i, {grid.dims[i], 1, 1}};
    double size = (double)plan_value_shape(x).dims[axes.dims[i]];
    lines[i] = test_random(PLAN_I32, line, -size, size);
    places[i] = plan_expand(lines[i], grid);
  }
  plan_index_options options = {.from_end = true, .combine = PLAN_COMBINE_ADD};
  plan_value read = plan_index(x, axes, lines, &options), source = floats(plan_value_shape(read));
  ASSERT_CLOSE(test_eval(read), test_eval(plan_index(x, axes, places, &options)), 0);
  ASSERT_CLOSE(test_eval(plan_index_put(x, axes, lines, source, &options)),
               test_eval(plan_index_put(x, axes, places, source, &options)), 1e-5);
}

TEST_BACKENDS(adding_to_a_grid_leaves_the_signs_of_other_zeros) {
  plan_value x = INPUT(PLAN_F32, PLAN_SHAPE(2, 2), -0.0, -0.0, -0.0, -0.0);
  plan_value lines[] = {INPUT(PLAN_I64, PLAN_SHAPE(2, 1), 0, 0),
                        INPUT(PLAN_I64, PLAN_SHAPE(2), 1, 1)};
  plan_value y = plan_index_put(x, PLAN_AXES(0, 1), lines, number(1),
                                &(plan_index_options){.combine = PLAN_COMBINE_ADD});
  ASSERT_VALUES(test_eval(plan_div(number(1), y)), -INFINITY, 0.25, -INFINITY, -INFINITY);
}

// Three values make many ties. The gradient goes to the first winner in row-major order.
TEST_ROWS_BACKENDS(a_wide_max_pool_finds_the_first_winner, 2) {
  enum { HEIGHT = 9, WIDTH = 13, SIZE = 7, PADDING = 3 };
  int64_t stride = 1 + row;
  plan_value x = plan_floor(test_random(PLAN_F32, PLAN_SHAPE(1, 1, HEIGHT, WIDTH), -3, 0)), dx;
  plan_pool_options options = {.stride = PLAN_SHAPE(stride), .padding = PLAN_SHAPE(PADDING)};
  plan_value y = plan_max_pool(x, PLAN_SHAPE(SIZE), &options);
  plan_grad(plan_sum(y), &x, 1, &dx);
  test_tensor values = test_eval(x);
  double wins[HEIGHT * WIDTH] = {0}, peaks[HEIGHT * WIDTH];
  size_t count = 0;
  for (int64_t top = -PADDING; top + SIZE <= HEIGHT + PADDING; top += stride) {
    for (int64_t left = -PADDING; left + SIZE <= WIDTH + PADDING; left += stride) {
      int64_t best = -1;
      for (int64_t at = 0; at < values.count; at++) {
        int64_t down = at / WIDTH - top, across = at % WIDTH - left;
        bool is_inside = down >= 0 && down < SIZE && across >= 0 && across < SIZE;
        if (is_inside && (best < 0 || test_at(values, at) > test_at(values, best))) best = at;
      }
      wins[best]++;
      peaks[count++] = test_at(values, best);
    }
  }
  ASSERT_ARRAY(test_eval(y), 0, peaks, count);
  ASSERT_ARRAY(test_eval(dx), 0, wins, (size_t)values.count);
}
