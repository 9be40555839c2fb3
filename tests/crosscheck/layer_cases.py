"""Cases for nn.h and loss.h: `functions` as in op_cases.py, and `layers` with a module to match."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import nn, rand, randint, randn

import gradplan

REDUCTIONS = ["mean", "sum", "none"]  # in the order of plan_reduction


def norms(P):
    x, vectors = 3 + randn(4, 6, 5, 3), (randn(6), randn(6))
    yield "linear_with", P.linear_with, F.linear, randn(2, 3, 7), randn(5, 7), randn(5)
    yield (
        "linear_with a vector",
        lambda x, w: P.linear_with(x, w, None),
        F.linear,
        randn(7),
        randn(5, 7),
    )
    yield "embedding_with", P.embedding_with, F.embedding, randint(5, [3, 4]), randn(5, 9)
    yield (
        "batch_norm_with",
        lambda x, w, b: P.batch_norm_with(x, None, None, w, b, 1e-3),
        lambda x, w, b: F.batch_norm(x, None, None, w, b, training=True, eps=1e-3),
        *(x, *vectors),
    )
    yield (
        "batch_norm_with statistics",
        lambda x, m, v: P.batch_norm_with(
            x, P.stop_gradient(m), P.stop_gradient(v), None, None, 1e-3
        ),
        lambda x, m, v: F.batch_norm(x, m.detach(), v.detach(), eps=1e-3),
        *(x, randn(6), rand(6)),
    )
    yield (
        "layer_norm_with and rms_norm_with",
        lambda x, w, b: (P.layer_norm_with(x, 2, w, b, 1e-3), P.rms_norm_with(x, 2, w, 1e-3)),
        lambda x, w, b: (F.layer_norm(x, [5, 3], w, b, 1e-3), F.rms_norm(x, [5, 3], w, 1e-3)),
        *(x, randn(5, 3), randn(5, 3)),
    )
    yield (
        "group_norm_with",
        lambda x, w, b: P.group_norm_with(x, 3, w, b, 1e-3),
        lambda x, w, b: F.group_norm(x, 3, w, b, 1e-3),
        *(x, *vectors),
    )


def rotated(x, positions, frequencies, interleaved):
    """As a product of complex numbers."""
    n = len(frequencies)
    turn = torch.exp(1j * positions[..., None] * frequencies)
    if interleaved:
        pairs = torch.complex(x[..., 0 : 2 * n : 2], x[..., 1 : 2 * n : 2]) * turn
        parts = [torch.view_as_real(pairs).flatten(-2)]
    else:
        pairs = torch.complex(x[..., :n], x[..., n : 2 * n]) * turn
        parts = [pairs.real, pairs.imag]
    return torch.cat([*parts, x[..., 2 * n :]], -1).to(x.dtype)


def rotary_and_lora(P):
    x, positions = randn(2, 3, 5, 8), randint(50, [2, 1, 5])
    falling = 100 ** -(torch.arange(4, dtype=torch.float64) / 4)
    yield (
        "rotary",
        lambda x, at: P.rotary(x, at, {"base": 100}),
        lambda x, at: rotated(x, at, falling, False),
        *(x, positions),
    )
    yield (
        "rotary, interleaved and in part",
        lambda x, at, f: P.rotary(x, at, {"frequencies": f, "interleaved": True}),
        partial(rotated, interleaved=True),
        *(x, positions[0, 0], rand(3)),
    )
    yield (
        "lora_with",
        lambda *t: P.lora_with(*t, 0.5),
        lambda x, y, a, b: y + 0.5 * x @ a.T @ b.T,
        *(x, randn(2, 3, 5, 6), randn(2, 8), randn(6, 2)),
    )


def attention(P):
    sdpa = F.scaled_dot_product_attention
    q, k, v = randn(2, 4, 5, 8), randn(2, 4, 7, 8), randn(2, 4, 7, 3)
    yield "attention", lambda *t: P.attention(*t, None), sdpa, q, k, v
    yield "attention, shared keys", lambda *t: P.attention(*t, None), sdpa, q, k[0, 0], v[0, 0]
    ours, theirs = lambda *t: P.attention(*t, None), partial(sdpa, enable_gqa=True)
    yield "attention, grouped", ours, theirs, q, k[:, :2], v[:, :2]
    ours = lambda *t: P.attention(*t, {"causal": True, "scale": 0.3})  # noqa: E731
    yield "attention, causal", ours, partial(sdpa, is_causal=True, scale=0.3), q, k, v
    visible = rand(2, 1, 5, 7) > 0.4
    visible[0, 0, 2] = False
    for mask in visible, randn(5, 7):
        yield (
            "attention, masked",
            lambda *t: P.attention(*t[:3], {"mask": t[3]}),
            sdpa,
            q,
            k,
            v,
            mask,
        )


def class_losses(P, reduction):
    code = REDUCTIONS.index(reduction)
    for logits, labels in (
        (randn(9, 5), randint(5, [9])),
        (randn(3, 5, 4), randint(5, [3, 4])),
        (randn(5), torch.tensor(1)),
    ):
        for name in "cross_entropy", "nll_loss":
            ours, theirs = getattr(P, name), partial(getattr(F, name), reduction=reduction)
            yield name, lambda x, y, f=ours: f(x, y, {"reduction": code}), theirs, logits, labels
        for target, ignored in (labels, 2), (rand(logits.shape), -100):
            options = {"label_smoothing": 0.1, "ignore_index": ignored}
            yield (
                f"cross_entropy {reduction} {options}",
                lambda x, y, w, o=options: P.cross_entropy(
                    x, y, o | {"reduction": code, "class_weights": P.stop_gradient(w)}
                ),
                lambda x, y, w, o=options: F.cross_entropy(
                    x, y, w.detach(), reduction=reduction, **o
                ),
                *(logits, target, rand(5)),
            )
    ours, theirs = (
        lambda x, y: P.cross_entropy(x, y, {"reduction": code}),
        partial(F.cross_entropy, reduction=reduction),
    )
    yield "cross_entropy, ignoring -100", ours, theirs, randn(3, 5), torch.tensor([1, -100, 4])


def element_losses(P, reduction):
    options, x, target = {"reduction": REDUCTIONS.index(reduction)}, 2 * randn(4, 9), rand(4, 9)
    for name, theirs in ("mse_loss", F.mse_loss), ("l1_loss", F.l1_loss):
        yield (
            name,
            lambda x, y, n=name: getattr(P, n)(x, y, options),
            partial(theirs, reduction=reduction),
            x,
            target,
        )
    theirs = partial(F.huber_loss, reduction=reduction, delta=0.7)
    yield "huber_loss", lambda x, y: P.huber_loss(x, y, 0.7, options), theirs, x, target
    yield (
        "binary_cross_entropy_with_logits",
        lambda x, y, w, p: P.binary_cross_entropy_with_logits(
            x, y, options | {"weights": P.stop_gradient(w), "positive_weights": P.stop_gradient(p)}
        ),
        lambda x, y, w, p: F.binary_cross_entropy_with_logits(
            x, y, w.detach(), reduction=reduction, pos_weight=p.detach()
        ),
        *(torch.cat([x, 100 * x]), rand(8, 9), rand(8, 1), rand(9)),
    )
    theirs = partial(F.kl_div, reduction=reduction.replace("mean", "batchmean"))
    batch = {"reduction": options["reduction"] or "PLAN_REDUCE_BATCH_MEAN"}
    yield "kl_div", lambda x, y: P.kl_div(x, y, batch), theirs, x, target


def margin_losses(P, reduction):
    options = {"reduction": REDUCTIONS.index(reduction)}
    a, b, c, sign = randn(4, 9), randn(4, 9), randn(4, 9), torch.tensor([1.0, -1, -1, 1])
    signs = sign[:, None].repeat(1, 9)
    for name, numbers, differentiated, held in [
        ("smooth_l1_loss", {"beta": 0.7}, [a, b], []),
        ("binary_cross_entropy", {}, [0.1 + 0.8 * rand(4, 9), rand(4, 9)], []),
        ("soft_margin_loss", {}, [a], [signs]),
        ("hinge_embedding_loss", {"margin": 0.7}, [a], [signs]),
        ("margin_ranking_loss", {"margin": 0.3}, [a, b], [signs]),
        ("cosine_embedding_loss", {"margin": -0.2}, [a, b], [sign]),
        ("triplet_margin_loss", {"margin": 0.7}, [a, b, c], []),
        ("multi_margin_loss", {"margin": 0.7}, [a], [randint(9, [4])]),
    ]:
        count = len(differentiated)

        def ours(*x, name=name, numbers=numbers, count=count):
            held = map(P.stop_gradient, x[count:])
            return getattr(P, name)(*x[:count], *held, *numbers.values(), options)

        def theirs(*x, name=name, numbers=numbers, count=count):
            held = (each.detach() for each in x[count:])
            return getattr(F, name)(*x[:count], *held, reduction=reduction, **numbers)

        yield f"margins: {name} {reduction}", ours, theirs, *differentiated, *held


def functions(P):
    yield from norms(P)
    yield from rotary_and_lora(P)
    yield from attention(P)
    for reduction in REDUCTIONS:
        yield from class_losses(P, reduction)
        yield from element_losses(P, reduction)


def call(module, *inputs):
    return module(*inputs)


class Lora(nn.Module):
    def __init__(self):
        super().__init__()
        self.lora_a, self.lora_b = nn.Parameter(randn(2, 7)), nn.Parameter(randn(5, 2))

    def forward(self, x, y):
        return y + 3 / 2 * F.linear(F.linear(x, self.lora_a), self.lora_b)


def simple_layers(P):
    adapter = {"rank": 2, "alpha": 3}
    yield "lora", lambda x, y: P.lora(x, y, "m", adapter), call, Lora, randn(3, 7), randn(3, 5)
    image = randn(3, 6, 7, 8)
    conv = {"stride": [2], "padding": [1], "groups": 2}
    for name, args, module, x in [
        ("linear", [5, None], lambda: nn.Linear(8, 5), image),
        ("linear", [5, {"no_bias": True}], lambda: nn.Linear(8, 5, False), image),
        ("conv", [4, [3], conv], lambda: nn.Conv2d(6, 4, 3, 2, 1, groups=2), image),
        ("conv", [4, [3], None], lambda: nn.Conv1d(7, 4, 3), image[0]),
        (
            "conv_transpose",
            [4, [3], conv],
            lambda: nn.ConvTranspose2d(6, 4, 3, 2, 1, groups=2),
            image,
        ),
        ("batch_norm", [True, None], lambda: nn.BatchNorm2d(6), image),
        (
            "batch_norm",
            [True, {"momentum": 0.3}],
            lambda: nn.BatchNorm1d(8, momentum=0.3),
            image[0, 0],
        ),
        ("batch_norm", [False, None], lambda: nn.BatchNorm2d(6).eval(), image),
        ("layer_norm", [None], lambda: nn.LayerNorm(8), image),
        (
            "layer_norm",
            [{"axes": 2, "no_bias": True}],
            lambda: nn.LayerNorm([7, 8], bias=False),
            image,
        ),
        ("rms_norm", [None], lambda: nn.RMSNorm(8, 1e-5), image),
        ("group_norm", [2, None], lambda: nn.GroupNorm(2, 6), image),
        ("dropout", [0], lambda: nn.Dropout().eval(), image),
    ]:
        yield f"{name} {args}", lambda x, n=name, a=args: getattr(P, n)(x, "m", *a), call, module, x
    yield (
        "embedding",
        lambda i, like: P.embedding(i, "m", 7, 5, {"dtype": P.value_dtype(like)}),
        lambda m, i, _: m(i),
        *(lambda: nn.Embedding(7, 5), randint(7, [3, 4]), randn(1)),
    )
    yield (
        "embedding_bag",
        lambda i, like: P.embedding_bag(
            i, "m", 7, 5, {"embedding": {"dtype": P.value_dtype(like)}, "mode": "PLAN_BAG_MEAN"}
        ),
        lambda m, i, _: m(i),
        *(lambda: nn.EmbeddingBag(7, 5), torch.tensor([[0, 6, 6], [3, 1, 0]]), torch.ones(1)),
    )


def transformers(P):
    x, memory = randn(2, 5, 12), randn(2, 7, 12)
    future, visible = torch.ones(5, 5, dtype=torch.bool).triu(1), rand(5, 7) > 0.3
    heads = partial(nn.MultiheadAttention, 12, 3, batch_first=True)
    yield (
        "multi_head_attention, causal",
        lambda x: P.multi_head_attention(x, None, "m", 3, {"causal": True}),
        lambda m, x: m(x, x, x, attn_mask=future)[0],
        *(heads, x),
    )
    yield (
        "multi_head_attention to a memory",
        lambda x, y, mask: P.multi_head_attention(x, y, "m", 3, {"mask": mask, "no_bias": True}),
        lambda m, x, y, mask: m(x, y, y, attn_mask=~mask)[0],
        *(partial(heads, bias=False), x, memory, visible),
    )
    for first in False, True:
        options = {"norm_first": first, "attention": {"causal": True}}
        if first:
            options["activation"] = gradplan.calling.holding_gil.plan_gelu
        shape = 12, 3, 20, 0.0, "gelu" if first else "relu"
        yield (
            f"transformer_encoder {first}",
            lambda x, o=options: P.transformer_encoder(x, "m", 3, 20, o),
            lambda m, x: m(x, future),
            *(partial(nn.TransformerEncoderLayer, *shape, batch_first=True, norm_first=first), x),
        )
        yield (
            f"transformer_decoder {first}",
            lambda x, y, mask, o=options: P.transformer_decoder(
                x, y, "m", 3, 20, o | {"memory_mask": mask}
            ),
            lambda m, x, y, mask: m(x, y, future, ~mask),
            partial(nn.TransformerDecoderLayer, *shape, batch_first=True, norm_first=first),
            *(x, memory, visible),
        )


def recurrent(P, name, layers, both, bias, given):
    states = ["hidden", "cell"] if name == "lstm" else ["hidden"]

    def ours(x, *initial):
        options = {"layers": layers, "bidirectional": both, "no_bias": not bias}
        options["initial"] = dict(zip(states, initial, strict=False))
        y, final = getattr(P, name)(x, "m", 5, options)
        return y, *(getattr(final, s) for s in states)

    def theirs(module, x, *initial):
        y, final = module(x, (initial if name == "lstm" else initial[0]) if initial else None)
        return y, *(final if name == "lstm" else [final])

    kind = nn.RNN if name == "elman" else getattr(nn, name.upper())
    module = partial(kind, 4, 5, layers, bias=bias, batch_first=True, bidirectional=both)
    initial = [randn(layers * (1 + both), 3, 5) for _ in states if given]
    return f"{name} of {layers} layers", ours, theirs, module, randn(3, 6, 4), *initial


def layers(P):
    yield from simple_layers(P)
    yield from transformers(P)
    for name in "lstm", "gru", "elman":
        yield recurrent(P, name, layers=1, both=False, bias=False, given=False)
        yield recurrent(P, name, layers=2, both=True, bias=True, given=True)
