"""Runs the GPT-2 and ResNet-18 examples on the hub's weights, against transformers and timm.

Needs torch, transformers, timm, safetensors and huggingface_hub, and Debian's Fashion-MNIST.
"""

import argparse
import gzip
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import timm
import torch
import transformers
from agreement import agrees
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from torch.nn import functional

GPT2 = "openai-community/gpt2"
RESNET = "timm/resnet18.a1_in1k"
PROMPT = "Zoë's café opened in 1987;  they're proud of it.\n\n\"Why?\" 東京 🙂 The reason is"
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")


def folder_with(model, *names):
    paths = [hf_hub_download(model, name) for name in names]
    return Path(paths[0]).parent


def holds(name, good):
    print(f"{'ok  ' if good else 'FAIL'} {name}", flush=True)
    return good


def output_and_memory(command):
    """What the command prints, and its peak resident megabytes."""
    process = subprocess.Popen(command, stdout=subprocess.PIPE)
    text = process.stdout.read().decode(errors="replace")
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, f"{command[0]} failed"
    return text, usage.ru_maxrss / 1024


def check_gpt2(examples, scratch):
    command = [examples / "gpt2", folder_with(GPT2, "model.safetensors", "tokenizer.json"), PROMPT]
    greedy, one = output_and_memory([*command, "--tokens", "24", "--logits", scratch / "l.npy"])
    sampling = ["--temperature", "0.8", "--top-k", "5", "--top-p", "0.9", "--tokens", "8"]
    sampled, eight = output_and_memory([*command, *sampling, "--decodes", "8"])
    texts = [text.removesuffix("\n") for text in sampled.split("---\n")]

    tokenizer = transformers.AutoTokenizer.from_pretrained(GPT2)
    model = transformers.AutoModelForCausalLM.from_pretrained(GPT2)
    tokens = tokenizer(PROMPT, return_tensors="pt").input_ids
    expected = tokenizer.decode(model.generate(tokens, max_new_tokens=24, do_sample=False)[0])
    logits = model(tokens).logits[:, -1].detach()
    allowed = transformers.TopPLogitsWarper(0.9)(
        tokens, transformers.TopKLogitsWarper(5)(tokens, logits / 0.8)
    )
    starts = tuple(PROMPT + tokenizer.decode(t) for t in allowed[0].isfinite().nonzero())
    return [
        agrees("gpt2 logits", np.load(scratch / "l.npy"), logits[0]),
        holds(f"gpt2 greedy text {greedy[len(PROMPT) :]!r}", greedy == expected + "\n"),
        holds("gpt2 draws only allowed tokens", all(text.startswith(starts) for text in texts)),
        holds("gpt2 decodes differ", len(texts) == 8 and len(set(texts)) > 4),
        holds(f"gpt2 takes {one:.0f} MB for one decode, {eight:.0f} for eight", eight < one + 250),
    ]


def fashion_mnist(count, side):
    def read(name, header):
        return np.frombuffer(gzip.decompress((FASHION_MNIST / name).read_bytes()), np.uint8)[
            header:
        ]

    small = torch.tensor(read("t10k-images-idx3-ubyte.gz", 16)).view(-1, 1, 28, 28)[:count]
    images = functional.interpolate(small, size=side).expand(-1, 3, -1, -1).permute(0, 2, 3, 1)
    return images.contiguous(), torch.tensor(read("t10k-labels-idx1-ubyte.gz", 8)[:count]).long()


def check_resnet18(examples, scratch):
    images, labels = fashion_mnist(128, 96)
    np.savez(scratch / "data.npz", images=images.numpy(), labels=labels.numpy())
    files = [scratch / name for name in ("data.npz", "head.safetensors", "logits.npz")]
    subprocess.run(
        [examples / "resnet18", folder_with(RESNET, "model.safetensors"), *files], check=True
    )

    model = timm.create_model(f"hf_hub:{RESNET}", pretrained=True).eval().requires_grad_(False)
    mean, deviation = (torch.tensor(model.pretrained_cfg[key]) for key in ("mean", "std"))
    x = ((images / 255 - mean) / deviation).permute(0, 3, 1, 2)
    features = model.forward_head(model.forward_features(x), pre_logits=True).split(16)
    head = torch.nn.Linear(512, 10)
    for parameter in head.parameters():
        torch.nn.init.zeros_(parameter)
    optimizer = torch.optim.SGD(head.parameters(), 0.05, momentum=0.9)
    for batch, wanted in 3 * list(zip(features, labels.split(16), strict=True))[:-1]:
        optimizer.zero_grad()
        functional.cross_entropy(head(batch), wanted).backward()
        optimizer.step()
    logits = np.load(files[2])
    return [
        agrees("resnet18 ImageNet logits", logits["imagenet"], model.fc(features[-1])),
        agrees("resnet18 trained head", load_file(files[1])["head.weight"], head.weight.detach()),
        agrees("resnet18 new logits", logits["head"], head(features[-1]).detach()),
    ]


def main():
    checks = {"gpt2": check_gpt2, "resnet18": check_resnet18}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(checks)}; default both")
    parser.add_argument("--examples", type=Path, default=Path("build/bin"))
    args = parser.parse_args()
    verdicts = []
    with tempfile.TemporaryDirectory() as scratch:
        for name in args.names or checks:
            verdicts += checks[name](args.examples, Path(scratch))
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
