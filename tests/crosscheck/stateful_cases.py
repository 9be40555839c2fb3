"""Cases that take several runs: optimizers, schedules and the KV cache. Also the initializers."""

import math
from functools import partial

import torch
import torch.nn.functional as F
from compare import assert_same
from torch import nn, optim
from torch.optim import lr_scheduler, swa_utils

STEPS, RATE = 20, 0.01


class Lion(optim.Optimizer):
    """PyTorch has none, so this follows the paper."""

    def __init__(self, params, lr, weight_decay=0.0):
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self):
        group = self.param_groups[0]
        for param in group["params"]:
            mean = self.state[param].setdefault("mean", torch.zeros_like(param))
            param *= 1 - group["lr"] * group["weight_decay"]
            param -= group["lr"] * torch.sign(0.9 * mean + 0.1 * param.grad)
            mean.lerp_(param.grad, 0.01)


def training(name, options, make_optimizer, schedule=None, make_scheduler=None):
    """Trains one linear layer on both sides, and compares the weights after every run."""
    common = options.get("common", {})
    runs = common.get("accumulate", 1)

    def case(program, dtype):
        P, module = program.lib, nn.Linear(6, 11, dtype=dtype)
        x = torch.randn(9, 6, dtype=dtype)
        loss = P.sum(P.sin(P.linear(program.input(x), "m", 11, None)))
        rate = schedule(P, P.optimizer_step(program.graph, None)) if schedule else RATE
        getattr(P, name)(program.entry, loss, rate, options)
        program.compile()
        for key, param in module.named_parameters():
            program.write(f"m.{key}", param)

        optimizer = make_optimizer(module.parameters(), lr=RATE)
        scheduler = make_scheduler(optimizer) if schedule else None
        decay = common.get("average_decay")
        averaged = swa_utils.AveragedModel(module, avg_fn=decay and swa_utils.get_ema_avg_fn(decay))
        for run in range(1, STEPS * runs + 1):
            x.normal_()
            program.run()
            (module(x).sin().sum() / runs).backward()
            if run % runs == 0:
                nn.utils.clip_grad_value_(module.parameters(), common.get("clip_value", math.inf))
                nn.utils.clip_grad_norm_(module.parameters(), common.get("clip_norm", math.inf))
                optimizer.step()
                optimizer.zero_grad()
                averaged.update_parameters(module)
                if scheduler and run < STEPS:
                    scheduler.step()
            for key, param in module.named_parameters():
                assert_same(program.read(f"m.{key}", param), param, f"{key} after run {run}")
        for key, mean in averaged.module.named_parameters() if "averaging" in common else []:
            assert_same(program.read(f"optimizer.m.{key}.average", mean), mean, f"average {key}")

    return case


def optimizers():
    decay = {"weight_decay": 0.1}
    for name, theirs, *variants in [
        (
            "sgd",
            optim.SGD,
            {"momentum": 0.9, "dampening": 0.2} | decay,
            {"momentum": 0.8, "nesterov": True},
        ),
        ("adam", optim.Adam, {"amsgrad": True} | decay),
        ("adamw", optim.AdamW, decay),
        ("rmsprop", optim.RMSprop, {"alpha": 0.9, "momentum": 0.5, "centered": True} | decay),
        ("adagrad", optim.Adagrad, decay),
        ("lion", Lion, decay),
    ]:
        for options in [{}, *variants]:
            yield f"{name} {options}", training(name, options, partial(theirs, **options))
    theirs = partial(optim.Adam, betas=(0.0, 0.9), eps=0.1)
    yield (
        "adam, other constants",
        training("adam", {"beta1": 0, "beta2": 0.9, "epsilon": 0.1}, theirs),
    )
    theirs = partial(optim.Adagrad, lr_decay=0.1, initial_accumulator_value=2)
    yield "adagrad, decaying", training("adagrad", {"rate_decay": 0.1, "initial_sum": 2}, theirs)
    for common in [
        {"clip_value": 1.5},
        {"clip_norm": 20},
        {"averaging": "PLAN_AVERAGE_EQUAL"},
        {"averaging": "PLAN_AVERAGE_EXPONENTIAL", "average_decay": 0.8},
        {"accumulate": 3, "clip_value": 2, "clip_norm": 9, "averaging": "PLAN_AVERAGE_EQUAL"},
    ]:
        yield f"adam {common}", training("adam", {"common": common}, optim.Adam)


