"""gradplan.jax.jit as a stand-in for jax.jit: arguments, results, transforms and callbacks."""

import inspect
from concurrent.futures import ThreadPoolExecutor

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from agreement import assert_agrees, assert_close
from jax import lax
from jax.experimental import io_callback

import gradplan
from gradplan.jax import executable, jit
from gradplan.jax.dispatch import HOT_CALLS

X = np.linspace(-1, 2, 12).reshape(3, 4)


def test_pytrees_keywords_and_closed_over_arrays():
    table = jnp.arange(4.0)

    def f(tree, unused, *, scale):
        return {
            "sum": tree["a"] + tree["b"][0] * table * scale,
            "same": tree["a"],
            "rest": (None, 1),
        }

    args = {"a": jnp.asarray(X), "b": [X, None]}, jnp.ones(2)
    got = jit(f)(*args, scale=2.0)
    assert_close(got, jax.jit(f)(*args, scale=2.0))
    assert isinstance(got["sum"], jax.Array)


@pytest.mark.parametrize(
    "x",
    [2, 2.5, True, 1j, np.float32(3), X.T, X[:, ::2], X[:0], X.astype(jnp.bfloat16), X + 1j],
    ids=lambda x: str(jax.typeof(x)),
)
def test_arguments_keep_their_types_weak_or_not(x):
    assert_agrees(lambda x: (x, x * 2), x)


def test_an_array_that_is_not_row_major():
    x = jnp.from_dlpack(np.asfortranarray(X))  # which JAX 0.6 itself takes in another order
    np.testing.assert_array_equal(jit(lambda x: x + 1)(x), np.asarray(x) + 1)


def test_a_plan_for_each_signature_and_mode():
    traces = []

    @jit
    def f(x):
        traces.append(x.dtype)
        return x + jnp.ones(())

    for x in X, X + 1, jnp.asarray(X), X[0], X:
        np.testing.assert_array_equal(f(x), x + 1)
    assert len(traces) == 2
    small = X.astype(np.float32)
    assert f(small).dtype == np.float64
    jax.config.update("jax_enable_x64", False)
    try:
        assert f(small).dtype == f(X).dtype == np.float32
        np.testing.assert_array_equal(f(X), small + 1)
    finally:
        jax.config.update("jax_enable_x64", True)


@pytest.mark.parametrize("static", [{"static_argnums": 1}, {"static_argnames": "n"}])
def test_static_arguments(static):
    @jit(**static)
    def f(x, n):
        return x * n if n > 1 else -x

    assert [f(3, 2), f(3, n=4), f(3, 1), f(x=3, n=0)] == [6, 12, -3, -3]
    assert f(3, 2.0).dtype == np.float64
    with pytest.raises(ValueError, match="cannot be hashed"):
        f(3, [])


def test_a_method():
    class Scaler:
        @jit(static_argnums=0)
        def apply(self, x):
            """Doubles."""
            return 2 * x

    assert Scaler().apply(4) == 8
    assert Scaler.apply.__doc__ == "Doubles."


@pytest.mark.parametrize("impl", ["threefry2x32", "rbg"])
def test_random_numbers_have_jaxs_bits(impl):
    def draw(key):
        key, other = jax.random.split(key)
        bits = [jax.random.bits(other, (7,), dtype) for dtype in (np.uint8, np.uint32, np.uint64)]
        return key, bits, jax.random.permutation(key, 9), jax.random.normal(other, (5,))

    assert_agrees(draw, jax.random.key(7, impl=impl))


def test_under_jaxs_transforms():
    def f(x):
        return jnp.sum(jnp.sin(x) ** 2)

    for transform in jax.grad, jax.vmap, jax.jit, jax.hessian:
        assert_close(transform(jit(f))(X), transform(f)(X))
    assert_close(jit(jax.grad(jit(f)))(X), jax.grad(f)(X))
    assert_close(
        jax.grad(lambda y: jit(lambda x: f(x * y))(X))(2.0), jax.grad(lambda y: f(X * y))(2.0)
    )


def test_results_are_not_written_again_and_threads_share_a_plan():
    f = jit(lambda x: x * 2)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda i: f(jnp.asarray(X + i)), range(100)))
    for i, y in enumerate(results):
        np.testing.assert_array_equal(y, 2 * (X + i))


def heat(f, *args, **kwargs):
    """Calls until they go through JAX's dispatch."""
    for _ in range(HOT_CALLS):
        f(*args, **kwargs)
    assert f._is_hot


