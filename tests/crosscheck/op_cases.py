"""Cases for ops.h, movement.h and window.h. Each is (name, ours, PyTorch's, inputs...)."""

import math
from functools import partial

import torch
import torch.nn.functional as F
from torch import randint, randn

END = 2**63 - 1
SPECIAL = torch.tensor([0, -0.0, 1, -1, 0.5, -2.5, 1.5, math.inf, -math.inf, math.nan])


def ties(*shape):
    return randint(-2, 3, shape).float()


def elementwise(P):
    for name in ["neg", "abs", "square", "sign", "floor", "ceil", "round", "trunc", "relu"]:
        yield name, getattr(P, name), getattr(torch, name), ties(3, 11) / 2
        yield f"{name} of integers", getattr(P, name), getattr(torch, name), randint(-5, 5, [19])
    for name in [
        "exp",
        "expm1",
        "sin",
        "cos",
        "tan",
        "atan",
        "sinh",
        "cosh",
        "tanh",
        "erf",
        "sigmoid",
        "reciprocal",
    ]:
        yield name, getattr(P, name), getattr(torch, name), randn(3, 11)
    wide = torch.logspace(-12, 15, 28)
    yield "asinh", P.asinh, torch.asinh, torch.cat([-wide, torch.zeros(1), wide])
    yield "acosh", P.acosh, torch.acosh, wide + 1.5
    for name in ["sqrt", "rsqrt", "log", "log1p", "asin", "acos", "atanh"]:
        yield name, getattr(P, name), getattr(torch, name), torch.rand(3, 11) * 0.9 + 0.05
    for name in [
        "sign",
        "ceil",
        "trunc",
        "round",
        "relu",
        "atan",
        "sinh",
        "cosh",
        "asin",
        "acos",
        "asinh",
        "acosh",
        "atanh",
        "rsqrt",
    ]:
        theirs = getattr(torch, name)
        yield f"{name} at the edges", getattr(P, name), lambda x, f=theirs: f(x).detach(), SPECIAL
    x = torch.cat([4 * randn(30), torch.tensor([0, 120, -120])])
    for name in ["softplus", "silu", "gelu"]:
        yield name, getattr(P, name), getattr(F, name), x
    yield "log_sigmoid", P.log_sigmoid, F.logsigmoid, x
    yield "gelu_tanh", P.gelu_tanh, partial(F.gelu, approximate="tanh"), x
    yield "leaky_relu", lambda x: P.leaky_relu(x, 0.2), lambda x: F.leaky_relu(x, 0.2), x
    yield "elu", lambda x: P.elu(x, 0.7), lambda x: F.elu(x, 0.7), x

    for name in ["add", "sub", "mul", "div", "fmod", "remainder", "atan2"]:
        yield name, getattr(P, name), getattr(torch, name), 3 * randn(4, 1, 9), randn(3, 9)
    yield "pow", P.pow, torch.pow, torch.rand(4, 9) + 0.1, randn(9)
    for name in ["maximum", "minimum", "eq", "ne", "lt", "le", "gt", "ge"]:
        yield name, getattr(P, name), getattr(torch, name), ties(4, 9), ties(9)
    whole, divisors = randint(-20, 20, [9, 1]), torch.tensor([-7, -2, -1, 1, 2, 3])
    yield "div of integers", P.div, partial(torch.div, rounding_mode="trunc"), whole, divisors
    yield "remainder of integers", P.remainder, torch.remainder, whole, divisors
    for a, b in (whole, divisors), (whole * 1.0, torch.tensor([0.1, -0.3, 2, 0])):
        yield "floor_div", P.floor_div, lambda a, b: a.detach() // b.detach(), a, b
    off_bounds = ties(40) * 0.75  # PyTorch's releases differ on the gradient at a bound
    yield "clamp", lambda x: P.clamp(x, -1, 1), lambda x: x.clamp(-1, 1), off_bounds
    yield "clamp above", lambda x: P.clamp(x, None, 1), lambda x: x.clamp(max=1), off_bounds
    yield "clamp by tensors", P.clamp, torch.clamp, randn(5, 9), randn(9) - 3, randn(5, 1)
    yield "is_nan", P.is_nan, torch.isnan, SPECIAL
    yield "is_finite", P.is_finite, torch.isfinite, SPECIAL
    for dtype in torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32:
        a, b = randint(0, 3, [2, 21]).to(dtype)
        yield f"not {dtype}", P.not_, torch.bitwise_not, a
        for name in "and", "or", "xor":
            yield f"{name} {dtype}", getattr(P, name), getattr(torch, f"bitwise_{name}"), a, b
        yield (
            f"cast {dtype}",
            lambda x, t=dtype: P.cast(x, t),
            lambda x, t=dtype: x.to(t),
            ties(9) + 2,
        )
    words = randint(-(2**31), 2**31, [5, 2]).int()
    for dtype, shape in (torch.int8, [5, 2, 4]), (torch.uint32, [5, 2]), (torch.int64, [5]):
        yield (
            f"bitcast to {dtype}",
            lambda x, t=dtype: P.bitcast(x, t),
            lambda x, t=dtype, s=shape: x.view(t).reshape(s),
            words,
        )
    for side in "left", "right":
        ours, theirs = getattr(P, f"shift_{side}"), getattr(torch, f"bitwise_{side}_shift")
        yield f"shift_{side}", ours, theirs, randint(1000, [9]), randint(9, [9])
    yield "where", P.where, torch.where, randn(5, 1) > 0, randn(5, 9), randn(9)
    yield from special_functions(P)


