"""Calls back into Python: jax.pure_callback, io_callback and jax.debug's, as custom ops. Those of
equinox.error_if only raise, and become checks, which need no Python."""

import ctypes
import inspect
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradplan import c
from gradplan.errors import Unsupported
from gradplan.jax import internals
from gradplan.jax.module import Node, Var
from gradplan.jax.ops.table import Op, translates
from gradplan.jax.tensors import Complex, interleave, part_dtype

_NAMES = "xla_ffi_python_cpu_callback", "xla_ffi_partitioned_python_cpu_callback"


def error_messages(op: Op, node: Node) -> Sequence[str] | None:
    """If `node` is the callback of an error_if, those that its operand chooses among."""
    if node.name not in _NAMES:
        return None
    f = internals.users_function(op.translation.callbacks[node.setting("index")])
    if (getattr(f, "__module__", None), getattr(f, "__name__", None)) != (
        "equinox._errors",
        "raises",
    ):
        return None
    return inspect.getclosurevars(f).nonlocals["msgs"]


def _view(tensor: Any, var: Var) -> NDArray[Any]:
    size = math.prod(var.shape) * var.dtype.itemsize
    memory = (ctypes.c_char * size).from_address(tensor.data) if size else bytearray()
    return np.ndarray(var.shape, var.dtype, memory)


def _name_of(op: Op, callback: Any) -> str:
    f = internals.users_function(callback)
    if f is not callback:
        kind = "io_callback" if op.node.has_effects else "pure_callback"
        return f"{kind} of {getattr(f, '__name__', f)}"
    return "jax.debug.print or jax.debug.callback"


@translates(*_NAMES, on_complex="too")
def _callback(op: Op, *operands: Any) -> list[Any]:
    translation, node = op.translation, op.node
    callback = translation.callbacks[node.setting("index")]
    if not translation.may_call_python:
        raise Unsupported(f"{_name_of(op, callback)} needs Python, which an export is without")
    translation.calls_python = True
    tokens = [None for var in node.operands if var.is_token]
    inputs = [var for var in node.operands if not var.is_token]
    outputs = [var for var in node.results if not var.is_token]

    def run(_context: int, feeds: Any, fetches: Any, _err: Any) -> bool:
        results = callback(*tokens, *(_view(feeds[i], var).copy() for i, var in enumerate(inputs)))
        for i, (var, x) in enumerate(zip(outputs, results[len(tokens) :], strict=True)):
            _view(fetches[i], var)[...] = x
        if node.has_effects:
            ctypes.memset(fetches[len(outputs)].data, 0, 1)
        return True

    args = [interleave(x) if isinstance(x, Complex) else x for x in operands if x is not None]
    types = [
        {"dtype": part_dtype(var.dtype), "shape": var.shape + (2,) * var.is_complex}
        for var in outputs
    ]
    if node.has_effects:
        args, types = [*args, translation.token], [*types, {"dtype": c.U8, "shape": ()}]
    custom = {"name": _name_of(op, callback), "run": run, "results": types}
    results = c.custom(
        op.graph, {**custom, "arg_count": len(args), "result_count": len(types)}, args
    )
    if node.has_effects:
        translation.token = results.pop()
    pairs = zip(outputs, results, strict=True)
    return [*tokens, *(Complex.of_pairs(x) if var.is_complex else x for var, x in pairs)]