def test_a_function_that_is_called_often_gives_the_same():
    def f(tree, key, n, *, scale):
        dx, dn = jax.grad(lambda x, i: jnp.sum(x**n * i), (0, 1), allow_int=True)(tree["x"], 2)
        tiny = tree["tiny"] * 0.5
        return [dx, dn, jax.random.split(key)], {"z": scale * 1j, "t": tiny, "e": tree["x"][:0]}

    fast, key = jit(f, static_argnums=2), jax.random.key(1)
    calls = [({"x": x, "tiny": 1e-310}, key, n) for x, n in ((X, 2), (jnp.asarray(X), 3), (X.T, 2))]
    first = [fast(*args, scale=2.0) for args in calls]
    for args in calls:
        heat(fast, *args, scale=2.0)
    for args, expected in zip(calls, first, strict=True):
        assert_close(fast(*args, scale=2.0), expected)
        assert np.asarray(fast(*args, scale=2.0)[1]["t"]) == 1e-310 * 0.5
    assert fast._is_hot
    assert fast(*calls[0], scale=np.float32(3))[1]["z"].dtype == np.complex64
    assert_close(jax.jit(lambda s: fast(*calls[0], scale=s))(2.0)[1]["z"], first[0][1]["z"])


def test_a_hot_function_still_waits_and_raises():
    f = jit(lambda x, y: (eqx.error_if(x, x < 0, "negative!"), x + y))
    heat(f, jnp.ones(()), jnp.ones(()))
    pending = jax.jit(lambda a: jnp.sum(a @ a))(jnp.ones((300, 300)))
    assert all(y.is_ready() for y in f(pending, pending))
    with pytest.raises(gradplan.Error, match="negative!"):
        f(-pending, pending)
    assert f(pending, pending)[1] == 2 * 300**3


def test_large_numpy_arguments_stay_direct():
    f, x = jit(jnp.sum), np.ones(10**5)
    assert {float(f(x)) for _ in range(HOT_CALLS + 2)} == {1e5}
    assert not f._is_hot


@pytest.mark.parametrize("refusal", [lambda: "an unknown target", lambda: 1 / 0])
def test_calls_stay_direct_if_xla_refuses_the_foreign_call(monkeypatch, refusal):
    asked = []
    monkeypatch.setattr(executable, "_foreign_target", lambda: asked.append(1) or refusal())
    f = jit(lambda x, y: (x + y, x * y))
    for i in range(3 * HOT_CALLS):
        assert f(float(i), 2.0) == (i + 2, 2 * i)
    assert asked == [1]
    assert not f._is_hot


def test_a_pytree_that_changes_its_leaves_does_so_once():
    @jax.tree_util.register_pytree_node_class
    class Doubled:
        def __init__(self, x):
            self.x = 2 * x if isinstance(x, float | jax.Array) else x

        def tree_flatten(self):
            return [self.x], None

        @classmethod
        def tree_unflatten(cls, _, leaves):
            return cls(*leaves)

    f = jit(lambda d: [d.x, d.x + 1, d.x + 2])
    assert {float(f(Doubled(1.0))[0]) for _ in range(HOT_CALLS + 2)} == {4.0}


def test_every_obstacle_is_listed_with_its_line():
    def f(x):
        values = jnp.linalg.eigvals(x)
        return values, x.astype(jnp.float8_e4m3fn).astype(x.dtype)

    first = inspect.getsourcelines(f)[1]
    with pytest.raises(gradplan.Unsupported) as caught:
        jit(f)(np.eye(3))
    assert f"lapack_dgeev_ffi at {__file__}:{first + 1}" in str(caught.value)
    assert f"convert at {__file__}:{first + 2}: there is no dtype f8E4M3FN" in str(caught.value)


def test_prints_come_once_and_in_order(capsys):
    @jit
    def f(x):
        def turn(i, x):
            jax.debug.print("again")
            lax.cond(i == 1, lambda: jax.debug.print("x={}", x, ordered=True), lambda: None)
            return x + 1

        x = lax.fori_loop(0, 3, turn, x)
        lax.while_loop(lambda y: y < 9, lambda y: turn(0, y), x)
        jax.debug.print("end")

    for _ in range(2):
        f(5)
        assert capsys.readouterr().out.split() == ["again", "again", "x=6", "again", "again", "end"]


def test_callbacks_give_results_and_raise():
    def f(z):
        y = jax.pure_callback(lambda z: np.asarray(z)[::-1] * 2, z, z)
        return y + io_callback(lambda: np.float64(3), jax.ShapeDtypeStruct((), np.float64))

    assert_agrees(f, X + 1j)

    def refuse(x):
        raise KeyError("not today")

    with pytest.raises(KeyError, match="not today"):
        jit(lambda x: jax.pure_callback(refuse, x, x))(X)


def test_error_if_raises_its_message():
    @jit
    def f(x, which):
        x = eqx.error_if(x, x < 0, "negative!")
        return eqx.branched_error_if(x, x > 9, which, ["ten", "many"]) + 1

    assert f(2.0, 0) == 3
    for args, message in ((-1.0, 0), "negative!"), ((10.0, 0), "ten"), ((10.0, 1), "many"):
        with pytest.raises(gradplan.Error, match=message):
            f(*args)
