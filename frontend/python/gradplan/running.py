"""Running a plan, or a tracer, on other libraries' tensors: without copies, and without the GIL."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from gradplan import _core, c, errors
from gradplan.calling import Call, failing_on_exception

Runner = _core.Runner


class Port(NamedTuple):
    """An input or an output. The plan's row-major tensor of `shape` is the same memory as the
    caller's tensor of `sizes` and `strides`."""

    name: str
    dtype: int
    shape: Sequence[int]
    sizes: Sequence[int]
    strides: Sequence[int]
    make: Callable[[], Any] | None = None  # gives the tensor that an output is written to
    as_bytes: bool = False


def row_major_port(
    name: str, dtype: int, shape: Sequence[int], make: Callable[[], Any] | None = None
) -> Port:
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return Port(name, dtype, shape, shape, strides, make)


def byte_port(name: str, dtype: int, shape: Sequence[int]) -> Port:
    """For a caller who knows its tensors' types. An input is any array with that many row-major
    bytes, by the buffer protocol. An output is a bytearray, and the offset of its first element."""
    return row_major_port(name, dtype, shape)._replace(as_bytes=True)


def runner(
    code: c.Plan | c.Tracer, state: c.State | None, inputs: Sequence[Port], outputs: Sequence[Port]
) -> Runner:
    """Its `run(tensors)` gives the list of outputs, or None if a tensor is not as its port says.
    Any number of threads may call that at once, unless the plan writes to the state."""
    plan, tracer = (code.address, 0) if isinstance(code, c.Plan) else (0, code.address)
    address = state.address if state else 0
    return Runner(plan, tracer, address, tuple(inputs), tuple(outputs), (code, state))


def check_device(options: Mapping[str, Any]) -> None:
    """Before these plan_options trust a GPU. One that fails its check is an error if they ask for
    it, and a warning if they leave the choice open."""
    backend = options.get("backend")
    try:
        if backend in (c.CUDA, c.AUTO):
            c.device_check(options.get("device", 0))
    except errors.Error as error:
        if backend == c.CUDA:
            raise
        if error.code != c.UNAVAILABLE:
            warnings.warn(f"Gradplan is not using the GPU. {error}", stacklevel=3)


def tracer(
    record: Callable[[c.Entry, list[c.Value]], None], names: Sequence[str], options: Any = None
) -> c.Tracer:
    """A tracer whose recorder is `record(entry, inputs)`. Its values end with that call."""

    def recorder(_context: int, graph_address: int, entry_address: int, inputs: Any) -> None:
        call = Call(c.Graph(graph_address))
        with failing_on_exception(call.graph):
            entry = call.handle(c.Entry, entry_address)
            record(entry, [call.own(inputs[i]) for i in range(len(names))])

    return c.tracer_new(recorder, names, options)
