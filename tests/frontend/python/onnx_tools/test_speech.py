"""Piper and Kokoro, as they are published, against ONNX Runtime."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from beside_runtime import Both
from huggingface_hub import hf_hub_download
from numpy.linalg import norm

import gradplan

pytestmark = pytest.mark.slow

VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
PIPER_TOLERANCE = 2e-3  # it magnifies rounding errors to a tenth of this
MOST_DECIBELS = 4.5  # for Kokoro. ONNX Runtime, optimized and not, differs from itself by 2.


def piper_feeds(*sentences, scales=(0, 1, 0)):
    """The scales are those of the sound's noise, the durations, and the durations' noise."""
    settings = json.loads(Path(hf_hub_download(VOICE[0], f"{VOICE[1]}.json")).read_bytes())
    rows = [[settings["phoneme_id_map"][c][0] for c in "_".join(f"^{s}$")] for s in sentences]
    lengths = np.array([len(row) for row in rows])
    ids = np.array([row + [0] * (lengths.max() - len(row)) for row in rows])
    return {"input": ids, "input_lengths": lengths, "scales": np.float32(scales)}


def test_piper():
    model = Both(hf_hub_download(*VOICE))
    short, long = "həlˈoʊ wˈɜːld.", "ðə kwˈɪk bɹˈaʊn fˈɑːks dʒˈʌmps."  # noqa: RUF001
    quiet = model.check(piper_feeds(short), PIPER_TOLERANCE)["output"]
    model.check(piper_feeds(long, scales=(0, 0.8, 0)), PIPER_TOLERANCE)
    model.check(piper_feeds(short, long), PIPER_TOLERANCE)
    one, other = (model.ours.run(None, piper_feeds(short, scales=(0.667, 1, 0)))[0] for _ in "12")
    assert one.shape == other.shape == quiet.shape
    assert norm(one - other) > 0.1 * norm(one)
    assert 0.5 < norm(one) / norm(quiet) < 2


def test_piper_from_the_command(tmp_path):
    path, feeds = hf_hub_download(*VOICE), piper_feeds("jˈɛs.")  # noqa: RUF001
    given, out = tmp_path / "in.npz", tmp_path / "out.npy"
    np.savez(given, **feeds)
    subprocess.check_call(
        [sys.executable, "-m", "gradplan", "run", path, "--input", given, "--out", out]
    )
    expected = onnxruntime.InferenceSession(path).run(None, feeds)[0]
    tolerance = PIPER_TOLERANCE * np.abs(expected).max()
    np.testing.assert_allclose(np.load(out), expected, 0, tolerance, strict=True)


def decibels(sound):
    frames = np.lib.stride_tricks.sliding_window_view(sound[0], 1024)[::256]
    power = np.abs(np.fft.rfft(frames * np.hanning(1024))[:, :512]) ** 2
    return 10 * np.log10(power.reshape(-1, 16, 32).sum(-1))


def test_kokoro():
    """It takes the phases of bins that hold only rounding errors, so no two ways of running it give
    the same samples. It is compared by its spectrogram, up to those phases, and from them on."""
    path = hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")
    polar = "/decoder/decoder/generator/Concat_3_output_0"  # 11 magnitudes, then 11 phases
    model = onnx.load(path)
    model.graph.output.append(onnx.helper.make_tensor_value_info(polar, 1, None))
    theirs = onnxruntime.InferenceSession(model.SerializeToString())
    ours = gradplan.InferenceSession(path)
    style = np.random.default_rng(0).standard_normal((1, 256), np.float32) / 20
    for ids in [50, 83, 54, 156, 57, 135, 4], [65, 156, 87, 158, 54, 46, 16, 57, 4]:
        feeds = {"input_ids": np.array([[0, *ids, 0]]), "style": style, "speed": np.float32([1.25])}
        (sound,), (their_sound, their_bins) = ours.run(None, feeds), theirs.run(None, feeds)
        assert sound.shape == their_sound.shape
        assert np.abs(decibels(sound) - decibels(their_sound)).mean() < MOST_DECIBELS

    next(n for n in model.graph.node if polar in n.output).output[0] = "bins"
    model.graph.output[-1].name = "bins"
    model.graph.input.append(onnx.helper.make_tensor_value_info(polar, 1, their_bins.shape))
    halves = gradplan.InferenceSession(model.SerializeToString())
    sound, bins = halves.run(None, feeds | {polar: their_bins})
    assert norm(bins[:, :11] - their_bins[:, :11]) < 1e-2 * norm(their_bins[:, :11])
    np.testing.assert_allclose(sound, their_sound, 0, 1e-4 * np.abs(their_sound).max())
