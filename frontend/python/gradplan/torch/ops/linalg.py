"""Factorizations and solves. LAPACK's `info` is worked out from the results, so that a matrix that
PyTorch would raise an error for raises one here."""

from typing import Any

from gradplan import Unsupported, c
from gradplan.c import Value
from gradplan.torch import hints
from gradplan.torch.ops.movement import diagonal
from gradplan.torch.ops.table import Op, aten, cast, translates
from gradplan.torch.tensors import dense_strides


def _t(x: Value, swap: bool = True) -> Value:
    return c.transpose(x, -1, -2) if swap else x


def _triangle(upper: bool) -> c.Triangle:
    return c.UPPER if upper else c.LOWER


def _mirrored(a: Value, upper: bool) -> Value:
    """One triangle and its mirror image. As in PyTorch, the gradient goes to both."""
    lower = c.tril(_t(a, upper), 0)
    mirror = c.Body(lambda xs: [c.stop_gradient(lower + _t(c.tril(lower, -1)))], 1, 1)
    return c.custom_vjp(mirror, c.Body(lambda xs: xs[-1:], 3, 1), [a])[0]


def _eye(op: Op, rows: int, columns: int) -> Value:
    return cast(c.eq(op.iota(rows, 1), op.iota(columns)), op.dtype)


@translates(aten._linalg_check_errors)
def check_errors(op: Op, info: Value, name: str, is_matrix: bool = False) -> None:
    op.recording.require(c.eq(info, 0), f"{name}: a matrix is singular, or not positive definite")


def _info(op: Op, failed: Value, check: bool) -> Value:
    """Counts from 1 to the first of `failed` along its last axis. 0 if there is none."""
    count = failed.shape[-1]
    first = c.min_over(c.where(failed, op.iota(count) + 1, count + 1), [-1], False)
    info = c.where(first > count, 0, first)
    if check:
        check_errors(op, info, op.node.target.__name__)
    return info


# ---- Triangular factors ----


@translates(aten.linalg_cholesky_ex)
def cholesky(op: Op, a: Value, upper: bool, check_errors: bool) -> list[Value]:
    users = [user for part in op.node.users if part.args[1:] == (1,) for user in part.users]
    if not check_errors and not any(
        "check_errors" in f"{user.target} {user.args}" for user in users
    ):
        raise Unsupported("a failed factorization is all NaN, and has no `info`")
    factor = c.cholesky(_mirrored(a, upper), c.BOTH_TRIANGLES)
    return [_t(factor, upper), _info(op, c.is_nan(diagonal(op, factor, 0, -2, -1)), check_errors)]


@translates(aten.cholesky_solve)
def cholesky_solve(op: Op, b: Value, factor: Value, upper: bool) -> Value:
    return c.cholesky_solve(_t(factor, upper), b)


@translates(aten.cholesky_inverse)
def cholesky_inverse(op: Op, factor: Value, upper: bool) -> Value:
    return cholesky_solve(op, _eye(op, *factor.shape[-2:]), factor, upper)


@translates(aten.linalg_solve_triangular)
def solve_triangular(
    op: Op, a: Value, b: Value, upper: bool, left: bool, unitriangular: bool
) -> Any:
    swap = not left
    return _t(
        c.triangular_solve(_t(a, swap), _t(b, swap), _triangle(upper != swap), unitriangular), swap
    )


@translates(aten.triangular_solve)
def triangular_solve(
    op: Op, b: Value, a: Value, upper: bool, swap: bool, unit: bool
) -> list[Value]:
    x = c.triangular_solve(_t(a, swap), b, _triangle(upper != swap), unit)
    return [x, c.expand(a, [*x.shape[:-2], *a.shape[-2:]])]


# ---- LU. PyTorch's pivots count from 1. ----


@translates(aten.linalg_lu_factor_ex)
def lu_factor(op: Op, a: Value, pivot: bool = True, check_errors: bool = False) -> list[Value]:
    if not pivot:
        raise Unsupported("without pivoting")
    lu, pivots, _ = c.lu(a)
    return [lu, pivots + 1, _info(op, c.eq(diagonal(op, lu, 0, -2, -1), 0), check_errors)]


