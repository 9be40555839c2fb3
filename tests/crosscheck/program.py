"""What the cases record with and run in, over gradplan.c."""

import itertools
import os
import re

import torch

import gradplan
from gradplan import c, running
from gradplan.torch.tensors import DTYPES, TORCH_DTYPES

CHECKED = ["ops", "movement", "random", "window", "nn", "loss", "optim", "linalg", "fft"]


def converted(value):
    if isinstance(value, dict):
        return {key: converted(each) for key, each in value.items()}
    if isinstance(value, str) and value.startswith("PLAN_"):
        return getattr(c, value.removeprefix("PLAN_"))
    return DTYPES[value] if isinstance(value, torch.dtype) else value


class Library:
    """gradplan.c, which also takes PyTorch's dtypes and constants by name, and notes which of the
    functions in the CHECKED headers nothing has called."""

    def __init__(self):
        headers = [gradplan.paths.INCLUDE / "gradplan" / f"{name}.h" for name in CHECKED]
        names = re.findall(r"PLAN_API [^;(]*?(\w+)\(", "".join(h.read_text() for h in headers))
        self.uncalled = {name for name in names if not name.endswith("_default")}

    def __getattr__(self, name):
        function = getattr(c, name, None) or getattr(c, f"{name}_")

        def call(*args):
            self.uncalled.discard(f"plan_{name.rstrip('_')}")
            return function(*map(converted, args))

        return call


class Program:
    """One entry of a new graph, which takes and gives torch tensors."""

    def __init__(self, lib, backend):
        self.lib, self.backend = lib, converted(backend)
        self.graph = c.graph_new()
        self.entry = c.entry_new(self.graph)
        self.inputs, self.outputs = {}, {}

    def input(self, tensor):
        name = f"input{len(self.inputs)}"
        self.inputs[name] = tensor.detach().contiguous()
        return c.input(self.graph, name, DTYPES[tensor.dtype], tensor.shape)

    def empty_like(self, value):
        return torch.empty(value.shape, dtype=TORCH_DTYPES[value.dtype])

    def output(self, name, value):
        c.output(self.entry, name, value)
        self.outputs[name] = self.empty_like(value)

    def compile(self):
        def ports(tensors):
            return [
                running.row_major_port(name, DTYPES[t.dtype], t.shape, lambda t=t: t)
                for name, t in tensors.items()
            ]

        plan = c.lower(self.entry, {"backend": self.backend})
        self.state = c.state_new(self.graph, 1)
        self.runner = running.runner(plan, self.state, ports(self.inputs), ports(self.outputs))

    def write(self, name, tensor):
        c.state_write(self.state, name, tensor.detach().contiguous())

    def read(self, name, like):
        tensor = torch.empty(like.shape, dtype=like.dtype)
        c.state_read(self.state, name, tensor)
        return tensor

    def run(self):
        return dict(zip(self.outputs, self.runner.run(list(self.inputs.values())), strict=True))


def runs_of(backends, dtypes, cases):
    """Each case on each backend in each dtype. A sample (tests/sampling.cmake) has every case."""
    every = 1 if os.environ.get("TEST_ALL") == "1" else int(os.environ.get("TEST_EVERY", "1"))
    return [
        (backend, dtype, case)
        for i, case in enumerate(cases)
        for j, (backend, dtype) in enumerate(itertools.product(backends, dtypes))
        if (i + j) % every == 0
    ]
