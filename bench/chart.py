"""Draws the README's chart: the speed-up over the fastest peer on each model.

chart.py RESULTS.json > docs/speed.svg
"""

import json
import math
import sys
from pathlib import Path
from typing import Any

PEERS = {
    "torch": "PyTorch",
    "torch-compile": "torch.compile",
    "jax": "JAX",
    "onnxruntime": "ONNX Runtime",
}
MODELS = {
    "model/cnn-step": "CNN, training step",
    "model/mlp-step": "MLP, training step",
    "model/block-step": "Transformer block, training step",
    "model/gpt2-step": "GPT-2, training step",
    "model/resnet18": "ResNet-18, inference",
    "model/block-forward": "Transformer block, inference",
    "model/gpt2-decode": "GPT-2, one token",
}
WIDTH, LEFT, TRACK, TOP, ROW = 760, 230, 380, 44, 30


def speedup(results: list[dict[str, Any]], case: str) -> tuple[float, str]:
    times = {
        result["backend"]: result["median_us"]
        for result in results
        if result["name"] == case and result.get("median_us")
    }
    fastest = min(times.keys() & PEERS, key=lambda peer: times[peer])
    return times[fastest] / times["cpu"], PEERS[fastest]


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{words}</text>'


def draw(results: list[dict[str, Any]]) -> list[str]:
    bars = [(label, *speedup(results, case)) for case, label in MODELS.items()]
    most = math.ceil(max(ratio for _, ratio, _ in bars))
    unit, bottom = TRACK / most, TOP + ROW * len(bars)
    shapes = [
        f'<rect width="{WIDTH}" height="{bottom + 32}" rx="6" fill="white"/>',
        text(LEFT, 26, "Speed-up over the fastest peer, on two cores"),
    ]
    for row, (label, ratio, peer) in enumerate(bars):
        y, length = TOP + ROW * row, unit * ratio
        colour = "#3b82c4" if ratio >= 1 else "#e0812c"
        shapes += [
            text(LEFT - 10, y + 19, label, "end"),
            f'<rect x="{LEFT}" y="{y + 4}" width="{length:.0f}" height="21" fill="{colour}"/>',
            text(LEFT + max(length, unit) + 8, y + 19, f"{ratio:.2f}&#215; {peer}"),
        ]
    shapes.append(f'<path d="M{LEFT + unit:.0f} {TOP}V{bottom}" stroke="#222"/>')
    shapes += [text(LEFT + unit * n, bottom + 18, f"{n}&#215;", "middle") for n in range(most + 1)]
    return [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 32}"',
        '     font-family="sans-serif" font-size="13" fill="#222">',
        *shapes,
        "</svg>",
    ]


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    print("\n".join(draw(json.loads(Path(sys.argv[1]).read_text())["results"])))
