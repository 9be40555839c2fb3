// A pole hinged on a cart that a force pushes. The controller's model and the simulated machine
// both use these equations: one with gradplan::value for T, and the other with double.
#ifndef CART_POLE_HPP
#define CART_POLE_HPP

#include <array>
#include <cmath>

constexpr double tick_seconds = 0.04, most_force = 20, gravity = 9.81;

struct cart_pole {
  double cart_mass = 1, pole_mass = 0.2, pole_length = 0.5;

  // The state is the cart's position, the pole's angle from upright, and the speed of each.
  template <class T>
  std::array<T, 4> advance(const std::array<T, 4> &state, T force, double seconds) const {
    using std::cos;
    using std::sin;
    const auto [position, angle, speed, spin] = state;
    const T s = sin(angle), c = cos(angle);
    const T push = (force + pole_mass * s * (pole_length * spin * spin - gravity * c)) /
                   (cart_mass + pole_mass * s * s);
    const T new_speed = speed + seconds * push;
    const T new_spin = spin + seconds * (gravity * s - push * c) / pole_length;
    return {position + seconds * new_speed, angle + seconds * new_spin, new_speed, new_spin};
  }
};

#endif