def over_axes(P, axes, keep):
    dims = axes or [0, 1, 2]
    x = randn(3, 5, 7)

    def product(x, dims, keepdim):
        for dim in sorted(dim % 3 for dim in dims)[::-1]:
            x = x.prod(dim, keepdim)
        return x

    def norm(x, dims, keepdim):
        return torch.linalg.vector_norm(x, 2, dims, keepdim)

    for name, theirs, tensor in [
        ("sum", torch.sum, x),
        ("sum", torch.sum, x > 0),
        ("mean", torch.mean, x),
        ("product", product, torch.where(x > 2, 0, 1 + x / 8)),
        ("max", torch.amax, ties(3, 5, 7)),
        ("min", torch.amin, ties(3, 5, 7)),
        ("norm", norm, x),
        ("logsumexp", torch.logsumexp, 30 * x),
    ]:
        ours = getattr(P, f"{name}_over")
        yield (
            f"{name}_over {axes} {keep}",
            lambda x, f=ours: f(x, axes, keep),
            lambda x, f=theirs: f(x, dims, keepdim=keep),
            tensor,
        )
    yield (
        f"variance_over {axes} {keep}",
        lambda x: [P.variance_over(x, axes, keep, c) for c in (0, 1)],
        lambda x: [x.var(dims, correction=c, keepdim=keep) for c in (0, 1)],
        x,
    )


def along_axis(P, axis):
    for name in "softmax", "log_softmax", "cumsum":
        ours, theirs = getattr(P, name), getattr(torch, name)
        yield name, lambda x, f=ours: f(x, axis), lambda x, f=theirs: f(x, axis), randn(6, 5, 19)
    yield (
        "argmax_over and argmin_over",
        lambda x: (P.argmax_over(x, [axis], False), P.argmin_over(x, [axis], True)),
        lambda x: (x.argmax(axis), x.argmin(axis, True)),
        ties(6, 5, 19),
    )


def with_indices(P, name, *args):
    return lambda x: getattr(P, name)(x, *args)


