"""Every entry of PyTorch's OpInfo. `opinfo.py` runs any of them on all of its samples."""

import opinfo
import pytest
import torch

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("dtype", "samples", "least"),
    [(torch.float32, 2, 500), (torch.int64, 2, 350), (torch.bfloat16, 1, 400)],
)
def test_most_compile_and_none_is_wrong(dtype, samples, least):
    outcomes = {name: opinfo.run_entry(name, dtype, samples) or ("", "") for name in opinfo.ENTRIES}
    assert not {name: why for name, (kind, why) in outcomes.items() if kind in ("wrong", "failed")}
    assert sum(kind == "compiled" for kind, _ in outcomes.values()) >= least
