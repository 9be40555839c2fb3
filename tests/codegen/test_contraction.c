// The contraction generator at sizes that take several blocks, tasks and ragged tiles. Operands are
// small whole numbers, so that every order of summing gives the same bits.
#include "codegen/cpu/contraction/contraction.h"
#include "frontend/extract.h"
#include "frontend/lower/lower.h"
#include "tests/codegen/sizes.h"

#include <string.h>

static plan_value matrix(plan_dtype dtype, int64_t batch, int64_t rows, int64_t columns,
                         bool as_weights) {
  bool transposed = PICK(0, 1);
  plan_shape shape =
      transposed ? PLAN_SHAPE(batch, columns, rows) : PLAN_SHAPE(batch, rows, columns);
  plan_value x = whole_numbers(dtype, shape, as_weights);
  return transposed ? plan_transpose(x, 1, 2) : x;
}

TEST_ROWS_COMPILED(products, test_setting("GRADPLAN_SEEDS", 30)) {
  start_row(row);
  plan_dtype dtype = (plan_dtype)PICK(PLAN_F32, PLAN_F32, PLAN_F64);
  int64_t m = PICK(1, 2, 7, 64, 131, 517), n = PICK(1, 3, 16, 96, 257, 600),
          k = PICK(2, 33, 512, 1031);
  if (m * n < 2000 && PICK(0, 1)) k = 20011;
  if (row % 2) {
    m = any_size(700);
    n = any_size(700);
    k = any_size(1500);
  }
  int64_t batch = m * n * k < 4000000 ? PICK(1, 3) : 1;
  plan_value a = matrix(dtype, batch, m, k, false),
             b = matrix(dtype, PICK(1, batch), k, n, PICK(0, 1));
  plan_value y = plan_relu(plan_add(plan_matmul(a, b), whole_numbers(dtype, PLAN_SHAPE(n), false)));
  assert_fused_is_exact((plan_value[]){y, plan_sum_over(y, PLAN_AXES(0, 1), false)},
                        (size_t)PICK(1, 2));
}

typedef struct planned {
  arena arena;
  plan_value value;
  int lanes;
  contraction plan; // of its last anchor
} planned;

static void plan_contraction(void *context) {
  planned *p = context;
  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(entry, "y", p->value);
  pass_options options = lower_pass_options(GOAL_FAST);
  schedule *s =
      passes_schedule(passes_optimize(entry_extract(&p->arena, entry), &options), &options);
  ir_target target = ir_target_host(2, p->lanes);
  VEC_EACH (step, s->blocks.items[0]->steps)
    if ((*step)->anchor)
      p->plan =
          contraction_plan(&(generator){s, s->blocks.items[0], *step, &(codegen_kernels){&target}});
}

// Its nodes are gone.
static contraction plan_of(plan_value value, int lanes) {
  planned p = {.value = value, .lanes = lanes};
  if (!arena_guard(&p.arena, plan_contraction, &p)) ck_abort_msg("%s", p.arena.error.message);
  arena_free(&p.arena);
  return p.plan;
}

// The machines with small caches sweep at small sizes.
TEST_ROWS(products_that_sweep_down_their_rows, ON_CPU(test_setting("GRADPLAN_SEEDS", 12))) {
  test_seed((uint64_t)row);
  test_plan_for_machine(5 + row % 2);
  plan_value y = PLAN_NONE;
  for (int trial = 0; trial == 0 || !plan_of(y, 0).sweep; trial++) {
    ck_assert_int_lt(trial, 200);
    test_reset();
    plan_dtype dtype = (plan_dtype)PICK(PLAN_F32, PLAN_F32, PLAN_F64);
    int64_t batch = PICK(1, 1, 3), m = 50 + any_size(400), n = 20 + any_size(300),
            k = 31 + any_size(100);
    plan_value a = matrix(dtype, batch, m, k, false), b = matrix(dtype, batch, k, n, false);
    y = plan_add(plan_matmul(a, b), whole_numbers(dtype, PLAN_SHAPE(batch, m, n), false));
  }
  plan_value values[] = {y, plan_sum_over(y, PLAN_AXES(0, 1), false)};
  test_tensor expected[2], fused[2];
  size_t count = row % 3 ? 1 : 2;
  plan_error err;
  test_interpret_all(values, count, expected);
  ASSERT_OK(test_try_eval(values, count, &(plan_options){PLAN_CPU, .threads = 3}, fused, &err),
            err);
  for (size_t i = 0; i < count; i++) ASSERT_CLOSE(fused[i], expected[i], 0);
}

