"""The cases, written once for all peers. A row of ../suites names its function here.

Each takes the framework's ops and the tensors by name, and gives the value y. Sizes come from the
tensors; gradients and Adam are added by the framework's module.
"""

import importlib
import math
from collections.abc import Callable

import numpy as np
from protocol import EPSILON, Array, Json, Ops, Problem, Tensors, read_tensors

Case = Callable[[Ops, Tensors], Array]

CASES: dict[str, Case] = {
    "add": lambda f, t: t["x"] + t["w"],
    "mul": lambda f, t: t["x"] * t["w"],
    "square": lambda f, t: t["x"] * t["x"],
    "cube": lambda f, t: t["x"] ** 3,
    "root": lambda f, t: f.xp.sqrt(t["x"]),
    "sqrt_abs": lambda f, t: f.xp.sqrt(f.xp.abs(t["x"])),
    "log_abs": lambda f, t: f.xp.log(f.xp.abs(t["x"]) + 1e-8),
    "exp": lambda f, t: f.xp.exp(t["x"]),
    "sin": lambda f, t: f.xp.sin(t["x"]),
    "cos": lambda f, t: f.xp.cos(t["x"]),
    "tanh": lambda f, t: f.xp.tanh(t["x"]),
    "chain": lambda f, t: f.xp.exp(f.xp.tanh(t["x"] * t["x"])),
    "relu": lambda f, t: f.nn.relu(t["x"]),
    "sigmoid": lambda f, t: f.nn.sigmoid(t["x"]),
    "gelu": lambda f, t: f.gelu(t["x"]),
    "softmax": lambda f, t: f.softmax(t["x"]),
    "total": lambda f, t: t["x"].sum(),
    "mean": lambda f, t: t["x"].mean(),
    "largest": lambda f, t: t["x"].max(),
    "sum_axis_0": lambda f, t: t["x"].sum(0),
    "sum_axis_1": lambda f, t: t["x"].sum(1),
    "mean_axis_0": lambda f, t: t["x"].mean(0),
    "norm_axis_0": lambda f, t: f.norm(t["x"], 0),
    "matmul": lambda f, t: t["x"] @ t["w"],
    "matmul_abt": lambda f, t: t["x"] @ t["w"].T,
    "matmul_atb": lambda f, t: t["x"].T @ t["w"],
    "transpose_matmul": lambda f, t: f.permute(t["x"], 1, 0) @ t["w"],
    "flatten": lambda f, t: t["x"].reshape(-1),
    "transpose": lambda f, t: t["x"].T,
    "quarter": lambda f, t: t["x"][: t["x"].shape[0] // 2, : t["x"].shape[1] // 2],
    "permute_heads": lambda f, t: f.permute(t["x"], 0, 2, 1, 3),
    "expand": lambda f, t: f.xp.broadcast_to(t["x"], (1024, 512)),
    "exchange": lambda f, t: f.exchange(t, "stored", t["x"]),
    "cube_slope": lambda f, t: f.grad(lambda x: (x**3).sum(), t["x"]),
    "batch_norm": lambda f, t: f.batch_norm(t, "norm", t["x"]),
}
ON_IMAGES: set[Case] = set()


def case(function: Case) -> Case:
    CASES[function.__name__] = function
    return function


def image_case(function: Case) -> Case:
    """A case whose images and convolution weights each framework may lay out as it likes."""
    ON_IMAGES.add(function)
    return case(function)


# ---- pattern ----


@image_case
def pool(f: Ops, t: Tensors) -> Array:
    return f.max_pool(t["x"], 2, 2, 0)


@image_case
def conv(f: Ops, t: Tensors) -> Array:
    return f.conv(t, "conv", t["x"])


@image_case
def conv_norm_relu_pool(f: Ops, t: Tensors) -> Array:
    return f.max_pool(f.nn.relu(f.batch_norm(t, "norm", conv(f, t))), 2, 2, 0)


# ---- tape ----


@case
def deep(f: Ops, t: Tensors) -> Array:
    x, w = t["x"], t["w"]
    for _ in range(128 // 4):
        x = f.xp.tanh((x + w) * w) * 0.25
    return x.sum()


LEAVES = [f"leaf{i}" for i in range(64)]


@case
def wide(f: Ops, t: Tensors) -> Array:
    x = t["x"]
    total = x * t[LEAVES[0]]
    for name in LEAVES[1:]:
        total = total + x * t[name]
    return total.sum()


# ---- large ----


def rational_erf(f: Ops, x: Array) -> Array:
    """Abramowitz and Stegun 7.1.26."""
    t = f.xp.reciprocal(f.xp.abs(x) * 0.3275911 + 1)
    series = t * 1.061405429
    for coefficient in (-1.453152027, 1.421413741, -0.284496736, 0.254829592):
        series = (series + coefficient) * t
    y = 1 - series * f.xp.exp(-(x * x))
    return f.xp.where(x < 0, -y, y)


@case
def gelu_from_erf(f: Ops, t: Tensors) -> Array:
    return t["x"] * (f.erf(t["x"] * math.sqrt(0.5)) + 1) * 0.5


@case
def gelu_from_rational(f: Ops, t: Tensors) -> Array:
    return t["x"] * (rational_erf(f, t["x"] * math.sqrt(0.5)) + 1) * 0.5


# ---- model ----


def dense(f: Ops, t: Tensors, name: str, x: Array) -> Array:
    return f.linear(x, t[f"{name}.weight"], t[f"{name}.bias"])


@case
def mlp(f: Ops, t: Tensors) -> Array:
    hidden = f.nn.relu(dense(f, t, "hidden", t["x"]))
    return f.cross_entropy(dense(f, t, "head", hidden), t["labels"])


@image_case
def cnn(f: Ops, t: Tensors) -> Array:
    x = t["x"]
    for name in ("stage0", "stage1"):
        x = f.batch_norm(t, f"{name}.norm", f.conv(t, f"{name}.conv", x))
        x = f.max_pool(f.nn.relu(x), 2, 2, 0)
    return f.cross_entropy(dense(f, t, "head", f.flatten_images(x)), t["labels"])


def fold_norms(params: Tensors, buffers: Tensors) -> None:
    """Folds each NAME.norm into its NAME.conv, as is usual before inference."""
    suffix = ".norm.running_var"
    for name in [key.removesuffix(suffix) for key in buffers if key.endswith(suffix)]:
        scale = params.pop(f"{name}.norm.weight") / np.sqrt(buffers.pop(name + suffix) + EPSILON)
        shift = params.pop(f"{name}.norm.bias") - scale * buffers.pop(f"{name}.norm.running_mean")
        params[f"{name}.conv.weight"] *= scale.reshape(-1, 1, 1, 1)
        params[f"{name}.conv.bias"] = shift


@image_case
def resnet18(f: Ops, t: Tensors) -> Array:
    """After fold_norms."""
    x = f.max_pool(f.nn.relu(f.conv(t, "stem.conv", t["x"], 2)), 3, 2, 1)
    for i in range(8):
        stride = 2 if f"block{i}.shortcut.conv.weight" in t else 1
        y = f.nn.relu(f.conv(t, f"block{i}.first.conv", x, stride))
        y = f.conv(t, f"block{i}.second.conv", y)
        if stride > 1:
            x = f.conv(t, f"block{i}.shortcut.conv", x, stride)
        x = f.nn.relu(x + y)
    return dense(f, t, "head", f.mean_of_pixels(x))


def self_attention(f: Ops, t: Tensors, name: str, x: Array, heads: int) -> Array:
    batch, time, width = x.shape
    qkv = f.linear(x, t[f"{name}.in_proj_weight"], t[f"{name}.in_proj_bias"])
    q, k, v = f.permute(qkv.reshape(batch, time, 3, heads, -1), 2, 0, 3, 1, 4)
    decoding = f"{name}.key_cache" in t
    if decoding:
        k, v = f.cache_last(t, f"{name}.key_cache", k), f.cache_last(t, f"{name}.value_cache", v)
    y = f.permute(f.attention(q, k, v, causal=not decoding), 0, 2, 1, 3)
    return dense(f, t, f"{name}.out_proj", y.reshape(batch, time, width))


def transformer(f: Ops, t: Tensors, name: str, x: Array, *, heads: int, tanh: bool) -> Array:
    x = x + self_attention(f, t, f"{name}.self_attn", f.layer_norm(t, f"{name}.norm1", x), heads)
    hidden = dense(f, t, f"{name}.linear1", f.layer_norm(t, f"{name}.norm2", x))
    return x + dense(f, t, f"{name}.linear2", f.gelu(hidden, tanh=tanh))


@case
def block(f: Ops, t: Tensors) -> Array:
    return transformer(f, t, "block", t["x"], heads=8, tanh=False)


@case
def block_loss(f: Ops, t: Tensors) -> Array:
    return f.xp.square(block(f, t)).mean()


def gpt2(f: Ops, t: Tensors, places: Array) -> Array:
    x = f.embedding(t["tokens"], t["words"]) + places
    width, layer = int(x.shape[-1]), 0
    while f"block{layer}.norm1.weight" in t:
        x = transformer(f, t, f"block{layer}", x, heads=width // 64, tanh=True)
        layer += 1
    return f.layer_norm(t, "norm", x).reshape(-1, width) @ t["words"].T


@case
def gpt2_decode(f: Ops, t: Tensors) -> Array:
    return gpt2(f, t, f.embedding(t["position"], t["places"]))


@case
def gpt2_loss(f: Ops, t: Tensors) -> Array:
    return f.cross_entropy(gpt2(f, t, t["places"][: t["tokens"].shape[1]]), t["labels"])


def suite_of(request: Json) -> str:
    return str(request["case"]).partition("/")[0]


def science_case(name: str) -> Case:
    """These are written for JAX alone, which only a peer that calls one imports."""
    return lambda f, t: getattr(importlib.import_module("science"), name)(t)


def make_problem(request: Json) -> Problem:
    """The case that a `prepare` request names, with its data."""
    name = request["function"]
    is_shared = suite_of(request) not in ("science", "linalg")  # on_scipy.py goes by the name alone
    function = CASES[name] if is_shared else science_case(name)
    inputs, params, buffers = (
        read_tensors(request["data"], role) for role in ("input", "param", "buffer")
    )
    buffers = {key: x for key, x in buffers.items() if not key.endswith("num_batches_tracked")}
    if request["mode"] == "forward":
        fold_norms(params, buffers)
    cotangent = inputs.pop("dy", None)
    images = function in ON_IMAGES
    mode, threads = request["mode"], request["threads"]
    return Problem(function, mode, inputs, params, buffers, cotangent, images, threads, name)
