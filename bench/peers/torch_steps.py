"""The suites `train` and `compile`: a step of one of torch_models.py, with fused Adam and images
channels last. The contestant `cpu` is Gradplan's package."""

import re
import time
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

import torch
import torch_models
from protocol import DEVICE, LEARNING_RATE, Array, Job, Json, UnsupportedError
from torch_memory import allocator_use
from torch_models import Step, without_randomness

# Of the loss; and of all gradients together, of which rounding can flip a ReLU's.
LOSS_TOLERANCE, MOMENT_TOLERANCE = 1e-4, 0.03
MANY_CORES = 16  # as in ../worker/worker.c
compiled_before: set[str] = set()
lowered: list[tuple[Any, float]] = []  # each entry that Gradplan was given, and its seconds


def in_best_layout(x: Any) -> Any:
    return x.contiguous(memory_format=torch.channels_last) if x.dim() == 4 else x


def step_of(backend: str, suite: str, model: Any, optimizer: Any) -> Callable[..., Any]:
    if backend == "cpu" and suite == "train":
        from gradplan.torch import TrainStep

        return TrainStep(model, optimizer)
    if backend != "torch":
        compiler = "gradplan" if backend == "cpu" else "inductor"
        model = torch.compile(model, backend=compiler, dynamic=False)

    def step(*batch: Any) -> Any:
        optimizer.zero_grad()
        loss = model(*batch)
        loss.backward()
        optimizer.step()
        return loss

    return step


@cache
def watch_lowering() -> None:
    from gradplan import c

    lower = c.lower

    def timed(entry: Any, options: Any) -> Any:
        start = time.perf_counter()
        plan = lower(entry, options)
        lowered.append((entry, time.perf_counter() - start))
        return plan

    c.lower = timed


def fields_of_plan(entry: Any, seconds: float) -> Json:
    from gradplan import c

    report = c.stage_text(entry, c.STAGE_TASKS, {"cores": MANY_CORES})
    prediction = float(re.findall(r"predicted speed-up ([\d.]+)", report)[0])
    return {"lower_ms": 1e3 * seconds, "predicted_on_16_cores": prediction}


class StepJob(Job):
    def __init__(self, backend: str, suite: str, name: str, is_random: bool = True) -> None:
        module, inputs, loss = getattr(torch_models, name)()
        model = Step(module if is_random else without_randomness(module), loss)
        model.to(memory_format=torch.channels_last)
        batch = [in_best_layout(x) for x in inputs]
        trained = [param for param in model.parameters() if param.requires_grad]
        self.optimizer = torch.optim.Adam(trained, LEARNING_RATE, fused=True)
        torch._dynamo.reset()
        self.backend = backend
        self.step = step = step_of(backend, suite, model, self.optimizer)
        self.run = lambda: step(*batch)
        start = time.perf_counter()
        self.first_loss = self.run().item()
        self.compile_ms = None if backend == "torch" else 1e3 * (time.perf_counter() - start)

    def wait(self) -> None:
        """A run has finished when it returns."""

    def outputs(self) -> list[Array]:
        return [self.run().detach().numpy()]

    def memory(self) -> Json:
        """Activations and gradients. Under torch.compile, Gradplan's are not all in one place."""
        if self.backend != "cpu":
            self.optimizer.zero_grad()
            return allocator_use(lambda: [self.run()])
        from gradplan import c

        programs = getattr(self.step, "_programs", [])
        if not programs:
            return {}
        return {"peak_bytes": c.get_stats(programs[0][2].compiled.plan).arena_bytes}

    def first_moments(self) -> Any:
        states = map(self.optimizer.state.get, self.optimizer.param_groups[0]["params"])
        return torch.cat([state["exp_avg"].flatten() for state in states if state])


def error_against_eager(suite: str, name: str) -> float:
    """Of one step without dropout."""
    ours, eager = (StepJob(backend, suite, name, is_random=False) for backend in ("cpu", "torch"))
    error = abs(ours.first_loss / eager.first_loss - 1)
    moments = (ours.first_moments() - eager.first_moments()).norm() / eager.first_moments().norm()
    if not (error <= LOSS_TOLERANCE and moments <= MOMENT_TOLERANCE):
        raise ValueError(f"the loss is off PyTorch's by {error:.2g}, gradients by {moments:.2g}")
    return float(error)


@cache
def warm_up(backend: str, suite: str) -> None:
    """What a first compile imports and probes, no case should pay for."""
    model = Step(torch.nn.Linear(1, 1), torch.nn.functional.l1_loss)
    step_of(backend, suite, model, torch.optim.Adam(model.parameters()))(*torch.ones(2, 1))


@lru_cache(maxsize=1)
def peer_job(backend: str, name: str) -> StepJob:
    """It is the same in both suites, so compile/X right after train/X need not wait for it."""
    return StepJob(backend, "train", name)


def prepare(backend: str, request: Json) -> tuple[Job, Json]:
    suite, _, name = request["case"].replace("-", "_").partition("/")
    if DEVICE != "cpu":
        raise UnsupportedError("it is only set up for the CPU")
    if backend == "torch-compile" and name == "pinn":
        raise UnsupportedError("torch.compile takes no gradient in the forward pass")
    if backend == "cpu":
        watch_lowering()  # if the package is missing, the case is skipped
    torch.set_num_threads(request["threads"])
    warm_up(backend, suite)
    lowered.clear()
    job = StepJob(backend, suite, name) if backend == "cpu" else peer_job(backend, name)
    is_cached = backend == "torch-compile" and (name in compiled_before or request["cached"])
    compiled_before.add(name)
    fields = {"compile_ms": None if is_cached else job.compile_ms}
    if suite == "train" and lowered:
        fields |= fields_of_plan(*lowered.pop())
    if backend == "cpu" and request["checked"]:
        fields["max_rel_error"] = error_against_eager(suite, name)
    return job, fields
