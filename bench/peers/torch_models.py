"""Real architectures with random weights, at sizes where a CPU training step takes under 0.7 s.

MODELS[name]() gives (module, example_inputs, loss_fn). The module is in training mode, with its
usual dropout. The last of example_inputs is the target, and the rest go to the module:

    loss = loss_fn(module(*example_inputs[:-1]), example_inputs[-1])

Step(module, loss_fn) is that as one module, for TrainStep and torch.compile.
"""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

Tensor = Any
Workload = tuple[Any, tuple[Tensor, ...], Callable[..., Tensor]]
MODELS: dict[str, Callable[[], Workload]] = {}


def model(build: Callable[[], Workload]) -> Callable[[], Workload]:
    def seeded() -> Workload:
        torch.manual_seed(0)
        module, inputs, loss_fn = build()
        return module.train(), inputs, loss_fn

    MODELS[build.__name__] = seeded
    return seeded


class Step(nn.Module):
    def __init__(self, module: Any, loss_fn: Callable[..., Tensor]) -> None:
        super().__init__()
        self.module, self.loss_fn = module, loss_fn

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.loss_fn(self.module(*inputs[:-1]), inputs[-1])


def without_randomness(module: Any) -> Any:
    """Turns dropout and stochastic depth off, in place, so that gradients can be compared."""
    for m in module.modules():
        if isinstance(m, nn.Dropout) or type(m).__name__ == "StochasticDepth":
            m.p = 0.0
        if isinstance(getattr(m, "dropout", None), float):
            m.dropout = 0.0
    return module


# ---- Vision ----


def classifier(module: Any, batch: int, size: int, classes: int) -> Workload:
    inputs = torch.randn(batch, 3, size, size), torch.randint(classes, (batch,))
    return module, inputs, F.cross_entropy


def torchvision_model(name: str, batch: int, size: int, classes: int) -> Workload:
    import torchvision

    return classifier(torchvision.models.get_model(name, num_classes=classes), batch, size, classes)


@model
def resnet18() -> Workload:
    return torchvision_model("resnet18", 64, 32, 10)


def resnet50() -> Workload:
    """For the time that it takes to compile. It is too large for the tests, so not in MODELS."""
    torch.manual_seed(0)
    return torchvision_model("resnet50", 8, 96, 100)


@model
def mobilenet_v3_small() -> Workload:
    return torchvision_model("mobilenet_v3_small", 16, 224, 100)


@model
def vit_tiny() -> Workload:
    import timm

    return classifier(timm.create_model("vit_tiny_patch16_224", num_classes=100), 4, 224, 100)