TEST(tiles_fill_the_32_registers_of_avx512) {
  test_plan_for_machine(3);
  for (int64_t columns = 64; columns <= 1024; columns *= 2) {
    contraction c = plan_of(plan_matmul(whole_numbers(PLAN_F32, PLAN_SHAPE(960, 256), false),
                                        whole_numbers(PLAN_F32, PLAN_SHAPE(256, columns), false)),
                            0);
    ck_assert_int_eq(c.lanes, 16);
    ck_assert_int_gt(c.axes[c.rows[1]].tile * c.axes[c.vector].tile / c.lanes, 16);
  }
}

TEST_ROWS_COMPILED(convolutions, test_setting("GRADPLAN_SEEDS", 30)) {
  start_row(row);
  int64_t groups = PICK(1, 1, 1, 2, 20),
          ins = groups == 20 ? PICK(1, 1, 2) : PICK(1, 3, 16, 70, 300);
  int64_t outs = groups == 20 ? PICK(1, 1, 2) : PICK(2, 16, 41);
  int64_t height = ins > 16 ? PICK(7, 10) : PICK(14, 29, 90),
          width = ins > 16 ? PICK(7, 13) : PICK(14, 37, 101);
  if (row % 2) {
    height = 4 + any_size(height + 20);
    width = 4 + any_size(width + 20);
  }
  plan_conv_options options = {.stride = PLAN_SHAPE(PICK(1, 1, 2), PICK(1, 1, 2, 3)),
                               .padding = PLAN_SHAPE(PICK(0, 1, 4), PICK(0, 1)),
                               .dilation = PLAN_SHAPE(PICK(1, 1, 2), PICK(1, 1, 1, 2)),
                               .groups = groups};
  plan_value wrt[] = {
      whole_numbers(PLAN_F32, PLAN_SHAPE(PICK(1, 5), groups * ins, height, width), false),
      whole_numbers(PLAN_F32, PLAN_SHAPE(groups * outs, ins, PICK(1, 3, 3), PICK(1, 2, 3, 3)),
                    PICK(0, 1))};
  plan_value values[4] = {plan_conv_with(wrt[0], wrt[1], PLAN_NONE, &options)};
  plan_value dy = whole_numbers(PLAN_F32, plan_value_shape(values[0]), false);
  plan_grad(plan_sum(plan_mul(values[0], dy)), wrt, 2, values + 1);
  values[3] = plan_sum_over(values[1], PLAN_AXES(0, 2, 3), false);
  assert_fused_is_exact(values, (size_t)PICK(3, 4));
}

static bool plan_says(const plan_entry *entry, const plan_options *options, const char *part) {
  char *description = plan_stage_text(entry, PLAN_STAGE_PLAN, options, NULL);
  bool says = strstr(description, part);
  plan_text_free(description);
  return says;
}

// Whole numbers that are stored with the channels, axis 1 of `shape`, innermost.
static plan_value channels_last(plan_dtype dtype, plan_shape shape) {
  plan_shape stored = shape, order = shape;
  for (int i = 0; i < shape.rank; i++) {
    order.dims[i] = i == 0 ? 0 : i == 1 ? shape.rank - 1 : i - 1;
    stored.dims[order.dims[i]] = shape.dims[i];
  }
  return plan_permute(plan_floor(test_random(dtype, stored, -2, 3)), order);
}

TEST_ROWS(depthwise_convolutions_slide, ON_CPU(test_setting("GRADPLAN_SEEDS", 16))) {
  start_row(row);
  plan_dtype dtype = row % 4 == 3 ? PLAN_F64 : PLAN_F32;
  int rank = (int)PICK(1, 2, 2, 2, 3);
  int64_t channels = PICK(5, 16, 27, 72, 150), longest = rank == 1 ? 3000 : rank == 2 ? 40 : 4;
  plan_shape shape = PLAN_SHAPE(any_size(3), channels), filters = PLAN_SHAPE(channels, 1);
  plan_conv_options options = {.groups = channels};
  for (int i = 0; i < rank; i++) {
    int64_t taps = i < rank - 1 ? PICK(1, 2, 3) : PICK(1, 2, 3, 3, 5, 7, 17);
    int64_t stride = PICK(1, 1, 2, 3), dilation = stride == 1 ? PICK(1, 1, 2) : 1;
    shape_append(&shape, taps * dilation + (i == rank - 1 ? 3 * stride : 0) + any_size(longest));
    shape_append(&filters, taps);
    shape_append(&options.stride, stride);
    shape_append(&options.dilation, dilation);
    shape_append(&options.padding, PICK(0, taps / 2, taps + 1));
  }
  plan_value wrt[] = {channels_last(dtype, shape), whole_numbers(dtype, filters, PICK(0, 1))};
  plan_value values[4] = {plan_conv_with(wrt[0], wrt[1], PLAN_NONE, &options)};
  plan_value dy = channels_last(dtype, plan_value_shape(values[0]));
  plan_vjp(values, &dy, 1, wrt, 2, values + 1);
  values[3] =
      plan_sum_over(values[PICK(0, 1)], rank == 1 ? PLAN_AXES(0, 2) : PLAN_AXES(0, 2, 3), false);
  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(entry, "y", values[0]);
  bool must_slide = rank > 1 && shape_count(&filters) > channels; // sequences may vary in length
  ck_assert(!must_slide || plan_says(entry, NULL, "by sliding windows"));
  assert_fused_is_exact(values, 4);
}

