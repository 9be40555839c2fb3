"""The suite `jax`: a call of one of jax_programs.py. The contestant `cpu` is gradplan.jax.jit.

Compiling is timed from the StableHLO, since JAX traces and lowers alike for all contestants.
"""

import time
from functools import cache
from typing import Any

import jax
import numpy as np
from jax_programs import PROGRAMS
from protocol import DEVICE, Array, Job, Json, UnsupportedError

TOLERANCES = {4: 1e-3, 8: 1e-7}  # by the size of a float; of each result's largest element


class CallJob(Job):
    def __init__(self, backend: str, f: Any, args: Any) -> None:
        call = jax.jit(f, keep_unused=True)
        call.trace(*args).lower(lowering_platforms=("cpu",) if backend == "cpu" else None)
        if backend == "cpu":
            import gradplan.jax

            call = gradplan.jax.jit(f, options={"no_cache": True})
        start = time.perf_counter()
        jax.block_until_ready(call(*args))
        self.compile_ms = 1e3 * (time.perf_counter() - start)
        leaves = jax.tree_util.default_registry.flatten  # one result stands for all
        self.call, self.run = (
            lambda: call(*args),
            lambda: leaves(call(*args))[0][0].block_until_ready(),
        )

    def wait(self) -> None:
        """A run has finished when it returns."""

    def outputs(self) -> list[Array]:
        return [np.asarray(x) for x in jax.tree.leaves(self.call())]


def error_against_jax(ours: CallJob, theirs: CallJob) -> float:
    worst = 0.0
    for x, y in zip(ours.outputs(), theirs.outputs(), strict=True):
        error = float(np.max(np.abs(x - y)) / max(np.max(np.abs(y)), 1e-30))
        if not error <= TOLERANCES[y.itemsize]:
            raise ValueError(f"a result is off JAX's by {error:.2g}")
        worst = max(worst, error)
    return worst


@cache
def warm_up(backend: str) -> None:
    """What a first compile imports and probes, no case should pay for."""
    CallJob(backend, lambda x: x + 1, [1.0])


def prepare(backend: str, request: Json) -> tuple[Job, Json]:
    if DEVICE != "cpu":
        raise UnsupportedError("it is only set up for the CPU")
    warm_up(backend)
    f, args = PROGRAMS[request["case"].partition("/")[2].replace("-", "_")]()
    job = CallJob(backend, f, jax.device_put(args))
    fields = {"compile_ms": None if backend != "cpu" and request["cached"] else job.compile_ms}
    if backend == "cpu" and request["checked"]:
        fields["max_rel_error"] = error_against_jax(job, CallJob("jax", f, args))
    return job, fields
