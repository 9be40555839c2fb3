"""What a run takes from PyTorch's allocator on the CPU."""

from collections.abc import Callable, Iterable
from itertools import accumulate
from typing import Any

import torch
from protocol import Json


def allocator_use(run: Callable[[], Iterable[Any]]) -> Json:
    """The peak leaves out the tensors that `run` returns."""
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        output_bytes = sum(x.nbytes for x in run())
    assert profile.kineto_results is not None
    events = [e for e in profile.kineto_results.events() if e.name() == "[memory]"]
    sizes = [e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())]
    peak = max(accumulate(sizes, initial=0))
    return {"peak_bytes": max(peak - output_bytes, 0), "allocations": sum(n > 0 for n in sizes)}
