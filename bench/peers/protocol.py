"""What the worker, the cases and the frameworks share. ../worker/worker.h has the requests."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save_file

Array = Any  # a tensor of whichever framework runs the case
Tensors = dict[str, Array]
Json = dict[str, Any]

DEVICE = os.environ.get("GRADPLAN_BENCH_DEVICE", "cpu")  # or "cuda"
LEARNING_RATE = 1e-4  # as in ../recording.c
EPSILON = 1e-5  # of both norms
MOMENTUM = 0.1  # of batch norm's running statistics


class UnsupportedError(Exception):
    """The framework cannot run this case, which is then skipped."""


class Ops(ABC):
    """The ops that the frameworks spell differently. Layers find their weights in `t` by name.

    Images and weights are in the framework's best layout, so cases don't index their axes.
    """

    xp: Any  # the module with NumPy's elementwise functions
    nn: Any  # the module with relu and sigmoid

    @abstractmethod
    def erf(self, x: Array) -> Array: ...
    @abstractmethod
    def gelu(self, x: Array, *, tanh: bool = False) -> Array: ...
    @abstractmethod
    def softmax(self, x: Array) -> Array: ...
    @abstractmethod
    def norm(self, x: Array, axis: int) -> Array: ...
    @abstractmethod
    def permute(self, x: Array, *order: int) -> Array: ...
    @abstractmethod
    def grad(self, function: Callable[[Array], Array], x: Array) -> Array: ...
    @abstractmethod
    def linear(self, x: Array, weight: Array, bias: Array) -> Array: ...
    @abstractmethod
    def embedding(self, index: Array, table: Array) -> Array: ...
    @abstractmethod
    def layer_norm(self, t: Tensors, name: str, x: Array) -> Array: ...
    @abstractmethod
    def cross_entropy(self, logits: Array, labels: Array) -> Array: ...
    @abstractmethod
    def max_pool(self, x: Array, size: int, stride: int, padding: int) -> Array: ...
    @abstractmethod
    def mean_of_pixels(self, x: Array) -> Array: ...

    @abstractmethod
    def flatten_images(self, x: Array) -> Array:
        """To [n, channels * height * width], in that order."""

    @abstractmethod
    def conv(self, t: Tensors, name: str, x: Array, stride: int = 1) -> Array:
        """Padded by half the kernel's size, with a bias if there is one."""

    @abstractmethod
    def batch_norm(self, t: Tensors, name: str, x: Array) -> Array:
        """With the batch's statistics. Updates the running ones if there are any."""

    @abstractmethod
    def attention(self, q: Array, k: Array, v: Array, *, causal: bool) -> Array:
        """Each is [batch, heads, time, d]."""

    @abstractmethod
    def cache_last(self, t: Tensors, name: str, x: Array) -> Array:
        """Writes x[batch, heads, 1, d] to the last place of a cache, and gives the cache."""

    @abstractmethod
    def exchange(self, t: Tensors, name: str, x: Array) -> Array:
        """Copies x into a buffer, and gives what the buffer held."""


@dataclass
class Problem:
    """A case with its data, which has PyTorch's layouts."""

    function: Callable[[Ops, Tensors], Array]
    mode: str  # forward, backward, gradient or step: see ../cases.h
    inputs: Tensors
    params: Tensors
    buffers: Tensors
    cotangent: Array | None
    images: bool  # its tensors of rank 4 are images and convolution weights
    threads: int
    name: str  # of the function

    def differentiated(self) -> list[str]:
        """The names of the tensors whose gradients are taken."""
        if self.mode == "forward":
            return []
        inputs = [] if self.mode == "step" else list(self.inputs)
        return inputs + list(self.params)

    def output_names(self) -> list[str]:
        gradients = [] if self.mode == "step" else self.differentiated()
        return ["y", *(f"grad.{name}" for name in gradients)]


class Job(ABC):
    """A problem on one framework, compiled and ready to run."""

    run: Callable[[], Any]  # one run: on the CPU it is finished when it returns
    compile_ms: float | None = None

    @abstractmethod
    def wait(self) -> None:
        """Until the GPU has finished every run."""

    @abstractmethod
    def outputs(self) -> list[Array]:
        """Runs once, and gives the outputs as NumPy arrays in PyTorch's layouts."""

    def moments(self) -> Tensors:
        """Adam's first moment of each param, likewise."""
        return {}

    def memory(self) -> Json:
        """The fields peak_bytes and allocations, as far as the framework tells them."""
        return {}


def read_tensors(file: Mapping[str, Any], role: str) -> Tensors:
    """Those of one role, from a file as in ../tensors.h."""
    with safe_open(file["path"], "numpy") as tensors:
        keys = [key for key in tensors.offset_keys() if key.startswith(f"{role}/")]
        return {key.removeprefix(f"{role}/"): tensors.get_tensor(key) for key in keys}


def write_tensors(path: str, tensors: Iterable[tuple[str, str, Array]]) -> Json:
    """Writes each (role, name, array). Each is copied as it comes: the next run may reuse it."""
    save_file({f"{role}/{name}": np.array(x, order="C") for role, name, x in tensors}, path)
    return {"path": path}