def in_order(P, axis):
    tied = torch.where(randn(6, 11, 19) > 1.5, math.nan, ties(6, 11, 19))
    for down in False, True:
        theirs = partial(torch.sort, dim=axis, descending=down, stable=True)
        yield "sort", with_indices(P, "sort", axis, down), theirs, tied
        yield "argsort", lambda x, d=down: P.argsort(x, axis, d), lambda x, f=theirs: f(x)[1], tied
    distinct = randn(6, 5, 19).argsort(axis) / 4
    for name, largest in ("top_k", True), ("bottom_k", False):
        theirs = partial(torch.topk, k=4, dim=axis, largest=largest)
        yield name, with_indices(P, name, 4, axis), theirs, distinct
    for name in "cummax", "cummin":
        yield name, with_indices(P, name, axis), partial(getattr(torch, name), dim=axis), tied
    for name, x in ("cumprod", ties(6, 5, 9) / 2), ("logcumsumexp", 20 * randn(6, 5, 19)):
        ours, theirs = getattr(P, name), getattr(torch, name)
        yield name, lambda x, f=ours: f(x, axis), partial(theirs, dim=axis), x


def special_functions(P):
    between_poles = torch.arange(-6, 30) + 0.25 + torch.rand(36) / 2
    for name, x in [
        ("erfc", 2 * randn(40)),
        ("erfinv", torch.rand(40) * 1.98 - 0.99),
        ("lgamma", between_poles),
        ("digamma", between_poles[6:]),  # PyTorch's own trigamma has only nine digits
    ]:
        theirs = getattr(torch, name)
        if name != "digamma":
            yield name, getattr(P, name), theirs, x
        edges = torch.cat([SPECIAL, x])
        yield f"{name} at the edges", getattr(P, name), lambda x, f=theirs: f(x).detach(), edges
    for n in 2, 3, 6:
        theirs = partial(torch.polygamma, n)
        yield f"polygamma {n}", lambda x, n=n: P.polygamma(n, x), theirs, between_poles[7:]
    yield "nextafter", P.nextafter, torch.nextafter, randn(4, 9), randn(9)
    yield "assert", lambda x: P.assert_(x, P.is_finite(x), "no"), lambda x: x + 0, randn(4)


def reductions(P):
    yield "sum", P.sum, torch.sum, randn(3, 11)
    yield "mean", P.mean, torch.mean, randn(3, 11)
    for axes, keep in ([], False), ([1], True), ([0, -1], False):
        yield from over_axes(P, axes, keep)
    for axis in 0, 1, -1:
        yield from along_axis(P, axis)
        yield from in_order(P, axis)
    for table in ties(37).sort()[0], ties(4, 37).sort()[0]:
        yield (
            "searchsorted",
            lambda t, x: [P.searchsorted(t, x, right) for right in (False, True)],
            lambda t, x: [torch.searchsorted(t, x, right=right) for right in (False, True)],
            table,
            ties(4, 9) * 1.5,
        )


def products(P):
    for a, b in [
        ([5, 7], [7, 3]),
        ([7], [7]),
        ([7], [2, 7, 3]),
        ([2, 5, 7], [7]),
        ([2, 1, 5, 7], [3, 7, 4]),
        ([2, 5, 7], [7, 4]),
        ([3, 0], [0, 2]),
    ]:
        yield f"matmul {a} {b}", P.matmul, torch.matmul, randn(a), randn(b)
    for equation, *shapes in [
        ("bij,bjk->bik", [2, 3, 4], [2, 4, 5]),
        ("ij,jk", [3, 4], [4, 5]),
        ("bA", [3, 4]),
        ("ii", [4, 4]),
        ("iji->ji", [4, 3, 4]),
        ("iii,i->i", [3, 3, 3], [3]),
        ("i,j->ji", [3], [4]),
        ("...ij, ...jk -> ...ki", [2, 1, 3, 4], [5, 4, 2]),
        ("a...,a...", [3, 2, 4], [3, 4]),
        ("...i->i", [2, 3, 4]),
        ("bn,anm,bm->ba", [2, 5], [3, 5, 4], [2, 4]),
        ("bqhd,bkhd->bhqk", [2, 3, 4, 5], [2, 6, 4, 5]),
        ("ij,ij->", [3, 1], [3, 4]),
        ("ab,cd->c", [2, 3], [4, 5]),
        (",i", [], [3]),
    ]:
        yield (
            f"einsum {equation}",
            lambda *xs, e=equation: P.einsum(e, xs),
            partial(torch.einsum, equation),
            *map(randn, shapes),
        )


