// Model-predictive control of a cart-pole: records one tick of the controller, and exports it as
// mpc_step.o and mpc_step.h for control.cpp.
//
//   mpc_export [CPU]
//
// A tick improves the plan for the next two seconds by iterative LQR, and gives its first force.
// The rest of the plan stays in the state, for the next tick to start from.
#include "cart_pole.hpp"

#include <cstdio>
#include <gradplan.hpp>

using namespace gradplan;

namespace {

constexpr int64_t horizon = 50, iterations = 3;
constexpr double force_weight = 0.01;

value step(value x, value force) {
  const auto [position, angle, speed, spin] =
      cart_pole{}.advance<value>({x[0], x[1], x[2], x[3]}, force, tick_seconds);
  return stack({position, angle, speed, spin});
}

// A tick costs half of the squares of these, and of the weighted force.
value errors(value x) {
  return stack({x[0], 2 * sin(x[1]), 2 * (1 - cos(x[1])), 0.3 * x[2], 0.1 * x[3]});
}

// The backward pass. The cost from a state on is near p'dx + dx'P dx / 2, and the best change of
// force is then nudge + gain'dx. Gives those two for each tick.
auto policy_along(value states, value forces) {
  const auto back = [](value slope, value curvature, value x, value force) {
    const value next = step(x, force), e = errors(x);
    const value a = jacobian(next, x), b = jacobian(next, force), de = jacobian(e, x);
    const value pa = matmul(curvature, a), cross = matmul(b, pa);
    const value stiffness = force_weight + matmul(b, matmul(curvature, b));
    const value nudge = -(force_weight * force + matmul(b, slope)) / stiffness;
    const value gain = -cross / stiffness;
    const value own = matmul(plan_transpose(de, 0, 1), de) + matmul(plan_transpose(a, 0, 1), pa);
    return std::array{matmul(e, de) + matmul(slope, a) + nudge * cross,
                      own + plan_unsqueeze(cross, 1) * gain, nudge, gain};
  };
  plan_graph *g = plan_value_graph(states);
  plan_scan_options backwards = plan_scan_options_default();
  backwards.reverse = true;
  const auto [slope, curvature, nudges, gains] = scan(
      back, {plan_full(g, PLAN_F64, PLAN_SHAPE(4), 0), plan_full(g, PLAN_F64, PLAN_SHAPE(4, 4), 0)},
      {states, forces}, backwards);
  return std::array{nudges, gains};
}

// The forward pass. Follows the policy from `start` with several sizes of nudge side by side, and
// gives the states and forces of the cheapest.
auto follow(value start, value states, value forces, value nudges, value gains) {
  const auto attempt = [&](value size) {
    const auto tick = [&](value x, value old_x, value old_force, value nudge, value gain) {
      const value force =
          clamp(old_force + size * nudge + matmul(gain, x - old_x), -most_force, most_force);
      return std::array{step(x, force), x, force,
                        sum(square(errors(x))) + force_weight * force * force};
    };
    const auto [last, xs, us, costs] = scan(tick, {start}, {states, forces, nudges, gains});
    return std::array{xs, us, sum(costs)};
  };
  constexpr std::array sizes{1.0, 0.4, 0.1, 0.0};
  plan_graph *g = plan_value_graph(start);
  const auto [xs, us, costs] =
      vmap(attempt, {plan_constant(g, PLAN_F64, PLAN_SHAPE(sizes.size()), sizes.data())});
  const value order = plan_argsort(costs, 0, false); // unlike argmin, it puts a NaN last
  return std::array<value, 2>{plan_index_select(xs, 0, order[0]),
                              plan_index_select(us, 0, order[0])};
}

plan_entry *record_tick(plan_graph *g) {
  const value measured = plan_input(g, "state", PLAN_F64, PLAN_SHAPE(4));
  const value start = plan_assert(measured, plan_is_finite(measured), "a sensor has failed");
  const auto remembered = [g](const char *name, plan_shape shape, double at_first) -> value {
    return plan_buffer(g, name, PLAN_F64, shape, plan_init_of(PLAN_INIT_CONSTANT, at_first, 0));
  };
  // A pole that hangs still is in balance too, so the first guess is a small push.
  const list<4> old = {
      remembered("states", PLAN_SHAPE(horizon, 4), 0), remembered("forces", PLAN_SHAPE(horizon), 1),
      remembered("nudges", PLAN_SHAPE(horizon), 0), remembered("gains", PLAN_SHAPE(horizon, 4), 0)};
  const auto improve = [&](value states, value forces, value nudges, value gains) {
    const auto [xs, us] = follow(start, states, forces, nudges, gains);
    const auto [new_nudges, new_gains] = policy_along(xs, us);
    return std::array{xs, us, new_nudges, new_gains};
  };
  const auto improved = scan(improve, old, iterations);

  plan_entry *entry = plan_entry_new(g);
  plan_output(entry, "force", improved[1][0]);
  for (size_t i = 0; i < improved.size(); i++) {
    const value later = plan_slice(improved[i], 0, 1, horizon, 1);
    plan_assign(entry, old[i], plan_pad_edges(later, 0, 0, 1, PLAN_PAD_REPLICATE));
  }
  return entry;
}

} // namespace

int main(int argc, char **argv) try {
  const graph g;
  const plan_entry *entry = record_tick(g);
  plan_options options = plan_options_default();
  options.assume_finite = true; // most elements of the Jacobians' seeds are zeros
  plan_export_options how = plan_export_options_default();
  how.cpu = argc > 1 ? argv[1] : "native";
  how.cores = 1;
  check([&](plan_error *err) { return plan_export(entry, "mpc_step.o", &options, &how, err); });
  return 0;
} catch (const std::exception &failure) {
  std::fprintf(stderr, "error: %s\n", failure.what());
  return 1;
}
