"""A program's plan, which runs on JAX's arrays where they lie."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from gradplan import c, running
from gradplan.jax import internals
from gradplan.jax.internals import array_from
from gradplan.jax.program import Program


def _is_key(aval: Any) -> bool:
    return jax.dtypes.issubdtype(aval.dtype, jax.dtypes.prng_key)


def _stored(aval: Any) -> Any:
    if aval.dtype == jax.dtypes.float0:
        return aval.update(dtype=np.dtype(bool))
    return internals.stored_type(aval)


def _row_major(x: Any, aval: Any) -> Any:
    """An argument as the bytes of its type. This copies only what is not that already."""
    if aval.dtype == jax.dtypes.float0:
        return np.zeros(aval.shape, bool)
    if _is_key(aval):
        x, aval = jax.random.key_data(x), _stored(aval)
    return np.require(x, aval.dtype, "CA").reshape(-1).view(np.uint8)


def _from_stored(x: Any, aval: Any) -> Any:
    if aval.dtype == jax.dtypes.float0:
        return np.zeros(aval.shape, aval.dtype)
    return internals.keys_from(x, aval)


class Executable:
    def __init__(self, program: Program, options: Mapping[str, Any]) -> None:
        plan = c.lower(program.entry, options)
        self._run = running.runner(plan, None, program.inputs, program.outputs).run
        self._token = [b"\0"] if program.has_effects else []
        self._input_types = program.input_types
        self._outputs = [(a, a.shape, a.dtype) for a in map(_stored, program.output_types)]
        self._wrapped = {
            i: aval for i, aval in enumerate(program.output_types) if aval != _stored(aval)
        }
        self._unflatten = program.output_tree.unflatten
        self._devices = jax.local_devices(backend="cpu")[:1]
        self._sharding = jax.sharding.SingleDeviceSharding(self._devices[0])

    def run(self, leaves: list[Any]) -> Any:
        blocks = self._run(leaves + self._token)
        if blocks is None:
            blocks = self._run([*map(_row_major, leaves, self._input_types), *self._token])
            assert blocks is not None
        arrays, sharding, devices = [], self._sharding, self._devices
        for (aval, shape, dtype), (memory, offset) in zip(self._outputs, blocks):  # noqa: B905
            numbers = np.ndarray(shape, dtype, memory, offset)
            arrays.append(array_from(aval, sharding, [numbers], devices, False))
        if self._wrapped:
            for i, aval in self._wrapped.items():
                arrays[i] = _from_stored(arrays[i], aval)
        return self._unflatten(arrays)
