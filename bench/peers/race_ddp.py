"""Two one-thread ranks of Gradplan beside DistributedDataParallel. Start it by ../parallel/run.

Both train from the same weights on the same shards, and their first losses must agree.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from protocol import LEARNING_RATE, Array, Json
from saving import save_times

RANKS = 2
ROUNDS = 6
LOSS_TOLERANCE = 1e-4


def train_with_ddp(folder: Path, seconds: float, *, compiled: bool) -> None:
    """One rank: channels last, fused Adam, gradients as views of a static graph's buckets."""
    import torch
    from cases import make_problem
    from on_torch import Model, TorchOps, to_tensors
    from torch import distributed

    rank = int(os.environ["OMPI_COMM_WORLD_RANK"])
    theirs = json.loads((folder / f"{rank}.json").read_text())
    torch.set_num_threads(1)
    distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=RANKS)
    problem = make_problem(theirs | {"case": "model/", "mode": "step", "threads": 1})
    tensors, ops = to_tensors(problem, channels_last=problem.images), TorchOps()
    model = Model(lambda t: problem.function(ops, t), problem, tensors)
    adam = torch.optim.Adam(model.parameters(), LEARNING_RATE, fused=True)
    if compiled:
        model = torch.compile(model, fullgraph=True, dynamic=False)
    parallel = torch.nn.parallel.DistributedDataParallel(
        model, broadcast_buffers=False, gradient_as_bucket_view=True, static_graph=True
    )
    inputs = [tensors[name] for name in problem.inputs]

    def step() -> Array:
        adam.zero_grad()
        loss = parallel(*inputs)
        loss.backward()
        adam.step()
        return loss

    def time_steps(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            step()
        return (time.perf_counter() - start) / count

    for expected in theirs["losses"]:
        loss = step().item()
        if not abs(loss - expected) <= LOSS_TOLERANCE * abs(expected):
            sys.exit(f"rank {rank}: DDP's loss is {loss}, and Gradplan's {expected}")
    count = torch.tensor(1 + int(seconds / ROUNDS / time_steps(2)))
    distributed.broadcast(count, 0)
    times = [time_steps(int(count)) for _ in range(ROUNDS)]
    if rank == 0:
        (folder / "ddp.json").write_text(json.dumps(times))
    distributed.destroy_process_group()


def launch(*command: object) -> None:
    words = [str(word) for word in ("mpirun", "-n", RANKS, "--bind-to", "core", *command)]
    if subprocess.run(words, stdout=subprocess.DEVNULL, check=False).returncode:
        sys.exit(1)


def race(case: str, options: argparse.Namespace) -> dict[str, float]:
    """Prints its row, and gives the microseconds of each contestant."""
    with tempfile.TemporaryDirectory() as folder:
        launch(options.program, case, folder, options.seconds)
        ours: list[Json] = [json.loads(Path(folder, f"{r}.json").read_text()) for r in range(RANKS)]
        flags = ["--seconds", options.seconds / 2, *(["--compile"] if options.compile else [])]
        launch(sys.executable, __file__, "--as-rank-in", folder, *flags)
        ddp = median(json.loads(Path(folder, "ddp.json").read_text()))
    one = median(ours[0]["one"])
    apart, together = (max(median(rank[way]) for rank in ours) for way in ("apart", "together"))
    times = " | ".join(f"{1e3 * seconds:.2f}" for seconds in (one, apart, together, ddp))
    print(f"| `{case}` | {times} | {RANKS * one / together:.2f}x | {ddp / together:.2f}x |")
    seconds = {"cpu": together, "one-rank": one, "unconnected": apart, "ddp": ddp}
    return {contestant: 1e6 * each for contestant, each in seconds.items()}


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/parallel/run", description=__doc__)
    parser.add_argument("cases", nargs="*", default=["model/cnn-step", "model/block-step"])
    parser.add_argument("--seconds", type=float, default=8, help="to time Gradplan for, a case")
    parser.add_argument("--compile", action="store_true", help="give DDP a torch.compile'd model")
    parser.add_argument("--json", type=Path, help="saves the results")
    parser.add_argument("--program", help=argparse.SUPPRESS)
    parser.add_argument("--as-rank-in", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.as_rank_in:
        train_with_ddp(options.as_rank_in, options.seconds, compiled=options.compile)
        return
    print("Milliseconds a step, with the case's whole batch on each rank.\n")
    print("| case | one rank | two, unconnected | two ranks | DDP | throughput | over DDP |")
    print("| --- |" + " ---: |" * 6, flush=True)
    times = {}
    for case in options.cases:
        times[f"ranks/{case.partition('/')[2]}"] = race(case, options)
        sys.stdout.flush()
    if options.json:
        save_times(options.json, times, ["torch"])


if __name__ == "__main__":
    main()
