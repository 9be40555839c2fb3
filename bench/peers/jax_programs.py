"""Ordinary JAX programs from simulation, estimation and statistics.

PROGRAMS maps a name to a function that returns (jax_function, example_args). Arguments and results
are pytrees of arrays. Importing this turns on 64-bit floats. Only diffrax_*, numpyro_* and flax_*
import more than JAX and NumPy.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.linalg import cho_solve, solve_triangular

jax.config.update("jax_enable_x64", True)

Program = tuple[Callable[..., Any], tuple[Any, ...]]


def rk4(f: Any, x: Any, dt: Any) -> Any:
    k1 = f(x)
    k2 = f(x + 0.5 * dt * k1)
    k3 = f(x + 0.5 * dt * k2)
    k4 = f(x + dt * k3)
    return x + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)


def rk4_attitude() -> Program:
    """Gradient of a slew's cost through 1000 RK4 steps of a rigid body (quaternion and rates)."""

    def slope(x: Any, torque: Any, inertia: Any) -> Any:
        s, v, w = x[0], x[1:4], x[4:]
        ds = -0.5 * jnp.dot(v, w)
        dv = 0.5 * (s * w + jnp.cross(v, w))
        dw = (torque - jnp.cross(w, inertia * w)) / inertia
        return jnp.concatenate([ds[None], dv, dw])

    def cost(x0: Any, inertia: Any, torques: Any) -> Any:
        def step(carry: Any, u: Any) -> Any:
            x, total = carry
            x = rk4(lambda y: slope(y, u, inertia), x, 0.01)
            x = x.at[:4].set(x[:4] / jnp.linalg.norm(x[:4]))
            return (x, total + 0.01 * (jnp.sum(x[1:] ** 2) + 0.1 * jnp.sum(u**2))), None

        return lax.scan(step, (x0, 0.0), torques)[0][1]

    rng = np.random.default_rng(0)
    x0 = np.array([0.8, 0.36, 0.48, 0.0, 0.3, -0.2, 0.5])
    args = x0, np.array([1.0, 2.0, 2.5]), 0.1 * rng.normal(size=(1000, 3))
    return jax.value_and_grad(cost, (0, 1, 2)), args


def arm_jacobians() -> Program:
    """Jacobians of a 7-joint arm's forward dynamics (Newton-Euler, then a linear solve)."""
    rng = np.random.default_rng(1)
    n = 7
    twist = np.array([0, -1, 1, 1, -1, 1, 1]) * np.pi / 2
    offset, centre = 0.2 * rng.normal(size=(n, 3)), 0.05 * rng.normal(size=(n, 3))
    mass = rng.uniform(1, 4, n)
    inertia = [np.diag(d) for d in rng.uniform(0.01, 0.05, (n, 3))]
    z = np.array([0.0, 0.0, 1.0])

    def rotation(i: Any, angle: Any) -> Any:
        c, s, ca, sa = jnp.cos(angle), jnp.sin(angle), np.cos(twist[i]), np.sin(twist[i])
        return jnp.array([[c, -s, 0.0], [s * ca, c * ca, -sa], [s * sa, c * sa, ca]])

    def inverse_dynamics(q: Any, qd: Any, qdd: Any, gravity: Any) -> Any:
        w, dw, a, links = jnp.zeros(3), jnp.zeros(3), gravity * z, []
        for i in range(n):
            r = rotation(i, q[i])
            a = r.T @ (a + jnp.cross(dw, offset[i]) + jnp.cross(w, jnp.cross(w, offset[i])))
            dw = r.T @ dw + jnp.cross(r.T @ w, qd[i] * z) + qdd[i] * z
            w = r.T @ w + qd[i] * z
            force = mass[i] * (a + jnp.cross(dw, centre[i]) + jnp.cross(w, jnp.cross(w, centre[i])))
            links.append((r, force, inertia[i] @ dw + jnp.cross(w, inertia[i] @ w)))
        f, m, torques = jnp.zeros(3), jnp.zeros(3), []
        for i in reversed(range(n)):
            r, force, moment = links[i]
            f, m = f + force, m + moment + jnp.cross(centre[i], force)
            torques.append(m[2])
            f = r @ f
            m = r @ m + jnp.cross(offset[i], f)
        return jnp.stack(torques[::-1])

    def forward_dynamics(q: Any, qd: Any, tau: Any) -> Any:
        bias = inverse_dynamics(q, qd, jnp.zeros(n), 9.81)
        matrix = jax.vmap(lambda e: inverse_dynamics(q, jnp.zeros(n), e, 0.0))(jnp.eye(n))
        return jnp.linalg.solve(matrix, tau - bias)

    return jax.jacfwd(forward_dynamics, (0, 1, 2)), tuple(rng.normal(size=(3, n)))


