"""A case is a function of (program, dtype) that raises if Gradplan and PyTorch disagree."""

import contextlib
import copy

import torch

TOLERANCES = {torch.float64: 1e-9, torch.float32: 1e-4}
NARROW = [torch.float16, torch.bfloat16]
# In those, our error against f64 may be this many times PyTorch's own, or than one rounding.
TIMES_AS_WRONG = 3


def assert_same(actual, expected, what):
    tolerance = TOLERANCES.get(expected.dtype, 0)
    torch.testing.assert_close(
        actual,
        expected.detach(),
        rtol=tolerance,
        atol=tolerance,
        equal_nan=True,
        msg=lambda message: f"{what}: {message}",
    )


def assert_as_right(actual, theirs, exact, what):
    """`theirs` is PyTorch's result in the same narrow dtype, or None if it has none."""
    finite = exact.to(actual.dtype).isfinite()
    assert_same(actual[~finite].double(), exact.to(actual.dtype)[~finite].double(), what)
    if not finite.any():
        return

    def error(tensor):
        return (tensor.double() - exact)[finite].abs().max().item()

    info = torch.finfo(actual.dtype)
    rounding = info.eps / 2 * max(exact[finite].abs().max().item(), info.tiny)
    allowed = TIMES_AS_WRONG * max(rounding, 0 if theirs is None else error(theirs)) + 1e-5
    assert error(actual) <= allowed, f"{what}: off by {error(actual):.3g}, not {allowed:.3g}"


def as_tuple(results):
    return tuple(results) if isinstance(results, tuple | list) else (results,)


def in_pytorch(theirs, module, tensors, dtype, cotangents):
    """Every result, gradient and final variable by name. It fills `cotangents` if that is empty."""
    inputs = [
        t.detach().to(dtype).requires_grad_() if t.is_floating_point() else t for t in tensors
    ]
    own = [copy.deepcopy(module).to(dtype)] if module else []
    variables = {f"m.{k}": t for m in own for k, t in m.state_dict(keep_vars=True).items()}
    found = {f"result {i}": t for i, t in enumerate(as_tuple(theirs(*own, *inputs)))}
    leaves = {f"input {i}": t for i, t in enumerate(inputs)} | variables
    leaves = {f"gradient of {name}": t for name, t in leaves.items() if t.requires_grad}
    roots = {name: t for name, t in found.items() if t.requires_grad}
    if roots:
        for name, t in roots.items():  # bf16 and f16 both hold these exactly
            cotangents.setdefault(name, (torch.randn(t.shape) * 32).round() / 32)
        seeds = [cotangents[name].to(t.dtype) for name, t in roots.items()]
        grads = torch.autograd.grad(
            list(roots.values()), list(leaves.values()), seeds, materialize_grads=True
        )
        found |= dict(zip(leaves, grads, strict=True))
    return {name: t.detach() for name, t in (found | variables).items()}


def in_gradplan(program, ours, module, tensors, cotangents, names):
    """The same, for the gradients that are in `names`."""
    lib = program.lib
    variables = {f"m.{k}": t for k, t in module.state_dict().items()} if module else {}
    values = {f"input {i}": program.input(t) for i, t in enumerate(tensors)}
    results = {f"result {i}": y for i, y in enumerate(as_tuple(ours(*values.values())))}
    values |= {name: lib.find_variable(program.graph, name) for name in variables}
    leaves = {f"gradient of {k}": v for k, v in values.items() if f"gradient of {k}" in names}
    if cotangents:
        roots = [results[name] for name in cotangents]
        pairs = zip(cotangents.values(), roots, strict=True)
        seeds = [program.input(t.to(program.empty_like(y).dtype)) for t, y in pairs]
        grads = lib.vjp(roots, seeds, list(leaves.values()))
        results |= dict(zip(leaves, grads, strict=True))
    for name, value in results.items():
        program.output(name, value)
    program.compile()
    assert lib.state_count(program.state) == len(variables), "the variables differ"
    for name, tensor in variables.items():
        program.write(name, tensor)
    return program.run() | {name: program.read(name, t) for name, t in variables.items()}


def compare(ours, theirs, tensors, make_module=None):
    """Compares every result, and its gradients under a random cotangent.

    The variables of the module are copied to ours, named "m", and compared again after the run.
    """

    def case(program, dtype):
        inputs = [t.to(dtype) if t.is_floating_point() else t for t in tensors]
        module = make_module().to(dtype) if make_module else None
        for tensor in module.state_dict().values() if module else []:
            if tensor.is_floating_point():  # weights of 1 and biases of 0 would hide mistakes
                tensor += 0.2 * torch.rand_like(tensor)
        cotangents, judge = {}, torch.float64 if dtype in NARROW else dtype
        expected = in_pytorch(theirs, module, inputs, judge, cotangents)
        actual = in_gradplan(program, ours, module, inputs, cotangents, expected)
        assert actual.keys() == expected.keys(), "the results differ in number"
        narrow = {}
        if dtype in NARROW:
            with contextlib.suppress(NotImplementedError):
                narrow = in_pytorch(theirs, module, inputs, dtype, cotangents)
        for name, tensor in actual.items():
            if tensor.dtype in NARROW:
                assert_as_right(tensor, narrow.get(name), expected[name], name)
            else:
                assert_same(tensor, expected[name], name)

    return case
