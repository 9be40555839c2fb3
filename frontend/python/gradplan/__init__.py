"""Gradplan, a compiler for training and running models.

- `InferenceSession` runs an ONNX file.
- `gradplan.torch` and `gradplan.jax` are the ways in from PyTorch and JAX, and are imported only
  when asked for.
- `gradplan.c` is the C API.
"""

from gradplan import c
from gradplan.errors import Error, OutOfRange, Unsupported
from gradplan.paths import compile_flags, link_flags
from gradplan.session import InferenceSession

__all__ = ["Error", "InferenceSession", "OutOfRange", "Unsupported", "compile_flags", "link_flags"]
__version__ = c.version()
