"""Checks tokenizers and chats on the published vocabularies and templates in llama.cpp's sources.

usage: PYTHONPATH=build/python python llama_cpp_text.py LLAMA_CPP/models
"""

import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "frontend" / "python" / "llm"))
from test_chat import TURNS
from test_tokenizer import save_folder, trained
from text_binding import Tokenizer, rendered

VOCABULARIES = ["llama-spm", "llama-bpe", "qwen2", "gpt-2"]
TEMPLATES = [
    "Qwen-Qwen2.5-7B-Instruct",
    "Qwen-Qwen3-0.6B",
    "deepseek-ai-DeepSeek-R1-Distill-Llama-8B",
    "meta-llama-Llama-3.1-8B-Instruct",
    "meta-llama-Llama-3.2-3B-Instruct",
    "meta-llama-Llama-3.3-70B-Instruct",
    "mistralai-Mistral-Nemo-Instruct-2407",
]


def check_vocabulary(path):
    """Beside it are texts, and the tokens that transformers gave for them."""
    ours = Tokenizer(path)
    texts = Path(f"{path}.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
    for text, line in zip(texts, Path(f"{path}.out").read_text().splitlines(), strict=True):
        assert ours.encode(text, no_start=True) == [int(word) for word in line.split()], text
    print(f"{path.name}: {len(texts)} texts agree")


def check_template(path, folder):
    theirs, template = trained("gpt-2"), path.read_text()
    ours = Tokenizer(save_folder(theirs, folder, chat_template=template))
    thought = {"role": "assistant", "content": "<think>\nHm.\n</think>\n\nNo."}
    chats = [TURNS[:2], TURNS[:4], TURNS[1:2], TURNS[1:], [TURNS[1], thought, TURNS[3]]]
    if (
        "DeepSeek" not in path.name
    ):  # which drops even the last reasoning, where we keep it to learn
        chats.append([*chats[-1], thought])
    for messages in chats:
        text = theirs.decode(ours.chat(messages)[0], skip_special_tokens=False)
        expected = rendered(template, messages, "<s>", "</s>")
        assert text == expected, (text, expected)
    print(f"{path.name}: {len(chats)} chats agree")


if __name__ == "__main__":
    models = Path(sys.argv[1])
    for name in VOCABULARIES:
        check_vocabulary(models / f"ggml-vocab-{name}.gguf")
    with tempfile.TemporaryDirectory() as scratch:
        for name in TEMPLATES:
            check_template(models / "templates" / f"{name}.jinja", Path(scratch))
