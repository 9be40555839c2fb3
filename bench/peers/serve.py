"""Serves a published model on ONNX Runtime or OpenVINO, as ../worker/serve.h says. PyTorch stays
out of the process, whose memory is measured."""

import time
from pathlib import Path

from process import status_bytes
from protocol import DEVICE, Array, Json, Tensors, write_tensors
from safetensors.numpy import load_file
from sessions import library, open_session

PRESENT, PAST = "present.", "past_key_values."


def read_requests(request: Json) -> list[Tensors]:
    inputs: list[Tensors] = [{} for _ in range(request["requests"])]
    for key, array in load_file(request["data"]).items():
        number, _, name = key.partition("/")
        inputs[int(number)][name] = array
    return inputs


def serve(backend: str, request: Json) -> Json:
    if DEVICE != "cpu":
        return {"skip": "it is only set up for the CPU"}
    reply: Json = {"python": status_bytes("VmRSS:"), "resident": []}
    library(backend)

    inputs = read_requests(request)
    start = time.perf_counter()
    names, run = open_session(backend, Path(request["model"]), request["threads"])
    reply["opening"] = time.perf_counter() - start

    carried = {i: PAST + y.removeprefix(PRESENT) for i, y in enumerate(names) if PRESENT in y}
    checked: dict[int, Array] = {}
    feeds: Tensors = {}
    for which in ("first", "again")[: request["passes"]]:
        reply[which] = []
        for number, given in enumerate(inputs):
            if request["only_checked"] and number not in request["checked"]:
                continue
            feeds |= given
            start = time.perf_counter()
            outputs = run(feeds)
            feeds |= {name: outputs[i] for i, name in carried.items()}
            reply[which].append(time.perf_counter() - start)
            if which == "first":
                reply["resident"].append(status_bytes("VmRSS:"))
            if number in request["checked"]:
                checked[number] = outputs[0].copy()
    reply["peak"] = status_bytes("VmHWM:")
    write_tensors(request["path"], (("output", str(number), y) for number, y in checked.items()))
    return reply
