"""Exports for AArch64, run under qemu on libgradplan_rt alone and held to jax.jit."""

import runpy
import shutil
import subprocess
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from agreement import assert_close

import gradplan
from gradplan.jax import jit

pytestmark = pytest.mark.slow

# The test frontend.export.build_for_aarch64 makes it.
PLAYER = gradplan.paths.PREFIX.parents[1] / "tests/aarch64/player"
WORKLOADS = runpy.run_path(Path(__file__).parents[4] / "bench/peers/jax_programs.py")["PROGRAMS"]


def play(folder, f, *args):
    """The player's exit status and message. It leaves the bytes of two runs' results in `out`."""
    if not (shutil.which("qemu-aarch64") and PLAYER.exists()):
        pytest.skip("it needs qemu-user, and the runtime built for AArch64")
    jit(f).export(folder / "f.o", *args, cpu="aarch64")
    (folder / "in").write_bytes(b"".join(np.asarray(x).tobytes() for x in jax.tree.leaves(args)))
    link = "aarch64-linux-gnu-gcc", "-shared", "f.o", "-o", "f.so"
    subprocess.run(link, cwd=folder, check=True)
    emulator = "qemu-aarch64", "-cpu", "cortex-a53", "-L", "/usr/aarch64-linux-gnu"
    command = *emulator, PLAYER, "./f.so", "f", "in", "out"
    done = subprocess.run(command, cwd=folder, check=False, capture_output=True, text=True)
    return done.returncode, done.stdout


def assert_plays_alike(folder, f, *args):
    assert play(folder, f, *args) == (0, "")
    expected = jax.tree.leaves(jax.jit(f)(*args))
    with (folder / "out").open("rb") as out:
        for y in 2 * expected:
            x = np.frombuffer(out.read(y.nbytes), y.dtype).reshape(y.shape)
            assert_close(x, np.asarray(y), 1e-7 if y.itemsize > 4 else None)
        assert not out.read()


@pytest.mark.parametrize("name", ["diffrax_tsit5", "fft_sort", "gp_likelihood", "numpyro_grad"])
def test_a_workload(tmp_path, name):
    f, args = WORKLOADS[name]()
    assert_plays_alike(tmp_path, f, *args)


def test_random_bits_complex_numbers_and_stray_indices(tmp_path):
    def f(key, z, at):
        noise = jax.random.normal(key, z.shape, np.float32)
        return jax.random.bits(key, (9,)), noise, jnp.exp(z).at[at].add(z[at]), at.astype(np.int8)

    z = np.linspace(-1, 2, 7) * (1 + 2j)
    assert_plays_alike(tmp_path, f, jax.random.PRNGKey(3), z, np.array([1, -9, 300, 1, -1]))


def test_a_solve_that_fails_says_why(tmp_path):
    solve, (rates, start) = WORKLOADS["diffrax_tsit5"]()
    status, message = play(tmp_path, solve, 1e4 * rates, start)
    assert status != 0
    assert "maximum number of solver steps" in message