@translates(aten.lu_unpack)
def lu_unpack(op: Op, lu: Value, pivots: Value, factors: bool, permutation: bool) -> list[Value]:
    (rows, columns), nothing = lu.shape[-2:], op.full([0], 0)
    rank, order = min(rows, columns), c.pivot_order(cast(pivots, c.I64) - 1, rows)
    return [
        _t(c.one_hot(order, op.dtype, rows)) if permutation else nothing,
        c.tril(c.slice(lu, -1, 0, rank, 1), -1) + _eye(op, rows, rank) if factors else nothing,
        c.triu(c.slice(lu, -2, 0, rank, 1), 0) if factors else nothing,
    ]


@translates(aten.linalg_lu)
def lu(op: Op, a: Value, pivot: bool) -> list[Value]:
    packed, pivots, _ = lu_factor(op, a, pivot)
    return lu_unpack(op, packed, pivots, True, True)


@translates(aten.linalg_lu_solve)
def lu_solve(op: Op, lu: Value, pivots: Value, b: Value, left: bool, adjoint: bool) -> Value:
    order = c.pivot_order(cast(pivots, c.I64) - 1, lu.shape[-1])
    return _t(c.lu_solve(lu, order, _t(b, not left), adjoint == left), not left)


@translates(aten._linalg_solve_ex)
def solve(op: Op, a: Value, b: Value, left: bool, check_errors: bool) -> list[Value]:
    if b.rank == 1 or b.shape == a.shape[:-1]:
        x = c.squeeze(c.solve(a, c.unsqueeze(b, -1)), -1)
    else:
        x = _t(c.solve(_t(a, not left), _t(b, not left)), not left)
    return [x, *lu_factor(op, a, True, check_errors)]


@translates(aten.linalg_inv_ex)
def inverse(op: Op, a: Value, check_errors: bool) -> list[Value]:
    return [c.inverse(a), lu_factor(op, a, True, check_errors)[2]]


def _saved_lu(op: Op, a: Value) -> list[Value]:
    """PyTorch's derivatives of a determinant expect that of the transpose, if a is row-major."""
    example = op.node.args[0].meta["val"]
    sizes = hints.sizes(example)
    pairs = zip(sizes, hints.strides(example), dense_strides(sizes, range(a.rank)), strict=True)
    return lu_factor(op, _t(a, all(size == 1 or its == dense for size, its, dense in pairs)))[:2]


@translates(aten._linalg_det)
def det(op: Op, a: Value) -> list[Value]:
    return [c.det(a), *_saved_lu(op, a)]


@translates(aten._linalg_slogdet)
def slogdet(op: Op, a: Value) -> list[Value]:
    logarithm, sign = c.log_det(a)
    return [sign, logarithm, *_saved_lu(op, a)]


# ---- Orthogonal factors ----


@translates(aten.linalg_qr)
def qr(op: Op, a: Value, mode: str) -> list[Value]:
    r, q = c.qr(a, mode == "complete")
    return [op.full([0], 0) if mode == "r" else q, r]


translates(aten.geqrf)(lambda op, a: c.householder(a))
translates(aten.linalg_householder_product)(lambda op, v, scales: c.householder_product(v, scales))


@translates(aten._linalg_eigh)
def eigh(op: Op, a: Value, triangle: str, with_vectors: bool) -> list[Value]:
    values, vectors = c.eigh(_mirrored(a, triangle.upper() == "U"), c.BOTH_TRIANGLES)
    return [values, vectors if with_vectors else op.full([0], 0)]


@translates(aten._linalg_svd)
def svd(op: Op, a: Value, complete: bool, with_vectors: bool, driver: object) -> list[Value]:
    s, u, vt = c.svd(a, complete and with_vectors)
    return [u, s, vt] if with_vectors else [op.full([0], 0), s, op.full([0], 0)]
