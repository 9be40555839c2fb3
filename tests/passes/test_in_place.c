// A partial update of a variable touches only that part, whatever can fail after it, and a run that
// fails still changes nothing.
#include "tests/passes/plans.h"

enum { ROWS = 4096, WIDTH = 24, CHOICES = 7 };
#define WHOLE PLAN_SHAPE(ROWS, WIDTH)
#define WHOLE_BYTES ((int64_t)sizeof(float) * ROWS * WIDTH)

static plan_value constant(int64_t value) {
  return plan_full(test_graph(), PLAN_I64, PLAN_SCALAR, (double)value);
}

// ---- Checks that ranges prove ----

// The first ones are certainly in [0, CHOICES), and the rest may not be.
enum { PROVEN = 8, INDICES = 15 };

static plan_value index_number(int row) {
  plan_value any = test_random(PLAN_I64, PLAN_SHAPE(3), 0, 2);
  plan_value best = plan_argmax_over(floats(PLAN_SHAPE(3, CHOICES)), PLAN_AXES(1), false);
  plan_value small = plan_cast(test_random(PLAN_BOOL, PLAN_SHAPE(3), 0, 2), PLAN_I64);
  switch (row) {
  case 0: return best;
  case 1: return plan_cast(plan_sub(constant(CHOICES - 1), best), PLAN_I32);
  case 2: return plan_clamp(any, constant(0), constant(CHOICES - 1));
  case 3: return plan_minimum(plan_maximum(any, constant(0)), constant(CHOICES - 1));
  case 4: return plan_and(any, constant(3));
  case 5: return plan_add(plan_mul(small, constant(3)), constant(3));
  case 6: return plan_constant(test_graph(), PLAN_I64, PLAN_SHAPE(3), (int64_t[]){6, 0, 2});
  case 7: return plan_where(plan_cast(any, PLAN_BOOL), best, small);
  case 8: return any;
  case 9:
    return plan_add(plan_argmax_over(floats(PLAN_SHAPE(3, 2)), PLAN_AXES(1), false),
                    plan_mul(any, any));
  case 10: return plan_clamp(any, constant(0), constant(CHOICES));
  case 11: return plan_clamp(any, constant(-1), constant(CHOICES - 1));
  case 12: return plan_minimum(any, constant(CHOICES - 1));
  case 13: return plan_mul(plan_sub(small, small), constant(CHOICES));
  default: // 200 wraps to -56, so the minimum is no bound
    return plan_minimum(
        plan_cast(plan_mul(plan_mul(small, plan_sub(constant(1), small)), constant(200)), PLAN_I8),
        plan_full(test_graph(), PLAN_I8, PLAN_SCALAR, 3));
  }
}

TEST_ROWS_COMPILED(a_check_goes_only_if_its_range_proves_it, INDICES) {
  const char *graph =
      COMPILE(plan_index_select(floats(PLAN_SHAPE(CHOICES)), 0, index_number(row))).graph;
  ck_assert_int_eq(!strstr(graph, "= check"), row < PROVEN);
}

// ---- Updates that are undone ----

typedef enum update { BY_UPDATE, BY_SCATTER, BY_SCATTER_ADD, BY_TWO, UPDATES } update;
typedef enum later { NOTHING_FAILS, AN_INDEX_FAILS, A_LOOP_FAILS, THE_HOST_FAILS, LATERS } later;

static plan_value updated(update how, plan_value old, plan_value position) {
  plan_value rows = floats(PLAN_SHAPE(3, WIDTH));
  if (how == BY_SCATTER || how == BY_SCATTER_ADD) { // two of the indices are equal
    plan_value offsets =
        plan_constant(test_graph(), PLAN_I64, PLAN_SHAPE(3, 1), (int64_t[]){0, 5, 0});
    plan_value index = plan_expand(plan_add(offsets, position), PLAN_SHAPE(3, WIDTH));
    return (how == BY_SCATTER ? plan_scatter : plan_scatter_add)(old, 0, index, rows);
  }
  plan_value once = plan_update_at(old, 0, position, rows);
  return how == BY_TWO ? plan_update_at(once, 0, plan_add(position, constant(2)), plan_neg(rows))
                       : once;
}

