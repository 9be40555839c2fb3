"""Looks for cliffs: times PyTorch's ops at realistic sizes, eager and through torch.compile with
Gradplan, alone and with their gradients. Exits with 1 if one is wrong, or more than 10% behind."""

import argparse
import ctypes
import fnmatch
import math
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from saving import save_times
from torch.nn import functional as F

import gradplan  # noqa: F401  (it has the back end)

BEHIND = 1 / 1.1
ROUNDS, TURN_SECONDS = 3, 0.01
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4

# An operand is the shape of random floats, or a function that makes it.
MATRIX, LINES, IMAGES, VOLUME = (1024, 1024), (32, 64, 512), (8, 32, 64, 64), (2, 16, 32, 32, 32)
GRID, LOGITS = (8, 64, 64, 2), (512, 4096)


def ints(bound: int, *shape: int) -> Callable[[], Any]:
    return lambda: torch.randint(bound, shape)


def mask(*shape: int) -> Callable[[], Any]:
    return lambda: torch.rand(shape) < 0.5


def floats(dtype: Any, *shape: int) -> Callable[[], Any]:
    return lambda: torch.randn(shape).to(dtype)


def channels_last(*shape: int) -> Callable[[], Any]:
    return lambda: torch.randn(shape).contiguous(memory_format=torch.channels_last)


def resized(factor: float, mode: str, **options: Any) -> Callable[[Any], Any]:
    return lambda x: F.interpolate(x, scale_factor=factor, mode=mode, **options)


