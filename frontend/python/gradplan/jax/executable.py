"""A program's plan, which runs on JAX's arrays where they lie."""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from gradplan import _core, c, running
from gradplan.jax import internals
from gradplan.jax.internals import array_from
from gradplan.jax.program import Program


@functools.cache
def _foreign_target() -> str:
    """It is registered late, so that an XLA that refuses it costs only speed."""
    jax.ffi.register_ffi_target("gradplan", _core.xla_handler(), platform="cpu")
    return "gradplan"


def _is_key(aval: Any) -> bool:
    return jax.dtypes.issubdtype(aval.dtype, jax.dtypes.prng_key)


def _stored(aval: Any) -> Any:
    if aval.dtype == jax.dtypes.float0:
        return aval.update(dtype=np.dtype(bool))
    return internals.stored_type(aval)


def _to_stored(x: Any, aval: Any) -> Any:
    if aval.dtype == jax.dtypes.float0:
        return np.zeros(aval.shape, bool)
    return jax.random.key_data(x) if _is_key(aval) else x


def _row_major(x: Any, aval: Any) -> Any:
    """An argument as the bytes of its type. This copies only what is not that already."""
    return np.require(_to_stored(x, aval), _stored(aval).dtype, "CA").reshape(-1).view(np.uint8)


def _from_stored(x: Any, aval: Any) -> Any:
    if aval.dtype == jax.dtypes.float0:
        return np.zeros(aval.shape, aval.dtype)
    return internals.keys_from(x, aval)


@jax.tree_util.register_static
class Executable:
    def __init__(self, program: Program, options: Mapping[str, Any]) -> None:
        running.check_device(options)
        plan = c.lower(program.entry, options)
        self._runner = running.runner(plan, None, program.inputs, program.outputs)
        self._run = self._runner.run
        self.calls = 0
        self.gains_from_dispatch = (
            bool(program.outputs)
            and not (program.calls_python or program.has_effects)
            and jax.default_backend() == "cpu"
        )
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
        return self.results(arrays)

    def foreign_call(self, leaves: list[Any]) -> list[Any]:
        """The stored results, while JAX traces."""
        types = [aval for aval, _, _ in self._outputs]
        operands = map(_to_stored, leaves, self._input_types)
        call = jax.ffi.ffi_call(_foreign_target(), types)
        arrays = call(*operands, runner=np.uint64(id(self._runner)))
        return list(map(internals.as_weak_as, arrays, types))

    def results(self, arrays: list[Any]) -> Any:
        if self._wrapped:
            for i, aval in self._wrapped.items():
                arrays[i] = _from_stored(arrays[i], aval)
        return self._unflatten(arrays)
