// Random graphs give the same results fused as interpreted, forward and backward.
//
// GRADPLAN_FIRST_SEED and GRADPLAN_SEEDS choose the graphs. A graph that fails is cut down, and
// printed with its seed. If one crashes, its seed is the first plus the turn that Check reports.
#include "tests/random/generator.h"

#include "ir/type.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

#define DEFAULT_SEEDS 60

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
  plan_options options;
  run_id reference; // itself, if there is none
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

static const char *try_outputs(const generator *gen, int first, int count, int vector_width) {
  plan_value values[MAX_VALUES];
  for (int i = 0; i < count; i++) values[i] = gen->outputs.items[first + i].value;
  test_tensor *results[RUNS];
  for (run_id run = 0; run < RUNS; run++) {
    plan_options options = runs[run].options;
    options.vector_width = vector_width;
    if (!plan_backend_available(options.backend, NULL)) continue;
    plan_error err;
    results[run] = test_alloc((size_t)count * sizeof(test_tensor));
    if (test_try_eval(values, (size_t)count, &options, results[run], &err) != PLAN_OK)
      return test_printf("%s: %s", runs[run].name, err.message);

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
  plan_entry *entry = plan_entry_new(test_graph());
  for (int i = 0; i < count; i++)
    plan_output(entry, test_printf("out%d", i), gen->outputs.items[first + i].value);
  plan_options options = test_options();
  char *text = plan_stage_text(entry, &options, PLAN_STAGE_GRAPH, NULL);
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

TEST_ROWS(fused_equals_interpreted, test_setting("GRADPLAN_SEEDS", DEFAULT_SEEDS)) {
  static generator gen;
  uint64_t seed = (uint64_t)(test_setting("GRADPLAN_FIRST_SEED", 0) + row);
  int width = 4 << seed % 3, steps = generate(&gen, seed, INT_MAX);
  if (try_outputs(&gen, 0, gen.outputs.count, width)) report_failure(&gen, seed, steps, width);
}
