"""A pendulum on a motor, solved by diffrax, and a controller that differentiates the solve.

`python model.py` saves both, for CMakeLists.txt to compile with no Python.
"""

import sys
from pathlib import Path
from typing import Any

import diffrax
import jax
import jax.numpy as jnp

import gradplan.jax

jax.config.update("jax_enable_x64", True)

TICK, HORIZON = 0.02, 0.3  # seconds


def slope(_time: Any, state: Any, torque: Any) -> Any:
    angle, rate = state
    return jnp.array([rate, torque - 9.81 * jnp.sin(angle) - 0.1 * rate])


def advance(state: Any, torque: Any, seconds: float = TICK) -> Any:
    term, steps = diffrax.ODETerm(slope), diffrax.PIDController(rtol=1e-8, atol=1e-8)
    solution = diffrax.diffeqsolve(
        term, diffrax.Tsit5(), 0, seconds, TICK, state, torque,
        stepsize_controller=steps, adjoint=diffrax.ForwardMode(),
    )  # fmt: skip
    return solution.ys[-1]


def control(state: Any, goal: Any) -> Any:
    """The steady torque that would reach the angle `goal` at the horizon, by Newton's method."""

    def improve(_turn: Any, torque: Any) -> Any:
        angle, gain = jax.jvp(lambda u: advance(state, u, HORIZON)[0], (torque,), (1.0,))
        return torque - (angle - goal) / gain

    return {"torque": jax.lax.fori_loop(0, 3, improve, 0.0)}


if __name__ == "__main__":
    folder = Path(sys.argv[1] if len(sys.argv) > 1 else Path(__file__).parent)
    gradplan.jax.jit(advance).save(folder / "advance.plan", jnp.zeros(2), 0.0)
    gradplan.jax.jit(control).save(folder / "control.plan", jnp.zeros(2), 0.0)
