// Random graphs give the same results fused as interpreted, forward and backward.
//
// GRADPLAN_FIRST_SEED and GRADPLAN_SEEDS choose the graphs. A graph that fails is cut down, and
// printed with its seed. If one crashes, its seed is the first plus the turn that Check reports.
#include "tests/random/generator.h"

#include "ir/type.h"
#include "passes/schedule/steps.h"
#include "tests/support/machines.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

#define DEFAULT_SEEDS 60

// The linker sends the library's call here, so that small graphs compute values again too.
static int forced_effort;
const ir_graph *real_recompute(const schedule *s, int effort) __asm__("__real_steps_recompute");
const ir_graph *forced_recompute(const schedule *s, int effort) __asm__("__wrap_steps_recompute");

const ir_graph *forced_recompute(const schedule *s, int effort) {
  return real_recompute(s, effort + forced_effort);
}

// ---- Comparing. Each gives NULL, or what is wrong. ----

static const char *compare_bits(test_tensor actual, test_tensor expected) {
  size_t size = plan_dtype_size(actual.dtype);
  for (int64_t i = 0; i < actual.count; i++)
    if (memcmp((char *)actual.data + i * size, (char *)expected.data + i * size, size) != 0)
      return test_printf("element %lld is %a, expected the bits of %a", (long long)i,
                         test_at(actual, i), test_at(expected, i));
  return NULL;
}

// Errors are measured against the tensor's largest element, since sums may cancel.
static const char *compare_numbers(test_tensor actual, test_tensor expected, double tolerance) {
  if (!dtype_is_float(actual.dtype)) return compare_bits(actual, expected);
  double scale = 1;
  for (int64_t i = 0; i < actual.count; i++) scale = fmax(scale, fabs(test_at(expected, i)));
  for (int64_t i = 0; i < actual.count; i++)
    if (!(fabs(test_at(actual, i) - test_at(expected, i)) <= tolerance * scale))
      return test_printf("element %lld is %.9g, expected %.9g within %.3g", (long long)i,
                         test_at(actual, i), test_at(expected, i), tolerance * scale);
  return NULL;
}

static const char *compare_rounded(const generator *gen, int output, test_tensor actual,
                                   test_tensor expected) {
  static const double tolerances[DTYPE_COUNT] = {
      [PLAN_F32] = 1e-4, [PLAN_F64] = 1e-11, [PLAN_F16] = 0.03, [PLAN_BF16] = 0.2};
  bool is_gradient = output >= gen->forward_count;
  if (is_gradient && gen->gradients_may_jump) return NULL;
  double tolerance = tolerances[gen->dtype] * (is_gradient ? 3 : 1);
  return compare_numbers(actual, expected, gen->outputs.items[output].exact ? 0 : tolerance);
}

// ---- Trying a graph ----

typedef enum run_id { INTERPRETED, FUSED, TWO_THREADS, FIVE_THREADS, PLAIN, EXACT, RUNS } run_id;

static const struct {
  const char *name;
  plan_options options; // PLAN_CPU stands for the test's backend
  run_id reference;     // itself, if there is none
} runs[RUNS] = {
    [INTERPRETED] = {"interpreted", {PLAN_INTERP}, INTERPRETED},
    [FUSED] = {"fused", {PLAN_CPU, .threads = 1}, INTERPRETED},
    [TWO_THREADS] = {"2 threads, no reuse",
                     {PLAN_CPU, .threads = 2, .no_memory_reuse = true},
                     FUSED},
    [FIVE_THREADS] = {"5 threads", {PLAN_CPU, .threads = 5}, FUSED},
    [PLAIN] = {"interpreted, exact", {PLAN_INTERP, PLAN_EXACT}, PLAIN},
    [EXACT] = {"exact", {PLAN_CPU, PLAN_EXACT, .threads = 2}, PLAIN},
};

static plan_entry *entry_of(const known_value *outputs, int count) {
  plan_entry *entry = plan_entry_new(test_graph());
  for (int i = 0; i < count; i++)
    if (outputs[i].variable.handle)
      plan_assign(entry, outputs[i].variable, outputs[i].value);
    else
      plan_output(entry, test_printf("out%d", i), outputs[i].value);
  return entry;
}

static test_tensor read_variable(const plan_state *state, plan_value variable) {
  test_tensor t = {plan_value_dtype(variable), plan_value_shape(variable), count_of(variable)};
  t.data = test_alloc((size_t)t.count * plan_dtype_size(t.dtype));
  plan_error err;
  ASSERT_OK(plan_state_read(state, plan_variable_name(variable), t.dtype, t.shape, t.data, &err),
            err);
  return t;
}

