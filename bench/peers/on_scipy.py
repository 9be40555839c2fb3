"""SciPy: the LAPACK of its OpenBLAS, called directly on matrices by columns, and pocketfft."""

from collections.abc import Callable
from functools import partial

import numpy as np
import scipy
from protocol import DEVICE, Array, Job, Json, Problem, UnsupportedError
from scipy import fft
from scipy.linalg import lapack

ROUTINES: dict[str, Callable[..., Array]] = {
    "cholesky": lambda a: lapack.dpotrf(a, lower=True)[0],
    "lu": lambda a: lapack.dgetrf(a)[0],
    "solve": lambda a, b: lapack.dgesv(a, b)[2],
    "solve_lower": lambda a, b: lapack.dtrtrs(a, b, lower=True)[0],
}


class ScipyJob(Job):
    def __init__(self, problem: Problem) -> None:
        inputs = [problem.inputs[name] for name in sorted(problem.inputs)]
        if problem.name in ROUTINES:
            self.run = partial(ROUTINES[problem.name], *map(np.asfortranarray, inputs))
        else:
            x = inputs[0] if problem.name == "rfft" else inputs[0].view(np.complex64)[..., 0]
            self.run = partial(getattr(fft, problem.name), x, workers=problem.threads)

    def wait(self) -> None:
        pass

    def outputs(self) -> list[Array]:
        y = self.run()
        return [np.stack([y.real, y.imag], -1) if np.iscomplexobj(y) else y]


def start(backend: str, *, cached: bool) -> Json:
    if DEVICE != "cpu":
        raise UnsupportedError("it has no GPU")
    return {"scipy": scipy.__version__}


def prepare(backend: str, problem: Problem) -> Job:
    return ScipyJob(problem)
