"""JAX: the whole run under one jit, with donated buffers, and with the layouts that Flax uses."""

import math
import os
import time
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from protocol import (
    DEVICE,
    EPSILON,
    LEARNING_RATE,
    MOMENTUM,
    Array,
    Job,
    Json,
    Ops,
    Problem,
    Tensors,
    UnsupportedError,
)

BETA1, BETA2, ADAM_EPSILON = 0.9, 0.999, 1e-8
# Has XLA compile a while loop as one function, whatever the size of its values.
WHOLE_LOOPS = "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=1000000000"


class JaxOps(Ops):
    xp = jnp
    nn = jax.nn

    def erf(self, x: Array) -> Array:
        return jax.lax.erf(x)

    def gelu(self, x: Array, *, tanh: bool = False) -> Array:
        return jax.nn.gelu(x, approximate=tanh)

    def softmax(self, x: Array) -> Array:
        return jax.nn.softmax(x)

    def norm(self, x: Array, axis: int) -> Array:
        return jnp.linalg.norm(x, axis=axis)

    def permute(self, x: Array, *order: int) -> Array:
        return x.transpose(order)

    def grad(self, function: Callable[[Array], Array], x: Array) -> Array:
        return jax.grad(function)(x)

    def linear(self, x: Array, weight: Array, bias: Array) -> Array:
        return x @ weight + bias

    def embedding(self, index: Array, table: Array) -> Array:
        return table[index]

    def layer_norm(self, t: Tensors, name: str, x: Array) -> Array:
        return jax.nn.standardize(x, epsilon=EPSILON) * t[f"{name}.weight"] + t[f"{name}.bias"]

    def cross_entropy(self, logits: Array, labels: Array) -> Array:
        chosen = jnp.take_along_axis(logits, labels[:, None], axis=1)[:, 0]
        return (jax.nn.logsumexp(logits, axis=1) - chosen).mean()

    def max_pool(self, x: Array, size: int, stride: int, padding: int) -> Array:
        if size == stride and padding == 0:  # XLA runs this, and above all its gradient, faster
            n, height, width, channels = x.shape
            return x.reshape(n, height // size, size, width // size, size, channels).max((2, 4))
        window, strides = (1, size, size, 1), (1, stride, stride, 1)
        pads = [(0, 0), (padding, padding), (padding, padding), (0, 0)]
        return jax.lax.reduce_window(x, -math.inf, jax.lax.max, window, strides, pads)

    def mean_of_pixels(self, x: Array) -> Array:
        return x.mean((1, 2))

    def flatten_images(self, x: Array) -> Array:
        return x.transpose(0, 3, 1, 2).reshape(len(x), -1)

    def conv(self, t: Tensors, name: str, x: Array, stride: int = 1) -> Array:
        weight = t[f"{name}.weight"]
        pads = [(len(weight) // 2, len(weight) // 2)] * 2
        y = jax.lax.conv_general_dilated(
            x, weight, (stride, stride), pads, dimension_numbers=("NHWC", "HWIO", "NHWC")
        )
        return y + t[f"{name}.bias"] if f"{name}.bias" in t else y

    def batch_norm(self, t: Tensors, name: str, x: Array) -> Array:
        axes = tuple(range(x.ndim - 1))
        mean = x.mean(axes)
        variance = jnp.maximum((x * x).mean(axes) - mean * mean, 0)
        count = x.size // x.shape[-1]
        for key, value in (("running_mean", mean), ("running_var", variance * count / (count - 1))):
            if f"{name}.{key}" in t:
                t[f"{name}.{key}"] += MOMENTUM * (value - t[f"{name}.{key}"])
        scale = jax.lax.rsqrt(variance + EPSILON) * t[f"{name}.weight"]
        return (x - mean) * scale + t[f"{name}.bias"]

    def attention(self, q: Array, k: Array, v: Array, *, causal: bool) -> Array:
        scores = q @ k.mT / math.sqrt(q.shape[-1])
        if causal:
            scores = jnp.where(jnp.tri(q.shape[-2], dtype=bool), scores, -math.inf)
        return jax.nn.softmax(scores) @ v

    def cache_last(self, t: Tensors, name: str, x: Array) -> Array:
        t[name] = t[name].at[:, :, -1:].set(x)
        return t[name]

    def exchange(self, t: Tensors, name: str, x: Array) -> Array:
        before, t[name] = t[name], x
        return before


def axis_order(problem: Problem, name: str, rank: int) -> tuple[int, ...]:
    """How the axes of a tensor are ordered here, in terms of PyTorch's."""
    is_weight = name.endswith("weight")
    if problem.images and rank == 4:
        return (2, 3, 1, 0) if is_weight else (0, 2, 3, 1)
    return (1, 0) if is_weight and rank == 2 else tuple(range(rank))


def adam(state: Tensors, grads: Tensors) -> Tensors:
    count = state["count"] + 1
    first = {n: BETA1 * state["first"][n] + (1 - BETA1) * g for n, g in grads.items()}
    second = {n: BETA2 * state["second"][n] + (1 - BETA2) * g * g for n, g in grads.items()}
    rate, scale = LEARNING_RATE / (1 - BETA1**count), 1 / (1 - BETA2**count)
    params = {
        name: param - rate * first[name] / (jnp.sqrt(second[name] * scale) + ADAM_EPSILON)
        for name, param in state["params"].items()
    }
    return {"params": params, "first": first, "second": second, "count": count}


class JaxJob(Job):
    """What a run changes is in `state`, which is donated. All else is in the tuple `fixed`."""

    def __init__(self, problem: Problem) -> None:
        has_f64 = any(x.dtype == np.float64 for x in problem.inputs.values())
        jax.config.update("jax_enable_x64", has_f64)
        self.problem = problem
        self.latest: Array = None  # a result of the last run that was given to the GPU
        fixed = self.to_device(problem.inputs)
        self.state = {"buffers": self.to_device(problem.buffers)} if problem.buffers else {}
        if problem.mode == "step":
            params = self.to_device(problem.params)
            self.state |= {"params": params, "count": jnp.zeros((), jnp.float32)}
            for moment in ("first", "second"):
                self.state[moment] = jax.tree.map(jnp.zeros_like, params)
        else:
            fixed |= self.to_device(problem.params)
        if problem.cotangent is not None:
            fixed |= self.to_device({"dy": problem.cotangent})
        self.fixed_names, self.fixed = list(fixed), tuple(fixed.values())

        start = time.perf_counter()
        if self.state:
            lowered = jax.jit(self.compute, donate_argnums=0).lower(self.state, *self.fixed)
        else:
            lowered = jax.jit(lambda *xs: self.compute({}, *xs)[0]).lower(*self.fixed)
        self.compiled = lowered.compile()
        self.compile_ms = (time.perf_counter() - start) * 1e3
        self.run = self.run_with_state if self.state else self.run_without_state

    def to_device(self, arrays: Tensors) -> Tensors:
        return {
            name: jnp.array(x.transpose(axis_order(self.problem, name, x.ndim)))
            for name, x in arrays.items()
        }

    def to_host(self, name: str, x: Array) -> Array:
        order = axis_order(self.problem, name, x.ndim)
        return np.array(x).transpose([order.index(axis) for axis in range(x.ndim)])

    def compute(self, state: Tensors, *fixed: Array) -> tuple[list[Array], Tensors]:
        mode, buffers = self.problem.mode, state.get("buffers", {})
        tensors = dict(zip(self.fixed_names, fixed, strict=True)) | buffers
        tensors |= state.get("params", {})

        def forward(wrt: Tensors) -> tuple[Array, Tensors]:
            t = tensors | wrt
            y = self.problem.function(JaxOps(), t)
            changed = {"buffers": {name: t[name] for name in buffers}} if buffers else {}
            return y.sum() if mode == "gradient" else y, changed

        if mode == "forward":
            y, changed = forward({})
            return [y], changed
        names = self.problem.differentiated()
        y, pull_back, changed = jax.vjp(forward, {n: tensors[n] for n in names}, has_aux=True)
        (grads,) = pull_back(tensors.get("dy", jnp.ones_like(y)))
        if mode == "step":
            return [y], changed | adam(state, grads)
        return [y, *(grads[name] for name in names)], changed

    # The results of one executable are all ready at once, so it is enough to wait for one.
    def started(self, outputs: list[Array]) -> list[Array]:
        if DEVICE == "cpu":
            outputs[0].block_until_ready()
        else:
            self.latest = outputs[0]
        return outputs

    def run_without_state(self) -> list[Array]:
        return self.started(self.compiled(*self.fixed))

    def run_with_state(self) -> list[Array]:
        outputs, self.state = self.compiled(self.state, *self.fixed)
        return self.started(outputs)

    def wait(self) -> None:
        jax.block_until_ready(self.latest)

    def outputs(self) -> list[Array]:
        names = self.problem.output_names()
        return [self.to_host(name, x) for name, x in zip(names, self.run(), strict=True)]

    def moments(self) -> Tensors:
        return {name: self.to_host(name, x) for name, x in self.state["first"].items()}

    def memory(self) -> Json:
        analysis = self.compiled.memory_analysis()
        return {"peak_bytes": analysis.temp_size_in_bytes} if analysis else {}


def start(backend: str, *, cached: bool) -> Json:
    if backend == "jax-loops":
        os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} {WHOLE_LOOPS}"
    # XLA has no setting for its threads: it takes one for each core that the driver left it.
    jax.config.update("jax_platforms", DEVICE)
    if DEVICE == "cuda":
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the others need memory too
        jax.config.update("jax_default_matmul_precision", "highest")  # not TF32
        try:
            jax.devices()
        except (RuntimeError, AssertionError) as error:
            raise UnsupportedError("JAX finds no GPU") from error
    jax.config.update("jax_enable_compilation_cache", False)
    jax.config.update("jax_cpu_enable_async_dispatch", False)  # saves a hand-over to a thread
    jax.jit(lambda x: jnp.sin(x) + 1)(jnp.ones(64))  # starts XLA, which no case should pay for
    return {"jax": jax.__version__}


def prepare(backend: str, problem: Problem) -> Job:
    return JaxJob(problem)
