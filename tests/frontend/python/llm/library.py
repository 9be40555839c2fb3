"""libgradplan_llm from the build folder, through ctypes."""

import ctypes as C
from pathlib import Path

import numpy as np
import pytest

import gradplan

BUILD = Path(gradplan.__file__).parents[2]
if not (BUILD / "libgradplan_llm.so").exists():
    pytest.skip("libgradplan_llm is not built", allow_module_level=True)
lib = C.CDLL(str(BUILD / "libgradplan_llm.so"))
lib.plan_llm_open.restype = C.c_void_p
INTERPRETED, ON_TOKEN = 1, C.CFUNCTYPE(C.c_bool, C.c_void_p, C.c_size_t, C.c_int32)


def struct(reserved, **fields):
    members = [*fields.items(), ("reserved", C.c_uint64 * reserved)]
    return type("struct", (C.Structure,), {"_fields_": members})


Error = struct(4, code=C.c_uint32, message=C.c_char * 476)
Lowering = struct(18, backend=C.c_uint32)
Options = struct(8, plan=Lowering, adapter=C.c_char_p, float_activations=C.c_bool)
Sampling = struct(8, temperature=C.c_double, top_k=C.c_int64, top_p=C.c_double, seed=C.c_uint64)
Ids, Size = C.POINTER(C.c_int32), C.c_size_t
Sequence = struct(4, prompt=Ids, length=Size, tokens=Ids, room=Size, count=Size, stopped=C.c_bool)
Generating = struct(
    8,
    sampling=Sampling,
    beams=C.c_int64,
    tokenizer=C.c_void_p,
    stop_tokens=Ids,
    stop_count=Size,
    on_token=ON_TOKEN,
    context=C.c_void_p,
)


def ids(tokens):
    return (C.c_int32 * len(tokens))(*tokens)


def call(function, *args):
    error = Error()
    result = function(*args, C.byref(error))
    if error.code:
        raise RuntimeError(error.message.decode())
    return result


class Model:
    def __init__(self, path, vocabulary, backend=0, adapter=None, float_activations=False):
        options = Options(Lowering(backend), adapter and bytes(adapter), float_activations)
        self.vocabulary, self.handle = vocabulary, None
        self.handle = C.c_void_p(call(lib.plan_llm_open, bytes(path), C.byref(options)))

    def __del__(self):
        lib.plan_llm_free(self.handle)

    def logits(self, tokens):
        out = np.empty((len(tokens), self.vocabulary), np.float32)
        call(lib.plan_llm_logits, self.handle, ids(tokens), Size(len(tokens)), out.ctypes)
        return out

    def generate(self, prompts, count, stops=(), **options):
        sequences = (Sequence * len(prompts))(
            *(Sequence(ids(prompt), len(prompt), ids([0] * count), count) for prompt in prompts)
        )
        how = Generating(stop_tokens=ids(stops), stop_count=len(stops), **options)
        call(lib.plan_llm_generate, self.handle, sequences, Size(len(prompts)), C.byref(how))
        return [sequence.tokens[: sequence.count] for sequence in sequences]
