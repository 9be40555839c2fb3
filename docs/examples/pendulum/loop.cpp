// Lifts a simulated pendulum and holds it, with the two functions that model.py saved. It links
// libgradplan_rt alone, and its loop allocates nothing.
#include "advance.h"
#include "control.h"

#include <array>
#include <cmath>
#include <cstdio>
#include <gradplan.hpp>

int main() try {
  plan_options options = plan_options_default();
  options.threads = 1;
  const gradplan::plan machine(advance, options), controller(control, options);
  const gradplan::state no_variables(machine);
  gradplan::runner simulate(machine, no_variables), decide(controller, no_variables);
  const uint64_t allocations = plan_allocation_count();

  const double goal = 2;
  std::array<double, 2> state{}, next{};
  double torque = 0;
  for (int tick = 0; tick < 200; tick++, state = next) {
    const plan_feed now = plan_feed_of("state", PLAN_F64, PLAN_SHAPE(2), state.data());
    decide.run({now, plan_feed_of("goal", PLAN_F64, PLAN_SCALAR, &goal)},
               {plan_fetch_of("result['torque']", PLAN_F64, PLAN_SCALAR, &torque)});
    simulate.run({now, plan_feed_of("torque", PLAN_F64, PLAN_SCALAR, &torque)},
                 {plan_fetch_of("result", PLAN_F64, PLAN_SHAPE(2), next.data())});
  }

  const uint64_t allocated = plan_allocation_count() - allocations;
  std::printf("angle %.4f, held by a torque of %.4f; %llu allocations\n", state[0], torque,
              static_cast<unsigned long long>(allocated));
  return std::abs(state[0] - goal) < 1e-4 && allocated == 0 ? 0 : 1;
} catch (const std::exception &failure) {
  std::fprintf(stderr, "error: %s\n", failure.what());
  return 1;
}