TEST_ROWS(short_sums_are_finished_in_registers, ON_CPU(test_setting("GRADPLAN_SEEDS", 8))) {
  start_row(row);
  bool is_depthwise = row % 2;
  int64_t outs = PICK(48, 96), ins = is_depthwise ? outs : any_size(14), taps = PICK(1, 2, 3);
  plan_conv_options options = {.stride = PLAN_SHAPE(PICK(1, 2)),
                               .padding = PLAN_SHAPE(PICK(0, 1)),
                               .groups = is_depthwise ? outs : 1};
  plan_value x = channels_last(PLAN_F32, PLAN_SHAPE(2, ins, 40 + any_size(9), 40 + any_size(9)));
  bool transposed = row % 4 > 1;
  int64_t first = transposed ? ins : outs, second = (transposed ? outs : ins) / options.groups;
  plan_value y = (transposed ? plan_conv_transpose_with : plan_conv_with)(
      x, whole_numbers(PLAN_F32, PLAN_SHAPE(first, second, taps, taps), true),
      whole_numbers(PLAN_F32, PLAN_SHAPE(outs), false), &options);
  y = plan_relu(plan_add(y, channels_last(PLAN_F32, plan_value_shape(y))));
  y = plan_permute(y, PLAN_AXES(0, 2, 3, 1));
  assert_fused_is_exact(&y, 1);
}

static plan_value any_contraction(void) {
  plan_graph *g = test_graph();
  if (PICK(0, 1)) {
    int64_t k = any_size(5000);
    return plan_matmul(plan_input(g, "a", PLAN_F32, PLAN_SHAPE(any_size(5000), k)),
                       plan_input(g, "b", PLAN_F32, PLAN_SHAPE(k, any_size(5000))));
  }
  bool suits_winograd = PICK(0, 1);
  int64_t groups = suits_winograd ? 1 : PICK(1, any_size(300));
  int64_t ins = any_size(600 / groups), outs = any_size(600 / groups);
  plan_shape filters = PLAN_SHAPE(groups * outs, ins, any_size(7), any_size(7));
  if (suits_winograd) filters = PLAN_SHAPE(outs + 15, ins += 15, 3, 3);
  plan_value wrt[] = {
      plan_input(g, "x", PLAN_F32,
                 PLAN_SHAPE(any_size(64), groups * ins, 6 + any_size(300), 6 + any_size(300))),
      PICK(0, 1) ? plan_input(g, "w", PLAN_F32, filters)
                 : plan_param(g, "w", PLAN_F32, filters, plan_init_of(PLAN_INIT_UNIFORM, 0, 1))};
  plan_conv_options options = {.stride = PLAN_SHAPE(suits_winograd ? 1 : any_size(3)),
                               .padding = PLAN_SHAPE(any_size(4) - 1),
                               .groups = groups};
  plan_value values[3] = {plan_conv_with(wrt[0], wrt[1], PLAN_NONE, &options)};
  plan_vjp(values, values, 1, wrt, 2, values + 1);
  return values[test_integer(0, 2)];
}

// Planning is quick, so this reaches far more shapes and machines than running does.
TEST(blocks_are_whole_tiles) {
  for (int trial = 0; trial < 2000; trial++) {
    test_plan_for_machine(trial);
    plan_value y = any_contraction();
    contraction c = plan_of(y, (int)PICK(0, 4, 8, 16));
    for (const con_axis *axis = c.axes; axis < c.axes + c.count; axis++)
      if (axis->block < axis->tile || (axis->block % axis->tile && axis->block != axis->extent))
        ck_abort_msg("%ld in blocks of %ld, for tiles of %ld", axis->extent, axis->block,
                     axis->tile);
    test_reset();
  }
}

