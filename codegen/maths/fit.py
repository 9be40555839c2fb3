"""Fits the polynomials of codegen/maths/, or those named, and prints their coefficients.

Each fit minimizes the largest relative error that the polynomial causes in the final result, by
Remez exchange. Coefficients are rounded one at a time, and the rest fitted again to make up for it.
It needs mpmath.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import mpmath as mp

mp.mp.dps = 60
Real = Any
GRID_POINTS = 300
MOST_EXCHANGES = 14


@dataclass
class Fit:
    name: str
    target: Callable[[Real], Real]
    weight: Callable[[Real], Real]  # the result's relative error for a unit error in the target
    low: float
    high: float
    terms: dict[int, int]  # by the width of the float


def peaks(errors: list[Real], count: int) -> list[int]:
    """Where the errors are largest, with alternating signs."""
    found: list[int] = []
    for i, error in enumerate(errors):
        if not found or (error > 0) != (errors[found[-1]] > 0):
            found.append(i)
        elif abs(error) > abs(errors[found[-1]]):
            found[-1] = i
    while len(found) > count:
        found.pop(0 if abs(errors[found[0]]) < abs(errors[found[-1]]) else -1)
    return found


def remez(xs: list[Real], ys: list[Real], weights: list[Real], terms: int) -> list[Real]:
    points = [(2 * i + 1) * len(xs) // (2 * terms + 2) for i in range(terms + 1)]
    for _ in range(MOST_EXCHANGES):
        rows = [
            [xs[p] ** k for k in range(terms)] + [(-1) ** i / weights[p]]
            for i, p in enumerate(points)
        ]
        *best, level = mp.lu_solve(rows, [ys[p] for p in points])
        errors = [
            (mp.polyval(best[::-1], x) - y) * w for x, y, w in zip(xs, ys, weights, strict=True)
        ]
        points = peaks(errors, terms + 1)
        if len(points) <= terms or max(map(abs, errors)) < 1.01 * abs(level):
            break
    return best


def solve(fit: Fit, width: int) -> tuple[list[Real], Real]:
    """The coefficients, lowest power first, and the error that they leave."""
    angles = [mp.pi * (i + 0.5) / GRID_POINTS for i in range(GRID_POINTS)]
    xs = [fit.low + (fit.high - fit.low) * (1 - mp.cos(angle)) / 2 for angle in angles]
    ys = [fit.target(x) for x in xs]
    weights = [abs(fit.weight(x)) for x in xs]
    coefficients = []
    rest: list[Real] = []
    for terms in range(fit.terms[width], 0, -1):
        if not rest or fit.low == 0:  # dividing by x, below, leaves a pole at 0
            rest = remez(xs, ys, weights, terms)
        lowest = rest.pop(0)
        with mp.workprec(24 if width == 32 else 53):
            lowest = +lowest
        coefficients.append(lowest)
        ys = [(y - lowest) / x for x, y in zip(xs, ys, strict=True)]
        weights = [w * abs(x) for x, w in zip(xs, weights, strict=True)]
    return coefficients, max(abs(y * w) for y, w in zip(ys, weights, strict=True))


def of_square(f: Callable[[Real], Real]) -> Callable[[Real], Real]:
    return lambda z: f(mp.sqrt(z))


def erf_weight(a: Real) -> Real:
    return mp.ln2 * a * mp.erfc(a) / mp.erf(a)


def stirling_rest(a: Real) -> Real:
    return a * (mp.loggamma(a) - (a - 0.5) * (mp.log(a) - 1) - (mp.log(2 * mp.pi) - 1) / 2)


def erfc_rest(u: Real) -> Real:
    t = u + 0.5
    a = ERFC_KNEE * t / (1 - t)
    return (mp.erfc(a) * mp.exp(a * a) * (1 + 2 * a) - 1) / t


def erfinv_ratio(w: Real) -> Real:
    x = mp.sqrt(-mp.expm1(-w))
    return mp.erfinv(x) / x


def relative(
    name: str, target: Callable[[Real], Real], low: float, high: float, terms: dict[int, int]
) -> Fit:
    """A fit of which the result is a multiple."""
    return Fit(name, target, lambda x: 1 / target(x), low, high, terms)


DIGAMMA_ROOT = mp.findroot(mp.digamma, 1.5)
ERFC_KNEE = 3
HALF_LN2 = 0.3467
LOG_RANGE = 0.1716**2
TRIG_RANGE = 0.8**2

FITS = [
    Fit(
        "exp",
        lambda r: mp.expm1(r) / r,
        lambda r: r / mp.exp(r),
        -HALF_LN2,
        HALF_LN2,
        {32: 5, 64: 11},
    ),
    Fit(
        "expm1",
        lambda r: (mp.expm1(r) - r) / r**2,
        lambda r: r**2 / mp.expm1(r),
        -HALF_LN2,
        HALF_LN2,
        {32: 5, 64: 11},
    ),
    Fit(
        "tanh",
        lambda r: (mp.expm1(2 * r) / 2 - r) / r**2,
        lambda r: 2 * r**2 / mp.expm1(2 * r),
        -HALF_LN2 / 2,
        HALF_LN2 / 2,
        {32: 5, 64: 11},
    ),
    Fit("exp2m1", lambda r: (2**r - 1) / r, lambda r: r / (2**r - 1), -0.5, 0.5, {32: 6, 64: 12}),
    Fit("erf", lambda a: mp.log(mp.erfc(a), 2) / a, erf_weight, 0, 3.95, {32: 8}),
    Fit("erf", lambda a: mp.log(mp.erfc(a), 2) / a, erf_weight, 0, 5.93, {64: 25}),
    Fit(
        "log",
        of_square(lambda s: 2 * (mp.atanh(s) - s) / s**3),
        lambda z: z / 2,
        0,
        LOG_RANGE,
        {32: 3, 64: 7},
    ),
    Fit(
        "pow_log",
        of_square(lambda s: 2 * (mp.atanh(s) - s - s**3 / 3) / s**5),
        lambda z: z * z / 2,
        0,
        LOG_RANGE,
        {64: 8},
    ),
    Fit(
        "sin",
        of_square(lambda r: (mp.sin(r) - r) / r**3),
        lambda z: z,
        0,
        TRIG_RANGE,
        {32: 3, 64: 6},
    ),
    Fit(
        "cos",
        of_square(lambda r: (mp.cos(r) - 1) / r**2),
        lambda z: z,
        0,
        TRIG_RANGE,
        {32: 3, 64: 7},
    ),
    Fit("atan", of_square(lambda t: (mp.atan(t) - t) / t**3), lambda z: z, 0, 1, {32: 8, 64: 20}),
    Fit("erfc", erfc_rest, lambda u: u + 0.5, -0.5, 0.272, {32: 9}),
    Fit("erfc", erfc_rest, lambda u: u + 0.5, -0.5, 0.402, {64: 22}),
    relative("erfinv", lambda u: erfinv_ratio(u + 3.125), -3.125, 3.125, {32: 10, 64: 24}),
    relative("erfinv_tail", lambda u: erfinv_ratio((u + 3.25) ** 2), -0.75, 0.75, {32: 8}),
    relative("erfinv_tail", lambda u: erfinv_ratio((u + 4.25) ** 2), -1.75, 1.76, {64: 28}),
    relative("lgamma", lambda u: mp.loggamma(2 + u) / (u * (1 + u)), -1, 1, {32: 13, 64: 28}),
    Fit("stirling", of_square(lambda t: stirling_rest(1 / t)), mp.sqrt, 0, 1 / 16, {32: 3, 64: 8}),
    relative(
        "digamma", lambda u: mp.digamma(2 + u) / (2 + u - DIGAMMA_ROOT), -1, 1, {32: 14, 64: 30}
    ),
    Fit(
        "digamma_tail",
        of_square(lambda t: (mp.digamma(1 / t) + mp.log(t) + t / 2) / t**2),
        lambda z: z,
        0,
        1 / 9,
        {32: 4, 64: 11},
    ),
    Fit(
        "sin_pi",
        of_square(lambda r: (mp.sinpi(r) / mp.pi - r) / r**3),
        lambda z: z,
        0,
        0.25,
        {32: 4, 64: 8},
    ),
]

if __name__ == "__main__":
    for fit in FITS:
        for width in fit.terms if fit.name in sys.argv or len(sys.argv) == 1 else []:
            coefficients, error = solve(fit, width)
            digits = 9 if width == 32 else 17
            listed = ", ".join(f"{float(c):.{digits}g}" for c in coefficients)
            print(f"{fit.name}_f{width} = {{{listed}}}; // error {float(error):.1e}")
