"""LoRA in PyTorch on a GGUF file's weights, dequantized to f32, as ../worker/finetune.h says."""

import time
from pathlib import Path
from typing import Any

import gguf
import torch
import torch.nn.functional as F
from process import status_bytes
from torch import Tensor

Json = dict[str, Any]
Layer = dict[str, Tensor]
RANK, SCALE, EPSILON = 8, 2.0, 1e-5
MOST_WEIGHTS = 500_000_000


def norm(x: Tensor, gain: Tensor) -> Tensor:
    return F.rms_norm(x, x.shape[-1:], gain, EPSILON)


def block(x: Tensor, w: Layer, cos: Tensor, sin: Tensor) -> Tensor:
    def project(y: Tensor, name: str) -> Tensor:
        low = F.linear(y, w[name + ".a"])
        return torch.addmm(F.linear(y, w[name]), low, w[name + ".b"].T, alpha=SCALE)

    def heads(y: Tensor, name: str) -> Tensor:
        return project(y, name).view(1, len(y), -1, 2 * cos.shape[1]).transpose(1, 2)

    def turned(y: Tensor) -> Tensor:
        even, odd = y.unflatten(-1, (-1, 2)).unbind(-1)
        return torch.cat([even * cos - odd * sin, even * sin + odd * cos], -1)

    y = norm(x, w["attn_norm"])
    q, k, v = (heads(y, "attn_" + part) for part in "qkv")
    y = F.scaled_dot_product_attention(turned(q), turned(k), v, is_causal=True, enable_gqa=True)
    x = x + project(y[0].transpose(0, 1).flatten(1), "attn_output")
    y = norm(x, w["ffn_norm"])
    return x + project(F.silu(project(y, "ffn_gate")) * project(y, "ffn_up"), "ffn_down")


def head_loss(x: Tensor, gain: Tensor, head: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(F.linear(norm(x, gain), head), labels)


class Llama:
    """Compiled, all layers share the code of one, as PyTorch recommends for repeated blocks."""

    def __init__(self, file: gguf.GGUFReader, length: int, compiled: bool) -> None:
        self.layers: list[Layer] = [{} for _ in range(file.fields["llama.block_count"].contents())]
        self.others: Layer = {}
        for tensor in file.tensors:
            *place, name, _ = tensor.name.split(".")
            holder = self.layers[int(place[1])] if place else self.others
            w = holder[name] = torch.tensor(gguf.dequantize(tensor.data, tensor.tensor_type))
            if place and w.ndim == 2:
                a = (2 * torch.rand(RANK, w.shape[1]) - 1) / w.shape[1] ** 0.5
                holder[name + ".a"] = a.requires_grad_()
                holder[name + ".b"] = torch.zeros(len(w), RANK, requires_grad=True)
        heads = file.fields["llama.attention.head_count"].contents()
        head_width = file.fields["llama.embedding_length"].contents() // heads
        rates = 1e4 ** -(torch.arange(0, head_width, 2) / head_width)
        angles = torch.outer(torch.arange(length), rates)
        self.cos, self.sin = angles.cos(), angles.sin()
        self.block = torch.compile(block, dynamic=False) if compiled else block
        self.head_loss = torch.compile(head_loss, dynamic=False) if compiled else head_loss

    def loss(self, tokens: Tensor) -> Tensor:
        table = self.others["token_embd"]
        x = table[tokens[:-1]]
        for layer in self.layers:
            x = self.block(x, layer, self.cos, self.sin)
        head = self.others.get("output", table)
        return self.head_loss(x, self.others["output_norm"], head, tokens[1:])


def finetune(request: Json, compiled: bool) -> Json:
    file = gguf.GGUFReader(request["model"])
    if sum(t.n_elements for t in file.tensors) > MOST_WEIGHTS:
        return {"skip": "its weights alone would take over 2 GB in f32"}
    if request["threads"]:
        torch.set_num_threads(request["threads"])
    torch.manual_seed(0)
    text = "▁" + Path(request["data"]).read_text()
    tokens = torch.tensor([1, *(3 + byte for byte in text.encode()), 2])
    model = Llama(file, request["length"], compiled)
    params = [x for layer in model.layers for x in layer.values() if x.requires_grad]
    optimizer = torch.optim.AdamW(params, lr=5e-4, fused=True)
    seconds, losses = [], []
    for _ in range(request["steps"]):
        began = time.perf_counter()
        optimizer.zero_grad()
        loss = model.loss(tokens)
        torch.autograd.backward(loss)
        torch.nn.utils.clip_grad_norm_(params, 1, foreach=True)
        optimizer.step()
        losses.append(loss.item())
        seconds.append(time.perf_counter() - began)
    peak = status_bytes("VmHWM:")
    return {"steps": seconds[1:], "first_loss": losses[0], "last_loss": losses[-1], "peak": peak}
