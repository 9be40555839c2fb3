// Random nests of scan, cond, remat and vmap against the same programs written out flat. They mix
// what hand-written tests rarely do: args that go unused, repeat or swap, and results that are
// captured values or constants. GRADPLAN_PROGRAMS sets how many are tried on the interpreter.
#include "ir/base/map.h"
#include "tests/frontend/transforms/shorthand.h"

enum { WIDTH = 3, TURNS = 3, MAX_VALUES = 64 };

// Every value is an f64[2,2]. What a program records follows from its seed alone.
typedef struct program {
  uint64_t seed;
  int depth;
  bool flat;
  plan_value values[MAX_VALUES]; // those in sight
  int count;
} program;

static int draw(program *p, int choices) {
  p->seed = hash_mix(p->seed, 1);
  return (int)(p->seed % (uint64_t)choices);
}

// Favours recent values, so that most of a program is live.
static plan_value pick(program *p) {
  int back = draw(p, 3) ? draw(p, WIDTH) : draw(p, p->count);
  return p->values[p->count - 1 - back];
}

static program inner_program(program *p) {
  program inner = *p;
  inner.seed = (uint64_t)draw(p, INT32_MAX);
  inner.depth--;
  return inner;
}

static void record_program(void *context, const plan_value *in, plan_value *out);

static plan_function function_of(program *p) {
  return plan_function_of(record_program, p, WIDTH, WIDTH);
}

static plan_value random_stack(program *p) {
  plan_value slices[TURNS];
  for (int i = 0; i < TURNS; i++) slices[i] = pick(p);
  return plan_stack(slices, TURNS, 0);
}

// Weighs the slices unevenly, so that their order matters.
static plan_value blend(plan_value stack) {
  return plan_mean_over(plan_cumsum(stack, 0), PLAN_AXES(0), false);
}

static void unroll(program *step, const plan_value *args, int carried, bool reverse,
                   plan_value *out) {
  plan_value results[WIDTH], slices[WIDTH][TURNS];
  for (int i = 0; i < carried; i++) results[i] = args[i];
  for (int turn = 0; turn < TURNS; turn++) {
    int at = reverse ? TURNS - 1 - turn : turn;
    for (int i = carried; i < WIDTH; i++) results[i] = plan_select(args[i], 0, at);
    record_program(step, results, results);
    for (int i = carried; i < WIDTH; i++) slices[i][at] = results[i];
  }
  for (int i = 0; i < WIDTH; i++)
    out[i] = i < carried ? results[i] : plan_stack(slices[i], TURNS, 0);
}

static void add_loop(program *p, plan_value *args) {
  int carried = draw(p, WIDTH + 1);
  plan_scan_options options = {.reverse = draw(p, 2)};
  options.remat = draw(p, 2);
  for (int i = carried; i < WIDTH; i++) args[i] = random_stack(p);
  program step = inner_program(p);
  if (p->flat)
    unroll(&step, args, carried, options.reverse, args);
  else if (carried == 0)
    plan_vmap(function_of(&step), args, args);
  else
    plan_scan(test_graph(), function_of(&step), args, (size_t)carried, TURNS, &options, args);
  for (int i = carried; i < WIDTH; i++) args[i] = blend(args[i]);
}

static void add_branch(program *p, plan_value *args) {
  plan_value condition = plan_gt(plan_sum(pick(p)), number(0.1)), others[WIDTH];
  program yes = inner_program(p), no = inner_program(p);
  if (!p->flat) {
    plan_cond(condition, function_of(&yes), function_of(&no), args, args);
    return;
  }
  record_program(&no, args, others);
  record_program(&yes, args, args);
  for (int i = 0; i < WIDTH; i++) args[i] = plan_where(condition, args[i], others[i]);
}

static void add_remat(program *p, plan_value *args) {
  program f = inner_program(p);
  if (p->flat)
    record_program(&f, args, args);
  else
    plan_remat(function_of(&f), args, args);
}

static void add_statement(program *p) {
  plan_value v[WIDTH];
  for (int i = 0; i < WIDTH; i++) v[i] = pick(p);
  switch (draw(p, p->depth > 0 ? 9 : 5)) {
  case 0: v[2] = plan_tanh(plan_matmul(v[0], v[1])); break;
  case 1: v[2] = plan_sin(plan_linear_with(v[0], v[1], PLAN_NONE)); break;
  case 2: v[2] = plan_sin(plan_add(plan_mul(v[0], v[1]), v[2])); break;
  case 3: v[2] = plan_mul(plan_softmax(v[0], 1), plan_stop_gradient(v[1])); break;
  case 4: v[2] = plan_full(test_graph(), PLAN_F64, PLAN_SHAPE(2, 2), 0.5); break;
  case 5: add_branch(p, v); break;
  case 6: add_remat(p, v); break;
  default: add_loop(p, v); break;
  }
  for (int i = 0; i < WIDTH; i++) p->values[p->count++] = v[i];
}

static void record_program(void *context, const plan_value *in, plan_value *out) {
  program p = *(const program *)context;
  for (int i = 0; i < WIDTH; i++) p.values[p.count++] = in[i];
  for (int i = 0; i < 3; i++) add_statement(&p);
  for (int i = 0; i < WIDTH; i++) out[i] = pick(&p);
}

// The loss, its gradients, the gradients of their sum of sines, and a tangent, in one vector.
static plan_value summary(uint64_t seed, bool flat, const plan_value *x) {
  program p = {seed, 2, flat};
  plan_value y[WIDTH], first[WIDTH], second[WIDTH], tangent;
  record_program(&p, x, y);
  plan_value loss = dot(y[0], plan_cos(y[1]));
  plan_grad(loss, x, WIDTH, first);
  plan_value gradients = plan_stack(first, WIDTH, 0);
  plan_grad(plan_sum(plan_sin(gradients)), x, WIDTH, second);
  plan_jvp(&y[2], 1, x, (plan_value[]){x[1], x[2]}, 2, &tangent);
  return plan_concat(
      VALUES(y[0], first[0], first[1], first[2], second[0], second[1], second[2], tangent), 8, 0);
}

TEST_BACKENDS(nested_control_flow_matches_the_flat_program) {
  bool compiles = test_options().backend != PLAN_INTERP;
  for (int64_t seed = 1, last = compiles ? 6 : test_setting("GRADPLAN_PROGRAMS", 100); seed <= last;
       seed++) {
    plan_value x[WIDTH];
    for (int i = 0; i < WIDTH; i++) x[i] = random_f64(PLAN_SHAPE(2, 2));
    plan_value flat = summary((uint64_t)seed, true, x);
    test_tensor expected, actual = test_eval(summary((uint64_t)seed, false, x));
    plan_error err;
    ASSERT_OK(test_try_eval(&flat, 1, &(plan_options){PLAN_INTERP}, &expected, &err), err);
    for (int64_t i = 0; i < expected.count; i++)
      if (!test_numbers_match(test_at(actual, i), test_at(expected, i), 1e-7))
        ck_abort_msg("program %d, element %d: got %g, expected %g", (int)seed, (int)i,
                     test_at(actual, i), test_at(expected, i));
    test_reset();
  }
}
