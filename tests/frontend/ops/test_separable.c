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

// The same numbers as inputs are not seen to count. Some counts stop short, or run along another
// axis than their own.
TEST_ROWS(an_index_that_counts_reads_and_writes_as_its_places_do, 48) {
  static const double counting[] = {0, 1, 2, 3};
  test_seed((uint64_t)row);
  plan_shape shape = PLAN_SHAPE(2, test_integer(1, 3), 3, test_integer(1, 3), 2), free = {0};
  plan_value x = floats(shape), counted[3], given[3];
  int rank = (int)test_integer(1, 4);
  while (free.rank < rank) free.dims[free.rank++] = 1;
  plan_shape lines[3] = {free, free, free};
  for (int i = 0; i < 3; i++) {
    int axis = i == 0 ? 0 : i == 2 ? rank - 1 : (int)test_integer(0, rank - 1);
    int64_t count = shape.dims[1 + i] - (row % 7 == i && shape.dims[1 + i] > 1);
    if (!(row >> i & 1) || free.dims[axis] > 1) continue;
    free.dims[axis] = lines[i].dims[axis] = count;
    given[i] = test_input(PLAN_I64, lines[i], counting, (size_t)count);
    counted[i] = plan_reshape(plan_iota(test_graph(), PLAN_I64, count), lines[i]);
    lines[i].rank = 0;
  }
  for (int axis = 0; axis < rank; axis++)
    if (free.dims[axis] == 1) free.dims[axis] = test_integer(1, 2);
  for (int i = 0; i < 3; i++) {
    for (int axis = 0; axis < lines[i].rank; axis++)
      if (test_integer(0, 2)) lines[i].dims[axis] = free.dims[axis];
    if (lines[i].rank)
      counted[i] = given[i] = test_random(PLAN_I64, lines[i], 0, (double)shape.dims[1 + i]);
  }
  plan_shape axes = PLAN_AXES(1, 2, 3);
  plan_value read = plan_index(x, axes, given, NULL), source = floats(plan_value_shape(read));
  plan_index_options options = {.combine = (plan_combiner)(row % 5)};
  ASSERT_CLOSE(test_eval(plan_index(x, axes, counted, NULL)), test_eval(read), 0);
  ASSERT_CLOSE(test_eval(plan_index_put(x, axes, counted, source, &options)),
               test_eval(plan_index_put(x, axes, given, source, &options)), 1e-5);
}

static bool is_in_window(int64_t at, int64_t window, int64_t length, int64_t windows) {
  return (at + 1) * windows > window * length && at * windows < (window + 1) * length;
}

TEST_ROWS_BACKENDS(adaptive_pools_take_their_windows, 4) {
  enum { HEIGHT = 10, WIDTH = 12, MOST = HEIGHT * WIDTH };
  static const int64_t counts[][2] = {{4, 7}, {5, 8}, {3, 4}, {15, 5}};
  plan_shape positions = plan_shape_of(2, counts[row]);
  plan_value x = plan_floor(test_random(PLAN_F32, PLAN_SHAPE(1, 1, HEIGHT, WIDTH), -3, 0));
  plan_value found[] = {plan_adaptive_avg_pool(x, positions), plan_adaptive_max_pool(x, positions),
                        x, x};
  plan_grad(plan_sum(found[1]), &x, 1, &found[2]);
  test_tensor results[4];
  test_eval_all(found, 4, results);
  double means[MOST] = {0}, peaks[MOST], wins[MOST] = {0};
  int64_t count = plan_shape_count(positions);
  for (int64_t window = 0; window < count; window++) {
    int64_t best = -1, taps = 0;
    for (int64_t at = 0; at < MOST; at++) {
      if (!is_in_window(at / WIDTH, window / counts[row][1], HEIGHT, counts[row][0]) ||
          !is_in_window(at % WIDTH, window % counts[row][1], WIDTH, counts[row][1]))
        continue;
      if (best < 0 || test_at(results[3], at) > test_at(results[3], best)) best = at;
      means[window] += test_at(results[3], at);
      taps++;
    }
    means[window] /= (double)taps;
    peaks[window] = test_at(results[3], best);
    wins[best]++;
  }
  ASSERT_ARRAY(results[0], 1e-5, means, (size_t)count);
  ASSERT_ARRAY(results[1], 0, peaks, (size_t)count);
  ASSERT_ARRAY(results[2], 0, wins, MOST);
}
