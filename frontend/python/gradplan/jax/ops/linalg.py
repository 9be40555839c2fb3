"""The LAPACK routines that JAX calls, for real matrices, and Fourier transforms."""

from collections.abc import Callable
from typing import Any

from jaxlib.mlir.dialects import stablehlo

from gradplan import c
from gradplan.c import Value
from gradplan.jax.ops.movement import pad_axis
from gradplan.jax.ops.table import Op, translates
from gradplan.jax.tensors import Complex, Tensor, cast, interleave, others, permute, unpermute


def _routine(*names: str) -> Callable[[Any], Any]:
    return translates(*(f"lapack_{dtype}{name}_ffi" for name in names for dtype in "sd"))


def _letter(op: Op, name: str) -> str:
    return chr(op.node.setting(name))


def _triangle(op: Op) -> c.Triangle:
    return c.LOWER if _letter(op, "uplo") == "L" else c.UPPER


def _success(op: Op) -> Value:
    """LAPACK's `info`. JAX turns a failure into NaN, which the library has given already."""
    return op.translation.zeros(op.node.results[-1])


def _transposed(a: Value) -> Value:
    return c.transpose(a, -1, -2)


@_routine("potrf")
def _cholesky(op: Op, a: Value) -> list[Value]:
    """The other triangle stays as it was."""
    if 0 in a.shape:
        return [a, _success(op)]
    is_lower = _triangle(op) == c.LOWER
    factor = c.cholesky(a, _triangle(op))
    has_failed = c.is_nan(c.select(c.select(factor, -1, 0), -1, 0))
    everywhere = c.full(op.graph, c.BOOL, a.shape[-2:], 1)
    written = c.tril(everywhere, 0) if is_lower else c.triu(everywhere, 0)
    return [
        c.where(written, factor if is_lower else _transposed(factor), a),
        cast(has_failed, c.I32),
    ]


def _solve(a: Value, b: Value, *, left: bool, lower: bool, transposes: bool, unit: bool) -> Value:
    """x a = b is a' x' = b'."""
    if transposes == left:
        a, lower = _transposed(a), not lower
    x = c.triangular_solve(a, b if left else _transposed(b), c.LOWER if lower else c.UPPER, unit)
    return x if left else _transposed(x)


@_routine("trsm")
def _lapack_triangular_solve(op: Op, a: Value, b: Value, *scale: Value) -> Value:
    return _solve(
        a,
        b * scale[0] if scale else b,
        left=_letter(op, "side") == "L",
        lower=_triangle(op) == c.LOWER,
        transposes=_letter(op, "trans_x") != "N",
        unit=_letter(op, "diag") == "U",
    )


@translates("triangular_solve")
def _triangular_solve(op: Op, a: Value, b: Value) -> Value:
    left, lower, unit = (bool(op.node.number(n)) for n in ("left_side", "lower", "unit_diagonal"))
    transposes = stablehlo.TransposeAttr(op.node.attribute("transpose_a")).value != "NO_TRANSPOSE"
    return _solve(a, b, left=left, lower=lower, transposes=transposes, unit=unit)


@_routine("getrf")
def _lu(op: Op, a: Value) -> list[Value]:
    lu, pivots, _ = c.lu(a)
    return [lu, cast(pivots, c.I32) + 1, _success(op)]


@_routine("geqrf")
def _householder(_op: Op, a: Value) -> list[Value]:
    return list(c.householder(a))


@_routine("orgqr")
def _householder_product(_op: Op, vectors: Value, scales: Value) -> Value:
    return c.householder_product(vectors, scales)


@_routine("ormqr")
def _times_householder_product(op: Op, vectors: Value, scales: Value, b: Value) -> Value:
    rows, columns = vectors.shape[-2:]
    q = c.householder_product(pad_axis(vectors, vectors.rank - 1, 0, rows - columns, 0, 0), scales)
    q = _transposed(q) if op.node.setting("transpose") else q
    return q @ b if op.node.setting("left") else b @ q


@_routine("syevd")
def _eigh(op: Op, a: Value) -> list[Value]:
    values, vectors = c.eigh(a, _triangle(op))
    return [vectors, values, _success(op)]


@_routine("gesdd", "gesvd")
def _svd(op: Op, a: Value) -> list[Value]:
    values, u, vt = c.svd(a, _letter(op, "mode") == "A")
    if _letter(op, "mode") == "N":
        u, vt = map(op.translation.zeros, op.node.results[2:4])
    return [a, values, u, vt, _success(op)]


def _eliminate(values: list[Value]) -> list[Value]:
    """Of what is left of a row and of the next one, the larger leads and the other is left."""
    middle, upper, b, *below = values
    above = [middle, upper, c.full(b.graph, b.dtype, upper.shape, 0), b]
    swaps = c.abs(middle) < c.abs(below[0])
    leading = [c.where(swaps, y, x) for x, y in zip(above, below, strict=True)]
    other = [c.where(swaps, x, y) for x, y in zip(above, below, strict=True)]
    ratio = other[0] / leading[0]
    return [x - ratio * y for x, y in zip(other[1:], leading[1:], strict=True)] + leading


def _substitute(values: list[Value]) -> list[Value]:
    x1, x2, middle, upper, further, b = values
    x = (b - upper * x1 - further * x2) / middle
    return [x, x1, x]


@_routine("gtsv")
def _tridiagonal_solve(op: Op, lower: Value, middle: Value, upper: Value, b: Value) -> list[Value]:
    """With partial pivoting, as a scan down the rows and one back up."""
    axis, n = middle.rank - 1, middle.shape[-1]
    order = [axis, *others(b.rank, [axis])]
    bands = lower, middle, pad_axis(pad_axis(upper, axis, 0, -1, 0, 0), axis, 0, 1, 0, 0)
    rows = [permute(x, order) for x in (*(c.unsqueeze(band, -1) for band in bands), b)]
    first = [c.select(x, 0, 0) for x in rows[1:]]
    rest = [pad_axis(x, 0, -1, 1, 0, 0) for x in rows]
    triangle = c.scan(op.graph, c.Body(_eliminate, 7, 7), first + rest, 3, n)[3:]
    zeros = [c.full(op.graph, b.dtype, first[-1].shape, 0)] * 2
    x = c.scan(op.graph, c.Body(_substitute, 6, 3), zeros + triangle, 2, n, {"reverse": True})[2]
    is_singular = c.max_over(c.eq(triangle[0], 0), [0, -1], False)
    return [lower, middle, upper, unpermute(x, order), cast(is_singular, c.I32)]


@translates("fft", on_complex="only")
def _fft(op: Op, x: Any) -> Tensor:
    kind = stablehlo.FftTypeAttr(op.node.attribute("fft_type")).value
    lengths = op.node.numbers("fft_length")
    axes = range(-len(lengths), 0)
    if kind == "IRFFT":
        return c.irfft(interleave(x), axes, lengths[-1], c.FFT_BACKWARD)
    if kind == "RFFT":
        return Complex.of_pairs(c.rfft(x, axes, c.FFT_BACKWARD))
    transform = c.fft if kind == "FFT" else c.ifft
    return Complex.of_pairs(transform(interleave(x), axes, c.FFT_BACKWARD))
