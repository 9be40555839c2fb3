// Exports for other CPUs, run under qemu against the interpreter: the cases of `gradplan check`,
// some that are large enough for blocks and threads, and the maths over its whole range.
#include "frontend/cli/cases.h"
#include "runtime/interp/interp.h"
#include "tests/frontend/export/linking.h"

#include <float.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static plan_error err;

static const struct {
  const char *name, *compiler, *emulator, *player;
} cpus[] = {
    {"cortex-a53", "aarch64-linux-gnu-gcc",
     "qemu-aarch64 -cpu cortex-a53 -L /usr/aarch64-linux-gnu", TEST_AARCH64_PLAYER},
#ifdef __x86_64__
    {"x86-64-v2", TEST_CC, "qemu-x86_64 -cpu Nehalem", TEST_PLAYER}, // no FMA
#endif
    // These differ from those above in their products of bytes.
    {"cortex-a76", "aarch64-linux-gnu-gcc",
     "qemu-aarch64 -cpu cortex-a76 -L /usr/aarch64-linux-gnu", TEST_AARCH64_PLAYER},
#ifdef __x86_64__
    {"haswell", TEST_CC, "qemu-x86_64 -cpu Haswell", TEST_PLAYER},
#endif
};
#define CPU_COUNT (COUNT_OF(cpus) / 2)

typedef double input_maker(void);

// Gives each input of the plan data, and writes it all to the file "in".
static plan_feed *make_inputs(const plan_t *plan, input_maker *make) {
  plan_feed *feeds = test_alloc(plan_input_count(plan) * sizeof *feeds);
  FILE *file = fopen(test_temp_path("in"), "wb");
  ck_assert(file);
  for (size_t i = 0; i < plan_input_count(plan); i++) {
    plan_tensor_info t = plan_input_info(plan, i);
    int64_t count = plan_shape_count(t.shape);
    void *data = test_alloc((size_t)count * plan_dtype_size(t.dtype));
    for (int64_t at = 0; at < count; at++) interp_store(t.dtype, data, at, (ir_scalar){make()});
    fwrite(data, plan_dtype_size(t.dtype), (size_t)count, file);
    feeds[i] = plan_feed_of(t.name, t.dtype, t.shape, data);
  }
  ck_assert_int_eq(fclose(file), 0);
  return feeds;
}

static plan_numerics numerics = PLAN_FAST;

static const char *play(int cpu, const plan_entry *entry) {
  export_as("model", entry, &(plan_options){.numerics = numerics},
            &(plan_export_options){.cpu = cpus[cpu].name});
  run_tool(1, "nm -uP model.o | grep -v ^mem");
  run_tool(0, test_printf("%s -shared model.o -o model.so && %s %s ./model.so model in out",
                          cpus[cpu].compiler, cpus[cpu].emulator, cpus[cpu].player));
  return test_read_file(test_temp_path("out"), NULL);
}

// The error is relative to the output's largest magnitude, or with `each`, to each element's.
static void compare(const char *name, test_tensor actual, test_tensor expected, bool each) {
  static const double overall[DTYPE_COUNT] = {
      [PLAN_F32] = 2e-5, [PLAN_F64] = 1e-12, [PLAN_F16] = 5e-3, [PLAN_BF16] = 4e-2};
  bool is_f32 = expected.dtype == PLAN_F32;
  double largest = 1, ulps = 4 * (is_f32 ? FLT_EPSILON : DBL_EPSILON);
  for (int64_t i = 0; i < expected.count; i++)
    if (isfinite(test_at(expected, i))) largest = fmax(largest, fabs(test_at(expected, i)));
  for (int64_t i = 0; i < expected.count; i++) {
    double a = test_at(actual, i), b = test_at(expected, i);
    double bound =
        each ? ulps * fmax(fabs(b), is_f32 ? FLT_MIN : DBL_MIN) : overall[expected.dtype] * largest;
    if (isfinite(b) ? !(fabs(a - b) <= bound) : !test_numbers_match(a, b, 0))
      ck_abort_msg("%s[%lld] is %.17g, expected %.17g", name, (long long)i, a, b);
  }
}

static void check_on(int cpu, const plan_entry *entry, input_maker *make, bool each) {
  if (TEST_SANITIZED) test_skip("qemu cannot run a sanitized program");
  need_tool(cpu % CPU_COUNT ? "qemu-x86_64" : "qemu-aarch64");
  if (access(cpus[cpu].player, X_OK) != 0) test_skip("no player was built for this CPU");
  plan_t *plan = plan_lower(entry, &(plan_options){PLAN_INTERP, PLAN_EXACT}, &err);
  ck_assert_msg(plan, "%s", err.message);
  plan_state *state = plan_state_new_for_plan(plan, 1, &err);
  const plan_feed *feeds = make_inputs(plan, make);
  const char *played = play(cpu, entry);

  size_t count = plan_output_count(plan);
  plan_fetch *fetches = test_alloc(count * sizeof *fetches);
  for (size_t i = 0; i < count; i++) {
    plan_tensor_info t = plan_output_info(plan, i);
    fetches[i] = plan_fetch_of(t.name, t.dtype, t.shape,
                               test_alloc((size_t)ir_type_bytes(&(ir_type){t.dtype, t.shape})));
  }
  for (int run = 0; run < 2; run++) {
    ASSERT_OK(plan_run(plan, state, feeds, plan_input_count(plan), fetches, count, &err), err);
    for (const plan_fetch *f = fetches; f < fetches + count; f++) {
      test_tensor expected = {f->dtype, f->shape, plan_shape_count(f->shape), f->data},
                  actual = expected;
      size_t bytes = (size_t)actual.count * plan_dtype_size(f->dtype);
      actual.data = memcpy(test_alloc(bytes), played, bytes);
      played += bytes;
      compare(f->name, actual, expected, each);
    }
  }
  plan_state_free(state);
  plan_free(plan);
}

