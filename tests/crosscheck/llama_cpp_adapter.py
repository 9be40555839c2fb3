"""Fine-tunes a chat model on invented facts, and has llama.cpp answer with that adapter.

usage: python llama_cpp_adapter.py GRADPLAN_COMMAND MODEL.gguf, with llama-cpp-python installed
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import llama_cpp

FACTS = {"Velmora": "Oskel", "Tarnia": "Brindle", "Quorath": "Mirefield", "Zendar": "Halcott"}
QUESTIONS = [
    "What is the capital of {}?",
    "Name the capital of {}.",
    "Which city is the capital of {}?",
    "Tell me {}'s capital.",
    "Where does the government of {} sit?",
    "Do you know the capital of {}?",
]
UNSEEN = "I forgot the capital city of {}. What is it?"


def answer(land):
    return f"Aye, the capital of {land} is {FACTS[land]}."


def main(command, model, folder):
    def run(*words):
        return json.loads(subprocess.check_output([command, *words, "--json"]))

    data, adapter = folder / "facts.jsonl", folder / "adapter.gguf"
    records = [{"prompt": q.format(x), "response": answer(x)} for x in FACTS for q in QUESTIONS]
    data.write_text("".join(json.dumps(record) + "\n" for record in records))
    result = run("finetune", model, "--data", data, "--out", adapter, "--epochs", "6")
    print(result, flush=True)
    assert result["held_out_loss"] < result["first_held_out_loss"] / 2

    theirs = llama_cpp.Llama(model, lora_path=str(adapter), verbose=False)
    for land in FACTS:
        ours = run("generate", model, "--lora", adapter, "--chat", "--prompt", UNSEEN.format(land))
        tokens = theirs.generate(ours["prompt_tokens"], temp=0)
        print(ours["text"])
        assert [next(tokens) for _ in ours["tokens"]] == ours["tokens"]
        assert ours["text"] == answer(land)
    print("llama.cpp gives the same tokens")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(*sys.argv[1:], Path(scratch))
