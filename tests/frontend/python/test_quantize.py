"""Block formats against the package gguf, and groups against the formula of ONNX's MatMulNBits."""

import gguf
import numpy as np
import pytest

from gradplan import c, running

FORMATS = ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_NL"]
DTYPES = {"uint8": c.U8, "float32": c.F32}
BACKENDS = pytest.mark.parametrize("backend", [c.INTERP, c.CPU])


def run(record, backend, *arrays):
    graph = c.graph_new()
    entry = c.entry_new(graph)
    ports = [
        running.row_major_port(f"x{i}", DTYPES[x.dtype.name], x.shape) for i, x in enumerate(arrays)
    ]
    y = record(*(c.input(graph, port.name, port.dtype, port.shape) for port in ports))
    c.output(entry, "y", y)
    out = running.row_major_port("y", c.F32, y.shape, lambda: np.empty(y.shape, np.float32))
    plan = c.lower(entry, {"backend": backend})
    return running.runner(plan, None, ports, [out]).run(list(arrays))[0]


@BACKENDS
@pytest.mark.parametrize("name", FORMATS)
def test_any_bytes_decode_as_in_gguf(name, backend):
    kind = gguf.GGMLQuantizationType[name]
    values, size = gguf.GGML_QUANT_SIZES[kind]
    info = c.block_format_info(kind.value)
    assert (getattr(c, name), info.values, info.bytes) == (kind.value, values, size)
    blocks = np.random.default_rng(0).integers(0, 256, (2, 9, 3 * size), np.uint8)
    with np.errstate(invalid="ignore"):
        expected = gguf.dequantize(blocks, kind)
    actual = run(lambda x: c.dequantize(x, kind.value), backend, blocks)
    np.testing.assert_array_equal(actual, expected)


@BACKENDS
@pytest.mark.parametrize("bits, size, has_zeros", [(4, 32, 0), (4, 512, 1), (2, 16, 1), (8, 64, 0)])
def test_groups(bits, size, has_zeros, backend):
    random = np.random.default_rng(0)
    codes = random.integers(0, 256, (5, 3, size * bits // 8), np.uint8)
    scales = random.standard_normal((5, 3), np.float32)
    zeros = random.integers(0, 1 << bits, (5, 3), np.uint8)
    each = (codes[..., None] >> np.arange(0, 8, bits) & (1 << bits) - 1).reshape(5, 3, size)
    expected = (each - (zeros[..., None] if has_zeros else 1 << bits - 1)) * scales[..., None]

    def record(codes, scales, zeros=None):
        return c.dequantize_groups(codes, scales, zeros, bits)

    actual = run(record, backend, *(codes, scales, zeros)[: 2 + has_zeros])
    np.testing.assert_allclose(actual, expected.reshape(5, -1), rtol=1e-6, atol=1e-5)


@BACKENDS
def test_rounding(backend):
    x = np.random.default_rng(0).standard_normal((3, 96), np.float32)
    x[0, :32] = x[:, 70:] = 0
    blocks = x.reshape(-1, 32)
    steps = np.maximum(abs(blocks).max(1, keepdims=True), 1e-30) / 127
    expected = (np.round(blocks / steps) * steps).reshape(3, 96)[:, :70]
    np.testing.assert_allclose(run(c.round_to_int8, backend, x[:, :70].copy()), expected, rtol=1e-6)
