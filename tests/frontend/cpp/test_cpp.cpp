// <gradplan.hpp>, as a user's program has it. tests/support is C, so this uses Check directly.
#include <gradplan.hpp>

#include <check.h>
#include <cmath>
#include <vector>

using namespace gradplan;

namespace {

value vector_of(plan_graph *g, std::initializer_list<double> numbers) {
  return plan_constant(g, PLAN_F64, PLAN_SHAPE(numbers.size()), numbers.begin());
}

void expect(value y, const std::vector<double> &expected, place at = place::here()) {
  plan_entry *entry = plan_entry_new(plan_value_graph(y));
  plan_output(entry, "y", plan_cast(y, PLAN_F64));
  plan_options options = plan_options_default();
  options.backend = PLAN_AUTO;
  const plan compiled(entry, options);
  std::vector<double> actual(static_cast<size_t>(plan_shape_count(y.shape())));
  runner(compiled, nullptr).run({}, {plan_fetch_of("y", PLAN_F64, y.shape(), actual.data())});
  const auto is_near = [](double a, double b) { return std::abs(a - b) < 1e-12; };
  ck_assert_msg(std::equal(actual.begin(), actual.end(), expected.begin(), expected.end(), is_near),
                "wrong values at line %d", at.line);
}

// `attempt`, which is written on the line of this call, throws an error that names that line.
template <class Attempt>
void fails(Attempt attempt, plan_status code, const char *part, place at = place::here()) {
  const graph g;
  std::string message = "nothing was thrown";
  try {
    attempt(vector_of(g, {1, 2}), vector_of(g, {1, 2, 3}));
  } catch (const error &thrown) {
    message = thrown.what();
    ck_assert_int_eq(thrown.code(), code);
    ck_assert_int_eq(thrown.where().line, at.line);
  }
  const std::string start = std::string(__FILE__) + ":" + std::to_string(at.line) + ": ";
  ck_assert_msg(message.rfind(start, 0) == 0 && message.find(part) != std::string::npos,
                "line %d: %s", at.line, message.c_str());
}

START_TEST(operators_take_values_and_numbers)
{
  const graph g;
  const value x = vector_of(g, {1, 2, 4});
  expect((2 * x - 1) / x + -x % 3, {0, -0.5, 0.75});
  expect(where((x > 1) & ~(x == 4), pow(x, 3), 0), {0, 8, 0});
  expect(concat({x <= 2, x >= 2, (x < 2) | (x != 2), (x > 0) ^ (x > 3)}),
         {1, 1, 0, 0, 1, 1, 1, 0, 1, 1, 1, 0});
  expect(stack({x[-1], sum(clamp(x, 1.5, 3)), matmul(x, x), mean(sqrt(square(x)))}),
         {4, 6.5, 21, 7.0 / 3});
  value y = x;
  y += 1;
  y *= plan_flip(x, PLAN_AXES(0));
  expect(y, {8, 6, 5});
  expect(maximum(3, x), {3, 3, 4});
  ck_assert(plan_value_is_none(value()));
}
END_TEST

START_TEST(lambdas_make_control_flow)
{
  const graph g;
  const value x = vector_of(g, {1, 2, 3}), one = x[0];
  const value eighth = scan([](value a) { return a * a; }, {x}, 3);
  expect(eighth, {1, 256, 6561});
  expect(grad(sum(eighth), {x}), {8, 1024, 17496});

  const auto step = [](auto total, auto product, auto item) {
    return std::tuple{total + item, product * item, total};
  };
  plan_scan_options backwards = plan_scan_options_default();
  backwards.reverse = true;
  const auto [total, product, before] = scan(step, {one, one}, {x}, backwards);
  expect(concat({stack({total, product}), before}), {7, 6, 6, 4, 1});

  const auto [turns, power] =
      while_loop([](value, value p) { return p < 100; },
                 [&](value n, value p) { return std::pair{n + 1, p * x[2]}; }, {one - 1, one});
  expect(stack({turns, power}), {5, 243});

  const auto halve_or_negate = [](value a, value b) {
    return cond(a > 1, [&] { return b / 2; }, [&] { return -b; });
  };
  expect(vmap(halve_or_negate, {x, x * 10}), {-10, 10, 15});
  const auto [by_x, by_one] = grad(sum(x * x) * one, {x, one});
  expect(concat({by_x, stack({by_one})}), {16, 4, 6, 14});
  expect(jacobian(x * x[1], x), {2, 1, 0, 0, 4, 0, 0, 3, 2});
}
END_TEST

// clang-format off
START_TEST(errors_name_the_callers_line) {
  fails([](value a, value b) { return a + b; }, PLAN_BAD_SHAPE, "add: shapes [2] and [3]");
  fails([](value a, value b) { return a *= b; }, PLAN_BAD_SHAPE, "mul: ");
  fails([](value a, value) { return ~a; }, PLAN_BAD_DTYPE, "not: ");
  fails([](value a, value) { return a[2]; }, PLAN_BAD_SHAPE, "select: ");
  fails([](value a, value) { return sin(a > 0); }, PLAN_BAD_DTYPE, "sin: ");
  fails([](value a, value) { return a - value(); }, PLAN_INVALID_ARGUMENT, "absent");
  fails([](value, value) { return value() - 1; }, PLAN_INVALID_ARGUMENT, "");
  fails([](value, value) { return exp(value()); }, PLAN_INVALID_ARGUMENT, "");
  fails([](value a, value) -> value { return plan_softmax(a, 1); }, PLAN_BAD_SHAPE, "softmax: ");
  fails([](value a, value b) { return stack({a, b}); }, PLAN_BAD_SHAPE, "stack: ");
  fails([](value a, value b) { return grad(a, {b}); }, PLAN_BAD_SHAPE, "grad: ");
  fails([](value a, value b) { return scan([&](value) { return b; }, {a}, 2); }, PLAN_BAD_SHAPE, "scan: ");
  fails([](value a, value b) { return vmap([&](value) { return a / b; }, {a}); }, PLAN_BAD_SHAPE, "div: ");
  fails([](value, value) { return plan(static_cast<plan_entry *>(nullptr)); }, PLAN_INVALID_ARGUMENT, "entry");
  fails([](value, value) { check([](plan_error *e) { return plan_state_copy(nullptr, e); }); }, PLAN_INVALID_ARGUMENT, "state");
}
END_TEST
// clang-format on

START_TEST(a_lambdas_own_exception_reaches_the_caller)
{
  const graph g;
  const value x = vector_of(g, {1, 2});
  const auto inner = [](value) -> value { throw std::domain_error("mine"); };
  std::string caught;
  try {
    scan([&](value a) { return vmap(inner, {a}); }, {x}, 2);
  } catch (const std::domain_error &thrown) {
    caught = thrown.what();
  }
  ck_assert_str_eq(caught.c_str(), "mine");
}
END_TEST

// A sanitizer sees whether they free.
START_TEST(owners_move_and_run)
{
  static_assert(!std::is_copy_constructible_v<plan> && std::is_nothrow_move_assignable_v<graph>);
  std::vector<plan> plans;
  {
    const graph g;
    const value step = plan_input(g, "step", PLAN_F32, PLAN_SCALAR);
    const value total =
        plan_buffer(g, "total", PLAN_F32, PLAN_SCALAR, plan_init_of(PLAN_INIT_CONSTANT, 1, 0));
    plan_entry *entry = plan_entry_new(g);
    plan_assign(entry, total, total + plan_assert(step, step > 0, "backwards"));
    plan_output(entry, "old", total);
    plan_options options = plan_options_default();
    options.backend = PLAN_AUTO;
    plans.emplace_back(entry, options);
  }
  const state totals(plans[0]);
  runner counter(plans[0], totals);
  float old = 0;
  std::string outcomes;
  for (const float step : {2.0F, -1.0F, 4.0F}) {
    try {
      counter.run({plan_feed_of("step", PLAN_F32, PLAN_SCALAR, &step)},
                  {plan_fetch_of("old", PLAN_F32, PLAN_SCALAR, &old)});
      outcomes += std::to_string(static_cast<int>(old));
    } catch (const error &thrown) {
      outcomes += thrown.code() == PLAN_ASSERTION_FAILED ? "!" : "?";
    }
  }
  ck_assert_str_eq(outcomes.c_str(), "1!3");
  const state copy(check([&](plan_error *err) { return plan_state_copy(totals, err); }));
  ck_assert_uint_eq(plan_state_count(copy), 1);
}
END_TEST

} // namespace

int main() {
  Suite *suite = suite_create("cpp");
  TCase *all = tcase_create("all");
  tcase_set_timeout(all, 120);
  for (const TTest *test :
       {operators_take_values_and_numbers, lambdas_make_control_flow, errors_name_the_callers_line,
        a_lambdas_own_exception_reaches_the_caller, owners_move_and_run})
    tcase_add_test(all, test);
  suite_add_tcase(suite, all);
  SRunner *tests = srunner_create(suite);
  srunner_run_all(tests, CK_ENV);
  const int failures = srunner_ntests_failed(tests);
  srunner_free(tests);
  return failures > 0 ? 1 : 0;
}
