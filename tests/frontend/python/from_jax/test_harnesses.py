"""JAX's own harnesses of its primitives. Each gives JAX's results, or is refused by name.

As a script, this runs every Nth harness from the Kth: test_harnesses.py N K [PATTERN].
"""

import collections
import re
import sys

import jax
import numpy as np
import pytest
from agreement import assert_close
from jax._src.internal_test_util import test_harnesses

import gradplan.jax

LACKING_DTYPES = re.compile(r"float[468]_|int[124]\b|int[124]_")
AMPLIFY_ROUNDING = "cholesky", "lu", "qr", "triangular_solve", "tridiagonal_solve"
HARNESSES = [
    harness
    for harness in test_harnesses.all_harnesses
    if harness.filter("cpu") and not LACKING_DTYPES.search(harness.fullname)
]


def multiplied_back(group, results):
    """The signs of eigenvectors and singular vectors are a matter of choice."""
    results = [np.asarray(x) for x in results]
    if group == "eigh":
        v, w = results
        return w, v * w[..., None, :] @ v.mT, v.mT @ v
    if len(results) == 1:
        return results
    s, u, vt = results
    k = s.shape[-1]
    return s, u[..., :k] * s[..., None, :] @ vt[..., :k, :], u.mT @ u, vt @ vt.mT


def outcome(harness):
    args = harness.dyn_args_maker(np.random.RandomState(0))
    try:
        expected = jax.block_until_ready(jax.jit(harness.dyn_fun)(*args))
    except Exception:
        return "not run by JAX"
    try:
        got = gradplan.jax.jit(harness.dyn_fun, options={"no_cache": True})(*args)
    except gradplan.Unsupported as error:
        return f"refused: {str(error).splitlines()[-1]}"
    if harness.group_name in ("eigh", "svd"):
        got, expected = (multiplied_back(harness.group_name, each) for each in (got, expected))
        loose = 1e-3 if expected[0].dtype == np.float32 else 1e-9
        for x, y in zip(got, expected, strict=True):
            np.testing.assert_allclose(x, y, atol=loose * np.max(np.abs(y), initial=1))
    elif harness.group_name == "approx_top_k":  # XLA leaves ties in any order
        assert_close(got[0], expected[0])
        assert_close(np.take_along_axis(args[0], np.asarray(got[1]), -1), got[0])
    elif harness.group_name == "sort" and not harness.params["is_stable"]:  # likewise
        keys, axis = harness.params["num_keys"], harness.params["dimension"]
        assert_close(got[:keys], expected[:keys])
        assert_close(*(jax.lax.sort(each, axis, num_keys=len(each)) for each in (got, expected)))
    else:
        assert_close(got, expected, slack=30 if harness.group_name in AMPLIFY_ROUNDING else 1)
    return "passed"


def survey(harnesses):
    counts = collections.Counter()
    for harness in harnesses:
        try:
            result = outcome(harness)
        except Exception as error:
            result = f"wrong: {error!r}"
        counts[result.partition(":")[0]] += 1
        if ":" in result:
            print(harness.fullname, result[:600], flush=True)
    print(dict(counts))
    return counts


def check(harnesses):
    counts = survey(harnesses)
    assert counts["wrong"] == 0
    assert counts["passed"] >= 0.9 * (counts["passed"] + counts["refused"])


def test_one_of_each_primitive():
    check({harness.group_name: harness for harness in reversed(HARNESSES)}.values())


@pytest.mark.slow
def test_every_eleventh():
    check(HARNESSES[::11])


if __name__ == "__main__":
    step, first, pattern = int(sys.argv[1]), int(sys.argv[2]), "".join(sys.argv[3:])
    survey([harness for harness in HARNESSES if re.search(pattern, harness.fullname)][first::step])