def views(P):
    x = randn(3, 1, 5, 7)
    for name, args, theirs in [
        ("reshape", [[5, -1, 3]], lambda x: x.reshape(5, -1, 3)),
        ("flatten", [1, -2], lambda x: x.flatten(1, -2)),
        ("squeeze", [1], lambda x: x.squeeze(1)),
        ("unsqueeze", [-1], lambda x: x.unsqueeze(-1)),
        ("permute", [[2, 0, -1, 1]], lambda x: x.permute(2, 0, -1, 1)),
        ("transpose", [0, -1], lambda x: x.transpose(0, -1)),
        ("expand", [[2, -1, 4, 5, -1]], lambda x: x.expand(2, -1, 4, 5, -1)),
        ("tile", [[2, 1, 3, 1, 2]], lambda x: x.tile(2, 1, 3, 1, 2)),
        ("slice", [-1, 1, END, 2], lambda x: x[..., 1::2]),
        ("slice", [2, -4, -1, 1], lambda x: x[:, :, -4:-1]),
        ("slice", [2, 4, 2, 1], lambda x: x[:, :, 4:2]),
        ("slice", [-1, END, -END - 1, -3], lambda x: x.flip(-1)[..., ::3]),
        ("select", [2, -2], lambda x: x.select(2, -2)),
        ("flip", [[0, 1, -1]], lambda x: x.flip(0, 1, -1)),
        ("roll", [-1, -9], lambda x: x.roll(-9, -1)),
        ("tril", [1], lambda x: x.tril(1)),
        ("triu", [-2], lambda x: x.triu(-2)),
        ("pad", [-1, 2, 3, 1.5], lambda x: F.pad(x, [2, 3], value=1.5)),
        ("pad", [-1, -2, 1, 0], lambda x: F.pad(x, [-2, 1])),
        ("pad_edges", [-1, 6, 2, "PLAN_PAD_REFLECT"], lambda x: F.pad(x, [6, 2, 0, 0], "reflect")),
        (
            "pad_edges",
            [2, 0, 6, "PLAN_PAD_REPLICATE"],
            lambda x: F.pad(x, [0, 0, 0, 6], "replicate"),
        ),
        ("pad_edges", [3, 7, 1, "PLAN_PAD_CIRCULAR"], lambda x: F.pad(x, [7, 1, 0, 0], "circular")),
    ]:
        yield f"{name} {args}", lambda x, n=name, a=args: getattr(P, n)(x, *a), theirs, x
    yield "dim", lambda x: P.reshape(x, [P.dim(x, -1), -1]), lambda x: x.reshape(7, -1), x
    parts = randn(2, 3), randn(2, 0), randn(2, 9)
    yield "concat", lambda *xs: P.concat(xs, -1), lambda *xs: torch.cat(xs, -1), *parts
    yield "stack", lambda *xs: P.stack(xs, 2), lambda *xs: torch.stack(xs, 2), x, -x
    yield "split", lambda x: P.split(x, -1, [2, 1, 4]), lambda x: x.split([2, 1, 4], -1), x


