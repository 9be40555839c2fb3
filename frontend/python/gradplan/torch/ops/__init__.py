"""The table of ATen ops. Each file adds the translations of one family."""

from gradplan.torch.ops import (  # noqa: F401
    activations,
    creation,
    elementwise,
    indexing,
    linalg,
    losses,
    movement,
    norms,
    products,
    random,
    reductions,
    sampling,
    windows,
)
