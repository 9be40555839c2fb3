"""Writes a Llama with seeded random weights as a GGUF file, for timing.

usage: make_gguf.py NAME OUTPUT, where NAME is such as 135m-q4_0 or 1.1b-q4_k_m

Nothing is quantized: the blocks are random bytes, with scales that keep a vector's size. Each
tensor has the format that llama.cpp's quantizer gives it.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Format
from numpy.typing import NDArray


class Shape(NamedTuple):
    layers: int
    width: int
    hidden: int
    heads: int
    kv_heads: int
    vocabulary: int
    tied: bool


SHAPES = {
    "tiny": Shape(2, 256, 512, 4, 2, 512, True),
    "135m": Shape(30, 576, 1536, 9, 3, 49152, True),  # SmolLM2's
    "1.1b": Shape(22, 2048, 5632, 32, 4, 32000, False),  # TinyLlama's
}
CONTEXT = 4096
# Where a block has its f16 scales, and their ratios. Q4_K's second centres its values.
SCALES = {Format.Q4_K: {0: 1.0, 2: 7.5}, Format.Q6_K: {208: 1.0}}


def tensors(s: Shape) -> Iterator[tuple[str, tuple[int, ...]]]:
    kv_width = s.width // s.heads * s.kv_heads
    yield "token_embd.weight", (s.vocabulary, s.width)
    for i in range(s.layers):
        yield f"blk.{i}.attn_norm.weight", (s.width,)
        yield f"blk.{i}.attn_q.weight", (s.width, s.width)
        yield f"blk.{i}.attn_k.weight", (kv_width, s.width)
        yield f"blk.{i}.attn_v.weight", (kv_width, s.width)
        yield f"blk.{i}.attn_output.weight", (s.width, s.width)
        yield f"blk.{i}.ffn_norm.weight", (s.width,)
        yield f"blk.{i}.ffn_gate.weight", (s.hidden, s.width)
        yield f"blk.{i}.ffn_up.weight", (s.hidden, s.width)
        yield f"blk.{i}.ffn_down.weight", (s.width, s.hidden)
    yield "output_norm.weight", (s.width,)
    if not s.tied:
        yield "output.weight", (s.vocabulary, s.width)


def format_of(s: Shape, mix: str, name: str, columns: int) -> Format:
    if mix == "q8_0":
        return Format.Q8_0
    finer = name == ("token_embd.weight" if s.tied else "output.weight")
    if mix == "q4_k_m" and ("attn_v" in name or "ffn_down" in name):
        layer, eighth = int(name.split(".")[1]), s.layers // 8
        finer = not eighth <= layer < 7 * s.layers // 8 or (layer - eighth) % 3 == 2
    if finer:
        return Format.Q8_0 if columns % 256 else Format.Q6_K
    return {"q4_0": Format.Q4_0, "q4_k_m": Format.Q5_0 if columns % 256 else Format.Q4_K}[mix]


def draw(random: np.random.Generator, dims: tuple[int, ...], kind: Format) -> NDArray[Any]:
    if kind == Format.F32:
        return 1 + random.standard_normal(dims, dtype=np.float32) / 10
    values, size = gguf.GGML_QUANT_SIZES[kind]
    count = dims[0] * dims[1] // values
    blocks = random.bit_generator.random_raw(count * size // 8).view(np.uint8).reshape(count, size)
    scales = blocks.view(np.float16)
    signs = blocks[:, 5] >> 7  # of the scales, for a mean of 0

    def set_scales(rows: slice, scale: float) -> None:
        for at, ratio in SCALES.get(kind, {0: 1.0}).items():
            scales[rows, at // 2] = np.array([scale * ratio, -scale * ratio], "f2")[signs[rows]]

    set_scales(slice(64), 1)
    set_scales(slice(None), dims[1] ** -0.5 / float(gguf.dequantize(blocks[:64], kind).std()))
    return blocks.reshape(dims[0], -1)


def add_model(writer: gguf.GGUFWriter, s: Shape) -> None:
    writer.add_block_count(s.layers)
    writer.add_context_length(CONTEXT)
    writer.add_embedding_length(s.width)
    writer.add_feed_forward_length(s.hidden)
    writer.add_head_count(s.heads)
    writer.add_head_count_kv(s.kv_heads)
    writer.add_layer_norm_rms_eps(1e-5)


def add_vocabulary(writer: gguf.GGUFWriter, size: int) -> None:
    """A SentencePiece vocabulary that spells every text in bytes."""
    kind = gguf.TokenType
    tokens = [("<unk>", kind.UNKNOWN), ("<s>", kind.CONTROL), ("</s>", kind.CONTROL)]
    tokens += [(f"<0x{byte:02X}>", kind.BYTE) for byte in range(256)]
    tokens += [(f"[{i}]", kind.NORMAL) for i in range(len(tokens), size)]
    writer.add_tokenizer_model("llama")
    writer.add_token_list([text for text, _ in tokens])
    writer.add_token_types([type_ for _, type_ in tokens])
    writer.add_token_scores([0.0] * size)
    writer.add_unk_token_id(0)
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)


def fetch(name: str, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    size, mix = name.split("-")
    shape, unfinished = SHAPES[size], Path(f"{path}.part")
    writer = gguf.GGUFWriter(unfinished, "llama")
    writer.add_name(f"{name} (random weights)")
    add_model(writer, shape)
    add_vocabulary(writer, shape.vocabulary)
    table = []
    for tensor, dims in tensors(shape):
        kind = format_of(shape, mix, tensor, dims[1]) if len(dims) == 2 else Format.F32
        table.append((dims, kind))
        in_bytes = gguf.quant_shape_to_byte_shape(dims, kind)
        writer.add_tensor_info(tensor, in_bytes, np.dtype(np.uint8), int(np.prod(in_bytes)), kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    random = np.random.default_rng(0)
    for dims, kind in table:
        writer.write_tensor_data(draw(random, dims, kind))
    writer.close()
    unfinished.replace(path)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    fetch(sys.argv[1], Path(sys.argv[2]))