OPS: dict[str, tuple[Any, ...]] = {
    "cumsum-rows": (lambda x: x.cumsum(1), MATRIX),
    "cumsum-columns": (lambda x: x.cumsum(0), MATRIX),
    "cumsum-vector": (lambda x: x.cumsum(0), (1 << 20,)),
    "cumsum-short": (lambda x: x.cumsum(1), (1 << 17, 6)),
    "cumprod": (lambda x: (1 + x / 99).cumprod(1), MATRIX),
    "logcumsumexp": (lambda x: x.logcumsumexp(1), (256, 1024)),
    "diff": (lambda x: x.diff(dim=1), MATRIX),
    "pad-reflect": (lambda x: F.pad(x, (3, 3, 3, 3), "reflect"), IMAGES),
    "pad-reflect-1d": (lambda x: F.pad(x, (8, 8), "reflect"), LINES),
    "pad-replicate": (lambda x: F.pad(x, (1, 1, 1, 1), "replicate"), IMAGES),
    "pad-circular": (lambda x: F.pad(x, (2, 2, 2, 2), "circular"), IMAGES),
    "pad-constant": (lambda x: F.pad(x, (1, 2, 1, 2)), IMAGES),
    "bilinear-shrink": (resized(0.5, "bilinear"), IMAGES),
    "bilinear-shrink-odd": (resized(0.35, "bilinear"), IMAGES),
    "bilinear-antialias": (resized(0.5, "bilinear", antialias=True), IMAGES),
    "bilinear-grow": (resized(2, "bilinear", align_corners=True), (8, 32, 32, 32)),
    "bicubic-grow": (resized(2, "bicubic"), (4, 16, 32, 32)),
    "nearest-grow": (resized(2, "nearest"), (8, 32, 32, 32)),
    "nearest-shrink": (resized(0.6, "nearest"), IMAGES),
    "linear-grow": (resized(1.5, "linear"), LINES),
    "trilinear-grow": (resized(2, "trilinear"), (2, 16, 16, 16, 16)),
    "grid-sample": (lambda x, grid: F.grid_sample(x, grid, align_corners=False), IMAGES, GRID),
    "max-pool-3": (lambda x: F.max_pool2d(x, 3, 2, 1), IMAGES),
    "max-pool-5-dense": (lambda x: F.max_pool2d(x, 5, 1, 2), (4, 128, 20, 20)),
    "max-pool-9-dense": (lambda x: F.max_pool2d(x, 9, 1, 4), (4, 128, 20, 20)),
    "max-pool-1d": (lambda x: F.max_pool1d(x, 4), LINES),
    "max-pool-3d": (lambda x: F.max_pool3d(x, 2), VOLUME),
    "avg-pool-3": (lambda x: F.avg_pool2d(x, 3, 1, 1), IMAGES),
    "avg-pool-8": (lambda x: F.avg_pool2d(x, 8), IMAGES),
    "adaptive-avg-pool": (lambda x: F.adaptive_avg_pool2d(x, 7), IMAGES),
    "adaptive-max-pool": (lambda x: F.adaptive_max_pool2d(x, 7), IMAGES),
    "unfold": (lambda x: F.unfold(x, 3, padding=1), (4, 16, 48, 48)),
    "fold": (lambda x: F.fold(x, 48, 3, padding=1), (4, 144, 48 * 48)),
    "pixel-shuffle": (lambda x: F.pixel_shuffle(x, 2), IMAGES),
    "pixel-unshuffle": (lambda x: F.pixel_unshuffle(x, 2), IMAGES),
    "index-select-rows": (lambda x, at: x.index_select(0, at), MATRIX, ints(1024, 1024)),
    "index-select-columns": (lambda x, at: x.index_select(1, at), MATRIX, ints(1024, 1024)),
    "index-pairs": (lambda x, i, j: x[i, j], MATRIX, ints(1024, 1 << 17), ints(1024, 1 << 17)),
    "index-add": (
        lambda x, at, y: x.index_add(0, at, y),
        (4096, 64),
        ints(4096, 16384),
        (16384, 64),
    ),
    "gather-rows": (lambda x, at: x.gather(1, at), MATRIX, ints(1024, 1024, 256)),
    "gather-columns": (lambda x, at: x.gather(0, at), MATRIX, ints(1024, 256, 1024)),
    "scatter": (lambda x, at: x.scatter(1, at, 1.0), MATRIX, ints(1024, 1024, 64)),
    "histogram": (lambda x, at, y: x.scatter_add(0, at, y), (256,), ints(256, 1 << 20), (1 << 20,)),
    "scatter-amax": (
        lambda x, at, y: x.scatter_reduce(0, at[:, None].expand_as(y), y, "amax"),
        *((1024, 64), ints(1024, 8192), (8192, 64)),
    ),
    "embedding": (lambda table, at: F.embedding(at, table), (8192, 256), ints(8192, 32, 128)),
    "one-hot": (lambda at: F.one_hot(at, 1000), ints(1000, 512)),
    "masked-fill": (lambda x, hidden: x.masked_fill(hidden, 0), MATRIX, mask(*MATRIX)),
    "cat": (lambda x, y: torch.cat([x, y], 1), IMAGES, IMAGES),
    "stack-last": (lambda x, y: torch.stack([x, y], -1), MATRIX, MATRIX),
    "transpose": (lambda x: x.t().contiguous(), MATRIX),
    "channels-last": (lambda x: x.permute(0, 2, 3, 1).contiguous(), IMAGES),
    "every-other": (lambda x: x[:, ::2].contiguous(), MATRIX),
    "flip": (lambda x: x.flip(1), MATRIX),
    "roll": (lambda x: x.roll((3, 3), (2, 3)), IMAGES),
    "repeat": (lambda x: x.repeat(4, 4), (256, 256)),
    "repeat-interleave": (lambda x: x.repeat_interleave(3, 1), (1024, 256)),
    "tril": (lambda x: x.tril(), MATRIX),
    "sort": (lambda x: x.sort(dim=1, stable=True)[0], (256, 1024)),
    "topk": (lambda x: x.topk(10)[0], LOGITS),
    "median": (lambda x: x.median(1)[0], (256, 1023)),
    "searchsorted": (lambda x: torch.searchsorted(torch.arange(-50, 50) / 20, x), (256, 1024)),
    "argmax-rows": (lambda x: x.argmax(1), MATRIX),
    "max-columns": (lambda x: x.max(0)[0], MATRIX),
    "amax-channels": (lambda x: x.amax(1), IMAGES),
    "sum-short": (lambda x: x.sum(1), (1 << 18, 3)),
    "var": (lambda x: x.var((0, 2, 3)), IMAGES),
    "prod": (lambda x: (1 + x / 99).prod(1), MATRIX),
    "logsumexp": (lambda x: x.logsumexp(0), MATRIX),
    "norm-3": (lambda x: torch.linalg.vector_norm(x, 3, 1), MATRIX),
    "softmax-channels": (lambda x: x.softmax(1), IMAGES),
    "softmax-short": (lambda x: x.softmax(1), (1 << 16, 10)),
    "cross-entropy": (F.cross_entropy, LOGITS, ints(4096, 512)),
    "cross-entropy-2d": (F.cross_entropy, IMAGES, ints(32, 8, 64, 64)),
    "layer-norm": (lambda x: F.layer_norm(x, (1024,)), MATRIX),
    "group-norm": (lambda x: F.group_norm(x, 8), IMAGES),
    "instance-norm": (F.instance_norm, IMAGES),
    "local-response-norm": (lambda x: F.local_response_norm(x, 5), (4, 32, 32, 32)),
    "cosine-similarity": (F.cosine_similarity, MATRIX, MATRIX),
    "cdist": (lambda x, y: torch.cdist(x, y, 1), (256, 64), (256, 64)),
    "mish": (F.mish, MATRIX),
    "glu": (F.glu, MATRIX),
    "prelu": (F.prelu, IMAGES, (32,)),
    "atan2": (torch.atan2, MATRIX, MATRIX),
    "remainder": (torch.remainder, MATRIX, MATRIX),
    "bmm-tiny": (torch.bmm, (16384, 4, 4), (16384, 4, 4)),
    "matrix-vector": (torch.mv, MATRIX, (1024,)),
    "outer": (torch.outer, (1024,), (1024,)),
    "conv-1d": (lambda x, w: F.conv1d(x, w, dilation=2), (8, 64, 512), (64, 64, 5)),
    "conv-depthwise": (lambda x, w: F.conv2d(x, w, padding=3, groups=32), IMAGES, (32, 1, 7, 7)),
    "conv-transpose": (lambda x, w: F.conv_transpose2d(x, w, None, 2, 1), IMAGES, (32, 8, 4, 4)),
    "conv-3d": (F.conv3d, (2, 16, 16, 16, 16), (16, 16, 3, 3, 3)),
    "conv-3d-strided": (lambda x, w: F.conv3d(x, w, None, 2, 1), VOLUME, (32, 16, 3, 3, 3)),
    "conv-1d-depthwise": (lambda x, w: F.conv1d(x, w, None, 1, 15, 1, 64), LINES, (64, 1, 31)),
    "conv-1d-samples": (lambda x, w: F.conv1d(x, w, stride=5), (4, 1, 16000), (64, 1, 10)),
    "conv-1d-transpose": (
        lambda x, w: F.conv_transpose1d(x, w, None, 8),
        (4, 64, 256),
        (64, 32, 16),
    ),
    "conv-dilated": (lambda x, w: F.conv2d(x, w, None, 1, 4, 4), (4, 64, 32, 32), (64, 64, 3, 3)),
    "conv-grouped": (
        lambda x, w: F.conv2d(x, w, None, 1, 1, 1, 32),
        (4, 128, 28, 28),
        (128, 4, 3, 3),
    ),
    "conv-one-filter": (lambda x, w: F.conv2d(x, w, padding=1), IMAGES, (1, 32, 3, 3)),
    "conv-blur": (lambda x, w: F.conv2d(x, w, groups=3), (4, 3, 128, 128), (3, 1, 11, 11)),
    "pad-reflect-3d": (lambda x: F.pad(x, (1,) * 6, "reflect"), VOLUME),
    "pad-reflect-channels-last": (lambda x: F.pad(x, (1,) * 4, "reflect"), channels_last(*IMAGES)),
    "bilinear-channels-last": (resized(2, "bilinear"), channels_last(8, 32, 32, 32)),
    "nearest-channels-last": (resized(2, "nearest"), channels_last(8, 32, 32, 32)),
    "max-pool-channels-last": (lambda x: F.max_pool2d(x, 3, 2, 1), channels_last(*IMAGES)),
    "adaptive-avg-pool-channels-last": (
        lambda x: F.adaptive_avg_pool2d(x, 7),
        channels_last(*IMAGES),
    ),
    "adaptive-avg-pool-1d": (lambda x: F.adaptive_avg_pool1d(x, 50), LINES),
    "avg-pool-1d": (lambda x: F.avg_pool1d(x, 25, 1, 12), LINES),
    "avg-pool-3d": (lambda x: F.avg_pool3d(x, 3, 2, 1), VOLUME),
    "max-pool-places": (lambda x: F.max_pool2d(x, 2, return_indices=True)[1], IMAGES),
    "max-unpool": (lambda x: F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2), IMAGES),
    "group-norm-channels-last": (lambda x: F.group_norm(x, 8), channels_last(*IMAGES)),
    "batch-norm-1d": (lambda x: F.batch_norm(x, None, None, training=True), (4096, 256)),
    "layer-norm-short": (lambda x: F.layer_norm(x, (24,)), (1 << 15, 24)),
    "channel-shuffle": (lambda x: F.channel_shuffle(x, 4), IMAGES),
    "rot90": (lambda x: x.rot90(1, (2, 3)).contiguous(), IMAGES),
    "slice-assign": (lambda x, y: x.slice_scatter(y, 1, 0, 1024, 2), MATRIX, (1024, 512)),
    "diag-embed": (torch.diag_embed, (256, 64)),
    "kron": (torch.kron, (32, 32), (32, 32)),
    "cross": (torch.linalg.cross, (1 << 17, 3), (1 << 17, 3)),
    "frames": (lambda x: x.unfold(1, 400, 160).contiguous(), (16, 32000)),
    "index-put": (
        lambda x, at, y: x.index_put((at,), y, True),
        (4096, 64),
        ints(4096, 8192),
        (8192, 64),
    ),
    "index-add-columns": (
        lambda x, at, y: x.index_add(1, at, y),
        (1024, 256),
        ints(256, 1024),
        MATRIX,
    ),
    "index-select-channels": (lambda x, at: x.index_select(1, at), IMAGES, ints(32, 32)),
    "index-select-short": (
        lambda x, at: x.index_select(0, at),
        (1 << 16, 3),
        ints(1 << 16, 1 << 18),
    ),
    "take": (torch.take, MATRIX, ints(1 << 20, 1 << 18)),
    "scatter-add-rows": (
        lambda x, at, y: x.scatter_add(0, at[:, None].expand_as(y), y),
        *((1024, 64), ints(1024, 8192), (8192, 64)),
    ),
    "scatter-mean": (
        lambda x, at, y: x.scatter_reduce(
            0, at[:, None].expand_as(y), y, "mean", include_self=False
        ),
        *((1024, 64), ints(1024, 8192), (8192, 64)),
    ),
    "embedding-bag": (
        lambda table, at: F.embedding_bag(at, table),
        (8192, 64),
        ints(8192, 1024, 32),
    ),
    "masked-scatter": (torch.masked_scatter, (512, 512), mask(512, 512), (512, 512)),
    "sort-columns": (lambda x: x.sort(dim=0, stable=True)[0], (1024, 256)),
    "sort-vector": (lambda x: x.sort(stable=True)[0], (1 << 18,)),
    "sort-integers": (lambda x: x.sort()[0], ints(1 << 20, 1 << 18)),
    "topk-short": (lambda x: x.topk(2)[0], (1 << 14, 16)),
    "topk-vector": (lambda x: x.topk(1000)[0], (1 << 20,)),
    "kthvalue": (lambda x: x.kthvalue(100)[0], (256, 1024)),
    "cummax": (lambda x: x.cummax(1)[0], MATRIX),
    "cumsum-integers": (lambda x: x.cumsum(1), ints(100, *MATRIX)),
    "cumsum-mask": (lambda x: x.cumsum(1), mask(*MATRIX)),
    "any-rows": (lambda x: x.any(1), mask(4096, 1024)),
    "argmax-channels": (lambda x: x.argmax(1), IMAGES),
    "integer-divide": (lambda x, y: x // (y + 1), ints(1 << 20, *MATRIX), ints(99, *MATRIX)),
    "bytes-to-floats": (
        lambda x: x.permute(0, 3, 1, 2).contiguous() / 255,
        lambda: ints(256, 8, 224, 224, 3)().byte(),
    ),
    "bf16-softmax": (lambda x: x.softmax(1), floats(torch.bfloat16, *MATRIX)),
    "bf16-sum-columns": (lambda x: x.sum(0), floats(torch.bfloat16, 4096, 1024)),
    "bf16-transpose": (lambda x: x.t().contiguous(), floats(torch.bfloat16, *MATRIX)),
    "f16-layer-norm": (lambda x: F.layer_norm(x, (1024,)), floats(torch.float16, *MATRIX)),
    "f64-matmul": (torch.mm, floats(torch.float64, 384, 384), floats(torch.float64, 384, 384)),
    "f64-exp": (torch.exp, floats(torch.float64, 512, 1024)),
    "pow": (lambda x, y: (x * x + 1) ** y, (512, 1024), (512, 1024)),
    "tan": (lambda x: (x / 4).tan(), MATRIX),
    "bmm-small": (torch.bmm, (1024, 17, 32), (1024, 32, 17)),
    "bmm-vectors": (torch.bmm, (256, 1, 64), (256, 64, 128)),
    "matmul-narrow": (torch.mm, (1 << 16, 3), (3, 3)),
    "matmul-deep": (torch.mm, (8, 1 << 16), (1 << 16, 8)),
    "bilinear-form": (F.bilinear, (256, 64), (256, 64), (32, 64, 64)),
    "binary-cross-entropy": (F.binary_cross_entropy_with_logits, MATRIX, MATRIX),
    "grid-sample-rgb": (
        lambda x, grid: F.grid_sample(x, grid, align_corners=False),
        *((8, 3, 128, 128), (8, 128, 128, 2)),
    ),
    "max-pool-1d-wide": (lambda x: F.max_pool1d(x, 25, 1, 12), (8, 64, 512)),
    "mean-channels-last": (lambda x: x.mean((2, 3)), channels_last(32, 256, 28, 28)),
    "sum-middle": (lambda x: x.sum(1), (64, 8192, 4)),
    "nanmedian": (torch.nanmedian, (1 << 18,)),
    "linear-one-row": (F.linear, (1, 2048), (2048, 2048)),
    "log10": (torch.log10, lambda: torch.rand(512, 1024) + 0.1),
    "bytes-add": (torch.add, *[lambda: ints(256, 4096, 2048)().byte()] * 2),
    "nll-loss": (F.nll_loss, LOGITS, ints(4096, 512)),
}