def several_axes(P):
    x, i, j = randn(4, 6, 5, 3), randint(-3, 3, [7, 1]), randint(3, [2])
    for axes, theirs in [
        ([1, 2], lambda x, i, j: x[:, i, j]),
        ([1, 3], lambda x, i, j: x[:, i, :, j]),
        ([-1, 0], lambda x, i, j: x[j, ..., i]),
    ]:
        yield (
            f"index {axes}",
            lambda x, i, j, a=axes: P.index(x, a, [i, j], {"from_end": True}),
            theirs,
            *(x, i, j),
        )
    adding = {"from_end": True, "combine": "PLAN_COMBINE_ADD"}
    yield (
        "index_put",
        lambda x, i, j, s: P.index_put(x, [0, 1], [i, j], s, adding),
        lambda x, i, j, s: x.index_put((i, j), s, accumulate=True),
        *(x, i, j, randn(7, 2, 1, 3)),
    )
    for ours, theirs in ("MUL", "prod"), ("MAX", "amax"), ("MIN", "amin"):
        options = {"batch_axes": 1, "combine": f"PLAN_COMBINE_{ours}"}
        yield (
            f"index_put {theirs}",
            lambda x, i, s, o=options: P.index_put(x, [1], [i], s, o),
            lambda x, i, s, r=theirs: x.scatter_reduce(1, i, s, r),
            *(ties(4, 6), randint(6, [4, 19]), ties(4, 19)),
        )


def indexing(P):
    yield from several_axes(P)
    x = randn(4, 6, 5)
    for index in randint(6, [4, 9, 5]), randint(6, [3, 2, 4]):
        yield "gather", lambda x, i: P.gather(x, 1, i), lambda x, i: x.gather(1, i), x, index
        ours, theirs = (
            lambda x, i, s: P.scatter_add(x, 1, i, s),
            lambda x, i, s: x.scatter_add(1, i, s),
        )
        yield "scatter_add", ours, theirs, x, index, randn(index.shape)
        yield (
            "scatter",
            lambda x, i: P.scatter(x, 1, i, 2),
            lambda x, i: x.scatter(1, i, 2),
            x,
            index,
        )
    distinct = randn(4, 6, 5).argsort(1)[:, :3]
    ours, theirs = lambda x, i, s: P.scatter(x, 1, i, s), lambda x, i, s: x.scatter(1, i, s)
    yield "scatter", ours, theirs, x, distinct, randn(4, 3, 5)
    for index in randint(6, [2, 7]), randint(6, []):
        yield "index_select", lambda x, i: P.index_select(x, 1, i), lambda x, i: x[:, i], x, index
        yield "one_hot", lambda i: P.one_hot(i, torch.int64, 6), lambda i: F.one_hot(i, 6), index
    start = torch.tensor(2)
    yield "slice_at", lambda x, i: P.slice_at(x, 1, i, 4), lambda x, i: x[:, i : i + 4], x, start
    ours, theirs = (
        lambda x, i, s: P.update_at(x, 1, i, s),
        lambda x, i, s: x.slice_scatter(s, 1, i, i + 3),
    )
    yield "update_at", ours, theirs, x, start, randn(4, 3, 5)


