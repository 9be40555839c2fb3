"""Calls through `jax.jit`'s own dispatch, for functions that are called often.

JAX reads and makes arrays in C++ in a third of the time that it lets anything else. So a plan
becomes the one foreign call of a program of XLA's. Compiling that takes some 15 ms, so it waits.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import jax

from gradplan.jax.executable import Executable

HOT_CALLS = 32  # a signature is offered after so many calls

_offered: ContextVar[Executable | None] = ContextVar("offered", default=None)


class _NotOfferedError(Exception):
    pass


# After these, a direct call gives the results, or the proper error. JAX reports a failed run as
# either of the last two.
MISSES = _NotOfferedError, jax.errors.JaxRuntimeError, ValueError


def dispatcher(
    leaves_of: Callable[[Any, Any], list[Any]], numbers: Sequence[int], names: Sequence[str]
) -> Any:
    """It gives the stored results and the executable, for any signature that was once offered."""

    def gradplan_call(*args: Any, **kwargs: Any) -> Any:
        executable = _offered.get()
        if executable is None:
            raise _NotOfferedError
        return executable.foreign_call(leaves_of(args, kwargs)), executable

    return jax.jit(gradplan_call, static_argnums=numbers, static_argnames=names)


def keeps_leaves(tree: Any, leaves: list[Any]) -> bool:
    """Whether a pytree that is built again has the same leaves, as the dispatcher needs."""
    return list(map(id, jax.tree.leaves(tree.unflatten(leaves)))) == list(map(id, leaves))


@contextmanager
def offering(executable: Executable) -> Iterator[None]:
    token = _offered.set(executable)
    try:
        yield
    finally:
        _offered.reset(token)
