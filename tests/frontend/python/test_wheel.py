"""The wheel that `./dev wheel` builds, installed in a new environment outside the checkout."""

import os
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).resolve().parents[3]
MODEL = """
import onnx
text = '<ir_version: 10, opset_import: ["": 18]> m (float[n] x) => (float[n] y) { y = Mul(x, x) }'
onnx.save(onnx.parser.parse_model(text), "square.onnx")
"""
PROGRAM = """
#include "square.h"
#include <gradplan.h>
int main(void) {
  float x[] = {2, 3}, y[2];
  plan_t *plan = plan_from_export(&square, NULL, 0, NULL, NULL);
  plan_feed feed = plan_feed_of("x", PLAN_F32, PLAN_SHAPE(2), x);
  plan_fetch fetch = plan_fetch_of("y", PLAN_F32, PLAN_SHAPE(2), y);
  return plan_run(plan, NULL, &feed, 1, &fetch, 1, NULL) != PLAN_OK || y[1] != 9;
}
"""
SESSION = """
import gradplan
assert gradplan.InferenceSession("square.onnx").run(None, {"x": [2, 3]})[0].tolist() == [4, 9]
assert "libLLVM" not in open("/proc/self/maps").read()
"""
BESIDE_OTHER_LLVMS = """
import site, sys
site.addsitedir(sys.argv[1])
import jax, torch, triton
assert jax.jit(lambda x: x * 2)(2.0) == 4
x = torch.ones(3, requires_grad=True)
torch.compile(lambda x: x @ x, backend="gradplan", options={"fallback": False})(x).backward()
assert x.grad.tolist() == [2, 2, 2] and jax.jit(lambda x: x * 3)(2.0) == 6

import gradplan.jax, gradplan.torch
slope = gradplan.jax.jit(jax.grad(lambda x: x**3))
assert all(slope(2.0) == 12 for _ in range(40)) and slope._is_hot
slope.export("slope.o", 2.0, cpu="aarch64")
slope.save("slope.plan", 2.0)
model = torch.nn.Linear(3, 1, bias=False)
before = model.weight.detach().clone()
step = gradplan.torch.TrainStep(lambda x: model(x).sum(), torch.optim.SGD(model.parameters(), lr=1))
step(torch.ones(1, 3))
torch.testing.assert_close(model.weight, before - 1)
"""


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """GRADPLAN_WHEEL names one that is built already."""
    if "GRADPLAN_WHEEL" in os.environ:
        return Path(os.environ["GRADPLAN_WHEEL"])
    own = {"GRADPLAN_BUILD": tmp_path_factory.mktemp("build"), "GRADPLAN_PYTHON": sys.executable}
    subprocess.check_call([ROOT / "dev", "wheel"], env=os.environ | own)
    (path,) = ROOT.glob("dist/gradplan-*.whl")
    return path


@pytest.fixture(scope="module")
def run(wheel, tmp_path_factory):
    home = tmp_path_factory.mktemp("user")
    env = os.environ | {"PYTHONPATH": "", "PATH": f"{home}/venv/bin:{os.environ['PATH']}"}

    def run(*command):
        return subprocess.check_output(command, cwd=home, env=env, text=True)

    run(sys.executable, "-m", "venv", "--without-pip", "venv")
    run(sys.executable, "-m", "pip", "--python", "venv/bin/python", "install", "--quiet", wheel)
    run(sys.executable, "-c", MODEL)
    (home / "main.c").write_text(PROGRAM)
    (home / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.20)\nproject(user C)\nfind_package(gradplan REQUIRED)\n"
        "add_executable(main main.c square.o)\ntarget_link_libraries(main gradplan::rt)\n"
    )
    return run


def test_it_is_small_and_portable(wheel):
    assert wheel.stat().st_size < 30e6
    assert "-cp310-abi3-manylinux_" in wheel.name
    subprocess.check_call([sys.executable, "-m", "auditwheel", "show", wheel])


def test_it_needs_no_llvm(run):
    run("python", "-c", SESSION)


def test_it_works_beside_pytorch_and_jax(run):
    run("python", "-c", BESIDE_OTHER_LLVMS, sysconfig.get_path("purelib"))


def test_an_export_links_with_what_it_carries(run):
    export = "gradplan", "export", "square.onnx", "--dim", "n=2", "--to", "object", "--out"
    run(*export, "arm.o", "--cpu", "aarch64")
    run(*export, "square.o")
    flags = shlex.split(run("gradplan-config", "--cflags", "--libs"))
    run(os.environ.get("CC", "cc"), "main.c", "square.o", *flags, "-o", "main")
    run("./main")
    (folder,) = shlex.split(run("gradplan-config", "--cmake-dir"))
    run("cmake", "-B", "build", f"-Dgradplan_DIR={folder}")
    run("cmake", "--build", "build")
    run("build/main")
