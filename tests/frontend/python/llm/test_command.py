"""gradplan generate and the suite llm, on a tiny quantized model with random weights."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from library import BUILD, INTERPRETED, Model

sys.path.append(str(Path(__file__).parents[4] / "bench" / "peers"))
import make_gguf

BACKEND = "cuda" if "TEST_CUDA" in os.environ else "cpu"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "tiny-q4_0.gguf"
    make_gguf.fetch(path.stem, path)
    return path


def generate(model, *arguments, status=0):
    command = [BUILD / "bin/gradplan", "generate", model, "--backend", BACKEND, *arguments]
    done = subprocess.run(command, capture_output=True)
    assert done.returncode == status, done.stderr
    return (done.stderr if status else done.stdout).decode()


# Rounding to int8 magnifies small differences, so a token may be a near tie.
def test_a_batch_takes_the_interpreters_likeliest_tokens(model):
    lines = generate(model, "--prompt", "añ", "--prompt", "xyz", "--tokens", "4", "--json")
    judge = Model(model, make_gguf.SHAPES["tiny"].vocabulary, INTERPRETED)
    results = [json.loads(line) for line in lines.split("\n")[:-1]]
    assert [len(result["tokens"]) for result in results] == [4, 4]
    for result in results:
        logits = judge.logits(result["prompt_tokens"] + result["tokens"][:-1])[-4:]
        assert (logits[range(4), result["tokens"]] > logits.max(1) - 0.1).all()
        assert min(result["load_ms"], result["prompt_ms"], result["decode_ms"]) > 0


def test_the_streamed_text_is_that_of_json(model):
    arguments = ["--prompt", "a", "--tokens", "12", "--temperature", "3", "--seed", "5"]
    text = json.loads(generate(model, *arguments, "--json"))["text"]
    assert len(text) >= 6
    assert generate(model, *arguments) == text + "\n"


def test_a_prompt_may_start_with_dashes(model):
    arguments = ["--prompt", "-- a", "--prompt=-- a", "--tokens", "0", "--json"]
    apart, joined = map(json.loads, generate(model, *arguments).splitlines())
    assert apart["prompt_tokens"] == joined["prompt_tokens"]
    assert "--prompt needs TEXT" in generate(model, "--prompt", "--chat", status=2)


def test_what_cannot_be_done_is_named(model, tmp_path):
    assert "context holds 4096" in generate(model, "--prompt", "a" * 5000, status=1)
    assert "chat template" in generate(model, "--prompt", "a", "--chat", status=3)
    (tmp_path / "cut.gguf").write_bytes(model.read_bytes()[:-1000])
    assert "cut.gguf" in generate(tmp_path / "cut.gguf", "--prompt", "a", status=1)


def test_the_suite_checks_and_times_a_model(model, tmp_path):
    command = [BUILD / "bin/gradplan-bench", "run", "-b", "llm/135m-q4_0-decode", "--small"]
    command += ["-B", "interp", BACKEND, "--rounds", "1", "--json", tmp_path / "a.json"]
    environment = os.environ | {"GRADPLAN_BENCH_MODELS": str(model.parent)}
    subprocess.run(command, env=environment, check=True)
    results = json.loads((tmp_path / "a.json").read_text())["results"]
    assert [result["file_bytes"] for result in results] == [model.stat().st_size] * 2
    assert all(result["median_us"] > 0 for result in results)
