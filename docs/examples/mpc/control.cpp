// Swings a simulated pole up and balances it, with the controller that export.cpp wrote. It links
// libgradplan_rt alone, and its ticks keep the real-time promise: no allocation, no system call.
//
// The machine is heavier than the controller believes, and gets a knock halfway.
#include "cart_pole.hpp"
#include "mpc_step.h"

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <gradplan.hpp>
#include <sys/mman.h>

namespace {

constexpr int ticks = 400, substeps = 10, ticks_a_line = 25;

struct sample {
  std::array<double, 4> state;
  double force, microseconds;
};

double tilt_of(const sample &at) { return std::remainder(at.state[1], 2 * M_PI); }

} // namespace

int main() try {
  // All that may allocate comes before the loop.
  plan_options options = plan_options_default();
  options.threads = 1;
  const gradplan::plan controller(mpc_step, options);
  const gradplan::state memory(controller);
  gradplan::runner tick(controller, memory);
  std::array<sample, ticks> log{};
  const bool locked = mlockall(MCL_CURRENT) == 0;
  const uint64_t allocations = plan_allocation_count();

  const cart_pole machine{1.1, 0.25, 0.5};
  std::array<double, 4> x{0, M_PI, 0, 0};
  for (int t = 0; t < ticks; t++) {
    double force = 0;
    const auto start = std::chrono::steady_clock::now();
    tick.run({plan_feed_of("state", PLAN_F64, PLAN_SHAPE(4), x.data())},
             {plan_fetch_of("force", PLAN_F64, PLAN_SCALAR, &force)});
    const std::chrono::duration<double, std::micro> took = std::chrono::steady_clock::now() - start;
    log[t] = {x, force, took.count()};

    for (int i = 0; i < substeps; i++) x = machine.advance(x, force, tick_seconds / substeps);
    if (t == ticks / 2) x[3] += 1.5;
  }
  const uint64_t allocated = plan_allocation_count() - allocations;

  std::printf("seconds  position    tilt   force\n");
  for (int t = 0; t < ticks; t += ticks_a_line)
    std::printf("%7.1f %9.3f %7.3f %7.2f\n", t * tick_seconds, log[t].state[0], tilt_of(log[t]),
                log[t].force);
  const bool balanced = std::abs(tilt_of(log.back())) < 0.01 && std::abs(x[0]) < 0.05;
  std::sort(log.begin(), log.end(),
            [](const sample &a, const sample &b) { return a.microseconds < b.microseconds; });
  std::printf("%s. A tick takes %.0f us, and at worst %.0f; %llu allocations; memory %s\n",
              balanced ? "Balanced" : "Not balanced", log[ticks / 2].microseconds,
              log.back().microseconds, static_cast<unsigned long long>(allocated),
              locked ? "locked" : "not locked (see ulimit -l)");
  return balanced && allocated == 0 ? 0 : 1;
} catch (const std::exception &failure) {
  std::fprintf(stderr, "error: %s\n", failure.what());
  return 1;
}
