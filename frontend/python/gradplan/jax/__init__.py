"""The way in from JAX: `jit` stands in for `jax.jit`, and what it returns can be exported."""

from gradplan.jax.jitted import Jitted, jit

__all__ = ["Jitted", "jit"]
