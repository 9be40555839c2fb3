"""torch.compile and TrainStep on a GPU. Without one, tensors on the CPU play CUDA tensors on the
stand-in driver, which tries all but PyTorch's own handling of devices."""

import copy
import ctypes
import os
import warnings

import pytest
import torch
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

import gradplan
import gradplan.torch
from gradplan.torch import gpu
from gradplan.torch.segment import Output, Segment, Settings

pytestmark = pytest.mark.slow
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture
def driver(monkeypatch):
    """The stand-in, if there is no GPU."""
    if DEVICE == "cuda":
        return None
    if "STANDINS" not in os.environ or (torch.version.cuda or "").startswith("12"):
        pytest.skip("there is no GPU, and no stand-in")
    settings = {"HOST_MEMORY": "1", "DRIVER": "12080", "MULTIPROCESSORS": "8"}
    for name, value in settings.items():
        monkeypatch.setenv(f"STANDIN_{name}", value)
    monkeypatch.setenv("GRADPLAN_CACHE", "off")
    return ctypes.CDLL(os.environ["STANDINS"] + "/libcuda.so.1")


@pytest.fixture
def waits(driver, monkeypatch):
    """Gives how often the host has waited."""
    if not driver:
        return lambda: 0
    monkeypatch.setattr(gpu, "device_among", lambda _: torch.device("cpu"))
    monkeypatch.setattr(gpu, "_stream", lambda _: 1)
    return driver.standin_waits


def classifier():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 3))
    return model.to(DEVICE), torch.randn(6, 8).to(DEVICE), torch.arange(6).to(DEVICE) % 3


def test_a_compiled_model_and_its_gradients_need_no_wait(waits):
    model, x, _ = classifier()
    twin = copy.deepcopy(model)
    compiled = torch.compile(model, backend="gradplan", options={"fallback": False})
    for turn in range(4):
        if turn == 1:
            before = waits()
        for each in compiled, twin:
            each(x + turn).square().sum().backward()
    assert waits() == before
    gradplan.torch.synchronize()
    assert DEVICE == "cuda" or waits() == before + 2
    for ours, theirs in zip(model.parameters(), twin.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad, rtol=1e-4, atol=1e-4)


def test_a_step_trains_in_place_and_a_failed_one_changes_nothing(waits):
    model, x, labels = classifier()
    twin = copy.deepcopy(model)
    ours, theirs = (torch.optim.Adam(m.parameters(), 0.01, eps=1e-3) for m in (model, twin))
    step = gradplan.torch.TrainStep(lambda x, y: nn.functional.cross_entropy(model(x), y), ours)
    for turn in range(4):
        if turn == 1:
            before = waits()
        ours.param_groups[0]["lr"] = theirs.param_groups[0]["lr"] = 0.01 / (1 + turn)
        theirs.zero_grad()
        expected = nn.functional.cross_entropy(twin(x), labels)
        expected.backward()
        theirs.step()
        torch.testing.assert_close(step(x, labels), expected.detach())
    assert waits() == before
    assert "CUDA" in step.describe()

    step(x, labels + 70)
    with pytest.raises(gradplan.OutOfRange, match="an earlier run failed"):
        for _ in range(10_000):
            step(x, labels)
    step(x, labels + 70)
    with pytest.raises(gradplan.OutOfRange):
        gradplan.torch.synchronize()
    torch.testing.assert_close(model.state_dict(), twin.state_dict())
    assert ours.state[model[0].weight]["step"] == 4


def test_a_segment_finds_its_gpu_and_the_results_that_leave_it(driver):
    with FakeTensorMode(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        inputs = torch.empty(()), torch.empty(3, device="cuda:0")
        graph = make_fx(lambda a, x: (a * 2, x * a), tracing_mode="fake")(*inputs).graph
    *given, first, second, _ = graph.nodes
    outputs = [Output(first, ()), Output(second, (1,))]
    segment = Segment([first, second], given, [], outputs, Settings({}, False, False))
    assert segment.gpu == torch.device("cuda:0")
    assert segment.elsewhere == {0: torch.device("cpu")}
    assert gradplan.torch.translate.obstacle(second) is None
