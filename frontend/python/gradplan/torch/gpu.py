"""Plans on CUDA tensors, which they use in place, on the current stream and with no wait."""

import threading
import weakref
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import torch

from gradplan import Error, c, running
from gradplan.running import Port
from gradplan.torch.tensors import TORCH_DTYPES

_LEGACY_STREAM = 1  # the driver's name for PyTorch's default stream, which is 0 there

_runners: "weakref.WeakSet[Runner]" = weakref.WeakSet()


def device_among(tensors: Iterable[Any]) -> torch.device | None:
    """The GPU of the first that is on one."""
    return next((x.device for x in tensors if x.device.type == "cuda"), None)


def _stream(device: torch.device) -> int:
    return torch._C._cuda_getCurrentRawStream(device.index) or _LEGACY_STREAM


def lower(entry: c.Entry, options: Mapping[str, Any], device: torch.device) -> c.Plan:
    own = {**options, "backend": c.CUDA, "device": device.index or 0}
    running.check_device(own)
    return c.lower(entry, own)


def borrow(state: c.State, port: Port, tensor: Any) -> None:
    """For a dense tensor, which runs then update."""
    index, address = tensor.device.index or 0, tensor.data_ptr()
    c.state_borrow_device(state, port.name, port.dtype, port.shape, index, address)
    state.kept[port.name] = tensor.detach()


class Runner:
    """Like gradplan.running's, but a run's failure is raised by a later one, or by `wait`. All its
    tensors are on the device. PyTorch's allocator reuses memory in the order of the stream, so none
    needs to be kept."""

    def __init__(
        self,
        plan: c.Plan,
        state: c.State | None,
        inputs: Sequence[Port],
        outputs: Sequence[Port],
        device: torch.device,
    ) -> None:
        self._device, self._lock = device, threading.Lock()
        made = [port._replace(make=partial(_empty, port, device)) for port in outputs]
        self._ports = running.runner(plan, state, inputs, made)
        self._runner = c.runner_new(plan, state)
        # It ends before the plan and the state, and an error that nobody has seen is printed.
        weakref.finalize(self, c.runner_wait, self._runner)
        _runners.add(self)

    def run(self, tensors: list[Any]) -> list[Any] | None:
        with self._lock:
            return self._ports.start(tensors, self._runner.address, _stream(self._device))

    def wait(self) -> None:
        with self._lock:
            c.runner_wait(self._runner)


def _empty(port: Port, device: torch.device) -> Any:
    dtype = TORCH_DTYPES[c.Dtype(port.dtype)]
    return torch.empty_strided(port.sizes, port.strides, dtype=dtype, device=device)


def moved(tensors: Iterable[Any], device: torch.device) -> list[Any]:
    """Those that are elsewhere, such as a seed or a rate on the CPU, are copied."""
    return [x if x.device == device else x.to(device, non_blocking=True) for x in tensors]


def synchronize() -> None:
    """Waits for all of Gradplan's work on GPUs, and raises an error that it met, such as an index
    out of range."""
    first = None
    for runner in list(_runners):
        try:
            runner.wait()
        except Error as error:
            first = first or error
    if first:
        raise first
