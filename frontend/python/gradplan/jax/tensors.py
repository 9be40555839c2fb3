"""What stands for a tensor of JAX's in a graph: a value, or for complex numbers a pair of them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from gradplan import c
from gradplan.c import Value
from gradplan.jax.module import Var

FLOATS = c.F32, c.F64, c.F16, c.BF16
HALVES = c.F16, c.BF16
SIGNED = {1: c.I8, 2: c.I16, 4: c.I32, 8: c.I64}  # by size
UNSIGNED = {1: c.U8, 2: c.U16, 4: c.U32, 8: c.U64}

_DTYPES = {
    np.dtype(bool): c.BOOL,
    np.dtype(jnp.bfloat16): c.BF16,
    np.dtype(np.float16): c.F16,
    np.dtype(np.float32): c.F32,
    np.dtype(np.float64): c.F64,
    np.dtype(np.complex64): c.F32,
    np.dtype(np.complex128): c.F64,
    **{np.dtype(f"i{size}"): dtype for size, dtype in SIGNED.items()},
    **{np.dtype(f"u{size}"): dtype for size, dtype in UNSIGNED.items()},
}


class Complex(NamedTuple):
    re: Value
    im: Value

    @staticmethod
    def of_pairs(x: Value) -> Complex:
        return Complex(c.select(x, -1, 0), c.select(x, -1, 1))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.re.shape


Tensor = Value | Complex


def interleave(z: Complex) -> Value:
    """With a last axis of 2, as it lies in memory."""
    return c.stack(list(z), -1)


def part_dtype(dtype: np.dtype[Any]) -> c.Dtype:
    return _DTYPES[dtype]


def by_parts(f: Callable[..., Value], *args: Any) -> Any:
    """`f` of the real parts and of the imaginary ones, if any argument is complex."""
    if not any(isinstance(x, Complex) for x in args):
        return f(*args)
    return Complex(*(f(*(x[i] if isinstance(x, Complex) else x for x in args)) for i in range(2)))


def to_parts(tensors: Iterable[Tensor | None]) -> list[Value]:
    """JAX's tokens are None, and have no parts."""
    return [p for x in tensors if x is not None for p in (x if isinstance(x, Complex) else [x])]


def from_parts(types: Iterable[Var], parts: Iterable[Value]) -> list[Any]:
    rest = iter(parts)
    return [
        None if var.is_token else Complex(next(rest), next(rest)) if var.is_complex else next(rest)
        for var in types
    ]


def count_parts(types: Iterable[Var]) -> int:
    return sum(1 + var.is_complex for var in types if not var.is_token)


def constant(graph: c.Graph, x: NDArray[Any]) -> Any:
    if x.dtype.kind == "c":
        return Complex(constant(graph, x.real), constant(graph, x.imag))
    dtype = _DTYPES[x.dtype]
    if x.size == 0:
        return c.full(graph, dtype, x.shape, 0)
    if x.size == 1 or not any(x.strides):
        number = x.item(0)
        if dtype in FLOATS or abs(number) < 2**53:
            return c.full(graph, dtype, x.shape, number)
        return c.expand(c.constant(graph, np.array(number, x.dtype)), x.shape)
    if dtype == c.BF16:  # NumPy doesn't pass it by DLPack
        return c.cast(c.constant(graph, x.astype(np.float32, "C")), dtype)
    return c.constant(graph, np.ascontiguousarray(x))


def like(x: Value, number: float) -> Value:
    """A scalar of its dtype. An integer keeps all of its bits, and wraps."""
    if x.dtype in FLOATS or x.dtype == c.BOOL:
        return c.full(x.graph, x.dtype, (), number)
    return cast(constant(x.graph, np.array(int(number) % 2**64, np.uint64)), x.dtype)


def cast(x: Value, dtype: c.Dtype) -> Value:
    return x if x.dtype == dtype else c.cast(x, dtype)


def reshape(x: Value, shape: Sequence[int]) -> Value:
    return x if x.shape == tuple(shape) else c.reshape(x, shape)


def permute(x: Value, order: Sequence[int]) -> Value:
    """One that moves only axes of size 1, as vmap often does, is a reshape."""
    moved = [axis for axis in order if x.shape[axis] != 1]
    if moved == sorted(moved):
        return reshape(x, [x.shape[axis] for axis in order])
    return c.permute(x, order)


def unpermute(x: Value, order: Sequence[int]) -> Value:
    return permute(x, np.argsort(order).tolist())


def grouped(x: Value, *groups: Sequence[int]) -> Value:
    """With one axis for each group of its axes."""
    sizes = [math.prod(x.shape[axis] for axis in group) for group in groups]
    return reshape(permute(x, [axis for group in groups for axis in group]), sizes)


def others(rank: int, *lists: Sequence[int]) -> list[int]:
    """The axes that are in none of the lists."""
    return [axis for axis in range(rank) if not any(axis in each for each in lists)]
