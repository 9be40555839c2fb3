"""Compares a module under torch.compile with a copy of it that PyTorch runs."""

import copy

import torch
from torch.utils import _pytree as pytree


def compiled(function, dynamic=None, **options):
    """With no fallback, unless `options` allow it."""
    options = {"fallback": False} | options
    return torch.compile(function, backend="gradplan", dynamic=dynamic, options=options)


def floats_in(tree):
    leaves = pytree.tree_leaves(tree)
    return [x for x in leaves if isinstance(x, torch.Tensor) and x.is_floating_point()]


def assert_near(ours, theirs, tolerance=1e-4):
    """By the norm of each tensor, or for one that is zero but for rounding, of the largest."""
    ours, theirs = floats_in(ours), floats_in(theirs)
    least = 0.01 * max(x.double().norm() for x in theirs)
    for i, (x, y) in enumerate(zip(ours, theirs, strict=True)):
        assert (x.shape, x.dtype) == (y.shape, y.dtype)
        error = (x.double() - y.double()).norm() / max(y.double().norm(), least, 1e-30)
        assert error <= tolerance, f"tensor {i} of {list(x.shape)} is off by {error:.3g}"


def step(run, module, *inputs):
    """The results, the gradients and the buffers after one pass each way."""
    module.zero_grad()
    results = floats_in(run(*inputs))
    sum(y.float().cos().sum() + y.float().mean() for y in results if y.requires_grad).backward()
    return results, [p.grad for p in module.parameters()], list(module.buffers())


class Pair:
    def __init__(self, module, **options):
        self.ours, self.theirs = module, copy.deepcopy(module)
        self.run = compiled(module, **options)

    def check_step(self, *inputs, tolerance=1e-4):
        ours, theirs = step(self.run, self.ours, *inputs), step(self.theirs, self.theirs, *inputs)
        for pair in zip(ours, theirs, strict=True):
            if floats_in(pair[1]):
                assert_near(*pair, tolerance)

    @torch.no_grad()
    def check_forward(self, *inputs, tolerance=1e-4):
        assert_near(self.run(*inputs), self.theirs(*inputs), tolerance)
