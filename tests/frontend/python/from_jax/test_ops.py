"""What JAX's harnesses leave out: edges of arithmetic and of indexing, loops, and patterns."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from agreement import assert_agrees
from jax import lax
from jax.scipy import special

from gradplan.jax import jit

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(5, 6))
EDGES = np.array([0, -0.0, 0.5, -0.5, 1, -1, 2.5, -2.5, 1e-20, 25, 1e30, np.inf, -np.inf, np.nan])
CAUSAL = np.tri(64, dtype=np.float32)[None, None]
SOME_ROWS_HIDDEN = RANDOM.random((2, 1, 64, 64)) < 0.02
STRAY = np.array([1, -9, 4, 5, 1, 2**31 - 1, -1], np.int32)


def test_floats_at_their_edges():
    functions = jnp.sign, lax.round, jnp.cbrt, jnp.arcsinh, jnp.arccosh, jnp.arctanh, special.i1e
    assert_agrees(lambda x: [f(x) for f in functions], EDGES)
    assert_agrees(lambda x: [x.astype(np.int8), x.astype(np.uint32), jnp.argmin(x)], EDGES)
    assert_agrees(
        lambda x: [jnp.argsort(x), jnp.argsort(x, descending=True), lax.top_k(-x, 9)], EDGES
    )
    orders, points = np.arange(4)[:, None], np.array([0.1, 1, 7.5, 300, -2.5])
    assert_agrees(lambda n, x: (special.polygamma(n, x), special.zeta(n + 2.0, x)), orders, points)


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32, np.int64, np.uint64])
def test_integers_at_their_edges(dtype):
    limits = np.iinfo(dtype)
    x = np.array([0, 1, 3, limits.bits - 1, limits.bits, limits.max, limits.min, ~dtype(0)], dtype)
    pairs = lax.div, lax.rem, lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic
    assert_agrees(lambda a, b: [f(a, b) for f in pairs], *np.broadcast_arrays(x[:, None], x))
    assert_agrees(lambda x: (lax.clz(x), lax.population_count(x), x + dtype(limits.max)), x)


def test_complex_functions():
    names = "sqrt exp expm1 log log1p sin cos tan tanh sinh arcsin arccos arctan arccosh sign abs"
    z = np.concatenate([X[0] + 1j * X[1], [-4, 3, 2j, 1e-9 + 1e-9j]])
    assert_agrees(lambda z: [getattr(jnp, f)(z) for f in names.split()] + [z ** (1 / z)], z[:6])
    assert_agrees(lambda z: [jnp.sqrt(z), jnp.log(z), jnp.log1p(z), jnp.exp(z * 300)], z[6:])


@pytest.mark.parametrize("mode", ["clip", "fill"])
@pytest.mark.parametrize("index", [STRAY, np.int32(7), np.int32(2)], ids=str)
def test_indices_out_of_range(mode, index):
    def f(x, i):
        at = x.at[i, 1:4]
        changed = [
            each(2.0, mode=mode) for each in (at.set, at.add, at.multiply, at.max, at.subtract)
        ]
        return at.get(mode=mode), changed, at.apply(jnp.cos, mode=mode)

    assert_agrees(f, X, index)
    assert_agrees(jax.vmap(f, (0, None)), np.stack([X, -X]), index)
    assert_agrees(jax.vmap(f), np.stack([X, -X]), np.stack([index, index // 2]))


def test_dynamic_slices_clamp():
    def f(x, i):
        piece = lax.dynamic_slice(x, (i, i), (2, 3))
        return piece, lax.dynamic_update_slice(x, -piece, (i, i + 1))

    assert_agrees(lambda x, starts: [f(x, i) for i in starts], X, STRAY)
    assert_agrees(jax.vmap(f, (None, 0)), X, STRAY)


@pytest.mark.parametrize("reverse", [False, True])
def test_a_scan_is_found_again(reverse):
    def loss(x, z):
        def step(carry, row):
            return carry * jnp.cos(row[0]) + row[1], {"y": carry.sum(), "z": row[2] * z}

        last, stacks = lax.scan(step, x[0], (x, x[::-1], x[:, 0]), reverse=reverse)
        return last.sum() + jnp.sum(stacks["y"] * x[:, 1]) + jnp.abs(stacks["z"]) @ x[:, 2]

    assert_agrees(jax.value_and_grad(loss), X, 1 + 2j)
    assert "while" not in jit(jax.grad(loss)).describe(X, 1 + 2j)


def test_loops_that_only_look_like_scans():
    def f(x, n):
        reads_its_stack = lax.fori_loop(0, 5, lambda i, y: y.at[i].set(y[i - 1] + x[4 - i]), x)
        skips_a_row = lax.fori_loop(1, 6, lambda i, y: y.at[i].set(x[i] * i), x)
        turns_round = lax.fori_loop(
            0, 5, lambda i, y: lax.dynamic_update_index_in_dim(y, x[i], 4 - i, 0), x
        )
        ends_late = lax.fori_loop(0, n, lambda i, y: y + x[i], x[0])
        return (
            reads_its_stack,
            skips_a_row,
            turns_round,
            ends_late,
            lax.scan(lambda c, r: (c, r), 1, x[:0]),
        )

    assert_agrees(f, X, 3)


def test_branches_and_batched_loops():
    def f(i, x):
        x = lax.switch(i, [jnp.sin, jnp.cos, jnp.exp, jnp.abs, jnp.square], x)
        return lax.while_loop(lambda y: jnp.sum(y * y) < 99, lambda y: 1.5 * y, x)

    assert_agrees(lambda indices, x: [f(i, x) for i in indices], STRAY, X[0])
    assert_agrees(jax.vmap(f), STRAY[:5], X)


def test_linear_algebra_and_its_gradients():
    def f(a, b):
        square = a @ a.T + jnp.eye(5)
        q, r = jnp.linalg.qr(a.T)
        parts = jnp.linalg.solve(square, b), jnp.linalg.cholesky(square), q, r, jnp.linalg.pinv(a)
        return sum(jnp.sum(jnp.sin(x)) for x in (*parts, jnp.linalg.eigvalsh(square)))

    assert_agrees(jax.value_and_grad(f, (0, 1)), X, X[:, :2], tolerance=1e-8)
    assert_agrees(jnp.linalg.cholesky, np.stack([np.eye(2), -np.eye(2)]))
    assert_agrees(lax.linalg.tridiagonal_solve, *X[:3], X.T)
    assert_agrees(jax.vmap(lax.linalg.tridiagonal_solve), X, X[::-1], -X, np.stack([X, X * X], 2))


def test_convolutions_and_pools_and_their_gradients():
    def f(x, w):
        y = lax.conv_general_dilated(
            x, w, (2, 2), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
        )
        peaks = lax.reduce_window(y, -np.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")
        sums = lax.reduce_window(y, 0.0, lax.add, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
        return jnp.sum(peaks**2) + jnp.sum(jnp.sin(sums))

    x, w = RANDOM.normal(size=(2, 9, 10, 3)), RANDOM.normal(size=(3, 3, 3, 4))
    assert_agrees(jax.value_and_grad(f, (0, 1)), x, w)


def flax_norm(x):
    weights = {"scale": x[0, 0, 0], "bias": x[0, 0, 1]}
    return nn.LayerNorm().apply({"params": weights}, x)


@pytest.mark.parametrize(
    ("kernel", "f"),
    [
        ("softmax", jax.nn.softmax),
        ("log_softmax", jax.nn.log_softmax),
        ("layer-norm", flax_norm),
        ("layer-norm", jax.nn.standardize),
        ("layer-norm", lambda x: (x - x.mean(3, keepdims=True)) / (x.var(3)[..., None] + 1) ** 0.5),
        ("gelu_tanh", jax.nn.gelu),
        ("attention", lambda x: jax.nn.dot_product_attention(x[:, :40], -x, x * x)),
        ("attention", lambda x: nn.dot_product_attention(x[:, :40], -x, x * x)),
        ("gelu:", lambda x: jax.nn.gelu(x, approximate=False)),
        ("attention", lambda x: jax.nn.dot_product_attention(x, -x, x * x, is_causal=True)),
        ("attention", lambda x: nn.dot_product_attention(x, -x, x * x, mask=CAUSAL)),
        ("attention", lambda x: jax.nn.dot_product_attention(x, -x, x * x, mask=SOME_ROWS_HIDDEN)),
        ("max_pool", lambda x: nn.max_pool(x, (3, 3), (2, 2), "SAME")),
        ("sum_pool", lambda x: nn.avg_pool(x, (2, 2), (2, 2))),
    ],
)
def test_patterns_are_found(kernel, f):
    x = RANDOM.normal(size=(2, 64, 4, 32)).astype(np.float32)
    assert kernel in jit(f).describe(x)
    assert_agrees(f, x)
