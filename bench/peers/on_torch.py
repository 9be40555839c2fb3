"""PyTorch, eager and under torch.compile: channels-last, fused Adam, fused attention, no_grad."""

import time
from collections.abc import Callable, Sequence
from functools import partial

import torch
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
from torch.nn import functional
from torch_memory import allocator_use

# Whether torch.compile may find its kernels on disk, so that its time means nothing.
settings = {"cached": False}


class TorchOps(Ops):
    xp = torch
    nn = functional

    def erf(self, x: Array) -> Array:
        return torch.erf(x)

    def gelu(self, x: Array, *, tanh: bool = False) -> Array:
        return functional.gelu(x, approximate="tanh" if tanh else "none")

    def softmax(self, x: Array) -> Array:
        return torch.softmax(x, -1)

    def norm(self, x: Array, axis: int) -> Array:
        return torch.linalg.vector_norm(x, dim=axis)

    def permute(self, x: Array, *order: int) -> Array:
        return x.permute(order)

    def grad(self, function: Callable[[Array], Array], x: Array) -> Array:
        if torch.compiler.is_compiling():
            return torch.func.grad(function)(x)
        return torch.autograd.grad(function(x), x, create_graph=True)[0]

    def linear(self, x: Array, weight: Array, bias: Array) -> Array:
        return functional.linear(x, weight, bias)

    def embedding(self, index: Array, table: Array) -> Array:
        return functional.embedding(index, table)

    def layer_norm(self, t: Tensors, name: str, x: Array) -> Array:
        weight, bias = t[f"{name}.weight"], t[f"{name}.bias"]
        return functional.layer_norm(x, [int(weight.shape[0])], weight, bias, EPSILON)

    def cross_entropy(self, logits: Array, labels: Array) -> Array:
        return functional.cross_entropy(logits, labels)

    def max_pool(self, x: Array, size: int, stride: int, padding: int) -> Array:
        return functional.max_pool2d(x, size, stride, padding)

    def mean_of_pixels(self, x: Array) -> Array:
        return functional.adaptive_avg_pool2d(x, 1).flatten(1)

    def flatten_images(self, x: Array) -> Array:
        return x.flatten(1)

    def conv(self, t: Tensors, name: str, x: Array, stride: int = 1) -> Array:
        weight = t[f"{name}.weight"]
        padding = int(weight.shape[-1]) // 2
        return functional.conv2d(x, weight, t.get(f"{name}.bias"), stride, padding)

    def batch_norm(self, t: Tensors, name: str, x: Array) -> Array:
        mean, variance = t.get(f"{name}.running_mean"), t.get(f"{name}.running_var")
        weight, bias = t[f"{name}.weight"], t[f"{name}.bias"]
        return functional.batch_norm(x, mean, variance, weight, bias, True, MOMENTUM, EPSILON)

    def attention(self, q: Array, k: Array, v: Array, *, causal: bool) -> Array:
        return functional.scaled_dot_product_attention(q, k, v, is_causal=causal)

    def cache_last(self, t: Tensors, name: str, x: Array) -> Array:
        t[name][:, :, -1:] = x
        return t[name]

    def exchange(self, t: Tensors, name: str, x: Array) -> Array:
        before = t[name].clone()
        t[name].copy_(x)
        return before


class Model(torch.nn.Module):
    """A case as a module, which is how torch.compile and the ONNX exporter tell weights apart."""

    def __init__(
        self, function: Callable[[Tensors], Array], problem: Problem, tensors: Tensors
    ) -> None:
        super().__init__()
        self.function = function
        self.input_names, self.param_names = list(problem.inputs), list(problem.params)
        self.weights = torch.nn.ParameterList(tensors[name] for name in problem.params)
        self.state = {name: tensors[name] for name in problem.buffers}

    def forward(self, *inputs: Array) -> Array:
        t = dict(zip(self.input_names, inputs, strict=True))
        t.update(zip(self.param_names, self.weights, strict=True))
        t.update(self.state)
        return self.function(t)


def to_tensors(problem: Problem, *, channels_last: bool) -> Tensors:
    tensors: Tensors = {}
    differentiated = set(problem.differentiated())
    arrays = problem.inputs | problem.params | problem.buffers
    for name, array in (arrays | {"dy": problem.cotangent}).items():
        if array is None:
            continue
        tensor = torch.tensor(array, device=DEVICE)
        if channels_last and tensor.ndim == 4:
            tensor = tensor.to(memory_format=torch.channels_last)
        if name in problem.params:
            tensor = torch.nn.Parameter(tensor)
        tensors[name] = tensor.requires_grad_(name in differentiated)
    return tensors


def written(x: Array) -> Array:
    return x.clone(memory_format=torch.contiguous_format)


