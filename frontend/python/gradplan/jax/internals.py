"""All that is used of JAX's private interfaces. A new release of JAX is checked against this."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax._src import config, core
from jax._src.array import ArrayImpl as Array
from jax._src.lax.lax import _convert_element_type
from jax._src.lib import xla_client

from gradplan.errors import Unsupported

__all__ = ["Array", "array_from", "is_outside_transforms", "trace_context", "type_of"]

is_outside_transforms: Callable[[], bool] = core.trace_state_clean
trace_context: Callable[[], Any] = config.trace_context  # the settings that a trace depends on
type_of: Callable[[Any], Any] = core.shaped_abstractify

# (type, sharding, [NumPy's array], [device], committed). It takes over memory that is aligned to 64
# bytes, in a tenth of the time of jax.device_put, and keeps a type weak.
array_from: Callable[..., Any] = xla_client.batched_device_put


def stored_type(aval: Any) -> Any:
    """That of the numbers in an array, which for PRNG keys has another axis."""
    return core.physical_aval(aval)


def as_weak_as(x: Any, aval: Any) -> Any:
    """An older JAX's foreign calls give only strong types."""
    return _convert_element_type(x, aval.dtype, weak_type=aval.weak_type)


def keys_from(data: Any, aval: Any) -> Any:
    return jax.random.wrap_key_data(data, impl=aval.dtype._impl)


def argument_paths(traced: Any) -> Sequence[str | None]:
    """Such as `params['w']`, for each leaf."""
    return traced.jaxpr.jaxpr.debug_info.arg_names or [None] * len(traced.jaxpr.in_avals)


def callbacks_of(lowered: Any) -> Sequence[Callable[..., Any]]:
    """The Python functions that the module calls, by index."""
    details = lowered._lowering.compile_args
    if details["mut"]:
        raise Unsupported("Gradplan cannot run a function that takes or captures a jax.Ref")
    return details["host_callbacks"]


def users_function(callback: Callable[..., Any]) -> Callable[..., Any]:
    """What was given to jax.pure_callback, or else `callback`."""
    inner: Any = callback
    while inspect.isfunction(inner):
        inner = inspect.getclosurevars(inner).nonlocals.get("callback")
    return getattr(inner, "callback_func", callback)