// With GRADPLAN_VERIFY, each kernel's addresses are followed as it is generated. Nothing runs, so
// large tensors cost no more.
TEST_ROWS(kernels_stay_inside_their_arrays, ON_CPU(test_setting("GRADPLAN_SEEDS", 28))) {
  start_row(row);
  for (int trial = 0; trial < 20; trial++) {
    plan_value y = plan_relu(any_contraction());
    plan_entry *entry = plan_entry_new(test_graph());
    plan_output(entry, "y", y);
    if (PICK(0, 0, 1)) plan_output(entry, "sums", plan_sum_over(y, PLAN_AXES(0), false));
    plan_error err;
    char *description = plan_stage_text(entry, PLAN_STAGE_PLAN, NULL, &err);
    if (!description)
      ck_abort_msg("%s:\n%s", err.message, plan_stage_text(entry, PLAN_STAGE_GRAPH, NULL, NULL));
    plan_text_free(description);
    test_reset();
  }
}

// The bounds that the manual states.
#define WINOGRAD_ERROR 1e-5
#define SMALL_TILE_ERROR 2e-6

static double error_over_largest(test_tensor fused, test_tensor expected) {
  double largest = 0, worst = 0;
  for (int64_t i = 0; i < expected.count; i++) {
    double error = fabs(test_at(fused, i) - test_at(expected, i));
    if (isnan(error)) return INFINITY;
    largest = fmax(largest, fabs(test_at(expected, i)));
    worst = fmax(worst, error);
  }
  return worst / largest;
}

TEST_ROWS(winograd_stays_within_its_error, ON_CPU(test_setting("GRADPLAN_SEEDS", TEST_MACHINES))) {
  start_row(row);
  int64_t ins = 63 + any_size(300), outs = (row % 3 ? 63 : 200) + any_size(200),
          padding = PICK(0, 1, 1, 3);
  plan_shape shape = PLAN_SHAPE(any_size(2), ins, 12 + any_size(40), 12 + any_size(40));
  if (row % 3 == 0)
    shape = PLAN_SHAPE(1, 256, 9 - 2 * padding, 9 - 2 * padding); // too few for the larger tiles
  plan_value x = plan_relu(test_random(PLAN_F32, shape, -1, 1));
  plan_value y = plan_conv(x, "conv", outs, PLAN_SHAPE(3),
                           &(plan_conv_options){.padding = PLAN_SHAPE(padding)});
  y = plan_abs(y);
  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(entry, "y", y);
  for (int tried = 1; !plan_says(entry, NULL, "by Winograd"); tried++) {
    ck_assert_msg(tried < TEST_MACHINES, "no machine would use Winograd's form");
    test_plan_for_machine(row + tried);
  }

  plan_error err;
  plan_options options = plan_options_default();
  test_tensor expected = test_eval(y), fused;
  ASSERT_OK(test_try_eval(&y, 1, &options, &fused, &err), err);
  ck_assert_double_le(error_over_largest(fused, expected), WINOGRAD_ERROR);
}

TEST_ROWS(winograd_runs_along_one_axis, ON_CPU(test_setting("GRADPLAN_SEEDS", 16))) {
  start_row(row);
  int64_t taps = 3 + row % 10, dilation = row % 3 ? any_size(13) : 1;
  plan_shape shape = PLAN_SHAPE(any_size(2), 39 + any_size(40), 110 * dilation + any_size(500));
  plan_conv_options conv = {.dilation = PLAN_SHAPE(dilation),
                            .padding = PLAN_SHAPE(PICK(0, taps / 2 * dilation, 250))};
  plan_value x = test_random(PLAN_F32, shape, -1, 1);
  plan_value values[2] = {plan_conv(x, "conv", 57 + any_size(7), PLAN_SHAPE(taps), &conv)};
  values[1] = plan_sum_over(plan_abs(values[0]), PLAN_AXES(0, 2), false);
  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(entry, "y", values[0]);
  plan_options options = plan_options_default();
  options.vector_width = (int32_t)PICK(0, 0, 4, 16);
  ck_assert(plan_says(entry, &options, "by Winograd 4"));
  ck_assert(!plan_says(entry, &(plan_options){.no_winograd = true}, "by Winograd"));

  plan_error err;
  test_tensor expected[2], fused[2];
  test_interpret_all(values, 2, expected);
  ASSERT_OK(test_try_eval(values, 2, &options, fused, &err), err);
  for (int i = 0; i < 2; i++)
    ck_assert_double_le(error_over_largest(fused[i], expected[i]), WINOGRAD_ERROR);
}

