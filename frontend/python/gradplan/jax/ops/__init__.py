"""The translations of StableHLO's ops, a file for each family. table.py says how to add one."""

from gradplan.jax.ops import (  # noqa: F401
    bits,
    callbacks,
    complex_maths,
    control,
    elementwise,
    indexing,
    linalg,
    movement,
    products,
    random,
    reductions,
    sorting,
    special,
    windows,
)
from gradplan.jax.ops.table import COMPLEX_TABLE, TABLE, Op

__all__ = ["COMPLEX_TABLE", "TABLE", "Op"]
