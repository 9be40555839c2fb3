"""gradplan.c and gradplan.running, on NumPy's arrays."""

import copy
import ctypes
import gc
import os
import re
import subprocess
import sys
import threading
from functools import partial

import numpy as np
import pytest

import gradplan
from gradplan import c, calling, running


def port(name, value):
    dtype = {c.F32: np.float32, c.I64: np.int64}[value.dtype]
    return running.row_major_port(
        name, value.dtype, value.shape, partial(np.empty, value.shape, dtype)
    )


def runner_of(inputs, outputs, state=None):
    entry = c.entry_new(outputs[0].graph)
    for i, value in enumerate(outputs):
        c.output(entry, f"y{i}", value)
    fetches = [port(f"y{i}", value) for i, value in enumerate(outputs)]
    return running.runner(c.lower(entry), state, [port(*each) for each in inputs.items()], fetches)


def vector(size=3, dtype=c.F32):
    return c.input(c.graph_new(), "x", dtype, [size])


X = np.array([1, 3, 2], np.float32)


def test_every_public_function_is_there():
    headers = set(gradplan.paths.INCLUDE.glob("gradplan/*.h"))
    text = "".join(header.read_text() for header in headers if header.name != "host.h")
    names = re.findall(r"\nPLAN_API [^;(]*?plan_(\w+)\(", text)
    assert len(names) > 300
    absent = [name for name in names if not hasattr(c, name) and not hasattr(c, f"{name}_")]
    assert all(name.endswith(("free", "close")) for name in absent), absent


def test_structs_have_the_sizes_that_c_gives_them(tmp_path):
    structs = {"plan_error": calling.ErrorReport, "plan_shape": calling.Shape}
    for name, kind in vars(c).items():
        if getattr(kind, "__module__", "") == c.__name__ and hasattr(kind, "_fields_"):
            structs["plan" + re.sub("([A-Z])", r"_\1", name).lower()] = kind
    assert len(structs) > 40
    checks = [f'_Static_assert(sizeof({n}) == {ctypes.sizeof(k)}, "");' for n, k in structs.items()]
    (tmp_path / "sizes.c").write_text("\n".join(["#include <gradplan.h>", *checks]))
    compiler = os.environ.get("CC", "cc")
    subprocess.check_call([compiler, *gradplan.compile_flags(), "-c", "sizes.c"], cwd=tmp_path)


def test_lists_numbers_options_and_several_results():
    x = vector()
    (grad,) = c.grad(c.sum(x * x + 1), [x])
    top, places = c.top_k(x, 2, 0)
    last = c.index(x, [0], [c.full(x.graph, c.I64, [], -1)], {"from_end": True})
    joined = c.concat(c.split(x, 0, [1, 2])[::-1], 0)
    results = runner_of({"x": x}, [grad, top, places, last, joined]).run([X])
    assert [each.tolist() for each in results] == [[2, 6, 4], [3, 2], [1, 2], 2, [3, 2, 1]]


def test_a_value_keeps_its_graph():
    y = c.exp(vector(5))
    gc.collect()
    assert (y + y).shape == (5,)
    with pytest.raises(TypeError, match="cannot be copied"):
        copy.copy(y.graph)


def test_errors_are_exceptions_with_the_message():
    x = vector()
    with pytest.raises(gradplan.Error, match=r"reshape.*\[3\]") as raised:
        c.reshape(x, [2])
    assert raised.value.code == c.BAD_SHAPE
    with pytest.raises(TypeError, match="no field 'strid'"):
        c.conv_with(x, x, None, {"strid": [1]})
    with pytest.raises(ValueError, match="equally long"):
        c.vjp([x], [], [x])
    with pytest.raises(gradplan.Error, match=r"absent\.onnx"):
        c.onnx_open("absent.onnx")

    index = vector(1, c.I64)
    table = c.constant(index.graph, X)
    with pytest.raises(IndexError, match="index_select"):
        runner_of({"x": index}, [c.index_select(table, 0, index)]).run([np.array([3])])


