"""gradplan.InferenceSession, against ONNX Runtime."""

import gc
import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest

import gradplan

TEXT = """
<ir_version: 10, opset_import: ["" : 18]>
model (int64[batch, length] ids, float[1] scale)
    => (float[batch, length, 64] y, int64[2, ?] found) {
  rows = Gather(table, ids)
  product = MatMul(rows, weight)
  y = Mul(product, scale)
  found = NonZero(ids)
}
"""
RANDOM = np.random.default_rng(0)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    model = onnx.parser.parse_model(TEXT)
    for name, shape in {"table": (10, 256), "weight": (256, 64)}.items():
        values = RANDOM.standard_normal(shape, np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    path = tmp_path_factory.mktemp("models") / "model.onnx"
    onnx.save(model, path)
    return path


@pytest.fixture(scope="module")
def session(path):
    return gradplan.InferenceSession(path)


@pytest.fixture(scope="module")
def peer(path):
    return onnxruntime.InferenceSession(path)


def feeds(batch, length):
    return {"ids": RANDOM.integers(0, 10, (batch, length)), "scale": np.float32([0.5])}


def assert_same(ours, theirs):
    assert [(x.dtype, x.shape) for x in ours] == [(x.dtype, x.shape) for x in theirs]
    for pair in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(*pair, rtol=1e-4, atol=1e-4)


def test_inputs_and_outputs_are_described_alike(session, peer):
    def described(each):
        return [(x.name, x.type, x.shape) for x in [*each.get_inputs(), *each.get_outputs()]]

    assert described(session) == described(peer)


def test_any_size(session, peer):
    for size in (1, 5), (3, 17), (1, 5), (2, 0), (4, 128):
        given = feeds(*size)
        assert_same(session.run(None, given), peer.run(None, given))


def test_outputs_by_name(session, peer):
    given = feeds(2, 3)
    for names in ["found"], ["found", "y"], []:
        assert_same(session.run(names, given), peer.run(names, given))


def test_inputs_of_every_form(session, peer):
    given = feeds(3, 4)
    ids, expected = given["ids"], peer.run(None, given)
    frozen = ids.copy()
    frozen.flags.writeable = False
    unaligned = np.frombuffer(b"." + ids.tobytes(), np.int64, offset=1).reshape(ids.shape)
    for form in ids.tolist(), np.asfortranarray(ids), frozen, ids.astype(">i8"), unaligned:
        assert_same(session.run(None, {"ids": form, "scale": [0.5]}), expected)


def test_a_model_from_bytes_whose_outputs_outlive_it(path, peer):
    given = feeds(2, 3)
    outputs = gradplan.InferenceSession(path.read_bytes(), threads=1).run(None, given)
    gc.collect()
    assert_same(outputs, peer.run(None, given))
    outputs[0][:] = 0


@pytest.mark.parametrize(
    ("names", "change", "message"),
    [
        (None, {"ids": np.float32([[1]])}, "ids"),
        (None, {"ids": np.int64([1])}, "ids"),
        (None, {"ids": np.int64([[10]])}, "Gather|range"),
        (None, {"typo": np.int64([1])}, "typo"),
        (["absent"], {}, "absent"),
    ],
)
def test_errors_name_their_cause(session, names, change, message):
    with pytest.raises(gradplan.Error, match=message):
        session.run(names, feeds(1, 1) | change)
    assert session.run(["y"], feeds(1, 1))[0].shape == (1, 1, 64)


def test_a_damaged_file(path):
    with pytest.raises(gradplan.Error) as raised:
        gradplan.InferenceSession(path.read_bytes()[:100])
    assert raised.value.code == gradplan.c.BAD_FORMAT


def test_many_threads(session, peer):
    requests = [feeds(2, 1 + i % 7) for i in range(100)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda given: session.run(None, given), requests))
    for given, ours in zip(requests, results, strict=True):
        assert_same(ours, peer.run(None, given))


def test_forks_while_another_thread_compiles(session, peer):
    """Each child runs a size that the parent has run, and one that it hasn't."""
    requests = [feeds(4, 128), feeds(5, 131)]
    expected = [peer.run(None, given) for given in requests]
    session.run(None, requests[0])

    def child():
        for given, theirs in zip(requests, expected, strict=True):
            assert_same(session.run(None, given), theirs)

    with ThreadPoolExecutor(1) as pool:
        busy = pool.map(lambda n: session.run(None, feeds(7, n)), range(20, 60))
        for _ in range(3):
            process = multiprocessing.get_context("fork").Process(target=child)
            process.start()
            process.join(30)
            process.kill()
            assert process.exitcode == 0
        list(busy)
