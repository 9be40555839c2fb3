"""The bit generator behind JAX's "rbg" keys. Its default keys, Threefry, come as integer ops."""

import math

from jaxlib.mlir.dialects import stablehlo

from gradplan import c
from gradplan.c import Value
from gradplan.errors import Unsupported
from gradplan.jax.ops.bits import multiply_high
from gradplan.jax.ops.table import Op, translates
from gradplan.jax.tensors import cast, like, part_dtype

_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85


def _halves(x: Value) -> list[Value]:
    return [cast(x, c.U32), cast(c.shift_right(x, 32), c.U32)]


def _philox(x: list[Value], key: list[Value]) -> list[Value]:
    """Philox 4x32, of ten rounds."""
    m0, m1 = (like(x[0], multiplier) for multiplier in _MULTIPLIERS)
    for _ in range(10):
        x = [
            c.xor(c.xor(multiply_high(x[2], m1), x[1]), key[0]),
            x[2] * m1,
            c.xor(c.xor(multiply_high(x[0], m0), x[3]), key[1]),
            x[0] * m0,
        ]
        key = [half + step for half, step in zip(key, _KEY_STEPS, strict=True)]
    return x


@translates("rng_bit_generator")
def _random_bits(op: Op, state: Value) -> list[Value]:
    """The state is the key, which is also the counter's upper half, and then its lower half."""
    if stablehlo.RngAlgorithmAttr(op.node.attribute("rng_algorithm")).value == "THREE_FRY":
        raise Unsupported("of XLA's generators there is only Philox")
    result = op.node.results[1]
    is_wide = result.dtype.itemsize == 8
    words = math.prod(result.shape) * (1 + is_wide)
    blocks = -(-words // 4)
    key, start = c.select(state, 0, 0), c.select(state, 0, 1)
    low = start + c.iota(op.graph, c.U64, blocks)
    high = key + cast(low < start, c.U64)
    bits = c.stack(_philox(_halves(low) + _halves(high), _halves(key)), 1)
    bits = c.slice(c.reshape(bits, [4 * blocks]), 0, 0, words, 1)
    if is_wide:
        bits = c.bitcast(c.reshape(bits, [words // 2, 2]), c.U64)
    bits = c.reshape(cast(bits, part_dtype(result.dtype)), result.shape)
    return [c.stack([key, start + blocks], 0), bits]