def test_bodies_record_and_may_raise():
    x = vector()
    total = c.full(x.graph, c.F32, [], 0)
    step = c.Body(lambda args: [args[0] + args[1], args[0]], 2, 2)
    results = runner_of({"x": x}, c.scan(x.graph, step, [total, x], 1, 3)).run([X])
    assert [each.tolist() for each in results] == [6, [0, 1, 4]]
    with pytest.raises(ZeroDivisionError):
        c.vmap(c.Body(lambda args: 1 / 0, 1, 1), [x])


def test_a_runner_takes_only_what_its_ports_describe():
    x = vector()
    run = runner_of({"x": x}, [x + 1]).run
    frozen = X.copy()
    frozen.flags.writeable = False
    assert run([frozen])[0].tolist() == [2, 4, 3]
    for other in X[:2], X.astype(np.float64), X[::-1], np.zeros(6, np.float32)[::2]:
        assert run([other]) is None
    with pytest.raises(TypeError, match="not a tensor"):
        run([[1, 2, 3]])
    with pytest.raises(gradplan.Error, match="dtype that Gradplan lacks"):
        run([X.astype(np.complex64)])
    with pytest.raises(gradplan.Error, match="got 0 tensors"):
        run([])


def test_a_state_borrows_and_keeps_a_tensor():
    graph = c.graph_new()
    weight = c.param(graph, "w", c.F32, [3], c.init_of(c.INIT_CONSTANT, 0, 0))
    state, lent = c.state_new(None, 0), X.copy()
    c.state_borrow(state, "w", lent)
    run = runner_of({}, [weight * 2], state).run
    lent[0] = 5
    c.state_changed(state, None)
    del lent, state
    assert run([])[0].tolist() == [10, 6, 4]


def test_a_tracer_records_in_python():
    def record(entry, inputs):
        if inputs[0].shape == (4,):
            raise KeyError("four")
        c.output(entry, "y", c.sum(inputs[0]))

    tracer = running.tracer(record, ["x"])
    total = running.row_major_port("y", c.F32, [], partial(np.empty, [], np.float32))

    def run(size):
        ports = [running.row_major_port("x", c.F32, [size])]
        return running.runner(tracer, None, ports, [total]).run([np.ones(size, np.float32)])[0]

    with pytest.raises(KeyError, match="four"):
        run(4)
    assert [run(3), run(5)] == [3, 5]


def test_a_custom_op_runs_in_python():
    def seven(_context, _args, results, _err):
        ctypes.c_float.from_address(results[0].data).value = 7
        return True

    x = vector()
    op = {"name": "seven", "run": seven, "arg_count": 1, "result_count": 1}
    run = runner_of({"x": x}, c.custom(x.graph, {**op, "results": [{"dtype": c.F32}]}, [x])).run
    gc.collect()
    assert run([X])[0] == 7


def test_a_run_holds_no_gil():
    x = vector()
    more = c.Body(lambda args: [args[0] < 2e6], 1, 1)
    count = c.cast(c.select(x, 0, 0), c.I64)
    step = c.Body(lambda args: [args[0] + c.remainder(args[0], 2) + 1], 1, 1)
    run = runner_of({"x": x}, c.while_(more, step, [count])).run
    run([X])  # a first call may import something, which gives up the GIL too
    steps = []

    def run_until_the_other_thread_goes_on():
        for _ in range(10_000):
            if not steps:
                run([X])
        steps.append("stopped")

    thread = threading.Thread(target=run_until_the_other_thread_goes_on)
    sys.setswitchinterval(1000)  # so a thread loses the GIL only by giving it up
    try:
        thread.start()
        steps.append("went on")
        thread.join()
    finally:
        sys.setswitchinterval(0.005)
    assert steps == ["went on", "stopped"]


def test_importing_brings_in_no_framework():
    code = "import sys, gradplan; assert not {'torch', 'jax', 'numpy'} & set(sys.modules)"
    subprocess.check_call([sys.executable, "-c", code])


def test_the_command():
    command = [sys.executable, "-m", "gradplan"]
    version = subprocess.check_output([*command, "--version"], text=True)
    assert version == f"gradplan {gradplan.__version__}\n"
    assert subprocess.run([*command, "run"], capture_output=True).returncode == 2