class TorchJob(Job):
    def __init__(self, problem: Problem, *, compiled: bool) -> None:
        torch.set_num_threads(problem.threads)
        torch.set_grad_enabled(problem.mode != "forward")
        self.problem = problem
        self.tensors = to_tensors(problem, channels_last=problem.images)
        self.wrt = [self.tensors[name] for name in problem.differentiated()]
        self.views: list[int] = []  # the gradients that have to be written out
        self.forward = self.make_forward(compiled=compiled)
        self.run = self.forward if problem.mode == "forward" else self.differentiate

        # The first run compiles, and shows which gradients come back as views.
        start = time.perf_counter()
        first = self.run()
        if compiled and not settings["cached"]:
            self.compile_ms = (time.perf_counter() - start) * 1e3
        if problem.mode == "step":
            self.adam = torch.optim.Adam(self.wrt, LEARNING_RATE, fused=True)
            self.run = self.step
        elif problem.mode != "forward":
            self.views = [i for i in range(len(first)) if self.is_view(first[i], first[:i])]
        for name, array in problem.buffers.items():
            self.tensors[name].copy_(torch.from_numpy(array))

    def is_view(self, x: Array, others: Sequence[Array] = ()) -> bool:
        """Whether x was not written out: it is strided, or another tensor's memory."""
        is_image = self.problem.images and x.is_contiguous(memory_format=torch.channels_last)
        taken = {t.untyped_storage().data_ptr() for t in (*self.tensors.values(), *others)}
        return not (x.is_contiguous() or is_image) or x.untyped_storage().data_ptr() in taken

    def make_forward(self, *, compiled: bool) -> Callable[[], Array]:
        ops, case, tensors = TorchOps(), self.problem.function, self.tensors
        y = case(ops, tensors)
        summed = self.problem.mode == "gradient" and y.ndim > 0
        copied = not summed and self.is_view(y)

        def function(t: Tensors) -> Array:
            if summed:
                return case(ops, t).sum()
            return written(case(ops, t)) if copied else case(ops, t)

        if not compiled:
            return partial(function, tensors) if summed or copied else partial(case, ops, tensors)
        torch.compiler.reset()
        # A model has many kernels, so it gains from CUDA graphs, if they need not copy its tensors.
        graphed = DEVICE == "cuda" and bool(self.problem.params)
        for tensor in tensors.values() if graphed else ():
            torch._dynamo.mark_static_address(tensor)
        model = torch.compile(
            Model(function, self.problem, tensors),
            fullgraph=True,
            dynamic=False,
            mode="reduce-overhead" if graphed else None,
        )
        return partial(model, *(tensors[name] for name in self.problem.inputs))

    def differentiate(self) -> list[Array]:
        y = self.forward()
        outputs = [y, *torch.autograd.grad(y, self.wrt, self.tensors.get("dy"))]
        for i in self.views:
            outputs[i] = written(outputs[i])
        return outputs

    def step(self) -> Array:
        loss = self.forward()
        loss.backward()
        self.adam.step()
        self.adam.zero_grad()
        return loss

    def listed_run(self) -> list[Array]:
        outputs = self.run()
        return outputs if isinstance(outputs, list) else [outputs]

    def wait(self) -> None:
        if DEVICE == "cuda":
            torch.cuda.synchronize()

    def outputs(self) -> list[Array]:
        return [x.detach().cpu().numpy() for x in self.listed_run()]

    def moments(self) -> Tensors:
        state, names = self.adam.state, self.problem.params
        return {name: state[self.tensors[name]]["exp_avg"].cpu().numpy() for name in names}

    def memory(self) -> Json:
        """What one run takes from PyTorch's allocator. The peak leaves the outputs out."""
        if DEVICE == "cuda":
            torch.cuda.reset_peak_memory_stats()
            before = torch.cuda.memory_allocated()
            output_bytes = sum(x.nbytes for x in self.listed_run())
            return {"peak_bytes": max(torch.cuda.max_memory_allocated() - before - output_bytes, 0)}
        return allocator_use(self.listed_run)


def start(backend: str, *, cached: bool) -> Json:
    if DEVICE == "cuda":
        if not torch.cuda.is_available():
            raise UnsupportedError("PyTorch finds no GPU")
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
        torch.backends.cudnn.benchmark = True
    if backend == "torch-compile":
        from torch._inductor import config

        settings["cached"] = cached
        config.freezing = True  # folds and packs the weights for inference
        # The first compilation also probes the C++ compiler, which no case should pay for.
        torch.compile(lambda x: x.sin() + 1)(torch.ones(64, device=DEVICE))
    return {"torch": str(torch.__version__)}


def prepare(backend: str, problem: Problem) -> Job:
    return TorchJob(problem, compiled=backend == "torch-compile")