class UNet(nn.Module):
    def __init__(self, widths: Sequence[int] = (16, 32, 64, 128), classes: int = 4) -> None:
        super().__init__()

        def block(a: int, b: int) -> Any:
            def layer(c: int) -> Any:
                return nn.Conv2d(c, b, 3, padding=1, bias=False), nn.BatchNorm2d(b), nn.ReLU(True)

            return nn.Sequential(*layer(a), *layer(b))

        rising = widths[-2::-1]
        self.down = nn.ModuleList(block(a, b) for a, b in pairwise((3, *widths)))
        self.grow = nn.ModuleList(nn.ConvTranspose2d(2 * w, w, 2, 2) for w in rising)
        self.up = nn.ModuleList(block(2 * w, w) for w in rising)
        self.head = nn.Conv2d(widths[0], classes, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for down in self.down[:-1]:
            skips.append(down(x))
            x = F.max_pool2d(skips[-1], 2)
        x = self.down[-1](x)
        for grow, up in zip(self.grow, self.up, strict=True):
            x = up(torch.cat([skips.pop(), grow(x)], 1))
        return self.head(x)


@model
def unet() -> Workload:
    return UNet(), (torch.randn(4, 3, 128, 128), torch.randint(4, (4, 128, 128))), F.cross_entropy


# ---- Text ----


class Logits(nn.Module):
    """Calls a Hugging Face model with named arguments."""

    def __init__(self, net: Any, *names: str) -> None:
        super().__init__()
        self.net, self.names = net, names

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.net(**dict(zip(self.names, inputs, strict=True))).logits


def token_loss(logits: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(logits.flatten(0, 1), labels.flatten())


def padding_mask(batch: int, length: int) -> Tensor:
    return (torch.arange(length) < length - 8 * torch.arange(batch)[:, None]).long()


@model
def bert_minilm() -> Workload:
    from transformers import BertConfig, BertForSequenceClassification

    config = BertConfig(
        hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536
    )
    module = Logits(BertForSequenceClassification(config), "input_ids", "attention_mask")
    ids = torch.randint(1, config.vocab_size, (4, 128)) * padding_mask(4, 128)
    return module, (ids, padding_mask(4, 128), torch.randint(2, (4,))), F.cross_entropy


def small_llama() -> Workload:
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        vocab_size=8192,
        hidden_size=384,
        intermediate_size=1024,
        num_hidden_layers=4,
        num_attention_heads=6,
        num_key_value_heads=2,
        use_cache=False,
    )
    ids = torch.randint(config.vocab_size, (2, 257))
    inputs = ids[:, :-1].contiguous(), ids[:, 1:].contiguous()
    return Logits(LlamaForCausalLM(config), "input_ids"), inputs, token_loss


@model
def llama() -> Workload:
    return small_llama()


class LoRA(nn.Module):
    def __init__(self, base: Any, rank: int = 8) -> None:
        super().__init__()
        self.base = base
        self.a = nn.Linear(base.in_features, rank, bias=False)
        self.b = nn.Linear(rank, base.out_features, bias=False)
        nn.init.normal_(self.b.weight, std=0.01)  # not zero, so that `a` has a gradient to check

    def forward(self, x: Tensor) -> Tensor:
        return self.base(x) + self.b(self.a(x)) * 2.0


@model
def llama_lora() -> Workload:
    module, inputs, loss_fn = small_llama()
    for layer in module.requires_grad_(False).net.model.layers:
        attention = layer.self_attn
        attention.q_proj, attention.v_proj = LoRA(attention.q_proj), LoRA(attention.v_proj)
    return module, inputs, loss_fn


class Tagger(nn.Module):
    def __init__(self, words: int = 10000, tags: int = 17) -> None:
        super().__init__()
        self.embed = nn.Embedding(words, 128)
        self.lstm = nn.LSTM(128, 256, num_layers=2, bidirectional=True, batch_first=True)
        self.head = nn.Linear(512, tags)

    def forward(self, ids: Tensor) -> Tensor:
        return self.head(self.lstm(self.embed(ids))[0])


@model
def lstm_tagger() -> Workload:
    return Tagger(), (torch.randint(10000, (32, 40)), torch.randint(17, (32, 40))), token_loss


# ---- Others ----


def mlp(sizes: Sequence[int], activation: Any) -> Any:
    layers = [m for a, b in pairwise(sizes) for m in (nn.Linear(a, b), activation())]
    return nn.Sequential(*layers[:-1])


class DLRM(nn.Module):
    def __init__(self, tables: int = 8, rows: int = 50000, width: int = 32) -> None:
        super().__init__()
        self.bags = nn.ModuleList(nn.EmbeddingBag(rows, width, mode="sum") for _ in range(tables))
        for bag in self.bags:
            nn.init.uniform_(bag.weight, -0.05, 0.05)
        self.register_buffer("pairs", torch.tril_indices(tables + 1, tables + 1, -1))
        self.bottom = mlp([13, 512, 256, width], nn.ReLU)
        self.top = mlp([width + self.pairs.shape[1], 512, 256, 1], nn.ReLU)

    def forward(self, dense: Tensor, ids: Tensor) -> Tensor:
        x = self.bottom(dense).relu()
        z = torch.stack([x, *(bag(ids[i]) for i, bag in enumerate(self.bags))], 1)
        products = torch.bmm(z, z.transpose(1, 2))[:, self.pairs[0], self.pairs[1]]
        return self.top(torch.cat([x, products], 1)).squeeze(1)


@model
def dlrm() -> Workload:
    inputs = torch.randn(2048, 13), torch.randint(50000, (8, 2048, 4)), torch.rand(2048).round()
    return DLRM(), inputs, F.binary_cross_entropy_with_logits


class Burgers(nn.Module):
    """The residual u_t + u u_x - nu u_xx, written as PINN code usually is."""

    def __init__(self) -> None:
        super().__init__()
        self.net = mlp([2, 64, 64, 64, 64, 1], nn.Tanh)

    def forward(self, points: Tensor) -> Tensor:
        points = points.detach().requires_grad_()
        u = self.net(points)[:, 0]
        (du,) = torch.autograd.grad(u.sum(), points, create_graph=True)
        (ddu,) = torch.autograd.grad(du[:, 0].sum(), points, create_graph=True)
        return du[:, 1] + u * du[:, 0] - 0.01 / math.pi * ddu[:, 0]


@model
def pinn() -> Workload:
    points = torch.rand(4096, 2) * 2 - 1
    return Burgers(), (points, torch.sin(math.pi * points[:, 0])), F.mse_loss


@model
def tiny_mlp() -> Workload:
    """So small that a step is nearly all Python."""
    return mlp([4, 8, 2], nn.ReLU), (torch.randn(2, 4), torch.randn(2, 2)), F.mse_loss
