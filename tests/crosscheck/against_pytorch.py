"""Checks every op, layer, loss, optimizer and schedule against PyTorch, in f32 and f64.

It needs torch, so CI doesn't run it:

    python tests/crosscheck/against_pytorch.py build/libgradplan.so [--backend cpu] [-k TEXT]
"""

import argparse
import itertools
import sys

import layer_cases
import op_cases
import stateful_cases
import torch
from binding import Library, Program
from compare import TOLERANCES, compare

# These have no counterpart with the same values. The Check suites cover them.
NOT_COMPARABLE = ("plan_random_", "plan_swap_averages")


def all_cases(lib):
    for name, ours, theirs, *inputs in [*op_cases.cases(lib), *layer_cases.functions(lib)]:
        yield name, compare(ours, theirs, inputs)
    for name, ours, theirs, module, *inputs in layer_cases.layers(lib):
        yield name, compare(ours, theirs, inputs, module)
    yield from stateful_cases.cases()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("library", help="the path of libgradplan.so")
    parser.add_argument("--backend", action="append", choices=["interp", "cpu"])
    parser.add_argument("-k", default="", help="only the cases with this in their name")
    parser.add_argument("-v", action="store_true", help="name each case before it runs")
    args = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(1)

    lib = Library(args.library)
    cases = [(name, case) for name, case in all_cases(lib) if args.k in name]
    runs = list(itertools.product(args.backend or ["interp", "cpu"], TOLERANCES, cases))
    failures = 0
    for backend, dtype, (name, case) in runs:
        label = f"{name} on {backend} in {dtype}"
        if args.v:
            print(label, flush=True)
        torch.manual_seed(1)
        try:
            with Program(lib, f"PLAN_{backend.upper()}") as program:
                case(program, dtype)
        except AssertionError as error:
            failures += 1
            print(f"FAILED {label}: {' '.join(str(error).split())}", flush=True)

    print(f"{len(runs) - failures} of {len(runs)} checks agree with PyTorch {torch.__version__}")
    missed = sorted(name for name in lib.uncalled if not name.startswith(NOT_COMPARABLE))
    if missed and not args.k:
        print("no case calls", ", ".join(missed))
        return 1
    return failures > 0


if __name__ == "__main__":
    sys.exit(main())
