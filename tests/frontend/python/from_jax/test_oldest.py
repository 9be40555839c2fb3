"""The tests of jit, the ops and exports again, on the oldest JAX that is supported."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

OLDEST = "0.6.2"


def test_on_the_oldest_jax(tmp_path):
    install = "-m", "pip", "install", "--quiet", "--no-compile", "--no-deps", "--target", tmp_path
    subprocess.check_call([sys.executable, *install, f"jax=={OLDEST}", f"jaxlib=={OLDEST}"])
    env = os.environ | {"PYTHONPATH": f"{tmp_path}:{os.environ.get('PYTHONPATH', '')}"}
    check = f"import jax; assert jax.__version__ == '{OLDEST}'"
    subprocess.check_call([sys.executable, "-c", check], env=env)
    files = [Path(__file__).with_name(f"test_{name}.py") for name in ("jit", "ops", "shipping")]
    selection = "-m", "not slow", "-k", "not patterns"  # Flax needs a later JAX
    subprocess.check_call([sys.executable, "-m", "pytest", *files, *selection], env=env)
