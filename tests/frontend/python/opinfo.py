"""Runs PyTorch's own OpInfo samples through torch.compile, forward and backward.

    ./dev python tests/frontend/python/opinfo.py [--dtype float32] [--samples N] [NAME...]

An entry has the worst outcome of its samples:

- compiled: results, gradients and changes to the inputs are PyTorch's;
- fallback: the same, but some op ran in PyTorch;
- untraced: PyTorch makes no graph of it, as when a size depends on data;
- failed: the back end raises an exception, and PyTorch's own `aot_eager` doesn't;
- wrong.
"""

import argparse
import collections
import math
import random
import sys
import warnings
from unittest import mock

import torch
from torch.testing._internal import common_methods_invocations as samples_module
from torch.utils import _pytree as pytree

from gradplan.torch import backend

ENTRIES = {op.full_name: op for op in samples_module.op_db}
OUTCOMES = ["compiled", "fallback", "untraced", "failed", "wrong"]
TOLERANCES = {torch.float64: 1e-7, torch.float16: 4e-3, torch.bfloat16: 3e-2}
TOGETHER = 8  # samples in one graph, which is several times as quick as one each
# Their vectors' signs are a matter of choice.
UP_TO_SIGN = {"svd", "linalg.svd", "linalg.eigh", "svd_lowrank", "pca_lowrank"}
# In a dtype with few values, samples have ties, and these may give the position of any.
ANY_OF_EQUALS = {"topk", "kthvalue", "msort"}


def tensors_in(tree):
    return [x for x in pytree.tree_leaves(tree) if isinstance(x, torch.Tensor)]


