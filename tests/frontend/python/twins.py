"""A model that TrainStep trains, beside a copy that PyTorch trains."""

import copy

import torch
from torch import nn

from gradplan.torch import TrainStep


class Loss(nn.Module):
    """`function(self, *batch)`, with the keywords as its attributes."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, *batch):
        return self.function(self, *batch)


def sgd(model):
    return torch.optim.SGD(model.parameters(), lr=0.1)


class Twins:
    def __init__(self, model, optimizer_of=sgd, tolerance=1e-9, **how):
        self.ours, self.theirs = model, copy.deepcopy(model)
        self.our_optimizer, self.their_optimizer = map(optimizer_of, (self.ours, self.theirs))
        self.step = TrainStep(self.ours, self.our_optimizer, **how)
        self.tolerance = tolerance

    def both(self):
        return (self.ours, self.our_optimizer), (self.theirs, self.their_optimizer)

    def train(self, *batch, steps=1):
        for _ in range(steps):
            expected = eager_step(self.theirs, self.their_optimizer, *batch)
            self.assert_close(self.step(*batch), expected)
        self.assert_same_state()

    def assert_close(self, actual, expected):
        torch.testing.assert_close(actual, expected, rtol=self.tolerance, atol=self.tolerance)

    def assert_same_state(self):
        self.assert_close(self.ours.state_dict(), self.theirs.state_dict())
        ours, theirs = (optimizer.state_dict()["state"] for _, optimizer in self.both())
        torch.testing.assert_close(
            ours, theirs, rtol=max(self.tolerance, 1e-6), atol=self.tolerance
        )


def eager_step(model, optimizer, *batch):
    optimizer.zero_grad()
    result = model(*batch)
    (result[0] if isinstance(result, tuple) else result).backward()
    optimizer.step()
    return result


def assert_same_gradients(model, batch, tolerance):
    """Of each parameter, relative to the largest of all. They are read from SGD's momentum."""
    twins = Twins(model, lambda m: torch.optim.SGD(m.parameters(), lr=0, momentum=0.5), tolerance)
    twins.assert_close(twins.step(*batch), eager_step(twins.theirs, twins.their_optimizer, *batch))
    twins.assert_close(twins.ours.state_dict(), twins.theirs.state_dict())
    expected = {name: p.grad for name, p in twins.theirs.named_parameters() if p.grad is not None}
    states = {name: twins.our_optimizer.state.get(p) for name, p in model.named_parameters()}
    actual = {name: state["momentum_buffer"] for name, state in states.items() if state}
    assert actual.keys() == expected.keys()
    largest = max(grad.norm() for grad in expected.values())
    for name, grad in expected.items():
        error = (actual[name] - grad).norm() / torch.maximum(grad.norm(), largest * 1e-3)
        assert error <= tolerance, f"{name} is off by {error:.2g}"
    return twins.step