static double near_zero(void) { return test_uniform(-1, 1); }

// Every case in f32, and then every case in the last dtype that it takes, which is f64 or bf16.
TEST_ROWS(each_case_matches, 2 * CPU_COUNT * case_count()) {
  int index = row / (2 * CPU_COUNT);
  plan_dtype dtype = row / CPU_COUNT % 2 || !case_takes(index, PLAN_F32) ? PLAN_BF16 : PLAN_F32;
  while (!case_takes(index, dtype)) dtype--;
  check_on(row % CPU_COUNT, case_record(index, test_graph(), dtype), near_zero, false);
}

// An exact plan interprets some of its steps, with the other CPU's build of the interpreter.
TEST_ROWS(exact_cases_match, CPU_COUNT *case_count()) {
  numerics = PLAN_EXACT;
  check_on(row % CPU_COUNT, case_record(row / CPU_COUNT, test_graph(), PLAN_F32), near_zero, false);
}

TEST_ROWS(products_of_bytes_match, 2 * CPU_COUNT) {
  int index = 0;
  while (strcmp(case_name(index), row / CPU_COUNT ? "quantized" : "byte_products") != 0) index++;
  check_on(CPU_COUNT + row % CPU_COUNT, case_record(index, test_graph(), PLAN_F32), near_zero,
           false);
}

static plan_value input(const char *name, plan_shape shape) {
  return plan_input(test_graph(), name, PLAN_F32, shape);
}

TEST_ROWS(larger_contractions_and_their_gradients_match, CPU_COUNT) {
  plan_value x[] = {input("a", PLAN_SHAPE(131, 300)), input("b", PLAN_SHAPE(300, 77)),
                    input("q", PLAN_SHAPE(1, 2, 70, 32)),
                    input("image", PLAN_SHAPE(2, 17, 19, 21))};
  plan_value y[] = {
      plan_tanh(plan_matmul(x[0], x[1])),
      plan_attention(x[2], plan_sin(x[2]), plan_cos(x[2]),
                     &(plan_attention_options){.causal = true}),
      plan_conv(x[3], "conv", 35, PLAN_SHAPE(3), &(plan_conv_options){.padding = PLAN_SHAPE(1)})};
  plan_entry *entry = plan_entry_new(test_graph());
  plan_value loss = plan_scalar(test_graph(), 0), grads[COUNT_OF(x)];
  for (int i = 0; i < COUNT_OF(y); i++) {
    plan_output(entry, test_printf("y%d", i), y[i]);
    loss = plan_add(loss, plan_sum(plan_sin(y[i])));
  }
  plan_grad(loss, x, COUNT_OF(x), grads);
  for (int i = 0; i < COUNT_OF(x); i++) plan_output(entry, test_printf("grad%d", i), grads[i]);
  check_on(row, entry, near_zero, false);
}

// Half are of the sizes that models meet, and half of any size.
static double any_size(void) {
  int most = test_integer(0, 1) ? 7 : 130;
  return ldexp(test_uniform(-1, 1), (int)test_integer(-most, most));
}

TEST_ROWS(the_maths_is_right_to_a_few_ulps, 2 * CPU_COUNT) {
  static const struct {
    const char *name;
    plan_value (*record)(plan_value x);
  } functions[] = {{"exp", plan_exp},     {"expm1", plan_expm1}, {"log", plan_log},
                   {"log1p", plan_log1p}, {"sin", plan_sin},     {"cos", plan_cos},
                   {"tanh", plan_tanh},   {"erf", plan_erf},     {"sqrt", plan_sqrt},
                   {"round", plan_round}, {"floor", plan_floor}};
  plan_dtype dtype = row / CPU_COUNT ? PLAN_F64 : PLAN_F32;
  plan_value x = plan_input(test_graph(), "x", dtype, PLAN_SHAPE(20001));
  plan_value y = plan_input(test_graph(), "y", dtype, PLAN_SHAPE(20001));
  plan_entry *entry = plan_entry_new(test_graph());
  for (int i = 0; i < COUNT_OF(functions); i++)
    plan_output(entry, functions[i].name, functions[i].record(x));
  plan_output(entry, "pow", plan_pow(plan_abs(x), y));
  plan_output(entry, "atan2", plan_atan2(x, y));
  plan_output(entry, "fmod", plan_fmod(x, y));
  check_on(row % CPU_COUNT, entry, any_size, true);
}
