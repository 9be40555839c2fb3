"""A results file as cases, and the workloads that they make up."""

import json
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from math import inf, isnan, nan
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

Json = dict[str, Any]

PEERS = {
    "torch": "PyTorch eager",
    "torch-compile": "Inductor",
    "ddp": "DDP",
    "openblas": "OpenBLAS",
    "torch-last": "PyTorch eager",
    "jax": "JAX",
    "jax-loops": "JAX",
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
    "llama.cpp": "llama.cpp",
    "llama.cpp-flash": "llama.cpp",
    "scipy": "SciPy",
    "c": "C",
}


@dataclass
class Case:
    """Its results all come from one run. A figure that is unknown is NaN."""

    name: str
    run: Json  # the fields of `system`, and `checked`
    results: dict[str, Json] = field(default_factory=dict)  # by backend

    def figure(self, key: str = "median_us", who: str = "cpu") -> float:
        """`who` is a backend, or a peer's name for the least among its settings."""
        chosen = (r for backend, r in self.results.items() if who in (backend, PEERS.get(backend)))
        return float(min((r[key] for r in chosen if r.get(key) is not None), default=nan))

    def peers(self) -> list[str]:
        return list(dict.fromkeys(PEERS[each] for each in self.results if each in PEERS))

    def best_of_peers(self, key: str = "median_us") -> float:
        figures = (self.figure(key, peer) for peer in self.peers())
        return min((x for x in figures if not isnan(x)), default=nan)

    def failed(self, who: str = "cpu") -> bool:
        chosen = [r for backend, r in self.results.items() if who in (backend, PEERS.get(backend))]
        return bool(chosen) and all(r.get("status") == "failed" for r in chosen)

    @property
    def speed_up(self) -> float:
        return self.best_of_peers() / self.figure()

    @property
    def misses(self) -> bool:
        return self.failed() or self.speed_up < self.figure("target")


def read_cases(path: Path) -> dict[str, Case]:
    """Of one run of gradplan-bench, or of the record. Cases that `cpu` did not run are left out."""
    file = json.loads(path.read_text(encoding="utf-8-sig"))
    if file.get("version", 1) != 1:
        raise ValueError(f"it has format version {file['version']}, and only 1 is known")
    if file.get("small"):
        raise ValueError("its cases ran at reduced sizes")
    runs = file.get("runs") or [file["system"] | {"checked": file.get("checked", True)}]
    cases: dict[str, Case] = {}
    for result in file["results"]:
        if result.get("status") == "failed" or 0 < (result.get("median_us") or 0) < inf:
            case = cases.setdefault(
                result["name"], Case(result["name"], runs[result.get("run", 0)])
            )
            case.results[result["backend"]] = result
    return {name: case for name, case in cases.items() if "cpu" in case.results}


def select(cases: dict[str, Case], patterns: str) -> list[Case]:
    """Those that match one of the shell patterns, but none that starts with `!`."""
    words = patterns.split()

    def matches(name: str, sign: str) -> bool:
        return any(
            fnmatchcase(sign + name, word) for word in words if (word[0] == "!") == bool(sign)
        )

    return [case for name, case in cases.items() if matches(name, "") and not matches(name, "!")]


class Standing(NamedTuple):
    title: str
    anchor: str  # in performance.md
    cases: list[Case]

    @property
    def speed_ups(self) -> list[float]:
        return [case.speed_up for case in self.cases if not isnan(case.speed_up)]

    @property
    def mean(self) -> float:
        return geometric_mean(self.speed_ups)

    @property
    def peers(self) -> list[str]:
        return list(dict.fromkeys(peer for case in self.cases for peer in case.peers()))


WORKLOADS = [
    ("Training by TrainStep", "pytorch-models", "train/* !*/tiny-mlp !*/resnet50"),
    ("Training by torch.compile", "pytorch-models", "compile/* !*/tiny-mlp"),
    ("JAX programs", "jax-programs", "jax/*"),
    ("ONNX models in f32", "onnx-models", "onnx/* !*/int8-*"),
    ("A quantized ResNet-50", "onnx-models", "onnx/int8-*"),
    ("Serving in f32, warm", "serving-at-changing-sizes", "serve/minilm-again serve/wh*-again"),
    (
        "Serving speech and int8, warm",
        "serving-at-changing-sizes",
        "serve/*-again !*/minilm-* !*/whisper-*",
    ),
    ("Serving from a cold start", "serving-at-changing-sizes", "serve/*-first"),
    ("Quantized Llamas: prompts", "language-models", "llm/*-prompt"),
    ("Quantized Llamas: decoding", "language-models", "llm/*-decode"),
    ("Quantized Llamas: after 2,048 tokens", "language-models", "llm/*-long"),
    ("Quantized Llamas: the first token", "language-models", "llm/*-first"),
    ("Models written in C", "models-and-ops-in-c", "model/*"),
]


def standings(cases: dict[str, Case]) -> list[Standing]:
    """Of the workloads that were timed beside a peer."""
    every = (Standing(title, anchor, select(cases, which)) for title, anchor, which in WORKLOADS)
    return [standing for standing in every if standing.speed_ups]
