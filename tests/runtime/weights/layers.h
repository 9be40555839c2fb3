// Two linear layers with large weights, "first" and "second", and the means to count bytes.
#ifndef TESTS_RUNTIME_WEIGHTS_LAYERS_H
#define TESTS_RUNTIME_WEIGHTS_LAYERS_H

#include "tests/support/support.h"

// The first weight is [WIDTH, INNER], as ONNX has it, and the second [WIDTH, INNER] as PyTorch
// does.
#define WIDTH 136
#define INNER 400
#define WEIGHT_SHAPE PLAN_SHAPE(WIDTH, INNER)
#define WEIGHT_COUNT ((int64_t)WIDTH * INNER)
#define WEIGHT_BYTES (WEIGHT_COUNT * (int64_t)sizeof(float))
#define MOST_ROWS 300

typedef struct layers {
  int64_t rows;
  plan_dtype dtype;     // of the weights; all else is f32
  const float *initial; // of both weights, or NULL for random ones
  bool trains;
} layers;

#define TEST_CPU_ROWS(name, count)                                                                 \
  static void on_cpu_##name(int row);                                                              \
  TEST_ROWS(name, count) {                                                                         \
    if (!plan_backend_available(PLAN_CPU, NULL)) test_skip("no CPU back end");                     \
    on_cpu_##name(row);                                                                            \
  }                                                                                                \
  static void on_cpu_##name(__attribute__((unused)) int row)
#define TEST_CPU(name) TEST_CPU_ROWS(name, 1)

// From "x" to "y", both [rows, WIDTH].
plan_t *layers_lower(layers model, plan_backend backend);
// With the runner if there is one. `out_y` may be NULL.
plan_status layers_try(const plan_t *plan, plan_runner *runner, plan_state *state, float *out_y,
                       plan_error *err);
test_tensor layers_run(const plan_t *plan, plan_state *state);
// The plan gives what the interpreter does on a copy of the state.
void layers_check(layers model, const plan_t *plan, plan_state *state);

// As many as a weight has, small and random.
float *layers_random_weight(void);
void layers_assert_weight(const plan_state *state, const char *name, const float *expected);
plan_state_stats stats_of(const plan_state *state);

// From now on, counts the bytes that the library holds, test_alloc's too.
void count_bytes(void);
int64_t held_bytes(void);

#endif
