"""Races `gradplan compare` against the peers on work that is not in the benchmark suite.

    race.py GRADPLAN models MODEL.onnx... [--dim NAME=N]...    against ONNX Runtime and OpenVINO
    race.py GRADPLAN shapes [--count N] [--seed N]             against PyTorch and OpenBLAS

`shapes` draws random matrix products and convolutions. Each side's time is its best median over a
few alternating rounds.
"""

import argparse
import json
import math
import os
import random
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import helper, numpy_helper
from saving import save_times
from sessions import open_session

THREADS = int(os.environ.get("GRADPLAN_THREADS", len(os.sched_getaffinity(0))))
ROUNDS = 3
# Long enough for a peer's idle threads to stop spinning.
REST_SECONDS = 0.15
FLOPS_RANGE = (2e6, 4e8)


@dataclass
class Race:
    name: str
    model: Path
    peers: dict[str, Callable[[], object]]
    flags: list[str] = field(default_factory=list)


def median_us(run: Callable[[], object]) -> float:
    samples: list[float] = []
    while len(samples) < 13 or sum(samples) < 0.05:
        start = time.perf_counter()
        run()
        samples.append(time.perf_counter() - start)
    time.sleep(REST_SECONDS)
    return 1e6 * statistics.median(samples[3:])


def fused_us(gradplan: str, race: Race) -> float:
    command = [gradplan, "compare", str(race.model), "--json", *race.flags]
    return float(json.loads(subprocess.check_output(command))["fused_us"])


def model_race(model: Path, dims: dict[str, int]) -> Race:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(str(model), options)
    feeds: dict[str, Any] = {}
    used: set[str] = set()
    for tensor in session.get_inputs():
        used |= {size for size in tensor.shape if isinstance(size, str)}
        shape = [dims[size] if isinstance(size, str) else size for size in tensor.shape]
        is_index = "int64" in tensor.type
        feeds[tensor.name] = np.ones(shape, np.int64) if is_index else torch.rand(shape).numpy()
    flags = [word for name in used for word in ("--dim", f"{name}={dims[name]}")]
    peers: dict[str, Callable[[], object]] = {"onnxruntime": partial(session.run, None, feeds)}
    if find_spec("openvino"):
        peers["openvino"] = partial(open_session("openvino", model, THREADS, feeds).run, feeds)
    return Race(model.name, model, peers, flags)


def save(node: Any, inputs: dict[str, torch.Tensor], weights: list[Any], path: Path) -> Path:
    described = partial(helper.make_tensor_value_info, elem_type=onnx.TensorProto.FLOAT)
    declared = [described(name, shape=list(x.shape)) for name, x in inputs.items()]
    graph = helper.make_graph([node], "race", declared, [described("y", shape=None)], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), str(path))
    return path


def size(rng: random.Random, least: int, most: int) -> int:
    return round(math.exp(rng.uniform(math.log(least), math.log(most))))


def product_race(rng: random.Random, path: Path) -> Race | None:
    m, k, n = (size(rng, 1, 4096) for _ in range(3))
    if not FLOPS_RANGE[0] <= 2 * m * k * n <= FLOPS_RANGE[1]:
        return None
    a, b, y = torch.rand(m, k), torch.rand(k, n), torch.empty(m, n)
    node = helper.make_node("MatMul", ["a", "b"], ["y"])
    peers: dict[str, Callable[[], object]] = {
        "torch": partial(torch.matmul, a, b, out=y),
        "openblas": partial(np.matmul, a.numpy(), b.numpy(), out=y.numpy()),
    }
    return Race(f"matmul {m}x{k}x{n}", save(node, {"a": a, "b": b}, [], path), peers)


def conv_race(rng: random.Random, path: Path) -> Race | None:
    batch, ins, outs, side = (
        size(rng, 1, 32),
        size(rng, 1, 512),
        size(rng, 4, 512),
        size(rng, 7, 160),
    )
    taps, stride, groups = rng.choice([1, 3, 3, 5, 7]), rng.choice([1, 1, 2]), 1
    if rng.random() < 0.2:
        ins = groups = outs
    flops = 2 * batch * outs * ins // groups * (taps * side // stride) ** 2
    if not FLOPS_RANGE[0] <= flops <= FLOPS_RANGE[1]:
        return None
    x, w = torch.rand(batch, ins, side, side), torch.rand(outs, ins // groups, taps, taps)
    node = helper.make_node(
        "Conv", ["x", "w"], ["y"], strides=[stride] * 2, pads=[taps // 2] * 4, group=groups
    )
    model = save(node, {"x": x}, [numpy_helper.from_array(w.numpy(), "w")], path)
    conv = partial(torch.conv2d, stride=stride, padding=taps // 2, groups=groups)
    last = [tensor.contiguous(memory_format=torch.channels_last) for tensor in (x, w)]
    name = f"conv {list(x.shape)} to {outs}, {taps}x{taps}, stride {stride}, groups {groups}"
    return Race(name, model, {"torch": partial(conv, x, w), "torch-last": partial(conv, *last)})


def shape_races(count: int, seed: int, folder: Path) -> Iterator[Race]:
    rng = random.Random(seed)
    for number in range(count):
        race = None
        while not race:
            race = (conv_race if number % 2 else product_race)(rng, folder / f"{number}.onnx")
        yield race


def report(gradplan: str, races: Iterator[Race], rounds: int) -> dict[str, dict[str, float]]:
    ratios, times = [], {}
    print("| case | Gradplan µs | fastest peer | its µs | speed-up |")
    print("| --- | ---: | --- | ---: | ---: |")
    for race in races:
        ours, theirs = math.inf, (math.inf, "")
        for _ in range(rounds):
            ours = min(ours, fused_us(gradplan, race))
            theirs = min(theirs, *((median_us(run), name) for name, run in race.peers.items()))
        times[race.name] = {"cpu": ours, theirs[1]: theirs[0]}
        ratios.append(theirs[0] / ours)
        row = f"| {race.name} | {ours:.0f} | {theirs[1]} | {theirs[0]:.0f} | {ratios[-1]:.2f}x |"
        print(row, flush=True)
    mean, below = statistics.geometric_mean(ratios), sum(ratio < 0.8 for ratio in ratios)
    print(f"\ngeometric mean {mean:.2f}x, worst {min(ratios):.2f}x, {below} under 0.8x")
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gradplan")
    parser.add_argument("what", choices=["models", "shapes"])
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--dim", action="append", default=[])
    parser.add_argument("--count", type=int, default=40)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    parser.add_argument("--json", type=Path, help="saves the results")
    args = parser.parse_args()
    torch.set_num_threads(THREADS)
    dims = {name: int(value) for name, value in (dim.split("=") for dim in args.dim)}
    with tempfile.TemporaryDirectory() as folder:
        races = shape_races(args.count, args.seed, Path(folder))
        if args.what == "models":
            races = (model_race(model, dims) for model in args.models)
        times = report(args.gradplan, races, args.rounds)
    if args.json:
        named = {f"{args.what}/{name}": each for name, each in times.items()}
        peers = ["torch", "numpy"] if args.what == "shapes" else ["onnxruntime", "openvino"]
        save_times(args.json, named, filter(find_spec, peers))


if __name__ == "__main__":
    main()
