"""Cases for linalg.h and fft.h. Each is (name, ours, PyTorch's, inputs...)."""

import torch
from torch import fft, linalg, randn, view_as_complex, view_as_real


def dominant(*shape):
    """Around a diagonal of 1, 2, ..., so that no pivot or eigenvalue is near a tie."""
    ramp = torch.eye(*shape[-2:]) * torch.arange(1, shape[-1] + 1)
    return ramp + randn(shape) / (4 * shape[-1])


def wide(function):
    """PyTorch has none of these in f16 or bf16."""

    def checked(*inputs):
        if inputs[0].element_size() == 2:
            raise NotImplementedError
        return function(*inputs)

    return checked


def solves(P, n):
    a, b, shuffled = dominant(2, n, n), randn(n, 3), dominant(2, n, n).flip(-2)
    symmetric = (a + a.mT) / 2
    yield "cholesky", lambda a: P.cholesky(a, "PLAN_BOTH_TRIANGLES"), linalg.cholesky, symmetric
    yield "cholesky_solve", P.cholesky_solve, lambda a, b: torch.cholesky_solve(b, a.tril()), a, b
    yield (
        "triangular_solve",
        lambda a, b: P.triangular_solve(a, b, "PLAN_UPPER", True),
        lambda a, b: linalg.solve_triangular(a, b, upper=True, unitriangular=True),
        a,
        b,
    )
    for tensor in shuffled, shuffled[..., :-1], shuffled[:, 1:]:
        yield "lu", lambda a: P.lu(a)[0], lambda a: linalg.lu_factor(a)[0], tensor

    def by_pivots(a, b):
        lu, pivots, _ = P.lu(a)
        return P.lu_solve(lu, P.pivot_order(pivots, n), b, True)

    yield "lu_solve", by_pivots, lambda a, b: linalg.solve(a.mT, b), shuffled, b
    yield "solve", P.solve, linalg.solve, shuffled, b[:, 0]
    yield "inverse", P.inverse, linalg.inv, shuffled
    yield "det", P.det, linalg.det, shuffled / 4
    yield "log_det", lambda a: P.log_det(a)[0], lambda a: linalg.slogdet(a)[1], shuffled


def orthogonal(P, m, n):
    a, k = dominant(2, m, n), min(m, n)
    square = dominant(2, k, k)
    yield "qr", lambda a: P.qr(a, False), lambda a: tuple(linalg.qr(a))[::-1], a
    yield (
        "householder",
        lambda a: P.householder(P.stop_gradient(a)),
        lambda a: a.detach().geqrf(),
        a,
    )
    vectors, scales = torch.geqrf(randn(2, m, k))
    yield "householder_product", P.householder_product, linalg.householder_product, vectors, scales

    def eigh(a):
        values, vectors = linalg.eigh(a)
        return values, vectors * vectors.diagonal(0, -2, -1).sign()[..., None, :]

    yield "eigh", lambda a: P.eigh(a, "PLAN_BOTH_TRIANGLES"), eigh, (square + square.mT) / 2

    def svd(a):
        u, s, vt = linalg.svd(a, full_matrices=False)
        signs = vt.flip(-2).diagonal(0, -2, -1).sign().flip(-1)
        return s, u * signs[..., None, :], vt * signs[..., None]

    yield "svd", lambda a: P.svd(a, False), svd, a
    yield "pseudo_inverse", lambda a: P.pseudo_inverse(a, -1), linalg.pinv, a
    fit = lambda a, b: linalg.lstsq(a, b, driver="gelsd")[0]  # noqa: E731
    yield "least_squares", lambda a, b: P.least_squares(a, b, -1), fit, a, randn(2, m, 3)


def fourier(P):
    x, axes, how = randn(3, 2, 20, 2), [0, 2], "PLAN_FFT_ORTHO"
    same = {"dim": axes, "norm": "ortho"}
    for name in "fft", "ifft":
        yield (
            name,
            lambda x, name=name: getattr(P, name)(x, axes, how),
            lambda x, name=name: view_as_real(getattr(fft, f"{name}n")(view_as_complex(x), **same)),
            x,
        )
    yield "rfft", lambda x: P.rfft(x, axes, how), lambda x: view_as_real(fft.rfftn(x, **same)), x
    for n in 30, 41:
        yield (
            f"irfft to {n}",
            lambda x, n=n: P.irfft(x, axes, n, how),
            lambda x, n=n: fft.irfftn(view_as_complex(x), s=[3, n], **same),
            x,
        )


def cases(P):
    groups = [solves(P, 3), solves(P, 10), orthogonal(P, 4, 3), orthogonal(P, 9, 12), fourier(P)]
    for group in groups:
        for name, ours, theirs, *inputs in group:
            yield f"linalg {name} of {list(inputs[0].shape)}", ours, wide(theirs), *inputs