// The matrices of the tiles that train hold short binary fractions, so whole numbers stay exact.
TEST_ROWS(winograd_trains, ON_CPU(test_setting("GRADPLAN_SEEDS", 12))) {
  start_row(row);
  bool whole = row % 2;
  int64_t ins = 23 + any_size(70), outs = 23 + any_size(70);
  plan_shape shapes[] = {PLAN_SHAPE(3 + any_size(5), ins, 11 + any_size(14), 11 + any_size(24)),
                         PLAN_SHAPE(outs, ins, 3, 3)};
  plan_conv_options conv = {.padding = PLAN_SHAPE(PICK(0, 1, 1, 3), PICK(0, 1, 2))};
  plan_value wrt[2], values[4];
  for (int i = 0; i < 2; i++)
    wrt[i] =
        whole ? whole_numbers(PLAN_F32, shapes[i], false) : test_random(PLAN_F32, shapes[i], -1, 1);
  values[0] = plan_conv_with(wrt[0], wrt[1], PLAN_NONE, &conv);
  plan_value dy = whole_numbers(PLAN_F32, plan_value_shape(values[0]), false);
  plan_vjp(values, &dy, 1, wrt, 2, values + 1);
  values[3] = plan_sum_over(values[PICK(0, 1)], PLAN_AXES(0, 2, 3), false);

  plan_error err;
  plan_options options = plan_options_default();
  options.vector_width = (int32_t)PICK(0, 0, 4, 16);
  test_tensor expected[4], fused[4];
  test_interpret_all(values, 4, expected);
  ASSERT_OK(test_try_eval(values, 4, &options, fused, &err), err);
  for (int i = 0; i < 3 + whole; i++)
    ck_assert_double_le(error_over_largest(fused[i], expected[i]), whole ? 0 : SMALL_TILE_ERROR);
}

TEST_ROWS(winograd_serves_all_three_directions, ON_CPU(2)) {
  test_plan_for_machine(1 + row); // the choice is a cost model's, so it is not left to this machine
  plan_value wrt[] = {test_random(PLAN_F32, PLAN_SHAPE(32, 48, 20, 20), -1, 1),
                      test_random(PLAN_F32, PLAN_SHAPE(48, 48, 3, 3), -1, 1)};
  plan_value values[3] = {plan_conv_with(wrt[0], wrt[1], PLAN_NONE, NULL)};
  plan_value dy = test_random(PLAN_F32, plan_value_shape(values[0]), -1, 1);
  plan_vjp(values, &dy, 1, wrt, 2, values + 1);
  for (int i = 0; i < 6; i++) {
    plan_entry *entry = plan_entry_new(test_graph());
    plan_output(entry, "y", values[i / 2]);
    plan_options options = plan_options_default();
    options.no_winograd = i % 2;
    ck_assert(plan_says(entry, &options, "by Winograd 2 x ") != options.no_winograd);
  }
}

// Weights beyond the cache under a few rows, as in decoding, are read in several streams.
TEST_ROWS_COMPILED(a_few_rows_times_large_weights, test_setting("GRADPLAN_SEEDS", 6)) {
  test_seed((uint64_t)row);
  int64_t terms = 4 * (50 + any_size(1000)), columns = 150000 / terms + any_size(200);
  plan_value x = whole_numbers(PLAN_F32, PLAN_SHAPE(any_size(6), terms), false);
  plan_value y = plan_matmul(x, whole_numbers(PLAN_F32, PLAN_SHAPE(terms, columns), true));
  assert_fused_is_exact(&y, 1);
}

TEST_ROWS(openblas_gives_the_same_products, ON_CPU(1)) {
  plan_error err;
  plan_options options = plan_options_default();
  options.use_blas = true;
  for (int transposed = 0; transposed < 4; transposed++) {
    plan_value a = whole_numbers(PLAN_F32, PLAN_SHAPE(9, 9), false),
               b = whole_numbers(PLAN_F32, PLAN_SHAPE(9, 9), false);
    plan_value y = plan_relu(
        plan_matmul(plan_transpose(a, 0, transposed & 1), plan_transpose(b, 0, transposed >> 1)));
    test_tensor fused;
    plan_status status = test_try_eval(&y, 1, &options, &fused, &err);
    if (status == PLAN_UNAVAILABLE)
      ASSERT_ERROR(err, PLAN_UNAVAILABLE, "OpenBLAS");
    else
      ASSERT_CLOSE(fused, test_eval(y), 0);
  }
}