def cartpole_batch() -> Program:
    """Gradient of the mean cost of 256 closed-loop cart-pole rollouts, of 100 RK4 steps each."""

    def slope(x: Any, force: Any) -> Any:
        _, angle, speed, rate = x
        s, c = jnp.sin(angle), jnp.cos(angle)
        push = (force + 0.05 * rate**2 * s) / 1.1
        spin = (9.81 * s - c * push) / (0.5 * (4 / 3 - 0.1 * c**2 / 1.1))
        return jnp.array([speed, rate, push - 0.05 * spin * c / 1.1, spin])

    def rollout(gains: Any, x0: Any) -> Any:
        def step(x: Any, _: Any) -> Any:
            force = gains @ x
            x = rk4(lambda y: slope(y, force), x, 0.02)
            return x, jnp.sum(x**2) + 0.01 * force**2

        return jnp.sum(lax.scan(step, x0, length=100)[1])

    def cost(gains: Any, starts: Any) -> Any:
        return jnp.mean(jax.vmap(rollout, (None, 0))(gains, starts))

    starts = 0.1 * np.random.default_rng(2).normal(size=(256, 4))
    return jax.value_and_grad(cost), (np.array([1.0, 30.0, 2.0, 8.0]), starts)


def nbody() -> Program:
    """Gradient through 100 leapfrog steps of 64 softened gravitating bodies."""

    def acceleration(x: Any, mass: Any) -> Any:
        d = x[None] - x[:, None]
        r2 = jnp.sum(d**2, -1) + 0.05
        return jnp.sum(d * (mass * r2**-1.5)[..., None], 1)

    def spread(x: Any, v: Any, mass: Any) -> Any:
        def step(carry: Any, _: Any) -> Any:
            x, v, a = carry
            v = v + 0.005 * a
            x = x + 0.01 * v
            a = acceleration(x, mass)
            return (x, v + 0.005 * a, a), None

        return jnp.mean(lax.scan(step, (x, v, acceleration(x, mass)), length=100)[0][0] ** 2)

    rng = np.random.default_rng(3)
    args = rng.normal(size=(64, 3)), 0.3 * rng.normal(size=(64, 3)), rng.uniform(0.5, 1.5, 64) / 64
    return jax.value_and_grad(spread, (0, 1, 2)), args


def kalman() -> Program:
    """Gradient of a Kalman filter's log-likelihood: 6 states, 3 measurements, 500 steps."""

    def log_likelihood(a: Any, h: Any, log_q: Any, log_r: Any, ys: Any) -> Any:
        q, r = jnp.diag(jnp.exp(log_q)), jnp.diag(jnp.exp(log_r))

        def step(carry: Any, y: Any) -> Any:
            m, p = carry
            m, p = a @ m, a @ p @ a.T + q
            s = h @ p @ h.T + r
            root = jnp.linalg.cholesky(s)
            gain = cho_solve((root, True), h @ p).T
            error = y - h @ m
            white = solve_triangular(root, error, lower=True)
            term = -0.5 * white @ white - jnp.sum(jnp.log(jnp.diag(root)))
            return (m + gain @ error, p - gain @ s @ gain.T), term

        return jnp.sum(lax.scan(step, (jnp.zeros(6), jnp.eye(6)), ys)[1])

    rng = np.random.default_rng(4)
    a = 0.95 * np.eye(6) + 0.1 * np.eye(6, k=3)
    h = np.eye(3, 6) + 0.05 * rng.normal(size=(3, 6))
    args = a, h, np.full(6, -2.0), np.full(3, -1.0), rng.normal(size=(500, 3))
    return jax.value_and_grad(log_likelihood, (0, 1, 2, 3)), args


def stencil() -> Program:
    """Gradient of a misfit through 100 steps of the wave equation on a 128 x 128 grid."""

    def misfit(speed: Any, u0: Any, target: Any) -> Any:
        def step(carry: Any, _: Any) -> Any:
            old, u = carry
            inner = u[1:-1, 1:-1]
            laplacian = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * inner
            new = 2 * inner - old[1:-1, 1:-1] + 0.1 * speed[1:-1, 1:-1] ** 2 * laplacian
            return (u, u.at[1:-1, 1:-1].set(new)), None

        return jnp.sum((lax.scan(step, (u0, u0), length=100)[0][1] - target) ** 2)

    rng = np.random.default_rng(5)
    x = np.linspace(-1, 1, 128)
    u0 = np.exp(-50 * (x[:, None] ** 2 + x**2))
    return jax.value_and_grad(misfit), (rng.uniform(0.9, 1.1, (128, 128)), u0, 0.1 * u0)


def diffrax_tsit5() -> Program:
    """An adaptive Tsit5 solve of the Lotka-Volterra equations, saved at 50 times."""
    import diffrax

    def slope(t: Any, y: Any, p: Any) -> Any:
        return jnp.array([y[0] * (p[0] - p[1] * y[1]), y[1] * (p[3] * y[0] - p[2])])

    def solve(rates: Any, y0: Any) -> Any:
        return diffrax.diffeqsolve(
            diffrax.ODETerm(slope), diffrax.Tsit5(), 0.0, 10.0, 0.1, y0, rates,
            saveat=diffrax.SaveAt(ts=jnp.linspace(0, 10, 50)),
            stepsize_controller=diffrax.PIDController(rtol=1e-8, atol=1e-8),
        ).ys  # fmt: skip

    return solve, (np.array([1.5, 1.0, 3.0, 1.0]), np.ones(2))


