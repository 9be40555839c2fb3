"""Checks linear algebra against LAPACK and Fourier transforms against pocketfft, through SciPy.

    ./dev python tests/crosscheck/against_scipy.py [--backend cpu] [-k TEXT]

Each case takes a batch of awkward matrices beside random ones. The judge works in f64 on the same
numbers. against_pytorch.py checks the gradients.
"""

import argparse
import itertools
import sys

import numpy as np
import torch
from program import Library, Program, runs_of
from scipy import fft, linalg
from scipy.linalg import lapack

# Of the largest expected magnitude, in epsilons of the dtype. Singular vectors need the most: their
# values are as little as 1/80 of the greatest apart.
ROUNDINGS = 400
random = np.random.default_rng(0)


def matrices(m, n):
    """Random, with tied pivots, of rank one, with a column of zeros, and all zeros."""
    noise = random.uniform(-1, 1, (m, n))
    ties = np.tril(np.ones((m, n))) * random.choice([-1, 1], (m, 1))
    holed = np.where(np.arange(n) == n // 2, 0, noise)
    return np.stack([noise, ties, np.ones((m, n)), holed, np.zeros((m, n))])


def dominant(n):
    return random.uniform(-1, 1, (2, n, n)) + 3 * np.sqrt(n) * np.eye(n)


def with_nan(a):
    a = a.copy()
    a[0, -1, :1] = np.nan
    return a


def each(function):
    """A function of single matrices, over the first axis."""

    def batched(*batches):
        results = [function(*items) for items in zip(*batches, strict=True)]
        if isinstance(results[0], tuple):
            return tuple(np.stack(parts) for parts in zip(*results, strict=True))
        return np.stack(results)

    return batched


def potrf(a):
    """With JAX's NaN for a failure."""
    factor, info = lapack.dpotrf(a, lower=True)
    return np.tril(np.full_like(a, np.nan)) if info or np.isnan(factor).any() else factor


def signed(vectors):
    """The signs that make the first of the larger elements of each column positive."""
    size = np.abs(vectors)
    first = np.argmax(size >= 0.77 * size.max(-2, keepdims=True), -2, keepdims=True)
    return np.sign(np.take_along_axis(vectors, first, -2))


def eigh(a):
    values, vectors = np.linalg.eigh(a)
    return values, vectors * signed(vectors)


def svd(a):
    u, s, vt = np.linalg.svd(a, full_matrices=False)
    signs = signed(vt.mT)
    return s, u * signs, vt * signs.mT


def finite_only(function):
    """All NaN for a matrix that has one."""

    def guarded(a):
        bad = np.isnan(a).any((-2, -1))
        return np.where(bad[:, None], np.nan, function(np.nan_to_num(a)))

    return guarded


def spread(m, n):
    """Singular values that are far apart, so that the vectors are well determined."""
    u, v = (np.linalg.qr(random.normal(size=(2, size, min(m, n))))[0] for size in (m, n))
    return u * np.linspace(2, 1, min(m, n)) @ v.mT


def square_cases(P, n):
    a, b = dominant(n), random.uniform(-1, 1, (2, n, 7))
    shuffled, rest = a[:, random.permutation(n)], matrices(n, n)
    lower = np.concatenate([with_nan(a), -a, rest[2:]])
    yield "cholesky", lambda a: P.cholesky(a, "PLAN_LOWER"), each(potrf), lower
    for read, sides in itertools.product(["LOWER", "UPPER"], [b, b[..., :1]]):
        yield (
            f"triangular_solve {read} of {sides.shape[-1]}",
            lambda a, b, read=read: P.triangular_solve(a, b, f"PLAN_{read}", False),
            each(lambda a, b, read=read: linalg.solve_triangular(a, b, lower=read == "LOWER")),
            a,
            sides,
        )
    yield "solve", P.solve, np.linalg.solve, shuffled, b
    yield "inverse", P.inverse, np.linalg.inv, shuffled
    yield "log_det", P.log_det, lambda a: np.linalg.slogdet(a)[::-1], np.vstack([a, rest[1:]])
    yield "det", P.det, np.linalg.det, np.vstack([shuffled / (3 * np.sqrt(n)), rest[1:]])
    vectors = spread(n, n)
    yield "eigh", lambda a: P.eigh(a, "PLAN_LOWER"), eigh, vectors @ vectors.mT
    values = finite_only(np.linalg.eigvalsh)
    yield "eigenvalues", lambda a: P.eigh(a, "PLAN_LOWER")[0], values, with_nan(rest)


def oblong_cases(P, m, n):
    a, b = matrices(m, n), random.uniform(-1, 1, (5, m, 2))
    yield "lu", lambda a: P.lu(a)[:2], each(lambda a: lapack.dgetrf(a)[:2]), a
    full_rank = np.vstack([spread(m, n), a[4:], np.eye(m, n)[None]])
    yield "householder", P.householder, each(lambda a: lapack.dgeqrf(a)[:2]), full_rank
    yield "qr", lambda a: P.qr(a, True), lambda a: np.linalg.qr(a, "complete")[::-1], full_rank
    yield "svd", lambda a: P.svd(a, False), svd, spread(m, n)
    values = finite_only(np.linalg.svdvals)
    yield "singular values", lambda a: P.svd(a, False)[0], values, with_nan(a)
    a[0] = spread(m, n)[0]
    a[3] = a[0] * (np.arange(n) != n // 2)
    fit = each(lambda a, b: np.linalg.lstsq(a, b, rcond=1e-4)[0])
    yield "least_squares", lambda a, b: P.least_squares(a, b, 1e-4), fit, a, b


def empty_cases(P):
    none, wide = np.zeros((2, 0, 0)), np.zeros((2, 0, 3))
    yield "det", P.det, np.linalg.det, none
    yield "solve", P.solve, np.linalg.solve, none, wide
    yield "qr", lambda a: P.qr(a, True), lambda a: np.linalg.qr(a, "complete")[::-1], wide.mT
    yield "pseudo_inverse", lambda a: P.pseudo_inverse(a, -1), np.linalg.pinv, wide


def fourier_cases(P, shape, axes, norm):
    def pairs(z):
        return np.stack([z.real, z.imag], -1)

    def theirs(name, x, **more):
        z = x if name == "rfft" else x[..., 0] + 1j * x[..., 1]
        y = getattr(fft, f"{name}n")(z, axes=axes, norm=norm.lower(), **more)
        return y if name == "irfft" else pairs(y)

    x, how = random.uniform(-1, 1, (*shape, 2)), f"PLAN_FFT_{norm}"
    yield "fft", lambda x: P.fft(x, axes, how), lambda x: theirs("fft", x), x
    yield "ifft", lambda x: P.ifft(x, axes, how), lambda x: theirs("ifft", x), x
    yield "rfft", lambda x: P.rfft(x, axes, how), lambda x: theirs("rfft", x), x[..., 0]
    sizes = [shape[axis] for axis in axes]
    sizes[-1] += 1
    yield (
        "irfft",
        lambda x: P.irfft(x, axes, sizes[-1], how),
        lambda x: theirs("irfft", x, s=sizes),
        x,
    )


def cases(P):
    groups = {"empty": empty_cases(P)}
    groups |= {f"{n}": square_cases(P, n) for n in (1, 3, 8, 9, 50)}
    groups |= {f"{m}x{n}": oblong_cases(P, m, n) for m, n in [(2, 2), (7, 4), (10, 33), (45, 40)]}
    for shape, axes, norm in [
        ((6, 5, 12), [0, 2], "BACKWARD"),
        ((30, 49), [1, 0], "ORTHO"),
        ((2, 4096), [-1], "FORWARD"),
        ((1009,), [0], "BACKWARD"),
    ]:
        groups[f"{shape}"] = fourier_cases(P, shape, axes, norm)
    for size, group in groups.items():
        for name, *case in group:
            yield f"{name}, {size}", *case


def as_tuple(results):
    return tuple(results) if isinstance(results, tuple | list) else (results,)


def check(program, dtype, ours, theirs, inputs):
    inputs = [x.astype(dtype) for x in inputs]
    results = as_tuple(ours(*[program.input(torch.from_numpy(x.copy())) for x in inputs]))
    for i, result in enumerate(results):
        program.output(f"result {i}", result)
    program.compile()
    with np.errstate(all="ignore"):
        expected = as_tuple(theirs(*[x.astype(np.float64) for x in inputs]))
    for (name, actual), wanted in zip(program.run().items(), expected, strict=True):
        assert actual.shape == wanted.shape, f"{name} has shape {actual.shape}"
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
        allowed = ROUNDINGS * np.finfo(dtype).eps * scale if actual.is_floating_point() else 0
        np.testing.assert_allclose(actual.numpy(), wanted, rtol=0, atol=allowed, err_msg=name)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--backend", action="append", choices=["interp", "cpu"])
    parser.add_argument("-k", default="", help="only the cases with this in their name")
    args = parser.parse_args()
    lib = Library()
    chosen = [case for case in cases(lib) if args.k in case[0]]
    runs = runs_of(args.backend or ["interp", "cpu"], ["f4", "f8"], chosen)
    failures = 0
    for backend, dtype, (name, ours, theirs, *inputs) in runs:
        try:
            check(Program(lib, f"PLAN_{backend.upper()}"), dtype, ours, theirs, inputs)
        except AssertionError as error:
            failures += 1
            print(f"FAILED {name} on {backend} in {dtype}: {' '.join(str(error).split())[:300]}")
    print(f"{len(runs) - failures} of {len(runs)} checks agree with SciPy")
    return failures > 0


if __name__ == "__main__":
    sys.exit(main())
