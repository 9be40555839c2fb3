"""JAX functions as objects and as text, in C and C++ programs."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gradplan
from gradplan.jax import jit

PROGRAM = r"""
#include "f.h"
#include <stdio.h>
int main(void) {
  plan_error err;
  plan_t *plan = plan_from_export(&f, NULL, 0, NULL, &err);
  double x[] = {1, 2, 3}, z[2];
  for (double w = 2; plan; w -= 4) {
    plan_feed feeds[] = {plan_feed_of("params['w']", PLAN_F64, PLAN_SCALAR, &w),
                         plan_feed_of("x", PLAN_F64, PLAN_SHAPE(3), x),
                         plan_feed_of("unused", PLAN_F64, PLAN_SCALAR, &w)};
    plan_fetch fetch = plan_fetch_of("result['z'][0]", PLAN_F64, PLAN_SHAPE(2), z);
    if (plan_run(plan, NULL, feeds, 3, &fetch, 1, &err) != PLAN_OK) break;
    printf("%g %g\n", z[0], z[1]);
  }
  puts(err.message);
}
"""


@jit(static_argnames="power")
def f(params, x, unused, power):
    w = eqx.error_if(params["w"], params["w"] < 0, "w is negative")
    return {"z": [jnp.sum(x**power) + 1j * w]}


ARGS = {"w": 1.0}, jax.ShapeDtypeStruct((3,), np.float64), 1.0, 2


@pytest.fixture(autouse=True)
def _in_64_bits():
    jax.config.update("jax_enable_x64", True)


def assert_runs(folder):
    (folder / "main.c").write_text(PROGRAM)
    flags = [*gradplan.compile_flags(), *gradplan.link_flags()]
    subprocess.run([os.environ.get("CC", "cc"), "main.c", "f.o", *flags], cwd=folder, check=True)
    numbers, failure = subprocess.check_output(folder / "a.out", text=True, timeout=60).splitlines()
    assert numbers == "14 2"
    assert "w is negative" in failure


def test_an_export_names_its_tensors_by_their_paths(tmp_path):
    f.export(tmp_path / "f.o", *ARGS)
    assert "params['w']" in (tmp_path / "f.h").read_text()
    assert_runs(tmp_path)


def test_the_command_exports_what_was_saved(tmp_path):
    f.save(tmp_path / "f.plan", *ARGS)
    command = [
        sys.executable,
        "-m",
        "gradplan",
        "export",
        "f.plan",
        "--to",
        "object",
        "--out",
        "f.o",
    ]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert_runs(tmp_path)


def test_an_export_for_another_machine(tmp_path):
    f.export(tmp_path / "f.o", *ARGS, cpu="aarch64")
    assert (tmp_path / "f.o").read_bytes()[18] == 183  # ELF's EM_AARCH64


@pytest.mark.parametrize("method", ["export", "save"])
def test_callbacks_are_refused_by_name(tmp_path, method):
    def g(x):
        jax.debug.print("{}", x)
        return jax.pure_callback(np.sinc, jax.ShapeDtypeStruct((), x.dtype), x)

    with pytest.raises(gradplan.Unsupported, match=r"(?s)jax.debug.print.*pure_callback of sinc"):
        getattr(jit(g), method)(tmp_path / "g.o", 1.0)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_the_example_builds_with_cmake(tmp_path):
    source, prefix = tmp_path / "source", tmp_path / "prefix"
    shutil.copytree(Path(__file__).parents[4] / "docs/examples/pendulum", source)
    subprocess.run([sys.executable, source / "model.py"], check=True)
    build = gradplan.paths.PREFIX.parents[1]
    subprocess.run(
        ["cmake", "--install", build, "--prefix", prefix, "--component", "rt"], check=True
    )
    flags = [f"-DCMAKE_PREFIX_PATH={prefix}", f"-DGRADPLAN_COMMAND={build / 'bin/gradplan'}"]
    subprocess.run(["cmake", "-S", source, "-B", source / "build", *flags], check=True)
    subprocess.run(["cmake", "--build", source / "build"], check=True)
    said = subprocess.check_output(source / "build/pendulum", text=True)
    assert (
        said.strip() == f"angle 2.0000, held by a torque of {9.81 * np.sin(2):.4f}; 0 allocations"
    )
