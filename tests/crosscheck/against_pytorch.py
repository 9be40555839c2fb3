"""Checks every op, layer, loss, optimizer and schedule against PyTorch, in f32 and f64.

Ops, layers and losses are checked in f16 and bf16 too, with PyTorch in f64 as the judge.
It is the slow test crosscheck.pytorch:

    ./dev python tests/crosscheck/against_pytorch.py [--backend cpu] [-k TEXT]
"""

import argparse
import sys

import layer_cases
import linalg_cases
import op_cases
import stateful_cases
import torch
from compare import NARROW, TOLERANCES, compare
from program import Library, Program, runs_of

import gradplan

# These have no counterpart with the same values. The Check suites cover them.
NOT_COMPARABLE = ("plan_random_", "plan_swap_averages")
# tests/frontend/python holds these to PyTorch, as the ops and optimizers that translate to them.
TRANSLATED = """
    accumulate adadelta adamax muon nadam radam batch_statistics running_statistics ctc_loss
    elman_with gru_with lstm_with embedding_bag_with padded_embedding_with
"""


def single_runs(lib):
    functions = [*op_cases.cases(lib), *linalg_cases.cases(lib), *layer_cases.functions(lib)]
    for name, ours, theirs, *inputs in functions:
        yield name, compare(ours, theirs, inputs)
    for name, ours, theirs, module, *inputs in layer_cases.layers(lib):
        yield name, compare(ours, theirs, inputs, module)
    for reduction in layer_cases.REDUCTIONS:
        for name, ours, theirs, *inputs in layer_cases.margin_losses(lib, reduction):
            yield name, compare(ours, theirs, inputs)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--backend", action="append", choices=["interp", "cpu"])
    parser.add_argument("-k", default="", help="only the cases with this in their name")
    parser.add_argument("-v", action="store_true", help="name each case before it runs")
    args = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(1)

    lib = Library()
    backends = args.backend or ["interp", "cpu"]
    runs = [
        *runs_of(backends, [*TOLERANCES, *NARROW], single_runs(lib)),
        *runs_of(backends, TOLERANCES, stateful_cases.cases()),
    ]
    runs = [run for run in runs if args.k in run[2][0]]
    failures = 0
    for backend, dtype, (name, case) in runs:
        label = f"{name} on {backend} in {dtype}"
        if args.v:
            print(label, flush=True)
        torch.manual_seed(1)
        try:
            case(Program(lib, f"PLAN_{backend.upper()}"), dtype)
        except (AssertionError, gradplan.Error) as error:
            failures += 1
            print(f"FAILED {label}: {' '.join(str(error).split())}", flush=True)

    print(f"{len(runs) - failures} of {len(runs)} checks agree with PyTorch {torch.__version__}")
    uncalled = set(lib.uncalled) - {f"plan_{name}" for name in TRANSLATED.split()}
    missed = sorted(name for name in uncalled if not name.startswith(NOT_COMPARABLE))
    if missed and not args.k:
        print("no case calls", ", ".join(missed))
        return 1
    return failures > 0


if __name__ == "__main__":
    sys.exit(main())
