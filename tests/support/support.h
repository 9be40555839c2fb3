// What every test program shares. A whole test file looks like this:
//
//   #include "tests/support/support.h"
//
//   TEST_BACKENDS(add_broadcasts) {
//     plan_value x = INPUT(PLAN_F32, PLAN_SHAPE(2, 1), 10, 20);
//     plan_value y = INPUT(PLAN_F32, PLAN_SHAPE(2), 1, 2);
//     ASSERT_VALUES(test_eval(plan_add(x, y)), 11, 12, 21, 22);
//   }
//
// Tests register themselves, and each runs in a process of its own. What these functions return is
// freed when the test ends. CK_RUN_CASE=add_broadcasts runs one test, and CK_FORK=no suits a
// debugger. Check logs every ck_assert that passes, so in a long loop use ck_abort_msg.
#ifndef TESTS_SUPPORT_SUPPORT_H
#define TESTS_SUPPORT_SUPPORT_H

#include <check.h>
#include <gradplan.h>
#include <math.h>

// ---- Declaring tests ----

#define TEST(name) TEST_DECLARE(name, 1, TEST_ONCE)
// Runs once on each backend that this machine has. Check reports the turn: 0 is the interpreter.
#define TEST_BACKENDS(name) TEST_DECLARE(name, 1, TEST_EACH_BACKEND)
// Run for each `row` from 0 to count - 1: for tables of cases.
#define TEST_ROWS(name, count) TEST_DECLARE(name, count, TEST_ONCE)
#define TEST_ROWS_BACKENDS(name, count) TEST_DECLARE(name, count, TEST_EACH_BACKEND)
// The same on test_compiled_backend() alone, if this machine has it.
#define TEST_COMPILED(name) TEST_DECLARE(name, 1, TEST_COMPILED_BACKEND)
#define TEST_ROWS_COMPILED(name, count) TEST_DECLARE(name, count, TEST_COMPILED_BACKEND)

// Ends a test that cannot run here. Unless another of its tests fails, CTest then shows the program
// as skipped. The build defines TEST_SANITIZED as 1 if it has a sanitizer, and as 0 if not.
_Noreturn void test_skip(const char *reason);

// Default options with the running test's backend: PLAN_INTERP, unless it loops over the backends.
plan_options test_options(void);
// PLAN_CPU; or PLAN_CUDA if TEST_CUDA=1, under which a program runs only the tests that take a
// backend, only on that one, and fails if it is absent.
plan_backend test_compiled_backend(void);
// The integer in an environment variable, or `otherwise` if it isn't set.
int64_t test_setting(const char *name, int64_t otherwise);

// From now on, CPU plans are cut for the cores, registers and caches of machine `number`, modulo
// this count, and still run here. 0 is this machine. TEST_MACHINE sets what a test starts with.
#define TEST_MACHINES 9
void test_plan_for_machine(int64_t number);

// Zeroed memory.
void *test_alloc(size_t bytes) __attribute__((returns_nonnull));
char *test_printf(const char *format, ...) __attribute__((format(printf, 1, 2)));
// A path in the test's own temporary folder, which is removed with all that it holds.
const char *test_temp_path(const char *name);
// Sets LC_NUMERIC to a locale that writes a half as 0,5.
void test_use_decimal_comma(void);

// ---- Seeded numbers: each test starts from seed 0 ----

void test_seed(uint64_t seed);
uint64_t test_random_bits(void);
double test_uniform(double low, double high);
int64_t test_integer(int64_t least, int64_t most); // both included

// ---- Recording ----

// The test's graph.
plan_graph *test_graph(void);
// Frees the graph, its inputs' data and all that test_alloc gave. The next graph starts afresh.
void test_reset(void);

// Inputs of the test's graph, which evaluation feeds. Passes can't fold them, unlike constants.
plan_value test_input(plan_dtype dtype, plan_shape shape, const double *values, size_t count);
plan_value test_input_bytes(plan_dtype dtype, plan_shape shape, const void *data);
// Uniform in [low, high), rounded down for an integer or bool dtype.
plan_value test_random(plan_dtype dtype, plan_shape shape, double low, double high);
#define INPUT(dtype, shape, ...) test_input(dtype, shape, TEST_LIST(__VA_ARGS__))
// The feeds of those inputs, in order, for a test that calls plan_run. It may change their data.
const plan_feed *test_feeds(size_t *out_count);

// ---- Evaluating ----

