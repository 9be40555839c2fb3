"""Calls through `jax.jit`'s own dispatch, for functions that are called often.

JAX reads and makes arrays in C++ in a third of the time that it lets anything else. So a plan
becomes the one foreign call of a program of XLA's. Compiling that takes some 15 ms, so it waits.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import jax
import numpy as np

from gradplan.jax.executable import Executable

HOT_CALLS = 32  # a signature is offered after so many calls
_MOST_COPIED_BYTES = 1 << 15  # JAX may copy NumPy's arrays, which a direct call reads in place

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


def suits(tree: Any, leaves: list[Any]) -> bool:
    """The dispatcher needs a pytree that has the same leaves when it is built again."""
    if sum(x.nbytes for x in leaves if isinstance(x, np.ndarray)) > _MOST_COPIED_BYTES:
        return False
    return list(map(id, jax.tree.leaves(tree.unflatten(leaves)))) == list(map(id, leaves))


@contextmanager
def offering(executable: Executable) -> Iterator[None]:
    token = _offered.set(executable)
    try:
        yield
    finally:
        _offered.reset(token)
