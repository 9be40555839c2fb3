"""Holds gradplan.jax.jit to jax.jit."""

import jax
import jax.numpy as jnp
import numpy as np

import gradplan.jax

jax.config.update("jax_enable_x64", True)

TOLERANCES = {"bfloat16": 4e-2, "float16": 5e-3, "float32": 3e-5, "float64": 1e-10}


def numbers(x):
    is_key = jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)
    return np.asarray(jax.random.key_data(x) if is_key else x)


def assert_close(got, expected, tolerance=None, slack=1):
    """Floats are within the tolerance of themselves plus the typical element. The rest is equal."""
    assert jax.tree.structure(got) == jax.tree.structure(expected)
    for x, y in zip(jax.tree.leaves(got), jax.tree.leaves(expected), strict=True):
        assert jax.typeof(x) == jax.typeof(y)
        x, y = numbers(x), numbers(y)
        if not jnp.issubdtype(y.dtype, np.inexact):
            np.testing.assert_array_equal(x, y)
            continue
        relative = tolerance or slack * TOLERANCES[jnp.finfo(y.dtype).dtype.name]
        x, y = (z.astype(np.complex128 if z.dtype.kind == "c" else np.float64) for z in (x, y))
        sizes = np.abs(y[np.isfinite(y) & (y != 0)])
        typical = np.median(sizes) if sizes.size else 1e-3
        np.testing.assert_allclose(x, y, rtol=relative, atol=relative * typical)


def assert_agrees(f, *args, tolerance=None):
    assert_close(gradplan.jax.jit(f)(*args), jax.jit(f)(*args), tolerance)
