"""The suite `science` in JAX. ../suites/science.c says what each case is."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.linalg import cho_solve, solve_triangular
from protocol import Array, Tensors

State = tuple[Array, ...]


def rk4(f: Callable[[Array], Array], x: Array, dt: float) -> Array:
    k1 = f(x)
    k2 = f(x + dt / 2 * k1)
    k3 = f(x + dt / 2 * k2)
    k4 = f(x + dt * k3)
    return x + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)


def lorenz(t: Tensors) -> Array:
    def step(v: Array, push: Array) -> State:
        def slope(v: Array) -> Array:
            x, y, z = v
            return jnp.array([10 * (y - x) + push, x * (14 - z) - y, x * y - 8 / 3 * z])

        return rk4(slope, v, 0.01), None

    return lax.scan(step, t["x0"], t["pushes"])[0]


def adaptive(t: Tensors) -> Array:
    p = np.array([1.5, 1, 3, 1]) + t["rates"]

    def slope(y: Array) -> Array:
        return jnp.array([y[0] * (p[0] - p[1] * y[1]), y[1] * (p[3] * y[0] - p[2])])

    def step(state: State) -> State:
        count, now, wanted, y, saved = state
        left = 0.2 * (count + 1.0) - now
        lands = left <= wanted
        dt = jnp.where(lands, left, wanted)
        k1 = slope(y)
        k2 = slope(y + 0.5 * dt * k1)
        k3 = slope(y + 0.75 * dt * k2)
        new = y + dt * (2 / 9 * k1 + 1 / 3 * k2 + 4 / 9 * k3)
        gap = -5 / 72 * k1 + 1 / 12 * k2 + 1 / 9 * k3 - 0.125 * slope(new)
        error = 1e6 * dt * jnp.sqrt(jnp.sum(gap**2))
        accepted = error <= 1
        y = jnp.where(accepted, new, y)
        return (
            count + (accepted & lands),
            jnp.where(accepted, now + dt, now),
            dt * jnp.minimum(0.9 / jnp.sqrt(jnp.sqrt(error)), 5),
            y,
            lax.dynamic_update_index_in_dim(saved, y, count, 0),
        )

    first = jnp.int64(0), jnp.float64(0), jnp.float64(0.1), t["y0"], jnp.zeros((50, 2))
    return lax.while_loop(lambda state: state[0] < len(state[4]), step, first)[4]


def fill_rows(t: Tensors) -> Array:
    def step(state: State, row: Array) -> tuple[State, None]:
        i, table = state
        row += 0.9 * lax.dynamic_index_in_dim(table, i, keepdims=False)
        return (i + 1, lax.dynamic_update_index_in_dim(table, row, i + 1, 0)), None

    return lax.scan(step, (0, jnp.zeros((len(t["rows"]) + 1, 4))), t["rows"])[0][1]


def newton(t: Tensors) -> Array:
    def cube_root(x: Array) -> Array:
        return lax.while_loop(
            lambda y: abs(y**3 - x) > 1e-13 * x, lambda y: y - (y**3 - x) / (3 * y**2), x
        )

    return jax.vmap(cube_root)(t["x"])


def attitude(t: Tensors) -> Array:
    def step(state: State, torque: Array) -> tuple[State, None]:
        def slope(x: Array) -> Array:
            s, v, w = x[0], x[1:4], x[4:]
            dw = (torque - jnp.cross(w, t["inertia"] * w)) / t["inertia"]
            return jnp.concatenate(
                [-0.5 * jnp.dot(v, w)[None], 0.5 * (s * w + jnp.cross(v, w)), dw]
            )

        x = rk4(slope, state[0], 0.01)
        x = x.at[:4].set(x[:4] / jnp.linalg.norm(x[:4]))
        return (x, state[1] + 0.01 * (jnp.sum(x[1:] ** 2) + 0.1 * jnp.sum(torque**2))), None

    return lax.scan(step, (t["x0"], 0.0), t["torques"])[0][1]


def cartpole(t: Tensors) -> Array:
    gains = np.array([1.0, 30, 2, 8]) + t["gains"]

    def step(x: Array, _: None) -> State:
        force = gains @ x

        def slope(x: Array) -> Array:
            _, angle, speed, rate = x
            s, c = jnp.sin(angle), jnp.cos(angle)
            push = (force + 0.05 * rate**2 * s) / 1.1
            spin = (9.81 * s - c * push) / (0.5 * (4 / 3 - 0.1 * c**2 / 1.1))
            return jnp.array([speed, rate, push - 0.05 * spin * c / 1.1, spin])

        x = rk4(slope, x, 0.02)
        return x, jnp.sum(x**2) + 0.01 * force**2

    costs = jax.vmap(lambda x: lax.scan(step, x, length=100)[1].sum())
    return costs(lax.stop_gradient(t["starts"])).mean()


def kalman(t: Tensors) -> Array:
    a, h = 0.95 * np.eye(6) + 0.1 * np.eye(6, k=3) + t["a"], np.eye(3, 6) + t["h"]
    q, r = jnp.diag(jnp.exp(t["log_q"])), jnp.diag(jnp.exp(t["log_r"]))

    def step(state: State, y: Array) -> tuple[State, Array]:
        m, p = a @ state[0], a @ state[1] @ a.T + q
        s = h @ p @ h.T + r
        root = jnp.linalg.cholesky(s)
        gain = cho_solve((root, True), h @ p).T
        error = y - h @ m
        white = solve_triangular(root, error, lower=True)
        term = -0.5 * white @ white - jnp.sum(jnp.log(jnp.diag(root)))
        return (m + gain @ error, p - gain @ s @ gain.T), term

    return lax.scan(step, (jnp.zeros(6), jnp.eye(6)), lax.stop_gradient(t["ys"]))[1].sum()


JOINTS = 7


def measures(i: int, kind: int, middle: float, spread: float) -> Array:
    return middle + spread * np.sin(1 + 7 * i + 3 * np.arange(3) + 11 * kind)


def rotation(i: int, angle: Array) -> Array:
    twist = [0, -1, 1, 1, -1, 1, 1][i] * np.pi / 2
    c, s, ca, sa = jnp.cos(angle), jnp.sin(angle), np.cos(twist), np.sin(twist)
    return jnp.array([[c, -s, 0.0], [s * ca, c * ca, -sa], [s * sa, c * sa, ca]])


def inverse_dynamics(q: Array, qd: Array, qdd: Array, gravity: float) -> Array:
    z = np.array([0.0, 0.0, 1.0])
    w, dw, a, links = jnp.zeros(3), jnp.zeros(3), gravity * z, []

    def acceleration_at(point: Array) -> Array:
        return a + jnp.cross(dw, point) + jnp.cross(w, jnp.cross(w, point))

    for i in range(JOINTS):
        r, inertia = rotation(i, q[i]), np.diag(measures(i, 2, 0.03, 0.02))
        a = r.T @ acceleration_at(measures(i, 0, 0, 0.2))
        dw = r.T @ dw + jnp.cross(r.T @ w, qd[i] * z) + qdd[i] * z
        w = r.T @ w + qd[i] * z
        force = (2.5 + np.sin(i)) * acceleration_at(measures(i, 1, 0, 0.05))
        links.append((r, force, inertia @ dw + jnp.cross(w, inertia @ w)))
    f, m, torques = jnp.zeros(3), jnp.zeros(3), []
    for i, (r, force, moment) in reversed(list(enumerate(links))):
        m = m + moment + jnp.cross(measures(i, 1, 0, 0.05), force)
        torques.append(m[2])
        f = r @ (f + force)
        m = r @ m + jnp.cross(measures(i, 0, 0, 0.2), f)
    return jnp.stack(torques[::-1])


def arm(t: Tensors) -> Array:
    def forward_dynamics(q: Array, qd: Array, tau: Array) -> Array:
        still = jnp.zeros(JOINTS)
        matrix = jax.vmap(lambda e: inverse_dynamics(q, still, e, 0.0))(jnp.eye(JOINTS))
        return jnp.linalg.solve(matrix, tau - inverse_dynamics(q, qd, still, 9.81))

    return jnp.hstack(jax.jacfwd(forward_dynamics, (0, 1, 2))(t["q"], t["qd"], t["tau"])).T


def nbody(t: Tensors) -> Array:
    def gravity(x: Array) -> Array:
        d = x[None] - x[:, None]
        return jnp.sum(d * (t["mass"] * (jnp.sum(d**2, -1) + 0.05) ** -1.5)[..., None], 1)

    def step(state: State, _: None) -> tuple[State, None]:
        v = state[1] + 0.005 * state[2]
        x = state[0] + 0.01 * v
        a = gravity(x)
        return (x, v + 0.005 * a, a), None

    return jnp.mean(lax.scan(step, (t["x"], t["v"], gravity(t["x"])), length=100)[0][0] ** 2)


def stencil(t: Tensors) -> Array:
    def step(state: State, _: None) -> tuple[State, None]:
        old, u = state
        middle = u[1:-1, 1:-1]
        laplacian = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * middle
        push = 0.1 * t["speed"][1:-1, 1:-1] ** 2 * laplacian
        return (u, jnp.pad(2 * middle - old[1:-1, 1:-1] + push, 1)), None

    u0 = lax.stop_gradient(t["u0"])
    return jnp.sum((lax.scan(step, (u0, u0), length=100)[0][1] - 0.1 * u0) ** 2)
