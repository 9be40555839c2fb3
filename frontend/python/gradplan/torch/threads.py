"""Runs plans on PyTorch's OpenMP threads, so that the two never compete for the cores."""

import ctypes
import os

import torch

from gradplan import _core, c

_shared = _forked = False


def share_threads() -> None:
    """Call it before compiling. If a run is using Gradplan's threads, a later call takes effect."""
    global _shared
    if _shared or _forked or not torch.backends.openmp.is_available():
        return
    library = ctypes.CDLL(torch._C.__file__)  # finds the runtime that PyTorch is linked with
    parallel, max_threads = (
        ctypes.cast(function, ctypes.c_void_p).value or 0
        for function in (library.GOMP_parallel, library.omp_get_max_threads)
    )
    threads = max(torch.get_num_threads(), c.default_cores())
    _shared = _core.use_openmp(parallel, max_threads, threads)


def _after_fork() -> None:
    """GNU OpenMP would wait for ever for threads that the child doesn't have."""
    global _forked
    _forked = True
    _core.use_openmp(0, 0, 0)


os.register_at_fork(after_in_child=_after_fork)
