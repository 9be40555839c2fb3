"""The measure that the checks of whole models share."""

import numpy as np

TOLERANCE = 1e-4


def agrees(name, actual, expected, scale=None):
    """Prints the largest error as a share of the largest expected value, and judges it."""
    expected = np.asarray(expected, dtype=np.float64)
    error = np.inf
    if actual.shape == expected.shape:
        error = np.abs(actual - expected).max() / (scale or np.abs(expected).max())
    good = bool(error <= TOLERANCE)
    print(f"{'ok  ' if good else 'FAIL'} {name}: {error:.1e}", flush=True)
    return good