def fresh(x, dtype=None):
    """A new leaf with x's strides and offset, since some ops read the memory around it."""
    if not isinstance(x, torch.Tensor):
        return x
    y = x.detach()
    if x.layout == torch.strided and not x.is_conj() and not x.is_neg():
        memory = y.as_strided([x.untyped_storage().nbytes() // x.element_size()], [1], 0)
        memory = memory.to(dtype if dtype and x.is_floating_point() else x.dtype, copy=True)
        y = memory.as_strided(x.shape, x.stride(), x.storage_offset()).detach()
    return y.requires_grad_(x.requires_grad)


def observe(op, function, samples, dtype=None):
    """For each sample, its results, then its inputs as they are left, then their gradients."""
    given = [
        pytree.tree_map(lambda x: fresh(x, dtype), (s.input, s.args, s.kwargs)) for s in samples
    ]
    observed, total = [], []
    for sample, inputs, result in zip(samples, given, function(given), strict=True):
        if op.name in UP_TO_SIGN:
            result = pytree.tree_map(torch.abs, result)
        if op.name in ANY_OF_EQUALS and inputs[0].dtype not in (torch.float32, torch.float64):
            result = tensors_in(result)[0].detach()
        observed.append([*pytree.tree_leaves(result), *tensors_in(inputs)])
        for y in tensors_in(sample.output_process_fn_grad(result)):
            if y.requires_grad and y.layout == torch.strided:
                y = torch.view_as_real(y.resolve_conj()) if y.is_complex() else y
                weights = (torch.arange(y.numel()) * 7 % 16 - 7.5) / 8
                total.append((y * weights.view(y.shape)).sum())
    if total:
        sum(total).backward()
    for seen, inputs in zip(observed, given, strict=True):
        leaves = [x for x in tensors_in(inputs) if x.requires_grad and x.is_leaf]
        seen += [torch.zeros_like(x) if x.grad is None else x.grad for x in leaves]
    return [x for seen in observed for x in seen]


def error_of(x, exact):
    """The largest difference, relative to the element or else to the tensor's usual size."""
    x, exact = (t.detach().to_dense().to(torch.complex128) for t in (x, exact))
    same = (x == exact) | (x.isnan() & exact.isnan())
    scale = exact.abs().nan_to_num(0, 0, 0)
    errors = (x - exact).abs() / (scale + scale.mean() + 0.1)
    return errors.masked_fill(same, 0).nan_to_num(math.inf).max().item() if x.numel() else 0


def difference(ours, theirs, judge, compare_values):
    """`judge()` gives the results in f64, for where PyTorch's own may be as far off as ours."""
    for i, (x, y) in enumerate(zip(ours, theirs, strict=True)):
        if not isinstance(y, torch.Tensor):
            if x != y:
                return f"result {i} is {x}, not {y}"
        elif (x.dtype, x.shape) != (y.dtype, y.shape):
            return f"tensor {i} is {x.dtype}{list(x.shape)}, not {y.dtype}{list(y.shape)}"
        elif compare_values and not (y.is_floating_point() or y.is_complex()):
            if not torch.equal(x, y):
                return f"tensor {i} differs"
        elif compare_values and error_of(x, y) > (tolerance := TOLERANCES.get(y.dtype, 1e-4)):
            exact = judge()[i]
            if not error_of(x, exact) <= 4 * min(error_of(y, exact), 1) + tolerance:
                return f"tensor {i} is off by {error_of(x, y):.3g}"
    return None


def run_samples(op, samples, dynamic):
    """An outcome, and what there is to say about it."""

    def function(given):
        return [op.op(x, *args, **keywords) for x, args, keywords in given]

    def compiled(by):
        torch._dynamo.reset()
        return torch.compile(function, backend=by, fullgraph=True, dynamic=dynamic)

    graphs = []

    def counting(*args):
        graphs.append(1)
        return backend.compile_graph(*args)

    state = torch.get_rng_state()
    try:
        theirs = observe(op, function, samples)
    except Exception as error:
        return "untraced", f"PyTorch fails: {error}"
    is_random = not torch.equal(state, torch.get_rng_state())
    backend._warned.clear()
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", backend.FallbackWarning)
        try:
            ours = observe(op, compiled(counting), samples)
        except Exception as error:
            try:
                if graphs:
                    observe(op, compiled("aot_eager"), samples)
                    return "failed", repr(error)
            except Exception:
                pass
            return "untraced", str(error)
    has_values = not is_random and not op.has_nondeterministic_output and "empty" not in op.name
    judge = lambda: observe(op, function, samples, torch.float64)  # noqa: E731
    if found := difference(ours, theirs, judge, has_values):
        return "wrong", found
    lacking = [str(w.message) for w in warned if w.category is backend.FallbackWarning]
    if lacking:
        return "fallback", lacking[0].removeprefix("Gradplan cannot compile ").split(" at File")[0]
    return ("compiled", "") if graphs else ("untraced", "it has no op")


def worst(outcomes):
    return max(outcomes, key=lambda outcome: OUTCOMES.index(outcome[0]))


def run_entry(name, dtype=torch.float32, count=None, seed=0, dynamic=False):
    """Takes `count` of the entry's samples, or all. None if it has none of this dtype."""
    op = ENTRIES[name]
    if dtype not in op.supported_dtypes("cpu"):
        return None
    has_grad = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
    has_grad = has_grad and (dtype.is_floating_point or dtype.is_complex)
    torch.manual_seed(seed)
    samples = list(op.sample_inputs("cpu", dtype, requires_grad=has_grad))
    if count and len(samples) > count:
        samples = random.Random(seed).sample(samples, count)
    outcomes = []
    with mock.patch.object(samples_module, "wrapper_set_seed", lambda f, *a, **k: f(*a, **k)):
        for start in range(0, len(samples), TOGETHER):
            group = samples[start : start + TOGETHER]
            outcome = run_samples(op, group, dynamic)
            if outcome[0] in OUTCOMES[2:] and len(group) > 1:
                alone = [(run_samples(op, [sample], dynamic), sample) for sample in group]
                found = worst([(kind, f"{why} for {s.summary()}") for (kind, why), s in alone])
                outcome = found if found[0] in OUTCOMES[2:] else worst([found, outcome])
            outcomes.append(outcome)
    return worst(outcomes) if outcomes else None


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help="entries, or FIRST:STOP by their numbers")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--samples", type=int, help="of each entry, drawn by the seed")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--dynamic", action="store_true", help="traces with symbolic sizes")
    args = parser.parse_args()
    counts = collections.Counter()
    for word in args.names or [":"]:
        bounds = [int(n) if n else None for n in word.split(":")] if ":" in word else None
        for name in list(ENTRIES)[slice(*bounds)] if bounds else [word]:
            dtype = getattr(torch, args.dtype)
            if outcome := run_entry(name, dtype, args.samples, args.seed, args.dynamic):
                counts[outcome[0]] += 1
                print(outcome[0], name, " ".join(outcome[1].split())[:600], flush=True)
    print(", ".join(f"{counts[kind]} {kind}" for kind in OUTCOMES))
    return counts["wrong"] + counts["failed"] > 0


if __name__ == "__main__":
    sys.exit(main())
