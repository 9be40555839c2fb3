// The program of docs/cpp.md, with the installed <gradplan.hpp>.
#include <cmath>
#include <gradplan.hpp>

using namespace gradplan;

// Small swings go as x0 cos(t sqrt(stiffness)), of which this is the derivative at t = 10.
int main() try {
  const graph g;
  const value x0 = plan_input(g, "x0", PLAN_F64, PLAN_SCALAR);
  const value stiffness = plan_input(g, "stiffness", PLAN_F64, PLAN_SCALAR);
  const auto step = [&](value x, value v) {
    v -= 0.01 * stiffness * sin(x);
    return std::array{x + 0.01 * v, v};
  };
  const auto [x, v] = scan(step, {x0, 0 * x0}, 1000);

  plan_entry *entry = plan_entry_new(g);
  plan_output(entry, "slope", grad(x, {stiffness}));
  const plan pendulum(entry);

  const double start = 1e-3, one = 1;
  double slope = 0;
  runner(pendulum, nullptr)
      .run({plan_feed_of("x0", PLAN_F64, PLAN_SCALAR, &start),
            plan_feed_of("stiffness", PLAN_F64, PLAN_SCALAR, &one)},
           {plan_fetch_of("slope", PLAN_F64, PLAN_SCALAR, &slope)});
  return std::abs(slope / (-5 * start * std::sin(10)) - 1) < 0.02 ? 0 : 1;
} catch (const std::exception &) {
  return 2;
}
