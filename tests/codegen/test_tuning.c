// Autotuning, and the prediction for many cores. Which variant wins depends on a clock, so no test
// asks that.
#include "frontend/lower/tuning.h"
#include "tests/codegen/sizes.h"

#include <stdlib.h>
#include <string.h>

static plan_error err;

// The linker sends the library's call here. A forced variant takes the place of the timing.
static int forced = -1;
void real_choose(schedule *s, const codegen_kernels *like,
                 const plan_options *options) __asm__("__real_tuning_choose");
void forced_choose(schedule *s, const codegen_kernels *like,
                   const plan_options *options) __asm__("__wrap_tuning_choose");

void forced_choose(schedule *s, const codegen_kernels *like, const plan_options *options) {
  if (forced < 0) real_choose(s, like, options);
  for (int i = 0; forced >= 0 && i < s->blocks.items[0]->steps.count; i++)
    s->blocks.items[0]->steps.items[i]->variant = forced;
}

static plan_value noise(plan_shape shape) { return test_random(PLAN_F32, shape, -1, 1); }

static plan_value weights(plan_shape shape) {
  return plan_param(test_graph(), "w", PLAN_F32, shape, plan_init_of(PLAN_INIT_UNIFORM, -1, 1));
}

static plan_entry *entry_of(plan_value y) {
  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(entry, "y", y);
  return entry;
}

static const char *stage_of(plan_value y, plan_stage stage, const plan_options *options) {
  char *shown = plan_stage_text(entry_of(y), stage, options, &err);
  ck_assert_msg(shown, "%s", err.message);
  const char *copy = test_printf("%s", shown);
  plan_text_free(shown);
  return copy;
}

static plan_value heavy_step(int kind) {
  int64_t m = 40 + any_size(200), n = 70 + any_size(200), k = 100 + any_size(900);
  if (kind == 0) return plan_tanh(plan_matmul(noise(PLAN_SHAPE(m, k)), weights(PLAN_SHAPE(k, n))));
  if (kind == 1)
    return plan_matmul(plan_transpose(noise(PLAN_SHAPE(4 * k, m)), 0, 1),
                       noise(PLAN_SHAPE(4 * k, n)));
  plan_conv_options options = {.stride = PLAN_SHAPE(2), .padding = PLAN_SHAPE(1)};
  return plan_conv_with(noise(PLAN_SHAPE(2, m, 13, 18)), weights(PLAN_SHAPE(n, m, 3, 3)), PLAN_NONE,
                        &options);
}

TEST_ROWS(every_variant_has_the_same_bits, ON_CPU(test_setting("GRADPLAN_SEEDS", 6))) {
  start_row(row);
  test_plan_for_machine(row % 7); // the others' sizes vary
  plan_value y = heavy_step(row % 3);
  plan_options options = {PLAN_CPU, .autotune = true};
  test_tensor first, each;
  forced = 0;
  const char *plain = stage_of(y, PLAN_STAGE_KERNEL, &options);
  ASSERT_OK(test_try_eval(&y, 1, &options, &first, &err), err);
  int others = 0;
  for (forced = 1; forced < CODEGEN_VARIANTS; forced++) {
    if (strcmp(stage_of(y, PLAN_STAGE_KERNEL, &options), plain) == 0) continue;
    ASSERT_OK(test_try_eval(&y, 1, &options, &each, &err), err);
    ASSERT_CLOSE(each, first, 0);
    others++;
  }
  ck_assert_int_ge(others, 2);
}

static double predicted_speed_up(plan_value y, int cores) {
  const char *report = stage_of(y, PLAN_STAGE_TASKS, &(plan_options){PLAN_CPU, .cores = cores});
  ASSERT_CONTAINS(report, "a prediction");
  return strtod(strstr(report, "speed-up") + strlen("speed-up"), NULL);
}

TEST_ROWS(the_prediction_follows_the_tasks, ON_CPU(1)) {
  plan_value x = plan_input(test_graph(), "x", PLAN_F32, PLAN_SHAPE(2048, 2048));
  ck_assert_double_eq_tol(predicted_speed_up(plan_tanh(x), 16), 16, 0.5);
  ck_assert_double_eq_tol(predicted_speed_up(plan_tanh(x), 1), 1, 0.05);
  ck_assert_double_eq(predicted_speed_up(plan_tanh(noise(PLAN_SHAPE(8))), 16), 1);
}
