"""The C extension. Tensors are whatever speaks DLPack, and runs release the GIL."""

from typing import Any

# A row-major tensor: its dtype, shape and address, and an object that keeps the address valid.
_Memory = tuple[int, tuple[int, ...], int, object]

def describe(tensor: Any, name: str, written: bool, /) -> _Memory: ...
def call(
    tracer: int, feeds: tuple[tuple[str, Any, bool], ...], outputs: tuple[str, ...], /
) -> list[_Memory]:
    """plan_tracer_call, on the tracer's own state."""

def use_openmp(parallel: int, max_threads: int, threads: int, /) -> bool:
    """Takes the addresses of GOMP_parallel and omp_get_max_threads, or 0 for the library's own
    threads. False if a run is using the threads."""

def xla_handler() -> object:
    """A capsule for jax.ffi. The call's attribute is the id of a Runner of a plan, which must
    outlive it, and its operands and results are just that one's ports."""

class Runner:
    """See gradplan.running."""

    def __init__(
        self,
        plan: int,
        tracer: int,
        state: int,
        inputs: tuple[Any, ...],
        outputs: tuple[Any, ...],
        owners: object,
        /,
    ) -> None: ...
    def run(self, tensors: list[Any] | tuple[Any, ...], /) -> list[Any] | None: ...
    def start(self, tensors: list[Any], runner: int, stream: int, /) -> list[Any] | None:
        """plan_runner_start, with the addresses of a plan_runner and a stream."""
