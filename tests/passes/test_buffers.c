// Where values are kept: updates in place, aliases, and what is prepared ahead of a run or a loop.
#include "frontend/record.h"
#include "tests/passes/plans.h"

static plan_value barrier(plan_value x) {
  return value_of(ir_record(node_of(x)->graph, &(ir_node){OP_BARRIER, IR_INPUTS(node_of(x))}));
}

// A convolution's result is kept channels last, and an output is row-major.
TEST_COMPILED(aliases_of_one_buffer_agree_on_its_layout) {
  plan_value weight = floats(PLAN_SHAPE(8, 3, 1));
  plan_value a = plan_conv_with(floats(PLAN_SHAPE(2, 3, 5)), weight, PLAN_NONE, NULL);
  COMPILE(barrier(barrier(a)));

  ir_node *b = node_of(plan_conv_with(floats(PLAN_SHAPE(2, 3, 5)), weight, PLAN_NONE, NULL));
  ir_node *later = ir_record(b->graph, &(ir_node){OP_BARRIER, IR_INPUTS(b, node_of(weight))});
  COMPILE(plan_tanh(barrier(value_of(b))), value_of(later));
}

TEST_CPU(an_output_that_is_channels_last_is_not_copied) {
  plan_value x = floats(PLAN_SHAPE(4, 8, 20, 20)), weight = floats(PLAN_SHAPE(8, 8, 1, 1));
  plan_value y = plan_conv_with(x, weight, PLAN_NONE, NULL);
  plan_value last = plan_permute(y, PLAN_AXES(0, 2, 3, 1));
  plan_value next = plan_conv_with(y, weight, PLAN_NONE, NULL);
  ck_assert_int_eq(COMPILE(last, plan_sum(next)).stats.kernels, 2);
  COMPILE(last, last, plan_tanh(last), y, plan_permute(y, PLAN_AXES(0, 3, 2, 1)), next);
}

TEST_COMPILED(a_long_chain_of_growing_views_is_cut) {
  plan_value x = floats(PLAN_SHAPE(1));
  for (int i = 0; i < 300; i++) x = plan_pad(x, 0, i % 2, 1 - i % 2, i);
  ck_assert_int_ge(COMPILE(x).stats.kernels, 10); // in one, code generation would recurse too deep
}

// Of the pre-activation, its erf and the activation, only two values wait for the backward pass.
TEST_CPU(an_activation_keeps_its_slope_alone) {
  plan_value x = floats(PLAN_SHAPE(256, 8)), up = floats(PLAN_SHAPE(8, 512));
  plan_value down = floats(PLAN_SHAPE(512, 8)), grads[2];
  plan_value y = plan_matmul(plan_gelu(plan_matmul(x, up)), down);
  plan_grad(plan_sum(plan_square(y)), (plan_value[]){up, down}, 2, grads);
  ck_assert_int_lt(COMPILE(grads[0], grads[1]).stats.arena_bytes,
                   5 * 256 * 512 * sizeof(float) / 2);
}

// Not each block's input and result, but the sum so far.
TEST_CPU(residual_blocks_side_by_side_are_summed_as_they_end) {
  plan_value sum = PLAN_NONE;
  for (int i = 0; i < 5; i++) {
    plan_value weight = floats(PLAN_SHAPE(8, 8, 1));
    plan_value x = plan_conv_with(floats(PLAN_SHAPE(1, 8, 4096)), weight, PLAN_NONE, NULL);
    x = plan_add(x, plan_conv_with(x, weight, PLAN_NONE, NULL));
    sum = i ? plan_add(sum, x) : x;
  }
  ck_assert_int_lt(COMPILE(sum).stats.arena_bytes, 4 * 8 * 4096 * sizeof(float));
}

// ---- Random programs that update their variables ----

#define VARIABLES 4
#define MAX_VALUES 24
#define RUNS 3

// Every value is f64[2, n, n], so that any may be assigned or take another's buffer.
typedef struct program {
  int64_t n;
  plan_value position, values[MAX_VALUES];
  int count, depth;
} program;

static plan_value pick(const program *p) { return p->values[test_integer(0, p->count - 1)]; }

static void grow(program *p, int steps);

// A body uses its carried values, and whatever was recorded outside it.
static void record_body(void *context, const plan_value *args, plan_value *out_results) {
  program inner = *(const program *)context;
  inner.depth++;
  inner.count = 4;
  for (int i = 0; i < 2; i++) {
    inner.values[i] = args[i];
    inner.values[2 + i] = pick(context);
  }
  grow(&inner, 4);
  for (int i = 0; i < 2; i++) out_results[i] = pick(&inner);
}

static plan_value control(program *p, plan_value a, plan_value b) {
  plan_function body = plan_function_of(record_body, p, 2, 2);
  plan_value args[] = {a, b}, results[2];
  if (test_integer(0, 2))
    plan_scan(test_graph(), body, args, 2, test_integer(0, 3), NULL, results);
  else
    plan_cond(plan_cast(p->position, PLAN_BOOL), body, body, args, results);
  return results[test_integer(0, 1)];
}

