"""PyTorch's own decompositions, for the ops that the table lacks."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.utils._pytree import tree_leaves

from gradplan.torch import tensors
from gradplan.torch.translate import TABLE

# Ops that are no arithmetic, or whose decompositions end in something that we lack too.
_WHOLE = (
    *("fft_", "is_", "sym_", "lift", "item", "resize", "as_strided", "dropout", "alpha_dropout"),
    *("lstm", "gru", "rnn_", "cudnn_", "miopen_", "complex", "polar", "frexp", "i0", "igamma"),
    *("special_bessel", "special_spherical", "special_i0", "special_i1", "special_zeta"),
    *("special_erfcx", "special_ndtri", "special_log_ndtr"),
)


def _where_it_helps(op: Any, decomposition: Callable[..., Any]) -> Callable[..., Any]:
    is_spacing = op.__name__.startswith(("linspace", "logspace"))

    @wraps(decomposition)
    def decompose(*args: Any, **keywords: Any) -> Any:
        if is_spacing and not (keywords.get("dtype") or torch.float32).is_floating_point:
            return NotImplemented  # it would round otherwise than the op does
        for leaf in tree_leaves((args, keywords)):
            if (
                (isinstance(leaf, torch.Tensor) and tensors.obstacle(leaf))
                or (isinstance(leaf, torch.dtype) and leaf not in tensors.DTYPES)
                or isinstance(leaf, torch.Generator)
            ):
                return NotImplemented
        return decomposition(*args, **keywords)

    return decompose


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """For make_fx and AOTAutograd."""
    return {
        op: _where_it_helps(op, decomposition)
        for op, decomposition in decomposition_table.items()
        if op.namespace == "aten"
        and op not in TABLE
        and not op._schema.is_mutable
        and not op.__name__.startswith(_WHOLE)
    }
