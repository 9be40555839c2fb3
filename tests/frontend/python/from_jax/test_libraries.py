"""Programs written with the libraries that JAX's users use."""

import runpy
from pathlib import Path

import diffrax
import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
import pytest
from agreement import assert_agrees, assert_close

import gradplan
from gradplan.jax import jit

RANDOM = np.random.default_rng(0)
WORKLOADS = runpy.run_path(Path(__file__).parents[4] / "bench/peers/jax_programs.py")["PROGRAMS"]
slow = pytest.mark.slow


def solve(rates, solver, adjoint, max_steps=4096):
    term = diffrax.ODETerm(lambda t, y, p: jnp.array([y[1], -p[0] * jnp.sin(y[0]) - p[1] * y[1]]))
    return diffrax.diffeqsolve(
        term, solver, 0.0, 2.0, 0.1, jnp.array([1.0, 0.0]), rates, adjoint=adjoint,
        stepsize_controller=diffrax.PIDController(rtol=1e-7, atol=1e-7), max_steps=max_steps,
    ).ys[-1, 0]  # fmt: skip


def test_a_solve_and_its_failure():
    f = jit(lambda rates: solve(rates, diffrax.Tsit5(), diffrax.ForwardMode(), 40))
    assert_close(f(np.array([3.0, 0.2])), jax.jit(f.__wrapped__)(np.array([3.0, 0.2])), 1e-7)
    with pytest.raises(gradplan.Error, match="maximum number of solver steps"):
        f(np.array([3e4, 0.2]))


@slow
@pytest.mark.parametrize(
    ("solver", "adjoint"),
    [
        ("Tsit5", "RecursiveCheckpointAdjoint"),
        ("Dopri5", "BacksolveAdjoint"),
        ("Bosh3", "DirectAdjoint"),
        ("Kvaerno5", "RecursiveCheckpointAdjoint"),
    ],
)
def test_solvers_with_their_adjoints(solver, adjoint):
    def f(rates):
        return solve(rates, getattr(diffrax, solver)(), getattr(diffrax, adjoint)(), 256)

    assert_agrees(jax.value_and_grad(f), np.array([3.0, 0.2]), tolerance=1e-6)


@slow
def test_nuts_draws_the_same_samples():
    x = RANDOM.normal(size=40)
    y = 1 - 2 * x + 0.3 * RANDOM.normal(size=40)

    def model():
        line = numpyro.sample("line", dist.Normal(0, 5).expand([2]))
        noise = numpyro.sample("noise", dist.HalfNormal(1))
        numpyro.sample("y", dist.Normal(line[0] + line[1] * x, noise), obs=y)

    kernel = numpyro.infer.NUTS(model)
    start = kernel.init(jax.random.PRNGKey(0), 10, None, (), {})

    def chain(state):
        def step(state, _):
            return kernel.sample(state, (), {}), (state.z, state.num_steps)

        return jax.lax.scan(step, state, length=20)[1]

    assert_agrees(chain, start, tolerance=1e-5)


def assert_trains_alike(loss, params, *batch):
    optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(1e-2, eps=1e-3))

    def step(params, state, *batch):
        value, gradients = jax.value_and_grad(loss)(params, *batch)
        updates, state = optimizer.update(gradients, state, params)
        return optax.apply_updates(params, updates), state, value

    def train(step):
        results = params, optimizer.init(params)
        for _ in range(3):
            results = step(*results[:2], *batch)
        return results[0], results[2]

    assert_close(train(jit(step)), train(jax.jit(step)), 2e-3)


def random_like(shapes):
    return jax.tree.map(lambda s: 0.3 * RANDOM.normal(size=s.shape).astype(s.dtype), shapes)


@slow
def test_a_flax_step():
    class Network(nn.Module):
        @nn.compact
        def __call__(self, x):
            x = nn.max_pool(nn.relu(nn.GroupNorm(2)(nn.Conv(8, (3, 3))(x))), (2, 2), (2, 2))
            x = x.reshape(len(x), -1, 8)
            x = x + nn.SelfAttention(2)(nn.LayerNorm()(x))
            return nn.Dense(5)(nn.Dropout(0.2, deterministic=False)(nn.gelu(x)).mean(1))

    def loss(params, x, labels, key):
        logits = Network().apply(params, x, rngs={"dropout": key})
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

    x, key = RANDOM.normal(size=(4, 8, 8, 3)).astype(np.float32), jax.random.key(1)
    params = random_like(jax.eval_shape(Network().init, key, x))
    assert_trains_alike(loss, params, x, np.arange(4), key)


def test_an_equinox_step():
    def make(key):
        return eqx.nn.Embedding(9, 4, key=key), eqx.nn.GRUCell(4, 6, key=key)

    def loss(model, tokens):
        def last(row):
            inputs = jax.vmap(model[0])(row)
            return jax.lax.scan(lambda h, x: (model[1](x, h), None), jnp.zeros(6), inputs)[0]

        return jnp.mean((jax.vmap(last)(tokens) - 0.5) ** 2)

    model = random_like(jax.eval_shape(make, jax.random.key(0)))
    assert_trains_alike(loss, model, RANDOM.integers(0, 9, (3, 5)))


@slow
@pytest.mark.parametrize("name", WORKLOADS)
def test_workload(name):
    f, args = WORKLOADS[name]()
    assert_agrees(f, *args, tolerance=1e-3 if name == "flax_step" else 1e-7)