def convolutions(P, x, size, **options):
    rank, groups = x.dim() - 2, options.get("groups", 1)
    ours, theirs = P.conv_transpose_with, getattr(F, f"conv_transpose{rank}d")
    label = f"{size} {options}"
    tensors = x, randn(x.shape[1], 3, *size), randn(3 * groups)
    yield (
        f"conv_transpose_with {label}",
        lambda *t: ours(*t, options),
        partial(theirs, **options),
        *tensors,
    )
    if "output_padding" in options:
        return
    theirs = partial(getattr(F, f"conv{rank}d"), **options)
    tensors = x, randn(8, x.shape[1] // groups, *size), randn(8)
    yield f"conv_with {label}", lambda *t: P.conv_with(*t, options), theirs, *tensors


def pools(P, x, size, **options):
    theirs = partial(getattr(F, f"max_pool{x.dim() - 2}d"), kernel_size=size, **options)
    yield f"max_pool {size} {options}", lambda x: P.max_pool(x, size, options), theirs, x
    if "dilation" in options:
        return
    theirs = partial(getattr(F, f"avg_pool{x.dim() - 2}d"), kernel_size=size, **options)
    yield (
        f"avg_pool {size} {options}",
        lambda x: [P.avg_pool(x, size, options | {"exclude_padding": e}) for e in (False, True)],
        lambda x: [theirs(x, count_include_pad=not e) for e in (False, True)],
        x,
    )


def rescalings(P, x, lengths):
    rank = len(lengths)
    for kind in "max", "avg":
        ours, theirs = (
            getattr(P, f"adaptive_{kind}_pool"),
            getattr(F, f"adaptive_{kind}_pool{rank}d"),
        )
        yield (
            f"adaptive_{kind}_pool {lengths}",
            lambda x, f=ours: f(x, lengths),
            lambda x, f=theirs: f(x, lengths),
            x,
        )
    linear = ["linear", "bilinear", "trilinear"][rank - 1]
    for mode, style in enumerate([("nearest", None), (linear, False), (linear, True)]):
        theirs = partial(F.interpolate, size=lengths, mode=style[0], align_corners=style[1])
        yield f"resize {lengths} {style}", lambda x, m=mode: P.resize(x, lengths, m), theirs, x


def windows(P):
    line, image, volume = ties(2, 4, 13), ties(2, 4, 9, 10), ties(1, 4, 5, 6, 7)
    yield from convolutions(P, line, [3], stride=[2], dilation=[3])
    yield from convolutions(P, image, [3, 3], padding=[1])
    yield from convolutions(P, image, [3, 2], stride=[2, 3], padding=[2, 0], groups=2)
    yield from convolutions(P, image, [3, 3], stride=[2], padding=[1], groups=4)
    yield from convolutions(P, volume, [2, 3, 1], stride=[1, 2, 1], padding=[1])
    yield from convolutions(P, image, [3, 3], stride=[3], padding=[1, 0], output_padding=[2, 1])
    yield from convolutions(P, line, [3], dilation=[4], padding=[1], output_padding=[3])
    yield (
        "conv_with uneven padding",
        lambda x, w: P.conv_with(x, w, None, {"padding": [0, 2], "padding_after": [1, 0]}),
        lambda x, w: F.conv2d(F.pad(x, [2, 0, 0, 1]), w),
        *(image, randn(3, 4, 2, 3)),
    )
    yield from pools(P, image, [2])
    yield from pools(P, image, [3, 2], stride=[2, 1], padding=[1])
    yield from pools(P, image, [3], stride=[2], padding=[1], ceil_mode=True)
    yield from pools(P, image, [4], stride=[4, 3], ceil_mode=True)
    yield from pools(P, line, [2], padding=[1], ceil_mode=True)
    yield from pools(P, line, [3], stride=[2], dilation=[2], ceil_mode=True)
    yield from pools(P, volume, [2, 3, 2], padding=[0, 1, 1])
    for lengths in [1, 1], [3, 5], [4, 7], [18, 23], [9, 3]:
        yield from rescalings(P, image, lengths)
    yield from rescalings(P, line, [5])
    yield from rescalings(P, volume, [2, 3, 9])

    options = {"stride": [2, 1], "padding": [1, 0], "dilation": [1, 2]}
    yield (
        "unfold",
        lambda x: P.unfold(x, [3, 2], options),
        lambda x: F.unfold(x, [3, 2], **options),
        image,
    )
    ours, theirs = (
        lambda x: P.fold(x, [9, 10], [3, 2], options),
        lambda x: F.fold(x, [9, 10], [3, 2], **options),
    )
    yield "fold", ours, theirs, randn(2, 24, 40)
    ours, theirs = (
        lambda x: P.windows(x, [3, 2], {"stride": [2]}),
        lambda x: x.unfold(2, 3, 2).unfold(3, 2, 2),
    )
    yield "windows", ours, theirs, image


def cases(P):
    for family in elementwise, reductions, products, views, indexing, windows:
        yield from family(P)
