"""Loads what an exported step has learned back into PyTorch."""

import os
from collections.abc import Sequence
from typing import Any

import torch

from gradplan import c
from gradplan.calling import from_text
from gradplan.torch.train.optimizers import rule_of


def load_checkpoint(path: Any, named: dict[str, Any], optimizers: Sequence[Any]) -> None:
    """A tensor of `named` that the file lacks stays as it is. Nothing changes on failure."""
    file = c.file_open(os.fspath(path))
    names = {from_text(c.file_info(file, i).name) for i in range(c.file_count(file))}
    cohorts = [name.removesuffix(".step") for name in names if name.endswith(".step")]
    strange = names - named.keys()
    strange = {name for name in strange if name.split(".")[0] not in (*cohorts, "random")}
    if strange or not names & named.keys():
        raise ValueError(f"{path} is not of this model, which lacks {sorted(strange)[:5]}")

    def read(name: str, shape: Any, dtype: torch.dtype) -> Any:
        tensor = torch.empty(shape, dtype=dtype)
        c.file_read(file, name, tensor)
        return tensor

    values = [(x, read(name, x.shape, x.dtype)) for name, x in named.items() if name in names]
    name_of, states = {id(tensor): name for name, tensor in named.items()}, []
    for optimizer in optimizers:
        for group in optimizer.param_groups:
            rule = rule_of(optimizer)(group)
            for param, cohort in ((p, cohort) for p in group["params"] for cohort in cohorts):
                parts = {part: f"{cohort}.{name_of.get(id(param))}.{part}" for part in rule.parts}
                if not parts or not names.issuperset(parts.values()):
                    continue
                state = {part: read(name, param.shape, param.dtype) for part, name in parts.items()}
                for name in rule.counters:
                    dtype = torch.int64 if name == "step" else torch.float64
                    state[name] = read(f"{cohort}.{name}", (), dtype).to(torch.get_default_dtype())
                states.append((optimizer, param, state))

    for tensor, value in values:
        tensor.detach().copy_(value)
    for optimizer, param, state in states:
        optimizer.state[param].update(state)
