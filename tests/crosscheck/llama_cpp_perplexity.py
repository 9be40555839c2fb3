"""Holds the perplexity of a quantized SmolLM2 to 1% of llama.cpp's on the same file.

usage: PYTHONPATH=build/python python llama_cpp_perplexity.py FOLDER [MIX...]

It needs bench/peers/llama.txt installed. llama.cpp quantizes the model into FOLDER, in each mix,
such as q5_k_m. The text is the start of Python's language reference.
"""

import ctypes
import sys
from pathlib import Path
from pydoc_data.topics import topics

import gguf
import llama_cpp
import numpy as np
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

sys.path.append(str(Path(__file__).parents[1] / "frontend" / "python" / "llm"))
from library import Model
from to_gguf import convert

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MIXES = ["q4_0", "q4_k_m", "q8_0"]
WINDOWS, LENGTH = 8, 256


def quantized(source, folder, mix):
    whole, path = folder / "smollm2-f16.gguf", folder / f"smollm2-{mix}.gguf"
    if not whole.exists():
        convert(source, whole, gguf.GGMLQuantizationType.F16)
    if not path.exists():
        options = llama_cpp.llama_model_quantize_default_params()
        options.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{mix.upper()}")
        assert not llama_cpp.llama_model_quantize(bytes(whole), bytes(path), ctypes.byref(options))
    return path


def surprise(logits, window):
    """The mean negative log probability of each token but the first."""
    shifted = logits[:-1] - logits[:-1].max(1, keepdims=True)
    chosen = shifted[np.arange(len(shifted)), window[1:]]
    return float(np.mean(np.log(np.exp(shifted).sum(1)) - chosen))


def perplexity(logits_of, windows):
    return np.exp(np.mean([surprise(logits_of(window), window) for window in windows]))


def check(path, windows):
    theirs = llama_cpp.Llama(
        str(path),
        n_ctx=LENGTH,
        logits_all=True,
        n_threads=1,
        n_threads_batch=1,
        verbose=False,
    )

    def their_logits(window):
        theirs.reset()
        theirs.eval(window)
        return theirs.scores[: len(window)]

    expected = perplexity(their_logits, windows)
    actual = perplexity(Model(path, theirs.n_vocab()).logits, windows)
    print(f"{path.name}: {actual:.3f}; llama.cpp {expected:.3f}; {actual / expected - 1:+.2%}")
    return abs(actual / expected - 1) < 0.01


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    source = Path(snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"]))
    text = " ".join("".join(topics[name] for name in sorted(topics)[:9]).split())
    ids = Tokenizer.from_file(str(source / "tokenizer.json")).encode(text).ids
    windows = np.reshape(ids[: WINDOWS * LENGTH], (WINDOWS, LENGTH)).tolist()
    paths = [quantized(source, Path(sys.argv[1]), mix) for mix in sys.argv[2:] or MIXES]
    sys.exit([check(path, windows) for path in paths].count(False))
