"""A case is a function of (program, dtype) that raises if Gradplan and PyTorch disagree."""

import torch

TOLERANCES = {torch.float64: 1e-9, torch.float32: 1e-4}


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


def as_tuple(results):
    return tuple(results) if isinstance(results, tuple | list) else (results,)


def compare(ours, theirs, tensors, module=None):
    """Compares every result, and its gradients under a random cotangent.

    The variables of `module` are copied to ours, named "m", and compared again after the run.
    """

    def case(program, dtype):
        lib = program.lib
        inputs = [
            t.to(dtype).detach().requires_grad_() if t.is_floating_point() else t for t in tensors
        ]
        values = [program.input(t) for t in inputs]
        own = [module().to(dtype)] if module else []
        variables = {f"m.{k}": t for m in own for k, t in m.state_dict(keep_vars=True).items()}
        with torch.no_grad():  # weights of 1 and biases of 0 would hide mistakes
            for tensor in variables.values():
                if tensor.is_floating_point():
                    tensor += 0.2 * torch.rand_like(tensor)
        before = {name: t.detach().clone() for name, t in variables.items()}

        results, wanted = as_tuple(ours(*values)), as_tuple(theirs(*own, *inputs))
        expected = {f"result {i}": t for i, t in enumerate(wanted)}
        for name, value in zip(expected, results, strict=True):
            program.output(name, value)

        leaves = {f"input {i}": pair for i, pair in enumerate(zip(values, inputs, strict=True))}
        leaves |= {k: (lib.find_variable(program.graph, k), t) for k, t in variables.items()}
        leaves = {name: pair for name, pair in leaves.items() if pair[1].requires_grad}
        roots = [pair for pair in zip(results, wanted, strict=True) if pair[1].requires_grad]
        if roots:
            expected |= record_gradients(program, roots, leaves)

        program.compile()
        assert lib.state_count(program.state) == len(variables), "the variables differ"
        for name, tensor in before.items():
            program.write(name, tensor)
        for name, actual in program.run().items():
            assert_same(actual, expected[name], name)
        for name, tensor in variables.items():
            assert_same(program.read(name, tensor), tensor, name)

    return case


def record_gradients(program, roots, leaves):
    """Both hold (value, tensor) pairs. Adds our gradients as outputs, and returns PyTorch's."""
    cotangents = [torch.randn_like(tensor) for _, tensor in roots]
    grads = program.lib.values(len(leaves))
    seeds = [program.input(t) for t in cotangents]
    wrt = [value for value, _ in leaves.values()]
    program.lib.vjp([value for value, _ in roots], seeds, len(roots), wrt, len(wrt), grads)
    wanted = torch.autograd.grad(
        [t for _, t in roots], [t for _, t in leaves.values()], cotangents, materialize_grads=True
    )
    names = [f"gradient of {name}" for name in leaves]
    for name, grad in zip(names, grads, strict=True):
        program.output(name, grad)
    return dict(zip(names, wanted, strict=True))