static plan_value combine(program *p, plan_value a, plan_value b) {
  int64_t axis = test_integer(1, 2);
  plan_value halves[2];
  switch (test_integer(0, p->depth < 2 ? 13 : 11)) {
  case 0: return plan_transpose(a, 1, 2);
  case 1: return plan_tanh(plan_div(plan_matmul(a, b), number((double)p->n)));
  case 2: return plan_softmax(a, axis);
  case 3: return plan_sub(a, plan_mean_over(b, PLAN_SHAPE(axis - 1), true));
  case 4: return plan_update_at(a, axis, p->position, plan_slice(b, axis, 0, 2, 1));
  case 5: return plan_sin(plan_cumsum(a, axis));
  case 6: return barrier(a);
  case 7:
    halves[0] = plan_slice(a, axis, 1, p->n, 1);
    halves[1] = plan_slice(b, axis, 0, 1, 1);
    return plan_concat(halves, 2, axis);
  case 8:
    b = plan_permute(plan_slice(b, 0, 0, 1, 1), PLAN_SHAPE(1, 2, 0));
    return plan_div(plan_conv_with(a, b, PLAN_NONE, NULL), number((double)p->n));
  case 9: return plan_add(a, b);
  case 10: return plan_mul(a, plan_tanh(b));
  case 11: return plan_sin(a);
  default: return control(p, a, b);
  }
}

static void grow(program *p, int steps) {
  while (steps--) {
    plan_value a = pick(p), x = combine(p, a, pick(p));
    p->values[p->count++] = x;
  }
}

static plan_entry *record_program(program *p) {
  plan_shape shape = PLAN_SHAPE(2, p->n, p->n);
  p->position = INPUT(PLAN_I64, PLAN_SCALAR, 0);
  for (; p->count < VARIABLES; p->count++)
    p->values[p->count] = plan_param(test_graph(), test_printf("v%d", p->count), PLAN_F64, shape,
                                     plan_init_of(PLAN_INIT_NORMAL, 0, 1));
  p->values[p->count++] = test_random(PLAN_F64, shape, -1, 1);
  grow(p, (int)test_integer(2, 12));

  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(entry, "last", p->values[p->count - 1]);
  plan_output(entry, "any", pick(p));
  for (int i = 0; i < VARIABLES; i++)
    if (test_integer(0, 2)) plan_assign(entry, p->values[i], pick(p));
  return entry;
}

// Each run's two outputs and then its variables. The second run's position may be out of range, and
// before the third a variable is written from outside.
static void run_program(const plan_entry *entry, plan_options options, plan_shape shape,
                        test_tensor out_tensors[RUNS][2 + VARIABLES]) {
  plan_error err;
  plan_t *plan = plan_lower(entry, &options, &err);
  ck_assert_msg(plan, "%s", err.message);
  plan_state *state = plan_state_new(test_graph(), 1, &err);
  size_t feed_count;
  const plan_feed *feeds = test_feeds(&feed_count);
  for (int run = 0; run < RUNS; run++) {
    *(int64_t *)feeds[0].data = run == 1 ? shape.dims[1] : run / 2;
    if (run == 2) plan_state_write(state, "v0", PLAN_F64, shape, feeds[1].data, &err);
    bool failed = test_run(plan, state, out_tensors[run], &err) != PLAN_OK;
    if (failed) {
      ck_assert_msg(run == 1, "%s", err.message);
      memcpy(out_tensors[1], out_tensors[0], 2 * sizeof(test_tensor));
    }
    for (int i = 0; i < VARIABLES; i++) {
      int64_t count = plan_shape_count(shape);
      void *data = test_alloc((size_t)count * sizeof(double));
      ASSERT_OK(plan_state_read(state, test_printf("v%d", i), PLAN_F64, shape, data, &err), err);
      out_tensors[run][2 + i] = (test_tensor){PLAN_F64, shape, count, data};
      if (failed) ASSERT_CLOSE(out_tensors[1][2 + i], out_tensors[0][2 + i], 0);
    }
  }
  plan_state_free(state);
  plan_free(plan);
}

// UPDATE_PROGRAMS sets how many there are.
TEST_ROWS_COMPILED(updates_match_the_interpreter, test_setting("UPDATE_PROGRAMS", 30)) {
  static const int64_t sizes[] = {3, 8, 13, 37, 150};
  test_seed((uint64_t)row);
  program p = {sizes[row % 5]};
  plan_entry *entry = record_program(&p);
  test_tensor fused[RUNS][2 + VARIABLES], interpreted[RUNS][2 + VARIABLES];
  plan_options options = test_options();
  options.threads = 1 + row % 3;
  options.numerics = row % 4 == 3 ? PLAN_EXACT : PLAN_FAST;
  run_program(entry, options, PLAN_SHAPE(2, p.n, p.n), fused);
  options.backend = PLAN_INTERP;
  run_program(entry, options, PLAN_SHAPE(2, p.n, p.n), interpreted);
  for (int run = 0; run < RUNS; run++)
    for (int i = 0; i < 2 + VARIABLES; i++) ASSERT_CLOSE(fused[run][i], interpreted[run][i], 1e-7);
}