typedef struct test_tensor {
  plan_dtype dtype;
  plan_shape shape;
  int64_t count;
  void *data; // row-major, in the dtype
} test_tensor;

// An element, by its row-major index.
double test_at(test_tensor tensor, int64_t index);

// These compile one plan and run it with a new state of seed 1. An error fails the test.
test_tensor test_eval(plan_value x);
void test_eval_all(const plan_value *values, size_t count, test_tensor *out_tensors);
// The same on the interpreter, whatever the test's backend.
void test_interpret_all(const plan_value *values, size_t count, test_tensor *out_tensors);
// The same with any options, or test_options() for NULL. It returns the error.
plan_status test_try_eval(const plan_value *values, size_t count, const plan_options *options,
                          test_tensor *out_tensors, plan_error *err);
// Runs a plan on test_feeds. `out_tensors` gets every output, in order.
plan_status test_run(const plan_t *plan, plan_state *state, test_tensor *out_tensors,
                     plan_error *err);

// ---- Asserting ----
//
// Numbers match if |actual - expected| <= tolerance * max(1, |expected|). An infinity matches only
// itself, and a NaN any NaN.

// The elements, in row-major order, with a tolerance that suits the dtype: 1e-5 for f32.
#define ASSERT_VALUES(tensor, ...) ASSERT_NEAR(tensor, TEST_DTYPE_TOLERANCE, __VA_ARGS__)
#define ASSERT_NEAR(tensor, tolerance, ...)                                                        \
  test_assert_values(TEST_HERE, tensor, tolerance, TEST_LIST(__VA_ARGS__))
// The same against an array of doubles.
#define ASSERT_ARRAY(tensor, tolerance, expected, count)                                           \
  test_assert_values(TEST_HERE, tensor, tolerance, expected, count)
// Two tensors of one shape.
#define ASSERT_CLOSE(actual, expected, tolerance)                                                  \
  test_assert_close(TEST_HERE, actual, expected, tolerance)
#define ASSERT_SHAPE(actual, expected) test_assert_shape(TEST_HERE, actual, expected)

// A call returned PLAN_OK. If not, shows the message of the plan_error `err`.
#define ASSERT_OK(status, err) ck_assert_msg((status) == PLAN_OK, "%s", (err).message)
// The plan_error `err` has this code, and `part` in its message.
#define ASSERT_ERROR(err, code, part) test_assert_error(TEST_HERE, &(err), code, part)
// Recording, lowering or running `x` fails in that way. A graph keeps its first error, so call
// test_reset before recording more.
#define ASSERT_FAILS(x, code, part) test_assert_fails(TEST_HERE, x, code, part)
#define ASSERT_CONTAINS(text, part) test_assert_contains(TEST_HERE, text, part)

#define TEST_DTYPE_TOLERANCE (-1.0)
bool test_numbers_match(double actual, double expected, double tolerance);

// ---- Behind the macros ----

typedef struct test_place {
  const char *file;
  int line;
} test_place;

#define TEST_HERE ((test_place){__FILE__, __LINE__})
#define TEST_LIST(...)                                                                             \
  (const double[]){__VA_ARGS__}, sizeof((const double[]){__VA_ARGS__}) / sizeof(double)

void test_assert_values(test_place place, test_tensor actual, double tolerance,
                        const double *expected, size_t count);
void test_assert_close(test_place place, test_tensor actual, test_tensor expected,
                       double tolerance);
void test_assert_shape(test_place place, plan_shape actual, plan_shape expected);
void test_assert_error(test_place place, const plan_error *err, plan_status code, const char *part);
void test_assert_fails(test_place place, plan_value x, plan_status code, const char *part);
void test_assert_contains(test_place place, const char *text, const char *part);

typedef enum test_kind { TEST_ONCE, TEST_EACH_BACKEND, TEST_COMPILED_BACKEND } test_kind;

void test_register(const TTest *test, int rows, test_kind kind);
void test_play(void (*body)(int row), int turn, test_kind kind);
void test_forget_graph(void);

#define TEST_DECLARE(name, rows, kind)                                                             \
  static void test_body_##name(int row);                                                           \
  static void test_turn_##name(int turn) { test_play(test_body_##name, turn, kind); }              \
  __attribute__((constructor)) static void test_add_##name(void) {                                 \
    static const TTest test = {#name, test_turn_##name, __FILE__, __LINE__};                       \
    test_register(&test, (int)(rows), kind);                                                       \
  }                                                                                                \
  static void test_body_##name(__attribute__((unused)) int row)

#endif