static void look_up(void *context, const plan_value *args, plan_value *out_results) {
  out_results[0] = plan_index_select(*(const plan_value *)context, 0, plan_cast(args[0], PLAN_I64));
}

static bool refuse_large(void *context, const plan_feed *args, const plan_fetch *results,
                         plan_error *err) {
  (void)context, (void)err;
  float x = *(const float *)args[0].data;
  *(float *)results[0].data = x;
  return x < CHOICES;
}

// Reads the updated variable, and fails if `choice` is not below CHOICES.
static plan_value use(later how, plan_value values, plan_value position, plan_value choice) {
  plan_value seen = plan_sum(plan_slice_at(values, 0, position, 8));
  if (how == NOTHING_FAILS)
    return plan_index_select(
        floats(PLAN_SHAPE(WIDTH)), 0,
        plan_argmax_over(plan_slice_at(values, 0, position, 1), PLAN_AXES(1), false));
  plan_value table = test_random(PLAN_F32, PLAN_SHAPE(CHOICES), 0, 1);
  plan_value index = plan_reshape(plan_add(plan_mul(seen, number(0)), choice), PLAN_SHAPE(1)),
             result = PLAN_NONE;
  if (how == AN_INDEX_FAILS) look_up(&table, &index, &result);
  if (how == A_LOOP_FAILS)
    plan_scan(test_graph(), plan_function_of(look_up, &table, 1, 1), &index, 1, 2, NULL, &result);
  plan_tensor_info one = {NULL, PLAN_F32, PLAN_SHAPE(1)};
  if (how == THE_HOST_FAILS)
    plan_custom(test_graph(), &(plan_custom_op){"refuse", refuse_large, NULL, 1, 1, &one}, &index,
                &result);
  return plan_add(result, seen);
}

static test_tensor read_whole(const plan_state *state) {
  test_tensor t = {PLAN_F32, WHOLE, (int64_t)ROWS * WIDTH, test_alloc(WHOLE_BYTES)};
  plan_error err;
  ASSERT_OK(plan_state_read(state, "x", PLAN_F32, WHOLE, t.data, &err), err);
  return t;
}

TEST_ROWS_COMPILED(only_the_part_is_copied_and_a_failed_run_changes_nothing, (int)UPDATES *LATERS) {
  later then = (later)(row / UPDATES);
  plan_value choice = INPUT(PLAN_F32, PLAN_SCALAR, 0);
  plan_value x =
      plan_buffer(test_graph(), "x", PLAN_F32, WHOLE, plan_init_of(PLAN_INIT_UNIFORM, -1, 1));
  plan_value at = plan_buffer(test_graph(), "at", PLAN_I64, PLAN_SCALAR, (plan_init){0});
  plan_value values = updated((update)(row % UPDATES), x, at);
  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(entry, "y", use(then, values, at, choice));
  plan_assign(entry, x, values);
  plan_assign(entry, at, plan_add(at, constant(4)));

  plan_error err;
  plan_options options[] = {test_options(), {PLAN_INTERP}};
  plan_t *plans[2];
  plan_state *states[2];
  for (int i = 0; i < 2; i++) {
    plans[i] = plan_lower(entry, &options[i], &err);
    ck_assert_msg(plans[i], "%s", err.message);
    states[i] = plan_state_new(test_graph(), 1, &err);
  }
  ck_assert_int_lt(plan_get_stats(plans[0]).arena_bytes, WHOLE_BYTES / 100);
  ASSERT_LACKS(plan_describe(plans[0]), "copy: f32[4096");

  size_t feed_count;
  float *fed = (float *)test_feeds(&feed_count)[0].data;
  for (int run = 0; run < 5; run++) {
    bool fails = then != NOTHING_FAILS && run % 2;
    *fed = fails ? CHOICES : 1;
    test_tensor before = read_whole(states[0]), y[2];
    for (int i = 0; i < 2; i++)
      ck_assert_int_eq(test_run(plans[i], states[i], &y[i], &err) != PLAN_OK, fails);
    ASSERT_CLOSE(read_whole(states[0]), fails ? before : read_whole(states[1]), fails ? 0 : 1e-6);
    if (!fails) ASSERT_CLOSE(y[0], y[1], 1e-4);
  }
  for (int i = 0; i < 2; i++) {
    plan_state_free(states[i]);
    plan_free(plans[i]);
  }
}