def schedules():
    for name, args, theirs in [
        ("warmup", [8], partial(lr_scheduler.LinearLR, start_factor=1 / 8, total_iters=7)),
        (
            "cosine",
            [STEPS, 1e-3],
            partial(lr_scheduler.CosineAnnealingLR, T_max=STEPS, eta_min=1e-3),
        ),
        ("step", [6, 0.5], partial(lr_scheduler.StepLR, step_size=6, gamma=0.5)),
        (
            "one_cycle",
            [STEPS, 0.3],
            partial(lr_scheduler.OneCycleLR, max_lr=RATE, total_steps=STEPS, cycle_momentum=False),
        ),
    ]:

        def ours(P, step, name=name, args=args):
            return getattr(P, f"{name}_schedule")(RATE, step, *args)

        yield f"{name}_schedule", training("sgd", {}, optim.SGD, ours, theirs)


def clip_by_norm(program, dtype):
    params = [torch.zeros(shape, dtype=dtype, requires_grad=True) for shape in ([3, 9], [4])]
    for param in params:
        param.grad = torch.randn_like(param)
    norm, grads = program.lib.clip_by_norm([program.input(p.grad.clone()) for p in params], 1.5)
    program.output("norm", norm)
    program.output("first", grads[0])
    program.compile()
    results = program.run()
    assert_same(results["norm"], nn.utils.clip_grad_norm_(params, 1.5), "norm")
    assert_same(results["first"], params[0].grad, "clipped")


def cached_attention(program, dtype):
    """Decodes 150 tokens, three a run, with grouped queries and a mask."""
    whole = [torch.randn(2, heads, 150, 8, dtype=dtype) for heads in (4, 2, 2)]
    visible = torch.rand(2, 1, 1, 150) > 0.2
    mask = visible & torch.ones(150, 150, dtype=torch.bool).tril()
    expected = F.scaled_dot_product_attention(*whole, mask, enable_gqa=True)
    parts, position = [t[:, :, :3].clone() for t in whole], torch.tensor(0)
    args = [*map(program.input, parts), "m", program.input(position), 150]
    program.output("y", program.lib.cached_attention(*args, {"mask": program.input(visible)}))
    program.compile()
    for start in range(0, 150, 3):
        position.fill_(start)
        for part, tensor in zip(parts, whole, strict=True):
            part.copy_(tensor[:, :, start : start + 3])
        assert_same(program.run()["y"], expected[:, :, start : start + 3], f"token {start}")


def initializers(program, dtype):
    """Compares the spread and the extremes of large weights."""
    shape, expected = [300, 40, 3, 3], {}
    for name in "xavier_uniform", "xavier_normal", "kaiming_uniform", "kaiming_normal":
        gain = math.sqrt(2) if "kaiming" in name else 1
        init = getattr(program.lib, f"init_{name}")(shape, gain)
        program.output(name, program.lib.param(program.graph, name, dtype, shape, init))
        expected[name] = getattr(nn.init, f"{name}_")(torch.empty(shape, dtype=dtype))
    program.compile()
    for name, weight in program.run().items():
        for moment in 2, 4:
            ratio = weight.pow(moment).mean() / expected[name].pow(moment).mean()
            assert abs(ratio - 1) < 0.08, f"{name}: moment {moment} is {ratio} of PyTorch's"


def cases():
    yield from optimizers()
    yield from schedules()
    for case in clip_by_norm, cached_attention, initializers:
        yield case.__name__, case
