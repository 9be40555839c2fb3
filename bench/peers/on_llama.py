"""Generates on llama.cpp, through its C API, as ../worker/generate.h says."""

import ctypes
import time
from typing import Any

import llama_cpp as llama
import numpy as np
from process import status_bytes

Json = dict[str, Any]


def start(backend: str, cached: bool) -> Json:
    return {"llama-cpp-python": llama.__version__}


class Session:
    def __init__(self, path: str, tokens: int, threads: int, flash: bool) -> None:
        llama.llama_backend_init()
        self.model = llama.llama_model_load_from_file(
            path.encode(), llama.llama_model_default_params()
        )
        if not self.model:
            raise OSError(f"llama.cpp cannot open {path}")
        options = llama.llama_context_default_params()
        options.n_ctx, options.n_seq_max, options.kv_unified = tokens, 2, True
        options.n_threads = options.n_threads_batch = threads
        options.flash_attn_type = int(flash)
        self.context = llama.llama_init_from_model(self.model, options)
        self.memory = llama.llama_get_memory(self.context)
        self.vocabulary = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(self.model))

    def read(self, tokens: list[int]) -> Any:
        """Gives the logits after them."""
        array = (llama.llama_token * len(tokens))(*tokens)
        if llama.llama_decode(self.context, llama.llama_batch_get_one(array, len(tokens))):
            raise RuntimeError("llama_decode failed")
        logits = llama.llama_get_logits_ith(self.context, -1)
        return np.ctypeslib.as_array(logits, (self.vocabulary,))

    def repeat_past(self, length: int, total: int) -> None:
        """Fills the cache with copies of the `length` tokens that it has, to save reading more."""
        size = llama.llama_state_seq_get_size(self.context, 0)
        saved = (ctypes.c_uint8 * size)()
        llama.llama_state_seq_get_data(self.context, saved, size, 0)
        for at in range(length, total, length):
            llama.llama_state_seq_set_data(self.context, saved, size, 1)
            llama.llama_memory_seq_add(self.memory, 1, -1, -1, at)
            llama.llama_memory_seq_cp(self.memory, 1, 0, -1, -1)
        llama.llama_memory_seq_rm(self.memory, 1, -1, -1)
        assert llama.llama_memory_seq_pos_max(self.memory, 0) == total - 1

    def token_bytes(self) -> int:
        width = llama.llama_model_n_embd(self.model) // llama.llama_model_n_head(self.model)
        heads = llama.llama_model_n_layer(self.model) * llama.llama_model_n_head_kv(self.model)
        return int(4 * heads * width)


def generate(request: Json, flash: bool) -> Json:
    reply: Json = {"python": status_bytes("VmRSS:"), "prompt": [], "decode": []}
    prompt = [(3 + 7 * i) % 256 for i in range(request["prompt"])]
    total = request["past"] + request["tokens"]
    began = time.perf_counter()
    session = Session(request["model"], total + 1, request["threads"], flash)
    reply["logits"] = session.read(prompt[: request["first"]])[:256].tolist()
    reply["first"] = [time.perf_counter() - began]
    for _ in range(request["repeats"]):
        llama.llama_memory_clear(session.memory, False)
        began = time.perf_counter()
        token = int(session.read(prompt).argmax())
        reply["prompt"].append(time.perf_counter() - began)
        if request["past"] > len(prompt):
            session.repeat_past(len(prompt), request["past"])
            session.read([token])  # which also turns the copied keys to their positions
        for _ in range(request["tokens"]):
            began = time.perf_counter()
            token = int(session.read([token]).argmax())
            reply["decode"].append(time.perf_counter() - began)
    return reply | {"peak": status_bytes("VmHWM:"), "cache": total * session.token_bytes()}
