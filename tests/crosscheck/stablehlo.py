"""Runs exported StableHLO through XLA, and compares it with Gradplan's interpreter.

    python tests/crosscheck/stablehlo.py build/bin/gradplan [MODEL|FOLDER [OPTION...]]

It takes one model, the .plan files of a folder, or else every case of `gradplan check`. Inputs come
from an .npz with the model's name, or are random. OPTIONs, such as --grad or --dim, go to the
command. It needs jax and numpy.
"""

import pathlib
import re
import subprocess
import sys
import tempfile

import jax
import numpy as np
from jax.extend.backend import get_backend, get_compile_options

DTYPES = {
    "f16": np.float16,
    "bf16": jax.numpy.bfloat16,
    "f32": np.float32,
    "f64": np.float64,
    "i1": np.bool_,
    **{f"i{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"ui{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
}
# Of the largest magnitude, or of 1 if that is less. Integers and bools must be equal.
TOLERANCES = {"float64": 1e-12, "float32": 2e-5, "float16": 5e-3, "bfloat16": 4e-2}
PORT = re.compile(r'(%\d+: )?tensor<((?:\d+x)*)(\w+)> \{gradplan\.(\w+) = "([^"]*)"\}')


def ports(module):
    """The arguments and the results of main, each as (role, name, dtype, shape)."""
    arguments, results = [], []
    for is_argument, sizes, dtype, role, escaped in PORT.findall(module[: module.index(") {\n")]):
        name = re.sub(rb"\\(..)", lambda code: bytes([int(code[1], 16)]), escaped.encode()).decode()
        shape = [int(size) for size in sizes.split("x")[:-1]]
        (arguments if is_argument else results).append((role, name, DTYPES[dtype], shape))
    return arguments, results


def run_in_xla(module, arguments):
    backend = get_backend("cpu")
    devices = backend.devices()[:1]
    executable = backend.compile_and_load(module, devices, get_compile_options(1, 1))
    results = executable.execute([jax.device_put(array, devices[0]) for array in arguments])
    return [np.asarray(result) for result in results]


def relative_error(actual, expected):
    assert actual.shape == expected.shape, (actual.shape, expected.shape)
    if actual.dtype.name not in TOLERANCES:
        return float(not np.array_equal(actual, expected))
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(expected)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
        return np.inf
    scale = np.abs(expected[finite]).max(initial=1)
    return (
        np.nan_to_num(np.abs(actual[finite] - expected[finite]), nan=np.inf).max(initial=0) / scale
    )


def check(command, model, options, folder):
    """Prints how the model fares, and returns whether every result matches."""

    def gradplan(*arguments):
        subprocess.run([command, *arguments, model, *options], check=True)

    before, after, inputs, outputs = (folder / f"{n}.npz" for n in ("before", "after", "x", "y"))
    gradplan("export", "--to", "stablehlo", "--out", folder / "m.mlir", "--save-state", before)
    module = (folder / "m.mlir").read_text()
    arguments, results = ports(module)

    random = np.random.default_rng(0)
    recorded = model.with_suffix(".npz")
    recorded = np.load(recorded) if recorded.exists() else {}
    feeds = {}
    for role, name, dtype, shape in arguments:
        if role == "input":
            is_float = np.dtype(dtype).name in TOLERANCES
            values = random.uniform(-1, 1, shape) if is_float else random.integers(0, 2, shape)
            feeds[name] = recorded.get(name, np.asarray(values).astype(dtype))
    np.savez(inputs, **feeds)
    gradplan("run", "--backend=interp", "--input", inputs, "--out", outputs, "--save-state", after)

    given = {"input": feeds, "variable": np.load(before)}
    wanted = {"output": np.load(outputs), "variable": np.load(after)}
    actuals = run_in_xla(module, [given[role][name].view(t) for role, name, t, _ in arguments])
    wrong, worst = [], 0.0
    for (role, name, dtype, _), actual in zip(results, actuals, strict=True):
        error = relative_error(actual, wanted[role][name].view(dtype))
        worst = max(worst, error)
        if error > TOLERANCES.get(actual.dtype.name, 0):
            wrong.append(name)
    print(f"{'FAILED' if wrong else 'ok':7} {model.name:26} error {worst:.1e}", *wrong, flush=True)
    return not wrong


def main():
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    jax.config.update("jax_enable_x64", True)
    command, options = sys.argv[1], sys.argv[3:]
    with tempfile.TemporaryDirectory() as name:
        folder = pathlib.Path(name)
        source = pathlib.Path(sys.argv[2]) if len(sys.argv) > 2 else folder
        if source == folder:
            save = [command, "check", "--backend=interp", "--save-cases", folder]
            subprocess.run(save, check=True, stdout=subprocess.DEVNULL)
        models = sorted(source.glob("*.plan")) if source.is_dir() else [source]
        passed = sum(check(command, model, options, folder) for model in models)
    print(f"{passed} of {len(models)} models match in XLA (jax {jax.__version__})")
    sys.exit(passed != len(models))


if __name__ == "__main__":
    main()