def diffrax_grad() -> Program:
    """The gradient of a loss on that solve, with diffrax's default checkpointed adjoint."""
    solve, args = diffrax_tsit5()
    return jax.value_and_grad(lambda rates, y0: jnp.mean(solve(rates, y0) ** 2)), args


def radon_potential() -> Any:
    """A hierarchical regression of 919 points in 85 groups, with Student's t noise."""
    import numpyro
    import numpyro.distributions as dist
    from numpyro.infer.util import potential_energy

    rng = np.random.default_rng(6)
    group, x = rng.integers(0, 85, 919), rng.normal(size=919)
    y = rng.normal(size=85)[group] - 0.6 * x + 0.5 * rng.normal(size=919)

    def model() -> None:
        mu = numpyro.sample("mu", dist.Normal(0, 5))
        tau = numpyro.sample("tau", dist.HalfCauchy(1))
        beta = numpyro.sample("beta", dist.Normal(0, 5))
        sigma = numpyro.sample("sigma", dist.HalfNormal(1))
        nu = numpyro.sample("nu", dist.Gamma(2, 0.1))
        with numpyro.plate("groups", 85):
            alpha = numpyro.sample("alpha", dist.Normal(mu, tau))
        with numpyro.plate("points", 919):
            numpyro.sample("y", dist.StudentT(nu, alpha[group] + beta * x, sigma), obs=y)

    z = {name: np.float64(0.3 * rng.normal()) for name in ["mu", "tau", "beta", "sigma", "nu"]}
    z["alpha"] = 0.3 * rng.normal(size=85)
    return lambda z: potential_energy(model, (), {}, z), z


def numpyro_grad() -> Program:
    """That model's log density and its gradient."""
    potential, z = radon_potential()
    return jax.value_and_grad(potential), (z,)


def flax_step() -> Program:
    """One AdamW step, in f32, of an MLP with layer norms, on a batch of 128."""
    import flax.linen as nn
    import optax

    class Network(nn.Module):
        @nn.compact
        def __call__(self, x: Any) -> Any:
            for _ in range(3):
                x = nn.gelu(nn.LayerNorm()(nn.Dense(128)(x)))
            return nn.Dense(10)(x)

    rng = np.random.default_rng(7)
    x, y = rng.normal(size=(128, 32)).astype(np.float32), rng.integers(0, 10, 128, np.int32)
    network = Network()
    optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(1e-3))
    shapes = jax.eval_shape(network.init, jax.random.key(0), x)
    params = jax.tree.map(lambda s: 0.2 * rng.normal(size=s.shape).astype(s.dtype), shapes)

    def step(params: Any, state: Any, x: Any, y: Any) -> Any:
        def loss(p: Any) -> Any:
            return optax.softmax_cross_entropy_with_integer_labels(network.apply(p, x), y).mean()

        value, grads = jax.value_and_grad(loss)(params)
        updates, state = optimizer.update(grads, state, params)
        return optax.apply_updates(params, updates), state, value

    return step, (params, optimizer.init(params), x, y)


def gp_likelihood() -> Program:
    """Gradient of a Gaussian process's marginal likelihood, for 200 points in 3 dimensions."""

    def negative_log_likelihood(theta: Any, x: Any, y: Any) -> Any:
        scaled = x / jnp.exp(theta[:3])
        k = jnp.exp(theta[3] - 0.5 * jnp.sum((scaled[:, None] - scaled) ** 2, -1))
        root = jnp.linalg.cholesky(k + jnp.exp(theta[4]) * jnp.eye(len(y)))
        return 0.5 * y @ cho_solve((root, True), y) + jnp.sum(jnp.log(jnp.diag(root)))

    rng = np.random.default_rng(8)
    x = rng.normal(size=(200, 3))
    args = np.array([0.0, 0.1, -0.1, 0.0, -2.0]), x, np.sin(x.sum(1)) + 0.1 * rng.normal(size=200)
    return jax.value_and_grad(negative_log_likelihood), args


def fft_sort() -> Program:
    """Gradient of the Wasserstein distance from a low-pass filtered signal to a target."""

    def distance(cutoff: Any, signal: Any, target: Any) -> Any:
        gain = 1 / (1 + 1j * jnp.fft.rfftfreq(signal.size) / cutoff)
        filtered = jnp.fft.irfft(jnp.fft.rfft(signal) * gain)
        return jnp.mean((jnp.sort(filtered) - jnp.sort(target)) ** 2)

    signal, target = np.random.default_rng(9).normal(size=(2, 1024))
    return jax.value_and_grad(distance, (0, 1)), (np.float64(0.1), signal, target)


PROGRAMS = {
    program.__name__: program
    for program in [
        rk4_attitude, arm_jacobians, cartpole_batch, nbody, kalman, stencil, diffrax_tsit5,
        diffrax_grad, numpyro_grad, flax_step, gp_likelihood, fft_sort,
    ]
}  # fmt: skip