def runner(function: Callable[..., Any], operands: list[Any], like: Any) -> Callable[[], Any]:
    """With `like`, the cotangent, it gives the gradients too."""
    wanted = [x for x in operands if x.requires_grad]
    if like is None:
        return lambda: [function(*operands)]
    return lambda: [y := function(*operands), *torch.autograd.grad(y, wanted, like)]


def seconds(run: Callable[[], Any]) -> float:
    best, end = math.inf, time.perf_counter() + TURN_SECONDS
    while (start := time.perf_counter()) < end:
        run()
        best = min(best, time.perf_counter() - start)
    return best


def race(function: Callable[..., Any], operands: list[Any], like: Any) -> tuple[float, float]:
    torch._dynamo.reset()
    compiled = torch.compile(lambda *operands: function(*operands), backend="gradplan")
    runs = [runner(each, operands, like) for each in (compiled, function)]
    for ours, eager in zip(*(run() for run in runs), strict=True):
        rounding = 4 * torch.finfo(eager.dtype).eps if eager.is_floating_point() else 0
        error = max(1e-4, rounding) * float(eager.detach().double().abs().max())
        torch.testing.assert_close(ours, eager, rtol=1e-3, atol=error)
    ours, eager = zip(*([seconds(run) for run in runs] for _ in range(ROUNDS)), strict=True)
    return min(ours), min(eager)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="such as 'pad-*'")
    parser.add_argument("--json", type=Path, help="where to save the times")
    args = parser.parse_args()
    for option, value in (M_TRIM_THRESHOLD, 1 << 30), (M_MMAP_MAX, 0):  # so no page faults
        ctypes.CDLL(None).mallopt(option, value)
    print("| op | Gradplan µs | eager µs | speed-up |\n| --- | ---: | ---: | ---: |")
    ratios, times = [], {}
    for name, (function, *makers) in OPS.items():
        if not any(fnmatch.fnmatch(name, pattern) for pattern in args.patterns):
            continue
        torch.manual_seed(0)
        operands = [make() if callable(make) else torch.randn(make) for make in makers]
        y = function(*operands)
        has_gradient = y.is_floating_point() and any(x.is_floating_point() for x in operands)
        for like in [None, torch.randn_like(y)] if has_gradient else [None]:
            for x in operands:
                x.requires_grad_(like is not None and x.is_floating_point())
            ours, eager = race(function, operands, like)
            ratios.append(eager / ours)
            key = f"ops/{name}" + "-grad" * (like is not None)
            times[key] = {"cpu": 1e6 * ours, "torch": 1e6 * eager}
            title = f"`{name}`" + ("" if like is None else " and its gradient")
            verdict = f"{ratios[-1]:.2f}x" + " **behind**" * (ratios[-1] < BEHIND)
            print(f"| {title} | {1e6 * ours:,.0f} | {1e6 * eager:,.0f} | {verdict} |", flush=True)
    if args.json:
        save_times(args.json, times, ["torch"])
    behind = sum(ratio < BEHIND for ratio in ratios)
    mean = math.exp(sum(map(math.log, ratios)) / max(len(ratios), 1))
    print(
        f"\n{behind} of {len(ratios)} are more than 10% behind. The geometric mean is {mean:.2f}x."
    )
    return behind > 0


if __name__ == "__main__":
    sys.exit(main())