// The outputs' tensors after one run, or NULL.
static test_tensor *evaluate(const known_value *outputs, int count, const plan_options *options,
                             plan_error *err) {
  test_tensor *tensors = test_alloc(2 * (size_t)count * sizeof *tensors),
              *fetched = tensors + count;
  plan_t *plan = plan_lower(entry_of(outputs, count), options, err);
  plan_state *state = plan ? plan_state_new_for_plan(plan, 1, err) : NULL;
  bool ran = state && test_run(plan, state, fetched, err) == PLAN_OK;
  for (int i = 0; ran && i < count; i++)
    tensors[i] =
        outputs[i].variable.handle ? read_variable(state, outputs[i].variable) : *fetched++;
  plan_state_free(state);
  plan_free(plan);
  return ran ? tensors : NULL;
}

static const char *try_outputs(const generator *gen, int first, int count, int vector_width) {
  test_tensor *results[RUNS];
  // The later runs are about promises that only the CPU makes.
  run_id end = test_compiled_backend() == PLAN_CPU ? RUNS : FIVE_THREADS;
  for (run_id run = 0; run < end; run++) {
    plan_options options = runs[run].options;
    if (options.backend == PLAN_CPU) options.backend = test_compiled_backend();
    options.vector_width = vector_width;
    plan_error err;
    results[run] = evaluate(gen->outputs.items + first, count, &options, &err);
    if (!results[run]) return test_printf("%s: %s", runs[run].name, err.message);

    for (int i = 0; runs[run].reference != run && i < count; i++) {
      test_tensor actual = results[run][i], expected = results[runs[run].reference][i];
      const char *fault = run == FUSED ? compare_rounded(gen, first + i, actual, expected)
                                       : compare_bits(actual, expected);
      if (fault) return test_printf("%s: in out%d, %s", runs[run].name, i, fault);
    }
  }
  return NULL;
}

static void print_outputs(const generator *gen, int first, int count) {
  plan_options options = test_options();
  char *text = plan_stage_text(entry_of(gen->outputs.items + first, count), PLAN_STAGE_GRAPH,
                               &options, NULL);
  fprintf(stderr, "%s\n", text ? text : "(the graph has failed)");
  plan_text_free(text);
}

// Finds the fewest steps that fail, and then the shortest run of outputs that it can.
static void report_failure(generator *gen, uint64_t seed, int steps, int width) {
  for (int fewer = 1; fewer <= steps; fewer++) {
    generate(gen, seed, fewer);
    if (try_outputs(gen, 0, gen->outputs.count, width)) break;
  }
  int first = 0, count = gen->outputs.count;
  while (count > 1 && try_outputs(gen, first, count - 1, width)) count--;
  while (count > 1 && try_outputs(gen, first + 1, count - 1, width)) first++, count--;
  const char *fault = try_outputs(gen, first, count, width);
  fprintf(stderr, "seed %llu:\n", (unsigned long long)seed);
  print_outputs(gen, first, count);
  ck_abort_msg("seed %llu, %s, width %d, made by%s: %s", (unsigned long long)seed,
               plan_dtype_name(gen->dtype), width, gen->story, fault ? fault : "fails at times");
}

TEST_ROWS_COMPILED(fused_equals_interpreted, test_setting("GRADPLAN_SEEDS", DEFAULT_SEEDS)) {
  static generator gen;
  uint64_t seed = (uint64_t)(test_setting("GRADPLAN_FIRST_SEED", 0) + row);
  test_plan_for_machine((int64_t)seed);
  forced_effort = (int)(seed % 2 * (1 + seed / 2 % PASSES_MOST_EFFORT));
  int width = 4 << seed % 3, steps = generate(&gen, seed, INT_MAX);
  if (try_outputs(&gen, 0, gen.outputs.count, width)) report_failure(&gen, seed, steps, width);
}

// Few of the machines above are ones that codegen/x86/ compiles for.
TEST_ROWS_COMPILED(x86_equals_llvm, test_setting("GRADPLAN_SEEDS", DEFAULT_SEEDS) / 6) {
  static const int machines[] = {0, TEST_SMALL_AVX2, 0, TEST_SMALL_AVX2_ANY_SIZE};
  static generator gen;
  if (test_compiled_backend() != PLAN_CPU) return;
  int64_t seed = test_setting("GRADPLAN_FIRST_SEED", 0) + row;
  test_plan_for_machine(machines[seed % COUNT_OF(machines)]);
  generate(&gen, (uint64_t)seed, INT_MAX);
  test_tensor *results[2];
  for (int by_llvm = 0; by_llvm < 2; by_llvm++) {
    plan_error err;
    test_use_only_llvm(by_llvm);
    results[by_llvm] = evaluate(gen.outputs.items, gen.outputs.count,
                                &(plan_options){PLAN_CPU, .no_cache = true}, &err);
    ck_assert_msg(results[by_llvm], "seed %lld: %s", (long long)seed, err.message);
  }
  for (int i = 0; i < gen.outputs.count; i++) {
    const char *fault = compare_bits(results[0][i], results[1][i]);
    ck_assert_msg(!fault, "seed %lld: in out%d, %s", (long long)seed, i, fault);
  }
}
